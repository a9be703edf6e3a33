//! The index of events, by id and by receipt: sorted runs, each written once when its span of the log is full.
//!
//! A tree of digests would change another page for each event, and a commit writes every changed page. A run depends
//! only on the rows of its span, so any writer can seal one and `verify` can make it again.

use std::ops::Range;

use onus_core::{Digest, Result};

use crate::store::{Mark, Page, Row, Store};

/// The lengths of spans, as powers of two. Eight of one length give way to one of the next.
const LEVELS: [u32; 4] = [11, 14, 17, 20];
pub const SHORTEST: u64 = 1 << LEVELS[0];
/// A slot is the start of a digest, and in these bits the entry's place in the span.
const PLACE: u64 = (1 << 20) - 1;
/// In a span of nothing but events, a page has about two to this power of slots.
const PAGE_BITS: u32 = 7;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum By {
    Id,
    Receipt,
}

/// The part of a digest that a run keeps. Others may share it, so only the row says that it is the one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prefix(u64);

impl Prefix {
    pub fn of(digest: Digest) -> Self {
        Self(u64::from_be_bytes(digest.0.as_chunks().0[0]) & !PLACE)
    }

    /// Its place, where all prefixes are spread in order over so many.
    pub fn among(self, places: usize) -> usize {
        ((u128::from(self.0) * places as u128) >> u64::BITS) as usize
    }

    /// Chosen by its end, and so apart from its place.
    pub fn three_bits(self) -> u64 {
        [0, 6, 12].iter().fold(0, |bits, shift| bits | 1 << (self.0 >> (PLACE.count_ones() + shift) & 63))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub end: u64,
    level: usize,
}

impl Span {
    /// The longest that ends there.
    fn ending(end: u64) -> Self {
        Self { end, level: LEVELS.iter().rposition(|bits| end.trailing_zeros() >= *bits).unwrap_or_default() }
    }

    /// The spans that cover the sealed part of a log of that size, newest first.
    pub fn covering(size: u64) -> impl Iterator<Item = Self> {
        let ending = |end| (end > 0).then(|| Self::ending(end));
        std::iter::successors(ending(sealed(size)), move |span| ending(span.start()))
    }

    pub fn start(self) -> u64 {
        self.end - (1 << LEVELS[self.level])
    }

    pub fn is_inside(self, other: Self) -> bool {
        other.start() < self.end && self.end <= other.end
    }

    /// Numbers grow with the log, so that pages too are only appended.
    fn page(self, by: By, slot: u64) -> u64 {
        self.end << 3 | (by as u64) << 13 | slot >> (u64::BITS + PAGE_BITS - LEVELS[self.level])
    }

    fn pages(self) -> Range<u64> {
        self.end << 3..(self.end + SHORTEST) << 3
    }
}

/// How many entries of a log of that size are in runs. The rest are searched one by one.
pub fn sealed(size: u64) -> u64 {
    size - size % SHORTEST
}

pub struct Run {
    pub span: Span,
    by: By,
    slots: Vec<u64>,
}

impl Run {
    pub fn read(store: &dyn Store, span: Span, by: By) -> Result<Self> {
        Self::read_part(store, span, by, Prefix(0), Prefix(!PLACE))
    }

    fn read_part(store: &dyn Store, span: Span, by: By, low: Prefix, high: Prefix) -> Result<Self> {
        let pages = store.pages(span.page(by, low.0)..span.page(by, high.0) + 1)?;
        let slots = pages.iter().flat_map(|page| page.slots.as_chunks().0).map(|slot| u64::from_be_bytes(*slot));
        Ok(Self { span, by, slots: slots.collect() })
    }

