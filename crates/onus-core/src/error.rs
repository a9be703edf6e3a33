//! One error type, so that every command exits by the same rules.

use crate::Code;
use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// Wrong usage, or a request that a rule refuses.
    Refused,
    /// The input could not be read, or this machine cannot do the work.
    NotEvaluable,
    /// The stored log disagrees with itself.
    Altered,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    pub code: Code,
    pub message: String,
    pub hint: Option<String>,
    pub excerpt: Option<Box<Excerpt>>,
}

/// The line of a file that an error points into.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Excerpt {
    pub number: usize,
    pub text: String,
    /// The bytes of `text` that are at fault.
    pub fault: std::ops::Range<usize>,
}

impl Error {
    fn new(kind: ErrorKind, code: Code, message: impl Into<String>) -> Self {
        Self {
            kind,
            code,
            message: message.into(),
            hint: None,
            excerpt: None,
        }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::refused(Code::Usage, message)
    }

    pub fn refused(code: Code, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, code, message)
    }

    pub fn not_evaluable(code: Code, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotEvaluable, code, message)
    }

    pub fn unreadable(message: impl Into<String>) -> Self {
        Self::not_evaluable(Code::Unreadable, message)
    }

    pub fn altered(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Altered, Code::LogAltered, message)
            .hint("run `onus verify` to see every fault")
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Names the place, outermost last: `error.at("record 3").at("bundle.json")`.
    #[must_use]
    pub fn pointing_at(mut self, source: &str, span: std::ops::Range<usize>) -> Self {
        let start = source.floor_char_boundary(span.start);
        let line_start = source[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = source[line_start..].lines().next().unwrap_or_default();
        let shown_width = |end: usize| {
            crate::text::printable(
                &line[..line.floor_char_boundary(end.saturating_sub(line_start))],
            )
            .len()
        };
        let text = crate::text::printable(line).into_owned();
        self.excerpt = Some(Box::new(Excerpt {
            number: crate::text::line_of(source, start),
            text,
            fault: shown_width(start)..shown_width(span.end),
        }));
        self
    }

    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint
            .as_ref()
            .map_or(Ok(()), |hint| write!(f, " ({hint})"))
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let code = if error.kind() == std::io::ErrorKind::BrokenPipe {
            Code::ClosedPipe
        } else {
            Code::Io
        };
        Self::not_evaluable(code, error.to_string())
    }
}
