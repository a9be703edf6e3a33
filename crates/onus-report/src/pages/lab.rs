//! A lab's run or change.

use std::cmp::Reverse;

use onus_core::Result;
use onus_core::document::Document;
use onus_core::entry::Held;
use onus_core::text::{html, join};
use onus_flow::{JobName, Observed, Probe};
use onus_lab::change::probe::LabChange;
use onus_lab::judge::Row;
use onus_lab::page::{marked, results};
use onus_lab::probe::{LabRun, Results};

use super::{Page, Pages, heading};

impl Pages<'_> {
    /// Where the results cannot be read, the verdict says so.
    pub(super) fn lab(&self, held: &Held) -> Result<Option<Page>> {
        if let (true, Ok(change)) = (
            LabChange::made(held),
            Observed::<LabChange>::of(held.clone()),
        ) {
            let mut document = Document::default();
            if let Ok(seen) = change.observation.seen(self.ledger) {
                seen.table(&mut document, usize::MAX);
            }
            return Ok(Some(Page {
                title: change.parameters.title(),
                body: self.own_verdicts(JobName::Lab, held)? + &self.document(&document),
            }));
        }
        let (true, Ok(run)) = (LabRun::made(held), Observed::<LabRun<'_>>::of(held.clone())) else {
            return Ok(None);
        };
        let mut body = self.own_verdicts(JobName::Lab, held)?;
        if let Ok(read) = Results::read(self.ledger, &run) {
            let mut rows = read.rows();
            rows.sort_by_key(|row| Reverse((row.is_wrong(1), row.differs())));
            let fixture = |row: &Row<'_>| {
                let input = marked(&row.fixture.input, &row.fixture.input);
                format!(
                    "{}{}<details><summary>The input of {}</summary>{input}</details>",
                    heading(&row.fixture.id),
                    results(row),
                    html(&row.fixture.id)
                )
            };
            body += &self.paged("fixtures", &rows, |some| join(some.iter().map(fixture), ""));
        }
        Ok(Some(Page {
            title: format!("{}: {}", run.parameters.case, run.parameters.defect),
            body,
        }))
    }
}
