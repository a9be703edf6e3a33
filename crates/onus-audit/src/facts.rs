//! Facts in euthyna's contract, and the state of each criterion. A fact has no score, severity or advice.

use std::collections::HashSet;

use onus_core::document::Document;
use onus_core::json::{Object, Value};
use onus_core::text::count;
use onus_core::{EvidenceId, Gap, Outcome, words};
use onus_git::Oid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

words! {
    pub enum Kind {
        History = "history", Reintroduction = "reintroduction", TestCoverage = "test_coverage",
        Dependency = "dependency", Advisory = "advisory",
        /// Only ever something that was not evaluated.
        HistoryOrigins = "history-origins",
    }
}

words! {
    pub enum Status { Established = "established", Refuted = "refuted", Unknown = "unknown" }
}

words! {
    pub enum Method { Command = "command", Static = "static", Tool = "tool" }
}

words! {
    pub enum Precision { Exact = "exact", Approximate = "approximate" }
}

words! {
    pub enum State { Clean = "clean", NotEvaluable = "not-evaluable", Flagged = "flagged" }
}

impl State {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Clean => Outcome::Held,
            Self::NotEvaluable => Outcome::NotEvaluable,
            Self::Flagged => Outcome::DidNotHold,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    pub file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<Oid>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snippet: Option<String>,
}

