//! Spends a claim's budget: search, sweep, shrink, confirm. It records what it sees and decides nothing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use onus_core::Result;
use onus_core::json::Decimal;
use onus_core::shrink::shrink;
use onus_ledger::{Batch, Ledger};
use onus_runner::Sandbox;
use onus_runner::calls::Circumstances;
use rayon::prelude::*;

use crate::call::to_arguments;
use crate::domain::{Input, Ranks};
use crate::intervals::Intervals;
use crate::model::Compiled;
use crate::prediction::Claim;
use crate::runs::{Calls, Finding, Observations, gather};
use crate::scenario::Scenario;
use crate::scenario::explore::Steering;
use crate::scenario::rig::Rig;
use crate::scenario::space::Part;
use crate::search::{Chooser, DRAWS_PER_BATCH};
use crate::sweep::sweep;
use crate::target::{Callee, Target};
use crate::values::Outcome;

pub const WHOLE_BY_DEFAULT: u64 = 1 << 32;
pub const DEFAULT_SWEEP_TIME: Duration = Duration::from_secs(300);
pub const DEFAULT_SEARCH_TIME: Duration = Duration::from_secs(3);
/// How long a sweep runs before its pace is believed.
pub const TRIAL_TIME: Duration = Duration::from_secs(1);
pub const SHRINK_TIME: Duration = Duration::from_secs(3);
/// The most that a killed onus loses.
pub const SAVE_EVERY: Duration = Duration::from_secs(15);
/// A sweep that would need more budgets than this is not worth resuming.
const MOST_BUDGETS: f64 = 1000.0;
/// After this many crashes of the model or disagreements that do not repeat, looking further is not worth the time.
pub const MOST_ANOMALIES: usize = 3;

/// Is told how many inputs of how many have been run.
pub type Observer<'a> = &'a (dyn Fn(u64, u64) + Sync);

enum Tried {
    Disagrees(Batch),
    Agrees(Batch, Circumstances),
    ModelEnds(Batch),
}

pub struct Investigation<'a> {
    ledger: &'a Ledger,
    claim: &'a Claim,
    model: &'a Compiled<'a>,
    observer: Observer<'a>,
    /// Positions that need no run: swept, or known to be anomalous.
    settled: Intervals,
    anomalies: usize,
    /// The smallest confirmed counterexample so far, with its records.
    found: Option<(Ranks, Batch)>,
}

impl<'a> Investigation<'a> {
    pub fn new(ledger: &'a Ledger, claim: &'a Claim, model: &'a Compiled<'a>, observer: Observer<'a>) -> Self {
        Self { ledger, claim, model, observer, settled: Intervals::default(), anomalies: 0, found: None }
    }

    /// Goes on from `earlier`. A counterexample is recorded even where an error or an interrupt ends the work.
    pub fn run(mut self, sandbox: Sandbox, earlier: &Observations, budget: Option<Duration>) -> Result<()> {
        let explored = self.explore(sandbox, earlier, budget);
        self.record_found().and(explored)
    }

    /// Records what one suspect input turns out to be.
    pub fn follow_up(mut self, ranks: &[u64]) -> Result<()> {
        self.confirm(ranks).and_then(|()| self.record_found())
    }

    fn record_found(self) -> Result<()> {
        self.found.map_or(Ok(()), |(_, batch)| self.ledger.submit(batch).map(drop))
    }

    fn explore(&mut self, sandbox: Sandbox, earlier: &Observations, budget: Option<Duration>) -> Result<()> {
        let domain = self.model.domain;
        let mut seed = 1;
        for (_, finding) in &earlier.findings {
            match finding {
                Finding::Sweep { completed } => self.settled.add(completed.ranges()),
                Finding::Search { seed: used, .. } => seed = seed.max(used.saturating_add(1)),
                _ => {}
            }
        }
        self.revisit(earlier)?;
        let small = domain.reach() <= WHOLE_BY_DEFAULT;
        let allowed = budget.unwrap_or(if small { DEFAULT_SWEEP_TIME } else { DEFAULT_SEARCH_TIME });
        let deadline = Instant::now() + allowed;
        let (binary, rva) = self.model.callee.running;
        let chooser = Chooser::new(domain, &crate::inspect::constants(binary, rva));
        let mut search = Search { seed, ..Search::default() };

        self.direct(&chooser, &mut search, deadline.min(Instant::now() + DEFAULT_SEARCH_TIME.min(allowed / 2)))?;
        if self.goes_on() && self.found.is_none() {
            let needed = if small || (budget.is_some() && domain.reach() < u64::MAX) {
                self.sweep_until(deadline, true)?
            } else {
                Some(f64::INFINITY)
            };
            if let Some(needed) = needed {
                let resumable = budget.is_some() && needed < MOST_BUDGETS * allowed.as_secs_f64();
                let search_time = match budget {
                    None => DEFAULT_SEARCH_TIME,
                    Some(_) if resumable => DEFAULT_SEARCH_TIME.min(allowed / 8),
                    Some(_) => allowed,
                };
                let search_end = deadline.min(Instant::now() + search_time);
                self.draw(&chooser, &mut search, search_end.min(Instant::now() + search_time / 3))?;
                self.record_search(&search)?;
                if self.found.is_none() && self.goes_on() {
                    self.steer(sandbox, seed, search_end)?;
                }
                if resumable && self.found.is_none() {
                    self.sweep_until(deadline, false)?;
                }
            }
        }
        if self.found.is_some() {
            self.shrink()?;
            // Only running everything below it shows that it is the smallest.
            self.sweep_until(if small || budget.is_some() { deadline } else { Instant::now() + TRIAL_TIME / 4 }, true)?;
        }
        Ok(())
    }

