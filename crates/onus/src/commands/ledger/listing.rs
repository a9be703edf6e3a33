//! Entries of the log as the rows of a table, and as JSON.

use onus_attribution::timeline::{self, Row};
use onus_core::document::Document;
use onus_core::entry::{Kind, Leaf};
use onus_core::json::Value;
use onus_core::text::clip;
use onus_core::{Digest, Result};
use onus_ledger::{Entry, Found, Ledger};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
pub struct Listed {
    #[serde(flatten)]
    pub leaf: Leaf,
    pub id: String,
    operation: String,
    target: Option<Digest>,
    redacted: bool,
    #[serde(flatten)]
    pub event: Option<Row>,
    #[serde(skip)]
    pub summary: String,
}

fn id_of(entry: &Entry) -> String {
    let erased = || entry.body.as_ref()?["erased"].as_str().map(str::to_owned);
    Found::of(&entry.leaf, entry.key)
        .map(|id| id.to_string())
        .or_else(erased)
        .unwrap_or_else(|| entry.key.to_string())
}

fn summary(entry: &Entry) -> String {
    let Some(body) = &entry.body else {
        return "(redacted)".to_owned();
    };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let line = match entry.leaf.kind.parse() {
        Ok(Kind::Evidence) => format!("{} {}", entry.topic, text(&body["subject"]["name"])),
        Ok(Kind::Unknown) => format!(
            "revision {}, {}: {}",
            body["revision"],
            text(&body["status"]),
            text(&body["question"])
        ),
        Ok(Kind::Redaction) => format!("erased: {}", text(&body["why"])),
        _ => entry.leaf.kind.clone(),
    };
    clip(line.trim(), 70)
}

impl Listed {
    pub fn all(ledger: &Ledger, entries: &[Entry]) -> Result<Vec<Self>> {
        let mut rows = timeline::rows(ledger, entries)?;
        let list = |entry: &Entry| {
            let event = rows.remove(&entry.leaf.index);
            Self {
                leaf: entry.leaf.clone(),
                id: id_of(entry),
                operation: entry.topic.clone(),
                target: entry.subject,
                redacted: entry.body.is_none(),
                summary: event
                    .as_ref()
                    .map_or_else(|| summary(entry), Row::to_string),
                event,
            }
        };
        Ok(entries.iter().map(list).collect())
    }

    pub fn cells(&self) -> [String; 5] {
        [
            self.leaf.index.to_string(),
            format!("{:.0}", self.leaf.time),
            self.leaf.arrival.to_string(),
            self.id[..self.id.len().saturating_sub(52)].to_owned(),
            self.summary.clone(),
        ]
    }
}

pub fn listed(ledger: &Ledger, entries: &[Entry], document: &mut Document) -> Result<Vec<Listed>> {
    let listed = Listed::all(ledger, entries)?;
    document.table(
        ["index", "time", "arrival", "id", "what"],
        listed.iter().map(Listed::cells),
    );
    Ok(listed)
}
