//! A claim that is ready to run, in one of two ways: through C that sets each input up, or on inputs that are made up.

use onus_core::{Error, Result};
use onus_ledger::Ledger;
use onus_runner::Sandbox;
use onus_runner::calls::Circumstances;

use super::driver::Driver;
use super::executor::Executor;
use super::machine::Machine;
use crate::claim::Plan;
use crate::claim::space::Input;
use crate::probe::comparison::Borrowed;
use crate::target::Target;
use crate::target::blocks::Reach;
use crate::target::callee::Callee;
use crate::values::Outcome;

/// One run of each side.
pub enum Trial {
    Differ {
        expected: String,
        observed: String,
        was_cut_short: bool,
    },
    Agree,
    Uncomparable(String),
}

pub trait Runner: Executor {
    /// `None` where the function's blocks are not known, or could not be watched.
    fn reach(&self) -> Option<Reach>;

    /// Both sides on one input, with no other input before it.
    fn try_once(&self, input: &Input) -> Result<(Trial, Circumstances)>;

    /// What the model of a plain claim gives, alone in a fresh process.
    fn evaluate(&self, _: &Input) -> Result<(Outcome, Circumstances)> {
        Err(Error::unreadable(
            "the claim has no model of the result alone",
        ))
    }

    fn prepare_to_steer(&self) -> Result<()> {
        Ok(())
    }

    /// What keeps the claim from holding, however many inputs have agreed so far.
    fn obstacles(&self) -> Vec<String> {
        Vec::new()
    }

    /// Inputs that spell out what this one leaves to a seed, the shortest first.
    fn without_seed(&self, _: &Input) -> Result<Vec<Input>> {
        Ok(Vec::new())
    }
}

pub struct Rig<'a> {
    pub callee: &'a Callee<'a>,
    pub plan: &'a Plan,
    pub runner: Box<dyn Runner + 'a>,
    pub borrowed: Vec<Borrowed>,
    pub limitations: Vec<String>,
    /// Strings of the model and of the function, for the search.
    pub strings: Vec<Vec<u8>>,
}

impl<'a> Rig<'a> {
    /// `other` is the build that the scenario names, if it names one.
    pub fn new(
        ledger: &Ledger,
        sandbox: Sandbox,
        target: &Target,
        callee: &'a Callee<'a>,
        plan: &'a Plan,
        other: Option<&'a Target>,
    ) -> Result<Self> {
        if plan.is_made_up() {
            let machine = Machine::new(ledger, sandbox, target, callee, &plan.scenario, other)?;
            return Ok(Self {
                callee,
                plan,
                limitations: machine.limitations(),
                runner: Box::new(machine),
                borrowed: Vec::new(),
                strings: Vec::new(),
            });
        }
        let usage = if callee.build_digest().is_none() {
            target.usage(callee.running.1)
        } else {
            Default::default()
        };
        let driver = Driver::new(ledger, sandbox, &usage, callee, plan, other)?;
        Ok(Self {
            callee,
            plan,
            borrowed: driver.borrowed.clone(),
            limitations: driver.limitations.iter().map(ToString::to_string).collect(),
            strings: driver.strings.clone(),
            runner: Box::new(driver),
        })
    }
}
