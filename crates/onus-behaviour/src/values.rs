//! Arguments and results, as records hold them.

pub use onus_core::text::parse_integer;
use std::fmt;

use onus_binary::ctype::CType;
use onus_core::json::Decimal;
use onus_core::probe::Content;
use onus_core::{Code, Error, Result, Rva, text};
use onus_runner::End;
use serde::{Deserialize, Serialize};

pub const MOST_BUFFER_BYTES: u64 = 64 * onus_files::MIB;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Null,
    Integer(Decimal<i128>),
    Float {
        float_bits: Decimal<u32>,
    },
    Double {
        double_bits: Decimal<u64>,
    },
    /// A pointer that a function returned, and the string there if it is a `char *`.
    Pointer {
        points: Points,
        string: Option<Content>,
    },
    /// A buffer that is passed by pointer. A string includes its NUL.
    Buffer(Content),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Points {
    Argument { index: usize, offset: u64 },
    Rva(Rva),
    Elsewhere,
}

/// How a call ended. A crash, a hang or an exit is an outcome like any other.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Returns(Value),
    Void,
    Ends(End),
}

/// The smallest and largest value of an integer type.
pub fn bounds(ty: CType) -> Option<(i128, i128)> {
    match ty {
        CType::Bool => Some((0, 1)),
        CType::Integer {
            bytes,
            signed: true,
        } => Some((-(1 << (8 * bytes - 1)), (1 << (8 * bytes - 1)) - 1)),
        CType::Integer {
            bytes,
            signed: false,
        } => Some((0, (1 << (8 * bytes)) - 1)),
        _ => None,
    }
}

impl Value {
    /// Reads a register: only the declared width counts.
    pub fn from_bits(ty: CType, bits: u64) -> Self {
        match ty {
            CType::Float => Self::Float {
                float_bits: Decimal(bits as u32),
            },
            CType::Double => Self::Double {
                double_bits: Decimal(bits),
            },
            CType::Integer { bytes, signed } => {
                let unused = 64 - 8 * u32::from(bytes);
                Self::Integer(Decimal(if signed {
                    i128::from((bits << unused) as i64 >> unused)
                } else {
                    i128::from(bits << unused >> unused)
                }))
            }
            CType::Bool => Self::Integer(Decimal((bits & 0xff).into())),
            CType::Void | CType::Pointer { .. } => Self::Null,
        }
    }

    /// A number that the type holds exactly as written.
    pub fn number(ty: CType, text: &str) -> Result<Self> {
        let not_one = || {
            Error::usage(format!(
                "`{}` is not a value of type {ty}",
                text::clip(text, 60)
            ))
        };
        let decimal = || {
            parse_integer(text).map_or_else(
                || text.trim().to_owned(),
                |whole| {
                    if whole == 0 {
                        text.trim().replace(['x', 'X'], "")
                    } else {
                        whole.to_string()
                    }
                },
            )
        };
        let overflows = match ty {
            CType::Float => decimal().parse().is_ok_and(f32::is_infinite),
            _ => decimal().parse().is_ok_and(f64::is_infinite),
        };
        match (ty, bounds(ty)) {
            _ if overflows && !text.to_ascii_lowercase().contains("inf") => Err(not_one()),
            (CType::Float, _) => Ok(Self::from_bits(
                ty,
                decimal()
                    .parse::<f32>()
                    .map_err(|_| not_one())?
                    .to_bits()
                    .into(),
            )),
            (CType::Double, _) => Ok(Self::from_bits(
                ty,
                decimal().parse::<f64>().map_err(|_| not_one())?.to_bits(),
            )),
            (_, Some((low, high))) => {
                match parse_integer(text)
                    .or_else(|| text.parse::<bool>().ok().map(i128::from))
                    .ok_or_else(not_one)?
                {
                    number if (low..=high).contains(&number) => Ok(Self::Integer(Decimal(number))),
                    _ => Err(Error {
                        code: Code::OutOfRange,
                        ..not_one()
                    }
                    .hint(format!("its values run from {low} to {high}"))),
                }
            }
            _ => Err(not_one()),
        }
    }

    /// Like [`Value::number`], but an argument may also be written as the other signedness spells its bits.
    pub fn argument(ty: CType, text: &str) -> Result<Self> {
        Self::number(ty, text).or_else(|error| match ty {
            CType::Integer { bytes, signed } => match Self::number(
                CType::Integer {
                    bytes,
                    signed: !signed,
                },
                text,
            ) {
                Ok(Self::Integer(Decimal(number))) => Ok(Self::from_bits(ty, number as u64)),
                _ => Err(error),
            },
            _ => Err(error),
        })
    }

