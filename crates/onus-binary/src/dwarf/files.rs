//! Finds the files that hold a binary's DWARF: its own, a separate debug file, dwz's shared file, and split units.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gimli::{DwarfPackageSections, DwarfSections, DwoId, EndianSlice, LittleEndian, SectionId};
use object::{Object, ObjectSection};
use onus_core::Gap;
use onus_files::Mmap;

use super::{Debug, Dwarf, Read, Role};
use crate::Binary;

type Sections<'a> = DwarfSections<Cow<'a, [u8]>>;
type LoadError = Box<dyn std::error::Error>;

/// A file beside the binary. It need not be one that could be loaded: a `.dwo` is an object file.
struct Companion {
    path: PathBuf,
    map: Mmap,
}

impl Companion {
    fn open(path: PathBuf) -> Option<Self> {
        let map = onus_files::map(&path).ok()?;
        object::File::parse(&*map).ok()?;
        Some(Self { path, map })
    }

    fn object(&self) -> object::File<'_> {
        object::File::parse(&*self.map).expect("these bytes were parsed when the file was opened")
    }
}

fn section<'a>(file: &object::File<'a>, name: Option<&str>) -> Result<Cow<'a, [u8]>, LoadError> {
    let Some((name, first)) = name.and_then(|name| Some((name, file.section_by_name(name)?)))
    else {
        return Ok(Cow::Borrowed(&[]));
    };
    // An object file keeps each type unit in a section of its own, all under one name.
    let mut bytes = first.uncompressed_data()?;
    for more in file
        .sections()
        .filter(|other| other.index() != first.index() && other.name() == Ok(name))
    {
        bytes.to_mut().extend_from_slice(&more.uncompressed_data()?);
    }
    Ok(bytes)
}

fn load<'a>(file: &object::File<'a>, path: &Path, role: Role) -> Read<Sections<'a>> {
    let name = |id: SectionId| match id {
        SectionId::DebugMacro | SectionId::DebugMacinfo => None,
        _ if role == Role::Split => id.dwo_name(),
        _ => Some(id.name()),
    };
    DwarfSections::load(|id| section(file, name(id))).map_err(|error| unreadable(path, error))
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> Gap {
    Gap::new(
        path.display(),
        format!("its debug information cannot be read: {error}"),
        "build it again",
    )
}

fn borrow<'a>(sections: &'a Sections<'_>, supplementary: Option<&'a Sections<'_>>) -> Dwarf<'a> {
    sections.borrow_with_sup(supplementary, |bytes| EndianSlice::new(bytes, LittleEndian))
}

/// A path of the system, under each folder above `file` too: packages are often unpacked and not installed.
fn under_each_root(file: &Path, path: &Path) -> Vec<PathBuf> {
    file.ancestors()
        .skip(1)
        .map(|root| root.join(path.strip_prefix("/").unwrap_or(path)))
        .collect()
}

fn by_build_id(file: &Path, id: &[u8]) -> Vec<PathBuf> {
    let Some((first, rest)) = id.split_first() else {
        return Vec::new();
    };
    under_each_root(
        file,
        format!(
            "/usr/lib/debug/.build-id/{first:02x}/{}.debug",
            hex::encode(rest)
        )
        .as_ref(),
    )
}

/// The name and identity of the shared file: in `.gnu_debugaltlink`, or in DWARF 5's `.debug_sup`.
fn supplementary_link(file: &object::File<'_>) -> Option<(PathBuf, Vec<u8>)> {
    let path = |name: &[u8]| PathBuf::from(String::from_utf8_lossy(name).into_owned());
    if let Ok(Some((name, id))) = file.gnu_debugaltlink() {
        return Some((path(name), id.to_vec()));
    }
    // A version of two bytes and a flag come first. The checksum follows the name, behind its length of one byte.
    let bytes = file
        .section_by_name(".debug_sup")?
        .uncompressed_data()
        .ok()?;
    let name = bytes.get(3..)?.split(|&byte| byte == 0).next()?;
    Some((path(name), bytes.get(3 + name.len() + 2..)?.to_vec()))
}

