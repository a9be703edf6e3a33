use clap::CommandFactory;
use onus_core::document::Document;
use onus_core::json::{self, json};
use onus_core::text::count;
use onus_core::{Outcome, Result};

use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Args)]
pub struct Redact {
    /// A record (with its blobs), an unknown, or a blob's digest
    id: String,
    /// The reason, which stays in the log
    #[arg(long, value_name = "TEXT")]
    why: String,
}

impl Redact {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let ledger = context.ledger()?;
        let redactions = ledger.redact(ledger.find(&self.id)?, &self.why)?;
        let mut document = Document::saying("Erased, and supporting nothing from now on:");
        document.list(redactions.iter().map(|redaction| redaction.erased.clone()));
        Ok(Reply::new(&json!({"redactions": redactions}), document))
    }
}

#[derive(clap::Args)]
pub struct Verify {}

impl Verify {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let verification = context.ledger()?.verify()?;
        let intact = verification.faults.is_empty();
        let (outcome, word) = if intact { (Outcome::Held, "intact") } else { (Outcome::DidNotHold, "altered") };
        let title =
            format!("{}, {} erased by redaction", count(verification.entries as usize, "entry"), verification.erased);
        let mut document = Document::default();
        document
            .verdict(outcome, word, title, verification.faults.clone())
            .fields([("Origin", verification.origin.clone()), ("Root", verification.root.to_string())]);
        let mut value = json::to_object(&verification);
        value.insert("intact".to_owned(), intact.into());
        Ok(Reply::new(&value, document).outcome(outcome))
    }
}

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Reply {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::cli::Cli::command(), "onus", &mut script);
        Reply::bytes(script)
    }
}
