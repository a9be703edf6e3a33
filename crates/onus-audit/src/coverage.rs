//! Was this symbol, or were these lines, really executed?

mod data;
mod go;
mod json_formats;
mod lcov;
mod measured;
mod ranges;
mod sources;
mod statements;
mod symbols;
mod v8;
mod xml_formats;

use std::collections::BTreeSet;
use std::path::Path;

use data::{Format, MOST_LINES};
pub use measured::Coverage;
use measured::Version;
use onus_core::json::{self, json};
use onus_core::text::{count, shell_command};
use onus_core::{Error, Gap, Result, regex};
pub use sources::Sources;
use statements::Statements;

use crate::Change;
use crate::facts::{Fact, Kind, Measurement, Place, Status, some_of};
use crate::source::{Language, Substance, runs, show_runs};

const KIND: Kind = Kind::TestCoverage;

/// `path:12` or `path:12-20`.
#[derive(Debug, Clone)]
pub struct Lines {
    pub path: String,
    pub lines: Vec<u32>,
}

impl std::str::FromStr for Lines {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = || {
            let parts = regex!(r"^(.+):L?(\d+)(?:-L?(\d+))?$").captures(text)?;
            let start: u32 = parts[2].parse().ok()?;
            let end = parts
                .get(3)
                .map_or(Some(start), |end| end.as_str().parse().ok())?;
            (0 < start && start <= end && end < MOST_LINES).then(|| Self {
                path: parts[1].to_owned(),
                lines: (start..=end).collect(),
            })
        };
        read().ok_or_else(|| Error::usage("expected PATH:LINE or PATH:FIRST-LAST"))
    }
}

impl std::fmt::Display for Lines {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}:{}-{}",
            self.path,
            self.lines.first().unwrap_or(&1),
            self.lines.last().unwrap_or(&1)
        )
    }
}

onus_core::serde_as_text!(Lines);

/// What a reader must know beside an answer, because of how the tool counts.
fn caveat(format: Format, ran: bool) -> Option<&'static str> {
    match (format, ran) {
        (Format::Go, true) => {
            Some("Go counts a block when it is entered, so a panic may have ended it earlier")
        }
        (Format::LlvmCov | Format::V8 | Format::C8, true) => Some(
            "the tool counts a block when it is entered, so an exception or an exit may have ended it earlier",
        ),
        (Format::Jacoco, false) => {
            Some("JaCoCo misses code that ends by throwing an exception, even a whole method")
        }
        _ => None,
    }
}

/// Collects the answers to several questions about one coverage file.
pub struct Questions<'a> {
    coverage: &'a Coverage,
    path: String,
    /// The start of the command that asks again.
    command: String,
    measurement: &'a mut Measurement,
    answered: usize,
}

impl<'a> Questions<'a> {
    pub fn new(
        coverage: &'a Coverage,
        path: &Path,
        sources: Option<&Path>,
        measurement: &'a mut Measurement,
    ) -> Self {
        let path = path.to_string_lossy().into_owned();
        let mut command = shell_command(["onus", "coverage", "--coverage", &path]);
        if let Some(folder) = sources {
            command = format!(
                "{command} {}",
                shell_command(["--source", &folder.to_string_lossy()])
            );
        }
        Self {
            coverage,
            path,
            command,
            measurement,
            answered: 0,
        }
    }

    fn command<T: AsRef<str>>(&self, more: impl IntoIterator<Item = T>) -> String {
        format!("{} {}", self.command, shell_command(more))
    }

    fn answer(&mut self, ran: bool, mut fact: Fact) {
        if let Some(caveat) = caveat(self.coverage.data.format, ran) {
            fact.statement = format!("{} ({caveat})", fact.statement);
            fact.detail["caveat"] = json!(caveat);
        }
        self.answered += 1;
        self.measurement.add(Fact {
            flagged: !ran,
            ..fact
        });
    }

