//! Checks every path, line, function, commit, stack frame and snippet of a report in free prose. It runs nothing.

mod answer;
mod citation;
mod draft;
mod elsewhere;
mod frames;
mod lookup;
pub mod mentions;
mod names;
mod places;
mod snippets;
mod tree;
mod triaged;
mod version;

pub(crate) use citation::{CAVEAT, Citation, Status, status_of_all};
pub use triaged::{TriageView, Triaged, triage};
pub(crate) use version::Version;
pub use version::Versions;
