//! What the gate found of a report as records: one for each finding, and one for the report's other faults.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use onus_core::evidence::{Evidence, Format, Subject};
use onus_core::probe::{Content, Instrument};
use onus_core::text::join;
use onus_core::unknown::{RecommendedProbe, Unknown, fit};
use onus_core::{Code, Digest, Error, EvidenceId, Outcome, Result};
use onus_flow::{Checkout, Observed, Probe, Repeat, Repetition, Repetitions, Series, World};
use onus_git::Oid;
use onus_ledger::Ledger;
use serde::{Deserialize, Serialize};

use super::fact::{DOMAIN, READS};
use super::paths;
use crate::coverage::{Coverage, Sources};
use crate::gate::gated::{Gated, Judged};
use crate::gate::output::CheckedFinding;
use crate::gate::problem::Problem;
use crate::gate::report::Verdict;
use crate::gate::verify::Options;
use crate::gate::{self, Project};

const RUNS: Instrument = Instrument {
    id: "onus.gate",
    name: "onus gate",
    contracts: &[("verify", 1)],
    executes: true,
    limitations: &[
        "A proof of concept that tampers with its own instruments can forge what they measure.",
    ],
};

const MOST_CARRIED_BYTES: u64 = 16 * onus_files::MIB;
/// A record says how long its commands may take, and must not be able to stall a replay for good.
const LONGEST_RUN: Duration = Duration::from_secs(3600);

/// The options of `--verify`.
#[derive(Clone, Serialize, Deserialize)]
struct Recipe {
    also_allowed: Vec<String>,
    build: Vec<String>,
    timeout_ms: u64,
    build_timeout_ms: u64,
    accepts_own_buffer: bool,
}

/// What it takes to put the report through the gate elsewhere.
#[derive(Clone, Serialize, Deserialize)]
struct Setup {
    report: Content,
    commit: Option<Oid>,
    /// The folder that the report's paths start from.
    start: String,
    /// The proof's files that the commit lacks.
    files: BTreeMap<String, Content>,
    coverage: Option<String>,
    recipe: Option<Recipe>,
}

pub struct GateFinding;

#[derive(Clone, Serialize, Deserialize)]
pub struct FindingParameters {
    report_sha256: Digest,
    number: u64,
    claim: String,
    /// Formats 1 and 2 did not keep it.
    setup: Option<Setup>,
}

impl FindingParameters {
    pub(crate) fn commit(&self) -> Option<&Oid> {
        self.setup.as_ref()?.commit.as_ref()
    }
}

impl Probe for GateFinding {
    const OPERATION: &'static str = "gate_finding";
    const INSTRUMENTS: &'static [Instrument] = &[READS, RUNS];
    type Parameters = FindingParameters;
    type Observation = CheckedFinding;
}

impl Series for GateFinding {
    fn question(parameters: &FindingParameters) -> Digest {
        Digest::of(parameters.claim.as_bytes())
    }

    fn agree(recorded: &CheckedFinding, now: &CheckedFinding) -> bool {
        summary(recorded) == summary(now)
    }

    /// Reading the same report again says nothing about how its proof ran.
    fn is_weaker(one: &FindingParameters, other: &FindingParameters) -> bool {
        let ran = |parameters: &FindingParameters| {
            parameters
                .setup
                .as_ref()
                .is_some_and(|setup| setup.recipe.is_some())
        };
        one.report_sha256 == other.report_sha256 && ran(other) && !ran(one)
    }

    fn shows_fault(finding: &CheckedFinding) -> bool {
        finding.standing().outcome() == Outcome::DidNotHold
    }
}

/// The faults of a report that belong to none of its findings.
pub struct GateReport;

#[derive(Serialize, Deserialize)]
pub struct ReportParameters {
    pub name: String,
    setup: Setup,
}

impl Probe for GateReport {
    const OPERATION: &'static str = "gate_report";
    const INSTRUMENTS: &'static [Instrument] = &[READS];
    type Parameters = ReportParameters;
    type Observation = Vec<Problem>;
}

