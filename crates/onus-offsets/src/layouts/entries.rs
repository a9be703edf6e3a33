//! Makes an entry of a layout, and carries it to the next build.

use jiff::civil::Date;
use onus_binary::Binary;
use onus_core::Result;
use onus_ledger::Ledger;

use super::layout::{Confidence, Field, Layout};
use super::sources::Reader;
use crate::carried::{Carried, Status};
use crate::entry::{Entry, EntryId, Kind, Measure, Verified, Witness};
use crate::probe::LayoutSource;
use crate::writing::write_numbered;

/// A layout that was typed in has only its author's word, whatever its confidence.
pub fn add(
    ledger: &Ledger,
    binary: &Binary,
    name: &str,
    layout: &Layout,
    (by, source): (Witness, Option<LayoutSource>),
    depends_on: &[EntryId],
    today: Date,
) -> Result<EntryId> {
    crate::add::check_name(name)?;
    layout.check_overlaps()?;
    let sources = onus_core::text::join(
        layout
            .fields
            .iter()
            .map(|field| &field.source)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .take(3),
        "; ",
    );
    let verified = Some(Verified {
        date: today,
        against: sources.clone(),
        by,
        build: binary.subject().sha256(),
    });
    let measure = Measure {
        layout: Some(layout.clone()),
        ..Measure::default()
    };
    let written = write_numbered(ledger, binary.subject(), |writing, id_of| {
        let origin = Some(
            if by == Witness::Asserted {
                "typed in"
            } else {
                "read from debug information"
            }
            .to_owned(),
        );
        let entry = Entry {
            verified: verified.clone(),
            origin,
            depends_on: depends_on.to_vec(),
            ..Entry::new(id_of(name), name, Kind::Layout, sources.clone())
        };
        writing.source.clone_from(&source);
        writing.measured(entry.following(writing.known(), &measure), measure.clone());
        Ok(())
    })?;
    Ok(written[0].0.id)
}

/// Only the new build's own debug information carries a layout. Without it, every field is a guess again.
pub(crate) fn carry(new: &Binary, entry: Entry, old: &Measure) -> (Carried, Entry, Measure) {
    let before = old
        .layout
        .clone()
        .unwrap_or(Layout::new(entry.name.clone(), None, Vec::new()));
    let read = Reader::default()
        .read(new.path(), &[&before.name])
        .and_then(|source| source.layout(&before.name)?.covering(&before));
    let guessed = |field: &Field| Field {
        confidence: Confidence::Low,
        source: "where it was in an earlier build".to_owned(),
        ..field.clone()
    };
    let (status, evidence, layout) = match read {
        Ok(after)
            if before
                .differences(&after)
                .iter()
                .all(|(_, old, _)| old.is_none()) =>
        {
            (
                Status::Unchanged,
                "its debug information agrees".to_owned(),
                after,
            )
        }
        Ok(after) => (
            Status::Moved,
            format!(
                "by its debug information, these changed: {}",
                onus_core::text::join(
                    before
                        .differences(&after)
                        .iter()
                        .take(8)
                        .map(|(name, ..)| name),
                    ", "
                )
            ),
            after,
        ),
        Err(error) => (
            Status::Ambiguous,
            format!("every field is UNVERIFIED: {}", error.message),
            Layout {
                size: None,
                fields: before.fields.iter().map(guessed).collect(),
                ..before
            },
        ),
    };
    let (old_rva, new_rva, old_value, new_value, candidates, old_listing, new_listing) =
        Default::default();
    let carried = Carried {
        id: entry.id,
        name: entry.name.clone(),
        kind: Kind::Layout,
        status,
        evidence,
        old_rva,
        new_rva,
        old_value,
        new_value,
        candidates,
        old_listing,
        new_listing,
    };
    let origin = Some(format!("carried ({status}): {}", carried.evidence));
    (
        carried,
        Entry { origin, ..entry },
        Measure {
            layout: Some(layout),
            ..Measure::default()
        },
    )
}
