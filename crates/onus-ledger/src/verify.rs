//! Recomputes everything that the store keeps, one entry at a time.

use std::collections::HashMap;

use onus_core::entry::{Arrival, Kind, Leaf};
use onus_core::evidence::Evidence;
use onus_core::merkle::{Frontier, Head};
use onus_core::unknown::Unknown;
use onus_core::{Digest, Error, ErrorKind, Result, UnknownId};
use serde::Serialize;

use crate::labels::EventFields;
use crate::ledger::Ledger;
use crate::protocol::Query;
use crate::query::Found;
use crate::redact::Redaction;
use crate::rows::{Keys, Row, Select, Source, of_kind, reading};
use crate::store::{Store, each_events_labels};

const MOST_FAULTS: usize = 100;

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Verification {
    pub origin: String,
    pub entries: u64,
    pub root: Digest,
    pub erased: u64,
    /// The first hundred, in the order of the log.
    pub faults: Vec<String>,
}

/// What a checkpoint kept elsewhere says that the log once was.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Landmark {
    pub origin: String,
    pub head: Head,
}

/// Holds the recomputed tree against checkpoints as it grows past them.
struct Landmarks {
    /// Largest first.
    ahead: Vec<Head>,
    /// The size of the largest checkpoint that agrees.
    agreed: u64,
}

impl Landmarks {
    fn pass(&mut self, tree: &Frontier) -> Result<()> {
        while let Some(head) = self.ahead.pop_if(|head| head.size == tree.size()) {
            if head.root != tree.root() {
                self.ahead.clear();
                let (first, last) = (
                    self.agreed.min(head.size.saturating_sub(1)),
                    head.size.saturating_sub(1),
                );
                let place = if first == last {
                    format!("entry {first}")
                } else {
                    format!("one of the entries {first} to {last}")
                };
                return Err(Error::altered(format!(
                    "{place}: the log is not the one in the checkpoint of size {}; it was edited, reordered or forked",
                    head.size
                )));
            }
            self.agreed = head.size;
        }
        Ok(())
    }

    fn finish(&self, size: u64) -> Result<()> {
        let cut = |head: &Head| {
            format!(
                "entry {size}: it is missing; a checkpoint has {} entries, so some were cut off or deleted",
                head.size
            )
        };
        self.ahead
            .first()
            .map_or(Ok(()), |head| Err(Error::altered(cut(head))))
    }
}

struct Walk<'a> {
    store: &'a dyn Source,
    tree: Frontier,
    tree_broken: bool,
    /// Where the newest revision of each unknown is.
    heads: HashMap<UnknownId, u64>,
    /// For each erased entry, where its redaction is.
    erased: HashMap<u64, u64>,
}

/// An entry that has lost a label is hidden from the filters of `onus log`.
fn entry_without_its_label(store: &dyn Store) -> Result<Option<u64>> {
    const LABELS_PER_QUERY: usize = 4096;
    let mut expected = Vec::new();
    let mut missing = None;
    each_events_labels(store, |index, labels| {
        expected.extend(labels.iter().map(|label| (*label, index)));
        if expected.len() >= LABELS_PER_QUERY {
            missing = store.missing_label(&expected)?.or(missing);
            expected.clear();
        }
        Ok(())
    })?;
    Ok(store.missing_label(&expected)?.or(missing))
}

impl Ledger {
    /// The faults that the rows do not show. A writer looks for them itself.
    pub(crate) fn structure_faults(&self) -> Result<Vec<String>> {
        if let Some(writer) = self.writer() {
            return writer.read(&Query::Faults);
        }
        let store = self.store()?;
        let mut faults = store.faults()?;
        match entry_without_its_label(store) {
            Ok(None) => {}
            Ok(Some(index)) => faults.push(format!(
                "entry {index}: a label by which it is found was removed"
            )),
            Err(error) if error.kind == ErrorKind::Altered => faults.push(error.message),
            Err(error) => return Err(error),
        }
        Ok(faults)
    }