    /// An argument on the command line. Large buffers are pushed to `blobs`.
    pub fn from_word(ty: CType, word: &str, blobs: &mut Vec<Vec<u8>>) -> Result<Self> {
        if !ty.is_pointer() {
            return Self::argument(ty, word);
        }
        let bytes = match word.split_once(':') {
            None if word.eq_ignore_ascii_case("null") => return Ok(Self::Null),
            None if word == "0" && matches!(ty, CType::Pointer { text: false, .. }) => {
                return Ok(Self::Null);
            }
            Some(("hex", digits)) => parse_hex(digits)?,
            Some(("out", size)) => zeros(parse_integer(size).unwrap_or(-1))?,
            Some(("file", path)) => onus_files::read(path.as_ref(), MOST_BUFFER_BYTES)?,
            Some(("str", text)) => c_string(text),
            _ => c_string(word),
        };
        Ok(Self::Buffer(Content::of(&bytes, blobs)))
    }

    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Float { float_bits } => Some(f32::from_bits(float_bits.0).into()),
            Self::Double { double_bits } => Some(f64::from_bits(double_bits.0)),
            _ => None,
        }
    }

    /// Equal bit for bit, except that one NaN is as good as another.
    pub fn same_as(&self, other: &Self) -> bool {
        self == other
            || [self, other]
                .iter()
                .all(|value| value.as_float().is_some_and(f64::is_nan))
    }

    /// Orders values by their distance from zero, positive first.
    pub fn size(&self) -> (u128, bool) {
        match (self, self.as_float()) {
            (Self::Integer(Decimal(number)), _) => (number.unsigned_abs(), *number < 0),
            (_, Some(float)) => (float.abs().to_bits().into(), float.is_sign_negative()),
            (Self::Buffer(Content::Text { text }), _) => (text.len() as u128, false),
            (Self::Buffer(Content::Hex { hex }), _) => (hex.len() as u128 / 2, false),
            (Self::Buffer(Content::Blob { size, .. }), _) => ((*size).into(), false),
            _ => (0, false),
        }
    }
}

impl Outcome {
    pub fn same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Returns(a), Self::Returns(b)) => a.same_as(b),
            _ => self == other,
        }
    }
}

pub fn c_string(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0]].concat()
}

pub fn parse_hex(digits: &str) -> Result<Vec<u8>> {
    hex::decode(digits.split_whitespace().collect::<String>())
        .map_err(|error| Error::usage(format!("`{}` is not hex: {error}", text::clip(digits, 60))))
}

pub fn zeros(size: i128) -> Result<Vec<u8>> {
    match u64::try_from(size) {
        Ok(size @ ..=MOST_BUFFER_BYTES) => Ok(vec![0; size as usize]),
        _ => Err(Error::usage(
            "the size of an output buffer is a number of bytes, up to 64 MiB",
        )),
    }
}

/// A string in quotes, and other bytes as hex.
pub fn show_content(content: &Content) -> String {
    match content {
        Content::Text { text } => match text.trim_end_matches('\0') {
            "" if text.len() > 1 => format!("{} zero bytes", text.len()),
            string if string.contains(|c: char| c.is_control() && !c.is_whitespace()) => {
                format!("hex:{}", hex::encode(text))
            }
            string => format!("{string:?}"),
        },
        Content::Hex { hex } => format!("hex:{hex}"),
        Content::Blob { blob_sha256, size } => format!(
            "{} bytes in blob {}",
            text::grouped(size),
            blob_sha256.short()
        ),
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Integer(Decimal(number)) => number.fmt(f),
            Self::Float { float_bits } => write!(f, "{:?}", f32::from_bits(float_bits.0)),
            Self::Double { double_bits } => write!(f, "{:?}", f64::from_bits(double_bits.0)),
            Self::Buffer(content) => f.write_str(&show_content(content)),
            Self::Pointer {
                points,
                string: None,
            } => points.fmt(f),
            Self::Pointer {
                points,
                string: Some(string),
            } => write!(f, "{} ({points})", show_content(string)),
        }
    }
}

impl fmt::Display for Points {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Argument { index, offset } => write!(f, "argument {} + {offset}", index + 1),
            Self::Rva(rva) => write!(f, "RVA {rva}"),
            Self::Elsewhere => f.write_str("a pointer to other memory"),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Returns(value) => value.fmt(f),
            Self::Void => f.write_str("void"),
            Self::Ends(end) => end.fmt(f),
        }
    }
}
