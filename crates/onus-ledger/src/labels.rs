//! The fields of actions and inputs that the ledger knows, and the labels by which they are found.

use onus_core::entry::Leaf;
use onus_core::{Digest, IngressId, Result, json};
use serde::{Deserialize, Serialize};

use crate::rows::Row;

/// One value that an event has. The store keeps its digest beside the entry's index, until the entry is redacted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Label {
    Principal(String),
    Session(String),
    Tool(String),
    /// Of an input, or of the input that motivated an action.
    Origin(String),
    Trust(u8),
    Motive(IngressId),
}

impl Label {
    /// This is stored, so a variant's name is part of the format.
    pub(crate) fn digest(&self) -> Digest {
        json::digest(self)
    }
}

#[derive(Deserialize)]
struct Motive {
    ingress: IngressId,
    origin: String,
    trust: u8,
    excerpt_blob: Option<Digest>,
}

/// The rest of an event's body is the attribution job's own affair.
#[derive(Default, Deserialize)]
pub struct EventFields {
    /// The inputs of one scope are searched together for a motive.
    pub scope: Option<Digest>,
    principal: Option<String>,
    session: Option<String>,
    tool: Option<String>,
    origin: Option<String>,
    trust: Option<u8>,
    text_blob: Option<Digest>,
    motivating_input: Option<Motive>,
}

impl EventFields {
    /// `None` for another kind of entry, and for a redacted event.
    pub fn of_row(row: &Row, leaf: &Leaf) -> Result<Option<Self>> {
        if leaf.is_event() {
            row.read_body(leaf)
        } else {
            Ok(None)
        }
    }

    pub fn labels(&self) -> Vec<Label> {
        let mut labels = Vec::new();
        labels.extend(self.principal.clone().map(Label::Principal));
        labels.extend(self.session.clone().map(Label::Session));
        labels.extend(self.tool.clone().map(Label::Tool));
        labels.extend(self.origin.clone().map(Label::Origin));
        labels.extend(self.trust.map(Label::Trust));
        if let Some(Motive {
            ingress,
            origin,
            trust,
            ..
        }) = &self.motivating_input
        {
            labels.extend([
                Label::Motive(*ingress),
                Label::Origin(origin.clone()),
                Label::Trust(*trust),
            ]);
        }
        labels
    }

    pub fn label_digests(&self) -> Vec<Digest> {
        self.labels().iter().map(Label::digest).collect()
    }

    /// An input's text, or the excerpt of it in an action.
    pub fn blob(&self) -> Option<Digest> {
        self.text_blob.or(self
            .motivating_input
            .as_ref()
            .and_then(|motive| motive.excerpt_blob))
    }
}

/// The labels of a row as the store keeps them. A row that was tampered with has none, and `verify` names it.
pub fn stored_labels(row: &Row) -> Vec<Digest> {
    match row
        .read_leaf()
        .and_then(|leaf| EventFields::of_row(row, &leaf))
    {
        Ok(Some(fields)) => fields.label_digests(),
        Ok(None) | Err(_) => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_labels_digest_is_that_of_format_3() {
        assert_eq!(
            Label::Session("s".into()).digest(),
            Digest::of(br#"{"session":"s"}"#)
        );
        assert_eq!(Label::Trust(2).digest(), Digest::of(br#"{"trust":2}"#));
    }
}
