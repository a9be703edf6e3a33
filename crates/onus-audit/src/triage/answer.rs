//! What the repository says to one mention.

use super::citation::{Status, Whereabouts};

#[derive(Debug, Clone)]
pub struct Said {
    pub status: Status,
    pub whereabouts: Option<Whereabouts>,
    pub note: String,
    /// A text to look for in the project's other versions.
    pub sought: Option<String>,
    /// Nothing in the report says that it is the project's, so it counts only if another version has it.
    pub is_unclaimed: bool,
}

/// `None` where the mention is not about the project.
pub type Answer = Option<Said>;

fn said(status: Status, whereabouts: Option<Whereabouts>, note: String) -> Answer {
    Some(Said {
        status,
        whereabouts,
        note,
        sought: None,
        is_unclaimed: false,
    })
}

pub fn found(note: String) -> Answer {
    said(Status::Found, None, note)
}

pub fn missing(whereabouts: Option<Whereabouts>, note: String) -> Answer {
    said(Status::Missing, whereabouts, note)
}

pub fn unknown(note: impl Into<String>) -> Answer {
    said(Status::NotEvaluable, None, note.into())
}

pub fn seeking(answer: Answer, text: impl Into<String>) -> Answer {
    answer.map(|said| Said {
        sought: Some(text.into()),
        ..said
    })
}

pub fn is_found(answer: &Answer) -> bool {
    answer
        .as_ref()
        .is_some_and(|said| said.status == Status::Found)
}
