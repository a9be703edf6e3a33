use std::collections::HashSet;
use std::io::IsTerminal;

use jiff::Timestamp;
use onus_core::document::Document;
use onus_core::entry::{Arrival, Kind};
use onus_core::evidence::{Authority, Confidence};
use onus_core::json::{self, Value, json};
use onus_core::text::{clip, join};
use onus_core::{Error, EvidenceId, Outcome, Result};
use onus_ledger::{Entry, Filter, Found, Ledger};
use serde::Serialize;

use crate::context::{Context, find_digest};
use crate::reply::Reply;

#[derive(clap::Args)]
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
    /// From this moment on: a date, a time (UTC unless it says otherwise), or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Before this moment
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
}

fn moment(text: &str) -> Result<Timestamp> {
    let in_utc = || text.parse::<jiff::civil::DateTime>().and_then(|time| jiff::tz::TimeZone::UTC.to_timestamp(time));
    let ago = || {
        text.parse::<jiff::Span>()
            .and_then(|age| Timestamp::now().checked_sub(age.to_duration(jiff::SpanRelativeTo::days_are_24_hours())?))
    };
    text.parse()
        .or_else(|_| in_utc())
        .or_else(|_| ago())
        .map_err(|_| Error::usage("expected a time such as 2026-12-25, 2026-12-25T09:30 or 2h"))
}

fn id_of(entry: &Entry) -> String {
    let erased = || entry.body.as_ref()?["erased"].as_str().map(str::to_owned);
    Found::of(&entry.leaf, entry.key).map(|id| id.to_string()).or_else(erased).unwrap_or_else(|| entry.key.to_string())
}

fn summary(entry: &Entry) -> String {
    let Some(body) = &entry.body else { return "(redacted)".to_owned() };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let line = match entry.leaf.kind.parse() {
        Ok(Kind::Evidence) => format!("{} {}", entry.topic, text(&body["subject"]["name"])),
        Ok(Kind::Unknown) => {
            format!("revision {}, {}: {}", body["revision"], text(&body["status"]), text(&body["question"]))
        }
        Ok(Kind::Redaction) => format!("erased: {}", text(&body["why"])),
        Ok(Kind::Action) => format!("{} {}({})", text(&body["principal"]), text(&body["tool"]), body["arguments"]),
        Ok(Kind::Ingress) => format!("from {}: {}", text(&body["origin"]), text(&body["ref"])),
        Err(_) => entry.leaf.kind.clone(),
    };
    clip(line.trim(), 70)
}

fn listed(entries: &[Entry], document: &mut Document) -> Vec<Value> {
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
        let mut fields = json::to_object(&entry.leaf);
        fields.extend(json::to_object(&json!({"id": id_of(entry), "operation": entry.topic, "target": entry.subject, "redacted": entry.body.is_none()})));
        if let (Some(body), Ok(Kind::Action | Kind::Ingress)) = (&entry.body, entry.leaf.kind.parse()) {
            fields.extend(
                ["principal", "tool", "origin", "ref"]
                    .into_iter()
                    .filter_map(|key| Some((key.to_owned(), body.get(key)?.clone()))),
            );
        }
        Value::Object(fields)
    };
    entries.iter().map(value).collect()
}

impl Log {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let ledger = context.ledger()?;
        let target = find_digest(&ledger, self.target.as_deref())?;
        let Self { kind, arrival, operation, before, principal, tool, since, until, .. } = self;
        let filter = Filter { kind, arrival, operation, target, before, principal, tool, since, until };
        let mut entries = ledger.entries(&filter, self.limit.saturating_add(1))?;
        let more = entries.len() > self.limit;
        entries.truncate(self.limit);
        entries.reverse();
        let mut document = Document::default();
        let next = entries.first().filter(|_| more).map(|entry| entry.leaf.index);
        let value = json!({"entries": listed(&entries, &mut document), "older_before": next});
        let absent = (!ledger.exists()).then(|| format!("there is no ledger at {}", ledger.place()));
        Ok(Reply::new(&value, document)
            .warn(absent)
            .warn(
                (filter.principal.is_some() && ledger.writer().is_none())
                    .then(|| "--principal finds only what a writer established, and no claim".to_owned()),
            )
            .warn(next.map(|index| format!("there are older entries; list them with --before {index}"))))
    }
}

#[derive(clap::Args)]
pub struct Show {
    /// Any unique start of an id, or of a blob's digest
    id: String,
}

