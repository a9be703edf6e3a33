//! Three defects of data consumers, on synthetic inputs.

pub mod attribution;
pub mod boolean;
pub mod opening_gap;

use onus_core::json::{self, Value, json};
use onus_core::{Error, Result, words};

pub const NOTICE: &str = "These are defects of data consumers, on synthetic inputs. They make no claim about any deployed system or about profit, and there is no network, account or wallet code.";

words! {
    pub enum Builtin { Boolean = "boolean", Attribution = "attribution", OpeningGap = "opening-gap" }
}

fn rejected(reason: &str) -> Value {
    json!({"rejected": reason})
}

fn shaped<T: serde::de::DeserializeOwned>(input: &Value) -> Result<T> {
    json::from_value(input)
        .and_then(|read| {
            if input.is_object() {
                Ok(read)
            } else {
                Err(Error::usage("it is no object"))
            }
        })
        .map_err(|error| Error::usage(format!("the input has the wrong shape: {}", error.message)))
}

impl Builtin {
    pub fn answer(self, input: &Value, corrected: bool) -> Result<Value> {
        match self {
            Self::Boolean => boolean::answer(input, corrected),
            Self::Attribution => attribution::answer(input, corrected),
            Self::OpeningGap => opening_gap::answer(input, corrected),
        }
    }

    /// The defect, its boundaries and its references.
    pub(crate) fn about(
        self,
    ) -> (
        &'static str,
        &'static [&'static str],
        &'static [&'static str],
    ) {
        match self {
            Self::Boolean => (
                "A byte other than 0 or 1 at offset 56 of a Borsh trade event is read as a buy.",
                &[
                    "Only the first 113 bytes are read.",
                    "No other field is checked.",
                ],
                &[
                    "near/borsh, README.md",
                    "pump-fun/pump-public-docs, idl/pump.json",
                ],
            ),
            Self::Attribution => (
                "A trade that a foreign or failed program logged inside a Solana transaction is counted.",
                &[
                    "The log is trusted, and finality is not checked.",
                    "The runtime's free-text diagnostics are refused.",
                    "The limits on depth and re-entry are not enforced.",
                    "Events in instruction data are not seen.",
                ],
                &["anza-xyz/agave, program-runtime/src/stable_log.rs"],
            ),
            Self::OpeningGap => (
                "A bar that opens through the stop is booked at the stop, so the loss is always 1R.",
                &[
                    "Slippage, fees, targets and the order within a bar are left out.",
                    "If the bar does not open through the stop, a later touch is assumed.",
                ],
                &[],
            ),
        }
    }
}
