//! A report after triage, as JSON and in words.

use onus_core::document::Document;
use onus_core::text::count;
use onus_core::{Code, Error, Outcome, Result};
use onus_git::{Oid, Repository};
use schemars::JsonSchema;
use serde::Serialize;

use super::citation::{CAVEAT, Citation, Status, status_of_all};
use super::version::{Version, Versions};
use super::{lookup, mentions};
use crate::facts::some_of;

const MOST_MENTIONS: usize = 2000;

pub struct Triaged {
    pub(crate) versions: Versions,
    pub(super) reading: mentions::Reading,
    pub(super) files: Vec<String>,
    pub(crate) citations: Vec<Citation>,
    /// The reporter's own names, and those of libraries.
    ignored: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Revision {
    name: String,
    commit: Oid,
    chosen: &'static str,
    untagged: Option<String>,
    /// The other versions that the report may mean.
    also: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct TriageView {
    revision: Revision,
    citations: Vec<Citation>,
    ignored: Vec<String>,
    note: &'static str,
}

pub fn triage(report: &str, repository: &Repository, versions: Versions) -> Result<Triaged> {
    let reading = mentions::read(report, &repository.name());
    if reading.mentions.len() > MOST_MENTIONS {
        return Err(Error::not_evaluable(
            Code::TooLarge,
            "the report cites more than the limit of 2,000 things",
        ));
    }
    let (citations, ignored) = lookup::all(repository, &versions, &reading)?;
    let files = repository.files(&versions.meant[0].commit)?;
    Ok(Triaged {
        versions,
        reading,
        files,
        citations,
        ignored,
    })
}

impl Triaged {
    /// The likeliest.
    pub(crate) fn version(&self) -> &Version {
        &self.versions.meant[0]
    }

    pub fn outcome(&self) -> Outcome {
        status_of_all(&self.citations, self.versions.untagged.is_some()).outcome()
    }

    pub fn view(&self) -> TriageView {
        let Version {
            name,
            commit,
            chosen,
        } = self.version();
        TriageView {
            revision: Revision {
                name: name.clone(),
                commit: commit.clone(),
                chosen,
                untagged: self.versions.untagged.clone(),
                also: self.versions.meant[1..]
                    .iter()
                    .map(|version| version.name.clone())
                    .collect(),
            },
            citations: self.citations.clone(),
            ignored: self.ignored.clone(),
            note: CAVEAT,
        }
    }

    pub fn document(&self) -> Document {
        let (mut document, mut sorted) = (
            Document::default(),
            self.citations.iter().collect::<Vec<_>>(),
        );
        sorted.sort_by_key(|citation| citation.status);
        for citation in sorted {
            let note = Some(citation.note.clone()).filter(|note| *note != citation.text);
            document.verdict(
                citation.status.outcome(),
                citation.status,
                format!(
                    "{} {} (line {})",
                    citation.kind,
                    citation.shown(),
                    citation.line
                ),
                note.into_iter()
                    .chain(
                        citation
                            .version
                            .iter()
                            .map(|version| format!("in {version}")),
                    )
                    .collect(),
            );
        }
        let missing = self
            .citations
            .iter()
            .filter(|citation| citation.status == Status::Missing)
            .count();
        document.fields([
            (
                "Compared with",
                format!(
                    "{} ({}): {}",
                    self.version().name,
                    self.version().commit.short(),
                    self.version().chosen
                ),
            ),
            (
                "Or else",
                some_of(self.versions.meant[1..].iter().map(|version| &version.name)),
            ),
            (
                "No tag for",
                self.versions.untagged.clone().unwrap_or_default(),
            ),
            (
                "Checked",
                format!(
                    "{}, {missing} missing",
                    count(self.citations.len(), "citation")
                ),
            ),
            ("Not the project's", some_of(&self.ignored)),
        ]);
        document.paragraph(if self.citations.is_empty() {
            "The report cites nothing that can be checked."
        } else {
            CAVEAT
        });
        document
    }
}