    pub fn verify(&self, checkpoints: &[Landmark]) -> Result<Verification> {
        let store = self.readable()?;
        let origin = store.origin()?;
        let (ours, foreign): (Vec<_>, Vec<_>) = checkpoints
            .iter()
            .partition(|checkpoint| checkpoint.origin == origin);
        let mut landmarks = Landmarks {
            ahead: ours.iter().map(|checkpoint| checkpoint.head).collect(),
            agreed: 0,
        };
        landmarks
            .ahead
            .sort_by_key(|head| std::cmp::Reverse(head.size));
        reading(store, || {
            let mut walk = Walk::of(store);
            let mut faults = Vec::new();
            let mut note = |result: Result<()>| match result {
                Err(error) if error.kind == ErrorKind::NotEvaluable => Err(error),
                Err(error) if faults.len() < MOST_FAULTS => {
                    faults.push(error.message);
                    Ok(())
                }
                _ => Ok(()),
            };
            if let Some(other) = foreign.first() {
                note(Err(Error::altered(format!(
                    "a checkpoint is of {}, and this log is {origin}",
                    other.origin
                ))))?;
            }
            note(landmarks.pass(&walk.tree))?;
            store.scan(Select::From(0), &mut |row| {
                note(walk.check_place(&row))?;
                note(walk.check_content(&row))?;
                note(landmarks.pass(&walk.tree)).map(|()| true)
            })?;
            note(landmarks.finish(walk.tree.size()))?;
            let size = store.size()?;
            if size != walk.tree.size() {
                note(Err(Error::altered(format!(
                    "the log should have {size} entries, and has {}",
                    walk.tree.size()
                ))))?;
            }
            for digest in store.blobs_between(Digest::LOWEST, Digest::HIGHEST)? {
                note(self.blob(digest).map(drop))?;
            }
            self.structure_faults()?
                .into_iter()
                .try_for_each(|fault| note(Err(Error::altered(fault))))?;
            Ok(Verification {
                origin: origin.clone(),
                entries: walk.tree.size(),
                root: walk.tree.root(),
                erased: walk.erased.len() as u64,
                faults,
            })
        })
    }
}

impl<'a> Walk<'a> {
    fn of(store: &'a dyn Source) -> Self {
        Self {
            store,
            tree: Frontier::default(),
            tree_broken: false,
            heads: HashMap::new(),
            erased: HashMap::new(),
        }
    }

    /// Every hash above a fault differs too, so only the first is reported.
    fn check_place(&mut self, row: &Row) -> Result<()> {
        let expected = self.tree.size();
        let nodes = self.tree.push(&row.leaf);
        if (row.index == expected && nodes == row.nodes)
            || std::mem::replace(&mut self.tree_broken, true)
        {
            return Ok(());
        }
        let fault = if row.index == expected {
            "it does not match the Merkle tree"
        } else {
            "it is missing"
        };
        Err(Error::altered(format!("entry {expected}: {fault}")))
    }

    fn check_content(&mut self, row: &Row) -> Result<()> {
        let leaf = row.read_leaf()?;
        let place = |error: Error| error.at(format!("entry {}", row.index));
        if row.body.is_none() {
            return self.check_bodiless(row, &leaf).map_err(place);
        }
        let keys = match leaf.kind.parse() {
            Ok(Kind::Evidence) => row
                .read_body(&leaf)?
                .map(|record| self.check_record(row, &leaf, &record).map_err(place))
                .transpose()?,
            Ok(Kind::Unknown) => row
                .read_body(&leaf)?
                .map(|revision| self.check_revision(row, &revision).map_err(place))
                .transpose()?,
            Ok(Kind::Redaction) => row
                .read_body::<Redaction>(&leaf)?
                .map(|redaction| Keys::of_redaction(redaction.key)),
            Ok(kind @ (Kind::Action | Kind::Ingress)) => {
                let fields: EventFields = row.read_body(&leaf)?.unwrap_or_default();
                if let Some(blob) = fields.blob() {
                    self.check_blob(blob, row.index).map_err(place)?;
                }
                Some(Keys::of_kind(kind, leaf.body_sha256, fields.scope))
            }
            Err(_) => row
                .read_body::<serde::de::IgnoredAny>(&leaf)
                .map(|_| None)?,
        };
        match keys {
            Some(keys) if keys != row.keys || row.body_at.is_some() => Err(place(Error::altered(
                "the columns by which it is found were changed",
            ))),
            _ => Ok(()),
        }
    }

    fn check_bodiless(&mut self, row: &Row, leaf: &Leaf) -> Result<()> {
        if let Some(index) = row.body_at {
            let was_whole =
                |holder: &Row| holder.body.is_some() || self.erased.get(&index) > Some(&row.index);
            return match self
                .store
                .row(index)?
                .filter(|holder| index < row.index && holder.keys == row.keys)
            {
                Some(holder)
                    if was_whole(&holder)
                        && holder.read_leaf()?.body_sha256 == leaf.body_sha256 =>
                {
                    Ok(())
                }
                _ => Err(Error::altered("it repeats an entry that is not there")),
            };
        }
        let redaction = self
            .redaction_of(row, leaf)?
            .ok_or_else(|| Error::altered("its body was erased with no redaction"))?;
        self.erased.insert(row.index, redaction);
        self.heads.remove(&UnknownId(row.keys.key));
        Ok(())
    }

