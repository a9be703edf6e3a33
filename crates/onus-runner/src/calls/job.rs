//! The memory through which onus and the harness talk.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use onus_core::{Code, Error, Result, text};

use crate::platform::Shared;

/// The shims that a guest reached.
#[derive(Debug, Clone, Default)]
pub struct Shims {
    /// While its initialisers ran.
    pub starting: BTreeSet<String>,
    pub running: BTreeSet<String>,
}

pub const SLOTS: usize = 30;
pub const TEXT: usize = 4096;
pub const LOADED: usize = 65536;

/// `struct job` of the harness. It is never built: it gives the offsets.
#[repr(C)]
pub struct Header {
    pub state: u64,
    pub current: u64,
    /// loading, address, indirect, main, image_start, image_end.
    pub entry: [u64; 6],
    /// operation, start, end.
    pub request: [u64; 3],
    pub base: u64,
    pub body: u64,
    pub lazily_bound: u64,
    pub integer_result: u64,
    pub float_result: u64,
    pub text_length: u64,
    pub slots: [u64; SLOTS],
    pub buffer_count: u64,
    /// slot, offset, length, address.
    pub buffers: [[u64; 4]; SLOTS],
    pub wants_text: u64,
    pub loaded_length: u64,
    pub shims_length: u64,
    pub starting_shims_length: u64,
    pub has_lacked: u64,
    pub target: [u8; TEXT],
    pub payload: [u8; TEXT],
    pub tools: [u8; TEXT],
    pub text: [u8; TEXT],
    pub loaded: [u8; LOADED],
    pub shims: [u8; LOADED],
}

pub const DATA: usize = size_of::<Header>() / 8;
pub const RUNNING: u64 = 1;
pub const RETURNED: u64 = 2;
pub const DONE: u64 = 3;
pub const CANNOT_LOAD: u64 = 4;

macro_rules! at {
    ($field:ident) => {
        std::mem::offset_of!($crate::calls::job::Header, $field) / 8
    };
}
pub(super) use at;

pub struct Job(pub Shared);

impl Job {
    pub fn get(&self, at: usize) -> u64 {
        self.0.words()[at].load(Relaxed)
    }

    pub fn set(&self, at: usize, values: &[u64]) {
        self.0.words()[at..]
            .iter()
            .zip(values)
            .for_each(|(word, &value)| word.store(value, Relaxed));
    }

    pub fn set_bytes(&self, at: usize, bytes: &[u8]) {
        let word = |chunk: &[u8]| {
            chunk
                .iter()
                .rev()
                .fold(0, |word, &byte| word << 8 | u64::from(byte))
        };
        self.set(at, &bytes.chunks(8).map(word).collect::<Vec<_>>());
    }

    pub fn bytes(&self, at: usize, length: usize) -> Vec<u8> {
        self.0.words()[at..]
            .iter()
            .flat_map(|word| word.load(Relaxed).to_le_bytes())
            .take(length)
            .collect()
    }

    /// The NUL-ended texts in `length` bytes.
    pub fn texts(&self, at: usize, length: usize) -> Vec<String> {
        let bytes = self.bytes(at, length.min(LOADED));
        bytes
            .split(|&byte| byte == 0)
            .filter(|text| !text.is_empty())
            .map(|text| String::from_utf8_lossy(text).into_owned())
            .collect()
    }

    /// What the harness had to say of the run.
    pub fn message(&self) -> String {
        self.texts(at!(text), TEXT)
            .into_iter()
            .next()
            .unwrap_or_default()
    }

    /// What a guest's run reached that is not here, if that ended it.
    pub fn lacked(&self) -> Option<Error> {
        if self.get(at!(has_lacked)) == 0 {
            return None;
        }
        let error = Error::not_evaluable(
            Code::MissingImport,
            format!("it reached {}", text::clip(&self.message(), 300)),
        );
        Some(error.hint("put the library that has it beside the target, or define an import in the claim's `code`"))
    }

    pub fn shims(&self) -> Shims {
        let length = |at| self.get(at) as usize;
        let starting = self.texts(at!(shims), length(at!(starting_shims_length)));
        let running = self
            .texts(at!(shims), length(at!(shims_length)))
            .into_iter()
            .skip(starting.len())
            .collect();
        Shims {
            starting: starting.into_iter().collect(),
            running,
        }
    }

    pub fn set_path(&self, at: usize, path: &Path) -> Result<()> {
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.len() >= TEXT {
            return Err(Error::usage(format!(
                "the path {} is too long",
                text::clip(&path.to_string_lossy(), 80)
            )));
        }
        self.set_bytes(at, bytes);
        Ok(())
    }
}
