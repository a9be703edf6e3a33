//! A security finding: how far it was shown, why it does not stand, and the code that it cites.

use onus_audit::cited::cited_file;
use onus_audit::gate::problem::Level;
use onus_audit::probe::finding::GateFinding;
use onus_core::Result;
use onus_core::document::Document;
use onus_core::entry::Held;
use onus_core::text::join;
use onus_flow::{JobName, Probe};

use super::{Page, Pages, code, heading, listing, notice};

const LINES_AROUND: u32 = 6;

impl Pages<'_> {
    pub(super) fn finding(&self, held: &Held) -> Result<Option<Page>> {
        let (true, Ok((_, finding))) = (GateFinding::made(held), GateFinding::read(held)) else {
            return Ok(None);
        };
        let mut body = self.own_verdicts(JobName::Audit, held)?;
        let missing = Level::ALL
            .iter()
            .filter(|level| !finding.levels.contains(level));
        body += &self.fields([
            (
                "Levels shown",
                if finding.levels.is_empty() {
                    "none".to_owned()
                } else {
                    join(&finding.levels, ", ")
                },
            ),
            ("Not shown", join(missing, ", ")),
            ("Impact, as stated", join(&finding.impact, "")),
            ("Proof", join(&finding.reproduce, "")),
        ]);
        let mut problems = Document::default();
        problems.list(finding.problems.iter().map(ToString::to_string));
        body += &self.document(&problems.under("Why it was downgraded"));
        if let Some(place) = &finding.evidence {
            body += &heading(&format!("The cited code, {}:{}", place.file, place.line));
            body += &match cited_file(held) {
                Some(text) => {
                    let near = text
                        .lines()
                        .zip(1_u32..)
                        .filter(|(_, number)| number.abs_diff(place.line) <= LINES_AROUND);
                    listing(near.map(|(line, number)| {
                        (
                            format!("{number:>5}  {}", line.replace('\t', "    ")),
                            number == place.line,
                        )
                    }))
                }
                None => notice(
                    "The file is not in the repository at that commit, or the repository is no longer where it was.",
                ),
            };
        }
        if let Some(run) = finding
            .verification
            .as_ref()
            .filter(|run| run.end.is_some())
        {
            body += &(heading(&format!("The proof ended with {}", join(run.end, "")))
                + &code(&run.output));
        }
        Ok(Some(Page {
            title: format!("BUG #{}: {}", finding.number, finding.claim),
            body,
        }))
    }
}
