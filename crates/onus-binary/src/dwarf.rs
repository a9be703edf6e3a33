//! DWARF debug information, in the file or beside it.

mod layouts;
mod lines;
mod prototypes;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use gimli::{AttributeValue, DwAt, DwTag, EndianSlice, LittleEndian};
use object::{Object, ObjectSection};
pub use prototypes::Declared;

use crate::Binary;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type LazyUnit<'a> = (gimli::UnitHeader<Slice<'a>>, OnceCell<Option<gimli::Unit<Slice<'a>>>>);

/// Chains of typedefs and origins are short; a longer one is a loop in a damaged file.
const MOST_HOPS: usize = 64;

pub struct Debug<'a> {
    dwarf: gimli::Dwarf<Slice<'a>>,
    units: Vec<LazyUnit<'a>>,
    image_base: u64,
    /// The file that holds it.
    pub path: &'a Path,
}

/// One entry of the debug information.
#[derive(Clone)]
pub struct Die<'d, 'a> {
    debug: &'d Debug<'a>,
    unit: &'d gimli::Unit<Slice<'a>>,
    entry: gimli::DebuggingInformationEntry<Slice<'a>>,
}

impl Binary {
    /// Runs `read` on the file's DWARF. `None` where it has none, inside it or in a debug file of the same build.
    pub fn with_dwarf<T>(&self, read: impl FnOnce(&Debug<'_>) -> T) -> Option<T> {
        if self.object().section_by_name(".debug_info").is_some() {
            return self.read_dwarf(self.image_base, read);
        }
        self.debug_file()?.read_dwarf(self.image_base, read)
    }

    fn read_dwarf<T>(&self, image_base: u64, read: impl FnOnce(&Debug<'_>) -> T) -> Option<T> {
        let file = self.object();
        let load = |id: gimli::SectionId| {
            let wanted = !matches!(
                id,
                gimli::SectionId::DebugLoc | gimli::SectionId::DebugLocLists | gimli::SectionId::DebugMacro
            );
            file.section_by_name(id.name())
                .filter(|_| wanted)
                .map_or(Ok(Cow::Borrowed(&[][..])), |section| section.uncompressed_data())
        };
        let sections = gimli::DwarfSections::load(load).ok()?;
        let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
        let (mut compiled, mut typed) = (dwarf.units(), dwarf.type_units());
        let headers = std::iter::from_fn(|| compiled.next().ok()?).chain(std::iter::from_fn(|| typed.next().ok()?));
        let units = headers.map(|header| (header, OnceCell::new())).collect();
        Some(read(&Debug { dwarf, units, image_base, path: &self.path }))
    }

    /// Looks where GDB and LLDB do, and accepts only a file of this very build.
    fn debug_file(&self) -> Option<Self> {
        let real = self.path.canonicalize().ok()?;
        let (folder, name) = (real.parent()?, real.file_name()?);
        let file = self.object();
        let link = file.gnu_debuglink().ok().flatten();
        let id = self.build_id();
        let mut places = vec![PathBuf::from(format!("{}.dSYM/Contents/Resources/DWARF", real.display())).join(name)];
        if let Some(linked) = link.and_then(|(name, _)| Path::new(std::str::from_utf8(name).ok()?).file_name()) {
            let system = Path::new("/usr/lib/debug").join(folder.strip_prefix("/").unwrap_or(folder));
            places.extend([folder.join(linked), folder.join(".debug").join(linked), system.join(linked)]);
        }
        if let Some((first, rest)) = id.as_deref().and_then(<[u8]>::split_first) {
            places.push(format!("/usr/lib/debug/.build-id/{first:02x}/{}.debug", hex::encode(rest)).into());
        }
        places.push(format!("{}.debug", real.display()).into());
        let same_build = |other: &Self| match &id {
            Some(_) => other.build_id() == id,
            None => link.is_some_and(|(_, crc)| crc32fast::hash(other.file_bytes()) == crc),
        };
        places
            .iter()
            .filter(|place| **place != real)
            .filter_map(|place| Self::open(place, Some(self.architecture)).ok())
            .find(same_build)
    }
}

impl<'a> Debug<'a> {
    fn unit(&self, index: usize) -> Option<&gimli::Unit<Slice<'a>>> {
        let (header, parsed) = self.units.get(index)?;
        parsed.get_or_init(|| self.dwarf.unit(*header).ok()).as_ref()
    }

    /// The top entry of each unit.
    pub fn roots(&self) -> impl Iterator<Item = Die<'_, 'a>> {
        (0..self.units.len())
            .filter_map(|index| self.unit(index))
            .filter_map(|unit| self.die(unit, unit.header.root_offset()))
    }

    fn die<'d>(&'d self, unit: &'d gimli::Unit<Slice<'a>>, offset: gimli::UnitOffset) -> Option<Die<'d, 'a>> {
        Some(Die { debug: self, unit, entry: unit.entry(offset).ok()? })
    }
}

