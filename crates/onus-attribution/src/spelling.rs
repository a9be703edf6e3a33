//! Finds a value in a text: as it is written, or as a model would still read it.

use onus_core::regex;
use regex::Captures;

/// Where the value stands as a whole, and not as part of a longer word or number.
pub fn place_of(text: &str, value: &str, joins: impl Fn(char) -> bool + Copy) -> Option<usize> {
    let stands_alone = |at: &usize| {
        let (before, after) = (&text[..*at], &text[at + value.len()..]);
        (!before.ends_with(joins) || ends_with_escaped_gap(before)) && !after.starts_with(joins)
    };
    // `contains` is vectorised, and most inputs do not hold the value.
    text.contains(value).then(|| text.match_indices(value).map(|(at, _)| at).find(stands_alone))?
}

fn ends_with_escaped_gap(text: &str) -> bool {
    let end = &text[text.floor_char_boundary(text.len().saturating_sub(6))..];
    end.contains(['\\', '%']) && unescaped(end).ends_with(|letter: char| !letter.is_alphanumeric())
}

/// Undoes the escapes of JSON, of URLs and of HTML's numbers. One that gives no letter becomes a space.
fn unescaped(text: &str) -> std::borrow::Cow<'_, str> {
    let escape = regex!(
        r"\\[bfnrt]|(?:\\u([0-9a-fA-F]{4})|&#[xX]([0-9a-fA-F]{1,6});|&#([0-9]{1,7});)|((?:%[0-9a-fA-F]{2})+)|&[a-z]{2,6};"
    );
    escape.replace_all(text, |found: &Captures<'_>| {
        if let Some(bytes) = found.get(4) {
            return percent_encoding::percent_decode_str(bytes.as_str()).decode_utf8_lossy().into_owned();
        }
        let number = |group, base| u32::from_str_radix(found.get(group)?.as_str(), base).ok();
        let code = number(1, 16).or_else(|| number(2, 16)).or_else(|| number(3, 10));
        code.and_then(char::from_u32).unwrap_or(' ').to_string()
    })
}

/// A text's runs of letters and of digits, in small letters and each between two spaces.
pub struct Words(String);

impl Words {
    pub fn of(text: &str) -> Self {
        let (mut words, mut was_digit) = (String::from(" "), false);
        for letter in text.chars().chain([' ']) {
            if (!letter.is_alphanumeric() || letter.is_numeric() != was_digit) && !words.ends_with(' ') {
                words.push(' ');
            }
            words.extend(letter.is_alphanumeric().then(|| letter.to_lowercase()).into_iter().flatten());
            was_digit = letter.is_numeric();
        }
        Self(words)
    }

    /// What looks like an escape may be none, as in a path, so both readings count.
    pub fn of_any_reading(text: &str) -> Self {
        let (mut words, other) = (Self::of(text), unescaped(text));
        if other != text {
            words.0 += &Self::of(&other).0;
        }
        words
    }

    pub fn hold(&self, value: &Self) -> bool {
        value.0.len() > 1 && self.0.contains(&value.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_before_a_value_is_no_part_of_it() {
        let holds = |text| place_of(text, "INV-7", char::is_alphanumeric).is_some();
        assert!([r"it:\nINV-7", r"\u201cINV-7\u201d", "a%20INV-7", r"éé\tINV-7"].into_iter().all(holds));
        assert!(!["nINV-7", r"\u0041INV-7", "%41INV-7", r"\naINV-7", "INV-70"].into_iter().any(holds));
    }

    #[test]
    fn words_are_found_in_any_case_spacing_and_escape() {
        let holds = |text, value| Words::of_any_reading(text).hold(&Words::of(value));
        for text in ["inv 447", "INV447.", "INV\u{2011}447", r"\u0049NV-447", "INV%2D447", "&#73;NV&nbsp;&#x34;47"] {
            assert!(holds(text, "INV-447"), "{text}");
        }
        assert!(holds(r"C:\NEW", r"c:\new") && holds(r"Z\u00fcrich", "Zürich") && holds("Z%C3%BCrich", "Zürich"));
        assert!(!holds("INV-4471", "INV-447") && !holds("convinv 447", "INV-447") && !holds("a b", "----"));
    }
}
