//! Does a change delete what a security fix added, or put back what one removed?

mod blame;
mod classify;
mod dead;
mod fixes;
mod merges;
mod moves;
mod origins;
mod pickaxe;
mod settings;
mod style;
mod trace;

use std::collections::{BTreeMap, HashSet};

pub use classify::{Class, Classification};
pub use fixes::{Classified, KnownFixes};
use onus_core::json::json;
use onus_core::text::{clip, count};
use onus_core::{Outcome, Result};
use onus_git::{Oid, Opaque};
use settings::Settings;
use trace::{Trace, TracedFile};

use crate::Change;
use crate::facts::{Fact, Kind, Measurement, Place, State, some_of};
use crate::source::{Language, is_test, show_runs};

#[derive(Debug, Clone)]
pub struct Options {
    /// Look past the commit that last touched a line.
    pub origins: bool,
    pub reintroductions: bool,
    pub fixes: KnownFixes,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            origins: true,
            reintroductions: true,
            fixes: KnownFixes::default(),
        }
    }
}

pub fn measure(change: &Change<'_>, options: &Options) -> Result<Measurement> {
    let mut measurement = change.begin(Kind::History)?;
    let repository = change.repository;
    if let Some(incomplete) = repository.incomplete {
        let reason =
            format!("this is a {incomplete} clone, so earlier fixes may be missing from it");
        for kind in [Kind::History, Kind::Reintroduction] {
            measurement.gap(kind, incomplete.as_str(), &reason, incomplete.cure());
        }
    }
    let replaced = repository.replaced(&change.head_commit)?;
    for kind in [Kind::History, Kind::Reintroduction] {
        measurement.passed_over(kind, "unreadable", options.fixes.unread());
        if !replaced.is_empty() {
            let reason = format!(
                "`git replace` or a graft stands in for {}, and the history behind that was not followed",
                some_of(replaced.iter().map(Oid::short))
            );
            measurement.gap(
                kind,
                "replaced",
                reason,
                "in a clone, make it real history with git filter-repo, and ask there",
            );
        }
    }
    let mut commits = Classified::new(repository, &options.fixes, &change.base)?;
    let settings = Settings::of(change)?;
    let Trace {
        files,
        search_failure,
    } = trace::trace(change, options, &settings.left_out, &mut commits)?;
    for (file, error) in files
        .iter()
        .filter_map(|file| Some((file, file.failure.as_ref()?)))
    {
        measurement.gap(
            Kind::History,
            "blame-failed",
            format!("{}: {}", file.path, error.message),
            "run git fsck",
        );
    }
    for (error, kind) in search_failure
        .iter()
        .flat_map(|error| [(error, Kind::History), (error, Kind::Reintroduction)])
    {
        measurement.gap(
            kind,
            "search-failed",
            format!("the search of earlier versions stopped: {}", error.message),
            "run git fsck",
        );
    }
    let boundary = shallow_boundary(change)?;
    origins::facts(&change.base, &files, &commits, |id| boundary.contains(id))
        .into_iter()
        .for_each(|fact| measurement.add(as_reviewed(fact, &settings)));
    let absent = options
        .fixes
        .listed()
        .filter(|hash| {
            !repository
                .commit_by_hash(hash)
                .is_ok_and(|commit| commit.is_some())
        })
        .collect::<Vec<_>>();
    if !absent.is_empty() {
        measurement.gap(
            Kind::History,
            "unknown-fix",
            format!(
                "--fixes lists commits that this repository lacks: {}",
                some_of(absent)
            ),
            "correct those hashes",
        );
    }
    note_limits(change, options, &settings, &files, &mut measurement);
    measurement.warnings.extend(moved_fixes(&files, &commits));

    let lines = |moved| {
        files
            .iter()
            .flat_map(|file| &file.deleted)
            .filter(|line| line.moved == moved)
            .count()
    };
    let summary = format!(
        "{} traced, {} only moved; {} from a security fix",
        count(lines(false), "deleted line"),
        lines(true),
        measurement
            .facts
            .iter()
            .filter(|fact| fact.flagged)
            .filter_map(|fact| fact.detail["blamedLines"].as_u64())
            .sum::<u64>()
    );
    measurement.conclude(Kind::History, summary, None);
    if options.reintroductions {
        reintroductions(&change.base, &files, &commits)
            .into_iter()
            .for_each(|fact| measurement.add(as_reviewed(fact, &settings)));
        let summary = format!(
            "{} put back that a security fix removed",
            count(measurement.flagged(Kind::Reintroduction), "line")
        );
        measurement.conclude(Kind::Reintroduction, summary, None);
    } else {
        measurement.skip(
            Kind::Reintroduction,
            "switched-off",
            "added lines were not searched for",
            "pass --pickaxe",
        );
    }
    Ok(measurement)
}

