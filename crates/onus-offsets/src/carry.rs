//! Carries a build's entries to the next build. A doubtful match is a candidate with an open unknown, never an answer.

use onus_binary::Binary;
use onus_core::unknown::{RecommendedProbe, Unknown};
use onus_core::{Code, Error, Result, Rva, text};
use onus_flow::Probe;
use onus_ledger::Ledger;

use crate::carried::{Carried, Status};
use crate::entry::{Candidate, Entry, Kind, Measure, Rejected, Resolve, Signature, hex};
use crate::links::Links;
use crate::maker::{Maker, Wanted};
use crate::matching::{Answer, Matching, Program};
use crate::probe::{CarriedTo, CarryParameters, Carrying};
use crate::scan::{self, Scanned, Verdict};
use crate::table::{Build, Table};
use crate::writing::Writing;

const LISTED_INSTRUCTIONS: usize = 8;
/// Near misses cost a pass over the file for each signature.
const MOST_NEAR_SEARCHES: usize = 50;

struct Builds<'a> {
    links: [&'a Links<'a>; 2],
    makers: [Maker<'a>; 2],
    use_names: bool,
}

/// An entry in the new build, before any new signature is made.
struct Located {
    answer: Answer,
    /// The old signature, where it still leads to the answer alone.
    kept: Option<Signature>,
    broken: Option<Rejected>,
}

