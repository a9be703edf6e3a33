//! How a second party repeats each of this job's probes.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;

use onus_binary::Binary;
use onus_core::evidence::Subject;
use onus_core::text::{count, first_few, shell_command};
use onus_core::{Code, Error, Result, Rva};
use onus_flow::{Observed, Probe, Probes, Repeat, Repetition, Repetitions, World};

use crate::amend;
use crate::carry::carry_build;
use crate::entry::{Measure, Signature, hex};
use crate::layouts::{Confidence, Layout, Lookup, Reader};
use crate::links::Links;
use crate::maker::{MOST_COMPARISONS, Maker};
use crate::probe::{CarriedTo, Carrying, Exercising, Hits, LayoutSource, Measuring, Scanning};
use crate::scan::{self, Region, Scanned};
use crate::table::Table;
use crate::writing::Writing;

/// As for `sig verify` by default.
const TIME_FOR_A_TEST: Duration = Duration::from_secs(300);

pub fn probes() -> Probes<'static> {
    Probes::default()
        .with(Scanning)
        .with(Measuring)
        .with(Carrying)
        .with(Exercising)
}

fn open(subject: &Subject, world: &World<'_>) -> Result<Binary> {
    world.open_target(subject, |path| {
        let binary = Binary::open(path, subject.architecture)?;
        let subject = binary.subject().clone();
        Ok((binary, subject))
    })
}

impl Repeat for Scanning {
    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        let binary = open(&recorded[0].subject, world)?;
        let repeat = |Observed {
                          parameters,
                          observation,
                          ..
                      }: &Observed<Self>| {
            let regions = Region::of(&binary, &parameters.sections)?;
            let scanned = scan::scan(
                &regions,
                &parameters.patterns.iter().collect::<Vec<_>>(),
                scan::MOST_HITS,
            )?;
            let hits: Vec<_> = scanned.iter().map(Hits::of).collect();
            let id = world
                .ledger
                .witness(
                    Self::record(binary.subject(), parameters, &hits),
                    Vec::new(),
                )?
                .evidence_id;
            let difference = if hits == *observation {
                None
            } else {
                Some("the patterns have other hits now".to_owned())
            };
            Ok(Repetition {
                record: Some(id),
                difference,
            })
        };
        Ok(recorded.iter().map(repeat).collect())
    }
}

/// Measures a signature again. Only what is its author's own carries over: its pattern, and the notes on why it is so.
fn measure_signature(
    maker: &Maker<'_>,
    recorded: &Measure,
    signature: &Signature,
    scanned: &Scanned,
    references: &[Rva],
) -> Measure {
    let hit = signature
        .hit
        .filter(|hit| scanned.hits.contains(hit))
        .or(scanned.only_hit());
    // The distance is left out where it would take too long, as it was when the signature was one of very many.
    let among = if signature.distance.is_some() {
        1
    } else {
        MOST_COMPARISONS
    };
    let described = maker.describe(
        signature.pattern.clone(),
        signature.resolve,
        hit,
        scanned,
        among,
    );
    let mut measure = Measure {
        signature: Some(Signature {
            wildcards: signature.wildcards.clone(),
            ..described
        }),
        ..recorded.clone()
    };
    match hit.and_then(|hit| Some((hit, maker.resolve(signature.resolve, hit)?))) {
        Some((hit, (rva, value))) if (Some(rva), value) == (recorded.rva, recorded.value) => {
            // An entry that was made has anchors around itself, and one that was adopted around its signature.
            let mut ways = [(rva, references), (hit, references), (hit, &[][..])]
                .into_iter()
                .map(|(around, references)| maker.anchors(around, references));
            measure.anchors = ways
                .find(|anchors| *anchors == recorded.anchors)
                .unwrap_or_else(|| maker.anchors(rva, references));
        }
        Some((_, (rva, value))) => {
            measure.fault = Some(format!(
                "its signature leads to {}, and not to what is stated",
                value.map_or(rva.to_string(), hex)
            ));
        }
        None => {
            measure.fault = Some(format!(
                "its signature has {}, and does not lead to it",
                count(scanned.count as usize, "hit")
            ))
        }
    }
    measure
}

