//! Lists, follows and exports the entries of the log.

use std::io::Write;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use onus_attribution::otlp;
use onus_core::document::Document;
use onus_core::entry::{Arrival, Kind};
use onus_core::text::printable;
use onus_core::{Error, Result, json};
use onus_ledger::{Entry, Filter, Found, Label, Ledger};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::listing::{Listed, listed};
use crate::arguments::requested_as_text;
use crate::command::Command;
use crate::context::{Context, find_digest};
use crate::reply::{Reply, tell};

const USUAL_LIMIT: usize = 100;
const ENTRIES_AT_ONCE: usize = 1000;
const FOLLOW_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args, Deserialize)]
pub struct Log {
    /// How many of the newest entries to list [default: 100; all with --format; none with --follow]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    /// Go on, and print each new entry as it comes; with --json, one on each line
    #[arg(long, short, conflicts_with_all = ["before", "until"])]
    #[serde(skip)]
    follow: bool,
    /// Write lines for another program
    #[arg(long)]
    #[serde(skip)]
    format: Option<Format>,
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

#[derive(Serialize, JsonSchema)]
pub struct Page {
    entries: Vec<Listed>,
    older_before: Option<u64>,
}

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    /// One entry on each line, with its whole body
    Jsonl,
    /// OpenTelemetry logs in OTLP's JSON, one request on each line
    Otlp,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    listed: &'a Listed,
    body: &'a Option<json::Value>,
}

/// With no format, the rows of the table.
fn write_lines(ledger: &Ledger, entries: &[Entry], format: Option<Format>) -> Result<()> {
    let listed = Listed::all(ledger, entries)?;
    let lines: Vec<String> = match format {
        None => listed
            .iter()
            .map(|one| printable(&one.cells().join("  ")).into_owned())
            .collect(),
        Some(Format::Jsonl) => {
            let line = |(listed, entry): (&Listed, &Entry)| {
                json::to_value(&Line {
                    listed,
                    body: &entry.body,
                })
                .to_string()
            };
            listed.iter().zip(entries).map(line).collect()
        }
        Some(Format::Otlp) => {
            let record = |one: &Listed| {
                otlp::log_record(&one.leaf, &one.id, &one.summary, one.event.as_ref())
            };
            listed
                .chunks(ENTRIES_AT_ONCE)
                .map(|some| otlp::request(some.iter().map(record).collect()).to_string())
                .collect()
        }
    };
    let mut out = std::io::stdout().lock();
    for line in lines {
        writeln!(out, "{line}")?;
    }
    Ok(out.flush()?)
}

/// Writes what passes the filter between two indices, oldest first, and never holds much of it.
fn write_range(
    ledger: &Ledger,
    filter: &Filter,
    range: Range<u64>,
    format: Option<Format>,
) -> Result<()> {
    for from in range.clone().step_by(ENTRIES_AT_ONCE) {
        let before = Some(range.end.min(from + ENTRIES_AT_ONCE as u64));
        let mut entries = ledger.entries(
            &Filter {
                from,
                before,
                ..filter.clone()
            },
            usize::MAX,
        )?;
        entries.reverse();
        write_lines(ledger, &entries, format)?;
    }
    Ok(())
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

    fn stream(&self, context: &Context, filter: &Filter) -> Result<()> {
        let ledger = context.ledger()?;
        let format = self.format.or(context.json().then_some(Format::Jsonl));
        let mut next = ledger
            .must_exist()?
            .head()?
            .size
            .min(self.before.unwrap_or(u64::MAX));
        if let Some(limit) = self.limit {
            let mut entries = ledger.entries(
                &Filter {
                    before: Some(next),
                    ..filter.clone()
                },
                limit,
            )?;
            entries.reverse();
            write_lines(&ledger, &entries, format)?;
        } else if !self.follow || self.since.is_some() {
            write_range(&ledger, filter, 0..next, format)?;
        }
        if !self.follow {
            return Ok(());
        }
        let stop = context.stop_flag()?;
        tell(&format!("following from entry {next}"));
        while !stop.load(Ordering::Relaxed) {
            std::thread::sleep(FOLLOW_EVERY);
            let size = ledger.head()?.size;
            write_range(&ledger, filter, next..size, format)?;
            next = size;
        }
        Ok(())
    }
}

impl Command for Log {
    type Value = Page;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let ledger = context.ledger()?;
        let filter = Filter {
            kind: self.kind,
            arrival: self.arrival,
            operation: self.operation.clone(),
            target: find_digest(&ledger, self.target.as_deref())?,
            before: self.before,
            from: 0,
            labels: self.labels(&ledger)?,
            since: self.since.map(|since| since.0),
            until: self.until.map(|until| until.0),
        };
        if self.follow || self.format.is_some() {
            return self.stream(context, &filter).map(|()| Reply::bytes([]));
        }
        let limit = self.limit.unwrap_or(USUAL_LIMIT);
        let mut entries = ledger.entries(&filter, limit.saturating_add(1))?;
        let more = entries.len() > limit;
        entries.truncate(limit);
        entries.reverse();
        let mut document = Document::default();
        let next = if more {
            entries.first().map(|entry| entry.leaf.index)
        } else {
            None
        };
        let value = Page {
            entries: listed(&ledger, &entries, &mut document)?,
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
