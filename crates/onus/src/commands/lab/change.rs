use std::path::PathBuf;

use onus_core::{Error, Result};
use onus_git::Repository;
use onus_lab::change::{self, Asked, ChangeView, probe};
use onus_lab::judge::{self, Answer};
use serde::Deserialize;

use crate::arguments::Seconds;
use crate::command::Command;
use crate::commands::output::Output;
use crate::context::Context;
use crate::reply::Reply;

pub const DEFAULT_TIMEOUT: &str = "900";

#[derive(clap::Args, Deserialize)]
pub struct Change {
    /// The revision before the fix
    #[arg(long, value_name = "REV", allow_hyphen_values = true)]
    pub base: String,
    /// The revision with the fix [default: the working tree as it is]
    #[arg(long, value_name = "REV", allow_hyphen_values = true)]
    pub head: Option<String>,
    /// The folder of the repository in which the command starts
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub repo: PathBuf,
    /// The files that are tests, in place of the conventions; repeat it for more
    #[arg(long, value_name = "GLOB")]
    pub tests: Vec<String>,
    /// A test of the base whose old assertion the fix rightly breaks; repeat it for more
    #[arg(long, value_name = "TEST")]
    pub expect_changed: Vec<String>,
    /// Time for each run of the command
    #[arg(long, value_name = "SECONDS", default_value = DEFAULT_TIMEOUT)]
    pub timeout: Seconds,
    /// How often the runs that decide are made again [default: up to 5 times, for 20 seconds]
    #[arg(long, value_name = "N")]
    pub repeat: Option<u8>,
    #[command(flatten)]
    #[serde(flatten)]
    pub output: Output,
    /// The command that runs the tests; it may start with NAME=value
    #[arg(last = true, required = true, value_name = "TEST-COMMAND")]
    pub command: Vec<String>,
}

impl Command for Change {
    type Value = ChangeView;

    fn run(self, context: &Context) -> Result<Reply<ChangeView>> {
        if self.repeat == Some(0) {
            return Err(Error::usage(
                "--repeat is at least 1, since one run cannot tell a flaky test",
            ));
        }
        self.output.begin()?;
        let repository = Repository::open(&self.repo)?;
        let folder = self.repo.canonicalize()?;
        let asked = Asked {
            command: self.command,
            start: folder
                .strip_prefix(&repository.root)
                .map(|start| start.to_string_lossy().into_owned())
                .unwrap_or_default(),
            tests: self.tests,
            expect_changed: self.expect_changed,
            timeout_ms: self.timeout.0.as_millis() as u64,
            repeat: self.repeat.map(u32::from),
        };
        let mut change = change::Change::of(&repository, &self.base, self.head.as_deref(), asked)?;
        // The report that is being written is no part of the change.
        if let Some(report) = self.output.path().and_then(|path| path.canonicalize().ok()) {
            change
                .uncommitted
                .retain(|path, _| repository.root.join(path) != report);
        }
        let tried = change::try_change(&repository, &change, context.sandbox()?)?;
        let (mut view, mut summary) = (tried.view(&change), tried.document(&change));
        if let Some(ledger) = context.ledger_if_any(&self.repo)? {
            view.evidence_id = Some(probe::record(&ledger, &repository, &change, &tried)?);
        }
        summary.fields(view.evidence_id.map(|id| ("Evidence", id.short())));
        let outcome = judge::outcome(&view.verdicts);
        let reply = self.output.reply(view, outcome, summary, |view| {
            (
                tried.document(&change),
                view.verdicts.iter().map(Answer::verdict).collect(),
            )
        })?;
        Ok(reply.warn(tried.warnings(&change)))
    }
}
