//! One folder for each job, and one file for each command or family of them: its flags, and how its answer reads.

pub mod attribution;
pub mod audit;
pub mod behaviour;
pub mod cite;
pub mod lab;
pub mod ledger;
pub mod offsets;
mod output;
pub mod project;
pub mod report;
pub mod setup;
