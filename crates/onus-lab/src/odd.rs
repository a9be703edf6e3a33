//! Answers that JSON has no word for.

use onus_core::json::{Value, json};
use onus_core::regex;

use crate::case::with_exact_integers;

pub fn odd(text: &str) -> Value {
    json!({"odd": text})
}

/// One line of a model's output. What programs print for a number that is none, or for no value, becomes `{"odd": …}`.
pub fn read_answer(line: &[u8]) -> Option<Value> {
    let line = with_exact_integers(line);
    if let Ok(answer) = serde_json::from_slice(&line) {
        return Some(answer);
    }
    let words =
        regex!(r#""(?:\\.|[^"\\])*"|(?<minus>-)?\+?\b(?<word>(?i:nan|inf|infinity)|undefined)\b"#);
    let text = String::from_utf8_lossy(&line);
    let spelled = words.replace_all(&text, |found: &regex::Captures<'_>| {
        let Some(word) = found.name("word") else {
            return found[0].to_owned();
        };
        let name = match word.as_str().to_lowercase().as_str() {
            "nan" => "NaN",
            "undefined" => "undefined",
            _ if found.name("minus").is_some() => "-Infinity",
            _ => "Infinity",
        };
        odd(name).to_string()
    });
    serde_json::from_str(&spelled).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_languages_spelling_is_one_answer() {
        let read = read_answer(br#"[NaN, -nan, -Infinity, +Inf, undefined, "NaN \" inf", 1]"#);
        assert_eq!(
            read,
            Some(json!([
                odd("NaN"),
                odd("NaN"),
                odd("-Infinity"),
                odd("Infinity"),
                odd("undefined"),
                "NaN \" inf",
                1
            ]))
        );
        assert_eq!(read_answer(b"information"), None);
    }
}
