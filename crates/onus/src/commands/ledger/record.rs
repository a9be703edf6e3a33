use crate::arguments::{ImageBase, check_requires};
use crate::command::Command;
use onus_core::UnknownId;
use onus_core::entry::Arrival;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

use onus_audit::scanned;
use onus_behaviour::Target;
use onus_behaviour::read::decompiled::{self, Dialect};
use onus_core::document::Document;
use onus_core::evidence::Architecture;
use onus_core::json::{self, Value, json};
use onus_core::text::count;
use onus_core::{Error, EvidenceId, Outcome, Result};

use crate::context::{Context, find_target};
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Record {
    /// SARIF; or JSON with one evidence record or a list, whose defaults and ids onus fills in; `-` reads stdin
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// The subject of records that name none: a file, a name, or the start of a digest
    #[arg(long)]
    target: Option<String>,
    /// The file is a function in C from this decompiler: ghidra, ida, binary-ninja or angr
    #[arg(long, value_name = "DECOMPILER", requires = "target")]
    from: Option<Dialect>,
    /// The decompiler's version
    #[arg(long, value_name = "VERSION", requires = "from")]
    tool_version: Option<String>,
    /// One of its settings, for the profile; repeat it for several
    #[arg(long, value_name = "NAME=VALUE", requires = "from")]
    setting: Vec<String>,
    /// The function's symbol or address [default: by its name in the file]
    #[arg(long, requires = "from")]
    function: Option<String>,
    /// Where the decompiler loaded the file [default: its own address, or Ghidra's 0x100000]
    #[arg(long, value_name = "ADDRESS", requires = "from")]
    image_base: Option<ImageBase>,
    /// The slice of a universal Mach-O file
    #[arg(long, requires = "from")]
    arch: Option<Architecture>,
}

#[derive(Serialize, JsonSchema)]
pub struct Asked {
    id: UnknownId,
    question: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Added {
    Records {
        evidence_id: Option<EvidenceId>,
        evidence_ids: Vec<EvidenceId>,
        arrival: Arrival,
    },
    Findings {
        unknowns: Vec<Asked>,
        arrival: Arrival,
        gaps: Vec<String>,
    },
}

fn asserted(ids: &[EvidenceId]) -> Reply<Added> {
    let mut document = Document::default();
    document.table(
        ["id", "arrival"],
        ids.iter().map(|id| [id.to_string(), "asserted".to_owned()]),
    );
    Reply::new(
        Added::Records {
            evidence_id: ids.last().copied(),
            evidence_ids: ids.to_vec(),
            arrival: Arrival::Asserted,
        },
        document,
    )
}

impl Record {
    fn add(self, context: &Context, text: String) -> Result<Reply<Added>> {
        let ledger = context.ledger()?;
        let subject = self
            .target
            .map(|named| find_target(&ledger, &named))
            .transpose()?;
        if let (Some(decompiler), Some(subject)) = (self.from, &subject) {
            let (target, registration) = Target::authorized(
                &ledger,
                subject.local_path.as_ref(),
                self.arch,
                &context.authorization(),
            )?;
            let settings = self
                .setting
                .iter()
                .map(|setting| setting.split_once('=').unwrap_or((setting, "true")));
            let output = decompiled::Output {
                decompiler,
                version: self.tool_version,
                settings: settings
                    .map(|(name, value)| (name.to_owned(), json!(value)))
                    .collect(),
                code: text,
                function: self.function,
                image_base: self.image_base.map(ImageBase::address),
            };
            let id = decompiled::record(&ledger, &target, &registration, output)?;
            return Ok(asserted(&[id]).note(format!("Test it: onus check {} --run", id.short())));
        }
        let is_c = |error: Error| {
            if text.trim_start().starts_with(['{', '[']) {
                error
            } else {
                error.hint("for a decompiler's C, add --from")
            }
        };
        let typed = json::parse::<Value>(text.as_bytes()).map_err(is_c)?;
        if !scanned::is_sarif(&typed) {
            return ledger
                .assert_all(&typed, subject.as_ref())
                .map(|ids| asserted(&ids));
        }
        let mut gaps = Vec::new();
        let asked = scanned::record(&ledger, &typed, subject.as_ref())?.report_to(&mut gaps);
        let mut document =
            Document::saying(format!("{} to adjudicate.", count(asked.len(), "finding")));
        document.list(
            asked
                .iter()
                .map(|(id, question)| format!("{} {question}", id.short())),
        );
        let unknowns: Vec<_> = asked
            .into_iter()
            .map(|(id, question)| Asked { id, question })
            .collect();
        for gap in &gaps {
            document.verdict(
                Outcome::NotEvaluable,
                "not scanned",
                gap.to_string(),
                Vec::new(),
            );
        }
        let outcome = if gaps.is_empty() {
            Outcome::Held
        } else {
            Outcome::NotEvaluable
        };
        let gaps: Vec<_> = gaps.iter().map(ToString::to_string).collect();
        Ok(Reply::new(
            Added::Findings {
                unknowns,
                arrival: Arrival::Asserted,
                gaps,
            },
            document,
        )
        .outcome(outcome))
    }
}

impl Command for Record {
    type Value = Added;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        check_requires(
            ("from", self.from.is_some()),
            ("target", self.target.is_some()),
        )?;
        let (text, file) = (
            onus_files::read_text(&self.file, 64 * onus_files::MIB)?,
            self.file.clone(),
        );
        self.add(context, text)
            .map_err(|error| error.at(file.display()))
    }
}