impl Series for GateReport {
    fn question(parameters: &ReportParameters) -> Digest {
        Digest::of(parameters.name.as_bytes())
    }
}

fn other_faults(gated: &Gated) -> Vec<Problem> {
    [&gated.bad_headers[..], &gated.problems.violations].concat()
}

/// The files that git would add, and has not yet. What it ignores, and what looks like a secret, stays here.
fn new_files(project: &Project) -> Result<BTreeSet<&String>> {
    let (Some(repository), Some(head)) = (&project.repository, &project.head) else {
        return Ok(BTreeSet::new());
    };
    let committed: BTreeSet<_> = repository.files(head)?.into_iter().collect();
    let is_new = |path: &&String| {
        !committed.contains(*path) && !path.split('/').any(onus_runner::is_secret_name)
    };
    Ok(project.working_files().iter().filter(is_new).collect())
}

fn proof_files(
    project: &Project,
    new: &BTreeSet<&String>,
    judged: &Judged,
    blobs: &mut Vec<Vec<u8>>,
) -> Result<BTreeMap<String, Content>> {
    let mut files = BTreeMap::new();
    for path in judged.needed_files.iter().filter(|path| new.contains(path)) {
        let is_cited = judged.places.iter().any(|place| place.path == *path);
        let metadata = project.root.join(path).symlink_metadata()?;
        if !is_cited && metadata.is_file() && metadata.len() <= MOST_CARRIED_BYTES {
            files.insert(
                path.clone(),
                Content::of(
                    &onus_files::read(&project.root.join(path), MOST_CARRIED_BYTES)?,
                    blobs,
                ),
            );
        }
    }
    Ok(files)
}

/// `options` are those with which its commands ran, if they did.
pub fn record(
    ledger: &Ledger,
    project: &Project,
    gated: &Gated,
    coverage: Option<&Path>,
    options: Option<&Options>,
) -> Result<()> {
    let subject = match (&project.repository, &project.head) {
        (Some(repository), Some(head)) => repository.subject(head),
        _ => Subject::new(&gated.file, gated.digest, Format::File, None),
    };
    let mut report_blob = Vec::new();
    let setup = Setup {
        report: Content::of(gated.source.as_bytes(), &mut report_blob),
        commit: project.head.clone(),
        start: project.start.to_string_lossy().into_owned(),
        files: BTreeMap::new(),
        coverage: coverage.map(|path| onus_flow::recorded_path(&project.root, path)),
        recipe: None,
    };
    let new = new_files(project)?;
    for judged in &gated.findings {
        let mut blobs = report_blob.clone();
        let number = judged.finding.number;
        let recipe = options.map(|options| Recipe {
            also_allowed: options.also_allowed.clone(),
            build: options.build.clone(),
            timeout_ms: options.timeout.as_millis() as u64,
            build_timeout_ms: options.build_timeout.as_millis() as u64,
            accepts_own_buffer: options.own_buffer_accepted.contains(&number),
        });
        let setup = Setup {
            files: proof_files(project, &new, judged, &mut blobs)?,
            recipe,
            ..setup.clone()
        };
        let claim = judged.finding.claim.text.clone();
        let parameters = FindingParameters {
            report_sha256: gated.digest,
            number,
            claim,
            setup: Some(setup),
        };
        witness_finding(
            ledger,
            &subject,
            &parameters,
            &judged.checked(),
            blobs,
            None,
        )?;
    }
    let name = Path::new(&gated.file)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let had_faults = GateReport::records(ledger, Some(subject.sha256()))?
        .read
        .iter()
        .any(|earlier| earlier.parameters.name == name);
    let faults = other_faults(gated);
    if had_faults || !faults.is_empty() {
        let draft = GateReport::record(&subject, &ReportParameters { name, setup }, &faults);
        onus_flow::witness_latest::<GateReport>(ledger, draft, report_blob, None)?;
    }
    Ok(())
}

