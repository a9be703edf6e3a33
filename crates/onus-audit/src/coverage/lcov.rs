//! lcov tracefiles and Go profiles.

use std::collections::BTreeMap;

use onus_core::{Error, Result, regex, text};

use super::data::{Coverage, Function, MOST_LINES};
use crate::source::{Language, Part, only};

fn malformed(number: usize, line: &str) -> Error {
    Error::unreadable(format!("line {number} is malformed: {}", text::clip(line, 80)))
}

#[derive(Default)]
struct Record<'a> {
    path: &'a str,
    /// By name for `FN`, and by index for `FNL`.
    starts: BTreeMap<&'a str, u32>,
    indexed: BTreeMap<&'a str, u32>,
    counts: Vec<(&'a str, u64)>,
    lines: Vec<(u32, u64)>,
}

impl<'a> Record<'a> {
    fn read(&mut self, key: &str, value: &'a str) -> Option<()> {
        let count = |text: &str| text.parse::<f64>().ok().filter(|count| *count >= 0.0).map(|count| count as u64);
        let (first, rest) = value.split_once(',').unwrap_or((value, ""));
        let (second, third) = rest.split_once(',').unwrap_or((rest, ""));
        match key {
            "FN" if !rest.is_empty() => {
                _ = self.starts.insert(
                    if second.parse::<u32>().is_ok() && !third.is_empty() { third } else { rest },
                    first.parse().ok()?,
                )
            }
            "FNDA" if !rest.is_empty() => self.counts.push((rest, count(first)?)),
            "FNL" => _ = self.indexed.insert(first, second.parse().ok()?),
            "FNA" => {
                self.starts.insert(third, *self.indexed.get(first)?);
                self.counts.push((third, count(second)?));
            }
            "DA" => self.lines.push((first.parse().ok()?, count(second)?)),
            "FN" | "FNDA" => return None,
            _ => {}
        }
        Some(())
    }

    fn close(mut self, coverage: &mut Coverage) {
        let file = coverage.file(self.path);
        for &(name, count) in &self.counts {
            file.functions.push(Function {
                name: name.to_owned(),
                line: self.starts.get(name).copied(),
                count: Some(count),
            });
        }
        self.counts.iter().for_each(|(name, _)| _ = self.starts.remove(name));
        file.functions.extend(self.starts.into_iter().map(|(name, line)| Function {
            name: name.to_owned(),
            line: Some(line),
            count: None,
        }));
        self.lines.into_iter().for_each(|(line, count)| file.count_line(line, count));
    }
}

pub fn lcov(coverage: &mut Coverage, text: &str) -> Result<()> {
    let mut open: Option<Record<'_>> = None;
    for (line, number) in
        text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
    {
        match (line.split_once(':'), &mut open) {
            (None, Some(_)) if line == "end_of_record" => {
                open.take().into_iter().for_each(|record| record.close(coverage))
            }
            (Some(("TN", _)), _) => {}
            (Some(("SF", path)), None) => open = Some(Record { path, ..Record::default() }),
            (Some((key, value)), Some(record)) if key != "SF" => {
                record.read(key, value).ok_or_else(|| malformed(number, line))?
            }
            _ => return Err(malformed(number, line)),
        }
    }
    open.map_or(Ok(()), |record| {
        Err(Error::unreadable(format!("the record of {} has no `end_of_record`; the file was cut short", record.path)))
    })
}

pub fn go(coverage: &mut Coverage, text: &str) -> Result<()> {
    // A block that several test binaries report is summed. Its place is start line, start column and end line.
    let mut blocks = BTreeMap::<&str, BTreeMap<[u32; 3], u64>>::new();
    for (line, number) in
        text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with("mode:"))
    {
        let block = || {
            let (_, [path, start, column, end, count]) =
                regex!(r"^(.+):(\d+)\.(\d+),(\d+)\.\d+ \d+ (\d+)$").captures(line)?.extract();
            let place = [start.parse().ok()?, column.parse().ok()?, end.parse().ok().filter(|&end| end < MOST_LINES)?];
            Some((path, place, count.parse::<u64>().ok()?))
        };
        let (path, place, count) = block().ok_or_else(|| malformed(number, line))?;
        let known = blocks.entry(path).or_default().entry(place).or_default();
        *known = known.saturating_add(count);
    }
    for (path, blocks) in blocks {
        let code = only(&coverage.source_of(path).unwrap_or_default(), Language::Braces, &[Part::Code]);
        let file = coverage.file(path);
        for (&[start, _, end], &count) in &blocks {
            (start..=end).for_each(|line| {
                _ = file.lines.entry(line).and_modify(|known| *known = count.max(*known)).or_insert(count)
            });
        }
        let declared = regex!(r"^func\s*(?:\(\s*(?:\w+\s+)?\*?\s*(\w+)[^)]*\)\s*)?(\w+)");
        let mut starts =
            code.lines().zip(1..).filter_map(|(line, number)| Some((number, declared.captures(line)?))).peekable();
        while let Some((line, parts)) = starts.next() {
            let end = starts.peek().map_or(u32::MAX, |&(next, _)| next);
            let name = parts
                .get(1)
                .map_or_else(|| parts[2].to_owned(), |receiver| format!("{}.{}", receiver.as_str(), &parts[2]));
            let count = blocks.range([line, 0, 0]..[end, 0, 0]).next().map(|(_, &count)| count);
            file.functions.push(Function { name, line: Some(line), count });
        }
    }
    Ok(())
}
