//! A ledger, and the connection behind it. The other files of this crate add what can be done with one.

use std::cell::{Cell, OnceCell};
use std::path::{Path, PathBuf};

use onus_core::entry::Actor;
use onus_core::{Code, Error, Result};

use crate::appender::{Appender, End};
use crate::location::Place;
use crate::postgres::Postgres;
use crate::remote::Remote;
use crate::rows::Source;
use crate::sqlite::{self, Sqlite};
use crate::store::{Store, writing};

enum Connection {
    Store(Box<dyn Store>),
    Writer(Box<Remote>),
}

pub struct Ledger {
    place: Place,
    /// Empty until the ledger exists: reading an absent one finds nothing and leaves nothing.
    connection: OnceCell<Connection>,
    end: Cell<End>,
    /// The system's user unless it is set. Asking for that name is slow, so only a write does.
    pub(crate) actor: OnceCell<Actor>,
    pub(crate) trusted_actors: Vec<String>,
}

impl Ledger {
    /// The named ledger, or the nearest `.onus` at or above `start`. It is made on the first write.
    pub fn locate(named: Option<&str>, start: &Path) -> Result<Self> {
        Ok(Self {
            trusted_actors: crate::config::trusted_actors()?,
            ..Self::open(Place::find(named, start)?)?
        })
    }

    /// Without the user's configuration.
    pub fn open(place: Place) -> Result<Self> {
        let connection = match &place {
            Place::Folder(folder) if sqlite::exists(folder) => {
                Some(Connection::Store(Box::new(Sqlite::open(folder, None)?)))
            }
            Place::Folder(_) => None,
            Place::Postgres(database) => {
                Postgres::existing(database)?.map(|store| Connection::Store(Box::new(store)))
            }
            Place::Writer(address) => {
                Some(Connection::Writer(Box::new(Remote::new(address.clone())?)))
            }
        };
        Ok(Self::over(place, connection))
    }

    /// A ledger that ends with the process, for commands that must leave nothing behind.
    pub fn in_memory() -> Result<Self> {
        Ok(Self::over(
            Place::Folder(PathBuf::new()),
            Some(Connection::Store(Box::new(Sqlite::in_memory()?))),
        ))
    }

    fn over(place: Place, connection: Option<Connection>) -> Self {
        Self {
            place,
            connection: connection.map(OnceCell::from).unwrap_or_default(),
            end: Cell::default(),
            actor: OnceCell::new(),
            trusted_actors: Vec::new(),
        }
    }

    pub fn exists(&self) -> bool {
        self.connection.get().is_some()
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    /// The writer through which this ledger is reached, if it is.
    pub fn writer(&self) -> Option<&Remote> {
        match self.connection.get()? {
            Connection::Writer(writer) => Some(writer),
            Connection::Store(_) => None,
        }
    }

    /// For commands where a mistyped `--ledger` must not look like a clean result.
    pub fn must_exist(&self) -> Result<&Self> {
        self.readable().map(|_| self)
    }

    /// Makes the ledger if there is none.
    pub fn create(&self) -> Result<()> {
        if self.exists() {
            Ok(())
        } else {
            self.store().map(drop)
        }
    }

    /// For a writer, which should not start on a store that it can only read. Makes the ledger if there is none.
    pub fn check_writable(&self) -> Result<()> {
        let store = self.store()?;
        store.begin_write().map(|()| store.rollback())
    }

    pub fn origin(&self) -> Result<String> {
        self.readable()?.origin()
    }

    pub(crate) fn source(&self) -> Option<&dyn Source> {
        match self.connection.get()? {
            Connection::Store(store) => Some(store.as_ref()),
            Connection::Writer(writer) => Some(writer.as_ref()),
        }
    }

    pub(crate) fn readable(&self) -> Result<&dyn Source> {
        self.source().ok_or_else(|| {
            Error::not_evaluable(
                Code::NoLedger,
                format!("there is no ledger at {}", self.place),
            )
            .hint("name one with --ledger, or start one with `onus target add FILE`")
        })
    }

    pub(crate) fn store(&self) -> Result<&dyn Store> {
        self.store_with_origin(None)
    }

    /// A ledger that is made here gets `origin`, or a random one.
    pub(crate) fn store_with_origin(&self, origin: Option<&str>) -> Result<&dyn Store> {
        let made: Box<dyn Store> = match (self.connection.get(), &self.place) {
            (Some(Connection::Store(store)), _) => return Ok(store.as_ref()),
            (_, Place::Writer(_)) => {
                return Err(Error::refused(
                    Code::AppendOnly,
                    "only the writer writes to its store",
                ));
            }
            (_, Place::Folder(folder)) => Box::new(Sqlite::open(folder, origin)?),
            (_, Place::Postgres(database)) => Box::new(Postgres::create(database, origin)?),
        };
        self.connection.get_or_init(|| Connection::Store(made));
        self.store()
    }

    /// The one way into the log. When this returns, all that `work` appended is durable; if it fails, nothing is there.
    pub(crate) fn append<T>(&self, work: impl FnOnce(&mut Appender<'_>) -> Result<T>) -> Result<T> {
        let store = self.store()?;
        let actor = self.actor.get_or_init(|| Actor {
            user: whoami::username().ok(),
            ..Actor::default()
        });
        let (value, end) = writing(store, || {
            let mut appender = Appender::new(store, self.end.take(), actor.clone())?;
            let value = work(&mut appender)?;
            Ok((value, appender.finish()?))
        })?;
        self.end.set(end);
        Ok(value)
    }
}
