//! A run as JSON, and in words.

use onus_core::EvidenceId;
use onus_core::document::Document;
use onus_core::json::Value;
use onus_core::text::{clip, count};
use schemars::JsonSchema;
use serde::Serialize;

use crate::judge::{Answer, CAVEAT, Row};
use crate::run::{Run, Vector};
use crate::same::same;

const ROWS_SHOWN: usize = 20;

#[derive(Serialize, JsonSchema)]
pub struct RunView {
    case: String,
    defect: String,
    synthetic: bool,
    notice: Option<&'static str>,
    boundaries: Vec<String>,
    references: Vec<String>,
    reviewed: String,
    verdicts: Vec<Answer>,
    caveat: &'static str,
    skipped: usize,
    vectors: Vec<Vector>,
    pub evidence_id: Option<EvidenceId>,
}

fn is_notable(row: &Row<'_>) -> bool {
    row.is_wrong(1)
        || row.is_unanswered()
        || row
            .results
            .iter()
            .any(|result| !same(result, &row.results[1]))
}

fn shown(value: &Value) -> String {
    clip(&value.to_string(), 60)
}

impl Run<'_> {
    pub fn view(&self) -> RunView {
        let case = self.case;
        RunView {
            case: case.name.clone(),
            defect: case.defect.clone(),
            synthetic: case.synthetic,
            notice: case.notice(),
            boundaries: case.boundaries.clone(),
            references: case.references.clone(),
            reviewed: case.reviewed.clone(),
            verdicts: self.answers.clone(),
            caveat: CAVEAT,
            skipped: case.skipped,
            vectors: self.vectors(),
            evidence_id: None,
        }
    }

    fn table_row(&self, row: &Row<'_>) -> [String; 4] {
        let mut notes = Vec::new();
        if row.is_wrong(1) {
            notes.extend(
                row.fixture
                    .corrected
                    .iter()
                    .map(|right| format!("right: {}", shown(right))),
            );
        }
        for ((name, _), result) in self.models.0.iter().zip(&row.results).skip(2) {
            notes.push(format!("{name}: {}", shown(result)));
        }
        [
            row.fixture.id.clone(),
            shown(&row.results[0]),
            shown(&row.results[1]),
            notes.join("; "),
        ]
    }

    pub fn document(&self) -> Document {
        let mut document = Document::default();
        document.heading(2, format!("{}: {}", self.case.name, self.case.defect));
        document.verdicts(&self.answers.iter().map(Answer::verdict).collect::<Vec<_>>());
        let notable = self
            .rows
            .iter()
            .filter(|row| is_notable(row))
            .take(ROWS_SHOWN);
        let notable: Vec<_> = notable.map(|row| self.table_row(row)).collect();
        if !notable.is_empty() {
            document.table(["fixture", "previous", "corrected", ""], notable);
        }
        if self.case.skipped > 0 {
            document.paragraph(format!(
                "Skipped: {} of another case.",
                count(self.case.skipped, "fixture")
            ));
        }
        document.paragraph(CAVEAT);
        document.list(
            self.case
                .boundaries
                .iter()
                .cloned()
                .chain(self.case.notice().map(str::to_owned)),
        );
        document
    }
}
