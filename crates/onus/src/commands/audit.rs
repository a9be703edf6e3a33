//! Security findings.

pub mod gate;
pub mod measure;
