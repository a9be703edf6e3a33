//! Which idempotency keys the events of a log have taken. One who appends events keeps this in memory.

use std::collections::HashMap;

use onus_core::{Digest, Result};

use crate::runs::{By, Prefix, Run, SHORTEST, Span, pages_of, sealed};
use crate::store::{Mark, Row, Store};

/// Format 1 kept the keys of events among those of batches, behind this word.
pub const FORMER_PREFIX: &str = "event ";

/// What a row keeps of a request: half the digest of its key, then half the digest of what it asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Once(pub(crate) Digest);

impl Once {
    pub fn new(key: impl AsRef<[u8]>, asked: Digest) -> Self {
        let mut halves = Digest::of(key.as_ref());
        halves.0[16..].copy_from_slice(&asked.0[..16]);
        Self(halves)
    }

    pub(crate) fn key(self) -> [u8; 16] {
        self.0.0.as_chunks().0[0]
    }
}

/// Rules out most prefixes that are not among its own with one read of memory, where a search takes a dozen.
struct Sieve(Vec<u64>);

impl Sieve {
    /// With 32 bits for each, about one in 500 of the others passes.
    fn new(most: usize) -> Self {
        Self(vec![0; most / 2 + 1])
    }

    fn add(&mut self, prefix: Prefix) {
        let word = prefix.among(self.0.len());
        self.0[word] |= prefix.three_bits();
    }

    fn passes(&self, prefix: Prefix) -> bool {
        !self.0[prefix.among(self.0.len())] & prefix.three_bits() == 0
    }
}

fn sieved(run: Run) -> (Sieve, Run) {
    let mut sieve = Sieve::new(run.prefixes().len());
    run.prefixes().for_each(|prefix| sieve.add(prefix));
    (sieve, run)
}

struct Unsealed(Sieve, Vec<Mark>);

impl Unsealed {
    fn new() -> Self {
        Self(Sieve::new(SHORTEST as usize), Vec::new())
    }

    fn add(&mut self, mark: Mark) {
        self.0.add(Prefix::of(mark.receipt));
        self.1.push(mark);
    }

    fn with(&self, prefix: Prefix) -> impl Iterator<Item = u64> {
        let searched = if self.0.passes(prefix) { &self.1[..] } else { &[] };
        searched.iter().filter(move |mark| Prefix::of(mark.receipt) == prefix).map(|mark| mark.index)
    }
}

pub struct Receipts {
    /// Of the log that the next two describe.
    size: u64,
    runs: Vec<(Sieve, Run)>,
    unsealed: Unsealed,
    former: HashMap<[u8; 16], (Once, u64)>,
}

impl Receipts {
    pub fn new(store: &dyn Store) -> Result<Self> {
        let former = store.receipts(None)?.into_iter().filter_map(|(key, stored)| {
            let once = Once::new(key.strip_prefix(FORMER_PREFIX)?, stored.batch);
            Some((once.key(), (once, stored.first)))
        });
        Ok(Self { size: 0, runs: Vec::new(), unsealed: Unsealed::new(), former: former.collect() })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Reads what the log gained up to `size`.
    pub fn follow(&mut self, store: &dyn Store, size: u64) -> Result<()> {
        if sealed(size) > self.size {
            self.read_runs(store, sealed(size))?;
        }
        if size > self.size {
            store.marks(self.size..size)?.into_iter().for_each(|mark| self.unsealed.add(mark));
            self.size = size;
        }
        Ok(())
    }

    fn read_runs(&mut self, store: &dyn Store, size: u64) -> Result<()> {
        let mut known = std::mem::take(&mut self.runs);
        for span in Span::covering(size) {
            let kept = known.iter().position(|(_, run)| run.span == span).map(|at| known.swap_remove(at));
            self.runs.push(kept.map_or_else(|| Run::read(store, span, By::Receipt).map(sieved), Ok)?);
        }
        (self.size, self.unsealed) = (size, Unsealed::new());
        Ok(())
    }

    /// Takes in the row that one has just appended oneself, and seals the span that it fills.
    pub fn add(&mut self, store: &dyn Store, row: &Row) -> Result<()> {
        let mark = row.receipt.map(|receipt| Mark { index: row.index, key: row.keys.key, receipt });
        mark.into_iter().for_each(|mark| self.unsealed.add(mark));
        self.size = row.index + 1;
        if sealed(self.size) == self.size {
            store.put_pages(&pages_of(store, self.size, &self.unsealed.1)?)?;
            self.read_runs(store, self.size)?;
        }
        Ok(())
    }

    /// The entry that took the same key, and what its request was.
    pub fn taken(&self, store: &dyn Store, once: Once) -> Result<Option<(Once, Row)>> {
        if let Some(&(former, index)) = self.former.get(&once.key()) {
            return Ok(store.row(index)?.map(|row| (former, row)));
        }
        let prefix = Prefix::of(once.0);
        let runs = self.runs.iter().filter(|(sieve, _)| sieve.passes(prefix));
        for index in self.unsealed.with(prefix).chain(runs.flat_map(|(_, run)| run.between(prefix, prefix))) {
            let found = store.row(index)?.and_then(|row| Some((Once(row.receipt?), row)));
            if found.as_ref().is_some_and(|(stored, _)| stored.key() == once.key()) {
                return Ok(found);
            }
        }
        Ok(None)
    }
}
