//! The judge of offsets: is each entry unique, fresh, and resting on entries that are? A pure function of rows and a date.

use std::collections::BTreeMap;

use jiff::ToSpan;
use jiff::civil::Date;
use onus_core::document::{Document, Section};
use onus_core::json::{Value, json};
use onus_core::text::{count, join};
use onus_core::{Digest, Outcome, Result, words};
use onus_ledger::Ledger;

use crate::entry::{EntryId, Witness, hex};
use crate::layouts::Confidence;
use crate::scan::Verdict;
use crate::table::{Build, Row, Table};

words! {
    pub enum Status {
        Fresh = "fresh", Recheck = "recheck", Ambiguous = "ambiguous", Unverified = "unverified", Suspect = "suspect",
        Stale = "stale", Broken = "broken", Retired = "retired",
    }
}

impl Status {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Fresh | Self::Recheck | Self::Retired => Outcome::Held,
            Self::Ambiguous | Self::Unverified => Outcome::NotEvaluable,
            Self::Suspect | Self::Stale | Self::Broken => Outcome::DidNotHold,
        }
    }
}

pub struct Judged<'a> {
    pub build: &'a Build,
    pub row: &'a Row,
    pub status: Status,
    pub why: String,
}

fn own_status(row: &Row, today: Date) -> (Status, String) {
    let measure = &row.measure;
    let is_older =
        |months: i32| row.last_verified.as_ref().is_some_and(|last| last.date.saturating_add(months.months()) < today);
    let guesses = measure
        .layout
        .iter()
        .flat_map(|layout| &layout.fields)
        .filter(|field| field.confidence == Confidence::Low)
        .count();
    match (&row.entry.retired, &measure.fault, &measure.signature) {
        (Some(why), ..) => (Status::Retired, why.clone()),
        (_, Some(fault), _) => (Status::Broken, fault.clone()),
        _ if is_older(6) => (Status::Stale, "not verified for six months".to_owned()),
        _ if row.last_verified.is_none() => (Status::Stale, "never verified".to_owned()),
        _ if !row.measurement.counts() => {
            (Status::Unverified, format!("its measurement was {}; `onus sig add` repeats it", row.measurement.arrival))
        }
        (.., Some(signature)) if signature.verdict == Verdict::Ambiguous => {
            (Status::Ambiguous, format!("its signature has {} hits", signature.hits))
        }
        (.., None) if measure.layout.is_none() => (Status::Ambiguous, "no instruction singles it out".to_owned()),
        _ if guesses > 0 => (Status::Unverified, format!("{} UNVERIFIED", count(guesses, "field"))),
        _ if is_older(2) => (Status::Recheck, "not verified for two months".to_owned()),
        _ => (Status::Fresh, String::new()),
    }
}

/// The oldest first.
pub fn judge<'a>(builds: &[&'a Build], today: Date) -> Vec<Judged<'a>> {
    let mut all = Vec::new();
    for &build in builds {
        let mut statuses: BTreeMap<EntryId, _> =
            build.rows.iter().map(|(&id, row)| (id, own_status(row, today))).collect();
        let spoiled = |statuses: &BTreeMap<EntryId, (Status, String)>, row: &Row| {
            let status_of = |needed| statuses.get(needed).map_or(Status::Broken, |(status, _)| *status);
            // An entry is no better than what it rests on: doubt there is doubt here, and a fault there makes it suspect.
            let needed = row.entry.depends_on.iter().max_by_key(|needed| status_of(needed))?;
            let inherited = match status_of(needed) {
                Status::Fresh | Status::Recheck => return None,
                Status::Ambiguous | Status::Unverified => Status::Unverified,
                _ => Status::Suspect,
            };
            let why = format!("it depends on {needed}, which is {}", status_of(needed));
            (statuses[&row.entry.id].0 < inherited).then_some((row.entry.id, (inherited, why)))
        };
        while let suspects @ [_, ..] =
            &build.rows.values().filter_map(|row| spoiled(&statuses, row)).collect::<Vec<_>>()[..]
        {
            statuses.extend(suspects.iter().cloned());
        }
        all.extend(build.rows.values().zip(statuses.into_values()).map(|(row, (status, why))| Judged {
            build,
            row,
            status,
            why,
        }));
    }
    all.sort_by_key(|judged| {
        (judged.status == Status::Retired, judged.row.last_verified.as_ref().map(|last| last.date))
    });
    all
}

