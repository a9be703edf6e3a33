//! What a campaign and its witness need of a way to run a claim, beyond running many inputs.

use onus_core::{Error, Result};
use onus_runner::calls::Circumstances;

use super::executor::Executor;
use crate::claim::space::Input;
use crate::target::blocks::Reach;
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
