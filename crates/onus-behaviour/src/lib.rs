//! Claims about what a binary's functions do, checked by running them.
//!
//! Internal to onus: only the command line is a stable interface.

pub mod call;
pub mod check;
mod claims;
pub mod decompiled;
mod domain;
pub mod exec;
pub mod init;
pub mod inspect;
mod intervals;
mod investigate;
mod judge;
mod libraries;
mod model;
mod prediction;
pub mod prototype;
pub mod replay;
pub mod report;
mod runs;
mod scenario;
mod search;
mod sweep;
mod target;
pub mod values;

pub use claims::ClaimsFile;
use onus_core::probe::Probe;
pub use prediction::{PREDICT, asked_by};
pub use target::{Place, Target, subject_of};

/// Every probe of this job as it is now.
pub const PROBES: [Probe; 5] = [inspect::PROBE, call::PROBE, exec::PROBE, prediction::PROBE, runs::PROBE];
