use crate::command::Command;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

use onus_core::document::Document;
use onus_core::entry::Held;
use onus_core::evidence::Evidence;
use onus_core::{Code, Error, ErrorKind, EvidenceId, Outcome, Result};
use onus_flow::{Probes, Repetition, World};
use onus_lab::change::probe::LabChange;
use onus_lab::probe::LabRun;
use onus_ledger::Ledger;

use crate::commands::lab::models::find_function;
use crate::context::{Context, today};
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Replay {
    /// The records to repeat [default: all that a probe of onus made]
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Where the target is on this machine; repeat it for several
    #[arg(long, value_name = "FILE")]
    target: Vec<PathBuf>,
    /// Your copy of the repository or project
    #[arg(long, value_name = "DIR", default_value = ".")]
    repo: PathBuf,
    /// Your folder of OSV files, for records that read one
    #[arg(long, value_name = "DIR")]
    advisories: Option<PathBuf>,
    /// Your coverage data, for records that read some
    #[arg(long, value_name = "FILE")]
    coverage: Option<PathBuf>,
    /// Also run recorded programs, proofs and adapters, in the sandbox
    #[arg(long)]
    allow_exec: bool,
}

onus_core::words! {
    pub enum Status { Same = "same", Differs = "differs", NotEvaluable = "not-evaluable" }
}

#[derive(Serialize, JsonSchema)]
pub struct Line {
    id: EvidenceId,
    operation: String,
    status: Status,
    /// What was witnessed now.
    evidence_id: Option<EvidenceId>,
    reason: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Replayed {
    replays: Vec<Line>,
}

impl Line {
    /// `repeated` is `None` for a record that no probe takes. An error that is true of every record ends the replay.
    fn of(record: &Evidence, repeated: Option<Result<Repetition>>) -> Result<Self> {
        let foreign = || {
            Error::not_evaluable(
                Code::NotReplayable,
                format!(
                    "onus cannot repeat `{}` by {}",
                    record.operation, record.provider
                ),
            )
        };
        let (status, evidence_id, reason) = match repeated.unwrap_or_else(|| Err(foreign())) {
            Ok(Repetition {
                record,
                difference: None,
            }) => (Status::Same, record, None),
            Ok(Repetition { record, difference }) => (Status::Differs, record, difference),
            Err(error)
                if error.kind == ErrorKind::Altered
                    || [Code::Interrupted, Code::NoAuthorization].contains(&error.code) =>
            {
                return Err(error);
            }
            Err(error) => (Status::NotEvaluable, None, Some(error.to_string())),
        };
        Ok(Self {
            id: record.evidence_id,
            operation: record.operation.clone(),
            status,
            evidence_id,
            reason,
        })
    }

    fn outcome(&self) -> Outcome {
        match self.status {
            Status::Same => Outcome::Held,
            Status::Differs => Outcome::DidNotHold,
            Status::NotEvaluable => Outcome::NotEvaluable,
        }
    }
}

impl Replay {
    fn chosen(&self, ledger: &Ledger, probes: &Probes<'_>) -> Result<Vec<Held>> {
        let mut chosen = self
            .ids
            .iter()
            .map(|id| ledger.find_record(id))
            .collect::<Result<Vec<_>>>()?;
        if chosen.is_empty() {
            ledger.must_exist()?.each_record(|held| {
                if probes.can_repeat(&held) {
                    chosen.push(held);
                }
                Ok(())
            })?;
        }
        Ok(chosen)
    }

    /// Otherwise the recorded path would stand in for a wrong file, and that file would seem to have passed.
    fn check_targets(&self, ledger: &onus_ledger::Ledger, chosen: &[Held]) -> Result<()> {
        for path in &self.target {
            let subject = onus_behaviour::subject_of(path)?;
            let digest = subject.sha256();
            // A record also names the second of two builds, a lab's binary and a layout's header, as parameters.
            let is_named = |held: &Held| {
                let parameters = onus_core::json::to_value(&held.parameters).to_string();
                held.target() == Some(digest)
                    || parameters.contains(&digest.to_string())
                    || (held.parameters.contains_key("source")
                        && parameters.contains(&subject.name))
            };
            // The build that a claim's `same_as` names stands in its prediction.
            let mut is_compared_with = false;
            for link in chosen
                .iter()
                .flat_map(|held| &held.evidence_links)
                .collect::<std::collections::BTreeSet<_>>()
            {
                let prediction = ledger
                    .record(*link)?
                    .filter(|held| held.operation == onus_behaviour::PREDICT);
                is_compared_with |= prediction.is_some_and(|held| {
                    onus_behaviour::other_build_of(&held.record) == Some(digest)
                });
            }
            if !is_compared_with && !chosen.iter().any(is_named) {
                let message = format!(
                    "{} has the digest {}, and no record to replay is about that",
                    path.display(),
                    digest.short()
                );
                return Err(Error::not_evaluable(Code::WrongTarget, message));
            }
        }
        Ok(())
    }
}

impl Command for Replay {
    type Value = Replayed;

    fn run(self, context: &Context) -> Result<Reply<Replayed>> {
        let ledger = context.ledger()?;
        let probes = onus_behaviour::probes()
            .and(onus_offsets::probes())
            .and(onus_audit::probe::probes())
            .with(LabRun {
                find_function: &find_function,
            })
            .with(LabChange);
        let chosen = self.chosen(&ledger, &probes)?;
        self.check_targets(&ledger, &chosen)?;
        let world = World {
            ledger: &ledger,
            sandbox: context.sandbox()?,
            targets: &self.target,
            project: &self.repo,
            advisories: self.advisories.as_deref(),
            coverage: self.coverage.as_deref(),
            allow_exec: self.allow_exec,
            authorization: context.authorization(),
            today: today(),
        };
        let mut lines = Vec::new();
        probes.repeat(chosen, &world, |record, repeated| {
            lines.push(Line::of(record, repeated)?);
            Ok(())
        })?;
        let mut document = Document::default();
        for line in &lines {
            document.verdict(
                line.outcome(),
                line.status,
                format!("{} {}", line.id.short(), line.operation),
                line.reason.iter().cloned().collect(),
            );
        }
        if lines.is_empty() {
            document.paragraph(
                "The ledger holds no observation that onus can repeat, so nothing was confirmed.",
            );
        }
        let outcome = Outcome::of_all(lines.iter().map(Line::outcome));
        Ok(Reply::new(Replayed { replays: lines }, document).outcome(outcome))
    }
}
