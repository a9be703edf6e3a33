//! Finds the sentences of a Markdown report that conclude something.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::text::join;

/// Unlike `|`, it stands in no formula.
const CELL_END: &str = " ¦ ";

pub struct Sentence {
    pub line: usize,
    pub text: String,
    /// For a row of a table, with each cell after the head of its column.
    pub read_as: String,
}

pub struct Conclusions {
    pub sentences: Vec<Sentence>,
    pub skipped: Vec<String>,
}

/// Each id, after the number of its line.
pub fn ids_in(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let id = regex!(r"(?-u)\b(?:(?:ev|unk)_[0-9a-fA-F]{4,}|(?:act|in)_[0-9a-f]{8,})\b");
    text.lines().zip(1..).flat_map(move |(line, number)| {
        id.find_iter(line)
            .map(move |found| (number, found.as_str()))
    })
}

/// What a reader of the rendered report sees.
pub fn visible(report: &str) -> String {
    regex!(r"(?s)<!--.*?-->")
        .replace_all(report, "")
        .into_owned()
}

/// A citation after the full stop belongs to the sentence before it.
fn split(paragraph: &str) -> Vec<&str> {
    let end = regex!(
        r#"[.!?]["'”’)]*(?:\s*[\[(]?(?:(?i:evidence|see):?)?(?:\s*(?:ev|unk|act|in)_[0-9a-f]{4,}[,;]?)+(?:[\])]\.?|\.|$))*(?:\s+|$)|[。！？]"#
    );
    let abbreviation = regex!(r"(?i-u)\b(e\.g|i\.e|vs|cf|approx)$");
    let (mut start, mut sentences) = (0, Vec::new());
    for found in end.find_iter(paragraph) {
        let word = paragraph[..found.start()]
            .rsplit(' ')
            .next()
            .unwrap_or_default();
        // A wildcard of a pattern is no question.
        if !abbreviation.is_match(word) && word != "?" {
            sentences.push(&paragraph[start..found.end()]);
            start = found.end();
        }
    }
    sentences.push(&paragraph[start..]);
    sentences
}

