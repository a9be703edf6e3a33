//! Checkpoints, proofs, and the check of the whole log.

use crate::arguments::{check_requires, requested_as_text};
use crate::command::Command;
use onus_attribution::notary::Signed;
use onus_core::Digest;
use onus_core::entry::Leaf;
use onus_core::json::Value;
use onus_ledger::Verification;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

use onus_attribution::checkpoint::{self, VerifierKey};
use onus_attribution::{judge, notary};
use onus_core::document::Document;
use onus_core::entry::Kind;
use onus_core::text::count;
use onus_core::{Code, Error, Outcome, Result};
use onus_files::MIB;
use onus_ledger::Entry;

use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Checkpoint {}

#[derive(Serialize, JsonSchema)]
pub struct Stated {
    #[serde(flatten)]
    signed: Signed,
    origin: String,
    size: u64,
    root: Digest,
}

impl Command for Checkpoint {
    type Value = Stated;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let signed = notary::checkpoint_of(&context.ledger()?)?;
        let stated = checkpoint::open(&signed.checkpoint, &[])?;
        let (text, key) = (
            signed.checkpoint.clone(),
            format!("verifier key: {}", signed.verifier_key),
        );
        let reply = Reply::formatted(
            Stated {
                signed,
                origin: stated.origin,
                size: stated.head.size,
                root: stated.head.root,
            },
            text,
        );
        Ok(if context.json() {
            reply
        } else {
            reply.note(key)
        })
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Prove {
    /// An id, or an index in the log
    entry: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Proof {
    #[serde(flatten)]
    signed: Signed,
    index: u64,
    proof: String,
}

impl Command for Prove {
    type Value = Proof;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let ledger = context.ledger()?;
        let entry = ledger.find_entry(&self.entry)?;
        let (proof, signed) = notary::prove(&ledger, &entry)?;
        let key = format!("verifier key: {}", signed.verifier_key);
        let reply = Reply::formatted(
            Proof {
                signed,
                index: entry.leaf.index,
                proof: proof.clone(),
            },
            proof,
        );
        Ok(if context.json() {
            reply
        } else {
            reply.note(key)
        })
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Verify {
    /// An earlier checkpoint that the log must continue, or a sink's folder of them
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// Check this proof from `onus prove`, and no ledger
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with = "checkpoint",
        requires = "key"
    )]
    proof: Option<PathBuf>,
    /// The verifier key that must have signed them, or a file with one on each line
    #[arg(long, value_name = "KEY")]
    key: Vec<Key>,
}

#[derive(Clone)]
struct Key(Vec<VerifierKey>);

impl std::str::FromStr for Key {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let file = Path::new(text);
        let listed = if file.is_file() {
            onus_files::read_text(file, MIB)?
        } else {
            text.to_owned()
        };
        // An empty file must not mean that any signature will do.
        let (first, others) = listed.trim().split_once('\n').unwrap_or((&listed, ""));
        let lines = [first]
            .into_iter()
            .chain(others.lines().filter(|line| !line.trim().is_empty()));
        lines
            .map(|line| line.trim().parse())
            .collect::<Result<_>>()
            .map(Self)
    }
}

requested_as_text!(Key);

#[derive(Serialize, JsonSchema)]
pub struct Checkpoints {
    count: usize,
    largest: Option<u64>,
    signatures_checked: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Verified {
    Log {
        #[serde(flatten)]
        verification: Verification,
        intact: bool,
        checkpoints: Checkpoints,
    },
    Proof {
        proved: bool,
        origin: String,
        size: u64,
        leaf: Box<Leaf>,
        body: Option<Value>,
    },
}

impl Verify {
    fn keys(&self) -> Vec<VerifierKey> {
        self.key.iter().flat_map(|key| key.0.clone()).collect()
    }

    fn check_proof(&self, file: &Path) -> Result<Reply<Verified>> {
        let text = onus_files::read_text(file, 256 * MIB)?.replace("\r\n", "\n");
        let checkpoint::Proved {
            checkpoint,
            leaf,
            body,
        } = checkpoint::check_proof(&text, &self.keys())
            .map_err(|error| error.at(file.display()))?;
        let mut document = Document::default();
        let title = format!(
            "entry {} ({}) is in {} at size {}",
            leaf.index, leaf.kind, checkpoint.origin, checkpoint.head.size
        );
        document.verdict(Outcome::Held, "proved", title, Vec::new());
        let value = Verified::Proof {
            proved: true,
            origin: checkpoint.origin,
            size: checkpoint.head.size,
            leaf: Box::new(leaf.clone()),
            body: body.clone(),
        };
        if leaf.kind == Kind::Action.as_str() && body.is_some() {
            document.append(
                judge::attribute(Entry {
                    key: leaf.body_sha256,
                    topic: leaf.kind.clone(),
                    subject: None,
                    leaf,
                    body,
                })?
                .document(),
            );
        }
        Ok(Reply::new(value, document))
    }
}

impl Command for Verify {
    type Value = Verified;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        check_requires(
            ("proof", self.proof.is_some()),
            ("key", !self.key.is_empty()),
        )?;
        if let Some(file) = &self.proof {
            return self.check_proof(file);
        }
        let ledger = context.ledger()?;
        let own = ledger
            .writer()
            .is_none()
            .then(|| notary::own_files(ledger.must_exist()?))
            .transpose()?
            .map(|(_, sink)| sink);
        let mut checkpoints = Vec::new();
        for place in self.checkpoint.iter().chain(
            own.iter()
                .filter(|sink| sink.is_dir() && self.checkpoint.is_empty()),
        ) {
            let files = if place.is_dir() {
                notary::files_in(place)?
            } else {
                vec![place.clone()]
            };
            if files.is_empty() && !self.checkpoint.is_empty() {
                return Err(Error::not_evaluable(
                    Code::EmptyList,
                    format!("{} holds no checkpoint", place.display()),
                ));
            }
            checkpoints.extend(
                files
                    .iter()
                    .map(|file| notary::read_checkpoint(file, &self.keys()))
                    .collect::<Result<Vec<_>>>()?,
            );
        }
        if checkpoints.is_empty() && !self.key.is_empty() {
            return Err(Error::usage(
                "--key checks a --checkpoint or a --proof, and there is neither",
            ));
        }
        let verification = ledger.verify(&checkpoints)?;
        let intact = verification.faults.is_empty();
        let (outcome, word) = if intact {
            (Outcome::Held, "intact")
        } else {
            (Outcome::DidNotHold, "altered")
        };
        let title = format!(
            "{}, {} erased by redaction",
            count(verification.entries as usize, "entry"),
            verification.erased
        );
        let covered = checkpoints
            .iter()
            .map(|checkpoint| checkpoint.head.size)
            .max();
        let against = match covered {
            Some(size) => format!(
                "{}, up to size {size}{}",
                checkpoints.len(),
                if self.key.is_empty() {
                    "; signatures not checked (--key)"
                } else {
                    ""
                }
            ),
            None => {
                "none, so a log that was rewritten whole would not show (--checkpoint)".to_owned()
            }
        };
        let mut document = Document::default();
        document
            .verdict(outcome, word, title, verification.faults.clone())
            .fields([
                ("Origin", verification.origin.clone()),
                ("Root", verification.root.to_string()),
                ("Checkpoints", against),
            ]);
        let checkpoints = Checkpoints {
            count: checkpoints.len(),
            largest: covered,
            signatures_checked: !self.key.is_empty(),
        };
        Ok(Reply::new(
            Verified::Log {
                verification,
                intact,
                checkpoints,
            },
            document,
        )
        .outcome(outcome))
    }
}
