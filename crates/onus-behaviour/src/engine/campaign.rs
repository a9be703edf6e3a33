//! Spends a claim's budget: chosen inputs, a sweep, a search, and shrinking what they find.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use onus_core::json::Decimal;
use onus_core::{Code, Error, Result};
use onus_ledger::{Batch, Ledger};
use onus_runner::calls::Circumstances;

use super::budget::{Budget, EMULATED_SLOWNESS, SAVE_EVERY, SHRINK_TIME, TRIAL_TIME};
use super::directed::Chooser;
use super::guided::Guide;
use super::rig::Rig;
use super::runner::Trial;
use super::search::{Given, Search, Strategy};
use super::shrink::shrink;
use super::steered::Mutator;
use super::sweep::sweep;
use super::witness::{Examined, Witness};
use crate::claim::Claim;
use crate::claim::intervals::Intervals;
use crate::claim::space::{Input, Space};
use crate::judge::TESTED_INPUTS;
use crate::probe::comparison::Finding;
use crate::probe::gather::Observations;
use crate::target::blocks::constants;

/// After this many crashes of the model or disagreements that do not repeat, recording more would show nothing new.
const MOST_OBSTACLES: usize = 3;
/// Before a sweep of buffers, inputs in any order show most faults sooner.
const OPENING_INPUTS: u64 = 1 << 18;
const BACKWARDS_INPUTS: usize = 64;
/// A sweep may run this much slower than its time allows before it is given up, since its first pace is a low estimate.
const PACE_MARGIN: f64 = 1.25;

/// Is told how many inputs of how many have been run.
pub type Observer<'a> = &'a (dyn Fn(u64, u64) + Sync);

pub struct Campaign<'a> {
    witness: Witness<'a>,
    rig: &'a Rig<'a>,
    space: &'a Space,
    observer: Observer<'a>,
    constants: Vec<i64>,
    seed: u64,
    /// Positions that need no run: swept, or known to be obstacles.
    settled: Intervals,
    obstacles: usize,
    /// The smallest confirmed counterexample so far, with its records.
    found: Option<(Input, Batch)>,
    /// How many of the directed inputs agreed, and how many random ones.
    directed: u64,
    draws: u64,
    circumstances: Option<Circumstances>,
}

/// How a sweep ended.
enum Swept {
    /// Nothing is left for it, or the campaign is over.
    Done,
    NeedsSeconds(f64),
}

/// What repeating a record gave.
pub enum Repeated {
    Saw(Finding, Circumstances, Vec<Vec<u8>>),
    /// The sides do not agree on these arguments, which the record says that they did. That is now recorded.
    Suspect(Vec<String>),
}

impl<'a> Campaign<'a> {
    pub fn new(
        ledger: &'a Ledger,
        claim: &'a Claim,
        rig: &'a Rig<'a>,
        observer: Observer<'a>,
    ) -> Self {
        Self {
            witness: Witness { ledger, claim, rig },
            rig,
            space: &rig.plan.space,
            observer,
            constants: constants(rig.callee.running.0, rig.callee.running.1),
            seed: 1,
            settled: Intervals::default(),
            obstacles: 0,
            found: None,
            directed: 0,
            draws: 0,
            circumstances: None,
        }
    }

    /// Goes on from `earlier`. A counterexample is recorded even where an error or an interrupt ends the work.
    pub fn run(mut self, earlier: &Observations, budget: Option<Duration>) -> Result<()> {
        let explored = self.explore(earlier, budget);
        self.record_found().and(explored)
    }

    /// Holds the model against the ledger's single calls, and does nothing more.
    pub fn hold_against(mut self, earlier: &Observations) -> Result<()> {
        let held = self.revisit_calls(earlier);
        self.record_found().and(held)
    }

    fn record_found(&mut self) -> Result<()> {
        if let Some((_, batch)) = self.found.take() {
            self.witness.ledger.submit(batch)?;
        }
        Ok(())
    }