impl<'d, 'a> Die<'d, 'a> {
    pub fn tag(&self) -> DwTag {
        self.entry.tag()
    }

    pub fn number(&self, attribute: DwAt) -> Option<u64> {
        self.entry.attr(attribute)?.udata_value()
    }

    fn has(&self, attribute: DwAt) -> bool {
        self.entry.attr(attribute).is_some()
    }

    pub fn flag(&self, attribute: DwAt) -> bool {
        matches!(self.entry.attr_value(attribute), Some(AttributeValue::Flag(true)))
    }

    pub fn follow(&self, attribute: DwAt) -> Option<Self> {
        let units = &self.debug.units;
        let (index, offset) = match self.entry.attr_value(attribute)? {
            AttributeValue::UnitRef(offset) => return self.debug.die(self.unit, offset),
            AttributeValue::DebugInfoRef(offset) => units
                .iter()
                .enumerate()
                .find_map(|(index, (header, _))| Some((index, offset.to_unit_offset(header)?)))?,
            AttributeValue::DebugTypesRef(wanted) => {
                units.iter().enumerate().find_map(|(index, (header, _))| match header.type_() {
                    gimli::UnitType::Type { type_signature, type_offset } if type_signature == wanted => {
                        Some((index, type_offset))
                    }
                    _ => None,
                })?
            }
            _ => return None,
        };
        self.debug.die(self.debug.unit(index)?, offset)
    }

    /// This entry, then the declarations that it completes.
    fn with_origins(&self) -> impl Iterator<Item = Self> + use<'d, 'a> {
        std::iter::successors(Some(self.clone()), |die| {
            die.follow(gimli::DW_AT_abstract_origin).or_else(|| die.follow(gimli::DW_AT_specification))
        })
        .take(MOST_HOPS)
    }

    pub fn name(&self) -> Option<Cow<'a, str>> {
        self.with_origins().find_map(|die| {
            Some(
                die.debug.dwarf.attr_string(die.unit, die.entry.attr_value(gimli::DW_AT_name)?).ok()?.to_string_lossy(),
            )
        })
    }

    /// Its type with typedefs and qualifiers removed, and whether `const` was among them. `None` is `void`.
    pub fn plain_type(&self) -> (Option<Self>, bool) {
        let mut ty = self.with_origins().find_map(|die| die.follow(gimli::DW_AT_type));
        let mut constant = false;
        for _ in 0..MOST_HOPS {
            let transparent = [
                gimli::DW_TAG_typedef,
                gimli::DW_TAG_const_type,
                gimli::DW_TAG_volatile_type,
                gimli::DW_TAG_restrict_type,
                gimli::DW_TAG_atomic_type,
            ];
            let Some(wrapper) = ty.take_if(|die| transparent.contains(&die.tag())) else { break };
            constant |= wrapper.tag() == gimli::DW_TAG_const_type;
            ty = wrapper.follow(gimli::DW_AT_type);
        }
        (ty.map(|die| die.follow(gimli::DW_AT_signature).unwrap_or(die)), constant)
    }

    pub fn children(&self) -> Vec<Self> {
        let mut found = Vec::new();
        let Ok(mut tree) = self.unit.entries_tree(Some(self.entry.offset())) else { return found };
        let Ok(root) = tree.root() else { return found };
        let mut children = root.children();
        while let Ok(Some(child)) = children.next() {
            found.push(Self { debug: self.debug, unit: self.unit, entry: child.entry().clone() });
        }
        found
    }

    /// The first entry at any depth below this one that `wanted` accepts.
    fn find(&self, tag: DwTag, wanted: impl Fn(&Self) -> bool) -> Option<Self> {
        let mut cursor = self.unit.entries_at_offset(self.entry.offset()).ok()?;
        while let Some(entry) = cursor.next_dfs().ok()? {
            if let Some(die) = (entry.tag() == tag)
                .then(|| Self { debug: self.debug, unit: self.unit, entry: entry.clone() })
                .filter(&wanted)
            {
                return Some(die);
            }
        }
        None
    }

    fn ranges(&self) -> impl Iterator<Item = gimli::Range> + use<'a> {
        let mut ranges = self.debug.dwarf.die_ranges(self.unit, &self.entry).ok();
        std::iter::from_fn(move || ranges.as_mut()?.next().ok()?)
    }
}
