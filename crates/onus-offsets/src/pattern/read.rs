//! Reads each dialect as its own tool does.

use onus_core::{Code, Error, Result, regex, text};

use super::{Byte, Dialect, MOST_BYTES, Pattern, Token};

const MOST_NESTING: usize = 16;

pub struct Reading {
    pub pattern: Pattern,
    /// Says so where another dialect would have read it differently.
    pub note: Option<&'static str>,
}

fn bad(message: impl Into<String>) -> Error {
    Error::refused(Code::BadPattern, message)
}

/// Two characters, each a digit or a wildcard.
fn pair(characters: &[char]) -> Result<Byte> {
    characters
        .iter()
        .try_fold(Byte::ANY, |byte, &c| match c.to_digit(16) {
            Some(digit) => Ok(Byte {
                value: byte.value << 4 | digit as u8,
                mask: byte.mask << 4 | 0xf,
            }),
            None if c == '?' || c == '.' => Ok(Byte {
                value: byte.value << 4,
                mask: byte.mask << 4,
            }),
            None => Err(bad(format!("`{c}` is neither a hex digit nor a wildcard"))),
        })
}

fn pairs(digits: &str) -> Result<Vec<Byte>> {
    digits
        .chars()
        .collect::<Vec<_>>()
        .chunks(2)
        .map(pair)
        .collect()
}

fn x64dbg(text: &str) -> Result<Vec<Byte>> {
    let digits: String = text.split_whitespace().collect();
    if digits.contains('.') {
        return Err(bad("`.` is no wildcard for x64dbg"));
    }
    pairs(&if digits.chars().count() % 2 == 1 {
        digits + "?"
    } else {
        digits
    })
}