impl Builds<'_> {
    fn listing(&self, side: usize, rva: Option<Rva>) -> Vec<String> {
        let binary = self.links[side].binary;
        self.makers[side].listing(
            rva.into_iter()
                .filter(|&rva| binary.is_code(rva))
                .flat_map(|rva| binary.instructions(rva, binary.extent_from(rva).min(128)))
                .take(LISTED_INSTRUCTIONS),
        )
    }

    fn locate(
        &self,
        matching: &Matching<'_>,
        (entry, measure): &(Entry, Measure),
        scanned: Option<&Scanned>,
        among: usize,
    ) -> Located {
        let (maker, signature) = (
            &self.makers[1],
            measure
                .signature
                .as_ref()
                .filter(|_| measure.fault.is_none())
                .zip(scanned),
        );
        let mut answer = match (measure.rva.filter(|_| measure.fault.is_none()), entry.kind) {
            (None, _) => Answer::default(),
            (Some(rva), Kind::Global) => matching.global(rva, self.use_names),
            (Some(rva), Kind::Field) => matching.instruction(rva, true),
            (Some(rva), _) => matching.code(rva),
        };
        let Some((old, scanned)) = signature else {
            return Located {
                answer,
                kept: None,
                broken: None,
            };
        };
        let leads = |hit: Rva| maker.resolve(old.resolve, hit).map(|(rva, _)| rva);
        let by_signature = scanned.only_hit().and_then(leads);
        // Outside every function the signature is the only evidence that there can be.
        let is_loose = |side: usize, rva: Option<Rva>| {
            rva.is_some_and(|rva| self.links[side].binary.function_containing(rva).is_none())
        };
        if answer.found.is_none()
            && is_loose(0, old.hit)
            && is_loose(1, scanned.only_hit())
            && scanned.verdict(&old.pattern) == Verdict::Unique
            && old.verdict == Verdict::Unique
        {
            answer.found = by_signature.map(|rva| (rva, "its signature alone".to_owned()));
        }
        let found = answer.found.as_ref().map(|(rva, _)| *rva);
        if found.is_some() && found == by_signature {
            let kept = Signature {
                wildcards: old.wildcards.clone(),
                ..maker.describe(
                    old.pattern.clone(),
                    old.resolve,
                    scanned.only_hit(),
                    scanned,
                    among,
                )
            };
            return Located {
                answer,
                kept: Some(kept),
                broken: None,
            };
        }
        let hits = scanned
            .hits
            .iter()
            .take(5)
            .filter_map(|&hit| leads(hit))
            .filter(|&rva| {
                !matching.is_taken(rva) && answer.candidates.iter().all(|(known, _)| *known != rva)
            });
        answer.candidates.extend(
            hits.map(|rva| (rva, "the old signature leads here".to_owned()))
                .collect::<Vec<_>>(),
        );
        let why = match by_signature {
            Some(rva) if found.is_some() => {
                format!("in the new build it leads to the wrong place, {rva}")
            }
            Some(rva) => format!("in the new build it leads to {rva}, which nothing else confirms"),
            None => format!(
                "{} in the new build",
                text::count(scanned.count as usize, "hit")
            ),
        };
        Located {
            answer,
            kept: None,
            broken: Some(Rejected {
                what: old.pattern.to_string(),
                why,
            })
            .filter(|_| old.verdict != Verdict::Ambiguous),
        }
    }

    fn add_near_misses(&self, matching: &Matching<'_>, measure: &Measure, answer: &mut Answer) {
        let Some((signature, bytes)) = measure
            .signature
            .as_ref()
            .and_then(|signature| Some((signature, signature.pattern.bytes()?)))
        else {
            return;
        };
        let near = scan::nearest(
            self.makers[1].regions(),
            &bytes,
            bytes.iter().filter(|byte| byte.mask != 0).count() / 8,
        );
        let led = near.misses.iter().filter_map(|miss| {
            Some((
                self.makers[1].resolve(signature.resolve, miss.rva)?.0,
                format!(
                    "the old signature misses by {}",
                    text::count(miss.distance, "byte")
                ),
            ))
        });
        answer
            .candidates
            .extend(led.filter(|(rva, _)| !matching.is_taken(*rva)).take(3));
    }

    fn carry(
        &self,
        entries: &[(Entry, Measure)],
        progress: &dyn Fn(Step),
    ) -> Result<Vec<(Carried, Entry, Measure)>> {
        progress(Step::Scanning);
        let patterns: Vec<_> = entries
            .iter()
            .filter_map(|(_, measure)| Some(&measure.signature.as_ref()?.pattern))
            .collect();
        let mut scanned = scan::scan(self.makers[1].regions(), &patterns, 16)?.into_iter();
        let scanned: Vec<_> = entries
            .iter()
            .map(|(_, measure)| measure.signature.as_ref().and_then(|_| scanned.next()))
            .collect();
        let hint = |((_, measure), scanned): (&(Entry, Measure), &Option<Scanned>)| {
            let signature = measure.signature.as_ref().filter(|signature| {
                signature.hits == 1 && !matches!(signature.resolve, Resolve::Reference { .. })
            })?;
            signature.hit.zip(scanned.as_ref()?.only_hit())
        };
        progress(Step::Pairing);
        let [old, new] = self.links.map(|links| Program::new(links, self.use_names));
        let matching = Matching::new(
            &old,
            &new,
            &entries
                .iter()
                .zip(&scanned)
                .filter_map(hint)
                .collect::<Vec<_>>(),
        );
        progress(Step::Locating);
        let mut located: Vec<_> = entries
            .iter()
            .zip(&scanned)
            .map(|(one, scanned)| self.locate(&matching, one, scanned.as_ref(), entries.len()))
            .collect();
        let without_a_lead = entries.iter().zip(&mut located).filter(|(_, located)| {
            located.answer.found.is_none() && located.answer.candidates.is_empty()
        });
        without_a_lead
            .take(MOST_NEAR_SEARCHES)
            .for_each(|((_, measure), located)| {
                self.add_near_misses(&matching, measure, &mut located.answer)
            });

        let wanted = |((entry, _), located): (&(Entry, Measure), &Located)| {
            Some(Wanted {
                kind: entry.kind,
                rva: located.answer.found.as_ref()?.0,
                refused: entry.refused_patterns(),
            })
        };
        progress(Step::Signing);
        let mut made = self.makers[1]
            .make(
                &entries
                    .iter()
                    .zip(&located)
                    .filter_map(wanted)
                    .collect::<Vec<_>>(),
            )
            .into_iter();
        Ok(entries
            .iter()
            .zip(located)
            .map(|(old, located)| {
                self.conclude(
                    old,
                    located.answer.found.as_ref().and_then(|_| made.next()),
                    located,
                )
            })
            .collect())
    }

    fn conclude(
        &self,
        (entry, old): &(Entry, Measure),
        made: Option<Measure>,
        Located {
            answer,
            kept,
            broken,
        }: Located,
    ) -> (Carried, Entry, Measure) {
        let candidates: Vec<_> = answer
            .candidates
            .into_iter()
            .filter(|_| made.is_none())
            .map(|(rva, why)| Candidate { rva, why })
            .collect();
        let status = match (&made, &kept) {
            (None, _) if candidates.is_empty() => Status::Lost,
            (None, _) => Status::Ambiguous,
            (_, None) => Status::Rederived,
            (Some(made), _) if made.constant() == old.constant() => Status::Unchanged,
            _ => Status::Moved,
        };
        let evidence = match (&answer.found, &broken) {
            (Some((_, why)), _) => {
                format!(
                    "{}found by {why}",
                    if kept.is_some() {
                        "its signature holds; also "
                    } else {
                        ""
                    }
                )
            }
            (None, Some(broken)) => format!("no match is certain; its signature: {}", broken.why),
            (None, None) => old
                .fault
                .as_ref()
                .map_or("no match is certain".to_owned(), |fault| {
                    format!("it had no place in the old build: {fault}")
                }),
        };
        let measure = match made {
            Some(made) if kept.is_some() => Measure {
                signature: kept,
                tried: Vec::new(),
                ..made
            },
            Some(made) => made,
            None => Measure {
                fault: Some(format!("{status} in this build")),
                candidates: candidates.clone(),
                ..Measure::default()
            },
        };
        let shown = |measure: &Measure| {
            if entry.kind == Kind::Global {
                measure
                    .signature
                    .as_ref()
                    .and_then(|signature| signature.hit)
            } else {
                measure.rva
            }
        };
        let carried = Carried {
            id: entry.id,
            name: entry.name.clone(),
            kind: entry.kind,
            status,
            old_rva: old.rva,
            new_rva: measure.rva,
            old_value: old.value.map(hex),
            new_value: measure.value.map(hex),
            old_listing: self.listing(0, shown(old)),
            new_listing: self.listing(
                1,
                shown(&measure).or(candidates.first().map(|candidate| candidate.rva)),
            ),
            evidence,
            candidates,
        };
        let origin = Some(format!(
            "carried from {} ({status}): {}",
            self.links[0].binary.subject().sha256().short(),
            carried.evidence
        ));
        (
            carried,
            Entry {
                origin,
                rejected: entry.rejected.iter().cloned().chain(broken).collect(),
                ..entry.clone()
            },
            measure,
        )
    }
}

