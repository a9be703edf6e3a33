use std::path::{Path, PathBuf};

use onus_audit::coverage::{self, Lines, Questions, Sources};
use onus_audit::deps::Lockfiles;
use onus_audit::facts::{Kind, Measurement, State};
use onus_audit::osv::Advisories;
use onus_audit::{Change, Head, audit, history, records, skeleton};
use onus_core::evidence::{Format, Subject};
use onus_core::json::{self, json};
use onus_core::{Outcome, Reading, Result};
use onus_git::{Repository, Uncommitted};

use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Args)]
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
    #[arg(long, alias = "cwd", value_name = "DIR", default_value = ".")]
    repo: PathBuf,
}

impl Tip {
    fn change<'a>(&self, repository: &'a Repository, base: &str) -> Result<Change<'a>> {
        let head = match &self.head {
            Some(named) => Head::Revision(named.clone()),
            None if self.worktree => Head::Uncommitted(Uncommitted::All),
            None if self.staged => Head::Uncommitted(Uncommitted::Staged),
            None => Head::Default,
        };
        Change::new(repository, base, &head)
    }
}

#[derive(clap::Args)]
struct ExitCode {
    /// With false, flagged coverage and advisories exit 0, as they do in euthyna
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    exit_code: bool,
}

impl ExitCode {
    /// The outcome of the criteria that the user asked about.
    fn outcome(&self, measurement: &Measurement, asked: &[Kind]) -> Outcome {
        if self.exit_code && asked.iter().any(|&kind| measurement.state(kind) == Some(State::Flagged)) {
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
    command: &str,
    project: &Path,
    subject: &Subject,
    measurement: &mut Measurement,
) -> Result<Reply> {
    if let Some(ledger) = context.ledger_if_any(project)? {
        records::record(&ledger, subject, command, measurement)?;
    }
    Ok(Reply::new(&measurement.json(command), measurement.document(skeleton::is_notable))
        .warn(measurement.warnings.clone()))
}

#[derive(clap::Args)]
pub struct History {
    /// The start of the change
    #[arg(long, value_name = "REV", allow_hyphen_values = true)]
    base: String,
    #[command(flatten)]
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
    #[arg(long, hide = true, conflicts_with = "no_origins")]
    origins: bool,
    /// Print a Mermaid graph of the origins
    #[arg(long)]
    graph: bool,
}

impl History {
    fn read(&self) -> Result<(Repository, history::Options, Option<Reading<Advisories>>)> {
        let repository = Repository::open(&self.tip.repo)?;
        let advisories = self.advisories.as_deref().map(Advisories::read).transpose()?;
        let mut fixes = history::KnownFixes::default();
        advisories.iter().for_each(|advisories| fixes.add(advisories));
        self.fixes.iter().try_for_each(|path| fixes.read(path))?;
        Ok((
            repository,
            history::Options { origins: !self.no_origins, reintroductions: self.pickaxe || !self.no_origins, fixes },
            advisories,
        ))
    }

    fn reply(
        &self,
        context: &Context,
        command: &str,
        change: &Change<'_>,
        measurement: &mut Measurement,
    ) -> Result<Reply> {
        let reply = reply(context, command, &self.tip.repo, &change.repository.subject(&change.head), measurement)?;
        let reply =
            if self.graph && !context.json() { Reply::bytes(history::graph(change, measurement)) } else { reply };
        Ok(reply.outcome(history::outcome(measurement)))
    }

    pub fn run(self, context: &Context) -> Result<Reply> {
        let (repository, options, _) = self.read()?;
        let change = self.tip.change(&repository, &self.base)?;
        self.reply(context, "history", &change, &mut history::measure(&change, &options)?)
    }
}

#[derive(clap::Args)]
pub struct Audit {
    #[command(flatten)]
    history: History,
    /// Coverage data, to ask whether the changed lines ran
    #[arg(long, value_name = "FILE")]
    coverage: Option<PathBuf>,
    /// Write a report's skeleton to <PROJECT>_EUTHYNA_AUDIT_<DATE>.md
    #[arg(long, conflicts_with = "graph")]
    report: bool,
    #[command(flatten)]
    exit: ExitCode,
}

impl Audit {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let (repository, options, advisories) = self.history.read()?;
        let change = self.history.tip.change(&repository, &self.history.base)?;
        let mut measurement = audit::measure(&change, &options, advisories.as_ref(), self.coverage.as_deref())?;
        // History decides, and so does each other criterion whose data the user gave.
        let mut asked = Vec::new();
        if advisories.is_some() {
            asked.push(Kind::Advisory);
        }
        if self.coverage.is_some() {
            asked.push(Kind::TestCoverage);
        }
        let outcome = history::outcome(&measurement).max(self.exit.outcome(&measurement, &asked));
        let reply = self.history.reply(context, "audit", &change, &mut measurement)?.outcome(outcome);
        if !self.report {
            return Ok(reply);
        }
        let today = crate::context::today();
        let text = skeleton::write(&change, &measurement, context.language(), today);
        Ok(match skeleton::save(&repository.name(), today, &text) {
            Some(path) => reply.with("report", json!(path.to_string_lossy())).note(format!("wrote {}", path.display())),
            None if context.json() => reply
                .with("reportText", json!(text))
                .warn(["no folder could be written, so the report is in `reportText`".to_owned()]),
            None => Reply::bytes(text)
                .outcome(outcome)
                .warn(["no folder could be written, so the report is on stdout".to_owned()]),
        })
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("question").required(true).multiple(true).args(["symbol", "line", "base"]))]
pub struct Coverage {
    /// The data: a file, or a folder of JSON files
    #[arg(long, value_name = "FILE", default_value = "coverage/coverage-final.json")]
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
    tip: Tip,
    /// The sources that ran [default: the repository's folder]
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    #[command(flatten)]
    exit: ExitCode,
}

impl Coverage {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let repository = self.base.as_ref().map(|_| Repository::open(&self.tip.repo)).transpose()?;
        let change = repository
            .as_ref()
            .zip(self.base.as_ref())
            .map(|(repository, base)| self.tip.change(repository, base))
            .transpose()?;
        let sources = self.source.as_deref().or(repository.as_ref().map(|repository| repository.root.as_path()));
        let project = match &change {
            Some(change) => Sources::of_change(change, sources)?,
            None => Sources::under(sources.unwrap_or(&self.tip.repo))?,
        };
        let data = coverage::Coverage::read(&self.coverage, project)?;
        let mut measurement =
            change.as_ref().map(|change| change.begin(Kind::TestCoverage)).transpose()?.unwrap_or_default();
        let asked = json!({"coverageFile": self.coverage.to_string_lossy(), "symbols": self.symbol, "file": self.file, "source": self.source.as_ref().map(|folder| folder.to_string_lossy())});
        measurement.subject.extend(json::to_object(&asked).into_iter().filter(|(_, value)| !value.is_null()));
        let mut questions = Questions::new(&data, &self.coverage, sources, &mut measurement);
        self.symbol.iter().for_each(|symbol| questions.symbol(symbol, self.file.as_deref()));
        self.line.iter().for_each(|lines| questions.lines(lines));
        change.iter().try_for_each(|change| questions.changed_lines(change))?;
        questions.conclude();
        let outcome = self.exit.outcome(&measurement, &[Kind::TestCoverage]);
        let subject = Subject::new(&self.coverage.to_string_lossy(), data.digest(), Format::File, None);
        Ok(reply(context, "coverage", &self.tip.repo, &subject, &mut measurement)?.outcome(outcome))
    }
}

