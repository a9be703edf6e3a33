//! Which idempotency keys the events of a log have taken. One who appends events keeps this in memory.

use std::collections::HashMap;

use onus_core::{Digest, Result};

use crate::runs::{By, Prefix, Run, SHORTEST, Span, sealed};
use crate::store::{Mark, Page, Row, Store};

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

/// Rules out most prefixes that are not among its own with one read of memory, where a search takes hundreds.
struct Sieve(Vec<u64>);

impl Sieve {
    /// With 32 bits for each, about one in 500 of the others passes.
    fn new(most: usize) -> Self {
        Self(vec![0; most / 2 + 1])
    }

    fn has_room_for(&self, count: usize) -> bool {
        count / 2 < self.0.len()
    }

    fn add(&mut self, prefix: Prefix) {
        let word = prefix.among(self.0.len());
        self.0[word] |= prefix.three_bits();
    }

    fn passes(&self, prefix: Prefix) -> bool {
        !self.0[prefix.among(self.0.len())] & prefix.three_bits() == 0
    }
}

pub struct Receipts {
    /// Of the log that the next three describe.
    size: u64,
    runs: Vec<Run>,
    unsealed: Vec<Mark>,
    sieve: Sieve,
    former: HashMap<[u8; 16], (Once, u64)>,
}

impl Receipts {
    pub fn new(store: &dyn Store) -> Result<Self> {
        let former = store.receipts(None)?.into_iter().filter_map(|(key, stored)| {
            let once = Once::new(key.strip_prefix(FORMER_PREFIX)?, stored.batch);
            Some((once.key(), (once, stored.first)))
        });
        let sieve = Sieve::new(SHORTEST as usize);
        Ok(Self { size: 0, runs: Vec::new(), unsealed: Vec::new(), sieve, former: former.collect() })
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
                let run = kept.map_or_else(|| self.read_run(store, span), Ok)?;
                self.runs.push(run);
            }
            self.start_span(sealed(size));
        }
        if size > self.size {
            store.marks(self.size..size)?.into_iter().for_each(|mark| self.keep(mark));
            self.size = size;
        }
        Ok(())
    }

    fn read_run(&mut self, store: &dyn Store, span: Span) -> Result<Run> {
        Run::read(store, span, By::Receipt).inspect(|run| run.prefixes().for_each(|prefix| self.sieve.add(prefix)))
    }

    fn start_span(&mut self, sealed_size: u64) {
        self.size = sealed_size;
        self.unsealed.clear();
        let most = self.runs.iter().map(|run| run.prefixes().len()).sum::<usize>() + SHORTEST as usize;
        if !self.sieve.has_room_for(most) {
            self.sieve = Sieve::new(most + most / 2);
            self.runs.iter().flat_map(Run::prefixes).for_each(|prefix| self.sieve.add(prefix));
        }
    }

    fn keep(&mut self, mark: Mark) {
        self.sieve.add(Prefix::of(mark.receipt));
        self.unsealed.push(mark);
    }

    /// Takes in an event that one appends oneself. Returns the pages that go with it, where it fills a span.
    pub fn add(&mut self, store: &dyn Store, mark: Mark) -> Result<Vec<Page>> {
        self.size = mark.index + 1;
        self.keep(mark);
        if sealed(self.size) != self.size {
            return Ok(Vec::new());
        }
        let [by_id, by_receipt] = Run::both_ending(store, self.size, &self.unsealed, &self.runs)?;
        let pages = by_id.pages().chain(by_receipt.pages()).collect();
        self.runs.retain(|run| !run.span.is_inside(by_receipt.span));
        self.runs.push(by_receipt);
        self.start_span(self.size);
        Ok(pages)
    }

    /// Forgets the events from that entry on, which were not appended after all. `follow` reads what goes with them.
    pub fn take_back(&mut self, first: u64) {
        let filled = self.runs.extract_if(.., |run| run.span.end > first).map(|run| run.span.start()).min();
        self.size = filled.unwrap_or(first);
        self.unsealed.retain(|mark| mark.index < first);
    }

    /// Brings what `taken` will read into the processor's cache. In a loop of their own, these reads overlap.
    pub fn expect(&self, coming: impl Iterator<Item = Once>) {
        std::hint::black_box(coming.filter(|once| self.sieve.passes(Prefix::of(once.0))).count());
    }

    /// The entry that took the same key, and what its request was.
    pub fn taken(&self, store: &dyn Store, once: Once) -> Result<Option<(Once, Row)>> {
        if let Some(&(former, index)) = self.former.get(&once.key()) {
            return Ok(store.row(index)?.map(|row| (former, row)));
        }
        let prefix = Prefix::of(once.0);
        if !self.sieve.passes(prefix) {
            return Ok(None);
        }
        let unsealed = self.unsealed.iter().filter(|mark| Prefix::of(mark.receipt) == prefix).map(|mark| mark.index);
        for index in unsealed.chain(self.runs.iter().flat_map(|run| run.between(prefix, prefix))) {
            let found = store.row(index)?.and_then(|row| Some((Once(row.receipt?), row)));
            if found.as_ref().is_some_and(|(stored, _)| stored.key() == once.key()) {
                return Ok(found);
            }
        }
        Ok(None)
    }
}
