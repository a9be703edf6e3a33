//! Coverage data beside the sources that it speaks of: whether it fits them, and what it says of their lines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, SystemTime};

use onus_core::{Digest, Gap, Reading, Result};

use super::data::{Data, File, Files, Format, unrecognised};
use super::sources::Sources;
use super::statements::{Statements, ignored_by_comment};
use super::{go, json_formats, lcov, v8, xml_formats};
use crate::facts::some_of;
use crate::source::{Language, path_ends_with, show_runs, tidy_path};

/// Archives and some file systems keep times only to two seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
const RUN_AGAIN: &str = "run the tests again, with that code instrumented";

pub struct Coverage {
    pub(super) data: Data,
    sources: Sources,
    /// For each name in the data, the project's files that it may stand for.
    located: BTreeMap<String, Vec<String>>,
}

/// The version of a source file that a question is about.
pub struct Version {
    pub text: String,
    pub changed: SystemTime,
}

/// What the data says of some lines. A line that is in none of these lists is a gap.
#[derive(Debug, Default)]
pub struct Executed {
    pub ran: Vec<u32>,
    pub never_ran: Vec<u32>,
    /// Declarations and their like, which no tool counts.
    pub inert: Vec<u32>,
    /// Whether there was a source to hold the data against.
    pub has_source: bool,
}

fn parse(files: &mut Files, text: &str) -> Result<Format> {
    match text.chars().next() {
        Some('{') => json_formats::read(files, text),
        Some('<') => xml_formats::read(files, text),
        _ if text.starts_with("mode:") => go::read(files, text).map(|()| Format::Go),
        _ if text
            .lines()
            .any(|line| line.trim_start().starts_with("SF:")) =>
        {
            lcov::read(files, text).map(|()| Format::Lcov)
        }
        _ => Err(unrecognised()),
    }
}

impl Coverage {
    /// Reads a file, or every JSON file of a folder.
    pub fn read(path: &Path, sources: Sources) -> Result<Self> {
        let mut data = Data::read(path, parse)?;
        let located = sources.locate(&data.files, data.format, path);
        for (name, file) in &mut data.files.0 {
            file.is_by_ranges |= [Format::LlvmCov, Format::C8, Format::Go].contains(&data.format);
            if file.blocks.is_empty() && file.scripts.is_empty() {
                continue;
            }
            let source = sources.text(only_one(&located[name]).unwrap_or(name));
            v8::apply_source(file, source.as_deref());
            if let Some(source) = source
                && !file.blocks.is_empty()
            {
                go::apply_source(file, &source);
            }
        }
        Ok(Self {
            data,
            sources,
            located,
        })
    }

    pub fn digest(&self) -> Digest {
        self.data.digest
    }

    /// The project's path for a name in the data, or else the name itself.
    pub(super) fn path_of<'a>(&'a self, name: &'a str) -> &'a str {
        only_one(&self.located[name]).unwrap_or(name)
    }

    /// The names in the data that may stand for `asked`.
    pub(super) fn candidates(&self, asked: &str) -> Vec<&str> {
        let own = self.sources.own_path(asked);
        let asked = tidy_path(asked);
        let is_meant = |name: &str, paths: &[String]| match &own {
            Some(own) => paths.contains(own),
            // With no such file at hand, the end of a path is all that there is to go by.
            None => {
                let roots = self.data.files.0[name]
                    .roots
                    .iter()
                    .map(|root| tidy_path(&format!("{root}/{name}")));
                let mut spellings = roots.chain(paths.iter().cloned()).chain([name.to_owned()]);
                spellings.any(|path| path_ends_with(&path, &asked))
                    || (name.contains('/') && path_ends_with(&asked, name))
            }
        };
        let found: Vec<_> = self
            .located
            .iter()
            .filter(|(name, paths)| is_meant(name, paths))
            .map(|(name, _)| name.as_str())
            .collect();
        if own.is_none() && found.contains(&asked.as_str()) {
            return found.into_iter().filter(|name| *name == asked).collect();
        }
        found
    }

    /// A name that may stand for several of the project's files answers for none of them.
    pub(super) fn ambiguity(&self, name: &str) -> Option<Gap> {
        let paths = &self.located[name];
        let why = format!(
            "this name in the coverage data may be any of {}",
            some_of(paths)
        );
        if paths.len() > 1 {
            Some(Gap::new(name, why, "have the tool write whole paths"))
        } else {
            None
        }
    }

