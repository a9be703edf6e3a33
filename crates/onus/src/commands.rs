//! One file per command or family of commands: its flags, and how its answer reads.

pub mod attribute;
pub mod audit;
pub mod call;
pub mod check;
pub mod cite;
pub mod gate;
pub mod hook;
pub mod inspect;
pub mod lab;
pub mod layout;
pub mod log;
pub mod record;
pub mod replay;
pub mod report;
pub mod setup;
pub mod show;
pub mod sig;
pub mod target;
pub mod transfer;
pub mod unknown;
pub mod upkeep;
pub mod verify;
pub mod ways_in;
pub mod why;
