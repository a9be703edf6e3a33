//! What a caller may ask to have recorded. Any other key that it sends is kept as a claim.

use onus_core::json::{Object, Value, json};
use onus_core::{ActionId, Digest, IngressId};
use serde::{Deserialize, Serialize};

use crate::abridge::{abridge, cut};
use crate::writer::Process;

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
    /// Narrows the search for a motive where there is no principal.
    pub session: Option<String>,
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
        Self { tool: cut(tool, 512).to_owned(), arguments: abridge(arguments), credentials, ..Self::default() }
    }

    /// Reads a valid request that has no claims, without the copies that `flatten` makes.
    pub fn without_claims(text: &str) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Flat {
            tool: String,
            #[serde(default)]
            arguments: Value,
            server: Option<String>,
            motivated_by: Option<IngressId>,
            idempotency_key: Option<String>,
            token: Option<String>,
            relayed: Option<Relayed>,
            session: Option<String>,
        }
        // A list would be read as the fields in their order.
        let Flat { tool, arguments, server, motivated_by, idempotency_key, token, relayed, session } =
            text.starts_with('{').then(|| serde_json::from_str(text).ok())??;
        let credentials = Credentials { token, relayed, session };
        Some(Self { tool, arguments, server, motivated_by, idempotency_key, credentials, claims: Object::new() })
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
        Self { action, tool: cut(tool, 512).to_owned(), arguments: abridge(arguments), linked: None }
    }

    /// Nobody knows what the agent put in, so its result is never taken for a motive.
    pub fn unknown(name: &str, maybe_sent: impl IntoIterator<Item = Value>) -> Self {
        let all = [json!({"abridged": null})].into_iter().chain(maybe_sent);
        Self::new(None, name, all.enumerate().map(|(number, sent)| (number.to_string(), sent)).collect())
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
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Recorded<Id> {
    pub id: Id,
    pub index: u64,
    /// Whether a writer established what the entry says. If not, all of it is a claim.
    pub attested: bool,
}

#[cfg(test)]
mod tests {
    use onus_core::json;

    use super::*;

    #[test]
    fn the_quick_reader_agrees_with_the_full_one_or_leaves_the_request_to_it() {
        let most = json!({
            "tool": "t", "arguments": {"a": [1, 2.5, null]}, "server": "v", "motivated_by": IngressId(Digest::of(b"")),
            "idempotency_key": "k", "token": "o", "relayed": {"svid": "s"}, "session": "e",
        });
        for text in [&most.to_string(), r#"{"tool": "t"}"#, r#"{"to\u006fl": "", "token": null}"#] {
            let full: ActionRequest = serde_json::from_str(text).unwrap();
            assert_eq!(json::to_value(&ActionRequest::without_claims(text)), json::to_value(&full));
        }
        for text in [
            r#"{"tool": "t", "principal": "p"}"#,
            r#"{"tool": "t", "token": "a", "token": "b"}"#,
            r#"{"token": "a"}"#,
            r#"["t", null, null, null, null, null, null, null]"#,
        ] {
            assert!(ActionRequest::without_claims(text).is_none(), "{text}");
        }
    }
}
