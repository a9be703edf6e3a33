//! The gate: does each finding meet its verdict's bar, in this repository?

mod backing;
mod checklist;
mod citations;
mod output;
mod project;
mod report;
mod rules;
pub mod verify;

use std::collections::BTreeSet;
use std::path::Path;

use backing::Backing;
use citations::Place;
use onus_core::{Code, Digest, Error, Outcome, Result, words};
use onus_ledger::Ledger;
use project::Lookup;
pub use project::Project;
use report::{Field, Finding, Report, Verdict};
use serde::Serialize;
use verify::{Verification, command};

use crate::coverage::Coverage;
use crate::facts::{Kind, Measurement, State};
use crate::markup::MOST_REPORT_BYTES;
use crate::source::Language;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub line: usize,
    pub code: &'static str,
    pub message: String,
}

#[derive(Debug, Default)]
pub struct Problems {
    violations: Vec<Problem>,
    warnings: Vec<Problem>,
}

impl Problems {
    fn add(&mut self, line: usize, code: &'static str, message: impl Into<String>) {
        let problem = Problem { line, code, message: message.into() };
        self.violations
            .extend((!self.violations.iter().rev().take(50).any(|known| *known == problem)).then_some(problem));
    }

    fn warn(&mut self, line: usize, code: &'static str, message: impl Into<String>) {
        self.warnings.push(Problem { line, code, message: message.into() });
    }
}

words! {
    /// How far a finding was borne out.
    pub enum Level {
        /// All that it cites is in the repository.
        Cited = "cited",
        /// Its command ran, and ended as stated or with 0.
        Ran = "ran",
        /// The run showed what the finding said it would.
        Observed = "observed",
        /// On the fixed revision it did not.
        AbsentWhenFixed = "absent-when-fixed",
        /// The run executed the cited line.
        Reached = "reached",
    }
}

pub struct Judged {
    finding: Finding,
    citations: Vec<citations::Citation>,
    places: Vec<Place>,
    problems: Problems,
    levels: Vec<Level>,
    verification: Option<Verification>,
}

impl Judged {
    fn is_downgraded(&self) -> bool {
        !self.problems.violations.is_empty()
    }
}

pub struct Gated {
    file: String,
    source: String,
    pub digest: Digest,
    findings: Vec<Judged>,
    bad_headers: Vec<Problem>,
    /// Of the report as a whole.
    problems: Problems,
    is_full_audit: bool,
}

pub struct Request<'a> {
    pub report: &'a Path,
    pub project: &'a Project,
    pub ledger: Option<&'a Ledger>,
    pub coverage: Option<&'a Coverage>,
}

/// Judges a report by reading. Nothing is run.
pub fn read(request: &Request<'_>) -> Result<Gated> {
    let (file, project) = (request.report.display().to_string(), request.project);
    let source = onus_files::read_text(request.report, MOST_REPORT_BYTES)?;
    let report = report::read(&source);
    if report.findings.is_empty() && report.bad_headers.is_empty() {
        return Err(Error::not_evaluable(Code::NoFindings, format!("{file} has no readable finding"))
            .hint("a finding starts with a line such as `BUG #1 INCONCLUSIVE — the claim`"));
    }
    let is_full_audit = checklist::is_full_audit(&report);
    let measured = project
        .repository
        .as_ref()
        .filter(|_| is_full_audit)
        .map(|repository| checklist::measure_again(&source, repository))
        .transpose()?
        .flatten();
    let mut unevaluated = known_gaps(request)?;
    unevaluated.extend(
        measured
            .iter()
            .flat_map(Measurement::criteria)
            .filter(|criterion| criterion.status == State::NotEvaluable)
            .map(|criterion| criterion.kind),
    );
    let mut problems = Problems::default();
    if is_full_audit {
        checklist::check(&report, measured.as_ref(), &unevaluated, &mut problems);
        if file == "-" {
            problems.add(1, "not-on-disk", "a full audit is a file on disk");
        }
    }
    unevaluated.extend(checklist::admitted_gaps(&report));
    let backing = Backing { ledger: request.ledger, coverage: request.coverage, unevaluated };
    let Report { findings, bad_headers, rest } = report;
    for (_, line) in &rest {
        let places = citations::check(project, &citations::in_line(line, true, project), &mut problems)?;
        citations::check_commits(project, line, &mut problems)?;
        backing.check(std::slice::from_ref(line), &places, &mut problems)?;
    }
    let findings =
        findings.into_iter().map(|finding| judge(finding, project, &backing, is_full_audit)).collect::<Result<_>>()?;
    let unreadable = |line: &crate::markup::Line| Problem {
        line: line.number,
        code: "unparseable",
        message: "a header is `BUG #N`, then TRUE POSITIVE, FALSE POSITIVE or INCONCLUSIVE, then the claim".to_owned(),
    };
    let bad_headers = bad_headers.iter().map(unreadable).collect();
    Ok(Gated { file, digest: Digest::of(source.as_bytes()), source, findings, bad_headers, problems, is_full_audit })
}