    fn explore(&mut self, earlier: &Observations, budget: Option<Duration>) -> Result<()> {
        for found in &earlier.findings {
            match &found.finding {
                Finding::Sweep { completed } => self.settled.add(completed.ranges()),
                Finding::Search { seed, .. } => self.seed = self.seed.max(seed.saturating_add(1)),
                _ => {}
            }
        }
        self.revisit_calls(earlier)?;
        let mut budget = match (budget, self.rig.runner.reach()) {
            (None, Some(reach)) if self.rig.plan.is_made_up() => {
                Budget::for_blocks(reach.total, self.slowness())
            }
            _ => Budget::start(budget, self.space),
        };
        self.open(&budget)?;
        let mut swept = Swept::NeedsSeconds(f64::INFINITY);
        if budget.sweeps && self.found.is_none() {
            swept = self.sweep_until(budget.deadline, true)?;
        }
        if let Swept::NeedsSeconds(needed) = swept {
            let resumes = budget.is_worth_resuming(needed);
            self.search_at_random(&mut budget, resumes)?;
            if resumes && self.found.is_none() {
                self.sweep_until(budget.deadline, false)?;
            }
        }
        if self.found.is_some() {
            self.shrink()?;
            // Only running everything below it shows that it is the smallest.
            return self.sweep_until(budget.end_of_proof(), true).map(drop);
        }
        for why in self.rig.runner.obstacles() {
            self.witness.record(
                &Finding::Obstacle {
                    args: Vec::new(),
                    why,
                },
                self.circumstances,
            )?;
        }
        // A plain sweep watches no blocks, and a run that had little left to sweep saw only some.
        let saw_too_little = matches!(swept, Swept::Done)
            && (self.rig.plan.is_plain || !earlier.findings.is_empty());
        if !saw_too_little && let Some(reach) = self.rig.runner.reach() {
            self.witness
                .record(&Finding::Blocks(reach), self.circumstances)?;
        }
        Ok(())
    }

    /// Follows up an input at which a run over many inputs stopped.
    fn follow_up(&mut self, input: Input) -> Result<()> {
        match self.witness.examine(&input)? {
            Examined::Counterexample(batch) => {
                if self.found.as_ref().is_none_or(|(known, _)| input < *known) {
                    self.found = Some((input, batch));
                }
            }
            Examined::Obstacle(batch) => {
                self.obstacles += 1;
                if self.obstacles <= MOST_OBSTACLES {
                    self.witness.ledger.submit(batch)?;
                }
            }
        }
        Ok(())
    }

