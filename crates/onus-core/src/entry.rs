//! What the log says about a record: when, how and through whom it arrived.

use std::ops::Deref;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::evidence::Evidence;
use crate::json::{self, Value};

words! {
    /// From weakest to strongest.
    pub enum Arrival { Imported = "imported", Asserted = "asserted", Witnessed = "witnessed" }
}

words! {
    pub enum Kind { Evidence = "evidence", Unknown = "unknown", Redaction = "redaction", Action = "action", Ingress = "ingress" }
}

/// Who submitted an entry. Every key is optional, and keys of later releases are kept.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Actor {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(flatten)]
    pub more: serde_json::Map<String, Value>,
}

/// A leaf of the Merkle tree, as read back. Its stored bytes are never serialised again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Leaf {
    pub v: u64,
    pub index: u64,
    pub time: Timestamp,
    pub arrival: Arrival,
    pub actor: Actor,
    /// Text, because a kind from a later release must still verify.
    pub kind: String,
    pub body_sha256: Digest,
}

/// An actor as it stands in a leaf.
#[derive(Clone)]
pub struct CanonicalActor(Arc<[u8]>);

impl From<Actor> for CanonicalActor {
    fn from(actor: Actor) -> Self {
        Self(json::canonical(&actor).into())
    }
}

/// For the leaves of one commit, which share their time.
pub struct LeafWriter {
    time: String,
}

impl LeafWriter {
    pub fn new(time: Timestamp) -> Self {
        Self { time: format!("{time:.3}") }
    }

    pub fn write(
        &self,
        out: &mut Vec<u8>,
        index: u64,
        actor: &CanonicalActor,
        arrival: Arrival,
        kind: Kind,
        body: Digest,
    ) {
        let mut digits = itoa::Buffer::new();
        let parts: [&[u8]; 13] = [
            b"{\"actor\":",
            &actor.0,
            b",\"arrival\":\"",
            arrival.as_str().as_bytes(),
            b"\",\"body_sha256\":\"",
            &body.hex(),
            b"\",\"index\":",
            digits.format(index).as_bytes(),
            b",\"kind\":\"",
            kind.as_str().as_bytes(),
            b"\",\"time\":\"",
            self.time.as_bytes(),
            b"\",\"v\":1}",
        ];
        parts.iter().for_each(|part| out.extend_from_slice(part));
    }
}

/// A record as the ledger holds it.
#[derive(Debug, Clone, PartialEq)]
pub struct Held {
    pub record: Evidence,
    /// The strongest way in which it arrived.
    pub arrival: Arrival,
    /// The actor whose word the user's configuration takes for it, where it was not witnessed.
    pub trusted: Option<String>,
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
