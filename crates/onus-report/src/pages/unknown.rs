//! An unknown, with what each revision changed.

use onus_core::Result;
use onus_core::document::Document;
use onus_core::text::join;
use onus_core::unknown::Unknown;
use onus_ledger::Tracked;

use super::graph::graph;
use super::{Page, Pages};

/// The operation of the record that gives the reason for a revision. It rests on that revision's own record.
pub const REASON: &str = "revision_reason";

fn terms(unknown: &Unknown) -> [(&'static str, String); 9] {
    let ids =
        |ids: &[onus_core::EvidenceId]| join(ids.iter().map(onus_core::EvidenceId::short), ", ");
    [
        ("Status", unknown.status.to_string()),
        ("Severity", unknown.severity.to_string()),
        (
            "Confidence required",
            unknown.required_confidence.to_string(),
        ),
        ("Authority required", join(unknown.required_authority, "")),
        ("Probe", unknown.probes_text()),
        ("Supporting", ids(&unknown.supporting_evidence_ids)),
        ("Contradicting", ids(&unknown.contradicting_evidence_ids)),
        ("Related", unknown.relations_text()),
        (
            "Resolution",
            join(
                unknown
                    .resolution
                    .iter()
                    .map(|resolution| resolution.disposition),
                "",
            ),
        ),
    ]
}

fn changes(before: &Unknown, after: &Unknown) -> Vec<String> {
    let or_none = |text: String| {
        if text.is_empty() {
            "none".to_owned()
        } else {
            text
        }
    };
    let changed = terms(before)
        .into_iter()
        .zip(terms(after))
        .filter(|(old, new)| old != new);
    changed
        .map(|((name, old), (_, new))| format!("{name}: {} → {}", or_none(old), or_none(new)))
        .collect()
}

impl Pages<'_> {
    pub(super) fn unknown(&self, tracked: &Tracked) -> Result<Page> {
        let unknown = &tracked.current;
        let mut document = Document::default();
        let own = [
            ("Unknown", unknown.unknown_id.to_string()),
            (
                "State",
                format!("{}, revision {}", tracked.state(), unknown.revision),
            ),
        ];
        document
            .fields(own.into_iter().chain(terms(unknown).into_iter().skip(1)))
            .heading(2, "Revisions");
        let (revisions, reasons) = (
            self.ledger.revisions(unknown.unknown_id)?,
            self.ledger.records(REASON, None)?,
        );
        for (number, (leaf, revision)) in revisions.iter().enumerate() {
            document.heading(
                3,
                format!(
                    "Revision {}, {} at {:.0}",
                    revision.revision, leaf.arrival, leaf.time
                ),
            );
            let Some((_, before)) = number.checked_sub(1).map(|before| &revisions[before]) else {
                document.paragraph(format!("Opened, with the severity {}.", revision.severity));
                continue;
            };
            let is_own = |id| {
                revision.mutation_evidence_ids.contains(id)
                    && !before.mutation_evidence_ids.contains(id)
            };
            let stated = reasons
                .iter()
                .filter(|reason| reason.evidence_links.iter().any(is_own))
                .filter_map(|reason| reason.result_as::<String>().ok());
            let why = join(
                stated.chain(
                    revision
                        .resolution
                        .iter()
                        .map(|resolution| resolution.rationale.clone()),
                ),
                " ",
            );
            document.list(changes(before, revision).into_iter().chain([format!(
                "Why: {}",
                if why.is_empty() {
                    "no reason was given"
                } else {
                    &why
                }
            )]));
        }
        let title = unknown
            .question
            .split(" (prediction ")
            .next()
            .unwrap_or_default()
            .to_owned();
        Ok(Page {
            title,
            body: self.document(&document) + &graph(self, unknown.cited().collect())?,
        })
    }
}