    /// The one name in the data that stands for `asked`, and for no other file.
    fn name_of(&self, asked: &str) -> std::result::Result<&str, Gap> {
        match self.candidates(asked)[..] {
            [] => Err(Gap::new(
                asked,
                "it is absent from the coverage data",
                RUN_AGAIN,
            )),
            [name] => self.ambiguity(name).map_or(Ok(name), Err),
            ref several => {
                let why = format!("it may be any of {}", some_of(several));
                Err(Gap::new(
                    asked,
                    why,
                    "give its whole path, and the project's folder with --source",
                ))
            }
        }
    }

    /// For a run that onus made itself, in a folder that it knows: whether each counted line of `name` ran. A file that the
    /// data lacks was never loaded. `None` where the data does not fit the file.
    pub fn counted_lines(&self, name: &str) -> Option<BTreeMap<u32, bool>> {
        let Some(file) = self.data.files.0.get(name) else {
            return Some(BTreeMap::new());
        };
        let lines: BTreeSet<_> = file.spans.iter().map(|span| span.first).collect();
        let counts = file.counts(&Vec::from_iter(lines));
        if counts.is_empty() {
            None
        } else {
            Some(
                counts
                    .into_iter()
                    .map(|(line, count)| (line, count > 0))
                    .collect(),
            )
        }
    }

    pub fn version_on_disk(&self, path: &str) -> Option<Version> {
        let changed = self
            .sources
            .on_disk(path)
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()?;
        Some(Version {
            text: self.sources.text(path)?,
            changed,
        })
    }

    pub fn is_older_than(&self, time: SystemTime) -> bool {
        self.data
            .written
            .is_some_and(|written| written + CLOCK_SLACK < time)
    }

    /// Why the data of `name` cannot be of this version of its source.
    pub(super) fn misfit(
        &self,
        name: &str,
        version: &Version,
        statements: &Statements,
    ) -> Option<Gap> {
        let file = &self.data.files.0[name];
        // The other tools count ranges, comments and all.
        let counts_only_code = [
            Format::Gcov,
            Format::CoveragePy,
            Format::Istanbul,
            Format::Jacoco,
        ]
        .contains(&self.data.format);
        // An empty file is counted as one line.
        let last_line = statements.line_count().max(1) + u32::from(self.data.format == Format::C8);
        let why = if self.is_older_than(version.changed) {
            "it changed after the coverage data was written".to_owned()
        } else if let Some(why) = file.misfit {
            format!("the coverage data does not fit it: {why}")
        } else if let Some(span) = file.spans.iter().find(|span| span.last > last_line) {
            format!(
                "the coverage data does not fit it: it has no line {}",
                span.last
            )
        } else if counts_only_code
            && let Some(span) = file
                .spans
                .iter()
                .find(|span| !statements.has_code(span.first))
        {
            format!(
                "the coverage data does not fit it: line {} has a count and no code",
                span.first
            )
        } else {
            return None;
        };
        Some(Gap::new(self.path_of(name), why, RUN_AGAIN))
    }

    /// `lines` ascend. Without a `version`, the question is about the file on disk.
    pub fn executed(
        &self,
        path: &str,
        lines: &[u32],
        version: Option<Version>,
    ) -> Reading<Executed> {
        let nothing = |gap| Reading::new(Executed::default(), vec![gap]);
        let name = match self.name_of(path) {
            Ok(name) => name,
            Err(gap) => return nothing(gap),
        };
        let (file, language) = (&self.data.files.0[name], Language::of(name));
        let Some(version) = version.or_else(|| self.version_on_disk(self.path_of(name))) else {
            return without_source(path, file, language, lines);
        };
        let statements = Statements::of(&version.text, language);
        if let Some(gap) = self.misfit(name, &version, &statements) {
            return nothing(gap);
        }
        let may_be_from_c8 = language == Language::JavaScript && self.data.format != Format::V8;
        let ignored = if may_be_from_c8 {
            ignored_by_comment(&version.text)
        } else {
            BTreeSet::new()
        };
        with_source(path, file, &statements, &ignored, lines)
    }
}

fn only_one(paths: &[String]) -> Option<&str> {
    if let [path] = paths { Some(path) } else { None }
}

