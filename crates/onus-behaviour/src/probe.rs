//! What this job observes, and the records that it makes of that.

pub mod call;
pub(crate) mod comparison;
pub mod exec;
pub(crate) mod gather;
pub mod inspect;
