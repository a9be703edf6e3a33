//! This job's part of the report: each claim, judged from its runs.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use jiff::civil::Date;
use onus_core::completion::ClaimId;
use onus_core::entry::Arrival;
use onus_core::evidence::Confidence;
use onus_core::{Code, Digest, Error, EvidenceId, Result, Verdict};
use onus_flow::{Job, JobName, Judgement, Probe, Scope};
use onus_ledger::{Ledger, Selection, Tracked};

use crate::claim::{Claim, Predict};
use crate::judge::judge;
use crate::probe::gather::{Gathered, Runs};
use crate::view::{BehaviourView, ClaimView};

pub struct Behaviour;

/// A claim, with all that bears on it.
pub(crate) struct Stated {
    claim: Claim,
    is_current: bool,
    gathered: Gathered,
    tracked: Option<Tracked>,
    derived: Vec<EvidenceId>,
}

pub struct Claims {
    stated: Vec<Stated>,
    unreadable: Vec<Verdict>,
}

pub(crate) struct StatedClaims {
    /// Oldest first.
    pub claims: Vec<(Claim, Arrival)>,
    /// A verdict for each prediction that cannot be read.
    unreadable: Vec<Verdict>,
}

pub(crate) fn stated_claims(ledger: &Ledger, target: Option<Digest>) -> Result<StatedClaims> {
    let mut claims = Vec::new();
    let mut unreadable = Vec::new();
    for held in Predict::held(ledger, target)? {
        let id = held.evidence_id;
        match Claim::of_record(held.record) {
            Ok(claim) => claims.push((claim, held.arrival)),
            Err(error) => unreadable.push(Predict::unreadable(id, error)),
        }
    }
    Ok(StatedClaims { claims, unreadable })
}

pub(crate) fn derived_records(ledger: &Ledger, claim: &Claim) -> Result<Vec<EvidenceId>> {
    let mut derived = Vec::new();
    for &link in &claim.record.evidence_links {
        if ledger
            .record(link)?
            .is_some_and(|held| held.confidence == Confidence::Derived)
        {
            derived.push(link);
        }
    }
    Ok(derived)
}

impl Claims {
    /// `is_wanted` also gets whether the claim is current.
    pub(crate) fn read(
        ledger: &Ledger,
        target: Option<Digest>,
        is_wanted: impl Fn(&Claim, bool) -> bool,
    ) -> Result<Self> {
        let StatedClaims { claims, unreadable } = stated_claims(ledger, target)?;
        // A bundle keeps no order, so an imported claim supersedes none.
        let own = claims
            .iter()
            .filter(|(_, arrival)| *arrival != Arrival::Imported);
        let latest: HashMap<_, _> = own
            .map(|(claim, _)| (claim.identity(), (claim.record.evidence_id, claim.digest)))
            .collect();
        let mut runs = HashMap::new();
        let mut stated = Vec::new();
        for (claim, _) in claims {
            let (is_current, is_only_reworded) = match latest.get(&claim.identity()) {
                Some((id, digest)) if *id != claim.record.evidence_id => {
                    (false, *digest == claim.digest)
                }
                _ => (true, false),
            };
            if is_only_reworded || !is_wanted(&claim, is_current) {
                continue;
            }
            let runs = match runs.entry(claim.subject.sha256()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => slot.insert(Runs::of_subject(ledger, &claim.subject)?),
            };
            stated.push(Stated {
                gathered: runs.gather(ledger, &claim)?,
                tracked: ledger.tracking(&claim.draft_unknown())?,
                derived: derived_records(ledger, &claim)?,
                is_current,
                claim,
            });
        }
        Ok(Self { stated, unreadable })
    }

    pub(crate) fn view(self) -> BehaviourView {
        let mut view = BehaviourView::default();
        for Stated {
            claim,
            is_current,
            gathered,
            tracked,
            derived,
        } in self.stated
        {
            let judged = ClaimView::new(&claim, judge(&claim, &gathered), tracked, derived);
            if is_current {
                view.claims.push(judged)
            } else {
                view.superseded.push(judged)
            }
        }
        view
    }
}

impl Job for Behaviour {
    const NAME: JobName = JobName::Behaviour;
    type Records = Claims;
    type View = BehaviourView;

    /// A report lists the earlier versions of edited claims, so they are always read.
    fn read(ledger: &Ledger, scope: Scope) -> Result<Claims> {
        Claims::read(ledger, scope.target, |_, _| true)
    }

    fn judge(claims: Claims, _: Date) -> Judgement<BehaviourView> {
        let unreadable = claims.unreadable.clone();
        let mut judgement = claims.view().into_judgement();
        judgement.verdicts.extend(unreadable);
        judgement
    }
}

impl BehaviourView {
    pub(crate) fn into_judgement(self) -> Judgement<Self> {
        /// With more claims than this, each gets fewer lines.
        const VERDICTS_PER_SCREEN: usize = 6;
        let briefly = self.claims.len() > VERDICTS_PER_SCREEN;
        let current = self.claims.iter().map(|claim| claim.verdict(briefly));
        let earlier = self.superseded.iter().map(|claim| Verdict {
            is_current: false,
            ..claim.verdict(briefly)
        });
        Judgement {
            verdicts: current.chain(earlier).collect(),
            view: self,
        }
    }
}

/// Everything that bears on the claims of this id.
pub fn select_claim(ledger: &Ledger, id: &ClaimId, target: Option<Digest>) -> Result<Selection> {
    let view = Claims::read(ledger, target, |claim, _| claim.wording.claim == *id)?.view();
    let mut records = Vec::new();
    let mut unknowns = Vec::new();
    for claim in view.claims.iter().chain(&view.superseded) {
        records.push(claim.prediction.id);
        records.extend(claim.runs());
        unknowns.extend(claim.unknown.as_ref().map(|unknown| unknown.id));
    }
    if records.is_empty() {
        return Err(Error::not_evaluable(
            Code::NoSuchId,
            format!("the ledger has no claim `{id}`"),
        ));
    }
    Ok(Selection::Only { records, unknowns })
}
