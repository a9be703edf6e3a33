//! The state of translating one function, and the values that its expressions have.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use onus_core::{Result, Rva};

use crate::declarations::Scope;
use crate::image::Image;
use crate::lexer::Cursor;
use crate::types::{Type, WORD};
use crate::value::{Scalar, Value};

/// How the C finds what is in the binary.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    /// From the runtime that runs a function alone, which also gives it its frame and its registers.
    Alone,
    /// By the names in [`Uses::places`] and [`Uses::imports`], which are left to the linker.
    Linked,
}

/// A variable with a place in the frame.
pub struct Slot {
    /// From the return address; locals are below it.
    pub offset: i64,
    pub size: u64,
    /// Its address is taken, so a callee may read it.
    pub escapes: bool,
}

/// A name that is declared outside the function.
pub struct Global {
    pub ty: Type,
    pub address: Option<u64>,
    pub string: Option<Vec<u8>>,
    pub has_value: bool,
}

/// What a function's text uses, beyond its own variables.
#[derive(Debug, Clone, Default)]
pub struct Uses {
    /// Functions and data of the binary, under the names that the C gives them.
    pub places: BTreeMap<String, Rva>,
    pub imports: BTreeSet<String>,
    /// As bits: the registers that it reads by name, such as `in_RSI`.
    pub registers: u32,
    /// What the decompiler marked as beyond it.
    pub open: BTreeSet<String>,
    /// The globals to which the export gives a value. The binary has one too, and that is the one that is read.
    pub unread_values: BTreeSet<String>,
    pub stores_outside_frame: bool,
    pub calls_through_pointer: bool,
}

pub struct Translator<'a> {
    pub cursor: Cursor<'a>,
    pub scope: Scope,
    pub image: &'a Image<'a>,
    pub binding: Binding,
    pub name: &'a str,
    pub result: Type,
    pub globals: HashMap<&'a str, Global>,
    pub locals: HashMap<&'a str, Value>,
    pub labels: BTreeSet<&'a str>,
    pub placed_labels: BTreeSet<&'a str>,
    /// By the C for their address.
    pub slots: BTreeMap<String, Slot>,
    /// The definitions of its variables, which all go to the top.
    pub definitions: String,
    pub uses: Uses,
    /// The addresses of the constants that it names.
    pub read_only: BTreeSet<String>,
    /// The factors of each product, by its C.
    pub products: HashMap<String, [Scalar; 2]>,
    pub numbered: usize,
}

impl Translator<'_> {
    pub fn pointer_bytes(&self) -> u64 {
        self.scope.pointer_bytes()
    }

    /// The integer that fills a register.
    pub fn register_type(&self, signed: bool) -> Type {
        Type::Integer {
            bytes: self.pointer_bytes(),
            signed,
        }
    }

    /// A name that no other variable has.
    pub fn fresh_name(&mut self) -> String {
        self.numbered += 1;
        format!("onus_v{}", self.numbered)
    }

    pub fn size_of(&self, ty: &Type) -> Result<u64> {
        self.scope.size_of(ty).ok_or_else(|| match ty {
            Type::Record(tag) => self
                .cursor
                .error(format!("the export does not define `{tag}`")),
            _ => self.cursor.error("the size of an array is not known"),
        })
    }

    /// Gives the value of `text`, which is a guess. If the run then differs from the binary's, that is no counterexample.
    pub fn doubted(&mut self, what: &str, text: &str) -> String {
        self.uses.open.insert(what.to_owned());
        format!("(onus_doubt(), {text})")
    }

    /// Ends the run without a comparison: the decompiler itself does not say what happens here.
    pub fn left_open(&mut self, what: &str) -> Value {
        self.uses.open.insert(what.to_owned());
        Value::computed("onus_give_up(), 0", WORD)
    }
}