onus_core::words! {
    /// In their order.
    pub enum Step {
        Reading = "reading both builds",
        Scanning = "scanning for the old signatures",
        Pairing = "pairing functions",
        Locating = "locating entries",
        Signing = "making signatures",
        Recording = "recording",
    }
}

/// Without `use_names`, exported names are no evidence.
pub fn match_entries(
    old: &Binary,
    new: &Binary,
    entries: &[(Entry, Measure)],
    use_names: bool,
    progress: &dyn Fn(Step),
) -> Result<Vec<(Carried, Entry, Measure)>> {
    if old.architecture != new.architecture {
        return Err(Error::not_evaluable(
            Code::OtherArchitecture,
            format!(
                "the old build is for {}, and the new for {}",
                old.architecture, new.architecture
            ),
        ));
    }
    progress(Step::Reading);
    let (before, after) = (Links::new(old), Links::new(new));
    Builds {
        links: [&before, &after],
        makers: [Maker::new(&before)?, Maker::new(&after)?],
        use_names,
    }
    .carry(entries, progress)
}

pub(crate) fn carry_build(
    build: &Build,
    old: &Binary,
    new: &Binary,
    use_names: bool,
    progress: &dyn Fn(Step),
) -> Result<Vec<(Carried, Entry, Measure)>> {
    // Carrying reads bytes and runs nothing, so it passes on the old date.
    let entries = build.live().map(|row| {
        (
            Entry {
                verified: row.last_verified.clone(),
                ..row.entry.clone()
            },
            row.measure.clone(),
        )
    });
    let (layouts, entries): (Vec<_>, Vec<_>) =
        entries.partition(|(entry, _)| entry.kind == Kind::Layout);
    let mut results = match_entries(old, new, &entries, use_names, progress)?;
    results.extend(
        layouts
            .into_iter()
            .map(|(entry, measure)| crate::layouts::carry(new, entry, &measure)),
    );
    results.sort_by_key(|(carried, ..)| carried.id);
    Ok(results)
}

