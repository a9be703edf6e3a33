//! What each job says of the records that a report cites.

use std::collections::{BTreeSet, HashMap};

use jiff::civil::Date;
use onus_core::cite::{self, Citations, Cited, Shows};
use onus_core::entry::Arrival;
use onus_core::{Code, Error, ErrorKind, EvidenceId, Outcome, Result};
use onus_flow::{JobName, Scope};
use onus_ledger::{Found, Ledger, Standing};

use crate::verdicts::Verdicts;

/// Holds each sentence of a report in Markdown against the records that it cites.
pub fn check(ledger: &Ledger, report: &str, today: Date) -> Result<cite::Checked> {
    let judged = Judged::of(Verdicts::of_ledger(
        ledger,
        Scope {
            target: None,
            with_superseded: true,
        },
        today,
    )?);
    let mut citations = Citations::new();
    for id in cite::ids_in(report)
        .map(|(_, id)| id)
        .collect::<BTreeSet<_>>()
    {
        let found = match judged.of_id(ledger, id) {
            Err(error) if error.kind == ErrorKind::Refused || error.code == Code::NoSuchId => {
                Err(error.message)
            }
            other => Ok(other?),
        };
        citations.insert(id.to_owned(), found);
    }
    Ok(cite::check(report, &citations))
}

/// The verdicts that records belong to.
#[derive(Default)]
struct Judged {
    outcomes: HashMap<EvidenceId, Outcome>,
    observed: HashMap<EvidenceId, String>,
    /// The predictions and runs of claims that are `tested`.
    tested: BTreeSet<EvidenceId>,
    /// A prediction shows what the runs behind its verdict show, with their limitations.
    runs: HashMap<EvidenceId, (Vec<EvidenceId>, Vec<String>)>,
}

impl Judged {
    fn of(verdicts: Verdicts) -> Self {
        let mut judged = Self::default();
        for (job, mut verdict) in verdicts.all {
            // An earlier claim or build is still what it was. A run or a finding that was answered anew no longer stands.
            if !verdict.is_current && matches!(job, JobName::Lab | JobName::Audit) {
                verdict.outcome = verdict.outcome.max(Outcome::NotEvaluable);
            }
            if let Some(id) = verdict.record {
                let worst = judged.outcomes.entry(id).or_insert(verdict.outcome);
                *worst = verdict.outcome.max(*worst);
            }
        }
        for claim in verdicts
            .behaviour
            .claims
            .into_iter()
            .chain(verdicts.behaviour.superseded)
        {
            let runs = claim.runs();
            let outcome = claim.ruling.status.outcome();
            if claim.ruling.tested {
                judged
                    .tested
                    .extend(runs.iter().chain([&claim.prediction.id]));
            }
            for &run in &runs {
                // A run that supports a claim that passed stays a true observation, whatever else it contradicts.
                let known = judged.outcomes.entry(run).or_insert(outcome);
                *known = if outcome.min(*known) == Outcome::Held {
                    Outcome::Held
                } else {
                    outcome.max(*known)
                };
            }
            judged.observed.extend(
                claim
                    .ruling
                    .counterexample
                    .map(|found| (found.evidence, found.observed)),
            );
            judged
                .runs
                .insert(claim.prediction.id, (runs, claim.ruling.limitations));
        }
        judged
    }

    fn of_record(&self, ledger: &Ledger, id: EvidenceId) -> Result<Cited> {
        let held = ledger.find_record(&id.to_string())?;
        let mut cited = Cited {
            shows: Shows::of(&held),
            verdict: self.outcomes.get(&id).copied().unwrap_or(Outcome::Held),
            is_tested: self.tested.contains(&id),
            observed: self.observed.get(&id).cloned(),
            limitations: held.record.limitations,
        };
        if let Some((runs, limitations)) = self.runs.get(&id) {
            cited.shows = if runs.is_empty() {
                Shows::Nothing
            } else {
                Shows::Run
            };
            cited.limitations.clone_from(limitations);
        }
        Ok(cited)
    }

    fn of_id(&self, ledger: &Ledger, written: &str) -> Result<Cited> {
        let plain = |shows, verdict| Cited {
            is_tested: false,
            shows,
            verdict,
            observed: None,
            limitations: Vec::new(),
        };
        match ledger.find(written)? {
            Found::Record(id) => self.of_record(ledger, id),
            Found::Unknown(id) => {
                let tracked = ledger
                    .tracked(id)?
                    .ok_or_else(|| Error::refused(Code::Redacted, "it was redacted"))?;
                let is_verified = tracked.standing == Standing::Verified;
                let mut all = plain(
                    Shows::Nothing,
                    if is_verified {
                        Outcome::Held
                    } else {
                        Outcome::NotEvaluable
                    },
                );
                let answers = tracked
                    .current
                    .resolution
                    .iter()
                    .flat_map(|resolution| &resolution.evidence_ids);
                for &id in answers
                    .filter(|_| is_verified)
                    .chain(&tracked.current.contradicting_evidence_ids)
                {
                    let one = self.of_record(ledger, id)?;
                    (all.shows, all.verdict) =
                        (all.shows.max(one.shows), all.verdict.max(one.verdict));
                    all.limitations.extend(one.limitations);
                }
                Ok(all)
            }
            other => {
                let entry = ledger.find_entry(&other.to_string())?;
                let is_witnessed = entry.body.is_some() && entry.leaf.arrival == Arrival::Witnessed;
                Ok(plain(
                    if is_witnessed {
                        Shows::Run
                    } else {
                        Shows::Nothing
                    },
                    Outcome::Held,
                ))
            }
        }
    }
}
