//! Finds a value in a text: as it is written, or as a model would still read it.

use onus_core::regex;
use regex::Captures;

/// Many scripts leave no space between words.
pub fn joins_a_value(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Where the value stands as a whole, and not as part of a longer word or number.
pub fn place_of(text: &str, value: &str, joins: impl Fn(char) -> bool + Copy) -> Option<usize> {
    let stands_alone = |at: &usize| {
        let (before, after) = (&text[..*at], &text[at + value.len()..]);
        (!before.ends_with(joins) || ends_with_escaped_gap(before, joins))
            && !after.starts_with(joins)
    };
    // `contains` is vectorised, and most inputs do not hold the value.
    text.contains(value).then(|| {
        text.match_indices(value)
            .map(|(at, _)| at)
            .find(stands_alone)
    })?
}

fn ends_with_escaped_gap(text: &str, joins: impl Fn(char) -> bool) -> bool {
    let end = &text[text.floor_char_boundary(text.len().saturating_sub(6))..];
    end.contains(['\\', '%']) && !unescaped(end).ends_with(joins)
}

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

pub struct Sought<'a> {
    value: &'a str,
    /// Unless they could stand in a text by chance, as those of `/tmp` and `12.50` do.
    words: Option<String>,
}

impl<'a> Sought<'a> {
    pub fn each(values: &'a [String]) -> Vec<Self> {
        values.iter().map(|value| Self::of(value)).collect()
    }

    fn of(value: &'a str) -> Self {
        let is_mixed = value.contains(char::is_alphabetic) && value.contains(char::is_numeric);
        let is_long = value
            .matches(char::is_alphanumeric)
            .map(str::len)
            .sum::<usize>()
            >= 10;
        Self {
            value,
            words: (is_mixed || is_long).then(|| words(value)),
        }
    }
}

/// What else a text may be read as.
pub struct Readings {
    unescaped: String,
    words: String,
}

impl Readings {
    pub fn of(text: &str) -> Self {
        let unescaped = Some(unescaped(text))
            .filter(|other| other != text)
            .unwrap_or_default()
            .into_owned();
        // What looks like an escape may be none, as in a path, so the words of both count.
        Self {
            words: words(text) + &words(&unescaped),
            unescaped,
        }
    }

    pub fn hold(&self, Sought { value, words }: &Sought<'_>) -> bool {
        words
            .as_ref()
            .is_some_and(|words| self.words.contains(words))
            || place_of(&self.unescaped, value, joins_a_value).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_before_a_value_is_no_part_of_it() {
        let holds = |text| place_of(text, "INV-7", joins_a_value).is_some();
        assert!(
            [
                r"it:\nINV-7",
                r"\u201cINV-7\u201d",
                "a%20INV-7",
                r"éé\tINV-7",
                r"\u7968INV-7"
            ]
            .into_iter()
            .all(holds)
        );
        assert!(
            !["nINV-7", r"\u0041INV-7", "%41INV-7", r"\naINV-7", "INV-70"]
                .into_iter()
                .any(holds)
        );
    }

    #[test]
    fn words_are_found_in_any_case_spacing_and_escape() {
        let holds = |text, value| Readings::of(text).hold(&Sought::of(value));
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
