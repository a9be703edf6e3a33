//! Appends inside a write transaction, and assigns each entry its index, time and actor.

use jiff::Timestamp;
use onus_core::entry::{Actor, Arrival, Kind, Leaf};
use onus_core::evidence::Evidence;
use onus_core::merkle::Frontier;
use onus_core::unknown::Unknown;
use onus_core::{Digest, Result, json};
use serde::{Deserialize, Serialize};

use crate::rows::{Keys, Row, Select, of_kind};
use crate::store::Store;

/// A body with all that can be computed of it outside the write lock.
#[derive(Clone)]
pub struct Body {
    pub keys: Keys,
    pub bytes: Vec<u8>,
    digest: Digest,
}

impl Body {
    pub fn new(keys: Keys, bytes: Vec<u8>) -> Self {
        Self {
            keys,
            digest: Digest::of(&bytes),
            bytes,
        }
    }

    pub fn of_record(record: &Evidence) -> Self {
        Self::new(Keys::of_record(record), record.canonical())
    }
}

/// What to do with a record that the ledger already has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Repeat {
    AddLeaf,
    OnlyIfStronger,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stored {
    New,
    Known,
    /// It was redacted, and an import does not bring it back.
    Erased,
}

/// The log's end as a connection left it, which saves reading the tree's peaks for each commit.
#[derive(Default)]
pub struct End {
    tree: Frontier,
    /// Of the last row.
    nodes: Vec<u8>,
}

impl End {
    /// After a failover the log may have the same size and other entries, so the hashes are compared too.
    fn is_end_of(&self, store: &dyn Store, size: u64) -> Result<bool> {
        if size != self.tree.size() || self.nodes.is_empty() {
            return Ok(false);
        }
        Ok(store
            .row(size - 1)?
            .is_some_and(|row| row.nodes == self.nodes))
    }
}

pub struct Appender<'a> {
    pub store: &'a dyn Store,
    pub actor: Actor,
    end: End,
    /// The entries of one commit share it.
    time: Timestamp,
}

impl<'a> Appender<'a> {
    pub fn new(store: &'a dyn Store, mut end: End, actor: Actor) -> Result<Self> {
        let size = store.size()?;
        if !end.is_end_of(store, size)? {
            end = End {
                tree: Frontier::load(size, |last, level| store.node(last, level))?,
                nodes: Vec::new(),
            };
        }
        Ok(Self {
            store,
            actor,
            end,
            time: Timestamp::now(),
        })
    }

    pub fn finish(self) -> Result<End> {
        self.store.set_size(self.size())?;
        Ok(self.end)
    }

    pub fn size(&self) -> u64 {
        self.end.tree.size()
    }

    fn push(
        &mut self,
        arrival: Arrival,
        kind: Kind,
        body: Body,
        body_at: Option<u64>,
    ) -> Result<()> {
        let index = self.size();
        let leaf = json::canonical(&Leaf {
            v: 1,
            index,
            time: self.time,
            arrival,
            actor: self.actor.clone(),
            kind: kind.to_string(),
            body_sha256: body.digest,
        });
        self.end.nodes = self.end.tree.push(&leaf);
        let bytes = if body_at.is_none() {
            Some(body.bytes)
        } else {
            None
        };
        self.store.append(Row {
            index,
            leaf,
            nodes: self.end.nodes.clone(),
            keys: body.keys,
            body: bytes,
            body_at,
        })
    }

    pub fn entry(&mut self, arrival: Arrival, kind: Kind, body: Body) -> Result<()> {
        self.push(arrival, kind, body, None)
    }

    pub fn revision(&mut self, arrival: Arrival, revision: &Unknown) -> Result<()> {
        self.entry(
            arrival,
            Kind::Unknown,
            Body::new(Keys::of_revision(revision), json::canonical(revision)),
        )
    }

    pub fn record(&mut self, arrival: Arrival, repeat: Repeat, body: Body) -> Result<Stored> {
        let known = of_kind(self.store.rows(Select::key(body.keys.key))?, Kind::Evidence)?;
        let Some(holder) = known.iter().rposition(|(_, row)| row.body.is_some()) else {
            if arrival == Arrival::Imported && !known.is_empty() {
                return Ok(Stored::Erased);
            }
            return self
                .entry(arrival, Kind::Evidence, body)
                .map(|()| Stored::New);
        };
        if repeat == Repeat::AddLeaf
            || known[holder..]
                .iter()
                .all(|(leaf, _)| leaf.arrival < arrival)
        {
            // The first body stays, and with it the first name and path.
            let (leaf, row) = &known[holder];
            self.push(
                arrival,
                Kind::Evidence,
                Body {
                    digest: leaf.body_sha256,
                    ..body
                },
                Some(row.index),
            )?;
        }
        Ok(Stored::Known)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::Source;
    use crate::sqlite::Sqlite;

    fn append(store: &Sqlite, end: End, text: &str) -> End {
        let mut appender = Appender::new(store, end, Actor::default()).unwrap();
        let body = Body::new(Keys::of_redaction(Digest::LOWEST), text.into());
        appender
            .entry(Arrival::Asserted, Kind::Redaction, body)
            .unwrap();
        appender.finish().unwrap()
    }

    #[test]
    fn a_log_of_the_same_size_with_other_entries_is_read_afresh() {
        let (lost, promoted) = (Sqlite::in_memory().unwrap(), Sqlite::in_memory().unwrap());
        let stale = append(&lost, End::default(), "lost");
        append(&promoted, End::default(), "promoted");
        let end = append(&promoted, stale, "next");
        let mut tree = Frontier::default();
        promoted
            .rows(Select::From(0))
            .unwrap()
            .iter()
            .for_each(|row| drop(tree.push(&row.leaf)));
        assert_eq!(end.tree.root(), tree.root());
    }
}
