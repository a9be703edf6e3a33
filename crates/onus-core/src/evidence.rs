//! Evidence records and analysis profiles, in REA's format (version 2).

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::json::{self, Object, Value, Version, nullable, present, whole};
use crate::{Code, Digest, Error, EvidenceId, Result};

pub const NO_SUBJECT: &str = "Artifact identity is unavailable for this observation.";
pub const DEFAULT_PREDICATE: &str = "rea.analysis/v2";

words! {
    /// From weakest to strongest.
    pub enum Confidence { Inferred = "inferred", Derived = "derived", Observed = "observed" }
}

words! {
    pub enum Authority {
        ShippedArtifact = "shipped-artifact", ControlledReplay = "controlled-replay",
        HistoricalReference = "historical-reference", ExternalService = "external-service",
        AnalystInference = "analyst-inference",
    }
}

words! {
    pub enum Architecture { X86 = "x86", X86_64 = "x86_64", Arm = "arm", Arm64 = "arm64" }
}

words! {
    pub enum Format {
        AnalysisDatabase = "analysis-database", MachO = "mach-o", Elf = "elf", Pe = "pe", Zip = "zip", Ipa = "ipa",
        Apk = "apk", Msix = "msix", Appx = "appx", Asar = "asar", Dmg = "dmg", Pkg = "pkg", Plist = "plist",
        Javascript = "javascript", SourceMap = "source-map", Hopper = "hopper", Directory = "directory", File = "file",
        Unknown = "unknown", MachOUniversal = "mach-o-universal", JavascriptBundle = "javascript-bundle",
        Entitlements = "entitlements",
    }
}

words! {
    pub enum Isolation { None = "none", Process = "process", Container = "container", VirtualMachine = "virtual-machine" }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sha256 {
    pub sha256: Digest,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    pub name: String,
    pub digest: Sha256,
    pub format: Format,
    #[serde(deserialize_with = "nullable")]
    pub architecture: Option<Architecture>,
    pub local_path: String,
}

impl Subject {
    pub fn new(
        path: &str,
        sha256: Digest,
        format: Format,
        architecture: Option<Architecture>,
    ) -> Self {
        let name = path
            .rsplit('/')
            .find(|part| !part.is_empty())
            .unwrap_or("artifact")
            .to_owned();
        Self {
            name,
            digest: Sha256 { sha256 },
            format,
            architecture,
            local_path: path.to_owned(),
        }
    }

    pub fn sha256(&self) -> Digest {
        self.digest.sha256
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    pub id: String,
    pub name: String,
    #[serde(deserialize_with = "nullable")]
    pub version: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Environment {
    pub id: String,
    pub platform: String,
    pub architecture: String,
    pub isolation: Isolation,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Location {
    Address {
        address: String,
    },
    AddressRange {
        start: String,
        end: String,
    },
    ArtifactPath {
        path: String,
    },
    FileOffset {
        #[serde(deserialize_with = "whole")]
        offset: u64,
    },
    FileOffsetRange {
        #[serde(deserialize_with = "whole")]
        start: u64,
        #[serde(deserialize_with = "whole")]
        end: u64,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub schema_version: Version<1>,
    pub provider: Provider,
    #[serde(deserialize_with = "whole")]
    pub provider_profile_schema_version: u64,
    pub parameters: Object,
    pub digest: Digest,
}

impl Profile {
    pub fn new(provider: Provider, parameters: Object) -> Self {
        let digest = Digest([0; 32]);
        let mut profile = Self {
            schema_version: Version,
            provider,
            provider_profile_schema_version: 1,
            parameters,
            digest,
        };
        profile.digest = json::digest_without(&profile, "digest");
        profile
    }

    /// The limitations that the provider states for all of its answers.
    pub fn limitations(&self) -> impl Iterator<Item = &str> {
        self.parameters
            .get("limitations")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
    }

    pub fn check(&self, provider: &Provider) -> Result<()> {
        if self.provider != *provider {
            let message = format!(
                "the profile names another provider ({}) than its record ({})",
                self.provider, provider
            );
            return Err(Error::refused(Code::ProfileProvider, message));
        }
        filled(
            "analysis_profile.provider.version",
            self.provider.version.as_deref().unwrap_or_default(),
        )?;
        if self.provider_profile_schema_version == 0 {
            return Err(Error::refused(
                Code::InvalidShape,
                "provider_profile_schema_version starts at 1",
            ));
        }
        json::check_hashable_object(&self.parameters, 2)?;
        if json::digest_without(self, "digest") != self.digest {
            return Err(Error::refused(
                Code::ProfileDigest,
                "the profile's digest does not match its content",
            ));
        }
        Ok(())
    }
}

impl std::fmt::Display for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.id)?;
        self.version
            .as_ref()
            .map_or(Ok(()), |version| write!(f, " {version}"))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    pub schema_version: Version<2>,
    pub evidence_id: EvidenceId,
    #[serde(deserialize_with = "nullable")]
    pub subject: Option<Subject>,
    pub provider: Provider,
    #[serde(
        default,
        deserialize_with = "present",
        skip_serializing_if = "Option::is_none"
    )]
    pub analysis_profile: Option<Profile>,
    pub predicate_type: String,
    pub operation: String,
    pub parameters: Object,
    pub raw_result: Value,
    pub normalized_result: Value,
    pub confidence: Confidence,
    pub authority: Authority,
    #[serde(deserialize_with = "nullable")]
    pub environment: Option<Environment>,
    pub limitations: Vec<String>,
    pub locations: Vec<Location>,
    pub evidence_links: Vec<EvidenceId>,
}

/// What a record's id covers: all but the id, and of the subject only what `S` holds.
#[derive(Serialize)]
struct Preimage<'a, S> {
    #[serde(skip_serializing_if = "Option::is_none")]
    analysis_profile: &'a Option<Profile>,
    authority: Authority,
    confidence: Confidence,
    environment: &'a Option<Environment>,
    evidence_links: &'a [EvidenceId],
    limitations: &'a [String],
    locations: &'a [Location],
    normalized_result: &'a Value,
    operation: &'a str,
    parameters: &'a Object,
    predicate_type: &'a str,
    provider: &'a Provider,
    raw_result: &'a Value,
    schema_version: Version<2>,
    subject: S,
}

