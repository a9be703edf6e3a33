//! Reads declarations, and lays out the structs among them.

use std::collections::HashMap;
use std::rc::Rc;

use onus_binary::ctype::DataModel;
use onus_core::{Result, regex};

use crate::Dialect;
use crate::lexer::{Cursor, Kind, integer_of};
use crate::types::{self, INT, Record, Type, sized_name, usual_name};

const BASIC: [&str; 14] = [
    "void", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "__int8",
    "__int16", "__int32", "__int64", "__int128",
];

/// A word that says nothing about a value.
fn is_decoration(word: &str) -> bool {
    let known = regex!(
        r"^(const|volatile|static|extern|register|inline|restrict|processEntry|(__(cdecl|fastcall|stdcall|thiscall|regparm[1-3]|ptr32|noreturn|pure|restrict|hidden|unaligned|cppobj|ptr64|struct_ptr|return_ptr|packed|inline)))$"
    );
    known.is_match(word)
}

#[derive(Debug, Clone)]
pub struct Declarator<'a> {
    /// Empty in a cast, and for a parameter without a name.
    pub name: &'a str,
    pub ty: Type,
    /// Of the function that it declares.
    pub parameters: Vec<Declarator<'a>>,
}

/// What the declarations so far have defined.
pub struct Scope {
    pub dialect: Dialect,
    pub model: DataModel,
    pub typedefs: HashMap<String, Type>,
    pub records: HashMap<Rc<str>, Record>,
    pub constants: HashMap<String, i128>,
}

impl Scope {
    pub fn pointer_bytes(&self) -> u64 {
        self.model.pointer_bytes.into()
    }

    pub fn new(dialect: Dialect, model: DataModel) -> Self {
        Self {
            dialect,
            model,
            typedefs: HashMap::new(),
            records: HashMap::new(),
            constants: HashMap::new(),
        }
    }

    fn named(&self, word: &str) -> Option<Type> {
        sized_name(word, self.dialect)
            .or_else(|| self.typedefs.get(word).cloned())
            .or_else(|| usual_name(word, self.model))
    }

    pub fn starts_type(&self, word: &str) -> bool {
        BASIC.contains(&word)
            || ["struct", "union", "enum"].contains(&word)
            || is_decoration(word)
            || self.named(word).is_some()
    }

    /// `None` for a struct that the export does not define. As in GNU C, `void` and code count in bytes.
    pub fn size_of(&self, ty: &Type) -> Option<u64> {
        match ty {
            Type::Void | Type::Function(_) => Some(1),
            Type::Array(item, count) => self.size_of(item)?.checked_mul(*count),
            Type::Record(tag) => Some(self.records.get(tag)?.size),
            _ => Some(ty.width()),
        }
    }

    /// angr writes out every byte of padding, and Ghidra does where a field's name has its offset.
    fn alignment_of(&self, ty: &Type) -> u64 {
        match ty {
            _ if self.dialect == Dialect::Angr => 1,
            Type::Array(item, _) => self.alignment_of(item),
            Type::Record(tag) => self.records.get(tag).map_or(1, |record| record.alignment),
            _ => ty.width().next_power_of_two(),
        }
    }

    fn skip_decorations(cursor: &mut Cursor<'_>) -> Result<()> {
        loop {
            if ["__attribute__", "__declspec", "__convention"].contains(&cursor.peek()) {
                cursor.take()?;
                cursor.skip_group()?;
            } else if is_decoration(cursor.peek()) {
                cursor.take()?;
            } else {
                return Ok(());
            }
        }
    }

    /// The type that a declaration begins with. A name that nothing defines is taken for a struct's.
    pub fn base_type(&mut self, cursor: &mut Cursor<'_>) -> Result<Type> {
        Self::skip_decorations(cursor)?;
        let mut words = Vec::new();
        while BASIC.contains(&cursor.peek()) {
            words.push(cursor.take()?.text);
            Self::skip_decorations(cursor)?;
        }
        if !words.is_empty() {
            return Ok(basic_type(&words, self.model));
        }
        let first = cursor.take()?;
        match first.text {
            "struct" | "union" | "enum" => self.tagged(first.text, cursor),
            word if first.kind == Kind::Word => Ok(self
                .named(word)
                .unwrap_or_else(|| Type::Record(word.into()))),
            other => Err(cursor.error(format!("expected a type, and found `{other}`"))),
        }
    }

