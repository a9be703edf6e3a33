//! Measures lines of Go, Rust and Java by putting a mark before each into the source: a call that makes a folder.
//!
//! Their own coverage tools write nothing when the program crashes or hangs, and each needs its build to be changed.

use std::collections::BTreeMap;
use std::path::Path;

use onus_core::regex;

use crate::source::{Language, Part, only};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Go,
    Rust,
    Java,
}

/// What goes in at one place of the text. `MARK` stands for the statement, and `NEVER` for it as a condition that is false.
type Insertion = (usize, &'static str);

struct Source<'a> {
    dialect: Dialect,
    /// Without comments, and with `_` for each byte of a literal, so that offsets are those of the text.
    code: &'a str,
    line_starts: Vec<usize>,
}

fn blanked(text: &str) -> String {
    let [code, with_literals] = [&[Part::Code][..], &[Part::Code, Part::Literal]]
        .map(|kept| only(text, Language::Braces, kept));
    let mut out = String::new();
    for ((original, in_code), in_either) in
        text.chars().zip(code.chars()).zip(with_literals.chars())
    {
        let shown = match (in_code, in_either) {
            (' ', ' ') => ' ',
            (plain, _) if plain != ' ' && plain.is_ascii() => plain,
            _ => '_',
        };
        out.extend(std::iter::repeat_n(shown, original.len_utf8()));
    }
    // Go's raw strings may hold anything, on many lines.
    regex!(r"`[^`]*`")
        .replace_all(&out, |raw: &regex::Captures<'_>| {
            regex!(r"[^\n]").replace_all(&raw[0], ",").into_owned()
        })
        .into_owned()
}

impl Dialect {
    pub fn of(path: &str) -> Option<Self> {
        match path.rsplit('.').next()? {
            "go" => Some(Self::Go),
            "rs" => Some(Self::Rust),
            "java" => Some(Self::Java),
            _ => None,
        }
    }

    /// The mark as a statement, as a false condition, and a statement that does not return.
    fn spell(self, folder: &Path) -> [String; 3] {
        let path = format!("{:?}", folder.to_string_lossy());
        match self {
            Self::Go => [
                format!("onusos.Mkdir({path}, 0700);"),
                format!("onusos.Mkdir({path}, 0700) == onusos.ErrClosed"),
                "panic(0)".to_owned(),
            ],
            Self::Rust => {
                let mark = format!(
                    "#[allow(warnings)] {{ extern crate std; let _ = std::fs::create_dir({path}); }}"
                );
                [
                    mark.clone(),
                    format!("({{ {mark} false }})"),
                    "loop {}".to_owned(),
                ]
            }
            Self::Java => [
                format!("new java.io.File({path}).mkdir();"),
                format!("(new java.io.File({path}).mkdir() && Boolean.FALSE)"),
                "throw new Error();".to_owned(),
            ],
        }
    }
}

