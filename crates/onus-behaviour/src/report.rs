//! The report of six sections, as a value. Verdicts in it are always recomputed from records.

mod document;

use std::collections::{BTreeMap, HashMap, HashSet};

use onus_core::completion::{ClaimId, Completion, CompletionRecord};
use onus_core::document::{Block, Document, Section};
use onus_core::entry::{Arrival, Held, Kind};
use onus_core::evidence::{Architecture, Authority, Confidence, Format};
use onus_core::unknown::{MUTATION_PREDICATE, RecommendedProbe, Status};
use onus_core::{Code, Digest, EvidenceId, Outcome, Result, UnknownId};
use onus_ledger::{Filter, Ledger, Refusal, Registration, Selection, Standing, Tracked};
use serde::Serialize;

use crate::check::draft_unknown;
use crate::judge::{Verdict, judge};
use crate::prediction::{self, Claim, PREDICT};
use crate::runs::{Calls, gather};
use crate::target::Place;

/// Besides those that claims cite, a report lists this many of the newest entries' records.
const NEWEST_ENTRIES: usize = 2000;

#[derive(Debug, Serialize)]
pub struct Report {
    pub targets: Vec<TargetReport>,
    pub evidence: Vec<EvidenceLine>,
    /// Whether the ledger has older records that are not listed.
    pub more_evidence: bool,
    pub claims: Vec<ClaimReport>,
    /// Earlier versions of claims that were edited since. They do not count towards completion.
    pub superseded: Vec<ClaimReport>,
    pub unknowns: Vec<Tracked>,
    pub cache: Cache,
    pub completion: Option<Completion>,
    /// The first unknown that blocks a complete answer.
    pub next: Option<Next>,
}

#[derive(Debug, Serialize)]
pub struct TargetReport {
    pub name: String,
    pub path: String,
    pub sha256: Digest,
    pub format: Format,
    pub architecture: Option<Architecture>,
    #[serde(flatten)]
    pub registration: Registration,
    pub evidence_id: EvidenceId,
    pub arrival: Arrival,
}

#[derive(Debug, Serialize)]
pub struct EvidenceLine {
    pub id: EvidenceId,
    pub arrival: Arrival,
    pub trusted: Option<String>,
    pub confidence: Confidence,
    pub authority: Authority,
    pub operation: String,
    pub limitations: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct ClaimReport {
    pub id: ClaimId,
    pub text: String,
    pub target: Digest,
    pub function: String,
    #[serde(flatten)]
    pub place: Place,
    pub prototype: String,
    pub domain: String,
    pub prediction: PredictionReport,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub unknown: Option<UnknownLine>,
    pub next: Option<RecommendedProbe>,
    #[serde(skip)]
    pub tracked: Option<Tracked>,
}

#[derive(Debug, Serialize)]
pub struct PredictionReport {
    pub id: EvidenceId,
    pub digest: Digest,
    pub expects: String,
    pub derived: Vec<EvidenceId>,
}

#[derive(Debug, Serialize)]
pub struct UnknownLine {
    pub id: UnknownId,
    pub status: Status,
    pub standing: Standing,
    pub revision: u64,
}

#[derive(Debug, Serialize)]
pub struct Cache {
    pub key_fields: [&'static str; 5],
    pub reused: Vec<EvidenceId>,
    pub refused: Vec<RefusedImport>,
}

#[derive(Debug, Serialize)]
pub struct RefusedImport {
    pub evidence_id: EvidenceId,
    #[serde(flatten)]
    pub refusal: Refusal,
}

#[derive(Debug, Serialize)]
pub struct Next {
    pub unknown: Option<UnknownId>,
    pub claim: Option<ClaimId>,
    pub question: String,
    pub probe: String,
}

/// A later prediction with the same identity supersedes an earlier one.
pub(crate) fn identity(claim: &Claim) -> (Digest, ClaimId, Digest) {
    (claim.subject.sha256(), claim.wording.claim.clone(), onus_core::json::digest(&claim.prediction.place))
}

impl TargetReport {
    pub fn new(held: &Held, registration: Registration) -> Option<Self> {
        let subject = held.subject.as_ref()?;
        Some(Self {
            name: subject.name.clone(),
            path: subject.local_path.clone(),
            sha256: subject.sha256(),
            format: subject.format,
            architecture: subject.architecture,
            registration,
            evidence_id: held.evidence_id,
            arrival: held.arrival,
        })
    }
}

impl ClaimReport {
    pub(crate) fn new(ledger: &Ledger, claim: &Claim, verdict: Verdict, tracked: Option<Tracked>) -> Result<Self> {
        let mut derived = Vec::new();
        for &link in &claim.record.evidence_links {
            derived.extend(ledger.record(link)?.filter(|held| held.confidence == Confidence::Derived).map(|_| link));
        }
        let line = |tracked: &Tracked| UnknownLine {
            id: tracked.current.unknown_id,
            status: tracked.current.status,
            standing: tracked.standing,
            revision: tracked.current.revision,
        };
        let stored_probe = tracked.as_ref().and_then(|tracked| tracked.current.recommended_probes.first().cloned());
        let next =
            stored_probe.unwrap_or_else(|| RecommendedProbe::new("replay", "Witness its runs here: onus replay"));
        Ok(Self {
            id: claim.wording.claim.clone(),
            text: claim.wording.text.clone(),
            target: claim.subject.sha256(),
            function: claim.wording.function.clone(),
            place: claim.prediction.place.clone(),
            prototype: claim.declaration(),
            domain: claim.domain(),
            prediction: PredictionReport {
                id: claim.record.evidence_id,
                digest: claim.digest,
                expects: claim.prediction.expects.to_string(),
                derived,
            },
            next: (verdict.status.outcome() != Outcome::Held).then_some(next),
            verdict,
            unknown: tracked.as_ref().map(line),
            tracked,
        })
    }

