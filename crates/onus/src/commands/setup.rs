//! Commands that set onus up for a person, an editor or an agent.

use crate::command::Command;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

use onus_core::document::Document;
use onus_core::{Code, Outcome, Result};
use onus_ledger::Place;
use onus_runner::{Compiler, Scratch, require_program};

use crate::context::Context;
use crate::reply::Reply;

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum File {
    Claims,
    Case,
}

#[derive(clap::Args, Deserialize)]
pub struct Schema {
    file: File,
}

impl Command for Schema {
    type Value = ();

    fn run(self, _: &Context) -> Result<Reply<Self::Value>> {
        let schema = match self.file {
            File::Claims => schemars::schema_for!(onus_behaviour::read::file::ClaimsFile),
            File::Case => schemars::schema_for!(onus_lab::case::Case),
        };
        Ok(Reply::bytes(format!("{:#}\n", schema.as_value())))
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Diagnosis {
    name: String,
    ready: bool,
    detail: String,
    needed_for: &'static str,
    cure: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Diagnoses {
    checks: Vec<Diagnosis>,
    /// The other systems and processors whose code can run here.
    platforms: Vec<Diagnosis>,
}

#[derive(clap::Args, Deserialize)]
pub struct Doctor {}

impl Command for Doctor {
    type Value = Diagnoses;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let sandbox = context.sandbox()?;
        let compiles = || {
            let flags = ["-shared", "-fPIC", "input.c", "-o", "trial.so"].map(str::to_owned);
            let source = "#include <stdlib.h>\nint f(int n) { return abs(n); }";
            Compiler::find(sandbox)?
                .compile(&Scratch::new()?, source, &flags)
                .map(|_| "it builds a library".to_owned())
        };
        let ledger = context.ledger().and_then(|ledger| match ledger.place() {
            Place::Folder(folder) if !ledger.exists() => onus_files::check_can_create(folder)
                .map(|()| format!("{}, made on the first write", folder.display())),
            // A writer that refuses to be read has still answered.
            place => match ledger.head() {
                Err(error) if error.code != Code::NotAllowed => Err(error),
                _ => Ok(place.to_string()),
            },
        });
        let git = || {
            let path = require_program(Path::new("git"))?;
            let works = std::process::Command::new(&path)
                .arg("--version")
                .output()?
                .status
                .success();
            let broken = || {
                onus_core::Error::not_evaluable(
                    Code::NoProgram,
                    format!("{} does not run", path.display()),
                )
            };
            works.then(|| path.display().to_string()).ok_or_else(broken)
        };
        let checks = [
            (
                "sandbox",
                "every run: call, exec, check --run, lab, gate --verify",
                sandbox.trial().map(|had| had.environment().id),
            ),
            (
                "compiler",
                "claims with a model or C of their own; layouts from headers",
                compiles(),
            ),
            (
                "git",
                "audit, history, gate, triage; a lab's revisions",
                git(),
            ),
            ("ledger", "keeping evidence", ledger),
        ];
        let (mut document, mut listed, mut platforms) =
            (Document::default(), Vec::new(), Vec::new());
        for (name, needed_for, result) in &checks {
            let (detail, cure) = result.as_ref().map_or_else(
                |error| (&error.message, error.hint.clone()),
                |found| (found, None),
            );
            let (outcome, word) = if result.is_ok() {
                (Outcome::Held, "ready")
            } else {
                (Outcome::NotEvaluable, "missing")
            };
            document.verdict(
                outcome,
                word,
                format!("{name}: {detail}"),
                [format!("for {needed_for}")]
                    .into_iter()
                    .chain(cure.clone())
                    .collect(),
            );
            listed.push(Diagnosis {
                name: (*name).to_owned(),
                ready: result.is_ok(),
                detail: detail.clone(),
                needed_for,
                cure,
            });
        }
        // A platform that cannot run keeps no other work from being done, so it does not change the exit code.
        for platform in onus_runner::PLATFORMS {
            let missing = onus_runner::check_tools(platform).err();
            let (detail, cure) = missing.map_or_else(
                || (format!("it runs code for {platform}"), None),
                |error| (error.message, error.hint),
            );
            match &cure {
                Some(cure) => document.verdict(
                    Outcome::NotEvaluable,
                    "missing",
                    detail.clone(),
                    vec![cure.clone()],
                ),
                None => document.verdict(
                    Outcome::Held,
                    "ready",
                    format!("code for {platform}"),
                    Vec::new(),
                ),
            };
            platforms.push(Diagnosis {
                name: platform.to_string(),
                ready: cure.is_none(),
                detail,
                needed_for: "targets for that platform",
                cure,
            });
        }
        let is_ready = checks.iter().all(|(.., result)| result.is_ok());
        Ok(Reply::new(
            Diagnoses {
                checks: listed,
                platforms,
            },
            document,
        )
        .outcome(if is_ready {
            Outcome::Held
        } else {
            Outcome::NotEvaluable
        }))
    }
}

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    Claude,
    Cursor,
    Codex,
}

impl Agent {
    pub fn skills_folder(self) -> PathBuf {
        PathBuf::from(match self {
            Self::Claude => ".claude/skills",
            Self::Cursor => ".cursor/skills",
            Self::Codex => ".agents/skills",
        })
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Installed {
    pub wrote: Vec<PathBuf>,
}

#[derive(clap::Subcommand, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Skill {
    /// Write one skill for each job into this project
    Install {
        /// Whose folder: .claude/skills, .cursor/skills or .agents/skills
        #[arg(long, ignore_case = true, default_value = "claude")]
        agent: Agent,
        /// This folder in its place
        #[arg(long, value_name = "DIR", conflicts_with = "agent")]
        dir: Option<PathBuf>,
        /// Overwrite files that were edited
        #[arg(long)]
        force: bool,
    },
}

impl Command for Skill {
    type Value = Installed;

    fn run(self, _: &Context) -> Result<Reply<Self::Value>> {
        let Self::Install { agent, dir, force } = self;
        let folder = dir.unwrap_or_else(|| agent.skills_folder());
        let written = crate::skills::install(&folder, force)?;
        let mut document = Document::saying("Wrote:");
        document.list(written.iter().map(|path| path.display().to_string()));
        Ok(Reply::new(Installed { wrote: written }, document))
    }
}
