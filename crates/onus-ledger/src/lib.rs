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
mod export;
mod import;
mod location;
mod query;
mod redact;
mod snapshot;
mod sqlite;
mod store;
mod target;
mod track;
mod verify;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

pub use append::{Batch, Receipt};
pub use export::{Exported, Selection};
pub use import::Imported;
use onus_core::entry::Actor;
use onus_core::{Error, Result};
pub use query::{Entry, Filter, Found};
pub use redact::Redaction;
pub use snapshot::{REFUSAL, Refusal, SnapshotImported};
use store::Store;
pub use target::{ADD_TARGET, Authorization, Registration};
pub use track::{Standing, Tracked};
pub use verify::Verification;

pub struct Ledger {
    folder: PathBuf,
    /// Empty until the ledger exists: reading an absent one finds nothing and leaves nothing.
    store: OnceCell<Box<dyn Store>>,
    actor: Actor,
    trusted_actors: Vec<String>,
}

impl Ledger {
    /// The named ledger, or the nearest `.onus` at or above `start`. It is made on the first write.
    pub fn locate(named: Option<&str>, start: &Path) -> Result<Self> {
        let mut ledger = Self::at(location::find(named, start)?);
        ledger.trusted_actors = config::trusted_actors()?;
        if sqlite::exists(&ledger.folder) {
            ledger.writable()?;
        }
        Ok(ledger)
    }

    /// A ledger that ends with the process, for commands that must leave nothing behind.
    pub fn in_memory() -> Result<Self> {
        let store: Box<dyn Store> = Box::new(sqlite::Sqlite::in_memory()?);
        Ok(Self { store: store.into(), ..Self::at(PathBuf::new()) })
    }

    fn at(folder: PathBuf) -> Self {
        let actor = Actor { user: whoami::username().ok(), ..Actor::default() };
        Self { folder, store: OnceCell::new(), actor, trusted_actors: Vec::new() }
    }

    pub fn exists(&self) -> bool {
        self.store.get().is_some()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// For commands where a mistyped `--ledger` must not look like a clean result.
    pub fn must_exist(&self) -> Result<&Self> {
        self.readable().map(|_| self)
    }

    fn readable(&self) -> Result<&dyn Store> {
        self.store.get().map(Box::as_ref).ok_or_else(|| {
            Error::not_evaluable("no-ledger", format!("there is no ledger at {}", self.folder.display()))
                .hint("name one with --ledger, or start one with `onus target add FILE`")
        })
    }

    fn writable(&self) -> Result<&dyn Store> {
        if !self.exists() {
            let opened = sqlite::Sqlite::open(&self.folder)?;
            self.store.get_or_init(|| Box::new(opened));
        }
        self.readable()
    }
}
