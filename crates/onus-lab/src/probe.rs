//! A run of a case as a record, and how a second party repeats it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use onus_core::evidence::{Evidence, Format, Subject};
use onus_core::json::{self, Value};
use onus_core::probe::{Content, Instrument};
use onus_core::text::{first_few, shell_command};
use onus_core::unknown::{RecommendedProbe, Unknown, fit};
use onus_core::{Code, Digest, Error, EvidenceId, Outcome, Result};
use onus_flow::{Installed, Observed, Probe, Repeat, Repetition, Repetitions, Series, World};
use onus_git::{Oid, Repository};
use onus_ledger::Ledger;
use serde::{Deserialize, Serialize};

use crate::case::{Case, Fixture, ModelSpec};
use crate::judge::{Answer, CAVEAT, Row, Status};
use crate::model::{Identity, Model, Models, own_files};
use crate::run::{Run, Vector};
use crate::same::same;

/// A larger file that a command names is a program or data, which the second party's repository supplies.
const MOST_CARRIED_BYTES: u64 = 16 * onus_files::MIB;
const MOST_SIBLINGS: usize = 200;

/// Makes the model of a function in the binary with that digest. Calling one is another job's probe.
pub type FindFunction<'a> =
    &'a dyn Fn(&Case, &ModelSpec, Digest, &World<'_>) -> Result<Box<dyn Model>>;

pub struct LabRun<'a> {
    pub find_function: FindFunction<'a>,
}

#[derive(Serialize, Deserialize)]
pub struct Parameters {
    pub case: String,
    pub defect: String,
    /// What exactly ran.
    models: BTreeMap<String, Identity>,
    /// As text, because a user's JSON may hold numbers that an id cannot.
    fixtures: Content,
    /// Formats 1 and 2 did not keep it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    setup: Option<Setup>,
}

/// What it takes to start the models elsewhere.
#[derive(Clone, Serialize, Deserialize)]
struct Setup {
    /// The case file's content; `None` for a built-in case.
    case: Option<Case>,
    /// Where the case lay in its repository, and the commit that supplies the files which its models read besides.
    folder: String,
    commit: Option<Oid>,
    /// The files that the models' commands name, by their paths from the repository's root.
    files: BTreeMap<String, Content>,
}

#[derive(Serialize, Deserialize)]
pub struct Observation {
    vectors: Content,
    /// Only formats 1 and 2 stored these. They are read for the one fact that the vectors lacked there: instability.
    #[serde(default, skip_serializing)]
    verdicts: Vec<Answer>,
}

impl Probe for LabRun<'_> {
    const OPERATION: &'static str = "lab_run";
    const INSTRUMENTS: &'static [Instrument] = &[Instrument {
        id: "onus.lab",
        name: "onus lab",
        contracts: &[("run", 2)],
        executes: true,
        limitations: &[CAVEAT],
    }];
    type Parameters = Parameters;
    type Observation = Observation;
}

impl Series for LabRun<'_> {
    fn question(parameters: &Parameters) -> Digest {
        Digest::of(parameters.case.as_bytes())
    }
}

/// A recorded run's fixtures, and what the models gave for each.
pub struct Results {
    fixtures: Vec<Fixture>,
    pub vectors: Vec<Vector>,
}

impl Results {
    pub fn read(ledger: &Ledger, run: &Observed<LabRun<'_>>) -> Result<Self> {
        let fixtures: Vec<Fixture> = json::parse(&ledger.content(&run.parameters.fixtures)?)?;
        let mut vectors: Vec<Vector> = json::parse(&ledger.content(&run.observation.vectors)?)?;
        if vectors.len() != fixtures.len() {
            return Err(Error::unreadable(
                "the run does not have one result for each fixture",
            ));
        }
        if run
            .observation
            .verdicts
            .iter()
            .any(|answer| answer.status == Status::Unstable)
        {
            vectors
                .iter_mut()
                .for_each(|vector| vector.unstable = vec!["a model".to_owned()]);
        }
        Ok(Self { fixtures, vectors })
    }

    pub fn rows(&self) -> Vec<Row<'_>> {
        let mut rows = Vec::new();
        for (fixture, vector) in self.fixtures.iter().zip(&self.vectors) {
            let results = [&vector.previous, &vector.corrected]
                .into_iter()
                .chain(&vector.also)
                .cloned()
                .collect();
            rows.push(Row {
                fixture,
                results,
                unstable: vector.unstable.clone(),
            });
        }
        rows
    }
}

