//! The memory that onus shares with `runtime.c`.

use crate::claim::space::{MOST_SLOTS, SLOT_WORDS};

pub const NOTES: usize = 1024;
pub const FEATURES: usize = 4 * 4096;
pub const BLOCKS: usize = 4096;
pub const BORROWED: usize = 4096;
pub const STATES: usize = 8;
/// For a transcript, or for the input of a sweep. It costs nothing until it is written.
pub const SPARE_WORDS: usize = (64 << 20) / 8 + MOST_SLOTS;

/// `struct shared` of the runtime. It is never built: it gives the offsets.
#[repr(C)]
pub struct Shared {
    pub is_target: u64,
    pub phase: u64,
    pub prediction_entered_target: u64,
    pub cannot_trace: u64,
    pub options: u64,
    pub ulps: u64,
    pub image_start: u64,
    pub image_end: u64,
    pub other_function: u64,
    pub slot_count: u64,
    pub block_count: u64,
    pub state_count: u64,
    pub novel_count: u64,
    pub compared_count: u64,
    pub transcript_bytes: u64,
    pub input_words: u64,
    pub borrowed_count: u64,
    pub inputs_at: u64,
    pub recording_at: u64,
    pub recording_room: u64,
    pub recorded_words: u64,
    pub states: [[u64; 2]; STATES],
    pub novel: [u64; NOTES],
    pub compared: [[u64; 2]; NOTES],
    pub features: [u64; FEATURES],
    pub blocks: [u64; BLOCKS],
    pub reached: [u8; BLOCKS],
    pub slots: [[u64; SLOT_WORDS]; MOST_SLOTS],
    pub other_path: [u8; 4096],
    pub borrowed: [[u64; 4]; BORROWED],
}

pub const REST: usize = size_of::<Shared>() / 8;

macro_rules! at {
    ($field:ident) => {
        std::mem::offset_of!($crate::engine::driver::shared::Shared, $field) / 8
    };
}
pub(super) use at;

#[derive(Clone, Copy)]
pub enum Operation {
    Sweep,
    List,
    PredictionAlone,
    TargetAlone,
}

pub const STEER: u64 = 1;
pub const WATCH_ENTRY: u64 = 2;
pub const RESULT_IS_DESCRIBED: u64 = 4;
pub const CAPTURES_OUTPUT: u64 = 8;
pub const COMPARES_GLOBALS: u64 = 16;
pub const RECORDS: u64 = 32;
pub const FOLLOWS_RECORDING: u64 = 64;
pub const WIDENS_NUMBERS: u64 = 128;
pub const CALLING: u64 = 1;
