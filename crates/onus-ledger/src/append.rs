//! Batches of records and revisions, which are admitted together or not at all.

use onus_core::entry::Arrival;
use onus_core::evidence::Evidence;
use onus_core::unknown::Change;
use onus_core::{Digest, Result, json};
use serde::{Deserialize, Serialize};

use crate::appender::{Appender, Body, Repeat};
use crate::ledger::Ledger;
use crate::protocol::Route;
use crate::random::random_hex;
use crate::retry::{Receipt, RetryKey, TakenKey};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Item {
    Record(Arrival, Repeat, Box<Evidence>),
    Change(Box<Change>),
    Blob(#[serde(with = "crate::base64_bytes")] Vec<u8>),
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
        self.with(Item::Record(
            Arrival::Witnessed,
            Repeat::AddLeaf,
            Box::new(record),
        ))
    }

    #[must_use]
    pub fn asserted(self, record: Evidence) -> Self {
        self.with(Item::Record(
            Arrival::Asserted,
            Repeat::OnlyIfStronger,
            Box::new(record),
        ))
    }

    /// Like `asserted`, but makes a known record the newest statement again.
    #[must_use]
    pub fn restated(self, record: Evidence) -> Self {
        self.with(Item::Record(
            Arrival::Asserted,
            Repeat::AddLeaf,
            Box::new(record),
        ))
    }

    #[must_use]
    pub fn change(self, change: Change) -> Self {
        self.with(Item::Change(Box::new(change)))
    }

    #[must_use]
    pub fn blobs(self, blobs: impl IntoIterator<Item = Vec<u8>>) -> Self {
        blobs
            .into_iter()
            .fold(self, |batch, blob| batch.with(Item::Blob(blob)))
    }

    /// A retry under the same key appends nothing and gets the first receipt.
    #[must_use]
    pub fn once_under(self, key: &str) -> Self {
        Self {
            idempotency_key: Some(key.to_owned()),
            ..self
        }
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

impl Ledger {
    /// Admits a batch. When this returns, its entries are durable.
    pub fn submit(&self, batch: Batch) -> Result<Receipt> {
        if let Some(writer) = self.writer() {
            // The request may be sent again, so it needs a key.
            let key = batch
                .idempotency_key
                .clone()
                .map_or_else(random_hex::<16>, Ok)?;
            return writer.post(Route::Submit, &batch.once_under(&key));
        }
        if !self.exists() {
            // A refused batch must not leave a new, empty ledger behind.
            Self::in_memory()?.submit(batch.clone())?;
        }
        self.append(|log| {
            let retry_key = batch
                .idempotency_key
                .as_deref()
                .map(|key| RetryKey::of_batch(key, batch.digest()));
            if let Some(retry_key) = retry_key
                && let Some(taken) = log.store.taken_keys(&[retry_key.key])?.pop()
            {
                return taken.receipt_for(retry_key);
            }
            let first = log.size();
            for item in &batch.items {
                self.admit(log, item)?;
            }
            let receipt = Receipt {
                first,
                count: log.size() - first,
            };
            if let Some(retry_key) = retry_key {
                log.store.take_key(TakenKey { retry_key, receipt })?;
            }
            Ok(receipt)
        })
    }

    fn admit(&self, log: &mut Appender<'_>, item: &Item) -> Result<()> {
        match item {
            Item::Record(arrival, repeat, record) => {
                self.check_record(record)?;
                log.record(*arrival, *repeat, Body::of_record(record))
                    .map(drop)
            }
            Item::Change(change) => {
                self.check_change(&change.revision)?;
                log.record(
                    Arrival::Asserted,
                    Repeat::OnlyIfStronger,
                    Body::of_record(&change.mutation),
                )?;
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
