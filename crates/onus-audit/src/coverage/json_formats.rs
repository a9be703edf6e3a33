//! The JSON of Istanbul, V8, llvm-cov, gcov and coverage.py. A missing count is never read as zero.

use std::collections::BTreeMap;

use onus_core::json::Value;
use onus_core::{Error, Result};

use super::data::{Coverage, Format, Function, MOST_LINES, unrecognised};
use crate::source::{Language, Part, only};

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn line(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok().filter(|&line| line < MOST_LINES)
}

fn function(name: &Value, start: &Value, count: &Value) -> Option<Function> {
    Some(Function {
        name: name.as_str().filter(|name| !name.is_empty())?.to_owned(),
        line: line(start),
        count: count.as_u64(),
    })
}

/// `gcov --stdout` writes one document after another.
pub fn read(coverage: &mut Coverage, text: &str) -> Result<Format> {
    let mut format = Err(unrecognised());
    for document in serde_json::Deserializer::from_str(text).into_iter::<Value>() {
        let root = document.map_err(|error| Error::unreadable(format!("bad JSON: {error}")))?;
        format = Ok(match () {
            () if root["meta"].is_object() && root["files"].is_object() => coverage_py(coverage, &root),
            () if root["files"].is_array() => gcov(coverage, &root),
            () if root["data"].is_array() => llvm_cov(coverage, &root),
            () if root["result"].is_array() => v8(coverage, &root),
            () if members(&root).all(|(_, file)| file["fnMap"].is_object() && file["f"].is_object()) => {
                istanbul(coverage, &root)
            }
            () => return Err(unrecognised()),
        });
    }
    format
}

fn istanbul(coverage: &mut Coverage, root: &Value) -> Format {
    for (path, data) in members(root) {
        let file = coverage.file(path);
        for (id, mapped) in members(&data["fnMap"]) {
            let start = [&mapped["decl"]["start"]["line"], &mapped["loc"]["start"]["line"], &mapped["line"]]
                .into_iter()
                .find(|line| line.is_u64());
            file.functions.extend(function(&mapped["name"], start.unwrap_or_default(), &data["f"][id]));
        }
        let mut lines = BTreeMap::<u32, u64>::new();
        for (start, count) in members(&data["statementMap"])
            .filter_map(|(id, place)| line(&place["start"]["line"]).zip(data["s"][id].as_u64()))
        {
            lines.entry(start).and_modify(|known| *known = count.max(*known)).or_insert(count);
        }
        lines.into_iter().for_each(|(line, count)| file.count_line(line, count));
    }
    if members(root).any(|(_, file)| file["hash"].is_string()) { Format::Istanbul } else { Format::C8 }
}

fn coverage_py(coverage: &mut Coverage, root: &Value) -> Format {
    for (path, data) in members(&root["files"]) {
        let file = coverage.file(path);
        for (key, count) in [("executed_lines", 1), ("missing_lines", 0)] {
            items(&data[key]).iter().filter_map(line).for_each(|line| file.count_line(line, count));
        }
        for (name, region) in members(&data["functions"]).filter(|(name, _)| !name.is_empty()) {
            let (ran, missed) = (items(&region["executed_lines"]), items(&region["missing_lines"]));
            let has_no_body = ran.is_empty() && missed.is_empty() && region["summary"]["num_statements"] == 0;
            // A function on one line "runs" when it is defined.
            let is_one_line =
                missed.is_empty() && ran.iter().all(|line| *line == region["start_line"]) && !ran.is_empty();
            let count = (region["executed_lines"].is_array() && !has_no_body && !is_one_line)
                .then_some(u64::from(!ran.is_empty()));
            let start = line(&region["start_line"]).or_else(|| ran.iter().chain(missed).filter_map(line).min());
            file.functions.push(Function { name: name.clone(), line: start, count });
        }
    }
    Format::CoveragePy
}

/// gcovr's JSON differs only in the name of a function's line.
fn gcov(coverage: &mut Coverage, root: &Value) -> Format {
    for (data, name) in items(&root["files"]).iter().filter_map(|data| Some((data, data["file"].as_str()?))) {
        let folder = root["current_working_directory"].as_str().filter(|_| !name.starts_with('/'));
        let file = coverage.file(&folder.map_or_else(|| name.to_owned(), |folder| format!("{folder}/{name}")));
        for listed in items(&data["functions"]) {
            let either = |a: &str, b: &str| listed.get(a).unwrap_or(&listed[b]);
            file.functions.extend(function(
                either("name", "demangled_name"),
                either("start_line", "lineno"),
                &listed["execution_count"],
            ));
        }
        let counted = items(&data["lines"])
            .iter()
            .filter_map(|listed| line(&listed["line_number"]).zip(listed["count"].as_u64()));
        counted.for_each(|(line, count)| file.count_line(line, count));
    }
    Format::Gcov
}

