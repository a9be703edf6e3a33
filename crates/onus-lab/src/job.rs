//! The lab's part of the report: each case's newest run, judged from what its models gave.

use jiff::civil::Date;
use onus_core::entry::{Arrival, Held};
use onus_core::{ErrorKind, EvidenceId, Outcome, Result, Verdict};
use onus_flow::{Job, JobName, Judgement, Observed, Scope, Series};
use onus_ledger::Ledger;
use schemars::JsonSchema;
use serde::Serialize;

use crate::change;
use crate::change::probe::LabChange;
use crate::change::seen::Seen;
use crate::judge::{self, Answer};
use crate::probe::{LabRun, Results};

pub struct Lab;

struct RecordedRun {
    held: Held,
    case: String,
    is_current: bool,
    /// An error where they were redacted, or did not come with the bundle.
    results: Result<Compared>,
}

enum Compared {
    Fixtures(Results),
    Tests {
        seen: Box<Seen>,
        expect_changed: Vec<String>,
    },
}

impl Runs {
    fn add<P: Series>(
        &mut self,
        ledger: &Ledger,
        scope: Scope,
        read: impl Fn(&Observed<P>) -> (String, Result<Compared>),
    ) -> Result<()> {
        let records = P::records(ledger, scope.target)?;
        let superseded = onus_flow::superseded_among(&records.read);
        self.unreadable.extend(records.unreadable);
        for run in records.read {
            let is_current = !superseded.contains(&run.held.evidence_id);
            if is_current || scope.with_superseded {
                let (case, results) = match read(&run) {
                    (_, Err(error)) if error.kind == ErrorKind::Altered => return Err(error),
                    read => read,
                };
                self.runs.push(RecordedRun {
                    held: run.held,
                    case,
                    is_current,
                    results,
                });
            }
        }
        Ok(())
    }
}

pub struct Runs {
    runs: Vec<RecordedRun>,
    unreadable: Vec<Verdict>,
}

#[derive(Serialize, JsonSchema)]
pub struct CaseLine {
    case: String,
    evidence_id: EvidenceId,
    arrival: Arrival,
    verdicts: Vec<Answer>,
}

#[derive(Serialize, JsonSchema)]
pub struct LabView {
    cases: Vec<CaseLine>,
}

impl Job for Lab {
    const NAME: JobName = JobName::Lab;
    type Records = Runs;
    type View = LabView;

    fn read(ledger: &Ledger, scope: Scope) -> Result<Runs> {
        let mut runs = Runs {
            runs: Vec::new(),
            unreadable: Vec::new(),
        };
        runs.add::<LabRun<'_>>(ledger, scope, |run| {
            (
                run.parameters.case.clone(),
                Results::read(ledger, run).map(Compared::Fixtures),
            )
        })?;
        runs.add::<LabChange>(ledger, scope, |change| {
            let expect_changed = change.parameters.asked.expect_changed.clone();
            (
                change.parameters.title(),
                change.observation.seen(ledger).map(|seen| Compared::Tests {
                    seen: Box::new(seen),
                    expect_changed,
                }),
            )
        })?;
        Ok(runs)
    }

    fn judge(Runs { runs, unreadable }: Runs, _: Date) -> Judgement<LabView> {
        let mut verdicts = unreadable;
        let mut cases = Vec::new();
        for RecordedRun {
            held,
            case,
            is_current,
            results,
        } in runs
        {
            let answers = match results {
                Ok(Compared::Fixtures(results)) => judge::judge(&results.rows()),
                Ok(Compared::Tests {
                    seen,
                    expect_changed,
                }) => change::judge::judge(&seen, &expect_changed),
                Err(error) => {
                    let verdict = Verdict::new(
                        Outcome::NotEvaluable,
                        Outcome::NotEvaluable,
                        format!("{case}: its results cannot be read"),
                    );
                    verdicts.push(
                        verdict
                            .with_details([error.to_string()])
                            .on(&held, is_current),
                    );
                    Vec::new()
                }
            };
            for verdict in answers.iter().map(Answer::verdict) {
                verdicts.push(
                    Verdict {
                        title: format!("{case}, {}", verdict.title),
                        ..verdict
                    }
                    .on(&held, is_current),
                );
            }
            if is_current {
                cases.push(CaseLine {
                    case,
                    evidence_id: held.evidence_id,
                    arrival: held.arrival,
                    verdicts: answers,
                });
            }
        }
        Judgement {
            verdicts,
            view: LabView { cases },
        }
    }
}
