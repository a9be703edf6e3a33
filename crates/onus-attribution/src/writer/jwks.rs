//! A JWK set that is read again as it changes.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::*;
use jsonwebtoken::DecodingKey;
use onus_core::{Code, Digest, Error, Result};
use onus_http::{Address, Client, HeaderMap, Method};
use serde::Deserialize;

use crate::serving::{lock, warn};

onus_core::words! {
    /// Neither `none` nor an HMAC is among them.
    pub enum Algorithm {
        Rs256 = "RS256", Rs384 = "RS384", Rs512 = "RS512", Ps256 = "PS256", Ps384 = "PS384", Ps512 = "PS512",
        Es256 = "ES256", Es384 = "ES384", Es512 = "ES512", EdDsa = "EdDSA",
    }
}

/// RFC 7518, section 3.3.
const LEAST_RSA_BYTES: usize = 2048 / 8;

/// A JWK. Those of `jsonwebtoken` would refuse a whole set for one key of a kind that it does not know.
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

pub enum PublicKey {
    Usual(DecodingKey),
    /// SPIFFE allows this curve, and `jsonwebtoken` lacks it.
    P521(p521::ecdsa::VerifyingKey),
}

/// An unsigned integer without its leading zeros.
fn integer(text: &str) -> Option<Vec<u8>> {
    let bytes = BASE64_URL_SAFE_NO_PAD
        .decode(text.trim_end_matches('='))
        .ok()?;
    Some(bytes.into_iter().skip_while(|byte| *byte == 0).collect())
}

impl Key {
    /// `None` where the key is not for that algorithm.
    pub fn for_algorithm(&self, algorithm: Algorithm) -> Option<PublicKey> {
        if self
            .alg
            .as_ref()
            .is_some_and(|only| only != algorithm.as_str())
        {
            return None;
        }
        let key = match algorithm {
            Algorithm::Es256 => DecodingKey::from_ec_der(&self.point("P-256", 32)?),
            Algorithm::Es384 => DecodingKey::from_ec_der(&self.point("P-384", 48)?),
            Algorithm::Es512 => {
                return p521::ecdsa::VerifyingKey::from_sec1_bytes(&self.point("P-521", 66)?)
                    .ok()
                    .map(PublicKey::P521);
            }
            Algorithm::EdDsa if self.crv == "Ed25519" => {
                DecodingKey::from_ed_components(self.x.trim_end_matches('=')).ok()?
            }
            Algorithm::EdDsa => return None,
            _ => {
                let modulus = integer(&self.n)?;
                if self.kty != "RSA" || modulus.len() < LEAST_RSA_BYTES {
                    return None;
                }
                DecodingKey::from_rsa_raw_components(&modulus, &integer(&self.e)?)
            }
        };
        Some(PublicKey::Usual(key))
    }

    /// In SEC 1's uncompressed form. Some libraries drop a leading zero, which half of the coordinates on P-521 have.
    fn point(&self, curve: &str, coordinate_bytes: usize) -> Option<Vec<u8>> {
        if self.crv != curve {
            return None;
        }
        let mut point = vec![4];
        for coordinate in [integer(&self.x)?, integer(&self.y)?] {
            point.extend(vec![0; coordinate_bytes.checked_sub(coordinate.len())?]);
            point.extend(coordinate);
        }
        Some(point)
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
    let Ok(bundles) = serde_json::from_str::<std::collections::BTreeMap<String, String>>(text)
    else {
        return Ok(serde_json::from_str::<Set>(text)?.keys);
    };
    let mut keys = Vec::new();
    for (domain, bundle) in bundles {
        let set: Set = serde_json::from_slice(&BASE64_STANDARD.decode(bundle)?)?;
        let domain = domain.trim_start_matches("spiffe://");
        keys.extend(set.keys.into_iter().map(|key| Key {
            trust_domain: Some(domain.to_owned()),
            ..key
        }));
    }
    if keys.is_empty() {
        Err("it has no keys".into())
    } else {
        Ok(keys)
    }
}

fn fetch(place: &str) -> Result<Keys> {
    const PATIENCE: Duration = Duration::from_secs(5);
    let text = if place.contains("://") {
        let address = Some(place.parse::<Address>()?)
            .filter(Address::is_private)
            .ok_or_else(|| {
                Error::refused(
                    Code::BadConfig,
                    format!("{place}: keys come only over https"),
                )
            })?;
        let mut client = Client::new(address.clone())?;
        let response = client.send(
            Method::GET,
            address.path(),
            HeaderMap::new(),
            Default::default(),
            PATIENCE,
        )?;
        if !response.status().is_success() {
            return Err(Error::not_evaluable(
                Code::Unreachable,
                format!("{address} answered {}", response.status()),
            ));
        }
        onus_core::text::decode(&client.read(response.into_body(), 1 << 20, PATIENCE)?)?
    } else {
        onus_files::read_text(Path::new(place), onus_files::MIB)?
    };
    let keys = keys_in(&text)
        .map_err(|why| Error::unreadable(format!("{place} is not a JWK set: {why}")))?;
    Ok(Keys {
        keys,
        version: Digest::of(text.as_bytes()),
    })
}

impl KeySet {
    pub fn open(place: &str) -> Result<Self> {
        Ok(Self {
            place: place.to_owned(),
            current: Mutex::new((Arc::new(fetch(place)?), Instant::now())),
        })
    }

    fn fresh_for(&self, is_lacking: bool) -> Duration {
        Duration::from_secs(match (self.place.contains("://"), is_lacking) {
            (false, true) => 0,
            (false, false) | (true, true) => 1,
            (true, false) => 300,
        })
    }

    /// With `is_lacking`, a token names a key that is not here. A caller must not be able to flood the issuer that way.
    pub fn keys(&self, is_lacking: bool) -> Arc<Keys> {
        let mut current = lock(&self.current);
        if current.1.elapsed() >= self.fresh_for(is_lacking) {
            current.1 = Instant::now();
            drop(current);
            let fetched = fetch(&self.place)
                .inspect_err(|error| warn(format!("the keys read earlier stay in use: {error}")));
            current = lock(&self.current);
            fetched
                .into_iter()
                .for_each(|keys| current.0 = Arc::new(keys));
        }
        Arc::clone(&current.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coordinate_may_lack_its_leading_zero() {
        let secret = p521::ecdsa::SigningKey::from_slice(&[&[0; 65][..], &[1]].concat()).unwrap();
        let point = secret.verifying_key().to_sec1_point(false);
        let (x, y) = point.as_bytes()[1..].split_at(66);
        let is_read = |crv: &str, x: &[u8]| {
            let [x, y] = [x, y].map(|bytes| BASE64_URL_SAFE_NO_PAD.encode(bytes));
            let key = Key {
                crv: crv.into(),
                x,
                y,
                ..Key::default()
            }
            .for_algorithm(Algorithm::Es512);
            matches!(key, Some(PublicKey::P521(key)) if key == *secret.verifying_key())
        };
        assert_eq!(
            [x, &x[1..], &x[2..]].map(|x| is_read("P-521", x)),
            [true, true, false]
        );
        assert!(!is_read("P-384", x));
    }

    #[test]
    fn a_short_rsa_key_verifies_nothing() {
        let is_read = |bytes: usize| {
            let n = BASE64_URL_SAFE_NO_PAD.encode(vec![0xff; bytes]);
            Key {
                kty: "RSA".into(),
                n,
                e: "AQAB".into(),
                ..Key::default()
            }
            .for_algorithm(Algorithm::Rs256)
            .is_some()
        };
        assert_eq!([255, 256].map(is_read), [false, true]);
    }
}