    fn goes_on(&self) -> bool {
        self.anomalies < MOST_ANOMALIES && !onus_runner::interrupted()
    }

    /// The model alone and the target alone, each in fresh processes.
    fn try_alone(&self, ranks: &[u64]) -> Result<Tried> {
        let args = self.model.domain.values(ranks);
        let (expected, circumstances) = self.model.evaluate(ranks)?;
        let evaluation = Finding::EvaluateModel { args: args.clone(), outcome: expected.clone() };
        let mut batch = Batch::default().blobs(self.model.callee.blobs()).witnessed(evaluation.record(
            self.claim,
            self.model.callee,
            &self.model.borrowed,
            circumstances,
        ));
        if matches!(expected, Outcome::Ends(_)) {
            return Ok(Tried::ModelEnds(batch));
        }
        let arguments = to_arguments(&args, |content| self.ledger.content(content))?;
        let mut last = None;
        for _ in 0..2 {
            let called = self.model.callee.call(&args, &arguments)?;
            let outcome = called.observation.outcome.clone();
            if last.replace(called.record.evidence_id) != Some(called.record.evidence_id) {
                batch = called.add_to(batch);
            }
            match outcome {
                _ if outcome.same_as(&expected) => return Ok(Tried::Agrees(batch, circumstances)),
                // It hung once among other calls and now alone; a third wait would say nothing new.
                Outcome::Ends(end) if end.was_cut_short() => break,
                _ => {}
            }
        }
        let steady = self.model.evaluate(ranks)?.0.same_as(&expected);
        Ok(if steady { Tried::Disagrees(batch) } else { Tried::Agrees(Batch::default(), circumstances) })
    }

    fn keep(&mut self, ranks: &[u64], batch: Batch) {
        if self.found.as_ref().is_none_or(|(known, _)| ranks < &known[..]) {
            self.found = Some((ranks.to_vec(), batch));
        }
    }

    /// Follows up an input at which a run over many inputs stopped.
    fn confirm(&mut self, ranks: &[u64]) -> Result<()> {
        let position = self.model.domain.position(ranks).filter(|&position| position < u64::MAX);
        let batch = match self.try_alone(ranks)? {
            Tried::Disagrees(batch) => {
                self.keep(ranks, batch);
                return Ok(());
            }
            Tried::ModelEnds(batch) => batch,
            Tried::Agrees(batch, circumstances) => {
                let finding = Finding::UnrepeatedDisagreement { args: self.model.domain.values(ranks) };
                batch.witnessed(finding.record(self.claim, self.model.callee, &self.model.borrowed, circumstances))
            }
        };
        self.anomalies += 1;
        self.settled.add(position.map(|position| position..position + 1));
        self.ledger.submit(batch).map(drop)
    }

    /// Holds the model against calls that the ledger already has, since any of them may disagree.
    fn revisit(&mut self, earlier: &Observations) -> Result<()> {
        let timeout_ms = self.model.callee.harness.timeout.as_millis() as u64;
        let mut inputs: Vec<_> = earlier
            .runs
            .iter()
            .filter(|run| !earlier.has_evaluated(&run.args) || run.timed_out_before(timeout_ms))
            .filter_map(|run| self.model.domain.ranks_of(&run.args))
            .collect();
        inputs.sort();
        inputs.dedup();
        for ranks in inputs {
            let (outcome, circumstances) = self.model.evaluate(&ranks)?;
            let args = self.model.domain.values(&ranks);
            let agrees = earlier.runs.iter().all(|run| run.args != args || run.outcome.same_as(&outcome));
            let batch = match if agrees { None } else { Some(self.try_alone(&ranks)?) } {
                Some(Tried::Disagrees(batch)) => {
                    self.keep(&ranks, batch);
                    continue;
                }
                Some(Tried::Agrees(batch, _)) => batch,
                _ => Batch::default(),
            };
            let evaluation = Finding::EvaluateModel { args, outcome }.record(
                self.claim,
                self.model.callee,
                &self.model.borrowed,
                circumstances,
            );
            self.ledger.submit(batch.blobs(self.model.callee.blobs()).witnessed(evaluation))?;
        }
        Ok(())
    }

