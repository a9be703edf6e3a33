use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use onus_core::cite::{self, Citations};
use onus_core::{Code, ErrorKind, Result};
use onus_ledger::Ledger;

use crate::context::Context;
use crate::jobs::cited::Verdicts;
use crate::reply::Reply;

#[derive(clap::Args)]
pub struct Cite {
    /// A report in Markdown; `-` reads stdin
    #[arg(value_name = "REPORT.md")]
    report: PathBuf,
}

pub fn cite(ledger: &Ledger, path: &Path) -> Result<Reply> {
    let report = onus_files::read_text(path, 8 * onus_files::MIB)?;
    let (verdicts, mut citations) = (Verdicts::of(ledger)?, Citations::new());
    for id in cite::ids_in(&report).map(|(_, id)| id).collect::<BTreeSet<_>>() {
        let found = match verdicts.of_id(ledger, id) {
            Err(error) if error.kind == ErrorKind::Refused || error.code == Code::NoSuchId => Err(error.message),
            other => Ok(other?),
        };
        citations.insert(id.to_owned(), found);
    }
    let checked = cite::check(&report, &citations);
    Ok(Reply::new(&checked, checked.document(&path.to_string_lossy())).outcome(checked.outcome()))
}

impl Cite {
    pub fn run(self, context: &Context) -> Result<Reply> {
        cite(&context.ledger()?, &self.report)
    }
}
