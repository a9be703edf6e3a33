//! Judged entries as JSON, and in words.

use std::collections::BTreeMap;

use jiff::civil::Date;
use onus_core::document::Document;
use onus_core::text::{count, join};
use onus_core::{Digest, EvidenceId, Outcome, Rva, Verdict};
use schemars::JsonSchema;
use serde::Serialize;

use crate::entry::{Anchors, Candidate, EntryId, Kind, Rejected, Resolve, Witness, hex};
use crate::judge::{Judged, Status};
use crate::layouts::Layout;
use crate::pattern::Pattern;
use crate::scan;
use crate::table::Row;

#[derive(Serialize, JsonSchema)]
pub struct RowView {
    id: EntryId,
    name: String,
    kind: Kind,
    binary: Option<Digest>,
    pub rva: Option<Rva>,
    pub value: Option<String>,
    signature: Option<Pattern>,
    verdict: Option<scan::Verdict>,
    margin: Option<usize>,
    distance: Option<usize>,
    hit: Option<Rva>,
    resolve: Option<Resolve>,
    instructions: Option<Vec<String>>,
    wildcards: Option<Vec<String>>,
    anchors: Anchors,
    layout: Option<Layout>,
    candidates: Vec<Candidate>,
    xref_source: String,
    derived_via: String,
    depends_on: Vec<EntryId>,
    rejected: Vec<Rejected>,
    #[schemars(with = "Option<String>")]
    last_verified: Option<Date>,
    verified_against: Option<String>,
    verified_by: Option<Witness>,
    evidence_id: EvidenceId,
}

#[derive(Serialize, JsonSchema)]
struct JudgedView {
    #[serde(flatten)]
    row: RowView,
    status: Status,
    reason: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Entries {
    entries: Vec<JudgedView>,
}

impl Entries {
    pub fn of(judged: &[Judged<'_>]) -> Self {
        let view = |judged: &Judged<'_>| JudgedView {
            row: judged.row.view(),
            status: judged.status,
            reason: judged.why.clone(),
        };
        Self {
            entries: judged.iter().map(view).collect(),
        }
    }
}

impl Row {
    /// `2026-12-20 (asserted)`.
    pub fn verified_when(&self) -> String {
        let Some(last) = &self.last_verified else {
            return "never".to_owned();
        };
        let how = [
            (last.by == Witness::Asserted, "asserted"),
            (last.by == Witness::Read, "read from the file, not run"),
            (
                Some(last.build) != self.measurement.target(),
                "on an earlier build",
            ),
        ];
        let how = join(
            how.iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, words)| words),
            "; ",
        );
        if how.is_empty() {
            last.date.to_string()
        } else {
            format!("{} ({how})", last.date)
        }
    }

    pub fn view(&self) -> RowView {
        let Self {
            entry,
            measure,
            measurement,
            last_verified,
        } = self;
        let signature = measure.signature.as_ref();
        let (rva, value) = if measure.fault.is_none() {
            (measure.rva, measure.value)
        } else {
            (None, None)
        };
        RowView {
            id: entry.id,
            name: entry.name.clone(),
            kind: entry.kind,
            binary: measurement.target(),
            rva,
            value: value.map(hex),
            signature: signature.map(|signature| signature.pattern.clone()),
            verdict: signature.map(|signature| signature.verdict),
            margin: signature.and_then(|signature| signature.margin),
            distance: signature.and_then(|signature| signature.distance),
            hit: signature.and_then(|signature| signature.hit),
            resolve: signature.map(|signature| signature.resolve),
            instructions: signature.map(|signature| signature.listing.clone()),
            wildcards: signature.map(|signature| signature.wildcards.clone()),
            anchors: measure.anchors.clone(),
            layout: measure.layout.clone(),
            candidates: measure.candidates.clone(),
            xref_source: entry.xref_source.clone(),
            derived_via: self.derived_via(),
            depends_on: entry.depends_on.clone(),
            rejected: entry
                .rejected
                .iter()
                .chain(&measure.tried)
                .cloned()
                .collect(),
            last_verified: last_verified.as_ref().map(|last| last.date),
            verified_against: last_verified.as_ref().map(|last| last.against.clone()),
            verified_by: last_verified.as_ref().map(|last| last.by),
            evidence_id: measurement.evidence_id,
        }
    }

    pub fn derived_via(&self) -> String {
        let own = self
            .measure
            .signature
            .as_ref()
            .map(|signature| signature.resolve.to_string());
        let said = join(own.iter().chain(&self.entry.origin), "; ");
        if said.is_empty() {
            "stated".to_owned()
        } else {
            said
        }
    }
}

impl Judged<'_> {
    /// A retired entry is counted nowhere.
    pub fn verdict(&self) -> Verdict {
        let Self {
            build,
            row,
            status,
            why,
        } = self;
        let constant = row
            .measure
            .constant()
            .map(|value| format!(" = {}", hex(value)))
            .unwrap_or_default();
        let title = format!(
            "{} {}{constant} in {}",
            row.entry.id, row.entry.name, build.subject.name
        );
        let detail = [
            why.clone(),
            row.measure
                .signature
                .as_ref()
                .map(|signature| signature.uniqueness())
                .unwrap_or_default(),
            format!(
                "verified {} [{}]",
                row.verified_when(),
                row.measurement.evidence_id.short()
            ),
        ];
        Verdict {
            details: vec![join(detail.iter().filter(|part| !part.is_empty()), "; ")],
            record: Some(row.measurement.evidence_id),
            is_current: *status != Status::Retired,
            ..Verdict::new(status.outcome(), status, title)
        }
    }
}

/// Lists all that needs work, and up to `most` others of each status.
pub fn document(judged: &[Judged<'_>], most: usize) -> Document {
    let mut document = Document::default();
    let mut totals = BTreeMap::<Status, usize>::new();
    for one in judged {
        let seen = totals.entry(one.status).or_default();
        *seen += 1;
        if *seen <= most || one.status.outcome() != Outcome::Held {
            document.verdicts([&one.verdict()]);
        }
    }
    if !judged.is_empty() {
        let totals = join(
            totals
                .iter()
                .map(|(status, total)| format!("{total} {status}")),
            ", ",
        );
        document.paragraph(format!("{}: {totals}.", count(judged.len(), "entry")));
    }
    document
}
