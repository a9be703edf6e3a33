//! One fact as a record, which a report can cite. It is witnessed again with the measurement that found it.

use onus_core::evidence::Evidence;
use onus_core::json::Object;
use onus_core::probe::Instrument;
use onus_flow::Probe;

use crate::facts::Fact;

pub const READS: Instrument = Instrument {
    id: "onus.audit",
    name: "onus audit",
    contracts: &[("facts", 1), ("gate", 1)],
    executes: false,
    limitations: &["Files were read; nothing was run."],
};

/// The domain of this job's unknowns.
pub const DOMAIN: &str = "audit";

pub struct OneFact;

impl Probe for OneFact {
    const OPERATION: &'static str = "audit_fact";
    const INSTRUMENTS: &'static [Instrument] = &[READS];
    /// euthyna's `subject`, without its paths.
    type Parameters = Object;
    type Observation = Fact;
}

pub fn fact_of(record: &Evidence) -> Option<Fact> {
    if OneFact::made(record) {
        record.result_as().ok()
    } else {
        None
    }
}
