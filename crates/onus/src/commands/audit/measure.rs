use crate::command::Command;
use crate::reply::Shown;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

use onus_audit::coverage::Lines;
use onus_audit::facts::{Kind, Measurement, MeasurementView, State};
use onus_audit::request::{self, Measured, Request};
use onus_audit::{Change, Head, history, probe, skeleton};
use onus_core::{Outcome, Result};
use onus_git::Uncommitted;

use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
struct Tip {
    /// The end of the change [default: HEAD; the working tree where the base is HEAD]
    #[arg(long, value_name = "REV", allow_hyphen_values = true)]
    head: Option<String>,
    /// The change ends with the working tree
    #[arg(long, conflicts_with_all = ["head", "staged"])]
    worktree: bool,
    /// The change ends with what is staged
    #[arg(long, conflicts_with = "head")]
    staged: bool,
    /// The repository; it may be bare
    #[arg(long, visible_alias = "cwd", value_name = "DIR", default_value = ".")]
    repo: PathBuf,
}

impl Tip {
    fn request(&self, command: request::Command, base: Option<String>) -> Request {
        let head = match &self.head {
            Some(named) => Head::Revision(named.clone()),
            None if self.worktree => Head::Uncommitted(Uncommitted::All),
            None if self.staged => Head::Uncommitted(Uncommitted::Staged),
            None => Head::Default,
        };
        Request {
            change: base.map(|base| (base, head)),
            ..Request::new(command, self.repo.clone())
        }
    }
}

#[derive(clap::Args, Deserialize)]
struct ExitCode {
    /// With false, flagged coverage and advisories exit 0, as they do in euthyna
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    exit_code: bool,
}

impl ExitCode {
    /// The outcome of the criteria that the user asked about.
    fn outcome(&self, measurement: &Measurement, asked: &[Kind]) -> Outcome {
        if self.exit_code
            && asked
                .iter()
                .any(|&kind| measurement.state(kind) == Some(State::Flagged))
        {
            Outcome::DidNotHold
        } else if asked.iter().any(|&kind| measurement.has_gap(kind)) {
            Outcome::NotEvaluable
        } else {
            Outcome::Held
        }
    }
}

/// Records the measurement where there is a ledger, and makes the reply.
fn reply(
    context: &Context,
    request: &Request,
    change: Option<&Change<'_>>,
    measured: &mut Measured,
) -> Result<Reply<MeasurementView>> {
    if let Some(ledger) = context.ledger_if_any(&request.project)? {
        probe::measurement::record(&ledger, request, change, measured)?;
    }
    let measurement = &measured.measurement;
    Ok(Reply::new(
        measurement.view(request.command),
        measurement.document(skeleton::is_notable),
    )
    .warn(measurement.warnings.clone()))
}

#[derive(clap::Args, Deserialize)]
pub struct History {
    /// The start of the change
    #[arg(long, value_name = "REV", allow_hyphen_values = true)]
    base: String,
    #[command(flatten)]
    #[serde(flatten)]
    tip: Tip,
    /// Commits known to be security fixes, one hash a line
    #[arg(long, value_name = "FILE")]
    fixes: Option<PathBuf>,
    /// A folder of OSV files
    #[arg(long, value_name = "DIR")]
    advisories: Option<PathBuf>,
    /// Ask plain blame only
    #[arg(long)]
    no_origins: bool,
    /// Look for code that is put back, even with --no-origins
    #[arg(long)]
    pickaxe: bool,
    /// Print a Mermaid graph of the origins
    #[arg(long)]
    graph: bool,
}

impl History {
    fn request(&self, command: request::Command) -> Request {
        Request {
            origins: !self.no_origins,
            reintroductions: self.pickaxe || !self.no_origins,
            fixes: self.fixes.clone(),
            advisories: self.advisories.clone(),
            ..self.tip.request(command, Some(self.base.clone()))
        }
    }

    fn reply(
        &self,
        context: &Context,
        request: &Request,
        change: Option<&Change<'_>>,
        measured: &mut Measured,
    ) -> Result<Reply<MeasurementView>> {
        let mut reply = reply(context, request, change, measured)?;
        if self.graph
            && let Some(change) = change
        {
            reply.shown = Shown::Bytes(history::graph(change, &measured.measurement).into());
        }
        Ok(reply.outcome(history::outcome(&measured.measurement)))
    }
}

