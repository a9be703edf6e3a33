//! The runs of a change's tests as a record, and how a second party repeats them.

use std::collections::BTreeMap;

use onus_core::evidence::{Evidence, Subject};
use onus_core::probe::{Content, Instrument};
use onus_core::text::{join, shell_command};
use onus_core::{Digest, EvidenceId, Result, json};
use onus_flow::{Observed, Probe, Repeat, Repetition, Repetitions, Series, World};
use onus_git::{Oid, Repository};
use onus_ledger::Ledger;
use serde::{Deserialize, Serialize};

use super::judge::{CAVEAT, judge};
use super::seen::Seen;
use super::sides::Edit;
use super::{Asked, Change, MOST_REPEATS, Tried, try_change};

/// A record says how long its command may take, and must not be able to stall a replay for good.
const LONGEST_RUN_MS: u64 = 3_600_000;

pub struct LabChange;

#[derive(Serialize, Deserialize)]
pub struct Parameters {
    base: Oid,
    head: Oid,
    name: String,
    uncommitted: BTreeMap<String, Edit<Content>>,
    pub asked: Asked,
}

impl Parameters {
    pub fn title(&self) -> String {
        format!(
            "{} since {}, by `{}`",
            self.name,
            self.base.short(),
            shell_command(&self.asked.command)
        )
    }
}

#[derive(Serialize, Deserialize)]
pub struct Observation {
    /// As text, because a suite may have tens of thousands of tests.
    seen: Content,
    /// Of each test's result in each stage. How often they ran is no part of it.
    results: Digest,
}

impl Observation {
    pub fn seen(&self, ledger: &Ledger) -> Result<Seen> {
        json::parse(&ledger.content(&self.seen)?)
    }
}

impl Probe for LabChange {
    const OPERATION: &'static str = "lab_change";
    const INSTRUMENTS: &'static [Instrument] = &[Instrument {
        id: "onus.lab.change",
        name: "onus lab change",
        contracts: &[("change", 1)],
        executes: true,
        limitations: &[CAVEAT],
    }];
    type Parameters = Parameters;
    type Observation = Observation;
}

/// The subject is the base, so a later try on the same branch with the same command answers anew.
impl Series for LabChange {
    fn question(parameters: &Parameters) -> Digest {
        json::digest(&(
            &parameters.name,
            &parameters.asked.command,
            &parameters.asked.start,
        ))
    }

    fn agree(recorded: &Observation, now: &Observation) -> bool {
        recorded.results == now.results
    }
}

fn witness(
    ledger: &Ledger,
    subject: &Subject,
    parameters: &Parameters,
    tried: &Tried,
    mut blobs: Vec<Vec<u8>>,
    repeats: Option<&Evidence>,
) -> Result<EvidenceId> {
    let seen = &tried.seen;
    let results = json::digest(
        &[
            &seen.before,
            &seen.after,
            &seen.controls_before,
            &seen.controls_after,
        ]
        .map(|stage| &stage.tests),
    );
    let observation = Observation {
        seen: Content::of(&json::plain(seen), &mut blobs),
        results,
    };
    let draft = LabChange::record(subject, parameters, &observation)
        .limited_by(
            seen.limitations()
                .into_iter()
                .filter(|limitation| limitation != CAVEAT),
        )
        .limited_by(tried.confinement.limitation())
        .run_in(tried.confinement.environment());
    Ok(onus_flow::witness_latest::<LabChange>(ledger, draft, blobs, repeats)?.evidence_id)
}

pub fn record(
    ledger: &Ledger,
    repository: &Repository,
    change: &Change,
    tried: &Tried,
) -> Result<EvidenceId> {
    let (mut blobs, mut uncommitted) = (Vec::new(), BTreeMap::new());
    for (path, edit) in &change.uncommitted {
        uncommitted.insert(
            path.clone(),
            edit.try_map(|bytes| Ok(Content::of(bytes, &mut blobs)))?,
        );
    }
    let parameters = Parameters {
        base: change.base.clone(),
        head: change.head.clone(),
        name: change.name.clone(),
        uncommitted,
        asked: change.asked.clone(),
    };
    witness(
        ledger,
        &repository.subject(&change.base),
        &parameters,
        tried,
        blobs,
        None,
    )
}

fn repeat_change(recorded: &Observed<LabChange>, world: &World<'_>) -> Result<Repetition> {
    let Parameters {
        base,
        head,
        name,
        uncommitted,
        asked,
    } = &recorded.parameters;
    world.repository_with(base)?;
    let repository = world.repository_with(head)?;
    world.check_consent(&shell_command(&asked.command))?;
    let mut change = Change {
        base: base.clone(),
        head: head.clone(),
        name: name.clone(),
        uncommitted: BTreeMap::new(),
        asked: Asked {
            timeout_ms: asked.timeout_ms.min(LONGEST_RUN_MS),
            repeat: asked.repeat.map(|repeat| repeat.min(MOST_REPEATS)),
            ..asked.clone()
        },
    };
    for (path, edit) in uncommitted {
        change.uncommitted.insert(
            path.clone(),
            edit.try_map(|content| world.ledger.content(content))?,
        );
    }
    let then = recorded.observation.seen(world.ledger)?;
    let tried = try_change(&repository, &change, world.sandbox)?;
    let id = witness(
        world.ledger,
        &recorded.subject,
        &recorded.parameters,
        &tried,
        Vec::new(),
        Some(&recorded.held),
    )?;
    let summary = |seen: &Seen| {
        let verdicts = judge(seen, &asked.expect_changed)
            .into_iter()
            .map(|answer| format!("{} {}", answer.name, answer.status));
        format!(
            "{} (by {})",
            join(verdicts, ", "),
            join(
                seen.reproducing().into_iter().chain(seen.moved_controls()),
                ", "
            )
        )
    };
    Ok(Repetition::comparing(
        id,
        &summary(&then),
        &summary(&tried.seen),
    ))
}

impl Repeat for LabChange {
    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        Ok(recorded
            .iter()
            .map(|change| repeat_change(change, world))
            .collect())
    }
}
