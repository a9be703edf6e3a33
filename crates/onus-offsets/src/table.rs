//! The entries of each build, as the ledger has them. An entry is an inferred record that rests on a measurement.

use std::collections::{BTreeMap, BTreeSet};

use onus_core::entry::{Arrival, Held};
use onus_core::evidence::{Authority, Confidence, Evidence, Subject};
use onus_core::json::json;
use onus_core::probe::Probe;
use onus_core::{Code, Digest, Error, EvidenceId, Result, text};
use onus_ledger::{Batch, Ledger};
use serde::{Deserialize, Serialize};

use crate::entry::{Entry, EntryId, Measure, Verified, Witness};

pub const PROBE: Probe = Probe {
    id: "onus.sig",
    name: "onus sig",
    contracts: &[("scan", 1), ("measure", 1), ("entry", 1), ("carry", 1)],
    executes: false,
    limitations: &["The file's bytes were read; that shows nothing about a run."],
};

pub const RUNS: Probe = Probe {
    id: "onus.sig-verify",
    name: "onus sig verify",
    contracts: &[("verify", 1)],
    executes: true,
    limitations: &["The command itself says which entries it exercised."],
};

pub const MEASURE: &str = "sig_measure";
const ENTRY: &str = "sig_entry";
pub const VERIFY: &str = "sig_verify";
pub const CARRY: &str = "sig_carry";

/// The result of a `sig_verify` record. It names measurements, so it does not pass to another value under the same id.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Verification {
    pub verified: Verified,
    pub measurements: Vec<EvidenceId>,
}

#[derive(Debug, Clone)]
pub struct Row {
    pub entry: Entry,
    pub measure: Measure,
    pub measurement: Held,
    /// The newest of all its verifications.
    pub last_verified: Option<Verified>,
}

#[derive(Debug, Clone)]
pub struct Build {
    pub subject: Subject,
    pub size: Option<u64>,
    pub rows: BTreeMap<EntryId, Row>,
    /// The build to which its entries were carried.
    pub superseded_by: Option<Digest>,
    newest: u64,
}

impl Build {
    pub fn digest(&self) -> Digest {
        self.subject.sha256()
    }

    pub fn live(&self) -> impl Iterator<Item = &Row> {
        self.rows.values().filter(|row| row.entry.retired.is_none())
    }

    /// By id or by name.
    pub fn row(&self, named: &str) -> Option<&Row> {
        named.parse().ok().and_then(|id| self.rows.get(&id)).or_else(|| self.live().find(|row| row.entry.name == named))
    }
}

/// Every build that has entries, the most recently changed last.
pub struct Table(pub Vec<Build>);

impl Table {
    pub fn read(ledger: &Ledger) -> Result<Self> {
        let measurements: BTreeMap<_, _> =
            ledger.records_by(&PROBE, MEASURE, None)?.into_iter().map(|held| (held.evidence_id, held)).collect();
        let mut verifications = BTreeMap::<EvidenceId, Vec<Verified>>::new();
        for held in
            ledger.records(VERIFY, None)?.iter().filter(|held| held.arrival != Arrival::Imported || held.counts())
        {
            let Ok(Verification { mut verified, measurements }) = held.result_as() else { continue };
            verified.by = if held.counts() && RUNS.made(held) { Witness::Run } else { Witness::Asserted };
            measurements.into_iter().for_each(|id| verifications.entry(id).or_default().push(verified.clone()));
        }
        let mut builds = BTreeMap::<Digest, Build>::new();
        for held in ledger.records_by(&PROBE, ENTRY, None)? {
            let measurement = held
                .evidence_links
                .first()
                .and_then(|id| measurements.get(id))
                .filter(|measurement| measurement.target() == held.target());
            let (Some(subject), Some(measurement), Ok(entry)) = (&held.subject, measurement, held.result_as::<Entry>())
            else {
                continue;
            };
            let Ok(measure) = measurement.result_as() else { continue };
            let build = builds.entry(subject.sha256()).or_insert_with(|| Build {
                subject: subject.clone(),
                size: None,
                rows: BTreeMap::new(),
                superseded_by: None,
                newest: 0,
            });
            build.newest = held.index;
            build.size = build.size.or(measurement.parameters.get("file_size").and_then(|size| size.as_u64()));
            if build.rows.get(&entry.id).is_none_or(|known| known.entry.revision <= entry.revision) {
                let later = verifications.get(&measurement.evidence_id).into_iter().flatten();
                let last_verified = entry
                    .verified
                    .iter()
                    .chain(later)
                    .max_by_key(|verified| (verified.date, verified.by == Witness::Run))
                    .cloned();
                build.rows.insert(entry.id, Row { entry, measure, measurement: measurement.clone(), last_verified });
            }
        }
        for held in ledger.records_by(&PROBE, CARRY, None)? {
            let old = held.parameters.get("from").and_then(|digest| digest.as_str()?.parse().ok());
            held.target().and_then(|new| builds.get_mut(&new)).into_iter().for_each(|build| build.superseded_by = None);
            old.and_then(|old| builds.get_mut(&old)).into_iter().for_each(|build| build.superseded_by = held.target());
        }
        let mut builds: Vec<_> = builds.into_values().collect();
        builds.sort_by_key(|build| build.newest);
        Ok(Self(builds))
    }

