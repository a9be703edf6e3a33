//! The one flow that every job keeps to, as traits:
//!
//! ```text
//! Probe ───► Observed record ───► ledger ───► Job::read ───► Job::judge ───► Verdict
//!   ▲                                                         (pure)
//!   └── Repeat, for `onus replay`
//! ```
//!
//! Internal to onus: only the command line is a stable interface.

mod copy;
mod installed;
mod job;
mod probe;
mod repeat;
mod series;
mod tree;
mod world;

pub use copy::{Launcher, ProjectCopy, split_assignments};
pub use installed::{Installed, Lent};
pub use job::{Job, JobName, Judgement, Scope};
pub use probe::{Observed, Probe, Records, operation_and_fields, tagged_by_operation};
pub use repeat::{Probes, Repeat, Repetition, Repetitions};
pub use series::{Series, is_superseded, superseded_among, witness_latest};
pub use tree::{copy_entry, copy_tree, walk};
pub use world::{Checkout, World, recorded_path};
