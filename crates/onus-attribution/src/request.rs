//! What a caller may ask to have recorded. Any other key that it sends is kept as a claim.

use onus_core::json::{self, Object, Value, json};
use onus_core::{ActionId, Digest, Error, IngressId, Result};
use serde::{Deserialize, Serialize};

use crate::abridge::{abridge, cut};
use crate::entry::{Session, SessionFrom};
use crate::process::Process;

/// Of an input, this much is kept and searched.
pub const MOST_TEXT_BYTES: usize = 1 << 20;

/// The agent behind a proxy, as the proxy met it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Relayed {
    pub svid: Option<String>,
    pub process: Option<Process>,
}

/// Whose request it is.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Credentials {
    /// The delegated token.
    pub token: Option<String>,
    pub relayed: Option<Relayed>,
    /// The conversation. A token's `sid` takes its place.
    pub session: Option<String>,
    /// `session` is only the id of a connection to one server.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub session_is_connection: bool,
}

impl Credentials {
    /// `sid` is that of the verified token, and `may_vouch` says whether the caller's own word counts.
    pub(crate) fn session(&self, sid: Option<&str>, may_vouch: bool) -> Session {
        let (id, from) = match (sid, self.session.as_deref()) {
            (Some(sid), _) => (sid, SessionFrom::Token),
            (None, None) => return Session::default(),
            (None, Some(id)) if self.session_is_connection => (id, SessionFrom::Connection),
            // A proxy only passes on what the agent behind it said.
            (None, Some(id)) if may_vouch && self.relayed.is_none() => (id, SessionFrom::Workload),
            (None, Some(id)) => (id, SessionFrom::Claim),
        };
        Session {
            id: Some(id.to_owned()),
            from: Some(from),
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ActionRequest {
    pub tool: String,
    #[serde(default)]
    pub arguments: Value,
    pub server: Option<String>,
    pub motivated_by: Option<IngressId>,
    pub idempotency_key: Option<String>,
    #[serde(flatten)]
    pub credentials: Credentials,
    #[serde(flatten)]
    pub claims: Object,
}

impl ActionRequest {
    pub fn new(tool: &str, arguments: Value, credentials: Credentials) -> Self {
        Self {
            tool: cut(tool, 512).to_owned(),
            arguments: abridge(arguments),
            credentials,
            ..Self::default()
        }
    }

    /// What must be the same in a retry. It may bring a renewed token, so of that only the principal counts.
    pub(crate) fn asked(&self, principal: Option<&str>) -> Vec<u8> {
        json::canonical(&(principal, &self.tool, &self.arguments))
    }
}

/// The call that an input answers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    pub action: Option<ActionId>,
    pub tool: String,
    /// Their secrets are taken out of the result too.
    pub arguments: Value,
    /// The one URI that the result names, where not all its text is from there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub linked: Option<String>,
}

impl Call {
    pub fn new(action: Option<ActionId>, tool: &str, arguments: Value) -> Self {
        Self {
            action,
            tool: cut(tool, 512).to_owned(),
            arguments: abridge(arguments),
            linked: None,
        }
    }

    /// Nobody knows what the agent put in, so its result is never taken for a motive.
    pub fn unknown(name: &str, maybe_sent: impl IntoIterator<Item = Value>) -> Self {
        let all = [json!({"abridged": null})].into_iter().chain(maybe_sent);
        Self::new(
            None,
            name,
            all.enumerate()
                .map(|(number, sent)| (number.to_string(), sent))
                .collect(),
        )
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct IngressRequest {
    pub text: String,
    pub origin: String,
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// Of the whole input, where `text` is not all of it.
    pub sha256: Option<Digest>,
    pub trust: Option<u8>,
    /// Whose agent gets the input, where there is no token.
    pub principal: Option<String>,
    pub answers: Option<Call>,
    /// The model got more than `text`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    #[serde(default)]
    pub failed: bool,
    pub idempotency_key: Option<String>,
    #[serde(flatten)]
    pub credentials: Credentials,
    #[serde(flatten)]
    pub claims: Object,
}

impl IngressRequest {
    pub fn new(text: &str, origin: &str, credentials: Credentials) -> Self {
        let sha256 = Some(Digest::of(text.as_bytes()));
        Self {
            text: cut(text, MOST_TEXT_BYTES).to_owned(),
            sha256,
            origin: origin.to_owned(),
            credentials,
            ..Self::default()
        }
    }

    /// See [`ActionRequest::asked`].
    pub(crate) fn asked(&self, principal: Option<&str>) -> Vec<u8> {
        json::canonical(&(principal, &self.origin, &self.text))
    }
}

pub(crate) fn check_idempotency_key(key: &str) -> Result<()> {
    const MOST_BYTES: usize = 200;
    if key.is_empty() || key.len() > MOST_BYTES || key.contains(char::is_control) {
        return Err(Error::usage(format!(
            "an idempotency key is 1 to {MOST_BYTES} bytes of text"
        )));
    }
    Ok(())
}

#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Recorded<Id> {
    pub id: Id,
    pub index: u64,
    /// Whether a writer established what the entry says. If not, all of it is a claim.
    pub attested: bool,
}
