//! The range of one number, with its values ranked by distance from zero, positive first.

use onus_binary::ctype::CType;
use onus_core::json::Decimal;
use onus_core::{Code, Error, Result};
use serde::{Deserialize, Serialize};

use crate::values::{Value, bounds};

/// Both ends included. For floats the ends are keys: the bits of a positive value, and -1 - those of its negation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub from: Decimal<i128>,
    pub to: Decimal<i128>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Axis {
    pub ty: CType,
    pub low: i128,
    pub high: i128,
}

fn sign_bit(ty: CType) -> i128 {
    if ty == CType::Float { 1 << 31 } else { 1 << 63 }
}

pub fn key_of(value: &Value) -> Option<i128> {
    let ordered = |bits: i128, sign: i128| {
        if bits & sign == 0 {
            bits
        } else {
            -1 - (bits ^ sign)
        }
    };
    match *value {
        Value::Integer(Decimal(number)) => Some(number),
        Value::Float { float_bits } => Some(ordered(float_bits.0.into(), sign_bit(CType::Float))),
        Value::Double { double_bits } => {
            Some(ordered(double_bits.0.into(), sign_bit(CType::Double)))
        }
        _ => None,
    }
}

impl Axis {
    pub fn whole(ty: CType) -> Result<Self> {
        let (low, high) = bounds(ty)
            .or_else(|| ty.is_floating().then(|| (-sign_bit(ty), sign_bit(ty) - 1)))
            .ok_or_else(|| {
                Error::refused(
                    Code::UnsupportedDomain,
                    format!("`expect` and `model` work on numbers, and {ty} is none"),
                )
                .hint("state this claim with `cases`")
            })?;
        Ok(Self { ty, low, high })
    }

    /// Refuses a span that the type cannot hold, which only an edited record has.
    pub fn of_span(ty: CType, span: Span) -> Result<Self> {
        let whole = Self::whole(ty)?;
        let ends = whole.low - 1..=whole.high;
        if !ends.contains(&span.from.0) || !ends.contains(&span.to.0) {
            return Err(Error::unreadable("the ranges do not fit the prototype"));
        }
        Ok(Self {
            ty,
            low: span.from.0.max(whole.low),
            high: span.to.0,
        })
    }

    /// `a..=b`, `a..b`, either with an end left out, or one value.
    pub fn parse(ty: CType, text: &str) -> Result<Self> {
        let whole = Self::whole(ty)?;
        let key =
            |text: &str| Value::number(ty, text).map(|value| key_of(&value).unwrap_or_default());
        let Some((from, to)) = text.split_once("..") else {
            return key(text)
                .map(|only| Self {
                    ty,
                    low: only,
                    high: only,
                })
                .map_err(|error| error.hint("write a range as \"0..=255\""));
        };
        let unbounded = |name: &str, integer: i128| {
            if ty.is_floating() {
                key(name)
            } else {
                Ok(integer)
            }
        };
        let low = if from.trim().is_empty() {
            unbounded("-inf", whole.low)?
        } else {
            key(from)?
        };
        let high = match to.strip_prefix('=') {
            Some(last) => key(last)?,
            None if to.trim().is_empty() => unbounded("inf", whole.high)?,
            None if !ty.is_floating()
                && crate::values::parse_integer(to) == Some(whole.high + 1) =>
            {
                whole.high
            }
            None => key(to)? - 1,
        };
        Ok(Self { ty, low, high })
    }

    pub fn count(self) -> u128 {
        (self.high + 1 - self.low).max(0) as u128
    }

    /// Floats have two zeros, so their negative keys are one further out.
    pub fn skew(self) -> i128 {
        self.ty.is_floating().into()
    }

