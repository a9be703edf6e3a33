//! A JWK set that is read again as it changes, and the signatures that its keys verify.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::*;
use onus_core::{Digest, Error, Result};
use onus_http::{Address, Client, HeaderMap, Method};
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use serde::Deserialize;

use crate::{lock, warn};

onus_core::words! {
    /// Neither `none` nor an HMAC is among them.
    pub enum Algorithm {
        Rs256 = "RS256", Rs384 = "RS384", Rs512 = "RS512", Ps256 = "PS256", Ps384 = "PS384", Ps512 = "PS512",
        Es256 = "ES256", Es384 = "ES384", Es512 = "ES512", EdDsa = "EdDSA",
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Key {
    pub kid: Option<String>,
    #[serde(rename = "use")]
    pub purpose: Option<String>,
    /// Set where the file holds the bundles of several trust domains.
    #[serde(skip)]
    pub trust_domain: Option<String>,
    alg: Option<String>,
    kty: String,
    crv: String,
    n: String,
    e: String,
    x: String,
    y: String,
}

/// `ring` lacks this curve.
fn verify_p521(point: &[u8], message: &[u8], signature: &[u8]) -> p521::ecdsa::signature::Result<()> {
    use p521::ecdsa::signature::Verifier;
    p521::ecdsa::VerifyingKey::from_sec1_bytes(point)?.verify(message, &p521::ecdsa::Signature::from_slice(signature)?)
}

impl Key {
    pub fn verifies(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> bool {
        let bytes = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).unwrap_or_default();
        let integer = |text| bytes(text).into_iter().skip_while(|byte| *byte == 0).collect::<Vec<_>>();
        let rsa = |parameters| {
            self.kty == "RSA"
                && RsaPublicKeyComponents { n: integer(&self.n), e: integer(&self.e) }
                    .verify(parameters, message, signature)
                    .is_ok()
        };
        // Some libraries drop a leading zero, which half of the coordinates on P-521 have.
        let padded = |value: Vec<u8>, size: usize| [vec![0; size.saturating_sub(value.len())], value].concat();
        let point = |size| [vec![4], padded(bytes(&self.x), size), padded(bytes(&self.y), size)].concat();
        let on_curve = |curve: &str, verifier: &'static dyn signature::VerificationAlgorithm, public: Vec<u8>| {
            self.crv == curve && UnparsedPublicKey::new(verifier, public).verify(message, signature).is_ok()
        };
        self.alg.as_ref().is_none_or(|only| only == algorithm.as_str())
            && match algorithm {
                Algorithm::Rs256 => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
                Algorithm::Rs384 => rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
                Algorithm::Rs512 => rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
                Algorithm::Ps256 => rsa(&signature::RSA_PSS_2048_8192_SHA256),
                Algorithm::Ps384 => rsa(&signature::RSA_PSS_2048_8192_SHA384),
                Algorithm::Ps512 => rsa(&signature::RSA_PSS_2048_8192_SHA512),
                Algorithm::Es256 => on_curve("P-256", &signature::ECDSA_P256_SHA256_FIXED, point(32)),
                Algorithm::Es384 => on_curve("P-384", &signature::ECDSA_P384_SHA384_FIXED, point(48)),
                Algorithm::Es512 => self.crv == "P-521" && verify_p521(&point(66), message, signature).is_ok(),
                Algorithm::EdDsa => on_curve("Ed25519", &signature::ED25519, bytes(&self.x)),
            }
    }
}

pub struct Keys {
    pub keys: Vec<Key>,
    /// Of the set as it was read.
    pub version: Digest,
}

pub struct KeySet {
    place: String,
    /// The keys, and when they were last asked for.
    current: Mutex<(Arc<Keys>, Instant)>,
}

/// A JWK set, or SPIFFE's map from trust domains to sets in base64, as clients of the Workload API save it.
fn keys_in(text: &str) -> std::result::Result<Vec<Key>, Box<dyn std::error::Error>> {
    #[derive(Deserialize)]
    struct Set {
        keys: Vec<Key>,
    }
    let Ok(bundles) = serde_json::from_str::<std::collections::BTreeMap<String, String>>(text) else {
        return Ok(serde_json::from_str::<Set>(text)?.keys);
    };
    let mut keys = Vec::new();
    for (domain, bundle) in bundles {
        let set: Set = serde_json::from_slice(&BASE64_STANDARD.decode(bundle)?)?;
        let domain = domain.trim_start_matches("spiffe://");
        keys.extend(set.keys.into_iter().map(|key| Key { trust_domain: Some(domain.to_owned()), ..key }));
    }
    if keys.is_empty() { Err("it has no keys".into()) } else { Ok(keys) }
}

fn fetch(place: &str) -> Result<Keys> {
    const PATIENCE: Duration = Duration::from_secs(5);
    let text = if place.contains("://") {
        let address = Some(place.parse::<Address>()?)
            .filter(Address::is_private)
            .ok_or_else(|| Error::refused("bad-config", format!("{place}: keys come only over https")))?;
        let mut client = Client::new(address.clone())?;
        let response = client.send(Method::GET, address.path(), HeaderMap::new(), Default::default(), PATIENCE)?;
        if !response.status().is_success() {
            return Err(Error::not_evaluable("unreachable", format!("{address} answered {}", response.status())));
        }
        onus_core::text::decode(&client.read(response.into_body(), 1 << 20, PATIENCE)?)?
    } else {
        onus_files::read_text(Path::new(place), onus_files::MIB)?
    };
    let keys = keys_in(&text).map_err(|why| Error::unreadable(format!("{place} is not a JWK set: {why}")))?;
    Ok(Keys { keys, version: Digest::of(text.as_bytes()) })
}

impl KeySet {
    pub fn open(place: &str) -> Result<Self> {
        Ok(Self { place: place.to_owned(), current: Mutex::new((Arc::new(fetch(place)?), Instant::now())) })
    }

    fn fresh_for(&self, is_lacking: bool) -> Duration {
        Duration::from_secs(match (self.place.contains("://"), is_lacking) {
            (false, true) => 0,
            (false, false) | (true, true) => 1,
            (true, false) => 300,
        })
    }

    /// `None` where it is time to read them again.
    pub fn fresh_version(&self) -> Option<Digest> {
        let current = lock(&self.current);
        (current.1.elapsed() < self.fresh_for(false)).then(|| current.0.version)
    }

    /// With `is_lacking`, a token names a key that is not here. A caller must not be able to flood the issuer that way.
    pub fn keys(&self, is_lacking: bool) -> Arc<Keys> {
        let mut current = lock(&self.current);
        if current.1.elapsed() >= self.fresh_for(is_lacking) {
            current.1 = Instant::now();
            drop(current);
            let fetched =
                fetch(&self.place).inspect_err(|error| warn(format!("the keys read earlier stay in use: {error}")));
            current = lock(&self.current);
            fetched.into_iter().for_each(|keys| current.0 = Arc::new(keys));
        }
        Arc::clone(&current.0)
    }
}

#[cfg(test)]
mod tests {
    use p521::ecdsa::signature::Signer;

    use super::*;

    #[test]
    fn a_coordinate_may_lack_its_leading_zero() {
        let secret = p521::ecdsa::SigningKey::from_slice(&[&[0; 65][..], &[1]].concat()).unwrap();
        let (point, signature): (_, p521::ecdsa::Signature) =
            (secret.verifying_key().to_sec1_point(false), secret.sign(b"m"));
        let (x, y) = point.as_bytes()[1..].split_at(66);
        let verifies = |crv: &str, x: &[u8]| {
            let [x, y] = [x, y].map(|bytes| BASE64_URL_SAFE_NO_PAD.encode(bytes));
            Key { crv: crv.into(), x, y, ..Key::default() }.verifies(Algorithm::Es512, b"m", &signature.to_bytes())
        };
        assert_eq!([x, &x[1..], &x[2..]].map(|x| verifies("P-521", x)), [true, true, false]);
        assert!(!verifies("P-384", x));
    }
}
