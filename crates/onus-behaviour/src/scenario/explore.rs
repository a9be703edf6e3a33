//! Spends a scenario's budget: a steered search, a sweep where the inputs are few, and shrinking. It decides nothing.

use std::time::{Duration, Instant};

use fastrand::Rng;
use onus_core::json::Decimal;
use onus_core::probe::Content;
use onus_core::shrink::shrink;
use onus_core::{Code, Result};
use onus_ledger::Ledger;
use onus_runner::End;
use onus_runner::calls::Circumstances;
use rayon::prelude::*;

use super::mutate::Mutator;
use super::rig::{Rig, Side};
use super::space::{Failing, Input};
use super::transcript::{Difference, difference, result_of};
use crate::intervals::Intervals;
use crate::investigate::{
    DEFAULT_SEARCH_TIME, DEFAULT_SWEEP_TIME, MOST_ANOMALIES, Observer, SAVE_EVERY, SHRINK_TIME, TRIAL_TIME,
    WHOLE_BY_DEFAULT,
};
use crate::prediction::Claim;
use crate::runs::{Finding, Observations};
use crate::sweep::sweep;

/// Long enough to hide the start of a process, and short enough to learn often.
const LEFT_EARLY: End = End::Exit(123);
const ROUND_TIME: Duration = Duration::from_millis(60);
const FIRST_ROUND: u64 = 256;
const MOST_ROUND_WORDS: usize = 2 << 20;
/// Before a sweep, inputs in any order show a function that counts its calls, and most faults sooner.
const OPENING_INPUTS: u64 = 1 << 18;

pub struct Steering<'a> {
    rig: &'a Rig<'a>,
    mutator: Mutator<'a>,
    random: Rng,
    round: u64,
    pub agreed: u64,
    pub circumstances: Option<Circumstances>,
}

impl<'a> Steering<'a> {
    pub fn new(rig: &'a Rig<'a>, seed: u64) -> Self {
        let constants = crate::inspect::constants(rig.callee.running.0, rig.callee.running.1);
        let mutator = Mutator::new(&rig.space, &constants, rig.strings.clone(), seed);
        Self { rig, mutator, random: Rng::with_seed(seed), round: FIRST_ROUND, agreed: 0, circumstances: None }
    }

    /// Searches until an input is suspect, the deadline passes, or `enough` have agreed. Says whether it is the target that is.
    pub fn next_suspect(&mut self, deadline: Instant, enough: u64) -> Result<Option<(Input, bool)>> {
        let space = &self.rig.space;
        while Instant::now() < deadline && self.agreed < enough && !onus_runner::interrupted() {
            let (started, round) = (Instant::now(), self.round.min(enough - self.agreed));
            let run = |mut random: Rng| {
                let (mut words, mut starts) = (Vec::new(), Vec::new());
                while (starts.len() as u64) < round && words.len() < MOST_ROUND_WORDS {
                    starts.push(words.len());
                    space.encode(&self.mutator.next(&mut random), &mut words);
                }
                let listed = self.rig.list(&words, starts.len() as u64, true, &mut |_| Instant::now() < deadline)?;
                Ok((listed, words, starts))
            };
            let randoms: Vec<_> = (0..onus_runner::cores()).map(|_| self.random.fork()).collect();
            let mut suspects = Vec::new();
            for (listed, words, starts) in randoms.into_par_iter().map(run).collect::<Result<Vec<_>>>()? {
                let input_at = |start: usize| space.decode(words[start..].iter().copied());
                self.mutator.learn(listed.novel.iter().filter_map(|&start| input_at(start)), &listed.compared);
                self.agreed += listed.progress.next;
                self.circumstances = self.circumstances.or(listed.progress.circumstances);
                let start = starts.get(listed.progress.next as usize).filter(|_| listed.progress.suspect);
                suspects.extend(start.and_then(|&start| input_at(start)).map(|input| (input, listed.blames_target)));
            }
            if let Some(suspect) = suspects.into_iter().max_by_key(|(_, blames_target)| *blames_target) {
                return Ok(Some(suspect));
            }
            let pace = ROUND_TIME.div_duration_f64(started.elapsed()).clamp(0.5, 2.0);
            self.round = ((round as f64 * pace) as u64).clamp(FIRST_ROUND, 1 << 20);
        }
        Ok(None)
    }
}

pub struct Exploration<'a> {
    pub ledger: &'a Ledger,
    pub claim: &'a Claim,
    pub rig: &'a Rig<'a>,
    anomalies: usize,
    has_failed: bool,
}

impl<'a> Exploration<'a> {
    pub fn new(ledger: &'a Ledger, claim: &'a Claim, rig: &'a Rig<'a>) -> Self {
        Self { ledger, claim, rig, anomalies: 0, has_failed: false }
    }

