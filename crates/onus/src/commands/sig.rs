mod builds;
mod entries;
mod files;
mod patterns;

use std::path::{Path, PathBuf};

pub use entries::show;
use jiff::civil::Date;
use onus_binary::Binary;
use onus_core::evidence::Architecture;
use onus_core::{Code, Digest, Error, Result};
use onus_ledger::Ledger;
use onus_offsets::table::Table;

use crate::context::{Context, find_digest, today};
use crate::reply::Reply;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Sig {
    /// Find patterns in a binary, and say how unique each is
    Scan(patterns::Scan),
    /// Write a pattern in another dialect
    Convert(patterns::Convert),
    /// Make an entry, with its signature and its proof
    Add(entries::Add),
    /// Carry the entries of one build to the next
    Carry(builds::Carry),
    /// List entries by age, with what needs work
    Status(entries::Status),
    /// Refresh entries by a run that names them, or by your own observation
    Verify(entries::Verify),
    /// Note an alternative that you considered and rejected
    Reject(entries::Reject),
    /// Say which entries an entry depends on
    Depend(entries::Depend),
    /// End an entry
    Retire(entries::Retire),
    /// Compare the entries of two builds
    Diff(builds::Diff),
    /// Write the Markdown logs, and tables for programs
    Export(files::Export),
    /// Read a Markdown log, and check it against its binary
    Import(files::Import),
    /// Check the constants in source code against their entries
    Lint(files::Lint),
}

impl Sig {
    pub fn run(self, context: &Context) -> Result<Reply> {
        match self {
            Self::Scan(command) => command.run(context),
            Self::Convert(command) => command.run(),
            Self::Add(command) => command.run(context),
            Self::Carry(command) => command.run(context),
            Self::Status(command) => command.run(context),
            Self::Verify(command) => command.run(context),
            Self::Reject(command) => command.run(context),
            Self::Depend(command) => command.run(context),
            Self::Retire(command) => command.run(context),
            Self::Diff(command) => command.run(context),
            Self::Export(command) => command.run(context),
            Self::Import(command) => command.run(context),
            Self::Lint(command) => command.run(context),
        }
    }
}

pub fn open_authorized(context: &Context, ledger: &Ledger, path: &Path, arch: Option<Architecture>) -> Result<Binary> {
    let binary = Binary::open(path, arch)?;
    ledger.authorize(binary.subject(), &context.authorization()).map(|_| binary)
}

#[derive(clap::Args)]
pub struct Which {
    /// Only this build: a file, a name, or the start of a digest [default: all that are not superseded]
    #[arg(long)]
    target: Option<String>,
}

impl Which {
    pub fn read(&self, context: &Context) -> Result<(Ledger, Option<Digest>)> {
        let ledger = context.ledger()?;
        let target = find_digest(ledger.must_exist()?, self.target.as_deref())?;
        Ok((ledger, target))
    }
}

#[derive(clap::Args)]
struct AsOf {
    /// Judge freshness as on this day, YYYY-MM-DD [default: today]
    #[arg(long, value_name = "DATE")]
    as_of: Option<Date>,
}

impl AsOf {
    fn date(&self) -> Date {
        self.as_of.unwrap_or_else(today)
    }
}

#[derive(clap::Args)]
struct Folder {
    /// The folder of the logs
    #[arg(long, value_name = "DIR", default_value = "evidence")]
    dir: PathBuf,
}

fn entries_in(ledger: &Ledger) -> Result<Table> {
    Some(Table::read(ledger)?).filter(|table| !table.0.is_empty()).ok_or_else(|| {
        Error::not_evaluable(Code::NoEntries, "the ledger has no entries").hint("make one with `onus sig add`")
    })
}
