//! The ledger that all jobs share.

pub mod listing;
pub mod log;
pub mod record;
pub mod replay;
pub mod show;
pub mod target;
pub mod transfer;
pub mod unknown;
pub mod upkeep;
pub mod verify;
pub mod why;
