//! Was this symbol, or were these lines, really executed?

mod data;
mod json_formats;
mod symbols;
mod text_formats;
mod xml_formats;

use std::path::Path;

pub use data::Coverage;
use data::{Format, MOST_LINES};
use onus_core::json::json;
use onus_core::text::{count, shell_command};
use onus_core::{Error, Result, regex};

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
            let end = parts.get(3).map_or(Some(start), |end| end.as_str().parse().ok())?;
            (0 < start && start <= end && end < MOST_LINES)
                .then(|| Self { path: parts[1].to_owned(), lines: (start..=end).collect() })
        };
        read().ok_or_else(|| Error::usage("expected PATH:LINE or PATH:FIRST-LAST"))
    }
}

/// Collects the answers to several questions about one coverage file.
pub struct Questions<'a> {
    coverage: &'a Coverage,
    /// The start of the command that asks again.
    command: Vec<String>,
    measurement: &'a mut Measurement,
    whole: bool,
    answered: usize,
}

impl<'a> Questions<'a> {
    pub fn new(coverage: &'a Coverage, path: &Path, sources: Option<&Path>, measurement: &'a mut Measurement) -> Self {
        let mut command = ["onus", "coverage", "--coverage", &path.to_string_lossy()].map(str::to_owned).to_vec();
        command
            .extend(sources.iter().flat_map(|folder| ["--source".to_owned(), folder.to_string_lossy().into_owned()]));
        Self { coverage, command, measurement, whole: true, answered: 0 }
    }

    fn command<T: AsRef<str>>(&self, more: impl IntoIterator<Item = T>) -> String {
        format!("{} {}", shell_command(&self.command), shell_command(more))
    }

    fn gap(&mut self, code: &str, reason: String) {
        let next = if self.coverage.lacks_sources {
            "pass --source DIR, with the sources that ran"
        } else {
            "run the tests with that code instrumented"
        };
        self.measurement.gap(KIND, code, reason, next);
        self.whole = false;
    }

