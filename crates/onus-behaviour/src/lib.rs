//! Claims about what a binary's functions do, checked by running them.
//!
//! Internal to onus: only the command line is a stable interface.

pub mod check;
mod claim;
mod engine;
pub mod facts;
mod job;
mod judge;
mod limitation;
pub mod listing;
pub mod probe;
pub mod prototype;
pub mod read;
mod replay;
pub mod single_call;
mod target;
pub mod values;
pub mod view;

pub use claim::{PREDICT, asked_by, other_build_of};
pub use job::{Behaviour, select_claim};
pub use replay::probes;
pub use target::{Target, function::Place, subject_of};

/// Every instrument of this job as it is now.
pub const INSTRUMENTS: [onus_core::probe::Instrument; 5] = [
    probe::inspect::INSTRUMENT,
    probe::call::INSTRUMENT,
    probe::exec::INSTRUMENT,
    claim::INSTRUMENT,
    probe::comparison::INSTRUMENT,
];
