//! The JSON of Istanbul, llvm-cov, gcov and coverage.py. A missing count is never read as zero, and an entry of another
//! shape than its tool writes fails the file.

use std::collections::BTreeMap;

use onus_core::json::{self, Value};
use onus_core::{Error, Result};
use serde::Deserialize;

use super::data::{Files, Format, Function, Span, unrecognised};

/// `gcov --stdout` writes one document after another.
pub fn read(files: &mut Files, text: &str) -> Result<Format> {
    let mut format = None;
    for document in serde_json::Deserializer::from_str(text).into_iter::<Value>() {
        let root = document.map_err(|error| Error::unreadable(format!("bad JSON: {error}")))?;
        let is_istanbul = |file: &Value| file["fnMap"].is_object() && file["f"].is_object();
        let read = if root["meta"].is_object() && root["files"].is_object() {
            coverage_py(files, &root).map(|()| Format::CoveragePy)
        } else if root["files"].is_array() {
            gcov(files, &root).map(|()| Format::Gcov)
        } else if root["data"].is_array() {
            llvm_cov(files, &root).map(|()| Format::LlvmCov)
        } else if root["result"].is_array() {
            super::v8::read(files, &root).map(|()| Format::V8)
        } else if root
            .as_object()
            .is_some_and(|by_path| by_path.values().all(is_istanbul))
        {
            istanbul(files, &root)
        } else {
            return Err(unrecognised());
        };
        format = Some(read.map_err(|error| Error::unreadable(error.message))?);
    }
    format.ok_or_else(unrecognised)
}

