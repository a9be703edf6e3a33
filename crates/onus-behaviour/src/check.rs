//! `onus check`: states a file's claims, runs them if asked, and judges them from the ledger.

mod unknown;

use self::unknown::{next_probe, wanted_unknown};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use onus_binary::ctype::DataModel;
use onus_core::completion::{ClaimId, ClaimStatus};
use onus_core::entry::Arrival;
use onus_core::evidence::{Architecture, Evidence};
use onus_core::{Code, Digest, Error, ErrorKind, EvidenceId, Result, Rva};
use onus_flow::Judgement;
use onus_ledger::{Authorization, Batch, Ledger, Tracked};
use onus_runner::Sandbox;
use rayon::prelude::*;

use crate::claim::{Case, Claim, Expectation, Prediction, Wording};
use crate::engine::campaign::Campaign;
use crate::engine::rig::Rig;
use crate::job::{Claims, derived_records, stated_claims};
use crate::judge::{disagreement, judge};
use crate::probe::call::{Called, to_arguments};
use crate::probe::gather::Runs;
use crate::probe::inspect::{Question, function_facts};
use crate::prototype::Declaration;
use crate::read::file::{ClaimsFile, Read, Written};
use crate::single_call::hold_models_against_calls;
use crate::target::Target;
use crate::target::callee::{Callee, StandIn};
use crate::target::function::{Function, Place};
use crate::view::{BehaviourView, ClaimView};

pub struct Request<'a> {
    pub claims: &'a Path,
    pub run: bool,
    /// For each claim.
    pub budget: Option<Duration>,
    pub timeout: Duration,
    pub image_base: Option<u64>,
    pub source: Option<PathBuf>,
    pub authorization: Option<String>,
    pub sandbox: Sandbox,
    /// Is told, for a claim, how many inputs of how many have been run.
    pub progress: &'a (dyn Fn(&ClaimId, u64, u64) + Sync),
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
    reused: Vec<EvidenceId>,
}

/// A claim that has been read, and is not yet in the ledger.
struct Draft {
    place_in_file: String,
    wording: Wording,
    prediction: Prediction,
    function: Function,
    stated_prototype: Option<String>,
    other: Option<Target>,
    /// The decompiler's output that is its model.
    decompiled: Option<Evidence>,
}

pub fn check(ledger: &Ledger, request: &Request<'_>) -> Result<Checked> {
    let file = ClaimsFile::read(ledger, request.claims)?;
    let mut target = Target::open(&file.target(), file.arch)
        .map_err(|error| error.at(request.claims.display()))?;
    let source = request.source.clone().or_else(|| file.source());
    if source.is_some() {
        // It is the source that runs, built for this machine.
        target.data_model = DataModel::NATIVE;
    }
    let mut check = Check {
        ledger,
        request,
        target,
        source,
        reused: Vec::new(),
    };

    // Every mistake in the file is found before anything is written or run.
    let mut blobs = Vec::new();
    let drafts = file.claims.iter().map(|written| {
        check
            .read(&file, written, &mut blobs)
            .map_err(|error| error.at(file.place_of(written)))
    });
    let drafts = drafts.collect::<Result<Vec<_>>>()?;
    let subject = check.target.subject().clone();
    let questions: Vec<_> = file
        .questions
        .iter()
        .map(|question| question.draft(subject.sha256()))
        .collect();
    questions
        .iter()
        .try_for_each(|draft| draft.clone().open(None).revision.check())
        .map_err(|error| error.at("a question").at(request.claims.display()))?;

    let stated = Authorization {
        text: file
            .authorization
            .clone()
            .or_else(|| request.authorization.clone()),
        build_command: file.build.clone(),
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
        for ((draft, claim), obstacle) in drafts.iter().zip(&claims).zip(&mut obstacles) {
            match onus_runner::check_interrupt().and_then(|()| check.run(draft, claim, &runs)) {
                Err(error) if error.kind == ErrorKind::NotEvaluable => *obstacle = Some(error),
                other => other.map_err(|error| error.at(&draft.place_in_file))?,
            }
        }
        if !onus_runner::interrupted() {
            hold_models_against_calls(ledger, request.sandbox, &check.target, request.timeout)?;
        }
    }

    let runs = Runs::of(ledger, &check.target)?;
    let mut view = BehaviourView::default();
    for (claim, obstacle) in claims.iter().zip(obstacles) {
        let mut ruling = judge(claim, &runs.gather(ledger, claim)?);
        let next = next_probe(request.claims, claim, &ruling, obstacle.as_ref());
        let unknown = ledger.track(Some(&subject), wanted_unknown(claim, &ruling, next.clone()))?;
        if let Some(error) = obstacle
            && ruling.status != ClaimStatus::Pass
        {
            ruling
                .limitations
                .insert(0, format!("It could not be run: {}.", error.message));
        }
        view.claims.push(ClaimView {
            next,
            ..ClaimView::new(
                claim,
                ruling,
                Some(unknown),
                derived_records(ledger, claim)?,
            )
        });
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
    fn read(
        &self,
        file: &ClaimsFile,
        written: &toml::Spanned<Written>,
        blobs: &mut Vec<Vec<u8>>,
    ) -> Result<Draft> {
        let claim = written.get_ref();
        let (name, image_base) = (
            claim.function()?,
            self.request.image_base.or(file.image_base),
        );
        let place = self
            .target
            .place(&name, image_base, self.source.is_some())?;
        let Read {
            function,
            expects,
            other,
        } = file.read_claim(
            self.ledger,
            claim,
            &self.target,
            place.clone(),
            image_base,
            blobs,
        )?;
        let prediction = Prediction {
            place,
            prototype: Declaration(function.prototype.clone()),
            expects,
        };
        let wording = Wording {
            claim: claim.id.clone(),
            text: claim.text.trim().to_owned(),
            function: name,
        };
        Ok(Draft {
            place_in_file: file.place_of(written),
            wording,
            prediction,
            function,
            stated_prototype: claim.prototype.clone(),
            other,
            decompiled: claim
                .model_record()
                .map(|id| self.ledger.find_record(id).map(|held| held.record))
                .transpose()?,
        })
    }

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
        )?;
        let mut gathered = runs.gather(self.ledger, claim)?;
        let observer = |done, total| progress(&claim.wording.claim, done, total);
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
        if judge(claim, &gathered).status == ClaimStatus::Fail && !outwaits {
            return Ok(());
        }
        let Some(plan) = claim.plan.as_ref().filter(|plan| !plan.space.is_empty()) else {
            return Ok(());
        };
        let rig = Rig::new(self.ledger, sandbox, &callee, plan, draft.other.as_ref())?;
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
            let called = cases_now
                .par_iter()
                .zip(bytes_now)
                .zip(&arguments)
                .map(run)
                .collect::<Result<Vec<_>>>()?;
            self.ledger.submit(
                called
                    .into_iter()
                    .flatten()
                    .fold(Batch::default(), |batch, called| called.add_to(batch)),
            )?;
        }
        Ok(())
    }
}
