//! A report as people type it: lines without their Markdown, and code blocks.

use onus_core::outline::{Kind, outline};
use onus_core::regex;
use std::ops::Range;

pub const MOST_REPORT_BYTES: u64 = 8 * onus_files::MIB;

#[derive(Debug, Clone, Default)]
pub struct Line {
    pub number: usize,
    pub raw: String,
    /// Without heading marks, bullets and bold. Backticks stay.
    pub plain: String,
    pub is_heading: bool,
    pub follows_blank: bool,
}

#[derive(Debug, Clone)]
pub struct Block {
    /// Of the first line inside the fence.
    pub number: usize,
    pub tag: String,
    /// The line that introduces it.
    pub lead_in: String,
    pub text: String,
}

#[derive(Debug, Clone)]
pub enum Item {
    Line(Line),
    Block(Block),
}

pub fn plain(raw: &str) -> String {
    let bare = regex!(r"^(?:[\s\u{feff}\u{200b}]|>|#{1,6}\s|[-*+•]\s|\d{1,3}[.)]\s|\[[ xX]\]\s)*")
        .replace(raw, "");
    let unbolded = regex!(r"(`[^`]*`)|\*\*(\S.*?)\*\*").replace_all(&bare, "$1$2");
    unbolded
        .replace('\u{a0}', " ")
        .trim_end()
        .trim_end_matches(" \\")
        .to_owned()
}

fn is_indented(line: &str) -> bool {
    line.starts_with("    ") || line.starts_with('\t')
}

/// How deep a report may stand inside fences, as when a chat's answer is pasted whole.
const MOST_FENCES_AROUND_PROSE: usize = 4;

struct Reader<'a> {
    lines: &'a [&'a str],
    is_prose: &'a dyn Fn(&str) -> bool,
    items: Vec<Item>,
    lead_in: String,
}

impl Reader<'_> {
    fn push_block(&mut self, first: usize, tag: String, text: String) {
        self.items.push(Item::Block(Block {
            number: first + 1,
            tag,
            lead_in: std::mem::take(&mut self.lead_in),
            text,
        }));
    }

    fn read(&mut self, range: Range<usize>, depth: usize) {
        let mut next = range.start;
        for part in outline(&self.lines[range.clone()]) {
            let (start, end) = (range.start + part.lines.start, range.start + part.lines.end);
            if part.kind == Kind::Heading {
                continue;
            }
            self.read_prose(next..start);
            next = end;
            let Kind::Fenced(info) = part.kind else {
                continue;
            };
            let indent = regex!(r"^[\s>]*")
                .find(self.lines[start])
                .map_or("", |indent| indent.as_str());
            let inside = self.lines[start + 1..end - 1]
                .iter()
                .map(|line| line.strip_prefix(indent).unwrap_or(line));
            let text = onus_core::text::join(inside, "\n");
            if depth < MOST_FENCES_AROUND_PROSE && (self.is_prose)(&text) {
                self.read(start + 1..end - 1, depth + 1);
            } else {
                // The language is the first word of the info string, as in `python title="a.py"` and `{.python}`.
                let tag = regex!(r"[\w+#./-]*[\w+#]")
                    .find(&info)
                    .map_or("", |word| word.as_str().trim_start_matches('.'));
                self.push_block(start + 1, tag.to_lowercase(), text);
            }
        }
        self.read_prose(next..range.end);
    }

    /// Indentation also continues a list item or a field, so it marks code only where code was announced.
    fn indented_code(&self, range: Range<usize>) -> Option<&[&str]> {
        let first = self.lines[range.start];
        let is_announced =
            regex!(r"(?i)\b(code|reads|source|function|snippet)\b.*:$").is_match(&self.lead_in);
        if !is_announced
            || !is_indented(first)
            || !self.follows_blank(range.start)
            || regex!(r"^\s*([-*+]|\d+\.)\s").is_match(first)
        {
            return None;
        }
        let length = self.lines[range.clone()]
            .iter()
            .take_while(|line| is_indented(line) || line.trim().is_empty())
            .count();
        Some(&self.lines[range.start..range.start + length])
            .filter(|code| !(self.is_prose)(&code.join("\n")))
    }

    fn follows_blank(&self, at: usize) -> bool {
        at == 0 || self.lines[at - 1].trim().is_empty()
    }

    fn read_prose(&mut self, mut range: Range<usize>) {
        while !range.is_empty() {
            let at = range.start;
            let raw = self.lines[at];
            if let Some(code) = self.indented_code(range.clone()) {
                range.start += code.len();
                self.push_block(at, String::new(), code.join("\n").trim_end().to_owned());
                continue;
            }
            range.start += 1;
            if raw.trim().is_empty() || regex!(r"^[\s>]*(`{3,}|~{3,})[^`]*$").is_match(raw) {
                continue;
            }
            self.lead_in = plain(raw);
            self.items.push(Item::Line(Line {
                number: at + 1,
                raw: raw.to_owned(),
                plain: self.lead_in.clone(),
                is_heading: regex!(r"^\s{0,3}#{1,6}\s|^\s*\*\*[^*]+\*\*:?\s*$").is_match(raw),
                follows_blank: self.follows_blank(at),
            }));
        }
    }
}

