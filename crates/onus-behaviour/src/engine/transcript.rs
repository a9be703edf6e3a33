//! What one side did with one input, and the first way in which two sides differ.

use onus_binary::ctype::CType;
use onus_core::text;

use crate::claim::items::{show_bytes, word_of};
use crate::values::Value;

/// `enum onus_kind` in api.h has the same order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Double,
    Bytes,
    /// Bytes in which pointers may stand.
    Struct,
    Text,
    Place,
    /// A pointer to memory of which nothing is known.
    Opaque,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Item {
    label: usize,
    kind: Kind,
    bytes: Vec<u8>,
}

pub fn read(mut bytes: &[u8]) -> Vec<Item> {
    use Kind::{Bytes, Double, Float, Opaque, Place, Signed, Struct, Text, Unsigned};
    let next = || {
        let (head, rest) = bytes.split_at_checked(16)?;
        let (kind, length) = (word_of(&head[4..8]) as usize, word_of(&head[8..]) as usize);
        let kind = *[
            Signed, Unsigned, Float, Double, Bytes, Struct, Text, Place, Opaque,
        ]
        .get(kind)?;
        let item = Item {
            label: word_of(&head[..4]) as usize,
            kind,
            bytes: rest.get(..length)?.to_vec(),
        };
        bytes = rest.get(length.next_multiple_of(8)..).unwrap_or_default();
        Some(item)
    };
    std::iter::from_fn(next).collect()
}

impl Item {
    fn unit(&self) -> usize {
        match self.kind {
            Kind::Float => 4,
            Kind::Bytes | Kind::Text => 1,
            Kind::Place => 16,
            _ => 8,
        }
    }

    fn units_agree(&self, a: &[u8], b: &[u8], ulps: u32) -> bool {
        let is_address = |word: u64| word >> 44 >= 5 && word >> 47 == 0;
        let (sign, infinity) = if self.kind == Kind::Float {
            (1 << 31, 0x7f80_0000)
        } else {
            (1 << 63, 0x7ff << 52)
        };
        match self.kind {
            _ if a == b => true,
            Kind::Struct => is_address(word_of(a)) && is_address(word_of(b)),
            Kind::Float | Kind::Double => {
                let (x, y) = (word_of(a) & !sign, word_of(b) & !sign);
                let apart = if (word_of(a) ^ word_of(b)) & sign == 0 {
                    x.abs_diff(y)
                } else {
                    x + y
                };
                x.min(y) > infinity || (x.max(y) < infinity && ulps > 0 && apart <= ulps.into())
            }
            _ => false,
        }
    }

    /// The offset of the first difference.
    fn differs_at(&self, other: &Self, ulps: u32) -> Option<usize> {
        let units = self
            .bytes
            .chunks(self.unit())
            .zip(other.bytes.chunks(self.unit()));
        let first = units
            .clone()
            .position(|(a, b)| !self.units_agree(a, b, ulps))
            .map(|at| at * self.unit());
        let is_alike = (self.label, self.kind, self.bytes.len())
            == (other.label, other.kind, other.bytes.len());
        first.or((!is_alike).then(|| self.bytes.len().min(other.bytes.len())))
    }

