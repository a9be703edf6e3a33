//! The inputs of a function that runs with no set-up: its registers, the memory that it touches, and its callees' answers.
//!
//! One is a seed, from which the runtime makes all of those, and some words that stand in place of what the seed gives.
//! With the seed 0, all else is zero. `shared.h` of the runtime has the same addresses.

use onus_binary::code::registers::Register;
use onus_binary::ctype::CType;
use onus_core::Rva;
use serde::{Deserialize, Serialize};

use super::items::{Numbers, word_of};
use crate::values::Value;

pub const OBJECTS: u64 = 24;
const MEMORY: std::ops::Range<u64> = (1 << 32) - (1 << 28)..1 << 40;
const ARGUMENTS: u64 = 1 << 44;
const ANSWERS: u64 = 2 << 44;
const GLOBALS: u64 = 3 << 44;

/// A place among the runtime's arguments: a general register, half of a vector register, or a word of the stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location(pub u8);

impl Location {
    /// The stack pointer is no input, so its place holds what `errno` is at first.
    pub const ERRNO: Self = Self(4);
    const STACK: u8 = 48;
    /// What the stack holds where nothing has written.
    const FILLING: u8 = 64;
    pub const COUNT: usize = 65;

    pub fn of(register: Register) -> Self {
        Self(if register < Register::XMM0 {
            register.0
        } else {
            2 * register.0 - 16
        })
    }

    pub fn on_stack(word: u8) -> Option<Self> {
        (word < Self::FILLING - Self::STACK).then(|| Self(Self::STACK + word))
    }

    /// Where the System V ABI passes each parameter. Those past 16 words of the stack are left out.
    pub fn of_parameters(are_floats: impl Iterator<Item = bool>) -> Vec<Self> {
        let mut integers = Register::INTEGER_ARGUMENTS.into_iter();
        let (mut floats, mut stack) = ((0..8).map(Register::xmm), 0..u8::MAX);
        let locate = |is_float| {
            if is_float {
                floats.next()
            } else {
                integers.next()
            }
            .map(Self::of)
            .or_else(|| Self::on_stack(stack.next()?))
        };
        are_floats.map_while(locate).collect()
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0 {
            _ if *self == Self::ERRNO => f.write_str("errno"),
            0..16 => Register(self.0).fmt(f),
            16..Self::STACK => write!(
                f,
                "{}{}",
                Register(8 + self.0 / 2),
                ["", "'s upper half"][usize::from(self.0 % 2)]
            ),
            Self::STACK..Self::FILLING => {
                write!(f, "word {} on the stack", self.0 - Self::STACK + 1)
            }
            _ => f.write_str("the unset stack"),
        }
    }
}

/// A parameter that the prediction declares.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Argument {
    pub name: String,
    pub location: Location,
    /// `None` for a pointer, or for 16 bytes.
    pub numbers: Option<Numbers>,
}

/// What a word of an input stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Site {
    Argument(Location),
    /// Of the call with this position among a run's calls of stand-ins.
    Answer(u64),
    Global(Rva),
    Memory(u64),
}