fn as_reviewed(fact: Fact, settings: &Settings) -> Fact {
    let files: Vec<_> = [&fact.evidence.file]
        .into_iter()
        .chain(&fact.evidence.files)
        .collect();
    match fact
        .evidence
        .commit
        .as_ref()
        .and_then(|fix| settings.review_of(fix, &files))
        .filter(|_| fact.flagged)
    {
        Some(why) => Fact {
            flagged: false,
            statement: format!(
                "{}; {} marks it as reviewed: {why}",
                fact.statement,
                settings::FILE
            ),
            ..fact
        },
        None => fact,
    }
}

/// A deleted fix fails, and so does code that is put back. The search for the latter may be switched off.
pub fn outcome(measurement: &Measurement) -> Outcome {
    match (
        measurement.state(Kind::History),
        measurement.state(Kind::Reintroduction),
    ) {
        (_, Some(State::Flagged)) => Outcome::DidNotHold,
        (state, _) => state.map_or(Outcome::NotEvaluable, State::outcome),
    }
}

/// Commits whose parents were cut off: blame stops at them whoever wrote the line.
fn shallow_boundary(change: &Change<'_>) -> Result<HashSet<Oid>> {
    if change.repository.incomplete != Some(onus_git::Incomplete::Shallow) {
        return Ok(HashSet::new());
    }
    change
        .repository
        .git()
        .args(["rev-list", "--max-parents=0", change.base.as_str()])
        .text()?
        .lines()
        .map(str::parse)
        .collect()
}

fn note_limits(
    change: &Change<'_>,
    options: &Options,
    settings: &Settings,
    files: &[TracedFile],
    measurement: &mut Measurement,
) {
    let deleted = || {
        files
            .iter()
            .flat_map(|file| &file.deleted)
            .filter(|line| !line.moved)
    };
    if deleted().next().is_none() {
        measurement.leave_out(
            Kind::HistoryOrigins,
            "no-deleted-lines",
            "the change deletes or disables no line, so there was nothing to trace",
            "",
        );
    }
    let (mut hidden_code, mut data) = (Vec::new(), Vec::new());
    let (left_out, examined): (Vec<_>, Vec<_>) = change
        .files
        .iter()
        .partition(|file| trace::is_left_out(file, &settings.left_out));
    if !left_out.is_empty() {
        let reason = format!(
            "{} leaves out {}",
            settings::FILE,
            some_of(left_out.iter().map(|file| file.path()))
        );
        measurement.leave_out(Kind::History, "left-out", reason, "");
    }
    if change
        .files
        .iter()
        .any(|file| file.path() == settings::FILE)
    {
        measurement.warnings.push(format!(
            "the change edits {}, which counts only from the next change on",
            settings::FILE
        ));
    }
    for file in examined {
        let (Some(path), Some(opaque)) = (&file.old_path, file.opaque) else {
            continue;
        };
        let may_be_code = opaque == Opaque::Submodule || Language::of(path) != Language::Unknown;
        if may_be_code {
            &mut hidden_code
        } else {
            &mut data
        }
        .push(format!("{path} (a {opaque})"));
    }
    if !hidden_code.is_empty() {
        let reason = format!(
            "code changed, with no lines to trace: {}",
            some_of(hidden_code)
        );
        measurement.gap(
            Kind::History,
            "no-lines",
            reason,
            "run `onus history` in a submodule, and read the others",
        );
    }
    if !data.is_empty() {
        let reason = format!("changed, with no lines to trace: {}", some_of(data));
        measurement.leave_out(Kind::History, "no-lines", reason, "examine each by hand");
    }
    let deletes_code =
        |file: &&TracedFile| file.deleted.iter().any(|line| line.is_code && !line.moved);
    for file in files
        .iter()
        .filter(deletes_code)
        .filter(|file| is_test(&file.path))
    {
        let reason = format!(
            "{} counts as a test, and a commit that touched only tests is no security fix",
            file.path
        );
        measurement.leave_out(Kind::History, "test-file", reason, "");
    }
    let common = deleted()
        .filter(|line| line.is_code && !line.distinctive)
        .count();
    if !options.origins {
        measurement.leave_out(
            Kind::HistoryOrigins,
            "switched-off",
            "only plain blame was asked",
            "leave out --no-origins",
        );
    } else if common > 0 {
        let reason = format!(
            "{} too short or too common for git log -S; blame alone traced those",
            count(common, "deleted line")
        );
        measurement.leave_out(Kind::HistoryOrigins, "short-lines", reason, "");
    }
}

