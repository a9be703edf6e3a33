//! The C that predicts what a function does.

use std::collections::BTreeMap;

use onus_core::probe::Content;
use onus_core::{Rva, json};
use onus_pseudocode::Dialect;
use serde::{Deserialize, Serialize};

/// A decompiler's names, with the places that they spell.
pub type Addresses = BTreeMap<String, Rva>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Model {
    Expression(String),
    Source {
        function: String,
        source: Content,
        /// The decompiler's names in it, with their places in the target.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        addresses: Addresses,
    },
    /// One function of a decompiler's, with the declarations that it needs.
    Exported {
        dialect: Dialect,
        function: String,
        source: Content,
        /// Where the decompiler loaded the target.
        image_base: Rva,
    },
}

impl std::fmt::Display for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Expression(expression) => f.write_str(expression),
            Self::Exported {
                dialect, function, ..
            } => write!(
                f,
                "{}'s {function}, model {}",
                dialect.tool(),
                json::digest(self).short()
            ),
            Self::Source { function, .. } => {
                write!(
                    f,
                    "the C function {function}, model {}",
                    json::digest(self).short()
                )
            }
        }
    }
}
