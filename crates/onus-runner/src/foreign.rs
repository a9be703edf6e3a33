//! Runs code that was built for another system or processor.
//!
//! Such code is a guest of a Linux process for its own processor, which for ARM runs under qemu. clang builds the harness for
//! that process. A PE or Mach-O image is rewritten as an ELF library with the same bytes at the same offsets, so that one
//! loader, glibc's, maps and binds everything. C that is to work with the target is compiled for the target's own system, and
//! takes the same way in.

mod call;
mod convert;
mod elf;
mod guest;
mod kit;
mod toolchain;

pub(crate) use call::build_caller;
pub(crate) use convert::{SHIM_PREFIX, convert_built};
pub(crate) use guest::Guest;
pub(crate) use kit::Part;
pub use toolchain::{PLATFORMS, check_tools};
pub(crate) use toolchain::{clang_words, write_apple_headers};