    fn evidence(&self) -> impl Iterator<Item = EvidenceId> {
        [self.prediction.id]
            .into_iter()
            .chain(self.verdict.contradicting.iter().chain(&self.verdict.supporting).copied())
    }
}

/// The claims that the ledger holds, oldest first.
pub(crate) fn stated_claims(ledger: &Ledger, target: Option<Digest>) -> Result<Vec<Claim>> {
    Ok(ledger
        .records_by(&prediction::PROBE, PREDICT, target)?
        .into_iter()
        .filter_map(|held| Claim::of_record(held.record).ok())
        .collect())
}

/// Everything that bears on the claims of this id.
pub fn select_claim(ledger: &Ledger, id: &ClaimId, target: Option<Digest>) -> Result<Selection> {
    let (mut records, mut unknowns) = (Vec::new(), Vec::new());
    for claim in stated_claims(ledger, target)?.iter().filter(|claim| claim.wording.claim == *id) {
        let verdict = judge(claim, &gather(ledger, &Calls::of_subject(ledger, &claim.subject)?, claim)?)?;
        records.extend(
            [claim.record.evidence_id]
                .iter()
                .chain(&verdict.supporting)
                .chain(&verdict.contradicting)
                .chain(&verdict.blocking),
        );
        unknowns.extend(ledger.tracking(&draft_unknown(claim))?.map(|tracked| tracked.current.unknown_id));
    }
    if records.is_empty() {
        return Err(onus_core::Error::not_evaluable(Code::NoSuchId, format!("the ledger has no claim `{id}`")));
    }
    Ok(Selection::Only { records, unknowns })
}

/// Each claim with its verdict: the current ones, and those that were edited since.
pub fn claims_of(ledger: &Ledger, target: Option<Digest>) -> Result<(Vec<ClaimReport>, Vec<ClaimReport>)> {
    chosen_claims(ledger, target, |_, _| true)
}

/// `is_wanted` also gets whether the claim is current.
fn chosen_claims(
    ledger: &Ledger,
    target: Option<Digest>,
    is_wanted: impl Fn(&Claim, bool) -> bool,
) -> Result<(Vec<ClaimReport>, Vec<ClaimReport>)> {
    let stated = stated_claims(ledger, target)?;
    // A bundle keeps no order, so an imported claim supersedes none.
    let mut latest = HashMap::new();
    for claim in &stated {
        if ledger.record(claim.record.evidence_id)?.is_some_and(|held| held.arrival != Arrival::Imported) {
            latest.insert(identity(claim), claim);
        }
    }
    let (mut calls, mut claims, mut superseded) = (BTreeMap::new(), Vec::new(), Vec::new());
    for claim in &stated {
        let newest = latest.get(&identity(claim)).copied().unwrap_or(claim);
        let is_current = newest.record.evidence_id == claim.record.evidence_id;
        if !is_current && newest.digest == claim.digest || !is_wanted(claim, is_current) {
            continue;
        }
        let calls = match calls.entry(claim.subject.sha256()) {
            std::collections::btree_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::btree_map::Entry::Vacant(slot) => slot.insert(Calls::of_subject(ledger, &claim.subject)?),
        };
        let report = ClaimReport::new(
            ledger,
            claim,
            judge(claim, &gather(ledger, calls, claim)?)?,
            ledger.tracking(&draft_unknown(claim))?,
        )?;
        if is_current { claims.push(report) } else { superseded.push(report) }
    }
    Ok((claims, superseded))
}

pub fn section(ledger: &Ledger, target: Option<Digest>) -> Result<Section> {
    let (claims, mut document) = (claims_of(ledger, target)?.0, Document::default());
    for claim in &claims {
        claim.summarise(&mut document, false);
        if let Some(Block::Verdict { title, .. }) = document.0.last_mut() {
            *title += &format!(" [{}]", claim.prediction.id.short());
        }
    }
    Ok(Section { name: "behaviour", json: onus_core::json::to_value(&claims), document: document.under("Behaviour") })
}

impl Report {
    pub(crate) fn of_check(
        ledger: &Ledger,
        target: Digest,
        claims: Vec<ClaimReport>,
        questions: Vec<Tracked>,
        reused: Vec<EvidenceId>,
    ) -> Result<Self> {
        let unknowns = claims.iter().filter_map(|claim| claim.tracked.clone()).chain(questions).collect();
        let ids: std::collections::BTreeSet<_> = claims.iter().map(|claim| claim.id.clone()).collect();
        let is_earlier = |claim: &Claim, is_current: bool| !is_current && ids.contains(&claim.wording.claim);
        let mut report = Self::assemble(ledger, Some(target), claims, unknowns, Vec::new())?;
        (report.cache.reused, report.superseded) = (reused, chosen_claims(ledger, Some(target), is_earlier)?.1);
        Ok(report)
    }

