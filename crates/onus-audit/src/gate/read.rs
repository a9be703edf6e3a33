//! The part of the gate that only reads: a report, and the files that it names.

use std::collections::BTreeSet;
use std::path::Path;

use onus_core::{Code, Digest, Error, Result};
use onus_ledger::Ledger;

use super::backing::Backing;
use super::citations::{self, Place};
use super::gated::{Gated, Judged};
use super::problem::{Level, Problem, Problems, Rule};
use super::project::{Lookup, Project};
use super::report::{self, Field, Finding, Report, Verdict, revision_of};
use super::verify::command;
use super::{checklist, rules};
use crate::coverage::Coverage;
use crate::facts::{Kind, Measurement, State};
use crate::markup::MOST_REPORT_BYTES;
use crate::probe::measurement;
use crate::source::Language;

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
        return Err(Error::not_evaluable(
            Code::NoFindings,
            format!("{file} has no readable finding"),
        )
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
            problems.add(1, Rule::NotOnDisk, "a full audit is a file on disk");
        }
    }
    unevaluated.extend(checklist::admitted_gaps(&report));
    let backing = Backing {
        ledger: request.ledger,
        coverage: request.coverage,
        unevaluated,
    };
    let Report {
        findings,
        bad_headers,
        rest,
    } = report;
    for (_, line) in &rest {
        let places = citations::check(
            project,
            &citations::in_line(line, true, project),
            &mut problems,
        )?;
        citations::check_commits(project, line, &mut problems)?;
        backing.check(std::slice::from_ref(line), &places, &mut problems)?;
    }
    let findings = findings
        .into_iter()
        .map(|finding| judge(finding, project, &backing, is_full_audit))
        .collect::<Result<_>>()?;
    let unreadable = |line: &crate::markup::Line| {
        Problem {
        line: line.number,
        code: Rule::Unparseable,
        message: "a header is `BUG #N`, then TRUE POSITIVE, FALSE POSITIVE or INCONCLUSIVE, then the claim".to_owned(),
    }
    };
    let bad_headers = bad_headers.iter().map(unreadable).collect();
    Ok(Gated {
        file,
        digest: Digest::of(source.as_bytes()),
        source,
        findings,
        bad_headers,
        problems,
        is_full_audit,
        required: None,
    })
}

/// What the repository's state, and the ledger's audits of it, show to be unevaluated.
fn known_gaps(request: &Request<'_>) -> Result<BTreeSet<Kind>> {
    let mut kinds = BTreeSet::new();
    let Some((repository, head)) = request
        .project
        .repository
        .as_ref()
        .zip(request.project.head.as_ref())
    else {
        return Ok(kinds);
    };
    if repository.incomplete.is_some() {
        kinds.extend([Kind::History, Kind::Reintroduction]);
    }
    if let Some(ledger) = request.ledger {
        kinds.extend(measurement::unevaluated(ledger, &repository.subject(head))?);
    }
    Ok(kinds)
}

fn judge(
    finding: Finding,
    project: &Project,
    backing: &Backing<'_>,
    is_full_audit: bool,
) -> Result<Judged> {
    let (mut problems, citations) = (
        Problems::default(),
        citations::in_finding(&finding, project),
    );
    let places = citations::check(project, &citations, &mut problems)?;
    finding
        .lines
        .iter()
        .try_for_each(|line| citations::check_commits(project, line, &mut problems))?;
    finding
        .get(Field::FixedIn)
        .map(|fixed| citations::commit(project, revision_of(fixed), fixed.line, &mut problems))
        .transpose()?;
    let own_blocks = citations::check_quotes(&finding, &places, &mut problems);
    let levels = if problems.violations.is_empty() && !places.is_empty() {
        vec![Level::Cited]
    } else {
        Vec::new()
    };
    rules::check_form(&finding, &citations, &mut problems);
    rules::check_hedges(&finding, &mut problems);
    backing.check(&finding.lines, &places, &mut problems)?;
    if is_full_audit && citations.is_empty() && finding.verdict == Verdict::Inconclusive {
        problems.add(
            finding.claim.line,
            Rule::NoEvidence,
            "in a full audit, each conclusion has a file and a line",
        );
    }
    for block in own_blocks {
        let language = finding
            .files()
            .find(|(_, file)| file.number == block.number)
            .map_or(&block.tag, |(name, _)| &name.text);
        if let Some((line, code, words)) = rules::flaw_in_poc(&block.text, Language::of(language)) {
            problems.add(
                block.number + line - 1,
                code,
                format!("the proof of concept holds `{words}`"),
            );
        }
    }
    let needed_files = check_commands(&finding, &places, project, &mut problems)?;
    Ok(Judged {
        finding,
        citations,
        places,
        problems,
        levels,
        verification: None,
        needed_files,
    })
}

/// Returns the project's files that the commands name.
fn check_commands(
    finding: &Finding,
    places: &[Place],
    project: &Project,
    problems: &mut Problems,
) -> Result<BTreeSet<String>> {
    let mut named = BTreeSet::new();
    if let Some((stated, Err(error))) = finding.get(Field::Expect).zip(finding.expectation()) {
        problems.add(stated.line, Rule::UnreadableExpectation, error.to_string());
    }
    for stated in finding
        .all(Field::Build)
        .chain(finding.get(Field::Reproduce))
    {
        if let Some(syntax) = command::shell_syntax(&stated.text) {
            problems.add(
                stated.line,
                Rule::ShellSyntax,
                format!("`{syntax}` needs a shell, and commands run without one; use `Build:` lines or a script"),
            );
        }
        let words = command::split(&stated.text).unwrap_or_default();
        let words = onus_flow::split_assignments(&words).1;
        let inline = command::inline_code(words)
            .and_then(|(code, language)| rules::flaw_in_poc(code, language));
        if let Some((_, code, words)) = inline.or_else(|| {
            rules::flaw_in_poc(&stated.text, Language::Unknown)
                .filter(|(_, code, _)| *code != Rule::MockInPoc)
        }) {
            problems.add(stated.line, code, format!("the command holds `{words}`"));
        }
        for word in words
            .iter()
            .filter(|word| finding.files().all(|(name, _)| name.text != **word))
        {
            let is_script = command::script(words) == Some(word);
            let found = project.file(None, word);
            if let Ok(Lookup::Found(path, _)) = &found {
                named.insert(path.clone());
            }
            match found {
                Ok(Lookup::Found(path, text))
                    if (is_script || command::is_named_like_poc(&path))
                        && places.iter().all(|place| place.path != path) =>
                {
                    if let Some((line, code, words)) =
                        rules::flaw_in_poc(&text, Language::of(&path))
                    {
                        problems.add(stated.line, code, format!("{path}:{line} holds `{words}`"));
                    }
                }
                Ok(Lookup::Absent) if is_script && finding.get(Field::Build).is_none() => problems
                    .add(
                        stated.line,
                        Rule::FileNotFound,
                        format!("there is no file {word} in the working tree"),
                    ),
                Ok(Lookup::Outside) if is_script => problems.add(
                    stated.line,
                    Rule::OutsideRepository,
                    format!("{word} lies outside the repository"),
                ),
                _ => {}
            }
        }
    }
    Ok(named)
}
