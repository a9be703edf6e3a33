//! Idempotency keys: a request that is sent again under its key is recorded once.

use onus_core::{Code, Digest, Error, Result};
use serde::{Deserialize, Serialize};

/// Half a SHA-256 digest, which is what earlier formats kept of a key and of its request.
pub type HalfDigest = [u8; 16];

fn half(digest: Digest) -> HalfDigest {
    digest.0.as_chunks().0[0]
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RetryKey {
    pub(crate) key: HalfDigest,
    /// What was asked under the key.
    pub(crate) request: HalfDigest,
}

impl RetryKey {
    /// The writer starts a key with its workload's name, which is never empty and has no blank.
    pub fn new(key: impl AsRef<[u8]>, request: Digest) -> Self {
        Self {
            key: half(Digest::of(key.as_ref())),
            request: half(request),
        }
    }

    /// The leading blank keeps these apart from a workload's keys. The migration to format 3 makes them the same way.
    pub(crate) fn of_batch(key: &str, batch: Digest) -> Self {
        Self::new(format!(" batch {key}"), batch)
    }

    /// For an action or an input that is recorded without a writer.
    pub fn without_writer(key: &str, request: Digest) -> Self {
        Self::new(format!(" event {key}"), request)
    }
}

/// The entries that a request added.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub first: u64,
    pub count: u64,
}

/// A key that is taken, and what its first request got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TakenKey {
    pub retry_key: RetryKey,
    pub receipt: Receipt,
}

impl TakenKey {
    pub fn receipt_for(&self, retry: RetryKey) -> Result<Receipt> {
        if retry.request == self.retry_key.request {
            Ok(self.receipt)
        } else {
            Err(conflict())
        }
    }
}

pub fn conflict() -> Error {
    Error::refused(
        Code::IdempotencyConflict,
        "that idempotency key was used for another request",
    )
    .hint("choose a new key")
}
