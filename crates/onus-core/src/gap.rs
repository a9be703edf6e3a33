//! What a reader passed over.
//!
//! Invariant: what was read is handed out only together with what was not. A [`Reading`] gives up its value either to a
//! caller that takes its gaps too, or on condition that it has none. So "there is no such thing" and "all is well" cannot
//! be said by forgetting to ask.

use std::fmt;

use crate::{Code, Error, Result, text};

/// A part of some input that may bear on the answer, and was not read.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gap {
    pub file: String,
    /// `None` where the gap is the whole file, or the file has no lines.
    pub line: Option<u32>,
    pub why: String,
    /// What the user can do to close it.
    pub cure: String,
}

impl Gap {
    pub fn new(file: impl fmt::Display, why: impl Into<String>, cure: impl Into<String>) -> Self {
        Self {
            file: file.to_string(),
            line: None,
            why: why.into(),
            cure: cure.into(),
        }
    }

    #[must_use]
    pub fn at_line(self, line: u32) -> Self {
        Self {
            line: Some(line),
            ..self
        }
    }

    /// A file whose reader gave up. An error that names the file already does not name it twice.
    pub fn of_error(file: impl fmt::Display, error: Error) -> Self {
        let file = file.to_string();
        let cure = error
            .hint
            .unwrap_or_else(|| "mend the file, or have its tool write it again".to_owned());
        let Some(rest) = error.message.strip_prefix(&format!("{file}:")) else {
            return Self::new(file, error.message, cure);
        };
        match rest.split_once(": ") {
            Some((line, why)) if let Ok(line) = line.parse() => {
                Self::new(file, why, cure).at_line(line)
            }
            _ => Self::new(file, rest.trim_start(), cure),
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.why),
            None => write!(f, "{}: {}", self.file, self.why),
        }
    }
}

/// What was read, beside what was passed over.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Reading<T> {
    read: T,
    gaps: Vec<Gap>,
}

impl<T> Reading<T> {
    pub fn new(read: T, gaps: Vec<Gap>) -> Self {
        Self { read, gaps }
    }

    pub fn whole(read: T) -> Self {
        Self::new(read, Vec::new())
    }

    /// The value, for a caller that answers for the gaps from here on.
    pub fn report_to(self, gaps: &mut Vec<Gap>) -> T {
        gaps.extend(self.gaps);
        self.read
    }

    /// The same for a reading that is used more than once.
    pub fn lend_to(&self, gaps: &mut Vec<Gap>) -> &T {
        gaps.extend(self.gaps.iter().cloned());
        &self.read
    }

    /// The value, if nothing was passed over. `question` says what cannot be told otherwise.
    pub fn or_not_evaluable(self, question: impl fmt::Display) -> Result<T> {
        let Some(first) = self.gaps.first() else {
            return Ok(self.read);
        };
        let message = format!("{question}: {}", text::first_few(&self.gaps, 3));
        Err(Error::not_evaluable(Code::NotRead, message).hint(first.cure.clone()))
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Reading<U> {
        Reading {
            read: change(self.read),
            gaps: self.gaps,
        }
    }
}

impl<T> Reading<Option<T>> {
    /// The result of a search. What was found stands whatever else was passed over, but absence needs the whole input.
    pub fn found_or_absent(self, question: impl fmt::Display) -> Result<Option<T>> {
        if self.read.is_some() {
            Ok(self.read)
        } else {
            self.or_not_evaluable(question)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absence_needs_the_whole_input() {
        let gaps = || vec![Gap::new("a.dwo", "it is missing", "build again").at_line(3)];
        assert_eq!(
            Reading::new(Some(1), gaps()).found_or_absent("is it there"),
            Ok(Some(1))
        );
        assert_eq!(
            Reading::whole(None::<u8>).found_or_absent("is it there"),
            Ok(None)
        );
        let error = Reading::new(None::<u8>, gaps())
            .found_or_absent("is it there")
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "is it there: a.dwo:3: it is missing (build again)"
        );
    }

    #[test]
    fn an_error_names_its_file_once() {
        for (message, shown) in [
            ("a:7: bad", "a:7: bad"),
            ("a: bad: x", "a: bad: x"),
            ("bad", "a: bad"),
        ] {
            assert_eq!(
                Gap::of_error("a", Error::unreadable(message)).to_string(),
                shown
            );
        }
    }
}