fn witness_finding(
    ledger: &Ledger,
    subject: &Subject,
    parameters: &FindingParameters,
    finding: &CheckedFinding,
    blobs: Vec<Vec<u8>>,
    repeats: Option<&Evidence>,
) -> Result<EvidenceId> {
    let draft = match finding
        .verification
        .as_ref()
        .and_then(|verification| verification.environment.clone())
    {
        Some(environment) => RUNS
            .record(Some(subject), GateFinding::OPERATION, parameters, finding)
            .run_in(environment),
        None => GateFinding::record(subject, parameters, finding),
    };
    let is_earlier = repeats
        .map(|recorded| onus_flow::is_superseded::<GateFinding>(ledger, recorded))
        .transpose()?
        == Some(true);
    let id = onus_flow::witness_latest::<GateFinding>(ledger, draft, blobs, repeats)?.evidence_id;
    let current = || {
        Ok::<_, Error>(
            !onus_flow::superseded_among(
                &GateFinding::records(ledger, Some(subject.sha256()))?.read,
            )
            .contains(&id),
        )
    };
    if is_earlier || (finding.standing().outcome() == Outcome::NotEvaluable && !current()?) {
        return Ok(id);
    }
    let asked = Unknown::draft(
        Some(subject.sha256()),
        DOMAIN,
        &format!("Is this finding real: {}?", fit(&finding.claim, 900)),
    );
    let wanted = match (finding.standing().outcome(), finding.verdict) {
        (Outcome::Held, Verdict::FalsePositive) => {
            asked.verified_by(id, "It passed the gate as FALSE POSITIVE; onus checked what the reason cites, not the reasoning.")
        }
        (Outcome::Held, _) => asked.verified_by(id, "It passed the gate as TRUE POSITIVE."),
        _ => {
            let probe = RecommendedProbe::new("gate", "Settle its gates, then run: onus gate REPORT --verify");
            Unknown { recommended_probes: vec![probe], ..asked }
        }
    };
    ledger.track(Some(subject), wanted).map(|_| id)
}

/// A recorded report, read again in a checkout of its commit.
struct Reread {
    project: Project,
    gated: Gated,
    _checkout: Checkout,
}

impl Setup {
    fn read_again(&self, world: &World<'_>) -> Result<Reread> {
        if let Some(commit) = &self.commit {
            let committed = world.repository_with(commit)?.files(commit)?;
            if let Some(path) = self
                .files
                .keys()
                .find(|path| committed.contains(&crate::source::tidy_path(path)))
            {
                return Err(Error::not_evaluable(
                    Code::NotReplayable,
                    format!("the record would replace {path}, a file of the project"),
                ));
            }
        }
        let checkout = world.check_out(self.commit.as_ref(), &self.files)?;
        let folder = if self.commit.is_some() {
            checkout.folder(&self.start)?
        } else {
            world.project.to_owned()
        };
        let mut project = Project::open(&folder)?;
        project.installed_in = world.project.to_owned();
        let coverage = paths::supplied(
            world,
            self.coverage.as_deref(),
            world.coverage,
            "--coverage FILE",
        )?;
        // The data is held against the files that it was made of, which the checkout has written anew.
        let coverage = coverage
            .map(|path| Coverage::read(&path, Sources::under(world.project)?))
            .transpose()?;
        let report = world.check_out(
            None,
            &BTreeMap::from([("report.md".to_owned(), self.report.clone())]),
        )?;
        let request = gate::Request {
            report: &report.root.join("report.md"),
            project: &project,
            ledger: Some(world.ledger),
            coverage: coverage.as_ref(),
        };
        Ok(Reread {
            gated: gate::read(&request)?,
            project,
            _checkout: checkout,
        })
    }
}

impl Repeat for GateFinding {
    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        Ok(recorded
            .iter()
            .map(|finding| repeat_finding(finding, world))
            .collect())
    }
}

