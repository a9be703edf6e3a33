//! The gate: does each finding meet its verdict's bar, in this repository?

mod backing;
mod checklist;
mod citations;
pub(crate) mod gated;
pub(crate) mod output;
pub mod problem;
mod project;
mod read;
pub(crate) mod report;
mod rules;
pub mod verify;

pub use gated::Gated;
pub use output::GateView;
pub use project::Project;
pub use read::{Request, read};
