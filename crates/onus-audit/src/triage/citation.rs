//! One thing that a report cites, and whether the repository has it.

use onus_core::text::clip;
use onus_core::{Outcome, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const CAVEAT: &str = "That a citation exists proves nothing about the claim: most false reports cite only real code.";

words! {
    pub enum Kind { Path = "path", Line = "line", Symbol = "symbol", Commit = "commit", Snippet = "snippet" }
}

words! {
    /// From worst to best.
    pub enum Status { Missing = "missing", NotEvaluable = "not-evaluable", Found = "found" }
}

words! {
    /// Where something is that the claimed version lacks.
    pub enum Whereabouts { OtherFile = "other-file", OtherVersion = "other-version", Nowhere = "never-existed" }
}

impl Status {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Found => Outcome::Held,
            Self::NotEvaluable => Outcome::NotEvaluable,
            Self::Missing => Outcome::DidNotHold,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Citation {
    pub text: String,
    pub kind: Kind,
    pub status: Status,
    pub whereabouts: Option<Whereabouts>,
    pub note: String,
    /// In the report.
    pub line: usize,
    /// The version that has it, where that is not the first that the report may mean.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

impl Citation {
    pub fn shown(&self) -> String {
        clip(
            &self.text.split_whitespace().collect::<Vec<_>>().join(" "),
            70,
        )
    }
}

/// Finding everything shows nothing where the report cites nothing, or where its version has no tag.
pub fn status_of_all(citations: &[Citation], is_untagged: bool) -> Status {
    match citations.iter().map(|citation| citation.status).min() {
        Some(Status::Found) if is_untagged => Status::NotEvaluable,
        Some(worst) => worst,
        None => Status::NotEvaluable,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_is_found_only_with_a_citation_and_the_right_version() {
        use Status::{Found, Missing, NotEvaluable};
        let cited = |status| Citation {
            text: String::new(),
            kind: Kind::Path,
            status,
            whereabouts: None,
            note: String::new(),
            line: 1,
            version: None,
        };
        for (statuses, is_untagged, expected) in [
            (vec![Found], false, Found),
            (vec![Found], true, NotEvaluable),
            (vec![], false, NotEvaluable),
            (vec![Found, NotEvaluable, Missing], true, Missing),
        ] {
            assert_eq!(
                status_of_all(
                    &statuses.into_iter().map(cited).collect::<Vec<_>>(),
                    is_untagged
                ),
                expected
            );
        }
    }
}
