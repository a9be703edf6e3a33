//! Writes a build's entries, each with the measurement that it rests on.

use std::collections::{BTreeMap, BTreeSet};

use onus_core::entry::Arrival;
use onus_core::evidence::{Authority, Confidence, Evidence, Subject};
use onus_core::{Code, Error, EvidenceId, Result, text};
use onus_flow::Probe;
use onus_ledger::{Batch, Filter, Ledger};

use crate::entry::{Entry, EntryId, Measure};
use crate::probe::{EntryParameters, LayoutSource, MeasureParameters, Measuring, Naming};
use crate::table::{Build, Table};

/// Entries for one build, admitted together.
pub struct Writing<'a> {
    subject: &'a Subject,
    size: Option<u64>,
    known: Option<&'a Build>,
    batch: Batch,
    /// From this id on, the entries are numbered by this writing.
    first_new: Option<EntryId>,
    /// Where the layouts of this writing were read from.
    pub source: Option<LayoutSource>,
    pub written: Vec<(Entry, Measure)>,
}

impl<'a> Writing<'a> {
    pub fn new(table: &'a Table, subject: &'a Subject) -> Self {
        let known = table.build(subject.sha256());
        let size = known
            .and_then(|build| build.size)
            .or_else(|| Some(std::fs::metadata(&subject.local_path).ok()?.len()));
        Self {
            subject,
            size,
            known,
            batch: Batch::default(),
            first_new: None,
            source: None,
            written: Vec::new(),
        }
    }

    pub fn known(&self) -> Option<&'a Build> {
        self.known
    }

    /// With a measurement that onus has just made. Returns its id.
    pub fn measured(&mut self, entry: Entry, measure: Measure) -> EvidenceId {
        let measurement = Measuring::record(
            self.subject,
            &MeasureParameters {
                kind: entry.kind,
                file_size: self.size,
                source: self.source.clone(),
            },
            &measure,
        )
        .sealed();
        self.batch = std::mem::take(&mut self.batch).witnessed(measurement.clone());
        self.resting_on(entry, measure, &measurement);
        measurement.evidence_id
    }

    /// With a measurement that the ledger has.
    pub fn resting_on(&mut self, mut entry: Entry, measure: Measure, measurement: &Evidence) {
        let earlier = self.known.and_then(|build| build.rows.get(&entry.id));
        entry.revision = earlier.map_or(0, |row| row.entry.revision);
        if earlier.is_none_or(|row| {
            row.entry != entry || row.measurement.evidence_id != measurement.evidence_id
        }) {
            entry.revision += 1;
            let is_highest = self.first_new.is_some_and(|first| entry.id >= first);
            let draft = Naming::record(
                self.subject,
                &EntryParameters {
                    id: entry.id,
                    is_highest,
                },
                &entry,
            );
            let record = Evidence {
                confidence: Confidence::Inferred,
                authority: Authority::AnalystInference,
                ..draft
            }
            .resting_on(measurement)
            .sealed();
            self.batch = std::mem::take(&mut self.batch).asserted(record);
        }
        self.written.push((entry, measure));
    }

    pub fn also(&mut self, record: Evidence) {
        self.batch = std::mem::take(&mut self.batch).witnessed(record);
    }

    fn check_dependencies(&self) -> Result<()> {
        let mut edges: BTreeMap<_, _> = self
            .known
            .iter()
            .flat_map(|build| build.rows.values())
            .map(|row| &row.entry)
            .chain(self.written.iter().map(|(entry, _)| entry))
            .map(|entry| (entry.id, &entry.depends_on))
            .collect();
        if let Some((id, absent)) = edges.iter().find_map(|(id, needs)| {
            Some((id, needs.iter().find(|needed| !edges.contains_key(needed))?))
        }) {
            return Err(Error::refused(
                Code::NoSuchEntry,
                format!("{id} depends on {absent}, which this build does not have"),
            ));
        }
        // What is left once all that needs nothing has been taken away, again and again, is a cycle.
        loop {
            let free: BTreeSet<_> = edges
                .iter()
                .filter(|(_, needs)| needs.iter().all(|needed| !edges.contains_key(needed)))
                .map(|(&id, _)| id)
                .collect();
            edges.retain(|id, _| !free.contains(id));
            match (edges.is_empty(), free.is_empty()) {
                (true, _) => return Ok(()),
                (_, true) => {
                    return Err(Error::refused(
                        Code::DependencyCycle,
                        format!(
                            "these would depend on themselves: {}",
                            text::join(edges.keys().take(10), ", ")
                        ),
                    ));
                }
                _ => {}
            }
        }
    }

    /// Of two writings that number from the same id, the second fails.
    pub fn submit(mut self, ledger: &Ledger) -> Result<Vec<(Entry, Measure)>> {
        self.check_dependencies()?;
        if let Some(first) = self.first_new
            && self.written.iter().any(|(entry, _)| entry.id == first)
        {
            self.batch = self.batch.once_under(&format!("sig entries from {first}"));
        }
        ledger.submit(self.batch)?;
        Ok(self.written)
    }
}

/// Reads back only as far as the last entry that was numbered here, so that many builds do not slow one `sig add`.
fn highest_id(ledger: &Ledger) -> Result<EntryId> {
    #[derive(serde::Deserialize)]
    struct Named {
        parameters: EntryParameters,
    }
    let mut highest = EntryId(0);
    let filter = Filter {
        operation: Some(Naming::OPERATION.to_owned()),
        ..Filter::default()
    };
    ledger.each_entry(&filter, |entry| {
        let Some(Ok(Named { parameters })) = entry.body.as_ref().map(onus_core::json::from_value)
        else {
            return Ok(true);
        };
        highest = highest.max(parameters.id);
        Ok(!parameters.is_highest || entry.leaf.arrival == Arrival::Imported)
    })?;
    Ok(highest)
}

/// Writes entries that may need new ids, against the build's entries as they are then.
pub fn write_numbered(
    ledger: &Ledger,
    subject: &Subject,
    fill: impl Fn(&mut Writing<'_>, &mut dyn FnMut(&str) -> EntryId) -> Result<()>,
) -> Result<Vec<(Entry, Measure)>> {
    let mut first = EntryId(0);
    loop {
        // An id whose entry was redacted stays taken.
        first = EntryId(highest_id(ledger)?.max(first).0 + 1);
        let table = Table::read_of(ledger, Some(subject.sha256()))?;
        let mut writing = Writing {
            first_new: Some(first),
            ..Writing::new(&table, subject)
        };
        let live = writing.known.iter().flat_map(|build| build.live());
        let named: BTreeMap<_, _> = live
            .map(|row| (row.entry.name.as_str(), row.entry.id))
            .collect();
        let mut next = first.0;
        fill(&mut writing, &mut |name| {
            named.get(name).copied().unwrap_or_else(|| {
                next += 1;
                EntryId(next - 1)
            })
        })?;
        match writing.submit(ledger) {
            Err(error) if error.code == Code::IdempotencyConflict => {}
            other => return other,
        }
    }
}