/// Lines of which nothing is known, by the reason.
#[derive(Default)]
struct Unknown(BTreeMap<&'static str, Vec<u32>>);

impl Unknown {
    fn add(&mut self, line: u32, why: &'static str) {
        self.0.entry(why).or_default().push(line);
    }

    fn gaps(self, path: &str, cure: &str) -> Vec<Gap> {
        self.0
            .into_iter()
            .map(|(why, lines)| Gap::new(format!("{path}:{}", show_runs(lines)), why, cure))
            .collect()
    }
}

const NO_RECORD: &str = "the data records no code there";

fn without_source(path: &str, file: &File, language: Language, lines: &[u32]) -> Reading<Executed> {
    let (mut executed, mut unknown, counts) =
        (Executed::default(), Unknown::default(), file.counts(lines));
    for &line in lines {
        match counts.get(&line) {
            None => unknown.add(line, NO_RECORD),
            Some(0) => executed.never_ran.push(line),
            Some(1) if language == Language::JavaScript => {
                unknown.add(
                    line,
                    "c8 gives a count of 1 to a line that a comment tells it to ignore, too",
                );
            }
            Some(_) => executed.ran.push(line),
        }
    }
    Reading::new(
        executed,
        unknown.gaps(path, "pass --source DIR, with the sources that ran"),
    )
}

/// Whether the count of a line may be that of the code before it. A lower count than that was measured on the line itself.
fn may_be_borrowed(statements: &Statements, counts: &BTreeMap<u32, u64>, line: u32) -> bool {
    let count = |line: u32| counts.get(&line).copied().unwrap_or(0);
    let is_doubtful = if statements.starts_with_else_if(line) {
        count(line + 1) == 0 && count(line) <= count(line - 1)
    } else {
        statements.is_conditional_part(line)
            && count(line) >= count(*statements.around(line).start())
    };
    count(line) > 0 && is_doubtful
}

fn with_source(
    path: &str,
    file: &File,
    statements: &Statements,
    ignored: &BTreeSet<u32>,
    lines: &[u32],
) -> Reading<Executed> {
    let (mut executed, mut unknown) = (
        Executed {
            has_source: true,
            ..Executed::default()
        },
        Unknown::default(),
    );
    let counts = file.counts(&(1..=statements.line_count()).collect::<Vec<_>>());
    let mut statement = None;
    for &line in lines {
        let count = counts.get(&line).copied();
        if line > statements.line_count() {
            unknown.add(line, "the file ends before that");
        } else if !statements.has_code(line) {
            executed.inert.push(line);
        } else if ignored.contains(&line) && count != Some(0) {
            unknown.add(
                line,
                "a comment tells the tool to ignore it, and so to report it as run",
            );
        } else if file.is_by_ranges && may_be_borrowed(statements, &counts, line) {
            unknown.add(line, "it runs only on a condition, and the tool gives it the count of the code before it");
        } else if count.is_some_and(|count| count > 0) {
            executed.ran.push(line);
        } else if file.uncounted.contains(&line) {
            unknown.add(
                line,
                "the tool counted the calls of its function, and not the blocks inside",
            );
        } else if count == Some(0) {
            executed.never_ran.push(line);
        } else {
            let known = statement.take().filter(|&(last, _)| line <= last);
            let &mut (_, state) = statement
                .insert(known.unwrap_or_else(|| statement_state(statements, &counts, line)));
            match state {
                State::Ran => executed.ran.push(line),
                State::NeverRan => executed.never_ran.push(line),
                State::Inert => executed.inert.push(line),
                State::Unknown(why) => unknown.add(line, why),
            }
        }
    }
    Reading::new(executed, unknown.gaps(path, RUN_AGAIN))
}

#[derive(Clone, Copy)]
enum State {
    Ran,
    NeverRan,
    Inert,
    Unknown(&'static str),
}

/// What holds for the lines of a statement that have no count of their own, with the statement's last line.
fn statement_state(
    statements: &Statements,
    counts: &BTreeMap<u32, u64>,
    line: u32,
) -> (u32, State) {
    let lines = statements.around(line);
    let recorded: Vec<_> = counts
        .range(lines.clone())
        .map(|(_, &count)| count)
        .collect();
    let state = if recorded.is_empty() {
        if statements.is_inert(&lines) {
            State::Inert
        } else {
            State::Unknown(NO_RECORD)
        }
    } else if recorded.iter().all(|&count| count == 0) {
        State::NeverRan
    } else if recorded.contains(&0) || statements.has_branches(&lines) {
        State::Unknown("its statement ran, and the data does not say whether this part of it did")
    } else {
        State::Ran
    };
    (*lines.end(), state)
}
