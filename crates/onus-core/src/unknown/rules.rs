//! What makes a revision valid: alone, after its predecessor, and as a resolution.

use std::collections::BTreeSet;

use super::{MOST_IDS, MUTATION_PREDICATE, RequiredEnvironment, Status, Unknown};
use crate::evidence::{Environment, Evidence};
use crate::{Code, Error, Result, json};

impl Unknown {
    /// Checks the revision's own content.
    pub fn check(&self) -> Result<()> {
        self.check_lengths()?;
        let demand = |holds: bool, message: &str| {
            if holds {
                Ok(())
            } else {
                Err(Error::refused(Code::InvalidUnknown, message))
            }
        };
        demand(self.revision >= 1, "revisions start at 1")?;
        demand(
            (self.revision == 1) == self.previous_revision_digest.is_none(),
            "only revision 1 names no previous revision",
        )?;
        demand(
            (self.status == Status::Resolved) == self.resolution.is_some(),
            "a resolution goes with the status `resolved`, and only with it",
        )?;
        demand(
            self.status != Status::Contradicted || !self.contradicting_evidence_ids.is_empty(),
            "the status `contradicted` needs contradicting evidence",
        )?;
        demand(
            unique(
                self.supporting_evidence_ids
                    .iter()
                    .chain(&self.contradicting_evidence_ids),
            ),
            "a record is listed twice among the supporting and contradicting evidence",
        )?;
        demand(
            !self.mutation_evidence_ids.is_empty(),
            "it names no mutation record",
        )?;
        demand(
            unique(&self.mutation_evidence_ids) && unique(&self.relationships),
            "a mutation record or relationship is listed twice",
        )?;
        demand(
            self.relationships
                .iter()
                .all(|link| link.unknown_id != self.unknown_id),
            "an unknown cannot be related to itself",
        )?;
        if json::digest_without(self, "revision_digest") != self.revision_digest {
            return Err(Error::refused(
                Code::RevisionDigest,
                "the revision's digest does not match its content",
            ));
        }
        if Self::id_of(self.scope_digest, &self.domain, &self.question) != self.unknown_id {
            return Err(Error::refused(
                Code::QuestionSwapped,
                "the question, domain or scope is not the one that the id stands for",
            ));
        }
        Ok(())
    }

    fn check_lengths(&self) -> Result<()> {
        let mut texts = vec![
            ("the question", &self.question, 1000),
            ("the domain", &self.domain, 100),
        ];
        for probe in &self.recommended_probes {
            texts.extend([
                ("a probe's operation", &probe.operation, 200),
                ("a probe's rationale", &probe.rationale, 1000),
            ]);
        }
        texts.extend(
            self.resolution
                .iter()
                .map(|resolution| ("the rationale", &resolution.rationale, 1000)),
        );
        if let Some(RequiredEnvironment {
            id,
            platform,
            architecture,
            ..
        }) = &self.required_environment
        {
            for (text, most) in [(id, 200), (platform, 100), (architecture, 100)] {
                texts.extend(
                    text.iter()
                        .map(|text| ("a field of the required environment", text, most)),
                );
            }
        }
        if let Some((what, _, most)) = texts
            .iter()
            .find(|(_, text, most)| !(1..=*most).contains(&text.encode_utf16().count()))
        {
            return Err(Error::refused(
                Code::InvalidUnknown,
                format!("{what} must be 1 to {most} characters long"),
            ));
        }
        let lists = [
            (
                "supporting records",
                self.supporting_evidence_ids.len(),
                MOST_IDS,
            ),
            (
                "contradicting records",
                self.contradicting_evidence_ids.len(),
                MOST_IDS,
            ),
            (
                "resolving records",
                self.resolution
                    .as_ref()
                    .map_or(0, |resolution| resolution.evidence_ids.len()),
                MOST_IDS,
            ),
            ("revisions", self.mutation_evidence_ids.len(), MOST_IDS),
            ("relationships", self.relationships.len(), MOST_IDS),
            ("recommended probes", self.recommended_probes.len(), 20),
        ];
        match lists.iter().find(|(_, len, most)| len > most) {
            Some((what, _, most)) => Err(Error::refused(
                Code::InvalidUnknown,
                format!("an unknown has at most {most} {what}"),
            )
            .hint("continue in a new unknown that is related to this one")),
            None => Ok(()),
        }
    }