#[derive(clap::Args)]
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
    tip: Tip,
    #[command(flatten)]
    exit: ExitCode,
}

impl Deps {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let folder = &self.tip.repo;
        let (lockfiles, mut measurement) = match (&self.base, &self.lockfile) {
            (Some(base), _) => {
                let repository = Repository::open(folder)?;
                let change = self.tip.change(&repository, base)?;
                (Lockfiles::of_change(&change)?, change.begin(Kind::Dependency)?)
            }
            (None, Some(path)) => (
                Lockfiles::of_file(&Some(folder.join(path)).filter(|_| !path.exists()).unwrap_or(path.clone()))?,
                Measurement::default(),
            ),
            (None, None) => (Lockfiles::in_folder(folder)?, Measurement::default()),
        };
        let advisories = self.advisories.as_deref().map(Advisories::read).transpose()?;
        let asked = json!({"repo": std::path::absolute(folder)?.to_string_lossy(), "lockfile": lockfiles.first_path(), "deps": self.dep});
        measurement.subject.extend(json::to_object(&asked));
        lockfiles.measure(&self.dep, advisories.as_ref(), &mut measurement);
        let subject =
            Subject::new(&std::path::absolute(folder)?.to_string_lossy(), lockfiles.digest, Format::Directory, None);
        let asked: &[_] = if advisories.is_some() { &[Kind::Dependency, Kind::Advisory] } else { &[Kind::Dependency] };
        let outcome = self.exit.outcome(&measurement, asked);
        Ok(reply(context, "deps", folder, &subject, &mut measurement)?.outcome(outcome))
    }
}
