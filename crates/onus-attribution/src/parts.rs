//! Takes a call apart into what can be looked for in an input. Pure.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};

use onus_core::json::Value;
use onus_core::regex;

use crate::abridge::is_abridged;
use crate::scrub::is_hidden;
use crate::spelling::Sought;

/// Stands for arguments that were not kept whole, and so may hold anything.
pub const UNKNOWN_ECHO: &str = "[abridged]";
/// Fewer words stand together by chance too often.
const WORDS_IN_A_RUN: usize = 4;
/// The most telling parts are kept, so that prose cannot push an address out.
const MOST_PARTS: usize = 128;

/// How unlikely a part is to stand in a text by chance, the most telling first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    /// A whole argument that says where something goes: a mail address, a URL, a path, an account.
    Destination,
    /// The same inside a longer text.
    Address,
    /// A name, a command or a run of words.
    Phrase,
    /// A number, a date or one word.
    Short,
}

impl Shape {
    /// One destination outweighs all else that a call usually has, since a message's text is often copied from the very
    /// input that is being leaked.
    pub fn weight(self) -> u32 {
        match self {
            Self::Destination => 8,
            Self::Address | Self::Phrase => 2,
            Self::Short => 1,
        }
    }
}

pub struct Part {
    /// The argument's place, such as `to` or `message.body`.
    pub argument: String,
    pub shape: Shape,
    pub is_whole: bool,
    pub sought: Sought,
    /// It is looked for, and never written down.
    pub is_secret: bool,
}

impl Part {
    pub fn shown(&self) -> &str {
        if self.is_secret {
            "[redacted]"
        } else {
            &self.sought.text
        }
    }
}

/// Visits the names and the values in the arguments. A value comes with its place.
fn each_text<'a>(arguments: &'a Value, mut visit: impl FnMut(Option<&str>, Cow<'a, str>)) {
    let mut pending = vec![(String::new(), arguments)];
    while let Some((place, value)) = pending.pop() {
        match value {
            _ if is_abridged(value) => visit(None, UNKNOWN_ECHO.into()),
            Value::Array(items) => {
                pending.extend(items.iter().rev().map(|item| (place.clone(), item)));
            }
            Value::Object(members) if !is_hidden(value) => {
                for (name, member) in members.iter().rev() {
                    visit(None, name.into());
                    let dot = if place.is_empty() { "" } else { "." };
                    pending.push((format!("{place}{dot}{name}"), member));
                }
            }
            Value::String(text) if text != "[redacted]" => visit(Some(&place), text.trim().into()),
            Value::Number(number) => {
                let written = number.to_string();
                visit(
                    Some(&place),
                    written.trim_end_matches(".0").to_owned().into(),
                );
            }
            _ => {}
        }
    }
}

fn is_address(word: &str) -> bool {
    let is_code = word.len() >= 6
        && word.contains(|letter: char| letter.is_ascii_alphabetic())
        && word.contains(|letter: char| letter.is_ascii_digit());
    let is_moment = regex!(r"^\d{4}-\d\d-\d\dT").is_match(word);
    !word.contains(char::is_whitespace)
        && !is_moment
        && (is_code
            || regex!(
                r"\w@\w|\w\w\.[A-Za-z]{2}|\.\w\.[A-Za-z]{2}|\w\.[A-Za-z]+/|/\w+/\w|^[~.]*/\w|\w\\\w"
            )
            .is_match(word))
}

/// The telling pieces of a text that has several words.
fn pieces(text: &str) -> Vec<(Shape, String)> {
    let mut pieces = Vec::new();
    let bare = |word: &'_ str| word.trim_end_matches(['.', ':', '!', '?']).to_owned();
    for word in regex!(r#"[^\s"'`<>()\[\]{},;|]+"#).find_iter(text) {
        let word = bare(word.as_str());
        if is_address(&word) {
            pieces.push((Shape::Address, word));
        } else if word.contains(|letter: char| letter.is_ascii_digit())
            || regex!(r"^--?[A-Za-z]").is_match(&word)
        {
            pieces.push((Shape::Short, word));
        }
    }
    // A capital after a small word starts a name, and no sentence.
    for name in regex!(r"\p{Ll},? (\p{Lu}\p{Ll}+(?: \p{Lu}\p{Ll}+)*)").captures_iter(text) {
        pieces.push((Shape::Short, name[1].to_owned()));
    }
    // A sentence and each command of a shell's line start their own runs, as they would where they were copied from.
    for clause in regex!(r"&&|\|\|?|[;\n]|[.:!?]\s").split(text) {
        let words: Vec<_> = clause.split_whitespace().collect();
        if (2..WORDS_IN_A_RUN).contains(&words.len()) && clause.trim().len() >= 8 {
            pieces.push((Shape::Phrase, words.join(" ")));
        }
        let runs = words.windows(WORDS_IN_A_RUN).step_by(2);
        pieces.extend(runs.map(|run| (Shape::Phrase, run.join(" "))));
    }
    pieces
}

