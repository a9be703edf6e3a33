//! The inputs of a scenario: how many there are, how one travels to the runtime, and how it reads and shrinks.

use std::fmt;
use std::str::FromStr;

use onus_binary::ctype::CType;
use onus_core::shrink::{Shrink, smaller_numbers};
use onus_core::{Code, Error, Result, text};
use serde::{Deserialize, Serialize};

use super::{Scenario, Shape};
use crate::domain::{Axis, key_of};
use crate::values::Value;

pub const MOST_SLOTS: usize = 64;
pub const SLOT_WORDS: usize = 42;
const MOST_ITEM_BYTES: usize = 1 << 20;

pub fn number_type(name: &str) -> Result<CType> {
    let returns = crate::prototype::parse(&format!("{name} f(void)"), &|_| None)?.prototype.returns;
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
            let (whole, low, high) = (Axis::whole(number_type(ty).ok()?).ok()?, low.parse().ok()?, high.parse().ok()?);
            ((whole.low..=whole.high + 1).contains(&low) && (whole.low - 1..=whole.high).contains(&high))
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
        if self.0.ty.is_floating() && key < 0 { 1 << (8 * self.size() - 1) | (-1 - key) as u64 } else { key as u64 }
    }

    /// `None` outside the range.
    pub fn rank(self, bits: u64) -> Option<u64> {
        self.0.rank_of(key_of(&Value::from_bits(self.0.ty, bits))?).filter(|_| self.0.ty != CType::Bool || bits < 2)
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
        let each = self.alphabet.as_deref().map_or_else(|| self.each.0.to_string(), show_bytes);
        write!(f, "{}..={} of {each}{}", self.shortest, self.longest, if self.is_string { " and a NUL" } else { "" })
    }
}

impl Items {
    pub fn choices(&self) -> u128 {
        self.alphabet.as_ref().map_or_else(|| self.each.0.count(), |letters| letters.len() as u128)
    }

    pub fn item(&self, rank: u64) -> u64 {
        self.alphabet.as_ref().map_or_else(|| self.each.bits(rank), |letters| letters[rank as usize].into())
    }

    pub fn rank(&self, item: &[u8]) -> Option<u64> {
        match &self.alphabet {
            Some(letters) => letters.iter().position(|letter| *letter == item[0]).map(|at| at as u64),
            None => self.each.rank(word_of(item)),
        }
    }
}

pub fn word_of(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// Text where it is printable, and otherwise hex with long runs counted.
pub fn show_bytes(bytes: &[u8]) -> String {
    if bytes.len() <= 80 && bytes.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\n')) {
        return format!("{:?}", String::from_utf8_lossy(bytes));
    }
    let run = |run: &[u8]| if run.len() > 3 { format!("{:02x}×{}", run[0], run.len()) } else { hex::encode(run) };
    format!(
        "{} [{}]",
        text::count(bytes.len(), "byte"),
        text::clip(&text::join(bytes.chunk_by(u8::eq).take(80).map(run), " "), 120)
    )
}

#[derive(Debug, Clone)]
pub enum Slot {
    Number(Numbers),
    Items(Items),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Part {
    /// A rank on its axis.
    Number(u64),
    Bytes(Vec<u8>),
}

/// One part for each slot.
pub type Input = Vec<Part>;

impl Slot {
    /// `None` from 2^128 on.
    fn count(&self) -> Option<u128> {
        match self {
            Self::Number(numbers) => Some(numbers.0.count()),
            Self::Items(items) => (items.shortest..=items.longest)
                .try_fold(0u128, |sum, length| sum.checked_add(items.choices().checked_pow(length)?)),
        }
    }
}

pub struct Space {
    pub slots: Vec<Slot>,
}

impl Space {
    pub fn of(scenario: &Scenario) -> Result<Self> {
        let mut slots = Vec::new();
        for variable in &scenario.variables {
            let fault = match &variable.shape {
                Shape::Items(items) if items.longest as usize * items.each.size() > MOST_ITEM_BYTES => {
                    "may be longer than 1 MiB"
                }
                Shape::Items(items) if items.choices() == 0 || items.shortest > items.longest => {
                    "has no items to choose from"
                }
                Shape::Items(Items { alphabet: Some(letters), each, is_string, .. })
                    if each.size() > 1 || letters.len() > 256 || (*is_string && letters.contains(&0)) =>
                {
                    "cannot have that alphabet"
                }
                Shape::LengthOf(other) if scenario.items_named(&variable.name, other).is_none() => {
                    "is the length of nothing that is generated"
                }
                shape => {
                    slots.extend(match shape {
                        Shape::Number(numbers) => Some(Slot::Number(*numbers)),
                        Shape::Items(items) => Some(Slot::Items(items.clone())),
                        _ => None,
                    });
                    continue;
                }
            };
            return Err(Error::usage(format!("`{}` {fault}", variable.name)));
        }
        if scenario.variables.len() > MOST_SLOTS {
            return Err(Error::refused(Code::TooLarge, format!("a claim has at most {MOST_SLOTS} inputs")));
        }
        Ok(Self { slots })
    }

