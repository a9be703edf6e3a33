//! Splits a sentence into numbers, names, quotations and plain words.

use crate::text::parse_integer;

/// A number as it was written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Whole(i128),
    /// With the number of its decimals.
    Real(f64, i32),
}

impl Number {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.replace('−', "-");
        if let Some(power) = regex!(r"^(-?\d+)(?:\^|\*\*)(\d+)( ?- ?1)?$").captures(&text) {
            let magnitude = power[1]
                .parse::<i128>()
                .ok()?
                .checked_abs()?
                .checked_pow(power[2].parse().ok()?)?;
            let sign = if text.starts_with('-') { -1 } else { 1 };
            return Some(Self::Whole(
                sign * magnitude - i128::from(power.get(3).is_some()),
            ));
        }
        if !regex!(r"^-?\d").is_match(&text) {
            return None;
        }
        let text = text.replace([',', '\u{2009}', '\u{202f}'], "");
        let real = regex!(r"^-?\d+(?:\.(\d+))?(e[-+]?\d{1,3})?$").captures(&text);
        let real = || {
            Some(Self::Real(
                text.parse().ok()?,
                real?.get(1).map_or(0, |decimals| decimals.len() as i32),
            ))
        };
        parse_integer(&text).map(Self::Whole).or_else(real)
    }

    pub fn value(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Real(real, _) => real,
        }
    }

    /// Whether this is a true way to write `held`: rounded to its own decimals, or with the other signedness.
    pub fn spells(self, held: Self) -> bool {
        match (self, held) {
            (Self::Whole(written), Self::Whole(held)) => {
                written == held
                    || (held < 0
                        && [32, 64]
                            .iter()
                            .any(|bits| written.checked_sub(1 << bits) == Some(held)))
            }
            (Self::Whole(_), _) => self.value() == held.value(),
            (Self::Real(written, decimals), _) => {
                (written - held.value()).abs() <= 0.5 / 10f64.powi(decimals)
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Number(Number),
    /// Something that no English word looks like: an identifier, a path, a hash, a version.
    Name,
    Quotation,
    Word,
    Mark,
}

#[derive(Debug, Clone)]
pub struct Token {
    pub kind: Kind,
    pub written: String,
    /// In small letters.
    pub text: String,
}

const NUMBER_WORDS: [&str; 20] = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
    "thirteen",
    "fourteen",
    "fifteen",
    "sixteen",
    "seventeen",
    "eighteen",
    "nineteen",
];

/// Up to ninety-nine.
fn spelt_number(word: &str) -> Option<usize> {
    let position = |words: &[&str], word: &str| {
        words
            .iter()
            .position(|number| number.eq_ignore_ascii_case(word))
    };
    let (tens, units) = word.split_once('-').unwrap_or((word, "zero"));
    let compound = || {
        Some(
            20 + 10
                * position(
                    &[
                        "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty",
                        "ninety",
                    ],
                    tens,
                )?
                + position(&NUMBER_WORDS[..10], units)?,
        )
    };
    position(&NUMBER_WORDS, word).or_else(compound)
}

fn is_name(word: &str) -> bool {
    let is_vocabulary = regex!(
        r"(?ix)^(u?int\d*(_t)?|[ui]\d+|s?size_t|u?int\d*_m(in|ax)|x86([-_]64)?|a(arch|rm)64|e\.g|i\.e|and/or|i/o|n/a|pass/fail|(sha|crc|adler|aes|md)-\d+|utf-?8|macos
          |\w+-(bit|digit)|\d+(st|nd|rd|th|x)|[a-z]+-[a-z-]+)$"
    );
    regex!(r"[_./@\d]|::|\p{Ll}\p{Lu}|^SIG[A-Z]+$").is_match(word) && !is_vocabulary.is_match(word)
}