    pub fn evidence(&self, finding: &Finding, circumstances: Circumstances) -> onus_core::evidence::Evidence {
        finding
            .record(self.claim, self.rig.callee, &self.rig.borrowed, circumstances)
            .limited_by(&self.rig.limitations)
            .sealed()
    }

    fn record(&self, finding: &Finding, blobs: Vec<Vec<u8>>, circumstances: Option<Circumstances>) -> Result<()> {
        circumstances.map_or(Ok(()), |seen| {
            self.ledger.witness(self.evidence(finding, seen), [blobs, self.rig.callee.blobs()].concat()).map(drop)
        })
    }

    /// Each side alone in a fresh process, twice. Large inputs are pushed to `blobs`.
    pub fn try_alone(&self, input: &Input, blobs: &mut Vec<Vec<u8>>) -> Result<(Finding, Circumstances)> {
        let Rig { scenario, labels, space, .. } = self.rig;
        let (args, mut seen) = (space.show(scenario, input), None);
        let obstacle = |why: String| Finding::Obstacle { args: args.clone(), why };
        for attempt in 0..2 {
            let (expected, circumstances) = match self.rig.alone(false, input)? {
                (Side::Returned(items), circumstances) => (items, circumstances),
                (Side::Ended { end, in_call: true }, seen) => {
                    return Ok((obstacle(format!("the prediction itself ended with {end}")), seen));
                }
                (Side::Ended { end: LEFT_EARLY, .. }, seen) => {
                    let why =
                        "the claim's C left before its checks; to skip inputs, narrow `over` in place of `return`";
                    return Ok((obstacle(why.to_owned()), seen));
                }
                (Side::Ended { end, .. }, seen) => {
                    return Ok((obstacle(format!("the C around the prediction ended with {end}")), seen));
                }
            };
            let (differs, was_cut_short) = match self.rig.alone(true, input)?.0 {
                Side::Ended { end: End::Exit(127), .. } if circumstances.lazily_bound => {
                    return Ok((obstacle("it needed an import that nothing defines".to_owned()), circumstances));
                }
                Side::Ended { end, in_call: false } => {
                    return Ok((obstacle(format!("the C around the call ended with {end}")), circumstances));
                }
                Side::Ended { end, .. } => (
                    Some(Difference::Is { expected: result_of(&expected, labels), observed: end.to_string() }),
                    end.was_cut_short(),
                ),
                Side::Returned(observed) => (difference(&expected, &observed, scenario.ulps, labels), false),
            };
            let finding = match differs {
                Some(Difference::Uncomparable(what)) => obstacle(format!("{what} is a pointer to memory that is not known; say in `observe` or `ensure` what matters of it")),
                Some(Difference::Is { expected, observed }) if attempt == 0 && !was_cut_short => {
                    seen = Some((expected, observed));
                    continue;
                }
                Some(Difference::Is { expected, observed }) if seen.as_ref().is_none_or(|seen| (&seen.0, &seen.1) == (&expected, &observed)) => {
                    let mut words = Vec::new();
                    space.encode(input, &mut words);
                    let input = Content::of(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(), blobs);
                    Finding::Differ { input, args: args.clone(), expected, observed }
                }
                _ => obstacle("a disagreement did not repeat in a fresh process, so the function or the prediction has hidden state".to_owned()),
            };
            return Ok((finding, circumstances));
        }
        Err(onus_core::Error::not_evaluable(Code::CannotLoad, "the input could not be tried"))
    }

    fn smaller(&self, input: Input) -> Result<Input> {
        let deadline = Instant::now() + SHRINK_TIME;
        let first_failing = |proposals: &[Failing<'_>]| {
            let mut from = 0;
            while from < proposals.len() && Instant::now() < deadline {
                let mut words = Vec::new();
                proposals[from..].iter().for_each(|proposal| self.rig.space.encode(&proposal.1, &mut words));
                let listed = self
                    .rig
                    .list(&words, (proposals.len() - from) as u64, false, &mut |_| Instant::now() < deadline)?;
                from += listed.progress.next as usize + 1;
                if listed.progress.suspect && listed.blames_target {
                    return Ok(Some(from - 1));
                }
            }
            Ok(None)
        };
        shrink(Failing(&self.rig.space, input), first_failing).map(|smallest| smallest.1)
    }