    fn direct(&mut self, chooser: &Chooser<'_>, search: &mut Search, deadline: Instant) -> Result<()> {
        let inputs = chooser.directed();
        let mut in_time = |_| Instant::now() < deadline;
        let progress = self.model.try_inputs(&inputs.concat(), &mut in_time)?;
        (search.directed, search.circumstances) = (progress.next, progress.circumstances);
        if progress.suspect {
            return self.confirm(&inputs[progress.next as usize]);
        }
        // A function that counts its calls can agree with a model in one order only.
        let backwards: Vec<_> =
            inputs.iter().take(progress.next as usize).rev().step_by(inputs.len() / 64 + 1).cloned().collect();
        let progress = self.model.try_inputs(&backwards.concat(), &mut |_| true)?;
        if progress.suspect { self.confirm(&backwards[progress.next as usize]) } else { Ok(()) }
    }

    fn draw(&mut self, chooser: &Chooser<'_>, search: &mut Search, deadline: Instant) -> Result<()> {
        let (model, cores) = (self.model, onus_runner::cores() as u64);
        let mut next_batch = 0;
        while self.found.is_none() && self.goes_on() && Instant::now() < deadline {
            let run = |batch: u64| {
                let drawn = chooser.draw(search.seed, batch, DRAWS_PER_BATCH);
                let progress = model.try_inputs(&drawn, &mut |_| Instant::now() < deadline)?;
                Ok((
                    progress,
                    drawn.chunks(model.domain.0.len().max(1)).nth(progress.next as usize).map(<[u64]>::to_vec),
                ))
            };
            let results = (next_batch..next_batch + cores).into_par_iter().map(run).collect::<Result<Vec<_>>>()?;
            for (batch, (progress, input)) in (next_batch..).zip(results) {
                // Only an unbroken prefix is counted, so that the seed and the count are enough to repeat it.
                if search.draws == batch * DRAWS_PER_BATCH {
                    search.draws += progress.next;
                }
                search.circumstances = search.circumstances.or(progress.circumstances);
                if let Some(ranks) = input.filter(|_| progress.suspect && self.goes_on()) {
                    self.confirm(&ranks)?;
                }
            }
            next_batch += cores;
        }
        Ok(())
    }

    /// Searches on with the blocks that were reached, and the model's comparisons, as its guide.
    fn steer(&mut self, sandbox: Sandbox, seed: u64, deadline: Instant) -> Result<()> {
        let Some((model, domain)) = self.claim.model()? else { return Ok(()) };
        let scenario = Scenario::of_formula(&self.claim.prediction.prototype.0, model, &domain);
        let (started, rig) = (Instant::now(), Rig::new(self.ledger, sandbox, self.model.callee, &scenario, None)?);
        let (deadline, mut steering) = (deadline + started.elapsed(), Steering::new(&rig, seed));
        while self.found.is_none() && self.goes_on() {
            let Some((input, _)) = steering.next_suspect(deadline, u64::MAX)? else { break };
            self.confirm(
                &input.iter().map(|part| if let Part::Number(rank) = part { *rank } else { 0 }).collect::<Vec<_>>(),
            )?;
        }
        rig.reach()
            .filter(|_| self.found.is_none())
            .map_or(Ok(()), |reach| self.record(&Finding::Blocks(reach), steering.circumstances))
    }

    fn record(&self, finding: &Finding, circumstances: Option<Circumstances>) -> Result<()> {
        let callee = self.model.callee;
        circumstances.map_or(Ok(()), |circumstances| {
            self.ledger
                .witness(finding.record(self.claim, callee, &self.model.borrowed, circumstances), callee.blobs())
                .map(drop)
        })
    }

    fn record_search(&self, search: &Search) -> Result<()> {
        let finding = Finding::Search { seed: search.seed, directed: search.directed, draws: Decimal(search.draws) };
        self.record(&finding, search.circumstances.filter(|_| search.directed + search.draws > 0))
    }

