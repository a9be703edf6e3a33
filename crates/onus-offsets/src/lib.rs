//! Signatures and layouts that cite their proof and survive the next build.
//!
//! Internal to onus: only the command line is a stable interface.

pub mod add;
pub mod amend;
pub mod carried;
pub mod carry;
pub mod entry;
pub mod facts;
pub mod files;
mod job;
pub mod judge;
pub mod layouts;
pub mod links;
mod maker;
pub mod matching;
pub mod names;
pub mod offset_diff;
pub mod pattern;
pub mod probe;
mod replay;
pub mod scan;
pub mod table;
pub mod view;
pub mod writing;

pub use job::{Offsets, OffsetsView};
pub use maker::MOST_COMPARISONS;
pub use replay::probes;