    /// `None` from 2^128 on.
    pub fn total(&self) -> Option<u128> {
        if self.slots.iter().any(|slot| slot.count() == Some(0)) {
            return Some(0);
        }
        self.slots.iter().try_fold(1u128, |total, slot| total.checked_mul(slot.count()?))
    }

    /// `struct slot` of the runtime, for each slot.
    pub fn describe(&self) -> Vec<u64> {
        let one = |slot: &Slot| {
            let (numbers, items) = match slot {
                Slot::Number(numbers) => (numbers, None),
                Slot::Items(items) => (&items.each, Some(items)),
            };
            let (alternating, first, step) = numbers.0.shape();
            let (shortest, choices) = items.map_or((0, 0), |items| (items.shortest.into(), items.choices() as u64));
            let letters = items.and_then(|items| items.alphabet.as_deref());
            let mut words = vec![
                items.is_some().into(),
                numbers.size() as u64,
                numbers.0.skew() as u64,
                alternating as u64,
                first as u64,
                step as u64,
            ];
            words.extend([slot.count().unwrap_or(0) as u64, shortest, choices, letters.is_some().into()]);
            words.extend(letters.unwrap_or_default().chunks(8).map(word_of));
            words.resize(SLOT_WORDS, 0);
            words
        };
        self.slots.iter().flat_map(one).collect()
    }

    /// A number is its bits; bytes follow their count.
    pub fn encode(&self, input: &[Part], words: &mut Vec<u64>) {
        for (slot, part) in self.slots.iter().zip(input) {
            match (slot, part) {
                (Slot::Number(numbers), Part::Number(rank)) => words.push(numbers.bits(*rank)),
                (_, Part::Bytes(bytes)) => {
                    let (whole, rest) = bytes.as_chunks();
                    words.push(bytes.len() as u64);
                    words.extend(
                        whole
                            .iter()
                            .map(|&word| u64::from_le_bytes(word))
                            .chain((!rest.is_empty()).then(|| word_of(rest))),
                    );
                }
                (Slot::Items(_), Part::Number(_)) => words.push(0),
            }
        }
    }

    /// `None` for what is no input of this space.
    pub fn decode(&self, mut words: impl Iterator<Item = u64>) -> Option<Input> {
        let part = |slot: &Slot| match (slot, words.next()?) {
            (Slot::Number(numbers), bits) => numbers.rank(bits).map(Part::Number),
            (Slot::Items(items), length) => {
                let (length, size) = ((length as usize).min(MOST_ITEM_BYTES + 1), items.each.size());
                let bytes: Vec<_> =
                    words.by_ref().take(length.div_ceil(8)).flat_map(u64::to_le_bytes).take(length).collect();
                let fits = bytes.len() == length
                    && length % size == 0
                    && (items.shortest..=items.longest).contains(&((length / size) as u32));
                (fits && bytes.chunks(size).all(|item| items.rank(item).is_some())).then_some(Part::Bytes(bytes))
            }
        };
        self.slots.iter().map(part).collect()
    }

