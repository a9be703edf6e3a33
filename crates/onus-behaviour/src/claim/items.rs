//! What one generated variable ranges over: numbers, or a buffer of them.

use std::fmt;
use std::str::FromStr;

use onus_binary::ctype::{CType, DataModel};
use onus_core::{Error, Result, text};
use serde::{Deserialize, Serialize};

use super::axis::{Axis, key_of};
use crate::values::Value;

pub fn number_type(name: &str, model: DataModel) -> Result<CType> {
    let returns = crate::prototype::parse(&format!("{name} f(void)"), model, &|_| None)?
        .prototype
        .returns;
    Axis::whole(returns).map(|_| returns)
}

/// An axis as a prediction stores it: its type and its two keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Numbers(pub Axis);

impl fmt::Display for Numbers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.0.ty, self.0.low, self.0.high)
    }
}

impl FromStr for Numbers {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = || {
            let [ty, low, high] = text.split(' ').collect::<Vec<_>>().try_into().ok()?;
            let (whole, low, high) = (
                Axis::whole(number_type(ty, DataModel::NATIVE).ok()?).ok()?,
                low.parse().ok()?,
                high.parse().ok()?,
            );
            ((whole.low..=whole.high + 1).contains(&low)
                && (whole.low - 1..=whole.high).contains(&high))
            .then_some(Self(Axis { low, high, ..whole }))
        };
        read().ok_or_else(|| Error::unreadable("a range does not fit its type"))
    }
}

onus_core::serde_as_text!(Numbers);

impl Numbers {
    pub fn size(self) -> usize {
        match self.0.ty {
            CType::Integer { bytes, .. } => bytes.into(),
            CType::Bool => 1,
            CType::Float => 4,
            _ => 8,
        }
    }

    pub fn bits(self, rank: u64) -> u64 {
        let key = self.0.key_at(rank);
        if self.0.ty.is_floating() && key < 0 {
            1 << (8 * self.size() - 1) | (-1 - key) as u64
        } else {
            key as u64
        }
    }

    /// `None` outside the range.
    pub fn rank(self, bits: u64) -> Option<u64> {
        self.0
            .rank_of(key_of(&Value::from_bits(self.0.ty, bits))?)
            .filter(|_| self.0.ty != CType::Bool || bits < 2)
    }
}

/// A buffer, a string or an array.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Items {
    pub shortest: u32,
    pub longest: u32,
    pub each: Numbers,
    /// In place of the range of `each`.
    pub alphabet: Option<Vec<u8>>,
    /// A NUL follows the last item.
    pub is_string: bool,
}

impl fmt::Display for Items {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self
            .alphabet
            .as_deref()
            .map_or_else(|| self.each.0.to_string(), show_bytes);
        write!(
            f,
            "{}..={} of {each}{}",
            self.shortest,
            self.longest,
            if self.is_string { " and a NUL" } else { "" }
        )
    }
}

impl Items {
    pub fn choices(&self) -> u128 {
        self.alphabet
            .as_ref()
            .map_or_else(|| self.each.0.count(), |letters| letters.len() as u128)
    }

    pub fn item(&self, rank: u64) -> u64 {
        self.alphabet.as_ref().map_or_else(
            || self.each.bits(rank),
            |letters| letters[rank as usize].into(),
        )
    }

    pub fn rank(&self, item: &[u8]) -> Option<u64> {
        match &self.alphabet {
            Some(letters) => letters
                .iter()
                .position(|letter| *letter == item[0])
                .map(|at| at as u64),
            None => self.each.rank(word_of(item)),
        }
    }
}

pub fn word_of(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// Text where it is printable, and otherwise hex with long runs counted.
pub fn show_bytes(bytes: &[u8]) -> String {
    if bytes.len() <= 80 && bytes.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\n')) {
        return format!("{:?}", String::from_utf8_lossy(bytes));
    }
    let run = |run: &[u8]| {
        if run.len() > 3 {
            format!("{:02x}×{}", run[0], run.len())
        } else {
            hex::encode(run)
        }
    };
    format!(
        "{} [{}]",
        text::count(bytes.len(), "byte"),
        text::clip(
            &text::join(bytes.chunk_by(u8::eq).take(80).map(run), " "),
            120
        )
    )
}
