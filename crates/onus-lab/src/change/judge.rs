//! The lab's three questions, asked of a change's tests.

use onus_core::regex;
use onus_core::text::{count, first_few};

use super::seen::TestResult::{Broke, Failed, Passed, Skipped, Unbuilt, Unstable};
use super::seen::{Seen, Stage, TestResult, WHOLE_COMMAND};
use crate::judge::{Answer, Question, Status};

pub const CAVEAT: &str = "The revisions were compared by these tests only.";

fn named(tests: &[&String]) -> String {
    match tests {
        [only] if *only == WHOLE_COMMAND => WHOLE_COMMAND.to_owned(),
        _ => format!("{} ({})", count(tests.len(), "test"), first_few(tests, 4)),
    }
}

fn with_complaint(reason: String, stage: &Stage) -> String {
    stage
        .complaint
        .as_ref()
        .map_or(reason.clone(), |complaint| format!("{reason}; {complaint}"))
}

fn those(stage: &Stage, is_wanted: impl Fn(&str, TestResult) -> bool) -> Vec<&String> {
    stage
        .tests
        .iter()
        .filter(|(test, result)| is_wanted(test, **result))
        .map(|(test, _)| test)
        .collect()
}

/// Whether `--expect-changed` names the test: by the last words of its name, with or without its parameters and subtests.
pub fn is_named_by(test: &str, given: &str) -> bool {
    let words = |text: &str| -> Vec<String> {
        regex!(r"\w+")
            .find_iter(&text.replace(".py::", "::"))
            .map(|word| word.as_str().to_owned())
            .collect()
    };
    let wanted = words(given);
    let ends = regex!(r"\[|/| > |$")
        .find_iter(test)
        .map(|mark| &test[..mark.start()]);
    // A file or a package alone would excuse all of its tests.
    let first_own = test.find(" > ").unwrap_or(0);
    test == given
        || (!wanted.is_empty()
            && ends
                .filter(|start| start.len() > first_own)
                .any(|start| words(start).ends_with(&wanted)))
}

impl Seen {
    /// The tests that fail on the base's code and pass on the head's.
    pub fn reproducing(&self) -> Vec<&String> {
        let tests = those(&self.before, |test, result| {
            result.is_failure() && self.after.result(test) == Some(Passed)
        });
        // Beside tests with names, a bad exit alone may be a linter's, and only a crash or a hang says something of the code.
        let is_telling = |test: &&String| {
            *test != WHOLE_COMMAND
                || !self.after.names_tests()
                || (tests.len() == 1 && self.before.result(test) == Some(Broke))
        };
        tests.iter().copied().filter(is_telling).collect()
    }

    fn is_new_or_edited(&self, test: &str) -> bool {
        self.edited.contains(test)
            || (test != WHOLE_COMMAND
                && self.controls_before.result(test).is_none()
                && self.controls_after.result(test).is_none())
    }

    /// The base's tests that passed on its code, and do not on the head's. Where a test explains a bad exit, the command has no result.
    pub fn moved_controls(&self) -> Vec<&String> {
        let moved = those(&self.controls_before, |test, result| {
            result == Passed
                && self
                    .controls_after
                    .result(test)
                    .map_or(test != WHOLE_COMMAND, |now| now != Passed)
        });
        let has_named_one = moved.iter().any(|test| *test != WHOLE_COMMAND);
        moved
            .into_iter()
            .filter(|test| *test != WHOLE_COMMAND || !has_named_one)
            .collect()
    }

    /// They say nothing about the change.
    pub fn failing_anyway(&self) -> Vec<&String> {
        those(&self.controls_before, |test, result| {
            !matches!(result, Passed | Skipped)
                && self.after.result(test).is_some_and(|now| now != Passed)
                && !self.is_new_or_edited(test)
        })
    }
}

pub(super) fn has_moved_control(seen: &Seen) -> bool {
    !seen.moved_controls().is_empty()
}

