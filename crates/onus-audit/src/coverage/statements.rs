//! The statements of a source file, as far as brackets and line ends show them. Most tools count a statement on one of
//! its lines and say nothing of the others.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use onus_core::regex;

use crate::source::{Language, Part, only};

pub struct Statements {
    language: Language,
    /// Each line without its comments, and with a `0` for each character of a literal.
    code: Vec<String>,
    /// For each line, counted from 0, the line on which its statement starts.
    starts: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Open {
    /// It holds statements.
    Block,
    /// It holds part of one.
    Expression,
}

/// The code of each line, and whether the line ends inside a literal.
fn code_lines(text: &str, language: Language) -> Vec<(String, bool)> {
    let (code, literals) = (
        only(text, language, &[Part::Code]),
        only(text, language, &[Part::Literal]),
    );
    let (mut lines, mut is_in_literal) = (Vec::new(), false);
    let long_quote = if language == Language::Python {
        regex!(r#""""|'''"#)
    } else {
        regex!(r"\\.|`")
    };
    for (code, literal) in code
        .lines()
        .zip(literals.lines().chain(std::iter::repeat("")))
    {
        let marks = literal.chars().chain(std::iter::repeat(' '));
        let merged = code
            .chars()
            .zip(marks)
            .map(|(code, literal)| if literal.is_whitespace() { code } else { '0' });
        let quotes = long_quote
            .find_iter(literal)
            .filter(|quote| !quote.as_str().starts_with('\\'))
            .count();
        is_in_literal ^=
            quotes % 2 == 1 && matches!(language, Language::Python | Language::JavaScript);
        lines.push((merged.collect::<String>().trim().to_owned(), is_in_literal));
    }
    lines
}

impl Statements {
    pub fn of(text: &str, language: Language) -> Self {
        let (mut code, mut starts) = (Vec::<String>::new(), Vec::new());
        // Each open bracket, with the start of the statement that opened it.
        let mut open = Vec::<(Open, usize)>::new();
        let (mut start, mut is_unfinished, mut last) = (0, false, ' ');
        for (index, (line, ends_in_literal)) in code_lines(text, language).into_iter().enumerate() {
            let leads_on = language != Language::Python
                && regex!(r"^(\.\w|\?|&&|\|\||[+:]\s|\{$)").is_match(&line);
            match open.last() {
                Some(&(Open::Expression, opened_by)) => start = opened_by,
                _ if is_unfinished || leads_on => {}
                _ => start = index,
            }
            starts.push(start);
            for c in line.chars().filter(|c| !c.is_whitespace()) {
                let is_in_expression = open
                    .last()
                    .is_some_and(|(kind, _)| *kind == Open::Expression);
                let is_value = language == Language::Python
                    || "(,=[".contains(last)
                    || (last == ':' && is_in_expression);
                match c {
                    '{' if !is_value => open.push((Open::Block, start)),
                    '{' | '(' | '[' => open.push((Open::Expression, start)),
                    '}' | ')' | ']' => _ = open.pop(),
                    _ => {}
                }
                last = c;
            }
            let dangles =
                language != Language::Python && regex!(r"(&&|\|\||[=?]|[^+]\+)$").is_match(&line);
            is_unfinished = ends_in_literal || line.ends_with('\\') || dangles;
            code.push(line);
        }
        Self {
            language,
            code,
            starts,
        }
    }

    pub fn line_count(&self) -> u32 {
        self.code.len() as u32
    }

    /// Whether the line has anything but blanks and comments.
    pub fn has_code(&self, line: u32) -> bool {
        self.code
            .get((line as usize).wrapping_sub(1))
            .is_some_and(|code| !code.is_empty())
    }

    /// The lines of the statement that `line` belongs to, which must be a line of the file.
    pub fn around(&self, line: u32) -> RangeInclusive<u32> {
        let index = line as usize - 1;
        let is_same = |start: &&usize| **start == self.starts[index];
        let before = self.starts[..index]
            .iter()
            .rev()
            .take_while(is_same)
            .count();
        let after = self.starts[index + 1..].iter().take_while(is_same).count();
        line - before as u32..=line + after as u32
    }

    fn text(&self, lines: &RangeInclusive<u32>) -> String {
        self.code[*lines.start() as usize - 1..*lines.end() as usize].join(" ")
    }

    /// Whether a part of the statement can be passed by while the rest runs.
    pub fn has_branches(&self, lines: &RangeInclusive<u32>) -> bool {
        // The keyword that opens a statement decides about the block after it, and not about its own lines.
        let branching = regex!(
            r"\?|&&|\|\||=>|->\s*\{|\b(and|or|lambda|function|assert)\b|\S.*\b(if|else|for)\b"
        );
        branching.is_match(self.text(lines).trim_start_matches(['}', ' ']))
    }

    /// Whether a line is an arm of `?:`, the right side of `&&` or its like, or the body of an arrow function.
    pub fn is_conditional_part(&self, line: u32) -> bool {
        let before = (line as usize)
            .checked_sub(2)
            .map_or("", |index| &self.code[index]);
        self.language != Language::Python
            && (regex!(r"^(\?[^.]|:\s|&&|\|\|)").is_match(&self.code[line as usize - 1])
                || regex!(r"(\?|&&|\|\||=>|\?.*:)$").is_match(before))
    }

    /// Whether a line closes one block, and tests what is tested only if that block is passed by.
    pub fn starts_with_else_if(&self, line: u32) -> bool {
        regex!(r"^\}\s*else\s+if\b").is_match(&self.code[line as usize - 1])
    }

    /// Whether the statement plainly does nothing that a tool could count: a declaration, an import, a lone `else`.
    pub fn is_inert(&self, lines: &RangeInclusive<u32>) -> bool {
        let text = self.text(lines);
        let is_compiled = matches!(self.language, Language::C | Language::Braces);
        let declares = regex!(
            r"^(#|@|(pub(\(\w+\))? )?(use|import|package|using|type|typedef|extern)\b|case\b.*:$)"
        );
        let controls = regex!(r"\b(if|for|while|switch|match|catch|synchronized)\b");
        let is_signature = self.language != Language::Python
            && text.ends_with('{')
            && !controls.is_match(&text)
            && !text.contains('=');
        let acts = regex!(
            r"[\w>\])]\s*\(|\w!|=|\+\+|--|<-|\b(return|throw|raise|goto|break|continue|yield|await|delete|del|assert|pass|if|for|while|import)\b"
        );
        self.language != Language::Unknown
            && self.language != Language::Script
            && ((is_compiled && declares.is_match(&text)) || is_signature || !acts.is_match(&text))
    }
}

/// The lines that a comment tells c8, or Node's own reporter, to ignore. Both report them as having run.
pub fn ignored_by_comment(text: &str) -> BTreeSet<u32> {
    let hint = regex!(
        r"/\*\s*(?:[cv]8 ignore|node:coverage(?: ignore)?) (next|start|stop|disable|enable)(?: (\d+))?"
    );
    let (mut ignored, mut lines_left, mut is_off) = (BTreeSet::new(), 0u32, false);
    for (text, line) in text.lines().zip(1..) {
        let found = hint.captures(text);
        if lines_left > 0 || is_off || found.is_some() {
            ignored.insert(line);
        }
        lines_left = lines_left.saturating_sub(1);
        let Some(found) = found else { continue };
        let stands_alone = !text[..found.get_match().start()].contains(char::is_alphanumeric);
        match &found[1] {
            "next" if stands_alone => {
                lines_left = found
                    .get(2)
                    .map_or(1, |count| count.as_str().parse().unwrap_or(u32::MAX))
            }
            "next" => {}
            word => is_off = word == "start" || word == "disable",
        }
    }
    ignored
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starts(text: &str, language: Language) -> Vec<u32> {
        let statements = Statements::of(text, language);
        (1..=statements.line_count())
            .map(|line| *statements.around(line).start())
            .collect()
    }

    #[test]
    fn a_statement_goes_on_inside_brackets_and_strings() {
        assert_eq!(
            starts(
                "f(1,  # (\n  {2: 3},\n)\nx = '''\n)\n'''\ny = 1 + \\\n 2\nz\n",
                Language::Python
            ),
            [1, 1, 1, 4, 4, 4, 7, 7, 9]
        );
        assert_eq!(
            starts(
                "f({\n a: 1,\n});\ng(() => {\n h();\n})\nx\n .y();\n",
                Language::JavaScript
            ),
            [1, 1, 1, 4, 5, 6, 7, 7]
        );
        assert_eq!(
            starts("int f(int a)\n{\n return a &&\n  g();\n}\n", Language::C),
            [1, 1, 3, 3, 5]
        );
    }

    #[test]
    fn only_what_plainly_does_nothing_is_inert() {
        let is_inert = |text: &str, language| Statements::of(text, language).is_inert(&(1..=1));
        for text in [
            "#include <a.h>",
            "int count;",
            "} else {",
            "static int f(int a) {",
            "case 1:",
        ] {
            assert!(is_inert(text, Language::C), "{text}");
        }
        for text in ["f();", "x = 1;", "return x;", "if (x) {", "i++;", "break;"] {
            assert!(!is_inert(text, Language::C), "{text}");
        }
        assert!(
            is_inert("'''f(x) = 1'''", Language::Python)
                && !is_inert("import os", Language::Python)
        );
    }

    #[test]
    fn hints_for_c8_are_followed() {
        let text = "a\n/* c8 ignore next 2 */\nb\nc\nd\ne /* v8 ignore next */\nf\n/* c8 ignore start */\ng\n/* c8 ignore stop */\nh\n";
        assert_eq!(
            Vec::from_iter(ignored_by_comment(text)),
            [2, 3, 4, 6, 8, 9, 10]
        );
    }
}
