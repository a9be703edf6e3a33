//! Holds a full audit to the checklist, as far as a program can.

use std::collections::{BTreeMap, BTreeSet};

use onus_core::{Result, regex, text};
use onus_git::Repository;

use super::backing::{criteria_named, says_not_evaluated};
use super::problem::{Problems, Rule};
use super::report::Report;
use super::rules::is_unfilled;
use crate::change::{Change, Head};
use crate::facts::{Kind, Measurement, State};
use crate::history;
use crate::markup::{Line, own_words};

pub fn is_full_audit(report: &Report) -> bool {
    let complete = regex!(
        r"(?i)\b(audit|review) (is |was |has been )?(now )?(complete|completed|finished)\b|\b(completed|finished) the (full )?audit|审计(已)?完成"
    );
    let claims_so = |line: &Line| complete.is_match(&own_words(&line.plain));
    report.rest.iter().any(|(_, line)| {
        claims_so(line) || regex!(r"(?i)^.{0,30}(checklist|清单).{0,20}$").is_match(&line.plain)
    }) || report
        .findings
        .iter()
        .flat_map(|finding| &finding.lines)
        .any(claims_so)
}

/// The criteria that the report itself lists as not evaluated.
pub fn admitted_gaps(report: &Report) -> BTreeSet<Kind> {
    let named = |(_, line): &(String, Line)| -> Vec<Kind> {
        let naming = line
            .plain
            .trim_start_matches('|')
            .split(['|', ':'])
            .next()
            .unwrap_or_default();
        let is_entry = naming.split_whitespace().count() <= 3
            && line
                .plain
                .split(['|', ':'])
                .filter(|cell| !cell.trim().is_empty())
                .nth(1)
                .is_some_and(says_not_evaluated);
        criteria_named(naming).filter(|_| is_entry).collect()
    };
    report.rest.iter().flat_map(named).collect()
}

/// Runs `history` again on the change that the report names.
pub fn measure_again(source: &str, repository: &Repository) -> Result<Option<Measurement>> {
    let by_flags = regex!(r"--base[ =]([^\s`]+)(?:\s+--head[ =]([^\s`]+)|\s+(--worktree))?")
        .captures_iter(source);
    let by_range =
        regex!(r"([\w/~^-][\w./~^-]*?)\.\.\.?([\w/~^-]+(?:\.[\w-]+)*)").captures_iter(source);
    for found in by_flags.chain(by_range).take(20) {
        let head = match (found.get(2), found.get(3)) {
            (Some(named), _) => Head::Revision(named.as_str().to_owned()),
            (None, Some(_)) => Head::Uncommitted(onus_git::Uncommitted::All),
            (None, None) => Head::Default,
        };
        if let Ok(change) = Change::new(repository, &found[1], &head) {
            return history::measure(&change, &history::Options::default()).map(Some);
        }
    }
    Ok(None)
}

fn check_questions(report: &Report, problems: &mut Problems) {
    let section = report
        .rest
        .iter()
        .filter(|(heading, _)| regex!(r"(?i)question|advocate|问").is_match(heading))
        .map(|(_, line)| line);
    let (mut answers, mut current, mut at) = (BTreeMap::<u32, String>::new(), None, 1);
    for line in section {
        let numbered =
            regex!(r"^[\s|*(#-]*[Qq]?(\d{1,2})[\s*]*[.):|、]\s*(.*)$").captures(&line.raw);
        if let Some(parts) = &numbered {
            current = parts[1].parse().ok();
        } else if line.is_heading {
            (current, at) = (None, line.number);
        }
        let words = numbered.as_ref().map_or(&line.plain[..], |parts| {
            parts.get(2).map_or("", |rest| rest.as_str())
        });
        let answer = words
            .split_once(['?', '？'])
            .filter(|_| numbered.is_some())
            .map_or(words, |(_, answer)| answer);
        let answer =
            regex!(r"(?i)^\W*(reread the code\.)?\W*(answer|回答)?\W*").replace(answer, "");
        current
            .into_iter()
            .for_each(|number| *answers.entry(number).or_default() += &answer);
    }
    let open: Vec<_> = (1..=13)
        .filter(|number| answers.get(number).is_none_or(|answer| is_unfilled(answer)))
        .collect();
    if !open.is_empty() {
        problems.add(
            at,
            Rule::UnansweredQuestions,
            format!(
                "a full audit answers all 13 questions; not answered: {}",
                text::join(open, ", ")
            ),
        );
    }
}

