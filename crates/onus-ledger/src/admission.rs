//! The rules for records and revisions made here. Imports obey the format's own, weaker rules and settle nothing.

use std::collections::HashSet;

use onus_core::entry::Held;
use onus_core::evidence::{Authority, Confidence, Evidence};
use onus_core::json::{self, Value};
use onus_core::probe::OtherBuild;
use onus_core::unknown::{Disposition, MUTATION_PREDICATE, Unknown};
use onus_core::{Code, Error, EvidenceId, Result, UnknownId};

use crate::Ledger;

/// Parts of operation names that only ever read a file.
const STATIC_OPERATIONS: &[&str] = &[
    "disasm",
    "disassembl",
    "decompil",
    "pseudo",
    "listing",
    "xref",
    "inspect",
    "static",
];

impl Ledger {
    pub(crate) fn check_record(&self, record: &Evidence) -> Result<()> {
        record.check()?;
        if [
            MUTATION_PREDICATE,
            "rea.process-capture/v3",
            "rea.process-capture/v4",
        ]
        .contains(&record.predicate_type.as_str())
        {
            return Err(Error::refused(
                Code::ReservedPredicate,
                format!(
                    "records of type {} cannot be typed in",
                    record.predicate_type
                ),
            ));
        }
        check_labels(record)?;
        check_stated_limitations(record)?;
        let links = record
            .evidence_links
            .iter()
            .map(|&id| self.cited(id))
            .collect::<Result<Vec<_>>>()?;
        if record.confidence == Confidence::Observed {
            return Ok(());
        }
        if links.is_empty() {
            return Err(Error::refused(
                Code::NoBasis,
                format!(
                    "a record that is {} must link to what it rests on",
                    record.confidence
                ),
            )
            .hint("list those ids in evidence_links"));
        }
        if record.authority == Authority::ControlledReplay
            && links
                .iter()
                .all(|link| link.authority != Authority::ControlledReplay)
        {
            return Err(Error::refused(
                Code::ResultWithoutRun,
                "the record speaks with the authority of a run, but rests on no run",
            )
            .hint(
                "what a listing suggests is `inferred`, with the authority `analyst-inference`",
            ));
        }
        for link in &links {
            carries(
                record,
                link.inheritable_limitations().map(String::as_str),
                &link.evidence_id.short(),
            )?;
        }
        if record.confidence == Confidence::Derived {
            self.check_no_inference_under(links)
        } else {
            Ok(())
        }
    }

    fn cited(&self, id: EvidenceId) -> Result<Held> {
        self.record(id)?.ok_or_else(|| {
            Error::refused(
                Code::DanglingLink,
                format!("{} is not in the ledger, or was redacted", id.short()),
            )
        })
    }

