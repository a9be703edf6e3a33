//! This job in the ledger: facts and verdicts as records, what was not evaluated as unknowns, and the report's section.

use std::collections::{BTreeMap, BTreeSet};

use onus_core::document::{Document, Section};
use onus_core::entry::Held;
use onus_core::evidence::{Evidence, Subject};
use onus_core::json::{self, json};
use onus_core::probe::Probe;
use onus_core::unknown::{RecommendedProbe, Unknown, fit};
use onus_core::{Digest, Outcome, Result};
use onus_ledger::{Batch, Ledger};
use serde::{Deserialize, Serialize};

use crate::facts::{Criterion, Fact, Kind, Measurement, NotEvaluated, State};
use crate::gate::Gated;

pub const PROBE: Probe = Probe {
    id: "onus.audit",
    name: "onus audit",
    contracts: &[("facts", 1), ("gate", 1)],
    executes: false,
    limitations: &["Files were read; nothing was run."],
};

const RUNS: Probe = Probe {
    id: "onus.gate",
    name: "onus gate",
    contracts: &[("verify", 1)],
    executes: true,
    limitations: &["A proof of concept that tampers with its own instruments can forge what they measure."],
};

const DOMAIN: &str = "audit";
const FACT: &str = "audit_fact";
const MEASUREMENT: &str = "audit_measurement";
const FINDING: &str = "gate_finding";

#[derive(Serialize, Deserialize)]
struct Measured {
    criteria: Vec<Criterion>,
    gaps: Vec<NotEvaluated>,
}

pub fn fact_of(record: &Evidence) -> Option<Fact> {
    record.result_as().ok().filter(|_| PROBE.made(record) && record.operation == FACT)
}

/// Gives each fact its record's id.
pub fn record(ledger: &Ledger, subject: &Subject, command: &str, measurement: &mut Measurement) -> Result<()> {
    let mut parameters = measurement.subject.clone();
    // A path of this machine must not enter an id.
    parameters.retain(|key, _| !["repo", "coverageFile", "source", "lockfile"].contains(&key.as_str()));
    let mut batch = Batch::default();
    for fact in &mut measurement.facts {
        let record =
            PROBE.record(Some(subject), FACT, &parameters, &Fact { id: String::new(), ..fact.clone() }).sealed();
        fact.evidence_id = Some(record.evidence_id);
        batch = batch.witnessed(record);
    }
    parameters.insert("command".to_owned(), command.into());
    let measured = Measured { criteria: measurement.criteria().to_vec(), gaps: measurement.not_evaluated().to_vec() };
    let mut whole = PROBE.record(Some(subject), MEASUREMENT, &parameters, &measured);
    whole.evidence_links = measurement
        .facts
        .iter()
        .filter(|fact| fact.flagged)
        .filter_map(|fact| fact.evidence_id)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    let whole = whole.sealed();
    let id = whole.evidence_id;
    ledger.submit(batch.witnessed(whole))?;

    let asked_of = measurement
        .subject
        .get("base")
        .and_then(|base| base.as_str()?.get(..10))
        .map(|base| format!(" since {base}"))
        .unwrap_or_default();
    let start = |kind: Kind| format!("What does {kind}{asked_of} show? ");
    let mut open = BTreeSet::new();
    for gap in measurement.not_evaluated().iter().filter(|gap| !gap.next.is_empty()) {
        let draft = Unknown::draft(
            Some(subject.sha256()),
            DOMAIN,
            &format!("{}Not evaluated: {}", start(gap.kind), fit(&gap.reason, 800)),
        );
        open.insert(draft.unknown_id);
        ledger.track(
            Some(subject),
            Unknown { recommended_probes: vec![RecommendedProbe::new(command, &gap.next)], ..draft },
        )?;
    }
    // Only a run over the same change, or the whole of it, answers what an earlier one left open.
    let is_settled = |unknown: &Unknown| {
        measurement.criteria().iter().any(|criterion| {
            criterion.status != State::NotEvaluable && unknown.question.starts_with(&start(criterion.kind))
        })
    };
    for tracked in
        ledger.unknowns(Some(subject.sha256()))?.into_iter().filter(|tracked| tracked.blocks() && !asked_of.is_empty())
    {
        if tracked.current.domain == DOMAIN
            && !open.contains(&tracked.current.unknown_id)
            && is_settled(&tracked.current)
        {
            ledger.track(Some(subject), tracked.current.verified_by(id, "A later run evaluated it."))?;
        }
    }
    Ok(())
}

/// The criteria that some audit of `subject` could not evaluate, and no other did.
pub fn unevaluated(ledger: &Ledger, subject: &Subject) -> Result<BTreeSet<Kind>> {
    let mut evaluated = BTreeMap::<Kind, bool>::new();
    for held in ledger.records_by(&PROBE, MEASUREMENT, Some(subject.sha256()))?.iter().filter(|held| held.counts()) {
        for criterion in held.result_as::<Measured>()?.criteria {
            *evaluated.entry(criterion.kind).or_default() |= criterion.status != State::NotEvaluable;
        }
    }
    Ok(evaluated.into_iter().filter(|(_, was)| !was).map(|(kind, _)| kind).collect())
}

