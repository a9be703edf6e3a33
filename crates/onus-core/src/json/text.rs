//! JSON as it was written, for what parsing would lose: repeated keys, any depth, and the digits of wide numbers.

use std::borrow::Cow;

use super::{MAX_INT, Value, json};

const NUMBER_TAG: &str = "$number";

/// The length of the value that `bytes` start with; `None` where it goes on past their end.
pub fn value_length(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0usize);
    loop {
        match *bytes.get(at)? {
            b'"' => loop {
                at += 1;
                at += bytes
                    .get(at..)?
                    .iter()
                    .position(|&byte| byte == b'"' || byte == b'\\')?;
                if bytes[at] == b'"' {
                    if depth == 0 {
                        return Some(at + 1);
                    }
                    break;
                }
                at += 1;
            },
            b'{' | b'[' => depth += 1,
            b'}' | b']' | b',' if depth == 0 => return Some(at),
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

/// The items of a list, or the keys and values of an object in turn. `valid` is known to be one of those.
pub fn parts(valid: &str) -> Vec<&str> {
    let (mut found, mut rest) = (Vec::new(), valid.trim().get(1..).unwrap_or_default());
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        match value_length(rest.as_bytes()) {
            Some(length @ 1..) => {
                found.push(rest[..length].trim_end());
                rest = &rest[length..];
            }
            _ => return found,
        }
    }
}

/// Replaces each number for which `rewrite` gives other JSON. A double holds any of 15 digits, so only longer ones are offered.
pub fn rewrite_long_numbers(json: &str, rewrite: impl Fn(&str) -> Option<String>) -> Cow<'_, str> {
    if !regex!(r"[0-9][0-9.]{15}").is_match(json) {
        return json.into();
    }
    regex!(r#""(?:[^"\\]|\\.)*"|-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"#).replace_all(
        json,
        |found: &regex::Captures<'_>| {
            let written = &found[0];
            let rewritten = if written.starts_with('"') {
                None
            } else {
                rewrite(written)
            };
            rewritten.unwrap_or_else(|| written.to_owned())
        },
    )
}

/// Whether canonical JSON, which has only doubles, would store another number.
pub fn is_wide(number: &str) -> bool {
    let unsigned = number.trim_start_matches('-');
    if unsigned.bytes().all(|byte| byte.is_ascii_digit()) {
        return unsigned
            .parse()
            .ok()
            .is_none_or(|whole: u64| whole > MAX_INT);
    }
    // Programs print a double with up to 17 digits. More than that were never one.
    let digits = unsigned
        .split(['e', 'E'])
        .next()
        .unwrap_or_default()
        .replace('.', "");
    digits.trim_matches('0').len() > 17
}

/// A number that is kept digit for digit, and told from a string of the same digits.
pub fn tagged_number(digits: &str) -> Value {
    json!({NUMBER_TAG: digits})
}

pub fn with_wide_numbers_tagged(json: &str) -> Cow<'_, str> {
    rewrite_long_numbers(json, |number| {
        if is_wide(number) {
            Some(tagged_number(number).to_string())
        } else {
            None
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_cut_as_written() {
        assert_eq!(
            parts(r#" { "a" : 1.50 , "a":[2, "]"], "b": {"c": null} } "#),
            [
                r#""a""#,
                "1.50",
                r#""a""#,
                r#"[2, "]"]"#,
                r#""b""#,
                r#"{"c": null}"#
            ]
        );
        assert_eq!((parts("[]"), parts("[true]")), (vec![], vec!["true"]));
    }

    #[test]
    fn only_numbers_that_a_double_would_change_are_tagged() {
        let kept = r#"[9007199254740991, 0.30000000000000004, 1.50000000000000000000, "25000000000000000001"]"#;
        assert_eq!(with_wide_numbers_tagged(kept), kept);
        for wide in [
            "-9007199254740992",
            "25000000000000000001",
            "0.1234567890123456789",
        ] {
            assert_eq!(
                with_wide_numbers_tagged(&format!("[{wide}]")),
                format!(r#"[{{"$number":"{wide}"}}]"#)
            );
        }
    }

    #[test]
    fn no_key_is_reserved() {
        for key in ["RawValue", "Number"] {
            let text = format!(r#"{{"$serde_json::private::{key}":"1"}}"#);
            assert_eq!(
                crate::json::parse::<Value>(text.as_bytes())
                    .unwrap()
                    .to_string(),
                text
            );
        }
    }
}
