//! Splits pseudocode into tokens, and steps through them.

use onus_core::{Code, Error, Result, regex, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Word,
    Number,
    String,
    Character,
    Sign,
}

#[derive(Debug, Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

/// Comments and directives are left out. A C++ name is one word, and so is angr's `::0x403280::inflate`.
pub fn lex(source: &str) -> Vec<Token<'_>> {
    let pattern = regex!(
        r#"(?xm)
        //[^\n]* | /\*(?s:.*?)\*/ | ^[\ \t]*\#(?:\\\n|[^\n])*
        | L?"(?:[^"\\\n]|\\.)*" | L?'(?:[^'\\\n]|\\.)+'
        | (?:::0x[0-9a-f]+)?(?:::)?[A-Za-z_$][0-9A-Za-z_$]*(?:::~?[0-9A-Za-z_$]+)*
        | 0[xX][0-9A-Za-z]+ | [0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?[0-9A-Za-z]*
        | \.\.\. | <<= | >>= | -> | \+\+ | -- | << | >> | && | \|\| | [-+*/%&|^<>=!]= | \S"#
    );
    let mut tokens = Vec::new();
    for found in pattern.find_iter(source) {
        let (text, start) = (found.as_str(), found.start());
        let kind = match text.trim_start().as_bytes() {
            [b'/', b'/' | b'*', ..] | [b'#', ..] => continue,
            [_, .., b'"'] => Kind::String,
            [_, .., b'\''] => Kind::Character,
            [b'0'..=b'9', ..] => Kind::Number,
            [b':', b':', ..] | [b'A'..=b'Z' | b'a'..=b'z' | b'_' | b'$', ..] => Kind::Word,
            _ => Kind::Sign,
        };
        tokens.push(Token { kind, text, start });
    }
    tokens
}

/// The bytes between the quotes of a string or a character.
pub fn unescape(quoted: &str) -> Vec<u8> {
    let inner = &quoted[1..quoted.len() - 1];
    let mut bytes = Vec::new();
    for piece in regex!(r"\\x[0-9a-fA-F]{1,2}|\\[0-7]{1,3}|\\.|[^\\]+").find_iter(inner) {
        let number = |digits, radix| u32::from_str_radix(digits, radix).unwrap_or(0) as u8;
        match piece.as_str().as_bytes() {
            [b'\\', b'x', _, ..] => bytes.push(number(&piece.as_str()[2..], 16)),
            [b'\\', b'0'..=b'7', ..] => bytes.push(number(&piece.as_str()[1..], 8)),
            [b'\\', letter] => {
                let control = b"abtnvfr".iter().position(|known| known == letter);
                bytes.push(control.map_or(*letter, |at| 7 + at as u8));
            }
            plain => bytes.extend(plain),
        }
    }
    bytes
}

/// The value of an integer, and its suffix in lower case.
pub fn integer_of(text: &str) -> Option<(u128, String)> {
    let form = regex!(r"^(?:0[xX]([0-9a-fA-F]+)|([0-9]+))([uUlL]*(?:i(?:8|16|32|64|128))?)$");
    let parts = form.captures(text)?;
    let value = match parts.get(1) {
        Some(digits) => u128::from_str_radix(digits.as_str(), 16),
        None if parts[2].starts_with('0') => u128::from_str_radix(&parts[2], 8),
        None => parts[2].parse(),
    };
    Some((value.ok()?, parts[3].to_ascii_lowercase()))
}

/// Real decompilations nest their expressions and types a few dozen deep.
const MOST_NESTING: usize = 150;

pub struct Cursor<'a> {
    source: &'a str,
    pub tokens: &'a [Token<'a>],
    pub at: usize,
    depth: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a str, tokens: &'a [Token<'a>]) -> Self {
        Self {
            source,
            tokens,
            at: 0,
            depth: 0,
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.at >= self.tokens.len()
    }

    /// Empty past the end.
    pub fn ahead(&self, by: usize) -> &'a str {
        self.tokens.get(self.at + by).map_or("", |token| token.text)
    }

    pub fn peek(&self) -> &'a str {
        self.ahead(0)
    }

    pub fn is_word(&self, by: usize) -> bool {
        self.tokens
            .get(self.at + by)
            .is_some_and(|token| token.kind == Kind::Word)
    }

    pub fn take(&mut self) -> Result<Token<'a>> {
        let token = *self
            .tokens
            .get(self.at)
            .ok_or_else(|| self.error("the code ends too early"))?;
        self.at += 1;
        Ok(token)
    }

    pub fn accept(&mut self, text: &str) -> bool {
        let is_next = self.peek() == text;
        self.at += usize::from(is_next);
        is_next
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.accept(text) {
            return Ok(());
        }
        Err(self.error(format!(
            "expected `{text}`, and found `{}`",
            text::clip(self.peek(), 40)
        )))
    }

    /// Steps over the bracket that comes next, and all up to its partner.
    pub fn skip_group(&mut self) -> Result<()> {
        let mut open = 0;
        loop {
            match self.take()?.text {
                "(" | "[" | "{" => open += 1,
                ")" | "]" | "}" => open -= 1,
                _ => {}
            }
            if open <= 0 {
                return Ok(());
            }
        }
    }

    pub fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MOST_NESTING {
            return Err(self.error(format!("it nests more than {MOST_NESTING} deep")));
        }
        Ok(())
    }

    pub fn ascend(&mut self) {
        self.depth -= 1;
    }

    /// The line of the last token that was taken, with its comment.
    pub fn line(&self) -> &'a str {
        let last = self
            .tokens
            .get(self.at.saturating_sub(1))
            .or(self.tokens.last());
        let at = last.map_or(0, |token| token.start);
        let start = self.source[..at]
            .rfind('\n')
            .map_or(0, |newline| newline + 1);
        self.source[start..].lines().next().unwrap_or_default()
    }

    pub fn error(&self, what: impl std::fmt::Display) -> Error {
        let line = text::clip(self.line().trim(), 120);
        Error::not_evaluable(Code::DoesNotCompile, format!("{what}, in `{line}`"))
    }
}