impl Source<'_> {
    /// The offset of the line's first word, and the line from there.
    fn line(&self, number: u32) -> Option<(usize, &str)> {
        let start = *self.line_starts.get(number.checked_sub(1)? as usize)?;
        let line = self.code[start..].split('\n').next()?;
        Some((start + line.len() - line.trim_start().len(), line.trim()))
    }

    /// The offset of each bracket that is open at `offset`, innermost first.
    fn open_brackets(&self, offset: usize) -> Vec<usize> {
        let mut open = Vec::new();
        for (at, bracket) in self.code[..offset].match_indices(['(', '[', '{', ')', ']', '}']) {
            if "([{".contains(bracket) {
                open.push(at)
            } else {
                _ = open.pop()
            }
        }
        open.into_iter().rev().collect()
    }

    fn header_of(&self, brace: usize) -> &str {
        let before = &self.code[..brace];
        let start = if self.dialect == Dialect::Go {
            before.rfind("\nfunc ").max(before.rfind("\n}"))
        } else {
            before.rfind([';', '{', '}'])
        };
        &before[start.unwrap_or(0)..]
    }

    fn is_in_a_function(&self, offset: usize) -> bool {
        let opens_one = match self.dialect {
            Dialect::Go => regex!(r"\bfunc\b"),
            Dialect::Rust => regex!(r"\bfn\b|\|\s*$"),
            Dialect::Java => regex!(r"(\)|throws [\w.,\s]+|\bstatic|->)\s*$"),
        };
        self.open_brackets(offset)
            .iter()
            .any(|at| self.code[*at..].starts_with('{') && opens_one.is_match(self.header_of(*at)))
    }

    /// Where the expression that starts at `offset` ends: at a comma, or at the bracket around it.
    fn end_of_expression(&self, offset: usize) -> Option<usize> {
        let mut depth = 0;
        for (at, mark) in self.code[offset..].char_indices() {
            match mark {
                '(' | '[' | '{' => depth += 1,
                ',' | ')' | ']' | '}' if depth == 0 => return Some(offset + at),
                ')' | ']' | '}' => depth -= 1,
                _ => {}
            }
        }
        None
    }

    fn starts_a_statement(&self, start: usize, line: &str) -> bool {
        let before = self.code[..start].trim_end();
        let is_in_block = self
            .open_brackets(start)
            .first()
            .is_some_and(|at| self.code[*at..].starts_with('{'));
        let has_ended = match self.dialect {
            Dialect::Go => {
                !before.ends_with([
                    ',', '(', '[', '+', '-', '*', '/', '&', '|', '=', '.', '<', '>',
                ]) || before.ends_with("++")
                    || before.ends_with("--")
            }
            Dialect::Rust => before.ends_with([';', '{', '}']),
            Dialect::Java => before.ends_with([';', '{', '}', ':']),
        };
        // A member of a literal stands between braces too.
        let is_member = line.ends_with(',')
            && line.matches(['(', '[']).count() <= line.matches([')', ']']).count()
            || regex!(r"^\w+: ").is_match(line);
        is_in_block
            && has_ended
            && !is_member
            && !line.starts_with(['.', ')', '}', '?', ':', '{', '|'])
    }

    /// `None` where the line has no code of its own, or no place can be found that runs exactly when it does.
    fn insertions(&self, number: u32) -> Option<Vec<Insertion>> {
        let (start, line) = self.line(number).filter(|(start, line)| {
            line.contains(char::is_alphanumeric) && self.is_in_a_function(*start)
        })?;
        if let Some(found) = regex!(r"^(\}\s*)?else\s+if\b").find(line) {
            return Some(vec![(start + found.end(), " NEVER { STOP } else if")]);
        } else if let Some(found) = regex!(r"^(\}\s*)?(else|finally|catch\s*\(.*\))\s*\{|^(case\b.*|default\s*)(:\s*$|->\s*\{)|^(super|this)\(.*\);").find(line) {
            return Some(vec![(start + found.end(), " MARK ")]);
        } else if let Some(arrow) = line.find("=>").filter(|_| self.dialect == Dialect::Rust && !regex!(r"\bmatch\b|!\s*[({]").is_match(line.split("=>").next().unwrap_or(line))) {
            let body = start + arrow + 2;
            let rest = self.code[body..].trim_start();
            return match rest.strip_prefix('{') {
                Some(inside) => Some(vec![(self.code.len() - inside.len(), " MARK ")]),
                None => Some(vec![(body, " { MARK "), (self.end_of_expression(body)?, " }")]),
            };
        } else if regex!(r"^(case|default)\b").is_match(line) {
            return line.find(": ").map(|colon| vec![(start + colon + 1, " MARK ")]);
        } else if self.starts_a_statement(start, line) {
            return Some(vec![(start, "MARK ")]);
        }
        let before = self.code[..start].trim_end();
        let (_, previous) = self.line(
            self.line_starts
                .partition_point(|line_start| *line_start < before.len()) as u32,
        )?;
        if self.dialect == Dialect::Java
            && regex!(r"^(\}\s*)?(else|(else\s+)?(if|for|while)\s*\(.*\))$").is_match(previous)
            && self
                .open_brackets(start)
                .first()
                .is_some_and(|at| self.code[*at..].starts_with('{'))
        {
            return Some(vec![(start, "if (NEVER) STOP else ")]);
        }
        // A line of a longer statement runs with its first, unless it could be passed by.
        let may_be_passed_by = regex!(r"&&|\|\||\?|->|=>|\|[\w, ]*\||\bfunc\b");
        if may_be_passed_by.is_match(previous) || regex!(r"^(&&|\|\||\?|:)").is_match(line) {
            return None;
        }
        self.insertions(
            self.line_starts
                .partition_point(|line_start| *line_start < before.len()) as u32,
        )
    }
}

/// The text with a mark for each of `lines` that can have one, and those lines. Each mark makes `FOLDER/LINE`.
pub fn with_marks(
    text: &str,
    dialect: Dialect,
    lines: &[u32],
    folder: &Path,
) -> (String, Vec<u32>) {
    let code = blanked(text);
    let line_starts = [0]
        .into_iter()
        .chain(code.match_indices('\n').map(|(at, _)| at + 1))
        .collect();
    let source = Source {
        dialect,
        code: &code,
        line_starts,
    };
    let (mut edits, mut marked) = (BTreeMap::<usize, String>::new(), Vec::new());
    for &line in lines {
        let [mark, never, stop] = dialect.spell(&folder.join(line.to_string()));
        let Some(insertions) = source.insertions(line) else {
            continue;
        };
        for (offset, pattern) in insertions {
            let spelled =
                regex!("MARK|NEVER|STOP").replace_all(pattern, |found: &regex::Captures<'_>| {
                    match &found[0] {
                        "MARK" => mark.clone(),
                        "NEVER" => never.clone(),
                        _ => stop.clone(),
                    }
                });
            *edits.entry(offset).or_default() += &spelled;
        }
        marked.push(line);
    }
    if let Some(clause) = regex!(r"(?m)^package \w+")
        .find(&code)
        .filter(|_| dialect == Dialect::Go && !marked.is_empty())
    {
        edits.insert(clause.end(), "; import onusos \"os\"".to_owned());
    }
    let mut text = text.to_owned();
    for (offset, insertion) in edits.into_iter().rev() {
        text.insert_str(offset, &insertion);
    }
    (text, marked)
}