    /// How many ranks alternate between the signs; then the first key after them, and the step from there on.
    pub fn shape(self) -> (u128, i128, i128) {
        if self.low >= 0 {
            return (0, self.low, 1);
        }
        if self.high < 0 {
            return (0, self.high, -1);
        }
        let reach = self.high.min(-self.low - self.skew());
        let alternating = (2 * reach + 1 + self.skew()) as u128;
        if self.high > reach {
            (alternating, reach + 1, 1)
        } else {
            (alternating, -reach - 1 - self.skew(), -1)
        }
    }

    pub fn key_at(self, rank: u64) -> i128 {
        let ((alternating, first, step), rank) = (self.shape(), i128::from(rank));
        let half = (rank + 1) / 2;
        match rank as u128 >= alternating {
            true => first + step * (rank - alternating as i128),
            false if (rank + self.skew()) % 2 == 1 => half,
            false => -half,
        }
    }

    pub fn rank_of(self, key: i128) -> Option<u64> {
        let (alternating, first, step) = self.shape();
        let rank = match (key - first) * step {
            past if past >= 0 => alternating as i128 + past,
            _ if key > 0 => 2 * key - 1 + self.skew(),
            _ => (-2 * key - self.skew()).max(0),
        };
        (self.low..=self.high).contains(&key).then_some(rank as u64)
    }

    pub fn value_of(self, key: i128) -> Value {
        Value::from_bits(
            self.ty,
            if self.ty.is_floating() && key < 0 {
                sign_bit(self.ty) | (-1 - key)
            } else {
                key
            } as u64,
        )
    }

    pub fn is_whole(self) -> bool {
        Self::whole(self.ty).is_ok_and(|whole| whole == self)
    }

    pub fn last_rank(self) -> u64 {
        self.count().saturating_sub(1) as u64
    }
}

impl std::fmt::Display for Axis {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match Self::whole(self.ty) {
            Ok(whole) if whole == *self => write!(f, "any {}", self.ty),
            _ => write!(
                f,
                "{}..={}",
                self.value_of(self.low),
                self.value_of(self.high)
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INT: CType = CType::Integer {
        bytes: 4,
        signed: true,
    };

    #[test]
    fn ranks_list_every_value_once_from_the_smallest() {
        for ty in [INT, CType::Double] {
            for (low, high) in (-6..6).flat_map(|low| (low..6).map(move |high| (low, high))) {
                let axis = Axis { ty, low, high };
                let mut expected: Vec<_> = (low..=high).collect();
                expected.sort_by_key(|&key| axis.value_of(key).size());
                assert_eq!(
                    (0..axis.count() as u64)
                        .map(|rank| axis.key_at(rank))
                        .collect::<Vec<_>>(),
                    expected
                );
                assert!(
                    expected
                        .iter()
                        .zip(0..)
                        .all(|(&key, rank)| axis.rank_of(key) == Some(rank))
                );
                assert_eq!(
                    (axis.rank_of(low - 1), axis.rank_of(high + 1)),
                    (None, None)
                );
            }
        }
    }

    #[test]
    fn whole_types_end_at_their_extremes() {
        let long = Axis::whole(CType::Integer {
            bytes: 8,
            signed: true,
        })
        .unwrap();
        assert_eq!(
            (long.key_at(u64::MAX), long.rank_of(i64::MAX.into())),
            (i64::MIN.into(), Some(u64::MAX - 2))
        );
    }

    #[test]
    fn ranges_are_read_as_rust_writes_them() {
        let byte = CType::Integer {
            bytes: 1,
            signed: false,
        };
        for (text, count) in [
            ("0..=255", 256),
            ("0..256", 256),
            ("0x10..", 240),
            ("..10", 10),
            ("7", 1),
            ("5..5", 0),
            ("9..=1", 0),
        ] {
            assert_eq!(Axis::parse(byte, text).unwrap().count(), count, "{text}");
        }
        assert!(
            ["0..=256", "-1..5", "1-5", "1...5"]
                .iter()
                .all(|text| Axis::parse(byte, text).is_err())
        );
        assert_eq!(
            Axis::parse(CType::Float, "1.0..2.0").unwrap().count(),
            1 << 23
        );
    }
}
