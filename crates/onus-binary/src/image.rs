//! A PE or Mach-O file as its own system would lay it out in memory, with all that the loader has to fill in.

mod macho;
mod pe;

use std::collections::BTreeMap;

use onus_core::{Code, Error, Result, Rva};

use crate::{Binary, damaged};

/// No real image is larger, and a damaged header must not be able to fill the disk.
const MOST_BYTES: u64 = 1 << 31;

pub struct Segment<'a> {
    pub rva: Rva,
    /// What `bytes` does not fill is zero.
    pub size: u64,
    pub bytes: &'a [u8],
    pub writable: bool,
    pub executable: bool,
}

/// A DLL that onus links exports the bounds of MinGW's list of pseudo-relocations under this name, and under it with `_end`.
/// Other DLLs apply that list in their own start-up code.
pub const PSEUDO_RELOCATIONS: &str = "onus_pseudo_relocations";

/// What a pointer in the image points at once it is loaded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pointee {
    /// This offset from the image's start, which may have wrapped.
    Own(u64),
    Import {
        /// As the file names it. `None` where any library may define the symbol.
        library: Option<String>,
        /// As C has it. An ordinal is `#7`.
        name: String,
        addend: i64,
    },
}

/// What starts a PE image, after its initialisers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryPoint {
    Library(Rva),
    /// Of a program whose start-up code can be stopped before `main`.
    Program(Rva),
}

#[derive(Default)]
pub struct Image<'a> {
    pub segments: Vec<Segment<'a>>,
    /// By the place of each pointer.
    pub fixups: BTreeMap<Rva, Pointee>,
    /// By their names in C, and by their ordinals as `#7`.
    pub exports: BTreeMap<String, Rva>,
    /// The places of pointers to functions that run at load time, in order.
    pub initialiser_slots: Vec<Rva>,
    /// Functions that run after those.
    pub initialisers: Vec<Rva>,
    pub entry_point: Option<EntryPoint>,
    /// A PE file's `IMAGE_TLS_DIRECTORY`.
    pub thread_storage: Option<Rva>,
}

impl Image<'_> {
    pub fn size(&self) -> u64 {
        let ends = self
            .segments
            .iter()
            .map(|segment| segment.rva.0.saturating_add(segment.size));
        ends.max().unwrap_or(0)
    }

    fn holds(&self, place: Rva, bytes: u64) -> bool {
        self.segments.iter().any(|segment| {
            let offset = place.0.checked_sub(segment.rva.0);
            offset.is_some_and(|offset| offset.saturating_add(bytes) <= segment.size)
        })
    }

    /// The pointer that the file has at this place.
    fn stored_at(&self, place: Rva, width: usize) -> Result<u64> {
        let stored = self.segments.iter().find_map(|segment| {
            let offset = usize::try_from(place.0.checked_sub(segment.rva.0)?).ok()?;
            segment.bytes.get(offset..)?.get(..width)
        });
        let stored = stored
            .ok_or_else(|| damaged(format!("a relocation at {place} is outside its data")))?;
        let mut bytes = [0; 8];
        bytes[..width].copy_from_slice(stored);
        Ok(u64::from_le_bytes(bytes))
    }
}

fn cannot_load(why: impl Into<String>) -> Error {
    Error::not_evaluable(Code::CannotLoad, why)
}

impl Binary {
    /// The address of RVA 0, counted from where the loader says that it put the file.
    pub fn load_offset(&self) -> u64 {
        match self.object() {
            object::File::Pe32(file) if pe::is_fixed(&file) => self.image_base,
            object::File::Pe64(file) if pe::is_fixed(&file) => self.image_base,
            object::File::MachO64(file) if macho::is_fixed(&file) => self.image_base,
            object::File::Elf32(_) | object::File::Elf64(_) => self.image_base,
            _ => 0,
        }
    }

    /// Whether it is a Windows program whose start-up code onus cannot run without running `main` too.
    pub fn starts_only_whole(&self) -> bool {
        match self.object() {
            object::File::Pe32(file) => pe::starts_only_whole(self, &file),
            object::File::Pe64(file) => pe::starts_only_whole(self, &file),
            _ => false,
        }
    }

    /// The libraries that a PE or Mach-O file names.
    pub fn linked_libraries(&self) -> Vec<String> {
        if let object::File::MachO64(file) = self.object() {
            return macho::libraries(&file).unwrap_or_default();
        }
        let slots = match self.object() {
            object::File::Pe32(file) => crate::symbols::pe_import_slots(&file),
            object::File::Pe64(file) => crate::symbols::pe_import_slots(&file),
            _ => None,
        };
        let mut names: Vec<_> = slots
            .into_iter()
            .flatten()
            .map(|slot| slot.library)
            .collect();
        names.sort();
        names.dedup();
        names
    }

    /// Refuses a file whose code would not be the code that runs on its own system.
    pub fn check_is_loadable(&self) -> Result<()> {
        if let Some(why) = self.packing() {
            return Err(cannot_load(why.trim_end_matches('.')).at(self.path.display()));
        }
        if self.has_packed_relocations() {
            let error = cannot_load("onus does not unpack Android's relocations");
            return Err(error
                .hint("link with --pack-dyn-relocs=none")
                .at(self.path.display()));
        }
        match self
            .gaps_in_names()
            .into_iter()
            .find(|_| self.format != onus_core::evidence::Format::Elf)
        {
            Some(gap) => Err(cannot_load(gap.to_string()).hint(gap.cure)),
            None => Ok(()),
        }
    }

    pub fn lay_out(&self) -> Result<Image<'_>> {
        self.check_is_loadable()?;
        self.read_image().map_err(|error| {
            Error {
                hint: error.hint.clone(),
                ..cannot_load(error.message)
            }
            .at(self.path.display())
        })
    }

    fn read_image(&self) -> Result<Image<'_>> {
        let image = match self.object() {
            object::File::Pe32(file) => pe::lay_out(self, &file)?,
            object::File::Pe64(file) => pe::lay_out(self, &file)?,
            object::File::MachO64(file) => macho::lay_out(self, &file)?,
            _ => return Err(cannot_load("it is neither PE nor 64-bit Mach-O")),
        };
        if image.size() > MOST_BYTES {
            return Err(damaged("it asks for more than 2 GiB of memory"));
        }
        let places = image
            .fixups
            .keys()
            .chain(&image.initialiser_slots)
            .chain(&image.thread_storage);
        for place in places {
            if !image.holds(*place, self.pointer_size() as u64) {
                return Err(damaged(format!(
                    "it has its loader write to {place}, outside its memory"
                )));
            }
        }
        Ok(image)
    }
}
