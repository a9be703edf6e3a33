use crate::arguments::{Filled, ImageBase, Seconds, check_requires};
use crate::command::Command;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

use jiff::civil::Date;
use onus_core::document::Document;
use onus_core::evidence::Architecture;
use onus_core::text::join;
use onus_core::{Outcome, Result};
use onus_offsets::add::{self, Request};
use onus_offsets::entry::{Entry, EntryId, Kind, Rejected};
use onus_offsets::view::{self, Entries};
use onus_offsets::{amend, judge};
use onus_runner::End;

use super::patterns::Spelling;
use super::shared::{AsOf, Which, entries_in, open_authorized, show};
use crate::context::{Context, today};
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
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
    #[arg(long)]
    pattern: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    spelling: Spelling,
    /// How you found it
    #[arg(long, value_name = "TEXT")]
    xref_source: Option<String>,
    /// Entries without which this one cannot be trusted
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    depends_on: Vec<EntryId>,
    /// Where your decompiler loaded the file; it is taken off addresses
    #[arg(long, value_name = "ADDRESS")]
    image_base: Option<ImageBase>,
    /// The slice of a universal Mach-O file
    #[arg(long)]
    arch: Option<Architecture>,
}

impl Command for Add {
    type Value = Entries;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        check_requires(
            ("at or pattern", self.from.is_none()),
            ("name", self.name.is_some()),
        )?;
        let ledger = context.ledger()?;
        let binary = open_authorized(context, &ledger, &self.file, self.arch)?;
        let reading = self
            .pattern
            .as_ref()
            .map(|text| self.spelling.read(text))
            .transpose()?;
        let (note, at) = (
            reading.as_ref().and_then(|reading| reading.note),
            self.at
                .map(|at| binary.locate(&at, self.image_base.map(ImageBase::address)))
                .transpose()?,
        );
        let mut warnings = Vec::from_iter(note.map(str::to_owned));
        let requests = match &self.from {
            Some(path) => {
                let list = onus_offsets::names::read(
                    path,
                    &binary,
                    self.image_base.map(ImageBase::address),
                )?;
                if !list.left_out.is_empty() {
                    let rows = onus_core::text::count(list.left_out.len(), "row");
                    warnings.push(format!(
                        "left out, as no place in the file: {rows}: {}",
                        onus_core::text::first_few(&list.left_out, 8)
                    ));
                }
                list.requests
                    .into_iter()
                    .map(|request| Request {
                        kind: request.kind.or(self.kind),
                        ..request
                    })
                    .collect()
            }
            None => {
                let (name, pattern) = (
                    self.name.unwrap_or_default(),
                    reading.map(|reading| reading.pattern),
                );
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
        Ok(show(&ledger, Some(binary.subject().sha256()), &ids)?
            .0
            .warn(warnings))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Status {
    #[command(flatten)]
    #[serde(flatten)]
    which: Which,
    #[command(flatten)]
    #[serde(flatten)]
    as_of: AsOf,
    #[command(flatten)]
    #[serde(flatten)]
    output: crate::commands::output::Output,
}

impl Command for Status {
    type Value = Entries;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        self.output.begin()?;
        let (ledger, target) = self.which.read(context)?;
        let table = entries_in(&ledger)?;
        let judged = judge::judge(&table.chosen(target), self.as_of.date());
        let verdicts = judged
            .iter()
            .map(judge::Judged::verdict)
            .filter(|verdict| verdict.is_current);
        let whole = |_: &Entries| (view::document(&judged, usize::MAX), verdicts.collect());
        self.output.reply(
            Entries::of(&judged),
            judge::outcome(&judged),
            view::document(&judged, 40),
            whole,
        )
    }
}

#[derive(clap::Args, Deserialize)]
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
    #[arg(long, value_name = "SECONDS", default_value = "300")]
    timeout: Seconds,
    #[command(flatten)]
    #[serde(flatten)]
    which: Which,
    /// A test that prints the id of each entry that it exercised; it runs in the sandbox
    #[arg(last = true)]
    command: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Verified {
    Observed(Entries),
    Ran {
        end: End,
        verified: Vec<EntryId>,
        refused: Vec<String>,
    },
}

impl Command for Verify {
    type Value = Verified;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        check_requires(
            ("observed", self.observed.is_some()),
            ("ids", !self.ids.is_empty()),
        )?;
        check_requires(
            ("date", self.date.is_some()),
            ("observed", self.observed.is_some()),
        )?;
        let (ledger, target) = self.which.read(context)?;
        if let Some(what) = &self.observed {
            return Ok(show(
                &ledger,
                target,
                &amend::observe(
                    &ledger,
                    &self.ids,
                    target,
                    what,
                    [self.date.unwrap_or_else(today), today()],
                )?,
            )?
            .0
            .map(Verified::Observed));
        }
        let ran = amend::exercise(
            &ledger,
            context.sandbox()?,
            &std::env::current_dir()?,
            &self.command,
            target,
            self.timeout.0,
            today(),
        )?;
        let (outcome, said) = match (ran.end, ran.verified.is_empty(), ran.refused.is_empty()) {
            (End::Exit(0), true, true) => (
                Outcome::NotEvaluable,
                "The command named no entry, so it verified nothing.".to_owned(),
            ),
            (End::Exit(0), _, clean) => (
                if clean {
                    Outcome::Held
                } else {
                    Outcome::DidNotHold
                },
                format!(
                    "Verified: {}.",
                    if ran.verified.is_empty() {
                        "nothing".to_owned()
                    } else {
                        join(&ran.verified, ", ")
                    }
                ),
            ),
            (end, ..) => (
                Outcome::DidNotHold,
                format!("The command ended with {end}, so it verified nothing."),
            ),
        };
        Ok(Reply::new(
            Verified::Ran {
                end: ran.end,
                verified: ran.verified,
                refused: ran.refused.clone(),
            },
            Document::saying(said),
        )
        .outcome(outcome)
        .warn(ran.refused))
    }
}

#[derive(clap::Args, Deserialize)]
struct Named {
    /// An id or a name
    entry: String,
    #[command(flatten)]
    #[serde(flatten)]
    which: Which,
}

impl Named {
    fn change(&self, context: &Context, edit: impl FnOnce(&mut Entry)) -> Result<Reply<Entries>> {
        let (ledger, target) = self.which.read(context)?;
        Ok(show(
            &ledger,
            target,
            &[amend::change(&ledger, &self.entry, target, edit)?],
        )?
        .0)
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Reject {
    #[command(flatten)]
    #[serde(flatten)]
    named: Named,
    /// A signature, an address, or an idea; a signature is not used for this entry again
    #[arg(long, value_name = "TEXT")]
    what: Filled,
    /// Why it will not do
    #[arg(long, value_name = "TEXT")]
    why: Filled,
}

impl Command for Reject {
    type Value = Entries;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let rejected = Rejected {
            what: self.what.0,
            why: self.why.0,
        };
        self.named.change(context, |entry| {
            if !entry.rejected.contains(&rejected) {
                entry.rejected.push(rejected);
            }
        })
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Depend {
    #[command(flatten)]
    #[serde(flatten)]
    named: Named,
    /// All that it depends on; with none, it depends on nothing
    #[arg(
        long,
        visible_alias = "depends-on",
        value_name = "ID",
        value_delimiter = ','
    )]
    on: Vec<EntryId>,
}

impl Command for Depend {
    type Value = Entries;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        self.named
            .change(context, |entry| entry.depends_on = self.on)
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Retire {
    #[command(flatten)]
    #[serde(flatten)]
    named: Named,
    /// Why it ends
    #[arg(long, value_name = "TEXT", default_value = "no longer needed")]
    why: Filled,
}

impl Command for Retire {
    type Value = Entries;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        self.named
            .change(context, |entry| entry.retired = Some(self.why.0))
    }
}