/// `None` where the debug information needs no such file.
fn find_supplementary(holder: &Binary) -> Read<Option<Companion>> {
    let Some((name, id)) = supplementary_link(&holder.object()) else {
        return Ok(None);
    };
    let real = holder
        .path
        .canonicalize()
        .unwrap_or_else(|_| holder.path.clone());
    let mut places = vec![
        real.with_file_name("").join(&name),
        real.with_file_name(name.file_name().unwrap_or_default()),
    ];
    places.extend(under_each_root(&real, &name));
    places.extend(by_build_id(&real, &id));
    let is_it = |companion: &Companion| {
        let file = companion.object();
        file.build_id() == Ok(Some(&id))
            || supplementary_link(&file).is_some_and(|(_, own)| own == id)
    };
    let missing = || {
        let why = format!(
            "part of its debug information is in {}, which is missing or of another build",
            name.display()
        );
        Gap::new(
            holder.path.display(),
            why,
            "install the debug package that has it, or put it beside this file",
        )
    };
    places
        .into_iter()
        .filter_map(Companion::open)
        .find(is_it)
        .map(Some)
        .ok_or_else(missing)
}

/// A unit in the binary that stands for a split one.
struct Skeleton {
    unit: usize,
    id: DwoId,
    name: PathBuf,
    compiled_in: PathBuf,
}

impl<'a> Debug<'a> {
    fn new(binary: &'a Binary, path: &'a Path, missing: Vec<Gap>) -> Self {
        Self {
            binary,
            path,
            parts: Vec::new(),
            units: Vec::new(),
            by_signature: HashMap::new(),
            missing,
            index: OnceCell::new(),
        }
    }

    fn skeletons(&self, has_address_table: bool) -> Vec<Skeleton> {
        let mut found = Vec::new();
        for (index, lazy) in self.units.iter().enumerate() {
            // Before DWARF 5 the header does not tell, but only split units have a table of addresses.
            let may_be_one = matches!(lazy.header.type_(), gimli::UnitType::Skeleton(_))
                || (lazy.header.version() < 5 && has_address_table);
            // A unit that cannot be parsed is reported by whatever reads it.
            if may_be_one
                && let Ok(root) = self.root(index)
                && let Some(id) = root.unit.dwo_id
            {
                let text = |attribute| {
                    root.text(attribute)
                        .ok()
                        .flatten()
                        .map(|text| PathBuf::from(text.into_owned()))
                };
                let name = text(gimli::DW_AT_dwo_name)
                    .or_else(|| text(gimli::DW_AT_GNU_dwo_name))
                    .unwrap_or_default();
                found.push(Skeleton {
                    unit: index,
                    id,
                    name,
                    compiled_in: text(gimli::DW_AT_comp_dir).unwrap_or_default(),
                });
            }
        }
        found
    }

    /// Adds the part if it holds the unit that `skeleton` stands for.
    fn add_split(&mut self, dwarf: Dwarf<'a>, skeleton: &Skeleton) -> bool {
        let mut headers = dwarf.units();
        let mut ids = std::iter::from_fn(|| headers.next().ok()?)
            .map(|header| dwarf.unit(header).ok()?.dwo_id);
        let is_it = ids.any(|id| id == Some(skeleton.id));
        if is_it {
            self.add_part(dwarf, Role::Split, Some(skeleton.unit));
        }
        is_it
    }
}

impl Skeleton {
    /// Where the compiler left it, and beside the binary.
    fn files(&self, binary: &Path) -> Vec<Companion> {
        let folder = binary.with_file_name("");
        let file_name = self.name.file_name().unwrap_or_default();
        let mut places = vec![
            folder.join(&self.compiled_in).join(&self.name),
            folder.join(&self.name),
            folder.join(file_name),
        ];
        places.dedup();
        places.into_iter().filter_map(Companion::open).collect()
    }
}

