//! The inputs that a claim covers: how many there are, their order, and how one travels to the runtime.
//!
//! Inputs are ordered by their parts from left to right, and an input's position is its place in that order. Numbers go
//! by their ranks, and buffers from short to long. So the first counterexample of a sweep is the smallest.

use num_bigint::BigUint;
use onus_core::{Code, Error, Result, text};

use super::axis::{Axis, key_of};
use super::items::{Items, Numbers, show_bytes, word_of};
use super::made_up::MadeUp;
use super::scenario::{Scenario, Shape, Variable};
use crate::values::Value;

pub const MOST_SLOTS: usize = 64;
pub const SLOT_WORDS: usize = 42;
const MOST_ITEM_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub enum Slot {
    Number(Numbers),
    Items(Items),
    /// Its part is the bytes of a [`MadeUp`].
    MadeUp,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// A rank on its axis.
    Number(u64),
    Bytes(Vec<u8>),
}

/// One part for each slot.
pub type Input = Vec<Part>;

impl Slot {
    fn of(scenario: &Scenario, variable: &Variable) -> Result<Option<Self>> {
        let fault = match &variable.shape {
            Shape::MadeUp(_) => return Ok(Some(Self::MadeUp)),
            Shape::Number(numbers) => return Ok(Some(Self::Number(*numbers))),
            Shape::Items(items) if items.longest as usize * items.each.size() > MOST_ITEM_BYTES => {
                "may be longer than 1 MiB"
            }
            Shape::Items(items) if items.choices() == 0 || items.shortest > items.longest => {
                "has no items to choose from"
            }
            Shape::Items(Items {
                alphabet: Some(letters),
                each,
                is_string,
                ..
            }) if each.size() > 1
                || letters.len() > 256
                || (*is_string && letters.contains(&0)) =>
            {
                "cannot have that alphabet"
            }
            Shape::Items(items) => return Ok(Some(Self::Items(items.clone()))),
            Shape::LengthOf(other) if scenario.items_named(&variable.name, other).is_none() => {
                "is the length of nothing that is generated"
            }
            _ => return Ok(None),
        };
        Err(Error::usage(format!("`{}` {fault}", variable.name)))
    }

    /// `None` from 2^128 on.
    fn count(&self) -> Option<u128> {
        match self {
            Self::Number(numbers) => Some(numbers.0.count()),
            Self::MadeUp => None,
            Self::Items(items) => (items.shortest..=items.longest)
                .try_fold(0u128, |sum, length| {
                    sum.checked_add(items.choices().checked_pow(length)?)
                }),
        }
    }

    /// `decode` in the runtime has the same order.
    fn part_at(&self, mut rank: u128) -> Part {
        let Self::Items(items) = self else {
            return Part::Number(rank as u64);
        };
        let mut length = items.shortest;
        while let Some(of_length) = items.choices().checked_pow(length)
            && rank >= of_length
        {
            rank -= of_length;
            length += 1;
        }
        let size = items.each.size();
        let mut bytes = vec![0; length as usize * size];
        for item in bytes.chunks_mut(size).rev() {
            item.copy_from_slice(
                &items.item((rank % items.choices()) as u64).to_le_bytes()[..size],
            );
            rank /= items.choices();
        }
        Part::Bytes(bytes)
    }
}

#[derive(Debug, Clone)]
pub struct Space {
    pub slots: Vec<Slot>,
}

impl Space {
    pub fn of(scenario: &Scenario) -> Result<Self> {
        if scenario.variables.len() > MOST_SLOTS {
            return Err(Error::refused(
                Code::TooLarge,
                format!("a claim has at most {MOST_SLOTS} inputs"),
            ));
        }
        let mut slots = Vec::new();
        for variable in &scenario.variables {
            slots.extend(Slot::of(scenario, variable)?);
        }
        Ok(Self { slots })
    }

    /// Those of the slots that are numbers.
    pub fn axes(&self) -> Vec<Axis> {
        let axis = |slot: &Slot| match slot {
            Slot::Number(Numbers(axis)) => Some(*axis),
            Slot::Items(_) | Slot::MadeUp => None,
        };
        self.slots.iter().filter_map(axis).collect()
    }

    pub fn has_only_numbers(&self) -> bool {
        self.slots
            .iter()
            .all(|slot| matches!(slot, Slot::Number(_)))
    }

    pub fn is_empty(&self) -> bool {
        self.slots.iter().any(|slot| slot.count() == Some(0))
    }