fn reproduced(seen: &Seen) -> (Status, String) {
    let (before, after) = (&seen.before, &seen.after);
    let reproducing = seen.reproducing();
    let is_unstable = |test: &str, result| {
        matches!(
            (result, after.result(test)),
            (Unstable, Some(Passed | Unstable)) | (Failed | Broke, Some(Unstable))
        )
    };
    let unstable = those(before, is_unstable);
    let unbuilt = those(before, |test, result| {
        result == Unbuilt && after.result(test) != Some(Unbuilt)
    });
    let not_run = those(after, |test, result| {
        result == Passed && test != WHOLE_COMMAND && before.result(test).is_none()
    });
    let is_stopped = |test: &str, result: TestResult| {
        result.is_failure() && after.result(test).is_none_or(|now| now == Passed)
    };
    let lacks_new_file = before.complaint.as_ref().is_some_and(|complaint| {
        let is_named = |path: &String| {
            path.rsplit('/')
                .next()
                .is_some_and(|name| complaint.contains(name))
        };
        regex!(r"(?i)no such file|ENOENT|FileNotFound").is_match(complaint)
            && seen.split.code.iter().any(is_named)
    });
    if !reproducing.is_empty() && lacks_new_file {
        (Status::NotEvaluable, with_complaint("on the base's code the tests lack a file that the change adds, which shows no defect; name test data with --tests".to_owned(), before))
    } else if !reproducing.is_empty() {
        (
            Status::Held,
            format!("{} failed before, and passed after", named(&reproducing)),
        )
    } else if !unstable.is_empty() {
        (
            Status::Unstable,
            format!("on a repeat, {} gave another result", named(&unstable)),
        )
    } else if !unbuilt.is_empty() {
        (Status::NotEvaluable, with_complaint("on the base's code the tests only fail to build or to import, which shows no defect".to_owned(), before))
    } else if !not_run.is_empty()
        && (seen.split.changes_tests() || !those(before, is_stopped).is_empty())
    {
        let reason = format!(
            "{} did not run on the base's code; if a file that lists the tests counts as code, name it with --tests",
            named(&not_run)
        );
        (Status::NotEvaluable, with_complaint(reason, before))
    } else if those(before, |_, result| result.is_failure()).is_empty() {
        (
            Status::DidNotHold,
            "every test passed on the base's code already".to_owned(),
        )
    } else {
        (
            Status::DidNotHold,
            "no test fails before and passes after".to_owned(),
        )
    }
}

fn fix_holds(seen: &Seen) -> (Status, String) {
    let after = &seen.after;
    // An old test that the head's code breaks is a matter for the controls, unless only the head's tests show it.
    let is_the_changes = |test: &str| {
        seen.is_new_or_edited(test)
            || (seen.controls_after.result(test) == Some(Passed)
                && after.result(test) != Some(Passed))
    };
    let failing = those(after, |test, result| {
        matches!(result, Failed | Broke | Unbuilt) && is_the_changes(test)
    });
    let dropped = those(&seen.before, |test, result| {
        result == Failed
            && seen.is_new_or_edited(test)
            && matches!(after.result(test), None | Some(Skipped))
    });
    let unstable = those(after, |test, result| {
        result == Unstable && seen.is_new_or_edited(test)
    });
    let reproducing = seen.reproducing();
    let is_counted =
        |test: &str| seen.is_new_or_edited(test) || reproducing.iter().any(|other| *other == test);
    let passing = those(after, |test, result| {
        result == Passed
            && (is_counted(test) || (seen.split.changes_tests() && !after.names_tests()))
    });
    if !failing.is_empty() {
        (
            Status::DidNotHold,
            with_complaint(
                format!("{} failed on the head's code", named(&failing)),
                after,
            ),
        )
    } else if !dropped.is_empty() {
        (
            Status::DidNotHold,
            format!("{} failed before, and did not run after", named(&dropped)),
        )
    } else if !unstable.is_empty() {
        (
            Status::Unstable,
            format!("on a repeat, {} gave another result", named(&unstable)),
        )
    } else if passing.is_empty() {
        (
            Status::NotEvaluable,
            "the command runs no test that is new, or that failed before".to_owned(),
        )
    } else {
        (
            Status::Held,
            format!("{} passed on the head's code", named(&passing)),
        )
    }
}

