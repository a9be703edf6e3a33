//! Checks every path, line, function, commit, stack frame and snippet of a report in free prose. It runs nothing.

mod draft;
mod lookup;
pub mod mentions;
mod version;

use std::path::Path;

use onus_core::document::Document;
use onus_core::json::{Value, json};
use onus_core::text::{clip, count};
use onus_core::{Code, Error, Outcome, Result, words};
use onus_git::Repository;
use serde::Serialize;

use crate::facts::some_of;

const MOST_MENTIONS: usize = 2000;
const CAVEAT: &str = "That a citation exists proves nothing about the claim: most false reports cite only real code.";

words! {
    pub enum Kind { Path = "path", Line = "line", Symbol = "symbol", Commit = "commit", Snippet = "snippet" }
}

words! {
    pub enum Status { Missing = "missing", NotEvaluable = "not-evaluable", Found = "found" }
}

words! {
    /// Where something is that the claimed version lacks.
    pub enum Whereabouts { OtherFile = "other-file", OtherVersion = "other-version", Nowhere = "never-existed" }
}

#[derive(Debug, Serialize)]
pub struct Citation {
    text: String,
    kind: Kind,
    status: Status,
    whereabouts: Option<Whereabouts>,
    note: String,
    /// In the report.
    line: usize,
}

impl Citation {
    fn outcome(&self) -> Outcome {
        match self.status {
            Status::Found => Outcome::Held,
            Status::NotEvaluable => Outcome::NotEvaluable,
            Status::Missing => Outcome::DidNotHold,
        }
    }

    fn shown(&self) -> String {
        clip(&self.text.split_whitespace().collect::<Vec<_>>().join(" "), 70)
    }
}

pub struct Triaged {
    version: version::Version,
    reading: mentions::Reading,
    files: Vec<String>,
    citations: Vec<Citation>,
    /// The reporter's own names, and those of libraries.
    ignored: Vec<String>,
}

pub fn triage(report: &Path, repository: &Repository, revision: Option<&str>) -> Result<Triaged> {
    let text = onus_files::read_text(report, crate::markup::MOST_REPORT_BYTES)?;
    let (version, reading) = (version::find(repository, revision, &text)?, mentions::read(&text));
    if reading.mentions.len() > MOST_MENTIONS {
        return Err(Error::not_evaluable(
            Code::TooLarge,
            format!("{} cites more than the limit of 2,000 things", report.display()),
        ));
    }
    let lookup = lookup::Lookup {
        repository,
        at: &version.commit,
        reading: &reading,
        files: repository.files(&version.commit)?,
    };
    let ((citations, ignored), files) = (lookup.all()?, lookup.files);
    Ok(Triaged { version, reading, files, citations, ignored })
}

impl Triaged {
    pub fn outcome(&self) -> Outcome {
        Outcome::of_all(
            self.citations
                .iter()
                .map(Citation::outcome)
                .chain(self.version.untagged.iter().map(|_| Outcome::NotEvaluable)),
        )
    }

    pub fn json(&self) -> Value {
        let revision = json!({"name": self.version.name, "commit": self.version.commit, "chosen": self.version.chosen, "untagged": self.version.untagged});
        json!({"revision": revision, "citations": self.citations, "ignored": self.ignored, "note": CAVEAT})
    }

    pub fn document(&self) -> Document {
        let (mut document, mut sorted) = (Document::default(), self.citations.iter().collect::<Vec<_>>());
        sorted.sort_by_key(|citation| citation.status);
        for citation in sorted {
            let note = Some(citation.note.clone()).filter(|note| *note != citation.text);
            document.verdict(
                citation.outcome(),
                citation.status,
                format!("{} {} (line {})", citation.kind, citation.shown(), citation.line),
                note.into_iter().collect(),
            );
        }
        let missing = self.citations.iter().filter(|citation| citation.status == Status::Missing).count();
        document.fields([
            (
                "Compared with",
                format!("{} ({}): {}", self.version.name, self.version.commit.short(), self.version.chosen),
            ),
            ("No tag for", self.version.untagged.clone().unwrap_or_default()),
            ("Checked", format!("{}, {missing} missing", count(self.citations.len(), "citation"))),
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
