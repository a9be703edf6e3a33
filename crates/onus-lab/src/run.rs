//! Runs a case's models over its fixtures.

use onus_core::json::Value;
use onus_core::{Code, Error, Outcome, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::judge::{self, Answer, Row};
use crate::model::Models;
use crate::same::same;

pub struct Run<'a> {
    pub case: &'a Case,
    pub models: &'a Models,
    pub rows: Vec<Row<'a>>,
    pub answers: Vec<Answer>,
}

impl<'a> Run<'a> {
    pub fn of(case: &'a Case, models: &'a Models) -> Result<Self> {
        if case.fixtures.is_empty() {
            let message = format!(
                "there are no fixtures for the case {}, and an empty list never passes",
                case.name
            );
            return Err(Error::not_evaluable(Code::NoFixtures, message));
        }
        let mut rows: Vec<_> = case
            .fixtures
            .iter()
            .map(|fixture| Row {
                fixture,
                results: Vec::new(),
                unstable: Vec::new(),
            })
            .collect();
        let inputs: Vec<_> = case.fixtures.iter().map(|fixture| &fixture.input).collect();
        // The repeat runs backwards, which also shows a model that remembers earlier inputs.
        let backwards: Vec<_> = inputs.iter().rev().copied().collect();
        for (index, (name, _)) in models.0.iter().enumerate() {
            let first = models.ask(index, &inputs)?;
            let again = models.ask(index, &backwards)?;
            for ((row, result), repeat) in rows.iter_mut().zip(first).zip(again.iter().rev()) {
                if case.builtin.is_some()
                    && let Some(why) = result["invalid"].as_str()
                {
                    return Err(Error::usage(why).at(&row.fixture.id));
                }
                if !same(&result, repeat) {
                    row.unstable.push(name.clone());
                }
                row.results.push(result);
            }
        }
        Ok(Self {
            case,
            models,
            answers: judge::judge(&rows),
            rows,
        })
    }

    pub fn outcome(&self) -> Outcome {
        judge::outcome(&self.answers)
    }

    pub fn vectors(&self) -> Vec<Vector> {
        self.rows.iter().map(Vector::of).collect()
    }
}

/// A row as records and JSON have it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Vector {
    pub id: String,
    pub note: String,
    pub input: Value,
    pub previous: Value,
    pub corrected: Value,
    pub differs: bool,
    /// What the other implementations gave.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<Value>,
    /// The models that answered differently on a repeat.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unstable: Vec<String>,
}

impl Vector {
    pub fn of(row: &Row<'_>) -> Self {
        Self {
            id: row.fixture.id.clone(),
            note: row.fixture.note.clone(),
            input: row.fixture.input.clone(),
            previous: row.results[0].clone(),
            corrected: row.results[1].clone(),
            differs: row.differs(),
            also: row.results[2..].to_vec(),
            unstable: row.unstable.clone(),
        }
    }
}
