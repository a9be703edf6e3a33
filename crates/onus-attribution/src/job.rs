//! Attribution's part of the report: how many actions answer the four questions.

use jiff::civil::Date;
use onus_core::entry::Kind;
use onus_core::text::count;
use onus_core::{Outcome, Result, Verdict};
use onus_flow::{Job, JobName, Judgement, Scope};
use onus_ledger::{Filter, Ledger};
use schemars::JsonSchema;
use serde::Serialize;

use crate::judge::{Attributed, AttributedView, attribute};

const NEWEST_SHOWN: usize = 10;

pub struct Attribution;

/// A log may hold millions of actions, so each is asked the questions as it is read, and only the newest are kept.
#[derive(Default)]
pub struct Tally {
    actions: usize,
    answered: usize,
    newest: Vec<Attributed>,
}

#[derive(Serialize, JsonSchema)]
pub struct AttributionView {
    actions: usize,
    answered: usize,
    newest: Vec<AttributedView>,
}

impl Job for Attribution {
    const NAME: JobName = JobName::Attribution;
    type Records = Tally;
    type View = AttributionView;

    /// No action is about a target.
    fn read(ledger: &Ledger, scope: Scope) -> Result<Tally> {
        let mut tally = Tally::default();
        ledger.each_entry(
            &Filter {
                kind: Some(Kind::Action),
                target: scope.target,
                ..Filter::default()
            },
            |entry| {
                tally.actions += 1;
                // A redacted action answers nothing.
                if entry.body.is_some() {
                    let attributed = attribute(entry)?;
                    tally.answered += usize::from(attributed.outcome() == Outcome::Held);
                    if tally.actions <= NEWEST_SHOWN {
                        tally.newest.push(attributed);
                    }
                }
                Ok(true)
            },
        )?;
        Ok(tally)
    }

    fn judge(
        Tally {
            actions,
            answered,
            newest,
        }: Tally,
        _: Date,
    ) -> Judgement<AttributionView> {
        let mut verdicts = Vec::new();
        if actions > 0 {
            let (outcome, status) = if answered == actions {
                (Outcome::Held, "answered")
            } else {
                (Outcome::NotEvaluable, "unanswered")
            };
            let title = format!(
                "{answered} of {} answer all four questions; the newest:",
                count(actions, "action")
            );
            let line = |one: &Attributed| {
                let answers = one
                    .answers
                    .iter()
                    .filter(|answer| answer.answered_from_single_entry)
                    .count();
                format!("{answers} of 4: {}", one.title())
            };
            verdicts
                .push(Verdict::new(outcome, status, title).with_details(newest.iter().map(line)));
        }
        Judgement {
            verdicts,
            view: AttributionView {
                actions,
                answered,
                newest: newest.iter().map(Attributed::view).collect(),
            },
        }
    }
}
