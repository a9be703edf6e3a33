use crate::command::Command;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

use onus_core::Result;
use onus_core::document::Document;
use onus_ledger::Authorization;
use onus_report::TargetView;

use crate::context::Context;
use crate::reply::Reply;

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Targets {
    Added(Option<TargetView>),
    Listed { targets: Vec<TargetView> },
}

#[derive(clap::Subcommand, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
#[command(defer = true)]
pub enum Target {
    /// Register a file, with --authorization: it is ours, a licence allows it, or we have written permission
    Add {
        file: PathBuf,
        /// The command that built it, for the report; it is never run
        #[arg(long, value_name = "COMMAND")]
        build: Option<String>,
    },
    /// List the registered files
    List,
}

impl Command for Target {
    type Value = Targets;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let ledger = context.ledger()?;
        let added = match self {
            Self::Add { file, build } => {
                let subject = onus_behaviour::subject_of(&file)?;
                ledger.authorize(
                    &subject,
                    &Authorization {
                        build_command: build,
                        ..context.authorization()
                    },
                )?;
                Some(subject.sha256())
            }
            Self::List => None,
        };
        let targets = TargetView::all(&ledger, added)?;
        let rows = targets.iter().map(|target| {
            let architecture = target
                .architecture
                .map(|architecture| architecture.to_string())
                .unwrap_or_default();
            [
                target.sha256.short(),
                target.name.clone(),
                target.format.to_string(),
                architecture,
                target.evidence_id.short(),
                target.registration.authorization.clone(),
            ]
        });
        let mut document = Document::default();
        document.table(
            [
                "sha256",
                "name",
                "format",
                "architecture",
                "evidence",
                "authorization",
            ],
            rows,
        );
        let value = if added.is_some() {
            Targets::Added(targets.into_iter().next())
        } else {
            Targets::Listed { targets }
        };
        Ok(Reply::new(value, document))
    }
}