    fn note_missing_source(&mut self, path: &str) {
        let reason = format!("{path} was not found, so the data was not held against it");
        self.measurement.leave_out(
            KIND,
            "no-source",
            reason,
            "pass --source DIR, with the sources that ran",
        );
    }

    pub fn symbol(&mut self, symbol: &str, file: Option<&str>) {
        let coverage = self.coverage;
        let command = self.command(
            ["--symbol", symbol]
                .into_iter()
                .chain(file.into_iter().flat_map(|file| ["--file", file])),
        );
        let names = file.map(|file| coverage.candidates(file));
        let matches = symbols::find(&coverage.data.files, symbol, |name| {
            names.as_ref().is_none_or(|names| names.contains(&name))
        });
        if matches.is_empty() {
            let (reason, statement) = match (file, names.as_deref()) {
                (Some(file), Some([])) => (
                    "file_absent_from_coverage",
                    format!(
                        "{file} is absent from the coverage data, which says nothing of {symbol}"
                    ),
                ),
                _ => (
                    "symbol_not_located_in_fnmap",
                    format!(
                        "the coverage data has no function {symbol}, and so says nothing of it"
                    ),
                ),
            };
            let cure = match coverage.data.format {
                Format::Go => "pass --source DIR, with the sources that ran",
                _ => "run the tests with that code instrumented",
            };
            self.measurement
                .gap(KIND, &reason.replace('_', "-"), &statement, cure);
            let detail = json!({"symbol": symbol, "reason": reason, "invocationCount": null});
            let fact = Fact::new(
                KIND,
                statement,
                Place::at(file.unwrap_or(&self.path), None),
                command,
                detail,
            );
            return self.measurement.add(Fact {
                status: Status::Unknown,
                ..fact
            });
        }

        let candidates: Vec<_> = matches
            .iter()
            .map(|found| format!("{} at {}", found.name, self.place_of(found)))
            .collect();
        if matches.len() > 1 {
            let reason = format!(
                "{symbol} is ambiguous, and each candidate has its own fact: {}",
                some_of(&candidates)
            );
            self.measurement.leave_out(
                KIND,
                "ambiguous-symbol",
                reason,
                "qualify the name, or pass --file",
            );
        }
        let files: BTreeSet<_> = matches.iter().map(|found| found.file).collect();
        for name in files {
            if self.can_answer_for(name, symbol) {
                for found in matches.iter().filter(|found| found.file == name) {
                    self.function(symbol, found, &candidates, &command);
                }
            }
        }
    }

    fn place_of(&self, found: &symbols::Match<'_>) -> String {
        let path = self.coverage.path_of(found.file);
        found
            .line
            .map_or_else(|| path.to_owned(), |line| format!("{path}:{line}"))
    }

    /// Whether the data of one file fits its source. Where it does not, that becomes a gap.
    fn can_answer_for(&mut self, name: &str, symbol: &str) -> bool {
        let (coverage, path) = (self.coverage, self.coverage.path_of(name));
        if let Some(gap) = coverage.ambiguity(name) {
            self.measurement.passed_over(KIND, "no-line-data", &[gap]);
            return false;
        }
        let Some(version) = coverage.version_on_disk(path) else {
            self.note_missing_source(path);
            return true;
        };
        if let Some(gap) = coverage.misfit(
            name,
            &version,
            &Statements::of(&version.text, Language::of(name)),
        ) {
            self.measurement.passed_over(KIND, "stale-coverage", &[gap]);
            return false;
        }
        // Its lcov and XML count a function by its lines, and a `def` runs whether or not its body on that line does.
        if Language::of(name) == Language::Python
            && coverage.data.format != Format::CoveragePy
            && let Some(own_name) = symbols::own_name(symbol)
            && regex!(r"(?m)\bdef\s+(\w+)\s*\(.*\)[^:\n]*:[ \t]*[^\s#]")
                .captures_iter(&version.text)
                .any(|found| found[1] == own_name)
        {
            let gap = Gap::new(
                path,
                format!("{own_name} stands on one line with its `def`"),
                "give its body a line of its own",
            );
            self.measurement.passed_over(KIND, "no-count", &[gap]);
            return false;
        }
        // coverage.py keys functions by name, so of a property's getter and setter it keeps only the last.
        if coverage.data.format == Format::CoveragePy
            && let Some(own_name) = symbols::own_name(symbol)
        {
            let definitions =
                regex!(r"(?m)^\s*(?:async\s+)?def\s+(\w+)").captures_iter(&version.text);
            let defined = definitions.filter(|found| found[1] == own_name).count();
            let listed =
                symbols::find(&coverage.data.files, &own_name, |other| other == name).len();
            if listed < defined {
                let why = format!(
                    "it defines {own_name} {defined} times, and the data lists {listed} of them"
                );
                self.measurement.passed_over(
                    KIND,
                    "no-count",
                    &[Gap::new(path, why, "ask about their lines with --line")],
                );
            }
        }
        true
    }

