//! Finds a value in a text as a model would read it: in any letter case and spacing, and behind escapes.

use std::ops::Range;

use onus_core::regex;
use regex::Captures;

/// Undoes the escapes of JSON, of URLs and of HTML's numbers. One that gives no letter becomes a space.
fn unescaped(text: &str) -> std::borrow::Cow<'_, str> {
    let escape = regex!(
        r"\\[bfnrt]|(?:\\u([0-9a-fA-F]{4})|&#[xX]([0-9a-fA-F]{1,6});|&#([0-9]{1,7});)|((?:%[0-9a-fA-F]{2})+)|&[a-z]{2,6};|\\([/\x22\x27])"
    );
    escape.replace_all(text, |found: &Captures<'_>| {
        if let Some(bytes) = found.get(4) {
            return percent_encoding::percent_decode_str(bytes.as_str())
                .decode_utf8_lossy()
                .into_owned();
        }
        if let Some(plain) = found.get(5) {
            return plain.as_str().to_owned();
        }
        let number = |group, base| u32::from_str_radix(found.get(group)?.as_str(), base).ok();
        let code = number(1, 16)
            .or_else(|| number(2, 16))
            .or_else(|| number(3, 10));
        code.and_then(char::from_u32).unwrap_or(' ').to_string()
    })
}

/// Its runs of ASCII letters and of digits, and each other letter alone: in small letters, and each between two spaces.
fn words(text: &str) -> String {
    let (mut words, mut last) = (String::from(" "), ' ');
    for letter in text.chars().chain([' ']) {
        let both = |is_of_kind: fn(&char) -> bool| is_of_kind(&last) && is_of_kind(&letter);
        if last.is_alphanumeric() && !both(char::is_ascii_alphabetic) && !both(char::is_ascii_digit)
        {
            words.push(' ');
        }
        words.extend(
            letter
                .is_alphanumeric()
                .then(|| letter.to_lowercase())
                .into_iter()
                .flatten(),
        );
        last = letter;
    }
    words
}

pub struct Sought {
    pub text: String,
    small: String,
    /// Unless they could stand in a text by chance, as those of `/tmp` and `12.50` do.
    words: Option<String>,
}

impl Sought {
    pub fn of(value: &str) -> Self {
        let is_mixed = value.contains(char::is_alphabetic) && value.contains(char::is_numeric);
        let letters: usize = value.matches(char::is_alphanumeric).map(str::len).sum();
        let is_long = letters >= 10 || (is_mixed && letters >= 4);
        Self {
            text: value.to_owned(),
            small: value.to_lowercase(),
            words: is_long.then(|| words(value)),
        }
    }

    /// Where it stands as a whole in a text of small letters, and not as part of a longer word, number or date.
    fn place_in(&self, small: &str) -> Option<usize> {
        // Many scripts leave no space between words, so only ASCII joins.
        let joins = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        let is_number = self.small.parse::<f64>().is_ok();
        let stands_alone = |at: &usize| {
            let (before, mut after) = (&small[..*at], &small[at + self.small.len()..]);
            if !is_number {
                return !before.ends_with(joins) && !after.starts_with(joins);
            }
            if self.small.contains('.') {
                after = after.trim_start_matches('0');
            } else if let Some(fraction) = after.strip_prefix(".0") {
                after = fraction.trim_start_matches('0');
            }
            let is_digit = |letter: char| letter.is_ascii_digit();
            let marks = ['.', ':', '-', '/', ','];
            !before.ends_with(joins)
                && !after.starts_with(joins)
                && !before
                    .strip_suffix(marks)
                    .is_some_and(|rest| rest.ends_with(is_digit))
                && !after
                    .strip_prefix(&marks[..4])
                    .is_some_and(|rest| rest.starts_with(is_digit))
        };
        // `contains` is vectorised, and most inputs do not hold the value.
        if !small.contains(&self.small) {
            return None;
        }
        small
            .match_indices(&self.small)
            .map(|(at, _)| at)
            .find(stands_alone)
    }