/// The files that the models' commands name, and those of the same language beside them, which they may import.
fn with_siblings(case: &Case) -> std::collections::BTreeSet<PathBuf> {
    let mut names = std::collections::BTreeSet::new();
    for named in case
        .models()
        .flat_map(|(_, spec)| own_files(case, spec))
        .map(PathBuf::from)
    {
        let listed = case
            .folder
            .join(&named)
            .with_file_name("")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let siblings = listed.filter(|entry| {
            entry.file_type().is_ok_and(|kind| kind.is_file())
                && !onus_runner::is_secret(&entry.path())
        });
        let of_its_language = |sibling: &PathBuf| {
            sibling.extension().is_some() && sibling.extension() == named.extension()
        };
        names.extend(
            siblings
                .map(|entry| named.with_file_name(entry.file_name()))
                .filter(of_its_language)
                .take(MOST_SIBLINGS),
        );
        names.insert(named);
    }
    names
}

fn setup_of(case: &Case, blobs: &mut Vec<Vec<u8>>) -> Result<Setup> {
    let mut setup = Setup {
        case: None,
        folder: String::new(),
        commit: None,
        files: BTreeMap::new(),
    };
    if case.builtin.is_some() {
        return Ok(setup);
    }
    if let Ok(repository) = Repository::open(&case.folder)
        && let Ok(inside) = case.folder.strip_prefix(&repository.root)
    {
        setup.folder = inside.to_string_lossy().into_owned();
        setup.commit = repository.try_resolve("HEAD");
    }
    for name in &with_siblings(case) {
        let path = case.folder.join(name);
        if path.metadata()?.len() <= MOST_CARRIED_BYTES {
            let from_root = Path::new(&setup.folder)
                .join(name)
                .to_string_lossy()
                .into_owned();
            setup.files.insert(
                from_root,
                Content::of(&onus_files::read(&path, MOST_CARRIED_BYTES)?, blobs),
            );
        }
    }
    // A path of this machine must not enter an id, and the second party gives an authorization of its own.
    let mut stated = Case {
        fixtures_file: None,
        authorization: None,
        fixtures: Vec::new(),
        ..case.clone()
    };
    for spec in stated.specs_mut() {
        spec.repo = None;
        spec.binary = spec
            .binary
            .as_deref()
            .and_then(Path::file_name)
            .map(PathBuf::from);
    }
    setup.case = Some(stated);
    Ok(setup)
}

fn witness(
    ledger: &Ledger,
    run: &Run<'_>,
    setup: Setup,
    mut blobs: Vec<Vec<u8>>,
    repeats: Option<&Evidence>,
) -> Result<EvidenceId> {
    let case = run.case;
    let subject = Subject::new(
        &case.name,
        json::digest(&["lab", &case.name]),
        Format::Unknown,
        None,
    );
    let parameters = Parameters {
        case: case.name.clone(),
        defect: case.defect.clone(),
        models: run
            .models
            .0
            .iter()
            .map(|(name, model)| (name.clone(), model.identity()))
            .collect(),
        fixtures: Content::of(&json::plain(&case.fixtures), &mut blobs),
        setup: Some(setup),
    };
    let observation = Observation {
        vectors: Content::of(&json::plain(&run.vectors()), &mut blobs),
        verdicts: Vec::new(),
    };
    let draft = LabRun::record(&subject, &parameters, &observation)
        .limited_by(&case.boundaries)
        .limited_by(case.notice())
        .limited_by(
            run.models
                .0
                .iter()
                .filter_map(|(_, model)| model.limitation()),
        )
        .run_in(run.models.0[1].1.environment());
    let is_earlier_run = repeats
        .map(|recorded| onus_flow::is_superseded::<LabRun<'_>>(ledger, recorded))
        .transpose()?
        == Some(true);
    let id = onus_flow::witness_latest::<LabRun<'_>>(ledger, draft, blobs, repeats)?.evidence_id;
    if !is_earlier_run {
        ledger.track(Some(&subject), question_after(run, &subject, id))?;
    }
    Ok(id)
}

fn question_after(run: &Run<'_>, subject: &Subject, id: EvidenceId) -> Unknown {
    let question = format!(
        "Does the fix of {} hold, and change nothing else?",
        fit(&run.case.name, 500)
    );
    let asked = Unknown::draft(Some(subject.sha256()), "lab", &question);
    if run.outcome() == Outcome::Held {
        return asked.verified_by(id, "Every verdict held on the fixtures.");
    }
    let probe = RecommendedProbe::new(
        "lab run",
        "Mend the models or the fixtures, then run `onus lab run` again",
    );
    Unknown {
        recommended_probes: vec![probe],
        supporting_evidence_ids: vec![id],
        ..asked
    }
}

pub fn record(ledger: &Ledger, run: &Run<'_>) -> Result<EvidenceId> {
    let mut blobs = Vec::new();
    let setup = setup_of(run.case, &mut blobs)?;
    witness(ledger, run, setup, blobs, None)
}

impl Repeat for LabRun<'_> {
    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        Ok(recorded
            .iter()
            .map(|run| self.repeat_run(run, world))
            .collect())
    }
}

