//! Layouts of structures: for each field an offset, a size, a source and a confidence.

mod check;
mod sources;
mod typed;

pub use check::{Checked, Instances, Line};
use jiff::civil::Date;
use onus_binary::Binary;
pub use onus_binary::layout::Unread;
use onus_core::address::Radix;
use onus_core::{Code, Error, Result, words};
use onus_ledger::Ledger;
use serde::{Deserialize, Serialize};
pub use sources::{Reader, Source};
pub use typed::{Cells, fields_of, read_fields};

use crate::carry::{Carried, Status};
use crate::entry::{Entry, EntryId, Kind, Measure, Verified, Witness, hex};
use crate::table::write_numbered;

words! {
    pub enum Confidence {
        /// A guess.
        Low = "LOW",
        /// Observed only.
        Medium = "MEDIUM",
        /// Cited from a header or from debug information.
        High = "HIGH",
    }
}

impl Confidence {
    pub fn shown(self) -> &'static str {
        if self == Self::Low { "LOW UNVERIFIED" } else { self.as_str() }
    }
}

/// No structure is this large, and below it sums of bits stay exact in JSON.
const MOST_BYTES: i64 = 1 << 40;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub offset: u64,
    pub size: u64,
    /// For a bit-field: its first bit from the start of the structure, and its width.
    pub bit_offset: Option<u64>,
    pub bit_size: Option<u64>,
    /// It shares its bytes with other members of a union.
    pub in_union: bool,
    pub source: String,
    pub confidence: Confidence,
}

impl Field {
    pub fn bits(&self) -> std::ops::Range<u64> {
        let first = self.bit_offset.unwrap_or(self.offset * 8);
        first..first + self.bit_size.unwrap_or(self.size * 8)
    }

    /// `4 bytes`, or `7 bits from bit 11`.
    fn extent(&self) -> String {
        self.bit_offset.zip(self.bit_size).map_or_else(
            || onus_core::text::count(self.size as usize, "byte"),
            |(first, width)| format!("{width} bits from bit {first}"),
        )
    }

    /// `0x10, 8 bytes` or `0x1, 7 bits from bit 11`.
    pub fn place(&self) -> String {
        format!("{}, {}", hex(self.offset as i64), self.extent())
    }