/// What the repository's state, and the ledger's audits of it, show to be unevaluated.
fn known_gaps(request: &Request<'_>) -> Result<BTreeSet<Kind>> {
    let mut kinds = BTreeSet::new();
    let Some((repository, head)) = request.project.repository.as_ref().zip(request.project.head.as_ref()) else {
        return Ok(kinds);
    };
    kinds.extend(repository.incomplete.iter().flat_map(|_| [Kind::History, Kind::Reintroduction]));
    request
        .ledger
        .map(|ledger| crate::records::unevaluated(ledger, &repository.subject(head)))
        .transpose()?
        .into_iter()
        .for_each(|more| kinds.extend(more));
    Ok(kinds)
}

fn judge(finding: Finding, project: &Project, backing: &Backing<'_>, is_full_audit: bool) -> Result<Judged> {
    let (mut problems, citations) = (Problems::default(), citations::in_finding(&finding, project));
    let places = citations::check(project, &citations, &mut problems)?;
    finding.lines.iter().try_for_each(|line| citations::check_commits(project, line, &mut problems))?;
    finding
        .get(Field::FixedIn)
        .map(|fixed| citations::commit(project, verify::revision_of(fixed), fixed.line, &mut problems))
        .transpose()?;
    let own_blocks = citations::check_quotes(&finding, &places, &mut problems);
    let levels = (problems.violations.is_empty() && !places.is_empty()).then_some(Level::Cited).into_iter().collect();
    rules::check_form(&finding, &citations, &mut problems);
    rules::check_hedges(&finding, &mut problems);
    backing.check(&finding.lines, &places, &mut problems)?;
    if is_full_audit && citations.is_empty() && finding.verdict == Verdict::Inconclusive {
        problems.add(finding.claim.line, "no-evidence", "in a full audit, each conclusion has a file and a line");
    }
    for block in own_blocks {
        let language =
            finding.files().find(|(_, file)| file.number == block.number).map_or(&block.tag, |(name, _)| &name.text);
        if let Some((line, code, words)) = rules::flaw_in_poc(&block.text, Language::of(language)) {
            problems.add(block.number + line - 1, code, format!("the proof of concept holds `{words}`"));
        }
    }
    check_commands(&finding, &places, project, &mut problems)?;
    Ok(Judged { finding, citations, places, problems, levels, verification: None })
}

fn check_commands(finding: &Finding, places: &[Place], project: &Project, problems: &mut Problems) -> Result<()> {
    if let Some((stated, Err(error))) = finding.get(Field::Expect).zip(verify::Expectation::of(finding)) {
        problems.add(stated.line, "unreadable-expectation", error.to_string());
    }
    for stated in finding.all(Field::Build).chain(finding.get(Field::Reproduce)) {
        if let Some(syntax) = command::shell_syntax(&stated.text) {
            problems.add(
                stated.line,
                "shell-syntax",
                format!("`{syntax}` needs a shell, and commands run without one; use `Build:` lines or a script"),
            );
        }
        let words = command::split(&stated.text).unwrap_or_default();
        let inline = command::inline_code(&words).and_then(|(code, language)| rules::flaw_in_poc(code, language));
        if let Some((_, code, words)) = inline.or_else(|| {
            rules::flaw_in_poc(&stated.text, Language::Unknown).filter(|(_, code, _)| *code != "mock-in-poc")
        }) {
            problems.add(stated.line, code, format!("the command holds `{words}`"));
        }
        for word in words.iter().filter(|word| finding.files().all(|(name, _)| name.text != **word)) {
            let is_script = command::script(&words) == Some(word);
            match project.file(None, word) {
                Ok(Lookup::Found(path, text))
                    if (is_script || command::is_named_like_poc(&path))
                        && places.iter().all(|place| place.path != path) =>
                {
                    if let Some((line, code, words)) = rules::flaw_in_poc(&text, Language::of(&path)) {
                        problems.add(stated.line, code, format!("{path}:{line} holds `{words}`"));
                    }
                }
                Ok(Lookup::Absent) if is_script && finding.get(Field::Build).is_none() => {
                    problems.add(stated.line, "file-not-found", format!("there is no file {word} in the working tree"))
                }
                Ok(Lookup::Outside) if is_script => {
                    problems.add(stated.line, "outside-repository", format!("{word} lies outside the repository"))
                }
                _ => {}
            }
        }
    }
    Ok(())
}

impl Gated {
    pub fn downgraded(&self) -> usize {
        self.findings.iter().filter(|judged| judged.is_downgraded()).count() + self.bad_headers.len()
    }

    pub fn outcome(&self) -> Outcome {
        if self.downgraded() > 0 || !self.problems.violations.is_empty() { Outcome::DidNotHold } else { Outcome::Held }
    }
}
