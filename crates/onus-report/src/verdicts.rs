//! The one place where the five judges are asked.

use std::fmt;

use jiff::civil::Date;
use onus_attribution::{Attribution, AttributionView};
use onus_audit::{Audit, AuditView};
use onus_behaviour::Behaviour;
use onus_behaviour::view::BehaviourView;
use onus_core::{Outcome, Result, Verdict};
use onus_flow::{Job, JobName, Judgement, Scope};
use onus_lab::{Lab, LabView};
use onus_ledger::Ledger;
use onus_offsets::{Offsets, OffsetsView};
use schemars::JsonSchema;
use serde::Serialize;

fn judge<J: Job>(ledger: &Ledger, scope: Scope, today: Date) -> Result<Judgement<J::View>> {
    Ok(J::judge(J::read(ledger, scope)?, today))
}

/// The verdicts of one job.
pub fn verdicts_of(
    job: JobName,
    ledger: &Ledger,
    scope: Scope,
    today: Date,
) -> Result<Vec<Verdict>> {
    Ok(match job {
        JobName::Behaviour => judge::<Behaviour>(ledger, scope, today)?.verdicts,
        JobName::Offsets => judge::<Offsets>(ledger, scope, today)?.verdicts,
        JobName::Audit => judge::<Audit>(ledger, scope, today)?.verdicts,
        JobName::Lab => judge::<Lab>(ledger, scope, today)?.verdicts,
        JobName::Attribution => judge::<Attribution>(ledger, scope, today)?.verdicts,
    })
}

pub fn title_of(job: JobName) -> &'static str {
    match job {
        JobName::Behaviour => "Behaviour",
        JobName::Offsets => "Offsets",
        JobName::Audit => "Audit",
        JobName::Lab => "Lab",
        JobName::Attribution => "Attribution",
    }
}

#[derive(Serialize, JsonSchema)]
struct OtherViews {
    offsets: OffsetsView,
    audit: AuditView,
    lab: LabView,
    attribution: AttributionView,
}

#[derive(Serialize, JsonSchema)]
pub struct Verdicts {
    #[serde(flatten)]
    pub behaviour: BehaviourView,
    /// A report on one claims file has none.
    #[serde(flatten)]
    others: Option<OtherViews>,
    #[serde(skip)]
    pub all: Vec<(JobName, Verdict)>,
}

impl Verdicts {
    pub fn of_ledger(ledger: &Ledger, scope: Scope, today: Date) -> Result<Self> {
        let mut verdicts = Self::of_claims(judge::<Behaviour>(ledger, scope, today)?);
        verdicts.others = Some(OtherViews {
            offsets: verdicts.add::<Offsets>(ledger, scope, today)?,
            audit: verdicts.add::<Audit>(ledger, scope, today)?,
            lab: verdicts.add::<Lab>(ledger, scope, today)?,
            attribution: verdicts.add::<Attribution>(ledger, scope, today)?,
        });
        Ok(verdicts)
    }

    pub fn of_claims(Judgement { verdicts, view }: Judgement<BehaviourView>) -> Self {
        Self {
            behaviour: view,
            others: None,
            all: verdicts
                .into_iter()
                .map(|verdict| (JobName::Behaviour, verdict))
                .collect(),
        }
    }

    fn add<J: Job>(&mut self, ledger: &Ledger, scope: Scope, today: Date) -> Result<J::View> {
        let Judgement { verdicts, view } = judge::<J>(ledger, scope, today)?;
        self.all
            .extend(verdicts.into_iter().map(|verdict| (J::NAME, verdict)));
        Ok(view)
    }

    pub fn has_all_jobs(&self) -> bool {
        self.others.is_some()
    }

    /// Those that count.
    pub fn current(&self) -> impl Iterator<Item = &Verdict> {
        self.all
            .iter()
            .map(|(_, verdict)| verdict)
            .filter(|verdict| verdict.is_current)
    }

    pub fn current_of(&self, job: JobName) -> impl Iterator<Item = &Verdict> {
        self.all
            .iter()
            .filter(move |(of, verdict)| *of == job && verdict.is_current)
            .map(|(_, verdict)| verdict)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Totals {
    pub held: usize,
    pub did_not_hold: usize,
    pub not_evaluable: usize,
}

impl Totals {
    pub fn add<'a>(&mut self, verdicts: impl IntoIterator<Item = &'a Verdict>) {
        for verdict in verdicts {
            match verdict.outcome {
                Outcome::Held => self.held += 1,
                Outcome::DidNotHold => self.did_not_hold += 1,
                Outcome::NotEvaluable => self.not_evaluable += 1,
            }
        }
    }
}

/// The headline of a report.
impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::default() {
            return f.write_str("Nothing is judged yet");
        }
        write!(
            f,
            "{} did not hold, {} not evaluable, {} held",
            self.did_not_hold, self.not_evaluable, self.held
        )
    }
}
