use crate::arguments::{Seconds, check_requires};
use crate::command::Command;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use onus_audit::coverage::{Coverage, Sources};
use onus_audit::gate::problem::Level;
use onus_audit::gate::{self, GateView, Gated, Project, verify};
use onus_audit::{MOST_REPORT_BYTES, probe, triage};
use onus_core::text::printable;
use onus_core::{Code, Error, Result};
use onus_git::Repository;

use crate::context::Context;
use crate::reply::Reply;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Text,
    Sarif,
}

#[derive(clap::Args, Deserialize)]
pub struct Gate {
    #[arg(value_name = "REPORT.md")]
    report: PathBuf,
    /// The repository that the report is about
    #[arg(long, visible_alias = "repo", value_name = "DIR", default_value = ".")]
    cwd: PathBuf,
    /// Coverage data, to check "tested" and "not tested"
    #[arg(long, value_name = "FILE")]
    coverage: Option<PathBuf>,
    /// Print SARIF 2.1.0 in place of the text
    #[arg(long, ignore_case = true, default_value = "text")]
    format: Format,
    /// Run each finding's commands, in the sandbox, on a throwaway copy
    #[arg(long)]
    verify: bool,
    /// Let those commands be interpreters, build tools and programs of the project
    #[arg(long)]
    allow_exec: bool,
    /// Also allow this program
    #[arg(long, value_name = "NAME")]
    allow: Vec<String>,
    /// Time for a reproduce command
    #[arg(long, value_name = "SECONDS", default_value = "30")]
    timeout: Seconds,
    /// A step of your own recipe, run before each finding's commands; repeat it for more
    #[arg(long, value_name = "COMMAND", requires = "verify")]
    build: Vec<String>,
    /// Time for each build step
    #[arg(long, value_name = "SECONDS", default_value = "600")]
    build_timeout: Seconds,
    /// In this finding, an overrun of the caller's buffer is the project's fault
    #[arg(long, value_name = "NUMBER")]
    accept_own_buffer: Vec<u64>,
    /// The level that each TRUE POSITIVE must reach: cited, ran, observed, absent-when-fixed or reached [default with --verify: reached]
    #[arg(long, value_name = "LEVEL")]
    require: Option<Level>,
}

fn agrees(question: &str) -> bool {
    if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
        return false;
    }
    let mut answer = String::new();
    write!(std::io::stderr(), "{question} [y/N] ").is_ok()
        && std::io::stdin().read_line(&mut answer).is_ok()
        && answer.trim().eq_ignore_ascii_case("y")
}

impl Gate {
    fn verify(
        &self,
        context: &Context,
        project: &Project,
        gated: &mut Gated,
    ) -> Result<verify::Options> {
        let mut options = verify::Options {
            sandbox: Default::default(),
            allow_exec: self.allow_exec,
            also_allowed: self.allow.clone(),
            timeout: self.timeout.0,
            build: self.build.clone(),
            build_timeout: self.build_timeout.0,
            is_own_recipe: true,
            own_buffer_accepted: self.accept_own_buffer.clone(),
        };
        let (commands, needs_consent) = gated.commands(&options);
        let listed: String = commands
            .iter()
            .map(|command| format!("  {}\n", printable(command)))
            .collect();
        let _ = write!(
            std::io::stderr(),
            "Commands, to run in the sandbox on a throwaway copy:\n{listed}"
        );
        options.allow_exec = self.allow_exec || (needs_consent && agrees("Run them?"));
        options.sandbox = context.sandbox()?;
        gated.verify(project, &options)?;
        Ok(options)
    }
}