    pub fn build(&self, digest: Digest) -> Option<&Build> {
        self.0.iter().find(|build| build.digest() == digest)
    }

    /// The one build that is asked for, or all that are not superseded.
    pub fn chosen(&self, target: Option<Digest>) -> Vec<&Build> {
        self.0
            .iter()
            .filter(|build| target.map_or(build.superseded_by.is_none(), |target| target == build.digest()))
            .collect()
    }

    pub fn find(&self, named: &str, target: Option<Digest>) -> Result<(&Build, &Row)> {
        let mut found: Vec<_> =
            self.chosen(target).into_iter().filter_map(|build| Some((build, build.row(named)?))).collect();
        if found.is_empty() && target.is_none() {
            // It may have been added to a build after that was superseded.
            found.extend(self.0.iter().filter_map(|build| Some((build, build.row(named)?))));
        }
        match found[..] {
            [only] => Ok(only),
            [] => Err(Error::refused(Code::NoSuchEntry, format!("there is no entry {named}"))
                .hint("list them with `onus sig status`")),
            _ => Err(Error::refused(Code::AmbiguousId, format!("several builds have an entry {named}"))
                .hint("name one with --target")),
        }
    }

    pub fn next_id(&self) -> EntryId {
        EntryId(self.0.iter().filter_map(|build| build.rows.keys().last()).map(|id| id.0).max().unwrap_or(0) + 1)
    }
}

/// Entries for one build, admitted together.
pub struct Writing<'a> {
    subject: &'a Subject,
    size: Option<u64>,
    known: Option<&'a Build>,
    batch: Batch,
    pub written: Vec<(Entry, Measure)>,
}

impl<'a> Writing<'a> {
    pub fn new(table: &'a Table, subject: &'a Subject) -> Self {
        let known = table.build(subject.sha256());
        let size =
            known.and_then(|build| build.size).or_else(|| Some(std::fs::metadata(&subject.local_path).ok()?.len()));
        Self { subject, size, known, batch: Batch::default(), written: Vec::new() }
    }

    pub fn known(&self) -> Option<&'a Build> {
        self.known
    }

    /// With a measurement that onus has just made. Returns its id.
    pub fn measured(&mut self, entry: Entry, measure: Measure) -> EvidenceId {
        let measurement = PROBE
            .record(Some(self.subject), MEASURE, &json!({"kind": entry.kind, "file_size": self.size}), &measure)
            .sealed();
        self.batch = std::mem::take(&mut self.batch).witnessed(measurement.clone());
        self.resting_on(entry, measure, &measurement);
        measurement.evidence_id
    }

    /// With a measurement that the ledger has.
    pub fn resting_on(&mut self, mut entry: Entry, measure: Measure, measurement: &Evidence) {
        let earlier = self.known.and_then(|build| build.rows.get(&entry.id));
        entry.revision = earlier.map_or(0, |row| row.entry.revision);
        if earlier.is_none_or(|row| row.entry != entry || row.measurement.evidence_id != measurement.evidence_id) {
            entry.revision += 1;
            let draft = PROBE.record(Some(self.subject), ENTRY, &json!({"id": entry.id}), &entry);
            let record = Evidence { confidence: Confidence::Inferred, authority: Authority::AnalystInference, ..draft }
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
        if let Some((id, absent)) =
            edges.iter().find_map(|(id, needs)| Some((id, needs.iter().find(|needed| !edges.contains_key(needed))?)))
        {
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
                        format!("these would depend on themselves: {}", text::join(edges.keys().take(10), ", ")),
                    ));
                }
                _ => {}
            }
        }
    }

    /// `first_new` is the id from which this writing numbered. Of two that took the same, the second fails and is repeated.
    pub fn submit(self, ledger: &Ledger, first_new: Option<EntryId>) -> Result<Vec<(Entry, Measure)>> {
        self.check_dependencies()?;
        let claimed = first_new.filter(|first| self.written.iter().any(|(entry, _)| entry.id == *first));
        ledger.submit(
            claimed.iter().fold(self.batch, |batch, first| batch.once_under(&format!("sig entries from {first}"))),
        )?;
        Ok(self.written)
    }
}

/// Writes entries that may need new ids, against the table as it is then.
pub fn write_numbered(
    ledger: &Ledger,
    subject: &Subject,
    fill: impl Fn(&mut Writing<'_>, &mut dyn FnMut(&str) -> EntryId) -> Result<()>,
) -> Result<Vec<(Entry, Measure)>> {
    let mut first = EntryId(0);
    loop {
        let table = Table::read(ledger)?;
        // An id whose entry was redacted stays taken.
        first = table.next_id().max(EntryId(first.0 + 1));
        let (mut writing, mut next) = (Writing::new(&table, subject), first.0);
        let named: BTreeMap<_, _> = writing
            .known
            .iter()
            .flat_map(|build| build.live())
            .map(|row| (row.entry.name.as_str(), row.entry.id))
            .collect();
        fill(&mut writing, &mut |name| {
            named.get(name).copied().unwrap_or_else(|| {
                next += 1;
                EntryId(next - 1)
            })
        })?;
        match writing.submit(ledger, Some(first)) {
            Err(error) if error.code == Code::IdempotencyConflict => {}
            other => return other,
        }
    }
}
