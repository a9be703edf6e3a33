//! What a judge decides. Reports, pages, JUnit, `cite` and exit codes are all made from these values.

use crate::entry::Held;
use crate::ids::EvidenceId;

words! {
    /// From best to worst.
    pub enum Outcome { Held = "held", NotEvaluable = "not-evaluable", DidNotHold = "did-not-hold" }
}

impl Outcome {
    /// The worst of several. An empty list never holds.
    pub fn of_all(outcomes: impl IntoIterator<Item = Self>) -> Self {
        outcomes.into_iter().max().unwrap_or(Self::NotEvaluable)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub outcome: Outcome,
    /// The job's own word for the outcome, such as `pass` or `stale`.
    pub status: String,
    pub title: String,
    pub details: Vec<String>,
    /// The record that is judged: a prediction, a measurement, a run.
    pub record: Option<EvidenceId>,
    /// False where a later record answers the same question. Such a verdict is counted nowhere.
    pub is_current: bool,
}

impl Verdict {
    pub fn new(outcome: Outcome, status: impl ToString, title: impl Into<String>) -> Self {
        Self {
            outcome,
            status: status.to_string(),
            title: title.into(),
            details: Vec::new(),
            record: None,
            is_current: true,
        }
    }

    #[must_use]
    pub fn with_details(self, details: impl IntoIterator<Item = String>) -> Self {
        Self {
            details: details.into_iter().collect(),
            ..self
        }
    }

    /// Makes this the verdict on a record. What onus did not witness decides nothing, for or against.
    #[must_use]
    pub fn on(mut self, held: &Held, is_current: bool) -> Self {
        self.title += &format!(" [{}, {}]", held.evidence_id.short(), held.standing());
        if !held.counts() {
            self.details.push(format!(
                "its record says `{}`; `onus replay` repeats it here",
                self.status
            ));
            self.status = Outcome::NotEvaluable.to_string();
            self.outcome = Outcome::NotEvaluable;
        }
        Self {
            record: Some(held.evidence_id),
            is_current,
            ..self
        }
    }
}
