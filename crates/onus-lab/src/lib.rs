//! The lab: a previous and a corrected model, run over the same fixtures.
//!
//! Internal to onus: only the command line is a stable interface.

mod builtin;
pub mod case;
pub mod export;
pub mod judge;
pub mod model;
mod mutate;
pub mod page;
pub mod records;
pub mod search;
mod smaller;

pub use builtin::Builtin;