    /// Sweeps what is left below the smallest counterexample. With `only_if_it_fits` it gives up once the pace shows that
    /// the time will not do. Returns the seconds still needed, if it did not finish.
    fn sweep_until(&mut self, deadline: Instant, only_if_it_fits: bool) -> Result<Option<f64>> {
        let domain = self.model.domain;
        let trial = TRIAL_TIME.min(deadline.saturating_duration_since(Instant::now()) / 4);
        while self.goes_on() {
            let end = self.found.as_ref().and_then(|(ranks, _)| domain.position(ranks)).unwrap_or(domain.reach());
            let todo = self.settled.gaps_below(end);
            let (left, started, gave_up) = (todo.count(), Instant::now(), AtomicBool::new(false));
            if left == 0 {
                break;
            }
            let needed = |agreed: u64| {
                started.elapsed().as_secs_f64() * left.saturating_sub(agreed) as f64 / agreed.max(1) as f64
            };
            let observer = self.observer;
            let model = self.model;
            let swept = sweep(&|range, go_on| model.sweep(range, go_on), &todo, &|agreed| {
                observer(end - left + agreed.min(left), end);
                let time_left = deadline.saturating_duration_since(Instant::now());
                let hopeless = only_if_it_fits
                    && agreed > 0
                    && started.elapsed() > trial
                    && needed(agreed) > 1.25 * time_left.as_secs_f64();
                if hopeless || time_left.is_zero() {
                    gave_up.store(true, Relaxed);
                }
                !gave_up.load(Relaxed) && (started.elapsed() < SAVE_EVERY || agreed == 0)
            })?;
            let (agreed, still_needed) = (swept.completed.count(), needed(swept.completed.count()));
            self.settled.add(swept.completed.ranges());
            self.record(&Finding::Sweep { completed: swept.completed }, swept.circumstances.filter(|_| agreed > 0))?;
            match swept.suspect {
                Some(position) => self.confirm(&domain.ranks_at(position))?,
                None if gave_up.into_inner() && agreed < left => return Ok(Some(still_needed)),
                None => {}
            }
        }
        Ok(None)
    }

    fn shrink(&mut self) -> Result<()> {
        let Some((ranks, _)) = &self.found else { return Ok(()) };
        let (start, deadline) =
            (Input { domain: self.model.domain, ranks: ranks.clone() }, Instant::now() + SHRINK_TIME);
        shrink(start, |proposals| {
            let mut from = 0;
            while Instant::now() < deadline {
                let ranks: Vec<u64> = proposals[from..].iter().flat_map(|input| input.ranks.iter().copied()).collect();
                let progress = self.model.try_inputs(&ranks, &mut |_| Instant::now() < deadline)?;
                let index = from + progress.next as usize;
                if !progress.suspect {
                    break;
                }
                if let Tried::Disagrees(batch) = self.try_alone(&proposals[index].ranks)? {
                    self.keep(&proposals[index].ranks, batch);
                    return Ok(Some(index));
                }
                from = index + 1;
            }
            Ok(None)
        })
        .map(drop)
    }
}

/// Holds each swept model against single calls that came later, since a call in a fresh process may disagree.
pub fn hold_models_against_calls(ledger: &Ledger, sandbox: Sandbox, target: &Target, timeout: Duration) -> Result<()> {
    let claims = crate::report::stated_claims(ledger, Some(target.subject().sha256()))?;
    if claims.is_empty() {
        return Ok(());
    }
    let calls = Calls::of(ledger, target)?;
    for claim in &claims {
        let Some((model, domain)) = claim.model()? else { continue };
        let seen = gather(ledger, &calls, claim)?.by_build.remove(&None).unwrap_or_default();
        let swept = seen.findings.iter().any(|(_, finding)| matches!(finding, Finding::Sweep { .. }));
        if !swept || seen.runs.iter().all(|run| domain.ranks_of(&run.args).is_none() || seen.has_evaluated(&run.args)) {
            continue;
        }
        let prototype = claim.prediction.prototype.to_string();
        let function = target.function(&claim.wording.function, claim.prediction.place.clone(), Some(&prototype))?;
        let callee = Callee::new(sandbox, target, None, &function, timeout)?;
        // Without a compiler the call stays unheld, and the judge says so.
        let Ok(compiled) = Compiled::new(ledger, sandbox, &callee, model, &domain) else { continue };
        let mut investigation = Investigation::new(ledger, claim, &compiled, &|_, _| {});
        investigation.revisit(&seen).and_then(|()| investigation.record_found())?;
    }
    Ok(())
}

#[derive(Default)]
struct Search {
    seed: u64,
    directed: u64,
    draws: u64,
    circumstances: Option<Circumstances>,
}
