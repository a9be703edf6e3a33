//! A report: the verdicts, with the targets, evidence and unknowns behind them.

use std::collections::HashSet;

use jiff::civil::Date;
use onus_behaviour::asked_by;
use onus_behaviour::check::Checked;
use onus_behaviour::view::ClaimView;
use onus_core::completion::{ClaimId, Completion, CompletionRecord};
use onus_core::entry::{Arrival, Held, Kind};
use onus_core::evidence::{Architecture, Authority, Confidence, Format};
use onus_core::unknown::MUTATION_PREDICATE;
use onus_core::{Digest, EvidenceId, Outcome, Result, UnknownId, Verdict};
use onus_flow::Scope;
use onus_ledger::{Filter, Ledger, Refusal, Registration, Tracked};
use schemars::JsonSchema;
use serde::Serialize;

use crate::verdicts::{Totals, Verdicts};

/// Besides those that claims cite, a report lists this many of the newest entries' records.
const NEWEST_ENTRIES: usize = 2000;

#[derive(Serialize, JsonSchema)]
pub struct Report {
    /// The worst of the verdicts. It is never `held` with no verdict at all, or beside an open question.
    pub outcome: Outcome,
    pub totals: Totals,
    pub targets: Vec<TargetView>,
    pub evidence: Vec<EvidenceLine>,
    /// Whether the ledger has older records that are not listed.
    pub more_evidence: bool,
    #[serde(flatten)]
    pub verdicts: Verdicts,
    pub unknowns: Vec<Tracked>,
    pub cache: Cache,
    pub completion: Option<Completion>,
    /// The first unknown that blocks a complete answer.
    pub next: Option<Next>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct TargetView {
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

#[derive(Debug, Serialize, JsonSchema)]
pub struct EvidenceLine {
    pub id: EvidenceId,
    pub arrival: Arrival,
    pub trusted: Option<String>,
    pub confidence: Confidence,
    pub authority: Authority,
    pub operation: String,
    pub limitations: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Cache {
    pub key_fields: [&'static str; 5],
    pub reused: Vec<EvidenceId>,
    pub refused: Vec<RefusedImport>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct RefusedImport {
    pub evidence_id: EvidenceId,
    #[serde(flatten)]
    pub refusal: Refusal,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Next {
    pub unknown: Option<UnknownId>,
    pub claim: Option<ClaimId>,
    pub question: String,
    pub probe: String,
}

impl TargetView {
    pub fn all(ledger: &Ledger, target: Option<Digest>) -> Result<Vec<Self>> {
        Ok(ledger
            .targets(target)?
            .into_iter()
            .filter_map(|(held, registration)| Self::new(&held, registration))
            .collect())
    }

    fn new(held: &Held, registration: Registration) -> Option<Self> {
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

impl Report {
    pub fn of_check(
        ledger: &Ledger,
        Checked {
            target,
            judgement,
            questions,
            reused,
        }: Checked,
    ) -> Result<Self> {
        let unknowns = judgement
            .view
            .claims
            .iter()
            .filter_map(|claim| claim.tracked.clone())
            .chain(questions)
            .collect();
        let mut report = Self::assemble(
            ledger,
            Some(target),
            Verdicts::of_claims(judgement),
            unknowns,
            Vec::new(),
        )?;
        report.cache.reused = reused;
        Ok(report)
    }

    pub fn of_ledger(ledger: &Ledger, target: Option<Digest>, today: Date) -> Result<Self> {
        let verdicts = Verdicts::of_ledger(
            ledger.must_exist()?,
            Scope {
                target,
                with_superseded: false,
            },
            today,
        )?;
        let newest = ledger.entries(
            &Filter {
                kind: Some(Kind::Evidence),
                target,
                ..Filter::default()
            },
            NEWEST_ENTRIES,
        )?;
        let listed = newest
            .iter()
            .rev()
            .map(|entry| EvidenceId(entry.key))
            .collect();
        let report = Self::assemble(ledger, target, verdicts, ledger.unknowns(target)?, listed)?;
        Ok(Self {
            more_evidence: newest.len() == NEWEST_ENTRIES,
            ..report
        })
    }

    fn assemble(
        ledger: &Ledger,
        target: Option<Digest>,
        verdicts: Verdicts,
        unknowns: Vec<Tracked>,
        mut listed: Vec<EvidenceId>,
    ) -> Result<Self> {
        let claims = &verdicts.behaviour.claims;
        for claim in claims {
            listed.push(claim.prediction.id);
            listed.extend(claim.runs());
        }
        let next = first_blocker(claims, &verdicts.behaviour.superseded, &unknowns);
        let mut outcome = Outcome::of_all(verdicts.current().map(|verdict| verdict.outcome));
        if next.is_some() {
            outcome = outcome.max(Outcome::NotEvaluable);
        }
        let mut totals = Totals::default();
        totals.add(verdicts.current());
        let refused = ledger
            .refusals()?
            .into_iter()
            .map(|(held, refusal)| RefusedImport {
                evidence_id: held.evidence_id,
                refusal,
            });
        Ok(Self {
            outcome,
            totals,
            targets: TargetView::all(ledger, target)?,
            evidence: with_what_they_rest_on(ledger, listed)?,
            more_evidence: false,
            completion: if claims.is_empty() {
                None
            } else {
                Some(complete(claims)?)
            },
            next,
            cache: Cache {
                key_fields: [
                    "target",
                    "provider",
                    "profile digest",
                    "operation",
                    "parameters",
                ],
                reused: Vec::new(),
                refused: refused.collect(),
            },
            verdicts,
            unknowns,
        })
    }

    /// The verdicts that count, for JUnit.
    pub fn tests(&self) -> Vec<Verdict> {
        self.verdicts.current().cloned().collect()
    }
}

fn with_what_they_rest_on(
    ledger: &Ledger,
    mut pending: Vec<EvidenceId>,
) -> Result<Vec<EvidenceLine>> {
    let mut seen = HashSet::new();
    let mut records = Vec::new();
    while let Some(id) = pending.pop() {
        if seen.insert(id)
            && let Some(held) = ledger.record(id)?
            && held.predicate_type != MUTATION_PREDICATE
        {
            pending.extend(&held.evidence_links);
            records.push(held);
        }
    }
    records.sort_by_key(|held| held.index);
    let line = |Held {
                    record,
                    arrival,
                    trusted,
                    ..
                }| EvidenceLine {
        id: record.evidence_id,
        arrival,
        trusted,
        confidence: record.confidence,
        authority: record.authority,
        operation: record.operation,
        limitations: record.limitations,
    };
    Ok(records.into_iter().map(line).collect())
}

fn complete(claims: &[ClaimView]) -> Result<Completion> {
    let mut taken = HashSet::new();
    let record = |claim: &ClaimView| {
        // Claims about different targets may share an id.
        let claim_id = [claim.id.clone()]
            .into_iter()
            .chain((2..).map(|n| claim.id.numbered(n)))
            .find(|id| taken.insert(id.clone()));
        CompletionRecord {
            claim_id: claim_id.unwrap_or_else(|| claim.id.clone()),
            status: claim.ruling.status,
            evidence_ids: [
                &[claim.prediction.id][..],
                &claim.ruling.contradicting,
                &claim.ruling.supporting,
            ]
            .concat(),
        }
    };
    Completion::new(claims.iter().map(record).collect())
}

/// An undecided claim comes first, then an open question, then a claim that failed.
fn first_blocker(
    claims: &[ClaimView],
    superseded: &[ClaimView],
    unknowns: &[Tracked],
) -> Option<Next> {
    let of_claim = |outcome| {
        let claim = claims.iter().find(|claim| claim.outcome() == outcome)?;
        let probe = claim
            .next
            .as_ref()
            .map(|probe| probe.rationale.clone())
            .unwrap_or_default();
        Some(Next {
            unknown: claim.unknown.as_ref().map(|unknown| unknown.id),
            claim: Some(claim.id.clone()),
            question: claim.text.clone(),
            probe,
        })
    };
    let of_question = || {
        let judged: HashSet<_> = claims
            .iter()
            .chain(superseded)
            .map(|claim| claim.prediction.digest)
            .collect();
        let is_claims = |tracked: &Tracked| {
            asked_by(&tracked.current).is_some_and(|digest| judged.contains(&digest))
        };
        let unknown = &unknowns
            .iter()
            .find(|tracked| tracked.blocks() && !is_claims(tracked))?
            .current;
        let resolve = || {
            format!(
                "Observe the answer, then: onus unknown resolve {} --revision {} --evidence ID --why TEXT",
                unknown.unknown_id.short(),
                unknown.revision
            )
        };
        let probe = unknown
            .recommended_probes
            .first()
            .map_or_else(resolve, |probe| probe.rationale.clone());
        Some(Next {
            unknown: Some(unknown.unknown_id),
            claim: None,
            question: unknown.question.clone(),
            probe,
        })
    };
    of_claim(Outcome::NotEvaluable)
        .or_else(of_question)
        .or_else(|| of_claim(Outcome::DidNotHold))
}
