//! Lays out a PE file.

use object::read::pe::{ExportTarget, ImageNtHeaders, ImageOptionalHeader, PeFile};
use object::{LittleEndian, pe};
use onus_core::{Result, Rva};

use super::{EntryPoint, Image, PSEUDO_RELOCATIONS, Pointee, Segment, cannot_load};
use crate::{Binary, damaged};

fn has_flag<Pe: ImageNtHeaders>(file: &PeFile<'_, Pe>, flag: pe::FileFlags) -> bool {
    file.nt_headers()
        .file_header()
        .characteristics
        .get(LittleEndian)
        .contains(flag)
}

/// Whether it runs only at the address for which it was linked.
pub fn is_fixed<Pe: ImageNtHeaders>(file: &PeFile<'_, Pe>) -> bool {
    has_flag(file, pe::IMAGE_FILE_RELOCS_STRIPPED)
}

/// Microsoft's start-up code hands its constructors to `_initterm`, and does nothing of note between that and `main`.
pub fn starts_only_whole<Pe: ImageNtHeaders>(binary: &Binary, file: &PeFile<'_, Pe>) -> bool {
    let imports = |name: &str| binary.imports().iter().any(|import| import.name == name);
    !(has_flag(file, pe::IMAGE_FILE_DLL) || (imports("_initterm") && imports("_initterm_e")))
}

fn segments<'a, Pe: ImageNtHeaders>(file: &PeFile<'a, Pe>) -> Result<Vec<Segment<'a>>> {
    let header_bytes = file.nt_headers().optional_header().size_of_headers() as usize;
    // A C runtime reads the headers of its own image.
    let headers = file
        .data()
        .get(..header_bytes)
        .ok_or_else(|| damaged("its headers run past its end"))?;
    let mut segments = vec![Segment {
        rva: Rva(0),
        size: headers.len() as u64,
        bytes: headers,
        writable: false,
        executable: false,
    }];
    for section in file.section_table().iter() {
        let flags = section.characteristics.get(LittleEndian);
        let bytes = section.pe_data(file.data()).map_err(damaged)?;
        segments.push(Segment {
            rva: Rva(section.virtual_address.get(LittleEndian).into()),
            size: section.virtual_size.get(LittleEndian).into(),
            bytes,
            writable: flags.contains(pe::IMAGE_SCN_MEM_WRITE),
            executable: flags.contains(pe::IMAGE_SCN_MEM_EXECUTE),
        });
    }
    Ok(segments)
}

fn add_relocations<Pe: ImageNtHeaders>(
    binary: &Binary,
    file: &PeFile<'_, Pe>,
    image: &mut Image<'_>,
) -> Result<()> {
    let blocks = file
        .data_directories()
        .relocation_blocks(file.data(), &file.section_table());
    let Some(mut blocks) = blocks.map_err(damaged)? else {
        return Ok(());
    };
    let width = binary.pointer_size();
    let of_pointer = if width == 8 {
        pe::IMAGE_REL_BASED_DIR64
    } else {
        pe::IMAGE_REL_BASED_HIGHLOW
    };
    while let Some(block) = blocks.next().map_err(damaged)? {
        for relocation in block {
            let place = Rva(relocation.virtual_address.into());
            if relocation.typ != of_pointer {
                return Err(cannot_load(format!(
                    "its relocation at {place} is of a kind that onus does not apply"
                )));
            }
            let offset = image
                .stored_at(place, width)?
                .wrapping_sub(binary.image_base);
            image.fixups.insert(place, Pointee::Own(offset));
        }
    }
    Ok(())
}

fn add_exports<Pe: ImageNtHeaders>(
    binary: &Binary,
    file: &PeFile<'_, Pe>,
    image: &mut Image<'_>,
) -> Result<()> {
    let Some(table) = file.export_table().map_err(damaged)? else {
        return Ok(());
    };
    for export in table.exports().map_err(damaged)? {
        let ExportTarget::Address(address @ 1..) = export.target else {
            continue;
        };
        image
            .exports
            .insert(format!("#{}", export.ordinal), Rva(address.into()));
        if let Some(name) = export.name {
            let name = String::from_utf8_lossy(name);
            image.exports.insert(
                binary.platform().c_name(&name).to_owned(),
                Rva(address.into()),
            );
        }
    }
    Ok(())
}

/// Where data points at an imported variable, the linker points it at the import's slot, and lists the place.
fn apply_pseudo_relocations(image: &mut Image<'_>) -> Result<()> {
    const ENTRY_BYTES: u64 = 12;
    let end = image.exports.remove(&format!("{PSEUDO_RELOCATIONS}_end"));
    let (Some(start), Some(end)) = (image.exports.remove(PSEUDO_RELOCATIONS), end) else {
        return Ok(());
    };
    // The first entry is the list's header.
    for entry in (start.0 + ENTRY_BYTES..end.0).step_by(ENTRY_BYTES as usize) {
        let slot = Rva(image.stored_at(Rva(entry), 4)?);
        let place = Rva(image.stored_at(Rva(entry + 4), 4)?);
        let (Some(Pointee::Import { library, name, .. }), Some(Pointee::Own(offset))) =
            (image.fixups.get(&slot), image.fixups.get(&place))
        else {
            return Err(cannot_load(format!(
                "its code at {place} needs a variable to be declared with `__declspec(dllimport)`"
            )));
        };
        let import = Pointee::Import {
            library: library.clone(),
            name: name.clone(),
            addend: offset.wrapping_sub(slot.0) as i64,
        };
        image.fixups.insert(place, import);
    }
    Ok(())
}

pub fn lay_out<'a, Pe: ImageNtHeaders>(
    binary: &Binary,
    file: &PeFile<'a, Pe>,
) -> Result<Image<'a>> {
    let directory = |index| {
        file.data_directory(index)
            .map(|found| Rva(found.address_range().0.into()))
    };
    if directory(pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR).is_some() {
        return Err(cannot_load(
            "it is a .NET assembly, whose code needs that runtime",
        ));
    }
    let mut image = Image {
        segments: segments(file)?,
        thread_storage: directory(pe::IMAGE_DIRECTORY_ENTRY_TLS),
        ..Image::default()
    };
    add_relocations(binary, file, &mut image)?;
    add_exports(binary, file, &mut image)?;
    // An import that Windows would bind at its first call is bound at once here, like any other.
    for slot in crate::symbols::pe_import_slots(file)
        .ok_or_else(|| damaged("its table of imports cannot be read"))?
    {
        let name = binary.platform().c_name(&slot.name).to_owned();
        image.fixups.insert(
            slot.place,
            Pointee::Import {
                library: Some(slot.library),
                name,
                addend: 0,
            },
        );
    }
    apply_pseudo_relocations(&mut image)?;
    image.entry_point = match Rva(file
        .nt_headers()
        .optional_header()
        .address_of_entry_point()
        .into())
    {
        Rva(0) => None,
        _ if starts_only_whole(binary, file) => None,
        entry if has_flag(file, pe::IMAGE_FILE_DLL) => Some(EntryPoint::Library(entry)),
        entry => Some(EntryPoint::Program(entry)),
    };
    Ok(image)
}
