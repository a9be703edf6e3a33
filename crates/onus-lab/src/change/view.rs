//! A change's runs as JSON, and in words.

use std::collections::BTreeSet;

use onus_core::EvidenceId;
use onus_core::document::Document;
use onus_core::text::{count, first_few, shell_command};
use onus_git::Oid;
use schemars::JsonSchema;
use serde::Serialize;

use super::judge::{CAVEAT, is_named_by, judge};
use super::seen::{Seen, Stage, TestResult, WHOLE_COMMAND};
use super::split::Split;
use super::{Change, Tried};
use crate::judge::Answer;

const ROWS_SHOWN: usize = 20;
const ROWS_LISTED: usize = 500;

#[derive(Serialize, JsonSchema)]
struct TestLine {
    name: String,
    /// The head's test, on the base's code and on the head's.
    before: Option<TestResult>,
    after: Option<TestResult>,
    /// The base's test, likewise.
    control_before: Option<TestResult>,
    control_after: Option<TestResult>,
}

#[derive(Serialize, JsonSchema)]
pub struct ChangeView {
    base: Oid,
    head: Oid,
    uncommitted: Vec<String>,
    command: Vec<String>,
    pub verdicts: Vec<Answer>,
    split: Split,
    /// Up to 500 of those that did not have one result throughout, or failed.
    tests: Vec<TestLine>,
    limitations: Vec<String>,
    seconds_in_tests: f64,
    pub evidence_id: Option<EvidenceId>,
}

impl Seen {
    pub(super) fn stages(&self) -> [&Stage; 4] {
        [
            &self.before,
            &self.after,
            &self.controls_before,
            &self.controls_after,
        ]
    }

    /// Those that decide a verdict come first.
    fn notable_tests(&self) -> Vec<TestLine> {
        let is_notable = |test: &&String| {
            let results = self.stages().map(|stage| stage.result(test));
            let is_uneventful = [TestResult::Passed, TestResult::Skipped]
                .iter()
                .any(|plain| results == [Some(*plain); 4]);
            let is_explained = *test == WHOLE_COMMAND
                && results
                    .iter()
                    .flatten()
                    .all(|result| *result == TestResult::Passed);
            !is_uneventful && !is_explained
        };
        let failing = self
            .after
            .tests
            .iter()
            .filter(|(_, result)| result.is_failure())
            .map(|(test, _)| test);
        let all = self
            .stages()
            .into_iter()
            .flat_map(|stage| stage.tests.keys());
        let ordered = self
            .reproducing()
            .into_iter()
            .chain(self.moved_controls())
            .chain(failing)
            .chain(all)
            .filter(is_notable);
        let mut listed = BTreeSet::new();
        let line = |test: &String| {
            let [before, after, control_before, control_after] =
                self.stages().map(|stage| stage.result(test));
            TestLine {
                name: test.clone(),
                before,
                after,
                control_before,
                control_after,
            }
        };
        ordered
            .filter(|test| listed.insert(*test))
            .take(ROWS_LISTED)
            .map(line)
            .collect()
    }

    pub fn limitations(&self) -> Vec<String> {
        let mut limitations = vec![CAVEAT.to_owned()];
        if !self.after.names_tests() {
            limitations.push(
                "Only the command's exit code was read. That does not show which test failed or why, nor that an old test still runs. \
                 Have the command print TAP, or write JUnit XML into the project, to be judged test by test."
                    .to_owned(),
            );
        }
        let failing = self.failing_anyway();
        if !failing.is_empty() {
            limitations.push(format!(
                "These fail or are unstable without the change too, and were left out: {}.",
                first_few(failing, 6)
            ));
        }
        limitations
    }

    pub fn table(&self, document: &mut Document, most_rows: usize) {
        let shown =
            |result: Option<TestResult>| result.map_or("-".to_owned(), |result| result.to_string());
        let row = |line: TestLine| {
            [
                line.name,
                shown(line.before),
                shown(line.after),
                shown(line.control_before),
                shown(line.control_after),
            ]
        };
        let rows: Vec<_> = self
            .notable_tests()
            .into_iter()
            .take(most_rows)
            .map(row)
            .collect();
        if !rows.is_empty() {
            document.table(
                [
                    "test",
                    "before",
                    "after",
                    "base's test before",
                    "base's test after",
                ],
                rows,
            );
        }
    }
}

impl Tried {
    pub fn view(&self, change: &Change) -> ChangeView {
        ChangeView {
            base: change.base.clone(),
            head: change.head.clone(),
            uncommitted: change.uncommitted.keys().cloned().collect(),
            command: change.asked.command.clone(),
            verdicts: judge(&self.seen, &change.asked.expect_changed),
            split: self.seen.split.clone(),
            tests: self.seen.notable_tests(),
            limitations: self
                .seen
                .limitations()
                .into_iter()
                .chain(self.confinement.limitation())
                .collect(),
            seconds_in_tests: self.time_in_tests.as_secs_f64(),
            evidence_id: None,
        }
    }

    pub fn document(&self, change: &Change) -> Document {
        let (seen, view) = (&self.seen, self.view(change));
        let mut document = Document::default();
        document.verdicts(
            &view
                .verdicts
                .iter()
                .map(Answer::verdict)
                .collect::<Vec<_>>(),
        );
        seen.table(&mut document, ROWS_SHOWN);
        let uncommitted = if change.uncommitted.is_empty() {
            String::new()
        } else {
            format!(
                " and {}",
                count(change.uncommitted.len(), "uncommitted file")
            )
        };
        let modules = seen
            .split
            .test_modules
            .iter()
            .map(|path| format!("the test modules of {path}"));
        let listed = |paths: Vec<String>| {
            if paths.is_empty() {
                "none changed".to_owned()
            } else {
                first_few(paths, 12)
            }
        };
        document.fields([
            (
                "Change",
                format!(
                    "{} to {}{uncommitted}",
                    change.base.short(),
                    change.head.short()
                ),
            ),
            (
                "Tests",
                listed(seen.split.tests.iter().cloned().chain(modules).collect()),
            ),
            ("Code", listed(seen.split.code.clone())),
            (
                "Command",
                format!(
                    "{}, {} on the head",
                    shell_command(&change.asked.command),
                    count(seen.after.ends.len(), "run")
                ),
            ),
        ]);
        document.list(view.limitations);
        document
    }

    /// One for each `--expect-changed` that excused nothing.
    pub fn warnings(&self, change: &Change) -> Vec<String> {
        let moved = self.seen.moved_controls();
        let unused = change
            .asked
            .expect_changed
            .iter()
            .filter(|given| !moved.iter().any(|test| is_named_by(test, given)));
        unused
            .map(|given| {
                format!("--expect-changed `{given}` names no test of the base whose result changed")
            })
            .collect()
    }
}
