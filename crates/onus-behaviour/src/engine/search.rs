//! Runs the inputs that a strategy proposes, in rounds on all cores, until one is suspect.

use std::time::{Duration, Instant};

use fastrand::Rng;
use onus_core::Result;
use onus_runner::calls::Circumstances;
use rayon::prelude::*;

use super::executor::{Executor, Listed};
use crate::claim::space::{Input, Space};

/// Long enough to hide the start of a process, and short enough to learn often.
const ROUND_TIME: Duration = Duration::from_millis(60);
const FIRST_ROUND: u64 = 256;
const LARGEST_ROUND: u64 = 1 << 20;
const MOST_ROUND_WORDS: usize = 2 << 20;

/// Chooses inputs, from what the runs so far showed.
pub trait Strategy: Sync {
    /// Encodes input number `number` onto `words`. It is asked only for numbers below [`Strategy::count`].
    fn propose(&self, number: u64, random: &mut Rng, words: &mut Vec<u64>);

    fn count(&self) -> u64 {
        u64::MAX
    }

    /// Whether it wants to [`Strategy::learn`], which slows the runs down.
    fn steers(&self) -> bool {
        false
    }

    fn learn(&mut self, _novel: Vec<Input>, _listed: &Listed) {}
}

pub struct Suspect {
    pub input: Input,
    /// See [`Listed::blames_target`].
    pub blames_target: bool,
}

pub struct Search<'a> {
    executor: &'a dyn Executor,
    space: &'a Space,
    strategy: Box<dyn Strategy + 'a>,
    random: Rng,
    /// How many inputs each core gets next.
    round: u64,
    proposed: u64,
    pub agreed: u64,
    pub circumstances: Option<Circumstances>,
}

/// The inputs of one process, and how they ran.
struct Batch {
    words: Vec<u64>,
    starts: Vec<usize>,
    listed: Listed,
}

impl<'a> Search<'a> {
    pub fn new(
        executor: &'a dyn Executor,
        space: &'a Space,
        strategy: Box<dyn Strategy + 'a>,
        seed: u64,
    ) -> Self {
        let random = Rng::with_seed(seed);
        Self {
            executor,
            space,
            strategy,
            random,
            round: FIRST_ROUND,
            proposed: 0,
            agreed: 0,
            circumstances: None,
        }
    }

    fn run_batch(
        &self,
        numbers: std::ops::Range<u64>,
        mut random: Rng,
        deadline: Instant,
    ) -> Result<Batch> {
        let mut words = Vec::new();
        let mut starts = Vec::new();
        for number in numbers {
            starts.push(words.len());
            self.strategy.propose(number, &mut random, &mut words);
            if words.len() >= MOST_ROUND_WORDS {
                break;
            }
        }
        let listed = self.executor.list(
            &words,
            starts.len() as u64,
            self.strategy.steers(),
            &mut |_| Instant::now() < deadline,
        )?;
        Ok(Batch {
            words,
            starts,
            listed,
        })
    }

    /// Searches until an input is suspect, the deadline passes, `enough` have agreed, or the strategy has no more.
    pub fn next_suspect(&mut self, deadline: Instant, enough: u64) -> Result<Option<Suspect>> {
        while Instant::now() < deadline && !onus_runner::interrupted() {
            let started = Instant::now();
            let end = self.strategy.count().min(
                self.proposed
                    .saturating_add(enough.saturating_sub(self.agreed)),
            );
            let mut shares = Vec::new();
            while shares.len() < onus_runner::cores() && self.proposed < end {
                let numbers = self.proposed..end.min(self.proposed + self.round);
                self.proposed = numbers.end;
                shares.push((numbers, self.random.fork()));
            }
            if shares.is_empty() {
                break;
            }
            let batches = shares
                .into_par_iter()
                .map(|(numbers, random)| self.run_batch(numbers, random, deadline));
            let mut suspects = Vec::new();
            for Batch {
                words,
                starts,
                listed,
            } in batches.collect::<Result<Vec<_>>>()?
            {
                let input_at = |start: usize| self.space.decode(words[start..].iter().copied());
                self.strategy.learn(
                    listed
                        .novel
                        .iter()
                        .filter_map(|&start| input_at(start))
                        .collect(),
                    &listed,
                );
                self.agreed += listed.progress.next - listed.uncompared;
                self.circumstances = self.circumstances.or(listed.progress.circumstances);
                if listed.progress.suspect
                    && let Some(input) = starts
                        .get(listed.progress.next as usize)
                        .and_then(|&start| input_at(start))
                {
                    suspects.push(Suspect {
                        input,
                        blames_target: listed.blames_target,
                    });
                }
            }
            if let Some(suspect) = suspects
                .into_iter()
                .min_by_key(|suspect| !suspect.blames_target)
            {
                return Ok(Some(suspect));
            }
            let most_growth = if self.strategy.steers() { 2.0 } else { 16.0 };
            let growth = ROUND_TIME
                .div_duration_f64(started.elapsed())
                .clamp(0.5, most_growth);
            self.round = ((self.round as f64 * growth) as u64).clamp(FIRST_ROUND, LARGEST_ROUND);
        }
        Ok(None)
    }
}

/// The strategy of running given inputs, in their order.
pub struct Given<'a> {
    pub space: &'a Space,
    pub inputs: Vec<Input>,
}

impl Strategy for Given<'_> {
    fn propose(&self, number: u64, _: &mut Rng, words: &mut Vec<u64>) {
        self.space.encode(&self.inputs[number as usize], words);
    }

    fn count(&self) -> u64 {
        self.inputs.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::executor::fake::Pairs;

    fn search(executor: &Pairs, enough: u64) -> (u64, Option<Input>) {
        let inputs = (0..5000)
            .map(|position| executor.0.input_at(position))
            .collect();
        let mut search = Search::new(
            executor,
            &executor.0,
            Box::new(Given {
                space: &executor.0,
                inputs,
            }),
            1,
        );
        let suspect = search
            .next_suspect(Instant::now() + Duration::from_secs(600), enough)
            .unwrap();
        (search.agreed, suspect.map(|suspect| suspect.input))
    }

    #[test]
    fn each_input_is_run_once_and_no_more_than_asked() {
        assert_eq!(
            search(&Pairs::up_to(99, |_, _| false), u64::MAX),
            (5000, None)
        );
        assert_eq!(search(&Pairs::up_to(99, |_, _| false), 777), (777, None));
        let failing = Pairs::up_to(99, |a, b| (a, b) == (43, 21));
        assert_eq!(search(&failing, u64::MAX).1, Some(failing.0.input_at(4321)));
    }
}