/// A fence that is never closed, or whose content `is_prose`, hides nothing: its lines are read like any others.
pub fn read(text: &str, is_prose: impl Fn(&str) -> bool) -> Vec<Item> {
    let lines: Vec<_> = text.lines().collect();
    let mut reader = Reader {
        lines: &lines,
        is_prose: &is_prose,
        items: Vec::new(),
        lead_in: String::new(),
    };
    reader.read(0..lines.len(), 0);
    reader.items
}

/// Without what the author only quotes.
pub fn own_words(text: &str) -> String {
    regex!(r#"`[^`]*`|"[^"]*"|“[^”]*”|‘[^’]*’|「[^」]*」|\B'[^']*'\B"#)
        .replace_all(text, " ")
        .into_owned()
}

/// The lines of quoted code that should stand in the source: without gutters, elisions, remarks and lone brackets.
pub fn quoted_lines(code: &str, language: crate::source::Language) -> Vec<String> {
    use crate::source::{Language, Part, only, squeeze};
    let language = if language == Language::Unknown {
        Language::C
    } else {
        language
    };
    let bare =
        regex!(r"(?m)^[ \t]*(?:>|=>|->)?[ \t]*L?\d+(?:[ \t]*[:|]|\t|[ ]{2})|(?:<--|<==|←).*$|(;)[ \t]+<=?[ \t].*$")
            .replace_all(code, "$1");
    let code = only(&bare, language, &[Part::Code, Part::Literal]);
    let pieces = code
        .lines()
        .flat_map(|line| regex!(r"\[?(\.\.\.|…)\]?").split(line));
    pieces
        .map(squeeze)
        .filter(|piece| piece.contains(char::is_alphanumeric))
        .collect()
}

/// The lines at which `piece` starts in `source`, whatever the blanks, wrapping and comments.
pub struct Haystack {
    squeezed: String,
    line_ends: Vec<usize>,
}

impl Haystack {
    pub fn new(path: &str, source: &str) -> Self {
        use crate::source::{Language, Part, only, squeeze};
        let (mut squeezed, mut line_ends) = (String::new(), Vec::new());
        for line in only(source, Language::of(path), &[Part::Code, Part::Literal]).lines() {
            squeezed += &squeeze(line);
            line_ends.push(squeezed.len());
        }
        Self {
            squeezed,
            line_ends,
        }
    }

    pub fn lines_of<'a>(&'a self, piece: &'a str) -> impl Iterator<Item = u32> + 'a {
        self.squeezed
            .match_indices(piece)
            .map(|(at, _)| self.line_ends.partition_point(|&end| end <= at) as u32 + 1)
    }
}
