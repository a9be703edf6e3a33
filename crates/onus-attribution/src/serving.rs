//! What the writer and the proxies share as programs that run until they are stopped.

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// One request that panics must not stop the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// They have no reply to put a warning in.
pub fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(
        std::io::stderr(),
        "warning: {}",
        onus_core::text::printable(&message.to_string())
    );
}
