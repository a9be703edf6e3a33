//! Keeps a claim's unknown in step with its verdict.

use crate::claim::{Claim, Expectation};
use crate::judge::Ruling;
use onus_core::completion::ClaimStatus;
use onus_core::unknown::{Disposition, RecommendedProbe, Resolution, Status, Unknown};
use onus_core::{Code, Error, text};

pub(super) fn wanted_unknown(
    claim: &Claim,
    verdict: &Ruling,
    probe: Option<RecommendedProbe>,
) -> Unknown {
    let status = match verdict.status {
        ClaimStatus::Pass => Status::Resolved,
        ClaimStatus::Fail => Status::Contradicted,
        _ if !verdict.blockers.is_empty() || verdict.other_build.is_some() => Status::Blocked,
        _ if verdict.supporting.is_empty() => Status::Open,
        _ => Status::Investigating,
    };
    let resolution = (status == Status::Resolved).then(|| Resolution {
        disposition: Disposition::Verified,
        rationale: format!(
            "All {} inputs have an agreeing run.",
            text::grouped(&verdict.inputs.total.0)
        ),
        evidence_ids: verdict.supporting.clone(),
    });
    Unknown {
        status,
        resolution,
        supporting_evidence_ids: verdict.supporting.clone(),
        contradicting_evidence_ids: verdict.contradicting.clone(),
        recommended_probes: probe.into_iter().collect(),
        ..claim.draft_unknown()
    }
}

/// What would close the claim's unknown.
pub fn next_probe(
    command: &str,
    claim: &Claim,
    verdict: &Ruling,
    obstacle: Option<&Error>,
) -> Option<RecommendedProbe> {
    let (observed, total) = (&verdict.inputs.observed.0, &verdict.inputs.total.0);
    let left = text::grouped(total - observed.min(total));
    let rationale = match (verdict.status, obstacle) {
        (ClaimStatus::Pass, _) => return None,
        (ClaimStatus::Fail, _) => format!("Correct the claim, then run: {command}"),
        (_, Some(error)) if error.code != Code::Interrupted => {
            format!("Mend this: {error}. Then run: {command}")
        }
        _ if matches!(claim.prediction.expects, Expectation::Unfit { .. }) => {
            format!("Fit the claim to this build, then run: {command}")
        }
        _ if total.bits() == 0 => format!("Give the claim some inputs, then run: {command}"),
        _ if !verdict.blockers.is_empty() => {
            format!("Mend what blocks it, or leave those inputs out, then run: {command}")
        }
        _ if claim.plan.as_ref().is_some_and(|plan| plan.is_made_up()) => format!(
            "Made-up inputs never make a pass. Accept it with --accept tested, or search for longer: {command} --budget 60"
        ),
        _ if verdict.other_build.is_some() => {
            format!("Where the target itself can run, and without a source, run: {command}")
        }
        _ if let Some(reach) = verdict
            .blocks
            .as_ref()
            .filter(|reach| !reach.unreached.is_empty()) =>
        {
            let listing = text::shell_command([
                "onus",
                "inspect",
                &claim.subject.local_path,
                "disasm",
                &claim.wording.function,
            ]);
            let blocks = text::first_few(&reach.unreached, 12);
            format!(
                "No run reached the blocks at {blocks}. Read them with `{listing}`, aim `over` at them, then: {command}"
            )
        }
        _ if total.bits() > 64 && claim.plan.as_ref().is_some_and(|plan| !plan.is_plain) => {
            format!(
                "Narrow the claim with `over` to inputs that can all be run, or search for longer: {command} --budget 60"
            )
        }
        _ if total.bits() > 44
            && !matches!(claim.prediction.expects, Expectation::Cases { .. }) =>
        {
            format!(
                "Narrow the claim with `over` to about 2^32 inputs, since {left} are too many to run; then: {command}"
            )
        }
        (ClaimStatus::Unsupported, _) if total.bits() <= 33 => {
            format!("Run its inputs: {command}")
        }
        _ => format!("Run the other {left} inputs: {command} --budget 3600"),
    };
    Some(RecommendedProbe::new("check", &rationale))
}
