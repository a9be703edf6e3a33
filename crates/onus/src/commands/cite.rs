use crate::command::Command;
use serde::Deserialize;
use std::path::PathBuf;

use onus_core::Result;
use onus_core::cite::{Checked, check, with_appendix};
use onus_report::cite::citations;

use crate::context::{Context, today};
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Cite {
    /// A report in Markdown; `-` reads stdin
    #[arg(value_name = "REPORT.md")]
    pub report: PathBuf,
    /// Add the limitations and a list of the evidence to the report; with `-`, print the whole
    #[arg(long)]
    pub append: bool,
}

const MOST_BYTES: u64 = 8 * onus_files::MIB;

#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Answer {
    #[serde(flatten)]
    checked: Checked,
    /// With its appendix, where it was piped in.
    #[serde(skip_serializing_if = "Option::is_none")]
    report: Option<String>,
}

impl Command for Cite {
    type Value = Answer;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let ledger = context.ledger()?;
        let mut report = onus_files::read_text(&self.report, MOST_BYTES)?;
        let citations = citations(&ledger, &report, today())?;
        let is_piped = self.report.as_os_str() == "-";
        if self.append {
            report = with_appendix(&report, &citations);
            if !is_piped {
                onus_files::write(&self.report, report.as_bytes())?;
            }
        }
        let checked = check(&report, &citations);
        let (document, outcome) = (
            checked.document(&self.report.to_string_lossy()),
            checked.outcome(),
        );
        if !(self.append && is_piped) {
            return Ok(Reply::new(
                Answer {
                    checked,
                    report: None,
                },
                document,
            )
            .outcome(outcome));
        }
        let said = onus_report::render::terminal(&document);
        anstream::eprint!("{said}");
        Ok(Reply::formatted(
            Answer {
                checked,
                report: Some(report.clone()),
            },
            report,
        )
        .outcome(outcome))
    }
}
