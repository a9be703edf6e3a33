//! `onus check`: states a file's claims, runs them if asked, and judges them from the ledger.

mod drafts;
mod unknown;

use self::drafts::{Draft, Drafts};
use self::unknown::{next_probe, wanted_unknown};
use crate::probe::comparison::Finding;
pub use crate::read::export::Origin;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use onus_core::completion::{ClaimId, ClaimStatus};
use onus_core::entry::Arrival;
use onus_core::evidence::{Architecture, Evidence};
use onus_core::{Code, Digest, Error, ErrorKind, EvidenceId, Result, Rva};
use onus_flow::Judgement;
use onus_ledger::{Authorization, Batch, Ledger, Tracked};
use onus_runner::Sandbox;
use rayon::prelude::*;

use crate::claim::{Case, Claim, Expectation};
use crate::engine::campaign::Campaign;
use crate::engine::rig::Rig;
use crate::job::{Claims, derived_records, stated_claims};
use crate::judge::{disagreement, judge};
use crate::probe::call::{Called, to_arguments};
use crate::probe::gather::Runs;
use crate::probe::inspect::{Question, function_facts};

use crate::single_call::hold_models_against_calls;
use crate::target::Target;
use crate::target::callee::{Callee, StandIn};
use crate::target::function::Place;
use crate::view::{BehaviourView, ClaimView};

/// What says that a file is C, and not claims.
pub struct ExportOf<'a> {
    pub target: &'a Path,
    pub origin: Origin,
    /// With none, all of its functions are checked.
    pub functions: &'a [String],
}

pub struct Request<'a> {
    /// A claims file, an export, or the id of a decompiler's output.
    pub claims: &'a Path,
    pub export: Option<ExportOf<'a>>,
    pub accepts_tested: bool,
    pub run: bool,
    /// For each claim.
    pub budget: Option<Duration>,
    pub timeout: Duration,
    pub image_base: Option<u64>,
    pub source: Option<PathBuf>,
    pub authorization: Option<String>,
    pub sandbox: Sandbox,
    /// Is told, for a claim, how many of its inputs have been run; or for an export, how many of its functions.
    pub progress: &'a (dyn Fn(&ClaimId, u64, u64) + Sync),
}

impl Request<'_> {
    /// The command that runs this claim again.
    fn command_for(&self, claim: &Claim) -> String {
        let mut words = vec![
            "onus".to_owned(),
            "check".to_owned(),
            self.claims.display().to_string(),
        ];
        if let Some(export) = &self.export {
            words.extend(
                [
                    "--target",
                    &export.target.to_string_lossy(),
                    "--from",
                    export.origin.as_str(),
                    "--function",
                    &claim.wording.function,
                ]
                .map(str::to_owned),
            );
            words.extend(
                self.image_base
                    .map(|base| format!("--image-base={base:#x}")),
            );
        }
        words.push("--run".to_owned());
        onus_core::text::shell_command(words)
    }
}

/// The claims of one file, judged.
pub struct Checked {
    pub target: Digest,
    pub judgement: Judgement<BehaviourView>,
    /// The unknowns of the file's own questions.
    pub questions: Vec<Tracked>,
    /// The listings that came from the cache.
    pub reused: Vec<EvidenceId>,
}

struct Check<'a> {
    ledger: &'a Ledger,
    request: &'a Request<'a>,
    target: Target,
    source: Option<PathBuf>,
    is_export: bool,
    reused: Vec<EvidenceId>,
}

