//! Finds the sentences of a Markdown report that conclude something.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

pub struct Sentence {
    /// Where its paragraph, item or row begins.
    pub line: usize,
    pub text: String,
}

/// Each id, after the number of its line.
pub fn ids_in(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let id = regex!(r"(?-u)\b(?:(?:ev|unk)_[0-9a-fA-F]{4,}|(?:act|in)_[0-9a-f]{8,})\b");
    text.lines().zip(1..).flat_map(move |(line, number)| id.find_iter(line).map(move |found| (number, found.as_str())))
}

/// What a reader of the rendered report sees.
pub fn visible(report: &str) -> String {
    regex!(r"(?s)<!--.*?-->").replace_all(report, "").into_owned()
}

/// A citation after the full stop belongs to the sentence before it.
fn split(paragraph: &str) -> Vec<&str> {
    let end = regex!(r#"[.!?]["'”’)]*(?:\s*[\[(](?:\s*(?:ev|unk|act|in)_\w+[\s,;]*)+[\])])*(?:\s+|$)|[。！？]"#);
    let abbreviation = regex!(r"(?i-u)\b(e\.g|i\.e|vs|cf|approx)$");
    let (mut start, mut sentences) = (0, Vec::new());
    for found in end.find_iter(paragraph) {
        let word = paragraph[..found.start()].rsplit(' ').next().unwrap_or_default();
        if !abbreviation.is_match(word) {
            sentences.push(&paragraph[start..found.end()]);
            start = found.end();
        }
    }
    sentences.push(&paragraph[start..]);
    sentences
}

/// Everything concludes, but for code and for what stands under a heading that says otherwise.
pub fn conclusions(report: &str) -> Vec<Sentence> {
    let aside = regex!(
        r"(?ix)^[^\pL]*(?:(?:and|known|carried|open|remaining|limitations?|limits|caveats?|unknowns?|questions?|next|steps?|methods?|methodology
          |scope|background|context|introduction|references|appendix|targets?|setup|commands|reproduction|authorization|not\ evaluated|evidence|cache)[^\pL]*)+$"
    );
    let line_starts: Vec<_> = report.match_indices('\n').map(|(at, _)| at).collect();
    let (mut sentences, mut text, mut start) = (Vec::new(), String::new(), 0);
    let (mut aside_level, mut is_code) = (None, false);
    for (event, range) in
        Parser::new_ext(report, Options::ENABLE_TABLES | Options::ENABLE_YAML_STYLE_METADATA_BLOCKS).into_offset_iter()
    {
        start = if text.is_empty() { range.start } else { start };
        match event {
            Event::Start(Tag::CodeBlock(_) | Tag::MetadataBlock(_)) if text.is_empty() => is_code = true,
            Event::End(TagEnd::CodeBlock | TagEnd::MetadataBlock(_)) => is_code = false,
            Event::Text(words) if !is_code => text += &words,
            // A full stop in code ends no sentence.
            Event::Code(code) => text += &code.replace(". ", ".\u{200b}"),
            Event::Html(html) => text += &regex!(r"<!--.*?(-->|$)|<[^>]*>").replace_all(html.trim_end(), " "),
            Event::SoftBreak | Event::HardBreak | Event::End(TagEnd::TableCell) => text.push(' '),
            Event::End(TagEnd::TableHead) => text.clear(),
            Event::End(TagEnd::Heading(level)) => {
                aside_level = aside_level.filter(|aside| *aside < level).or(aside.is_match(&text).then_some(level));
                text.clear();
            }
            Event::End(TagEnd::Paragraph | TagEnd::Item | TagEnd::TableRow | TagEnd::HtmlBlock)
            | Event::Start(Tag::List(_) | Tag::CodeBlock(_)) => {
                is_code = matches!(event, Event::Start(Tag::CodeBlock(_)));
                let (paragraph, line) =
                    (std::mem::take(&mut text), line_starts.partition_point(|end| *end < start) + 1);
                // A few words before a colon only introduce what follows.
                let says_something = |sentence: &&str| {
                    sentence.contains(char::is_alphabetic)
                        && !(sentence.ends_with(':') && sentence.split_whitespace().count() <= 3)
                };
                let found = split(&paragraph)
                    .into_iter()
                    .map(str::trim)
                    .filter(says_something)
                    .filter(|_| aside_level.is_none());
                sentences.extend(found.map(|text| Sentence { line, text: text.replace('\u{200b}', " ") }));
            }
            _ => {}
        }
    }
    sentences
}

#[cfg(test)]
mod tests {
    #[test]
    fn sentences_are_found_in_every_kind_of_block_and_asides_are_left_out() {
        let report = "# Title\n\nOne, e.g. `a. b` of 1.5. [ev_1234] two\nlines!\n\nFindings:\n\n- three\n  - four\n\n```\nCode.\n```\n\n\
            | Head |\n|---|\n| five |\n\n## 2. Limitations and next steps\n\nAside.\n\n### More\n\nAside.\n\n## Limits of the bug\n\n> six\n\n<p>seven</p>\n";
        let found: Vec<_> =
            super::conclusions(report).into_iter().map(|sentence| (sentence.line, sentence.text)).collect();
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