impl Command for Gate {
    type Value = GateView;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        check_requires(("build", !self.build.is_empty()), ("verify", self.verify))?;
        let (project, ledger) = (Project::open(&self.cwd)?, context.ledger_if_any(&self.cwd)?);
        let coverage = self
            .coverage
            .as_deref()
            .map(|path| Coverage::read(path, Sources::under(&project.root)?))
            .transpose()?;
        let mut gated = gate::read(&gate::Request {
            report: &self.report,
            project: &project,
            ledger: ledger.as_ref(),
            coverage: coverage.as_ref(),
        })?;
        gated.required = self.require;
        let options = if self.verify {
            Some(self.verify(context, &project, &mut gated)?)
        } else {
            None
        };
        if let Some(ledger) = &ledger {
            probe::finding::record(
                ledger,
                &project,
                &gated,
                self.coverage.as_deref(),
                options.as_ref(),
            )?;
        }
        let reply = match self.format {
            Format::Sarif => Reply::bytes(format!("{:#}\n", gated.sarif())),
            Format::Text => Reply::new(gated.view(), gated.document()),
        };
        Ok(reply.outcome(gated.outcome()))
    }
}

/// `onus gate REPORT`, which runs nothing.
pub fn check_report(context: &Context, report: PathBuf) -> Result<Reply<GateView>> {
    let unused = Seconds(Duration::ZERO);
    let gate = Gate {
        report,
        cwd: ".".into(),
        coverage: None,
        format: Format::Text,
        verify: false,
        allow_exec: false,
        allow: Vec::new(),
        timeout: unused,
        build: Vec::new(),
        build_timeout: unused,
        accept_own_buffer: Vec::new(),
        require: None,
    };
    gate.run(context)
}

#[derive(Serialize, JsonSchema)]
pub struct Drafts {
    finding: String,
    reply: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Triaged {
    #[serde(flatten)]
    view: triage::TriageView,
    #[serde(skip_serializing_if = "Option::is_none")]
    draft: Option<Drafts>,
}

#[derive(clap::Args, Deserialize)]
pub struct Triage {
    /// The report as you received it; `-` reads stdin
    report: PathBuf,
    /// The repository
    #[arg(long, value_name = "DIR", default_value = ".")]
    repo: PathBuf,
    /// A revision, or a version such as 8.13.0 [default: the version in the report, else HEAD]
    #[arg(long, allow_hyphen_values = true)]
    rev: Option<String>,
    /// Write NAME.finding.md for `gate --verify`, and NAME.reply.md, into the current folder
    #[arg(long)]
    draft: bool,
}

impl Command for Triage {
    type Value = Triaged;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let repository = Repository::open(&self.repo)?;
        let report = onus_files::read_text(&self.report, MOST_REPORT_BYTES)?;
        let versions = match &self.rev {
            Some(named) => triage::Versions::named(&repository, named)?,
            None => triage::Versions::of_report(&repository, &report)?,
        };
        let triaged = triage::triage(&report, &repository, versions)?;
        if let Some(ledger) = context.ledger_if_any(&self.repo)? {
            let name = self
                .report
                .file_name()
                .unwrap_or_default()
                .to_string_lossy();
            probe::triage::record(&ledger, &repository, &name, &report, &triaged)?;
        }
        let reply = Reply::new(
            Triaged {
                view: triaged.view(),
                draft: None,
            },
            triaged.document(),
        )
        .outcome(triaged.outcome());
        if !self.draft {
            return Ok(reply);
        }
        let stem = self
            .report
            .file_stem()
            .map(|stem| stem.to_string_lossy())
            .filter(|stem| stem != "-")
            .unwrap_or("report".into());
        let drafts = [("finding", triaged.finding()), ("reply", triaged.reply())]
            .map(|(part, text)| (format!("{stem}.{part}.md"), text));
        if let Some((path, _)) = drafts
            .iter()
            .find(|(path, text)| std::fs::read(path).is_ok_and(|known| known != text.as_bytes()))
        {
            return Err(Error::refused(
                Code::Exists,
                format!("{path} exists, and may hold your edits"),
            )
            .hint("move or remove it"));
        }
        drafts
            .iter()
            .try_for_each(|(path, text)| onus_files::write(Path::new(path), text.as_bytes()))?;
        let [(finding, _), (answer, _)] = &drafts;
        let draft = Some(Drafts {
            finding: finding.clone(),
            reply: answer.clone(),
        });
        Ok(reply
            .map(|triaged| Triaged { draft, ..triaged })
            .note(format!("wrote {finding} and {answer}")))
    }
}