fn controls_unchanged(seen: &Seen, expect_changed: &[String]) -> (Status, String) {
    let (before, after) = (&seen.controls_before, &seen.controls_after);
    let controls = those(before, |test, result| {
        result == Passed && (test != WHOLE_COMMAND || !before.names_tests())
    });
    let (expected, moved): (Vec<_>, Vec<_>) = seen
        .moved_controls()
        .into_iter()
        .partition(|test| expect_changed.iter().any(|given| is_named_by(test, given)));
    let with = |wanted: fn(Option<TestResult>) -> bool| -> Vec<_> {
        moved
            .iter()
            .copied()
            .filter(|test| wanted(after.result(test)))
            .collect()
    };
    let (broken, absent, unstable) = (
        with(|now| matches!(now, Some(Failed | Broke | Unbuilt | Skipped))),
        with(|now| now.is_none()),
        with(|now| now == Some(Unstable)),
    );
    // A test that fails now and then on the base is no control, but may not come to fail always.
    let worsened = those(before, |test, result| {
        result == Unstable && after.result(test).is_some_and(TestResult::is_failure)
    });
    let as_expected = if expected.is_empty() {
        String::new()
    } else {
        format!("; {} changed, as --expect-changed says", named(&expected))
    };
    if !broken.is_empty() {
        (
            Status::DidNotHold,
            format!(
                "{} of the base passed on its code, and not on the head's{as_expected}",
                named(&broken)
            ),
        )
    } else if !absent.is_empty() {
        // A test that was expected to fail may have ended the run.
        let status = if expected.is_empty() {
            Status::DidNotHold
        } else {
            Status::NotEvaluable
        };
        (
            status,
            with_complaint(
                format!(
                    "{} of the base passed on its code, and did not run on the head's{as_expected}",
                    named(&absent)
                ),
                after,
            ),
        )
    } else if !unstable.is_empty() || !worsened.is_empty() {
        (
            Status::Unstable,
            format!(
                "on a repeat, {} gave another result",
                named(&[unstable, worsened].concat())
            ),
        )
    } else if !seen.edited_examples.is_empty()
        && !seen
            .edited_examples
            .iter()
            .any(|test| expect_changed.iter().any(|given| is_named_by(test, given)))
    {
        let reason = format!(
            "the change edits an example of {}, so the old one did not run on the head's code; if it was wrong, name it with --expect-changed",
            named(&Vec::from_iter(&seen.edited_examples))
        );
        (Status::NotEvaluable, reason)
    } else if !seen.split.not_compared.is_empty() {
        (
            Status::NotEvaluable,
            format!(
                "the change moves the submodule {}, which every run had as it is checked out",
                first_few(&seen.split.not_compared, 4)
            ),
        )
    } else if controls.len() <= expected.len() {
        (
            Status::NotEvaluable,
            with_complaint(
                format!("no test of the base is left that passed on its code{as_expected}"),
                before,
            ),
        )
    } else if !before.names_tests() {
        (
            Status::Held,
            "with the base's tests, the command passes on both revisions".to_owned(),
        )
    } else {
        (
            Status::Held,
            format!(
                "{} of the base passed on both revisions{as_expected}",
                count(controls.len() - expected.len(), "test")
            ),
        )
    }
}

