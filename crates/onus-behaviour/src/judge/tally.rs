//! Counts one build's runs for a claim and against it.

use super::ruling::{Counterexample, Inputs, Ruling};
use crate::claim::intervals::Intervals;
use crate::claim::space::Input;
use crate::claim::{Case, Expected, OUTPUT, Plan};
use crate::limitation::Limitation;
use crate::probe::comparison::Finding;
use crate::probe::gather::{Found, Observations, Run};
use crate::values::{Outcome, Value, show_content};
use num_bigint::BigUint;
use onus_core::completion::ClaimStatus;
use onus_core::entry::Held;
use onus_core::json::{self, Decimal};
use onus_core::probe::Content;
use onus_core::text;
use onus_runner::End;
use std::collections::{BTreeMap, BTreeSet, HashMap};

#[derive(Default)]
pub(super) struct Tally<'a> {
    inputs: Inputs,
    counterexamples: Vec<(Vec<(u128, bool)>, Counterexample)>,
    supporting: Vec<&'a Held>,
    contradicting: Vec<&'a Held>,
    blockers: Vec<String>,
    blocking: Vec<&'a Held>,
}

impl<'a> Tally<'a> {
    /// Weighs the runs of one input.
    fn weigh(&mut self, runs: &[&'a Run], disagreement: impl Fn(&Run) -> Option<(String, String)>) {
        let disagreeing: Vec<_> = runs
            .iter()
            .filter_map(|&run| Some((run, disagreement(run)?)))
            .collect();
        match disagreeing.first() {
            None => self.supporting.extend(runs.iter().map(|run| &run.held)),
            Some(_) if disagreeing.len() < runs.len() => self.block_unsteady(runs),
            Some((run, _)) if let Some(obstacle) = obstacle(run) => {
                self.block(&[&run.held], &run.args, obstacle)
            }
            Some((run, (expected, observed))) => {
                let args = run.args.iter().map(Value::to_string).collect();
                let found = Counterexample {
                    args,
                    expected: expected.clone(),
                    observed: observed.clone(),
                    smallest: false,
                    evidence: run.held.evidence_id,
                };
                self.counterexamples
                    .push((run.args.iter().map(Value::size).collect(), found));
                self.contradicting.extend(runs.iter().map(|run| &run.held));
            }
        }
    }

    fn block(&mut self, records: &[&'a Held], args: &[impl std::fmt::Display], what: &str) {
        let sentence = if args.is_empty() {
            format!("It cannot pass: {what}")
        } else {
            format!("At {} {what}", show_arguments(args))
        };
        let blocker = format!(
            "{sentence} ({}).",
            text::join(
                records.iter().take(2).map(|held| held.evidence_id.short()),
                ", "
            )
        );
        if !self.blockers.contains(&blocker) {
            self.blockers.push(blocker);
            self.blocking.extend(records);
        }
    }

    fn block_unsteady(&mut self, runs: &[&'a Run]) {
        self.block(
            &runs.iter().map(|run| &run.held).collect::<Vec<_>>(),
            &runs[0].args,
            "the runs do not repeat: they differ from each other",
        );
    }

    pub fn ruling(self) -> Ruling {
        let Inputs {
            observed: Decimal(observed),
            total: Decimal(total),
            ..
        } = &self.inputs;
        let mut limitations = self.blockers.clone();
        let status = if !self.counterexamples.is_empty() {
            ClaimStatus::Fail
        } else if *total == BigUint::ZERO {
            limitations.push("The claim has no inputs, and an empty list never passes.".to_owned());
            ClaimStatus::Unknown
        } else if !self.blockers.is_empty() {
            ClaimStatus::Unknown
        } else if *observed == BigUint::ZERO {
            ClaimStatus::Unsupported
        } else if observed == total {
            ClaimStatus::Pass
        } else {
            ClaimStatus::Unknown
        };
        for held in self
            .contradicting
            .iter()
            .chain(&self.supporting)
            .chain(&self.blocking)
        {
            let trust = held.trusted.iter().map(|actor| {
                format!("It rests on evidence that onus did not witness; your configuration trusts {actor}.")
            });
            for limitation in held.limitations.iter().cloned().chain(trust) {
                if !limitations.contains(&limitation) {
                    limitations.push(limitation);
                }
            }
        }
        // Newest first, and no record on both sides.
        let mut listed = BTreeSet::new();
        let mut ids = |mut records: Vec<&Held>| -> Vec<_> {
            records.sort_by_key(|held| std::cmp::Reverse(held.index));
            records
                .iter()
                .map(|held| held.evidence_id)
                .filter(|&id| listed.insert(id))
                .collect()
        };
        let agreed = self
            .inputs
            .observed
            .0
            .clone()
            .max(self.inputs.draws.0.into());
        Ruling {
            status,
            tested: status == ClaimStatus::Unknown
                && self.blockers.is_empty()
                && agreed >= super::TESTED_INPUTS.into(),
            counterexample: self
                .counterexamples
                .into_iter()
                .min_by(|a, b| a.0.cmp(&b.0))
                .map(|(_, found)| found),
            contradicting: ids(self.contradicting),
            supporting: ids(self.supporting),
            blocking: ids(self.blocking),
            inputs: self.inputs,
            blockers: self.blockers,
            limitations,
            other_build: None,
            blocks: None,
            borrowed: Vec::new(),
        }
    }
}

pub(super) fn by_arguments(runs: &[Run]) -> HashMap<Vec<u8>, Vec<&Run>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for run in runs {
        groups
            .entry(json::canonical(&run.args))
            .or_default()
            .push(run);
    }
    groups
}

pub(super) fn show_arguments(args: &[impl std::fmt::Display]) -> String {
    format!("({})", text::clip(&text::join(args, ", "), 200))
}

/// What was expected and what was observed, where a run disagrees with its case.
pub fn disagreement(
    expected: &Expected,
    expected_bytes: &BTreeMap<usize, Vec<u8>>,
    outcome: &Outcome,
    buffers: &BTreeMap<usize, Vec<u8>>,
) -> Option<(String, String)> {
    let agrees = match (expected, outcome) {
        (Expected::Ends(expected), Outcome::Ends(observed)) => expected == observed,
        (Expected::AnyReturn, Outcome::Void | Outcome::Returns(_)) => true,
        (Expected::Value(expected), Outcome::Returns(observed)) => expected.same_as(observed),
        (Expected::String(expected), Outcome::Returns(Value::Pointer { string, .. })) => {
            Some(expected) == string.as_ref()
        }
        (Expected::Pointer(expected), Outcome::Returns(Value::Pointer { points, .. })) => {
            expected == points
        }
        _ => false,
    };
    if !agrees {
        return Some((expected.to_string(), outcome.to_string()));
    }
    expected_bytes.iter().find_map(|(position, start)| {
        let observed = buffers.get(position).map_or(&[][..], |bytes| {
            if *position == OUTPUT {
                bytes
            } else {
                &bytes[..bytes.len().min(start.len())]
            }
        });
        let show = |bytes: &[u8]| {
            let shown = show_content(&Content::of(bytes, &mut Vec::new()));
            if *position == OUTPUT {
                format!("the output {shown}")
            } else {
                format!("argument {position} starts {shown}")
            }
        };
        (observed != start).then(|| (show(start), show(observed)))
    })
}

pub(super) fn tally_cases<'a>(
    cases: &[Case],
    expected_bytes: &[BTreeMap<usize, Vec<u8>>],
    observations: &'a Observations,
) -> Tally<'a> {
    let (mut tally, runs) = (Tally::default(), by_arguments(&observations.runs));
    let inputs: BTreeSet<_> = cases
        .iter()
        .map(|case| json::canonical(&case.args))
        .collect();
    tally.inputs.total.0 = inputs.len().into();
    tally.inputs.observed.0 = inputs
        .iter()
        .filter(|&input| runs.contains_key(input))
        .count()
        .into();
    for (case, bytes) in cases.iter().zip(expected_bytes) {
        if bytes.len() != case.buffers.len() {
            tally.blockers.push(format!(
                "What the case {} expects of a buffer was redacted.",
                show_arguments(&case.args)
            ));
        }
        let runs = runs
            .get(&json::canonical(&case.args))
            .map_or(&[][..], Vec::as_slice);
        tally.weigh(runs, |run| {
            disagreement(&case.expected, bytes, &run.outcome, &run.buffers)
        });
    }
    tally
}