    pub fn of_ledger(ledger: &Ledger, target: Option<Digest>) -> Result<Self> {
        let (claims, superseded) = claims_of(ledger.must_exist()?, target)?;
        let newest =
            ledger.entries(&Filter { kind: Some(Kind::Evidence), target, ..Filter::default() }, NEWEST_ENTRIES)?;
        let report = Self::assemble(
            ledger,
            target,
            claims,
            ledger.unknowns(target)?,
            newest.iter().rev().map(|entry| EvidenceId(entry.key)).collect(),
        )?;
        let next = first_blocker(&report.claims, &superseded, &report.unknowns);
        Ok(Self { next, superseded, more_evidence: newest.len() == NEWEST_ENTRIES, ..report })
    }

    fn assemble(
        ledger: &Ledger,
        target: Option<Digest>,
        claims: Vec<ClaimReport>,
        unknowns: Vec<Tracked>,
        mut pending: Vec<EvidenceId>,
    ) -> Result<Self> {
        pending.extend(claims.iter().flat_map(|claim| claim.evidence().chain(claim.verdict.blocking.iter().copied())));
        let (mut seen, mut records) = (HashSet::new(), Vec::new());
        while let Some(id) = pending.pop() {
            if let Some(held) = seen
                .insert(id)
                .then(|| ledger.record(id))
                .transpose()?
                .flatten()
                .filter(|held| held.predicate_type != MUTATION_PREDICATE)
            {
                pending.extend(&held.evidence_links);
                records.push(held);
            }
        }
        records.sort_by_key(|held| held.index);
        let line = |Held { record, arrival, trusted, .. }| EvidenceLine {
            id: record.evidence_id,
            arrival,
            trusted,
            confidence: record.confidence,
            authority: record.authority,
            operation: record.operation,
            limitations: record.limitations,
        };
        let refused = ledger
            .refusals()?
            .into_iter()
            .map(|(held, refusal)| RefusedImport { evidence_id: held.evidence_id, refusal })
            .collect();
        Ok(Self {
            targets: ledger
                .targets(target)?
                .into_iter()
                .filter_map(|(held, registration)| TargetReport::new(&held, registration))
                .collect(),
            evidence: records.into_iter().map(line).collect(),
            more_evidence: false,
            completion: (!claims.is_empty()).then(|| complete(&claims)).transpose()?,
            next: first_blocker(&claims, &[], &unknowns),
            cache: Cache {
                key_fields: ["target", "provider", "profile digest", "operation", "parameters"],
                reused: Vec::new(),
                refused,
            },
            superseded: Vec::new(),
            claims,
            unknowns,
        })
    }