/// The layout as the second party's own files have it: the source that the record names, or the binary.
fn read_layout(
    name: &str,
    source: Option<&LayoutSource>,
    binary: &Binary,
    world: &World<'_>,
) -> Result<Layout> {
    let mut reader = Reader {
        sandbox: world.sandbox,
        slice: binary.subject().architecture,
        ..Reader::default()
    };
    let mut path = binary.path().to_owned();
    if let Some(source) = source {
        let named = world
            .targets
            .iter()
            .find(|target| target.file_name() == Path::new(&source.path).file_name())
            .cloned();
        let missing = || {
            Error::not_evaluable(
                Code::TargetMissing,
                format!(
                    "it was read from {}, which the project does not have",
                    source.path
                ),
            )
            .hint("name the project with --repo DIR, or the file with --target FILE")
        };
        path = named
            .or_else(|| world.in_project(&source.path))
            .ok_or_else(missing)?;
        reader.include = source
            .include
            .iter()
            .filter_map(|folder| world.in_project(folder))
            .collect();
        reader.define.clone_from(&source.define);
    }
    let read = reader.read(&path, &[name])?;
    read.check_is_of(binary)?;
    read.layout(name)
}

/// Every field that is said to be more than a guess must be where the source has it.
fn measure_layout(recorded: &Measure, layout: &Layout, truth: &Layout) -> Result<Measure> {
    let mut measure = recorded.clone();
    for field in layout
        .fields
        .iter()
        .filter(|field| field.confidence != Confidence::Low)
    {
        match truth.look_up(&field.name) {
            Lookup::Found(real) if real.bits() == field.bits() => {}
            Lookup::NotRead(unread) => {
                return Err(Error::not_evaluable(
                    Code::NotRead,
                    format!("{} was not read ({unread})", field.name),
                ));
            }
            Lookup::Found(real) => {
                measure.fault = Some(format!(
                    "{} is at {}, and not at {}",
                    field.name,
                    real.place(),
                    field.place()
                ))
            }
            Lookup::Absent => {
                measure.fault = Some(format!("{} has no member {}", truth.name, field.name))
            }
        }
    }
    if layout.size.is_some() && layout.size != truth.size {
        measure
            .fault
            .get_or_insert_with(|| format!("{} has another size", truth.name));
    }
    Ok(measure)
}

impl Repeat for Measuring {
    fn is_repeatable(
        Observed {
            observation: measure,
            ..
        }: &Observed<Self>,
    ) -> bool {
        let states_a_field = |layout: &Layout| {
            layout
                .fields
                .iter()
                .any(|field| field.confidence != Confidence::Low)
        };
        measure.fault.is_none()
            && (measure.signature.is_some() || measure.layout.as_ref().is_some_and(states_a_field))
    }

    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        let binary = open(&recorded[0].subject, world)?;
        let links = Links::new(&binary);
        let maker = Maker::new(&links)?;
        let patterns: Vec<_> = recorded
            .iter()
            .filter_map(|measured| Some(&measured.observation.signature.as_ref()?.pattern))
            .collect();
        let mut scanned = scan::scan(maker.regions(), &patterns, scan::MOST_HITS)?.into_iter();
        let references = maker.references(
            recorded
                .iter()
                .filter_map(|measured| measured.observation.rva),
        );

        let table = Table::read_of(world.ledger, Some(binary.subject().sha256()))?;
        let mut writing = Writing::new(&table, binary.subject());
        let rows = writing
            .known()
            .into_iter()
            .flat_map(|build| build.rows.values());
        let mut resting = HashMap::<_, Vec<_>>::new();
        rows.for_each(|row| {
            resting
                .entry(row.measurement.evidence_id)
                .or_default()
                .push(row)
        });
        let mut repetitions = Vec::new();
        for Observed {
            held,
            parameters,
            observation: then,
            ..
        } in recorded
        {
            let now = match (&then.signature, &then.layout) {
                (Some(signature), _) => {
                    let references = then
                        .rva
                        .and_then(|rva| references.get(&rva))
                        .map_or(&[][..], Vec::as_slice);
                    Ok(measure_signature(
                        &maker,
                        then,
                        signature,
                        &scanned.next().unwrap_or_default(),
                        references,
                    ))
                }
                (None, Some(layout)) => {
                    read_layout(&layout.name, parameters.source.as_ref(), &binary, world)
                        .and_then(|truth| measure_layout(then, layout, &truth))
                }
                (None, None) => Err(Error::not_evaluable(
                    Code::NotReplayable,
                    "it has no signature and no layout",
                )),
            };
            repetitions.push(now.map(|now| {
                let record = Self::record(binary.subject(), parameters, &now).sealed();
                writing.also(record.clone());
                // Where the record comes out as another, its entries move to the one that was witnessed.
                for row in resting.get(&held.evidence_id).into_iter().flatten() {
                    writing.resting_on(row.entry.clone(), now.clone(), &record);
                }
                let id = record.evidence_id;
                let uniqueness = |measure: &Measure| {
                    measure
                        .signature
                        .as_ref()
                        .map(|signature| (signature.verdict, signature.hits))
                };
                let other_hits = if uniqueness(then) == uniqueness(&now) {
                    None
                } else {
                    now.signature.as_ref().map(Signature::uniqueness)
                };
                Repetition {
                    record: Some(id),
                    difference: now
                        .fault
                        .or(other_hits.map(|now| format!("its signature is now {now}"))),
                }
            }));
        }
        writing.submit(world.ledger)?;
        Ok(repetitions)
    }
}

