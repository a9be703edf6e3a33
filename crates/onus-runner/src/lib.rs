//! The one place that runs code under test: the sandbox, the compilers, and calls of code for this system or another.
//!
//! Internal to onus: only the command line is a stable interface.

pub mod calls;
mod compiler;
mod end;
mod foreign;
mod link;
#[cfg_attr(not(runs_code), allow(dead_code))]
mod readable;
mod sandbox;
mod toolchains;

#[cfg(runs_code)]
#[allow(unsafe_code)]
#[path = "linux/mod.rs"]
mod platform;
#[cfg(not(runs_code))]
#[path = "elsewhere.rs"]
mod platform;

use std::sync::Arc;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

pub use compiler::{Compiler, inline_includes};
pub use end::End;
pub use foreign::{PLATFORMS, check_tools};
pub use link::{Linked, Linking, Needed, write_machine};
use onus_core::{Code, Error, Result};
pub use platform::{is_executable, link, write_program};
pub use readable::{Readable, holds_packages, is_secret, is_secret_name};
pub use sandbox::{
    AlsoRead, Confinement, Finished, Input, Limits, Run, Sandbox, Scratch, denied_read,
    find_program, require_program,
};

/// The C that runs both sides of a claim inside the harness. A claim's driver is linked with it.
pub mod runtime {
    pub const API: &str = include_str!("linux/api.h");
}

/// Set by the signal handlers of the command line. Every run ends soon after.
pub static INTERRUPT: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn interrupted() -> bool {
    INTERRUPT.load(Ordering::Relaxed)
}

pub fn check_interrupt() -> Result<()> {
    if interrupted() {
        Err(Error::not_evaluable(Code::Interrupted, "interrupted"))
    } else {
        Ok(())
    }
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
