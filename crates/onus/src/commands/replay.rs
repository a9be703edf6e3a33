use std::collections::BTreeMap;
use std::path::PathBuf;

use onus_behaviour::replay::{Replayer, can_replay};
use onus_core::document::Document;
use onus_core::evidence::Evidence;
use onus_core::json::json;
use onus_core::{Code, Error, ErrorKind, EvidenceId, Outcome, Result};
use onus_ledger::Ledger;
use serde::Serialize;

use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Args)]
pub struct Replay {
    /// The records to repeat [default: all of `inspect`, `call`, `exec` and `check`]
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Where the target is on this machine; repeat it for several
    #[arg(long, value_name = "FILE")]
    target: Vec<PathBuf>,
    /// Also run recorded programs, in the sandbox
    #[arg(long)]
    allow_exec: bool,
}

onus_core::words! {
    pub enum Status { Same = "same", Differs = "differs", NotEvaluable = "not-evaluable" }
}

#[derive(Serialize)]
struct Line {
    id: EvidenceId,
    operation: String,
    status: Status,
    /// What was witnessed now.
    evidence_id: Option<EvidenceId>,
    reason: Option<String>,
}

impl Line {
    fn outcome(&self) -> Outcome {
        match self.status {
            Status::Same => Outcome::Held,
            Status::Differs => Outcome::DidNotHold,
            Status::NotEvaluable => Outcome::NotEvaluable,
        }
    }
}

impl Replay {
    /// Also counts the imported records that stay unconfirmed, because `replay` cannot repeat them.
    fn chosen(&self, ledger: &Ledger, left_out: &mut BTreeMap<String, usize>) -> Result<Vec<Evidence>> {
        let mut chosen = self.ids.iter().map(|id| ledger.find_record(id)).collect::<Result<Vec<_>>>()?;
        if chosen.is_empty() {
            ledger.must_exist()?.each_record(|held| {
                let is_other_job = ["onus.lab", "onus.audit", "onus.gate", "onus.sig"]
                    .iter()
                    .any(|job| held.provider.id.starts_with(job));
                if can_replay(&held) {
                    chosen.push(held);
                } else if is_other_job && !held.counts() {
                    *left_out.entry(held.record.operation).or_default() += 1;
                }
                Ok(())
            })?;
            chosen.sort_by_key(|held| held.index);
        }
        Ok(chosen.into_iter().map(|held| held.record).collect())
    }

    pub fn run(self, context: &Context) -> Result<Reply> {
        let ledger = context.ledger()?;
        let replayer = Replayer {
            ledger: &ledger,
            sandbox: context.sandbox()?,
            targets: &self.target,
            allow_exec: self.allow_exec,
            authorization: context.authorization(),
        };
        let mut lines = Vec::new();
        let mut left_out = BTreeMap::new();
        let chosen = self.chosen(&ledger, &mut left_out)?;
        // Otherwise the recorded path would stand in for a wrong file, and that file would seem to have passed.
        for path in &self.target {
            let digest = onus_behaviour::subject_of(path)?.sha256();
            if chosen.iter().all(|record| record.target() != Some(digest)) {
                let message = format!(
                    "{} has the digest {}, and no record to replay is about that",
                    path.display(),
                    digest.short()
                );
                return Err(Error::not_evaluable(Code::WrongTarget, message));
            }
        }
        for record in chosen {
            onus_runner::check_interrupt()?;
            let foreign = || {
                Err(Error::not_evaluable(
                    Code::NotReplayable,
                    format!("onus cannot repeat `{}` by {}", record.operation, record.provider),
                ))
            };
            let (status, evidence_id, reason) =
                match if can_replay(&record) { replayer.replay(&record) } else { foreign() } {
                    Ok(again) => (
                        if again.difference.is_some() { Status::Differs } else { Status::Same },
                        again.record.map(|new| new.evidence_id),
                        again.difference,
                    ),
                    Err(error)
                        if error.kind == ErrorKind::Altered
                            || [Code::Interrupted, Code::NoAuthorization].contains(&error.code) =>
                    {
                        return Err(error);
                    }
                    Err(error) => (Status::NotEvaluable, None, Some(error.to_string())),
                };
            lines.push(Line { id: record.evidence_id, operation: record.operation, status, evidence_id, reason });
        }
        let mut document = Document::default();
        for line in &lines {
            document.verdict(
                line.outcome(),
                line.status,
                format!("{} {}", line.id.short(), line.operation),
                line.reason.iter().cloned().collect(),
            );
        }
        for (operation, records) in &left_out {
            let title = format!("{} of {operation}", onus_core::text::count(*records, "record"));
            let cure = "run `lab run`, `audit`, `gate` or `sig add` here to witness them".to_owned();
            document.verdict(Outcome::NotEvaluable, Status::NotEvaluable, title, vec![cure]);
        }
        let outcome =
            Outcome::of_all(lines.iter().map(Line::outcome).chain(left_out.keys().map(|_| Outcome::NotEvaluable)));
        if lines.is_empty() {
            document.paragraph("The ledger holds no observation that onus can repeat, so nothing was confirmed.");
        }
        Ok(Reply::new(&json!({"replays": lines, "left_out": left_out}), document).outcome(outcome))
    }
}