/// Everything concludes, but for code and for what stands between a heading that says otherwise and the next heading.
pub fn conclusions(report: &str) -> Conclusions {
    let aside = regex!(
        r"(?ix)^[^\pL]*(?:(?:and|known|carried|open|remaining|limitations?|limits|caveats?|unknowns?|questions?|next|steps?|methods?|methodology
          |scope|background|context|introduction|references|appendix|targets?|setup|commands|reproduction|authorization|not\ evaluated|evidence|cache|recommendations?)[^\pL]*)+$"
    );
    let line_starts: Vec<_> = report.match_indices('\n').map(|(at, _)| at).collect();
    let (mut sentences, mut text) = (Vec::new(), String::new());
    // Where each piece of the text starts, in the text and in the report.
    let mut pieces: Vec<(usize, usize)> = Vec::new();
    let mut heads: Vec<String> = Vec::new();
    let line_of = |at: usize| line_starts.partition_point(|end| *end < at) + 1;
    let (mut skipped, mut is_aside, mut is_code) = (Vec::new(), false, false);
    for (event, range) in Parser::new_ext(
        report,
        Options::ENABLE_TABLES | Options::ENABLE_YAML_STYLE_METADATA_BLOCKS,
    )
    .into_offset_iter()
    {
        if text.is_empty() {
            pieces.clear();
        }
        if matches!(event, Event::Text(_) | Event::Code(_) | Event::Html(_)) {
            pieces.push((text.len(), range.start));
        }
        match event {
            Event::Start(Tag::CodeBlock(_)) if text.is_empty() => is_code = true,
            // Front matter stands at the very top. Further down, the same marks are two rules with prose between them.
            Event::Start(Tag::MetadataBlock(_)) => is_code = range.start == 0,
            Event::End(TagEnd::CodeBlock) => is_code = false,
            Event::Text(words) if !is_code => text += &words,
            // A full stop in code ends no sentence.
            Event::Code(code) => text += &code.replace(". ", ".\u{200b}"),
            Event::Html(html) => {
                text += &regex!(r"<!--.*?(-->|$)|<[^>]*>").replace_all(html.trim_end(), " ")
            }
            Event::SoftBreak | Event::HardBreak => text.push(' '),
            Event::End(TagEnd::TableCell) => text += CELL_END,
            Event::Start(Tag::Link { dest_url, .. }) => {
                text.extend(ids_in(&dest_url).map(|(_, id)| format!("[{id}] ")))
            }
            Event::End(TagEnd::TableHead) => {
                heads = std::mem::take(&mut text)
                    .split(CELL_END)
                    .map(str::to_owned)
                    .collect()
            }
            Event::End(TagEnd::TableRow) => {
                let row = std::mem::take(&mut text);
                let cells = || row.split(CELL_END).map(str::trim);
                let headed = heads
                    .iter()
                    .zip(cells())
                    .filter(|(_, cell)| !cell.is_empty())
                    .map(|(head, cell)| format!("{head} {cell}"));
                let (text, read_as) = (
                    join(cells().filter(|cell| !cell.is_empty()), " | "),
                    join(headed, CELL_END),
                );
                if !is_aside && !text.is_empty() {
                    sentences.push(Sentence {
                        line: line_of(range.start),
                        text: text.replace('\u{200b}', " "),
                        read_as,
                    });
                }
            }
            Event::End(end)
                if matches!(end, TagEnd::Heading(_))
                    || end == TagEnd::Paragraph && is_label(&report[range.clone()]) =>
            {
                is_aside = aside.is_match(&text);
                skipped.extend(Some(std::mem::take(&mut text)).filter(|_| is_aside));
            }
            Event::End(
                TagEnd::Paragraph | TagEnd::Item | TagEnd::HtmlBlock | TagEnd::MetadataBlock(_),
            )
            | Event::Start(Tag::List(_) | Tag::CodeBlock(_)) => {
                is_code = matches!(event, Event::Start(Tag::CodeBlock(_)));
                let paragraph = std::mem::take(&mut text);
                let mut start = 0;
                for sentence in split(&paragraph).into_iter().filter(|_| !is_aside) {
                    let first_letter = start + sentence.len() - sentence.trim_start().len();
                    let piece = pieces
                        .partition_point(|(in_text, _)| *in_text <= first_letter)
                        .saturating_sub(1);
                    start += sentence.len();
                    let text = sentence.trim().replace('\u{200b}', " ");
                    // A few words before a colon are a label.
                    if text.contains(char::is_alphabetic)
                        && !(text.ends_with(':') && text.split_whitespace().count() <= 3)
                    {
                        let line = line_of(
                            pieces
                                .get(piece)
                                .map_or(range.start, |(_, in_report)| *in_report),
                        );
                        sentences.push(Sentence {
                            line,
                            read_as: text.clone(),
                            text,
                        });
                    }
                }
            }
            _ => {}
        }
    }
    Conclusions { sentences, skipped }
}

/// One or two bold words in a paragraph of their own, which stand for a heading.
fn is_label(paragraph: &str) -> bool {
    regex!(r"^\*\*\pL+( \pL+)?:?\*\*:?\s*$").is_match(paragraph)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_top_of_a_report_is_front_matter() {
        let found =
            super::conclusions("---\ntitle: Aside\n---\n\nOne.\n\n---\nTwo.\n\n---\n").sentences;
        assert_eq!(
            found
                .iter()
                .map(|sentence| sentence.text.as_str())
                .collect::<Vec<_>>(),
            ["One.", "Two."]
        );
    }

    #[test]
    fn sentences_are_found_in_every_kind_of_block_and_asides_are_left_out() {
        let report = "# Title\n\nOne, e.g. `a. b` of 1.5. [ev_1234] two\nlines!\n\nFindings:\n\n- three\n  - four\n\n```\nCode.\n```\n\n\
            | Head |\n|---|\n| five |\n\n## 2. Limitations and next steps\n\nAside.\n\n**Method**\n\nAside.\n\n### Limits of the bug\n\n> six\n\n<p>seven</p>\n";
        let found: Vec<_> = super::conclusions(report)
            .sentences
            .into_iter()
            .map(|sentence| (sentence.line, sentence.text))
            .collect();
        let expected = [
            (3, "One, e.g. a. b of 1.5. [ev_1234]"),
            (3, "two lines!"),
            (8, "three"),
            (9, "four"),
            (17, "five"),
            (29, "six"),
            (31, "seven"),
        ];
        assert_eq!(found, expected.map(|(line, text)| (line, text.to_owned())));
    }
}
