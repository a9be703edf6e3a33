//! What the gate finds wrong with a report, and how far it bore a finding out.

use onus_core::words;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

words! {
    /// Records keep these words, so none may be taken out.
    pub enum Rule {
        CheckDisabledInPoc = "check-disabled-in-poc",
        ChecklistOpen = "checklist-open",
        CommitNotEvaluable = "commit-not-evaluable",
        ContradictsCoverage = "contradicts-coverage",
        CrashNotAttributed = "crash-not-attributed",
        CrashesWhenFixed = "crashes-when-fixed",
        ExpectedTextInProof = "expected-text-in-proof",
        Failed = "failed",
        FileNotFound = "file-not-found",
        FixedNotEvaluable = "fixed-not-evaluable",
        FlaggedFactIgnored = "flagged-fact-ignored",
        GapLeftOut = "gap-left-out",
        GatesNotPassed = "gates-not-passed",
        Hedge = "hedge",
        HistoryNotRun = "history-not-run",
        LineNotFound = "line-not-found",
        Misquoted = "misquoted",
        MockInPoc = "mock-in-poc",
        NeedsConsent = "needs-consent",
        NoClaim = "no-claim",
        NoCoverageFact = "no-coverage-fact",
        NoCoverageTable = "no-coverage-table",
        NoEvidence = "no-evidence",
        NoExploitability = "no-exploitability",
        NoFailedGate = "no-failed-gate",
        NoImpact = "no-impact",
        NoOpenGate = "no-open-gate",
        NoPlace = "no-place",
        NoReason = "no-reason",
        NoReproduce = "no-reproduce",
        NoSuchGate = "no-such-gate",
        NotInProject = "not-in-project",
        NotOnDisk = "not-on-disk",
        NotReached = "not-reached",
        NotRun = "not-run",
        NotWitnessed = "not-witnessed",
        OutsideRepository = "outside-repository",
        OwnBuffer = "own-buffer",
        PlaceholderInPoc = "placeholder-in-poc",
        ProvesNothing = "proves-nothing",
        Refused = "refused",
        RepeatedField = "repeated-field",
        RepeatedGate = "repeated-gate",
        ShellSyntax = "shell-syntax",
        ShowsWhenFixed = "shows-when-fixed",
        UnansweredQuestions = "unanswered-questions",
        UnevaluatedCalledClean = "unevaluated-called-clean",
        UnknownCommit = "unknown-commit",
        UnknownEvidence = "unknown-evidence",
        Unparseable = "unparseable",
        UnreadableExpectation = "unreadable-expectation",
        UnreadableGate = "unreadable-gate",
        VagueDismissal = "vague-dismissal",
        VerdictContradictsGates = "verdict-contradicts-gates",
        WrongNumber = "wrong-number",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub line: usize,
    pub code: Rule,
    pub message: String,
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)
    }
}

#[derive(Debug, Default)]
pub struct Problems {
    pub violations: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

impl Problems {
    pub fn add(&mut self, line: usize, code: Rule, message: impl Into<String>) {
        // A repeat comes from the same line, and so is among the latest.
        const LATEST: usize = 50;
        let problem = Problem {
            line,
            code,
            message: message.into(),
        };
        if !self
            .violations
            .iter()
            .rev()
            .take(LATEST)
            .any(|known| *known == problem)
        {
            self.violations.push(problem);
        }
    }

    pub fn warn(&mut self, line: usize, code: Rule, message: impl Into<String>) {
        self.warnings.push(Problem {
            line,
            code,
            message: message.into(),
        });
    }
}

words! {
    /// How far a finding was borne out.
    pub enum Level {
        /// All that it cites is in the repository.
        Cited = "cited",
        /// Its command ran, and ended as stated or with 0.
        Ran = "ran",
        /// The run showed what the finding said it would.
        Observed = "observed",
        /// On the fixed revision it did not.
        AbsentWhenFixed = "absent-when-fixed",
        /// The run executed the cited line.
        Reached = "reached",
    }
}
