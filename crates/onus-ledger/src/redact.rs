//! Erases a body or a blob, and leaves its leaf.

use onus_core::entry::{Arrival, Kind};
use onus_core::{Digest, Error, Result, json};
use serde::{Deserialize, Serialize};

use crate::append::Body;
use crate::protocol::{Redact, Route};
use crate::query::rows_under;
use crate::store::{Keys, Store};
use crate::{Found, Ledger};

/// The body of a redaction entry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redaction {
    /// The id as people write it.
    pub erased: String,
    pub key: Digest,
    pub why: String,
    /// Those that it erases. Their `key` is only a column, which anyone could give to another. Early releases left this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entries: Option<Vec<u64>>,
}

/// The entries of that id, as a redaction writes it. Anyone can make a blob whose digest is an entry's key.
fn erasable(store: &dyn Store, key: Digest, id: &str) -> Result<Vec<u64>> {
    let mut entries = Vec::new();
    for row in rows_under(store, key)? {
        if Found::of(&row.read_leaf()?, key).is_some_and(|found| found.to_string() == id) {
            entries.push(row.index);
        }
    }
    Ok(entries)
}

pub(crate) fn erase(store: &dyn Store, Redaction { erased, key, .. }: &Redaction) -> Result<()> {
    store.erase(*key, &erasable(store, *key, erased)?)
}

impl Ledger {
    /// Erases a record with its blobs, an unknown with the records of its changes, or one blob.
    pub fn redact(&self, what: Found, why: &str) -> Result<Vec<Redaction>> {
        if why.trim().is_empty() {
            return Err(Error::usage("a redaction needs a reason: --why TEXT"));
        }
        if let Some(writer) = self.writer() {
            return writer.post(Route::Redact, &Redact { what, why: why.to_owned() });
        }
        if !self.readable()?.is_owner()? {
            return Err(Error::refused("not-owner", "only the ledger's owner may redact"));
        }
        let redactions = self.append(|log| {
            let already = || Error::refused("redacted", format!("{what} was redacted already"));
            let mut doomed = vec![what];
            match what {
                Found::Record(id) => {
                    doomed.extend(self.record(id)?.ok_or_else(already)?.blobs().into_iter().map(Found::Blob))
                }
                Found::Unknown(id) => doomed.extend(
                    self.current(id)?.ok_or_else(already)?.mutation_evidence_ids.into_iter().map(Found::Record),
                ),
                Found::Action(_) | Found::Ingress(_) => {
                    let body =
                        self.entries_of(what)?.into_iter().next().and_then(|entry| entry.body).ok_or_else(already)?;
                    doomed.extend(json::from_value(&body["text_blob"]).ok().map(Found::Blob));
                }
                Found::Blob(_) => {}
            }
            doomed.dedup();
            let mut redactions = Vec::new();
            for found in doomed {
                let (erased, why) = (found.to_string(), why.trim().to_owned());
                let entries = erasable(log.store, found.key(), &erased)?;
                let redaction = Redaction { erased, key: found.key(), why, entries: Some(entries.clone()) };
                log.entry(
                    Arrival::Asserted,
                    Kind::Redaction,
                    Body::new(Keys::of_redaction(found.key()), json::canonical(&redaction)),
                )?;
                log.store.erase(found.key(), &entries)?;
                redactions.push(redaction);
            }
            Ok(redactions)
        })?;
        if !self.readable()?.scrub()? {
            return Err(Error::not_evaluable(
                "journal-busy",
                "the entry is redacted, but a reader keeps its old bytes in the journal",
            )
            .hint("they go when the last process closes the ledger"));
        }
        Ok(redactions)
    }
}