    /// Those of the span that ends at `end`, by id and by receipt: the shorter runs inside it, which are read unless
    /// they are `known`, and the marks of the rows after them.
    pub fn both_ending(store: &dyn Store, end: u64, marks: &[Mark], known: &[Self]) -> Result<[Self; 2]> {
        let span = Span::ending(end);
        let run = |by: By| -> Result<Self> {
            let digest = |mark: &Mark| if by == By::Id { mark.key } else { mark.receipt };
            let mut slots: Vec<_> =
                marks.iter().map(|mark| Prefix::of(digest(mark)).0 | (mark.index - span.start())).collect();
            slots.sort_unstable();
            for inner in Span::covering(end - 1).take_while(|inner| inner.is_inside(span)) {
                let shift = inner.start() - span.start();
                let mut add = |run: &Self| slots.extend(run.slots.iter().map(|slot| slot.wrapping_add(shift)));
                match known.iter().find(|run| (run.span, run.by) == (inner, by)) {
                    Some(run) => add(run),
                    None => add(&Self::read(store, inner, by)?),
                }
            }
            // This sort merges the parts that are in order already.
            slots.sort();
            Ok(Self { span, by, slots })
        };
        Ok([run(By::Id)?, run(By::Receipt)?])
    }

    pub fn pages(&self) -> impl Iterator<Item = Page> {
        let number = |slot: &u64| self.span.page(self.by, *slot);
        self.slots.chunk_by(move |a, b| number(a) == number(b)).map(move |slots| Page {
            number: number(&slots[0]),
            slots: slots.iter().flat_map(|slot| slot.to_be_bytes()).collect(),
        })
    }

    pub fn prefixes(&self) -> impl ExactSizeIterator<Item = Prefix> {
        self.slots.iter().map(|slot| Prefix(slot & !PLACE))
    }

