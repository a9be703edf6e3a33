//! One function of a target.

use onus_binary::ctype::{CType, Prototype};
use onus_core::Rva;
use serde::{Deserialize, Serialize};

use crate::limitation::Limitation;

/// Which function a record is about: its RVA, or its name where only a stand-in has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Rva(Rva),
    Symbol(String),
}

#[derive(Debug, Clone)]
pub struct Function {
    pub name: String,
    pub place: Place,
    pub prototype: Prototype,
    pub limitations: Vec<Limitation>,
}

impl Function {
    /// One whose type only a compiler reads. It has a prototype of nothing in its place.
    pub fn typed_elsewhere(name: &str, place: Place) -> Self {
        let prototype = Prototype::new(CType::Void, Vec::new());
        Self {
            name: name.to_owned(),
            place,
            prototype,
            limitations: vec![Limitation::Unconfirmed],
        }
    }
}