pub fn check(ledger: &Ledger, request: &Request<'_>) -> Result<Checked> {
    // Every mistake in the file is found before anything is written or run.
    let Drafts {
        target,
        source,
        drafts,
        blobs,
        questions,
        stated,
        is_export,
    } = Drafts::read(ledger, request)?;
    let subject = target.subject().clone();
    let mut check = Check {
        ledger,
        request,
        target,
        source,
        is_export,
        reused: Vec::new(),
    };
    let registration = ledger.authorize(&subject, &stated)?.record;
    for other in drafts.iter().filter_map(|draft| draft.other.as_ref()) {
        ledger.authorize(
            other.subject(),
            &Authorization {
                build_command: None,
                ..stated.clone()
            },
        )?;
    }
    let claims = check.state(&drafts, &registration, blobs)?;

    let mut obstacles = vec![None; claims.len()];
    if request.run {
        let runs = Runs::of(ledger, &check.target)?.before_runs_in(request.sandbox);
        for (done, ((draft, claim), obstacle)) in
            drafts.iter().zip(&claims).zip(&mut obstacles).enumerate()
        {
            if is_export {
                (request.progress)(&claim.wording.claim, done as u64, claims.len() as u64);
            }
            match onus_runner::check_interrupt().and_then(|()| check.run(draft, claim, &runs)) {
                Err(error) if error.kind == ErrorKind::NotEvaluable => *obstacle = Some(error),
                // No function of an export stops the others.
                Err(error) if is_export && error.code == Code::ModelCallsTarget => {
                    *obstacle = Some(error)
                }
                other => other.map_err(|error| error.at(&draft.place_in_file))?,
            }
        }
        if !onus_runner::interrupted() {
            hold_models_against_calls(ledger, request.sandbox, &check.target, request.timeout)?;
        }
    }

    let runs = Runs::of(ledger, &check.target)?;
    let mut view = BehaviourView {
        is_export: request.export.is_some(),
        ..BehaviourView::default()
    };
    for (claim, obstacle) in claims.iter().zip(obstacles) {
        let mut ruling = judge(claim, &runs.gather(ledger, claim)?);
        let next = next_probe(
            &request.command_for(claim),
            claim,
            &ruling,
            obstacle.as_ref(),
        );
        let unknown = ledger.track(Some(&subject), wanted_unknown(claim, &ruling, next.clone()))?;
        if let Some(error) = obstacle
            && ruling.status != ClaimStatus::Pass
        {
            ruling
                .limitations
                .insert(0, format!("It could not be run: {}.", error.message));
        }
        let mut judged = ClaimView::new(
            claim,
            ruling,
            Some(unknown),
            derived_records(ledger, claim)?,
        );
        judged.next = next;
        judged.is_accepted = request.accepts_tested && judged.ruling.tested;
        view.claims.push(judged);
    }
    if is_export {
        view.claims.sort_by_key(ClaimView::rank);
    }
    let ids: HashSet<_> = claims.iter().map(|claim| &claim.wording.claim).collect();
    let is_earlier =
        |claim: &Claim, is_current: bool| !is_current && ids.contains(&claim.wording.claim);
    view.superseded = Claims::read(ledger, Some(subject.sha256()), is_earlier)?
        .view()
        .superseded;
    let mut asked = Vec::new();
    for draft in questions {
        asked.push(
            ledger
                .tracking(&draft)?
                .map_or_else(|| ledger.track(Some(&subject), draft), Ok)?,
        );
    }
    Ok(Checked {
        target: subject.sha256(),
        judgement: view.into_judgement(),
        questions: asked,
        reused: check.reused,
    })
}

