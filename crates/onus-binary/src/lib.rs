//! ELF, PE and Mach-O files: sections, symbols, functions, instructions and debug types. Nothing here runs code.
//!
//! Internal to onus: only the command line is a stable interface.

pub mod abi;
pub mod code;
pub mod ctype;
pub mod dwarf;
mod elf;
mod functions;
mod gaps;
pub mod image;
pub mod layout;
mod libraries;
mod names;
mod pdb;
mod places;
mod platform;
mod references;
mod strings;
mod symbols;
mod types;
mod unlinked;
mod unwind;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub use elf::Linkage;
pub use functions::{Function, Source};
pub use libraries::Library;
use object::read::macho::{FatArch, MachOFatFile32, MachOFatFile64};
use object::{FileKind, Object, ObjectSection, ObjectSegment, SectionKind};
use onus_core::evidence::{Architecture, Format, Subject};
use onus_core::{Code, Digest, Error, Result, Rva, text};
pub use places::{GHIDRA_BASE, Notation};
pub use platform::{Platform, System};
pub use references::{Reference, ReferenceKind};
pub use strings::{Encoding, FoundString};
pub use symbols::{Import, Symbol, SymbolKind, demangle};
pub use unlinked::undefined_in_object;

/// A part of the file that is loaded into memory.
#[derive(Debug, Clone)]
pub struct Section {
    pub name: String,
    pub rva: Rva,
    pub size: u64,
    /// Where its bytes are in the whole file. Empty for zero-filled memory.
    pub file: Range<usize>,
    pub executable: bool,
    pub writable: bool,
}

impl Section {
    pub fn contains(&self, rva: Rva) -> bool {
        rva.0
            .checked_sub(self.rva.0)
            .is_some_and(|offset| offset < self.size)
    }
}

pub struct Binary {
    path: PathBuf,
    map: onus_files::Mmap,
    /// The image inside the file: all of it, or one slice of a universal file.
    slice: Range<usize>,
    pub format: Format,
    pub architecture: Architecture,
    /// The other slices of a universal file.
    pub other_slices: Vec<Architecture>,
    pub image_base: u64,
    /// Whether code may name addresses outright, and not only relative to itself.
    absolute_addresses: bool,
    /// In the order of their addresses.
    pub sections: Vec<Section>,
    subject: OnceLock<Subject>,
    symbols: OnceLock<Vec<Symbol>>,
    imports: OnceLock<Vec<Import>>,
    functions: OnceLock<Vec<Function>>,
    debug_file: OnceLock<Option<Box<Binary>>>,
}

fn architecture_of(found: object::Architecture) -> Option<Architecture> {
    match found {
        object::Architecture::I386 => Some(Architecture::X86),
        object::Architecture::X86_64 => Some(Architecture::X86_64),
        object::Architecture::Aarch64 => Some(Architecture::Arm64),
        object::Architecture::Arm => Some(Architecture::Arm),
        _ => None,
    }
}

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::unreadable(format!("the file is truncated or damaged: {error}"))
}

fn slices_of<A: FatArch>(arches: &[A], file: &[u8]) -> Result<Vec<(Architecture, Range<usize>)>> {
    let slice = |arch: &A| {
        let architecture = architecture_of(arch.architecture())?;
        let start = arch.file_range().0 as usize;
        Some(
            arch.data(file)
                .map(|bytes| (architecture, start..start + bytes.len()))
                .map_err(damaged),
        )
    };
    arches.iter().filter_map(slice).collect()
}

const SYSTEM_LIBRARIES: [&str; 6] = [
    "/usr/lib/x86_64-linux-gnu",
    "/lib/x86_64-linux-gnu",
    "/usr/lib64",
    "/lib64",
    "/usr/lib",
    "/usr/local/lib",
];

/// In `folder`; failing that, a bare library name is looked up among the system's.
pub fn locate(folder: &Path, name: &Path) -> PathBuf {
    let is_library_name =
        name.components().count() == 1 && name.to_string_lossy().starts_with("lib");
    let system = SYSTEM_LIBRARIES
        .iter()
        .filter(|_| is_library_name)
        .map(Path::new);
    let mut candidates = [folder]
        .into_iter()
        .chain(system)
        .map(|folder| folder.join(name));
    candidates
        .find(|path| path.exists())
        .unwrap_or_else(|| folder.join(name))
}

impl Binary {
    /// `wanted` picks the slice of a universal file; without it, x86-64 is preferred.
    pub fn open(path: &Path, wanted: Option<Architecture>) -> Result<Self> {
        let path = &locate(Path::new(""), path);
        let map = onus_files::map(path)?;
        Self::parse(path, map, wanted).map_err(|error| error.at(path.display()))
    }

