//! Facts from git, coverage and lockfiles, and a gate that holds a report's findings against the repository.
//!
//! Internal to onus: only the command line is a stable interface.

mod change;
pub mod cited;
pub mod coverage;
pub mod deps;
mod ecosystem;
pub mod facts;
pub mod gate;
pub mod history;
mod job;
mod judge;
mod markup;
pub mod osv;
pub mod probe;
pub mod request;
pub mod scanned;
pub mod skeleton;
mod source;
mod tree;
pub mod triage;
mod yaml;

pub use change::{Change, Head};
pub use job::{Audit, AuditView};
pub use markup::MOST_REPORT_BYTES;