    /// As arguments where they are those, and otherwise by name.
    pub fn show(&self, scenario: &Scenario, input: &[Part]) -> Vec<String> {
        let mut parts = input.iter();
        let is_generated = |shape: &Shape| matches!(shape, Shape::Number(_) | Shape::Items(_));
        let parts: Vec<_> = scenario
            .variables
            .iter()
            .map(|variable| is_generated(&variable.shape).then(|| parts.next()).flatten())
            .collect();
        let are_arguments = scenario.variables.iter().map(|variable| &variable.name).eq(&scenario.args);
        let shown = |(variable, part): (&super::Variable, &Option<&Part>)| {
            let value = match (&variable.shape, part) {
                (Shape::Number(Numbers(axis)), Some(Part::Number(rank))) => {
                    axis.value_of(axis.key_at(*rank)).to_string()
                }
                (Shape::Items(items), Some(Part::Bytes(bytes))) if items.each.size() == 1 => show_bytes(bytes),
                (Shape::Items(items), Some(Part::Bytes(bytes))) => {
                    let values =
                        bytes.chunks(items.each.size()).map(|item| Value::from_bits(items.each.0.ty, word_of(item)));
                    format!("[{}]", text::clip(&text::join(values.take(64), ", "), 160))
                }
                (Shape::LengthOf(other), _) => {
                    match scenario.items_named(&variable.name, other).and_then(|(at, items)| Some((parts[at]?, items)))
                    {
                        Some((Part::Bytes(bytes), items)) => (bytes.len() / items.each.size()).to_string(),
                        _ => return None,
                    }
                }
                _ => return are_arguments.then(|| variable.name.clone()),
            };
            Some(if are_arguments { value } else { format!("{} = {value}", variable.name) })
        };
        scenario.variables.iter().zip(&parts).filter_map(shown).collect()
    }
}

impl Scenario {
    /// The position of the variable that `asker` calls `name`: a field of the same struct, or one outside.
    pub fn items_named(&self, asker: &str, name: &str) -> Option<(usize, &Items)> {
        let sibling = asker.rsplit_once("->").map(|(parent, _)| format!("{parent}->{name}"));
        sibling.as_deref().into_iter().chain([name]).find_map(|wanted| {
            self.variables.iter().enumerate().find_map(|(at, variable)| match &variable.shape {
                Shape::Items(items) if variable.name == wanted => Some((at, items)),
                _ => None,
            })
        })
    }
}

pub struct Failing<'a>(pub &'a Space, pub Input);

/// Shorter ones first, then ones with simpler items.
fn smaller_items(items: &Items, bytes: &[u8]) -> Vec<Vec<u8>> {
    const MOST_BYTES_PROPOSED: usize = 4 << 20;
    const MOST_LOWERED: usize = 128;
    let (size, count) = (items.each.size(), bytes.len() / items.each.size());
    let most = (MOST_BYTES_PROPOSED / bytes.len().max(1)).clamp(64, 2048);
    let lengths = std::iter::successors(Some(count), |length| Some(length / 2)).take_while(|length| *length > 0);
    let starts = |length: usize| {
        (0..count)
            .step_by(length)
            .take(most / 16)
            .chain([count - length])
            .map(move |start| start * size..(count.min(start + length)) * size)
    };
    let runs: Vec<_> = lengths.flat_map(starts).collect();
    let with = |run: &std::ops::Range<usize>, rank| {
        [&bytes[..run.start], &items.item(rank).to_le_bytes()[..size].repeat(run.len() / size), &bytes[run.end..]]
            .concat()
    };
    let mut found: Vec<_> = runs.iter().map(|run| [&bytes[..run.start], &bytes[run.end..]].concat()).collect();
    found.retain(|shorter| shorter.len() >= items.shortest as usize * size);
    found.extend(
        runs.iter()
            .filter(|run| count <= MOST_LOWERED || run.len() > bytes.len() / 16)
            .map(|run| with(run, 0))
            .filter(|plainer| plainer != bytes),
    );
    for (at, item) in bytes.chunks(size).enumerate().filter(|_| count <= MOST_LOWERED) {
        found.extend(
            smaller_numbers(items.rank(item).unwrap_or(0))
                .into_iter()
                .map(|rank| with(&(at * size..(at + 1) * size), rank)),
        );
    }
    found
}

impl Shrink for Failing<'_> {
    fn smaller(&self) -> Vec<Self> {
        let Self(space, input) = self;
        let mut found = Vec::new();
        for (at, (slot, part)) in space.slots.iter().zip(input).enumerate() {
            let parts: Vec<_> = match (slot, part) {
                (Slot::Items(items), Part::Bytes(bytes)) => {
                    smaller_items(items, bytes).into_iter().map(Part::Bytes).collect()
                }
                (_, Part::Number(rank)) => smaller_numbers(*rank).into_iter().map(Part::Number).collect(),
                _ => Vec::new(),
            };
            found.extend(parts.into_iter().map(|part| Self(space, [&input[..at], &[part], &input[at + 1..]].concat())));
        }
        found
    }
}
