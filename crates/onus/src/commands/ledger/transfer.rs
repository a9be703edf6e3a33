use crate::command::Command;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use onus_core::completion::ClaimId;
use onus_core::document::Document;
use onus_core::text::count;
use onus_core::{Digest, Error, Result};
use onus_ledger::Selection;

use crate::context::{Context, find_digest};
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Import {
    /// A bundle from `onus export` or from REA; `-` reads stdin
    #[arg(value_name = "BUNDLE.json")]
    bundle: PathBuf,
    /// The folder of large outputs that came with it
    #[arg(long, value_name = "DIR")]
    blobs: Option<PathBuf>,
}

impl Command for Import {
    type Value = onus_ledger::Imported;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let (source, ledger, blobs) = (
            onus_files::open(&self.bundle)?,
            context.ledger()?,
            self.blobs.as_deref(),
        );
        let is_file = self.bundle.as_os_str() != "-" && self.bundle.is_file();
        let imported = if is_file {
            ledger.import(source, blobs)
        } else {
            ledger.import_from_pipe(source, blobs)
        };
        let imported = imported.map_err(|error| error.at(self.bundle.display()))?;
        let document = Document::saying(format!(
            "Imported {} ({} new) and {} in {} ({} new). They settle nothing here until `onus replay` witnesses them.",
            count(imported.records, "record"),
            imported.new_records,
            count(imported.unknowns, "unknown"),
            count(imported.revisions, "revision"),
            imported.new_revisions,
        ));
        let warnings = imported.warnings.clone();
        Ok(Reply::new(imported, document).warn(warnings))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Export {
    /// Write large outputs into this folder
    #[arg(long, value_name = "DIR")]
    blobs: Option<PathBuf>,
    /// Only this target: a file, a name, or the start of a digest
    #[arg(long)]
    target: Option<String>,
    /// Only this claim, with what bears on it
    #[arg(long, value_name = "ID")]
    claim: Option<ClaimId>,
    /// Write to this file in place of stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Serialize, JsonSchema)]
pub struct Exported {
    records: usize,
    revisions: usize,
}

impl Command for Export {
    type Value = Exported;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let ledger = context.ledger()?;
        let selection = match (&self.claim, find_digest(&ledger, self.target.as_deref())?) {
            (Some(claim), target) => onus_behaviour::select_claim(&ledger, claim, target)?,
            (None, target) => target.map_or(Selection::All, Selection::Target),
        };
        let export = |out: &mut dyn Write| {
            ledger
                .export(&selection, out, self.blobs.as_deref())
                .and_then(|exported| Ok(out.flush().map(|()| exported)?))
        };
        let absent = (!ledger.exists()).then(|| {
            format!(
                "there is no ledger at {}, so the bundle is empty",
                ledger.place()
            )
        });
        let Some(path) = &self.output else {
            return Ok(Reply::bytes([])
                .warn(absent)
                .warn(export(&mut BufWriter::new(std::io::stdout().lock()))?.warnings));
        };
        let exported = onus_files::write_private(path, export)?;
        let document = Document::saying(format!(
            "Wrote {} and {} to {}",
            count(exported.records, "record"),
            count(exported.revisions, "revision"),
            path.display()
        ));
        Ok(Reply::new(
            Exported {
                records: exported.records,
                revisions: exported.revisions,
            },
            document,
        )
        .warn(absent)
        .warn(exported.warnings))
    }
}

#[derive(clap::Subcommand, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Snapshot {
    /// Write one target's cached answers on stdout
    Export {
        /// A file, a name, or the start of a digest [default: the only target]
        target: Option<String>,
        /// Whose answers
        #[arg(long, default_value = onus_behaviour::probe::inspect::INSTRUMENT.id)]
        provider: String,
        /// Write large answers into this folder
        #[arg(long, value_name = "DIR")]
        blobs: Option<PathBuf>,
    },
    /// Read a snapshot; one of another profile or format version is refused, and the refusal recorded
    Import {
        file: PathBuf,
        /// For another tool's snapshot, the profile that you expect
        #[arg(long, value_name = "DIGEST")]
        profile: Option<Digest>,
        /// The folder of large answers that came with it
        #[arg(long, value_name = "DIR")]
        blobs: Option<PathBuf>,
    },
}

impl Command for Snapshot {
    type Value = onus_ledger::SnapshotImported;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let ledger = context.ledger()?;
        match self {
            Self::Export {
                target,
                provider,
                blobs,
            } => {
                let only = || match &ledger.must_exist()?.subjects()?[..] {
                    [subject] => Ok(subject.sha256()),
                    several => Err(Error::usage(format!(
                        "the ledger knows {}; name one",
                        count(several.len(), "target")
                    ))),
                };
                let (bytes, warnings) = ledger.export_snapshot(
                    find_digest(&ledger, target.as_deref())?.map_or_else(only, Ok)?,
                    &provider,
                    blobs.as_deref(),
                )?;
                Ok(Reply::bytes(bytes).warn(warnings))
            }
            Self::Import {
                file,
                profile,
                blobs,
            } => {
                let text = onus_files::read_text(&file, 64 * onus_files::MIB)?;
                let imported = ledger
                    .import_snapshot(
                        &text,
                        &onus_behaviour::INSTRUMENTS,
                        profile,
                        blobs.as_deref(),
                    )
                    .map_err(|error| error.at(file.display()))?;
                let document = Document::saying(format!(
                    "Imported {}; skipped {}.",
                    count(imported.entries, "cached answer"),
                    imported.skipped
                ));
                let warnings = imported.bundle.warnings.clone();
                Ok(Reply::new(imported, document).warn(warnings))
            }
        }
    }
}