    fn function(
        &mut self,
        symbol: &str,
        found: &symbols::Match<'_>,
        candidates: &[String],
        command: &str,
    ) {
        let name = format!("{} ({})", found.name, self.place_of(found));
        let Some(calls) = found.count() else {
            let reason = format!("the coverage data names {name} and gives no count");
            return self.measurement.gap(
                KIND,
                "no-count",
                reason,
                "ask about its lines with --line",
            );
        };
        let counts_calls = ![
            Format::CoveragePy,
            Format::Jacoco,
            Format::Go,
            Format::Cobertura,
        ]
        .contains(&self.coverage.data.format);
        let times = if counts_calls {
            format!(" {}", count(calls as usize, "time"))
        } else {
            String::new()
        };
        let (status, reason, statement) = match calls {
            0 => (
                Status::Established,
                "invocation_count_zero",
                format!("{name} was never executed"),
            ),
            _ => (
                Status::Unknown,
                "nonzero_count_cannot_prove_call_site_execution",
                format!("{name} was entered{times}; that does not show which of its lines ran"),
            ),
        };
        let mut detail = json!({"symbol": symbol, "reason": reason, "invocationCount": calls.min(json::MAX_INT), "function": found.name, "instances": found.instances.len()});
        if let Some(mangled) = found.mangled() {
            detail["mangled"] = json!(mangled);
        }
        if candidates.len() > 1 {
            detail["candidates"] = json!(candidates);
        }
        let place = Place::at(self.coverage.path_of(found.file), found.line);
        self.answer(
            calls > 0,
            Fact {
                status,
                ..Fact::new(KIND, statement, place, command.to_owned(), detail)
            },
        );
    }

    /// Returns the lines that hold nothing to count.
    fn ask_lines(&mut self, path: &str, lines: &[u32], version: Option<Version>) -> Vec<u32> {
        let mut gaps = Vec::new();
        let executed = self
            .coverage
            .executed(path, lines, version)
            .report_to(&mut gaps);
        let code = if self.coverage.candidates(path).is_empty() {
            "file-absent-from-coverage"
        } else {
            "no-line-data"
        };
        self.measurement.passed_over(KIND, code, &gaps);
        let answers = [
            (false, executed.never_ran, "lines_not_executed", "never ran"),
            (true, executed.ran, "lines_executed", "ran"),
        ];
        for (ran, these, reason, verb) in answers {
            let Some(&first) = these.first() else {
                continue;
            };
            let ranges = runs(these.iter().copied());
            let command =
                self.command(ranges.iter().flat_map(|(start, end)| {
                    ["--line".to_owned(), format!("{path}:{start}-{end}")]
                }));
            let ranges: Vec<_> = ranges
                .iter()
                .map(|(start, end)| json!({"start": start, "end": end}))
                .collect();
            let detail =
                json!({"reason": reason, "executed": ran, "lines": these.len(), "ranges": ranges});
            let statement = format!(
                "{} {verb}: {path}:{}",
                count(these.len(), "line"),
                show_runs(these)
            );
            self.answer(
                ran,
                Fact::new(
                    KIND,
                    statement,
                    Place::at(path, Some(first)),
                    command,
                    detail,
                ),
            );
            if !executed.has_source {
                self.note_missing_source(path);
            }
        }
        executed.inert
    }