impl Repeat for Carrying {
    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        let new = open(&recorded[0].subject, world)?;
        let repeat = |Observed {
                          held,
                          parameters,
                          observation: then,
                          ..
                      }: &Observed<Self>| {
            let table = Table::read_of(world.ledger, Some(parameters.from))?;
            let no_entries = || {
                Error::not_evaluable(Code::NoEntries, "the ledger lacks the old build's entries")
                    .hint("import them too")
            };
            let mut build = table.build(parameters.from).ok_or_else(no_entries)?.clone();
            let carried: BTreeSet<_> = then.iter().map(|fate| fate.0).collect();
            build.rows.retain(|id, _| carried.contains(id));
            // They were live when they were carried.
            build
                .rows
                .values_mut()
                .for_each(|row| row.entry.retired = None);
            let results = carry_build(
                &build,
                &open(&build.subject, world)?,
                &new,
                !parameters.ignores_names,
                &|_| {},
            )?;
            let now: Vec<_> = results
                .iter()
                .map(|(carried, ..)| CarriedTo(carried.id, carried.status, carried.new_rva))
                .collect();
            let by_id: HashMap<_, _> = now.iter().map(|fate| (fate.0, fate)).collect();
            let is_same = |then: &CarriedTo| {
                by_id.get(&then.0).is_some_and(|now| {
                    now.1 == then.1 && then.2.is_none_or(|rva| now.2 == Some(rva))
                })
            };
            let changed: Vec<_> = then
                .iter()
                .filter(|fate| !is_same(fate))
                .map(|fate| fate.0)
                .collect();
            if !changed.is_empty() {
                return Ok(Repetition {
                    record: None,
                    difference: Some(format!(
                        "these are carried otherwise now: {}",
                        first_few(changed, 8)
                    )),
                });
            }
            // The order of carries says which build is current, so an old one must not come last for having been repeated.
            let again = Self::record(new.subject(), parameters, &now).sealed();
            if held.counts() || again.evidence_id != held.evidence_id {
                return Ok(Repetition {
                    record: None,
                    difference: None,
                });
            }
            Ok(Repetition::same(
                world.ledger.witness(again, Vec::new())?.evidence_id,
            ))
        };
        Ok(recorded.iter().map(repeat).collect())
    }
}

impl Repeat for Exercising {
    /// One run leaves a record for each entry that it names, and is repeated once for all of them.
    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        let target = Some(recorded[0].subject.sha256());
        let table = Table::read_of(world.ledger, target)?;
        let mut runs = HashMap::new();
        let mut repetitions = Vec::new();
        for Observed {
            parameters,
            observation,
            ..
        } in recorded
        {
            let run = runs.entry(&parameters.command).or_insert_with(|| {
                world.check_consent(&shell_command(&parameters.command))?;
                let folder = std::path::absolute(world.project)?;
                amend::exercise(
                    world.ledger,
                    world.sandbox,
                    &folder,
                    &parameters.command,
                    target,
                    TIME_FOR_A_TEST,
                    world.today,
                )
            });
            let rows = table.builds.iter().flat_map(|build| build.rows.values());
            let mut entries = rows.filter(|row| {
                observation
                    .measurements
                    .contains(&row.measurement.evidence_id)
            });
            repetitions.push(match (run, entries.next()) {
                (Err(error), _) => Err(error.clone()),
                (_, None) => Err(Error::not_evaluable(
                    Code::NoSuchEntry,
                    "no entry rests on what it verified any more",
                )),
                (Ok(run), Some(row)) if run.verified.contains(&row.entry.id) => Ok(Repetition {
                    record: None,
                    difference: None,
                }),
                (Ok(run), Some(row)) => {
                    let difference = format!(
                        "the command ended with {}, and did not verify {}",
                        run.end, row.entry.id
                    );
                    Ok(Repetition {
                        record: None,
                        difference: Some(difference),
                    })
                }
            });
        }
        Ok(repetitions)
    }
}
