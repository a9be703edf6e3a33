//! The one way into the log: an atomic batch.

use jiff::Timestamp;
use onus_core::entry::{Arrival, CanonicalActor, Kind, LeafWriter};
use onus_core::evidence::Evidence;
use onus_core::merkle::{Frontier, leaf_hash};
use onus_core::unknown::{Change, Unknown};
use onus_core::{Digest, Error, Result, json};

use serde::{Deserialize, Serialize};

use crate::protocol::Route;
use crate::query::of_kind;
use crate::receipts::{FORMER_PREFIX, Receipts};
use crate::store::{Access, Keys, Row, Select, Store, StoredReceipt, transaction};
use crate::{Appended, Ledger, runs};

/// In bytes.
pub(crate) const USUAL_LEAF_AND_NODES: usize = 384;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Item {
    Record(Arrival, Repeat, Box<Evidence>),
    Change(Box<Change>),
    Blob(#[serde(with = "crate::protocol::bytes")] Vec<u8>),
}

/// What to do with a record that the ledger already has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Repeat {
    AddLeaf,
    OnlyIfStronger,
}

/// Entries to admit together or not at all. A change to an unknown names the revision that it expects to follow.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Batch {
    items: Vec<Item>,
    idempotency_key: Option<String>,
}

impl Batch {
    fn with(mut self, item: Item) -> Self {
        self.items.push(item);
        self
    }

    /// For a probe's own observation, and nothing that came from outside the process.
    #[must_use]
    pub fn witnessed(self, record: Evidence) -> Self {
        self.with(Item::Record(Arrival::Witnessed, Repeat::AddLeaf, Box::new(record)))
    }

    #[must_use]
    pub fn asserted(self, record: Evidence) -> Self {
        self.with(Item::Record(Arrival::Asserted, Repeat::OnlyIfStronger, Box::new(record)))
    }

    /// Like `asserted`, but makes a known record the newest statement again.
    #[must_use]
    pub fn restated(self, record: Evidence) -> Self {
        self.with(Item::Record(Arrival::Asserted, Repeat::AddLeaf, Box::new(record)))
    }

    #[must_use]
    pub fn change(self, change: Change) -> Self {
        self.with(Item::Change(Box::new(change)))
    }

    #[must_use]
    pub fn blobs(self, blobs: impl IntoIterator<Item = Vec<u8>>) -> Self {
        blobs.into_iter().fold(self, |batch, blob| batch.with(Item::Blob(blob)))
    }

    /// A retry under the same key appends nothing and gets the first receipt.
    #[must_use]
    pub fn once_under(self, key: &str) -> Self {
        Self { idempotency_key: Some(key.to_owned()), ..self }
    }

    /// The batch as a writer takes it from a caller, who says how a record arrived only if it is a witness.
    pub(crate) fn received(mut self, from_witness: bool) -> Result<Self> {
        for item in &mut self.items {
            match item {
                Item::Record(arrival, ..) if !from_witness || *arrival == Arrival::Imported => {
                    *arrival = Arrival::Asserted
                }
                Item::Change(change) => change.check()?,
                _ => {}
            }
        }
        if self.idempotency_key.as_ref().is_some_and(|key| key.starts_with(FORMER_PREFIX)) {
            return Err(Error::refused("idempotency-conflict", "that key is kept for actions and inputs"));
        }
        Ok(self)
    }

    fn digest(&self) -> Digest {
        let digests = self.items.iter().map(|item| match item {
            Item::Record(arrival, _, record) => json::digest(&(arrival, record.evidence_id)),
            Item::Change(change) => change.revision.revision_digest,
            Item::Blob(bytes) => Digest::of(bytes),
        });
        json::digest(&digests.collect::<Vec<_>>())
    }
}

/// The entries that a batch added.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub first: u64,
    pub count: u64,
}

/// A body with all that can be computed of it outside the write lock.
pub(crate) struct Body {
    pub keys: Keys,
    pub bytes: Vec<u8>,
    digest: Digest,
}

impl Body {
    pub fn new(keys: Keys, bytes: Vec<u8>) -> Self {
        Self { keys, digest: Digest::of(&bytes), bytes }
    }

    /// An event's key is the digest of its body.
    pub fn of_event(keys: Keys, bytes: Vec<u8>) -> Self {
        Self { digest: keys.key, keys, bytes }
    }

    pub fn of_record(record: &Evidence) -> Self {
        Self::new(Keys::of_record(record), record.canonical())
    }
}

impl Keys {
    pub(crate) fn of_record(record: &Evidence) -> Self {
        Self {
            key: record.evidence_id.0,
            topic: record.operation.clone(),
            subject: record.target(),
            query: record.query_id(),
        }
    }