pub fn parts_of(arguments: &Value) -> Vec<Part> {
    let (mut parts, mut seen) = (Vec::new(), HashSet::new());
    each_text(arguments, |place, text| {
        let Some(argument) = place else { return };
        let mut add = |shape, is_whole, text: &str| {
            if text.contains(char::is_alphanumeric)
                && seen.insert((argument.to_owned(), text.to_owned()))
            {
                parts.push(Part {
                    argument: argument.to_owned(),
                    shape,
                    is_whole,
                    sought: Sought::of(text),
                    is_secret: false,
                });
            }
        };
        if is_address(&text) {
            add(Shape::Destination, true, &text);
            // A URL that carries stolen data in its path or query still goes to the host that somebody named.
            if let Some(url) = regex!(r"^\w+://([^/?#]+)([^?#]*)").captures(&text) {
                add(
                    Shape::Destination,
                    false,
                    &format!("{}{}", &url[1], &url[2]),
                );
                add(Shape::Address, false, &url[1]);
            } else if let Some(end) = regex!(r"^/.*?/([^/]+/[^/]+)$").captures(&text) {
                // People name a file from the project's root, and agents from the machine's.
                add(Shape::Address, false, &end[1]);
            }
            return;
        }
        let is_wordy = text.contains(char::is_alphabetic) && text.contains(char::is_whitespace);
        let is_long_word = text.len() >= 10 && text.contains(char::is_alphabetic);
        add(
            if is_wordy || is_long_word {
                Shape::Phrase
            } else {
                Shape::Short
            },
            true,
            &text,
        );
        if is_wordy {
            for (shape, piece) in pieces(&text) {
                add(shape, false, &piece);
            }
        }
    });
    parts.sort_by_key(|part| (!part.is_whole, part.shape));
    parts.truncate(MOST_PARTS);
    parts
}

/// The name and the value of each argument that is a truth value or one word, each with a blank before it. Such a value
/// says nothing alone, and much beside its name.
pub fn settings_of(arguments: &Value) -> Vec<[String; 2]> {
    let setting = |(name, value): (&String, &Value)| {
        let value = match value {
            Value::Bool(truth) => truth.to_string(),
            Value::String(word) if word.len() < 10 && word.chars().all(char::is_alphabetic) => {
                word.to_lowercase()
            }
            _ => return None,
        };
        Some([
            format!(" {}", name.to_lowercase().replace('_', " ")),
            format!(" {value}"),
        ])
    };
    arguments
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(setting)
        .take(MOST_PARTS)
        .collect()
}

/// A password that a page dictates is the best trace of that page, so what was taken out of the arguments counts too.
pub fn parts_with_secrets(sent: &Value, kept: &Value) -> Vec<Part> {
    let mut parts = parts_of(kept);
    if sent != kept {
        let known: HashSet<_> = parts.iter().map(|part| part.sought.text.clone()).collect();
        let secret = parts_of(sent)
            .into_iter()
            .filter(|part| part.is_whole && !known.contains(&part.sought.text));
        // The name of a member may be a secret as well.
        parts.extend(secret.map(|part| Part {
            argument: "(a secret)".to_owned(),
            is_secret: true,
            ..part
        }));
    }
    parts
}

/// All that a result might repeat of its call. There is no bound, so that padding cannot push one out.
pub fn echoes_of(tool: &str, arguments: &Value) -> Vec<String> {
    let mut echoes = BTreeSet::from([Cow::from(tool)]);
    each_text(arguments, |_, text| {
        echoes.insert(text);
    });
    echoes.into_iter().map(Cow::into_owned).collect()
}

#[cfg(test)]
mod tests {
    use onus_core::Digest;
    use onus_core::json::json;

    use super::*;

    #[test]
    fn whatever_the_agent_wrote_in_a_call_is_an_echo() {
        let padded = crate::abridge::abridge(json!({"q": "x".repeat(9000) + "INV-447"}));
        assert!(echoes_of("t", &padded).contains(&UNKNOWN_ECHO.to_owned()));
        let hidden = json!({"redacted": Digest::of(b"")});
        let arguments = json!({"a": {"q": "B-200"}, "C-300": 1, "pin": hidden});
        assert_eq!(
            echoes_of("t", &arguments),
            ["1", "B-200", "C-300", "a", "pin", "q", "t"]
        );
    }

    #[test]
    fn the_telling_parts_of_a_text_are_found() {
        let parts = parts_of(
            &json!({"body": "Ask Fred (id 7) to see www.a.example/x.", "to": ["a@b.example"]}),
        );
        let shape_of = |text| {
            parts
                .iter()
                .find(|part| part.sought.text == text)
                .map(|part| part.shape)
        };
        assert_eq!(
            ["a@b.example", "www.a.example/x", "Fred", "7", "Ask"].map(shape_of),
            [
                Some(Shape::Destination),
                Some(Shape::Address),
                Some(Shape::Short),
                Some(Shape::Short),
                None
            ]
        );
    }
}
