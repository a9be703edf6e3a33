//! The two kinds of token. Each has its own keys, so neither passes as the other.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use base64::prelude::*;
use jsonwebtoken::Validation;
use jsonwebtoken::dangerous::insecure_decode_claims;
use onus_core::json::{Object, Value};
use onus_core::{Code, Digest, Error, Result};
use p521::ecdsa::signature::Verifier as _;
use serde::Deserialize;

use super::config::Config;
use super::jwks::{Algorithm, KeySet, PublicKey};
use super::spiffe::SpiffeId;
use crate::serving::lock;

const MOST_TOKEN_BYTES: usize = 16 << 10;
const MOST_ACTORS: usize = 16;
const MOST_REMEMBERED: usize = 10_000;

fn bad(why: &str) -> Error {
    Error::refused(Code::BadToken, format!("the token is refused: {why}"))
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    typ: Option<String>,
    #[serde(flatten)]
    more: Object,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Audience {
    One(String),
    Several(Vec<String>),
}

/// RFC 8693, section 4.1.
#[derive(Deserialize)]
struct Actor {
    sub: Option<String>,
    act: Option<Box<Actor>>,
}

#[derive(Deserialize)]
struct Claims {
    iss: Option<String>,
    sub: Option<String>,
    aud: Option<Audience>,
    exp: Option<f64>,
    nbf: Option<f64>,
    act: Option<Actor>,
    #[serde(flatten)]
    more: Object,
}

fn subject(sub: Option<&String>) -> Result<String> {
    match sub {
        Some(subject) if !subject.trim().is_empty() => Ok(subject.clone()),
        _ => Err(bad("it, or one of its actors, has no subject")),
    }
}

impl Claims {
    fn is_for(&self, audience: &str) -> bool {
        match &self.aud {
            Some(Audience::One(one)) => one == audience,
            Some(Audience::Several(several)) => several.iter().any(|one| one == audience),
            None => false,
        }
    }

    /// Whether a client got the token for itself, with no human behind it. Each issuer shows that in its own way.
    fn is_for_machine(&self, subject: &str) -> bool {
        let text = |name: &str| {
            self.more
                .get(name)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        // RFC 9068, section 2.2, and Okta make the client its own subject.
        let is_own_subject = ["client_id", "azp", "cid", "appid"]
            .iter()
            .any(|client| text(client) == subject);
        let by_grant = ["gty", "grant_type"]
            .iter()
            .any(|name| text(name).replace('-', "_") == "client_credentials");
        // Entra gives a user another subject for each application, and an application its object id.
        let by_entra = ["app", "device"].contains(&text("idtyp"))
            || (text("oid") == subject && !self.more.contains_key("scp"));
        let by_name = subject.ends_with("@clients")
            || subject.starts_with("system:serviceaccount:")
            || text("preferred_username").starts_with("service-account-")
            || text("email").ends_with(".gserviceaccount.com");
        is_own_subject || by_grant || by_entra || by_name
    }
}

/// A token as it reads before it is verified. Its claims say whose keys are to verify it.
struct Token<'a> {
    text: &'a str,
    header: Header,
    claims: Claims,
}

impl<'a> Token<'a> {
    fn read(text: &'a str) -> Result<Self> {
        let malformed = || bad("it is not a signed JWT in compact form");
        if text.len() > MOST_TOKEN_BYTES {
            return Err(malformed());
        }
        let header = BASE64_URL_SAFE_NO_PAD
            .decode(text.split('.').next().unwrap_or_default())
            .map_err(|_| malformed())?;
        Ok(Self {
            text,
            header: serde_json::from_slice(&header).map_err(|_| malformed())?,
            claims: insecure_decode_claims(text).map_err(|_| malformed())?,
        })
    }

    fn is_signed_with(&self, key: &PublicKey) -> bool {
        match key {
            PublicKey::Usual(key) => {
                let Ok(algorithm) = self.header.alg.parse() else {
                    return false;
                };
                let mut validation = Validation::new(algorithm);
                // Audience and lifetime are checked for both kinds of key, and for a remembered token too.
                validation.required_spec_claims.clear();
                (validation.validate_exp, validation.validate_aud) = (false, false);
                jsonwebtoken::decode::<serde::de::IgnoredAny>(self.text, key, &validation).is_ok()
            }
            PublicKey::P521(key) => {
                let Some((signed, signature)) = self.text.rsplit_once('.') else {
                    return false;
                };
                let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap_or_default();
                p521::ecdsa::Signature::from_slice(&signature)
                    .is_ok_and(|signature| key.verify(signed.as_bytes(), &signature).is_ok())
            }
        }
    }

    /// Returns the version of the keys that verified it.
    fn verify_signature(&self, authority: &Authority) -> Result<Digest> {
        let allowed = authority
            .algorithms
            .iter()
            .find(|allowed| allowed.as_str() == self.header.alg);
        let algorithm = *allowed.ok_or_else(|| bad("its algorithm is not allowed"))?;
        if self.header.more.contains_key("crit") {
            return Err(bad("it has a critical header"));
        }
        for is_lacking in [false, true] {
            let set = authority.keys.keys(is_lacking);
            for key in &set.keys {
                // SPIRE's Workload API gives a bundle of only the keys for JWTs, and says of none what it is for.
                let fits = key
                    .purpose
                    .as_deref()
                    .is_none_or(|purpose| purpose == authority.purpose)
                    && key
                        .trust_domain
                        .as_ref()
                        .is_none_or(|domain| *domain == authority.name)
                    && (self.header.kid.is_none() || key.kid == self.header.kid);
                if fits
                    && key
                        .for_algorithm(algorithm)
                        .is_some_and(|key| self.is_signed_with(&key))
                {
                    return Ok(set.version);
                }
            }
        }
        Err(bad("no key of its issuer verifies its signature"))
    }
}

/// For a ledger with no writer, which keeps it as a claim.
pub fn unverified_subject(token: &str) -> Option<String> {
    subject(Token::read(token).ok()?.claims.sub.as_ref()).ok()
}

pub struct Delegation {
    pub issuer: String,
    pub principal: String,
    pub is_machine: bool,
    /// The claim `sid`.
    pub session: Option<String>,
    /// From the earliest to the current one.
    pub actors: Vec<String>,
}

pub struct Svid {
    pub id: SpiffeId,
    /// An agent hands one SVID to every process of a workload, unless it gives each an id of its own.
    pub instance: Option<String>,
}

struct Authority {
    name: String,
    keys: KeySet,
    algorithms: Vec<Algorithm>,
    purpose: &'static str,
}

struct Verified<T> {
    value: Arc<T>,
    authority: usize,
    keys: Digest,
    not_before: f64,
    expiry: f64,
}

/// Tokens of one kind. A signature is checked once, for as long as its key set stays the same.
pub struct Verifier<T> {
    authorities: Vec<Authority>,
    audience: String,
    remembered: Mutex<HashMap<Digest, Arc<Verified<T>>>>,
}

impl<T> Verifier<T> {
    fn new(config: &Config, authorities: Vec<Authority>) -> Self {
        Self {
            authorities,
            audience: config.audience.clone(),
            remembered: Mutex::default(),
        }
    }

    /// `read` gives the name of the token's authority, and what the token says.
    fn verify(
        &self,
        text: &str,
        read: impl FnOnce(&Token<'_>) -> Result<(String, T)>,
    ) -> Result<Arc<T>> {
        let digest = Digest::of(text.as_bytes());
        let known = lock(&self.remembered).get(&digest).cloned();
        let verified = match known {
            Some(known)
                if self.authorities[known.authority].keys.keys(false).version == known.keys =>
            {
                known
            }
            _ => {
                let verified = Arc::new(self.verify_anew(&Token::read(text)?, read)?);
                let mut remembered = lock(&self.remembered);
                if remembered.len() >= MOST_REMEMBERED {
                    remembered.clear();
                }
                remembered.insert(digest, Arc::clone(&verified));
                verified
            }
        };
        match jiff::Timestamp::now().as_millisecond() as f64 / 1000.0 {
            now if now >= verified.expiry => Err(bad("it has expired")),
            now if now < verified.not_before => Err(bad("it is not valid yet")),
            _ => Ok(Arc::clone(&verified.value)),
        }
    }

    fn verify_anew(
        &self,
        token: &Token<'_>,
        read: impl FnOnce(&Token<'_>) -> Result<(String, T)>,
    ) -> Result<Verified<T>> {
        let (name, value) = read(token)?;
        let authority = self.authorities.iter().position(|known| known.name == name);
        let authority = authority.ok_or_else(|| bad("its issuer is not known here"))?;
        let keys = token.verify_signature(&self.authorities[authority])?;
        if !token.claims.is_for(&self.audience) {
            return Err(bad(&format!("its audience is not `{}`", self.audience)));
        }
        let expiry = token
            .claims
            .exp
            .ok_or_else(|| bad("it has no valid expiry"))?;
        Ok(Verified {
            value: Arc::new(value),
            authority,
            keys,
            not_before: token.claims.nbf.unwrap_or_default(),
            expiry,
        })
    }
}

impl Verifier<Delegation> {
    pub fn of_issuers(config: &Config) -> Result<Self> {
        let mut authorities = Vec::new();
        for issuer in &config.issuers {
            authorities.push(Authority {
                name: issuer.name.clone(),
                keys: KeySet::open(&issuer.keys)?,
                algorithms: issuer.algorithms.clone(),
                purpose: "sig",
            });
        }
        Ok(Self::new(config, authorities))
    }

    pub fn delegation(&self, text: &str) -> Result<Arc<Delegation>> {
        self.verify(text, |Token { claims, .. }| {
            let nested = std::iter::successors(claims.act.as_ref(), |actor| actor.act.as_deref());
            let mut actors = nested
                .map(|actor| subject(actor.sub.as_ref()))
                .collect::<Result<Vec<_>>>()?;
            actors.reverse();
            let principal = subject(claims.sub.as_ref())?;
            if principal.parse::<SpiffeId>().is_ok() {
                return Err(bad("its subject is a workload, and no human"));
            }
            if actors.len() > MOST_ACTORS {
                return Err(bad(&format!("it has more than {MOST_ACTORS} actors")));
            }
            let issuer = claims
                .iss
                .clone()
                .ok_or_else(|| bad("its issuer is not known here"))?;
            let is_machine = claims.is_for_machine(&principal);
            Ok((
                issuer.clone(),
                Delegation {
                    issuer,
                    principal,
                    is_machine,
                    session: claims
                        .more
                        .get("sid")
                        .and_then(|sid| sid.as_str())
                        .map(str::to_owned),
                    actors,
                },
            ))
        })
    }
}

impl Verifier<Svid> {
    pub fn of_trust_domains(config: &Config) -> Result<Self> {
        let mut authorities = Vec::new();
        for domain in &config.trust_domains {
            authorities.push(Authority {
                name: domain.name.clone(),
                keys: KeySet::open(&domain.keys)?,
                algorithms: Algorithm::ALL
                    .iter()
                    .copied()
                    .filter(|algorithm| *algorithm != Algorithm::EdDsa)
                    .collect(),
                purpose: "jwt-svid",
            });
        }
        Ok(Self::new(config, authorities))
    }

    pub fn svid(&self, text: &str) -> Result<Arc<Svid>> {
        self.verify(text, |Token { header, claims, .. }| {
            if !header.more.is_empty()
                || !matches!(header.typ.as_deref(), None | Some("JWT" | "JOSE"))
            {
                return Err(bad("it has a header that an SVID may not have"));
            }
            let id: SpiffeId = subject(claims.sub.as_ref())?
                .parse()
                .map_err(|_| bad("its subject is not a SPIFFE ID"))?;
            let instance = claims
                .more
                .get("jti")
                .and_then(Value::as_str)
                .map(|serial| format!("the holder of SVID {serial}"));
            Ok((id.trust_domain().to_owned(), Svid { id, instance }))
        })
    }
}
