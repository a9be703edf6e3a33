//! The gate's verdicts as JSON, as SARIF, and in words.

use std::collections::BTreeSet;

use onus_core::Outcome;
use onus_core::document::Document;
use onus_core::json::{Value, json};
use onus_core::text::{clip, count, join};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::gated::{Gated, Judged};
use super::problem::{Level, Problem};
use super::report::{Field, Passing, Verdict};
use super::verify::seen::Verification;
use crate::judge::{Standing, standing_of};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CitedPlace {
    pub file: String,
    pub line: u32,
    pub commit: Option<String>,
    raw: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct StatedGate {
    number: u64,
    name: Option<String>,
    status: Passing,
    reason: String,
}

/// What a finding says, and what the gate found when it held that against the repository.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CheckedFinding {
    pub number: u64,
    /// The author's own.
    pub verdict: Verdict,
    pub claim: String,
    line: usize,
    pub evidence: Option<CitedPlace>,
    pub reproduce: Option<String>,
    pub impact: Option<String>,
    exploitability: Option<String>,
    gates: Vec<StatedGate>,
    pub problems: Vec<Problem>,
    warnings: Vec<String>,
    pub levels: Vec<Level>,
    pub verification: Option<Verification>,
}

impl CheckedFinding {
    pub fn standing(&self) -> Standing {
        standing_of(
            self.verdict,
            self.problems.len(),
            self.levels.contains(&Level::Reached),
        )
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Reading {
    Checked(Box<CheckedFinding>),
    Unparseable {
        unparseable: Option<String>,
        line: usize,
        problems: Vec<Problem>,
    },
}

#[derive(Serialize, JsonSchema)]
struct FindingView {
    #[serde(flatten)]
    reading: Reading,
    violations: Vec<String>,
    downgraded: bool,
    standing: Standing,
}

/// euthyna's JSON for a gate.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GateView {
    command: &'static str,
    file: String,
    findings: Vec<FindingView>,
    downgraded: usize,
    full_audit: bool,
    violations: Vec<String>,
    problems: Vec<Problem>,
}

fn texts(problems: &[Problem]) -> Vec<String> {
    problems.iter().map(Problem::to_string).collect()
}

/// A path as a URI reference.
fn uri(path: &str) -> String {
    let encode = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"/._-~".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    path.bytes().map(encode).collect()
}

impl Judged {
    fn title(&self) -> String {
        format!(
            "BUG #{} {}: {}",
            self.finding.number, self.finding.verdict, self.finding.claim.text
        )
    }

    pub fn checked(&self) -> CheckedFinding {
        let finding = &self.finding;
        let stated = |field| finding.get(field).map(|stated| stated.text.clone());
        let evidence = self
            .citations
            .iter()
            .find(|citation| citation.is_evidence)
            .map(|citation| {
                // A citation ends at a blank, and the place that it led to has the whole path.
                let with_blank = self
                    .places
                    .iter()
                    .find(|place| place.citation.is_evidence && place.path.contains(' '));
                CitedPlace {
                    file: with_blank
                        .map_or(&citation.path, |place| &place.path)
                        .clone(),
                    line: citation.first,
                    commit: citation.note.clone(),
                    raw: stated(Field::Evidence),
                }
            });
        let gates = finding
            .gates
            .iter()
            .enumerate()
            .map(|(at, gate)| StatedGate {
                number: gate.number,
                name: gate.name.clone(),
                status: gate.status,
                reason: finding.reason(at).to_owned(),
            });
        CheckedFinding {
            number: finding.number,
            verdict: finding.verdict,
            claim: finding.claim.text.clone(),
            line: finding.claim.line,
            evidence,
            reproduce: stated(Field::Reproduce),
            impact: stated(Field::Impact),
            exploitability: stated(Field::Exploitability),
            gates: gates.collect(),
            problems: self.problems.violations.clone(),
            warnings: texts(&self.problems.warnings),
            levels: self.levels.clone(),
            verification: self.verification.clone(),
        }
    }
}

impl Gated {
    pub fn view(&self) -> GateView {
        let mut findings = Vec::new();
        for judged in &self.findings {
            let view = FindingView {
                reading: Reading::Checked(Box::new(judged.checked())),
                violations: texts(&judged.problems.violations),
                downgraded: judged.is_downgraded(),
                standing: judged.standing(),
            };
            findings.push((judged.finding.claim.line, view));
        }
        for problem in &self.bad_headers {
            let unparseable = self.source.lines().nth(problem.line - 1).map(str::to_owned);
            let reading = Reading::Unparseable {
                unparseable,
                line: problem.line,
                problems: vec![problem.clone()],
            };
            findings.push((
                problem.line,
                FindingView {
                    reading,
                    violations: vec![problem.to_string()],
                    downgraded: true,
                    standing: Standing::Observation,
                },
            ));
        }
        findings.sort_by_key(|(line, _)| *line);
        GateView {
            command: "gate",
            file: self.file.clone(),
            findings: findings.into_iter().map(|(_, view)| view).collect(),
            downgraded: self.downgraded(),
            full_audit: self.is_full_audit,
            violations: texts(&self.problems.violations),
            problems: self.problems.violations.clone(),
        }
    }

