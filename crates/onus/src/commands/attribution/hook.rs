//! An agent's hooks. On Stop, an agent hears once what is wrong with its reports.

use crate::arguments::Seconds;
use crate::command::Command;
use crate::commands::audit::gate::check_report;
use crate::commands::cite::Cite;
use crate::commands::lab::change::{Change, DEFAULT_TIMEOUT};
use serde::Deserialize;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use onus_attribution::hook;
use onus_attribution::recorder::Recorder;
use onus_core::{Code, Error, Outcome, Result};
use onus_files::MIB;

use super::recording::Token;
use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
struct Reports {
    /// On Stop, hold this report to `cite`, if it exists; its name may have one *
    #[arg(long, value_name = "REPORT.md", value_parser = pattern)]
    cite: Vec<PathBuf>,
    /// On Stop, hold this report to `gate`, likewise
    #[arg(long, value_name = "REPORT.md", value_parser = pattern)]
    gate: Vec<PathBuf>,
    /// On Stop, hold what has changed since --base to `lab change` with this test command
    #[arg(long, value_name = "TEST-COMMAND")]
    change: Option<String>,
    /// The revision before the agent's work
    #[arg(long, value_name = "REV", default_value = "HEAD")]
    base: String,
}

/// A pattern that can match nothing would let every report through.
fn pattern(written: &str) -> std::result::Result<PathBuf, &'static str> {
    let (folder, name) = written.rsplit_once('/').unwrap_or(("", written));
    let is_plain = !written.contains(['?', '[', '{'])
        && !folder.contains('*')
        && name.matches('*').count() < 2;
    is_plain
        .then(|| written.into())
        .ok_or("only one *, in the file's own name, is understood")
}

fn existing(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    let Some((start, end)) = name.split_once('*') else {
        return pattern
            .exists()
            .then(|| pattern.to_owned())
            .into_iter()
            .collect();
    };
    let listed = Path::new(".")
        .join(pattern)
        .with_file_name("")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let fits = |name: &str| {
        name.strip_prefix(start)
            .is_some_and(|rest| rest.ends_with(end))
    };
    listed
        .filter(|file| fits(&file.file_name().to_string_lossy()))
        .map(|file| file.path())
        .collect()
}

/// The project's folder in the checkout that `cwd` lies in, if that is another one. An agent that moves to a worktree
/// writes its reports there, while the project's variable stays behind.
fn in_worktree(project: &Path, cwd: &Path) -> Option<PathBuf> {
    let (project, cwd) = (project.canonicalize().ok()?, cwd.canonicalize().ok()?);
    let checkout_of = |folder: &Path| {
        folder
            .ancestors()
            .find(|above| above.join(".git").exists())
            .map(Path::to_owned)
    };
    let inside =
        checkout_of(&project).and_then(|root| Some(project.strip_prefix(root).ok()?.to_owned()));
    Some(checkout_of(&cwd)?.join(inside.unwrap_or_default()))
        .filter(|folder| *folder != project && folder.is_dir())
}

impl Reports {
    /// An error blocks, and the agent reads its message.
    fn check(&self, context: &Context) -> Result<()> {
        let mut replies = Vec::new();
        for file in self.cite.iter().flat_map(|pattern| existing(pattern)) {
            replies.push(
                Cite {
                    report: file,
                    append: false,
                }
                .run(context)?
                .map(drop),
            );
        }
        for file in self.gate.iter().flat_map(|pattern| existing(pattern)) {
            replies.push(check_report(context, file)?.map(drop));
        }
        if let Some(command) = &self.change {
            let change = Change {
                base: self.base.clone(),
                head: None,
                repo: ".".into(),
                tests: Vec::new(),
                expect_changed: Vec::new(),
                timeout: DEFAULT_TIMEOUT.parse()?,
                repeat: None,
                output: Default::default(),
                command: shlex::split(command)
                    .ok_or_else(|| Error::usage("--change has a quote that is not closed"))?,
            };
            match change.run(context) {
                // An agent that changed nothing has claimed no fix.
                Err(error) if error.code == Code::NoChange => {}
                reply => replies.push(reply?.map(drop)),
            }
        }
        replies.retain(|reply| reply.outcome != Outcome::Held);
        if replies.is_empty() {
            return Ok(());
        }
        for reply in replies {
            anstream::eprint!("{}", onus_report::render::terminal(&reply.into_document()));
        }
        Err(Error::refused(
            Code::UnsoundReport,
            "mend that, or tell the user what could not be shown",
        ))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Hook {
    /// Block the call if it is not recorded by then; keep this below the hook's own timeout [default: 8; 550 with --change]
    #[arg(long, value_name = "SECONDS")]
    deadline: Option<Seconds>,
    #[command(flatten)]
    #[serde(flatten)]
    reports: Reports,
    #[command(flatten)]
    #[serde(flatten)]
    token: Token,
}

impl Hook {
    /// A hook that fails in any other way than with exit code 2 lets the call through.
    pub const BLOCK: u8 = 2;

    fn event() -> Result<hook::Event> {
        hook::Event::parse(&onus_files::read(Path::new("-"), 1024 * MIB)?)
    }

    /// Wrong flags block too, but a Stop only once.
    pub fn exit_on_wrong_usage() -> u8 {
        let is_repeat = !std::io::IsTerminal::is_terminal(&std::io::stdin())
            && Self::event().is_ok_and(|event| event.is_repeated_stop());
        if is_repeat { 0 } else { Self::BLOCK }
    }
}

impl Command for Hook {
    type Value = ();

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let block = |why: &dyn std::fmt::Display| {
            let _ = writeln!(std::io::stderr(), "onus hook: {why}");
            std::process::exit(Self::BLOCK.into())
        };
        std::panic::set_hook(Box::new(move |panic| block(panic)));
        let usual = Duration::from_secs(if self.reports.change.is_some() {
            550
        } else {
            8
        });
        let deadline = self.deadline.map_or(usual, |seconds| seconds.0);
        std::thread::spawn(move || {
            std::thread::sleep(deadline);
            block(&"it did not finish in time; see --deadline")
        });
        let event = Self::event()?;
        // Whatever a prompt's hook prints enters the model's context.
        let silence = Reply::bytes([]);
        // The hook starts wherever the agent last went.
        let project = std::path::absolute(
            std::env::var_os("CLAUDE_PROJECT_DIR").unwrap_or_else(|| ".".into()),
        )?;
        if event.is_stop() && !event.is_repeated_stop() {
            let worktree = event
                .cwd
                .as_deref()
                .and_then(|cwd| in_worktree(&project, cwd));
            for folder in [&project].into_iter().chain(&worktree) {
                std::env::set_current_dir(folder)?;
                self.reports.check(context)?;
            }
        }
        if !event.is_recorded() {
            return Ok(silence);
        }
        let recorder = Recorder::new(context.place_from(&project)?);
        // Once for each prompt is enough.
        let warning = recorder
            .shortfall(self.token.token_file.is_some())
            .filter(|_| event.is_prompt());
        event.record(&recorder, self.token.token_file.as_deref())?;
        Ok(silence.warn(warning))
    }
}