    fn parse(path: &Path, map: onus_files::Mmap, wanted: Option<Architecture>) -> Result<Self> {
        let (format, slices) = match FileKind::parse(&*map) {
            Ok(FileKind::Elf32 | FileKind::Elf64) => (Format::Elf, Vec::new()),
            Ok(FileKind::Pe32 | FileKind::Pe64) => (Format::Pe, Vec::new()),
            Ok(FileKind::MachO32 | FileKind::MachO64) => (Format::MachO, Vec::new()),
            Ok(FileKind::MachOFat32) => (
                Format::MachOUniversal,
                slices_of(
                    MachOFatFile32::parse(&*map).map_err(damaged)?.arches(),
                    &map,
                )?,
            ),
            Ok(FileKind::MachOFat64) => (
                Format::MachOUniversal,
                slices_of(
                    MachOFatFile64::parse(&*map).map_err(damaged)?.arches(),
                    &map,
                )?,
            ),
            _ => return Err(Error::unreadable("this is not an ELF, PE or Mach-O file")),
        };
        let preferred = wanted.unwrap_or(Architecture::X86_64);
        let chosen = slices
            .iter()
            .find(|(architecture, _)| *architecture == preferred)
            .or(slices.first());
        let slice = chosen.map_or(0..map.len(), |(_, range)| range.clone());
        let file = object::File::parse(&map[slice.clone()]).map_err(damaged)?;
        let architecture = architecture_of(file.architecture())
            .filter(|_| file.is_little_endian())
            .ok_or_else(|| {
                Error::not_evaluable(
                    Code::UnsupportedArchitecture,
                    format!(
                        "its architecture is {:?}; onus reads little-endian x86, x86-64 and ARM",
                        file.architecture()
                    ),
                )
            })?;
        if wanted.is_some_and(|wanted| wanted != architecture) {
            let present = if slices.is_empty() {
                architecture.to_string()
            } else {
                text::join(slices.iter().map(|slice| slice.0), ", ")
            };
            return Err(Error::usage(format!(
                "it has no {preferred} code, only {present}"
            )));
        }
        if file.kind() == object::ObjectKind::Relocatable {
            return Err(Error::unreadable(
                "this is an object file, whose code has no addresses yet",
            )
            .hint("link it into a library or a program"));
        }
        let image_base = match format {
            Format::Pe => file.relative_address_base(),
            _ => file
                .segments()
                .filter(|segment| segment.file_range().1 > 0)
                .map(|segment| segment.address() & !0xfff)
                .min()
                .unwrap_or(0),
        };
        let fixed_address = format == Format::Elf && file.kind() == object::ObjectKind::Executable;
        Ok(Self {
            sections: loaded_sections(&file, image_base, &slice)?,
            absolute_addresses: image_base != 0 && (fixed_address || !file.is_64()),
            other_slices: slices
                .iter()
                .map(|slice| slice.0)
                .filter(|&other| other != architecture)
                .collect(),
            path: path.to_owned(),
            map,
            slice,
            format,
            architecture,
            image_base,
            subject: OnceLock::new(),
            symbols: OnceLock::new(),
            imports: OnceLock::new(),
            functions: OnceLock::new(),
            debug_file: OnceLock::new(),
        })
    }

