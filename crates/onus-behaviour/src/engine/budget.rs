//! How long each part of a claim's work may take.

use std::time::{Duration, Instant};

use crate::claim::space::Space;

const WHOLE_BY_DEFAULT: u64 = 1 << 32;
const DEFAULT_SWEEP_TIME: Duration = Duration::from_secs(300);
const DEFAULT_SEARCH_TIME: Duration = Duration::from_secs(3);
const LEAST_SEARCH_TIME: Duration = Duration::from_millis(100);
const TIME_PER_BLOCK: Duration = Duration::from_millis(20);
/// How long a sweep runs before its pace is believed.
pub const TRIAL_TIME: Duration = Duration::from_secs(1);
/// A process takes about so many times as long to start under an emulator, and its runs are slower by as much again.
pub const EMULATED_SLOWNESS: u32 = 3;
pub const SHRINK_TIME: Duration = Duration::from_secs(3);
/// The most that a killed onus loses.
pub const SAVE_EVERY: Duration = Duration::from_secs(15);
/// A sweep that would need more budgets than this is not worth resuming.
const MOST_BUDGETS: f64 = 1000.0;

pub struct Budget {
    pub is_given: bool,
    allowed: Duration,
    pub deadline: Instant,
    /// Whether a sweep of all inputs is worth trying.
    pub sweeps: bool,
}

impl Budget {
    /// `given` is the user's `--budget`.
    pub fn start(given: Option<Duration>, space: &Space) -> Self {
        let total = space.countable_total();
        let is_small = total.is_some_and(|total| total <= WHOLE_BY_DEFAULT);
        let allowed = given.unwrap_or(if is_small {
            DEFAULT_SWEEP_TIME
        } else {
            DEFAULT_SEARCH_TIME
        });
        let sweeps = is_small || (given.is_some() && total.is_some());
        Self {
            is_given: given.is_some(),
            allowed,
            deadline: Instant::now() + allowed,
            sweeps,
        }
    }

    /// For made-up inputs. A whole library's functions get their turn, so each gets little, by its size.
    pub fn for_blocks(blocks: usize, slowness: u32) -> Self {
        let allowed = DEFAULT_SEARCH_TIME
            .min((LEAST_SEARCH_TIME + TIME_PER_BLOCK * blocks as u32) * slowness.pow(2));
        Self {
            is_given: false,
            allowed,
            deadline: Instant::now() + allowed,
            sweeps: false,
        }
    }

    pub fn end_of_grace(&self) -> Instant {
        Instant::now() + DEFAULT_SEARCH_TIME
    }

    fn within(&self, time: Duration) -> Instant {
        self.deadline.min(Instant::now() + time)
    }

    /// The end of the inputs that come before a sweep.
    pub fn end_of_opening(&self) -> Instant {
        self.within(DEFAULT_SEARCH_TIME.min(self.allowed / 2))
    }

    /// Whether a sweep that needs so many more seconds should go on, for a later run to finish.
    pub fn is_worth_resuming(&self, needed: f64) -> bool {
        self.is_given && needed < MOST_BUDGETS * self.allowed.as_secs_f64()
    }

    pub fn end_of_search(&self, resumes_sweep: bool) -> Instant {
        match (self.is_given, resumes_sweep) {
            (false, _) => self.within(DEFAULT_SEARCH_TIME),
            (true, true) => self.within(DEFAULT_SEARCH_TIME.min(self.allowed / 8)),
            (true, false) => self.deadline,
        }
    }

    /// The end of the sweep below a counterexample, which shows that it is the smallest.
    pub fn end_of_proof(&self) -> Instant {
        if self.sweeps || self.is_given {
            self.deadline
        } else {
            Instant::now() + TRIAL_TIME / 4
        }
    }
}
