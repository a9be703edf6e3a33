//! Facts from git, coverage and lockfiles, and a gate that holds a report's findings against the repository.
//!
//! Internal to onus: only the command line is a stable interface.

pub mod audit;
mod change;
pub mod coverage;
pub mod deps;
pub mod facts;
pub mod gate;
pub mod history;
mod markup;
pub mod osv;
pub mod records;
pub mod scanned;
pub mod skeleton;
mod source;
mod tree;
pub mod triage;
mod yaml;

pub use change::{Change, Head};
