//! Running the writer, and looking after it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use onus_attribution::notary::Loss;
use onus_attribution::writer::{self, upkeep};
use onus_core::document::Document;
use onus_core::text::shell_word;
use onus_core::unknown::{Severity, Unknown};
use onus_core::{Result, UnknownId};
use onus_ledger::{Batch, Ledger};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::command::Command;
use crate::context::Context;
use crate::reply::{Reply, tell};

#[derive(clap::Args, Deserialize)]
pub struct Serve {
    /// The store, the listeners, the issuers and the workloads, in TOML; SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

impl Command for Serve {
    type Value = ();

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_target(false)
            .init();
        let reload = Arc::new(AtomicBool::new(false));
        #[cfg(unix)]
        signal_hook::flag::register(signal_hook::consts::SIGHUP, Arc::clone(&reload))?;
        writer::serve(
            &self.config,
            context.stop_flag()?,
            &reload,
            |addresses, signed| {
                tell(&format!("verifier key: {}", signed.verifier_key));
                for address in addresses {
                    tell(&format!("listening on {address}"));
                }
            },
        )?;
        Ok(Reply::bytes([]))
    }
}

#[derive(clap::Subcommand, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Writer {
    /// Write a configuration for trying the writer, with an issuer and a token of its own
    Init {
        /// A new folder for the configuration, the token and the store
        folder: PathBuf,
        /// The human whom the token names
        #[arg(long, value_name = "NAME", default_value = "developer")]
        principal: String,
    },
    /// Replace the signing key; older checkpoints still verify
    Rotate {
        /// The writer's configuration
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Go on from a backup that is behind the checkpoints, and state the loss in the log
    Restore {
        /// The writer's configuration
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// What happened, which stays in the log
        #[arg(long, value_name = "TEXT")]
        why: String,
    },
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Done {
    Written {
        config: PathBuf,
        token: PathBuf,
        proxy_svid: PathBuf,
        socket: PathBuf,
    },
    Rotated {
        verifier_key: String,
        all_keys: PathBuf,
    },
    Restored {
        unknown: UnknownId,
        loss: Loss,
    },
}

/// As an open question, the loss stands in every report until someone answers it.
fn state_loss(ledger: &Ledger, loss: &Loss, why: &str) -> Result<UnknownId> {
    let question = format!(
        "What did the lost entries hold? The log was restored at size {}, after a checkpoint of size {} with the root {} had been signed. Reason: {why}",
        loss.restored_size, loss.signed_size, loss.signed_root
    );
    let mut unknown = Unknown::draft(None, "ledger", &question);
    unknown.severity = Severity::Critical;
    let change = unknown.open(None);
    let id = change.revision.unknown_id;
    ledger.submit(Batch::default().change(change))?;
    Ok(id)
}

fn own_user() -> u32 {
    #[cfg(unix)]
    return rustix::process::geteuid().as_raw();
    #[cfg(not(unix))]
    0
}

impl Command for Writer {
    type Value = Done;

    fn run(self, _: &Context) -> Result<Reply<Done>> {
        match self {
            Self::Init { folder, principal } => {
                let upkeep::Development {
                    config,
                    token,
                    proxy_svid,
                    socket,
                } = upkeep::init(&folder, &principal, own_user())?;
                let word = |path: &PathBuf| shell_word(&path.to_string_lossy());
                let mut document = Document::saying(
                    "For development only. Start the writer, and point the other commands at it:",
                );
                document.code(format!(
                    "onus serve --config {} &\nexport ONUS_LEDGER=unix:{} ONUS_TOKEN_FILE={}",
                    word(&config),
                    word(&socket),
                    word(&token)
                ));
                document
                    .paragraph("To stand before an MCP server:")
                    .code(format!(
                        "ONUS_SVID_FILE={} onus proxy --listen unix:mcp.sock -- SERVER",
                        word(&proxy_svid)
                    ));
                Ok(Reply::new(
                    Done::Written {
                        config,
                        token,
                        proxy_svid,
                        socket,
                    },
                    document,
                ))
            }
            Self::Rotate { config } => {
                let (key, all_keys) = upkeep::rotate(&config)?;
                let mut document = Document::saying(
                    "The key is replaced. Send each writer SIGHUP, or start it again.",
                );
                document.fields([
                    ("Verifier key", key.to_string()),
                    ("All keys", all_keys.display().to_string()),
                ]);
                Ok(Reply::new(
                    Done::Rotated {
                        verifier_key: key.to_string(),
                        all_keys,
                    },
                    document,
                ))
            }
            Self::Restore { config, why } => {
                let (unknown, loss) =
                    upkeep::restore(&config, |ledger, loss| state_loss(ledger, loss, &why))?;
                let document = Document::saying(format!(
                    "The log goes on from size {}; it had reached {} or more. {} states the loss. The checkpoints that it does not continue are in {}.",
                    loss.restored_size,
                    loss.signed_size,
                    unknown.short(),
                    loss.set_aside_in.display()
                ));
                Ok(Reply::new(Done::Restored { unknown, loss }, document))
            }
        }
    }
}
