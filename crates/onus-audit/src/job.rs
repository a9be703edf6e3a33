//! The audit's part of the report: measurements, findings and triaged reports.

use std::collections::HashSet;

use jiff::civil::Date;
use onus_core::entry::Arrival;
use onus_core::text::count;
use onus_core::{EvidenceId, Outcome, Result, Verdict};
use onus_flow::{Job, JobName, Judgement, Observed, Probe, Records, Scope, Series};
use onus_ledger::Ledger;
use schemars::JsonSchema;
use serde::Serialize;

use crate::facts::Criterion;
use crate::gate::problem::{Level, Problem};
use crate::gate::report;
use crate::judge::Standing;
use crate::probe::finding::{GateFinding, GateReport};
use crate::probe::measurement::{Asked, Measure};
use crate::probe::triage::Triage;
use crate::triage::{self, Status};

pub struct Audit;

pub struct AuditRecords {
    measurements: Vec<Observed<Measure>>,
    findings: Vec<Observed<GateFinding>>,
    reports: Vec<Observed<GateReport>>,
    triaged: Vec<Observed<Triage>>,
    superseded: HashSet<EvidenceId>,
    unreadable: Vec<Verdict>,
}

#[derive(Serialize, JsonSchema)]
struct MeasurementLine {
    evidence_id: EvidenceId,
    arrival: Arrival,
    of: Asked,
    criteria: Vec<Criterion>,
}

#[derive(Serialize, JsonSchema)]
struct FindingLine {
    evidence_id: EvidenceId,
    arrival: Arrival,
    verdict: report::Verdict,
    claim: String,
    downgraded: bool,
    levels: Vec<Level>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct AuditView {
    measurements: Vec<MeasurementLine>,
    findings: Vec<FindingLine>,
}

impl AuditRecords {
    fn read_series<P: Series>(
        &mut self,
        ledger: &Ledger,
        scope: Scope,
    ) -> Result<Vec<Observed<P>>> {
        let Records {
            mut read,
            unreadable,
        } = <P as Probe>::records(ledger, scope.target)?;
        self.superseded.extend(onus_flow::superseded_among(&read));
        self.unreadable.extend(unreadable);
        read.retain(|record| {
            scope.with_superseded || !self.superseded.contains(&record.held.evidence_id)
        });
        Ok(read)
    }

    fn on<P: Probe>(&self, verdict: Verdict, record: &Observed<P>) -> Verdict {
        let verdict = verdict.on(
            &record.held,
            !self.superseded.contains(&record.held.evidence_id),
        );
        Verdict {
            title: format!("{} in {}", verdict.title, record.subject.name),
            ..verdict
        }
    }
}

impl Job for Audit {
    const NAME: JobName = JobName::Audit;
    type Records = AuditRecords;
    type View = AuditView;

    fn read(ledger: &Ledger, scope: Scope) -> Result<AuditRecords> {
        let mut records = AuditRecords {
            measurements: Vec::new(),
            findings: Vec::new(),
            reports: Vec::new(),
            triaged: Vec::new(),
            superseded: HashSet::new(),
            unreadable: Vec::new(),
        };
        records.measurements = records.read_series(ledger, scope)?;
        records.findings = records.read_series(ledger, scope)?;
        records.reports = records.read_series(ledger, scope)?;
        records.triaged = records.read_series(ledger, scope)?;
        Ok(records)
    }

    fn judge(records: AuditRecords, _: Date) -> Judgement<AuditView> {
        let mut verdicts = records.unreadable.clone();
        let mut view = AuditView::default();
        for measured in &records.measurements {
            let criteria = measured.observation.criteria();
            for Criterion {
                kind,
                status,
                reason,
            } in &criteria
            {
                verdicts.push(records.on(
                    Verdict::new(status.outcome(), status, format!("{kind}: {reason}")),
                    measured,
                ));
            }
            let (evidence_id, arrival) = (measured.held.evidence_id, measured.held.arrival);
            view.measurements.push(MeasurementLine {
                evidence_id,
                arrival,
                of: measured.parameters.asked.clone(),
                criteria,
            });
        }
        for recorded in &records.findings {
            let finding = &recorded.observation;
            let standing = finding.standing();
            let mut verdict = Verdict::new(
                standing.outcome(),
                standing,
                format!("{}: {}", finding.verdict, finding.claim),
            );
            verdict.details = finding
                .problems
                .iter()
                .take(3)
                .map(Problem::to_string)
                .collect();
            if standing == Standing::Unverified {
                verdict.details.push(
                    match &finding.verification {
                        None => "its proof was not run; `onus gate --verify` runs it",
                        Some(_) => "no run is known to have reached the cited line",
                    }
                    .to_owned(),
                );
            }
            verdicts.push(records.on(verdict, recorded));
            view.findings.push(FindingLine {
                evidence_id: recorded.held.evidence_id,
                arrival: recorded.held.arrival,
                verdict: finding.verdict,
                claim: finding.claim.clone(),
                downgraded: standing == Standing::Observation,
                levels: finding.levels.clone(),
            });
        }
        for report in records
            .reports
            .iter()
            .filter(|report| !report.observation.is_empty())
        {
            let verdict = Verdict::new(
                Outcome::DidNotHold,
                "refused",
                format!("{} as a whole", report.parameters.name),
            );
            verdicts.push(records.on(
                verdict.with_details(report.observation.iter().take(3).map(Problem::to_string)),
                report,
            ));
        }
        for triaged in &records.triaged {
            let citations = &triaged.observation;
            let status = triage::status_of_all(citations, triaged.parameters.untagged.is_some());
            let missing = citations
                .iter()
                .filter(|citation| citation.status == Status::Missing)
                .count();
            let title = format!(
                "{} cites {}, {missing} missing",
                triaged.parameters.name,
                count(citations.len(), "thing")
            );
            verdicts.push(records.on(Verdict::new(status.outcome(), status, title), triaged));
        }
        Judgement { verdicts, view }
    }
}
