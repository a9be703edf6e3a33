//! Which idempotency keys the events of a log have taken. One who appends events keeps this in memory.

use std::collections::{BTreeSet, HashMap};

use onus_core::{Digest, Result};

use crate::runs::{By, Prefix, Run, Span, sealed};
use crate::store::{Row, Store};

/// Format 1 kept the keys of events among those of batches, behind this word.
pub const FORMER_PREFIX: &str = "event ";

/// What a row keeps of a request: half the digest of its key, then half the digest of what it asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Once(pub(crate) Digest);

impl Once {
    pub fn new(key: &str, asked: Digest) -> Self {
        let mut halves = Digest::of(key.as_bytes());
        halves.0[16..].copy_from_slice(&asked.0[..16]);
        Self(halves)
    }

    pub(crate) fn key(self) -> [u8; 16] {
        self.0.0.as_chunks().0[0]
    }
}

pub struct Receipts {
    /// Of the log that the next two describe.
    size: u64,
    runs: Vec<Run>,
    unsealed: BTreeSet<(Prefix, u64)>,
    former: HashMap<[u8; 16], (Once, u64)>,
}

impl Receipts {
    pub fn new(store: &dyn Store) -> Result<Self> {
        let former = store.receipts(None)?.into_iter().filter_map(|(key, stored)| {
            let once = Once::new(key.strip_prefix(FORMER_PREFIX)?, stored.batch);
            Some((once.key(), (once, stored.first)))
        });
        Ok(Self { size: 0, runs: Vec::new(), unsealed: BTreeSet::new(), former: former.collect() })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Reads what the log gained up to `size`.
    pub fn follow(&mut self, store: &dyn Store, size: u64) -> Result<()> {
        if sealed(size) > self.size {
            let mut known = std::mem::take(&mut self.runs);
            for span in Span::covering(size) {
                let kept = known.iter().position(|run| run.span == span).map(|at| known.swap_remove(at));
                self.runs.push(kept.map_or_else(|| Run::read(store, span, By::Receipt), Ok)?);
            }
            (self.size, self.unsealed) = (sealed(size), BTreeSet::new());
        }
        if size > self.size {
            self.unsealed
                .extend(store.marks(self.size..size)?.iter().map(|mark| (Prefix::of(mark.receipt), mark.index)));
            self.size = size;
        }
        Ok(())
    }

    /// Like `follow`, for rows that one has just appended oneself.
    pub fn extend(&mut self, store: &dyn Store, rows: &[Row]) -> Result<()> {
        let size = self.size + rows.len() as u64;
        if sealed(size) <= self.size {
            self.unsealed.extend(rows.iter().filter_map(|row| Some((Prefix::of(row.receipt?), row.index))));
            self.size = size;
        }
        self.follow(store, size)
    }

    /// The entry that took the same key, and what its request was.
    pub fn taken(&self, store: &dyn Store, once: Once) -> Result<Option<(Once, Row)>> {
        if let Some(&(former, index)) = self.former.get(&once.key()) {
            return Ok(store.row(index)?.map(|row| (former, row)));
        }
        let prefix = Prefix::of(once.0);
        let unsealed = self.unsealed.range((prefix, 0)..=(prefix, u64::MAX)).map(|(_, index)| *index);
        for index in unsealed.chain(self.runs.iter().flat_map(|run| run.between(prefix, prefix))) {
            let found = store.row(index)?.and_then(|row| Some((Once(row.receipt?), row)));
            if found.as_ref().is_some_and(|(stored, _)| stored.key() == once.key()) {
                return Ok(found);
            }
        }
        Ok(None)
    }
}
