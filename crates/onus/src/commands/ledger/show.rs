use crate::command::Command;
use onus_core::Digest;
use onus_core::entry::{Arrival, Leaf};
use onus_core::evidence::Evidence;
use onus_core::json::Value;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::io::IsTerminal;

use onus_core::document::Document;
use onus_core::json::json;
use onus_core::text::{clip, join};
use onus_core::{EvidenceId, Result};
use onus_ledger::{Entry, Found, Ledger};

use super::listing::{Listed, listed};
use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Show {
    /// Any unique start of an id, or of a blob's digest
    id: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Stored {
    Record {
        id: EvidenceId,
        arrival: Arrival,
        trusted: Option<String>,
        record: Box<Evidence>,
        entries: Vec<Listed>,
    },
    Unknown(Box<super::unknown::History>),
    Blob {
        blob_sha256: Digest,
        size: usize,
        hex: String,
    },
    /// An action or an input.
    Entry {
        id: String,
        arrival: Arrival,
        leaf: Box<Leaf>,
        body: Value,
    },
    Redacted {
        id: String,
        redacted: bool,
        entries: Vec<Listed>,
    },
}

impl Command for Show {
    type Value = Stored;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let ledger = context.ledger()?;
        match ledger.find(&self.id)? {
            Found::Blob(digest) if !context.json() && !std::io::stdout().is_terminal() => {
                Ok(Reply::bytes(ledger.blob(digest)?.unwrap_or_default()))
            }
            found => show(&ledger, found),
        }
    }
}

pub fn show(ledger: &Ledger, found: Found) -> Result<Reply<Stored>> {
    let mut document = Document::default();
    let held = match found {
        Found::Unknown(id) if ledger.current(id)?.is_some() => {
            return Ok(
                super::unknown::show(ledger, id)?.map(|history| Stored::Unknown(Box::new(history)))
            );
        }
        Found::Blob(digest) => {
            let bytes = ledger.blob(digest)?.unwrap_or_default();
            document.code(String::from_utf8_lossy(&bytes));
            return Ok(Reply::new(
                Stored::Blob {
                    blob_sha256: digest,
                    size: bytes.len(),
                    hex: hex::encode(&bytes),
                },
                document,
            ));
        }
        Found::Record(id) => ledger.record(id)?,
        Found::Action(_) | Found::Ingress(_)
            if let Entry {
                leaf,
                body: Some(body),
                ..
            } = ledger.find_entry(&found.to_string())? =>
        {
            document
                .fields([
                    ("Entry", format!("{} {found}", leaf.index)),
                    ("Arrival", format!("{} at {}", leaf.arrival, leaf.time)),
                ])
                .code(format!("{body:#}"));
            return Ok(Reply::new(
                Stored::Entry {
                    id: found.to_string(),
                    arrival: leaf.arrival,
                    leaf: Box::new(leaf),
                    body,
                },
                document,
            ));
        }
        _ => None,
    };
    let entries = ledger.entries_of(found)?;
    let Some(held) = held else {
        document.paragraph(format!("{found} was redacted"));
        return Ok(Reply::new(
            Stored::Redacted {
                id: found.to_string(),
                redacted: true,
                entries: listed(ledger, &entries, &mut document)?,
            },
            document,
        ));
    };
    let subject = held
        .subject
        .as_ref()
        .map(|subject| format!("{} {}", subject.name, subject.sha256()));
    document.fields([
        ("Evidence", held.evidence_id.to_string()),
        ("Arrival", held.standing()),
        ("Subject", subject.unwrap_or_default()),
        (
            "Operation",
            format!("{} by {}", held.operation, held.provider),
        ),
        (
            "Standing",
            format!("{}, {}", held.confidence, held.authority),
        ),
        (
            "Environment",
            join(
                held.environment.iter().map(|seen| {
                    format!(
                        "{} on {} {}, isolation {}",
                        seen.id, seen.platform, seen.architecture, seen.isolation
                    )
                }),
                "",
            ),
        ),
        (
            "Parameters",
            clip(&json!(held.parameters).to_string(), 2000),
        ),
        ("Result", clip(&held.normalized_result.to_string(), 2000)),
        (
            "Rests on",
            join(held.evidence_links.iter().map(EvidenceId::short), ", "),
        ),
    ]);
    document.list(held.limitations.iter().cloned());
    let value = Stored::Record {
        id: held.evidence_id,
        arrival: held.arrival,
        trusted: held.trusted,
        record: Box::new(held.record),
        entries: listed(ledger, &entries, &mut document)?,
    };
    Ok(Reply::new(value, document))
}