    pub fn lines(&mut self, wanted: &Lines) {
        let inert = self.ask_lines(&wanted.path, &wanted.lines, None);
        if inert.len() == wanted.lines.len() {
            let reason = format!(
                "the data records no code at {}:{}",
                wanted.path,
                show_runs(inert)
            );
            self.measurement.gap(
                KIND,
                "no-line-data",
                reason,
                "ask about a line that does something",
            );
        }
    }

    /// The lines of code that a change adds or alters.
    pub fn changed_lines(&mut self, change: &Change<'_>) -> Result<()> {
        let (mut inert, mut not_code) = (Vec::new(), Vec::new());
        for file in change
            .files
            .iter()
            .filter(|file| file.added().next().is_some())
        {
            let path = file.path();
            let text = change
                .repository
                .text(&change.head, path)?
                .unwrap_or_default();
            let substance = Substance::of(path, &text);
            let lines: Vec<_> = file
                .added()
                .map(|(line, _)| line)
                .filter(|&line| substance.at(line))
                .collect();
            if lines.is_empty() {
                continue;
            }
            if !is_program(path) && self.coverage.candidates(path).is_empty() {
                not_code.push(path);
            } else if let Some(version) = self.version_at_head(change, path, text)? {
                let lines = self.ask_lines(path, &lines, Some(version));
                if !lines.is_empty() {
                    inert.push(format!("{path}:{}", show_runs(lines)));
                }
            }
        }
        if !inert.is_empty() {
            let reason = format!(
                "these changed lines declare something, and no tool counts them: {}",
                some_of(inert)
            );
            self.measurement.leave_out(KIND, "declarations", reason, "");
        }
        if !not_code.is_empty() {
            let reason = format!(
                "these changed files are in no programming language that onus knows: {}",
                some_of(not_code)
            );
            self.measurement.leave_out(KIND, "not-code", reason, "");
        }
        Ok(())
    }

    /// `None`, and a gap, where the tests ran on another version than the head's.
    fn version_at_head(
        &mut self,
        change: &Change<'_>,
        path: &str,
        text: String,
    ) -> Result<Option<Version>> {
        match self.coverage.version_on_disk(path) {
            Some(on_disk) if on_disk.text.lines().eq(text.lines()) => Ok(Some(on_disk)),
            Some(on_disk) if !self.coverage.is_older_than(on_disk.changed) => {
                let why = "when the coverage data was written, the file on disk was not the head's";
                let gap = Gap::new(path, why, "run the tests on the head, or pass --worktree");
                self.measurement.passed_over(KIND, "stale-coverage", &[gap]);
                Ok(None)
            }
            _ => Ok(Some(Version {
                text,
                changed: change.repository.last_changed(&change.head_commit, path)?,
            })),
        }
    }

    pub fn conclude(self) {
        if self.answered == 0 && !self.measurement.has_gap(KIND) {
            self.measurement.gap(
                KIND,
                "no-changed-code",
                "the change adds no line of code",
                "",
            );
        }
        let summary = format!(
            "{} of {} show code that never ran",
            self.measurement.flagged(KIND),
            count(self.answered, "answer")
        );
        self.measurement
            .conclude(KIND, summary, Some(self.coverage.data.format.to_string()));
    }
}

/// Whether a file that the data lacks is one that a test could have run.
fn is_program(path: &str) -> bool {
    !matches!(Language::of(path), Language::Unknown | Language::Script)
        || regex!(r"(?i)\.(rb|pl|pm|sh|bash|lua|exs?|erl|hs|ml|clj|groovy|vue|svelte|mm?|pyx|r|jl|f90|[cm]ts)$")
            .is_match(path)
}
