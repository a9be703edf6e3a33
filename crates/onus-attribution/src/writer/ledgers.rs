//! The writer's connections to its store, beside the committer's. PostgreSQL takes 100 by default, from all its clients.

use onus_core::Result;
use onus_http::Pool;
use onus_ledger::{Ledger, Place};

/// Each has its own connections, so that long reads, or writes that wait for an import, hold up no other.
#[derive(Clone, Copy)]
pub enum Purpose {
    Read,
    Write,
    Motive,
    Checkpoint,
}

pub struct Ledgers {
    place: Place,
    pools: [Pool<Ledger>; 4],
}

impl Ledgers {
    pub fn new(place: Place) -> Self {
        Self {
            place,
            pools: [6, 3, 4, 1].map(Pool::of_at_most),
        }
    }

    pub fn with<T>(
        &self,
        purpose: Purpose,
        work: impl FnOnce(&mut Ledger) -> Result<T>,
    ) -> Result<T> {
        self.pools[purpose as usize].with(|| Ledger::open(self.place.clone()), work)
    }
}
