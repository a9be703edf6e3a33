//! Measures whether a run executes the cited line: C and C++ by their basic blocks, Python by its tracer, Node by V8,
//! and Go, Rust and Java by marks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use onus_core::{Result, words};
use onus_flow::ProjectCopy;
use onus_runner::Sandbox;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::marks::{Dialect, with_marks};
use super::{blocks, declaration};
use crate::coverage::{Coverage, Sources};
use crate::gate::citations::Place;
use crate::source::{Language, path_ends_with};

/// A cited line with no code of its own, such as a signature or a comment, stands for the next that has some.
const NEXT_CODE_WITHIN: u32 = 10;
const MOST_MARKS: usize = 200;

words! {
    pub enum Status { Reached = "reached", NotReached = "not-reached", NotMeasurable = "not-measurable", Inconclusive = "inconclusive" }
}

words! {
    /// What connects a line that ran with the result of the run.
    pub enum Tie { Stack = "stack", Fix = "fix", Nothing = "nothing" }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Reach {
    pub status: Status,
    pub how: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tie: Option<Tie>,
}

impl Reach {
    pub fn new(status: Status, how: impl Into<String>) -> Self {
        Self {
            status,
            how: how.into(),
            tie: None,
        }
    }
}

pub struct Instruments {
    folder: PathBuf,
    cited: String,
    cited_in_copy: PathBuf,
    first: u32,
    last: u32,
    /// Where the first cited line declares a function.
    body: Option<Vec<u32>>,
    marked: Option<Vec<u32>>,
}

/// For each line of the cited file that holds code, whether it ran.
type Lines = BTreeMap<u32, bool>;

impl Instruments {
    /// `None` for a language that is not measured.
    pub fn fit(copy: &mut ProjectCopy, sandbox: Sandbox, place: &Place) -> Result<Option<Self>> {
        let folder = copy.scratch.path().join("trace");
        std::fs::create_dir(&folder)?;
        let (cited, first, last) = (
            place.path.as_str(),
            place.citation.first,
            place.citation.last,
        );
        // An installed package is only linked into the copy.
        let cited_in_copy = copy.root.join(cited).canonicalize()?;
        let body = declaration::body_of(&place.text, Language::of(cited), first)
            .filter(|body| !body.is_empty());
        let mut marked = None;
        match Language::of(cited) {
            Language::C => blocks::fit_compilers(copy, sandbox, &folder)?,
            Language::Python => {
                std::fs::write(
                    folder.join("sitecustomize.py"),
                    include_str!("sitecustomize.py"),
                )?;
                std::fs::write(
                    folder.join("cited"),
                    cited_in_copy.as_os_str().as_encoded_bytes(),
                )?;
                copy.launcher.set("PYTHONPATH", &folder.to_string_lossy());
            }
            Language::JavaScript if !cited.ends_with("ts") && !cited.ends_with('x') => copy
                .launcher
                .set("NODE_V8_COVERAGE", &folder.to_string_lossy()),
            _ if let Some(dialect) = Dialect::of(cited) => {
                let code = crate::source::Substance::of(cited, &place.text);
                let next_code =
                    (first..=last.saturating_add(NEXT_CODE_WITHIN)).find(|line| code.at(*line));
                let wanted: Vec<_> = match &body {
                    Some(body) => body[..1].to_vec(),
                    None => (first..=last.max(next_code.unwrap_or(last)))
                        .take(MOST_MARKS)
                        .collect(),
                };
                let (text, lines) = with_marks(&place.text, dialect, &wanted, &folder);
                onus_files::put_inside(&copy.root, cited, text.as_bytes())?;
                marked = Some(lines);
            }
            _ => return Ok(None),
        }
        Ok(Some(Self {
            folder,
            cited: cited.to_owned(),
            cited_in_copy,
            first,
            last,
            body,
            marked,
        }))
    }

    /// Only regular files: the run could have left a pipe or a link here.
    fn files(&self, keep: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let entries = self.folder.read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| {
                entry.file_type().is_ok_and(|kind| kind.is_file())
                    && keep(&entry.file_name().to_string_lossy())
            })
            .map(|entry| entry.path())
            .collect()
    }

    fn text_of(&self, prefix: &str) -> String {
        let read = |path: &PathBuf| onus_files::read(path, 256 * onus_files::MIB).ok();
        self.files(|name| name.starts_with(prefix))
            .iter()
            .filter_map(read)
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .collect()
    }

    /// Sanitizer reports, which the proof of concept itself may have swallowed.
    pub fn sanitizer_log(&self) -> String {
        self.text_of("sanitizer.")
    }

    pub fn saw_no_compiler(&self) -> bool {
        Language::of(&self.cited) == Language::C && self.text_of("compiled").is_empty()
    }

    pub fn has_marks(&self) -> bool {
        self.marked.is_some()
    }

    /// `stopped_at` are the lines of the cited file at which a sanitizer ended the run.
    pub fn read(&self, stopped_at: &[u32]) -> Reach {
        let (first, last) = (self.first, self.last);
        let (lines, tool) = match Language::of(&self.cited) {
            Language::C => (
                self.native_lines(stopped_at),
                "a build that traces basic blocks",
            ),
            Language::Python => (self.python_lines(), "Python's tracer"),
            Language::JavaScript => (self.node_lines(), "V8's coverage"),
            _ => (self.marked_lines(), "a mark in the source"),
        };
        let lines = match lines {
            Ok(lines) if lines.is_empty() => {
                return Reach::new(
                    Status::NotReached,
                    format!("{tool} shows that no code of {} ran", self.cited),
                );
            }
            Ok(lines) => lines,
            Err(why) => return Reach::new(Status::NotMeasurable, why),
        };
        if let Some(body) = &self.body {
            let own: Vec<_> = body
                .iter()
                .filter_map(|line| Some((line, *lines.get(line)?)))
                .collect();
            match own.iter().find(|(_, ran)| *ran) {
                Some((line, _)) => {
                    return Reach::new(
                        Status::Reached,
                        format!(
                            "{tool} shows that {}:{line} ran, in the body of the cited declaration",
                            self.cited
                        ),
                    );
                }
                None if !own.is_empty() => {
                    return Reach::new(
                        Status::NotReached,
                        format!(
                            "{tool} shows that the body of {}:{first} never ran",
                            self.cited
                        ),
                    );
                }
                None => {
                    return Reach::new(
                        Status::NotMeasurable,
                        format!(
                            "the body of {}:{first} holds no code in this build",
                            self.cited
                        ),
                    );
                }
            }
        }
        // Of a wide range, some line runs whatever the input.
        let is_wide = last - first > NEXT_CODE_WITHIN;
        let own = lines
            .range(first..=last)
            .max_by_key(|&(&line, &ran)| (ran != is_wide, std::cmp::Reverse(line)));
        let nearest = lines
            .iter()
            .filter(|(_, ran)| **ran)
            .min_by_key(|(line, _)| line.abs_diff(first));
        match own.or_else(|| {
            lines
                .range(last..=last.saturating_add(NEXT_CODE_WITHIN))
                .next()
        }) {
            Some((line, true)) => Reach::new(
                Status::Reached,
                format!("{tool} shows that {}:{line} ran", self.cited),
            ),
            Some(_) if is_wide && lines.range(first..=last).any(|(_, &ran)| ran) => Reach::new(
                Status::NotMeasurable,
                "only part of that wide range ran; cite the faulty line",
            ),
            Some((line, false)) => {
                let nearest = nearest
                    .map(|(line, _)| format!("; the nearest line that did is {line}"))
                    .unwrap_or_default();
                Reach::new(
                    Status::NotReached,
                    format!("{tool} shows that {}:{line} never ran{nearest}", self.cited),
                )
            }
            None => Reach::new(
                Status::NotMeasurable,
                format!("{}:{first} holds no code in this build", self.cited),
            ),
        }
    }

    fn marked_lines(&self) -> std::result::Result<Lines, &'static str> {
        let lines: Lines = self
            .marked
            .iter()
            .flatten()
            .map(|line| (*line, self.folder.join(line.to_string()).is_dir()))
            .collect();
        if lines.is_empty() {
            Err(
                "it starts no statement, and may be passed by; cite the first line of its statement",
            )
        } else {
            Ok(lines)
        }
    }

    fn python_lines(&self) -> std::result::Result<Lines, &'static str> {
        let log = self.text_of("python.log");
        let ran: BTreeSet<_> = log
            .lines()
            .filter_map(|line| line.strip_prefix("ran "))
            .collect();
        let code = log
            .lines()
            .filter_map(|line| line.strip_prefix("code ")?.split_once(' '));
        let lines: Lines = code
            .filter_map(|(line, statement)| Some((line.parse().ok()?, ran.contains(statement))))
            .collect();
        match () {
            () if lines.is_empty() => Err("no Python process that could be traced was started"),
            () if log.lines().any(|line| line == "lost") => Err("the run replaced Python's tracer"),
            () => Ok(lines),
        }
    }

    fn node_lines(&self) -> std::result::Result<Lines, &'static str> {
        if self.files(|name| name.ends_with(".json")).is_empty() {
            return Err("no Node process wrote coverage; one that is killed writes none");
        }
        let coverage = Coverage::read(&self.folder, Sources::default());
        let coverage = coverage.map_err(|_| "the coverage that Node wrote cannot be read")?;
        coverage
            .counted_lines(&self.cited_in_copy.to_string_lossy())
            .ok_or("the file was transformed before it ran")
    }

    fn native_lines(&self, stopped_at: &[u32]) -> std::result::Result<Lines, &'static str> {
        let mut lines = Lines::new();
        for module in self.files(|name| name.ends_with(".module")) {
            let logs = self.files(|name| module.with_extension("blocks").ends_with(name));
            let log = logs
                .first()
                .and_then(|log| onus_files::read(log, 256 * onus_files::MIB).ok())
                .unwrap_or_default();
            blocks::add_lines(&module, &log, &self.cited, stopped_at, &mut lines)?;
        }
        let name = self.cited.rsplit('/').next().unwrap_or_default();
        let was_compiled = self
            .text_of("compiled")
            .split_whitespace()
            .any(|word| path_ends_with(word, name));
        if lines.is_empty() && !was_compiled {
            Err(
                "the run did not compile the cited file with a compiler on the PATH; give a recipe with --build",
            )
        } else {
            Ok(lines)
        }
    }
}
