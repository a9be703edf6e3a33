//! The judge of offsets: is each entry unique, fresh, and resting on entries that are? A pure function of rows and a date.

use std::collections::BTreeMap;

use jiff::ToSpan;
use jiff::civil::Date;
use onus_core::text::count;
use onus_core::{Outcome, words};

use crate::entry::EntryId;
use crate::layouts::Confidence;
use crate::scan::Verdict;
use crate::table::{Build, Row};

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
    let is_older = |months: i32| {
        row.last_verified
            .as_ref()
            .is_some_and(|last| last.date.saturating_add(months.months()) < today)
    };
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
        _ if !row.measurement.counts() => (
            Status::Unverified,
            format!(
                "its measurement was {}; `onus replay` repeats it",
                row.measurement.arrival
            ),
        ),
        (.., Some(signature)) if signature.verdict == Verdict::Ambiguous => (
            Status::Ambiguous,
            format!("its signature has {} hits", signature.hits),
        ),
        (.., None) if measure.layout.is_none() => (
            Status::Ambiguous,
            "no instruction singles it out".to_owned(),
        ),
        _ if guesses > 0 => (
            Status::Unverified,
            format!("{} UNVERIFIED", count(guesses, "field")),
        ),
        _ if is_older(2) => (Status::Recheck, "not verified for two months".to_owned()),
        _ => (Status::Fresh, String::new()),
    }
}

/// The oldest first.
pub fn judge<'a>(builds: &[&'a Build], today: Date) -> Vec<Judged<'a>> {
    let mut all = Vec::new();
    for &build in builds {
        let mut statuses: BTreeMap<EntryId, _> = build
            .rows
            .iter()
            .map(|(&id, row)| (id, own_status(row, today)))
            .collect();
        let spoiled = |statuses: &BTreeMap<EntryId, (Status, String)>, row: &Row| {
            let status_of = |needed| {
                statuses
                    .get(needed)
                    .map_or(Status::Broken, |(status, _)| *status)
            };
            // An entry is no better than what it rests on: doubt there is doubt here, and a fault there makes it suspect.
            let needed = row
                .entry
                .depends_on
                .iter()
                .max_by_key(|needed| status_of(needed))?;
            let inherited = match status_of(needed) {
                Status::Fresh | Status::Recheck => return None,
                Status::Ambiguous | Status::Unverified => Status::Unverified,
                _ => Status::Suspect,
            };
            let why = format!("it depends on {needed}, which is {}", status_of(needed));
            (statuses[&row.entry.id].0 < inherited).then_some((row.entry.id, (inherited, why)))
        };
        while let suspects @ [_, ..] = &build
            .rows
            .values()
            .filter_map(|row| spoiled(&statuses, row))
            .collect::<Vec<_>>()[..]
        {
            statuses.extend(suspects.iter().cloned());
        }
        all.extend(
            build
                .rows
                .values()
                .zip(statuses.into_values())
                .map(|(row, (status, why))| Judged {
                    build,
                    row,
                    status,
                    why,
                }),
        );
    }
    all.sort_by_key(|judged| {
        (
            judged.status == Status::Retired,
            judged.row.last_verified.as_ref().map(|last| last.date),
        )
    });
    all
}

pub fn outcome(judged: &[Judged<'_>]) -> Outcome {
    Outcome::of_all(
        judged
            .iter()
            .filter(|judged| judged.status != Status::Retired)
            .map(|judged| judged.status.outcome()),
    )
}