    fn tagged(&mut self, keyword: &str, cursor: &mut Cursor<'_>) -> Result<Type> {
        Self::skip_decorations(cursor)?;
        let tag: Rc<str> = if cursor.is_word(0) {
            cursor.take()?.text.into()
        } else {
            format!("{}", cursor.at).into()
        };
        if keyword == "enum" {
            let ty = if cursor.accept(":") {
                self.base_type(cursor)?
            } else {
                INT
            };
            if cursor.accept("{") {
                self.enumerators(cursor)?;
                self.typedefs.insert(tag.to_string(), ty.clone());
            }
            return Ok(self.typedefs.get(&*tag).cloned().unwrap_or(ty));
        }
        if cursor.accept("{") {
            cursor.descend()?;
            let record = self.fields(keyword == "union", cursor)?;
            cursor.ascend();
            self.records.insert(tag.clone(), record);
            // IDA and Binary Ninja use a tag alone, as C++ does.
            self.typedefs
                .entry(tag.to_string())
                .or_insert_with(|| Type::Record(tag.clone()));
        }
        Ok(Type::Record(tag))
    }

    fn constant(cursor: &mut Cursor<'_>) -> Result<i128> {
        let sign = if cursor.accept("-") { -1 } else { 1 };
        let (value, _) =
            integer_of(cursor.take()?.text).ok_or_else(|| cursor.error("expected a number"))?;
        Ok((value as i128).wrapping_mul(sign))
    }

    fn enumerators(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        let mut value = 0;
        while !cursor.accept("}") {
            let name = cursor.take()?.text;
            if cursor.accept("=") {
                value = Self::constant(cursor)?;
            }
            self.constants.insert(name.to_owned(), value);
            value = value.wrapping_add(1);
            cursor.accept(",");
        }
        Ok(())
    }

    fn fields(&mut self, is_union: bool, cursor: &mut Cursor<'_>) -> Result<Record> {
        let mut record = Record {
            alignment: 1,
            ..Record::default()
        };
        while !cursor.accept("}") {
            let base = self.base_type(cursor)?;
            loop {
                let Declarator { name, ty, .. } = self.declarator(base.clone(), cursor)?;
                let size = self.size_of(&ty).filter(|size| *size < 1 << 40);
                let size = size.ok_or_else(|| cursor.error("the size of a field is not known"))?;
                let spelled = regex!(r"^field\d*_0x([0-9a-f]{1,8})$").captures(name);
                let offset = match spelled.and_then(|parts| u64::from_str_radix(&parts[1], 16).ok())
                {
                    _ if is_union => 0,
                    Some(offset) => offset,
                    None => record.size.next_multiple_of(self.alignment_of(&ty)),
                };
                record.size = record.size.max(offset + size);
                record.alignment = record.alignment.max(self.alignment_of(&ty));
                if let ("", Type::Record(tag)) = (name, &ty) {
                    for (inner, (at, ty)) in
                        self.records.get(tag).iter().flat_map(|inner| &inner.fields)
                    {
                        record
                            .fields
                            .insert(inner.clone(), (offset + at, ty.clone()));
                    }
                }
                record.fields.insert(name.to_owned(), (offset, ty));
                if !cursor.accept(",") {
                    break;
                }
            }
            cursor.expect(";")?;
        }
        record.size = record.size.next_multiple_of(record.alignment);
        Ok(record)
    }

