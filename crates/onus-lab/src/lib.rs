//! The lab: a previous and a corrected model, run over the same fixtures.
//!
//! Internal to onus: only the command line is a stable interface.

mod builtin;
pub mod case;
pub mod change;
pub mod export;
pub mod facts;
mod job;
pub mod judge;
pub mod model;
mod mutate;
mod odd;
pub mod page;
pub mod probe;
pub mod run;
mod same;
pub mod search;
mod smaller;
pub mod view;

pub use builtin::Builtin;
pub use job::{Lab, LabView};
