//! Finds the sentences of a Markdown report that conclude something.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

pub struct Sentence {
    /// Where its paragraph, item or row begins.
    pub line: usize,
    pub text: String,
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
        if !abbreviation.is_match(word) {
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
    let (mut sentences, mut text, mut start) = (Vec::new(), String::new(), 0);
    let (mut skipped, mut is_aside, mut is_code) = (Vec::new(), false, false);
    for (event, range) in Parser::new_ext(
        report,
        Options::ENABLE_TABLES | Options::ENABLE_YAML_STYLE_METADATA_BLOCKS,
    )
    .into_offset_iter()
    {
        start = if text.is_empty() { range.start } else { start };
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
            Event::Start(Tag::TableCell) if !text.is_empty() => text += " | ",
            Event::Start(Tag::Link { dest_url, .. }) => {
                text.extend(ids_in(&dest_url).map(|(_, id)| format!("[{id}] ")))
            }
            Event::End(TagEnd::TableHead) => text.clear(),
            Event::End(end)
                if matches!(end, TagEnd::Heading(_))
                    || end == TagEnd::Paragraph && is_label(&report[range]) =>
            {
                is_aside = aside.is_match(&text);
                skipped.extend(Some(std::mem::take(&mut text)).filter(|_| is_aside));
            }
            Event::End(
                TagEnd::Paragraph
                | TagEnd::Item
                | TagEnd::TableRow
                | TagEnd::HtmlBlock
                | TagEnd::MetadataBlock(_),
            )
            | Event::Start(Tag::List(_) | Tag::CodeBlock(_)) => {
                is_code = matches!(event, Event::Start(Tag::CodeBlock(_)));
                let (paragraph, line) = (
                    std::mem::take(&mut text),
                    line_starts.partition_point(|end| *end < start) + 1,
                );
                // A few words before a colon only introduce what follows.
                let says_something = |sentence: &&str| {
                    sentence.contains(char::is_alphabetic)
                        && !(sentence.ends_with(':') && sentence.split_whitespace().count() <= 3)
                };
                let found = split(&paragraph)
                    .into_iter()
                    .map(str::trim)
                    .filter(says_something)
                    .filter(|_| !is_aside);
                sentences.extend(found.map(|text| Sentence {
                    line,
                    text: text.replace('\u{200b}', " "),
                }));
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
