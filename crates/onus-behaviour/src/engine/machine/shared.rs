//! The memory that onus shares with `machine.c`, whose `shared.h` explains each field.

use std::mem::offset_of;

use onus_binary::Binary;
use onus_core::Rva;

use crate::claim::items::word_of;
use crate::target::state::holds_state;

pub const BLOCKS: usize = 4096;
pub const CALLEES: usize = 5120;
pub const IMPORTS: usize = 4096;
pub const CONSTANTS: usize = 64;
pub const RETURNS: usize = 1024;
pub const NOTE_WORDS: usize = 1 << 18;
const STATES: usize = 8;

pub const STEER: u64 = 1;
pub const HAS_MODEL: u64 = 2;
pub const CAPTURES_OUTPUT: u64 = 4;
pub const SHARES_IMAGE: u64 = 8;

pub const RESULT_IS_TEXT: u64 = 16;
pub const GUARDS_ENTRY: u64 = 32;

/// Marks what an import is bound to as a place in the target.
pub const IN_TARGET: u64 = 1 << 62;

pub enum Operation {
    List,
    Explain,
}

/// How the runtime draws an argument.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Unused,
    Undeclared,
    Pointer,
    Wide,
    Narrow,
    SignedByte,
    UnsignedByte,
    SignedShort,
    UnsignedShort,
    Boolean,
    Float,
    Double,
}

/// The address of the stand-in for an import.
pub fn import_address(platform: onus_binary::Platform, number: usize) -> u64 {
    let first = if platform.pointer_bytes() == 8 {
        1 << 41
    } else {
        0x2c00_0000
    };
    first + 16 * number as u64
}

#[repr(C)]
struct Image {
    start: u64,
    end: u64,
    function: u64,
    state_count: u64,
    states: [[u64; 2]; STATES],
    import_count: u64,
    imports: [[u64; 2]; IMPORTS],
    path: [u8; 4096],
}

/// It is never built: it gives the offsets.
#[repr(C)]
pub struct Shared {
    side: u64,
    pub options: u64,
    pub entry_end: u64,
    pub decompiler_base: u64,
    pub frame_bytes: u64,
    pub result_bytes: u64,
    pub result_is_float: u64,
    pub ulps: u64,
    pub kinds: [u8; 72],
    pub ranges: [[u64; 2]; 65],
    pub constants: [u64; CONSTANTS],
    pub callee_count: u64,
    pub block_count: u64,
    pub return_count: u64,
    pub input_words: u64,
    pub uncompared: u64,
    pub doubted: u64,
    pub has_had_effect: u64,
    pub note_words: u64,
    pub difference: [u64; 9],
    pub features: [u64; 4096],
    pub reached: [u8; BLOCKS],
    pub blocks: [u64; BLOCKS],
    pub returns: [[u64; 3]; RETURNS],
    pub callees: [[u64; 7]; CALLEES],
    images: [Image; 2],
}

pub const REST: usize = size_of::<Shared>() / 8;

macro_rules! at {
    ($field:ident) => {
        std::mem::offset_of!($crate::engine::machine::shared::Shared, $field) / 8
    };
}
pub(super) use at;

#[derive(Clone, Copy)]
pub enum Side {
    Prediction,
    Target,
}

/// What each run starts with.
#[derive(Clone)]
pub struct Words(pub Vec<u64>);

impl Words {
    pub fn set(&mut self, at: usize, words: &[u64]) {
        self.0[at..at + words.len()].copy_from_slice(words);
    }

    pub fn set_bytes(&mut self, at: usize, bytes: &[u8]) {
        self.set(at, &bytes.chunks(8).map(word_of).collect::<Vec<_>>());
    }

    /// `imports` are slots, with what each gets in place of what the loader put there. There are at most [`IMPORTS`].
    pub fn set_image(
        &mut self,
        side: Side,
        binary: &Binary,
        function: Rva,
        imports: &[(Rva, u64)],
        path: &std::path::Path,
    ) {
        let (image, base) = (
            (offset_of!(Shared, images) + side as usize * size_of::<Image>()) / 8,
            binary.load_offset(),
        );
        let size = binary
            .sections
            .iter()
            .map(|section| section.rva.0 + section.size)
            .max()
            .unwrap_or(0);
        let states = binary
            .sections
            .iter()
            .filter(|section| holds_state(section))
            .take(STATES);
        let states: Vec<_> = states
            .flat_map(|section| [base + section.rva.0, section.size])
            .collect();
        self.set(
            image,
            &[
                base,
                base + size,
                base + function.0,
                states.len() as u64 / 2,
            ],
        );
        self.set(image + offset_of!(Image, states) / 8, &states);
        self.set(
            image + offset_of!(Image, import_count) / 8,
            &[imports.len() as u64],
        );
        let imports: Vec<_> = imports
            .iter()
            .flat_map(|(slot, value)| [base + slot.0, *value])
            .collect();
        self.set(image + offset_of!(Image, imports) / 8, &imports);
        let path = path.as_os_str().as_encoded_bytes();
        self.set_bytes(
            image + offset_of!(Image, path) / 8,
            &path[..path.len().min(4095)],
        );
    }
}
