//! Confirms a suspect input in fresh processes, and makes the records of what the engine saw.

use onus_core::evidence::Evidence;
use onus_core::probe::Content;
use onus_core::{Result, json, text};
use onus_flow::Probe;
use onus_ledger::{Batch, Ledger};
use onus_runner::End;
use onus_runner::calls::Circumstances;

use super::rig::{Ran, Rig, Side};
use super::transcript::{Difference, difference, result_bits, result_of};
use crate::claim::space::Input;
use crate::claim::{Claim, Expectation};
use crate::limitation::Limitation;
use crate::probe::call::to_arguments;
use crate::probe::comparison::{Binding, Comparison, Finding};
use crate::values::{Outcome, Value};

/// How the runtime ends a side that skipped its checks.
const LEFT_EARLY: End = End::Exit(123);
/// How the loader ends a process that calls an import which nothing defines.
const UNDEFINED_IMPORT: End = End::Exit(127);
const MOST_LIMITATION_BYTES: usize = 900;

pub struct Witness<'a> {
    pub ledger: &'a Ledger,
    pub claim: &'a Claim,
    pub rig: &'a Rig<'a>,
}

/// What a suspect input turned out to be, with records that are not yet in the ledger.
pub enum Examined {
    Counterexample(Batch),
    /// It cannot be compared, or it agrees when it runs alone.
    Obstacle(Batch),
}

/// One run of each side.
enum Trial {
    Differ {
        expected: String,
        observed: String,
        was_cut_short: bool,
    },
    Agree,
    Uncomparable(String),
}