pub(super) fn tally_comparisons<'a>(plan: &Plan, observations: &'a Observations) -> Tally<'a> {
    let space = &plan.space;
    let mut tally = Tally::default();
    let mut swept = Intervals::default();
    let mut searched = 0;
    for Found { held, finding, .. } in &observations.findings {
        match finding {
            Finding::Sweep { completed } => {
                swept.add(
                    completed
                        .ranges()
                        .map(|range| range.start..range.end.min(space.positions())),
                );
                tally.supporting.push(held);
            }
            Finding::Search {
                directed, draws, ..
            } => {
                // Drawn inputs may all be one.
                searched = searched.max((*directed).max(draws.0.min(1)));
                tally.inputs.draws.0 = tally.inputs.draws.0.saturating_add(draws.0);
                tally.supporting.push(held);
            }
            _ => {}
        }
    }
    let is_smallest = |input: &Input| {
        space
            .position(input)
            .is_some_and(|position| swept.gaps_below(position).count() == 0)
    };
    let calls = by_arguments(if plan.is_plain {
        &observations.runs
    } else {
        &[]
    });
    // The inputs on which the model was held against single calls.
    let mut singles = BTreeSet::new();
    for Found {
        held,
        finding,
        input,
        ..
    } in &observations.findings
    {
        match finding {
            Finding::Differ {
                args,
                expected,
                observed,
                ..
            } => {
                let size = match input {
                    Some(input) if space.has_only_numbers() => {
                        space.values(input).iter().map(Value::size).collect()
                    }
                    _ => vec![(args.concat().len() as u128, false)],
                };
                let found = Counterexample {
                    args: args.clone(),
                    expected: expected.clone(),
                    observed: observed.clone(),
                    smallest: input.as_ref().is_some_and(is_smallest),
                    evidence: held.evidence_id,
                };
                tally.counterexamples.push((size, found));
                tally.contradicting.push(held);
            }
            Finding::Obstacle { args, why } => tally.block(&[held], args, why),
            Finding::UnrepeatedDisagreement { args } => {
                tally.block(&[held], args, "a disagreement did not repeat in a fresh process, so the function or the model has hidden state");
            }
            Finding::EvaluateModel {
                args,
                outcome: Outcome::Returns(expected),
            } => {
                let (Some(input), Some(runs)) =
                    (space.input_of(args), calls.get(&json::canonical(args)))
                else {
                    continue;
                };
                let failures = tally.counterexamples.len();
                tally.weigh(runs, |run| {
                    disagreement(
                        &Expected::Value(expected.clone()),
                        &BTreeMap::new(),
                        &run.outcome,
                        &run.buffers,
                    )
                });
                if let Some((_, found)) = tally.counterexamples.get_mut(failures) {
                    found.smallest = is_smallest(&input);
                    tally.contradicting.push(held);
                }
                singles.insert(input);
            }
            // A decompilation that crashes where the binary returns is wrong.
            Finding::EvaluateModel {
                args,
                outcome: Outcome::Ends(end),
            } if plan.scenario.is_decompiled()
                && let Some(runs) = calls.get(&json::canonical(args))
                && runs
                    .iter()
                    .all(|run| matches!(run.outcome, Outcome::Returns(_))) =>
            {
                tally.weigh(runs, |run| Some((end.to_string(), run.outcome.to_string())));
                tally.contradicting.push(held);
            }
            Finding::EvaluateModel { args, outcome } => tally.block(
                &[held],
                args,
                &format!("the model itself ended with {outcome}"),
            ),
            Finding::Sweep { .. } | Finding::Search { .. } | Finding::Blocks(_) => {}
        }
    }
    let is_swept = |input: &Input| {
        space
            .position(input)
            .is_some_and(|position| swept.contains(position))
    };
    let mut calls: Vec<_> = calls
        .values()
        .filter_map(|runs| Some((space.input_of(&runs[0].args)?, runs)))
        .collect();
    calls.sort_by_key(|(_, runs)| runs[0].held.index);
    for (input, runs) in calls {
        // Runs that differ from each other cannot all agree with one model.
        if runs
            .iter()
            .any(|run| !run.outcome.same_as(&runs[0].outcome))
        {
            tally.block_unsteady(runs);
        }
        if !singles.contains(&input) && is_swept(&input) {
            for run in runs {
                tally.block(
                    &[&run.held],
                    &run.args,
                    "a single call has not been held against the model",
                );
            }
        }
    }

    let covered =
        BigUint::from(swept.count()) + singles.iter().filter(|input| !is_swept(input)).count();
    // A search never completes a claim.
    let searched = searched.min(
        space
            .countable_total()
            .map_or(u64::MAX, |total| total.saturating_sub(1)),
    );
    tally.inputs.observed.0 = covered.max(searched.into());
    tally.inputs.more_than_total = space.total().is_none();
    tally.inputs.total.0 = space.total().unwrap_or_else(|| BigUint::from(1u8) << 128);
    tally
}

/// Why a run that seems to disagree may show only a limit of the harness.
pub(super) fn obstacle(run: &Run) -> Option<&'static str> {
    if run.outcome == Outcome::Ends(End::Exit(127)) && Limitation::MissingImports.limits(&run.held)
    {
        Some("it needed an import that nothing defines")
    } else if Limitation::UnreadString.limits(&run.held) {
        Some("the string that it returned could not be read whole")
    } else {
        None
    }
}
