//! The five jobs' parts of a ledger, for the report, the browser and `cite`.

pub mod cited;

use onus_core::document::Section;
use onus_core::{Digest, Result};
use onus_ledger::Ledger;

onus_core::words! {
    pub enum Job { Behaviour = "behaviour", Offsets = "offsets", Audit = "audit", Lab = "lab", Attribution = "attribution" }
}

impl Job {
    pub fn section(self, ledger: &Ledger, target: Option<Digest>) -> Result<Section> {
        match self {
            Self::Behaviour => onus_behaviour::report::section(ledger, target),
            Self::Offsets => onus_offsets::status::section(ledger, target, crate::context::today()),
            Self::Audit => onus_audit::records::section(ledger, target),
            Self::Lab => onus_lab::records::section(ledger, target),
            Self::Attribution => onus_attribution::judge::section(ledger, target),
        }
    }
}