/// Ranges, lines and compounds are written in many ways, and each gets one here.
fn normalised(sentence: &str) -> String {
    let rules = [
        (regex!(r"\b(?:ev|unk|act|in|ecl)_[0-9a-fA-F]{4,}\b"), ""),
        // The bytes of a pattern are one thing, which is compared as a quotation is.
        (
            regex!(r"\b(?:[0-9A-F]{2} )(?:(?:[0-9A-F]{2}|\?\?) )+(?:[0-9A-F]{2}\b|\?\?)"),
            "“$0”",
        ),
        (regex!(r"\b(\d{1,3}) (\d{3})\b( \pL)"), "$1,$2$3"),
        (regex!(r"\b([1-9]\d*)([nxv])\b( ?[-+])"), "$1 * $2$3"),
        (regex!(r"(?i)\ba (pair|couple) of\b"), "two"),
        (regex!(r"(\pL):L?(\d+)\b"), "$1 line $2"),
        (regex!(r"(\d) ?(?:\.\.=?|–|…) ?(-?\d)"), "$1 through $2"),
        (
            regex!(r"(^|[\s(])(\d+)-(\d+)($|[^\w-])"),
            "$1$2 through $3$4",
        ),
        (
            regex!(r"(?i)\b(\w+)-(byte|line|fixture|instruction)\b"),
            "$1 $2",
        ),
        (regex!(r"(?i)\b(trust|line|offset|exit)-(\d)"), "$1 $2"),
        (regex!(r"(?i)n[’']t\b"), " not"),
        (regex!(r"[’']s\b"), ""),
    ];
    rules
        .iter()
        .fold(sentence.to_owned(), |text, (rule, replacement)| {
            rule.replace_all(&text, *replacement).into_owned()
        })
}

pub fn tokens(sentence: &str) -> Vec<Token> {
    let token = regex!(
        r#"(?x) ["“](?<quotation>[^"”]+)["”]
          | (?<word> (?:\B[-−])?\d+(?:\^|\*\*)\d+(?:\ ?[-−]\ ?1\b)? | (?:\B[-−])?\d{1,3}(?:[,'\u{2009}\u{202f}]\d{3})+\b
              | (?:\B[-−])\d(?:[\w.]*\w)? | \w(?:(?:[\w./@-]|::|://)*\w)? )
          | -> | << | >> | == | \S"#
    );
    let (text, mut tokens) = (normalised(sentence), Vec::new());
    for found in token.captures_iter(&text) {
        let (kind, written) = match (found.name("quotation"), found.name("word")) {
            (Some(quotation), _) => (Kind::Quotation, quotation.as_str()),
            (_, Some(word)) => {
                let word = word.as_str();
                let spelt = spelt_number(word);
                let is_hash = regex!(r"^[0-9a-f]{7,}$").is_match(word)
                    && word.contains(char::is_alphabetic)
                    && !regex!("^0b[01]+$").is_match(word);
                let is_called = text[found.get_match().end()..].starts_with('(');
                let kind = match Number::parse(word)
                    .or(spelt.map(|number| Number::Whole(number as i128)))
                {
                    Some(number) if !is_hash => Kind::Number(number),
                    _ if is_name(word) || (is_called && word.len() > 1) => Kind::Name,
                    _ => Kind::Word,
                };
                (kind, word)
            }
            _ => (Kind::Mark, found.get_match().as_str()),
        };
        tokens.push(Token {
            kind,
            written: written.to_owned(),
            text: written.to_lowercase(),
        });
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_in_any_base_or_grouping() {
        for written in [
            "65,535",
            "0xFFFF",
            "65_535",
            "2^16 - 1",
            "0b1111111111111111",
            "65\u{202f}535",
        ] {
            assert_eq!(
                tokens(&format!("It is {written}."))[2].kind,
                Kind::Number(Number::Whole(65535)),
                "{written}"
            );
        }
        let spells = |written, held| {
            Number::parse(written)
                .unwrap()
                .spells(Number::parse(held).unwrap())
        };
        assert_eq!(
            [
                spells("0xffffffff", "-1"),
                spells("3.14", "3.14159"),
                spells("3", "3.14"),
                spells("-1", "1")
            ],
            [true, true, false, false]
        );
    }
}
