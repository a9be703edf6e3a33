//! Moves the cache of one target and one provider between ledgers.

use std::collections::BTreeMap;
use std::path::Path;

use onus_core::entry::{Arrival, Held};
use onus_core::evidence::Evidence;
use onus_core::json::{self, Value, Version, json};
use onus_core::probe::{Instrument, OWN_PREFIX};
use onus_core::snapshot::{Answer, Binding, Execution, MOST_ENTRIES, Snapshot, Target, query_id};
use onus_core::{Code, Digest, Error, ErrorKind, Result, text};
use serde::{Deserialize, Serialize};

use crate::target::PROBE;
use crate::{Imported, Ledger, Selection};

pub const REFUSAL: &str = "refuse_snapshot";

/// The result of a refusal's record.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Refusal {
    pub code: String,
    pub reason: String,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct SnapshotImported {
    pub entries: usize,
    pub skipped: usize,
    #[serde(flatten)]
    pub bundle: Imported,
}

impl Ledger {
    fn answers(&self, target: Digest, provider: &str) -> Result<Vec<Held>> {
        let mut answers = Vec::new();
        self.each_record(|held| {
            if held.target() == Some(target)
                && held.provider.id == provider
                && held.query_id().is_some()
            {
                answers.push(held);
            }
            Ok(())
        })?;
        answers.sort_by_key(|held| (held.arrival, held.index));
        Ok(answers)
    }

    /// The answers of `provider` under its newest profile, with any warnings.
    pub fn export_snapshot(
        &self,
        target: Digest,
        provider: &str,
        blobs: Option<&Path>,
    ) -> Result<(Vec<u8>, Vec<String>)> {
        let answers = self.answers(target, provider)?;
        let newest = answers
            .iter()
            .max_by_key(|held| held.index)
            .and_then(|held| held.subject.as_ref().zip(held.analysis_profile.as_ref()));
        let Some((subject, profile)) = newest else {
            return Err(Error::not_evaluable(
                Code::EmptyCache,
                format!("{provider} has no cached answer about {}", target.short()),
            )
            .hint("run `onus inspect FILE` first"));
        };
        let (target, binding) = (Target::of(subject), Binding::of(profile));
        let bound = |held: &&Held| {
            held.query_id()
                == Some(query_id(
                    &target,
                    &binding,
                    &held.operation,
                    &held.parameters,
                ))
        };
        let by_query: BTreeMap<_, _> = answers
            .iter()
            .filter(bound)
            .filter_map(|held| Some((held.query_id()?, held)))
            .collect();
        if by_query.len() > MOST_ENTRIES {
            return Err(
                Error::refused(Code::TooLarge, "a snapshot holds at most 10,000 answers")
                    .hint("use `onus export --target`"),
            );
        }
        let mut bundle = Vec::new();
        let selection = Selection::Only {
            records: by_query.values().map(|held| held.evidence_id).collect(),
            unknowns: Vec::new(),
        };
        let exported = self.export(&selection, &mut bundle, blobs)?;
        let answer = |(query_id, held): (_, &Held)| Answer {
            query_id,
            operation: held.operation.clone(),
            parameters: held.parameters.clone(),
            execution: Execution::of(held),
        };
        let entries = by_query.into_iter().map(answer).collect();
        let mut bytes = json::canonical(&Snapshot {
            snapshot_version: Version,
            target,
            binding,
            entries,
            evidence_bundle: json::parse(&bundle)?,
        });
        bytes.push(b'\n');
        Ok((bytes, exported.warnings))
    }

    /// Imports a snapshot, or records why it was refused. `probes` are onus's own as they are now; `profile` is the
    /// digest that the user expects of another tool.
    pub fn import_snapshot(
        &self,
        text: &str,
        probes: &[Instrument],
        profile: Option<Digest>,
        blobs: Option<&Path>,
    ) -> Result<SnapshotImported> {
        let result = json::parse(text.as_bytes())
            .and_then(|value| self.replay_snapshot(&value, probes, profile, blobs));
        if let Err(error) = &result
            && error.kind == ErrorKind::Refused
        {
            let refusal = Refusal {
                code: error.code.to_string(),
                reason: error.message.clone(),
            };
            self.witness(
                PROBE.record(
                    None,
                    REFUSAL,
                    &json!({"snapshot_sha256": Digest::of(text.as_bytes())}),
                    &refusal,
                ),
                Vec::new(),
            )?;
        }
        result
    }

