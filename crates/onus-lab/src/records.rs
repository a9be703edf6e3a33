//! The lab in the ledger, and its section of the report.

use std::collections::BTreeMap;

use onus_core::document::{Document, Section};
use onus_core::entry::Held;
use onus_core::evidence::{Format, Subject};
use onus_core::json::{self, json};
use onus_core::probe::{Content, Probe};
use onus_core::unknown::{RecommendedProbe, Unknown, fit};
use onus_core::{Digest, EvidenceId, Outcome, Result};
use onus_ledger::Ledger;

use crate::judge::{CAVEAT, Judged, Verdict};

const PROBE: Probe =
    Probe { id: "onus.lab", name: "onus lab", contracts: &[("run", 1)], executes: true, limitations: &[CAVEAT] };
pub const RUN: &str = "lab_run";

pub fn record(ledger: &Ledger, judged: &Judged<'_>) -> Result<EvidenceId> {
    let (case, mut blobs) = (judged.case, Vec::new());
    let subject = Subject::new(&case.name, json::digest(&json!(["lab", case.name])), Format::Unknown, None);
    let models: BTreeMap<_, _> = judged.models.0.iter().map(|(name, model)| (name, model.identity())).collect();
    // As text, because a user's JSON may hold numbers that an id cannot.
    let [fixtures, vectors] = [json!(case.fixtures), judged.json()["vectors"].take()]
        .map(|value| Content::of(value.to_string().as_bytes(), &mut blobs));
    let parameters = json!({"case": case.name, "defect": case.defect, "models": models, "fixtures": fixtures});
    let record =
        PROBE.record(Some(&subject), RUN, &parameters, &json!({"verdicts": judged.verdicts, "vectors": vectors}));
    let id = ledger
        .witness(
            record
                .limited_by(&case.boundaries)
                .limited_by(case.notice())
                .limited_by(judged.models.0.iter().filter_map(|(_, model)| model.limitation()))
                .run_in(judged.models.0[1].1.environment()),
            blobs,
        )?
        .evidence_id;
    let asked = Unknown::draft(
        Some(subject.sha256()),
        "lab",
        &format!("Does the fix of {} hold, and change nothing else?", fit(&case.name, 500)),
    );
    let probe = RecommendedProbe::new("lab run", "Mend the models or the fixtures, then run `onus lab run` again");
    let wanted = if judged.outcome() == Outcome::Held {
        asked.verified_by(id, "Every verdict held on the fixtures.")
    } else {
        Unknown { recommended_probes: vec![probe], supporting_evidence_ids: vec![id], ..asked }
    };
    ledger.track(Some(&subject), wanted).map(|_| id)
}

pub fn section(ledger: &Ledger, target: Option<Digest>) -> Result<Section> {
    let mut runs = ledger.records_by(&PROBE, RUN, target)?;
    runs.sort_by_key(|held| held.counts());
    let (mut document, mut cases) = (Document::default(), Vec::new());
    for held in runs.iter().map(|held| (held.target(), held)).collect::<BTreeMap<_, _>>().into_values() {
        let (Ok(verdicts), Some(subject)) =
            (json::from_value::<Vec<Verdict>>(&held.normalized_result["verdicts"]), &held.subject)
        else {
            continue;
        };
        for Verdict { name, status, reason } in &verdicts {
            let outcome = if held.counts() { status.outcome() } else { Outcome::NotEvaluable };
            document.verdict(
                outcome,
                status,
                format!("{}, {name}: {reason} [{}, {}]", subject.name, held.evidence_id.short(), held.standing()),
                Vec::new(),
            );
        }
        cases.push(json!({"case": subject.name, "evidence_id": held.evidence_id, "arrival": held.arrival, "verdicts": verdicts}));
    }
    Ok(Section { name: "lab", json: json!({"cases": cases}), document: document.under("Lab") })
}

/// The worst verdict of a run, if `held` is one.
pub fn outcome_of(held: &Held) -> Option<Outcome> {
    let verdicts = || json::from_value::<Vec<Verdict>>(&held.normalized_result["verdicts"]).unwrap_or_default();
    PROBE.made(held).then(|| Outcome::of_all(verdicts().iter().map(|verdict| verdict.status.outcome())))
}
