//! The audit's probes: what each puts into the ledger, and how a second party repeats it.

pub(crate) mod fact;
pub mod finding;
pub mod measurement;
mod paths;
pub mod triage;

/// A finding may cite facts, so measurements come first.
pub fn probes() -> onus_flow::Probes<'static> {
    onus_flow::Probes::default()
        .with(measurement::Measure)
        .with(finding::GateFinding)
        .with(finding::GateReport)
        .with(triage::Triage)
}
