//! A claim that is ready to run, in one of two ways: through C that sets each input up, or on inputs that are made up.

use onus_core::Result;
use onus_ledger::Ledger;
use onus_runner::Sandbox;

use super::driver::Driver;
use super::machine::Machine;
use super::runner::Runner;
use crate::claim::Plan;
use crate::probe::comparison::Borrowed;
use crate::target::Target;
use crate::target::callee::Callee;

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
        let mut limitations: Vec<_> = driver.limitations.iter().map(ToString::to_string).collect();
        if !driver.supplied().is_empty() {
            limitations.push(format!(
                "The claim's own C stood in for: {}.",
                onus_core::text::first_few(driver.supplied(), 24)
            ));
        }
        Ok(Self {
            callee,
            plan,
            borrowed: driver.borrowed.clone(),
            limitations,
            strings: driver.strings.clone(),
            runner: Box::new(driver),
        })
    }
}
