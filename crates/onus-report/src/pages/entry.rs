//! An entry of offsets, beside the same entry in the build before it.

use onus_core::document::Document;
use onus_core::entry::Held;
use onus_core::text::{html, join};
use onus_core::{Result, Rva};
use onus_flow::{JobName, Probe};
use onus_offsets::entry::{Signature, hex};
use onus_offsets::probe::Measuring;
use onus_offsets::table::{Build, Row, Table};

use super::{Page, Pages, notice};

/// Each instruction, with the bytes that the pattern skips marked.
fn listing(signature: &Signature) -> String {
    let pattern = signature.pattern.to_string();
    let pattern: Vec<_> = pattern.split(' ').collect();
    let line = |line: &String| {
        let (place, rest) = line.split_once("  ")?;
        let (bytes, text) = rest.split_once("  ")?;
        let start = place.parse::<Rva>().ok()?.0.checked_sub(signature.hit?.0)? as usize;
        let byte = |(byte, at): (&str, usize)| match pattern.get(at) {
            Some(token) if token.contains('?') => format!("<mark>{}</mark>", html(byte)),
            _ => html(byte),
        };
        Some(format!(
            "{}  {}  {}",
            html(place),
            join(bytes.split(' ').zip(start..).map(byte), " "),
            html(text)
        ))
    };
    let lines = signature
        .listing
        .iter()
        .map(|listed| line(listed).unwrap_or_else(|| html(listed)));
    format!(
        "<pre class=\"wide\" tabindex=\"0\">{}</pre>",
        join(lines, "\n")
    )
}

fn place_of(row: &Row) -> String {
    match (&row.measure.fault, row.measure.constant()) {
        (Some(fault), _) => format!("lost ({fault})"),
        (None, Some(value)) => hex(value),
        (None, None) => "a layout".to_owned(),
    }
}

impl Pages<'_> {
    fn side(&self, build: &Build, row: &Row) -> String {
        let mut document = Document::default();
        let (measure, signature) = (&row.measure, row.measure.signature.as_ref());
        document.list(signature.iter().flat_map(|signature| {
            signature
                .wildcards
                .iter()
                .map(|why| format!("Marked, and skipped: {why}"))
        }));
        document.list(
            measure
                .candidates
                .iter()
                .map(|candidate| format!("Candidate {}: {}", candidate.rva, candidate.why)),
        );
        if let Some(layout) = &measure.layout {
            let cells = |field: &onus_offsets::layouts::Field| {
                [
                    field.name.clone(),
                    hex(field.offset as i64),
                    field.size.to_string(),
                    field.confidence.to_string(),
                ]
            };
            document.table(
                ["field", "offset", "size", "confidence"],
                layout.fields.iter().map(cells),
            );
        }
        let title = self.link(&row.measurement.evidence_id.short(), &build.subject.name);
        format!(
            "<div><h3>{title}: {}</h3>{}{}</div>",
            html(&place_of(row)),
            join(signature.map(listing), ""),
            self.document(&document)
        )
    }

    pub(super) fn entry(&self, held: &Held) -> Result<Option<Page>> {
        if !Measuring::made(held) {
            return Ok(None);
        }
        if self.entries.get().is_none() {
            let _ = self.entries.set(Table::read(self.ledger)?);
        }
        let Some((table, (build, row))) = self
            .entries
            .get()
            .and_then(|table| Some((table, table.measured_by(held.evidence_id)?)))
        else {
            return Ok(Some(Page {
                title: "A measurement".to_owned(),
                body: self.own_verdicts(JobName::Offsets, held)?,
            }));
        };
        let mut body = match table.after(build, row.entry.id) {
            Some((later, there)) => {
                let link = self.link(
                    &there.measurement.evidence_id.short(),
                    &format!("{} in {}", place_of(there), later.subject.name),
                );
                notice(&format!(
                    "This is an earlier build. The entry is now {link}."
                ))
            }
            None => self.own_verdicts(JobName::Offsets, held)?,
        };
        let signature = row
            .measure
            .signature
            .as_ref()
            .map(|signature| &signature.pattern);
        body += &self.fields([
            ("Signature", join(signature, "")),
            ("Found by", row.derived_via()),
            ("Source", row.entry.xref_source.clone()),
        ]);
        let before = table
            .before(build, row.entry.id)
            .map(|(earlier, there)| self.side(earlier, there));
        body += &format!(
            "<div class=\"pair\">{}{}</div>",
            join(before, ""),
            self.side(build, row)
        );
        Ok(Some(Page {
            title: format!(
                "{} {} in {}",
                row.entry.id, row.entry.name, build.subject.name
            ),
            body,
        }))
    }
}
