use std::path::PathBuf;
use std::time::Duration;

use jiff::civil::Date;
use onus_core::document::Document;
use onus_core::evidence::Architecture;
use onus_core::json::json;
use onus_core::text::join;
use onus_core::{Digest, Error, Outcome, Result};
use onus_ledger::Ledger;
use onus_offsets::add::{self, Request};
use onus_offsets::entry::{Entry, EntryId, Kind, Rejected};
use onus_offsets::table::Table;
use onus_offsets::{amend, status};
use onus_runner::End;

use super::patterns::Spelling;
use super::{AsOf, Which, entries_in, open_authorized};
use crate::context::{Context, image_base, seconds, today};
use crate::reply::Reply;

/// Shows some entries as they now stand, with the worst of their outcomes.
pub fn show(ledger: &Ledger, target: Option<Digest>, ids: &[EntryId]) -> Result<(Reply, Outcome)> {
    let (table, order): (_, std::collections::HashMap<_, _>) = (Table::read(ledger)?, ids.iter().zip(0..).collect());
    let mut judged = status::judge(&table.chosen(target), today());
    judged.retain(|judged| order.contains_key(&judged.row.entry.id));
    judged.sort_by_key(|judged| order[&judged.row.entry.id]);
    let mut document = status::document(&judged, 10);
    if let [only] = &judged[..] {
        only.row.measure.signature.iter().for_each(|signature| {
            _ = document.code(format!("{}\n\n{}", signature.pattern, signature.listing.join("\n")))
        });
        let fields = |layout: &onus_offsets::layouts::Layout| {
            layout
                .fields
                .iter()
                .map(|field| [field.name.clone(), field.place(), field.confidence.shown().to_owned()])
                .collect::<Vec<_>>()
        };
        only.row
            .measure
            .layout
            .iter()
            .for_each(|layout| _ = document.table(["field", "place", "confidence"], fields(layout)));
    }
    Ok((Reply::new(&status::json(&judged), document), status::outcome(&judged)))
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("place").required(true).multiple(true).args(["at", "pattern", "from"]))]
pub struct Add {
    file: PathBuf,
    /// The entry's name; one that the build already has keeps its id
    #[arg(long, required_unless_present = "from")]
    name: Option<String>,
    /// A function, a place in code, a global, or the instruction that accesses a field
    #[arg(long, value_name = "RVA|SYMBOL")]
    at: Option<String>,
    /// Many entries: Ghidra's or IDA's export, or columns name and rva, and optionally kind, sig, xref_source and depends_on
    #[arg(long, value_name = "NAMES.csv", conflicts_with_all = ["name", "at", "pattern"])]
    from: Option<PathBuf>,
    /// `field` takes the displacement of the instruction, and `global` what it refers to [default: by the address]
    #[arg(long)]
    kind: Option<Kind>,
    /// A signature that you already have
    #[arg(long, alias = "sig")]
    pattern: Option<String>,
    #[command(flatten)]
    spelling: Spelling,
    /// How you found it
    #[arg(long, value_name = "TEXT")]
    xref_source: Option<String>,
    /// Entries without which this one cannot be trusted
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    depends_on: Vec<EntryId>,
    /// Where your decompiler loaded the file; it is taken off addresses
    #[arg(long, value_name = "ADDRESS", value_parser = image_base)]
    image_base: Option<u64>,
    /// The slice of a universal Mach-O file
    #[arg(long)]
    arch: Option<Architecture>,
}

impl Add {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let ledger = context.ledger()?;
        let binary = open_authorized(context, &ledger, &self.file, self.arch)?;
        let reading = self.pattern.as_ref().map(|text| self.spelling.read(text)).transpose()?;
        let (note, at) = (
            reading.as_ref().and_then(|reading| reading.note),
            self.at.map(|at| binary.locate(&at, self.image_base)).transpose()?,
        );
        let mut warnings = Vec::from_iter(note.map(str::to_owned));
        let requests = match &self.from {
            Some(path) => {
                let list = onus_offsets::names::read(path, &binary, self.image_base)?;
                if !list.left_out.is_empty() {
                    let rows = onus_core::text::count(list.left_out.len(), "row");
                    warnings.push(format!(
                        "left out, as no place in the file: {rows}: {}",
                        onus_core::text::first_few(&list.left_out, 8)
                    ));
                }
                list.requests
                    .into_iter()
                    .map(|request| Request { kind: request.kind.or(self.kind), ..request })
                    .collect()
            }
            None => {
                let (name, pattern) = (self.name.unwrap_or_default(), reading.map(|reading| reading.pattern));
                vec![Request {
                    name,
                    at,
                    kind: self.kind,
                    pattern,
                    xref_source: self.xref_source,
                    depends_on: self.depends_on,
                    ..Request::default()
                }]
            }
        };
        let ids = add::add(&ledger, &binary, &requests, today())?;
        // An ambiguous entry was still added; `sig status` is what gates.
        Ok(show(&ledger, Some(binary.subject().sha256()), &ids)?.0.warn(warnings))
    }
}

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    as_of: AsOf,
    #[command(flatten)]
    output: crate::commands::report::Output,
}