impl Check<'_> {
    /// The static facts of a function. They come from the cache only if this ledger witnessed them.
    fn facts(&mut self, rva: Rva) -> Result<Evidence> {
        let binary = &self.target.binary;
        let listing = Question::Disassemble { rva }.ask(self.ledger, binary, Arrival::Witnessed)?;
        if listing.reused {
            self.reused.push(listing.held.evidence_id);
        }
        let facts = function_facts(binary, rva, &listing.held);
        match self.ledger.record(facts.evidence_id)? {
            Some(known) if known.arrival == Arrival::Witnessed => Ok(facts),
            _ => self.ledger.witness(facts, Vec::new()),
        }
    }

    fn state(
        &mut self,
        drafts: &[Draft],
        registration: &Evidence,
        blobs: Vec<Vec<u8>>,
    ) -> Result<Vec<Claim>> {
        let subject = self.target.subject().clone();
        let stated_before = stated_claims(self.ledger, Some(subject.sha256()))?.claims;
        let latest: HashMap<_, _> = stated_before
            .iter()
            .map(|(claim, _)| (claim.identity(), claim.record.evidence_id))
            .collect();
        let (mut facts, mut batch, mut claims) =
            (BTreeMap::new(), Batch::default().blobs(blobs), Vec::new());
        for draft in drafts {
            let mut basis: Vec<_> = [registration]
                .into_iter()
                .chain(&draft.decompiled)
                .cloned()
                .collect();
            if let Place::Rva(rva) = draft.prediction.place
                && self.target.binary.architecture != Architecture::Arm
            {
                let known = facts.remove(&rva).map_or_else(|| self.facts(rva), Ok)?;
                basis.push(facts.entry(rva).or_insert(known).clone());
            }
            let claim = Claim::new(
                &subject,
                draft.wording.clone(),
                draft.prediction.clone(),
                &basis,
                &draft.function.limitations,
            )?;
            let is_latest = latest.get(&claim.identity()) == Some(&claim.record.evidence_id);
            batch = if is_latest {
                batch.asserted(claim.record.clone())
            } else {
                batch.restated(claim.record.clone())
            };
            claims.push(claim);
        }
        self.ledger.submit(batch)?;
        Ok(claims)
    }

    fn run(&self, draft: &Draft, claim: &Claim, runs: &Runs) -> Result<()> {
        let Request {
            sandbox,
            timeout,
            budget,
            progress,
            ..
        } = *self.request;
        if matches!(claim.prediction.expects, Expectation::Unfit { .. }) {
            return Ok(());
        }
        let build = |path: &PathBuf| {
            StandIn::from_file(
                sandbox,
                path,
                &draft.function.name,
                draft.stated_prototype.as_deref(),
            )
        };
        let stand_in = self.source.as_ref().map(build).transpose()?;
        if let Some(StandIn { target, rva, .. }) =
            stand_in.as_ref().filter(|_| claim.has_plain_prototype())
        {
            let claimed = &claim.prediction.prototype;
            let built = target
                .function(
                    &draft.function.name,
                    Place::Rva(*rva),
                    Some(&claimed.to_string()),
                )?
                .prototype;
            if built.passing != claimed.0.passing {
                let message = format!(
                    "the source declares it as `{}`",
                    built.spell(&draft.function.name)
                );
                return Err(Error::not_evaluable(Code::OtherConvention, message)
                    .hint("state that prototype"));
            }
        }
        let callee = Callee::new(
            sandbox,
            &self.target,
            stand_in.as_ref(),
            &draft.function,
            timeout,
        )?
        .beside(sandbox, claim.other_build(draft.other.as_ref()))?;
        let mut gathered = runs.gather(self.ledger, claim)?;
        let is_export = self.is_export;
        let observer = |done, total| {
            if !is_export {
                progress(&claim.wording.claim, done, total)
            }
        };
        if let Expectation::Cases { cases } = &claim.prediction.expects {
            return self.run_cases(&callee, cases, &gathered.expected_bytes, &observer);
        }
        let earlier = gathered
            .by_build
            .remove(&callee.build_digest())
            .unwrap_or_default();
        gathered.by_build = BTreeMap::from([(None, earlier.clone())]);
        let outwaits = earlier
            .runs
            .iter()
            .any(|run| run.timed_out_before(timeout.as_millis() as u64));
        let status = judge(claim, &gathered).status;
        // Of an export, a function that has had its turn gets more time only on request.
        let was_searched = earlier
            .findings
            .iter()
            .any(|found| matches!(found.finding, Finding::Search { .. }));
        let has_had_its_turn =
            self.is_export && (status == ClaimStatus::Pass || (was_searched && budget.is_none()));
        if (status == ClaimStatus::Fail && !outwaits) || has_had_its_turn {
            return Ok(());
        }
        let Some(plan) = claim.plan.as_ref().filter(|plan| !plan.space.is_empty()) else {
            return Ok(());
        };
        let rig = Rig::new(
            self.ledger,
            sandbox,
            &self.target,
            &callee,
            plan,
            draft.other.as_ref(),
        )?;
        Campaign::new(self.ledger, claim, &rig, &observer).run(&earlier, budget)
    }

    /// Each case runs in a process of its own, and one that disagrees runs again.
    fn run_cases(
        &self,
        callee: &Callee<'_>,
        cases: &[Case],
        expected_bytes: &[BTreeMap<usize, Vec<u8>>],
        observer: &dyn Fn(u64, u64),
    ) -> Result<()> {
        let started = std::time::Instant::now();
        let mut lacked = None;
        let together = 8 * onus_runner::cores();
        for (index, (cases_now, bytes_now)) in cases
            .chunks(together)
            .zip(expected_bytes.chunks(together))
            .enumerate()
        {
            if self
                .request
                .budget
                .is_some_and(|budget| index > 0 && started.elapsed() > budget)
            {
                break;
            }
            observer((index * together) as u64, cases.len() as u64);
            let arguments = cases_now
                .iter()
                .map(|case| to_arguments(&case.args, |content| self.ledger.content(content)))
                .collect::<Result<Vec<_>>>()?;
            let run = |((case, bytes), arguments): ((&Case, &BTreeMap<_, _>), &Vec<_>)| -> Result<Vec<Called>> {
                let first = callee.call(&case.args, arguments)?;
                let plainly_agrees = bytes.is_empty()
                    && disagreement(&case.expected, bytes, &first.observation.outcome, bytes).is_none();
                let second = (!plainly_agrees).then(|| callee.call(&case.args, arguments)).transpose()?;
                let differing = second.filter(|second| second.record.evidence_id != first.record.evidence_id);
                Ok([first].into_iter().chain(differing).collect())
            };
            let ran = cases_now
                .par_iter()
                .zip(bytes_now)
                .zip(&arguments)
                .map(run)
                .collect::<Vec<_>>();
            let mut called = Vec::new();
            for ran in ran {
                match ran {
                    // Another case may not need that import, and may show the claim to be false.
                    Err(error) if error.code == Code::MissingImport => lacked = Some(error),
                    ran => called.push(ran?),
                }
            }
            self.ledger.submit(
                called
                    .into_iter()
                    .flatten()
                    .fold(Batch::default(), |batch, called| called.add_to(batch)),
            )?;
        }
        lacked.map_or(Ok(()), Err)
    }
}
