//! V8's own coverage: nested ranges of UTF-16 units, of which the innermost counts.

use super::ranges::Script;
use std::cmp::Reverse;

use onus_core::Result;
use onus_core::json::{self, Value};

use super::data::{File, Files, Function};
use crate::source::{Language, Part, only};

pub fn read(files: &mut Files, root: &Value) -> Result<()> {
    for script in json::from_value::<Vec<Script>>(&root["result"])? {
        // Node's own modules, and code that was evaluated from a string, are no files.
        if script.url.is_empty() || script.url.starts_with("node:") {
            continue;
        }
        let path = match script.url.strip_prefix("file://") {
            Some(encoded) => percent_encoding::percent_decode_str(encoded)
                .decode_utf8_lossy()
                .into_owned(),
            None => script.url.clone(),
        };
        files.named(&path).scripts.push(script);
    }
    Ok(())
}

/// Where a line starts, and where its first word does if it has code.
struct Line {
    start: usize,
    first_word: Option<usize>,
}

fn lines_of(source: &str) -> Vec<Line> {
    let code = only(source, Language::JavaScript, &[Part::Code, Part::Literal]);
    let (mut lines, mut start) = (Vec::new(), 0);
    for (text, code) in source.split_inclusive('\n').zip(code.lines()) {
        let column = code.chars().position(char::is_alphanumeric);
        let first_word = column.map(|column| {
            start
                + text
                    .chars()
                    .take(column)
                    .map(char::len_utf16)
                    .sum::<usize>()
        });
        lines.push(Line { start, first_word });
        start += text.encode_utf16().count();
    }
    lines
}

fn count_lines(file: &mut File, script: &Script, lines: &[Line]) {
    let mut ranges = Vec::new();
    for function in &script.functions {
        ranges.extend(
            function
                .ranges
                .iter()
                .map(|range| (range, function.is_block_coverage)),
        );
    }
    ranges.sort_by_key(|(range, _)| (range.start_offset, Reverse(range.end_offset)));
    let (mut ahead, mut open) = (ranges.into_iter().peekable(), Vec::new());
    for (line, number) in lines.iter().zip(1..) {
        let Some(at) = line.first_word else { continue };
        while let Some(entered) = ahead.next_if(|(range, _)| range.start_offset <= at) {
            open.push(entered);
        }
        open.retain(|(range, _)| at < range.end_offset);
        match open.last() {
            Some((range, false)) if range.count > 0 => _ = file.uncounted.insert(number),
            Some((range, _)) => file.count_line(number, range.count),
            None => {}
        }
    }
}

/// Turns offsets into lines. Without the source, the functions are still known by name.
pub fn apply_source(file: &mut File, source: Option<&str>) {
    let lines = source.map(lines_of).unwrap_or_default();
    let length = source.map(|source| source.encode_utf16().count());
    for script in std::mem::take(&mut file.scripts) {
        let end = script
            .functions
            .iter()
            .flat_map(|function| &function.ranges)
            .map(|range| range.end_offset)
            .max();
        let fits = length.is_some() && end == length;
        if fits {
            count_lines(file, &script, &lines);
        } else if source.is_some() {
            file.misfit = Some(
                "what ran had another length; it was edited since, or transformed before it ran",
            );
        }
        for function in script
            .functions
            .iter()
            .filter(|function| !function.function_name.is_empty())
        {
            let Some(whole) = function.ranges.first() else {
                continue;
            };
            let line = lines.partition_point(|line| line.start <= whole.start_offset) as u32;
            let found = Function::new(
                &function.function_name,
                if fits { Some(line) } else { None },
                Some(whole.count),
            );
            file.functions.push(Function {
                column: whole.start_offset.try_into().ok(),
                ..found
            });
        }
    }
}