impl Status {
    pub fn run(self, context: &Context) -> Result<Reply> {
        self.output.begin()?;
        let (ledger, target) = self.which.read(context)?;
        let table = entries_in(&ledger)?;
        let judged = status::judge(&table.chosen(target), self.as_of.date());
        let whole = || status::document(&judged, usize::MAX);
        self.output.reply(
            context,
            &status::json(&judged),
            status::outcome(&judged),
            status::document(&judged, 40),
            whole,
        )
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("how").required(true).args(["observed", "command"]))]
pub struct Verify {
    /// With --observed: the entries that you saw work
    #[arg(value_name = "ID", conflicts_with = "command")]
    ids: Vec<String>,
    /// What you saw yourself; it is shown as asserted
    #[arg(long, value_name = "TEXT", requires = "ids")]
    observed: Option<String>,
    /// When you saw it [default: today]
    #[arg(long, requires = "observed")]
    date: Option<Date>,
    /// Time for the command
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "300")]
    timeout: Duration,
    #[command(flatten)]
    which: Which,
    /// A test that prints the id of each entry that it exercised; it runs in the sandbox
    #[arg(last = true)]
    command: Vec<String>,
}

impl Verify {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let (ledger, target) = self.which.read(context)?;
        if let Some(what) = &self.observed {
            return Ok(show(
                &ledger,
                target,
                &amend::observe(&ledger, &self.ids, target, what, [self.date.unwrap_or_else(today), today()])?,
            )?
            .0);
        }
        let ran = amend::exercise(&ledger, context.sandbox()?, &self.command, target, self.timeout, today())?;
        let (outcome, said) = match (ran.end, ran.verified.is_empty(), ran.refused.is_empty()) {
            (End::Exit(0), true, true) => {
                (Outcome::NotEvaluable, "The command named no entry, so it verified nothing.".to_owned())
            }
            (End::Exit(0), _, clean) => (
                if clean { Outcome::Held } else { Outcome::DidNotHold },
                format!(
                    "Verified: {}.",
                    if ran.verified.is_empty() { "nothing".to_owned() } else { join(&ran.verified, ", ") }
                ),
            ),
            (end, ..) => (Outcome::DidNotHold, format!("The command ended with {end}, so it verified nothing.")),
        };
        Ok(Reply::new(
            &json!({"end": ran.end, "verified": ran.verified, "refused": ran.refused}),
            Document::saying(said),
        )
        .outcome(outcome)
        .warn(ran.refused))
    }
}

#[derive(clap::Args)]
struct Named {
    /// An id or a name
    entry: String,
    #[command(flatten)]
    which: Which,
}

impl Named {
    fn change(&self, context: &Context, edit: impl FnOnce(&mut Entry)) -> Result<Reply> {
        let (ledger, target) = self.which.read(context)?;
        Ok(show(&ledger, target, &[amend::change(&ledger, &self.entry, target, edit)?])?.0)
    }
}

fn filled(text: &str) -> Result<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or_else(|| Error::usage("it must say something"))
}

#[derive(clap::Args)]
pub struct Reject {
    #[command(flatten)]
    named: Named,
    /// A signature, an address, or an idea; a signature is not used for this entry again
    #[arg(long, alias = "pattern", value_name = "TEXT", value_parser = filled)]
    what: String,
    /// Why it will not do
    #[arg(long, value_name = "TEXT", value_parser = filled)]
    why: String,
}

impl Reject {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let rejected = Rejected { what: self.what, why: self.why };
        self.named
            .change(context, |entry| entry.rejected.extend((!entry.rejected.contains(&rejected)).then_some(rejected)))
    }
}

#[derive(clap::Args)]
pub struct Depend {
    #[command(flatten)]
    named: Named,
    /// All that it depends on; with none, it depends on nothing
    #[arg(long, visible_alias = "depends-on", value_name = "ID", value_delimiter = ',')]
    on: Vec<EntryId>,
}

impl Depend {
    pub fn run(self, context: &Context) -> Result<Reply> {
        self.named.change(context, |entry| entry.depends_on = self.on)
    }
}

#[derive(clap::Args)]
pub struct Retire {
    #[command(flatten)]
    named: Named,
    /// Why it ends
    #[arg(long, value_name = "TEXT", value_parser = filled, default_value = "no longer needed")]
    why: String,
}

impl Retire {
    pub fn run(self, context: &Context) -> Result<Reply> {
        self.named.change(context, |entry| entry.retired = Some(self.why))
    }
}
