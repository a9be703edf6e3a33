//! lcov tracefiles.

use std::collections::BTreeMap;

use onus_core::{Error, Result};

use super::data::{Files, Function, malformed};
use crate::source::Language;

#[derive(Default)]
struct Record<'a> {
    path: &'a str,
    is_by_ranges: bool,
    /// `FN` and `FNDA` share only a name, which several functions of a file may have.
    starts: BTreeMap<&'a str, Vec<u32>>,
    counts: BTreeMap<&'a str, Vec<u64>>,
    /// `FNL` gives a line by an index, to which `FNA` refers.
    indexed: BTreeMap<&'a str, u32>,
    functions: Vec<Function>,
    lines: Vec<(u32, u64)>,
}

/// Some tools write a large count as `1e+06`.
fn count(text: &str) -> Option<u64> {
    text.parse::<f64>()
        .ok()
        .filter(|count| *count >= 0.0)
        .map(|count| count as u64)
}

impl<'a> Record<'a> {
    /// `None` where the line is malformed.
    fn read(&mut self, key: &str, value: &'a str) -> Option<()> {
        let (first, rest) = value.split_once(',').unwrap_or((value, ""));
        let (second, third) = rest.split_once(',').unwrap_or((rest, ""));
        match key {
            "FN" | "FNDA" if rest.is_empty() => return None,
            "FN" => {
                let has_last_line = second.parse::<u32>().is_ok() && !third.is_empty();
                self.starts
                    .entry(if has_last_line { third } else { rest })
                    .or_default()
                    .push(first.parse().ok()?);
            }
            "FNDA" => self.counts.entry(rest).or_default().push(count(first)?),
            "FNL" => _ = self.indexed.insert(first, second.parse().ok()?),
            "FNA" => self.functions.push(Function::new(
                third,
                Some(*self.indexed.get(first)?),
                Some(count(second)?),
            )),
            "DA" => self.lines.push((first.parse().ok()?, count(second)?)),
            // Branches and totals say nothing more of whether a line ran.
            _ => {}
        }
        Some(())
    }

    fn close(mut self, files: &mut Files) {
        for (name, starts) in self.starts {
            let counts = self.counts.remove(name).unwrap_or_default();
            for (index, &line) in starts.iter().enumerate() {
                // Tools write both lists in one order. Where their lengths differ, nothing says whose count is whose.
                let count = match starts.len() {
                    1 => counts.iter().copied().reduce(u64::saturating_add),
                    several if several == counts.len() => Some(counts[index]),
                    _ => None,
                };
                self.functions.push(Function::new(name, Some(line), count));
            }
        }
        for (name, counts) in self.counts {
            self.functions.extend(
                counts
                    .into_iter()
                    .map(|count| Function::new(name, None, Some(count))),
            );
        }
        let file = files.named(self.path);
        file.is_by_ranges |= self.is_by_ranges || Language::of(self.path) == Language::JavaScript;
        file.functions.extend(self.functions);
        for (line, count) in self.lines {
            file.count_line(line, count);
        }
    }
}

pub fn read(files: &mut Files, text: &str) -> Result<()> {
    // llvm-cov names no test, and gcov's tools always do.
    let (mut open, is_by_ranges) = (
        None::<Record<'_>>,
        !text.lines().any(|line| line.starts_with("TN:")),
    );
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        match (line.split_once(':'), &mut open) {
            (Some(("TN", _)), _) => {}
            (Some(("SF", path)), None) => {
                open = Some(Record {
                    path,
                    is_by_ranges,
                    ..Record::default()
                })
            }
            (Some((key, value)), Some(record)) if key != "SF" => {
                record
                    .read(key, value)
                    .ok_or_else(|| malformed(number, line))?;
            }
            (None, _) if line == "end_of_record" => open
                .take()
                .ok_or_else(|| malformed(number, line))?
                .close(files),
            _ => return Err(malformed(number, line)),
        }
    }
    match open {
        Some(Record { path, .. }) => Err(Error::unreadable(format!(
            "the record of {path} has no `end_of_record`; the file was cut short"
        ))),
        None => Ok(()),
    }
}
