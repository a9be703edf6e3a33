use crate::command::Command;
use serde::Deserialize;
use std::path::{Path, PathBuf};

use onus_core::Result;
use onus_core::cite::Checked;
use onus_ledger::Ledger;

use crate::context::{Context, today};
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Cite {
    /// A report in Markdown; `-` reads stdin
    #[arg(value_name = "REPORT.md")]
    report: PathBuf,
}

pub fn cite(ledger: &Ledger, path: &Path) -> Result<Reply<Checked>> {
    let report = onus_files::read_text(path, 8 * onus_files::MIB)?;
    let checked = onus_report::cite::check(ledger, &report, today())?;
    let (document, outcome) = (checked.document(&path.to_string_lossy()), checked.outcome());
    Ok(Reply::new(checked, document).outcome(outcome))
}

impl Command for Cite {
    type Value = Checked;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        cite(&context.ledger()?, &self.report)
    }
}
