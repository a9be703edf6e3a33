//! A claim: its verdict, the C that was compared, and the function's listing.

use std::rc::Rc;

use onus_behaviour::{Behaviour, listing};
use onus_core::entry::Held;
use onus_core::text::{count, join};
use onus_core::{EvidenceId, Result};
use onus_flow::{Job, Scope};

use super::{Page, Pages, code, heading, notice};

/// Of a claim's runs, the graph starts from this many. The fields list more.
const RUNS_DRAWN: usize = 12;

impl Pages<'_> {
    pub(super) fn claim(&self, held: &Held, roots: &mut Vec<EvidenceId>) -> Result<Option<Page>> {
        let target = held.target();
        if !self.claims.borrow().contains_key(&target) {
            let records = Behaviour::read(
                self.ledger,
                Scope {
                    target,
                    with_superseded: true,
                },
            )?;
            self.claims
                .borrow_mut()
                .insert(target, Rc::new(Behaviour::judge(records, self.today).view));
        }
        let view = Rc::clone(&self.claims.borrow()[&target]);
        let Some(position) = view
            .claims
            .iter()
            .chain(&view.superseded)
            .position(|claim| claim.prediction.id == held.evidence_id)
        else {
            return Ok(None);
        };
        let (claim, mut body) = match view.claims.get(position) {
            Some(claim) => (claim, String::new()),
            None => (
                &view.superseded[position - view.claims.len()],
                notice("The claim was edited since, and the report does not count this version."),
            ),
        };
        roots.extend(claim.runs().into_iter().take(RUNS_DRAWN));
        let mut document = onus_core::document::Document::default();
        claim.describe(&mut document);
        body += &self.document(&document);
        for (what, source) in listing::sources(held) {
            body += &(heading(what)
                + &self.content(&source, |bytes| code(&String::from_utf8_lossy(bytes))));
        }
        let unreached = claim
            .ruling
            .blocks
            .as_ref()
            .map_or(&[][..], |reach| &reach.unreached);
        body += &heading(&match unreached.len() {
            0 => "Listing".to_owned(),
            blocks => format!(
                "Listing, with the {} marked that no run reached",
                count(blocks, "block")
            ),
        });
        body += &match listing::instructions(held, &claim.place, unreached) {
            Some(lines) => super::listing(
                lines
                    .into_iter()
                    .map(|line| (format!("{}  {}", line.rva, line.text), line.is_unreached)),
            ),
            None => {
                notice(
                    "The file is no longer where it was, or onus does not decode its instructions.",
                ) + &self.fields([("Never reached", join(unreached, ", "))])
            }
        };
        Ok(Some(Page {
            title: format!("Claim {}", claim.id),
            body,
        }))
    }
}
