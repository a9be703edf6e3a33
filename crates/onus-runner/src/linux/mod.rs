//! Everything that needs Linux on x86-64. `elsewhere.rs` has the same items for other systems.

mod confine;
mod deputy;
mod filter;
mod supervise;
mod system;
mod view;

use std::fs::File;
use std::io::Write;
use std::os::fd::FromRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::AtomicU64;

use memmap2::MmapRaw;
use onus_core::Result;
pub use supervise::run;

pub const HARNESS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/harness"));
pub const MACHINE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/machine.so"));
pub const RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runtime.o"));
pub const HARNESS_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/harness.so"));

/// Memory that onus and one child both see.
pub struct Shared {
    file: File,
    map: MmapRaw,
}

impl Shared {
    pub fn new(words: usize) -> Result<Self> {
        // SAFETY: the name is a C string, and a valid descriptor is owned by nothing else.
        let file = match unsafe { libc::memfd_create(c"onus-job".as_ptr(), libc::MFD_CLOEXEC) } {
            -1 => return Err(std::io::Error::last_os_error().into()),
            // SAFETY: as above.
            fd => unsafe { File::from_raw_fd(fd) },
        };
        file.set_len(words as u64 * 8)?;
        Ok(Self {
            map: MmapRaw::map_raw(&file)?,
            file,
        })
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the map is page-aligned and lives as long as `self`, and atomics allow the child's writes.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.map.len() / 8) }
    }
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o111 != 0)
}

pub fn link(target: &Path, link: &Path) -> Result<()> {
    Ok(std::os::unix::fs::symlink(target, link)?)
}

pub fn write_program(path: &Path, bytes: &[u8]) -> Result<()> {
    Ok(File::options()
        .write(true)
        .create_new(true)
        .mode(0o700)
        .open(path)?
        .write_all(bytes)?)
}

/// Changes whenever the file is replaced or written to, and cannot be set back.
pub fn identity(metadata: &std::fs::Metadata) -> [i64; 4] {
    [
        metadata.dev() as i64,
        metadata.ino() as i64,
        metadata.ctime(),
        metadata.ctime_nsec(),
    ]
}
