//! DWARF debug information: its units, and the entries in them.
//!
//! Invariant: a reference that leads nowhere is a gap, and never the same as no reference. A function whose type stands
//! in a missing file does not return `void`.

mod convention;
mod files;
mod index;
mod layouts;
mod lines;
mod prototypes;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::Path;

use gimli::{AttributeValue, DwAt, DwTag, EndianSlice, LittleEndian};
use onus_core::Gap;
pub use prototypes::Declared;

use crate::Binary;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Dwarf<'a> = gimli::Dwarf<Slice<'a>>;
type Entry<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;
type Read<T> = Result<T, Gap>;

/// Chains of typedefs and origins are short; a longer one is a loop in a damaged file.
const MOST_HOPS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Main,
    /// dwz's file, which holds what several binaries share. Only what this one imports belongs to it.
    Supplementary,
    /// A `.dwo` file, or one unit's part of a package of them.
    Split,
}

/// One set of sections.
struct Part<'a> {
    dwarf: Dwarf<'a>,
    role: Role,
    /// The units of its `.debug_info`, in the order of their offsets, as indexes into all units.
    units: std::ops::Range<usize>,
}

struct LazyUnit<'a> {
    part: usize,
    header: gimli::UnitHeader<Slice<'a>>,
    /// For a split unit, the one in the binary that has its addresses.
    skeleton: Option<usize>,
    parsed: OnceCell<gimli::Result<gimli::Unit<Slice<'a>>>>,
}

pub struct Debug<'a> {
    binary: &'a Binary,
    /// The file that holds it.
    pub path: &'a Path,
    parts: Vec<Part<'a>>,
    units: Vec<LazyUnit<'a>>,
    by_signature: HashMap<gimli::DebugTypeSignature, Position>,
    /// Files and units that belong to it and could not be read.
    missing: Vec<Gap>,
    index: OnceCell<index::Index>,
}

/// Where an entry is: its unit, and its offset there.
type Position = (usize, gimli::UnitOffset);

/// One entry of the debug information.
#[derive(Clone)]
struct Die<'d, 'a> {
    debug: &'d Debug<'a>,
    unit_index: usize,
    unit: &'d gimli::Unit<Slice<'a>>,
    entry: Entry<'a>,
}

impl<'a> Debug<'a> {
    fn damaged(&self, error: impl std::fmt::Display) -> Gap {
        Gap::new(
            self.path.display(),
            format!("its debug information is damaged: {error}"),
            "build it again",
        )
    }

    /// What a reference that leads nowhere most likely misses.
    fn dangling(&self) -> Gap {
        self.missing
            .first()
            .cloned()
            .unwrap_or_else(|| self.damaged("a reference leads nowhere"))
    }

    fn add_part(&mut self, dwarf: Dwarf<'a>, role: Role, skeleton: Option<usize>) {
        let part = self.parts.len();
        let (mut in_info, mut in_types) = (dwarf.units(), dwarf.type_units());
        let first = self.units.len();
        self.add_units(part, skeleton, || in_info.next());
        let units = first..self.units.len();
        self.add_units(part, skeleton, || in_types.next());
        self.parts.push(Part { dwarf, role, units });
    }

    fn add_units(
        &mut self,
        part: usize,
        skeleton: Option<usize>,
        mut next: impl FnMut() -> gimli::Result<Option<gimli::UnitHeader<Slice<'a>>>>,
    ) {
        loop {
            let header = match next() {
                Ok(Some(header)) => header,
                Ok(None) => return,
                Err(error) => return self.missing.push(self.damaged(error)),
            };
            if let gimli::UnitType::Type {
                type_signature,
                type_offset,
            }
            | gimli::UnitType::SplitType {
                type_signature,
                type_offset,
            } = header.type_()
            {
                self.by_signature
                    .entry(type_signature)
                    .or_insert((self.units.len(), type_offset));
            }
            self.units.push(LazyUnit {
                part,
                header,
                skeleton,
                parsed: OnceCell::new(),
            });
        }
    }

    fn part_of(&self, unit: usize) -> &Part<'a> {
        &self.parts[self.units[unit].part]
    }

    fn unit(&self, index: usize) -> Read<&gimli::Unit<Slice<'a>>> {
        let lazy = &self.units[index];
        let skeleton = lazy
            .skeleton
            .map(|skeleton| self.unit(skeleton))
            .transpose()?;
        let parsed = lazy.parsed.get_or_init(|| {
            let mut unit = self.part_of(index).dwarf.unit(lazy.header)?;
            if let Some(skeleton) = skeleton {
                unit.copy_relocated_attributes(skeleton);
            }
            Ok(unit)
        });
        parsed.as_ref().map_err(|error| self.damaged(error))
    }

    fn die(&self, (unit_index, offset): Position) -> Read<Die<'_, 'a>> {
        let unit = self.unit(unit_index)?;
        Ok(Die {
            debug: self,
            unit_index,
            unit,
            entry: unit.entry(offset).map_err(|error| self.damaged(error))?,
        })
    }

    fn root(&self, unit: usize) -> Read<Die<'_, 'a>> {
        self.die((unit, self.units[unit].header.root_offset()))
    }

    fn position_in(&self, part: &Part<'a>, offset: gimli::DebugInfoOffset) -> Option<Position> {
        let units = &self.units[part.units.clone()];
        let at = units
            .partition_point(|unit| unit.header.debug_info_offset() <= Some(offset))
            .checked_sub(1)?;
        Some((
            part.units.start + at,
            offset.to_unit_offset(&units[at].header)?,
        ))
    }
}

