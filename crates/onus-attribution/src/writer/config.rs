//! The writer's configuration file. Paths in it are relative to it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use onus_core::{Code, Digest, Error, Result};
use onus_ledger::Place;
use serde::Deserialize;

use super::jwks::Algorithm;
use super::spiffe::SpiffeId;

onus_core::words! {
    pub enum Right {
        /// Have its own actions recorded. Its inputs are recorded as claims.
        Act = "act",
        /// Be believed when it names an action's motive.
        Declare = "declare",
        /// Be believed about an input and its origin.
        Ingress = "ingress",
        /// Record the actions of the agents that call it, as a proxy does.
        Relay = "relay",
        Read = "read",
        /// Add evidence and unknowns, as asserted.
        Append = "append",
        /// Add what its probes observe, as witnessed.
        Witness = "witness",
        Redact = "redact",
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    store: String,
    pub socket: Option<PathBuf>,
    pub https: Option<Https>,
    pub signing_key: PathBuf,
    pub checkpoints: Checkpoints,
    /// What every token must have in `aud`.
    pub audience: String,
    /// For each workload.
    #[serde(default = "usual_rate")]
    pub requests_per_second: u32,
    #[serde(default, rename = "issuer")]
    pub issuers: Vec<Issuer>,
    #[serde(default, rename = "trust_domain")]
    pub trust_domains: Vec<TrustDomain>,
    #[serde(rename = "workload")]
    pub workloads: Vec<Workload>,
    /// The trust level of each origin.
    #[serde(default)]
    pub trust: BTreeMap<String, u8>,
    #[serde(default)]
    pub redact: crate::scrub::Extra,
}

fn usual_rate() -> u32 {
    10_000
}

fn a_minute() -> u64 {
    60
}

#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Https {
    pub listen: String,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoints {
    pub sink: PathBuf,
    #[serde(default = "a_minute")]
    pub every_seconds: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    pub name: String,
    /// A JWK set: a file or an https URL.
    pub keys: String,
    pub algorithms: Vec<Algorithm>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrustDomain {
    pub name: String,
    pub keys: String,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a user's name or number")]
pub enum User {
    Id(u32),
    Name(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workload {
    pub name: String,
    pub user: Option<User>,
    pub executable_sha256: Option<Digest>,
    pub spiffe_id: Option<SpiffeId>,
    pub rights: Vec<Right>,
}

impl Config {
    pub fn read(file: &Path) -> Result<Self> {
        let mut config: Self =
            onus_files::parse_toml(file, &onus_files::read_text(file, 16 * onus_files::MIB)?)?;
        let folder = std::path::absolute(file)?.with_file_name("");
        let certificates = config
            .https
            .iter_mut()
            .flat_map(|https| [&mut https.certificate, &mut https.key]);
        for path in certificates
            .chain(&mut config.socket)
            .chain([&mut config.signing_key, &mut config.checkpoints.sink])
        {
            *path = folder.join(&path);
        }
        let key_sets = config
            .issuers
            .iter_mut()
            .map(|issuer| &mut issuer.keys)
            .chain(
                config
                    .trust_domains
                    .iter_mut()
                    .map(|domain| &mut domain.keys),
            );
        for place in key_sets
            .chain([&mut config.store])
            .filter(|place| !place.contains("://"))
        {
            *place = folder.join(&place).to_string_lossy().into_owned();
        }
        config.check().map_err(|fault| {
            Error::refused(Code::BadConfig, format!("{}: {fault}", file.display()))
        })?;
        Ok(config)
    }

    pub fn place(&self) -> Result<Place> {
        match Place::find(Some(&self.store), Path::new("."))? {
            Place::Writer(_) => Err(Error::refused(
                Code::BadConfig,
                "`store` is a folder or a postgres:// URL",
            )),
            place => Ok(place),
        }
    }

    fn check(&self) -> std::result::Result<(), String> {
        if self.socket.is_none() && self.https.is_none() {
            return Err("it has neither `socket` nor `[https]`".to_owned());
        }
        if self.checkpoints.sink.starts_with(&self.store) {
            return Err(
                "the sink lies inside the store, where a checkpoint proves nothing".to_owned(),
            );
        }
        if self.audience.is_empty()
            || self.requests_per_second == 0
            || self.checkpoints.every_seconds == 0
        {
            return Err(
                "`audience` must not be empty, nor `requests_per_second` or `every_seconds` 0"
                    .to_owned(),
            );
        }
        for (
            at,
            Workload {
                name,
                user,
                spiffe_id,
                rights,
                ..
            },
        ) in self.workloads.iter().enumerate()
        {
            let has = |right| rights.contains(&right);
            let is_repeat = |other: &Workload| {
                other.name == *name || (spiffe_id.is_some() && other.spiffe_id == *spiffe_id)
            };
            let fault = if name.is_empty()
                || name.contains(char::is_whitespace)
                || self.workloads[..at].iter().any(is_repeat)
            {
                "each needs a name without blanks, and an identity, of its own"
            } else if user.is_none() && spiffe_id.is_none() {
                "it needs a `user` or a `spiffe_id`"
            } else if has(Right::Act) && (has(Right::Redact) || has(Right::Relay)) {
                "an agent must not redact, or act in another's name: give those rights to another identity"
            } else {
                continue;
            };
            return Err(format!("workload `{name}`: {fault}"));
        }
        Ok(())
    }
}