    fn show(&self, at: usize, labels: &[String]) -> String {
        let label = |label: usize| labels.get(label).map_or("?", String::as_str);
        let (bytes, mut name) = (&self.bytes[..], label(self.label).to_owned());
        let number = |ty, bytes: &[u8]| Value::from_bits(ty, word_of(bytes)).to_string();
        let value = match self.kind {
            Kind::Signed | Kind::Unsigned => number(
                CType::Integer {
                    bytes: bytes.len().clamp(1, 8) as u8,
                    signed: self.kind == Kind::Signed,
                },
                bytes,
            ),
            Kind::Float | Kind::Double => {
                name += &if bytes.len() > self.unit() {
                    format!("[{}]", at / self.unit())
                } else {
                    String::new()
                };
                let ty = if self.kind == Kind::Float {
                    CType::Float
                } else {
                    CType::Double
                };
                bytes
                    .get(at..at + self.unit())
                    .map_or_else(|| "nothing".to_owned(), |unit| number(ty, unit))
            }
            Kind::Place => {
                match bytes
                    .split_at_checked(8)
                    .map(|(owner, offset)| (word_of(owner) as u32, word_of(offset)))
                {
                    Some((0, 0)) => "null".to_owned(),
                    Some((1, rva)) => format!("a pointer to {rva:#x} of the target"),
                    Some((owner @ 2.., offset)) => {
                        format!("{} + {offset}", label(owner as usize - 2))
                    }
                    other => format!("the pointer {}", other.unwrap_or_default().1 as i64),
                }
            }
            Kind::Text if bytes.len() <= 200 => format!("{:?}", String::from_utf8_lossy(bytes)),
            Kind::Opaque => "a pointer".to_owned(),
            // Only the word that differs, because its neighbours may be addresses.
            Kind::Struct => {
                name += &format!(" at offset {at}");
                show_bytes(bytes.get(at..bytes.len().min(at + 8)).unwrap_or_default())
            }
            _ if bytes.len() <= 32 => show_bytes(bytes),
            _ => {
                name += &format!(" from offset {at}");
                show_bytes(bytes.get(at..bytes.len().min(at + 32)).unwrap_or_default())
            }
        };
        if name == label(0) {
            value
        } else {
            format!("{} = {value}", text::clip(&name, 120))
        }
    }
}

pub enum Difference {
    Is {
        expected: String,
        observed: String,
    },
    /// Nothing differs, but this pointer cannot be compared.
    Uncomparable(String),
    /// These bytes differ, but their two platforms may lay them out differently.
    OfLayout(String),
}

pub fn result_of(items: &[Item], labels: &[String]) -> String {
    items
        .first()
        .filter(|item| item.label == 0)
        .map_or_else(|| "a return".to_owned(), |item| item.show(0, labels))
}

pub fn difference(
    expected: &[Item],
    observed: &[Item],
    ulps: u32,
    labels: &[String],
    is_across_platforms: bool,
) -> Option<Difference> {
    let has_layout = |(a, b): &(&Item, &Item)| {
        is_across_platforms && a.kind == Kind::Struct && a.differs_at(b, ulps).is_some()
    };
    let is_opaque = |item: &&Item| item.kind == Kind::Opaque;
    let is_null =
        |item: &Item| item.kind == Kind::Place && item.bytes.iter().all(|byte| *byte == 0);
    // A model's pointer into its own table and the target's into its own may well mean the same.
    let comparable = expected
        .iter()
        .zip(observed)
        .filter(|(a, b)| !(is_opaque(a) || is_opaque(b)) || is_null(a) || is_null(b));
    let differing = comparable
        .filter(|pair| !has_layout(pair))
        .find_map(|(a, b)| {
            a.differs_at(b, ulps)
                .map(|at| (a.show(at, labels), b.show(at, labels)))
        });
    let counted = (expected.len() != observed.len()).then(|| {
        (
            text::count(expected.len(), "effect"),
            text::count(observed.len(), "effect"),
        )
    });
    match differing.or(counted) {
        Some((expected, observed)) => Some(Difference::Is { expected, observed }),
        None if let Some((item, _)) = expected.iter().zip(observed).find(has_layout) => Some(
            Difference::OfLayout(labels.get(item.label).cloned().unwrap_or_default()),
        ),
        None => expected.iter().chain(observed).find(is_opaque).map(|item| {
            Difference::Uncomparable(labels.get(item.label).cloned().unwrap_or_default())
        }),
    }
}

/// The bits of a result that is a number.
pub fn result_bits(items: &[Item]) -> u64 {
    items.first().map_or(0, |item| word_of(&item.bytes))
}

#[cfg(test)]
mod tests;