fn outcome_of_finding(finding: &json::Value) -> Outcome {
    match finding["verdict"].as_str() {
        _ if finding["downgraded"] != false => Outcome::DidNotHold,
        Some("FALSE POSITIVE") => Outcome::Held,
        Some("TRUE POSITIVE") if finding["verification"]["status"] == "verified" => Outcome::Held,
        _ => Outcome::NotEvaluable,
    }
}

/// Whether a finding is borne out, or a measurement whole, if `held` is either.
pub fn outcome_of(held: &Held) -> Option<Outcome> {
    let is_whole =
        |measured: Measured| measured.criteria.iter().all(|criterion| criterion.status != State::NotEvaluable);
    match held.operation.as_str() {
        FINDING => Some(outcome_of_finding(&held.normalized_result)),
        MEASUREMENT if !held.result_as().is_ok_and(is_whole) => Some(Outcome::NotEvaluable),
        _ => None,
    }
}

pub fn record_gate(ledger: &Ledger, subject: &Subject, gated: &Gated) -> Result<()> {
    let verdicts = gated.json();
    for finding in verdicts["findings"].as_array().into_iter().flatten().filter(|finding| finding["claim"].is_string())
    {
        let parameters = json!({"report_sha256": gated.digest, "number": finding["number"], "claim": finding["claim"]});
        let record = match json::from_value(&finding["verification"]["environment"]) {
            Ok(environment) => RUNS.record(Some(subject), FINDING, &parameters, finding).run_in(environment),
            Err(_) => PROBE.record(Some(subject), FINDING, &parameters, finding),
        };
        let id = ledger.witness(record, Vec::new())?.evidence_id;
        let draft = Unknown::draft(
            Some(subject.sha256()),
            DOMAIN,
            &format!("Is this finding real: {}?", fit(finding["claim"].as_str().unwrap_or_default(), 900)),
        );
        let wanted = match outcome_of_finding(finding) == Outcome::Held {
            true if finding["verdict"] == "FALSE POSITIVE" => draft.verified_by(
                id,
                "It passed the gate as FALSE POSITIVE; onus checked what the reason cites, not the reasoning.",
            ),
            true => draft.verified_by(id, "It passed the gate as TRUE POSITIVE."),
            false => Unknown {
                recommended_probes: vec![RecommendedProbe::new(
                    "gate",
                    "Settle its gates, then run: onus gate REPORT --verify",
                )],
                ..draft
            },
        };
        ledger.track(Some(subject), wanted)?;
    }
    Ok(())
}

/// The newest record for each key, oldest first.
fn newest(
    ledger: &Ledger,
    operation: &str,
    target: Option<Digest>,
    key: impl Fn(&Held) -> String,
) -> Result<Vec<Held>> {
    let records = ledger.records(operation, target)?.into_iter().filter(|held| PROBE.made(held) || RUNS.made(held));
    let mut ranked: Vec<_> = records.collect();
    ranked.sort_by_key(|held| (held.counts(), held.index));
    let mut newest: Vec<_> = ranked
        .into_iter()
        .map(|held| ((held.target(), key(&held)), held))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect();
    newest.sort_by_key(|held| held.index);
    Ok(newest)
}

pub fn section(ledger: &Ledger, target: Option<Digest>) -> Result<Section> {
    let (mut document, mut measurements, mut findings) = (Document::default(), Vec::new(), Vec::new());
    let of = |held: &Held| {
        format!(
            "[{}, {}] in {}",
            held.evidence_id.short(),
            held.standing(),
            held.subject.as_ref().map_or("", |subject| &subject.name)
        )
    };
    let weighed = |held: &Held, outcome: Outcome| if held.counts() { outcome } else { Outcome::NotEvaluable };
    for held in newest(ledger, MEASUREMENT, target, |held| json!(held.parameters).to_string())? {
        let Ok(measured) = held.result_as::<Measured>() else { continue };
        for Criterion { kind, status, reason } in &measured.criteria {
            document.verdict(
                weighed(&held, status.outcome()),
                status,
                format!("{kind}: {reason} {}", of(&held)),
                Vec::new(),
            );
        }
        measurements.push(json!({"evidence_id": held.evidence_id, "arrival": held.arrival, "of": held.parameters, "criteria": measured.criteria}));
    }
    for held in newest(ledger, FINDING, target, |held| json!(held.parameters.get("claim")).to_string())? {
        let finding = &held.normalized_result;
        let (outcome, word) = if finding["downgraded"] == false {
            (Outcome::Held, "stands")
        } else {
            (Outcome::DidNotHold, "observation")
        };
        let words = |key: &str| finding[key].as_str().unwrap_or_default();
        document.verdict(
            weighed(&held, outcome),
            word,
            format!("{}: {} {}", words("verdict"), words("claim"), of(&held)),
            Vec::new(),
        );
        findings.push(json!({"evidence_id": held.evidence_id, "arrival": held.arrival, "verdict": finding["verdict"], "claim": finding["claim"], "downgraded": finding["downgraded"], "levels": finding["levels"]}));
    }
    Ok(Section {
        name: "audit",
        json: json!({"measurements": measurements, "findings": findings}),
        document: document.under("Audit"),
    })
}
