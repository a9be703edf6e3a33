//! The commands, and the flags that all of them take.

use clap::{CommandFactory, Parser};
use onus_core::Result;

use crate::command::{Command, commands};
use crate::commands::attribution::{attribute, hook, recording, writer};
use crate::commands::audit::{gate, measure};
use crate::commands::behaviour::{call, check, inspect};
use crate::commands::ledger::{
    log, record, replay, show, target, transfer, unknown, upkeep, verify, why,
};
use crate::commands::offsets::{layout, sig};
use crate::commands::{cite, lab, project, report, setup};
use crate::context::{Context, Global};
use crate::reply::Reply;

/// A conclusion counts only when an observation backs it.
#[derive(Parser)]
#[command(name = "onus", version, term_width = 110)]
#[command(
    after_help = "Exit codes: 0 everything held; 10 something did not hold; 2 something could not be evaluated; 1 wrong usage or refused.\n`onus help COMMAND` explains one command.\n\nExample:\n  onus check claims.toml --run"
)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Option<Any>,
}

commands! {
    pub enum Any -> AnyValue by "@command" {
        /// Judge claims about what a binary's functions do
        Check(check::Check),
        /// Call one function of a binary, and record the run
        Call(call::Call),
        /// Run a whole program, and record the run
        Exec(call::Exec),
        /// Read sections, symbols, strings, functions or instructions
        Inspect(inspect::Inspect),
        /// Signatures and offsets that survive the next build
        #[command(subcommand)]
        Sig(sig::Sig),
        /// Layouts of structures
        #[command(subcommand)]
        Layout(layout::Layouts),
        /// Measure a change: its history, dependencies and coverage
        Audit(measure::Audit),
        /// Trace what a change deletes or puts back to the commits behind it
        History(measure::History),
        /// Ask coverage data whether a function or a line ran
        Coverage(measure::Coverage),
        /// Read the versions that are really locked
        Deps(measure::Deps),
        /// Hold a report's findings against the repository
        Gate(gate::Gate),
        /// Check what a report in free prose cites; nothing is run
        Triage(gate::Triage),
        /// Show a defect and its fix on the same inputs
        #[command(subcommand)]
        Lab(lab::Lab),
        /// Run the writer, which fills in who acted and alone holds the store
        Serve(writer::Serve),
        /// Configure a writer, rotate its key, or restore its store
        #[command(subcommand)]
        Writer(writer::Writer),
        /// Stand before an MCP server, and record each call and result
        Proxy(recording::Proxy),
        /// Record from an agent's hooks, and check reports on Stop; the event is read from stdin
        Hook(hook::Hook),
        /// Record an input to an agent, and its origin
        Ingress(recording::Ingress),
        /// Record an action of the calling agent
        Action(recording::Action),
        /// Ask one entry who acted, as what, through whom and why
        Attribute(attribute::Attribute),
        /// Try to amend the log as the calling identity; nothing is changed
        Drill(attribute::Drill),
        /// Register or list the files under analysis
        #[command(subcommand)]
        Target(target::Target),
        /// Add evidence from another tool or from yourself
        Record(record::Record),
        /// Open, change and list questions
        #[command(subcommand)]
        Unknown(unknown::Unknowns),
        /// List the newest entries of the ledger
        Log(log::Log),
        /// Show one record, unknown or blob
        Show(show::Show),
        /// Show the tree of what a record or an unknown rests on
        Why(why::Why),
        /// Report on the whole ledger
        Report(report::Report),
        /// Hold each sentence of a report against the records that it cites
        Cite(cite::Cite),
        /// Show the ledger in a browser, on loopback
        View(crate::view::View),
        /// Repeat recorded observations, imported ones too, and compare
        Replay(replay::Replay),
        /// Merge an evidence bundle into the ledger
        Import(transfer::Import),
        /// Write the ledger as an evidence bundle on stdout
        Export(transfer::Export),
        /// Move cached answers between ledgers
        #[command(subcommand)]
        Snapshot(transfer::Snapshot),
        /// Erase a record, an unknown or a blob, and keep its leaf
        Redact(upkeep::Redact),
        /// Copy the log into another store, with the same tree root
        Copy(upkeep::Copy),
        /// Print a signed checkpoint of the log
        Checkpoint(verify::Checkpoint),
        /// Print a proof that an entry is in the log, which verifies offline
        Prove(verify::Prove),
        /// Check ids, links, revision chains, the Merkle tree and checkpoints
        Verify(verify::Verify),
        /// Offer the commands to an agent as MCP tools, over stdio
        Mcp(crate::mcp::Mcp),
        /// Set this project up for an agent: skills, MCP and hooks
        Setup(project::Setup),
        /// Skills that teach an agent each job
        #[command(subcommand)]
        Skill(setup::Skill),
        /// Say what this machine can evaluate, and what to install
        Doctor(setup::Doctor),
        /// Print the JSON Schema of a claims file or a case file
        Schema(setup::Schema),
        /// Print completions for a shell
        Completions(Completions),
    }
}

#[derive(clap::Args, serde::Deserialize)]
pub struct Completions {
    #[serde(deserialize_with = "shell_named")]
    shell: clap_complete::Shell,
}

fn shell_named<'de, D: serde::Deserializer<'de>>(
    name: D,
) -> std::result::Result<clap_complete::Shell, D::Error> {
    <String as serde::Deserialize>::deserialize(name)?
        .parse()
        .map_err(serde::de::Error::custom)
}

impl Command for Completions {
    type Value = ();

    fn run(self, _: &Context) -> Result<Reply> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "onus", &mut script);
        Ok(Reply::bytes(script))
    }
}

/// The server needs the whole command line, to offer its commands as tools.
impl Command for crate::mcp::Mcp {
    type Value = ();

    fn run(self, context: &Context) -> Result<Reply> {
        self.serve(Cli::command(), context.global())
            .map(|()| Reply::bytes([]))
    }
}
