//! The lab's part of the report: each case's newest run, judged from what its models gave.

use jiff::civil::Date;
use onus_core::entry::{Arrival, Held};
use onus_core::{ErrorKind, EvidenceId, Outcome, Result, Verdict};
use onus_flow::{Job, JobName, Judgement, Probe, Scope};
use onus_ledger::Ledger;
use schemars::JsonSchema;
use serde::Serialize;

use crate::judge::{self, Answer};
use crate::probe::{LabRun, Results};

pub struct Lab;

struct RecordedRun {
    held: Held,
    case: String,
    is_current: bool,
    /// An error where they were redacted, or did not come with the bundle.
    results: Result<Results>,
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
        let records = LabRun::records(ledger, scope.target)?;
        let superseded = onus_flow::superseded_among(&records.read);
        let mut runs = Vec::new();
        for run in records.read {
            let is_current = !superseded.contains(&run.held.evidence_id);
            if is_current || scope.with_superseded {
                let results = match Results::read(ledger, &run) {
                    Err(error) if error.kind == ErrorKind::Altered => return Err(error),
                    results => results,
                };
                runs.push(RecordedRun {
                    held: run.held,
                    case: run.parameters.case,
                    is_current,
                    results,
                });
            }
        }
        Ok(Runs {
            runs,
            unreadable: records.unreadable,
        })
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
                Ok(results) => judge::judge(&results.rows()),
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
