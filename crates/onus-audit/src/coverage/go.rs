//! Go's profiles, which count blocks and name no function.

use super::ranges::Block;
use onus_core::{Result, regex};

use super::data::{File, Files, Function, MOST_LINES, Span, malformed};
use crate::source::{Language, Part, only};

fn block(line: &str) -> Option<(&str, Block)> {
    let (_, [path, first, from, last, to, count]) =
        regex!(r"^(.+):(\d+)\.(\d+),(\d+)\.(\d+) \d+ (\d+)$")
            .captures(line)?
            .extract();
    let start = (first.parse().ok()?, from.parse().ok()?);
    let end = (
        last.parse().ok().filter(|&last| last < MOST_LINES)?,
        to.parse().ok()?,
    );
    Some((
        path,
        Block {
            start,
            end,
            count: count.parse().ok()?,
        },
    ))
}

pub fn read(files: &mut Files, text: &str) -> Result<()> {
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with("mode:") {
            continue;
        }
        let (path, block) = block(line).ok_or_else(|| malformed(number, line))?;
        let file = files.named(path);
        file.spans.push(Span {
            first: block.start.0,
            last: block.end.0,
            count: block.count,
        });
        file.blocks.push(block);
    }
    Ok(())
}

/// Finds the functions in the source, and gives each the count of its first block.
pub fn apply_source(file: &mut File, source: &str) {
    let mut blocks = std::mem::take(&mut file.blocks);
    blocks.sort();
    let lengths: Vec<_> = source.lines().map(str::len).collect();
    let exists = |(line, column): (u32, u32)| {
        let length = lengths.get((line as usize).wrapping_sub(1));
        length.is_some_and(|&length| column as usize <= length + 1)
    };
    if !blocks
        .iter()
        .all(|block| exists(block.start) && exists(block.end))
    {
        file.misfit = Some("a block starts or ends where the source has no text");
    }
    let code = only(source, Language::Braces, &[Part::Code]);
    let declaration = regex!(r"^func\s*(?:\(\s*(?:\w+\s+)?\*?\s*(\w+)[^)]*\)\s*)?(\w+)");
    let mut declared = code
        .lines()
        .zip(1..)
        .filter_map(|(text, line)| Some((line, declaration.captures(text)?)))
        .peekable();
    while let Some((line, parts)) = declared.next() {
        let next_function = declared.peek().map_or(u32::MAX, |&(next, _)| next);
        let name = match parts.get(1) {
            Some(receiver) => format!("{}.{}", receiver.as_str(), &parts[2]),
            None => parts[2].to_owned(),
        };
        let inside = &blocks[blocks.partition_point(|block| block.start.0 < line)..];
        // Several test binaries may each report the block.
        let first = inside
            .iter()
            .take_while(|block| block.start == inside[0].start && block.start.0 < next_function);
        file.functions.push(Function::new(
            name,
            Some(line),
            first.map(|block| block.count).reduce(u64::saturating_add),
        ));
    }
}