impl Site {
    pub fn at(address: u64) -> Self {
        match address {
            GLOBALS.. => Self::Global(Rva(address - GLOBALS)),
            ANSWERS.. => Self::Answer((address - ANSWERS) / 8),
            ARGUMENTS.. => Self::Argument(Location(
                ((address - ARGUMENTS) / 8).min(Location::FILLING.into()) as u8,
            )),
            _ => Self::Memory(address),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Word {
    pub address: u64,
    pub bytes: u8,
    pub value: u64,
}

impl Word {
    /// The runtime has the size in the top bits of the address.
    pub fn unpack(place: u64, value: u64) -> Self {
        Self {
            address: place << 16 >> 16,
            bytes: ((place >> 48) as u8).clamp(1, 8),
            value,
        }
    }

    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - 8 * self.bytes)
    }

    /// Whether its value is an address on the runtime's stack or one that the kernel chose, which no other run has.
    pub fn is_of_one_process(self) -> bool {
        (self.value >> 38).abs_diff(1 << 4) <= 1 || (5..8).contains(&(self.value >> 44))
    }

    pub fn with(self, value: u64) -> Self {
        Self {
            value: value & self.mask(),
            ..self
        }
    }
}

pub fn object(number: u64) -> u64 {
    number << 32
}

/// The object that a pointer is near, and the offset from its start.
pub fn object_of(value: u64) -> Option<(u64, i32)> {
    MEMORY
        .contains(&value)
        .then(|| ((value + (1 << 31)) >> 32, value as i32))
}

/// Made-up memory is named `m1`, `m2` and so on. A number far from the start of any is shown as the number that it is.
pub fn show_word(value: u64) -> String {
    match object_of(value) {
        Some((number, 0)) => format!("m{number}"),
        Some((number, offset @ 1..0x10000)) => format!("m{number}+{offset:#x}"),
        _ if (-4096..4096).contains(&(value as i64)) => (value as i64).to_string(),
        _ => format!("{value:#x}"),
    }
}

pub fn show_place(address: u64, bytes: u8) -> String {
    match (Site::at(address), object_of(address)) {
        (Site::Argument(location), _) => location.to_string(),
        (Site::Answer(call), _) => format!("the answer to call {}", call + 1),
        (Site::Global(rva), _) => format!("global[{rva}:{bytes}]"),
        (_, Some((number, offset))) => format!(
            "m{number}[{}{:#x}:{bytes}]",
            if offset < 0 { "-" } else { "" },
            offset.unsigned_abs()
        ),
        _ => format!("[{address:#x}:{bytes}]"),
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MadeUp {
    pub seed: u64,
    /// Where two overlap, the later one holds.
    pub words: Vec<Word>,
}

impl MadeUp {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let (seed, pairs) = bytes.split_at(bytes.len().min(8));
        let words = pairs
            .chunks_exact(16)
            .map(|pair| Word::unpack(word_of(&pair[..8]), word_of(&pair[8..])));
        Self {
            seed: word_of(seed),
            words: words.collect(),
        }
    }

    fn packed(&self) -> impl Iterator<Item = u64> {
        [self.seed].into_iter().chain(
            self.words
                .iter()
                .flat_map(|word| [word.address | u64::from(word.bytes) << 48, word.value]),
        )
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.packed().flat_map(u64::to_le_bytes).collect()
    }

    /// As [`super::space::Space::encode`] does.
    pub fn encode(&self, words: &mut Vec<u64>) {
        words.push(8 + 16 * self.words.len() as u64);
        words.extend(self.packed());
    }

    pub fn set(&mut self, word: Word) {
        self.words
            .retain(|old| old.address != word.address || old.bytes > word.bytes);
        self.words.push(word);
    }

    /// What is left out is zero.
    pub fn show(&self, arguments: &[Argument]) -> Vec<String> {
        const MOST_SHOWN: usize = 32;
        let mut words = self.words.clone();
        words.sort_by_key(|word| {
            (
                !matches!(Site::at(word.address), Site::Argument(_)),
                word.address,
            )
        });
        let position = |word: &Word| {
            arguments
                .iter()
                .position(|argument| Site::at(word.address) == Site::Argument(argument.location))
        };
        words.sort_by_key(|word| position(word).unwrap_or(usize::MAX));
        let show = |word: &Word| {
            let Some(argument) = position(word).map(|at| &arguments[at]) else {
                return format!(
                    "{} = {}",
                    show_place(word.address, word.bytes),
                    show_word(word.value)
                );
            };
            let value = match argument.numbers.map(|numbers| numbers.0.ty) {
                Some(ty @ CType::Integer { bytes: ..8, .. }) if word.value >> 32 != 0 => format!(
                    "{} (in a register that holds {:#x})",
                    Value::from_bits(ty, word.value),
                    word.value
                ),
                Some(CType::Integer { bytes: 8, .. }) | None => show_word(word.value),
                Some(ty) => Value::from_bits(ty, word.value).to_string(),
            };
            format!("{} = {value}", argument.name)
        };
        let mut shown: Vec<_> = words.iter().take(MOST_SHOWN).map(show).collect();
        if words.len() > MOST_SHOWN {
            shown.push(format!("and {} more words", words.len() - MOST_SHOWN));
        }
        if self.seed != 0 {
            shown.push(format!("the rest as seed {} makes it", self.seed));
        }
        shown
    }
}