    /// From typed cells. The size may be `7 bits from bit 11`, and the source may say `union`. The radixes are those of
    /// a bare offset and a bare size.
    pub fn stated(cells: &Cells, [offset_radix, size_radix]: [Radix; 2]) -> Result<Self> {
        let Cells { name, offset, size, .. } = cells;
        let (confidence, source) = (cells.confidence.as_deref(), cells.source.as_deref());
        let whole = |text: &str, radix| {
            let number =
                Cells::number(text).map(|number| number.value(radix)).filter(|&number| number < MOST_BYTES as u64);
            number.ok_or_else(|| Error::usage(format!("{name}: `{text}` is not an offset or a size")))
        };
        let bits = match onus_core::regex!(r"(\d+) bits? from bit (\d+)").captures(size) {
            Some(found) => Some((whole(&found[2], Radix::Decimal)?, whole(&found[1], Radix::Decimal)?)),
            None => None,
        };
        let size = match bits {
            Some((first, width)) => (first % 8 + width).div_ceil(8),
            None => whole(size, size_radix)?,
        };
        let confidence =
            confidence.and_then(|words| words.split_whitespace().next()).map_or(Ok(Confidence::Low), str::parse)?;
        if confidence > Confidence::Low && source.is_none_or(|source| source.to_lowercase().starts_with("guess")) {
            return Err(Error::refused(Code::NoSource, format!("{name} is {confidence}, and cites no source"))
                .hint("say where it comes from, or mark it LOW"));
        }
        let source = source.unwrap_or("a guess").to_owned();
        Ok(Self {
            name: name.to_owned(),
            offset: whole(offset, offset_radix)?,
            size,
            bit_offset: bits.map(|bits| bits.0),
            bit_size: bits.map(|bits| bits.1),
            in_union: source.contains("union"),
            source,
            confidence,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    #[serde(rename = "type")]
    pub name: String,
    /// Known only from debug information.
    pub size: Option<u64>,
    pub fields: Vec<Field>,
    /// The parts whose members the debug information does not give.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<Unread>,
}

/// What a layout says of one name.
pub enum Lookup<'a> {
    Found(&'a Field),
    /// Every part of the structure that could hold it was read.
    Absent,
    NotRead(&'a Unread),
}

impl Layout {
    pub fn new(name: String, size: Option<u64>, fields: Vec<Field>) -> Self {
        Self { name, size, fields, unread: Vec::new() }
    }

    pub fn look_up(&self, name: &str) -> Lookup<'_> {
        let hiding = self.unread.iter().filter(|unread| unread.may_hold(name)).max_by_key(|unread| unread.within.len());
        match (self.field(name), hiding) {
            (Some(field), _) => Lookup::Found(field),
            (None, Some(unread)) => Lookup::NotRead(unread),
            (None, None) => Lookup::Absent,
        }
    }

    fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// Pairs of fields that share bits, where neither holds the other.
    fn sharing(&self) -> Vec<(usize, usize)> {
        let mut order: Vec<_> = (0..self.fields.len()).filter(|&at| !self.fields[at].bits().is_empty()).collect();
        order.sort_by_key(|&at| self.fields[at].bits().start);
        let holds = |outer: usize, inner: usize| {
            self.fields[inner].name.strip_prefix(&self.fields[outer].name).is_some_and(|rest| rest.starts_with('.'))
        };
        let with_later = |(rank, &a): (usize, &usize)| {
            order[rank + 1..]
                .iter()
                .take_while(move |&&b| self.fields[b].bits().start < self.fields[a].bits().end)
                .map(move |&b| (a, b))
        };
        order.iter().enumerate().flat_map(with_later).filter(|&(a, b)| !holds(a, b) && !holds(b, a)).collect()
    }

    pub fn check_overlaps(&self) -> Result<()> {
        let clash = self
            .sharing()
            .into_iter()
            .map(|(a, b)| (&self.fields[a], &self.fields[b]))
            .find(|(a, b)| !(a.in_union && b.in_union));
        clash.map_or(Ok(()), |(a, b)| {
            Err(Error::refused(
                Code::Overlap,
                format!("{} ({}) overlaps {} ({})", a.name, a.place(), b.name, b.place()),
            )
            .hint("if they share a union, put the word `union` in the source of both"))
        })
    }

    /// Each field that differs: its name, and the field before and after. One that either side did not read is left out.
    pub fn differences<'a>(&'a self, new: &'a Self) -> Vec<(&'a str, Option<&'a Field>, Option<&'a Field>)> {
        let mut found = Vec::new();
        for old in &self.fields {
            match new.look_up(&old.name) {
                Lookup::Found(now) if now.bits() != old.bits() => found.push((old.name.as_str(), Some(old), Some(now))),
                Lookup::Absent => found.push((old.name.as_str(), Some(old), None)),
                Lookup::Found(_) | Lookup::NotRead(_) => {}
            }
        }
        let added = new.fields.iter().filter(|field| matches!(self.look_up(&field.name), Lookup::Absent));
        found.extend(added.map(|field| (field.name.as_str(), None, Some(field))));
        found
    }

    /// Refuses a layout that says nothing of some field of `earlier`.
    fn covering(self, earlier: &Self) -> Result<Self> {
        for field in &earlier.fields {
            if let Lookup::NotRead(unread) = self.look_up(&field.name) {
                return Err(Error::not_evaluable(Code::NotRead, format!("{} was not read ({unread})", field.name)));
            }
        }
        Ok(self)
    }
}

/// A layout that was typed in has only its author's word, whatever its confidence.
pub fn add(
    ledger: &Ledger,
    binary: &Binary,
    name: &str,
    layout: &Layout,
    by: Witness,
    depends_on: &[EntryId],
    today: Date,
) -> Result<EntryId> {
    crate::add::check_name(name)?;
    layout.check_overlaps()?;
    let sources = onus_core::text::join(
        layout.fields.iter().map(|field| &field.source).collect::<std::collections::BTreeSet<_>>().into_iter().take(3),
        "; ",
    );
    let verified = Some(Verified { date: today, against: sources.clone(), by, build: binary.subject().sha256() });
    let measure = Measure { layout: Some(layout.clone()), ..Measure::default() };
    let written = write_numbered(ledger, binary.subject(), |writing, id_of| {
        let origin = Some(if by == Witness::Asserted { "typed in" } else { "read from debug information" }.to_owned());
        let entry = Entry {
            verified: verified.clone(),
            origin,
            depends_on: depends_on.to_vec(),
            ..Entry::new(id_of(name), name, Kind::Layout, sources.clone())
        };
        writing.measured(entry.following(writing.known(), &measure), measure.clone());
        Ok(())
    })?;
    Ok(written[0].0.id)
}

/// Only the new build's own debug information carries a layout. Without it, every field is a guess again.
pub(crate) fn carry(new: &Binary, entry: Entry, old: &Measure) -> (Carried, Entry, Measure) {
    let before = old.layout.clone().unwrap_or(Layout::new(entry.name.clone(), None, Vec::new()));
    let read = Reader::default()
        .read(new.path(), &[&before.name])
        .and_then(|source| source.layout(&before.name)?.covering(&before));
    let guessed = |field: &Field| Field {
        confidence: Confidence::Low,
        source: "where it was in an earlier build".to_owned(),
        ..field.clone()
    };
    let (status, evidence, layout) = match read {
        Ok(after) if before.differences(&after).iter().all(|(_, old, _)| old.is_none()) => {
            (Status::Unchanged, "its debug information agrees".to_owned(), after)
        }
        Ok(after) => (
            Status::Moved,
            format!(
                "by its debug information, these changed: {}",
                onus_core::text::join(before.differences(&after).iter().take(8).map(|(name, ..)| name), ", ")
            ),
            after,
        ),
        Err(error) => (
            Status::Ambiguous,
            format!("every field is UNVERIFIED: {}", error.message),
            Layout { size: None, fields: before.fields.iter().map(guessed).collect(), ..before },
        ),
    };
    let (old_rva, new_rva, old_value, new_value, candidates, old_listing, new_listing) = Default::default();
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
    (carried, Entry { origin, ..entry }, Measure { layout: Some(layout), ..Measure::default() })
}
