//! The stored bodies of an action and of an ingress.

use onus_core::json::{self, Object, Value};
use onus_core::{ActionId, Digest, IngressId, Result};
use onus_ledger::Ledger;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the writer established about who acts. Whatever it could not is absent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attribution {
    pub principal: Option<String>,
    /// The token was a client's own, and names no human.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub principal_is_machine: bool,
    pub issuer: Option<String>,
    /// The principal, then each actor up to the current one.
    pub chain: Option<Vec<String>>,
    pub workload: Option<String>,
    pub instance: Option<String>,
    /// How the workload is known.
    pub attested_by: Option<String>,
    pub executable_sha256: Option<Digest>,
    /// The proxy that passed the request on.
    pub relayed_by: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Action {
    #[serde(flatten)]
    pub who: Attribution,
    pub tool: String,
    pub server: Option<String>,
    pub session: Option<String>,
    /// With secrets replaced and long values cut.
    pub arguments: Value,
    /// Of the salt's text followed by the canonical arguments, secrets included.
    pub arguments_sha256: Digest,
    pub salt: String,
    pub motivating_input: Option<Motive>,
    /// Inputs that hold the arguments too, and are not named as the motive.
    pub also_in: Vec<IngressId>,
    /// Inputs that leave the motive in doubt: they may hold them in another spelling, or in a part that was not kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub may_be_in: Vec<IngressId>,
    pub claims: Object,
}

onus_core::words! {
    /// How an action is known to follow from an input.
    pub enum Link { Declared = "declared", Derived = "derived" }
}

/// What is said of an input, in its own entry and in each action that it motivates.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    #[serde(rename = "ref")]
    pub reference: String,
    pub sha256: Digest,
    pub excerpt: String,
    pub origin: String,
    pub trust: u8,
    /// The trusted identity that recorded it. Without one it is a claim.
    pub vouched_by: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Motive {
    pub ingress: IngressId,
    #[serde(flatten)]
    pub source: Source,
    pub link: Link,
    /// The values of the arguments that the input holds.
    pub matched: Vec<String>,
    /// The [`Excerpt`]. An entry of format 1 or 2 has none, and holds the text itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt_blob: Option<Digest>,
}

/// The part of an input around what an action took from it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Excerpt {
    pub excerpt: String,
    /// Keeps the digest from giving away a short text once that is erased.
    pub salt: String,
}

impl Motive {
    /// Fills in the excerpt, unless it was erased.
    pub fn read_excerpt(&mut self, ledger: &Ledger) -> Result<()> {
        if let Some(digest) = self.excerpt_blob
            && let Some(blob) = ledger.blob(digest)?
        {
            self.source.excerpt = json::parse::<Excerpt>(&blob)?.excerpt;
        }
        Ok(())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ingress {
    #[serde(flatten)]
    pub source: Source,
    pub principal: Option<String>,
    pub session: Option<String>,
    /// The key under which later actions find it.
    pub scope: Digest,
    /// The text without its secrets, where it is longer than the excerpt.
    pub text_blob: Option<Digest>,
    pub result_of: Option<ActionId>,
    /// The telling texts of the call that it answers. Finding one of them here shows nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub echoes: Vec<String>,
    /// The model got more than was kept: the rest of a long text, a picture, or what looked like a secret.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    pub failed: bool,
    pub salt: String,
    pub claims: Object,
}
