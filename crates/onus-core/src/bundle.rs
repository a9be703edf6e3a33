//! The lists of a bundle that are computed from its records.

use std::collections::HashSet;
use std::hash::Hash;

use icu_collator::Collator;
use icu_collator::options::CollatorOptions;
use serde::{Deserialize, Serialize};

use crate::evidence::{Architecture, Authority, Environment, Evidence, Format, Provider, Sha256};
use crate::json::nullable;
use crate::{Code, Error, EvidenceId, Result};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Artifact {
    digest: Sha256,
    format: Format,
    #[serde(deserialize_with = "nullable")]
    architecture: Option<Architecture>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    evidence_id: EvidenceId,
    operation: String,
    authority: Authority,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Capture {
    evidence_id: EvidenceId,
    predicate_type: String,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    pub artifacts: Vec<Artifact>,
    pub providers: Vec<Provider>,
    pub environments: Vec<Environment>,
    pub scenarios: Vec<Scenario>,
    pub captures: Vec<Capture>,
}

impl Manifest {
    /// Refuses a stated manifest that differs from this computed one, order included.
    pub fn check_stated(&self, stated: &Self) -> Result<()> {
        let lists = [
            ("artifacts", self.artifacts == stated.artifacts),
            ("providers", self.providers == stated.providers),
            ("environments", self.environments == stated.environments),
            ("scenarios", self.scenarios == stated.scenarios),
            ("captures", self.captures == stated.captures),
        ];
        match lists.iter().find(|(_, equal)| !equal) {
            Some((list, _)) => Err(Error::refused(
                Code::ManifestMismatch,
                format!("`{list}` is not the list, in order, that the records give"),
            )),
            None => Ok(()),
        }
    }
}

/// Takes records in the order of their ids.
#[derive(Default)]
pub struct ManifestBuilder {
    artifacts: Distinct<Artifact>,
    providers: Distinct<Provider>,
    environments: Distinct<Environment>,
    scenarios: Vec<Scenario>,
    captures: Vec<Capture>,
    last: Option<EvidenceId>,
}

impl ManifestBuilder {
    pub fn add(&mut self, record: &Evidence) -> Result<()> {
        let evidence_id = record.evidence_id;
        match self.last.replace(evidence_id) {
            Some(last) if last == evidence_id => {
                return Err(Error::refused(
                    Code::DuplicateRecord,
                    format!("{} appears twice", last.short()),
                ));
            }
            Some(last) if last > evidence_id => {
                return Err(Error::refused(
                    Code::RecordOrder,
                    "records must be in the order of their ids",
                ));
            }
            _ => {}
        }
        if let Some(subject) = &record.subject {
            self.artifacts.add(&Artifact {
                digest: subject.digest,
                format: subject.format,
                architecture: subject.architecture,
            });
        }
        self.providers.add(&record.provider);
        if let Some(environment) = &record.environment {
            self.environments.add(environment);
        }
        if record.authority == Authority::ControlledReplay {
            self.scenarios.push(Scenario {
                evidence_id,
                operation: record.operation.clone(),
                authority: record.authority,
            });
        }
        if record.predicate_type.starts_with("rea.process-capture/") {
            self.captures.push(Capture {
                evidence_id,
                predicate_type: record.predicate_type.clone(),
            });
        }
        Ok(())
    }

    pub fn finish(self) -> Manifest {
        Manifest {
            artifacts: self.artifacts.collated(),
            providers: self.providers.collated(),
            environments: self.environments.collated(),
            scenarios: self.scenarios,
            captures: self.captures,
        }
    }
}

/// Distinct values in order of first use, which breaks ties of the collation.
struct Distinct<T> {
    seen: HashSet<T>,
    in_order: Vec<T>,
}

impl<T> Default for Distinct<T> {
    fn default() -> Self {
        Self {
            seen: HashSet::new(),
            in_order: Vec::new(),
        }
    }
}

impl<T: Clone + Eq + Hash + Serialize> Distinct<T> {
    fn add(&mut self, value: &T) {
        if self.in_order.last() != Some(value) && !self.seen.contains(value) {
            self.seen.insert(value.clone());
            self.in_order.push(value.clone());
        }
    }

    /// The format compares compact JSON with keys in declared order, by ICU's root collation.
    fn collated(self) -> Vec<T> {
        let collator = Collator::try_new(Default::default(), CollatorOptions::default())
            .expect("root collation data is compiled in");
        let mut keyed: Vec<_> = self
            .in_order
            .into_iter()
            .map(|value| (serde_json::to_string(&value).unwrap_or_default(), value))
            .collect();
        keyed.sort_by(|a, b| collator.compare(&a.0, &b.0));
        keyed.into_iter().map(|(_, value)| value).collect()
    }
}
