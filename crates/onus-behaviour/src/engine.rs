//! Holds a prediction against its target, on as many inputs as the budget allows.
//!
//! A [`campaign`] spends the budget. It has an [`executor`] run the inputs that a [`sweep`] or a [`search`] chooses, and
//! hands each suspect one to the [`witness`], which confirms and records it. Nothing here decides a verdict.

pub mod borrow;
mod budget;
mod build;
pub mod campaign;
mod dialect;
mod directed;
mod driver;
mod executor;
mod guided;
pub mod machine;
mod model;
mod plain_loop;
pub mod rig;
mod runner;
mod search;
mod shrink;
mod source;
mod steered;
mod sweep;
mod transcript;
pub mod witness;