impl Binary {
    /// Runs `read` on the file's DWARF. `None` where it has none, inside it or in a debug file of the same build.
    pub fn with_dwarf<T>(&self, read: impl FnOnce(&Debug<'_>) -> T) -> Option<T> {
        let holder = if self.has_dwarf() {
            self
        } else {
            self.debug_file().filter(|file| file.has_dwarf())?
        };
        let mut missing = Vec::new();
        let mut or_missing = |gap| missing.push(gap);
        let Ok(own) = load(&holder.object(), &holder.path, Role::Main).map_err(&mut or_missing)
        else {
            return Some(read(&Debug::new(self, &holder.path, missing)));
        };
        let shared_file = find_supplementary(holder)
            .map_err(&mut or_missing)
            .ok()
            .flatten();
        let shared = shared_file.as_ref().and_then(|file| {
            load(&file.object(), &file.path, Role::Supplementary)
                .map_err(&mut or_missing)
                .ok()
        });
        let main = borrow(&own, shared.as_ref());

        // Entries borrow from the files, so all of those are opened before any part is added for good.
        let mut probe = Debug::new(self, &holder.path, Vec::new());
        probe.add_part(borrow(&own, shared.as_ref()), Role::Main, None);
        let skeletons = probe.skeletons(holder.object().section_by_name(".debug_addr").is_some());
        let package_file = Companion::open(format!("{}.dwp", self.path.display()).into())
            .filter(|_| !skeletons.is_empty());
        let package_sections = package_file.as_ref().and_then(|file| {
            let object = file.object();
            let loaded = DwarfPackageSections::load(|id| section(&object, id.dwo_name()));
            loaded
                .map_err(|error| or_missing(unreadable(&file.path, error)))
                .ok()
        });
        let empty = EndianSlice::new(&[], LittleEndian);
        let package = package_sections.as_ref().and_then(|sections| {
            let borrowed = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian), empty);
            borrowed
                .map_err(|error| or_missing(unreadable(&holder.path, error)))
                .ok()
        });
        let split_files: Vec<_> = skeletons
            .iter()
            .map(|skeleton| skeleton.files(&self.path))
            .collect();
        // A candidate that cannot be read leaves its unit missing, which is reported below.
        let split_sections: Vec<Vec<_>> = split_files
            .iter()
            .map(|files| {
                files
                    .iter()
                    .filter_map(|file| load(&file.object(), &file.path, Role::Split).ok())
                    .collect()
            })
            .collect();

        let mut debug = Debug::new(self, &holder.path, missing);
        debug.add_part(borrow(&own, shared.as_ref()), Role::Main, None);
        if let Some(shared) = &shared {
            debug.add_part(borrow(shared, None), Role::Supplementary, None);
        }
        for (skeleton, candidates) in skeletons.iter().zip(&split_sections) {
            let packed = package
                .as_ref()
                .and_then(|package| package.find_cu(skeleton.id, &main).ok()?);
            let loose = candidates.iter().map(|sections| {
                let mut dwarf = borrow(sections, None);
                dwarf.make_dwo(&main);
                dwarf
            });
            if !packed
                .into_iter()
                .chain(loose)
                .any(|dwarf| debug.add_split(dwarf, skeleton))
            {
                let why = format!(
                    "the unit {} is missing or of another build",
                    skeleton.name.display()
                );
                debug.missing.push(Gap::new(
                    holder.path.display(),
                    why,
                    "put it, or a .dwp of all units, beside the binary",
                ));
            }
        }
        if let Some(package) = &package {
            for row in 1..=package.tu_index.unit_count() {
                match package.tu_sections(row, &main) {
                    Ok(dwarf) => debug.add_part(dwarf, Role::Split, None),
                    Err(error) => debug.missing.push(debug.damaged(error)),
                }
            }
        }
        Some(read(&debug))
    }

    fn has_dwarf(&self) -> bool {
        self.object()
            .section_by_name(".debug_info")
            .is_some_and(|section| section.file_range().is_some())
    }

    /// Looks where GDB and LLDB do, and accepts only a file of this very build.
    pub(crate) fn debug_file(&self) -> Option<&Self> {
        self.debug_file
            .get_or_init(|| self.find_debug_file().map(Box::new))
            .as_deref()
    }

    fn find_debug_file(&self) -> Option<Self> {
        let real = self.path.canonicalize().ok()?;
        let (folder, name) = (real.parent()?, real.file_name()?);
        let file = self.object();
        let link = file.gnu_debuglink().ok().flatten();
        let id = self.build_id();
        let mut places = vec![
            PathBuf::from(format!("{}.dSYM/Contents/Resources/DWARF", real.display())).join(name),
        ];
        if let Some(linked) =
            link.and_then(|(name, _)| Path::new(std::str::from_utf8(name).ok()?).file_name())
        {
            let system =
                Path::new("/usr/lib/debug").join(folder.strip_prefix("/").unwrap_or(folder));
            places.extend([
                folder.join(linked),
                folder.join(".debug").join(linked),
                system.join(linked),
            ]);
        }
        places.extend(by_build_id(&real, id.as_deref().unwrap_or_default()));
        places.push(format!("{}.debug", real.display()).into());
        let same_build = |other: &Self| match &id {
            Some(_) => other.build_id() == id,
            None => link.is_some_and(|(_, crc)| crc32fast::hash(other.file_bytes()) == crc),
        };
        let others = places
            .iter()
            .filter(|place| **place != real && place.is_file());
        others
            .filter_map(|place| Self::open(place, Some(self.architecture)).ok())
            .find(same_build)
    }
}
