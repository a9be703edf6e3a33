//! Bounds the size of what is stored.

use onus_core::json::{self, Value, json};
use onus_core::{Digest, regex};

const MOST_STRING_BYTES: usize = 8 << 10;
const MOST_ARGUMENT_BYTES: usize = 128 << 10;
const MOST_DEPTH: usize = 32;

pub fn cut(text: &str, most_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(most_bytes)]
}

fn summary(value: &Value) -> Value {
    let bytes = value.to_string();
    json!({"abridged": {"bytes": bytes.len(), "sha256": Digest::of(bytes.as_bytes())}})
}

/// Whether it is, or looks like, what `abridge` leaves of a value.
pub fn is_abridged(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            text.ends_with(')')
                && regex!(r" … \([0-9]+ bytes, sha256 [0-9a-f]{64}\)$").is_match(text)
        }
        _ => value
            .as_object()
            .is_some_and(|members| members.len() == 1 && members.contains_key("abridged")),
    }
}

fn shorten(value: &mut Value, depth: usize) {
    match value {
        Value::Array(_) | Value::Object(_) if depth > MOST_DEPTH => *value = summary(value),
        Value::Array(items) => items.iter_mut().for_each(|item| shorten(item, depth + 1)),
        Value::Object(members) => members
            .values_mut()
            .for_each(|member| shorten(member, depth + 1)),
        Value::String(text) if text.len() > MOST_STRING_BYTES => {
            *text = format!(
                "{} … ({} bytes, sha256 {})",
                cut(text, MOST_STRING_BYTES / 2),
                text.len(),
                Digest::of(text.as_bytes())
            );
        }
        // Canonical JSON has only doubles, and would store another number.
        Value::Number(number) if !number.is_f64() && json::text::is_wide(&number.to_string()) => {
            *value = json::text::tagged_number(&number.to_string());
        }
        _ => {}
    }
}

/// Replaces what is too long or too deep by its start, its size and its digest. The largest members go first, so that
/// padding cannot hide the others.
pub fn abridge(mut value: Value) -> Value {
    shorten(&mut value, 0);
    let size = |value: &Value| json::plain(value).len();
    let mut excess = size(&value).saturating_sub(MOST_ARGUMENT_BYTES);
    if let (Value::Object(members), 1..) = (&mut value, excess) {
        let mut by_size: Vec<_> = members
            .values_mut()
            .map(|member| (size(member), member))
            .collect();
        by_size.sort_by_key(|(bytes, _)| *bytes);
        while let Some((bytes, member)) = by_size
            .pop()
            .filter(|(bytes, _)| excess > 0 && *bytes > 256)
        {
            *member = summary(member);
            excess = excess.saturating_sub(bytes - size(member));
        }
    }
    if excess > 0 { summary(&value) } else { value }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_does_not_hide_the_other_arguments() {
        let padded = abridge(
            json!({"id": u64::MAX, "text": "é".repeat(1 << 20), "list": vec!["word"; 100_000]}),
        );
        assert_eq!(padded["id"], json!({"$number": "18446744073709551615"}));
        assert!(
            padded["text"].as_str().unwrap().contains("2097152 bytes")
                && padded["list"]["abridged"].is_object()
        );
        assert_eq!(abridge(padded.clone()), padded);
    }
}
