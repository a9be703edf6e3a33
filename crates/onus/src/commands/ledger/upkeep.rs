use crate::command::Command;
use onus_core::document::Document;
use onus_core::text::count;
use onus_core::{Error, Result};
use onus_ledger::Ledger;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Redact {
    /// A record (with its blobs), an unknown, an action, an input, or a blob's digest
    #[arg(required_unless_present = "principal", conflicts_with = "principal")]
    id: Option<String>,
    /// Every input of this human, with its excerpts in actions
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// The reason, which stays in the log
    #[arg(long, value_name = "TEXT")]
    why: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Redacted {
    redactions: Vec<onus_ledger::Redaction>,
}

impl Command for Redact {
    type Value = Redacted;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let ledger = context.ledger()?;
        let doomed = match &self.principal {
            Some(principal) => {
                onus_attribution::timeline::inputs_of(ledger.must_exist()?, principal)?
            }
            None => vec![ledger.find(&self.id.unwrap_or_default())?],
        };
        if doomed.is_empty() {
            return Err(Error::not_evaluable(
                onus_core::Code::EmptyList,
                "the log holds no input of that principal, or none that is not erased",
            )
            .hint("`onus log --kind ingress --json` shows how principals are spelt"));
        }
        let mut redactions = Vec::new();
        for found in doomed {
            redactions.extend(ledger.redact(found, &self.why)?);
        }
        let mut document = Document::saying("Erased, and supporting nothing from now on:");
        document.list(redactions.iter().map(|redaction| redaction.erased.clone()));
        Ok(Reply::new(Redacted { redactions }, document))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Copy {
    /// A postgres:// URL or a folder: new, or an earlier copy
    #[arg(value_name = "WHERE")]
    to: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Copied {
    entries: u64,
    root: onus_core::Digest,
}

impl Command for Copy {
    type Value = Copied;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let to = Ledger::locate(
            Some(&self.to)
                .filter(|to| !to.is_empty())
                .ok_or_else(|| Error::usage("name the copy"))?
                .as_str()
                .into(),
            ".".as_ref(),
        )?;
        let head = context.ledger()?.copy_into(&to)?;
        let said = format!(
            "{} has the same {}, with the root {}",
            to.place(),
            count(head.size as usize, "entry"),
            head.root
        );
        Ok(Reply::new(
            Copied {
                entries: head.size,
                root: head.root,
            },
            Document::saying(said),
        ))
    }
}
