//! The entries of each build, as the ledger has them. An entry is an inferred record that rests on a measurement.

use std::collections::{BTreeMap, HashMap, HashSet};

use onus_core::entry::{Arrival, Held};
use onus_core::evidence::Subject;
use onus_core::{Code, Digest, Error, EvidenceId, Result, Verdict};
use onus_flow::{Observed, Probe};
use onus_ledger::Ledger;

use crate::entry::{Entry, EntryId, Measure, Verified, Witness};
use crate::probe::{Carrying, Exercising, Measuring, Naming, Verification, Vouching};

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
        named
            .parse()
            .ok()
            .and_then(|id| self.rows.get(&id))
            .or_else(|| self.live().find(|row| row.entry.name == named))
    }
}

pub struct Table {
    /// Every build that has entries, the most recently changed last.
    pub builds: Vec<Build>,
    /// The measurements that no entry rests on any more.
    pub replaced: Vec<Held>,
    pub unreadable: Vec<Verdict>,
}

/// The later verifications of each measurement.
fn verifications(
    ledger: &Ledger,
    target: Option<Digest>,
) -> Result<HashMap<EvidenceId, Vec<Verified>>> {
    let runs = Exercising::records(ledger, target)?
        .read
        .into_iter()
        .map(|run| (run.held, run.observation, Witness::Run));
    let words = Vouching::records(ledger, target)?
        .read
        .into_iter()
        .map(|word| (word.held, word.observation, Witness::Asserted));
    let mut verifications = HashMap::<_, Vec<_>>::new();
    for (
        held,
        Verification {
            mut verified,
            measurements,
        },
        by,
    ) in runs.chain(words)
    {
        if held.arrival == Arrival::Imported && !held.counts() {
            continue;
        }
        verified.by = if held.counts() { by } else { Witness::Asserted };
        for id in measurements {
            verifications.entry(id).or_default().push(verified.clone());
        }
    }
    Ok(verifications)
}

/// A carry makes its new build the current one. One from a bundle has no place in time, and so revives no build.
fn mark_superseded(builds: &mut BTreeMap<Digest, Build>, mut carries: Vec<Observed<Carrying>>) {
    carries.sort_by_key(|carry| !carry.held.came_in_bundle);
    for carry in carries {
        let new = carry.subject.sha256();
        if !carry.held.came_in_bundle
            && let Some(build) = builds.get_mut(&new)
        {
            build.superseded_by = None;
        }
        if let Some(build) = builds.get_mut(&carry.parameters.from) {
            build.superseded_by = Some(new);
        }
    }
}

impl Table {
    pub fn read(ledger: &Ledger) -> Result<Self> {
        Self::read_of(ledger, None)
    }

    /// With a target, only that build's records are read, which do not say whether it is superseded.
    pub fn read_of(ledger: &Ledger, target: Option<Digest>) -> Result<Self> {
        let measurements = Measuring::records(ledger, target)?;
        let entries = Naming::records(ledger, target)?;
        let verifications = verifications(ledger, target)?;
        let by_id: HashMap<_, _> = measurements
            .read
            .iter()
            .map(|measured| (measured.held.evidence_id, measured))
            .collect();
        let mut builds = BTreeMap::<Digest, Build>::new();
        for Observed {
            held,
            subject,
            observation: entry,
            ..
        } in entries.read
        {
            // An entry goes with its measurement, when that is redacted.
            let Some(measured) = held.evidence_links.first().and_then(|id| by_id.get(id)) else {
                continue;
            };
            if measured.held.target() != held.target() {
                continue;
            }
            let build = builds.entry(subject.sha256()).or_insert_with(|| Build {
                subject,
                size: None,
                rows: BTreeMap::new(),
                superseded_by: None,
                newest: 0,
            });
            build.newest = held.index;
            build.size = build.size.or(measured.parameters.file_size);
            if build
                .rows
                .get(&entry.id)
                .is_none_or(|known| known.entry.revision <= entry.revision)
            {
                let later = verifications
                    .get(&measured.held.evidence_id)
                    .into_iter()
                    .flatten();
                let last_verified = entry
                    .verified
                    .iter()
                    .chain(later)
                    .max_by_key(|verified| (verified.date, verified.by == Witness::Run))
                    .cloned();
                let row = Row {
                    entry,
                    measure: measured.observation.clone(),
                    measurement: measured.held.clone(),
                    last_verified,
                };
                build.rows.insert(row.entry.id, row);
            }
        }
        if target.is_none() {
            mark_superseded(&mut builds, Carrying::records(ledger, None)?.read);
        }
        let mut builds: Vec<_> = builds.into_values().collect();
        builds.sort_by_key(|build| build.newest);
        let in_use: HashSet<_> = builds
            .iter()
            .flat_map(|build| build.rows.values())
            .map(|row| row.measurement.evidence_id)
            .collect();
        let all = measurements.read.into_iter().map(|measured| measured.held);
        let replaced = all
            .filter(|held| !in_use.contains(&held.evidence_id))
            .collect();
        Ok(Self {
            builds,
            replaced,
            unreadable: [measurements.unreadable, entries.unreadable].concat(),
        })
    }

    pub fn build(&self, digest: Digest) -> Option<&Build> {
        self.builds.iter().find(|build| build.digest() == digest)
    }

    /// The entry whose measurement this is.
    pub fn measured_by(&self, id: EvidenceId) -> Option<(&Build, &Row)> {
        self.builds.iter().find_map(|build| {
            Some((
                build,
                build
                    .rows
                    .values()
                    .find(|row| row.measurement.evidence_id == id)?,
            ))
        })
    }

    /// The same entry in the build from which this one was carried.
    pub fn before(&self, build: &Build, id: EntryId) -> Option<(&Build, &Row)> {
        let earlier = self
            .builds
            .iter()
            .rev()
            .filter(|earlier| earlier.superseded_by == Some(build.digest()));
        earlier
            .filter_map(|earlier| Some((earlier, earlier.rows.get(&id)?)))
            .next()
    }

    /// The same entry in the build to which this one was carried.
    pub fn after(&self, build: &Build, id: EntryId) -> Option<(&Build, &Row)> {
        let later = self.build(build.superseded_by?)?;
        Some((later, later.rows.get(&id)?))
    }

    /// The one build that is asked for, or all that are not superseded.
    pub fn chosen(&self, target: Option<Digest>) -> Vec<&Build> {
        self.builds
            .iter()
            .filter(|build| {
                target.map_or(build.superseded_by.is_none(), |target| {
                    target == build.digest()
                })
            })
            .collect()
    }

    pub fn find(&self, named: &str, target: Option<Digest>) -> Result<(&Build, &Row)> {
        let mut found: Vec<_> = self
            .chosen(target)
            .into_iter()
            .filter_map(|build| Some((build, build.row(named)?)))
            .collect();
        if found.is_empty() && target.is_none() {
            // It may have been added to a build after that was superseded.
            found.extend(
                self.builds
                    .iter()
                    .filter_map(|build| Some((build, build.row(named)?))),
            );
        }
        match found[..] {
            [only] => Ok(only),
            [] => Err(
                Error::refused(Code::NoSuchEntry, format!("there is no entry {named}"))
                    .hint("list them with `onus sig status`"),
            ),
            _ => Err(Error::refused(
                Code::AmbiguousId,
                format!("several builds have an entry {named}"),
            )
            .hint("name one with --target")),
        }
    }
}
