//! What a command answers, and the one place that prints it.

use std::io::{self, Write};

use onus_core::document::Document;
use onus_core::json::{self, Value};
use onus_core::text::printable;
use onus_core::{Outcome, Result};
use serde::Serialize;

use crate::render;

enum Body {
    Answer {
        json: Value,
        document: Document,
    },
    /// The same with and without `--json`.
    Bytes(Vec<u8>),
}

pub struct Reply {
    body: Body,
    outcome: Outcome,
    /// Whole lines for stderr.
    notes: Vec<String>,
}

impl Reply {
    pub fn new(value: &impl Serialize, document: Document) -> Self {
        Self { body: Body::Answer { json: json::to_value(value), document }, outcome: Outcome::Held, notes: Vec::new() }
    }

    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self { body: Body::Bytes(bytes.into()), outcome: Outcome::Held, notes: Vec::new() }
    }

    #[must_use]
    pub fn outcome(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }

    #[must_use]
    pub fn warn(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(warnings.into_iter().map(|warning| format!("warning: {warning}")));
        self
    }

    #[must_use]
    pub fn note(mut self, note: String) -> Self {
        self.notes.push(note);
        self
    }

    /// Adds a key to the JSON.
    #[must_use]
    pub fn with(mut self, key: &str, value: Value) -> Self {
        if let Body::Answer { json, .. } = &mut self.body {
            json[key] = value;
        }
        self
    }

    pub fn into_document(self) -> (Outcome, Document) {
        match self.body {
            Body::Answer { document, .. } => (self.outcome, document),
            Body::Bytes(bytes) => (self.outcome, Document::saying(String::from_utf8_lossy(&bytes))),
        }
    }

    /// A reader that stops early, such as `head`, changes nothing about the outcome.
    pub fn print(self, as_json: bool) -> Result<Outcome> {
        self.notes.iter().for_each(|note| tell(note));
        let written = match self.body {
            Body::Bytes(bytes) => io::stdout().write_all(&bytes),
            Body::Answer { json, .. } if as_json => io::stdout().write_all(format!("{json:#}\n").as_bytes()),
            Body::Answer { document, .. } => anstream::stdout().write_all(render::terminal(&document).as_bytes()),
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
