//! A report after the gate: each finding with what was found of it.

use std::collections::BTreeSet;

use onus_core::{Digest, Outcome};

use super::citations::{Citation, Place};
use super::problem::{Level, Problem, Problems};
use super::report::{Finding, Verdict};
use super::verify::seen::Verification;
use crate::judge::{Standing, standing_of};

pub struct Judged {
    pub finding: Finding,
    pub citations: Vec<Citation>,
    pub places: Vec<Place>,
    pub problems: Problems,
    pub levels: Vec<Level>,
    pub verification: Option<Verification>,
    /// The project's files that its commands name or read, by their paths from the root.
    pub needed_files: BTreeSet<String>,
}

impl Judged {
    pub fn is_downgraded(&self) -> bool {
        !self.problems.violations.is_empty()
    }

    pub fn standing(&self) -> Standing {
        standing_of(
            self.finding.verdict,
            self.problems.violations.len(),
            self.levels.contains(&Level::Reached),
        )
    }

    /// Only a TRUE POSITIVE has a bar. Where its proof ran and none is set, the run must be known to have reached its line.
    pub fn outcome(&self, required: Option<Level>) -> Outcome {
        let bar = required.or(self.verification.as_ref().map(|_| Level::Reached));
        match bar.filter(|level| self.finding.verdict == Verdict::TruePositive && !self.has(*level))
        {
            _ if self.is_downgraded() => Outcome::DidNotHold,
            Some(Level::Reached) if self.verification.is_some() => Outcome::NotEvaluable,
            Some(_) => Outcome::DidNotHold,
            None => Outcome::Held,
        }
    }

    fn has(&self, level: Level) -> bool {
        self.levels.contains(&level)
    }
}

pub struct Gated {
    pub file: String,
    pub source: String,
    pub digest: Digest,
    pub findings: Vec<Judged>,
    pub bad_headers: Vec<Problem>,
    /// Of the report as a whole.
    pub problems: Problems,
    pub is_full_audit: bool,
    /// The level that `--require` asks of each TRUE POSITIVE.
    pub required: Option<Level>,
}

impl Gated {
    pub fn downgraded(&self) -> usize {
        self.findings
            .iter()
            .filter(|judged| judged.is_downgraded())
            .count()
            + self.bad_headers.len()
    }

    /// The gate's own exit code is euthyna's: it asks whether the report is sound, and a sound INCONCLUSIVE finding is.
    pub fn outcome(&self) -> Outcome {
        if self.downgraded() > 0 || !self.problems.violations.is_empty() {
            Outcome::DidNotHold
        } else {
            self.findings
                .iter()
                .map(|judged| judged.outcome(self.required))
                .max()
                .unwrap_or(Outcome::Held)
        }
    }
}
