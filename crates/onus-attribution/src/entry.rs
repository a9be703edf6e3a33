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
    #[serde(flatten)]
    pub session: Session,
    /// With secrets replaced and long values cut.
    pub arguments: Value,
    /// Of the salt's text followed by the canonical arguments, secrets included.
    pub arguments_sha256: Digest,
    pub salt: String,
    pub motivating_input: Option<Motive>,
    #[serde(flatten)]
    pub trace: Trace,
    pub claims: Object,
}

/// The level of the signed-in user, and of an operator.
pub const USER_TRUST: u8 = 2;
pub const EXCERPT_BYTES: usize = 400;

onus_core::words! {
    /// Whose word it is that an entry belongs to a session.
    pub enum SessionFrom {
        Token = "token",
        /// One that may vouch for inputs or motives.
        Workload = "workload",
        Claim = "claim",
        /// It is the id of a connection to one server, which need not be a conversation.
        Connection = "connection",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Session {
    #[serde(rename = "session")]
    pub id: Option<String>,
    #[serde(
        rename = "session_from",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub from: Option<SessionFrom>,
}

impl Session {
    pub fn is_vouched(&self) -> bool {
        matches!(self.from, Some(SessionFrom::Token | SessionFrom::Workload))
    }

    /// Both are said to be conversations, and not the same one.
    pub fn is_other_than(&self, other: &Self) -> bool {
        let is_conversation = |session: &Self| {
            session
                .from
                .is_some_and(|from| from != SessionFrom::Connection)
        };
        is_conversation(self) && is_conversation(other) && self.id != other.id
    }
}

/// An input, named without any of its text, so that erasing it leaves nothing behind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cited {
    pub ingress: IngressId,
    pub origin: String,
    pub trust: u8,
}

/// Where one part of a call came from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Traced {
    pub argument: String,
    pub part: String,
    /// The most trusted inputs that hold it, newest first. Empty where none does.
    pub from: Vec<Cited>,
}

/// The inputs of less trust than the user's that the agent had read by then.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReadBefore {
    pub count: usize,
    pub newest: Vec<Cited>,
}

/// What the search of the session's inputs found. An entry of format 1 or 2 has only `also_in` and `may_be_in`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Trace {
    pub sources: Vec<Traced>,
    /// Where no motive is named, the likeliest inputs, in order.
    pub candidates: Vec<Cited>,
    /// Inputs that hold a part too, and are not named as the motive.
    pub also_in: Vec<IngressId>,
    /// Less trusted inputs that were not kept whole, and so may hold anything.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub may_be_in: Vec<IngressId>,
    pub read_before: ReadBefore,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub older_inputs_unread: bool,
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
    pub fn cited(&self) -> Cited {
        Cited {
            ingress: self.ingress,
            origin: self.source.origin.clone(),
            trust: self.source.trust,
        }
    }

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
    #[serde(flatten)]
    pub session: Session,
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
