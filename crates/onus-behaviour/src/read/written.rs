//! The keys of a claims file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use onus_core::completion::ClaimId;
use onus_core::evidence::{Authority, Confidence};
use onus_core::json::Value as Any;
use onus_core::unknown::{RecommendedProbe, Severity, Unknown};
use onus_core::{Digest, Error, Result, text};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Value as Toml;

use crate::claim::scenario::Observed;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Written {
    #[schemars(with = "String")]
    pub id: ClaimId,
    pub text: String,
    #[schemars(with = "Any")]
    pub function: Toml,
    pub prototype: Option<String>,
    pub cases: Option<Vec<WrittenCase>>,
    #[schemars(with = "Option<Any>")]
    pub expect: Option<Toml>,
    pub model: Option<WrittenModel>,
    pub same_as: Option<WrittenBuild>,
    #[schemars(with = "Option<BTreeMap<String, Any>>")]
    pub over: Option<BTreeMap<String, Toml>>,
    #[serde(default, alias = "headers")]
    pub include: Vec<String>,
    #[serde(default)]
    pub code: String,
    #[serde(default)]
    pub setup: String,
    #[schemars(with = "Option<Vec<Any>>")]
    pub args: Option<Vec<Toml>>,
    #[serde(default)]
    pub teardown: String,
    #[serde(default)]
    pub observe: Vec<Observed>,
    #[serde(default)]
    pub ensure: Vec<String>,
    pub calls: Option<Vec<String>>,
    #[serde(default)]
    pub ulps: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WrittenBuild {
    pub target: PathBuf,
    pub function: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WrittenCase {
    #[serde(default)]
    #[schemars(with = "Vec<Any>")]
    pub args: Vec<Toml>,
    #[schemars(with = "Option<Any>")]
    pub returns: Option<Toml>,
    pub outcome: Option<String>,
    /// All that it writes to its standard output.
    pub prints: Option<String>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Any>")]
    pub buffers: BTreeMap<String, Toml>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WrittenModel {
    /// A C file, relative to the claims file.
    pub source: Option<PathBuf>,
    /// In its place, the id of a decompiler's output in the ledger.
    pub record: Option<String>,
    pub function: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    #[serde(alias = "question")]
    text: String,
    /// A label for the file's readers.
    #[serde(rename = "id")]
    _id: Option<String>,
    #[schemars(with = "Option<String>")]
    severity: Option<Severity>,
    #[serde(alias = "required_authority")]
    #[schemars(with = "Option<String>")]
    authority: Option<Authority>,
    #[serde(alias = "required_confidence")]
    #[schemars(with = "Option<String>")]
    confidence: Option<Confidence>,
    probe: Option<String>,
}

impl Question {
    pub fn draft(&self, target: Digest) -> Unknown {
        let draft = Unknown::draft(Some(target), "behaviour", &self.text);
        Unknown {
            severity: self.severity.unwrap_or(draft.severity),
            required_authority: Some(self.authority.unwrap_or(Authority::ControlledReplay)),
            required_confidence: self.confidence.unwrap_or(draft.required_confidence),
            recommended_probes: self
                .probe
                .iter()
                .map(|probe| RecommendedProbe::new(probe, probe))
                .collect(),
            ..draft
        }
    }
}

impl Written {
    pub fn has_no_set_up(&self) -> bool {
        let has_code = [&self.code, &self.setup, &self.teardown]
            .iter()
            .any(|code| !code.is_empty());
        let describes_memory = self
            .over
            .iter()
            .flat_map(BTreeMap::values)
            .any(Toml::is_table);
        !has_code
            && !describes_memory
            && self.include.is_empty()
            && self.observe.is_empty()
            && self.ensure.is_empty()
            && self.args.is_none()
            && self.calls.is_none()
    }

    pub fn model_record(&self) -> Option<&str> {
        self.model.as_ref()?.record.as_deref()
    }

    /// An RVA may be written without quotes.
    pub fn function(&self) -> Result<String> {
        match &self.function {
            Toml::Integer(rva) => Ok(format!("{rva:#x}")),
            other => scalar(other),
        }
    }
}

pub fn scalar(written: &Toml) -> Result<String> {
    match written {
        Toml::String(text) => Ok(text.clone()),
        Toml::Float(number) => Ok(format!("{number:?}")),
        Toml::Integer(_) | Toml::Boolean(_) => Ok(written.to_string()),
        _ => Err(Error::usage(format!(
            "expected a number or a string, found {}",
            text::clip(&written.to_string(), 60)
        ))),
    }
}
