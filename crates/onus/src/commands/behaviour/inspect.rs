use crate::arguments::ImageBase;
use crate::command::Command;
use onus_core::EvidenceId;
use onus_core::evidence::Subject;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

use onus_behaviour::Target;
use onus_behaviour::probe::inspect::Question;
use onus_core::Result;
use onus_core::document::{Block, Document};
use onus_core::entry::Arrival;
use onus_core::evidence::Architecture;
use onus_core::json::Value;

use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Inspect {
    /// An ELF, PE or Mach-O file
    file: PathBuf,
    #[command(subcommand)]
    #[serde(flatten)]
    what: Option<What>,
    /// The slice of a universal Mach-O file: x86, x86_64 or arm64
    #[arg(long, global = true)]
    arch: Option<Architecture>,
    /// Where your decompiler loaded the file; it is taken off addresses that you give
    #[arg(long, global = true, value_name = "ADDRESS")]
    image_base: Option<ImageBase>,
}

#[derive(clap::Subcommand, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
enum What {
    /// The parts that are loaded into memory
    Sections,
    /// The names that the file defines
    Symbols,
    /// The names that it needs from other files
    Imports,
    /// Text in its data
    Strings,
    /// Functions, from symbols and unwind tables
    Functions,
    /// The instructions of one function
    Disasm {
        /// A symbol or an RVA
        function: String,
    },
    /// What calls or points at something
    Xrefs {
        /// A symbol, an RVA, an import, or part of a string
        what: String,
    },
}

#[derive(Serialize, JsonSchema)]
pub struct Inspected {
    evidence_id: EvidenceId,
    arrival: Arrival,
    cached: bool,
    subject: Subject,
    operation: String,
    limitations: Vec<String>,
    /// An object, or a list with one for each row.
    result: Value,
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => onus_core::text::join(items.iter().map(cell), " "),
        other => other.to_string(),
    }
}

impl Command for Inspect {
    type Value = Inspected;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let ledger = context.ledger()?;
        let binary = Target::authorized(&ledger, &self.file, self.arch, &context.authorization())?
            .0
            .binary;
        let (question, columns) = match &self.what {
            None => (
                Question::Describe,
                "format architecture other_slices size image_base entry build_id sections symbols imports functions",
            ),
            Some(What::Sections) => (Question::ListSections, "rva size offset access name"),
            Some(What::Symbols) => (
                Question::ListSymbols,
                "rva size kind exported name demangled",
            ),
            Some(What::Imports) => (Question::ListImports, "name library slots"),
            Some(What::Strings) => (Question::ListStrings, "rva encoding text"),
            Some(What::Functions) => (Question::ListFunctions, "rva size source name"),
            Some(What::Disasm { function }) => (
                Question::Disassemble {
                    rva: binary.locate(function, self.image_base.map(ImageBase::address))?,
                },
                "rva bytes text note",
            ),
            Some(What::Xrefs { what }) => (
                Question::xrefs(&binary, what, self.image_base.map(ImageBase::address))?,
                "from kind to function",
            ),
        };
        let answer = question.ask(&ledger, &binary, Arrival::Imported)?;

        let mut document = Document::default();
        match answer.result.as_array() {
            _ if context.json() => {}
            None => {
                _ = document.fields(
                    [("sha256", binary.subject().sha256().to_string())]
                        .into_iter()
                        .chain(
                            columns
                                .split(' ')
                                .map(|key| (key, cell(&answer.result[key]))),
                        ),
                )
            }
            Some(rows) if rows.is_empty() => _ = document.paragraph("None."),
            Some(rows) => {
                let rows = rows
                    .iter()
                    .map(|row| columns.split(' ').map(|key| cell(&row[key])).collect())
                    .collect();
                document.0.push(Block::Table {
                    head: columns.split(' ').map(str::to_owned).collect(),
                    rows,
                });
            }
        }
        let source = format!(
            "{} ({}{})",
            answer.held.evidence_id,
            answer.held.standing(),
            if answer.reused {
                ", from the cache"
            } else {
                ""
            }
        );
        document
            .fields([("Evidence", source)])
            .list(answer.held.limitations.iter().cloned());
        let held = answer.held;
        let value = Inspected {
            evidence_id: held.evidence_id,
            arrival: held.arrival,
            cached: answer.reused,
            subject: binary.subject().clone(),
            operation: held.record.operation,
            limitations: held.record.limitations,
            result: answer.result,
        };
        let slices = (self.arch.is_none() && !binary.other_slices.is_empty()).then(|| {
            format!(
                "this is the {} slice; choose another with --arch",
                binary.architecture
            )
        });
        Ok(Reply::new(value, document).warn(slices))
    }
}
