//! The four questions, asked of one entry and of nothing else.

use onus_core::document::Document;
use onus_core::entry::{Arrival, Kind};
use onus_core::json::{self, json};
use onus_core::text::{clip, join};
use onus_core::{ActionId, Code, Error, IngressId, Outcome, Result};
use onus_ledger::{Entry, Ledger};
use schemars::JsonSchema;
use serde::Serialize;

use crate::entry::{Action, Attribution, Link, Motive};

onus_core::words! {
    pub enum Question {
        Human = "Which human?",
        Workload = "Which workload, and which run?",
        Chain = "Through what chain of delegation?",
        Motive = "On what motivating input, from what origin?",
    }
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Answer {
    pub question: Question,
    pub answered_from_single_entry: bool,
    pub answer: Option<String>,
    /// How it is known, or why it is not.
    pub why: Vec<String>,
}

impl Answer {
    pub fn given(question: Question, answer: String, how: Vec<String>) -> Self {
        Self {
            question,
            answered_from_single_entry: true,
            answer: Some(answer),
            why: how,
        }
    }

    pub fn missing(question: Question, why: Vec<String>) -> Self {
        Self {
            question,
            answered_from_single_entry: false,
            answer: None,
            why,
        }
    }

    pub fn outcome(&self) -> Outcome {
        if self.answered_from_single_entry {
            Outcome::Held
        } else {
            Outcome::NotEvaluable
        }
    }

    pub fn write(&self, document: &mut Document) {
        let word = if self.answered_from_single_entry {
            "answered"
        } else {
            "unanswered"
        };
        let title = format!(
            "{} {}",
            self.question,
            self.answer.as_deref().unwrap_or_default()
        );
        document.verdict(self.outcome(), word, title.trim_end(), self.why.clone());
    }
}

pub struct Attributed {
    pub id: ActionId,
    pub entry: Entry,
    pub action: Action,
    pub answers: [Answer; 4],
}

/// A field that answers nothing is null.
#[derive(Serialize, JsonSchema)]
pub struct EntryView {
    #[serde(flatten)]
    action: Action,
    id: ActionId,
    index: u64,
    #[schemars(with = "String")]
    time: jiff::Timestamp,
}

#[derive(Serialize, JsonSchema)]
pub struct AttributedView {
    pub entry: EntryView,
    pub questions: Vec<Answer>,
}

fn described(motive: &Motive) -> String {
    let (source, low) = (
        &motive.source,
        if motive.source.trust == 0 {
            " (low: outsiders can write it)"
        } else {
            ""
        },
    );
    format!(
        "{}, from {}, trust {}{low}",
        clip(&source.reference, 200),
        source.origin,
        source.trust
    )
}

fn motive_of(action: &Action, is_attested: bool) -> Answer {
    let listed =
        |ids: &[IngressId]| (!ids.is_empty()).then(|| join(ids.iter().map(IngressId::short), ", "));
    let others = listed(&action.also_in).map(|ids| format!("the arguments also appear in {ids}"));
    let Some(motive) = &action.motivating_input else {
        let why = match (listed(&action.may_be_in), &others) {
            (Some(ids), _) => format!(
                "other input may hold the arguments too, in another spelling or in a part that was redacted or not kept: {ids}"
            ),
            (None, Some(_)) => "no one input stands out".to_owned(),
            (None, None) => {
                "no trusted runtime declared one, and no recorded input holds the arguments"
                    .to_owned()
            }
        };
        return Answer::missing(Question::Motive, [why].into_iter().chain(others).collect());
    };
    let Some(witness) = motive.source.vouched_by.as_ref().filter(|_| is_attested) else {
        return Answer::missing(
            Question::Motive,
            vec![
                "no trusted identity recorded the input".to_owned(),
                format!("claimed: {}", described(motive)),
            ],
        );
    };
    let link = match motive.link {
        Link::Declared => "declared by the runtime".to_owned(),
        Link::Derived => format!("derived: it holds {}", motive.matched.join(", ")),
    };
    let excerpt = Some(&motive.source.excerpt)
        .filter(|excerpt| !excerpt.is_empty())
        .map(|excerpt| format!("\"{}\"", join(excerpt.split_whitespace(), " ")));
    let how = [format!(
        "{link}; recorded by {witness} [{}]",
        motive.ingress.short()
    )];
    Answer::given(
        Question::Motive,
        described(motive),
        how.into_iter().chain(excerpt).chain(others).collect(),
    )
}

fn action_of(entry: &Entry) -> Result<Action> {
    if !entry.leaf.is(Kind::Action) {
        return Err(Error::usage(format!(
            "entry {} is {}, and not an action",
            entry.leaf.index, entry.leaf.kind
        ))
        .hint("list actions with `onus log --kind action`"));
    }
    let body = entry.body.as_ref().ok_or_else(|| {
        Error::not_evaluable(
            Code::Redacted,
            format!(
                "entry {} was redacted, and answers nothing",
                entry.leaf.index
            ),
        )
    })?;
    json::from_value(body)
}

/// From the entry alone, and so without the excerpt of its input.
pub fn attribute(entry: Entry) -> Result<Attributed> {
    let action = action_of(&entry)?;
    Ok(answer(entry, action))
}

pub fn attribute_with_excerpt(ledger: &Ledger, entry: Entry) -> Result<Attributed> {
    let mut action = action_of(&entry)?;
    if let Some(motive) = &mut action.motivating_input {
        motive.read_excerpt(ledger)?;
    }
    Ok(answer(entry, action))
}

fn answer(entry: Entry, mut action: Action) -> Attributed {
    let is_attested = entry.leaf.arrival == Arrival::Witnessed;
    if !is_attested {
        action.who = Attribution::default();
    }
    let ask =
        |question, field: &str, answer: Option<(String, String)>, lacking: &str| match answer {
            Some((answer, how)) => Answer::given(question, answer, vec![how]),
            None => {
                let why = if is_attested {
                    lacking
                } else {
                    "no writer recorded the entry"
                }
                .to_owned();
                let claimed = action.claims.get(field).map(|claim| {
                    format!("claimed by the caller: {}", clip(&claim.to_string(), 200))
                });
                Answer::missing(question, [why].into_iter().chain(claimed).collect())
            }
        };
    let who = action.who.clone();
    let by_token = format!(
        "a token of {}, verified by the writer",
        who.issuer.unwrap_or_default()
    );
    let through = who
        .relayed_by
        .map(|proxy| format!(", relayed by {proxy}"))
        .unwrap_or_default();
    let no_human = match &who.principal {
        Some(client) => format!("the token is the client {client}'s own, and names no human"),
        None => "the request had no delegated token".to_owned(),
    };
    let no_run = match &who.workload {
        Some(workload) => {
            format!(
                "the workload is {workload}, and nothing tells its runs apart: an SVID needs a `jti` for that"
            )
        }
        None => {
            "neither a socket's credentials nor an SVID showed the agent and its run".to_owned()
        }
    };
    // Stored entries name an SVID without an id by its digest, which all of a workload's processes share.
    let instance = who
        .instance
        .filter(|instance| !instance.starts_with("the holder of SVID sha256:"));
    let run = who.workload.zip(instance).map(|(workload, instance)| {
        (
            format!("{workload}, {instance}"),
            who.attested_by.unwrap_or_default() + &through,
        )
    });
    let answers = [
        ask(
            Question::Human,
            "principal",
            who.principal
                .filter(|_| !who.principal_is_machine)
                .map(|human| (human, by_token)),
            &no_human,
        ),
        ask(Question::Workload, "workload", run, &no_run),
        ask(
            Question::Chain,
            "chain",
            who.chain
                .map(|chain| (chain.join(" → "), "the token's `act` claims".to_owned())),
            "no token named an actor",
        ),
        motive_of(&action, is_attested),
    ];
    Attributed {
        id: ActionId(entry.key),
        entry,
        action,
        answers,
    }
}

impl Attributed {
    pub fn outcome(&self) -> Outcome {
        Outcome::of_all(self.answers.iter().map(Answer::outcome))
    }

    pub fn view(&self) -> AttributedView {
        let mut action = self.action.clone();
        let [.., motive] = &self.answers;
        if !motive.answered_from_single_entry
            && let Some(claimed) = action.motivating_input.take()
        {
            action
                .claims
                .insert("motivating_input".to_owned(), json!(claimed));
        }
        let entry = EntryView {
            action,
            id: self.id,
            index: self.entry.leaf.index,
            time: self.entry.leaf.time,
        };
        AttributedView {
            entry,
            questions: self.answers.to_vec(),
        }
    }

    pub(crate) fn title(&self) -> String {
        format!(
            "{}({}) at {:.0} [{}]",
            self.action.tool,
            clip(&self.action.arguments.to_string(), 200),
            self.entry.leaf.time,
            self.id.short()
        )
    }

    pub fn document(&self) -> Document {
        let mut document =
            Document::saying(format!("Entry {}: {}", self.entry.leaf.index, self.title()));
        self.answers
            .iter()
            .for_each(|answer| answer.write(&mut document));
        document
    }
}