    /// `None` where there is nothing to judge.
    pub fn outcome(&self) -> Option<Outcome> {
        let open = self.next.as_ref().map(|_| Outcome::NotEvaluable);
        self.claims.iter().map(|claim| claim.verdict.status.outcome()).chain(open).max()
    }
}

fn complete(claims: &[ClaimReport]) -> Result<Completion> {
    let mut taken = HashSet::new();
    let record = |claim: &ClaimReport| {
        // Claims about different targets may share an id.
        let claim_id = [claim.id.clone()]
            .into_iter()
            .chain((2..).map(|n| claim.id.numbered(n)))
            .find(|id| taken.insert(id.clone()));
        CompletionRecord {
            claim_id: claim_id.unwrap_or_else(|| claim.id.clone()),
            status: claim.verdict.status,
            evidence_ids: claim.evidence().collect(),
        }
    };
    Completion::new(claims.iter().map(record).collect())
}

/// An undecided claim comes first, then an open question, then a claim that failed.
fn first_blocker(claims: &[ClaimReport], superseded: &[ClaimReport], unknowns: &[Tracked]) -> Option<Next> {
    let of_claim = |outcome| {
        let claim = claims.iter().find(|claim| claim.verdict.status.outcome() == outcome)?;
        let probe = claim.next.as_ref().map(|probe| probe.rationale.clone()).unwrap_or_default();
        Some(Next {
            unknown: claim.unknown.as_ref().map(|unknown| unknown.id),
            claim: Some(claim.id.clone()),
            question: claim.text.clone(),
            probe,
        })
    };
    let of_question = || {
        let judged: HashSet<_> = claims.iter().chain(superseded).map(|claim| claim.prediction.digest).collect();
        let is_claims =
            |tracked: &Tracked| prediction::asked_by(&tracked.current).is_some_and(|digest| judged.contains(&digest));
        let unknown = &unknowns.iter().find(|tracked| tracked.blocks() && !is_claims(tracked))?.current;
        let resolve = || {
            format!(
                "Observe the answer, then: onus unknown resolve {} --revision {} --evidence ID --why TEXT",
                unknown.unknown_id.short(),
                unknown.revision
            )
        };
        let probe = unknown.recommended_probes.first().map_or_else(resolve, |probe| probe.rationale.clone());
        Some(Next { unknown: Some(unknown.unknown_id), claim: None, question: unknown.question.clone(), probe })
    };
    of_claim(Outcome::NotEvaluable).or_else(of_question).or_else(|| of_claim(Outcome::DidNotHold))
}