fn check_coverage_table(report: &Report, unevaluated: &BTreeSet<Kind>, problems: &mut Problems) {
    let table: Vec<_> = report
        .rest
        .iter()
        .filter(|(heading, _)| regex!(r"(?i)coverage|not evaluated|覆盖|未评估").is_match(heading))
        .map(|(_, line)| line)
        .collect();
    let [heading, _, ..] = table[..] else {
        return problems.add(
            1,
            Rule::NoCoverageTable,
            "a full audit has a coverage table that names what was not evaluated, and why",
        );
    };
    for kind in unevaluated.iter().filter(|&&kind| {
        table
            .iter()
            .all(|line| criteria_named(&line.plain).all(|named| named != kind))
    }) {
        problems.add(
            heading.number,
            Rule::GapLeftOut,
            format!("{kind} was not evaluated, and the coverage table does not say so"),
        );
    }
    for line in table.iter().filter(|line| {
        !line.is_heading && regex!(r"(?i)[|:]\s*not[ -]evalua\w+[\s|.]*$").is_match(&line.plain)
    }) {
        problems.add(
            line.number,
            Rule::NoReason,
            "the coverage table gives no reason why this was not evaluated",
        );
    }
}

pub fn check(
    report: &Report,
    measured: Option<&Measurement>,
    unevaluated: &BTreeSet<Kind>,
    problems: &mut Problems,
) {
    for (_, line) in report
        .rest
        .iter()
        .filter(|(_, line)| regex!(r"^\W*(\d+\W+)?\[ \]").is_match(&line.raw))
    {
        // The last step is this very check.
        if !regex!(r"(?i)passed `?(onus )?gate").is_match(&line.plain) {
            problems.add(
                line.number,
                Rule::ChecklistOpen,
                format!("this step is not ticked: {}", text::clip(&line.plain, 80)),
            );
        }
    }
    check_questions(report, problems);
    check_coverage_table(report, unevaluated, problems);
    let Some(measured) = measured else {
        return problems.add(1, Rule::HistoryNotRun, "a full audit names its change (`--base REV --head REV`, or BASE..HEAD), so that its history can be measured");
    };
    let said: String = report
        .findings
        .iter()
        .flat_map(|finding| &finding.lines)
        .map(|line| line.plain.as_str())
        .collect();
    // A fact that only a list of fixes flagged is known from the report itself.
    for (_, line) in report.rest.iter().filter(|(_, line)| {
        line.plain.starts_with("Flagged:") && line.plain.contains("a security fix")
    }) {
        let named = regex!(r"([^\s(]+):\d|\b([0-9a-f]{7})[0-9a-f]{3} ")
            .captures_iter(&line.plain)
            .filter_map(|found| found.get(1).or(found.get(2)))
            .map(|name| name.as_str().replace('\\', ""));
        let is_measured = measured
            .facts
            .iter()
            .filter(|fact| fact.flagged)
            .filter_map(|fact| fact.evidence.commit.as_ref())
            .any(|commit| line.plain.contains(commit.short()));
        if !is_measured && named.into_iter().all(|name| !said.contains(&name)) {
            problems.add(
                line.number,
                Rule::FlaggedFactIgnored,
                "no finding takes up this fact",
            );
        }
    }
    for fact in measured
        .facts
        .iter()
        .filter(|fact| fact.flagged && measured.state(fact.kind) == Some(State::Flagged))
    {
        let names_commit = fact
            .evidence
            .commit
            .as_ref()
            .is_some_and(|commit| said.contains(&commit.as_str()[..7]));
        if !names_commit
            && !fact
                .evidence
                .files
                .iter()
                .chain([&fact.evidence.file])
                .any(|file| said.contains(file))
        {
            problems.add(
                1,
                Rule::FlaggedFactIgnored,
                format!("no finding takes up this fact: {}", fact.statement),
            );
        }
    }
}
