//! The statements of a body. They nest in the output as they do in the input, so they are read one after the other.

use onus_core::Result;

use crate::translator::Translator;
use crate::types::Type;
use crate::value::Value;

fn label(name: &str) -> String {
    format!("onus_label_{}", name.replace([':', '~'], "_"))
}

impl Translator<'_> {
    pub fn body(&mut self) -> Result<String> {
        let mut text = String::new();
        while !self.cursor.is_at_end() {
            text += &self.statement()?;
            text.push('\n');
        }
        Ok(text)
    }

    /// Up to and with the token `end`. Empty if that comes at once.
    fn expression_until(&mut self, end: &str) -> Result<String> {
        if self.cursor.accept(end) {
            return Ok(String::new());
        }
        let value = self.expression()?;
        let text = self.read(value)?.text;
        self.cursor.expect(end).map(|()| text)
    }

    fn starts_declaration(&self) -> bool {
        let cursor = &self.cursor;
        let stars = (1..).take_while(|at| cursor.ahead(*at) == "*").count();
        let is_unknown_type = cursor.is_word(0)
            && !self.locals.contains_key(cursor.peek())
            && cursor.is_word(1 + stars);
        is_unknown_type || (self.is_type_ahead(0) && !["=", "->", "."].contains(&cursor.ahead(1)))
    }

    /// Variables are defined at the top, so only their first values stay here.
    fn declaration(&mut self) -> Result<String> {
        let base = self.scope.base_type(&mut self.cursor)?;
        let mut assignments = vec!["0".to_owned()];
        loop {
            let declarator = self.scope.declarator(base.clone(), &mut self.cursor)?;
            let variable = self.declare(declarator.name, declarator.ty, self.cursor.line())?;
            if self.cursor.accept("=") {
                let value = self.assignment()?;
                let assigned = self.assign(variable, value)?;
                assignments.push(self.read(assigned)?.text);
            }
            if !self.cursor.accept(",") {
                return self
                    .cursor
                    .expect(";")
                    .map(|()| format!("{};", assignments.join(", ")));
            }
        }
    }

    fn simple_statement(&mut self) -> Result<String> {
        if self.starts_declaration() {
            self.declaration()
        } else {
            Ok(self.expression_until(";")? + ";")
        }
    }

    fn returning(&mut self, value: Value) -> Result<String> {
        if self.result == Type::Void {
            return Ok(format!("{{ {}; return; }}", self.read(value)?.text));
        }
        let result = self.convert(value, &self.result.clone())?;
        Ok(format!("return onus_has_result = 1, {result};"))
    }

    /// Leaves without saying what the result is.
    pub fn bare_return(&self) -> &'static str {
        if self.result == Type::Void {
            "return;"
        } else {
            "return 0;"
        }
    }

    fn statement(&mut self) -> Result<String> {
        let first = self.cursor.take()?.text;
        Ok(match first {
            "{" | "}" | ";" | "else" | "do" => first.to_owned(),
            "break" | "continue" => self.cursor.expect(";").map(|()| format!("{first};"))?,
            "if" | "while" | "switch" => {
                self.cursor.expect("(")?;
                format!("{first} ({})", self.expression_until(")")?)
            }
            "for" => {
                self.cursor.expect("(")?;
                format!(
                    "for ({} {}; {})",
                    self.simple_statement()?,
                    self.expression_until(";")?,
                    self.expression_until(")")?
                )
            }
            "case" => format!("case {}:;", self.expression_until(":")?),
            "default" => self.cursor.expect(":").map(|()| "default:;".to_owned())?,
            "return" if self.cursor.accept(";") => self.bare_return().to_owned(),
            "return" => {
                let value = self.expression()?;
                self.cursor.expect(";")?;
                self.returning(value)?
            }
            // angr's way to write a jump through a pointer.
            "goto" if self.cursor.accept("*") => {
                let target = self.expression()?;
                self.cursor.expect(";")?;
                let call = self.call(target, None)?;
                self.returning(call)?
            }
            "goto" => {
                let name = self.cursor.take()?.text;
                self.cursor.expect(";")?;
                if self.labels.contains(name) {
                    format!("goto {};", label(name))
                } else {
                    let open = self.left_open(&format!("goto {name}"));
                    self.read(open)?.text + ";"
                }
            }
            "__asm" | "asm" => {
                self.cursor.skip_group()?;
                let open = self.left_open(first);
                self.read(open)?.text + ";"
            }
            // angr repeats a block with its label, and any of the copies will do.
            _ if self.cursor.accept(":") => {
                if self.placed_labels.insert(first) {
                    format!("{}:;", label(first))
                } else {
                    String::new()
                }
            }
            _ => {
                self.cursor.at -= 1;
                self.simple_statement()?
            }
        })
    }
}