impl Show {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let ledger = context.ledger()?;
        let found = ledger.find(&self.id)?;
        let mut document = Document::default();
        let held = match found {
            Found::Unknown(id) if ledger.current(id)?.is_some() => return super::unknown::show(&ledger, id),
            Found::Blob(digest) => {
                let bytes = ledger.blob(digest)?.unwrap_or_default();
                if !context.json() && !std::io::stdout().is_terminal() {
                    return Ok(Reply::bytes(bytes));
                }
                document.code(String::from_utf8_lossy(&bytes));
                return Ok(Reply::new(
                    &json!({"blob_sha256": digest, "size": bytes.len(), "hex": hex::encode(&bytes)}),
                    document,
                ));
            }
            Found::Record(id) => ledger.record(id)?,
            Found::Action(_) | Found::Ingress(_)
                if let Entry { leaf, body: Some(body), .. } = ledger.find_entry(&found.to_string())? =>
            {
                document
                    .fields([
                        ("Entry", format!("{} {found}", leaf.index)),
                        ("Arrival", format!("{} at {}", leaf.arrival, leaf.time)),
                    ])
                    .code(format!("{body:#}"));
                return Ok(Reply::new(
                    &json!({"id": found.to_string(), "arrival": leaf.arrival, "leaf": leaf, "body": body}),
                    document,
                ));
            }
            _ => None,
        };
        let entries = ledger.entries_of(found)?;
        let Some(held) = held else {
            document.paragraph(format!("{found} was redacted"));
            return Ok(Reply::new(
                &json!({"id": found.to_string(), "redacted": true, "entries": listed(&entries, &mut document)}),
                document,
            ));
        };
        let subject = held.subject.as_ref().map(|subject| format!("{} {}", subject.name, subject.sha256()));
        document.fields([
            ("Evidence", held.evidence_id.to_string()),
            ("Arrival", held.standing()),
            ("Subject", subject.unwrap_or_default()),
            ("Operation", format!("{} by {}", held.operation, held.provider)),
            ("Standing", format!("{}, {}", held.confidence, held.authority)),
            (
                "Environment",
                join(
                    held.environment.iter().map(|seen| {
                        format!("{} on {} {}, isolation {}", seen.id, seen.platform, seen.architecture, seen.isolation)
                    }),
                    "",
                ),
            ),
            ("Parameters", clip(&json!(held.parameters).to_string(), 2000)),
            ("Result", clip(&held.normalized_result.to_string(), 2000)),
            ("Rests on", join(held.evidence_links.iter().map(EvidenceId::short), ", ")),
        ]);
        document.list(held.limitations.iter().cloned());
        let value = json!({"id": held.evidence_id, "arrival": held.arrival, "trusted": held.trusted, "record": held.record, "entries": listed(&entries, &mut document)});
        Ok(Reply::new(&value, document))
    }
}

#[derive(clap::Args)]
pub struct Why {
    /// Any unique start of a record's or an unknown's id
    id: String,
}

/// One line of the tree, in the order in which it is drawn.
#[derive(Serialize)]
struct Node {
    depth: usize,
    id: EvidenceId,
    /// Absent where the record is redacted or was never here.
    #[serde(flatten)]
    record: Option<Basis>,
    /// Its own links are listed at its first place.
    repeated: bool,
}

#[derive(Serialize)]
struct Basis {
    operation: String,
    arrival: Arrival,
    confidence: Confidence,
    authority: Authority,
    limitations: Vec<String>,
}

fn tree(ledger: &Ledger, roots: Vec<EvidenceId>) -> Result<Vec<Node>> {
    let mut pending: Vec<_> = roots.into_iter().rev().map(|id| (0, id)).collect();
    let (mut seen, mut nodes) = (HashSet::new(), Vec::new());
    while let Some((depth, id)) = pending.pop() {
        let (held, repeated) = (ledger.record(id)?, !seen.insert(id));
        pending.extend(
            held.iter()
                .filter(|_| !repeated)
                .flat_map(|held| held.evidence_links.iter().rev().map(|&link| (depth + 1, link))),
        );
        let record = held.map(|held| Basis {
            arrival: held.arrival,
            confidence: held.confidence,
            authority: held.authority,
            operation: held.record.operation,
            limitations: held.record.limitations,
        });
        nodes.push(Node { depth, id, record, repeated });
    }
    Ok(nodes)
}

impl Why {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let ledger = context.ledger()?;
        let found = ledger.find(&self.id)?;
        let mut document = Document::default();
        let mut roots = match found {
            Found::Unknown(id) => {
                let unknown = ledger.find_unknown(&id.to_string())?;
                document.paragraph(format!("{} {}: {}", id.short(), unknown.status, unknown.question));
                unknown.supporting_evidence_ids.into_iter().chain(unknown.contradicting_evidence_ids).collect()
            }
            Found::Action(_) => return super::attribute::of_entry(&ledger, &found.to_string()),
            Found::Ingress(_) => return Show { id: found.to_string() }.run(context),
            other => vec![EvidenceId(other.key())],
        };
        roots.dedup();
        let nodes = tree(&ledger, roots)?;
        let line = |node: &Node| {
            let what = node.record.as_ref().map_or_else(
                || "redacted or missing: it supports nothing".to_owned(),
                |basis| {
                    format!(
                        "{}: {}, {}, {}",
                        onus_core::text::printable(&basis.operation),
                        basis.arrival,
                        basis.confidence,
                        basis.authority
                    )
                },
            );
            format!(
                "{}{} {what}{}",
                "  ".repeat(node.depth.min(40)),
                node.id.short(),
                if node.repeated { " (as above)" } else { "" }
            )
        };
        let limitations: std::collections::BTreeSet<_> =
            nodes.iter().flat_map(|node| &node.record).flat_map(|basis| basis.limitations.clone()).collect();
        document
            .code(if nodes.is_empty() {
                "It rests on nothing yet.".to_owned()
            } else {
                join(nodes.iter().map(line), "\n")
            })
            .list(limitations);
        let outcome =
            if nodes.iter().all(|node| node.record.is_some()) { Outcome::Held } else { Outcome::NotEvaluable };
        Ok(Reply::new(&json!({"id": found.to_string(), "tree": nodes}), document).outcome(outcome))
    }
}
