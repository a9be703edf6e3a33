//! The grammar of expressions.

use onus_core::Result;

use crate::lexer::{Kind, integer_of, unescape};
use crate::translator::Translator;
use crate::types::{DOUBLE, FLOAT, INT, LONG, Type};
use crate::value::{Form, Value};

/// From the loosest to the tightest.
const BINARY: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];
const ONE: Value = Value {
    form: Form::Literal(1),
    ty: INT,
};

impl Translator<'_> {
    pub fn expression(&mut self) -> Result<Value> {
        let mut value = self.assignment()?;
        while self.cursor.accept(",") {
            let first = self.read(value)?;
            let second = self.assignment()?;
            let second = self.read(second)?;
            value = Value::computed(format!("{}, {}", first.text, second.text), second.ty);
        }
        Ok(value)
    }

    pub fn assignment(&mut self) -> Result<Value> {
        self.cursor.descend()?;
        let mut value = self.operation(0)?;
        if self.cursor.accept("?") {
            let yes = self.expression()?;
            self.cursor.expect(":")?;
            let no = self.assignment()?;
            value = self.choose(value, yes, no)?;
        } else if let Some(operator) = self.cursor.peek().strip_suffix('=') {
            self.cursor.take()?;
            let source = self.assignment()?;
            value = if operator.is_empty() {
                self.assign(value, source)?
            } else {
                self.update(operator, value, source, false)?
            };
        }
        self.cursor.ascend();
        Ok(value)
    }

    /// Takes the operators that bind at least as tightly as those of level `loosest`.
    fn operation(&mut self, loosest: usize) -> Result<Value> {
        let mut left = self.prefixed()?;
        while let Some(level) = BINARY
            .iter()
            .position(|level| level.contains(&self.cursor.peek()))
            && level >= loosest
        {
            let operator = self.cursor.take()?.text;
            let right = self.operation(level + 1)?;
            left = self.binary(operator, left, right)?;
        }
        Ok(left)
    }

    /// Whether a type comes so many tokens ahead. An unknown name is one if only stars follow it, as in `(stat *)`.
    pub fn is_type_ahead(&self, by: usize) -> bool {
        let word = self.cursor.ahead(by);
        if !self.cursor.is_word(by) || self.locals.contains_key(word) {
            return false;
        }
        let stars = (by + 1..)
            .take_while(|at| self.cursor.ahead(*at) == "*")
            .count();
        self.scope.starts_type(word) || (stars > 0 && self.cursor.ahead(by + 1 + stars) == ")")
    }

    fn type_in_brackets(&mut self) -> Result<Type> {
        self.cursor.expect("(")?;
        let base = self.scope.base_type(&mut self.cursor)?;
        let ty = self.scope.declarator(base, &mut self.cursor)?.ty;
        self.cursor.expect(")").map(|()| ty)
    }

    fn prefixed(&mut self) -> Result<Value> {
        let first = self.cursor.peek();
        let is_cast = first == "(" && self.is_type_ahead(1);
        if !is_cast && !["-", "+", "~", "!", "*", "&", "++", "--", "sizeof"].contains(&first) {
            return self.postfixed();
        }
        self.cursor.descend()?;
        let value = if is_cast {
            let ty = self.type_in_brackets()?;
            let operand = self.prefixed()?;
            self.cast(operand, ty)?
        } else if self.cursor.accept("sizeof") {
            let is_type = self.cursor.peek() == "(" && self.is_type_ahead(1);
            let ty = if is_type {
                self.type_in_brackets()?
            } else {
                self.prefixed()?.ty
            };
            Value {
                form: Form::Literal(self.size_of(&ty)?.into()),
                ty: self.register_type(false),
            }
        } else {
            self.cursor.take()?;
            let operand = self.prefixed()?;
            match first {
                "++" | "--" => self.update(&first[1..], operand, ONE, false)?,
                _ => self.unary(first, operand)?,
            }
        };
        self.cursor.ascend();
        Ok(value)
    }

    pub fn arguments(&mut self) -> Result<Vec<Value>> {
        self.cursor.expect("(")?;
        let mut arguments = Vec::new();
        while !self.cursor.accept(")") {
            arguments.push(self.assignment()?);
            if self.cursor.peek() != ")" {
                self.cursor.expect(",")?;
            }
        }
        Ok(arguments)
    }

    fn postfixed(&mut self) -> Result<Value> {
        let mut value = self.primary()?;
        loop {
            let next = self.cursor.peek();
            value = if next == "(" {
                let arguments = self.arguments()?;
                self.call(value, Some(arguments))?
            } else if self.cursor.accept("[") {
                let index = self.expression()?;
                self.cursor.expect("]")?;
                self.index(value, index)?
            } else if self.cursor.accept(".") || self.cursor.accept("->") {
                let whole = if next == "->" {
                    self.unary("*", value)?
                } else {
                    value
                };
                let name = self.cursor.take()?.text;
                self.member(whole, name)?
            } else if self.cursor.accept("++") || self.cursor.accept("--") {
                self.update(&next[1..], value, ONE, true)?
            } else {
                return Ok(value);
            };
        }
    }

    fn primary(&mut self) -> Result<Value> {
        let token = self.cursor.take()?;
        match token.kind {
            Kind::Number => self.number(token.text),
            Kind::String if token.text.starts_with('L') => {
                Err(self.cursor.error("onus does not read wide strings"))
            }
            Kind::String => {
                let mut bytes = unescape(token.text);
                while self.cursor.peek().starts_with('"') {
                    bytes.extend(unescape(self.cursor.take()?.text));
                }
                Ok(self.string(&bytes))
            }
            Kind::Character => {
                let number = match unescape(token.text.trim_start_matches('L'))[..] {
                    [byte] if !token.text.starts_with('L') => (byte as i8).into(),
                    ref bytes => bytes
                        .iter()
                        .fold(0, |number, byte| number << 8 | i128::from(*byte)),
                };
                Ok(Value {
                    form: Form::Literal(number),
                    ty: if number > i32::MAX.into() { LONG } else { INT },
                })
            }
            Kind::Word => self.named(token.text),
            // angr leaves a condition that it cannot write as dots, or as a comment.
            Kind::Sign if token.text == "..." => Ok(self.left_open("...")),
            Kind::Sign if token.text == "(" => {
                let value = self.expression()?;
                self.cursor.expect(")").map(|()| value)
            }
            Kind::Sign
                if [")", ";", ","].contains(&token.text) && self.cursor.line().contains("/*") =>
            {
                self.cursor.at -= 1;
                Ok(self.left_open("a comment in place of a value"))
            }
            Kind::Sign => Err(self
                .cursor
                .error(format!("expected a value, and found `{}`", token.text))),
        }
    }

    fn number(&mut self, text: &str) -> Result<Value> {
        let Some((number, suffix)) = integer_of(text) else {
            let digits = text.trim_end_matches(['f', 'F', 'l', 'L']);
            let real: f64 = digits
                .parse()
                .map_err(|_| self.cursor.error(format!("`{text}` is no number")))?;
            if !real.is_finite() {
                return Ok(Value::computed("__builtin_inf()", DOUBLE));
            }
            // Decompilers write a float's constant without its `f`. Computed as a double, the result would round otherwise.
            let is_single = text.ends_with(['f', 'F']) || self.image.has_only_single_floats();
            return Ok(Value::computed(
                format!("{real:e}"),
                if is_single { FLOAT } else { DOUBLE },
            ));
        };
        if let Some(rva) = u64::try_from(number)
            .ok()
            .and_then(|number| self.image.address_in(number))
        {
            let mut address = self.place(&format!("DAT_{number:08x}"), rva);
            if !self.image.binary.shows_references() {
                address = self.doubted(&format!("whether {number:#x} is an address"), &address);
            }
            return Ok(Value::computed(address, self.register_type(true)));
        }
        let is_decimal = !text.starts_with('0');
        let mut bytes = if suffix.contains("ll") || suffix.ends_with("64") {
            8
        } else if suffix.contains('l') {
            self.scope.model.long_bytes.into()
        } else {
            4
        };
        while bytes < 16
            && number >> (8 * bytes - u64::from(is_decimal && bytes == 4 && !suffix.contains('u')))
                != 0
        {
            bytes *= 2;
        }
        let signed = !suffix.contains('u') && number >> (8 * bytes - 1) == 0;
        Ok(Value {
            form: Form::Literal(number as i128),
            ty: Type::Integer { bytes, signed },
        })
    }
}
