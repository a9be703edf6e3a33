//! Who made an agent act.

pub mod attribute;
pub mod hook;
pub mod recording;
pub mod writer;
