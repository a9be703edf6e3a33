//! A report as people type it: lines without their Markdown, and code blocks.

use onus_core::regex;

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
    let bare = regex!(r"^(?:[\s\u{feff}\u{200b}]|>|#{1,6}\s|[-*+•]\s|\d{1,3}[.)]\s|\[[ xX]\]\s)*").replace(raw, "");
    let unbolded = regex!(r"(`[^`]*`)|\*\*(\S.*?)\*\*").replace_all(&bare, "$1$2");
    unbolded.replace('\u{a0}', " ").trim_end().trim_end_matches(" \\").to_owned()
}

fn is_indented(line: &str) -> bool {
    line.starts_with("    ") || line.starts_with('\t')
}

/// A fence that is never closed, or whose content `is_prose`, hides nothing: its lines are read like any others.
pub fn read(text: &str, is_prose: impl Fn(&str) -> bool) -> Vec<Item> {
    let lines: Vec<_> = text.lines().collect();
    let (mut items, mut at, mut lead_in) = (Vec::new(), 0, String::new());
    let (mut prose_ends, mut unclosed, mut in_comment) = (Vec::new(), Vec::new(), false);
    while let Some(&raw) = lines.get(at) {
        at += 1;
        in_comment |=
            raw.trim_start().starts_with("<!--") && lines[at - 1..].iter().take(100).any(|line| line.contains("-->"));
        if in_comment || prose_ends.pop_if(|end| *end == at).is_some() || raw.trim().is_empty() {
            in_comment &= !raw.contains("-->");
            continue;
        }
        if let Some((_, [indent, fence, tag])) =
            regex!(r"^([\s>]*)(`{3,}|~{3,})\s*([^`]*)$").captures(raw).map(|found| found.extract())
        {
            let closes = |line: &&str| {
                let line = line.trim_start_matches([' ', '\t', '>']).trim_end();
                line.starts_with(fence) && line.trim_start_matches(&fence[..1]).is_empty()
            };
            let is_known_open = unclosed.iter().any(|open: &&str| fence.starts_with(open));
            let Some(length) = lines[at..].iter().take_while(|_| !is_known_open).position(closes) else {
                unclosed.extend((!is_known_open).then_some(fence));
                continue;
            };
            let inside: Vec<_> =
                lines[at..at + length].iter().map(|line| line.strip_prefix(indent).unwrap_or(line)).collect();
            let text = inside.join("\n");
            if prose_ends.len() < 4 && is_prose(&text) {
                prose_ends.push(at + length + 1);
            } else {
                items.push(Item::Block(Block {
                    number: at + 1,
                    // The language is the first word of the info string, as in `python title="a.py"` and `{.python}`.
                    tag: regex!(r"[\w+#./-]*[\w+#]")
                        .find(tag)
                        .map_or("", |word| word.as_str().trim_start_matches('.'))
                        .to_lowercase(),
                    lead_in: std::mem::take(&mut lead_in),
                    text,
                }));
                at += length + 1;
            }
            continue;
        }
        // Indentation also continues a list item or a field, so it marks code only where code was announced.
        let announces_code = regex!(r"(?i)\b(code|reads|source|function|snippet)\b.*:$").is_match(&lead_in);
        if announces_code
            && is_indented(raw)
            && lines[at - 2].trim().is_empty()
            && !regex!(r"^\s*([-*+]|\d+\.)\s").is_match(raw)
        {
            let length = lines[at - 1..].iter().take_while(|line| is_indented(line) || line.trim().is_empty()).count();
            let text = lines[at - 1..at - 1 + length].join("\n").trim_end().to_owned();
            if !is_prose(&text) && !text.contains("```") {
                items.push(Item::Block(Block {
                    number: at,
                    tag: String::new(),
                    lead_in: std::mem::take(&mut lead_in),
                    text,
                }));
                at += length - 1;
                continue;
            }
        }
        lead_in = plain(raw);
        let is_heading = regex!(r"^\s{0,3}#{1,6}\s|^\s*\*\*[^*]+\*\*:?\s*$").is_match(raw);
        let follows_blank = at < 2 || lines[at - 2].trim().is_empty();
        items.push(Item::Line(Line {
            number: at,
            raw: raw.to_owned(),
            plain: lead_in.clone(),
            is_heading,
            follows_blank,
        }));
    }
    items
}

/// Without what the author only quotes.
pub fn own_words(text: &str) -> String {
    regex!(r#"`[^`]*`|"[^"]*"|“[^”]*”|‘[^’]*’|「[^」]*」|\B'[^']*'\B"#).replace_all(text, " ").into_owned()
}

/// The lines of quoted code that should stand in the source: without gutters, elisions, remarks and lone brackets.
pub fn quoted_lines(code: &str, language: crate::source::Language) -> Vec<String> {
    use crate::source::{Language, Part, only, squeeze};
    let language = if language == Language::Unknown { Language::C } else { language };
    let bare =
        regex!(r"(?m)^[ \t]*(?:>|=>|->)?[ \t]*L?\d+(?:[ \t]*[:|]|\t|[ ]{2})|(?:<--|<==|←).*$").replace_all(code, "");
    let code = only(&bare, language, &[Part::Code, Part::Literal]);
    let pieces = code.lines().flat_map(|line| regex!(r"\[?(\.\.\.|…)\]?").split(line));
    pieces.map(squeeze).filter(|piece| piece.contains(char::is_alphanumeric)).collect()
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
        Self { squeezed, line_ends }
    }

    pub fn lines_of<'a>(&'a self, piece: &'a str) -> impl Iterator<Item = u32> + 'a {
        self.squeezed.match_indices(piece).map(|(at, _)| self.line_ends.partition_point(|&end| end <= at) as u32 + 1)
    }
}
