//! What the log says about a record: when, how and through whom it arrived.

use std::ops::Deref;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::evidence::Evidence;
use crate::json::Value;

words! {
    /// From weakest to strongest.
    pub enum Arrival { Imported = "imported", Asserted = "asserted", Witnessed = "witnessed" }
}

words! {
    pub enum Kind { Evidence = "evidence", Unknown = "unknown", Redaction = "redaction", Action = "action", Ingress = "ingress" }
}

/// Who submitted an entry. Every key is optional, and keys of later releases are kept.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Actor {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(flatten)]
    pub more: serde_json::Map<String, Value>,
}

/// A leaf of the Merkle tree. It is written once, and its stored bytes are what counts from then on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Leaf {
    pub v: u64,
    pub index: u64,
    #[serde(serialize_with = "in_milliseconds")]
    #[schemars(with = "String")]
    pub time: Timestamp,
    pub arrival: Arrival,
    pub actor: Actor,
    /// Text, because a kind from a later release must still verify.
    pub kind: String,
    pub body_sha256: Digest,
}

impl Leaf {
    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind.as_str()
    }

    /// An action or an input.
    pub fn is_event(&self) -> bool {
        self.is(Kind::Action) || self.is(Kind::Ingress)
    }
}

fn in_milliseconds<S: serde::Serializer>(time: &Timestamp, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{time:.3}"))
}

/// A record as the ledger holds it.
#[derive(Debug, Clone, PartialEq)]
pub struct Held {
    pub record: Evidence,
    /// The strongest way in which it arrived.
    pub arrival: Arrival,
    /// The actor whose word the user's configuration takes for it, where it was not witnessed.
    pub trusted: Option<String>,
    /// It first came in a bundle, so its place in this log says nothing about when it was made.
    pub came_in_bundle: bool,
    /// The index and time of its latest entry.
    pub index: u64,
    pub time: Timestamp,
}

impl Held {
    /// Whether a verdict may rest on this record.
    pub fn counts(&self) -> bool {
        self.arrival == Arrival::Witnessed || self.trusted.is_some()
    }

    pub fn standing(&self) -> String {
        match &self.trusted {
            Some(actor) => format!("{}, trusted from {actor}", self.arrival),
            None => self.arrival.to_string(),
        }
    }
}

impl Deref for Held {
    type Target = Evidence;

    fn deref(&self) -> &Evidence {
        &self.record
    }
}
