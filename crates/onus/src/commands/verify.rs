//! Checkpoints, proofs, and the check of the whole log.

use std::path::{Path, PathBuf};

use onus_attribution::checkpoint::{self, VerifierKey};
use onus_attribution::{judge, notary};
use onus_core::document::Document;
use onus_core::entry::Kind;
use onus_core::json::{self, json};
use onus_core::text::count;
use onus_core::{Code, Error, Outcome, Result};
use onus_files::MIB;
use onus_ledger::Entry;

use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Args)]
pub struct Checkpoint {}

impl Checkpoint {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let signed = notary::checkpoint_of(&context.ledger()?)?;
        if !context.json() {
            return Ok(Reply::bytes(signed.checkpoint).note(format!("verifier key: {}", signed.verifier_key)));
        }
        let stated = checkpoint::open(&signed.checkpoint, &[])?;
        Ok(Reply::new(&signed, Document::default())
            .with("origin", json!(stated.origin))
            .with("size", json!(stated.head.size))
            .with("root", json!(stated.head.root)))
    }
}

#[derive(clap::Args)]
pub struct Prove {
    /// An id, or an index in the log
    entry: String,
}

impl Prove {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let ledger = context.ledger()?;
        let entry = ledger.find_entry(&self.entry)?;
        let (proof, signed) = notary::prove(&ledger, &entry)?;
        if !context.json() {
            return Ok(Reply::bytes(proof).note(format!("verifier key: {}", signed.verifier_key)));
        }
        Ok(Reply::new(&signed, Document::default()).with("index", json!(entry.leaf.index)).with("proof", json!(proof)))
    }
}

#[derive(clap::Args)]
pub struct Verify {
    /// An earlier checkpoint that the log must continue, or a sink's folder of them
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// Check this proof from `onus prove`, and no ledger
    #[arg(long, value_name = "FILE", conflicts_with = "checkpoint", requires = "key")]
    proof: Option<PathBuf>,
    /// The verifier key that must have signed them, or its file
    #[arg(long, value_name = "KEY", value_parser = verifier_key)]
    key: Vec<VerifierKey>,
}

fn verifier_key(text: &str) -> Result<VerifierKey> {
    if Path::new(text).is_file() { onus_files::read_text(Path::new(text), MIB)?.parse() } else { text.parse() }
}

impl Verify {
    pub fn run(self, context: &Context) -> Result<Reply> {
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
        for place in self.checkpoint.iter().chain(own.iter().filter(|sink| sink.is_dir() && self.checkpoint.is_empty()))
        {
            let files = if place.is_dir() { notary::files_in(place)? } else { vec![place.clone()] };
            if files.is_empty() && !self.checkpoint.is_empty() {
                return Err(Error::not_evaluable(Code::EmptyList, format!("{} holds no checkpoint", place.display())));
            }
            checkpoints
                .extend(files.iter().map(|file| notary::read_checkpoint(file, &self.key)).collect::<Result<Vec<_>>>()?);
        }
        if checkpoints.is_empty() && !self.key.is_empty() {
            return Err(Error::usage("--key checks a --checkpoint or a --proof, and there is neither"));
        }
        let verification = ledger.verify(&checkpoints)?;
        let intact = verification.faults.is_empty();
        let (outcome, word) = if intact { (Outcome::Held, "intact") } else { (Outcome::DidNotHold, "altered") };
        let title =
            format!("{}, {} erased by redaction", count(verification.entries as usize, "entry"), verification.erased);
        let covered = checkpoints.iter().map(|checkpoint| checkpoint.head.size).max();
        let against = match covered {
            Some(size) => format!(
                "{}, up to size {size}{}",
                checkpoints.len(),
                if self.key.is_empty() { "; signatures not checked (--key)" } else { "" }
            ),
            None => "none, so a log that was rewritten whole would not show (--checkpoint)".to_owned(),
        };
        let mut document = Document::default();
        document.verdict(outcome, word, title, verification.faults.clone()).fields([
            ("Origin", verification.origin.clone()),
            ("Root", verification.root.to_string()),
            ("Checkpoints", against),
        ]);
        let against =
            json!({"count": checkpoints.len(), "largest": covered, "signatures_checked": !self.key.is_empty()});
        Ok(Reply::new(&verification, document)
            .with("intact", intact.into())
            .with("checkpoints", against)
            .outcome(outcome))
    }

    fn check_proof(&self, file: &Path) -> Result<Reply> {
        let text = onus_files::read_text(file, 256 * MIB)?.replace("\r\n", "\n");
        let checkpoint::Proved { checkpoint, leaf, body } =
            checkpoint::check_proof(&text, &self.key).map_err(|error| error.at(file.display()))?;
        let mut document = Document::default();
        let title = format!(
            "entry {} ({}) is in {} at size {}",
            leaf.index, leaf.kind, checkpoint.origin, checkpoint.head.size
        );
        document.verdict(Outcome::Held, "proved", title, Vec::new());
        let value = json!({"proved": true, "origin": checkpoint.origin, "size": checkpoint.head.size, "leaf": json::to_value(&leaf), "body": body});
        if leaf.kind == Kind::Action.as_str() && body.is_some() {
            document.append(
                judge::attribute(Entry { key: leaf.body_sha256, topic: leaf.kind.clone(), subject: None, leaf, body })?
                    .document(),
            );
        }
        Ok(Reply::new(&value, document))
    }
}