    fn diagnostics(&self, level: &str, problems: &[Problem]) -> Vec<String> {
        let lines = |Problem {
                         line,
                         code,
                         message,
                     }: &Problem| {
            let shown = self
                .source
                .lines()
                .nth(line - 1)
                .filter(|_| *line > 1)
                .map(|text| format!("    {line} | {}", clip(text.trim(), 100)));
            [format!("{}:{line}: {level}[{code}]: {message}", self.file)]
                .into_iter()
                .chain(shown)
        };
        problems.iter().take(200).flat_map(lines).collect()
    }

    pub fn document(&self) -> Document {
        let mut document = Document::default();
        for judged in &self.findings {
            let mut details = self.diagnostics("error", &judged.problems.violations);
            details.extend(self.diagnostics("warning", &judged.problems.warnings));
            details.extend(
                judged
                    .verification
                    .iter()
                    .flat_map(|verification| verification.describe()),
            );
            let unrun = if judged.verification.is_none()
                && judged.finding.get(Field::Reproduce).is_some()
            {
                "; its command was not run (--verify)"
            } else {
                ""
            };
            details.push(format!(
                "levels: {}{unrun}",
                if judged.levels.is_empty() {
                    "none".to_owned()
                } else {
                    join(&judged.levels, ", ")
                }
            ));
            if let Some(level) = self.required.filter(|_| {
                !judged.is_downgraded() && judged.outcome(self.required) != Outcome::Held
            }) {
                details.push(format!("it does not reach `{level}`, which --require asks"));
            }
            let (outcome, word) = match (judged.standing(), judged.outcome(self.required)) {
                (Standing::Unverified, Outcome::Held) => {
                    (Outcome::NotEvaluable, Standing::Unverified)
                }
                (Standing::Inconclusive, outcome) => (outcome, Standing::Stands),
                (standing, outcome) => (outcome, standing),
            };
            document.verdict(outcome, word, judged.title(), details);
        }
        for (title, problems) in [
            ("a finding that cannot be read", &self.bad_headers),
            ("the report as a whole", &self.problems.violations),
        ] {
            if !problems.is_empty() {
                document.verdict(
                    Outcome::DidNotHold,
                    "refused",
                    title,
                    self.diagnostics("error", problems),
                );
            }
        }
        document.paragraph(format!(
            "{}, {} downgraded to an observation. Each title and impact is its author's, and no run confirms those.",
            count(self.findings.len() + self.bad_headers.len(), "finding"),
            self.downgraded()
        ));
        document
    }

    /// SARIF 2.1.0. Findings that stand point at the code, and what is wrong with the report points at the report.
    /// A refuted finding is no result; the run's properties list it.
    pub fn sarif(&self) -> Value {
        let at = |path: &str, line: usize| json!([{"physicalLocation": {"artifactLocation": {"uri": uri(path)}, "region": {"startLine": line}}}]);
        let of_problem = |level: &str, problem: &Problem| json!({"ruleId": problem.code, "level": level, "message": {"text": problem.message}, "locations": at(&self.file, problem.line)});
        let mut results: Vec<_> = self
            .bad_headers
            .iter()
            .chain(&self.problems.violations)
            .map(|problem| of_problem("error", problem))
            .collect();
        let mut refuted = Vec::new();
        for judged in &self.findings {
            results.extend(
                judged
                    .problems
                    .violations
                    .iter()
                    .map(|problem| of_problem("error", problem)),
            );
            results.extend(
                judged
                    .problems
                    .warnings
                    .iter()
                    .map(|problem| of_problem("warning", problem)),
            );
            let (rule, kind, level) = match judged.finding.verdict {
                _ if judged.is_downgraded() => ("observation", "review", "none"),
                Verdict::TruePositive => ("true-positive", "fail", "error"),
                // Code scanning opens an alert for every result, whatever its kind.
                Verdict::FalsePositive => {
                    refuted.push(judged.title());
                    continue;
                }
                Verdict::Inconclusive => ("inconclusive", "open", "none"),
            };
            let locations = judged.places.first().map_or_else(
                || at(&self.file, judged.finding.claim.line),
                |place| at(&place.path, place.citation.first as usize),
            );
            results.push(json!({"ruleId": rule, "kind": kind, "level": level, "message": {"text": judged.title()}, "locations": locations, "properties": {"levels": judged.levels}}));
        }
        let rules: BTreeSet<_> = results
            .iter()
            .filter_map(|result| result["ruleId"].as_str())
            .collect();
        let driver = json!({"name": "onus", "version": env!("CARGO_PKG_VERSION"), "rules": rules.iter().map(|id| json!({"id": id})).collect::<Vec<_>>()});
        json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": results, "properties": {"refuted": refuted}}]})
    }
}