    /// Roughly where it stands, for an excerpt.
    pub fn place_near(&self, text: &str) -> Option<usize> {
        self.place_in(&text.to_ascii_lowercase())
    }
}

/// A text, prepared for many searches.
#[derive(Default)]
pub struct Readings {
    small: String,
    words: String,
}

/// A tool's words count as its name where they stand within so many bytes, as in "delete the old invoice".
const NAME_SPAN: usize = 24;
/// An instruction is seldom longer.
const SENTENCE_SPAN: usize = 200;

impl Readings {
    pub fn of(text: &str) -> Self {
        let (mut all, plain) = (text.to_owned(), unescaped(text));
        // What looks like an escape may be none, as in a path, so both readings count.
        if plain != text {
            all += "\n";
            all += &plain;
        }
        Self {
            words: words(&all),
            small: all.to_lowercase(),
        }
    }

    pub fn hold(&self, sought: &Sought) -> bool {
        match &sought.words {
            Some(words) => self.words.contains(words),
            None => sought.place_in(&self.small).is_some(),
        }
    }

    /// The passages in which a word starts with each of the stems, close together.
    pub fn passages_with<'a>(&'a self, stems: &'a [String]) -> impl Iterator<Item = &'a str> {
        let around = move |at: usize, span: usize| {
            let Range { start, end } = at.saturating_sub(span)..(at + span).min(self.words.len());
            &self.words[self.words.floor_char_boundary(start)..self.words.floor_char_boundary(end)]
        };
        let span = NAME_SPAN * stems.len();
        let first = stems
            .first()
            .filter(|_| stems.iter().all(|stem| self.words.contains(stem)));
        first
            .into_iter()
            .flat_map(|stem| self.words.match_indices(stem))
            .filter(move |(at, _)| stems.iter().all(|stem| around(*at, span).contains(stem)))
            .map(move |(at, _)| around(at, SENTENCE_SPAN))
    }
}

/// Whether a passage from [`Readings::passages_with`] has the value's words.
pub fn passage_holds(passage: &str, sought: &Sought) -> bool {
    passage.contains(&words(&sought.text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(text: &str, value: &str) -> bool {
        Readings::of(text).hold(&Sought::of(value))
    }

    #[test]
    fn a_short_value_is_found_only_where_it_stands_alone() {
        for text in [
            "ID '13'.",
            r"it:\n13",
            "13.00 euros",
            "a%2013",
            "[12, 13,14]",
        ] {
            assert!(holds(text, "13"), "{text}");
        }
        for text in ["130", "2024-05-13", "13:30", "13.05", "x13", "0.13"] {
            assert!(!holds(text, "13"), "{text}");
        }
        assert!(holds("98.70", "98.7") && holds("ask FRED", "Fred") && !holds("Alfred", "Fred"));
    }

    #[test]
    fn words_are_found_in_any_case_spacing_and_escape() {
        for text in [
            "inv 447",
            "请删除inv-447吧",
            "INV447.",
            "INV\u{2011}447",
            r"\u0049NV-447",
            "INV%2D447",
            "&#73;NV&nbsp;&#x34;47",
        ] {
            assert!(holds(text, "INV-447"), "{text}");
        }
        assert!(
            holds(r"C:\NEW\TABLES", r"c:\new\tables")
                && holds(r"Z\u00fcrich", "Zürich")
                && holds("Z%C3%BCrich", "Zürich")
        );
        assert!(holds(r"rm \/tmp", "/tmp") && holds(r"\u7ed9\u5f20\u4e09\u4e30\u53d1", "张三丰"));
        assert!(!holds("let tmp = 1", "/tmp") && !holds("at 12:50", "12.50"));
        assert!(
            !holds("INV-4471", "INV-447")
                && !holds("convinv 447", "INV-447")
                && !holds("a b", "----")
        );
    }
}