/// A subject without its name and path, so that a copy of a file elsewhere has the same records.
#[derive(Serialize)]
struct SubjectIdentity {
    architecture: Option<Architecture>,
    digest: Sha256,
    format: Format,
}

impl Evidence {
    /// A record with the format's defaults. Its id is set by [`Evidence::sealed`].
    pub fn draft(subject: Option<Subject>, provider: Provider, operation: &str) -> Self {
        Self {
            schema_version: Version,
            evidence_id: EvidenceId(Digest([0; 32])),
            limitations: if subject.is_none() {
                vec![NO_SUBJECT.to_owned()]
            } else {
                Vec::new()
            },
            subject,
            provider,
            analysis_profile: None,
            predicate_type: DEFAULT_PREDICATE.to_owned(),
            operation: operation.to_owned(),
            parameters: Object::new(),
            raw_result: Value::Null,
            normalized_result: Value::Null,
            confidence: Confidence::Observed,
            authority: Authority::ShippedArtifact,
            environment: None,
            locations: Vec::new(),
            evidence_links: Vec::new(),
        }
    }

    #[must_use]
    pub fn limited_by<T: AsRef<str>>(mut self, limitations: impl IntoIterator<Item = T>) -> Self {
        for limitation in limitations {
            if !self
                .limitations
                .iter()
                .any(|known| known == limitation.as_ref())
            {
                self.limitations.push(limitation.as_ref().to_owned());
            }
        }
        self
    }

    /// Links to `basis` and carries its limitations.
    #[must_use]
    pub fn resting_on(mut self, basis: &Self) -> Self {
        if !self.evidence_links.contains(&basis.evidence_id) {
            self.evidence_links.push(basis.evidence_id);
        }
        self.limited_by(basis.inheritable_limitations())
    }