    /// Records what a suspect input turns out to be: a counterexample, shrunk, or something that blocks a pass.
    pub fn follow_up(&mut self, input: Input) -> Result<()> {
        let mut blobs = Vec::new();
        let (mut finding, circumstances) = self.try_alone(&input, &mut blobs)?;
        self.has_failed = matches!(finding, Finding::Differ { .. });
        if self.has_failed {
            let mut fewer = Vec::new();
            // An interrupt must not lose what was found.
            if let Ok((smaller @ Finding::Differ { .. }, _)) =
                self.smaller(input).and_then(|input| self.try_alone(&input, &mut fewer))
            {
                (finding, blobs) = (smaller, fewer);
            }
        }
        self.anomalies += usize::from(!self.has_failed);
        if self.has_failed || self.anomalies <= MOST_ANOMALIES {
            self.record(&finding, blobs, Some(circumstances))
        } else {
            Ok(())
        }
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn search(&mut self, steering: &mut Steering<'_>, deadline: Instant, enough: u64) -> Result<()> {
        // Where nothing at all agrees, more of the same would show nothing.
        while !self.has_failed && (self.anomalies < MOST_ANOMALIES || steering.agreed > 0) {
            match steering.next_suspect(deadline, enough)? {
                Some((_, false)) if self.anomalies >= MOST_ANOMALIES => {}
                Some((input, _)) => self.follow_up(input)?,
                None => break,
            }
        }
        Ok(())
    }

    /// Returns how it ran if it came to its end. It gives up once the pace shows that the time will not do.
    fn sweep(
        &mut self,
        mut settled: Intervals,
        total: u64,
        deadline: Instant,
        observer: Observer<'_>,
    ) -> Result<Option<Circumstances>> {
        let mut circumstances = None;
        while !self.has_failed && self.anomalies < MOST_ANOMALIES && !onus_runner::interrupted() {
            let (todo, started) = (settled.gaps_below(total), Instant::now());
            let left = todo.count();
            let is_hopeless = |agreed: u64| {
                let needed =
                    started.elapsed().as_secs_f64() * left.saturating_sub(agreed) as f64 / agreed.max(1) as f64;
                Instant::now() > deadline
                    || (started.elapsed() > TRIAL_TIME / 2
                        && needed > deadline.duration_since(Instant::now()).as_secs_f64())
            };
            if left == 0 {
                return Ok(circumstances.or(self.rig.alone(false, &self.rig.input_at(0)?).map(|(_, seen)| Some(seen))?));
            }
            let rig = self.rig;
            let swept = sweep(&|range, go_on| rig.sweep(range, go_on), &todo, &|agreed| {
                observer(total - left + agreed.min(left), total);
                !is_hopeless(agreed) && started.elapsed() < SAVE_EVERY
            })?;
            let agreed = swept.completed.count();
            settled.add(swept.completed.ranges().chain(swept.suspect.map(|position| position..position + 1)));
            circumstances = circumstances.or(swept.circumstances);
            self.record(
                &Finding::Sweep { completed: swept.completed },
                Vec::new(),
                swept.circumstances.filter(|_| agreed > 0),
            )?;
            match swept.suspect {
                Some(position) => self.follow_up(self.rig.input_at(position)?)?,
                None if agreed < left && (started.elapsed() < SAVE_EVERY || is_hopeless(agreed)) => break,
                None => {}
            }
        }
        Ok(None)
    }

    pub fn run(mut self, earlier: &Observations, budget: Option<Duration>, observer: Observer<'_>) -> Result<()> {
        let (mut seed, mut settled) = (1, Intervals::default());
        for (_, finding) in &earlier.findings {
            match finding {
                Finding::Sweep { completed } => settled.add(completed.ranges()),
                Finding::Search { seed: used, .. } => seed = seed.max(used.saturating_add(1)),
                _ => {}
            }
        }
        let most = if budget.is_some() { 1 << 44 } else { WHOLE_BY_DEFAULT };
        let whole = self.rig.space.total().and_then(|total| u64::try_from(total).ok()).filter(|total| *total <= most);
        let (started, mut steering) = (Instant::now(), Steering::new(self.rig, seed));
        let mut finished = None;
        if let Some(total) = whole {
            let allowed = budget.unwrap_or(DEFAULT_SWEEP_TIME);
            self.search(&mut steering, started + TRIAL_TIME.min(allowed / 4), OPENING_INPUTS.min(2 * total))?;
            finished = self.sweep(settled, total, started + allowed, observer)?;
        }
        if finished.is_none() {
            self.search(
                &mut steering,
                budget.map_or(Instant::now() + DEFAULT_SEARCH_TIME, |budget| started + budget),
                u64::MAX,
            )?;
            let searched = Finding::Search { seed, directed: 0, draws: Decimal(steering.agreed) };
            self.record(
                &searched,
                Vec::new(),
                steering.circumstances.filter(|_| steering.agreed > 0 && !self.has_failed),
            )?;
        }
        // A run that had nothing left to sweep saw only some of the blocks.
        let reach = self.rig.reach().filter(|_| !self.has_failed && earlier.findings.is_empty() | finished.is_none());
        reach.map_or(Ok(()), |reach| {
            self.record(&Finding::Blocks(reach), Vec::new(), finished.or(steering.circumstances))
        })
    }
}
