//! Runs the fixtures, and judges: is the defect reproduced, does the fix hold, and did nothing else move?

use onus_core::document::Document;
use onus_core::json::{Value, json};
use onus_core::text::{clip, count, join};
use onus_core::{Code, Error, Outcome, Result, words};
use serde::{Deserialize, Serialize};

use crate::case::{Case, Fixture};
use crate::model::Models;

pub const CAVEAT: &str = "The models were compared on these fixtures only; agreement there is not equivalence.";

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

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Verdict {
    pub name: String,
    pub status: Status,
    pub reason: String,
}

/// Equal as JSON values: `1` and `1.0` are one number, `-0.0` is not `0`, and large integers keep their digits.
pub fn same(a: &Value, b: &Value) -> bool {
    let is_negative = |number: &serde_json::Number| number.as_f64().is_some_and(f64::is_sign_negative);
    match (a, b) {
        (Value::Number(x), Value::Number(y)) if is_negative(x) != is_negative(y) => false,
        (Value::Number(x), Value::Number(y)) if x.is_f64() != y.is_f64() => {
            let whole = |n: &serde_json::Number| {
                n.as_i128().or_else(|| n.as_f64().filter(|real| real.fract() == 0.0).map(|real| real as i128))
            };
            whole(x) == whole(y)
        }
        (Value::Array(x), Value::Array(y)) => x.len() == y.len() && x.iter().zip(y).all(|(a, b)| same(a, b)),
        (Value::Object(x), Value::Object(y)) => {
            x.len() == y.len() && x.iter().all(|(key, a)| y.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

pub struct Row<'a> {
    pub fixture: &'a Fixture,
    /// In the order of the models.
    pub results: Vec<Value>,
    unstable: Vec<&'a str>,
}

pub struct Judged<'a> {
    pub case: &'a Case,
    pub models: &'a Models,
    pub rows: Vec<Row<'a>>,
    pub verdicts: Vec<Verdict>,
}

pub fn run<'a>(case: &'a Case, models: &'a Models) -> Result<Judged<'a>> {
    if case.fixtures.is_empty() {
        return Err(Error::not_evaluable(
            Code::NoFixtures,
            format!("there are no fixtures for the case {}, and an empty list never passes", case.name),
        ));
    }
    let mut rows: Vec<_> =
        case.fixtures.iter().map(|fixture| Row { fixture, results: Vec::new(), unstable: Vec::new() }).collect();
    let inputs: Vec<_> = case.fixtures.iter().map(|fixture| &fixture.input).collect();
    for (index, (name, _)) in models.0.iter().enumerate() {
        // The repeat runs backwards, which also shows a model that remembers earlier inputs.
        let (first, again) =
            (models.ask(index, &inputs)?, models.ask(index, &inputs.iter().rev().copied().collect::<Vec<_>>())?);
        for ((row, result), repeat) in rows.iter_mut().zip(first).zip(again.iter().rev()) {
            if let Some(why) = result["invalid"].as_str().filter(|_| case.builtin.is_some()) {
                return Err(Error::usage(why).at(&row.fixture.id));
            }
            row.unstable.extend((!same(&result, repeat)).then_some(name.as_str()));
            row.results.push(result);
        }
    }
    Ok(Judged { case, models, verdicts: judge(&rows), rows })
}

impl Row<'_> {
    pub fn differs(&self) -> bool {
        !same(&self.results[0], &self.results[1])
    }

    fn is_wrong(&self, model: usize) -> bool {
        self.fixture.corrected.as_ref().is_some_and(|right| !self.gives(model, right))
    }

    fn gives(&self, model: usize, stated: &Value) -> bool {
        let result = &self.results[model];
        match stated.get("returns") {
            Some(returned) if self.fixture.states_only_the_return && stated.get("buffers").is_none() => {
                same(returned, &result["returns"])
            }
            _ => same(stated, result),
        }
    }

    /// Two models that both crash, hang or decline an input have not agreed on anything, unless that end is the stated result.
    fn is_unanswered(&self) -> bool {
        let result = &self.results[1];
        let is_stated_end =
            self.fixture.corrected.is_some() && result["ended"].as_str().is_none_or(|end| end.starts_with("exit"));
        (result.get("ended").is_some() || result.get("invalid").is_some()) && !is_stated_end
    }

    /// The previous model was right on it, is on record as being so, or no right result is stated.
    fn is_control(&self) -> bool {
        !self.is_wrong(0)
            || self.fixture.previous.as_ref().zip(self.fixture.corrected.as_ref()).is_some_and(|(a, b)| same(a, b))
    }

    pub fn json(&self) -> Value {
        let mut row = json!({"id": self.fixture.id, "note": self.fixture.note, "input": self.fixture.input, "previous": self.results[0], "corrected": self.results[1], "differs": self.differs()});
        self.results
            .get(2..)
            .filter(|others| !others.is_empty())
            .into_iter()
            .for_each(|others| row["also"] = json!(others));
        row
    }
}

fn judge(rows: &[Row<'_>]) -> Vec<Verdict> {
    let those = |test: &dyn Fn(&Row<'_>) -> bool| {
        rows.iter().filter(|row| test(row)).map(|row| row.fixture.id.as_str()).collect::<Vec<_>>()
    };
    let named = |ids: &[&str]| format!("{} ({})", count(ids.len(), "fixture"), onus_core::text::first_few(ids, 4));
    let verdict = |name: &str, (status, reason)| Verdict { name: name.to_owned(), status, reason };
    let (stated, controls) = (those(&|row| row.fixture.corrected.is_some()), those(&|row| row.is_control()));
    let unstated = (Status::NotEvaluable, "no fixture states its right result".to_owned());
    let off_record = those(&|row| row.fixture.previous.as_ref().is_some_and(|recorded| !row.gives(0, recorded)));
    let reproduced = match &those(&|row| row.is_wrong(0))[..] {
        _ if !off_record.is_empty() => (
            Status::DidNotHold,
            format!("the previous model does not give what is on record for {}", named(&off_record)),
        ),
        [] if stated.is_empty() => unstated.clone(),
        [] => (Status::DidNotHold, "the previous model is right on every fixture".to_owned()),
        wrong => (Status::Held, format!("the previous model is wrong on {}", named(wrong))),
    };
    let fixed = match &those(&|row| row.is_wrong(1))[..] {
        [] if stated.is_empty() => unstated,
        [] if let dead @ [_, ..] = &those(&|row| row.fixture.corrected.is_some() && row.is_unanswered())[..] => {
            (Status::DidNotHold, format!("the corrected model crashes or hangs on {}", named(dead)))
        }
        [] => (Status::Held, format!("the corrected model is right on {}", count(stated.len(), "fixture"))),
        wrong => (Status::DidNotHold, format!("the corrected model is wrong on {}", named(wrong))),
    };
    let unchanged = match &those(&|row| row.is_control() && row.differs())[..] {
        [] if controls.is_empty() => (Status::NotEvaluable, "no fixture is a control".to_owned()),
        [] if let dead @ [_, ..] = &those(&|row| row.is_control() && row.is_unanswered())[..] => {
            (Status::NotEvaluable, format!("neither model answered {}", named(dead)))
        }
        [] => (Status::Held, format!("the models agree on {}", count(controls.len(), "control"))),
        moved if stated.is_empty() => {
            (Status::NotEvaluable, format!("the models differ on {}, and nothing says which is right", named(moved)))
        }
        moved => (Status::DidNotHold, format!("the result changed on {}", named(moved))),
    };
    let mut verdicts = vec![
        verdict("defect reproduced", reproduced),
        verdict("fix holds", fixed),
        verdict("controls unchanged", unchanged),
    ];
    verdicts.extend((rows[0].results.len() > 2).then(|| {
        match &those(&|row| row.results[2..].iter().any(|other| !same(other, &row.results[1])))[..] {
            [] => verdict("implementations agree", (Status::Held, format!("on {}", count(rows.len(), "fixture")))),
            differing => {
                verdict("implementations agree", (Status::DidNotHold, format!("they differ on {}", named(differing))))
            }
        }
    }));
    if let unstable @ [_, ..] = &those(&|row| !row.unstable.is_empty())[..] {
        let models: std::collections::BTreeSet<_> = rows.iter().flat_map(|row| &row.unstable).collect();
        let reason = format!("on a repeat, {} answered differently on {}", join(models, " and "), named(unstable));
        verdicts.iter_mut().for_each(|verdict| (verdict.status, verdict.reason) = (Status::Unstable, reason.clone()));
    }
    verdicts
}

impl Judged<'_> {
    pub fn outcome(&self) -> Outcome {
        Outcome::of_all(self.verdicts.iter().map(|verdict| verdict.status.outcome()))
    }

    pub fn json(&self) -> Value {
        let case = self.case;
        json!({
            "case": case.name, "defect": case.defect, "synthetic": case.synthetic, "notice": case.notice(), "boundaries": case.boundaries, "references": case.references,
            "reviewed": case.reviewed, "verdicts": self.verdicts, "caveat": CAVEAT, "skipped": case.skipped, "vectors": self.rows.iter().map(Row::json).collect::<Vec<_>>(),
        })
    }

    pub fn document(&self) -> Document {
        let mut document = Document::default();
        document.heading(2, format!("{}: {}", self.case.name, self.case.defect));
        self.verdicts.iter().for_each(|verdict| {
            _ = document.verdict(
                verdict.status.outcome(),
                verdict.status,
                format!("{}: {}", verdict.name, verdict.reason),
                Vec::new(),
            )
        });
        let is_notable = |row: &&Row<'_>| {
            row.is_wrong(1) || row.is_unanswered() || row.results.iter().any(|result| !same(result, &row.results[1]))
        };
        let shown = |value: &Value| clip(&value.to_string(), 60);
        let line = |row: &Row<'_>| {
            let right = row
                .fixture
                .corrected
                .iter()
                .filter(|_| row.is_wrong(1))
                .map(|right| format!("right: {}", shown(right)));
            let others = self
                .models
                .0
                .iter()
                .zip(&row.results)
                .skip(2)
                .map(|((name, _), result)| format!("{name}: {}", shown(result)));
            [row.fixture.id.clone(), shown(&row.results[0]), shown(&row.results[1]), join(right.chain(others), "; ")]
        };
        if self.rows.iter().any(|row| is_notable(&row)) {
            document.table(
                ["fixture", "previous", "corrected", ""],
                self.rows.iter().filter(is_notable).take(20).map(line),
            );
        }
        if self.case.skipped > 0 {
            document.paragraph(format!("Skipped: {} of another case.", count(self.case.skipped, "fixture")));
        }
        document
            .paragraph(CAVEAT)
            .list(self.case.boundaries.iter().cloned().chain(self.case.notice().map(str::to_owned)));
        document
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_the_same_only_if_every_part_is() {
        let parse = |text: &str| onus_core::json::parse::<Value>(text.as_bytes()).unwrap();
        for (a, b) in [("1", "1.0"), ("0.5", "0.5"), ("[1, [2.0]]", "[1.0, [2]]"), (r#"{"a": 1}"#, r#"{"a": 1.0}"#)] {
            assert!(same(&parse(a), &parse(b)), "{a} {b}");
        }
        let distinct = [
            "0",
            "-0.0",
            "1",
            "2.0",
            "1.5",
            "2.5",
            "9007199254740993",
            "9007199254740992.0",
            "[1]",
            "[2]",
            "[1, 2]",
            "{}",
            r#"{"a": 1}"#,
            r#"{"a": 2}"#,
        ];
        for (a, b) in distinct.iter().flat_map(|a| distinct.iter().map(move |b| (a, b))) {
            assert_eq!(same(&parse(a), &parse(b)), a == b, "{a} {b}");
        }
    }

    /// Each row is a fixture, and what the models gave.
    fn statuses(rows: &Value) -> String {
        let given = rows.as_array().unwrap();
        let fixtures: Vec<Fixture> = given.iter().map(|row| onus_core::json::from_value(row).unwrap()).collect();
        let results = given.iter().map(|row| row["gave"].as_array().unwrap().clone());
        let rows: Vec<_> = fixtures
            .iter()
            .zip(results)
            .map(|(fixture, results)| Row { fixture, results, unstable: Vec::new() })
            .collect();
        join(judge(&rows).iter().map(|verdict| verdict.status), " ")
    }

    #[test]
    fn each_kind_of_row_moves_the_verdict_that_it_should() {
        let (mended, control) =
            (json!({"input": 0, "corrected": 1, "gave": [0, 1]}), json!({"input": 1, "gave": [5, 5]}));
        let (hang, exit) = (json!({"ended": "timeout"}), json!({"ended": "exit 3"}));
        for (rows, expected) in [
            (json!([mended, control]), "held held held"),
            (json!([mended]), "held held not-evaluable"),
            (json!([control]), "not-evaluable not-evaluable held"),
            (json!([{"input": 0, "gave": [0, 1]}]), "not-evaluable not-evaluable not-evaluable"),
            (json!([mended, {"input": 0, "gave": [0, 1]}]), "held held did-not-hold"),
            (json!([{"input": 0, "corrected": 1, "gave": [1, 1]}]), "did-not-hold held held"),
            (json!([{"input": 0, "corrected": 1, "gave": [0, 2]}, control]), "held did-not-hold held"),
            (json!([{"input": 0, "corrected": 1, "previous": 0, "gave": [0, 1]}, control]), "held held held"),
            (json!([{"input": 0, "corrected": 1, "previous": 7, "gave": [0, 1]}, control]), "did-not-hold held held"),
            (json!([{"input": 0, "corrected": 1, "previous": 1, "gave": [0, 1]}]), "did-not-hold held did-not-hold"),
            (json!([{"input": 0, "corrected": hang, "gave": [0, hang]}, control]), "held did-not-hold held"),
            (json!([{"input": 0, "corrected": exit, "gave": [0, exit]}, control]), "held held held"),
            (json!([mended, {"input": 0, "gave": [exit, exit]}]), "held held not-evaluable"),
            (json!([mended, {"input": 0, "gave": [{"invalid": ""}, {"invalid": ""}]}]), "held held not-evaluable"),
            (json!([{"input": 0, "corrected": 1, "gave": [0, 1, 1]}]), "held held not-evaluable held"),
            (json!([{"input": 0, "corrected": 1, "gave": [0, 1, 0]}]), "held held not-evaluable did-not-hold"),
        ] {
            assert_eq!(statuses(&rows), expected, "{rows}");
        }
    }
}
