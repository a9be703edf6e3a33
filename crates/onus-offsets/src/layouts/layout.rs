//! A structure's layout: for each field an offset, a size, a source and a confidence.

use onus_binary::layout::Unread;
use onus_core::{Code, Error, Result, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
        if self == Self::Low {
            "LOW UNVERIFIED"
        } else {
            self.as_str()
        }
    }
}

/// No structure is this large, and below it sums of bits stay exact in JSON.
pub(super) const MOST_BYTES: i64 = 1 << 40;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    pub fn extent(&self) -> String {
        self.bit_offset.zip(self.bit_size).map_or_else(
            || onus_core::text::count(self.size as usize, "byte"),
            |(first, width)| format!("{width} bits from bit {first}"),
        )
    }

    /// `0x10, 8 bytes` or `0x1, 7 bits from bit 11`.
    pub fn place(&self) -> String {
        format!("{}, {}", format_args!("{:#x}", self.offset), self.extent())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
        Self {
            name,
            size,
            fields,
            unread: Vec::new(),
        }
    }

    pub fn look_up(&self, name: &str) -> Lookup<'_> {
        let hiding = self
            .unread
            .iter()
            .filter(|unread| unread.may_hold(name))
            .max_by_key(|unread| unread.within.len());
        match (self.field(name), hiding) {
            (Some(field), _) => Lookup::Found(field),
            (None, Some(unread)) => Lookup::NotRead(unread),
            (None, None) => Lookup::Absent,
        }
    }

    pub(super) fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// Pairs of fields that share bits, where neither holds the other.
    pub(super) fn sharing(&self) -> Vec<(usize, usize)> {
        let mut order: Vec<_> = (0..self.fields.len())
            .filter(|&at| !self.fields[at].bits().is_empty())
            .collect();
        order.sort_by_key(|&at| self.fields[at].bits().start);
        let holds = |outer: usize, inner: usize| {
            self.fields[inner]
                .name
                .strip_prefix(&self.fields[outer].name)
                .is_some_and(|rest| rest.starts_with('.'))
        };
        let with_later = |(rank, &a): (usize, &usize)| {
            order[rank + 1..]
                .iter()
                .take_while(move |&&b| self.fields[b].bits().start < self.fields[a].bits().end)
                .map(move |&b| (a, b))
        };
        order
            .iter()
            .enumerate()
            .flat_map(with_later)
            .filter(|&(a, b)| !holds(a, b) && !holds(b, a))
            .collect()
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
                format!(
                    "{} ({}) overlaps {} ({})",
                    a.name,
                    a.place(),
                    b.name,
                    b.place()
                ),
            )
            .hint("if they share a union, put the word `union` in the source of both"))
        })
    }

    /// Each field that differs: its name, and the field before and after. One that either side did not read is left out.
    pub fn differences<'a>(
        &'a self,
        new: &'a Self,
    ) -> Vec<(&'a str, Option<&'a Field>, Option<&'a Field>)> {
        let mut found = Vec::new();
        for old in &self.fields {
            match new.look_up(&old.name) {
                Lookup::Found(now) if now.bits() != old.bits() => {
                    found.push((old.name.as_str(), Some(old), Some(now)))
                }
                Lookup::Absent => found.push((old.name.as_str(), Some(old), None)),
                Lookup::Found(_) | Lookup::NotRead(_) => {}
            }
        }
        let added = new
            .fields
            .iter()
            .filter(|field| matches!(self.look_up(&field.name), Lookup::Absent));
        found.extend(added.map(|field| (field.name.as_str(), None, Some(field))));
        found
    }

    /// Refuses a layout that says nothing of some field of `earlier`.
    pub(super) fn covering(self, earlier: &Self) -> Result<Self> {
        for field in &earlier.fields {
            if let Lookup::NotRead(unread) = self.look_up(&field.name) {
                return Err(Error::not_evaluable(
                    Code::NotRead,
                    format!("{} was not read ({unread})", field.name),
                ));
            }
        }
        Ok(self)
    }
}