    /// Where the redaction is that erased this very entry.
    fn redaction_of(&self, row: &Row, leaf: &Leaf) -> Result<Option<u64>> {
        let (key, mut holders) = (row.keys.key, 0);
        let is_event = leaf.is_event();
        if is_event && key != leaf.body_sha256 {
            return Ok(None);
        }
        let id = Found::of(leaf, key).map(|found| found.to_string());
        for other in self.store.rows(Select::key(key))? {
            let other_leaf = other.read_leaf()?;
            if other_leaf.kind != Kind::Redaction.as_str() {
                holders += usize::from(
                    other_leaf.kind == Kind::Evidence.as_str() && other.body_at.is_none(),
                );
                continue;
            }
            let Some(Redaction {
                erased, entries, ..
            }) = other.read_body(&other_leaf)?
            else {
                continue;
            };
            if Some(erased) != id && !(is_event && entries.is_none()) {
                continue;
            }
            // Up to each redaction, one entry holds a record's body. The first that follows an entry erased it, if any did.
            let is_alone = std::mem::take(&mut holders) <= 1;
            if other.index > row.index {
                let names_it =
                    entries.map_or(is_event || is_alone, |entries| entries.contains(&row.index));
                return Ok(names_it.then_some(other.index));
            }
        }
        Ok(None)
    }

    fn check_blob(&self, blob: Digest, needed_by: u64) -> Result<()> {
        if self.store.blobs_between(blob, blob)?.is_empty() {
            let redactions = of_kind(self.store.rows(Select::key(blob))?, Kind::Redaction)?;
            if !redactions
                .iter()
                .any(|(_, row)| row.index > needed_by && row.body.is_some())
            {
                return Err(Error::altered(format!(
                    "its blob {} was removed with no redaction",
                    blob.short()
                )));
            }
        }
        Ok(())
    }

    fn check_cited(&self, key: Digest) -> Result<()> {
        if self.store.rows(Select::key(key))?.is_empty() {
            return Err(Error::altered(format!(
                "it cites {}, which is not in the log",
                key.short()
            )));
        }
        Ok(())
    }

    fn check_record(&self, row: &Row, leaf: &Leaf, record: &Evidence) -> Result<Keys> {
        record.check()?;
        if leaf.arrival != Arrival::Imported {
            record
                .evidence_links
                .iter()
                .try_for_each(|link| self.check_cited(link.0))?;
        }
        for blob in record
            .blobs()
            .into_iter()
            .filter(|_| leaf.arrival == Arrival::Witnessed)
        {
            self.check_blob(blob, row.index)?;
        }
        Ok(Keys::of_record(record))
    }

    fn check_revision(&mut self, row: &Row, revision: &Unknown) -> Result<Keys> {
        let previous = self
            .heads
            .insert(revision.unknown_id, row.index)
            .map(|index| self.store.row(index))
            .transpose()?
            .flatten();
        let previous: Option<Unknown> = previous
            .map(|row| row.read_body(&row.read_leaf()?))
            .transpose()?
            .flatten();
        revision.check()?;
        revision.check_follows(previous.as_ref())?;
        let new_mutations = revision.mutation_evidence_ids.iter().filter(|id| {
            previous
                .as_ref()
                .is_none_or(|previous| !previous.mutation_evidence_ids.contains(id))
        });
        revision
            .cited()
            .chain(new_mutations.copied())
            .try_for_each(|id| self.check_cited(id.0))?;
        Ok(Keys::of_revision(revision))
    }
}

#[cfg(test)]
mod tests {
    use onus_core::{EvidenceId, json};

    use super::*;
    use crate::appender::Body;

    /// Whether the last of these bodiless entries under one key counts as redacted, by either of two redactions.
    fn is_excused(kinds: &[Kind], erased: fn(Digest) -> Found) -> bool {
        let (ledger, key) = (Ledger::in_memory().unwrap(), Digest::of(b"id"));
        let (keys, store) = (|| Keys::of_redaction(key), ledger.store().unwrap());
        let redaction = Redaction {
            erased: erased(key).to_string(),
            key,
            why: "why".into(),
            entries: None,
        };
        let appended = ledger.append(|log| {
            kinds.iter().try_for_each(|kind| {
                log.entry(Arrival::Asserted, *kind, Body::new(keys(), Vec::new()))
            })?;
            let body = || Body::new(keys(), json::canonical(&redaction));
            (0..2).try_for_each(|_| log.entry(Arrival::Asserted, Kind::Redaction, body()))
        });
        let row = appended
            .and_then(|()| store.row(kinds.len() as u64 - 1))
            .unwrap()
            .unwrap();
        Walk::of(store)
            .redaction_of(&row, &row.read_leaf().unwrap())
            .unwrap()
            .is_some()
    }

    #[test]
    fn a_redaction_that_lists_no_entries_excuses_one_record_of_its_own_kind() {
        let (record, unknown) = (
            |key| Found::Record(EvidenceId(key)),
            |key| Found::Unknown(UnknownId(key)),
        );
        assert!(is_excused(&[Kind::Evidence], record) && is_excused(&[Kind::Unknown; 2], unknown));
        assert!(
            !is_excused(&[Kind::Evidence; 2], record)
                && !is_excused(&[Kind::Evidence], Found::Blob)
        );
        assert!(!is_excused(&[Kind::Action], record));
    }
}
