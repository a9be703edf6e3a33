//! The commands, and the flags that all of them take.

use clap::{Args, Parser, Subcommand};
use onus_audit::skeleton::Language;
use onus_core::Result;

use crate::commands::{
    attribute, audit, call, check, cite, gate, hook, inspect, lab, layout, log, record, replay, report, setup, show,
    sig, target, transfer, unknown, upkeep, verify, ways_in, why,
};
use crate::context::Context;
use crate::reply::Reply;

/// A conclusion counts only when an observation backs it.
#[derive(Parser)]
#[command(name = "onus", version, term_width = 110)]
#[command(
    after_help = "Exit codes: 0 everything held; 10 something did not hold; 2 something could not be evaluated; 1 wrong usage or refused."
)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Args)]
#[command(next_help_heading = "Everywhere")]
pub struct Global {
    /// Print one JSON value on stdout
    #[arg(long, global = true)]
    pub json: bool,
    /// A folder, postgres://…, unix:SOCKET or https://… [default: the nearest .onus upward]
    #[arg(long, global = true, env = "ONUS_LEDGER", value_name = "WHERE", hide_env_values = true)]
    pub ledger: Option<String>,
    /// Why you may analyse this binary; needed once per target
    #[arg(long, global = true, env = "ONUS_AUTHORIZATION", value_name = "TEXT", hide_env_values = true)]
    pub authorization: Option<String>,
    /// Run code even where this machine offers no sandbox
    #[arg(long, global = true)]
    pub no_sandbox: bool,
    /// Let sandboxed code also read this file or folder
    #[arg(long, global = true, value_name = "PATH")]
    pub allow_read: Vec<std::path::PathBuf>,
    /// The language of the field names in a report that `audit` writes: en or zh
    #[arg(long, global = true, ignore_case = true, hide_possible_values = true)]
    pub lang: Option<Language>,
    /// How `onus mcp` confines the commands that it starts. These two are internal.
    #[arg(long, hide = true)]
    pub only_within: Vec<std::path::PathBuf>,
    #[arg(long, hide = true)]
    pub no_exec: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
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
    Layout(layout::Command),
    /// Measure a change: its history, dependencies and coverage
    Audit(audit::Audit),
    /// Trace what a change deletes or puts back to the commits behind it
    History(audit::History),
    /// Ask coverage data whether a function or a line ran
    Coverage(audit::Coverage),
    /// Read the versions that are really locked
    Deps(audit::Deps),
    /// Hold a report's findings against the repository
    Gate(gate::Gate),
    /// Check what a report in free prose cites; nothing is run
    Triage(gate::Triage),
    /// Show a defect and its fix on the same inputs
    #[command(subcommand)]
    Lab(lab::Lab),
    /// Run the writer, which fills in who acted and alone holds the store
    Serve(ways_in::Serve),
    /// Stand before an MCP server, and record each call and result
    Proxy(ways_in::Proxy),
    /// Record from Claude Code's hooks, and check reports on Stop; the event is read from stdin
    Hook(hook::Hook),
    /// Record an input to an agent, and its origin
    Ingress(ways_in::Ingress),
    /// Record an action of the calling agent
    Action(ways_in::Action),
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
    Unknown(unknown::Command),
    /// List the newest entries of the ledger
    Log(log::Log),
    /// Show one record, unknown or blob
    Show(show::Show),
    /// Show the tree of what a record or an unknown rests on
    Why(why::Why),
    /// Report on the whole ledger
    Report(report::Report),
    /// Check that each sentence of a conclusion cites evidence that can bear it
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
    /// Skills that teach an agent each job
    #[command(subcommand)]
    Skill(setup::Skill),
    /// Say what this machine can evaluate, and what to install
    Doctor(setup::Doctor),
    /// Print the JSON Schema of a claims file or a case file
    Schema(setup::Schema),
    /// Print completions for a shell
    Completions(setup::Completions),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<Reply> {
        match self {
            Self::Check(command) => command.run(context),
            Self::Call(command) => command.run(context),
            Self::Exec(command) => command.run(context),
            Self::Inspect(command) => command.run(context),
            Self::Audit(command) => command.run(context),
            Self::History(command) => command.run(context),
            Self::Coverage(command) => command.run(context),
            Self::Deps(command) => command.run(context),
            Self::Gate(command) => command.run(context),
            Self::Triage(command) => command.run(context),
            Self::Sig(command) => command.run(context),
            Self::Layout(command) => command.run(context),
            Self::Lab(command) => command.run(context),
            Self::Serve(command) => command.run(context),
            Self::Proxy(command) => command.run(context),
            Self::Hook(command) => command.run(context),
            Self::Ingress(command) => command.run(context),
            Self::Action(command) => command.run(context),
            Self::Attribute(command) => command.run(context),
            Self::Drill(command) => command.run(context),
            Self::Copy(command) => command.run(context),
            Self::Checkpoint(command) => command.run(context),
            Self::Prove(command) => command.run(context),
            Self::Target(command) => command.run(context),
            Self::Record(command) => command.run(context),
            Self::Unknown(command) => command.run(context),
            Self::Log(command) => command.run(context),
            Self::Show(command) => command.run(context),
            Self::Why(command) => command.run(context),
            Self::Report(command) => command.run(context),
            Self::Replay(command) => command.run(context),
            Self::Import(command) => command.run(context),
            Self::Export(command) => command.run(context),
            Self::Snapshot(command) => command.run(context),
            Self::Redact(command) => command.run(context),
            Self::Verify(command) => command.run(context),
            Self::Cite(command) => command.run(context),
            Self::View(command) => command.run(context),
            Self::Mcp(command) => command.run(context),
            Self::Doctor(command) => command.run(context),
            Self::Skill(command) => command.run(),
            Self::Schema(command) => Ok(command.run()),
            Self::Completions(command) => Ok(command.run()),
        }
    }
}
