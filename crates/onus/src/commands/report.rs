use std::path::PathBuf;

use onus_core::document::Document;
use onus_core::json::{self, json};
use onus_core::{Outcome, Result};
use serde::Serialize;

use crate::context::{Context, find_digest};
use crate::jobs::Job;
use crate::render;
use crate::reply::Reply;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[value(alias = "markdown")]
    Md,
    Html,
    Json,
    #[value(alias = "xml")]
    Junit,
}

#[derive(clap::Args)]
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

    pub fn is_named(&self) -> bool {
        self.format.is_some() || self.output.is_some()
    }

    pub fn spare(&self, input: &std::path::Path) -> Result<()> {
        match self.output.as_ref().and_then(|output| output.canonicalize().ok()) {
            Some(output) if input.canonicalize().is_ok_and(|input| input == output) => {
                Err(onus_core::Error::usage(format!("--output would overwrite {}", input.display())))
            }
            _ => Ok(()),
        }
    }

    fn format_of(&self, path: &std::path::Path) -> Format {
        let by_ending = || clap::ValueEnum::from_str(&path.extension()?.to_string_lossy(), true).ok();
        self.format.or_else(by_ending).unwrap_or(Format::Md)
    }

    /// A run that breaks off must not leave an earlier run's green JUnit file for CI to publish.
    pub fn begin(&self) -> Result<()> {
        let Some(path) = self.path().filter(|path| self.format_of(path) == Format::Junit) else { return Ok(()) };
        let is_ours =
            || onus_files::read_text(path, 256 * onus_files::MIB).is_ok_and(|old| old.contains("<testsuites>"));
        if path.exists() && !(path.is_file() && is_ours()) {
            return Ok(());
        }
        let mut unfinished = Document::default();
        unfinished.verdict(
            Outcome::NotEvaluable,
            "unfinished",
            "onus ran to its end",
            vec!["see its error output".to_owned()],
        );
        onus_files::write(path, render::junit(&unfinished, Outcome::NotEvaluable).as_bytes())
    }

    pub fn reply(
        &self,
        context: &Context,
        value: &impl Serialize,
        outcome: Outcome,
        summary: Document,
        whole: impl FnOnce() -> Document,
    ) -> Result<Reply> {
        let text = |format| match format {
            Format::Md => render::markdown(&whole()),
            Format::Html => render::html(&whole()),
            Format::Junit => render::junit(&whole(), outcome),
            Format::Json => format!("{:#}\n", json::to_value(value)),
        };
        match (&self.output, self.format) {
            (Some(path), _) => onus_files::write(path, text(self.format_of(path)).as_bytes())?,
            (None, Some(format)) if !context.json() => return Ok(Reply::bytes(text(format)).outcome(outcome)),
            _ => {}
        }
        Ok(Reply::new(value, summary).outcome(outcome))
    }
}

#[derive(clap::Args)]
pub struct Report {
    /// Only this target: a file, a name, or the start of a digest
    #[arg(long)]
    target: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Report {
    pub fn run(self, context: &Context) -> Result<Reply> {
        self.output.begin()?;
        let ledger = context.ledger()?;
        let target = find_digest(&ledger, self.target.as_deref())?;
        let report = onus_behaviour::report::Report::of_ledger(&ledger, target)?;
        let (mut json, mut jobs, mut outcome) = (json!(report), Document::default(), report.outcome());
        for job in Job::ALL.iter().filter(|job| **job != Job::Behaviour) {
            let section = job.section(&ledger, target)?;
            outcome = outcome.max(section.outcome());
            json[section.name] = section.json;
            jobs.append(section.document);
        }
        let mut summary = jobs.clone();
        summary.append(report.summary());
        self.output.reply(context, &json, outcome.unwrap_or(Outcome::Held), summary, || report.document(jobs))
    }
}
