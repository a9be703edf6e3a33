//! Everywhere but Linux on x86-64, a probe that runs code answers "not evaluable".

use std::path::Path;
use std::sync::atomic::AtomicU64;

use onus_core::{Code, Error, Result};

use crate::{End, Finished, Run, Sandbox};

pub const HARNESS: &[u8] = &[];
pub const MACHINE: &[u8] = &[];
pub const RUNTIME: &[u8] = &[];
pub const HARNESS_LIBRARY: &[u8] = &[];

fn unsupported() -> Error {
    Error::not_evaluable(
        Code::UnsupportedPlatform,
        "onus runs code only on Linux x86-64",
    )
    .hint("run the probe there, and bring its bundle")
}

pub enum Shared {}

impl Shared {
    pub fn new(_words: usize) -> Result<Self> {
        Err(unsupported())
    }

    pub fn words(&self) -> &[AtomicU64] {
        match *self {}
    }
}

pub fn run(
    _: Sandbox,
    _: Run<'_>,
    _: Option<&Shared>,
    _: &mut dyn FnMut() -> Option<End>,
) -> Result<Finished> {
    Err(unsupported())
}

pub fn is_executable(path: &Path) -> bool {
    path.is_file()
}

pub fn link(_: &Path, _: &Path) -> Result<()> {
    Err(unsupported())
}

pub fn write_program(_: &Path, _: &[u8]) -> Result<()> {
    Err(unsupported())
}

pub fn identity(_: &std::fs::Metadata) -> [i64; 4] {
    [0; 4]
}
