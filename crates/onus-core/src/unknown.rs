//! Unknowns: open questions, each a chain of revisions, in REA's format.

mod rules;

use serde::{Deserialize, Serialize};

use crate::evidence::{Authority, Confidence, Evidence, Isolation, Provider, Subject};
use crate::json::{self, Version, json, nullable, whole};
use crate::{Code, Digest, EvidenceId, UnknownId};

pub const MUTATION_PREDICATE: &str = "rea.residual-unknown-mutation/v1";
/// The format's limit on each list of ids, and so on revisions.
pub const MOST_IDS: usize = 100;

words! {
    pub enum Status {
        Open = "open", Investigating = "investigating", Blocked = "blocked", Contradicted = "contradicted",
        Resolved = "resolved",
    }
}

words! {
    pub enum Severity { Low = "low", Medium = "medium", High = "high", Critical = "critical" }
}

words! {
    pub enum Disposition { Verified = "verified", Withdrawn = "withdrawn", OutOfScope = "out-of-scope" }
}

words! {
    pub enum Relation { Contradicts = "contradicts", DependsOn = "depends-on", RelatedTo = "related-to" }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequiredEnvironment {
    #[serde(deserialize_with = "nullable")]
    pub id: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub platform: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub architecture: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub isolation: Option<Isolation>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecommendedProbe {
    pub operation: String,
    #[serde(deserialize_with = "trimmed")]
    pub rationale: String,
}

impl RecommendedProbe {
    /// Cuts both texts to what the format allows.
    pub fn new(operation: &str, rationale: &str) -> Self {
        Self {
            operation: fit(operation, 200),
            rationale: fit(rationale, 1000),
        }
    }
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(deny_unknown_fields)]
pub struct Relationship {
    #[serde(rename = "type")]
    pub relation: Relation,
    pub unknown_id: UnknownId,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resolution {
    pub disposition: Disposition,
    #[serde(deserialize_with = "trimmed")]
    pub rationale: String,
    pub evidence_ids: Vec<EvidenceId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Unknown {
    pub registry_version: Version<1>,
    pub unknown_id: UnknownId,
    #[serde(deserialize_with = "whole")]
    pub revision: u64,
    #[serde(deserialize_with = "nullable")]
    pub previous_revision_digest: Option<Digest>,
    pub revision_digest: Digest,
    #[serde(deserialize_with = "nullable")]
    pub scope_digest: Option<Digest>,
    #[serde(deserialize_with = "trimmed")]
    pub question: String,
    #[serde(deserialize_with = "trimmed")]
    pub domain: String,
    pub status: Status,
    pub severity: Severity,
    pub supporting_evidence_ids: Vec<EvidenceId>,
    pub contradicting_evidence_ids: Vec<EvidenceId>,
    #[serde(deserialize_with = "nullable")]
    pub required_authority: Option<Authority>,
    pub required_confidence: Confidence,
    #[serde(deserialize_with = "nullable")]
    pub required_environment: Option<RequiredEnvironment>,
    pub recommended_probes: Vec<RecommendedProbe>,
    pub relationships: Vec<Relationship>,
    #[serde(deserialize_with = "nullable")]
    pub resolution: Option<Resolution>,
    pub mutation_evidence_ids: Vec<EvidenceId>,
}

/// A revision with the record of the change that made it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    pub mutation: Evidence,
    pub revision: Unknown,
}

impl Change {
    /// For a change that another process made: its record must be a record of a change, and of this one.
    pub fn check(&self) -> crate::Result<()> {
        self.mutation.check()?;
        let is_its_own = self.mutation.predicate_type == MUTATION_PREDICATE
            && self.mutation.confidence != Confidence::Observed
            && self
                .revision
                .mutation_evidence_ids
                .contains(&self.mutation.evidence_id);
        if is_its_own {
            Ok(())
        } else {
            Err(crate::Error::refused(
                Code::InvalidShape,
                "the record is not that of this change",
            ))
        }
    }
}

impl Unknown {
    /// How it relates to other unknowns, on one line.
    pub fn relations_text(&self) -> String {
        let links = self.relationships.iter();
        crate::text::join(
            links.map(|link| format!("{} {}", link.relation, link.unknown_id.short())),
            ", ",
        )
    }

    /// The reasons for its recommended probes, on one line.
    pub fn probes_text(&self) -> String {
        crate::text::join(
            self.recommended_probes.iter().map(|probe| &probe.rationale),
            "; ",
        )
    }

    /// An unknown to fill in and then pass to [`Unknown::open`].
    pub fn draft(scope_digest: Option<Digest>, domain: &str, question: &str) -> Self {
        let (domain, question) = (trim(domain), trim(question));
        Self {
            registry_version: Version,
            unknown_id: Self::id_of(scope_digest, domain, &collapse(question)),
            revision: 1,
            previous_revision_digest: None,
            revision_digest: Digest([0; 32]),
            scope_digest,
            question: question.to_owned(),
            domain: domain.to_owned(),
            status: Status::Open,
            severity: Severity::Medium,
            supporting_evidence_ids: Vec::new(),
            contradicting_evidence_ids: Vec::new(),
            required_authority: None,
            required_confidence: Confidence::Observed,
            required_environment: None,
            recommended_probes: Vec::new(),
            relationships: Vec::new(),
            resolution: None,
            mutation_evidence_ids: Vec::new(),
        }
    }

    fn id_of(scope_digest: Option<Digest>, domain: &str, question: &str) -> UnknownId {
        UnknownId(json::digest(
            &json!({"domain": domain, "question": question, "scope_digest": scope_digest}),
        ))
    }

    /// The state to ask for once a record answers it.
    #[must_use]
    pub fn verified_by(self, record: EvidenceId, why: &str) -> Self {
        let resolution = Resolution {
            disposition: Disposition::Verified,
            rationale: why.to_owned(),
            evidence_ids: vec![record],
        };
        Self {
            status: Status::Resolved,
            resolution: Some(resolution),
            supporting_evidence_ids: vec![record],
            ..self
        }
    }

    /// Makes revision 1 of a draft.
    pub fn open(mut self, subject: Option<&Subject>) -> Change {
        self.status = if self.contradicting_evidence_ids.is_empty() {
            Status::Open
        } else {
            Status::Contradicted
        };
        self.resolution = None;
        let parameters = json!({"domain": self.domain, "severity": self.severity});
        let result = json!({
            "action": "record", "question": self.question,
            "required_authority": self.required_authority, "required_confidence": self.required_confidence,
        });
        self.question = collapse(&self.question);
        self.change(subject, "record_unknown", &parameters, result)
    }

    /// Makes the next revision from an edited copy of the current one.
    pub fn revise(mut self, subject: Option<&Subject>) -> Change {
        let parameters = json!({"unknown_id": self.unknown_id, "expected_revision": self.revision});
        let result = json!({"action": "update", "status": self.status});
        self.previous_revision_digest = Some(self.revision_digest);
        self.revision += 1;
        self.change(subject, "update_unknown", &parameters, result)
    }

    fn change(
        mut self,
        subject: Option<&Subject>,
        operation: &str,
        parameters: &json::Value,
        result: json::Value,
    ) -> Change {
        let provider = Provider {
            id: "rea-unknown-registry".to_owned(),
            name: "REA residual unknown registry".to_owned(),
            version: Some("1".to_owned()),
        };
        let mut mutation = Evidence {
            predicate_type: MUTATION_PREDICATE.to_owned(),
            parameters: json::to_object(parameters),
            normalized_result: result,
            confidence: Confidence::Derived,
            authority: Authority::AnalystInference,
            ..Evidence::draft(subject.cloned(), provider, operation)
        }
        .limited_by([
            "Registry mutation evidence records analyst intent, not proof of the answer.",
        ]);
        for id in self.cited() {
            if !mutation.evidence_links.contains(&id) {
                mutation.evidence_links.push(id);
            }
        }
        let mutation = mutation.sealed();
        self.mutation_evidence_ids.push(mutation.evidence_id);
        self.normalise();
        self.revision_digest = json::digest_without(&self, "revision_digest");
        Change {
            mutation,
            revision: self,
        }
    }

    /// Sorts the lists whose order carries no meaning, so that equal states compare equal.
    pub fn normalise(&mut self) {
        for ids in [
            &mut self.supporting_evidence_ids,
            &mut self.contradicting_evidence_ids,
            &mut self.mutation_evidence_ids,
        ] {
            ids.sort();
            ids.dedup();
        }
        self.relationships.sort();
        self.relationships.dedup();
        if let Some(resolution) = &mut self.resolution {
            resolution.rationale = trim(&resolution.rationale).to_owned();
        }
    }

    /// The evidence that this revision names, mutation records aside.
    pub fn cited(&self) -> impl Iterator<Item = EvidenceId> {
        let resolving = self
            .resolution
            .iter()
            .flat_map(|resolution| &resolution.evidence_ids);
        self.supporting_evidence_ids
            .iter()
            .chain(&self.contradicting_evidence_ids)
            .chain(resolving)
            .copied()
    }

    pub fn disposition(&self) -> Option<Disposition> {
        self.resolution
            .as_ref()
            .map(|resolution| resolution.disposition)
    }

    pub fn depends_on(&self) -> impl Iterator<Item = UnknownId> {
        self.relationships
            .iter()
            .filter(|link| link.relation == Relation::DependsOn)
            .map(|link| link.unknown_id)
    }
}

/// ECMAScript's white space, which ids depend on: unlike Rust's, it has U+FEFF and lacks U+0085.
fn is_space(c: char) -> bool {
    c == '\u{feff}' || (c.is_whitespace() && c != '\u{85}')
}

fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}

fn collapse(text: &str) -> String {
    crate::text::join(text.split(is_space).filter(|word| !word.is_empty()), " ")
}

/// Trims text and cuts it to `most` UTF-16 units.
pub fn fit(text: &str, most: usize) -> String {
    let text = trim(text);
    if text.encode_utf16().count() <= most {
        return text.to_owned();
    }
    let mut units = 0;
    let fits = |c: &char| {
        units += c.len_utf16();
        units < most
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

fn trimmed<'de, D: serde::Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    String::deserialize(from).map(|text| trim(&text).to_owned())
}
