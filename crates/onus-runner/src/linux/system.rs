//! System calls that several steps of the confinement make.

use libc::*;
use std::ffi::CStr;
use std::io::{Error, Result};

pub fn check(result: impl Into<i64>) -> Result<()> {
    if result.into() < 0 {
        Err(Error::last_os_error())
    } else {
        Ok(())
    }
}

pub fn change_mount(path: &CStr, flags: c_int, set: u64, clear: u64) -> Result<()> {
    let attributes = [set, clear, 0, 0];
    // SAFETY: `attributes` has the layout of `struct mount_attr`.
    check(unsafe {
        syscall(
            SYS_mount_setattr,
            AT_FDCWD,
            path.as_ptr(),
            flags,
            attributes.as_ptr(),
            size_of_val(&attributes),
        )
    })
}