    /// `None` where buffers make it 2^128 or more, since such a number could have millions of digits.
    pub fn total(&self) -> Option<BigUint> {
        if self.is_empty() {
            return Some(BigUint::ZERO);
        }
        let total: BigUint = self
            .slots
            .iter()
            .map(|slot| slot.count().map(BigUint::from))
            .product::<Option<_>>()?;
        if self.has_only_numbers() || total.bits() <= 128 {
            Some(total)
        } else {
            None
        }
    }

    /// `None` from 2^64 on.
    pub fn countable_total(&self) -> Option<u64> {
        self.total()?.try_into().ok()
    }

    /// How many positions a sweep can name. Of too many inputs, that is only the first ones of a space of numbers.
    pub fn positions(&self) -> u64 {
        self.countable_total()
            .unwrap_or(if self.has_only_numbers() { u64::MAX } else { 0 })
    }

    /// Only of numbers, and only below 2^64.
    pub fn position(&self, input: &[Part]) -> Option<u64> {
        let mut position = 0u64;
        for (slot, part) in self.slots.iter().zip(input) {
            let Part::Number(rank) = part else {
                return None;
            };
            position =
                u64::try_from(u128::from(position) * slot.count()? + u128::from(*rank)).ok()?;
        }
        Some(position)
    }

    pub fn input_at(&self, position: u64) -> Input {
        let mut rest = u128::from(position);
        let mut input = Vec::new();
        for slot in self.slots.iter().rev() {
            let count = slot.count().unwrap_or(u128::MAX).max(1);
            input.push(slot.part_at(rest % count));
            rest /= count;
        }
        input.reverse();
        input
    }

    /// The values of its numbers.
    pub fn values(&self, input: &[Part]) -> Vec<Value> {
        let value = |(slot, part): (&Slot, &Part)| match (slot, part) {
            (Slot::Number(Numbers(axis)), Part::Number(rank)) => {
                Some(axis.value_of(axis.key_at(*rank)))
            }
            _ => None,
        };
        self.slots.iter().zip(input).filter_map(value).collect()
    }

    /// `None` for arguments outside the space.
    pub fn input_of(&self, args: &[Value]) -> Option<Input> {
        if args.len() != self.slots.len() {
            return None;
        }
        let part = |(slot, value): (&Slot, &Value)| match slot {
            Slot::Number(Numbers(axis)) => axis.rank_of(key_of(value)?).map(Part::Number),
            Slot::Items(_) | Slot::MadeUp => None,
        };
        self.slots.iter().zip(args).map(part).collect()
    }

    /// `struct slot` of the runtime, for each slot.
    pub fn describe(&self) -> Vec<u64> {
        let one = |slot: &Slot| {
            let (numbers, items) = match slot {
                Slot::Number(numbers) => (numbers, None),
                Slot::Items(items) => (&items.each, Some(items)),
                Slot::MadeUp => return Vec::new(),
            };
            let (alternating, first, step) = numbers.0.shape();
            let (shortest, choices) = items.map_or((0, 0), |items| {
                (items.shortest.into(), items.choices() as u64)
            });
            let letters = items.and_then(|items| items.alphabet.as_deref());
            let mut words = vec![
                items.is_some().into(),
                numbers.size() as u64,
                numbers.0.skew() as u64,
                alternating as u64,
                first as u64,
                step as u64,
            ];
            words.extend([
                slot.count()
                    .and_then(|count| u64::try_from(count).ok())
                    .unwrap_or(0),
                shortest,
                choices,
                letters.is_some().into(),
            ]);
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
                (_, Part::Number(_)) => words.push(0),
            }
        }
    }

    /// `None` for what is no input of this space.
    pub fn decode(&self, mut words: impl Iterator<Item = u64>) -> Option<Input> {
        let part = |slot: &Slot| match (slot, words.next()?) {
            (Slot::Number(numbers), bits) => numbers.rank(bits).map(Part::Number),
            (Slot::MadeUp, length) if length % 16 == 8 => {
                let bytes: Vec<_> = words
                    .by_ref()
                    .take(length as usize / 8)
                    .flat_map(u64::to_le_bytes)
                    .collect();
                (bytes.len() as u64 == length).then_some(Part::Bytes(bytes))
            }
            (Slot::MadeUp, _) => None,
            (Slot::Items(items), length) => {
                let (length, size) = (
                    (length as usize).min(MOST_ITEM_BYTES + 1),
                    items.each.size(),
                );
                let bytes: Vec<_> = words
                    .by_ref()
                    .take(length.div_ceil(8))
                    .flat_map(u64::to_le_bytes)
                    .take(length)
                    .collect();
                let fits = bytes.len() == length
                    && length % size == 0
                    && (items.shortest..=items.longest).contains(&((length / size) as u32));
                (fits && bytes.chunks(size).all(|item| items.rank(item).is_some()))
                    .then_some(Part::Bytes(bytes))
            }
        };
        self.slots.iter().map(part).collect()
    }

    /// As a record holds it.
    pub fn to_bytes(&self, input: &[Part]) -> Vec<u8> {
        let mut words = Vec::new();
        self.encode(input, &mut words);
        words.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    pub fn read_bytes(&self, bytes: &[u8]) -> Option<Input> {
        self.decode(bytes.chunks(8).map(word_of))
    }

    /// As arguments where they are those, and otherwise by name.
    pub fn show(
        &self,
        scenario: &Scenario,
        platform: onus_binary::Platform,
        input: &[Part],
    ) -> Vec<String> {
        if let (Some(arguments), [Part::Bytes(bytes)]) = (scenario.made_up_arguments(), input) {
            return MadeUp::from_bytes(bytes).show(arguments, platform);
        }
        let mut unused = input.iter();
        let mut parts = Vec::new();
        for variable in &scenario.variables {
            let is_generated = matches!(variable.shape, Shape::Number(_) | Shape::Items(_));
            parts.push(if is_generated { unused.next() } else { None });
        }
        let are_arguments = scenario
            .variables
            .iter()
            .map(|variable| &variable.name)
            .eq(&scenario.args);
        let mut shown = Vec::new();
        for (variable, part) in scenario.variables.iter().zip(&parts) {
            let value = match (&variable.shape, part) {
                (Shape::Number(Numbers(axis)), Some(Part::Number(rank))) => {
                    axis.value_of(axis.key_at(*rank)).to_string()
                }
                (Shape::Items(items), Some(Part::Bytes(bytes))) => show_items(items, bytes),
                (Shape::LengthOf(other), _)
                    if let Some((at, items)) = scenario.items_named(&variable.name, other)
                        && let Some(Part::Bytes(bytes)) = parts[at] =>
                {
                    (bytes.len() / items.each.size()).to_string()
                }
                _ if are_arguments => variable.name.clone(),
                _ => continue,
            };
            shown.push(if are_arguments {
                value
            } else {
                format!("{} = {value}", variable.name)
            });
        }
        shown
    }
}