impl Witness<'_> {
    pub fn evidence(&self, finding: &Finding, circumstances: Circumstances) -> Evidence {
        let Self { claim, rig, .. } = self;
        let binding = Binding {
            prediction: claim.digest,
            place: claim.prediction.place.clone(),
            prototype: claim.prediction.prototype.clone(),
            model_sha256: match &claim.prediction.expects {
                Expectation::Model { model, .. } => json::digest(model),
                other => json::digest(other),
            },
            borrowed: rig.borrowed.clone(),
            timeout_ms: rig.callee.harness.timeout.as_millis() as u64,
            build: rig.callee.build(),
            libraries: rig.callee.loaded(),
        };
        let mut record = Comparison::record(rig.callee.subject, &binding, finding);
        record.evidence_links.push(claim.record.evidence_id);
        if !rig.borrowed.is_empty() {
            let borrowed = format!(
                "The model borrowed from the target: {}.",
                text::join(&rig.borrowed, ", ")
            );
            record = record.limited_by([text::clip(&borrowed, MOST_LIMITATION_BYTES)]);
        }
        let limitation = match finding {
            Finding::Sweep { .. } if rig.plan.is_plain => Some(Limitation::OnlyTheResult),
            Finding::Sweep { .. } => Some(Limitation::OnlyStatedEffects),
            Finding::Search { .. } => Some(Limitation::OnlyASearch),
            _ => None,
        };
        rig.callee
            .ran(record.limited_by(limitation), circumstances)
            .limited_by(&rig.limitations)
            .sealed()
    }

    pub fn batch(&self, finding: &Finding, circumstances: Circumstances) -> Batch {
        Batch::default()
            .blobs(self.rig.callee.blobs())
            .witnessed(self.evidence(finding, circumstances))
    }

    /// Without circumstances nothing ran, and nothing is recorded.
    pub fn record(&self, finding: &Finding, circumstances: Option<Circumstances>) -> Result<()> {
        if let Some(circumstances) = circumstances {
            self.ledger.submit(self.batch(finding, circumstances))?;
        }
        Ok(())
    }

    pub fn examine(&self, input: &Input) -> Result<Examined> {
        if self.rig.plan.is_plain {
            return self.examine_as_calls(input);
        }
        let mut blobs = Vec::new();
        let (finding, circumstances) = self.compare_alone(input, &mut blobs)?;
        let batch = self.batch(&finding, circumstances).blobs(blobs);
        Ok(if matches!(finding, Finding::Differ { .. }) {
            Examined::Counterexample(batch)
        } else {
            Examined::Obstacle(batch)
        })
    }

    /// What the model of a plain claim gives, alone in a fresh process.
    pub fn evaluate(&self, input: &Input) -> Result<(Outcome, Circumstances)> {
        let (ran, circumstances) = self.rig.alone(Side::Prediction, input)?;
        let outcome = match ran {
            Ran::Returned(items) => Outcome::Returns(Value::from_bits(
                self.claim.prediction.prototype.0.returns,
                result_bits(&items),
            )),
            Ran::Ended { end, .. } => Outcome::Ends(end),
        };
        Ok((outcome, circumstances))
    }

    /// The target's side of a plain claim is an ordinary call, which other claims and a report can use too.
    fn examine_as_calls(&self, input: &Input) -> Result<Examined> {
        let args = self.rig.plan.space.values(input);
        let (expected, circumstances) = self.evaluate(input)?;
        let mut batch = self.batch(
            &Finding::EvaluateModel {
                args: args.clone(),
                outcome: expected.clone(),
            },
            circumstances,
        );
        if matches!(expected, Outcome::Ends(_)) {
            return Ok(Examined::Obstacle(batch));
        }
        let unrepeated = self.evidence(
            &Finding::UnrepeatedDisagreement { args: args.clone() },
            circumstances,
        );
        let arguments = to_arguments(&args, |content| self.ledger.content(content))?;
        let mut last = None;
        for _ in 0..2 {
            let called = self.rig.callee.call(&args, &arguments)?;
            let outcome = called.observation.outcome.clone();
            if last.replace(called.record.evidence_id) != Some(called.record.evidence_id) {
                batch = called.add_to(batch);
            }
            match outcome {
                _ if outcome.same_as(&expected) => {
                    return Ok(Examined::Obstacle(batch.witnessed(unrepeated)));
                }
                // It hung once among other calls and now alone; a third wait would say nothing new.
                Outcome::Ends(end) if end.was_cut_short() => break,
                _ => {}
            }
        }
        if self.evaluate(input)?.0.same_as(&expected) {
            Ok(Examined::Counterexample(batch))
        } else {
            Ok(Examined::Obstacle(
                Batch::default()
                    .blobs(self.rig.callee.blobs())
                    .witnessed(unrepeated),
            ))
        }
    }

    fn try_once(&self, input: &Input) -> Result<(Trial, Circumstances)> {
        let (predicted, circumstances) = self.rig.alone(Side::Prediction, input)?;
        let expected = match predicted {
            Ran::Returned(items) => items,
            Ran::Ended { end, in_call } => {
                let why = match (end, in_call) {
                    (_, true) => format!("the prediction itself ended with {end}"),
                    (LEFT_EARLY, _) => "the claim's C left before its checks; to skip inputs, narrow `over` in place of `return`".to_owned(),
                    _ => format!("the C around the prediction ended with {end}"),
                };
                return Ok((Trial::Uncomparable(why), circumstances));
            }
        };
        let labels = &self.rig.labels;
        let trial = match self.rig.alone(Side::Target, input)?.0 {
            Ran::Ended {
                end: UNDEFINED_IMPORT,
                ..
            } if circumstances.lazily_bound => {
                Trial::Uncomparable("it needed an import that nothing defines".to_owned())
            }
            Ran::Ended {
                end,
                in_call: false,
            } => Trial::Uncomparable(format!("the C around the call ended with {end}")),
            Ran::Ended { end, .. } => Trial::Differ {
                expected: result_of(&expected, labels),
                observed: end.to_string(),
                was_cut_short: end.was_cut_short(),
            },
            Ran::Returned(observed) => {
                match difference(&expected, &observed, self.rig.plan.scenario.ulps, labels) {
                    Some(Difference::Is { expected, observed }) => Trial::Differ {
                        expected,
                        observed,
                        was_cut_short: false,
                    },
                    Some(Difference::Uncomparable(what)) => Trial::Uncomparable(format!(
                        "{what} is a pointer to memory that is not known; say in `observe` or `ensure` what matters of it"
                    )),
                    None => Trial::Agree,
                }
            }
        };
        Ok((trial, circumstances))
    }

    /// Each side alone in a fresh process, twice. A large input is pushed to `blobs`.
    pub fn compare_alone(
        &self,
        input: &Input,
        blobs: &mut Vec<Vec<u8>>,
    ) -> Result<(Finding, Circumstances)> {
        let plan = self.rig.plan;
        let args = plan.space.show(&plan.scenario, input);
        let (mut trial, circumstances) = self.try_once(input)?;
        if let Trial::Differ {
            expected,
            observed,
            was_cut_short: false,
        } = &trial
        {
            trial = match self.try_once(input)?.0 {
                Trial::Differ {
                    expected: again,
                    observed: seen,
                    ..
                } if (&again, &seen) != (expected, observed) => Trial::Agree,
                second => second,
            };
        }
        let finding = match trial {
            Trial::Differ {
                expected, observed, ..
            } => Finding::Differ {
                input: Content::of(&plan.space.to_bytes(input), blobs),
                args,
                expected,
                observed,
            },
            Trial::Uncomparable(why) => Finding::Obstacle { args, why },
            Trial::Agree => {
                let why = "a disagreement did not repeat in a fresh process, so the function or the prediction has hidden state";
                Finding::Obstacle {
                    args,
                    why: why.to_owned(),
                }
            }
        };
        Ok((finding, circumstances))
    }
}
