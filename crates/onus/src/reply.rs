//! What a command answers, and the one place that prints it.

use std::io::{self, Write};

use onus_core::document::Document;
use onus_core::text::printable;
use onus_core::{Outcome, Result, json};
use onus_report::render;
use serde::Serialize;

/// What a person is shown.
pub enum Shown {
    Document(Document),
    Bytes(Vec<u8>),
}

pub struct Reply<Value = ()> {
    /// `None` where the answer is bytes, with and without `--json`.
    pub value: Option<Value>,
    pub shown: Shown,
    pub outcome: Outcome,
    /// Whole lines for stderr.
    pub notes: Vec<String>,
}

impl<Value> Reply<Value> {
    pub fn new(value: Value, document: Document) -> Self {
        Self {
            value: Some(value),
            shown: Shown::Document(document),
            outcome: Outcome::Held,
            notes: Vec::new(),
        }
    }

    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            value: None,
            shown: Shown::Bytes(bytes.into()),
            outcome: Outcome::Held,
            notes: Vec::new(),
        }
    }

    /// Bytes in a format of their own, and a value for `--json`.
    pub fn formatted(value: Value, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            value: Some(value),
            ..Self::bytes(bytes)
        }
    }

    pub fn map<Other>(self, change: impl FnOnce(Value) -> Other) -> Reply<Other> {
        Reply {
            value: self.value.map(change),
            shown: self.shown,
            outcome: self.outcome,
            notes: self.notes,
        }
    }

    #[must_use]
    pub fn outcome(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }

    #[must_use]
    pub fn warn(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(
            warnings
                .into_iter()
                .map(|warning| format!("warning: {warning}")),
        );
        self
    }

    #[must_use]
    pub fn note(mut self, note: String) -> Self {
        self.notes.push(note);
        self
    }

    pub fn into_document(self) -> Document {
        match self.shown {
            Shown::Document(document) => document,
            Shown::Bytes(bytes) => Document::saying(String::from_utf8_lossy(&bytes)),
        }
    }
}

impl<Value: Serialize> Reply<Value> {
    /// A reader that stops early, such as `head`, changes nothing about the outcome.
    pub fn print(self, as_json: bool) -> Result<Outcome> {
        self.notes.iter().for_each(|note| tell(note));
        let written = match (self.value, self.shown) {
            (Some(value), _) if as_json => {
                io::stdout().write_all(format!("{:#}\n", json::to_value(&value)).as_bytes())
            }
            (_, Shown::Bytes(bytes)) => io::stdout().write_all(&bytes),
            (_, Shown::Document(document)) => {
                anstream::stdout().write_all(render::terminal(&document).as_bytes())
            }
        };
        match written.and_then(|()| io::stdout().flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(self.outcome),
        }
    }
}

/// A line on stderr.
pub fn tell(line: &str) {
    let _ = io::stderr().write_all(format!("{}\n", printable(line)).as_bytes());
}