/// A guard that moves is not deleted, but it may now stand after what it guarded.
fn moved_fixes(files: &[TracedFile], commits: &Classified<'_>) -> Vec<String> {
    let mut moved = BTreeMap::<(&Oid, &str), Vec<u32>>::new();
    for file in files {
        for line in file
            .deleted
            .iter()
            .filter(|line| line.moved && line.is_code)
        {
            for (_, commit) in origins::origins_of(line, commits)
                .into_iter()
                .filter(|(_, id)| commits.class(id) == Class::Security)
            {
                moved
                    .entry((commit, &file.path))
                    .or_default()
                    .push(line.line);
            }
        }
    }
    let warning = |((commit, path), lines): ((&Oid, &str), Vec<u32>)| {
        format!(
            "{path}:{} of the security fix {} only moved or changed layout; see that it still guards the same code",
            show_runs(lines),
            commit.short()
        )
    };
    moved.into_iter().map(warning).collect()
}

fn reintroductions(base: &Oid, files: &[TracedFile], commits: &Classified<'_>) -> Vec<Fact> {
    let mut facts = Vec::new();
    for (file, line) in files
        .iter()
        .flat_map(|file| file.added.iter().map(move |line| (file, line)))
    {
        let security = line
            .removals
            .iter()
            .find(|hit| commits.class(&hit.commit) == Class::Security);
        let Some(hit) = security.or(line.removals.first().filter(|_| !line.at_base)) else {
            continue;
        };
        let Some((commit, classification)) = commits.get(&hit.commit) else {
            continue;
        };
        let candidates = line
            .removals
            .iter()
            .take(5)
            .filter_map(|hit| commits.get(&hit.commit));
        let candidates: Vec<_> = candidates
            .map(|(commit, is)| json!({"hash": commit.id, "subject": commit.subject, "classification": is.class}))
            .collect();
        let detail = json!({
            "line": line.text, "candidateCommits": candidates, "securityOrigin": security.map(|hit| &hit.commit),
            "classificationReason": classification.why,
        });
        let because = security
            .map(|_| format!(", a security fix: {}", classification.why))
            .unwrap_or_default();
        let statement = format!(
            "{}:{} puts back a line that {} \"{}\" removed{because}",
            file.new_path,
            line.line,
            commit.id.short(),
            clip(commit.subject.trim(), 72)
        );
        let place = Place {
            commit: Some(commit.id.clone()),
            snippet: Some(clip(&line.text, 200)),
            ..Place::at(&file.new_path, Some(line.line))
        };
        facts.push(Fact {
            flagged: security.is_some(),
            ..Fact::new(
                Kind::Reintroduction,
                statement,
                place,
                hit.command(base),
                detail,
            )
        });
    }
    facts.sort_by_key(|fact| !fact.flagged);
    facts
}

/// Mermaid: the range, each last modifier, and behind it the commit that first wrote the lines.
pub fn graph(change: &Change<'_>, measurement: &Measurement) -> String {
    let label = |text: &str| {
        text.chars()
            .map(|c| {
                if c.is_alphanumeric() || " .,:/_-".contains(c) {
                    c.to_string()
                } else {
                    format!("#{};", u32::from(c))
                }
            })
            .collect::<String>()
    };
    let mut out = format!(
        "flowchart LR\n  range[\"{}..{}\"]\n",
        change.base.short(),
        change.head.short()
    );
    for fact in measurement
        .facts
        .iter()
        .filter(|fact| fact.kind == Kind::History)
    {
        let Some(origin) = fact.evidence.commit.as_ref().map(Oid::short) else {
            continue;
        };
        let subject = label(&clip(
            fact.detail["commitSubject"].as_str().unwrap_or_default(),
            60,
        ));
        let through = fact.detail["blameCommit"]
            .as_str()
            .and_then(|id| id.get(..10))
            .map(|id| format!("c{id}[\"{id}\"] --> "));
        let class = if fact.flagged { ":::security" } else { "" };
        out += &format!(
            "  range -->|{}| {}c{origin}[\"{origin} {subject}\"]{class}\n",
            fact.detail["blamedLines"],
            through.unwrap_or_default()
        );
    }
    out + "  classDef security stroke:#c00,stroke-width:3px\n"
}
