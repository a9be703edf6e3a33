//! A job reads its records, and judges them.

use jiff::civil::Date;
use onus_core::{Digest, Result, Verdict};
use onus_ledger::Ledger;

onus_core::words! {
    pub enum JobName {
        Behaviour = "behaviour",
        Offsets = "offsets",
        Audit = "audit",
        Lab = "lab",
        Attribution = "attribution",
    }
}

/// The part of a ledger that is judged.
#[derive(Debug, Clone, Copy, Default)]
pub struct Scope {
    pub target: Option<Digest>,
    /// Also what later records have answered anew, for one who asks about an older record.
    pub with_superseded: bool,
}

pub struct Judgement<View> {
    pub verdicts: Vec<Verdict>,
    pub view: View,
}

pub trait Job {
    const NAME: JobName;
    /// All that the judge needs, as values.
    type Records;
    /// The job's part of the report's JSON.
    type View: serde::Serialize + schemars::JsonSchema;

    fn read(ledger: &Ledger, scope: Scope) -> Result<Self::Records>;

    /// It has no ledger, no clock and no way to fail, so the same records always get the same verdicts.
    fn judge(records: Self::Records, today: Date) -> Judgement<Self::View>;
}
