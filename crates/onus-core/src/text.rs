//! Text as people save it, and text made safe to show.

use std::borrow::Cow;

use crate::{Error, Result};

/// Decodes UTF-8, or UTF-16 with its byte-order mark, and turns CRLF and lone CR into LF.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 without its mark passes as UTF-8 with a NUL after each letter, in which no reader would find anything.
    if let Some(at) = text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER))
    {
        let message = format!(
            "line {} is not {} text",
            line_of(&text, at),
            encoding.name()
        );
        return Err(Error::unreadable(message).hint("save the file as UTF-8"));
    }
    Ok(with_line_feeds(&text))
}

/// Like [`decode`], for text that is of use even where some of its letters are lost.
pub fn decode_lossy(bytes: &[u8]) -> String {
    with_line_feeds(&encoding_rs::UTF_8.decode(bytes).0)
}

fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Spells out control characters and direction overrides, so that text cannot steer a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut out = String::new();
    for c in text.chars() {
        if steers(c) {
            out.extend(c.escape_default())
        } else {
            out.push(c)
        }
    }
    Cow::Owned(out)
}

/// At most `most` characters, ending in an ellipsis where some were cut.
pub fn clip(text: &str, most: usize) -> String {
    if text.chars().nth(most).is_none() {
        return text.to_owned();
    }
    text.chars()
        .take(most.saturating_sub(1))
        .chain(['…'])
        .collect()
}

/// `1 record`, `2 records`.
pub fn count(n: usize, noun: &str) -> String {
    match (
        n,
        noun.strip_suffix('y').filter(|stem| !stem.ends_with('e')),
    ) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{} {stem}ies", grouped(n)),
        _ if noun.ends_with("ch") || noun.ends_with("ss") => format!("{} {noun}es", grouped(n)),
        _ => format!("{} {noun}s", grouped(n)),
    }
}

/// `4,294,967,296`.
pub fn grouped(number: impl ToString) -> String {
    let digits = number.to_string();
    let mut out = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            out.push(',');
        }
        out.push(digit);
    }
    out
}

/// `a, b and 7 more`.
pub fn first_few<T: ToString>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown = join(
        items
            .by_ref()
            .take(most)
            .map(|item| clip(&item.to_string(), 200)),
        ", ",
    );
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn join<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

/// One word of a POSIX shell command that a reader may paste.
pub fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:=@%+,".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

pub fn shell_command<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> String {
    join(words.into_iter().map(|word| shell_word(word.as_ref())), " ")
}

/// One line of Markdown that shows `text` as it is.
pub fn markdown(text: &str) -> String {
    let characters: Vec<_> = printable(text).chars().collect();
    let mut out = String::new();
    for (index, &c) in characters.iter().enumerate() {
        let alphanumeric = |at: Option<usize>| {
            at.and_then(|at| characters.get(at))
                .is_some_and(|c| c.is_alphanumeric())
        };
        let is_markup = match c {
            '\\' | '`' | '*' | '<' | '>' | '|' | '&' | '~' => true,
            // Inside a word it is no emphasis, and ids must stay easy to copy.
            '_' => !(alphanumeric(index.checked_sub(1)) && alphanumeric(Some(index + 1))),
            ']' => matches!(characters.get(index + 1), Some('(' | '[' | ':')),
            '#' | '-' | '+' | '=' => index == 0,
            _ => false,
        };
        out.extend(is_markup.then_some('\\').into_iter().chain([c]));
    }
    out
}

/// Text for an HTML element or a quoted attribute.
pub fn html(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;")
}

/// A Markdown code block whose fence is longer than any inside it.
pub fn fenced(text: &str) -> String {
    let fence = fence_for(text);
    format!(
        "{fence}\n{}\n{fence}",
        join(
            text.lines()
                .map(|line| printable(&line.replace('\t', "    ")).into_owned()),
            "\n"
        )
    )
}

/// Longer than any run of backticks in the text.
pub fn fence_for(text: &str) -> String {
    "`".repeat(
        text.split(|c| c != '`')
            .map(str::len)
            .max()
            .unwrap_or(0)
            .max(2)
            + 1,
    )
}

/// Decimal, `0x`, `0o` or `0b`, with `_` between digits; or a character in single quotes.
pub fn parse_integer(text: &str) -> Option<i128> {
    let text = text.trim();
    if let [b'\'', character, b'\''] = text.as_bytes() {
        return Some((*character).into());
    }
    let lower = text.to_ascii_lowercase().replace(['_', '\''], "");
    let (sign, unsigned) = lower
        .strip_prefix(['-', '−'])
        .map_or((1, lower.strip_prefix('+').unwrap_or(&lower)), |rest| {
            (-1, rest)
        });
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)));
    let (digits, radix) = prefixed.unwrap_or((unsigned, 10));
    i128::from_str_radix(digits.trim_end_matches(['u', 'l']), radix)
        .ok()
        .filter(|_| !digits.starts_with(['-', '+']))
        .map(|number| sign * number)
}

/// The 1-based line of a byte offset.
pub fn line_of(text: &str, offset: usize) -> usize {
    text.bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count()
        + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_forms_decode_alike() {
        let utf16: Vec<u8> = "\u{feff}é\r\nb"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for bytes in [
            "é\nb".as_bytes(),
            "\u{feff}é\r\nb".as_bytes(),
            "é\rb".as_bytes(),
            &utf16,
        ] {
            assert_eq!(decode(bytes).unwrap(), "é\nb");
        }
        assert_eq!(
            decode(b"a\n\xe9").unwrap_err().message,
            "line 2 is not UTF-8 text"
        );
        assert_eq!(
            decode(b"a\0b\0").unwrap_err().message,
            "line 1 is not UTF-8 text"
        );
    }

    #[test]
    fn hostile_text_stays_text() {
        assert_eq!(printable("a\u{1b}[2J\u{202e}é"), r"a\u{1b}[2J\u{202e}é");
        assert_eq!(
            shell_command(["git", "it's; rm", ""]),
            r"git 'it'\''s; rm' ''"
        );
    }
}
