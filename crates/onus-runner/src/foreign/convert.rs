//! Rewrites a PE or Mach-O image as an ELF library. Its code and data keep their bytes and their offsets.

use std::path::Path;

use onus_binary::Binary;
use onus_binary::image::{EntryPoint, Image, Pointee};
use onus_core::{Result, Rva};

use super::elf::{Definition, Library, Word};

/// An import has this before its name, so that the C library here, which has other conventions, never defines it.
pub const SHIM_PREFIX: &str = "onus_shim_";

pub fn shim(name: &str, addend: i64) -> Word {
    Word::Symbol {
        name: format!("{SHIM_PREFIX}{name}"),
        addend,
    }
}

/// `bind` says what an import stands for, from its library, its name and its addend. Libraries start by their `rank`.
pub fn library_of<'a>(
    binary: &Binary,
    image: &'a Image<'a>,
    rank: usize,
    mut bind: impl FnMut(Option<&str>, &str, i64) -> Word,
) -> Library<'a> {
    let mut library = Library {
        address: binary.load_offset(),
        size: image.size(),
        segments: &image.segments,
        ..Library::default()
    };
    for (place, pointee) in &image.fixups {
        let word = match pointee {
            Pointee::Own(offset) => Word::Own(*offset),
            Pointee::Import {
                library,
                name,
                addend,
            } => bind(library.as_deref(), name, *addend),
        };
        library.words.insert(place.0, word);
    }
    let own = |place: Option<Rva>| place.map_or(Word::Number(0), |place| Word::Own(place.0));
    let (library_entry, program_entry) = match image.entry_point {
        Some(EntryPoint::Library(entry)) => (Some(entry), None),
        Some(EntryPoint::Program(entry)) => (None, Some(entry)),
        None => (None, None),
    };
    // Without a fixup, the slot holds the address for which the file was linked.
    let stored = |slot: Rva| {
        Word::Number(
            binary
                .bytes_at(slot)
                .first_chunk()
                .map_or(0, |bytes| u64::from_le_bytes(*bytes)),
        )
    };
    let listed = image.initialiser_slots.iter().map(|slot| {
        library
            .words
            .get(&slot.0)
            .cloned()
            .unwrap_or_else(|| stored(*slot))
    });
    let initialisers: Vec<_> = listed
        .chain(
            image
                .initialisers
                .iter()
                .map(|function| Word::Own(function.0)),
        )
        .collect();
    library.description = vec![
        Word::Number(0),
        Word::Number(rank as u64),
        Word::Own(0),
        Word::Number(library.address),
        Word::Number(library.size),
        own(library_entry),
        own(program_entry),
        own(image.thread_storage),
        Word::Number(initialisers.len() as u64),
    ];
    library.description.extend(initialisers);
    library.needed.push("shims.so".to_owned());
    library
}

/// Converts a library that onus has built. Imports for which `is_bound` is false hold just their addends. With `supplies`,
/// each function that it defines serves as the import of that name.
pub fn convert_built(
    built: &Binary,
    is_bound: impl Fn(&str) -> bool,
    supplies: bool,
    needed: Vec<String>,
    path: &Path,
) -> Result<()> {
    let is_ours = crate::link::is_ours;
    let image = built.lay_out()?;
    let bind = |_: Option<&str>, name: &str, addend| match name {
        _ if is_ours(name) => Word::Symbol {
            name: name.to_owned(),
            addend,
        },
        _ if is_bound(name) => shim(name, addend),
        _ => Word::Number(addend as u64),
    };
    let mut library = library_of(built, &image, 0, bind);
    library.is_all_writable = true;
    library.needed.splice(0..0, needed);
    for (name, place) in image
        .exports
        .iter()
        .filter(|(name, _)| supplies || is_ours(name))
    {
        let name = if is_ours(name) {
            name.clone()
        } else {
            format!("{SHIM_PREFIX}{name}")
        };
        library.definitions.push(Definition {
            name,
            offset: place.0,
            size: 0,
        });
    }
    library.write(built.platform(), path)
}