impl LabRun<'_> {
    fn repeat_run(&self, recorded: &Observed<Self>, world: &World<'_>) -> Result<Repetition> {
        let Some(setup) = &recorded.parameters.setup else {
            let error = Error::not_evaluable(
                Code::NotReplayable,
                "an earlier release made this record, without the models' files",
            );
            return Err(error.hint("get the case, and run `onus lab run`"));
        };
        let before = Results::read(world.ledger, recorded)?;
        let mut case = match &setup.case {
            Some(stated) => stated.clone(),
            None => Case::of(recorded.parameters.case.parse()?),
        };
        case.check_models()?;
        for (_, spec) in case.models().filter(|(_, spec)| !spec.command.is_empty()) {
            world.check_consent(&shell_command(&spec.command))?;
        }
        // Most adapters need no more than their own files, so a repository that lacks the commit is no obstacle yet.
        let commit = setup
            .commit
            .as_ref()
            .filter(|commit| world.repository_with(commit).is_ok());
        let checkout = world.check_out(commit, &setup.files)?;
        case.folder = checkout.folder(&setup.folder)?;
        case.lent = checkout.borrow(&Installed::around(world.project)?)?;
        case.fixtures = before.fixtures.clone();
        let identities = &recorded.parameters.models;
        let names: Vec<_> = case.models().map(|(name, _)| name).collect();
        for (name, spec) in names.iter().zip(case.specs_mut()) {
            if let Some(Identity::Command {
                commit: Some(commit),
                ..
            }) = identities.get(name)
            {
                spec.repo = Some(world.repository_with(commit)?.root);
                spec.revision = Some(commit.to_string());
            } else {
                (spec.repo, spec.revision) = (None, None);
            }
        }
        let function = |case: &Case, name: &str, spec: &ModelSpec| match identities.get(name) {
            Some(Identity::Function { sha256, .. }) => {
                (self.find_function)(case, spec, *sha256, world)
            }
            _ => Err(Error::unreadable(
                "the record does not say which binary ran",
            )),
        };
        let lacks_repository = |error: Error| match (&setup.commit, commit) {
            (Some(wanted), None) => error.hint(format!(
                "it may need files of commit {}; name that repository with --repo DIR",
                wanted.short()
            )),
            _ => error,
        };
        let models = Models::of(&case, world.sandbox, &function).map_err(lacks_repository)?;
        let run = Run::of(&case, &models).map_err(lacks_repository)?;
        let id = witness(
            world.ledger,
            &run,
            setup.clone(),
            Vec::new(),
            Some(&recorded.held),
        )?;

        let is_same = |then: &Row<'_>, now: &Row<'_>| {
            same(
                &Value::from(then.results.clone()),
                &Value::from(now.results.clone()),
            )
        };
        let rows = before.rows();
        let changed: Vec<_> = rows
            .iter()
            .zip(&run.rows)
            .filter(|(then, now)| !is_same(then, now))
            .map(|(row, _)| &row.fixture.id)
            .collect();
        let difference = if changed.is_empty() {
            None
        } else {
            Some(format!(
                "the models now answer otherwise on {}",
                first_few(changed, 4)
            ))
        };
        Ok(Repetition {
            record: Some(id),
            difference,
        })
    }
}
