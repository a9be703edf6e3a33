//! Evidence records and analysis profiles, in REA's format (version 2).

use serde::{Deserialize, Serialize};

use crate::json::{self, Object, Value, Version, nullable, present, whole};
use crate::{Digest, Error, EvidenceId, Result};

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sha256 {
    pub sha256: Digest,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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
    pub fn new(path: &str, sha256: Digest, format: Format, architecture: Option<Architecture>) -> Self {
        let name = path.rsplit('/').find(|part| !part.is_empty()).unwrap_or("artifact").to_owned();
        Self { name, digest: Sha256 { sha256 }, format, architecture, local_path: path.to_owned() }
    }

    pub fn sha256(&self) -> Digest {
        self.digest.sha256
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    pub id: String,
    pub name: String,
    #[serde(deserialize_with = "nullable")]
    pub version: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Environment {
    pub id: String,
    pub platform: String,
    pub architecture: String,
    pub isolation: Isolation,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
        let mut profile =
            Self { schema_version: Version, provider, provider_profile_schema_version: 1, parameters, digest };
        profile.digest = json::digest_without(&profile, "digest");
        profile
    }

    /// The limitations that the provider states for all of its answers.
    pub fn limitations(&self) -> impl Iterator<Item = &str> {
        self.parameters.get("limitations").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }

    pub fn check(&self, provider: &Provider) -> Result<()> {
        if self.provider != *provider {
            let message =
                format!("the profile names another provider ({}) than its record ({})", self.provider, provider);
            return Err(Error::refused("profile-provider", message));
        }
        filled("analysis_profile.provider.version", self.provider.version.as_deref().unwrap_or_default())?;
        if self.provider_profile_schema_version == 0 {
            return Err(Error::refused("invalid-shape", "provider_profile_schema_version starts at 1"));
        }
        json::check_hashable_object(&self.parameters, 2)?;
        if json::digest_without(self, "digest") != self.digest {
            return Err(Error::refused("profile-digest", "the profile's digest does not match its content"));
        }
        Ok(())
    }
}

impl std::fmt::Display for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.id)?;
        self.version.as_ref().map_or(Ok(()), |version| write!(f, " {version}"))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    pub schema_version: Version<2>,
    pub evidence_id: EvidenceId,
    #[serde(deserialize_with = "nullable")]
    pub subject: Option<Subject>,
    pub provider: Provider,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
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

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Whole,
    /// What the id covers: no id, name or path.
    Preimage,
    /// The mistake of hashing the name and path, recognised so that it can be named.
    PreimageWithPath,
}

impl Evidence {
    /// A record with the format's defaults. Its id is set by [`Evidence::sealed`].
    pub fn draft(subject: Option<Subject>, provider: Provider, operation: &str) -> Self {
        Self {
            schema_version: Version,
            evidence_id: EvidenceId(Digest([0; 32])),
            limitations: if subject.is_none() { vec![NO_SUBJECT.to_owned()] } else { Vec::new() },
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
            if !self.limitations.iter().any(|known| known == limitation.as_ref()) {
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
        self.limitations.iter().filter(|limitation| *limitation != NO_SUBJECT)
    }

    #[must_use]
    pub fn sealed(mut self) -> Self {
        self.evidence_id = self.id_over(Form::Preimage);
        self
    }

    pub fn target(&self) -> Option<Digest> {
        self.subject.as_ref().map(Subject::sha256)
    }

    pub fn parameters_as<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        json::from_value(&Value::Object(self.parameters.clone())).map_err(|error| error.at(self.evidence_id.short()))
    }

    pub fn result_as<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        json::from_value(&self.normalized_result).map_err(|error| error.at(self.evidence_id.short()))
    }