    fn replay_snapshot(
        &self,
        value: &Value,
        probes: &[Instrument],
        profile: Option<Digest>,
        blobs: Option<&Path>,
    ) -> Result<SnapshotImported> {
        if let Some(version) = value
            .get("snapshot_version")
            .filter(|version| version.as_f64() != Some(2.0))
        {
            return Err(Error::refused(
                Code::SnapshotVersion,
                format!(
                    "the snapshot has format version {}, and onus reads version 2",
                    text::clip(&version.to_string(), 20)
                ),
            ));
        }
        let snapshot: Snapshot = json::from_value(value)?;
        self.check_binding(&snapshot, probes, profile)?;
        let records: Vec<Evidence> = json::from_value(&snapshot.evidence_bundle["records"])?;
        let skipped = check_answers(&snapshot, &records)?;
        let mut bundle = self.import(&json::canonical(&snapshot.evidence_bundle)[..], blobs)?;
        bundle.warnings.extend(skipped.iter().map(|answer| {
            format!(
                "unbacked-answer: `{}` ({}) has no evidence record, and was skipped",
                answer.operation,
                answer.query_id.short()
            )
        }));
        Ok(SnapshotImported {
            entries: snapshot.entries.len() - skipped.len(),
            skipped: skipped.len(),
            bundle,
        })
    }

    fn check_binding(
        &self,
        snapshot: &Snapshot,
        probes: &[Instrument],
        named: Option<Digest>,
    ) -> Result<()> {
        let Binding {
            provider,
            analysis_profile,
        } = &snapshot.binding;
        analysis_profile.check(provider)?;
        let own = provider.id.starts_with(OWN_PREFIX);
        let in_use: Vec<Digest> = match named {
            _ if own => probes
                .iter()
                .filter(|probe| probe.id == provider.id)
                .map(|probe| probe.profile().digest)
                .collect(),
            Some(digest) => vec![digest],
            None => self
                .answers(snapshot.target.sha256, &provider.id)?
                .iter()
                .filter_map(|held| Some(held.analysis_profile.as_ref()?.digest))
                .collect(),
        };
        if in_use.contains(&analysis_profile.digest) || (in_use.is_empty() && !own) {
            return Ok(());
        }
        let message = format!(
            "the snapshot was made under profile {} of {provider}, which is not the profile in use",
            analysis_profile.digest.short()
        );
        let hint = if own {
            "a contract or version has changed since; inspect the file again".to_owned()
        } else {
            format!("accept it with --profile {}", analysis_profile.digest)
        };
        Err(Error::refused(Code::StaleSnapshot, message).hint(hint))
    }

    pub fn refusals(&self) -> Result<Vec<(Held, Refusal)>> {
        let mut records = self.records_by(&PROBE, REFUSAL, None)?;
        records.retain(|held| held.arrival == Arrival::Witnessed);
        records
            .into_iter()
            .map(|held| held.result_as().map(|refusal| (held, refusal)))
            .collect()
    }
}

/// Returns the answers that have no record.
fn check_answers<'a>(snapshot: &'a Snapshot, records: &[Evidence]) -> Result<Vec<&'a Answer>> {
    if !snapshot
        .entries
        .is_sorted_by(|a, b| a.query_id < b.query_id)
    {
        return Err(Error::refused(
            Code::InvalidShape,
            "entries must be in the order of their query ids, each once",
        ));
    }
    let foreign = |record: &&Evidence| match record.target() {
        Some(target) => target != snapshot.target.sha256,
        None => record.predicate_type != onus_core::unknown::MUTATION_PREDICATE,
    };
    if let Some(record) = records.iter().find(foreign) {
        return Err(Error::refused(
            Code::WrongTarget,
            format!(
                "{} is not about the snapshot's target",
                record.evidence_id.short()
            ),
        ));
    }
    let mut by_query = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        by_query.entry(record.query_id()).or_default().push(record);
    }
    let mut unbacked = Vec::new();
    for answer in &snapshot.entries {
        if query_id(
            &snapshot.target,
            &snapshot.binding,
            &answer.operation,
            &answer.parameters,
        ) != answer.query_id
        {
            return Err(Error::refused(
                Code::StaleSnapshot,
                format!(
                    "{} was not asked of this target under this profile",
                    answer.query_id.short()
                ),
            ));
        }
        match by_query.get(&Some(answer.query_id)) {
            None => unbacked.push(answer),
            Some(backing)
                if backing
                    .iter()
                    .any(|record| answer.execution.is_backed_by(record)) => {}
            Some(_) => {
                return Err(Error::refused(
                    Code::EditedAnswer,
                    format!(
                        "the answer to {} is not the one in its evidence record",
                        answer.query_id.short()
                    ),
                ));
            }
        }
    }
    Ok(unbacked)
}