pub fn carry(
    ledger: &Ledger,
    old: &Binary,
    new: &Binary,
    use_names: bool,
    progress: &dyn Fn(Step),
) -> Result<Vec<Carried>> {
    let subject = new.subject();
    let old_table = Table::read_of(ledger, Some(old.subject().sha256()))?;
    let table = Table::read_of(ledger, Some(subject.sha256()))?;
    let none = || {
        Error::not_evaluable(
            Code::NoEntries,
            format!("the ledger has no entries for {}", old.path().display()),
        )
        .hint("make some with `onus sig add`")
    };
    let build = old_table
        .build(old.subject().sha256())
        .filter(|build| build.live().next().is_some())
        .ok_or_else(none)?;
    let results = carry_build(build, old, new, use_names, progress)?;
    progress(Step::Recording);
    if build.digest() == subject.sha256() {
        return Ok(results.into_iter().map(|(carried, ..)| carried).collect());
    }
    let (mut writing, mut all) = (Writing::new(&table, subject), Vec::new());
    for (carried, mut entry, measure) in results {
        // What the user has since settled in the new build stays.
        let settled = writing
            .known()
            .and_then(|known| known.rows.get(&entry.id))
            .filter(|row| row.measure.fault.is_none() || row.entry.retired.is_some());
        match settled {
            Some(row) if row.entry.name != entry.name => {
                return Err(Error::refused(
                    Code::IdTaken,
                    format!(
                        "{} is {} in the new build, and {} in the old",
                        entry.id, row.entry.name, entry.name
                    ),
                ));
            }
            Some(_) => {}
            None => {
                entry.depends_on.retain(|needed| {
                    build
                        .rows
                        .get(needed)
                        .is_some_and(|row| row.entry.retired.is_none())
                });
                writing.measured(entry, measure);
            }
        }
        all.push(carried);
    }
    let fates = all
        .iter()
        .map(|carried| CarriedTo(carried.id, carried.status, carried.new_rva))
        .collect();
    writing.also(
        Carrying::record(
            subject,
            &CarryParameters {
                from: build.digest(),
                ignores_names: !use_names,
            },
            &fates,
        )
        .sealed(),
    );
    for (entry, measure) in writing
        .submit(ledger)?
        .iter()
        .filter(|(_, measure)| measure.fault.is_some())
    {
        let guesses = text::join(
            measure
                .candidates
                .iter()
                .map(|candidate| format!(" Perhaps {}.", candidate.rva)),
            "",
        );
        let probe = format!(
            "Find it, then run: {} --at RVA.{guesses}",
            text::shell_command(["onus", "sig", "add", &subject.name, "--name", &entry.name])
        );
        ledger.track(
            Some(subject),
            Unknown {
                recommended_probes: vec![RecommendedProbe::new("sig add", &probe)],
                ..entry.question(subject.sha256())
            },
        )?;
    }
    Ok(all)
}
