//! Signatures and layouts that cite their proof and survive the next build.
//!
//! Internal to onus: only the command line is a stable interface.

pub mod add;
pub mod amend;
pub mod carry;
pub mod entry;
pub mod files;
pub mod layouts;
pub mod links;
mod maker;
pub mod matching;
pub mod names;
pub mod offset_diff;
pub mod pattern;
pub mod scan;
pub mod status;
pub mod table;

pub use maker::MOST_COMPARISONS;
