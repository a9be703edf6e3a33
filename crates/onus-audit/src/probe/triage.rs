//! The triage of a report in free prose as a record.

use onus_core::evidence::Evidence;
use onus_core::probe::{Content, Instrument};
use onus_core::text::join;
use onus_core::{Digest, EvidenceId, Result, text};
use onus_flow::{Observed, Probe, Repeat, Repetition, Repetitions, Series, World};
use onus_git::{Oid, Repository};
use onus_ledger::Ledger;
use serde::{Deserialize, Serialize};

use super::fact::READS;
use crate::triage::{self, CAVEAT, Citation, Triaged, Version, Versions};

pub struct Triage;

#[derive(Serialize, Deserialize)]
pub struct Parameters {
    pub name: String,
    report: Content,
    commit: Oid,
    /// The other versions that the report may mean, and whether it may mean the commits near them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    also: Vec<(String, Oid)>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_open: bool,
    /// A version that the report names, and that had no tag. The commit then only stands in for it.
    pub untagged: Option<String>,
}

impl Probe for Triage {
    const OPERATION: &'static str = "triage";
    const INSTRUMENTS: &'static [Instrument] = &[READS];
    type Parameters = Parameters;
    type Observation = Vec<Citation>;
}

impl Series for Triage {
    fn question(parameters: &Parameters) -> Digest {
        onus_core::json::digest(&parameters.report)
    }
}

fn witness(
    ledger: &Ledger,
    repository: &Repository,
    parameters: &Parameters,
    triaged: &Triaged,
    blobs: Vec<Vec<u8>>,
    repeats: Option<&Evidence>,
) -> Result<EvidenceId> {
    let draft = Triage::record(
        &repository.subject(&parameters.commit),
        parameters,
        &triaged.citations,
    )
    .limited_by([CAVEAT]);
    Ok(onus_flow::witness_latest::<Triage>(ledger, draft, blobs, repeats)?.evidence_id)
}

pub fn record(
    ledger: &Ledger,
    repository: &Repository,
    name: &str,
    report: &str,
    triaged: &Triaged,
) -> Result<EvidenceId> {
    let mut blobs = Vec::new();
    let parameters = Parameters {
        name: name.to_owned(),
        report: Content::of(report.as_bytes(), &mut blobs),
        commit: triaged.version().commit.clone(),
        also: triaged.versions.meant[1..]
            .iter()
            .map(|version| (version.name.clone(), version.commit.clone()))
            .collect(),
        is_open: triaged.versions.is_open,
        untagged: triaged.versions.untagged.clone(),
    };
    witness(ledger, repository, &parameters, triaged, blobs, None)
}

impl Repeat for Triage {
    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        let repeat = |recorded: &Observed<Self>| {
            let Parameters {
                report,
                commit,
                also,
                is_open,
                ..
            } = &recorded.parameters;
            let repository = world.repository_with(commit)?;
            let named = [(commit.short().to_owned(), commit.clone())]
                .into_iter()
                .chain(also.iter().cloned());
            let meant = named
                .map(|(name, commit)| Version {
                    name,
                    commit,
                    chosen: "as recorded",
                })
                .collect();
            let triaged = triage::triage(
                &text::decode(&world.ledger.content(report)?)?,
                &repository,
                Versions {
                    is_open: *is_open,
                    ..Versions::exactly(meant)
                },
            )?;
            let id = witness(
                world.ledger,
                &repository,
                &recorded.parameters,
                &triaged,
                Vec::new(),
                Some(&recorded.held),
            )?;
            let statuses = |citations: &[Citation]| {
                join(
                    citations
                        .iter()
                        .map(|citation| format!("{} {}", citation.shown(), citation.status)),
                    ", ",
                )
            };
            Ok(Repetition::comparing(
                id,
                &statuses(&recorded.observation),
                &statuses(&triaged.citations),
            ))
        };
        Ok(recorded.iter().map(repeat).collect())
    }
}