fn llvm_cov(coverage: &mut Coverage, root: &Value) -> Format {
    for export in items(&root["data"]) {
        for (listed, path) in
            items(&export["functions"]).iter().filter_map(|listed| Some((listed, listed["filenames"][0].as_str()?)))
        {
            coverage.file(path).functions.extend(function(&listed["name"], &listed["regions"][0][0], &listed["count"]));
        }
        for (data, path) in items(&export["files"]).iter().filter_map(|data| Some((data, data["filename"].as_str()?))) {
            // A segment is line, column, count, has a count, starts a region, is a gap. It lasts until the next one.
            let (file, segments) = (coverage.file(path), items(&data["segments"]));
            let count_of = |segment: &Value| segment[2].as_u64().filter(|_| segment[3] == true);
            let mut lines = segments.chunk_by(|a, b| a[0] == b[0]).peekable();
            let mut wrapped = None;
            while let Some((on_line, number)) = lines.next().and_then(|on_line| Some((on_line, line(&on_line[0][0])?)))
            {
                let starts_skipped = on_line[0][3] == false && on_line[0][4] == true;
                let started =
                    on_line.iter().filter(|segment| segment[4] == true && segment[5] != true).filter_map(count_of);
                started
                    .chain(wrapped)
                    .max()
                    .filter(|_| !starts_skipped)
                    .into_iter()
                    .for_each(|count| file.count_line(number, count));
                wrapped = on_line.last().and_then(count_of);
                if let Some((count, next)) = wrapped.zip(lines.peek().and_then(|next| line(&next[0][0]))) {
                    (number + 1..next).for_each(|between| file.count_line(between, count));
                }
            }
        }
    }
    Format::LlvmCov
}

fn percent_decoded(url: &str) -> String {
    let decode = |found: &regex::bytes::Captures<'_>| {
        u8::from_str_radix(&String::from_utf8_lossy(&found[1]), 16).into_iter().collect::<Vec<_>>()
    };
    let escapes = regex::bytes::Regex::new("%([0-9a-fA-F]{2})");
    escapes.map_or_else(
        |_| url.to_owned(),
        |escapes| String::from_utf8_lossy(&escapes.replace_all(url.as_bytes(), decode)).into_owned(),
    )
}

/// Ranges are in UTF-16 units, and the innermost one counts.
fn v8(coverage: &mut Coverage, root: &Value) -> Format {
    for script in items(&root["result"]) {
        let Some(url) = script["url"].as_str().filter(|url| !url.is_empty() && !url.starts_with("node:")) else {
            continue;
        };
        let path = url.strip_prefix("file://").map_or_else(|| url.to_owned(), percent_decoded);
        let range = |range: &Value| {
            Some((
                range["startOffset"].as_u64()? as usize,
                range["endOffset"].as_u64()? as usize,
                range["count"].as_u64()?,
            ))
        };
        let mut ranges: Vec<_> =
            items(&script["functions"]).iter().flat_map(|listed| items(&listed["ranges"])).filter_map(range).collect();
        ranges.sort_by_key(|&(start, end, _)| (start, std::cmp::Reverse(end)));
        // Another version of the source would give every line a wrong count.
        let source = coverage
            .source_of(&path)
            .filter(|text| ranges.first().is_some_and(|whole| whole.1 == text.encode_utf16().count()));
        coverage.lacks_sources |= source.is_none();
        let (file, source) = (coverage.file(&path), source.unwrap_or_default());
        let (mut starts, mut offset, mut open, mut next) = (Vec::new(), 0, Vec::new(), ranges.iter().peekable());
        let code = only(&source, Language::JavaScript, &[Part::Code, Part::Literal]);
        for ((text, code), number) in source.split_inclusive('\n').zip(code.lines()).zip(1..) {
            starts.push(offset);
            if let Some(column) = code.chars().position(char::is_alphanumeric) {
                let at = offset + text.chars().take(column).map(char::len_utf16).sum::<usize>();
                open.extend(std::iter::from_fn(|| next.next_if(|range| range.0 <= at)));
                open.retain(|range: &&(usize, usize, u64)| at < range.1);
                open.last().into_iter().for_each(|range| file.count_line(number, range.2));
            }
            offset += text.encode_utf16().count();
        }
        for listed in items(&script["functions"]) {
            let whole = &listed["ranges"][0];
            let start = range(whole)
                .map(|(start, ..)| starts.partition_point(|&line_start| line_start <= start))
                .filter(|&line| line > 0);
            file.functions.extend(function(&listed["functionName"], &start.into(), &whole["count"]));
        }
    }
    Format::V8
}
