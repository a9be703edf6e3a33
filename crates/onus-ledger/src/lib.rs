//! The log of entries: what may enter it, how it is stored, and how it is read, moved and verified.
//!
//! Internal to onus: only the command line is a stable interface.
//!
//! Invariant: entries are only appended. A redaction erases a body and leaves its leaf.

mod admission;
mod append;
mod assert;
mod bundle_reader;
mod config;
#[cfg(test)]
mod conformance;
mod copy;
mod events;
mod export;
mod import;
mod location;
mod postgres;
mod proofs;
pub mod protocol;
mod query;
mod receipts;
mod redact;
mod remote;
mod runs;
mod snapshot;
mod sqlite;
mod store;
mod target;
mod track;
mod verify;

use std::cell::{Cell, OnceCell};
use std::path::{Path, PathBuf};

pub use append::{Batch, Receipt};
pub use config::user_folder;
pub use events::{Answers, Appended, Event};
pub use export::{Exported, Selection};
pub use import::Imported;
pub use location::Place;
use onus_core::entry::{Actor, CanonicalActor};
use onus_core::{Error, Result};
pub use postgres::{Database, Tampering};
pub use query::{Entry, Filter, Found};
pub use receipts::Once;
pub use redact::Redaction;
pub use remote::Remote;
pub use snapshot::{REFUSAL, Refusal, SnapshotImported};
use sqlite::{Pages, Sqlite};
use store::Store;
pub use target::{ADD_TARGET, Authorization, Registration};
pub use track::{Standing, Tracked};
pub use verify::{Landmark, Verification};

pub struct Ledger {
    place: Place,
    /// Empty until the ledger exists: reading an absent one finds nothing and leaves nothing.
    store: OnceCell<Box<dyn Store>>,
    end: Cell<append::End>,
    /// The system's user unless it is set. Asking for that name is slow, so only a write does.
    actor: OnceCell<CanonicalActor>,
    trusted_actors: Vec<String>,
    /// See [`Ledger::reading_at_most`].
    rows_left: Cell<usize>,
}

impl Ledger {
    /// The named ledger, or the nearest `.onus` at or above `start`. It is made on the first write.
    pub fn locate(named: Option<&str>, start: &Path) -> Result<Self> {
        Ok(Self { trusted_actors: config::trusted_actors()?, ..Self::open(Place::find(named, start)?)? })
    }

    /// Without the user's configuration.
    pub fn open(place: Place) -> Result<Self> {
        let store: Option<Box<dyn Store>> = match &place {
            Place::Folder(folder) if sqlite::exists(folder) => {
                Some(Box::new(Sqlite::open(folder, None, Pages::Large)?))
            }
            Place::Folder(_) => None,
            Place::Postgres(database) => postgres::Postgres::existing(database)?.map(|store| Box::new(store) as _),
            Place::Writer(address) => Some(Box::new(Remote::new(address.clone())?)),
        };
        Ok(Self::over(place, store))
    }

    /// For one who only appends, a few entries at a time and without pause. Makes the ledger if there is none.
    pub fn for_small_commits(place: Place) -> Result<Self> {
        if let Place::Folder(folder) = &place {
            let store = Sqlite::open(folder, None, Pages::Small)?.for_appending()?;
            return Ok(Self::over(place, Some(Box::new(store))));
        }
        let ledger = Self::open(place)?;
        ledger.create().map(|()| ledger)
    }

    /// A ledger that ends with the process, for commands that must leave nothing behind.
    pub fn in_memory() -> Result<Self> {
        Ok(Self::over(Place::Folder(PathBuf::new()), Some(Box::new(Sqlite::in_memory()?))))
    }

    fn over(place: Place, store: Option<Box<dyn Store>>) -> Self {
        let (store, actor) = (store.map(OnceCell::from).unwrap_or_default(), OnceCell::new());
        Self { place, store, end: Cell::default(), actor, trusted_actors: Vec::new(), rows_left: usize::MAX.into() }
    }

    fn actor(&self) -> &CanonicalActor {
        self.actor.get_or_init(|| Actor { user: whoami::username().ok(), ..Actor::default() }.into())
    }

    pub fn exists(&self) -> bool {
        self.store.get().is_some()
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    /// The writer through which this ledger is reached, if it is.
    pub fn writer(&self) -> Option<&Remote> {
        self.store.get()?.remote()
    }

    /// For commands where a mistyped `--ledger` must not look like a clean result.
    pub fn must_exist(&self) -> Result<&Self> {
        self.readable().map(|_| self)
    }

    pub fn create(&self) -> Result<()> {
        self.writable().map(drop)
    }

    pub fn origin(&self) -> Result<String> {
        self.readable()?.origin()
    }

    fn readable(&self) -> Result<&dyn Store> {
        self.store.get().map(Box::as_ref).ok_or_else(|| {
            Error::not_evaluable("no-ledger", format!("there is no ledger at {}", self.place))
                .hint("name one with --ledger, or start one with `onus target add FILE`")
        })
    }

    fn writable(&self) -> Result<&dyn Store> {
        self.writable_as(None)
    }

    /// A ledger that is made here gets `origin`, or a random one.
    fn writable_as(&self, origin: Option<&str>) -> Result<&dyn Store> {
        if !self.exists() {
            let made: Box<dyn Store> = match &self.place {
                Place::Folder(folder) => Box::new(Sqlite::open(folder, origin, Pages::Large)?),
                Place::Postgres(database) => Box::new(postgres::Postgres::create(database, origin)?),
                Place::Writer(address) => Box::new(Remote::new(address.clone())?),
            };
            self.store.get_or_init(|| made);
        }
        self.readable()
    }
}

/// Random bytes from the system, in hex.
pub fn random_hex<const BYTES: usize>() -> Result<String> {
    let mut random = [0; BYTES];
    getrandom::fill(&mut random).map_err(|error| Error::not_evaluable("io", format!("no randomness: {error}")))?;
    Ok(onus_core::text::hex(&random))
}
