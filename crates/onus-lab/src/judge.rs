//! The lab's judge: is the defect reproduced, does the fix hold, and did nothing else move?

use std::collections::BTreeSet;

use onus_core::json::Value;
use onus_core::text::{count, first_few, join};
use onus_core::{Outcome, Verdict, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::case::Fixture;
use crate::same::same;

pub const CAVEAT: &str =
    "The models were compared on these fixtures only; agreement there is not equivalence.";

const PREVIOUS: usize = 0;
const CORRECTED: usize = 1;

words! {
    pub enum Status { Held = "held", NotEvaluable = "not-evaluable", DidNotHold = "did-not-hold", Unstable = "unstable" }
}

impl Status {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Held => Outcome::Held,
            Self::NotEvaluable | Self::Unstable => Outcome::NotEvaluable,
            Self::DidNotHold => Outcome::DidNotHold,
        }
    }
}

words! {
    pub enum Question {
        Reproduced = "defect reproduced",
        FixHolds = "fix holds",
        ControlsUnchanged = "controls unchanged",
        ImplementationsAgree = "implementations agree",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    pub name: Question,
    pub status: Status,
    pub reason: String,
}

impl Answer {
    pub fn verdict(&self) -> Verdict {
        Verdict::new(
            self.status.outcome(),
            self.status,
            format!("{}: {}", self.name, self.reason),
        )
    }
}

pub fn outcome(answers: &[Answer]) -> Outcome {
    Outcome::of_all(answers.iter().map(|answer| answer.status.outcome()))
}

/// A fixture, and what the models made of it.
pub struct Row<'a> {
    pub fixture: &'a Fixture,
    /// In the order of the models.
    pub results: Vec<Value>,
    /// The models that answered differently on a repeat.
    pub unstable: Vec<String>,
}

impl Row<'_> {
    pub fn differs(&self) -> bool {
        !same(&self.results[PREVIOUS], &self.results[CORRECTED])
    }

    pub fn is_wrong(&self, model: usize) -> bool {
        self.fixture
            .corrected
            .as_ref()
            .is_some_and(|right| !self.gives(model, right))
    }

    fn gives(&self, model: usize, stated: &Value) -> bool {
        let result = &self.results[model];
        match stated.get("returns") {
            Some(returned)
                if self.fixture.states_only_the_return && stated.get("buffers").is_none() =>
            {
                same(returned, &result["returns"])
            }
            _ => same(stated, result),
        }
    }

    /// Two models that both crash, hang or decline an input have not agreed on anything, unless that end is the stated result.
    pub fn is_unanswered(&self) -> bool {
        let result = &self.results[CORRECTED];
        let is_stated_end = self.fixture.corrected.is_some()
            && result["ended"]
                .as_str()
                .is_none_or(|end| end.starts_with("exit"));
        (result.get("ended").is_some() || result.get("invalid").is_some()) && !is_stated_end
    }

    /// The previous model was right on it, is on record as being so, or no right result is stated.
    fn is_control(&self) -> bool {
        match (&self.fixture.previous, &self.fixture.corrected) {
            (Some(previous), Some(right)) if same(previous, right) => true,
            _ => !self.is_wrong(PREVIOUS),
        }
    }

    fn states_its_result(&self) -> bool {
        self.fixture.corrected.is_some()
    }
}

/// The ids of the fixtures whose rows pass the test.
fn those<'a>(rows: &'a [Row<'_>], test: impl Fn(&Row<'_>) -> bool) -> Vec<&'a str> {
    rows.iter()
        .filter(|row| test(row))
        .map(|row| row.fixture.id.as_str())
        .collect()
}

fn named(ids: &[&str]) -> String {
    format!("{} ({})", count(ids.len(), "fixture"), first_few(ids, 4))
}

fn nothing_is_stated() -> (Status, String) {
    (
        Status::NotEvaluable,
        "no fixture states its right result".to_owned(),
    )
}