    pub fn symbol(&mut self, symbol: &str, file: Option<&str>) {
        let coverage = self.coverage;
        let command =
            self.command(["--symbol", symbol].into_iter().chain(file.into_iter().flat_map(|file| ["--file", file])));
        let names = file.map(|file| coverage.names_of(file, &[]));
        let matches = symbols::find(coverage, symbol, |path| names.as_ref().is_none_or(|names| names.contains(&path)));
        if matches.is_empty() {
            let (reason, statement) = match (file, names) {
                (Some(file), Some(names)) if names.is_empty() => (
                    "file_absent_from_coverage",
                    format!("{file} is absent from the coverage data, which says nothing of {symbol}"),
                ),
                _ => (
                    "symbol_not_located_in_fnmap",
                    format!("the coverage data has no function {symbol}, and so says nothing of it"),
                ),
            };
            self.gap(&reason.replace('_', "-"), statement.clone());
            let detail = json!({"symbol": symbol, "reason": reason, "invocationCount": null});
            let place = Place::at(file.unwrap_or(&self.command[3]), None);
            return self
                .measurement
                .add(Fact { status: Status::Unknown, ..Fact::new(KIND, statement, place, command, detail) });
        }
        let place_of = |found: &symbols::Match<'_>| {
            format!("{}{}", found.file, found.line.map(|line| format!(":{line}")).unwrap_or_default())
        };
        let candidates: Vec<_> = matches.iter().map(|found| format!("{} at {}", found.name, place_of(found))).collect();
        if matches.len() > 1 {
            let reason =
                format!("{symbol} is ambiguous, and each candidate has its own fact: {}", some_of(&candidates));
            self.measurement.gap(KIND, "ambiguous-symbol", reason, "qualify the name, or pass --file");
        }
        for found in &matches {
            let name = format!("{} ({})", found.name, place_of(found));
            let Some(calls) = found.count() else {
                self.gap("no-count", format!("the coverage data names {name} and gives no count"));
                continue;
            };
            let counts =
                ![Format::CoveragePy, Format::Jacoco, Format::Go, Format::Cobertura].contains(&coverage.format);
            let (status, reason, statement) = match calls {
                0 => (Status::Established, "invocation_count_zero", format!("{name} was never executed")),
                _ => {
                    let times = if counts { format!(" {}", count(calls as usize, "time")) } else { String::new() };
                    (
                        Status::Unknown,
                        "nonzero_count_cannot_prove_call_site_execution",
                        format!("{name} was entered{times}; that does not show which of its lines ran"),
                    )
                }
            };
            let mut detail = json!({"symbol": symbol, "reason": reason, "invocationCount": calls.min(onus_core::json::MAX_INT), "function": found.name, "instances": found.instances.len()});
            found.mangled().into_iter().for_each(|mangled| detail["mangled"] = json!(mangled));
            if matches.len() > 1 {
                detail["candidates"] = json!(candidates);
            }
            self.answered += 1;
            let fact = Fact::new(KIND, statement, Place::at(found.file, found.line), command.clone(), detail);
            self.measurement.add(Fact { status, flagged: calls == 0, ..fact });
        }
    }

    /// Returns the lines of which the data says nothing, in a file that it knows.
    fn ask_lines(&mut self, Lines { path, lines }: &Lines, known: &[String]) -> Vec<u32> {
        let coverage = self.coverage;
        let names = coverage.names_of(path, known);
        if names.is_empty() || (names.len() > 1 && known.is_empty()) {
            let reason = if names.is_empty() {
                "is absent from the coverage data".to_owned()
            } else {
                format!("may be any of {}", some_of(&names))
            };
            self.gap("file-absent-from-coverage", format!("{path} {reason}"));
            return Vec::new();
        }
        let count_at =
            |line: &u32| names.iter().filter_map(|name| coverage.files[*name].lines.get(line)).max().copied();
        for (ran, reason, verb) in [(false, "lines_not_executed", "never ran"), (true, "lines_executed", "ran")] {
            let these: Vec<_> =
                lines.iter().copied().filter(|line| count_at(line).is_some_and(|count| (count > 0) == ran)).collect();
            let Some(&first) = these.first() else { continue };
            let ranges = runs(these.iter().copied());
            let command = self
                .command(ranges.iter().flat_map(|(start, end)| ["--line".to_owned(), format!("{path}:{start}-{end}")]));
            let ranges: Vec<_> = ranges.iter().map(|(start, end)| json!({"start": start, "end": end})).collect();
            let detail = json!({"reason": reason, "executed": ran, "lines": these.len(), "ranges": ranges});
            let statement = format!("{} {verb}: {path}:{}", count(these.len(), "line"), show_runs(these));
            self.answered += 1;
            self.measurement.add(Fact {
                flagged: !ran,
                ..Fact::new(KIND, statement, Place::at(path, Some(first)), command, detail)
            });
        }
        lines.iter().copied().filter(|line| count_at(line).is_none()).collect()
    }

    pub fn lines(&mut self, wanted: &Lines) {
        let silent = self.ask_lines(wanted, &[]);
        if !silent.is_empty() {
            let whole = self.whole && silent.len() < wanted.lines.len();
            self.gap("no-line-data", format!("the data records no code at {}:{}", wanted.path, show_runs(silent)));
            self.whole = whole;
        }
    }

    /// The lines of code that a change adds or alters.
    pub fn changed_lines(&mut self, change: &Change<'_>) -> Result<()> {
        let known = change.repository.files(&change.head)?;
        let mut silent = Vec::new();
        for file in change.files.iter().filter(|file| file.added().next().is_some()) {
            let path = file.path();
            let substance = Substance::of(path, &change.repository.text(&change.head, path)?.unwrap_or_default());
            let lines: Vec<_> = file.added().map(|(line, _)| line).filter(|&line| substance.at(line)).collect();
            let is_source = !matches!(Language::of(path), Language::Unknown | Language::Script)
                || regex!(r"\.(rb|pl|sh)$").is_match(path);
            if lines.is_empty() || (!is_source && self.coverage.names_of(path, &known).is_empty()) {
                continue;
            }
            let total = lines.len();
            let unrecorded = self.ask_lines(&Lines { path: path.to_owned(), lines }, &known);
            self.whole &= unrecorded.len() < total;
            silent.extend((!unrecorded.is_empty()).then(|| format!("{path}:{}", show_runs(unrecorded))));
        }
        if !silent.is_empty() {
            let reason = format!(
                "the data records no code at these changed lines (declarations, or not compiled): {}",
                some_of(silent)
            );
            self.measurement.gap(KIND, "no-line-data", reason, "read them");
        } else if self.answered == 0 && self.whole {
            self.measurement.gap(KIND, "no-changed-code", "the change adds no line of code", "");
        }
        Ok(())
    }

    /// Returns whether every question was answered.
    pub fn conclude(self) -> bool {
        let summary = format!(
            "{} of {} show code that never ran",
            self.measurement.flagged(KIND),
            count(self.answered, "answer")
        );
        let whole = self.whole && self.answered > 0;
        self.measurement.conclude(KIND, whole, summary, Some(self.coverage.format.to_string()));
        whole
    }
}
