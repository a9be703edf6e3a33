//! The four questions, asked of one entry and of nothing else.

use onus_core::document::Document;
use onus_core::entry::{Arrival, Kind};
use onus_core::json::{self, json};
use onus_core::text::{clip, count, join};
use onus_core::{ActionId, Code, Error, IngressId, Outcome, Result};
use onus_ledger::{Entry, Ledger};
use schemars::JsonSchema;
use serde::Serialize;

use crate::entry::{Action, Attribution, Cited, Link, Motive, Trace, Traced};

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

fn cited(inputs: &[Cited]) -> String {
    let one = |input: &Cited| format!("{} [{}]", input.origin, input.ingress.short());
    join(inputs.iter().map(one), ", ")
}

/// What the search found, whether or not it names a motive.
fn trace_lines(trace: &Trace) -> Vec<String> {
    let listed = |ids: &[IngressId]| join(ids.iter().map(IngressId::short), ", ");
    let mut lines = Vec::new();
    for Traced {
        argument,
        part,
        from,
    } in &trace.sources
    {
        let from = if from.is_empty() {
            "no input".to_owned()
        } else {
            cited(from)
        };
        lines.push(format!(
            "{argument}: \"{}\" from {from}",
            join(part.split_whitespace(), " ")
        ));
    }
    if !trace.candidates.is_empty() {
        lines.push(format!("candidates: {}", cited(&trace.candidates)));
    }
    if !trace.also_in.is_empty() {
        lines.push(format!(
            "the arguments also appear in {}",
            listed(&trace.also_in)
        ));
    }
    let read = &trace.read_before;
    if read.count > 0 {
        let shown = &read.newest[..read.newest.len().min(3)];
        lines.push(format!(
            "read before: {}; the newest: {}",
            count(read.count, "less trusted input"),
            cited(shown)
        ));
    }
    if !trace.may_be_in.is_empty() {
        lines.push(format!(
            "doubt: anything may stand in a part that was redacted or not kept: {}",
            listed(&trace.may_be_in)
        ));
    }
    if trace.older_inputs_unread {
        lines.push("doubt: the oldest inputs were not searched".to_owned());
    }
    lines
}

fn motive_of(action: &Action, is_attested: bool) -> Answer {
    let (trace, mut why) = (&action.trace, Vec::new());
    let Some(motive) = &action.motivating_input else {
        let is_held =
            !trace.also_in.is_empty() || trace.sources.iter().any(|part| !part.from.is_empty());
        why.push(match is_held {
            true => "no one input stands out".to_owned(),
            false => "no trusted runtime declared one, and no recorded input holds the arguments"
                .to_owned(),
        });
        return Answer::missing(Question::Motive, [why, trace_lines(trace)].concat());
    };
    let witness = motive.source.vouched_by.as_ref().filter(|_| is_attested);
    let link = match motive.link {
        Link::Declared => "declared by the runtime".to_owned(),
        Link::Derived if motive.matched.is_empty() => {
            "derived from the tool's name and the order of inputs".to_owned()
        }
        Link::Derived => format!("derived: it holds {}", motive.matched.join(", ")),
    };
    match witness {
        Some(witness) => why.push(format!(
            "{link}; recorded by {witness} [{}]",
            motive.ingress.short()
        )),
        None => why.extend([
            "no trusted identity recorded the input, so what follows is advisory".to_owned(),
            format!("claimed: {}", described(motive)),
        ]),
    }
    if !motive.source.excerpt.is_empty() {
        why.push(format!(
            "\"{}\"",
            join(motive.source.excerpt.split_whitespace(), " ")
        ));
    }
    why.extend(trace_lines(trace));
    match witness {
        Some(witness) if action.who.workload.as_ref() == Some(witness) => {
            let answer = format!(
                "{}; the acting workload vouched for it itself",
                described(motive)
            );
            Answer::given(Question::Motive, answer, why)
        }
        Some(_) => Answer::given(Question::Motive, described(motive), why),
        None => Answer::missing(Question::Motive, why),
    }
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
