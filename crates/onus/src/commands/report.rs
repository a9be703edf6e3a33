use crate::command::Command;
use onus_core::Result;
use serde::Deserialize;

use super::output::Output;
use crate::context::{Context, find_digest, today};
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Report {
    /// Only this target: a file, a name, or the start of a digest
    #[arg(long)]
    target: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    output: Output,
}

impl Command for Report {
    type Value = onus_report::Report;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        self.output.begin()?;
        let ledger = context.ledger()?;
        let target = find_digest(&ledger, self.target.as_deref())?;
        self.output.report(
            &ledger,
            onus_report::Report::of_ledger(&ledger, target, today())?,
        )
    }
}
