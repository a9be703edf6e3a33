//! What each job says of the records that a report cites.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};

use jiff::civil::Date;
use onus_behaviour::view::ClaimView;
use onus_core::cite::{self, Citations, Cited, Facts, Shows};
use onus_core::entry::Arrival;
use onus_core::entry::Held;
use onus_core::{Code, Error, ErrorKind, EvidenceId, Outcome, Result};
use onus_flow::Probe;
use onus_flow::{JobName, Scope};
use onus_ledger::{Found, Ledger, Standing};
use onus_offsets::probe::{Measuring, Naming};
use onus_offsets::table::Table;

use crate::verdicts::Verdicts;

/// What the ledger knows of each id in a report.
pub fn citations(ledger: &Ledger, report: &str, today: Date) -> Result<Citations> {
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
    Ok(citations)
}

/// The parameters of any record that is about one function.
#[derive(serde::Deserialize)]
struct Placed {
    #[serde(flatten)]
    place: onus_behaviour::Place,
}

/// The verdicts that records belong to.
#[derive(Default)]
struct Judged {
    claims: Vec<ClaimView>,
    /// It is read when the first entry is cited.
    entries: OnceCell<Table>,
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
                    .clone()
                    .map(|found| (found.evidence, found.observed)),
            );
            judged.runs.insert(
                claim.prediction.id,
                (runs, claim.ruling.limitations.clone()),
            );
            judged.claims.push(claim);
        }
        judged
    }

    fn of_entry(&self, ledger: &Ledger, held: &Held) -> Result<Option<Facts>> {
        let measurement = match held.evidence_links.first() {
            Some(link) if Naming::made(held) => *link,
            _ if Measuring::made(held) => held.evidence_id,
            _ => return Ok(None),
        };
        let table = match self.entries.get() {
            Some(table) => table,
            None => {
                let table = Table::read(ledger)?;
                self.entries.get_or_init(|| table)
            }
        };
        Ok(table
            .measured_by(measurement)
            .map(|(build, row)| onus_offsets::facts::of_entry(table, build, row)))
    }

    fn facts(&self, ledger: &Ledger, held: &Held) -> Result<Vec<Facts>> {
        let id = held.evidence_id;
        let mut all: Vec<_> = onus_behaviour::facts::of_run(ledger, held)?
            .into_iter()
            .collect();
        for claim in self
            .claims
            .iter()
            .filter(|claim| claim.prediction.id == id || claim.runs().contains(&id))
        {
            // One call is one input, whatever the claim that it supports covers.
            if all.is_empty()
                || claim.ruling.contradicting.contains(&id)
                || !onus_behaviour::probe::call::Call::made(held)
            {
                all.push(onus_behaviour::facts::of_claim(ledger, claim)?);
            }
        }
        if let Some(mut entry) = self.of_entry(ledger, held)? {
            let binary = held
                .subject
                .as_ref()
                .and_then(onus_behaviour::facts::binary_of);
            for names in &mut entry.names {
                names.others.extend(
                    binary
                        .iter()
                        .flat_map(|binary| binary.symbols())
                        .map(|symbol| symbol.name.to_lowercase()),
                );
            }
            all.push(entry);
        }
        if onus_offsets::probe::Carrying::made(held) {
            // It has the places of all its entries, so it would lend each one the numbers of the others.
            let mut carry = Facts::saying(
                "a carry as a whole; for one entry, cite the id that `onus sig status` shows",
            );
            carry.add(
                cite::Role::Other,
                held.normalized_result.as_array().map_or(0, Vec::len),
            );
            all.push(carry);
        }
        all.extend(onus_lab::facts::of(ledger, held));
        all.extend(onus_audit::cited::facts_of(held));
        if all.is_empty() {
            let result = ledger.result_of(held).unwrap_or_default();
            let mut facts = Facts::saying(format!(
                "{}: {}",
                held.operation,
                onus_core::text::clip(&result.to_string(), 200)
            ));
            facts.read_json(&result, &[]);
            facts.read_json(&held.parameters.clone().into(), &["timeout_ms", "setup"]);
            let place = onus_core::json::from_value::<Placed>(&held.parameters.clone().into());
            if let (Some(subject), Ok(Placed { place })) = (&held.subject, place) {
                let (own, others) = onus_behaviour::facts::names_at(ledger, subject, &place)?;
                facts.add_names(own, others);
            }
            all.push(facts);
        }
        for (facts, subject) in all.iter_mut().zip(held.subject.iter().cycle()) {
            facts.words(&format!("{} {}", subject.local_path, subject.sha256()));
            facts.words(&subject.name);
        }
        Ok(all)
    }

    fn of_record(&self, ledger: &Ledger, id: EvidenceId) -> Result<Cited> {
        let held = ledger.find_record(&id.to_string())?;
        let mut cited = Cited {
            shows: Shows::of(&held),
            facts: self.facts(ledger, &held)?,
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
            facts: Vec::new(),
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
                    all.facts.extend(one.facts);
                }
                if !is_verified {
                    // To say that a question is open, a sentence may repeat it.
                    let mut question =
                        Facts::saying(format!("{}: {}", tracked.state(), tracked.current.question));
                    question.read(&tracked.current.question);
                    all.facts.push(question);
                    for claim in self.claims.iter().filter(|claim| {
                        claim
                            .unknown
                            .as_ref()
                            .is_some_and(|unknown| unknown.id == id)
                    }) {
                        all.facts
                            .push(onus_behaviour::facts::of_claim(ledger, claim)?);
                    }
                }
                Ok(all)
            }
            other => {
                let entry = ledger.find_entry(&other.to_string())?;
                let is_witnessed = entry.body.is_some() && entry.leaf.arrival == Arrival::Witnessed;
                let shows = if is_witnessed {
                    Shows::Run
                } else {
                    Shows::Nothing
                };
                Ok(Cited {
                    facts: vec![onus_attribution::facts::of(ledger, &entry)?],
                    ..plain(shows, Outcome::Held)
                })
            }
        }
    }
}
