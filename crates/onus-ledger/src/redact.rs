//! Erases a body or a blob, and leaves its leaf.

use onus_core::entry::{Arrival, Kind};
use onus_core::{Code, Digest, Error, Result, json};
use serde::{Deserialize, Serialize};

use crate::appender::{Appender, Body};
use crate::labels::{EventFields, Label, stored_labels};
use crate::ledger::Ledger;
use crate::protocol::Route;
use crate::query::{Filter, Found};
use crate::rows::{Keys, Row, Select};
use crate::store::Store;

#[derive(Serialize, Deserialize)]
pub struct RedactRequest {
    pub what: Found,
    pub why: String,
}

/// The body of a redaction entry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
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
fn erasable(store: &dyn Store, key: Digest, id: &str) -> Result<Vec<Row>> {
    let mut entries = Vec::new();
    for row in store.rows(Select::key(key))? {
        if Found::of(&row.read_leaf()?, key).is_some_and(|found| found.to_string() == id) {
            entries.push(row);
        }
    }
    Ok(entries)
}

pub(crate) fn erase(store: &dyn Store, redaction: &Redaction) -> Result<()> {
    for row in erasable(store, redaction.key, &redaction.erased)? {
        store.erase_entry(row.index, &stored_labels(&row))?;
    }
    store.erase_blob(redaction.key)
}

fn redact_one(log: &mut Appender<'_>, what: Found, why: &str) -> Result<Redaction> {
    let erased = what.to_string();
    let entries = erasable(log.store, what.key(), &erased)?
        .iter()
        .map(|row| row.index)
        .collect();
    let redaction = Redaction {
        erased,
        key: what.key(),
        why: why.trim().to_owned(),
        entries: Some(entries),
    };
    let body = Body::new(Keys::of_redaction(what.key()), json::canonical(&redaction));
    log.entry(Arrival::Asserted, Kind::Redaction, body)?;
    erase(log.store, &redaction)?;
    Ok(redaction)
}

fn blob_of_event(body: &json::Value) -> Result<Option<Found>> {
    Ok(json::from_value::<EventFields>(body)?
        .blob()
        .map(Found::Blob))
}

impl Ledger {
    /// Erases a record with its blobs, an unknown with the records of its changes, an input with the excerpts of it that
    /// actions have, or one blob.
    pub fn redact(&self, what: Found, why: &str) -> Result<Vec<Redaction>> {
        if why.trim().is_empty() {
            return Err(Error::usage("a redaction needs a reason: --why TEXT"));
        }
        if let Some(writer) = self.writer() {
            return writer.post(
                Route::Redact,
                &RedactRequest {
                    what,
                    why: why.to_owned(),
                },
            );
        }
        let store = self.must_exist()?.store()?;
        if !store.is_owner()? {
            return Err(Error::refused(
                Code::NotOwner,
                "only the ledger's owner may redact",
            ));
        }
        let redactions = self.append(|log| {
            let mut doomed = vec![what];
            doomed.extend(self.parts_of(what)?);
            doomed.dedup();
            doomed
                .into_iter()
                .map(|found| redact_one(log, found, why))
                .collect()
        })?;
        if !store.scrub()? {
            return Err(Error::not_evaluable(
                Code::JournalBusy,
                "the entry is redacted, but a reader keeps its old bytes in the journal",
            )
            .hint("they go when the last process closes the ledger"));
        }
        Ok(redactions)
    }

    /// What else holds some of its content, and so is erased with it.
    fn parts_of(&self, what: Found) -> Result<Vec<Found>> {
        let already = || Error::refused(Code::Redacted, format!("{what} was redacted already"));
        let mut parts = Vec::new();
        match what {
            Found::Record(id) => parts.extend(
                self.record(id)?
                    .ok_or_else(already)?
                    .blobs()
                    .into_iter()
                    .map(Found::Blob),
            ),
            Found::Unknown(id) => {
                parts.extend(
                    self.current(id)?
                        .ok_or_else(already)?
                        .mutation_evidence_ids
                        .into_iter()
                        .map(Found::Record),
                );
            }
            Found::Action(_) | Found::Ingress(_) => {
                let entry = self.entries_of(what)?.into_iter().next();
                parts.extend(blob_of_event(
                    &entry.and_then(|entry| entry.body).ok_or_else(already)?,
                )?);
            }
            Found::Blob(_) => {}
        }
        if let Found::Ingress(input) = what {
            self.each_entry(
                &Filter {
                    labels: vec![Label::Motive(input)],
                    ..Filter::default()
                },
                |action| {
                    if let Some(body) = &action.body {
                        parts.extend(blob_of_event(body)?);
                    }
                    Ok(true)
                },
            )?;
        }
        Ok(parts)
    }
}