    /// Checks that this revision may follow `previous`.
    pub fn check_follows(&self, previous: Option<&Self>) -> Result<()> {
        let current = previous.map_or(0, |previous| previous.revision);
        if self.revision != current + 1 {
            return Err(Error::refused(
                Code::StaleRevision,
                format!(
                    "revision {} cannot follow revision {current}",
                    self.revision
                ),
            )
            .hint("a change must name the current revision; see `onus unknown show`"));
        }
        let Some(previous) = previous else {
            return Ok(());
        };
        if self.previous_revision_digest != Some(previous.revision_digest) {
            return Err(Error::refused(
                Code::BrokenChain,
                format!(
                    "revision {} does not name the digest of revision {current}",
                    self.revision
                ),
            ));
        }
        let environment_kept = match (&previous.required_environment, &self.required_environment) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(old), Some(new)) => {
                kept(&old.id, &new.id)
                    && kept(&old.platform, &new.platform)
                    && kept(&old.architecture, &new.architecture)
                    && kept(&old.isolation, &new.isolation)
            }
        };
        if self.required_confidence < previous.required_confidence
            || !kept(&previous.required_authority, &self.required_authority)
            || !environment_kept
        {
            return Err(Error::refused(
                Code::LoweredRequirement,
                format!("revision {} lowers or changes what the unknown requires of its evidence", self.revision),
            )
            .hint("requirements never go down; withdraw the unknown if the question no longer matters"));
        }
        Ok(())
    }

    /// Whether `record` meets the requirements that the format sets for verifying this unknown.
    pub fn check_qualifies(&self, record: &Evidence) -> Result<()> {
        let id = record.evidence_id.short();
        if record.predicate_type == MUTATION_PREDICATE
            || self.mutation_evidence_ids.contains(&record.evidence_id)
        {
            return Err(Error::refused(
                Code::WeakEvidence,
                format!("{id} records a change to an unknown, and proves nothing"),
            ));
        }
        if !self.supporting_evidence_ids.contains(&record.evidence_id) {
            return Err(Error::refused(
                Code::WeakEvidence,
                format!("{id} is not among the supporting evidence"),
            ));
        }
        if record.confidence < self.required_confidence {
            return Err(Error::refused(
                Code::WeakEvidence,
                format!(
                    "{id} is {}, and {} evidence is required",
                    record.confidence, self.required_confidence
                ),
            ));
        }
        if let Some(required) = self
            .required_authority
            .filter(|&required| required != record.authority)
        {
            return Err(Error::refused(
                Code::WrongAuthority,
                format!(
                    "{id} has the authority {}, and {required} is required",
                    record.authority
                ),
            ));
        }
        if self.required_environment.as_ref().is_some_and(|required| {
            !record
                .environment
                .as_ref()
                .is_some_and(|seen| required.met_by(seen))
        }) {
            return Err(Error::refused(
                Code::WrongEnvironment,
                format!("{id} was not observed in the required environment"),
            ));
        }
        Ok(())
    }
}

impl RequiredEnvironment {
    fn met_by(&self, seen: &Environment) -> bool {
        [
            (&self.id, &seen.id),
            (&self.platform, &seen.platform),
            (&self.architecture, &seen.architecture),
        ]
        .iter()
        .all(|(required, seen)| required.as_ref().is_none_or(|required| required == *seen))
            && self
                .isolation
                .is_none_or(|required| required == seen.isolation)
    }
}

fn kept<T: PartialEq>(old: &Option<T>, new: &Option<T>) -> bool {
    old.is_none() || old == new
}

fn unique<T: Ord>(items: impl IntoIterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    items.into_iter().all(|item| seen.insert(item))
}
