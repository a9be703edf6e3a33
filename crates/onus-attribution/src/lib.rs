//! Who made an agent act: the writer, the ways into it, and the check.
//!
//! Internal to onus: only the command line is a stable interface.
//!
//! Invariant: what a caller says of itself is kept under `claims`, and answers nothing.

mod abridge;
pub mod checkpoint;
mod composer;
pub mod drill;
pub mod entry;
pub mod facts;
pub mod foreign;
pub mod hook;
mod inputs;
mod job;
pub mod judge;
mod motive;
pub mod notary;
pub mod otlp;
mod parts;
mod process;
pub mod proxy;
pub mod recorder;
pub mod request;
mod result;
mod scrub;
mod serving;
mod spelling;
pub mod timeline;
pub mod writer;

pub use job::{Attribution, AttributionView};
