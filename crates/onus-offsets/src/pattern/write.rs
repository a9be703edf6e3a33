//! Writes each dialect, and refuses what would change the pattern's meaning.

use std::fmt;

use onus_core::text::join;
use onus_core::{Code, Error, Result};

use super::{Byte, Dialect, Pattern, Token};

impl fmt::Display for Byte {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        [4, 0].into_iter().try_for_each(|shift| {
            if self.mask >> shift & 0xf == 0 {
                f.write_str("?")
            } else {
                write!(f, "{:X}", self.value >> shift & 0xf)
            }
        })
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Byte(byte) => byte.fmt(f),
            Self::Not(byte) => write!(f, "~{byte}"),
            Self::Jump(least, Some(most)) if least == most => write!(f, "[{least}]"),
            Self::Jump(least, most) => write!(f, "[{least}-{}]", join(most, "")),
            Self::Choice(alternatives) => {
                write!(
                    f,
                    "({})",
                    join(alternatives.iter().map(|tokens| join(tokens, " ")), " | ")
                )
            }
        }
    }
}

/// Spaced bytes with `??`, which x64dbg, YARA and IDA all read alike.
impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tokens = join(&self.0, " ");
        if self.bytes().is_some() {
            f.write_str(&tokens)
        } else {
            write!(f, "{{ {tokens} }}")
        }
    }
}

impl Pattern {
    pub fn write(&self, dialect: Dialect) -> Result<String> {
        let lossy = |what: &str| {
            Error::refused(
                Code::LossyConversion,
                format!("{dialect} cannot express {what}"),
            )
        };
        if dialect == Dialect::Yara {
            return Ok(format!("{{ {} }}", join(&self.0, " ")));
        }
        let bytes = self.bytes().ok_or_else(|| lossy("jumps, choices or `~`"))?;
        let has_nibbles = matches!(dialect, Dialect::X64dbg | Dialect::Ghidra);
        if let Some(nibble) = bytes
            .iter()
            .find(|byte| !has_nibbles && ![0, 0xff].contains(&byte.mask))
        {
            return Err(lossy(&format!("the half byte in {nibble}")));
        }
        let spaced = join(&bytes, " ");
        let escaped = |wildcard: u8| {
            join(
                bytes.iter().map(|byte| {
                    format!(
                        "\\x{:02X}",
                        if byte.mask == 0 { wildcard } else { byte.value }
                    )
                }),
                "",
            )
        };
        let mask: String = bytes
            .iter()
            .map(|byte| if byte.mask == 0 { '?' } else { 'x' })
            .collect();
        Ok(match dialect {
            Dialect::SourceMod if bytes.contains(&Byte::fixed(0x2a)) => {
                return Err(lossy("a fixed 2A, which is its wildcard"));
            }
            Dialect::SourceMod => escaped(0x2a),
            Dialect::Ida => spaced.replace("??", "?"),
            Dialect::Ghidra => spaced.to_lowercase().replace('?', "."),
            Dialect::Enma => format!("\"{spaced}\""),
            Dialect::CodeMask => format!("\"{}\" \"{mask}\"", escaped(0)),
            Dialect::Python => format!("b\"{}\"  # mask: {mask}", escaped(0)),
            Dialect::SigMask => format!("{}\n{mask}", spaced.replace("??", "00")),
            Dialect::X64dbg | Dialect::CheatEngine | Dialect::Yara => spaced,
        })
    }
}
