//! Borsh allows a boolean one encoding for each value.

use onus_core::json::{Value, json};
use onus_core::{Error, Result};

use super::{rejected, shaped};

const DISCRIMINATOR: [u8; 8] = [0xbd, 0xdb, 0x7f, 0xd3, 0x4e, 0xe6, 0x61, 0xee];
const LENGTH: usize = 113;
pub const IS_BUY: usize = 56;

/// Whether it is a buy, or why it is refused.
pub fn decode(bytes: &[u8], corrected: bool) -> std::result::Result<bool, &'static str> {
    match bytes.get(..LENGTH) {
        None => Err("too_short"),
        Some(event) if !event.starts_with(&DISCRIMINATOR) => Err("wrong_discriminator"),
        Some(event) if corrected && event[IS_BUY] > 1 => Err("noncanonical_bool"),
        Some(event) => Ok(event[IS_BUY] != 0),
    }
}

pub fn bytes(input: &Value) -> Result<Vec<u8>> {
    #[derive(serde::Deserialize)]
    struct Input {
        hex: String,
    }
    hex::decode(shaped::<Input>(input)?.hex)
        .map_err(|error| Error::usage(format!("`hex` is not hex: {error}")))
}

pub fn answer(input: &Value, corrected: bool) -> Result<Value> {
    Ok(decode(&bytes(input)?, corrected).map_or_else(
        rejected,
        |is_buy| json!({"side": if is_buy { "buy" } else { "sell" }}),
    ))
}
