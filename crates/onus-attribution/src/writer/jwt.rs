//! The two kinds of token. Each has its own keys, so neither passes as the other.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use base64::prelude::*;
use onus_core::json::{Object, Value};
use onus_core::{Digest, Error, Result};

use super::Pace;
use super::config::Config;
use super::jwks::{Algorithm, KeySet};
use super::spiffe::SpiffeId;
use crate::{lock, not_at_hand};

const MOST_TOKEN_BYTES: usize = 16 << 10;
const MOST_ACTORS: usize = 16;
const MOST_REMEMBERED: usize = 10_000;
/// For clocks that differ.
const LEEWAY_SECONDS: f64 = 5.0;

fn bad(why: &str) -> Error {
    Error::refused("bad-token", format!("the token is refused: {why}"))
}

struct Token<'a> {
    header: Object,
    claims: Value,
    signed: &'a str,
    signature: Vec<u8>,
}

impl<'a> Token<'a> {
    fn read(text: &'a str) -> Result<Self> {
        let bytes = |part| BASE64_URL_SAFE_NO_PAD.decode(part).ok();
        let object = |part| serde_json::from_slice::<Object>(&bytes(part)?).ok();
        let read = || {
            let (signed, signature) = text.rsplit_once('.').filter(|_| text.len() <= MOST_TOKEN_BYTES)?;
            let (header, claims) = signed.split_once('.')?;
            Some(Self { header: object(header)?, claims: object(claims)?.into(), signed, signature: bytes(signature)? })
        };
        read().ok_or_else(|| bad("it is not a signed JWT in compact form"))
    }

    /// Returns the version of the keys that verified it.
    fn verify(&self, authority: &Authority, audience: &str) -> Result<Digest> {
        let named = |allowed: &&Algorithm| self.header.get("alg").is_some_and(|alg| alg == allowed.as_str());
        let algorithm = *authority.algorithms.iter().find(named).ok_or_else(|| bad("its algorithm is not allowed"))?;
        if self.header.contains_key("crit") {
            return Err(bad("it has a critical header"));
        }
        let kid = self.header.get("kid").and_then(Value::as_str);
        let verified_by = |is_lacking| {
            let keys = authority.keys.keys(is_lacking);
            let mut fitting = keys.keys.iter().filter(|key| {
                // SPIRE's Workload API gives a bundle of only the keys for JWTs, and says of none what it is for.
                key.purpose.as_deref().is_none_or(|purpose| purpose == authority.purpose)
                    && key.trust_domain.as_ref().is_none_or(|domain| *domain == authority.name)
                    && (kid.is_none() || key.kid.as_deref() == kid)
            });
            fitting.any(|key| key.verifies(algorithm, self.signed.as_bytes(), &self.signature)).then_some(keys.version)
        };
        let version = verified_by(false)
            .or_else(|| verified_by(true))
            .ok_or_else(|| bad("no key of its issuer verifies its signature"))?;
        let named = &self.claims["aud"];
        if !named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice).iter().any(|one| one == audience) {
            return Err(bad(&format!("its audience is not `{audience}`")));
        }
        Ok(version)
    }

    fn lifetime(&self) -> Result<(f64, f64)> {
        let from = self.claims.get("nbf").map_or(Some(0.0), Value::as_f64);
        from.zip(self.claims["exp"].as_f64()).ok_or_else(|| bad("it has no valid expiry"))
    }
}

/// For a ledger with no writer, which keeps it as a claim.
pub fn unverified_subject(token: &str) -> Option<String> {
    subject_of(&Token::read(token).ok()?.claims).ok()
}

fn subject_of(claims: &Value) -> Result<String> {
    claims["sub"]
        .as_str()
        .filter(|subject| !subject.trim().is_empty())
        .map(str::to_owned)
        .ok_or_else(|| bad("it, or one of its actors, has no subject"))
}

/// Whether a client got the token for itself, with no human behind it. Each issuer shows that in its own way.
fn is_for_machine(claims: &Value) -> bool {
    let text = |name: &str| claims[name].as_str().unwrap_or_default();
    // RFC 9068, section 2.2, and Okta make the client its own subject.
    let is_own_subject = ["client_id", "azp", "cid", "appid"].iter().any(|client| text(client) == text("sub"));
    let by_grant = ["gty", "grant_type"].iter().any(|name| text(name).replace('-', "_") == "client_credentials");
    // Entra gives a user another subject for each application, and an application its object id.
    let by_entra =
        ["app", "device"].contains(&text("idtyp")) || (text("oid") == text("sub") && claims.get("scp").is_none());
    let by_name = text("sub").ends_with("@clients")
        || text("sub").starts_with("system:serviceaccount:")
        || text("preferred_username").starts_with("service-account-")
        || text("email").ends_with(".gserviceaccount.com");
    is_own_subject || by_grant || by_entra || by_name
}

pub struct Delegation {
    pub issuer: String,
    pub principal: String,
    pub is_machine: bool,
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
    lifetime: (f64, f64),
}

