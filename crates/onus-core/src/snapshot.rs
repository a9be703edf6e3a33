//! Cache keys, and the snapshot file that carries cached answers between ledgers.

use serde::{Deserialize, Serialize};

use crate::evidence::{Architecture, Evidence, Format, Location, Profile, Provider, Subject};
use crate::json::{self, Object, Value, Version, json, nullable};
use crate::{Digest, QueryId};

pub const MOST_ENTRIES: usize = 10_000;

words! {
    pub enum TargetKind { Executable = "executable", Database = "database", Archive = "archive", Artifact = "artifact" }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    pub sha256: Digest,
    pub kind: TargetKind,
    pub format: Format,
    #[serde(deserialize_with = "nullable")]
    pub architecture: Option<Architecture>,
}

impl Target {
    pub fn of(subject: &Subject) -> Self {
        // A snapshot's target has no format for a universal file; it names the slice.
        let format = if subject.format == Format::MachOUniversal {
            Format::MachO
        } else {
            subject.format
        };
        let kind = match format {
            Format::Elf | Format::Pe | Format::MachO => TargetKind::Executable,
            Format::AnalysisDatabase | Format::Hopper => TargetKind::Database,
            Format::Zip
            | Format::Ipa
            | Format::Apk
            | Format::Msix
            | Format::Appx
            | Format::Asar
            | Format::Dmg
            | Format::Pkg => TargetKind::Archive,
            _ => TargetKind::Artifact,
        };
        Self {
            sha256: subject.sha256(),
            kind,
            format,
            architecture: subject.architecture,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    pub provider: Provider,
    pub analysis_profile: Profile,
}

impl Binding {
    pub fn of(profile: &Profile) -> Self {
        Self {
            provider: profile.provider.clone(),
            analysis_profile: profile.clone(),
        }
    }
}

pub fn query_id(
    target: &Target,
    binding: &Binding,
    operation: &str,
    parameters: &Object,
) -> QueryId {
    QueryId(json::digest(
        &json!({"target": target, "binding": binding, "operation": operation, "parameters": parameters}),
    ))
}

impl Evidence {
    /// The cache key that this record answers. Runs are never cached.
    pub fn query_id(&self) -> Option<QueryId> {
        let (subject, profile) = (self.subject.as_ref()?, self.analysis_profile.as_ref()?);
        self.environment.is_none().then(|| {
            query_id(
                &Target::of(subject),
                &Binding::of(profile),
                &self.operation,
                &self.parameters,
            )
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExecutionSubject {
    pub path: String,
    pub sha256: Digest,
    pub format: Format,
    #[serde(deserialize_with = "nullable")]
    pub architecture: Option<Architecture>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Execution {
    pub result: Value,
    pub raw_result: Value,
    pub provider: Provider,
    pub limitations: Vec<String>,
    pub locations: Vec<Location>,
    #[serde(deserialize_with = "nullable")]
    pub subject: Option<ExecutionSubject>,
}

impl Execution {
    pub fn of(record: &Evidence) -> Self {
        let subject = record.subject.as_ref().map(|subject| ExecutionSubject {
            path: if subject.local_path.is_empty() {
                subject.name.clone()
            } else {
                subject.local_path.clone()
            },
            sha256: subject.sha256(),
            format: subject.format,
            architecture: subject.architecture,
        });
        Self {
            result: record.normalized_result.clone(),
            raw_result: record.raw_result.clone(),
            provider: record.provider.clone(),
            limitations: record.limitations.clone(),
            locations: record.locations.clone(),
            subject,
        }
    }

    /// The format leaves an answer unhashed, so it is held against the record, which is hashed.
    pub fn is_backed_by(&self, record: &Evidence) -> bool {
        let unnamed = |execution: &Self| {
            json::canonical(&Self {
                subject: None,
                ..execution.clone()
            })
        };
        unnamed(self) == unnamed(&Self::of(record))
            && self
                .subject
                .as_ref()
                .is_none_or(|subject| Some(subject.sha256) == record.target())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub query_id: QueryId,
    pub operation: String,
    pub parameters: Object,
    pub execution: Execution,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    pub snapshot_version: Version<2>,
    pub target: Target,
    pub binding: Binding,
    pub entries: Vec<Answer>,
    pub evidence_bundle: Value,
}
