//! Which lines of a Markdown text are code, comments or headings.
//!
//! People indent and quote what they paste without regard to CommonMark's rules for that, so each line is read as if it
//! stood at the margin.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

/// A fence or a comment that never ends hides nothing, so the text is read again without it, up to so many times.
const MOST_READINGS: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    /// With its info string. Its first and last lines are the fences.
    Fenced(String),
    Comment,
    Heading,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Part {
    pub kind: Kind,
    /// Counted from 0.
    pub lines: Range<usize>,
}

fn at_margin(line: &str) -> &str {
    match line.trim_start_matches(|c: char| c.is_whitespace() || c == '>') {
        // HTML other than a comment would take the fences after it for its own content.
        tag if tag.starts_with('<') && !tag.starts_with("<!--") => "html",
        // A list would end a fence that starts in it, now that its lines are no longer indented.
        item if item.starts_with(['-', '*', '+']) && item.contains(['`', '~', '<']) => "item",
        other => other,
    }
}

/// The mark that opens a part which the text never closes.
fn unclosed<'a>(part: &Part, lines: &[&'a str]) -> Option<&'a str> {
    let (first, last) = (
        lines[part.lines.start],
        lines[part.lines.end - 1].trim_end(),
    );
    match part.kind {
        Kind::Fenced(_) => {
            let mark = first.chars().next()?;
            let fence = &first[..first.len() - first.trim_start_matches(mark).len()];
            let is_closed =
                part.lines.len() > 1 && last.starts_with(fence) && last.chars().all(|c| c == mark);
            if is_closed { None } else { Some(fence) }
        }
        Kind::Comment if !last.contains("-->") => Some("<!--"),
        _ => None,
    }
}

fn parts_of(lines: &[&str]) -> Vec<Part> {
    let text = lines.join("\n");
    let starts: Vec<_> = text.match_indices('\n').map(|(at, _)| at + 1).collect();
    let line_of = |offset: usize| starts.partition_point(|&start| start <= offset);
    let mut parts = Vec::new();
    for (event, range) in Parser::new(&text).into_offset_iter() {
        let kind = match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                Kind::Fenced(info.into_string())
            }
            Event::Start(Tag::HtmlBlock) => Kind::Comment,
            Event::Start(Tag::Heading { .. }) => Kind::Heading,
            _ => continue,
        };
        parts.push(Part {
            kind,
            lines: line_of(range.start)..line_of(range.end.saturating_sub(1)) + 1,
        });
    }
    parts
}

/// In the order of the text.
pub fn outline(lines: &[&str]) -> Vec<Part> {
    let mut lines: Vec<_> = lines.iter().map(|line| at_margin(line)).collect();
    let mut parts = parts_of(&lines);
    for _ in 0..MOST_READINGS {
        let Some((start, mark)) = parts
            .iter()
            .find_map(|part| Some((part.lines.start, unclosed(part, &lines)?)))
        else {
            break;
        };
        // No later one of its kind is closed either.
        for line in &mut lines[start..] {
            if line.starts_with(mark) {
                *line = "";
            }
        }
        parts = parts_of(&lines);
    }
    parts.retain(|part| unclosed(part, &lines).is_none());
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<(Kind, Range<usize>)> {
        outline(&text.lines().collect::<Vec<_>>())
            .into_iter()
            .map(|part| (part.kind, part.lines))
            .collect()
    }

    #[test]
    fn fences_are_found_however_they_are_indented() {
        let code = |info: &str| Kind::Fenced(info.to_owned());
        assert_eq!(
            read("a\n      ```c\n# x\n      ```\nb\n---"),
            [(code("c"), 1..4), (Kind::Heading, 4..6)]
        );
        assert_eq!(read("<details>\n> ~~~\n> x\n> ~~~"), [(code(""), 1..4)]);
        assert_eq!(
            read("<!-- a\n# b -->\n# c"),
            [(Kind::Comment, 0..2), (Kind::Heading, 2..3)]
        );
    }

    #[test]
    fn what_is_never_closed_hides_nothing() {
        assert_eq!(
            read("````\n# a\n```c\nx\n```"),
            [(Kind::Heading, 1..2), (Kind::Fenced("c".to_owned()), 2..5)]
        );
        assert_eq!(read("<!-- a\n\n# b"), [(Kind::Heading, 2..3)]);
    }
}