/// IDA and Ghidra read a group of digits as one little-endian number.
fn groups(text: &str, dialect: Option<Dialect>) -> Result<Vec<Byte>> {
    let mut bytes = Vec::new();
    for word in regex!(r#""[^"]*"|[^\s,]+"#)
        .find_iter(text)
        .map(|word| word.as_str())
    {
        let digits = word
            .strip_prefix("0x")
            .or(word.strip_prefix("0X"))
            .filter(|digits| !digits.is_empty())
            .unwrap_or(word);
        let length = digits.chars().count();
        match word
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
        {
            Some(string) => bytes.extend(string.bytes().map(Byte::fixed)),
            None if ["?", "??", ".", "..", "*", "**"].contains(&word) => bytes.push(Byte::ANY),
            None if dialect == Some(Dialect::Ida) && digits.contains(['?', '.']) => {
                return Err(bad(format!(
                    "`{word}`: IDA has no wildcards for half a byte"
                )));
            }
            None if length > 16 => {
                return Err(bad(format!(
                    "`{}` has more than 16 digits",
                    text::clip(word, 40)
                )));
            }
            None => bytes.extend(
                pairs(&format!("{}{digits}", "0".repeat(length % 2)))?
                    .into_iter()
                    .rev(),
            ),
        }
    }
    Ok(bytes)
}

fn escaped(text: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for part in regex!(r"(?s)\\x[0-9a-fA-F]{2}|\\x|.")
        .find_iter(text)
        .map(|part| part.as_str())
    {
        match part.strip_prefix("\\x") {
            Some(digits) => bytes.push(
                u8::from_str_radix(digits, 16).map_err(|_| bad("`\\x` needs two hex digits"))?,
            ),
            None => bytes.extend(part.bytes()),
        }
    }
    Ok(bytes)
}

fn masked(bytes: Vec<u8>, mask: &str) -> Result<Vec<Byte>> {
    let mask: Vec<_> = mask.chars().filter(|c| !c.is_whitespace()).collect();
    if mask.len() != bytes.len() {
        return Err(bad(format!(
            "the code has {} and the mask {}",
            text::count(bytes.len(), "byte"),
            mask.len()
        )));
    }
    let byte = |(value, mark): (u8, char)| match mark {
        'x' | 'X' => Ok(Byte::fixed(value)),
        '?' | '.' => Ok(Byte::ANY),
        _ => Err(bad(format!("`{mark}` in a mask is neither `x` nor `?`"))),
    };
    bytes.into_iter().zip(mask).map(byte).collect()
}

fn yara(text: &str) -> Result<Vec<Token>> {
    let bare = regex!(r"(?s)/\*.*?\*/|//[^\n]*").replace_all(text, " ");
    let inside = bare
        .trim()
        .strip_prefix('{')
        .map_or(Some(bare.trim()), |rest| rest.strip_suffix('}'))
        .ok_or_else(|| bad("`{` is never closed"))?;
    // The alternatives of each open parenthesis; the pattern itself is the one alternative at the bottom.
    let mut open: Vec<Vec<Vec<Token>>> = vec![vec![Vec::new()]];
    for found in regex!(r"(~?)([0-9a-fA-F?]{2})|\[\s*([0-9]*)\s*(-?)\s*([0-9]*)\s*\]|\S")
        .captures_iter(inside)
    {
        let number = |group: usize| found[group].parse::<u32>().ok();
        let depth = open.len();
        let token = match (&found[0], found.get(2), open.last_mut()) {
            (_, Some(digits), _) => match (pairs(digits.as_str())?[0], found[1].is_empty()) {
                (byte, true) => Token::Byte(byte),
                (Byte::ANY, false) => return Err(bad("`~??` matches nothing")),
                (byte, false) => Token::Not(byte),
            },
            ("(", ..) if depth <= MOST_NESTING => {
                open.push(vec![Vec::new()]);
                continue;
            }
            ("|", _, Some(alternatives)) if depth > 1 => {
                alternatives.push(Vec::new());
                continue;
            }
            (")", _, Some(alternatives))
                if depth > 1 && alternatives.iter().all(|tokens| !tokens.is_empty()) =>
            {
                Token::Choice(open.pop().unwrap_or_default())
            }
            (jump, ..) if found.get(3).is_some() => {
                match (number(3), found[4].is_empty(), number(5)) {
                    (Some(exact), true, None) => Token::Jump(exact, Some(exact)),
                    (least, false, most)
                        if most.is_none_or(|most| least.unwrap_or(0) <= most)
                            && most.is_some() != found[5].is_empty() =>
                    {
                        Token::Jump(least.unwrap_or(0), most)
                    }
                    _ => return Err(bad(format!("`{jump}` is no jump"))),
                }
            }
            (other, ..) => {
                return Err(bad(format!(
                    "`{other}` cannot stand there in a YARA hex string"
                )));
            }
        };
        open.last_mut()
            .and_then(|alternatives| alternatives.last_mut())
            .into_iter()
            .for_each(|tokens| tokens.push(token.clone()));
    }
    if open.len() > 1 {
        Err(bad("`(` is never closed"))
    } else {
        Ok(open.concat().concat())
    }
}

impl Pattern {
    /// Without a dialect, the text's form decides.
    pub fn read(text: &str, dialect: Option<Dialect>, mask: Option<&str>) -> Result<Reading> {
        if text.len() > 16 * MOST_BYTES {
            return Err(bad("the pattern is longer than the limit of 4,096 bytes"));
        }
        let text = text.trim();
        let with_mask = regex!(
            r#"(?s)^b?["']?(.*?)["']?(?:\s*#\s*mask:?\s*|\s*,?\s*["']|\s*\n\s*|\s+)([xX?.]*[xX][xX?.]*)["']?;?$"#
        )
        .captures(text);
        let unquoted = regex!(r#"(?s)^b?["']([^"]*)["']$"#)
            .captures(text)
            .and_then(|found| found.get(1))
            .map_or(text, |inner| inner.as_str());
        let (code, mask) = match (&with_mask, dialect) {
            (Some(parts), None | Some(Dialect::CodeMask | Dialect::Python | Dialect::SigMask))
                if mask.is_none() =>
            {
                (
                    parts.get(1).map_or("", |code| code.as_str()),
                    parts.get(2).map(|mask| mask.as_str()),
                )
            }
            _ => (unquoted, mask),
        };
        let is_grouped =
            regex!(r"[0-9a-fA-F?.]{3}").is_match(&regex!(r#""[^"]*""#).replace_all(code, ""));
        let mut note = None;
        let bytes = match (dialect, mask) {
            (Some(Dialect::Yara), _) => {
                return Ok(Reading {
                    pattern: Self::new(yara(text)?)?,
                    note,
                });
            }
            (None, None)
                if text.starts_with('{')
                    || text.contains(['[', '(', '~']) && !text.contains('\\') =>
            {
                return Self::read(text, Some(Dialect::Yara), None);
            }
            (_, Some(mask)) if code.contains("\\x") => masked(escaped(code)?, mask)?,
            (_, Some(mask)) => masked(
                x64dbg(&code.replace("0x", "").replace(',', " "))?
                    .iter()
                    .map(|byte| byte.value)
                    .collect(),
                mask,
            )?,
            (Some(Dialect::CodeMask | Dialect::Python | Dialect::SigMask), None) => {
                return Err(bad("this dialect needs a mask")
                    .hint("write it after the code, or pass --mask"));
            }
            (Some(Dialect::SourceMod) | None, None)
                if dialect.is_some() || code.contains("\\x") =>
            {
                note = dialect.is_none().then_some(
                    "with no mask it was read as SourceMod does: 2A is a wildcard, and 00 is not",
                );
                escaped(code)?
                    .into_iter()
                    .map(|byte| {
                        if byte == 0x2a {
                            Byte::ANY
                        } else {
                            Byte::fixed(byte)
                        }
                    })
                    .collect()
            }
            (Some(Dialect::X64dbg | Dialect::CheatEngine | Dialect::Enma), _) => x64dbg(code)?,
            (Some(_), _) => groups(text, dialect)?,
            (None, _)
                if is_grouped
                    && (code.contains("??") || regex!(r"[0-9a-fA-F]{17}").is_match(code)) =>
            {
                note = Some("digits without spaces were read in the order written, as x64dbg does");
                x64dbg(code)?
            }
            (None, _) if is_grouped => {
                return Err(Error::refused(
                    Code::AmbiguousPattern,
                    "IDA and Ghidra read a group of digits backwards, and x64dbg and YARA forwards",
                )
                .hint("pass --dialect, or put a space after each byte"));
            }
            (None, _) => {
                note = code
                    .split([' ', ','])
                    .any(|word| word.len() == 1)
                    .then_some("a lone `?` or digit was read as a whole byte, as IDA does; x64dbg reads half of one");
                groups(code, None)?
            }
        };
        Ok(Reading {
            pattern: Self::of_bytes(&bytes)?,
            note,
        })
    }
}
