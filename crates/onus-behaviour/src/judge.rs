//! The judge of behaviour: does every input of the claim have an agreeing run? A pure function of records.

mod ruling;
mod tally;

pub use ruling::{Counterexample, OtherVerdict, Ruling};
pub use tally::disagreement;

use self::tally::{Tally, tally_cases, tally_comparisons};

use onus_core::completion::ClaimStatus;
use onus_core::text;

use crate::claim::model::Model;
use crate::claim::{Claim, Expectation};
use crate::probe::comparison::Finding;
use crate::probe::gather::{Gathered, Observations};

/// With this many agreeing inputs and nothing against it, a claim that cannot be swept is `tested`.
pub const TESTED_INPUTS: u64 = 1000;

fn in_build(claim: &Claim, gathered: &Gathered, observations: &Observations) -> Ruling {
    let tally = match (&claim.prediction.expects, &claim.plan) {
        (Expectation::Cases { cases }, _) => {
            tally_cases(cases, &gathered.expected_bytes, observations)
        }
        (_, Some(plan)) => tally_comparisons(plan, observations),
        (_, None) => Tally::default(),
    };
    let mut ruling = tally.ruling();
    if let Expectation::Unfit { why } = &claim.prediction.expects {
        ruling.status = ClaimStatus::Unsupported;
        ruling.limitations = vec![format!("It cannot be run on this build: {why}.")];
    }
    for found in &observations.findings {
        if let Finding::Blocks(reach) = &found.finding {
            ruling.blocks = Some(
                ruling
                    .blocks
                    .map_or_else(|| reach.clone(), |earlier| earlier.with(reach)),
            );
        }
        if ruling.borrowed.is_empty() {
            ruling.borrowed.clone_from(&found.borrowed);
        }
    }
    ruling
}

/// The newest stand-in with any run. It can fail a claim, and cannot pass it.
fn in_other_build(claim: &Claim, gathered: &Gathered) -> Option<Ruling> {
    let newest_index = |seen: &Observations| {
        seen.runs
            .iter()
            .map(|run| run.held.index)
            .chain(seen.findings.iter().map(|found| found.held.index))
            .max()
    };
    let mut builds: Vec<_> = gathered
        .by_build
        .iter()
        .filter_map(|(build, seen)| Some(((*build)?, seen)))
        .collect();
    builds.sort_by_key(|(_, seen)| std::cmp::Reverse(newest_index(seen)));
    let mut rulings = builds
        .into_iter()
        .map(|(sha256, seen)| (sha256, in_build(claim, gathered, seen)));
    let (sha256, other) = rulings.find(|(_, ruling)| ruling.status != ClaimStatus::Unsupported)?;
    let status = if other.status == ClaimStatus::Pass {
        ClaimStatus::Unknown
    } else {
        other.status
    };
    Some(Ruling {
        status,
        tested: false,
        other_build: Some(OtherVerdict {
            sha256,
            status: other.status,
        }),
        ..other
    })
}

/// A reader takes a pass for the truth of the text, and the runs show only that of `expect` or `cases`.
fn hold_text_against_prediction(claim: &Claim, ruling: &mut Ruling) {
    let is_plain = matches!(
        claim.prediction.expects,
        Expectation::Cases { .. }
            | Expectation::Model {
                model: Model::Expression(_),
                ..
            }
    );
    let would_hold = ruling.status == ClaimStatus::Pass || ruling.tested;
    let text = &claim.wording.text;
    if is_plain
        && would_hold
        && onus_core::regex!(r"(?-u)\b\d").is_match(text)
        && let Some(number) =
            onus_core::cite::number_at_odds(text, &crate::claim::facts::stated(claim))
    {
        let why = format!(
            "Its text says {number}, which was not compared: correct the text, or what the claim expects."
        );
        (ruling.status, ruling.tested) = (ClaimStatus::Unknown, false);
        ruling.blockers.push(why.clone());
        ruling.limitations.insert(0, why);
    }
}

pub fn judge(claim: &Claim, gathered: &Gathered) -> Ruling {
    let mut verdict = in_build(
        claim,
        gathered,
        gathered
            .by_build
            .get(&None)
            .unwrap_or(&Observations::default()),
    );
    if verdict.status == ClaimStatus::Unsupported {
        verdict = in_other_build(claim, gathered).unwrap_or(verdict);
    }
    if gathered.not_witnessed > 0 && verdict.status != ClaimStatus::Pass {
        let records = text::count(gathered.not_witnessed, "record");
        verdict.limitations.push(format!("{records} of this function came typed in or imported, which settles nothing; `onus replay` can witness them."));
    }
    if !gathered.changed_libraries.is_empty() && verdict.status != ClaimStatus::Pass {
        let libraries = text::first_few(&gathered.changed_libraries, 5);
        verdict.limitations.push(format!(
            "Runs that were made with another {libraries} do not count."
        ));
    }
    if gathered.could_read_less {
        verdict
            .limitations
            .push("Runs from before the last change of --allow-read do not count.".to_owned());
    }
    hold_text_against_prediction(claim, &mut verdict);
    let carried = claim
        .record
        .limitations
        .iter()
        .filter(|limitation| !verdict.limitations.contains(limitation))
        .cloned()
        .collect::<Vec<_>>();
    verdict.limitations.extend(carried);
    verdict
}

#[cfg(test)]
mod tests;
