//! Confirms a suspect input in fresh processes, and makes the records of what the engine saw.

use onus_core::evidence::Evidence;
use onus_core::probe::Content;
use onus_core::{Code, Result, json, text};
use onus_flow::Probe;
use onus_ledger::{Batch, Ledger};
use onus_runner::calls::Circumstances;

use super::rig::Rig;
use super::runner::Trial;
use crate::claim::space::Input;
use crate::claim::{Claim, Expectation};
use crate::limitation::Limitation;
use crate::probe::call::to_arguments;
use crate::probe::comparison::{Binding, Comparison, Finding};
use crate::values::Outcome;

const MOST_LIMITATION_BYTES: usize = 900;
/// A difference may rest on a few bits of an address, which two processes have in common by chance too often.
const RUNS_ALONE: usize = 6;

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
            Finding::Search {
                directed: 0,
                draws: json::Decimal(0),
                ..
            } => Some(Limitation::NothingCompared),
            Finding::Search { .. } => Some(Limitation::OnlyASearch),
            _ => None,
        };
        rig.callee
            .ran(
                record.limited_by(limitation),
                circumstances,
                &rig.callee.harness.shims(),
            )
            .limited_by(
                rig.callee
                    .remote
                    .iter()
                    .flat_map(|other| other.as_guest("The other build", &other.harness.shims())),
            )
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

    /// The target's side of a plain claim is an ordinary call, which other claims and a report can use too.
    fn examine_as_calls(&self, input: &Input) -> Result<Examined> {
        let args = self.rig.plan.space.values(input);
        let (expected, circumstances) = self.rig.runner.evaluate(input)?;
        let mut batch = self.batch(
            &Finding::EvaluateModel {
                args: args.clone(),
                outcome: expected.clone(),
            },
            circumstances,
        );
        let has_ended = matches!(expected, Outcome::Ends(_));
        if has_ended && !self.rig.plan.scenario.is_decompiled() {
            return Ok(Examined::Obstacle(batch));
        }
        let unrepeated = self.evidence(
            &Finding::UnrepeatedDisagreement { args: args.clone() },
            circumstances,
        );
        let arguments = to_arguments(&args, |content| self.ledger.content(content))?;
        let mut last = None;
        for _ in 0..2 {
            let called = match self.rig.callee.call(&args, &arguments) {
                Err(error) if error.code == Code::MissingImport => {
                    let lacking = Finding::Obstacle {
                        args: args.iter().map(ToString::to_string).collect(),
                        why: error.message,
                    };
                    return Ok(Examined::Obstacle(self.batch(&lacking, circumstances)));
                }
                called => called?,
            };
            let outcome = called.observation.outcome.clone();
            if last.replace(called.record.evidence_id) != Some(called.record.evidence_id) {
                batch = called.add_to(batch);
            }
            match outcome {
                // Where both sides crash, nothing was compared.
                Outcome::Ends(_) if has_ended => return Ok(Examined::Obstacle(batch)),
                _ if outcome.same_as(&expected) => {
                    return Ok(Examined::Obstacle(batch.witnessed(unrepeated)));
                }
                // It hung once among other calls and now alone; a third wait would say nothing new.
                Outcome::Ends(end) if end.was_cut_short() => break,
                _ => {}
            }
        }
        if self.rig.runner.evaluate(input)?.0.same_as(&expected) {
            Ok(Examined::Counterexample(batch))
        } else {
            Ok(Examined::Obstacle(
                Batch::default()
                    .blobs(self.rig.callee.blobs())
                    .witnessed(unrepeated),
            ))
        }
    }

    /// Each side alone in a fresh process, several times. A large input is pushed to `blobs`.
    pub fn compare_alone(
        &self,
        input: &Input,
        blobs: &mut Vec<Vec<u8>>,
    ) -> Result<(Finding, Circumstances)> {
        let plan = self.rig.plan;
        let args = plan
            .space
            .show(&plan.scenario, self.rig.callee.harness.platform, input);
        let (mut trial, circumstances) = self.rig.runner.try_once(input)?;
        for _ in 1..RUNS_ALONE {
            let Trial::Differ {
                expected,
                observed,
                was_cut_short: false,
            } = &trial
            else {
                break;
            };
            trial = match self.rig.runner.try_once(input)?.0 {
                Trial::Differ {
                    expected: again,
                    observed: seen,
                    ..
                } if (&again, &seen) != (expected, observed) => Trial::Agree,
                next => next,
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