pub fn outcome(judged: &[Judged<'_>]) -> Outcome {
    Outcome::of_all(
        judged.iter().filter(|judged| judged.status != Status::Retired).map(|judged| judged.status.outcome()),
    )
}

impl Row {
    /// `2026-12-20 (asserted)`.
    pub fn verified_when(&self) -> String {
        let Some(last) = &self.last_verified else { return "never".to_owned() };
        let how = [
            (last.by == Witness::Asserted, "asserted"),
            (last.by == Witness::Read, "read from the file, not run"),
            (Some(last.build) != self.measurement.target(), "on an earlier build"),
        ];
        let how = join(how.iter().filter(|(applies, _)| *applies).map(|(_, words)| words), "; ");
        if how.is_empty() { last.date.to_string() } else { format!("{} ({how})", last.date) }
    }

    pub fn json(&self) -> Value {
        let (entry, measure, signature) = (&self.entry, &self.measure, self.measure.signature.as_ref());
        let last = self.last_verified.as_ref();
        json!({
            "id": entry.id, "name": entry.name, "kind": entry.kind, "binary": self.measurement.target(),
            "rva": measure.rva.filter(|_| measure.fault.is_none()), "value": measure.value.filter(|_| measure.fault.is_none()).map(hex),
            "signature": signature.map(|signature| &signature.pattern), "verdict": signature.map(|signature| signature.verdict),
            "margin": signature.and_then(|signature| signature.margin), "distance": signature.and_then(|signature| signature.distance),
            "hit": signature.and_then(|signature| signature.hit), "resolve": signature.map(|signature| signature.resolve),
            "instructions": signature.map(|signature| &signature.listing), "wildcards": signature.map(|signature| &signature.wildcards),
            "anchors": measure.anchors, "layout": measure.layout, "candidates": measure.candidates, "xref_source": entry.xref_source,
            "derived_via": self.derived_via(), "depends_on": entry.depends_on, "rejected": entry.rejected.iter().chain(&measure.tried).collect::<Vec<_>>(),
            "last_verified": last.map(|last| last.date), "verified_against": last.map(|last| &last.against), "verified_by": last.map(|last| last.by),
            "evidence_id": self.measurement.evidence_id,
        })
    }

    pub fn derived_via(&self) -> String {
        let own = self.measure.signature.as_ref().map(|signature| signature.resolve.to_string());
        let said = join(own.iter().chain(&self.entry.origin), "; ");
        if said.is_empty() { "stated".to_owned() } else { said }
    }
}

pub fn json(judged: &[Judged<'_>]) -> Value {
    let one = |judged: &Judged<'_>| {
        let mut row = judged.row.json();
        (row["status"], row["reason"]) = (json!(judged.status), json!(judged.why));
        row
    };
    json!({"entries": judged.iter().map(one).collect::<Vec<_>>()})
}

/// Lists all that needs work, and up to `most` others.
pub fn document(judged: &[Judged<'_>], most: usize) -> Document {
    let (mut document, mut totals) = (Document::default(), BTreeMap::<Status, usize>::new());
    for Judged { build, row, status, why } in judged {
        let seen = totals.entry(*status).or_default();
        *seen += 1;
        if *seen <= most || status.outcome() != Outcome::Held {
            let constant = row.measure.constant().map(|value| format!(" = {}", hex(value))).unwrap_or_default();
            let uniqueness = row.measure.signature.as_ref().map(|signature| signature.uniqueness());
            let detail = [
                why.clone(),
                uniqueness.unwrap_or_default(),
                format!("verified {} [{}]", row.verified_when(), row.measurement.evidence_id.short()),
            ];
            document.verdict(
                status.outcome(),
                status,
                format!("{} {}{constant} in {}", row.entry.id, row.entry.name, build.subject.name),
                vec![join(detail.iter().filter(|part| !part.is_empty()), "; ")],
            );
        }
    }
    if !judged.is_empty() {
        document.paragraph(format!(
            "{}: {}.",
            count(judged.len(), "entry"),
            join(totals.iter().map(|(status, total)| format!("{total} {status}")), ", ")
        ));
    }
    document
}

pub fn section(ledger: &Ledger, target: Option<Digest>, today: Date) -> Result<Section> {
    let table = Table::read(ledger)?;
    let judged = judge(&table.chosen(target), today);
    let brief = |judged: &Judged<'_>| json!({"id": judged.row.entry.id, "name": judged.row.entry.name, "status": judged.status, "evidence_id": judged.row.measurement.evidence_id});
    Ok(Section {
        name: "offsets",
        json: json!({"entries": judged.iter().map(brief).collect::<Vec<_>>()}),
        document: document(&judged, 5).under("Offsets"),
    })
}