impl Place {
    pub fn at(file: &str, line: Option<u32>) -> Self {
        Self {
            file: file.to_owned(),
            line,
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fact {
    /// Counted within one output, so it is no part of the fact's record.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub id: String,
    pub kind: Kind,
    pub statement: String,
    pub status: Status,
    pub flagged: bool,
    pub evidence: Place,
    pub method: Method,
    pub command: String,
    pub confidence: Precision,
    pub detail: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence_id: Option<EvidenceId>,
}

#[derive(Deserialize)]
pub struct LineRange {
    pub start: u32,
    pub end: u32,
}

/// The `detail` of a fact about coverage, as far as the gate holds a report against it.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Execution {
    pub symbol: Option<String>,
    /// Set where several functions have that name.
    pub candidates: Option<serde::de::IgnoredAny>,
    pub ranges: Option<Vec<LineRange>>,
    executed: Option<bool>,
    pub invocation_count: Option<u64>,
}

impl Execution {
    pub fn ran(&self) -> Option<bool> {
        self.executed
            .or(self.invocation_count.map(|calls| calls > 0))
    }
}

impl Fact {
    /// Empty for another kind of fact, which then bears out nothing about coverage.
    pub fn execution(&self) -> Execution {
        onus_core::json::from_value(&self.detail).unwrap_or_default()
    }

    /// An exact, established fact that is not flagged.
    pub fn new(
        kind: Kind,
        statement: String,
        evidence: Place,
        command: String,
        detail: Value,
    ) -> Self {
        let method = match kind {
            Kind::TestCoverage => Method::Tool,
            Kind::Dependency | Kind::Advisory => Method::Static,
            _ => Method::Command,
        };
        let (status, confidence) = (Status::Established, Precision::Exact);
        Self {
            id: String::new(),
            kind,
            statement,
            status,
            flagged: false,
            evidence,
            method,
            command,
            confidence,
            detail,
            evidence_id: None,
        }
    }

    pub fn label(&self) -> String {
        self.evidence_id.map_or_else(
            || self.id.clone(),
            |id| format!("{}, {}", self.id, id.short()),
        )
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Evaluated {
    pub kind: Kind,
    pub producer: String,
    pub count: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
}

/// One row of what an output says it did not evaluate.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NotEvaluated {
    pub kind: Kind,
    pub code: String,
    pub reason: String,
    /// What would settle it; empty where nothing is left to settle.
    pub next: String,
    /// Whether it lies outside the question, as the lockfile of a test does. Anything else keeps its criterion from `clean`.
    #[serde(default)]
    pub outside_question: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Criterion {
    pub kind: Kind,
    pub status: State,
    pub reason: String,
}

/// A criterion that was asked about, and what was seen of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Examined {
    pub kind: Kind,
    pub summary: String,
    /// How many of its facts are flagged.
    pub flagged: usize,
}

/// The audit's judge. Only this says `clean`, and only of a criterion that has no gap.
pub fn judge(examined: &[Examined], gaps: &[NotEvaluated]) -> Vec<Criterion> {
    let criterion = |Examined {
                         kind,
                         summary,
                         flagged,
                     }: &Examined| {
        let gap = gaps
            .iter()
            .find(|gap| gap.kind == *kind && !gap.outside_question);
        let (status, reason) = match gap {
            _ if *flagged > 0 => (State::Flagged, summary),
            Some(gap) => (State::NotEvaluable, &gap.reason),
            None => (State::Clean, summary),
        };
        Criterion {
            kind: *kind,
            status,
            reason: reason.clone(),
        }
    };
    examined.iter().map(criterion).collect()
}

#[derive(Serialize, JsonSchema)]
struct Producer {
    name: String,
    version: &'static str,
    purpose: &'static str,
    tool: &'static str,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Extent {
    evaluated: Vec<Evaluated>,
    /// No criterion that is `clean` stands here.
    not_evaluated: Vec<NotEvaluated>,
    /// What lies outside the question of a criterion.
    left_out: Vec<NotEvaluated>,
}

/// euthyna's contract for facts.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MeasurementView {
    schema_version: &'static str,
    producer: Producer,
    subject: Object,
    facts: Vec<Fact>,
    criteria: Vec<Criterion>,
    warnings: Vec<String>,
    coverage: Extent,
}

/// What one command measured.
#[derive(Debug, Clone, Default)]
pub struct Measurement {
    pub subject: Object,
    pub facts: Vec<Fact>,
    examined: Vec<Examined>,
    evaluated: Vec<Evaluated>,
    not_evaluated: Vec<NotEvaluated>,
    /// The same rows again, to find a repeated one quickly.
    listed: HashSet<NotEvaluated>,
    pub warnings: Vec<String>,
}

const FACTS_SHOWN: usize = 25;

impl Measurement {
    pub fn of(subject: Object) -> Self {
        Self {
            subject,
            ..Self::default()
        }
    }

    pub fn add(&mut self, fact: Fact) {
        let previous = self.facts.iter().rfind(|known| known.kind == fact.kind);
        let number = previous
            .and_then(|known| known.id.rsplit('-').next()?.parse::<usize>().ok())
            .unwrap_or(0)
            + 1;
        let prefix = if fact.kind == Kind::TestCoverage {
            "coverage"
        } else {
            fact.kind.as_str()
        };
        self.facts.push(Fact {
            id: format!("{prefix}-{number}"),
            ..fact
        });
    }

    pub fn examined(&self) -> &[Examined] {
        &self.examined
    }

    pub fn criteria(&self) -> Vec<Criterion> {
        judge(&self.examined, &self.not_evaluated)
    }

    pub fn not_evaluated(&self) -> &[NotEvaluated] {
        &self.not_evaluated
    }

    fn list(&mut self, row: NotEvaluated) {
        if self.listed.insert(row.clone()) {
            self.not_evaluated.push(row);
        }
    }

    /// Something that bears on the criterion and is not known. The criterion can no longer be clean.
    pub fn gap(
        &mut self,
        kind: Kind,
        code: &str,
        reason: impl Into<String>,
        next: impl Into<String>,
    ) {
        let (reason, next) = (reason.into(), next.into());
        self.list(NotEvaluated {
            kind,
            code: code.to_owned(),
            reason,
            next,
            outside_question: false,
        });
    }

    /// What a reader passed over.
    pub fn passed_over(&mut self, kind: Kind, code: &str, gaps: &[Gap]) {
        for gap in gaps {
            self.gap(kind, code, gap.to_string(), &gap.cure);
        }
    }

    /// Something that the question leaves out on purpose. It is listed, and the criterion can still be clean.
    pub fn leave_out(
        &mut self,
        kind: Kind,
        code: &str,
        reason: impl Into<String>,
        next: impl Into<String>,
    ) {
        let (reason, next) = (reason.into(), next.into());
        self.list(NotEvaluated {
            kind,
            code: code.to_owned(),
            reason,
            next,
            outside_question: true,
        });
    }

    pub fn has_gap(&self, kind: Kind) -> bool {
        self.not_evaluated
            .iter()
            .any(|row| row.kind == kind && !row.outside_question)
    }

    /// A criterion that was not looked at.
    pub fn skip(&mut self, kind: Kind, code: &str, reason: &str, next: &str) {
        self.gap(kind, code, reason, next);
        self.examined.push(Examined {
            kind,
            summary: reason.to_owned(),
            flagged: 0,
        });
    }

    pub fn flagged(&self, kind: Kind) -> usize {
        self.facts
            .iter()
            .filter(|fact| fact.kind == kind && fact.flagged)
            .count()
    }

    /// Closes a criterion that was looked at.
    pub fn conclude(&mut self, kind: Kind, summary: String, format: Option<String>) {
        self.examined.push(Examined {
            kind,
            summary,
            flagged: self.flagged(kind),
        });
        let count = self.facts.iter().filter(|fact| fact.kind == kind).count();
        let command = match kind {
            Kind::TestCoverage => "coverage",
            Kind::Dependency | Kind::Advisory => "deps",
            _ => "history",
        };
        if count > 0 || !self.has_gap(kind) {
            self.evaluated.push(Evaluated {
                kind,
                producer: format!("euthyna-{command}"),
                count,
                format,
            });
        }
    }

    pub fn state(&self, kind: Kind) -> Option<State> {
        self.criteria()
            .iter()
            .filter(|criterion| criterion.kind == kind)
            .map(|criterion| criterion.status)
            .max()
    }

    pub fn view(&self, command: impl std::fmt::Display) -> MeasurementView {
        let is_left_out = |row: &NotEvaluated| {
            row.outside_question
                && self
                    .examined
                    .iter()
                    .any(|criterion| criterion.kind == row.kind)
        };
        let (left_out, not_evaluated) = self.not_evaluated.iter().cloned().partition(is_left_out);
        MeasurementView {
            schema_version: "0.1",
            producer: Producer {
                name: format!("euthyna-{command}"),
                version: env!("CARGO_PKG_VERSION"),
                purpose: "Facts that a reader can repeat, and what was not evaluated",
                tool: "onus",
            },
            subject: self.subject.clone(),
            facts: self.facts.clone(),
            criteria: self.criteria(),
            warnings: self.warnings.clone(),
            coverage: Extent {
                evaluated: self.evaluated.clone(),
                not_evaluated,
                left_out,
            },
        }
    }

    /// Criteria, then facts with the flagged ones first, then what was not evaluated.
    pub fn document(&self, is_notable: impl Fn(&Fact) -> bool) -> Document {
        let mut document = Document::default();
        for Criterion {
            kind,
            status,
            reason,
        } in &self.criteria()
        {
            document.verdict(
                status.outcome(),
                status,
                format!("{kind}: {reason}"),
                Vec::new(),
            );
        }
        let (flagged, others): (Vec<_>, Vec<_>) = self.facts.iter().partition(|fact| fact.flagged);
        let (notable, plain): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|fact| is_notable(fact));
        if !self.facts.is_empty() {
            document.heading(2, "Facts");
        }
        for fact in flagged {
            document.verdict(
                Outcome::DidNotHold,
                State::Flagged,
                format!("{} [{}]", fact.statement, fact.label()),
                vec![format!("$ {}", fact.command)],
            );
        }
        let shown = notable.iter().chain(plain.iter().take(FACTS_SHOWN));
        document.list(shown.map(|fact| format!("{} [{}]", fact.statement, fact.label())));
        document.list(
            plain
                .len()
                .checked_sub(FACTS_SHOWN + 1)
                .map(|more| format!("{} more; --json lists them", count(more + 1, "fact"))),
        );
        let (left_out, gaps): (Vec<_>, Vec<_>) = self
            .not_evaluated
            .iter()
            .partition(|row| row.outside_question);
        let rows = gaps
            .iter()
            .map(|row| [row.kind.to_string(), row.reason.clone(), row.next.clone()]);
        document
            .heading(2, "Not evaluated")
            .table(["criterion", "reason", "what would settle it"], rows);
        if !left_out.is_empty() {
            let with_cure = |row: &&NotEvaluated| {
                if row.next.is_empty() {
                    row.reason.clone()
                } else {
                    format!("{} ({})", row.reason, row.next)
                }
            };
            document
                .heading(2, "Left out, as no part of the question")
                .list(left_out.iter().map(with_cure));
        }
        document
    }
}

pub(crate) fn some_of<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    onus_core::text::first_few(items, 5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_criterion_is_clean_only_without_a_flag_and_without_a_gap_of_its_own() {
        let gap = |kind, outside_question| NotEvaluated {
            kind,
            code: String::new(),
            reason: String::new(),
            next: String::new(),
            outside_question,
        };
        for (flagged, gaps, expected) in [
            (0, vec![], State::Clean),
            (
                0,
                vec![gap(Kind::History, true), gap(Kind::Advisory, false)],
                State::Clean,
            ),
            (0, vec![gap(Kind::History, false)], State::NotEvaluable),
            (1, vec![gap(Kind::History, false)], State::Flagged),
        ] {
            let examined = Examined {
                kind: Kind::History,
                summary: String::new(),
                flagged,
            };
            assert_eq!(judge(&[examined], &gaps)[0].status, expected);
        }
    }
}
