//! Who made an agent act: the writer, the ways into it, and the check.
//!
//! Internal to onus: only the command line is a stable interface.
//!
//! Invariant: what a caller says of itself is kept under `claims`, and answers nothing.

mod abridge;
mod canonical;
pub mod checkpoint;
pub mod drill;
pub mod entry;
pub mod foreign;
pub mod hook;
mod inputs;
pub mod judge;
mod motive;
pub mod notary;
pub mod proxy;
pub mod recorder;
pub mod request;
mod result;
mod scribe;
mod scrub;
mod spelling;
pub mod writer;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// For work that may not wait, and would have to. It is done again where it may.
fn not_at_hand() -> onus_core::Error {
    onus_core::Error::not_evaluable("not-at-hand", "this takes a read")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For what runs until it is stopped, and has no reply to put a warning in.
fn warn(message: impl std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "warning: {}", onus_core::text::printable(&message.to_string()));
}
