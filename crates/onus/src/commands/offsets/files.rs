use crate::arguments::ImageBase;
use crate::command::Command;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

use onus_binary::Binary;
use onus_core::document::Document;
use onus_core::evidence::{Format, Subject};
use onus_core::text::count;
use onus_core::{Code, Error, Outcome, Result};
use onus_offsets::files::import::Log;
use onus_offsets::files::lint::{Finding, Level, lint};
use onus_offsets::files::{self, tables};
use onus_offsets::judge;

use super::shared::{AsOf, Folder, Which, entries_in, open_authorized};
use crate::context::{Context, today};
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Export {
    /// Print one table in place of writing the folder: c, rust, json, csv or yara; or names for ghidra or ida to import
    #[arg(long)]
    format: Option<tables::Format>,
    #[command(flatten)]
    #[serde(flatten)]
    folder: Folder,
    /// With --format ghidra: where Ghidra has loaded the file [default: where it usually does]
    #[arg(long, value_name = "ADDRESS", requires = "format")]
    image_base: Option<ImageBase>,
    /// Overwrite logs that were written by hand
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    #[serde(flatten)]
    which: Which,
}

#[derive(Serialize, JsonSchema)]
pub struct Exported {
    files: Vec<String>,
}

/// Ghidra loads a file at its own address, and moves only an ELF file that has none.
fn usual_base(subject: &Subject) -> Result<u64> {
    let binary = Binary::open(subject.local_path.as_ref(), subject.architecture)?;
    if binary.subject().sha256() != subject.sha256() {
        return Err(Error::not_evaluable(
            Code::TargetChanged,
            format!("{} is no longer that build", subject.local_path),
        ));
    }
    Ok(if binary.image_base == 0 && binary.format == Format::Elf {
        onus_binary::GHIDRA_BASE
    } else {
        binary.image_base
    })
}

impl Command for Export {
    type Value = Exported;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let (ledger, target) = self.which.read(context)?;
        let table = entries_in(&ledger)?;
        match (self.format, &table.chosen(target)[..]) {
            (Some(format), [build]) => {
                let base = match (self.image_base, format) {
                    (Some(base), _) => base.address(),
                    (None, tables::Format::Ghidra) => {
                        usual_base(&build.subject).map_err(|error| {
                            error.hint(
                                "pass --image-base with the address at which Ghidra loaded it",
                            )
                        })?
                    }
                    _ => 0,
                };
                Ok(Reply::bytes(tables::write(
                    build,
                    &tables::Identifiers::of(&table),
                    format,
                    base,
                )))
            }
            (Some(_), _) => Err(Error::usage("a table is of one build that has entries")
                .hint("name it with --target")),
            (None, _) if target.is_some() => Err(Error::usage("the folder holds every build")
                .hint("add --format to print one table")),
            (None, _) => {
                let written = files::export(&table, &self.folder.dir, self.force)?;
                let names: Vec<_> = written
                    .iter()
                    .map(|path| path.to_string_lossy().into_owned())
                    .collect();
                Ok(Reply::new(
                    Exported {
                        files: names.clone(),
                    },
                    Document::saying(format!(
                        "Wrote {} in {}.",
                        count(names.len(), "file"),
                        self.folder.dir.display()
                    )),
                ))
            }
        }
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Import {
    #[arg(value_name = "LOG.md")]
    log: PathBuf,
    /// The binary that it is about [default: the target with its SHA-256]
    file: Option<PathBuf>,
}

impl Command for Import {
    type Value = onus_offsets::view::Entries;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let (ledger, log) = (context.ledger()?, Log::read(&self.log)?);
        let known = ledger
            .targets(Some(log.digest))?
            .pop()
            .and_then(|(held, _)| Some(PathBuf::from(held.record.subject?.local_path)));
        let unknown = || {
            Error::not_evaluable(
                Code::TargetMissing,
                format!("no target has the SHA-256 of {}", self.log.display()),
            )
            .hint("name the binary after the log")
        };
        let path = self.file.or(known).ok_or_else(unknown)?;
        let digest = onus_behaviour::subject_of(&path)?.sha256();
        if digest != log.digest {
            return Err(Error::refused(
                Code::WrongBinary,
                format!(
                    "{} is the log of another binary: {}, and {} is {}",
                    self.log.display(),
                    log.digest.short(),
                    path.display(),
                    digest.short()
                ),
            ));
        }
        let (ids, warnings) = log.import(
            &ledger,
            &open_authorized(context, &ledger, &path, None)?,
            today(),
        )?;
        let (reply, outcome) = super::shared::show(&ledger, Some(digest), &ids)?;
        Ok(reply.outcome(outcome).warn(warnings))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Lint {
    /// Source files, or folders of them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Warnings fail too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    #[serde(flatten)]
    which: Which,
    #[command(flatten)]
    #[serde(flatten)]
    as_of: AsOf,
}

#[derive(Serialize, JsonSchema)]
pub struct Linted {
    offsets: usize,
    entries: usize,
    findings: Vec<Finding>,
    summary: std::collections::BTreeMap<Level, usize>,
}

impl Command for Lint {
    type Value = Linted;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let (ledger, target) = self.which.read(context)?;
        let table = entries_in(&ledger)?;
        let builds = table.chosen(target);
        let judged = judge::judge(&builds, self.as_of.date());
        let linted = lint(
            &self.paths,
            &judged,
            &builds,
            &tables::Identifiers::of(&table),
        )?;
        let mut document = Document::default();
        for finding in &linted.findings {
            document.verdict(
                finding.outcome(self.strict).max(Outcome::NotEvaluable),
                finding.level,
                format!("[{}] {}", finding.category, finding.message),
                Vec::new(),
            );
        }
        document.paragraph(format!(
            "{} checked against {}.",
            count(linted.offsets, "constant"),
            count(judged.len(), "entry")
        ));
        let summary: std::collections::BTreeMap<_, _> = Level::ALL
            .iter()
            .map(|&level| {
                (
                    level,
                    linted
                        .findings
                        .iter()
                        .filter(|finding| finding.level == level)
                        .count(),
                )
            })
            .collect();
        let outcome = linted.outcome(self.strict);
        Ok(Reply::new(
            Linted {
                offsets: linted.offsets,
                entries: judged.len(),
                findings: linted.findings,
                summary,
            },
            document,
        )
        .outcome(outcome))
    }
}
