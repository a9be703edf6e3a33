//! Where a finding stands, from what the gate found of it.

use onus_core::Outcome;

use crate::gate::report::Verdict;

onus_core::words! {
    pub enum Standing {
        Stands = "stands",
        /// Its author has not decided.
        Inconclusive = "inconclusive",
        /// It is said to be real, and no run is known to have reached its line.
        Unverified = "unverified",
        /// The gate downgraded it.
        Observation = "observation",
    }
}

impl Standing {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Stands => Outcome::Held,
            Self::Inconclusive | Self::Unverified => Outcome::NotEvaluable,
            Self::Observation => Outcome::DidNotHold,
        }
    }
}

pub(crate) fn standing_of(verdict: Verdict, problems: usize, has_run: bool) -> Standing {
    match verdict {
        _ if problems > 0 => Standing::Observation,
        Verdict::Inconclusive => Standing::Inconclusive,
        Verdict::TruePositive if !has_run => Standing::Unverified,
        Verdict::TruePositive | Verdict::FalsePositive => Standing::Stands,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_holds_only_when_it_is_decided_sound_and_if_real_reproduced() {
        for (verdict, problems, has_run, expected) in [
            (Verdict::TruePositive, 0, true, Outcome::Held),
            (Verdict::TruePositive, 0, false, Outcome::NotEvaluable),
            (Verdict::TruePositive, 1, true, Outcome::DidNotHold),
            (Verdict::FalsePositive, 0, false, Outcome::Held),
            (Verdict::FalsePositive, 1, false, Outcome::DidNotHold),
            (Verdict::Inconclusive, 0, true, Outcome::NotEvaluable),
        ] {
            assert_eq!(
                standing_of(verdict, problems, has_run).outcome(),
                expected,
                "{verdict} {problems} {has_run}"
            );
        }
    }
}