fn istanbul(files: &mut Files, root: &Value) -> Result<Format> {
    #[derive(Deserialize)]
    struct Position {
        line: u32,
        /// A source map may leave it null or negative.
        column: Option<i64>,
    }
    #[derive(Deserialize)]
    struct Location {
        start: Position,
    }
    #[derive(Deserialize)]
    struct Mapped {
        name: String,
        decl: Option<Location>,
        loc: Option<Location>,
        line: Option<u32>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Data {
        hash: Option<String>,
        fn_map: BTreeMap<String, Mapped>,
        f: BTreeMap<String, Option<u64>>,
        #[serde(default)]
        statement_map: BTreeMap<String, Location>,
        #[serde(default)]
        s: BTreeMap<String, Option<u64>>,
    }
    let mut format = Format::C8;
    for (path, data) in json::from_value::<BTreeMap<String, Data>>(root)? {
        let file = files.named(&path);
        for (id, mapped) in data.fn_map {
            let start = mapped.decl.or(mapped.loc).map(|location| location.start);
            let column = start
                .as_ref()
                .and_then(|start| start.column?.try_into().ok());
            let line = start.map(|start| start.line).or(mapped.line);
            file.functions.push(Function {
                column,
                ..Function::new(mapped.name, line, data.f.get(&id).copied().flatten())
            });
        }
        for (id, statement) in data.statement_map {
            match data.s.get(&id) {
                Some(&Some(count)) => file.count_line(statement.start.line, count),
                _ => _ = file.uncounted.insert(statement.start.line),
            }
        }
        if data.hash.is_some() {
            format = Format::Istanbul;
        }
    }
    Ok(format)
}

fn coverage_py(files: &mut Files, root: &Value) -> Result<()> {
    /// A file, or one of its functions.
    #[derive(Deserialize)]
    struct Region {
        executed_lines: Vec<u32>,
        #[serde(default)]
        missing_lines: Vec<u32>,
        start_line: Option<u32>,
        #[serde(default)]
        functions: BTreeMap<String, Region>,
    }
    for (path, whole) in json::from_value::<BTreeMap<String, Region>>(&root["files"])? {
        let file = files.named(&path);
        for (lines, count) in [(&whole.executed_lines, 1), (&whole.missing_lines, 0)] {
            // Line 0 stands for an empty module.
            for &line in lines.iter().filter(|&&line| line > 0) {
                file.count_line(line, count);
            }
        }
        // The region with no name is the module's own code.
        for (name, region) in whole
            .functions
            .into_iter()
            .filter(|(name, _)| !name.is_empty())
        {
            let (ran, missed) = (&region.executed_lines, &region.missing_lines);
            // A function with no statement has nothing to count, and one on a single line "runs" when it is defined.
            let shows_calls =
                !missed.is_empty() || ran.iter().any(|&line| Some(line) != region.start_line);
            let count = if shows_calls {
                Some(u64::from(!ran.is_empty()))
            } else {
                None
            };
            let line = region
                .start_line
                .or(ran.iter().chain(missed).copied().min());
            file.functions.push(Function::new(name, line, count));
        }
    }
    Ok(())
}

/// gcovr's JSON differs in the name of a function's line, and marks the lines that it was told to leave out.
fn gcov(files: &mut Files, root: &Value) -> Result<()> {
    #[derive(Deserialize)]
    struct Listed {
        name: Option<String>,
        demangled_name: Option<String>,
        #[serde(alias = "lineno")]
        start_line: Option<u32>,
        execution_count: Option<u64>,
    }
    #[derive(Deserialize)]
    struct Line {
        line_number: u32,
        count: u64,
        #[serde(default, rename = "gcovr/noncode")]
        is_no_code: bool,
        #[serde(default, rename = "gcovr/excluded")]
        is_excluded: bool,
    }
    #[derive(Deserialize)]
    struct Data {
        file: String,
        #[serde(default)]
        functions: Vec<Listed>,
        lines: Vec<Line>,
    }
    for data in json::from_value::<Vec<Data>>(&root["files"])? {
        let file = match root["current_working_directory"].as_str() {
            Some(folder) if !data.file.starts_with('/') => {
                files.named(&format!("{folder}/{}", data.file))
            }
            _ => files.named(&data.file),
        };
        for listed in data.functions {
            let name = listed
                .name
                .or(listed.demangled_name)
                .ok_or_else(|| Error::unreadable("a function has no name"))?;
            file.functions.push(Function::new(
                name,
                listed.start_line,
                listed.execution_count,
            ));
        }
        for line in data
            .lines
            .iter()
            .filter(|line| !line.is_no_code && !line.is_excluded)
        {
            file.count_line(line.line_number, line.count);
        }
    }
    Ok(())
}

/// Line, column, count, has a count, starts a region, is a gap. A segment lasts until the next one.
#[derive(Deserialize)]
struct Segment(
    u32,
    serde::de::IgnoredAny,
    u64,
    bool,
    bool,
    #[serde(default)] bool,
);

impl Segment {
    fn count(&self) -> Option<u64> {
        let &Self(_, _, count, has_count, ..) = self;
        if has_count { Some(count) } else { None }
    }
}

fn llvm_cov(files: &mut Files, root: &Value) -> Result<()> {
    #[derive(Deserialize)]
    struct Listed {
        name: String,
        count: u64,
        filenames: Vec<String>,
        regions: Vec<Vec<u64>>,
    }
    #[derive(Deserialize)]
    struct Data {
        filename: String,
        segments: Vec<Segment>,
    }
    #[derive(Deserialize)]
    struct Export {
        #[serde(default)]
        functions: Vec<Listed>,
        files: Vec<Data>,
    }
    for export in json::from_value::<Vec<Export>>(&root["data"])? {
        for listed in export.functions {
            let path = listed
                .filenames
                .first()
                .ok_or_else(|| Error::unreadable("a function has no file"))?;
            let line = listed
                .regions
                .first()
                .and_then(|region| (*region.first()?).try_into().ok());
            files
                .named(path)
                .functions
                .push(Function::new(&listed.name, line, Some(listed.count)));
        }
        for data in export.files {
            let file = files.named(&data.filename);
            let mut lines = data.segments.chunk_by(|a, b| a.0 == b.0).peekable();
            // The count that reaches this line from an earlier one.
            let mut wrapped = None;
            while let Some(on_line @ [first, ..]) = lines.next() {
                let &Segment(line, _, _, has_count, starts_region, _) = first;
                let starts_skipped = starts_region && !has_count;
                let started = on_line
                    .iter()
                    .filter(|Segment(.., starts_region, is_gap)| *starts_region && !is_gap);
                if !starts_skipped
                    && let Some(count) = started.filter_map(Segment::count).chain(wrapped).max()
                {
                    file.count_line(line, count);
                }
                wrapped = on_line.last().and_then(Segment::count);
                if let (Some(count), Some([next, ..])) = (wrapped, lines.peek())
                    && line.saturating_add(1) < next.0
                {
                    file.spans.push(Span {
                        first: line + 1,
                        last: next.0 - 1,
                        count,
                    });
                }
            }
        }
    }
    Ok(())
}