pub fn judge(seen: &Seen, expect_changed: &[String]) -> Vec<Answer> {
    let answers = [
        (Question::Reproduced, reproduced(seen)),
        (Question::FixHolds, fix_holds(seen)),
        (
            Question::ControlsUnchanged,
            controls_unchanged(seen, expect_changed),
        ),
    ];
    // Where the command works on neither revision, the cause is a missing package or a wrong command, and not the change.
    let has_run = seen
        .stages()
        .iter()
        .any(|stage| stage.names_tests() || stage.result(WHOLE_COMMAND) == Some(Passed));
    let unrun = with_complaint("the command fails on both revisions, and names no test; are the project's packages installed?".to_owned(), &seen.after);
    let answers = answers.map(|(name, answer)| {
        (
            name,
            if has_run {
                answer
            } else {
                (Status::NotEvaluable, unrun.clone())
            },
        )
    });
    answers
        .into_iter()
        .map(|(name, (status, reason))| Answer {
            name,
            status,
            reason,
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each test is four letters: its result before and after, and as one of the base's tests before and after.
    fn statuses(tests: &str, expect_changed: &str) -> String {
        let mut seen = Seen::default();
        seen.split.tests.push("test.py".to_owned());
        for (letters, number) in tests.split(' ').zip(0..) {
            let stages = [
                &mut seen.before,
                &mut seen.after,
                &mut seen.controls_before,
                &mut seen.controls_after,
            ];
            for (letter, stage) in letters.chars().zip(stages) {
                let results = [
                    ('p', Passed),
                    ('f', Failed),
                    ('s', Skipped),
                    ('b', Unbuilt),
                    ('u', Unstable),
                ];
                stage.tests.extend(
                    results
                        .iter()
                        .filter(|(known, _)| *known == letter)
                        .map(|(_, result)| (format!("t{number}"), *result)),
                );
            }
        }
        onus_core::text::join(
            judge(&seen, &[expect_changed.to_owned()])
                .iter()
                .map(|answer| answer.status),
            " ",
        )
    }

    #[test]
    fn each_kind_of_test_moves_the_verdict_that_it_should() {
        for (tests, expect_changed, expected) in [
            ("fp-- pppp", "", "held held held"),
            ("fpfp pppp", "", "held held held"),
            ("fp-- pppp ffff", "", "held held held"),
            ("fp--", "", "held held not-evaluable"),
            ("pp-- pppp", "", "did-not-hold held held"),
            ("ff-- pppp", "", "did-not-hold did-not-hold held"),
            ("fp-- ff-- pppp", "", "held did-not-hold held"),
            ("fp-- fs-- pppp", "", "held did-not-hold held"),
            ("bp-- pppp", "", "not-evaluable held held"),
            ("-p-- pppp", "", "not-evaluable held held"),
            ("up-- pppp", "", "unstable held held"),
            ("fu-- pppp", "", "unstable unstable held"),
            ("fp-- pfpf", "", "held held did-not-hold"),
            ("fp-- --pf pppp", "", "held held did-not-hold"),
            ("fp-- p-p- pppp", "", "held held did-not-hold"),
            ("fp-- psps pppp", "", "held held did-not-hold"),
            ("fp-- pupu pppp", "", "held held unstable"),
            ("fp-- ufuf pppp", "", "held held unstable"),
            ("fp-- pfpp", "", "held did-not-hold held"),
            ("fppf pppp", "", "held held did-not-hold"),
            ("fppf pppp", "t0", "held held held"),
            ("fppf ppp-", "t0", "held held not-evaluable"),
            ("fppf pfpf", "t0", "held held did-not-hold"),
        ] {
            assert_eq!(statuses(tests, expect_changed), expected, "{tests}");
        }
    }

    #[test]
    fn a_test_is_named_as_its_runner_would() {
        let test = "tests.test_a.TestB::test_c[1-2]";
        for given in [
            "test_c",
            "tests/test_a.py::TestB::test_c",
            "test_c[1-2]",
            test,
        ] {
            assert!(is_named_by(test, given), "{given}");
        }
        for given in ["test", "TestB", "test_c[1-3]", "tests/test_a.py", ""] {
            assert!(!is_named_by(test, given), "{given}");
        }
        assert!(is_named_by("x/p > TestA/sub", "TestA") && !is_named_by("x/p > TestA/sub", "x/p"));
    }
}