/// Tokens of one kind. A signature is checked once, for as long as its key set stays the same.
pub struct Verifier<T> {
    authorities: Vec<Authority>,
    audience: String,
    remembered: Mutex<HashMap<Digest, Arc<Verified<T>>>>,
}

impl<T> Verifier<T> {
    /// `read` gives the name of the token's authority, and what the token says.
    fn verify(&self, text: &str, pace: Pace, read: impl FnOnce(&Token<'_>) -> Result<(String, T)>) -> Result<Arc<T>> {
        let digest = Digest::of(text.as_bytes());
        let known = lock(&self.remembered).get(&digest).cloned();
        let version = |keys: &KeySet| match pace {
            Pace::AtOnce => keys.fresh_version(),
            Pace::Patient => Some(keys.keys(false).version),
        };
        let verified = match known.filter(|known| version(&self.authorities[known.authority].keys) == Some(known.keys))
        {
            Some(known) => known,
            None if pace == Pace::AtOnce => return Err(not_at_hand()),
            None => {
                let token = Token::read(text)?;
                let (name, value) = read(&token)?;
                let authority = self
                    .authorities
                    .iter()
                    .position(|known| known.name == name)
                    .ok_or_else(|| bad("its issuer is not known here"))?;
                let keys = token.verify(&self.authorities[authority], &self.audience)?;
                let verified =
                    Arc::new(Verified { value: Arc::new(value), authority, keys, lifetime: token.lifetime()? });
                let mut remembered = lock(&self.remembered);
                if remembered.len() >= MOST_REMEMBERED {
                    remembered.clear();
                }
                remembered.insert(digest, Arc::clone(&verified));
                verified
            }
        };
        match jiff::Timestamp::now().as_millisecond() as f64 / 1000.0 {
            now if now >= verified.lifetime.1 + LEEWAY_SECONDS => Err(bad("it has expired")),
            now if now < verified.lifetime.0 - LEEWAY_SECONDS => Err(bad("it is not valid yet")),
            _ => Ok(Arc::clone(&verified.value)),
        }
    }

    fn over(config: &Config, authorities: impl Iterator<Item = Result<Authority>>) -> Result<Self> {
        Ok(Self {
            authorities: authorities.collect::<Result<_>>()?,
            audience: config.audience.clone(),
            remembered: Mutex::default(),
        })
    }
}

impl Verifier<Delegation> {
    pub fn of_issuers(config: &Config) -> Result<Self> {
        let issuers = config.issuers.iter();
        Self::over(
            config,
            issuers.map(|issuer| {
                Ok(Authority {
                    name: issuer.name.clone(),
                    keys: KeySet::open(&issuer.keys)?,
                    algorithms: issuer.algorithms.clone(),
                    purpose: "sig",
                })
            }),
        )
    }

    pub fn delegation(&self, text: &str, pace: Pace) -> Result<Arc<Delegation>> {
        self.verify(text, pace, |token| {
            let nest = std::iter::successors(token.claims.get("act"), |actor| actor.get("act"));
            let mut actors = nest.map(subject_of).collect::<Result<Vec<_>>>()?;
            actors.reverse();
            let (issuer, principal) =
                (token.claims["iss"].as_str().unwrap_or_default().to_owned(), subject_of(&token.claims)?);
            match actors.len() {
                _ if principal.parse::<SpiffeId>().is_ok() => Err(bad("its subject is a workload, and no human")),
                ..=MOST_ACTORS => Ok((
                    issuer.clone(),
                    Delegation { issuer, principal, is_machine: is_for_machine(&token.claims), actors },
                )),
                _ => Err(bad(&format!("it has more than {MOST_ACTORS} actors"))),
            }
        })
    }
}

impl Verifier<Svid> {
    pub fn of_trust_domains(config: &Config) -> Result<Self> {
        let algorithms = || Algorithm::ALL.iter().copied().filter(|algorithm| *algorithm != Algorithm::EdDsa).collect();
        let domains = config.trust_domains.iter();
        Self::over(
            config,
            domains.map(|domain| {
                Ok(Authority {
                    name: domain.name.clone(),
                    keys: KeySet::open(&domain.keys)?,
                    algorithms: algorithms(),
                    purpose: "jwt-svid",
                })
            }),
        )
    }

    pub fn svid(&self, text: &str, pace: Pace) -> Result<Arc<Svid>> {
        self.verify(text, pace, |token| {
            let is_allowed = |(name, value): (&String, &Value)| {
                name == "alg" || name == "kid" || (name == "typ" && (value == "JWT" || value == "JOSE"))
            };
            if !token.header.iter().all(is_allowed) {
                return Err(bad("it has a header that an SVID may not have"));
            }
            let id: SpiffeId = subject_of(&token.claims)?.parse().map_err(|_| bad("its subject is not a SPIFFE ID"))?;
            let instance = token.claims["jti"].as_str().map(|serial| format!("the holder of SVID {serial}"));
            Ok((id.trust_domain().to_owned(), Svid { id, instance }))
        })
    }
}