fn show_items(items: &Items, bytes: &[u8]) -> String {
    if items.each.size() == 1 {
        return show_bytes(bytes);
    }
    let values = bytes
        .chunks(items.each.size())
        .map(|item| Value::from_bits(items.each.0.ty, word_of(item)));
    format!("[{}]", text::clip(&text::join(values.take(64), ", "), 160))
}

#[cfg(test)]
mod tests {
    use onus_binary::ctype::CType;

    use super::*;

    fn numbers(low: i128, high: i128) -> Slot {
        Slot::Number(Numbers(Axis {
            ty: CType::Integer {
                bytes: 8,
                signed: true,
            },
            low,
            high,
        }))
    }

    #[test]
    fn positions_list_each_input_once_and_in_order() {
        let space = Space {
            slots: vec![numbers(-2, 3), numbers(5, 7)],
        };
        let inputs: Vec<_> = (0..space.positions())
            .map(|position| space.input_at(position))
            .collect();
        assert_eq!(inputs.len(), 18);
        assert!(inputs.is_sorted_by(|a, b| a < b));
        for (input, position) in inputs.iter().zip(0..) {
            assert_eq!(space.position(input), Some(position));
            assert_eq!(space.input_of(&space.values(input)).as_ref(), Some(input));
            assert_eq!(
                space.read_bytes(&space.to_bytes(input)).as_ref(),
                Some(input)
            );
        }
    }

    #[test]
    fn buffers_go_from_short_to_long() {
        let each = "uint8_t 0 255".parse().unwrap();
        let items = Items {
            shortest: 1,
            longest: 2,
            each,
            alphabet: Some(b"ab".to_vec()),
            is_string: false,
        };
        let space = Space {
            slots: vec![Slot::Items(items.clone())],
        };
        let listed: Vec<_> = (0..space.positions())
            .flat_map(|position| space.input_at(position))
            .collect();
        assert_eq!(
            listed,
            ["a", "b", "aa", "ab", "ba", "bb"].map(|text| Part::Bytes(text.into()))
        );
        let endless = Space {
            slots: vec![Slot::Items(Items {
                longest: 200,
                ..items
            })],
        };
        assert_eq!((endless.total(), endless.positions()), (None, 0));
    }

    #[test]
    fn numbers_are_counted_exactly_however_many() {
        let space = Space {
            slots: vec![numbers(i64::MIN.into(), i64::MAX.into()); 3],
        };
        assert_eq!(
            (space.total(), space.positions()),
            (Some(BigUint::from(1u8) << 192), u64::MAX)
        );
    }
}