    fn check_no_inference_under(&self, mut pending: Vec<Held>) -> Result<()> {
        let mut seen = HashSet::new();
        while let Some(basis) = pending.pop() {
            match basis.confidence {
                Confidence::Observed => {}
                Confidence::Derived => {
                    for &id in basis.evidence_links.iter().filter(|&&id| seen.insert(id)) {
                        pending.extend(self.record(id)?);
                    }
                }
                Confidence::Inferred => {
                    let message = format!(
                        "a derived record cannot rest on {}, which is inferred",
                        basis.evidence_id.short()
                    );
                    return Err(Error::refused(Code::DerivedFromInferred, message)
                        .hint("make this record `inferred` too"));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn check_change(&self, revision: &Unknown) -> Result<()> {
        revision.check()?;
        let previous = self.current(revision.unknown_id)?;
        if revision.revision == 1 && previous.is_some() {
            return Err(Error::refused(
                Code::UnknownExists,
                format!("{} already asks this question", revision.unknown_id.short()),
            ));
        }
        revision.check_follows(previous.as_ref())?;
        // What an earlier revision cited may have been redacted since; that must not freeze the unknown.
        let cited_before: HashSet<_> = previous.iter().flat_map(Unknown::cited).collect();
        revision
            .cited()
            .filter(|id| !cited_before.contains(id))
            .try_for_each(|id| self.cited(id).map(drop))?;
        for link in &revision.relationships {
            if self
                .entries_of(crate::Found::Unknown(link.unknown_id))?
                .is_empty()
            {
                return Err(Error::refused(
                    Code::DanglingLink,
                    format!("{} is not in the ledger", link.unknown_id.short()),
                ));
            }
        }
        self.check_acyclic(revision)?;
        if revision.disposition() == Some(Disposition::Verified) {
            self.check_verified(revision)?;
        }
        Ok(())
    }

    pub(crate) fn check_acyclic(&self, revision: &Unknown) -> Result<()> {
        let mut pending: Vec<UnknownId> = revision.depends_on().collect();
        let mut seen = HashSet::new();
        while let Some(id) = pending.pop() {
            if id == revision.unknown_id {
                return Err(Error::refused(
                    Code::DependencyCycle,
                    format!("{} would depend on itself", id.short()),
                ));
            }
            if seen.insert(id) {
                pending.extend(self.current(id)?.iter().flat_map(Unknown::depends_on));
            }
        }
        Ok(())
    }

    /// Whether this ledger, as it stands, bears out a revision that says `verified`.
    pub(crate) fn check_verified(&self, revision: &Unknown) -> Result<()> {
        for &id in resolving_ids(revision)? {
            let held = self.cited(id)?;
            if held.confidence != Confidence::Observed {
                return Err(Error::refused(
                    Code::WeakEvidence,
                    format!(
                        "{} is {}, and only an observation verifies an unknown",
                        id.short(),
                        held.confidence
                    ),
                ));
            }
            revision.check_qualifies(&held)?;
            if revision
                .scope_digest
                .is_some_and(|scope| Some(scope) != held.target())
            {
                return Err(Error::refused(
                    Code::WrongTarget,
                    format!("{} is about another target than the unknown", id.short()),
                ));
            }
            if !held.counts() {
                return Err(Error::refused(
                    Code::NotWitnessed,
                    format!(
                        "{} was {}, and only witnessed evidence verifies an unknown",
                        id.short(),
                        held.arrival
                    ),
                )
                .hint("observe it with onus, or repeat it with `onus replay`"));
            }
        }
        Ok(())
    }
}

pub(crate) fn resolving_ids(revision: &Unknown) -> Result<&[EvidenceId]> {
    if !revision.contradicting_evidence_ids.is_empty() {
        return Err(Error::refused(
            Code::Contradicted,
            "an unknown with contradicting evidence cannot be verified",
        ));
    }
    let ids = revision
        .resolution
        .as_ref()
        .map(|resolution| &resolution.evidence_ids[..])
        .filter(|ids| !ids.is_empty());
    ids.ok_or_else(|| {
        Error::refused(
            Code::NoEvidence,
            "an unknown cannot be verified with no evidence",
        )
        .hint("name a record with --evidence")
    })
}

/// Confidence, authority and environment must tell one story.
pub(crate) fn check_labels(record: &Evidence) -> Result<()> {
    if record.confidence == Confidence::Observed && record.authority == Authority::AnalystInference
    {
        return Err(Error::refused(
            Code::InferenceAsObservation,
            "an analyst's inference cannot be `observed`",
        )
        .hint("make it `inferred`, and link to what it rests on"));
    }
    if record.authority != Authority::ControlledReplay {
        return Ok(());
    }
    let operation = record.operation.to_ascii_lowercase();
    let only_reads = match record
        .analysis_profile
        .as_ref()
        .and_then(|profile| profile.parameters.get("executes"))
    {
        Some(Value::Bool(executes)) => !executes,
        _ => STATIC_OPERATIONS
            .iter()
            .any(|word| operation.contains(word)),
    };
    if only_reads {
        return Err(Error::refused(
            Code::StaticAsExecution,
            format!(
                "`{}` reads a file, so it cannot be a controlled replay",
                record.operation
            ),
        )
        .hint("its authority is `shipped-artifact`"));
    }
    if record.confidence == Confidence::Inferred {
        return Err(Error::refused(
            Code::ResultWithoutRun,
            "an expectation cannot have the authority of a run",
        ));
    }
    if record.environment.is_none() {
        return Err(Error::refused(
            Code::StaticAsExecution,
            "a controlled replay must name the environment in which it ran",
        ));
    }
    Ok(())
}

pub(crate) fn check_stated_limitations(record: &Evidence) -> Result<()> {
    if let Some(profile) = &record.analysis_profile {
        carries(
            record,
            profile.limitations(),
            &format!("its provider {}", record.provider.id),
        )?;
    }
    let build = record
        .parameters
        .get("build")
        .and_then(|build| json::from_value::<OtherBuild>(build).ok());
    match build
        .zip(record.target())
        .map(|(build, target)| build.limitation(target))
    {
        Some(needed) if !record.limitations.contains(&needed) => Err(Error::refused(
            Code::HiddenBuild,
            "another build ran, and the record does not say so",
        )
        .hint(format!("add the limitation: {needed}"))),
        _ => Ok(()),
    }
}

fn carries<'a>(
    record: &Evidence,
    mut needed: impl Iterator<Item = &'a str>,
    source: &str,
) -> Result<()> {
    match needed.find(|needed| !record.limitations.iter().any(|stated| stated == needed)) {
        Some(dropped) => Err(Error::refused(
            Code::DroppedLimitation,
            format!("the record drops a limitation of {source}: {dropped}"),
        )),
        None => Ok(()),
    }
}
