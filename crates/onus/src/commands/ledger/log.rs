use crate::arguments::requested_as_text;
use crate::command::Command;
use jiff::Timestamp;
use onus_core::Digest;
use onus_core::document::Document;
use onus_core::entry::Leaf;
use onus_core::entry::{Arrival, Kind};
use onus_core::json::{self, Value};
use onus_core::text::clip;
use onus_core::{Error, Result};
use onus_ledger::{Entry, Filter, Found, Label, Ledger};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::context::{Context, find_digest};
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Log {
    /// How many entries to list
    #[arg(long, short = 'n', default_value = "100", value_name = "N")]
    limit: usize,
    /// Only entries below this index, to page backwards
    #[arg(long, value_name = "INDEX")]
    before: Option<u64>,
    /// evidence, unknown, action, ingress or redaction
    #[arg(long)]
    kind: Option<Kind>,
    /// witnessed, asserted or imported
    #[arg(long)]
    arrival: Option<Arrival>,
    /// Only records of this operation, such as call
    #[arg(long)]
    operation: Option<String>,
    /// Only this target: a file, a name, or the start of a digest
    #[arg(long)]
    target: Option<String>,
    /// Only actions and inputs of this human, as a writer verified it
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// Only calls of this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only actions and inputs of this conversation
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only inputs from this origin, and the actions that they motivated
    #[arg(long, value_name = "NAME")]
    origin: Option<String>,
    /// Only inputs of this level of trust, and the actions that they motivated
    #[arg(long, value_name = "LEVEL")]
    trust: Option<u8>,
    /// Only the actions that this input motivated
    #[arg(long, value_name = "ID")]
    motive: Option<String>,
    /// From this moment on: a date, a time (UTC unless it says otherwise), or an age such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Before this moment
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
}

#[derive(Clone, Copy)]
struct Moment(Timestamp);

impl std::str::FromStr for Moment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        moment(text).map(Self)
    }
}

requested_as_text!(Moment);

fn moment(text: &str) -> Result<Timestamp> {
    let in_utc = || {
        text.parse::<jiff::civil::DateTime>()
            .and_then(|time| jiff::tz::TimeZone::UTC.to_timestamp(time))
    };
    let ago = || {
        text.parse::<jiff::Span>().and_then(|age| {
            Timestamp::now()
                .checked_sub(age.to_duration(jiff::SpanRelativeTo::days_are_24_hours())?)
        })
    };
    text.parse()
        .or_else(|_| in_utc())
        .or_else(|_| ago())
        .map_err(|_| Error::usage("expected a time such as 2026-12-25, 2026-12-25T09:30 or 2h"))
}

fn id_of(entry: &Entry) -> String {
    let erased = || entry.body.as_ref()?["erased"].as_str().map(str::to_owned);
    Found::of(&entry.leaf, entry.key)
        .map(|id| id.to_string())
        .or_else(erased)
        .unwrap_or_else(|| entry.key.to_string())
}

fn summary(entry: &Entry) -> String {
    let Some(body) = &entry.body else {
        return "(redacted)".to_owned();
    };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let line = match entry.leaf.kind.parse() {
        Ok(Kind::Evidence) => format!("{} {}", entry.topic, text(&body["subject"]["name"])),
        Ok(Kind::Unknown) => {
            format!(
                "revision {}, {}: {}",
                body["revision"],
                text(&body["status"]),
                text(&body["question"])
            )
        }
        Ok(Kind::Redaction) => format!("erased: {}", text(&body["why"])),
        Ok(Kind::Action) => format!(
            "{} {}({})",
            text(&body["principal"]),
            text(&body["tool"]),
            body["arguments"]
        ),
        Ok(Kind::Ingress) => format!("from {}: {}", text(&body["origin"]), text(&body["ref"])),
        Err(_) => entry.leaf.kind.clone(),
    };
    clip(line.trim(), 70)
}

#[derive(Serialize, JsonSchema)]
pub struct Listed {
    #[serde(flatten)]
    leaf: Leaf,
    id: String,
    operation: String,
    target: Option<Digest>,
    redacted: bool,
    /// Of an action or an input: its principal, tool, origin and ref.
    #[serde(flatten)]
    about: json::Object,
}

#[derive(Serialize, JsonSchema)]
pub struct Page {
    entries: Vec<Listed>,
    older_before: Option<u64>,
}

pub fn listed(entries: &[Entry], document: &mut Document) -> Vec<Listed> {
    let rows = entries.iter().map(|entry| {
        let id = id_of(entry);
        [
            entry.leaf.index.to_string(),
            format!("{:.0}", entry.leaf.time),
            entry.leaf.arrival.to_string(),
            id[..id.len().saturating_sub(52)].to_owned(),
            summary(entry),
        ]
    });
    document.table(["index", "time", "arrival", "id", "what"], rows);
    let value = |entry: &Entry| {
        let mut about = json::Object::new();
        if let (Some(body), Ok(Kind::Action | Kind::Ingress)) =
            (&entry.body, entry.leaf.kind.parse())
        {
            about.extend(
                ["principal", "tool", "origin", "ref"]
                    .into_iter()
                    .filter_map(|key| Some((key.to_owned(), body.get(key)?.clone()))),
            );
        }
        Listed {
            leaf: entry.leaf.clone(),
            id: id_of(entry),
            operation: entry.topic.clone(),
            target: entry.subject,
            redacted: entry.body.is_none(),
            about,
        }
    };
    entries.iter().map(value).collect()
}

impl Log {
    /// Those that fewer entries share come first.
    fn labels(&self, ledger: &Ledger) -> Result<Vec<Label>> {
        let mut labels = Vec::new();
        if let Some(named) = &self.motive {
            let Found::Ingress(input) = ledger.find(named)? else {
                return Err(Error::usage(format!("{named} is not an input"))
                    .hint("list inputs with `onus log --kind ingress`"));
            };
            labels.push(Label::Motive(input));
        }
        labels.extend(self.session.clone().map(Label::Session));
        labels.extend(self.principal.clone().map(Label::Principal));
        labels.extend(self.tool.clone().map(Label::Tool));
        labels.extend(self.origin.clone().map(Label::Origin));
        labels.extend(self.trust.map(Label::Trust));
        Ok(labels)
    }
}

impl Command for Log {
    type Value = Page;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let ledger = context.ledger()?;
        let target = find_digest(&ledger, self.target.as_deref())?;
        let labels = self.labels(&ledger)?;
        let Self {
            kind,
            arrival,
            operation,
            before,
            since,
            until,
            ..
        } = self;
        let filter = Filter {
            kind,
            arrival,
            operation,
            target,
            before,
            labels,
            since: since.map(|since| since.0),
            until: until.map(|until| until.0),
        };
        let mut entries = ledger.entries(&filter, self.limit.saturating_add(1))?;
        let more = entries.len() > self.limit;
        entries.truncate(self.limit);
        entries.reverse();
        let mut document = Document::default();
        let next = if more {
            entries.first().map(|entry| entry.leaf.index)
        } else {
            None
        };
        let value = Page {
            entries: listed(&entries, &mut document),
            older_before: next,
        };
        let absent =
            (!ledger.exists()).then(|| format!("there is no ledger at {}", ledger.place()));
        Ok(Reply::new(value, document)
            .warn(absent)
            .warn(
                (self.principal.is_some() && ledger.writer().is_none()).then(|| {
                    "--principal finds only what a writer established, and no claim".to_owned()
                }),
            )
            .warn(
                next.map(|index| {
                    format!("there are older entries; list them with --before {index}")
                }),
            ))
    }
}
