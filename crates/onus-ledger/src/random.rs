use onus_core::{Code, Error, Result};

/// Random bytes from the system, in hex.
pub fn random_hex<const BYTES: usize>() -> Result<String> {
    let mut random = [0; BYTES];
    getrandom::fill(&mut random)
        .map_err(|error| Error::not_evaluable(Code::Io, format!("no randomness: {error}")))?;
    Ok(hex::encode(random))
}