    pub fn canonical(&self) -> Vec<u8> {
        self.written(Form::Whole)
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
        let id = self.id_over(Form::Preimage);
        if id == self.evidence_id {
            Ok(())
        } else if self.id_over(Form::PreimageWithPath) == self.evidence_id {
            Err(Error::refused("path-in-id", "the id was computed over the subject's name and path")
                .hint(format!("leave both out of the hash; the id is then {id}")))
        } else {
            Err(Error::refused(
                "id-mismatch",
                format!("the content of {} does not match that id", self.evidence_id.short()),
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
        if let Some(Environment { id, platform, architecture, .. }) = &self.environment {
            [id, platform, architecture].into_iter().try_for_each(|text| filled("a field of environment", text))?;
        }
        self.locations.iter().try_for_each(|location| match location {
            Location::Address { address: text } | Location::ArtifactPath { path: text } => filled("a location", text),
            Location::AddressRange { start, end } => filled("a location", start).and(filled("a location", end)),
            Location::FileOffset { .. } | Location::FileOffsetRange { .. } => Ok(()),
        })
    }

    fn id_over(&self, form: Form) -> EvidenceId {
        EvidenceId(Digest::of(&self.written(form)))
    }

    /// Written out by hand, keys in order, because imports spend most of their time here.
    fn written(&self, form: Form) -> Vec<u8> {
        fn text(out: &mut Vec<u8>, before: &str, text: Option<&str>) {
            out.extend(before.as_bytes());
            match text {
                Some(text) => json::write_string(out, text),
                None => out.extend(b"null"),
            }
        }
        fn id(out: &mut Vec<u8>, id: &EvidenceId) {
            out.extend(b"\"ev_");
            out.extend_from_slice(&id.0.hex());
            out.push(b'"');
        }
        let mut bytes = Vec::with_capacity(768);
        let out = &mut bytes;
        out.push(b'{');
        if let Some(profile) = &self.analysis_profile {
            out.extend(b"\"analysis_profile\":");
            out.extend(json::canonical(profile));
            out.push(b',');
        }
        text(out, "\"authority\":", Some(self.authority.as_str()));
        text(out, ",\"confidence\":", Some(self.confidence.as_str()));
        out.extend(b",\"environment\":");
        json::write_value(out, &json::to_value(&self.environment));
        if form == Form::Whole {
            out.extend(b",\"evidence_id\":");
            id(out, &self.evidence_id);
        }
        out.extend(b",\"evidence_links\":");
        json::write_list(out, &self.evidence_links, id);
        out.extend(b",\"limitations\":");
        json::write_list(out, &self.limitations, |out, limitation| json::write_string(out, limitation));
        out.extend(b",\"locations\":");
        json::write_value(out, &json::to_value(&self.locations));
        out.extend(b",\"normalized_result\":");
        json::write_value(out, &self.normalized_result);
        text(out, ",\"operation\":", Some(&self.operation));
        out.extend(b",\"parameters\":");
        json::write_object(out, &self.parameters);
        text(out, ",\"predicate_type\":", Some(&self.predicate_type));
        text(out, ",\"provider\":{\"id\":", Some(&self.provider.id));
        text(out, ",\"name\":", Some(&self.provider.name));
        text(out, ",\"version\":", self.provider.version.as_deref());
        out.extend(b"},\"raw_result\":");
        json::write_value(out, &self.raw_result);
        out.extend(b",\"schema_version\":2,\"subject\":");
        match &self.subject {
            None => out.extend(b"null"),
            Some(subject) => {
                text(out, "{\"architecture\":", subject.architecture.map(Architecture::as_str));
                out.extend(b",\"digest\":{\"sha256\":\"");
                out.extend_from_slice(&subject.sha256().hex());
                text(out, "\"},\"format\":", Some(subject.format.as_str()));
                if form != Form::Preimage {
                    text(out, ",\"local_path\":", Some(&subject.local_path));
                    text(out, ",\"name\":", Some(&subject.name));
                }
                out.push(b'}');
            }
        }
        out.push(b'}');
        bytes
    }
}

fn filled(what: &str, text: &str) -> Result<()> {
    if text.is_empty() { Err(Error::refused("invalid-shape", format!("{what} must not be empty"))) } else { Ok(()) }
}