fn reproduced(rows: &[Row<'_>]) -> (Status, String) {
    let off_record = those(rows, |row| {
        row.fixture
            .previous
            .as_ref()
            .is_some_and(|recorded| !row.gives(PREVIOUS, recorded))
    });
    let wrong = those(rows, |row| row.is_wrong(PREVIOUS));
    if !off_record.is_empty() {
        (
            Status::DidNotHold,
            format!(
                "the previous model does not give what is on record for {}",
                named(&off_record)
            ),
        )
    } else if !wrong.is_empty() {
        (
            Status::Held,
            format!("the previous model is wrong on {}", named(&wrong)),
        )
    } else if rows.iter().any(Row::states_its_result) {
        (
            Status::DidNotHold,
            "the previous model is right on every fixture".to_owned(),
        )
    } else {
        nothing_is_stated()
    }
}

fn fix_holds(rows: &[Row<'_>]) -> (Status, String) {
    let stated = those(rows, |row| row.states_its_result());
    let wrong = those(rows, |row| row.is_wrong(CORRECTED));
    let unanswered = those(rows, |row| row.states_its_result() && row.is_unanswered());
    if stated.is_empty() {
        nothing_is_stated()
    } else if !wrong.is_empty() {
        (
            Status::DidNotHold,
            format!("the corrected model is wrong on {}", named(&wrong)),
        )
    } else if !unanswered.is_empty() {
        (
            Status::DidNotHold,
            format!(
                "the corrected model crashes or hangs on {}",
                named(&unanswered)
            ),
        )
    } else {
        (
            Status::Held,
            format!(
                "the corrected model is right on {}",
                count(stated.len(), "fixture")
            ),
        )
    }
}

fn controls_unchanged(rows: &[Row<'_>]) -> (Status, String) {
    let controls = those(rows, |row| row.is_control());
    let moved = those(rows, |row| row.is_control() && row.differs());
    let unanswered = those(rows, |row| row.is_control() && row.is_unanswered());
    if controls.is_empty() {
        (Status::NotEvaluable, "no fixture is a control".to_owned())
    } else if !moved.is_empty() && rows.iter().any(Row::states_its_result) {
        (
            Status::DidNotHold,
            format!("the result changed on {}", named(&moved)),
        )
    } else if !moved.is_empty() {
        (
            Status::NotEvaluable,
            format!(
                "the models differ on {}, and nothing says which is right",
                named(&moved)
            ),
        )
    } else if !unanswered.is_empty() {
        (
            Status::NotEvaluable,
            format!("neither model answered {}", named(&unanswered)),
        )
    } else {
        (
            Status::Held,
            format!("the models agree on {}", count(controls.len(), "control")),
        )
    }
}

fn implementations_agree(rows: &[Row<'_>]) -> (Status, String) {
    let differing = those(rows, |row| {
        row.results[CORRECTED + 1..]
            .iter()
            .any(|other| !same(other, &row.results[CORRECTED]))
    });
    if differing.is_empty() {
        (Status::Held, format!("on {}", count(rows.len(), "fixture")))
    } else {
        (
            Status::DidNotHold,
            format!("they differ on {}", named(&differing)),
        )
    }
}

pub fn judge(rows: &[Row<'_>]) -> Vec<Answer> {
    let mut answers = vec![
        (Question::Reproduced, reproduced(rows)),
        (Question::FixHolds, fix_holds(rows)),
        (Question::ControlsUnchanged, controls_unchanged(rows)),
    ];
    if rows.iter().any(|row| row.results.len() > CORRECTED + 1) {
        answers.push((Question::ImplementationsAgree, implementations_agree(rows)));
    }
    let unstable = those(rows, |row| !row.unstable.is_empty());
    if !unstable.is_empty() {
        let models: BTreeSet<_> = rows.iter().flat_map(|row| &row.unstable).collect();
        let reason = format!(
            "on a repeat, {} answered differently on {}",
            join(models, " and "),
            named(&unstable)
        );
        for (_, answer) in &mut answers {
            *answer = (Status::Unstable, reason.clone());
        }
    }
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
    use onus_core::json::{self, json};

    use super::*;

    /// Each row is a fixture, and what the models gave.
    fn statuses(rows: &Value) -> String {
        let given = rows.as_array().unwrap();
        let fixtures: Vec<Fixture> = given
            .iter()
            .map(|row| json::from_value(row).unwrap())
            .collect();
        let mut rows = Vec::new();
        for (fixture, row) in fixtures.iter().zip(given) {
            let unstable = json::from_value(&row["unstable"]).unwrap_or_default();
            rows.push(Row {
                fixture,
                results: row["gave"].as_array().unwrap().clone(),
                unstable,
            });
        }
        join(judge(&rows).iter().map(|answer| answer.status), " ")
    }

    #[test]
    fn each_kind_of_row_moves_the_verdict_that_it_should() {
        let (mended, control) = (
            json!({"input": 0, "corrected": 1, "gave": [0, 1]}),
            json!({"input": 1, "gave": [5, 5]}),
        );
        let (hang, exit) = (json!({"ended": "timeout"}), json!({"ended": "exit 3"}));
        for (rows, expected) in [
            (json!([mended, control]), "held held held"),
            (json!([mended]), "held held not-evaluable"),
            (json!([control]), "not-evaluable not-evaluable held"),
            (
                json!([{"input": 0, "gave": [0, 1]}]),
                "not-evaluable not-evaluable not-evaluable",
            ),
            (
                json!([mended, {"input": 0, "gave": [0, 1]}]),
                "held held did-not-hold",
            ),
            (
                json!([{"input": 0, "corrected": 1, "gave": [1, 1]}]),
                "did-not-hold held held",
            ),
            (
                json!([{"input": 0, "corrected": 1, "gave": [0, 2]}, control]),
                "held did-not-hold held",
            ),
            (
                json!([{"input": 0, "corrected": 1, "previous": 0, "gave": [0, 1]}, control]),
                "held held held",
            ),
            (
                json!([{"input": 0, "corrected": 1, "previous": 7, "gave": [0, 1]}, control]),
                "did-not-hold held held",
            ),
            (
                json!([{"input": 0, "corrected": 1, "previous": 1, "gave": [0, 1]}]),
                "did-not-hold held did-not-hold",
            ),
            (
                json!([{"input": 0, "corrected": hang, "gave": [0, hang]}, control]),
                "held did-not-hold held",
            ),
            (
                json!([{"input": 0, "corrected": exit, "gave": [0, exit]}, control]),
                "held held held",
            ),
            (
                json!([mended, {"input": 0, "gave": [exit, exit]}]),
                "held held not-evaluable",
            ),
            (
                json!([mended, {"input": 0, "gave": [{"invalid": ""}, {"invalid": ""}]}]),
                "held held not-evaluable",
            ),
            (
                json!([{"input": 0, "corrected": 1, "gave": [0, 1, 1]}]),
                "held held not-evaluable held",
            ),
            (
                json!([{"input": 0, "corrected": 1, "gave": [0, 1, 0]}]),
                "held held not-evaluable did-not-hold",
            ),
            (
                json!([mended, {"input": 0, "gave": [1, 1], "unstable": ["previous"]}]),
                "unstable unstable unstable",
            ),
        ] {
            assert_eq!(statuses(&rows), expected, "{rows}");
        }
    }
}
