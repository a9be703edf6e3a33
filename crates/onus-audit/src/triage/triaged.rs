//! A report after triage, as JSON and in words.

use onus_core::document::Document;
use onus_core::text::count;
use onus_core::{Code, Error, Outcome, Result};
use onus_git::{Oid, Repository};
use schemars::JsonSchema;
use serde::Serialize;

use super::citation::{CAVEAT, Citation, Status, status_of_all};
use super::{lookup, mentions, version};
use crate::facts::some_of;

const MOST_MENTIONS: usize = 2000;

pub struct Triaged {
    pub(crate) version: version::Version,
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
}

#[derive(Serialize, JsonSchema)]
pub struct TriageView {
    revision: Revision,
    citations: Vec<Citation>,
    ignored: Vec<String>,
    note: &'static str,
}

pub fn triage(report: &str, repository: &Repository, revision: Option<&str>) -> Result<Triaged> {
    let version = version::find(repository, revision, report)?;
    let reading = mentions::read(report);
    if reading.mentions.len() > MOST_MENTIONS {
        return Err(Error::not_evaluable(
            Code::TooLarge,
            "the report cites more than the limit of 2,000 things",
        ));
    }
    let lookup = lookup::Lookup {
        repository,
        at: &version.commit,
        reading: &reading,
        files: repository.files(&version.commit)?,
    };
    let (citations, ignored) = lookup.all()?;
    let files = lookup.files;
    Ok(Triaged {
        version,
        reading,
        files,
        citations,
        ignored,
    })
}

impl Triaged {
    pub fn outcome(&self) -> Outcome {
        status_of_all(&self.citations, self.version.untagged.is_some()).outcome()
    }

    pub fn view(&self) -> TriageView {
        let version::Version {
            name,
            commit,
            chosen,
            untagged,
            ..
        } = &self.version;
        TriageView {
            revision: Revision {
                name: name.clone(),
                commit: commit.clone(),
                chosen,
                untagged: untagged.clone(),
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
                note.into_iter().collect(),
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
                    self.version.name,
                    self.version.commit.short(),
                    self.version.chosen
                ),
            ),
            (
                "No tag for",
                self.version.untagged.clone().unwrap_or_default(),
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