    pub(crate) fn of_revision(revision: &Unknown) -> Self {
        Self {
            key: revision.unknown_id.0,
            topic: Kind::Unknown.to_string(),
            subject: revision.scope_digest,
            query: None,
        }
    }

    pub(crate) fn of_redaction(erased: Digest) -> Self {
        Self { key: erased, topic: Kind::Redaction.to_string(), subject: None, query: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stored {
    New,
    Known,
    /// It was redacted, and an import does not bring it back.
    Erased,
}

/// What a connection knows of the log after its last commit.
#[derive(Default)]
pub(crate) struct End {
    tree: Frontier,
    pub last: Option<Appended>,
    /// Read when an event first brings a key.
    pub receipts: Option<Receipts>,
}

impl End {
    /// For a log that has grown past `last`, by entries that are not known.
    pub fn at(last: Appended, mut receipts: Option<Receipts>) -> Self {
        receipts.iter_mut().for_each(|receipts| receipts.take_back(last.index + 1));
        Self { tree: Frontier::default(), last: Some(last), receipts }
    }

    /// Catches up with what others appended. A log that lost entries, as in a failover, is read afresh.
    fn current(mut self, store: &dyn Store) -> Result<Self> {
        let size = store.size()?;
        // A record may be entered again at the same place, so its key does not say that the leaf is the same.
        let is_kept =
            |last, row: Row| Appended::of(&row) == last && self.peak().is_none_or(|peak| row.nodes.ends_with(&peak.0));
        if let Some(last) = self.last
            && (size <= last.index || !store.row(last.index)?.is_some_and(|row| is_kept(last, row)))
        {
            self = Self::default();
        }
        if size > self.size() {
            self.tree = Frontier::load(size, |last, level| node(store, last, level))?;
            self.last = store.row(size - 1)?.as_ref().map(Appended::of);
        }
        Ok(self)
    }

    pub fn size(&self) -> u64 {
        self.tree.size()
    }

    pub fn peak(&self) -> Option<Digest> {
        self.tree.last_peak()
    }

    /// Writes the next leaf, then the hashes that it completes, and returns where those start. It counts as appended.
    pub fn push(
        &mut self,
        out: &mut Vec<u8>,
        leaves: &LeafWriter,
        actor: &CanonicalActor,
        arrival: Arrival,
        kind: Kind,
        body: &Body,
    ) -> usize {
        let (index, start) = (self.size(), out.len());
        leaves.write(out, index, actor, arrival, kind, body.digest);
        let end_of_leaf = out.len();
        self.tree.push_hash(leaf_hash(&out[start..]), out);
        self.last = Some(Appended { index, key: body.keys.key });
        end_of_leaf
    }
}

/// Appends inside a write transaction, and assigns index, time and actor.
pub(crate) struct Appender<'a> {
    pub store: &'a dyn Store,
    pub end: End,
    leaves: LeafWriter,
    actor: &'a CanonicalActor,
}

impl Appender<'_> {
    pub fn size(&self) -> u64 {
        self.end.size()
    }

    fn push(&mut self, arrival: Arrival, kind: Kind, body: Body, body_at: Option<u64>) -> Result<()> {
        let (index, mut leaf) = (self.size(), Vec::with_capacity(USUAL_LEAF_AND_NODES));
        let end_of_leaf = self.end.push(&mut leaf, &self.leaves, self.actor, arrival, kind, &body);
        let nodes = leaf.split_off(end_of_leaf);
        let (keys, body) = (body.keys, body_at.is_none().then_some(body.bytes));
        runs::append(self.store, &Row { index, leaf, nodes, keys, body, body_at, receipt: None })
    }

    pub fn entry(&mut self, arrival: Arrival, kind: Kind, body: Body) -> Result<()> {
        self.push(arrival, kind, body, None)
    }

    pub fn revision(&mut self, arrival: Arrival, revision: &Unknown) -> Result<()> {
        self.entry(arrival, Kind::Unknown, Body::new(Keys::of_revision(revision), json::canonical(revision)))
    }

    pub fn record(&mut self, arrival: Arrival, repeat: Repeat, body: Body) -> Result<Stored> {
        let known = of_kind(self.store.rows(Select::key(body.keys.key))?, Kind::Evidence)?;
        let Some(holder) = known.iter().rposition(|(_, row)| row.body.is_some()) else {
            if arrival == Arrival::Imported && !known.is_empty() {
                return Ok(Stored::Erased);
            }
            return self.entry(arrival, Kind::Evidence, body).map(|()| Stored::New);
        };
        if repeat == Repeat::AddLeaf || known[holder..].iter().all(|(leaf, _)| leaf.arrival < arrival) {
            // The first body stays, and with it the first name and path.
            let (leaf, row) = &known[holder];
            self.push(arrival, Kind::Evidence, Body { digest: leaf.body_sha256, ..body }, Some(row.index))?;
        }
        Ok(Stored::Known)
    }
}

pub(crate) fn node(store: &dyn Store, last: u64, level: u32) -> Result<Digest> {
    let nodes = store.row(last)?.map(|row| row.nodes).unwrap_or_default();
    let node = nodes.as_chunks().0.get(level as usize).copied();
    node.map(Digest).ok_or_else(|| Error::altered(format!("entry {last} is missing or damaged")))
}

impl Ledger {
    pub(crate) fn append<T>(&self, work: impl FnOnce(&mut Appender<'_>) -> Result<T>) -> Result<T> {
        let (store, known) = (self.writable()?, self.end.take());
        let (value, end) = transaction(store, Access::Write, || {
            let end = known.current(store)?;
            let mut appender = Appender { store, end, leaves: LeafWriter::new(Timestamp::now()), actor: self.actor() };
            let value = work(&mut appender)?;
            store.set_size(appender.size())?;
            Ok((value, appender.end))
        })?;
        self.end.set(end);
        Ok(value)
    }

    /// Admits a batch. When this returns, its entries are durable.
    pub fn submit(&self, batch: Batch) -> Result<Receipt> {
        if let Some(writer) = self.writer() {
            // The request may be sent again, so it needs a key.
            let key = batch.idempotency_key.clone().map_or_else(crate::random_hex::<16>, Ok)?;
            return writer.post(Route::Submit, &batch.once_under(&key));
        }
        if !self.exists() {
            // A refused batch must not leave a new, empty ledger behind.
            Self::in_memory()?.submit(batch.clone())?;
        }
        self.append(|log| {
            let once = batch.idempotency_key.as_deref().map(|key| (key, batch.digest()));
            if let Some((key, digest)) = once
                && let Some((_, stored)) = log.store.receipts(Some(key))?.pop()
            {
                if stored.batch != digest {
                    return Err(Error::refused(
                        "idempotency-conflict",
                        format!("the key `{key}` was used for another batch"),
                    ));
                }
                return Ok(Receipt { first: stored.first, count: stored.count });
            }
            let first = log.size();
            for item in &batch.items {
                self.admit(log, item)?;
            }
            let count = log.size() - first;
            if let Some((key, batch)) = once {
                log.store.put_receipt(key, StoredReceipt { batch, first, count })?;
            }
            Ok(Receipt { first, count })
        })
    }

    fn admit(&self, log: &mut Appender<'_>, item: &Item) -> Result<()> {
        match item {
            Item::Record(arrival, repeat, record) => {
                self.check_record(record)?;
                log.record(*arrival, *repeat, Body::of_record(record)).map(drop)
            }
            Item::Change(change) => {
                self.check_change(&change.revision)?;
                log.record(Arrival::Asserted, Repeat::OnlyIfStronger, Body::of_record(&change.mutation))?;
                log.revision(Arrival::Asserted, &change.revision)
            }
            Item::Blob(bytes) => log.store.put_blob(Digest::of(bytes), bytes),
        }
    }

    /// Submits one observation of a probe.
    pub fn witness(&self, record: Evidence, blobs: Vec<Vec<u8>>) -> Result<Evidence> {
        let record = record.sealed();
        self.submit(Batch::default().blobs(blobs).witnessed(record.clone()))?;
        Ok(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Event;

    #[test]
    fn a_log_with_another_leaf_under_the_same_key_is_read_afresh() {
        let logs = [true, false].map(|is_attested| {
            let (ledger, mut event) = (Ledger::in_memory().unwrap(), Event::new(Kind::Action, &json::json!(1)));
            (event.is_attested, event.once) = (is_attested, Some(crate::Once::new("k", Digest::of(b""))));
            let last = ledger.append_events(&[event]).unwrap().remove(0).unwrap();
            (ledger, last)
        });
        let [(lost, last), (promoted, same)] = &logs;
        assert_eq!(last, same);
        promoted.end.swap(&lost.end);
        let next = [Event::new(Kind::Action, &json::json!(2))];
        assert!(promoted.append_events_after(*last, &next).unwrap().is_none());
        for ledger in [lost, promoted] {
            ledger.append_events(&next).unwrap();
            assert!(ledger.verify(&[]).unwrap().faults.is_empty());
        }
    }
}