fn repeat_finding(recorded: &Observed<GateFinding>, world: &World<'_>) -> Result<Repetition> {
    let not_replayable =
        |why: &str, cure: &str| Error::not_evaluable(Code::NotReplayable, why).hint(cure);
    let FindingParameters {
        number,
        claim,
        setup,
        ..
    } = &recorded.parameters;
    let Some(setup) = setup else {
        return Err(not_replayable(
            "an earlier release made this record, without its report",
            "get the report, and run `onus gate`",
        ));
    };
    let mut again = setup.read_again(world)?;
    again
        .gated
        .findings
        .retain(|judged| judged.finding.number == *number && judged.finding.claim.text == *claim);
    again.gated.findings.truncate(1);
    let is_carried = |path: &str| {
        setup
            .files
            .keys()
            .any(|carried| crate::source::tidy_path(carried) == path)
    };
    if again
        .gated
        .findings
        .iter()
        .flat_map(|judged| &judged.places)
        .any(|place| is_carried(&place.path))
    {
        return Err(not_replayable(
            "the finding cites a file that came with its record",
            "have that file committed",
        ));
    }
    if let Some(recipe) = &setup.recipe {
        if recipe.accepts_own_buffer {
            return Err(not_replayable(
                "it rests on --accept-own-buffer, which only you can give",
                "get the report, and run `onus gate`",
            ));
        }
        let options = Options {
            sandbox: world.sandbox,
            // A run that was refused its commands is repeated as such.
            allow_exec: !recorded
                .observation
                .problems
                .iter()
                .any(|problem| problem.code == gate::problem::Rule::NeedsConsent),
            also_allowed: recipe.also_allowed.clone(),
            timeout: Duration::from_millis(recipe.timeout_ms).min(LONGEST_RUN),
            build: recipe.build.clone(),
            is_own_recipe: false,
            build_timeout: Duration::from_millis(recipe.build_timeout_ms).min(LONGEST_RUN),
            own_buffer_accepted: Vec::new(),
        };
        let (commands, _) = again.gated.commands(&options);
        if !commands.is_empty() {
            world.check_consent(&commands.join("; "))?;
        }
        again.gated.verify(&again.project, &options)?;
    }
    let now = again
        .gated
        .findings
        .first()
        .ok_or_else(|| Error::unreadable("the record's report does not have that finding"))?
        .checked();
    let id = witness_finding(
        world.ledger,
        &recorded.subject,
        &recorded.parameters,
        &now,
        Vec::new(),
        Some(&recorded.held),
    )?;
    let mut repetition = Repetition::comparing(id, &summary(&recorded.observation), &summary(&now));
    if let (Some(difference), Some(problem)) = (&mut repetition.difference, now.problems.first()) {
        *difference += &format!("; {problem}");
    }
    Ok(repetition)
}

impl Repeat for GateReport {
    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions {
        let repeat = |report: &Observed<Self>| {
            let faults = other_faults(&report.parameters.setup.read_again(world)?.gated);
            let draft = Self::record(&report.subject, &report.parameters, &faults);
            let id = onus_flow::witness_latest::<Self>(
                world.ledger,
                draft,
                Vec::new(),
                Some(&report.held),
            )?
            .evidence_id;
            let rules = |faults: &[Problem]| {
                format!("[{}]", join(faults.iter().map(|fault| fault.code), ", "))
            };
            Ok(Repetition::comparing(
                id,
                &rules(&report.observation),
                &rules(&faults),
            ))
        };
        Ok(recorded.iter().map(repeat).collect())
    }
}

/// All that its verdict depends on.
fn summary(finding: &CheckedFinding) -> String {
    let faults = finding.problems.iter().map(|problem| problem.code.as_str());
    let parts = finding
        .levels
        .iter()
        .map(|level| level.as_str())
        .chain(faults);
    format!(
        "{}, {} ({})",
        finding.verdict,
        finding.standing(),
        join(parts, ", ")
    )
}
