//! What each job says of the records that a report cites.

use std::collections::HashMap;

use onus_behaviour::report::claims_of;
use onus_core::cite::{Cited, Shows};
use onus_core::entry::Arrival;
use onus_core::{Code, Error, EvidenceId, Outcome, Result};
use onus_ledger::{Found, Ledger, Standing};

/// The verdicts that records belong to.
#[derive(Default)]
pub struct Verdicts {
    outcomes: HashMap<EvidenceId, Outcome>,
    observed: HashMap<EvidenceId, String>,
    /// A prediction shows what the runs behind its verdict show, with their limitations.
    runs: HashMap<EvidenceId, (Vec<EvidenceId>, Vec<String>)>,
}

impl Verdicts {
    pub fn of(ledger: &Ledger) -> Result<Self> {
        let (mut all, (current, superseded)) = (Self::default(), claims_of(ledger, None)?);
        for claim in current.into_iter().chain(superseded) {
            let verdict = claim.verdict;
            let runs: Vec<_> = [verdict.contradicting, verdict.supporting, verdict.blocking].concat();
            runs.iter().chain([&claim.prediction.id]).for_each(|id| all.note(*id, verdict.status.outcome()));
            all.observed.extend(verdict.counterexample.map(|found| (found.evidence, found.observed)));
            all.runs.insert(claim.prediction.id, (runs, verdict.limitations));
        }
        let table = onus_offsets::table::Table::read(ledger)?;
        for judged in onus_offsets::status::judge(&table.0.iter().collect::<Vec<_>>(), crate::context::today()) {
            all.note(judged.row.measurement.evidence_id, judged.status.outcome());
        }
        Ok(all)
    }

    /// A run that supports a claim that passed stays a true observation, whatever else it contradicts.
    fn note(&mut self, id: EvidenceId, outcome: Outcome) {
        let known = self.outcomes.entry(id).or_insert(outcome);
        *known = if outcome.min(*known) == Outcome::Held { Outcome::Held } else { outcome.max(*known) };
    }

    fn of_record(&self, ledger: &Ledger, id: EvidenceId) -> Result<Cited> {
        let held = ledger.find_record(&id.to_string())?;
        let is_replaced = held.operation == onus_offsets::table::MEASURE;
        let verdict = self.outcomes.get(&id).copied().or(is_replaced.then_some(Outcome::NotEvaluable));
        let verdict = verdict.or(onus_lab::records::outcome_of(&held)).or(onus_audit::records::outcome_of(&held));
        let mut cited = Cited {
            shows: Shows::of(&held),
            verdict: verdict.unwrap_or(Outcome::Held),
            observed: self.observed.get(&id).cloned(),
            limitations: held.record.limitations,
        };
        if let Some((runs, limitations)) = self.runs.get(&id) {
            cited.shows = if runs.is_empty() { Shows::Nothing } else { Shows::Run };
            cited.limitations.clone_from(limitations);
        }
        Ok(cited)
    }

    pub fn of_id(&self, ledger: &Ledger, written: &str) -> Result<Cited> {
        let plain = |shows, verdict| Cited { shows, verdict, observed: None, limitations: Vec::new() };
        match ledger.find(written)? {
            Found::Record(id) => self.of_record(ledger, id),
            Found::Unknown(id) => {
                let tracked = ledger.tracked(id)?.ok_or_else(|| Error::refused(Code::Redacted, "it was redacted"))?;
                let is_verified = tracked.standing == Standing::Verified;
                let mut all = plain(Shows::Nothing, if is_verified { Outcome::Held } else { Outcome::NotEvaluable });
                let answers = tracked.current.resolution.iter().flat_map(|resolution| &resolution.evidence_ids);
                for &id in answers.filter(|_| is_verified).chain(&tracked.current.contradicting_evidence_ids) {
                    let one = self.of_record(ledger, id)?;
                    (all.shows, all.verdict) = (all.shows.max(one.shows), all.verdict.max(one.verdict));
                    all.limitations.extend(one.limitations);
                }
                Ok(all)
            }
            other => {
                let entry = ledger.find_entry(&other.to_string())?;
                let is_witnessed = entry.body.is_some() && entry.leaf.arrival == Arrival::Witnessed;
                Ok(plain(if is_witnessed { Shows::Run } else { Shows::Nothing }, Outcome::Held))
            }
        }
    }
}