    fn object(&self) -> object::File<'_> {
        object::File::parse(self.image()).expect("these bytes were parsed when the file was opened")
    }

    fn image(&self) -> &[u8] {
        &self.map[self.slice.clone()]
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file_bytes(&self) -> &[u8] {
        &self.map
    }

    /// Hashes the file on first use.
    pub fn subject(&self) -> &Subject {
        self.subject.get_or_init(|| {
            let path = std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
            Subject::new(
                &path.to_string_lossy(),
                Digest::of(&self.map),
                self.format,
                Some(self.architecture),
            )
        })
    }

    /// The linker's name for this build: a GNU build id, a Mach-O UUID, or a PDB's GUID and age.
    pub fn build_id(&self) -> Option<Vec<u8>> {
        let file = self.object();
        let pdb = || {
            file.pdb_info()
                .ok()
                .flatten()
                .map(|info| [&info.guid()[..], &info.age().to_be_bytes()].concat())
        };
        file.build_id()
            .ok()
            .flatten()
            .map(<[u8]>::to_vec)
            .or_else(|| file.mach_uuid().ok().flatten().map(Vec::from))
            .or_else(pdb)
    }

    pub fn entry(&self) -> Option<Rva> {
        let file = self.object();
        // LC_MAIN gives an offset, and everything else an address.
        let entry = Rva(file
            .entry()
            .checked_sub(self.image_base)
            .unwrap_or(file.entry()));
        self.is_code(entry).then_some(entry)
    }

    pub fn pointer_size(&self) -> usize {
        if matches!(self.architecture, Architecture::X86 | Architecture::Arm) {
            4
        } else {
            8
        }
    }

    pub fn rva_of(&self, address: u64) -> Option<Rva> {
        address
            .checked_sub(self.image_base)
            .map(Rva)
            .filter(|&rva| self.section_at(rva).is_some())
    }

    pub fn section_at(&self, rva: Rva) -> Option<&Section> {
        let after = self.sections.partition_point(|section| section.rva <= rva);
        self.sections[..after]
            .last()
            .filter(|section| section.contains(rva))
    }

    pub fn is_code(&self, rva: Rva) -> bool {
        self.section_at(rva)
            .is_some_and(|section| section.executable)
    }

    pub fn bytes_of(&self, section: &Section) -> &[u8] {
        &self.map[section.file.clone()]
    }

    /// The file's bytes from `rva` to the end of its section.
    pub fn bytes_at(&self, rva: Rva) -> &[u8] {
        self.section_at(rva)
            .and_then(|section| {
                self.bytes_of(section)
                    .get((rva.0 - section.rva.0) as usize..)
            })
            .unwrap_or_default()
    }

    pub fn file_offset(&self, rva: Rva) -> Option<u64> {
        let section = self.section_at(rva)?;
        let offset = rva.0 - section.rva.0;
        (offset < section.file.len() as u64).then(|| section.file.start as u64 + offset)
    }

    /// Why the code in the file may not be the code that runs.
    pub fn packing(&self) -> Option<String> {
        let empty = self.sections.iter().find(|section| {
            section.executable && section.size > 4096 + 2 * section.file.len() as u64
        });
        let upx =
            memchr::memmem::find(&self.image()[..self.image().len().min(1024)], b"UPX!").is_some();
        match empty {
            _ if upx => Some(
                "The file is packed with UPX, so its real code is not visible; unpack it first."
                    .to_owned(),
            ),
            Some(section) => Some(format!(
                "The code of section {} is not in the file, which may be packed or hold only debug information.",
                section.name
            )),
            None => None,
        }
    }
}

fn loaded_sections(
    file: &object::File<'_>,
    base: u64,
    slice: &Range<usize>,
) -> Result<Vec<Section>> {
    let segments: Vec<_> = file.segments().collect();
    let place = |name: &str,
                 address: u64,
                 size: u64,
                 (offset, length): (u64, u64),
                 executable: bool,
                 writable: bool| {
        let length = length.min(size);
        let in_file = length == 0
            || offset
                .checked_add(length)
                .is_some_and(|end| end <= slice.len() as u64);
        if !in_file || address.checked_add(size).is_none() {
            return Err(damaged(format!("section {name} runs past its end")));
        }
        let start = if length == 0 {
            0
        } else {
            slice.start + offset as usize
        };
        Ok(Section {
            name: name.to_owned(),
            rva: Rva(address - base),
            size,
            file: start..start + length as usize,
            executable,
            writable,
        })
    };
    let mut sections = Vec::new();
    for section in file
        .sections()
        .filter(|section| section.size() > 0 && section.address() > base)
    {
        let segment = segments.iter().find(|segment| {
            section
                .address()
                .checked_sub(segment.address())
                .is_some_and(|at| at < segment.size())
        });
        let Some(segment) = segment.filter(|_| section.kind() != SectionKind::UninitializedTls)
        else {
            continue;
        };
        let name = String::from_utf8_lossy(section.name_bytes().unwrap_or_default());
        let executable = section.kind() == SectionKind::Text
            || (segment.permissions().executable()
                && (name.ends_with("stubs") || name == "__stub_helper"));
        let in_file = section.file_range().unwrap_or_default();
        sections.push(place(
            &name,
            section.address(),
            section.size(),
            in_file,
            executable,
            segment.permissions().writable(),
        )?);
    }
    // A file may be stripped of its section table.
    if sections.is_empty() {
        for (index, segment) in segments
            .iter()
            .enumerate()
            .filter(|(_, segment)| segment.size() > 0 && segment.address() >= base)
        {
            let rights = segment.permissions();
            sections.push(place(
                &format!("segment{index}"),
                segment.address(),
                segment.size(),
                segment.file_range(),
                rights.executable(),
                rights.writable(),
            )?);
        }
    }
    sections.sort_by_key(|section| section.rva);
    Ok(sections)
}
