//! The inputs of a function that runs with no set-up: its registers, the memory that it touches, and its callees' answers.
//!
//! One is a seed, from which the runtime makes all of those, and some words that stand in place of what the seed gives.
//! With the seed 0, all else is zero. `shared.h` of the runtime has the same addresses.

use onus_binary::Platform;
use onus_binary::abi::{Abi, Slot};
use onus_binary::code::registers::Register;
use onus_binary::ctype::CType;
use onus_core::Rva;
use onus_core::evidence::Architecture;
use serde::{Deserialize, Serialize};

use super::items::{Numbers, word_of};
use crate::values::Value;

pub const OBJECTS: u64 = 24;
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

    pub fn is_vector(self) -> bool {
        (16..Self::STACK).contains(&self.0)
    }

    pub fn is_on_stack(self) -> bool {
        self.0 >= Self::STACK
    }

    /// `None` past 16 words of the stack.
    pub fn of_slot(abi: Abi, slot: Slot) -> Option<Self> {
        match slot {
            Slot::Integer(at) => Some(Self::of(abi.integer_arguments[usize::from(at)])),
            Slot::Float(at) => Some(Self::of(Register::xmm(at))),
            Slot::Stack(word) => Self::on_stack(abi.home_words + word),
        }
    }

    pub fn name(self, abi: Abi) -> String {
        match self.0 {
            _ if self == Self::ERRNO => "errno".to_owned(),
            0..16 => abi.name_of(Register(self.0)),
            16..Self::STACK => {
                abi.name_of(Register(8 + self.0 / 2))
                    + ["", "'s upper half"][usize::from(self.0 % 2)]
            }
            Self::STACK..Self::FILLING => format!("word {} on the stack", self.0 - Self::STACK + 1),
            _ => "the unset stack".to_owned(),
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
    pub fn is_of_one_process(self, platform: Platform) -> bool {
        let (value, is_on_wide_stack) = (self.value, (self.value >> 38).abs_diff(1 << 4) <= 1);
        match platform.architecture {
            Architecture::X86_64 => is_on_wide_stack || (5..8).contains(&(value >> 44)),
            Architecture::Arm64 => {
                is_on_wide_stack
                    || (4..8).contains(&(value >> 44))
                    || (84..96).contains(&(value >> 32))
            }
            Architecture::X86 => {
                matches!(value, 0x2c70_0000..0x2d91_0000 | 0xf000_0000..0xff00_0000)
            }
            Architecture::Arm => {
                matches!(value, 0x2c70_0000..0x2d91_0000 | 0x3800_0000..0x4200_0000)
            }
        }
    }

    pub fn with(self, value: u64) -> Self {
        Self {
            value: value & self.mask(),
            ..self
        }
    }
}

/// Where made-up memory lies. It has objects of one size, numbered from 1.
#[derive(Debug, Clone, Copy)]
pub struct Objects {
    origin: u64,
    bytes: u64,
    count: u64,
}

impl Objects {
    pub const WITH_64_BITS: Self = Self {
        origin: 0,
        bytes: 1 << 32,
        count: 256,
    };
    pub const WITH_32_BITS: Self = Self {
        origin: 0x2035_0000,
        bytes: 1 << 21,
        count: 84,
    };

    pub fn of(platform: Platform) -> Self {
        if platform.pointer_bytes() == 8 {
            Self::WITH_64_BITS
        } else {
            Self::WITH_32_BITS
        }
    }

    pub fn start_of(self, number: u64) -> u64 {
        self.origin + number * self.bytes
    }

    /// The object that a pointer is near, and the offset from its start.
    pub fn near(self, value: u64) -> Option<(u64, i32)> {
        if !(self.start_of(1) - self.bytes / 16..self.start_of(self.count)).contains(&value) {
            return None;
        }
        let number = (value - self.origin + self.bytes / 2) / self.bytes;
        Some((number, value.wrapping_sub(self.start_of(number)) as i32))
    }
}

/// Made-up memory is named `m1`, `m2` and so on. A number far from the start of any is shown as the number that it is.
pub fn show_word(value: u64, platform: Platform) -> String {
    match Objects::of(platform).near(value) {
        Some((number, 0)) => format!("m{number}"),
        Some((number, offset @ 1..0x10000)) => format!("m{number}+{offset:#x}"),
        _ if (-4096..4096).contains(&(value as i64)) => (value as i64).to_string(),
        _ => format!("{value:#x}"),
    }
}

pub fn show_place(address: u64, bytes: u8, platform: Platform) -> String {
    match (Site::at(address), Objects::of(platform).near(address)) {
        (Site::Argument(location), _) => location.name(platform.abi()),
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
    pub fn show(&self, arguments: &[Argument], platform: Platform) -> Vec<String> {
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
                    show_place(word.address, word.bytes, platform),
                    show_word(word.value, platform)
                );
            };
            let value = match argument.numbers.map(|numbers| numbers.0.ty) {
                Some(ty @ CType::Integer { bytes: ..8, .. }) if word.value >> 32 != 0 => format!(
                    "{} (in a register that holds {:#x})",
                    Value::from_bits(ty, word.value),
                    word.value
                ),
                Some(CType::Integer { bytes: 4, .. })
                    if word.bytes == 4 && Objects::of(platform).near(word.value).is_some() =>
                {
                    show_word(word.value, platform)
                }
                Some(CType::Integer { bytes: 8, .. }) | None => show_word(word.value, platform),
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
