//! How a probe of onus names itself in the records that it makes.

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::evidence::{Authority, Environment, Evidence, Profile, Provider, Subject};
use crate::json::{self, Value, json};

/// Provider ids under this prefix belong to onus's own probes.
pub const OWN_PREFIX: &str = "onus.";

/// The provider of one or more probes, as records name it.
#[derive(Debug, Clone, Copy)]
pub struct Instrument {
    pub id: &'static str,
    pub name: &'static str,
    /// Raising a version here changes the profile's digest, which empties the probe's cache.
    pub contracts: &'static [(&'static str, u32)],
    /// Whether the probe runs its subject. One that does not can never report an execution.
    pub executes: bool,
    /// True of every answer, so every record carries them.
    pub limitations: &'static [&'static str],
}

impl Instrument {
    pub fn provider(&self) -> Provider {
        Provider {
            id: self.id.to_owned(),
            name: self.name.to_owned(),
            version: Some(env!("CARGO_PKG_VERSION").to_owned()),
        }
    }

    pub fn profile(&self) -> Profile {
        let contracts: json::Object = self
            .contracts
            .iter()
            .map(|&(name, version)| (name.to_owned(), version.into()))
            .collect();
        let parameters = json!({"contracts": contracts, "executes": self.executes, "limitations": self.limitations});
        Profile::new(self.provider(), json::to_object(&parameters))
    }

    /// An observed record, not yet sealed.
    pub fn record(
        &self,
        subject: Option<&Subject>,
        operation: &str,
        parameters: &impl Serialize,
        result: &impl Serialize,
    ) -> Evidence {
        Evidence {
            analysis_profile: Some(self.profile()),
            parameters: json::to_object(parameters),
            normalized_result: json::to_value(result),
            ..Evidence::draft(subject.cloned(), self.provider(), operation)
        }
        .limited_by(self.limitations)
    }

    pub fn made(&self, record: &Evidence) -> bool {
        record.provider.id == self.id
    }
}

impl Evidence {
    /// Marks the record as the observation of a run.
    #[must_use]
    pub fn run_in(self, environment: Environment) -> Self {
        Self {
            authority: Authority::ControlledReplay,
            environment: Some(environment),
            ..self
        }
    }

    /// The large outputs that this record stores by digest.
    pub fn blobs(&self) -> Vec<Digest> {
        fn collect(value: &Value, found: &mut Vec<Digest>) {
            match value {
                Value::Array(items) => items.iter().for_each(|item| collect(item, found)),
                Value::Object(object) => {
                    found.extend(
                        object
                            .get("blob_sha256")
                            .and_then(|digest| digest.as_str()?.parse::<Digest>().ok()),
                    );
                    object.values().for_each(|member| collect(member, found));
                }
                _ => {}
            }
        }
        let mut found = Vec::new();
        self.parameters
            .values()
            .chain([&self.normalized_result, &self.raw_result])
            .for_each(|value| collect(value, &mut found));
        found
    }
}

/// Bytes in a record: text or hex where small, a digest where large.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(untagged)]
pub enum Content {
    Text { text: String },
    Hex { hex: String },
    Blob { blob_sha256: Digest, size: u64 },
}

impl Content {
    pub const INLINE_BYTES: usize = 4096;

    /// Large bytes are pushed to `blobs`, to be stored beside the record.
    pub fn of(bytes: &[u8], blobs: &mut Vec<Vec<u8>>) -> Self {
        if bytes.len() > Self::INLINE_BYTES {
            blobs.push(bytes.to_vec());
            return Self::Blob {
                blob_sha256: Digest::of(bytes),
                size: bytes.len() as u64,
            };
        }
        match std::str::from_utf8(bytes) {
            Ok(text) => Self::Text {
                text: text.to_owned(),
            },
            Err(_) => Self::Hex {
                hex: hex::encode(bytes),
            },
        }
    }
}

/// A stand-in that was built from source and ran in place of the subject: the parameter `build` of its run records.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OtherBuild {
    pub sha256: Digest,
    pub command: String,
    pub source: Content,
}

impl OtherBuild {
    pub fn limitation(&self, target: Digest) -> String {
        format!(
            "A different build ran: {}, built by `{}`, and not the target {target}.",
            self.sha256, self.command
        )
    }
}
