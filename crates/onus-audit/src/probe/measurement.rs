//! One run of `history`, `audit`, `coverage` or `deps` as a record.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use onus_core::evidence::{Evidence, Subject};
use onus_core::probe::{Content, Instrument};
use onus_core::text::join;
use onus_core::unknown::{RecommendedProbe, Unknown, fit};
use onus_core::{Code, Digest, Error, EvidenceId, Result, json};
use onus_flow::{Observed, Probe, Repeat, Repetition, Repetitions, Series, World};
use onus_git::{Oid, Uncommitted};
use onus_ledger::{Batch, Ledger};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fact::{DOMAIN, OneFact, READS};
use super::paths;
use crate::change::{Change, Head};
use crate::coverage::Lines;
use crate::facts::{self, Criterion, Examined, Fact, Kind, Measurement, NotEvaluated, State};
use crate::request::{Command, Measured, Request};

pub struct Measure;

/// What was asked. A later answer to the same supersedes an earlier one.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Asked {
    command: Command,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<Oid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    head: Option<Oid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uncommitted_tree: Option<Oid>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    symbols: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lines: Vec<Lines>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    deps: Vec<String>,
}

/// How it was measured, and from which files. Their paths are those of [`onus_flow::recorded_path`].
#[derive(Clone, Serialize, Deserialize)]
struct Means {
    origins: bool,
    reintroductions: bool,
    /// The list of known fixes. It can only flag more, so the record may carry it.
    fixes: Option<Content>,
    advisories: Option<String>,
    coverage: Option<String>,
    sources: Option<String>,
    lockfile: Option<String>,
    folder: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Parameters {
    #[serde(flatten)]
    pub asked: Asked,
    /// Formats 1 and 2 did not keep them.
    means: Option<Means>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Observation {
    Seen {
        examined: Vec<Examined>,
        gaps: Vec<NotEvaluated>,
        /// Of what each fact says, by which a replay knows that it found the same.
        facts_sha256: Digest,
    },
    /// Formats 1 and 2 kept each criterion's state, and not what it followed from.
    Concluded {
        criteria: Vec<Criterion>,
        gaps: Vec<NotEvaluated>,
    },
}

impl Observation {
    pub fn criteria(&self) -> Vec<Criterion> {
        match self {
            Self::Seen { examined, gaps, .. } => facts::judge(examined, gaps),
            Self::Concluded { criteria, .. } => criteria.clone(),
        }
    }

    fn gaps(&self) -> &[NotEvaluated] {
        let (Self::Seen { gaps, .. } | Self::Concluded { gaps, .. }) = self;
        gaps
    }

    fn of(measurement: &Measurement) -> Self {
        let said = |fact: &Fact| (fact.kind, fact.status, fact.flagged, fact.statement.clone());
        Self::Seen {
            examined: measurement.examined().to_vec(),
            gaps: measurement.not_evaluated().to_vec(),
            facts_sha256: json::digest(&measurement.facts.iter().map(said).collect::<Vec<_>>()),
        }
    }
}

impl Probe for Measure {
    const OPERATION: &'static str = "audit_measurement";
    const INSTRUMENTS: &'static [Instrument] = &[READS];
    type Parameters = Parameters;
    type Observation = Observation;
}

impl Series for Measure {
    fn question(parameters: &Parameters) -> Digest {
        json::digest(&parameters.asked)
    }

    fn agree(recorded: &Observation, now: &Observation) -> bool {
        let states = |seen: &Observation| -> Vec<_> {
            seen.criteria()
                .iter()
                .map(|criterion| (criterion.kind, criterion.status))
                .collect()
        };
        states(recorded) == states(now)
    }

    fn is_weaker(one: &Parameters, other: &Parameters) -> bool {
        let data = |parameters: &Parameters| {
            parameters
                .means
                .as_ref()
                .map(|means| [means.advisories.is_some(), means.coverage.is_some()])
        };
        let (Some(one), Some(other)) = (data(one), data(other)) else {
            return false;
        };
        one != other
            && one
                .into_iter()
                .zip(other)
                .all(|(has, other_has)| other_has || !has)
    }

    fn shows_fault(observation: &Observation) -> bool {
        observation
            .criteria()
            .iter()
            .any(|criterion| criterion.status == State::Flagged)
    }
}

/// Records a measurement, and gives each of its facts its record's id.
pub fn record(
    ledger: &Ledger,
    request: &Request,
    change: Option<&Change<'_>>,
    measured: &mut Measured,
) -> Result<EvidenceId> {
    let recorded = |path: &Option<PathBuf>| {
        path.as_deref()
            .map(|path| onus_flow::recorded_path(&request.project, path))
    };
    let mut blobs = Vec::new();
    let fixes = request
        .fixes
        .as_deref()
        .map(|path| onus_files::read(path, 64 * onus_files::MIB))
        .transpose()?;
    let means = Means {
        origins: request.origins,
        reintroductions: request.reintroductions,
        fixes: fixes.map(|list| Content::of(&list, &mut blobs)),
        advisories: recorded(&request.advisories),
        coverage: recorded(&request.coverage),
        sources: recorded(&request.sources),
        lockfile: recorded(&request.lockfile),
        folder: onus_flow::recorded_path(&request.project, &request.project),
    };
    let asked = Asked {
        command: request.command,
        base: change.map(|change| change.base.clone()),
        head: change.map(|change| change.head_commit.clone()),
        uncommitted_tree: change
            .filter(|change| change.is_uncommitted())
            .map(|change| change.head.clone()),
        symbols: request.symbols.clone(),
        file: request.file.clone(),
        lines: request.lines.clone(),
        deps: request.dependencies.clone(),
    };
    witness(
        ledger,
        &Parameters {
            asked,
            means: Some(means),
        },
        measured,
        blobs,
        None,
    )
}

fn witness(
    ledger: &Ledger,
    parameters: &Parameters,
    Measured {
        subject,
        measurement,
    }: &mut Measured,
    blobs: Vec<Vec<u8>>,
    repeats: Option<&Evidence>,
) -> Result<EvidenceId> {
    let mut about = measurement.subject.clone();
    // A path of this machine must not enter an id.
    about.retain(|key, _| !["repo", "coverageFile", "source", "lockfile"].contains(&key.as_str()));
    let mut batch = Batch::default();
    let mut flagged = BTreeSet::new();
    for fact in &mut measurement.facts {
        let record = OneFact::record(
            subject,
            &about,
            &Fact {
                id: String::new(),
                ..fact.clone()
            },
        )
        .sealed();
        fact.evidence_id = Some(record.evidence_id);
        if fact.flagged {
            flagged.insert(record.evidence_id);
        }
        batch = batch.witnessed(record);
    }
    ledger.submit(batch)?;
    let observation = Observation::of(measurement);
    let draft = Evidence {
        evidence_links: Vec::from_iter(flagged),
        ..Measure::record(subject, parameters, &observation)
    };
    let is_earlier = repeats
        .map(|recorded| onus_flow::is_superseded::<Measure>(ledger, recorded))
        .transpose()?
        == Some(true);
    let id = onus_flow::witness_latest::<Measure>(ledger, draft, blobs, repeats)?.evidence_id;
    if !is_earlier {
        track_gaps(ledger, subject, &parameters.asked, &observation, id)?;
    }
    Ok(id)
}

/// An unknown for each gap that something could settle, with the gap's kind.
fn questions(subject: &Subject, asked: &Asked, observation: &Observation) -> Vec<(Kind, Unknown)> {
    let since = asked
        .base
        .as_ref()
        .map(|base| format!(" since {}", &base.as_str()[..10]))
        .unwrap_or_default();
    let mut questions = Vec::new();
    for gap in observation.gaps().iter().filter(|gap| !gap.next.is_empty()) {
        let question = format!(
            "What does {}{since} show? Not evaluated: {}",
            gap.kind,
            fit(&gap.reason, 800)
        );
        let mut unknown = Unknown::draft(Some(subject.sha256()), DOMAIN, &question);
        unknown.recommended_probes = vec![RecommendedProbe::new(asked.command.as_str(), &gap.next)];
        questions.push((gap.kind, unknown));
    }
    questions
}

/// Opens this run's questions, and settles those of earlier runs that it evaluated.
fn track_gaps(
    ledger: &Ledger,
    subject: &Subject,
    asked: &Asked,
    observation: &Observation,
    id: EvidenceId,
) -> Result<()> {
    let mut handled = BTreeSet::new();
    for (_, unknown) in questions(subject, asked, observation) {
        handled.insert(unknown.unknown_id);
        ledger.track(Some(subject), unknown)?;
    }
    let criteria = observation.criteria();
    let was_evaluated = |kind| {
        criteria
            .iter()
            .any(|criterion| criterion.kind == kind && criterion.status != State::NotEvaluable)
    };
    for earlier in Measure::records(ledger, Some(subject.sha256()))?.read {
        // Only a run over the same change, or one that asks the same, answers what an earlier one left open.
        let is_same_change = asked.base.is_some() && earlier.parameters.asked.base == asked.base;
        if !is_same_change && json::digest(&earlier.parameters.asked) != json::digest(asked) {
            continue;
        }
        for (kind, question) in questions(subject, &earlier.parameters.asked, &earlier.observation)
        {
            if was_evaluated(kind)
                && handled.insert(question.unknown_id)
                && let Some(tracked) = ledger.tracked(question.unknown_id)?
                && tracked.blocks()
            {
                ledger.track(
                    Some(subject),
                    tracked.current.verified_by(id, "A later run evaluated it."),
                )?;
            }
        }
    }
    Ok(())
}

/// The criteria that some audit of `subject` could not evaluate, and no other did.
pub(crate) fn unevaluated(ledger: &Ledger, subject: &Subject) -> Result<BTreeSet<Kind>> {
    let mut evaluated = BTreeMap::<Kind, bool>::new();
    for measured in Measure::records(ledger, Some(subject.sha256()))?
        .read
        .iter()
        .filter(|measured| measured.held.counts())
    {
        for criterion in measured.observation.criteria() {
            *evaluated.entry(criterion.kind).or_default() |=
                criterion.status != State::NotEvaluable;
        }
    }
    Ok(evaluated
        .into_iter()
        .filter(|(_, was)| !was)
        .map(|(kind, _)| kind)
        .collect())
}

impl Repeat for Measure {
    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        Ok(recorded
            .iter()
            .map(|measured| repeat_measurement(measured, world))
            .collect())
    }
}

/// What was never committed can be measured again only where the working tree, or the index, is the same once more.
fn head_of(asked: &Asked, commit: &Oid, world: &World<'_>) -> Result<Head> {
    let repository = world.repository_with(commit)?;
    let Some(tree) = &asked.uncommitted_tree else {
        return Ok(Head::Revision(commit.to_string()));
    };
    for which in [Uncommitted::All, Uncommitted::Staged] {
        if !repository.bare
            && repository.try_resolve("HEAD").as_ref() == Some(commit)
            && repository.snapshot(which)? == *tree
        {
            return Ok(Head::Uncommitted(which));
        }
    }
    Err(Error::not_evaluable(
        Code::NotReplayable,
        "it measured changes that were not committed, and the project does not have them",
    )
    .hint("have them committed, and measured again"))
}

fn repeat_measurement(recorded: &Observed<Measure>, world: &World<'_>) -> Result<Repetition> {
    let Parameters { asked, means } = &recorded.parameters;
    let mut request = Request {
        symbols: asked.symbols.clone(),
        file: asked.file.clone(),
        lines: asked.lines.clone(),
        dependencies: asked.deps.clone(),
        ..Request::new(asked.command, world.project.to_owned())
    };
    if let (Some(base), Some(head)) = (&asked.base, &asked.head) {
        world.repository_with(base)?;
        request.change = Some((base.to_string(), head_of(asked, head, world)?));
    }
    let fixes = BTreeMap::from_iter(
        means
            .iter()
            .filter_map(|means| Some(("fixes".to_owned(), means.fixes.clone()?))),
    );
    let carried = world.check_out(None, &fixes)?;
    if let Some(means) = means {
        request.origins = means.origins;
        request.reintroductions = means.reintroductions;
        request.fixes = means.fixes.as_ref().map(|_| carried.root.join("fixes"));
        request.advisories = paths::supplied(
            world,
            means.advisories.as_deref(),
            world.advisories,
            "--advisories DIR",
        )?;
        request.coverage = paths::supplied(
            world,
            means.coverage.as_deref(),
            world.coverage,
            "--coverage FILE",
        )?;
        request.lockfile = paths::supplied(world, means.lockfile.as_deref(), None, "--repo DIR")?;
        request.sources = means
            .sources
            .as_deref()
            .and_then(|folder| world.in_project(folder));
        request.project = world.in_project(&means.folder).unwrap_or(request.project);
    } else {
        request.advisories = world.advisories.map(Path::to_owned);
        request.coverage = world.coverage.map(Path::to_owned);
    }
    request.measure(|mut measured, _| {
        // Coverage data is the second party's own, and so has another digest.
        if asked.command != Command::Coverage
            && measured.subject.sha256() != recorded.subject.sha256()
        {
            return Err(Error::not_evaluable(
                Code::WrongTarget,
                "the project's lockfiles are not those that were read",
            )
            .hint("check the same revision out, and name it with --repo DIR"));
        }
        let id = witness(
            world.ledger,
            &recorded.parameters,
            &mut measured,
            Vec::new(),
            Some(&recorded.held),
        )?;
        let now = Observation::of(&measured.measurement);
        let states = |observation: &Observation| {
            join(
                observation
                    .criteria()
                    .iter()
                    .map(|criterion| format!("{} {}", criterion.kind, criterion.status)),
                ", ",
            )
        };
        let mut repetition =
            Repetition::comparing(id, &states(&recorded.observation), &states(&now));
        if let (
            Observation::Seen {
                facts_sha256: then, ..
            },
            Observation::Seen {
                facts_sha256: now, ..
            },
        ) = (&recorded.observation, &now)
            && then != now
        {
            repetition.difference.get_or_insert_with(|| {
                "the criteria are the same, and the facts behind them are not".to_owned()
            });
        }
        Ok(repetition)
    })
}
