//! What the runs of a change's tests showed.

use std::collections::{BTreeMap, BTreeSet};

use onus_core::words;
use onus_runner::End;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::split::Split;

/// Stands among the tests for the exit of the command, unless a test that failed explains that.
pub const WHOLE_COMMAND: &str = "the command as a whole";

words! {
    pub enum TestResult {
        Passed = "passed",
        Skipped = "skipped",
        Failed = "failed",
        /// A file, a package or the command failed outside any test.
        Broke = "broke",
        /// It did not get as far as the code under test.
        Unbuilt = "did-not-build",
        /// A repeat gave another result.
        Unstable = "unstable",
    }
}

impl TestResult {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Broke)
    }
}

/// One revision's tests on one revision's code.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Stage {
    /// Of each run.
    pub ends: Vec<End>,
    pub tests: BTreeMap<String, TestResult>,
    /// The line of the first run's output that best says what went wrong.
    pub complaint: Option<String>,
}

impl Stage {
    pub fn result(&self, test: &str) -> Option<TestResult> {
        self.tests.get(test).copied()
    }

    pub fn names_tests(&self) -> bool {
        self.tests.iter().any(|(test, result)| {
            test != WHOLE_COMMAND && !matches!(result, TestResult::Broke | TestResult::Unbuilt)
        })
    }

    /// A test that a repeat did not get to keeps its result. What ended that run early has a result of its own.
    pub(super) fn add_repeat(&mut self, repeat: Self) {
        let is_explained_otherwise =
            self.tests.contains_key(WHOLE_COMMAND) != repeat.tests.contains_key(WHOLE_COMMAND);
        self.ends.extend(repeat.ends);
        for (test, result) in repeat.tests {
            let known = self.tests.entry(test).or_insert(result);
            if *known != result {
                *known = TestResult::Unstable;
            }
        }
        if is_explained_otherwise {
            self.tests
                .retain(|test, result| test != WHOLE_COMMAND || *result != TestResult::Passed);
            self.tests
                .entry(WHOLE_COMMAND.to_owned())
                .and_modify(|result| *result = TestResult::Unstable);
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Seen {
    pub split: Split,
    /// The head's tests, on the base's code and on the head's.
    pub before: Stage,
    pub after: Stage,
    /// The base's tests, likewise.
    pub controls_before: Stage,
    pub controls_after: Stage,
    /// The tests that both revisions have, with another text.
    pub edited: BTreeSet<String>,
    /// The base's doctests in files whose examples the change edits. They stand in the code, so they never ran on the head's.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub edited_examples: BTreeSet<String>,
}