impl<'d, 'a> Die<'d, 'a> {
    fn position(&self) -> Position {
        (self.unit_index, self.entry.offset())
    }

    fn dwarf(&self) -> &'d Dwarf<'a> {
        &self.debug.part_of(self.unit_index).dwarf
    }

    fn tag(&self) -> DwTag {
        self.entry.tag()
    }

    fn number(&self, attribute: DwAt) -> Option<u64> {
        self.entry.attr(attribute)?.udata_value()
    }

    fn has(&self, attribute: DwAt) -> bool {
        self.entry.attr(attribute).is_some()
    }

    fn flag(&self, attribute: DwAt) -> bool {
        matches!(
            self.entry.attr_value(attribute),
            Some(AttributeValue::Flag(true))
        )
    }

    fn text(&self, attribute: DwAt) -> Read<Option<Cow<'a, str>>> {
        let Some(value) = self.entry.attr_value(attribute) else {
            return Ok(None);
        };
        let text = self
            .dwarf()
            .attr_string(self.unit, value)
            .map_err(|_| self.debug.dangling())?;
        Ok(Some(text.to_string_lossy()))
    }

    /// `None` where the entry has no such attribute.
    fn follow(&self, attribute: DwAt) -> Read<Option<Self>> {
        let debug = self.debug;
        let position = match self.entry.attr_value(attribute) {
            None => return Ok(None),
            Some(AttributeValue::UnitRef(offset)) => Some((self.unit_index, offset)),
            Some(AttributeValue::DebugInfoRef(offset)) => {
                debug.position_in(debug.part_of(self.unit_index), offset)
            }
            Some(AttributeValue::DebugInfoRefSup(offset)) => {
                let supplementary = debug
                    .parts
                    .iter()
                    .find(|part| part.role == Role::Supplementary);
                supplementary.and_then(|part| debug.position_in(part, offset))
            }
            Some(AttributeValue::DebugTypesRef(signature)) => {
                debug.by_signature.get(&signature).copied()
            }
            Some(_) => None,
        };
        debug
            .die(position.ok_or_else(|| debug.dangling())?)
            .map(Some)
    }

    /// This entry, then the declarations that it completes.
    fn with_origins(&self) -> Read<Vec<Self>> {
        let mut chain = vec![self.clone()];
        while let Some(last) = chain.last().filter(|_| chain.len() < MOST_HOPS) {
            let link = if last.has(gimli::DW_AT_abstract_origin) {
                gimli::DW_AT_abstract_origin
            } else {
                gimli::DW_AT_specification
            };
            match last.follow(link)? {
                Some(origin) => chain.push(origin),
                None => return Ok(chain),
            }
        }
        Err(self
            .debug
            .damaged("declarations refer to each other in a circle"))
    }

    /// The first of this entry and its origins that has the attribute.
    fn holder_of(&self, attribute: DwAt) -> Read<Option<Self>> {
        if self.has(attribute) {
            return Ok(Some(self.clone()));
        }
        Ok(self
            .with_origins()?
            .into_iter()
            .find(|die| die.has(attribute)))
    }

    fn name(&self) -> Read<Option<Cow<'a, str>>> {
        self.holder_of(gimli::DW_AT_name)?
            .map_or(Ok(None), |holder| holder.text(gimli::DW_AT_name))
    }

    /// Its type with typedefs and qualifiers removed, and whether `const` was among them. `None` is `void`.
    fn plain_type(&self) -> Read<(Option<Self>, bool)> {
        let transparent = [
            gimli::DW_TAG_typedef,
            gimli::DW_TAG_template_alias,
            gimli::DW_TAG_const_type,
            gimli::DW_TAG_volatile_type,
            gimli::DW_TAG_restrict_type,
            gimli::DW_TAG_atomic_type,
        ];
        let Some(mut current) = self.holder_of(gimli::DW_AT_type)? else {
            return Ok((None, false));
        };
        let mut is_constant = false;
        for _ in 0..MOST_HOPS {
            let Some(ty) = current.follow(gimli::DW_AT_type)? else {
                return Ok((None, is_constant));
            };
            if !transparent.contains(&ty.tag()) {
                // A type that has a unit of its own leaves a stub here.
                return Ok((
                    Some(ty.follow(gimli::DW_AT_signature)?.unwrap_or(ty)),
                    is_constant,
                ));
            }
            is_constant |= ty.tag() == gimli::DW_TAG_const_type;
            current = ty;
        }
        Err(self
            .debug
            .damaged("typedefs refer to each other in a circle"))
    }

    fn with_entry(&self, entry: &Entry<'a>) -> Self {
        Self {
            debug: self.debug,
            unit_index: self.unit_index,
            unit: self.unit,
            entry: entry.clone(),
        }
    }

    fn children(&self) -> Read<Vec<Self>> {
        let read = || -> gimli::Result<Vec<Self>> {
            let mut tree = self.unit.entries_tree(Some(self.entry.offset()))?;
            let (mut children, mut found) = (tree.root()?.children(), Vec::new());
            while let Some(child) = children.next()? {
                found.push(self.with_entry(child.entry()));
            }
            Ok(found)
        };
        read().map_err(|error| self.debug.damaged(error))
    }

    fn ranges(&self) -> Read<Vec<gimli::Range>> {
        let read = || -> gimli::Result<Vec<gimli::Range>> {
            let (mut ranges, mut found) =
                (self.dwarf().die_ranges(self.unit, &self.entry)?, Vec::new());
            while let Some(range) = ranges.next()? {
                found.push(range);
            }
            Ok(found)
        };
        read().map_err(|error| self.debug.damaged(error))
    }
}
