//! Checks every path, line, function, commit, stack frame and snippet of a report in free prose. It runs nothing.

mod citation;
mod draft;
mod lookup;
pub mod mentions;
mod triaged;
mod version;

pub(crate) use citation::{CAVEAT, Citation, Status, status_of_all};
pub use triaged::{TriageView, Triaged, triage};
