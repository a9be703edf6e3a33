use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use onus_behaviour::check::{Request, check};
use onus_core::document::Document;
use onus_core::{Outcome, Result};

use super::report::Output;
use crate::context::{Context, address, seconds};
use crate::reply::Reply;

#[derive(clap::Args)]
pub struct Check {
    /// The claims file
    #[arg(value_name = "CLAIMS.toml")]
    claims: PathBuf,
    /// Run the target; without this, only runs already in the ledger are judged
    #[arg(long)]
    run: bool,
    /// Time for each claim [default: 300 up to 2^32 inputs, and a search of 3 above]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    budget: Option<Duration>,
    /// After this long, one call counts as a hang
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "5")]
    timeout: Duration,
    /// Where your decompiler loaded the file; it is taken off addresses in `function`
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    image_base: Option<u64>,
    /// Build and run this source in place of a target that cannot run here
    #[arg(long, value_name = "FILE.c")]
    source: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Check {
    pub fn run(self, context: &Context) -> Result<Reply> {
        self.output.spare(&self.claims)?;
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {eta}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::no_length().with_style(style);
        let report = check(
            &context.ledger()?,
            &Request {
                claims: &self.claims,
                run: self.run,
                budget: self.budget,
                timeout: self.timeout,
                image_base: self.image_base,
                source: self.source,
                authorization: context.authorization().text,
                sandbox: context.sandbox()?,
                progress: &|claim, done, total| {
                    bar.set_length(total);
                    bar.set_position(done);
                    bar.set_message(claim.to_string());
                },
            },
        );
        bar.finish_and_clear();
        let report = report?;
        let outcome = report.outcome().filter(|_| !report.claims.is_empty()).unwrap_or(Outcome::NotEvaluable);
        Ok(self
            .output
            .reply(context, &report, report.summary(), || report.document(Document::default()))?
            .outcome(outcome))
    }
}
