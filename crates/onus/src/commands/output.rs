//! The flags of the commands that can write a whole report.

use serde::{Deserialize, Serialize};
use std::path::PathBuf;

use onus_core::document::Document;
use onus_core::{Outcome, Result, Verdict, json};
use onus_report::{Report, render};

use crate::reply::Reply;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[value(alias = "markdown")]
    Md,
    Html,
    Json,
    #[value(alias = "xml")]
    Junit,
}

#[derive(Default, clap::Args, Deserialize)]
pub struct Output {
    /// The whole report, in place of the summary [default: by the ending of --output]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Write the whole report to this file
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Output {
    pub fn path(&self) -> Option<&std::path::Path> {
        self.output.as_deref()
    }

    pub fn spare(&self, input: &std::path::Path) -> Result<()> {
        match self
            .output
            .as_ref()
            .and_then(|output| output.canonicalize().ok())
        {
            Some(output) if input.canonicalize().is_ok_and(|input| input == output) => Err(
                onus_core::Error::usage(format!("--output would overwrite {}", input.display())),
            ),
            _ => Ok(()),
        }
    }

    fn format_of(&self, path: &std::path::Path) -> Format {
        let by_ending =
            || clap::ValueEnum::from_str(&path.extension()?.to_string_lossy(), true).ok();
        self.format.or_else(by_ending).unwrap_or(Format::Md)
    }

    /// A run that breaks off must not leave an earlier run's green JUnit file for CI to publish.
    pub fn begin(&self) -> Result<()> {
        let Some(path) = self
            .path()
            .filter(|path| self.format_of(path) == Format::Junit)
        else {
            return Ok(());
        };
        let is_ours = || {
            onus_files::read_text(path, 256 * onus_files::MIB)
                .is_ok_and(|old| old.contains("<testsuites>"))
        };
        if path.exists() && !(path.is_file() && is_ours()) {
            return Ok(());
        }
        let unfinished = Verdict::new(Outcome::NotEvaluable, "unfinished", "onus ran to its end");
        let junit = render::junit(
            vec![unfinished.with_details(["see its error output".to_owned()])],
            Outcome::NotEvaluable,
        );
        onus_files::write(path, junit.as_bytes())
    }

    /// `whole` gives the whole report in words, and its verdicts.
    pub fn reply<Value: Serialize>(
        &self,
        value: Value,
        outcome: Outcome,
        summary: Document,
        whole: impl FnOnce(&Value) -> (Document, Vec<Verdict>),
    ) -> Result<Reply<Value>> {
        let text = self.chosen().map(|format| match format {
            Format::Md => render::markdown(&whole(&value).0),
            Format::Html => render::html(&whole(&value).0),
            Format::Junit => render::junit(whole(&value).1, outcome),
            Format::Json => format!("{:#}\n", json::to_value(&value)),
        });
        Ok(self.deliver(value, summary, text)?.outcome(outcome))
    }

    fn chosen(&self) -> Option<Format> {
        self.path().map(|path| self.format_of(path)).or(self.format)
    }

    fn deliver<Value>(
        &self,
        value: Value,
        summary: Document,
        whole: Option<String>,
    ) -> Result<Reply<Value>> {
        match (&self.output, whole) {
            (Some(path), Some(whole)) => onus_files::write(path, whole.as_bytes())?,
            (None, Some(whole)) => return Ok(Reply::formatted(value, whole)),
            (_, None) => {}
        }
        Ok(Reply::new(value, summary))
    }

    pub fn report(&self, ledger: &onus_ledger::Ledger, report: Report) -> Result<Reply<Report>> {
        let (outcome, summary) = (report.outcome, report.summary());
        if self.chosen() == Some(Format::Html) {
            let file = onus_report::pages::report_file(ledger, &report, crate::context::today())?;
            return Ok(self.deliver(report, summary, Some(file))?.outcome(outcome));
        }
        self.reply(report, outcome, summary, |report| {
            (report.document(), report.tests())
        })
    }
}
