use std::path::PathBuf;

use onus_behaviour::report::TargetReport;
use onus_core::Result;
use onus_core::document::Document;
use onus_core::json::json;
use onus_ledger::Authorization;

use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Subcommand)]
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

impl Target {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let ledger = context.ledger()?;
        let added = match self {
            Self::Add { file, build } => {
                let subject = onus_behaviour::subject_of(&file)?;
                ledger.authorize(&subject, &Authorization { build_command: build, ..context.authorization() })?;
                Some(subject.sha256())
            }
            Self::List => None,
        };
        let targets: Vec<_> = ledger
            .targets(added)?
            .into_iter()
            .filter_map(|(held, registration)| TargetReport::new(&held, registration))
            .collect();
        let rows = targets.iter().map(|target| {
            let architecture = target.architecture.map(|architecture| architecture.to_string()).unwrap_or_default();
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
        document.table(["sha256", "name", "format", "architecture", "evidence", "authorization"], rows);
        Ok(Reply::new(&if added.is_some() { json!(targets.first()) } else { json!({"targets": targets}) }, document))
    }
}