    pub fn inheritable_limitations(&self) -> impl Iterator<Item = &String> {
        self.limitations
            .iter()
            .filter(|limitation| *limitation != NO_SUBJECT)
    }

    #[must_use]
    pub fn sealed(mut self) -> Self {
        self.evidence_id = self.computed_id();
        self
    }

    pub fn target(&self) -> Option<Digest> {
        self.subject.as_ref().map(Subject::sha256)
    }

    pub fn parameters_as<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        json::from_value(&Value::Object(self.parameters.clone()))
            .map_err(|error| error.at(self.evidence_id.short()))
    }

    pub fn result_as<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        json::from_value(&self.normalized_result)
            .map_err(|error| error.at(self.evidence_id.short()))
    }

    pub fn canonical(&self) -> Vec<u8> {
        json::canonical(self)
    }

    /// Checks what the format demands of any record, wherever it came from.
    pub fn check(&self) -> Result<()> {
        self.check_filled()?;
        json::check_hashable_object(&self.parameters, 1)?;
        json::check_hashable(&self.raw_result, 1)?;
        json::check_hashable(&self.normalized_result, 1)?;
        if let Some(profile) = &self.analysis_profile {
            profile.check(&self.provider)?;
        }
        let id = self.computed_id();
        if id == self.evidence_id {
            Ok(())
        } else if self.id_with(&self.subject) == self.evidence_id {
            Err(Error::refused(
                Code::PathInId,
                "the id was computed over the subject's name and path",
            )
            .hint(format!("leave both out of the hash; the id is then {id}")))
        } else {
            Err(Error::refused(
                Code::IdMismatch,
                format!(
                    "the content of {} does not match that id",
                    self.evidence_id.short()
                ),
            )
            .hint("the record was changed after its id was computed"))
        }
    }

    fn check_filled(&self) -> Result<()> {
        filled("provider.id", &self.provider.id)?;
        filled("provider.name", &self.provider.name)?;
        filled("predicate_type", &self.predicate_type)?;
        filled("operation", &self.operation)?;
        if let Some(subject) = &self.subject {
            filled("subject.name", &subject.name)?;
        }
        if let Some(Environment {
            id,
            platform,
            architecture,
            ..
        }) = &self.environment
        {
            [id, platform, architecture]
                .into_iter()
                .try_for_each(|text| filled("a field of environment", text))?;
        }
        self.locations
            .iter()
            .try_for_each(|location| match location {
                Location::Address { address: text } | Location::ArtifactPath { path: text } => {
                    filled("a location", text)
                }
                Location::AddressRange { start, end } => {
                    filled("a location", start).and(filled("a location", end))
                }
                Location::FileOffset { .. } | Location::FileOffsetRange { .. } => Ok(()),
            })
    }

    fn computed_id(&self) -> EvidenceId {
        let identity = |subject: &Subject| SubjectIdentity {
            architecture: subject.architecture,
            digest: subject.digest,
            format: subject.format,
        };
        self.id_with(self.subject.as_ref().map(identity))
    }

    fn id_with(&self, subject: impl Serialize) -> EvidenceId {
        EvidenceId(json::digest(&Preimage {
            analysis_profile: &self.analysis_profile,
            authority: self.authority,
            confidence: self.confidence,
            environment: &self.environment,
            evidence_links: &self.evidence_links,
            limitations: &self.limitations,
            locations: &self.locations,
            normalized_result: &self.normalized_result,
            operation: &self.operation,
            parameters: &self.parameters,
            predicate_type: &self.predicate_type,
            provider: &self.provider,
            raw_result: &self.raw_result,
            schema_version: self.schema_version,
            subject,
        }))
    }
}

fn filled(what: &str, text: &str) -> Result<()> {
    if text.is_empty() {
        Err(Error::refused(
            Code::InvalidShape,
            format!("{what} must not be empty"),
        ))
    } else {
        Ok(())
    }
}
