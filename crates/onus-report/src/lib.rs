//! The verdicts of all five jobs as one report. Its pages, JUnit, `cite` and the exit code all start from [`Verdicts`].
//!
//! Internal to onus: only the command line is a stable interface.

pub mod cite;
mod document;
pub mod pages;
pub mod render;
mod report;
mod verdicts;

pub use report::{Report, TargetView};
pub use verdicts::{Totals, Verdicts, title_of, verdicts_of};