    /// Holds a plain claim's model against calls that the ledger already has, since any of them may disagree.
    fn revisit_calls(&mut self, earlier: &Observations) -> Result<()> {
        if !self.rig.plan.is_plain {
            return Ok(());
        }
        let timeout_ms = self.rig.callee.harness.timeout.as_millis() as u64;
        let unheld = earlier
            .runs
            .iter()
            .filter(|run| !earlier.has_evaluated(&run.args) || run.timed_out_before(timeout_ms));
        let inputs: std::collections::BTreeSet<_> = unheld
            .filter_map(|run| self.space.input_of(&run.args))
            .collect();
        for input in inputs {
            let (outcome, circumstances) = self.rig.runner.evaluate(&input)?;
            let args = self.space.values(&input);
            let agrees = earlier
                .runs
                .iter()
                .all(|run| run.args != args || run.outcome.same_as(&outcome));
            self.witness.record(
                &Finding::EvaluateModel { args, outcome },
                Some(circumstances),
            )?;
            if agrees {
                continue;
            }
            match self.witness.examine(&input)? {
                Examined::Counterexample(batch) if self.found.is_none() => {
                    self.found = Some((input, batch))
                }
                Examined::Counterexample(_) => {}
                // A call that was cut short, and agrees now that it has longer, shows no hidden state.
                Examined::Obstacle(_) => {
                    let args = self.space.values(&input);
                    let arguments = crate::probe::call::to_arguments(&args, |content| {
                        self.witness.ledger.content(content)
                    })?;
                    self.witness.ledger.submit(
                        self.rig
                            .callee
                            .call(&args, &arguments)?
                            .add_to(Batch::default()),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Returns how many inputs agreed.
    fn search(
        &mut self,
        strategy: Box<dyn Strategy + 'a>,
        deadline: Instant,
        enough: u64,
    ) -> Result<u64> {
        let mut search = Search::new(&*self.rig.runner, self.space, strategy, self.seed);
        // Where nothing at all agrees, more of the same would show nothing.
        while self.found.is_none() && (self.obstacles < MOST_OBSTACLES || search.agreed > 0) {
            match search.next_suspect(deadline, enough)? {
                Some(suspect) if suspect.blames_target || self.obstacles < MOST_OBSTACLES => {
                    self.follow_up(suspect.input)?
                }
                Some(_) => {}
                None => break,
            }
        }
        self.circumstances = self.circumstances.or(search.circumstances);
        Ok(search.agreed)
    }

    fn slowness(&self) -> u32 {
        if self.rig.callee.harness.emulator().is_some() {
            EMULATED_SLOWNESS
        } else {
            1
        }
    }

    fn chooser(&self) -> Chooser {
        Chooser::new(self.space.axes(), &self.constants)
    }

    fn steering(&self) -> Box<dyn Strategy + 'a> {
        if self.rig.plan.is_made_up() {
            Box::new(Guide::new(
                &self.constants,
                self.rig.callee.harness.platform,
            ))
        } else {
            Box::new(Mutator::new(
                self.space,
                &self.constants,
                self.rig.strings.clone(),
            ))
        }
    }

    /// A few inputs out of the sweep's order, since a function that counts its calls can agree with a model in one order.
    fn backwards(&self, inputs: &[Input]) -> Given<'a> {
        let inputs = inputs
            .iter()
            .rev()
            .step_by(inputs.len() / BACKWARDS_INPUTS + 1)
            .cloned()
            .collect();
        Given {
            space: self.space,
            inputs,
        }
    }

    /// The inputs that are likeliest to show a fault come first.
    fn open(&mut self, budget: &Budget) -> Result<()> {
        if self.space.has_only_numbers() {
            let inputs = self.chooser().directed();
            let backwards = self.backwards(&inputs);
            self.directed = self.search(
                Box::new(Given {
                    space: self.space,
                    inputs,
                }),
                budget.end_of_opening(),
                u64::MAX,
            )?;
            self.search(Box::new(backwards), budget.end_of_opening(), u64::MAX)?;
        } else if budget.sweeps {
            let enough = OPENING_INPUTS.min(self.space.positions().saturating_mul(2));
            self.draws += self.search(
                self.steering(),
                budget.end_of_opening().min(Instant::now() + TRIAL_TIME),
                enough,
            )?;
        }
        Ok(())
    }

    /// Blind draws where the inputs are numbers, and then a search that the blocks and comparisons steer.
    fn search_at_random(&mut self, budget: &mut Budget, resumes_sweep: bool) -> Result<()> {
        if self.found.is_some() {
            return Ok(());
        }
        let compiling = Instant::now();
        self.rig.runner.prepare_to_steer()?;
        budget.deadline += compiling.elapsed();
        let end = budget.end_of_search(resumes_sweep);
        if self.space.has_only_numbers() {
            let a_third = Instant::now() + end.saturating_duration_since(Instant::now()) / 3;
            self.draws += self.search(Box::new(self.chooser()), a_third, u64::MAX)?;
        }
        self.draws += self.search(self.steering(), end, u64::MAX)?;
        // On a busy machine, the usual time may be too short for a verdict that an idle one gives.
        if !budget.is_given
            && (1..TESTED_INPUTS).contains(&self.draws)
            && self.rig.plan.is_made_up()
        {
            self.seed += 1;
            self.draws += self.search(
                self.steering(),
                budget.end_of_grace(),
                TESTED_INPUTS - self.draws,
            )?;
        }
        let tried_in_vain = self.rig.plan.is_made_up() && !onus_runner::interrupted();
        if self.found.is_none() && (self.directed + self.draws > 0 || tried_in_vain) {
            let searched = Finding::Search {
                seed: self.seed,
                directed: self.directed,
                draws: Decimal(self.draws),
            };
            self.witness.record(&searched, self.circumstances)?;
        }
        Ok(())
    }

    /// Sweeps what is left below the smallest counterexample. With `only_if_it_fits` it gives up once the pace shows that
    /// the time will not do.
    fn sweep_until(&mut self, deadline: Instant, only_if_it_fits: bool) -> Result<Swept> {
        let trial = TRIAL_TIME.min(deadline.saturating_duration_since(Instant::now()) / 4);
        while !onus_runner::interrupted() {
            if self.obstacles >= MOST_OBSTACLES {
                return Ok(Swept::NeedsSeconds(f64::INFINITY));
            }
            let end = match &self.found {
                Some(_) if !self.space.has_only_numbers() => 0,
                Some((input, _)) => self.space.position(input).unwrap_or(u64::MAX),
                None => self.space.positions(),
            };
            let todo = self.settled.gaps_below(end);
            let left = todo.count();
            if left == 0 {
                break;
            }
            let started = Instant::now();
            let gave_up = AtomicBool::new(false);
            let needed = |agreed: u64| {
                started.elapsed().as_secs_f64() * left.saturating_sub(agreed) as f64
                    / agreed.max(1) as f64
            };
            let observer = self.observer;
            let swept = sweep(&*self.rig.runner, &todo, &|agreed| {
                observer(end - left + agreed.min(left), end);
                let time_left = deadline.saturating_duration_since(Instant::now());
                let is_too_slow = agreed > 0
                    && started.elapsed() > trial
                    && needed(agreed) > PACE_MARGIN * time_left.as_secs_f64();
                if time_left.is_zero() || (only_if_it_fits && is_too_slow) {
                    gave_up.store(true, Relaxed);
                }
                !gave_up.load(Relaxed) && (started.elapsed() < SAVE_EVERY || agreed == 0)
            })?;
            let agreed = swept.completed.count();
            let still_needed = needed(agreed);
            self.settled.add(swept.completed.ranges());
            self.circumstances = self.circumstances.or(swept.circumstances);
            if agreed > 0 {
                self.witness.record(
                    &Finding::Sweep {
                        completed: swept.completed,
                    },
                    swept.circumstances,
                )?;
            }
            if let Some(position) = swept.suspect {
                self.settled.add(std::iter::once(position..position + 1));
                let was_found = self.found.is_some();
                self.follow_up(self.space.input_at(position))?;
                if !was_found && self.found.is_some() {
                    break;
                }
            } else if gave_up.into_inner() && agreed < left {
                return Ok(Swept::NeedsSeconds(still_needed));
            }
        }
        Ok(Swept::Done)
    }

    fn shrink(&mut self) -> Result<()> {
        let Some((input, _)) = &self.found else {
            return Ok(());
        };
        let mut start = input.clone();
        for spelled_out in self.rig.runner.without_seed(input)? {
            if matches!(
                self.rig.runner.try_once(&spelled_out)?.0,
                Trial::Differ { .. }
            ) {
                start = spelled_out;
                break;
            }
        }
        let smaller = shrink(
            &*self.rig.runner,
            self.space,
            start,
            Instant::now() + SHRINK_TIME * self.slowness(),
        )?;
        if smaller != *input
            && let Examined::Counterexample(batch) = self.witness.examine(&smaller)?
        {
            self.found = Some((smaller, batch));
        }
        Ok(())
    }

    /// Makes the runs of a record again, however long they take up to `deadline`.
    pub fn repeat(mut self, recorded: &Finding, deadline: Instant) -> Result<Repeated> {
        let outside = || Error::unreadable("its inputs are outside the claim");
        let mut blobs = Vec::new();
        let mut suspects = Vec::new();
        let again = match recorded {
            Finding::Differ { input, .. } => {
                let input = self
                    .space
                    .read_bytes(&self.witness.ledger.content(input)?)
                    .ok_or_else(outside)?;
                let (finding, circumstances) = self.witness.compare_alone(&input, &mut blobs)?;
                self.circumstances = Some(circumstances);
                finding
            }
            Finding::EvaluateModel { args, .. } if self.rig.plan.is_plain => {
                let (outcome, circumstances) = self
                    .rig
                    .runner
                    .evaluate(&self.space.input_of(args).ok_or_else(outside)?)?;
                self.circumstances = Some(circumstances);
                Finding::EvaluateModel {
                    args: args.clone(),
                    outcome,
                }
            }
            // Which inputs a search draws depends on its pace, so this is one that is as long.
            Finding::Search {
                seed,
                directed,
                draws,
            } => {
                self.seed = *seed;
                let (inputs, random): (_, Box<dyn Strategy>) = if self.space.has_only_numbers() {
                    (self.chooser().directed(), Box::new(self.chooser()))
                } else {
                    (Vec::new(), self.steering())
                };
                let directed = self.search(
                    Box::new(Given {
                        space: self.space,
                        inputs,
                    }),
                    deadline,
                    *directed,
                )?;
                let agreed = self.search(random, deadline, draws.0)?;
                Finding::Search {
                    seed: *seed,
                    directed,
                    draws: Decimal(agreed),
                }
            }
            Finding::Sweep { completed } => {
                let todo: Intervals = completed
                    .ranges()
                    .map(|range| range.start..range.end.min(self.space.positions()))
                    .collect();
                let ends = todo.ranges().flat_map(|range| {
                    [
                        range.start,
                        range.start.midpoint(range.end - 1),
                        range.end - 1,
                    ]
                });
                let backwards = self.backwards(
                    &ends
                        .map(|position| self.space.input_at(position))
                        .collect::<Vec<_>>(),
                );
                let mut out_of_order = Search::new(
                    &*self.rig.runner,
                    self.space,
                    Box::new(backwards),
                    self.seed,
                );
                suspects.extend(
                    out_of_order
                        .next_suspect(deadline, u64::MAX)?
                        .map(|suspect| suspect.input),
                );
                let swept = sweep(&*self.rig.runner, &todo, &|_| true)?;
                suspects.extend(swept.suspect.map(|position| self.space.input_at(position)));
                self.circumstances = swept.circumstances;
                Finding::Sweep {
                    completed: swept.completed,
                }
            }
            _ => {
                return Err(Error::not_evaluable(
                    Code::NotReplayable,
                    "it records something that did not repeat",
                ));
            }
        };
        onus_runner::check_interrupt()?;
        let suspect = suspects.into_iter().next();
        if let Some(input) = &suspect {
            self.follow_up(input.clone())?;
        }
        if let Some(input) = suspect.or_else(|| Some(self.found.as_ref()?.0.clone())) {
            self.shrink()?;
            self.record_found()?;
            return Ok(Repeated::Suspect(self.space.show(
                &self.rig.plan.scenario,
                self.rig.callee.harness.platform,
                &input,
            )));
        }
        let circumstances = self
            .circumstances
            .ok_or_else(|| Error::not_evaluable(Code::EmptyList, "it names no inputs"))?;
        Ok(Repeated::Saw(again, circumstances, blobs))
    }
}
