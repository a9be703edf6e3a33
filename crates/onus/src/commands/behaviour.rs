//! What a binary's functions do.

pub mod call;
pub mod check;
pub mod inspect;