    pub fn declarator<'a>(
        &mut self,
        mut ty: Type,
        cursor: &mut Cursor<'a>,
    ) -> Result<Declarator<'a>> {
        cursor.descend()?;
        Self::skip_decorations(cursor)?;
        let mut levels = 0;
        // Ghidra writes a function that returns 16 bytes as `undefined1 [16] f(void)`.
        while cursor.peek() == "*"
            || (cursor.peek() == "[" && cursor.ahead(2) == "]" && cursor.is_word(3))
        {
            cursor.descend()?;
            levels += 1;
            ty = if cursor.accept("*") {
                ty.pointer(self.pointer_bytes())
            } else {
                self.suffixes(ty, cursor)?.0
            };
            Self::skip_decorations(cursor)?;
        }
        let is_nested = cursor.peek() == "("
            && (cursor.ahead(1) == "*"
                || cursor.ahead(1).starts_with("__") && is_decoration(cursor.ahead(1)));
        let declarator = if is_nested {
            // What follows the brackets applies first, so that is read first.
            let inner = cursor.at + 1;
            cursor.skip_group()?;
            let outer = self.suffixes(ty, cursor)?.0;
            let end = std::mem::replace(&mut cursor.at, inner);
            let declarator = self.declarator(outer, cursor)?;
            cursor.at = end;
            declarator
        } else {
            let name = if cursor.is_word(0) {
                cursor.take()?.text
            } else {
                ""
            };
            let (ty, parameters) = self.suffixes(ty, cursor)?;
            Declarator {
                name,
                ty,
                parameters,
            }
        };
        Self::skip_decorations(cursor)?;
        // Ghidra puts all of a result's type before the name, as in `undefined1 (*) [16] f(void)`.
        let is_result = is_nested && declarator.name.is_empty() && cursor.is_word(0);
        let declarator = if is_result {
            self.declarator(declarator.ty, cursor)?
        } else {
            declarator
        };
        (0..=levels).for_each(|_| cursor.ascend());
        Ok(declarator)
    }

    fn suffixes<'a>(
        &mut self,
        ty: Type,
        cursor: &mut Cursor<'a>,
    ) -> Result<(Type, Vec<Declarator<'a>>)> {
        let mut parameters = Vec::new();
        if cursor.accept("[") {
            let count = if cursor.peek() == "]" {
                0
            } else {
                Self::constant(cursor)? as u64
            };
            cursor.expect("]")?;
            cursor.descend()?;
            let item = self.suffixes(ty, cursor)?.0;
            cursor.ascend();
            return Ok((Type::Array(Rc::new(item), count), parameters));
        }
        if !cursor.accept("(") {
            return Ok((ty, parameters));
        }
        while !cursor.accept(")") {
            if !cursor.accept("...") {
                let base = self.base_type(cursor)?;
                parameters.push(self.declarator(base, cursor)?);
            }
            // Binary Ninja names the register of a float.
            if cursor.peek() == "@" && cursor.ahead(1).starts_with("zmm") {
                cursor.at += 2;
            }
            if cursor.peek() != ")" {
                cursor.expect(",")?;
            }
        }
        parameters.retain(|parameter| parameter.ty != Type::Void);
        Ok((Type::Function(Some(Rc::new(ty))), parameters))
    }

    /// A declaration outside any function, up to its body or its first value. The names of types are not returned.
    pub fn top_level<'a>(&mut self, cursor: &mut Cursor<'a>) -> Result<Vec<Declarator<'a>>> {
        let is_typedef = cursor.accept("typedef");
        let base = self.base_type(cursor)?;
        let mut declared = vec![self.declarator(base.clone(), cursor)?];
        while cursor.accept(",") {
            declared.push(self.declarator(base.clone(), cursor)?);
        }
        declared.retain(|declarator| !declarator.name.is_empty());
        if is_typedef {
            self.typedefs.extend(
                declared
                    .drain(..)
                    .map(|declarator| (declarator.name.to_owned(), declarator.ty)),
            );
        }
        Ok(declared)
    }
}

fn basic_type(words: &[&str], model: DataModel) -> Type {
    let has = |word: &str| words.contains(&word);
    let sizes = [
        ("char", 1),
        ("__int8", 1),
        ("short", 2),
        ("__int16", 2),
        (
            "long",
            if words.iter().filter(|word| **word == "long").count() > 1 {
                8
            } else {
                model.long_bytes.into()
            },
        ),
        ("__int64", 8),
        ("__int128", 16),
    ];
    if has("void") {
        Type::Void
    } else if has("float") {
        types::FLOAT
    } else if has("double") {
        Type::Float {
            bytes: if has("long") { 16 } else { 8 },
        }
    } else {
        let bytes = sizes
            .iter()
            .find(|(word, _)| has(word))
            .map_or(4, |(_, bytes)| *bytes);
        Type::Integer {
            bytes,
            signed: !has("unsigned"),
        }
    }
}
