//! `lab change`: the head's tests on the base's code and on the head's, judged test by test.

mod edited;
pub mod judge;
pub mod probe;
mod read;
mod runner;
mod rust_tests;
pub mod seen;
mod sides;
mod split;
mod view;

pub use read::count_results;

use std::time::{Duration, Instant};

use onus_core::{Code, Error, Result};
use onus_git::Repository;
use onus_runner::Sandbox;

use self::runner::Runner;
use self::seen::{Seen, Stage};
pub use self::sides::{Asked, Change};
use self::sides::{Side, Sides};
pub use self::view::ChangeView;

/// Without `--repeat`, the runs that decide are made again up to this often, while that has taken less than this long.
const MOST_REPEATS: u32 = 5;
const TIME_FOR_REPEATS: Duration = Duration::from_secs(20);

/// A pair of revisions: whose tests run, and on whose code.
type Pairing = (Side, Side);

const AFTER: Pairing = (Side::Head, Side::Head);
const BEFORE: Pairing = (Side::Head, Side::Base);
const CONTROLS_BEFORE: Pairing = (Side::Base, Side::Base);
const CONTROLS_AFTER: Pairing = (Side::Base, Side::Head);

/// Runs each pairing that differs from the others in some file.
struct Stages<'a> {
    runner: Runner<'a>,
    sides: &'a Sides,
    made: Vec<(Pairing, Stage)>,
}

impl Stages<'_> {
    fn same_as(&self, (tests, code): Pairing) -> Pairing {
        let split = &self.sides.split;
        (
            if split.changes_tests() {
                tests
            } else {
                Side::Head
            },
            if split.changes_code() {
                code
            } else {
                Side::Head
            },
        )
    }

    fn run(&mut self, pairings: &[Pairing]) -> Result<()> {
        let mut done = Vec::new();
        for pairing in pairings {
            let pairing = self.same_as(*pairing);
            if done.contains(&pairing) {
                continue;
            }
            done.push(pairing);
            let stage = self.runner.run(pairing)?;
            match self.made.iter_mut().find(|(made, _)| *made == pairing) {
                Some((_, earlier)) => earlier.add_repeat(stage),
                None => self.made.push((pairing, stage)),
            }
        }
        Ok(())
    }

    fn of(&self, pairing: Pairing) -> Stage {
        let made = self
            .made
            .iter()
            .find(|(made, _)| *made == self.same_as(pairing));
        made.map(|(_, stage)| stage.clone()).unwrap_or_default()
    }

    fn seen(&self) -> Seen {
        let (after, controls_before) = (self.of(AFTER), self.of(CONTROLS_BEFORE));
        Seen {
            edited: edited::among(self.sides, &after, &controls_before),
            edited_examples: edited::examples(self.sides, &controls_before),
            split: self.sides.split.clone(),
            before: self.of(BEFORE),
            controls_after: self.of(CONTROLS_AFTER),
            after,
            controls_before,
        }
    }
}

pub struct Tried {
    pub seen: Seen,
    pub confinement: onus_runner::Confinement,
    /// How long the test command ran, in all.
    pub time_in_tests: Duration,
}

pub fn try_change(repository: &Repository, change: &Change, sandbox: Sandbox) -> Result<Tried> {
    let sides = Sides::of(repository, change)?;
    if !sides.split.changes_code() && !sides.split.changes_tests() {
        let error = Error::not_evaluable(
            Code::NoChange,
            format!("no file differs from the base {}", change.base.short()),
        );
        return Err(error.hint("name the commit before the fix with --base"));
    }
    let mut stages = Stages {
        runner: Runner::new(&sides, &change.asked, sandbox)?,
        sides: &sides,
        made: Vec::new(),
    };
    stages.run(&[AFTER, BEFORE, CONTROLS_BEFORE, CONTROLS_AFTER])?;
    let mut deciding = vec![AFTER, BEFORE];
    if judge::has_moved_control(&stages.seen()) {
        deciding.extend([CONTROLS_BEFORE, CONTROLS_AFTER]);
    }
    let started = Instant::now();
    for _ in 0..change.asked.repeat.unwrap_or(MOST_REPEATS) {
        stages.run(&deciding)?;
        if change.asked.repeat.is_none() && started.elapsed() > TIME_FOR_REPEATS {
            break;
        }
    }
    Ok(Tried {
        seen: stages.seen(),
        confinement: stages.runner.confinement,
        time_in_tests: stages.runner.time_in_tests,
    })
}
