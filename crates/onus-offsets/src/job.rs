//! The offsets' part of the report: each entry of each current build.

use jiff::civil::Date;
use onus_core::{EvidenceId, Outcome, Result, Verdict};
use onus_flow::{Job, JobName, Judgement, Scope};
use onus_ledger::Ledger;
use schemars::JsonSchema;
use serde::Serialize;

use crate::entry::EntryId;
use crate::judge::{self, Status};
use crate::table::Table;

pub struct Offsets;

#[derive(Serialize, JsonSchema)]
struct EntryLine {
    id: EntryId,
    name: String,
    status: Status,
    evidence_id: EvidenceId,
}

#[derive(Serialize, JsonSchema)]
pub struct OffsetsView {
    entries: Vec<EntryLine>,
}

impl Job for Offsets {
    const NAME: JobName = JobName::Offsets;
    type Records = Table;
    type View = OffsetsView;

    fn read(ledger: &Ledger, scope: Scope) -> Result<Table> {
        let mut table = Table::read_of(ledger, scope.target)?;
        if !scope.with_superseded {
            table.builds.retain(|build| build.superseded_by.is_none());
            table.replaced.clear();
        }
        Ok(table)
    }

    fn judge(table: Table, today: Date) -> Judgement<OffsetsView> {
        let mut verdicts = table.unreadable;
        let mut entries = Vec::new();
        for judged in judge::judge(&table.builds.iter().collect::<Vec<_>>(), today) {
            let mut verdict = judged.verdict();
            verdict.is_current &= judged.build.superseded_by.is_none();
            verdicts.push(verdict);
            let entry = &judged.row.entry;
            let evidence_id = judged.row.measurement.evidence_id;
            entries.push(EntryLine {
                id: entry.id,
                name: entry.name.clone(),
                status: judged.status,
                evidence_id,
            });
        }
        for held in &table.replaced {
            verdicts.push(
                Verdict::new(
                    Outcome::NotEvaluable,
                    "replaced",
                    "no entry rests on this measurement any more",
                )
                .on(held, false),
            );
        }
        Judgement {
            verdicts,
            view: OffsetsView { entries },
        }
    }
}
