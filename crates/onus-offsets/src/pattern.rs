//! Byte patterns with wildcards.

mod read;
mod write;

use onus_core::{Code, Error, Result, words};
pub use read::Reading;

pub const MOST_BYTES: usize = 4096;

words! {
    pub enum Dialect {
        Ida = "ida", X64dbg = "x64dbg", Ghidra = "ghidra", Yara = "yara", CodeMask = "cstyle", SourceMod = "sourcemod",
        CheatEngine = "ce", Enma = "enma", Python = "bytes", SigMask = "sig_mask",
    }
}

impl Dialect {
    pub fn named(name: &str) -> Result<Self> {
        match name
            .to_lowercase()
            .replace(['-', '_', '+', ' '], "")
            .as_str()
        {
            "code" | "codemask" | "mask" | "c" => Ok(Self::CodeMask),
            "sigmask" => Ok(Self::SigMask),
            "yarahex" => Ok(Self::Yara),
            _ => name.parse(),
        }
    }
}

/// The bits of `mask` must equal those of `value`, whose other bits are zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Byte {
    pub value: u8,
    pub mask: u8,
}

impl Byte {
    pub const ANY: Self = Self { value: 0, mask: 0 };

    pub fn fixed(value: u8) -> Self {
        Self { value, mask: 0xff }
    }

    pub fn matches(self, byte: u8) -> bool {
        byte & self.mask == self.value
    }
}

/// All but `Byte` exist in YARA alone.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Token {
    Byte(Byte),
    Not(Byte),
    Jump(u32, Option<u32>),
    Choice(Vec<Vec<Token>>),
}

/// Not empty, and not only wildcards.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Pattern(Vec<Token>);

impl Pattern {
    fn new(tokens: Vec<Token>) -> Result<Self> {
        let fault = match &tokens[..] {
            [] => "the pattern is empty",
            _ if tokens.len() > MOST_BYTES => "the pattern is longer than the limit of 4,096 bytes",
            [Token::Jump(..), ..] | [.., Token::Jump(..)] => "a jump cannot start or end a pattern",
            _ if tokens
                .iter()
                .all(|token| matches!(token, Token::Byte(Byte::ANY) | Token::Jump(..))) =>
            {
                "a pattern of wildcards only matches everywhere"
            }
            _ => return Ok(Self(tokens)),
        };
        Err(Error::refused(Code::BadPattern, fault))
    }

    pub fn of_bytes(bytes: &[Byte]) -> Result<Self> {
        Self::new(bytes.iter().copied().map(Token::Byte).collect())
    }

    pub fn tokens(&self) -> &[Token] {
        &self.0
    }

    /// `None` where it has a jump, a choice or a negation.
    pub fn bytes(&self) -> Option<Vec<Byte>> {
        self.0
            .iter()
            .map(|token| {
                if let Token::Byte(byte) = token {
                    Some(*byte)
                } else {
                    None
                }
            })
            .collect()
    }

    /// Without its trailing wildcards.
    pub fn significant_length(&self) -> usize {
        self.0
            .iter()
            .rposition(|token| *token != Token::Byte(Byte::ANY))
            .map_or(0, |last| last + 1)
    }
}

impl std::str::FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::read(text, None, None).map(|reading| reading.pattern)
    }
}

onus_core::serde_as_text!(Pattern);

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, dialect: Option<Dialect>) -> String {
        Pattern::read(text, dialect, None).map_or_else(
            |error| error.code.to_string(),
            |reading| reading.pattern.to_string(),
        )
    }

    #[test]
    fn each_dialect_has_its_own_reading() {
        for (text, dialect, expected) in [
            ("48 ? ? C3", None, "48 ?? ?? C3"),
            ("48 ? ? C3", Some(Dialect::X64dbg), "48 ?? C3"),
            ("48 8", Some(Dialect::X64dbg), "48 8?"),
            ("488B", None, "ambiguous-pattern"),
            ("488B \"hi\"", Some(Dialect::Ida), "8B 48 68 69"),
            ("488b . 4. c", Some(Dialect::Ghidra), "8B 48 ?? 4? 0C"),
            ("0x48,5, .. 4?", None, "48 05 ?? 4?"),
            ("488B05????????C3", None, "48 8B 05 ?? ?? ?? ?? C3"),
            (
                "{ 48 /* c */ ~05 (05|0D [2] 01) [1-] ?8 }",
                None,
                "{ 48 ~05 (05 | 0D [2] 01) [1-] ?8 }",
            ),
            (r#""\x48\x00\x00" "x?x""#, None, "48 ?? 00"),
            (r"\x48\x2A*A", None, "48 ?? ?? 41"),
            (r#""\x48\x00" "x""#, None, "bad-pattern"),
            ("{ 48 ? C3 }", None, "bad-pattern"),
            ("{ [2] 48 }", None, "bad-pattern"),
            ("?? ??", None, "bad-pattern"),
            ("48 GG", None, "bad-pattern"),
        ] {
            assert_eq!(read(text, dialect), expected, "{text}");
        }
    }

    #[test]
    fn what_is_written_reads_back_and_nothing_is_lost() {
        let pattern: Pattern = "48 ?? 00 C3".parse().unwrap();
        for &dialect in Dialect::ALL {
            let written = pattern.write(dialect).unwrap();
            assert_eq!(
                [read(&written, Some(dialect)), read(&written, None)],
                ["48 ?? 00 C3"; 2],
                "{written}"
            );
        }
        for (text, dialect) in [
            ("4? C3", Dialect::Ida),
            ("2A C3", Dialect::SourceMod),
            ("{ 48 [2-3] C3 }", Dialect::X64dbg),
        ] {
            assert_eq!(
                text.parse::<Pattern>()
                    .unwrap()
                    .write(dialect)
                    .unwrap_err()
                    .code,
                Code::LossyConversion
            );
        }
    }

    #[test]
    fn no_text_makes_a_reader_panic() {
        let mut random = fastrand::Rng::with_seed(4);
        let alphabet: Vec<char> = "0fF?.x\\\"'{}()[]|~-#,/* \né".chars().collect();
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..12))
                .map(|_| alphabet[random.usize(..alphabet.len())])
                .collect();
            if let Ok(reading) = Pattern::read(
                &text,
                random
                    .choice(Dialect::ALL)
                    .copied()
                    .filter(|_| random.bool()),
                None,
            ) {
                assert_eq!(
                    reading.pattern.to_string().parse(),
                    Ok(reading.pattern),
                    "{text}"
                );
            }
        }
    }
}