impl Command for History {
    type Value = MeasurementView;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let request = self.request(request::Command::History);
        request.measure(|mut measured, change| self.reply(context, &request, change, &mut measured))
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Audited {
    #[serde(flatten)]
    view: MeasurementView,
    /// Where the skeleton was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    report: Option<String>,
    /// The skeleton itself, where no folder could be written.
    #[serde(skip_serializing_if = "Option::is_none")]
    report_text: Option<String>,
}

#[derive(clap::Args, Deserialize)]
pub struct Audit {
    #[command(flatten)]
    #[serde(flatten)]
    history: History,
    /// Coverage data, to ask whether the changed lines ran
    #[arg(long, value_name = "FILE")]
    coverage: Option<PathBuf>,
    /// Write a report's skeleton to <PROJECT>_EUTHYNA_AUDIT_<DATE>.md
    #[arg(long, conflicts_with = "graph")]
    report: bool,
    #[command(flatten)]
    #[serde(flatten)]
    exit: ExitCode,
}

impl Command for Audit {
    type Value = Audited;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let request = Request {
            coverage: self.coverage.clone(),
            ..self.history.request(request::Command::Audit)
        };
        // History decides, and so does each other criterion whose data the user gave.
        let mut asked = Vec::new();
        if request.advisories.is_some() {
            asked.push(Kind::Advisory);
        }
        if request.coverage.is_some() {
            asked.push(Kind::TestCoverage);
        }
        request.measure(|mut measured, change| {
            let reply = self
                .history
                .reply(context, &request, change, &mut measured)?;
            let outcome = reply
                .outcome
                .max(self.exit.outcome(&measured.measurement, &asked));
            let mut reply = reply.outcome(outcome).map(|view| Audited {
                view,
                report: None,
                report_text: None,
            });
            let (true, Some(change)) = (self.report, change) else {
                return Ok(reply);
            };
            let today = crate::context::today();
            let text = skeleton::write(change, &measured.measurement, context.language(), today);
            if let Some(path) = skeleton::save(&change.repository.name(), today, &text) {
                let report = Some(path.to_string_lossy().into_owned());
                return Ok(reply
                    .map(|audited| Audited { report, ..audited })
                    .note(format!("wrote {}", path.display())));
            }
            reply.shown = Shown::Bytes(text.clone().into());
            let place = if context.json() {
                "in `reportText`"
            } else {
                "on stdout"
            };
            let warning = format!("no folder could be written, so the report is {place}");
            Ok(reply
                .map(|audited| Audited {
                    report_text: Some(text),
                    ..audited
                })
                .warn([warning]))
        })
    }
}

#[derive(clap::Args, Deserialize)]
#[command(group = clap::ArgGroup::new("question").required(true).multiple(true).args(["symbol", "line", "base"]))]
pub struct Coverage {
    /// The data: a file, or a folder of JSON files
    #[arg(
        long,
        value_name = "FILE",
        default_value = "coverage/coverage-final.json"
    )]
    coverage: PathBuf,
    /// A function: was it ever entered?
    #[arg(long, value_name = "NAME", num_args = 1..)]
    symbol: Vec<String>,
    /// Only functions of this file
    #[arg(long, value_name = "PATH")]
    file: Option<String>,
    /// PATH:LINE or PATH:FIRST-LAST: did these lines run?
    #[arg(long, value_name = "PLACE")]
    line: Vec<Lines>,
    /// The start of a change: did its lines run?
    #[arg(long, value_name = "REV", allow_hyphen_values = true)]
    base: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    tip: Tip,
    /// The sources that ran [default: the repository's folder]
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    exit: ExitCode,
}

impl Command for Coverage {
    type Value = MeasurementView;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let request = Request {
            coverage: Some(self.coverage),
            sources: self.source,
            symbols: self.symbol,
            file: self.file,
            lines: self.line,
            ..self.tip.request(request::Command::Coverage, self.base)
        };
        request.measure(|mut measured, change| {
            let outcome = self
                .exit
                .outcome(&measured.measurement, &[Kind::TestCoverage]);
            Ok(reply(context, &request, change, &mut measured)?.outcome(outcome))
        })
    }
}

#[derive(clap::Args, Deserialize)]
#[command(group = clap::ArgGroup::new("which").required(true).args(["dep", "all"]))]
pub struct Deps {
    /// A package's name
    #[arg(long, value_name = "NAME", num_args = 1..)]
    dep: Vec<String>,
    /// Every package
    #[arg(long)]
    all: bool,
    /// This lockfile, in place of those in the folder
    #[arg(long, value_name = "FILE", conflicts_with = "base")]
    lockfile: Option<PathBuf>,
    /// A folder of OSV files, to look the versions up in
    #[arg(long, value_name = "DIR")]
    advisories: Option<PathBuf>,
    /// The start of a change: what did it add, remove or move?
    #[arg(long, value_name = "REV", allow_hyphen_values = true)]
    base: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    tip: Tip,
    #[command(flatten)]
    #[serde(flatten)]
    exit: ExitCode,
}

impl Command for Deps {
    type Value = MeasurementView;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let asked: &[_] = if self.advisories.is_some() {
            &[Kind::Dependency, Kind::Advisory]
        } else {
            &[Kind::Dependency]
        };
        let request = Request {
            lockfile: self.lockfile.map(|path| {
                if path.exists() {
                    path
                } else {
                    self.tip.repo.join(path)
                }
            }),
            advisories: self.advisories,
            dependencies: if self.all { Vec::new() } else { self.dep },
            ..self.tip.request(request::Command::Deps, self.base)
        };
        request.measure(|mut measured, change| {
            let outcome = self.exit.outcome(&measured.measurement, asked);
            Ok(reply(context, &request, change, &mut measured)?.outcome(outcome))
        })
    }
}