    pub fn between(&self, low: Prefix, high: Prefix) -> impl Iterator<Item = u64> {
        let from = &self.slots[self.slots.partition_point(|slot| *slot < low.0)..];
        from.iter().take_while(move |slot| **slot <= high.0 | PLACE).map(|slot| self.span.start() + (slot & PLACE))
    }
}

fn pages_ending(store: &dyn Store, end: u64) -> Result<Vec<Page>> {
    let runs = Run::both_ending(store, end, &store.marks(end - SHORTEST..end)?, &[])?;
    Ok(runs.iter().flat_map(Run::pages).collect())
}

/// Appends a row, and seals the span that it fills.
pub fn append(store: &dyn Store, row: &Row) -> Result<()> {
    store.append(row)?;
    let size = row.index + 1;
    if sealed(size) == size { store.put_pages(&pages_ending(store, size)?) } else { Ok(()) }
}

/// The indexes of the events whose id may lie between the two, both included. The search ends once it has `most`.
pub fn candidates(store: &dyn Store, low: Digest, high: Digest, most: u32) -> Result<Vec<u64>> {
    if let Some(writer) = store.remote() {
        return writer.candidates(low, high, most);
    }
    let (size, first, last, most) = (store.size()?, Prefix::of(low), Prefix::of(high), most as usize);
    let unsealed = store.marks(sealed(size)..u64::MAX)?.into_iter().filter(|mark| (low..=high).contains(&mark.key));
    let mut indexes: Vec<_> = unsealed.map(|mark| mark.index).take(most).collect();
    for span in Span::covering(size) {
        let left = most - indexes.len();
        if left == 0 {
            break;
        }
        indexes.extend(Run::read_part(store, span, By::Id, first, last)?.between(first, last).take(left));
    }
    indexes.sort_unstable();
    Ok(indexes)
}

/// The indexes of some of the events before that entry: the newest, with none left out between them. Empty at the end.
pub fn newest(store: &dyn Store, before: u64) -> Result<Vec<u64>> {
    if let Some(writer) = store.remote() {
        return writer.newest(before);
    }
    let before = before.min(store.size()?);
    let mut indexes: Vec<_> = store.marks(sealed(before)..before)?.iter().map(|mark| mark.index).collect();
    let mut spans = Span::covering(before);
    while indexes.is_empty()
        && let Some(span) = spans.next()
    {
        indexes.extend(Run::read(store, span, By::Id)?.between(Prefix(0), Prefix(!PLACE)));
    }
    indexes.sort_unstable();
    Ok(indexes.split_off(indexes.len().saturating_sub(SHORTEST as usize)))
}

/// Names the first span whose pages are not those of its rows; the longer ones are made from it.
pub fn fault(store: &dyn Store) -> Result<Option<String>> {
    // A page where none should be yet would stop the log when its span is full. Spans may be sealed meanwhile.
    let unsealed = |size| Span::ending(sealed(size) + SHORTEST).pages().start;
    let ahead = store.pages(unsealed(store.size()?)..i64::MAX as u64)?;
    let size = store.size()?;
    if let Some(page) = ahead.iter().find(|page| page.number >= unsealed(size)) {
        return Ok(Some(format!(
            "the index has a page, number {}, for entries that the log does not have",
            page.number
        )));
    }
    for span in (1..=size / SHORTEST).map(|count| Span::ending(count * SHORTEST)) {
        if store.pages(span.pages())? != pages_ending(store, span.end)? {
            let (first, last) = (span.start(), span.end - 1);
            return Ok(Some(format!("the index by which the entries {first} to {last} are found was changed")));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use onus_core::entry::Kind;
    use rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER;

    use super::*;
    use crate::{Event, Ledger, Once, Place};

    fn filled(ledger: Ledger, count: u64) -> Ledger {
        let event = |number: u64| {
            let mut event = Event::new(Kind::Action, &number.into());
            event.once = Some(Once::new(number.to_string(), Digest::of(b"")));
            event
        };
        ledger.append_events(&(0..count).map(event).collect::<Vec<_>>()).unwrap();
        ledger
    }

    /// A ledger with a sealed span is too large to keep with those of each format version.
    #[test]
    fn pages_are_those_of_format_2() {
        let ledger = filled(Ledger::in_memory().unwrap(), 8 * SHORTEST);
        let pages = ledger.readable().unwrap().pages(0..1 << 40).unwrap();
        let bytes: Vec<_> =
            pages.iter().flat_map(|page| [&page.number.to_be_bytes()[..], &page.slots].concat()).collect();
        assert_eq!(Digest::of(&bytes).short(), "d0856f2926ba");
    }

    #[test]
    fn a_page_ahead_of_the_log_is_found() {
        let ledger = filled(Ledger::in_memory().unwrap(), SHORTEST + 1);
        assert!(ledger.verify(&[]).unwrap().faults.is_empty());
        ledger.writable().unwrap().put_pages(&[Page { number: (2 * SHORTEST) << 3, slots: vec![0] }]).unwrap();
        assert!(ledger.verify(&[]).unwrap().faults[0].contains("entries that the log does not have"));
    }

    #[test]
    fn a_change_to_a_page_is_refused_or_found() {
        for change in [
            "DELETE FROM pages WHERE number = (SELECT min(number) FROM pages)",
            "UPDATE pages SET slots = substr(slots, 9)",
            "REPLACE INTO pages SELECT number, zeroblob(8) FROM pages",
        ] {
            let folder = tempfile::tempdir().unwrap();
            let ledger = filled(Ledger::open(Place::Folder(folder.path().into())).unwrap(), SHORTEST);
            let db = rusqlite::Connection::open(folder.path().join("ledger.db")).unwrap();
            assert!(db.execute_batch(change).unwrap_err().to_string().contains("append-only"), "{change}");
            db.set_db_config(SQLITE_DBCONFIG_ENABLE_TRIGGER, false).unwrap();
            db.execute_batch(change).unwrap();
            let faults = ledger.verify(&[]).unwrap().faults;
            assert_eq!(faults, ["the index by which the entries 0 to 2047 are found was changed"]);
        }
    }
}
