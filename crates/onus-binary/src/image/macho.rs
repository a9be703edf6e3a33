//! Lays out a Mach-O file, from the opcodes of `LC_DYLD_INFO` or from chained fixups.

use object::read::macho::{
    Fixup, LoadCommandVariant, MachHeader, MachOFile64, Section, Segment as _,
};
use object::{Endianness, Object, ObjectSegment, macho};
use onus_core::{Result, Rva};

use super::{Image, Pointee, Segment, cannot_load};
use crate::names::lossy;
use crate::{Binary, damaged};

const POINTER: u8 = 8;
/// A thread-local variable is a function that finds it, a word for the loader, and its offset.
const VARIABLE_BYTES: usize = 24;
/// A few bytes of opcodes can ask for any number of fixups, and no more pointers than these fit into a file.
const MOST_FIXUPS: usize = 1 << 24;

pub fn is_fixed(file: &MachOFile64<'_>) -> bool {
    let (header, endian) = (file.macho_header(), file.endian());
    header.filetype(endian) == macho::MH_EXECUTE && !header.flags(endian).contains(macho::MH_PIE)
}

/// In the order of the ordinals by which binds name them.
pub fn libraries(file: &MachOFile64<'_>) -> object::Result<Vec<String>> {
    let (mut commands, mut names) = (file.macho_load_commands()?, Vec::new());
    while let Some(command) = commands.next()? {
        if let Some(dylib) = command.dylib()? {
            names.push(lossy(command.string(file.endian(), dylib.dylib.name)?));
        }
    }
    Ok(names)
}

struct Reader<'a, 'b> {
    binary: &'b Binary,
    file: &'b MachOFile64<'a>,
    libraries: Vec<String>,
    image: Image<'a>,
}

impl Reader<'_, '_> {
    fn rva_of(&self, address: u64) -> Rva {
        Rva(address.wrapping_sub(self.binary.image_base))
    }

    fn place(&self, segment: usize, offset: u64) -> Result<Rva> {
        let segment = self
            .file
            .segments()
            .nth(segment)
            .filter(|segment| offset < segment.size());
        match segment {
            Some(segment) if self.image.fixups.len() < MOST_FIXUPS => {
                Ok(self.rva_of(segment.address().wrapping_add(offset)))
            }
            _ => Err(damaged("a fixup lies outside its segment")),
        }
    }

    fn import(&self, dylib: macho::BindDylib, symbol: &[u8], addend: i64) -> Pointee {
        let position = usize::try_from(dylib.0)
            .ok()
            .and_then(|ordinal| ordinal.checked_sub(1));
        Pointee::Import {
            library: position.and_then(|position| self.libraries.get(position).cloned()),
            name: self.binary.platform().c_name(&lossy(symbol)).to_owned(),
            addend,
        }
    }

    fn read_opcodes(&mut self, info: &macho::DyldInfoCommand<Endianness>) -> Result<()> {
        let (endian, data) = (self.file.endian(), self.file.data());
        let mut rebases = info.rebases(endian, data, POINTER).map_err(damaged)?;
        while let Some(rebase) = rebases.next().map_err(damaged)? {
            let place = self.place(rebase.segment_index.into(), rebase.segment_offset)?;
            let pointee = self.rva_of(self.image.stored_at(place, POINTER.into())?);
            self.image.fixups.insert(place, Pointee::Own(pointee.0));
        }
        // Weak binds only make copies of one definition the same, and the image's own copy serves.
        for binds in [
            info.binds(endian, data, POINTER),
            info.lazy_binds(endian, data, POINTER),
        ] {
            let mut binds = binds.map_err(damaged)?;
            while let Some(bind) = binds.next().map_err(damaged)? {
                let place = self.place(bind.segment_index.into(), bind.segment_offset)?;
                self.image
                    .fixups
                    .insert(place, self.import(bind.dylib, bind.symbol, bind.addend));
            }
        }
        Ok(())
    }

    fn read_chains(&mut self, command: &macho::LinkeditDataCommand<Endianness>) -> Result<()> {
        let endian = self.file.endian();
        let chains = command
            .chained_fixups(endian, self.file.data())
            .map_err(damaged)?;
        let (mut listed, mut imports) = (chains.imports(endian).map_err(damaged)?, Vec::new());
        while let Some(import) = listed.next().map_err(damaged)? {
            imports.push(import);
        }
        let mut segments = chains.segments(endian).map_err(damaged)?;
        while let Some(chained) = segments.next().map_err(damaged)? {
            let index = chained.index() as usize;
            let segment = self
                .file
                .segments()
                .nth(index)
                .ok_or_else(|| damaged("a chain of fixups has no segment"))?;
            let mut fixups = chained.fixups(
                endian,
                self.binary.image_base,
                segment.data().map_err(damaged)?,
            );
            while let Some((offset, fixup)) = fixups.next().map_err(damaged)? {
                let pointee = match fixup {
                    Fixup::Rebase(rebase) if rebase.auth.is_none() => {
                        Pointee::Own(rebase.target_offset)
                    }
                    Fixup::Bind(bind) if bind.auth.is_none() => {
                        let import = imports
                            .get(bind.ordinal as usize)
                            .ok_or_else(|| damaged("a fixup names no import"))?;
                        self.import(
                            import.dylib,
                            import.name,
                            import.addend.wrapping_add(bind.addend.into()),
                        )
                    }
                    _ => {
                        return Err(cannot_load(
                            "its pointers are signed, as on arm64e, and onus has not the keys",
                        )
                        .hint("use its arm64 slice"));
                    }
                };
                self.image
                    .fixups
                    .insert(self.place(index, offset)?, pointee);
            }
        }
        Ok(())
    }

    fn read_sections(&mut self) -> Result<()> {
        let endian = self.file.endian();
        let (mut variables, mut thread_data) = (Vec::new(), None);
        for section in self.file.sections() {
            let section = section.macho_section();
            let start = self.rva_of(section.addr(endian));
            let bytes = self.binary.bytes_at(start);
            let bytes = &bytes[..bytes.len().min(section.size(endian) as usize)];
            let places = |step| {
                (0..bytes.len())
                    .step_by(step)
                    .map(|offset| start.offset(offset as i64))
            };
            match section.section_type(endian) {
                macho::S_MOD_INIT_FUNC_POINTERS => {
                    self.image.initialiser_slots.extend(places(POINTER.into()))
                }
                macho::S_INIT_FUNC_OFFSETS => {
                    let offsets = bytes
                        .as_chunks()
                        .0
                        .iter()
                        .map(|offset| u32::from_le_bytes(*offset));
                    self.image
                        .initialisers
                        .extend(offsets.map(|offset| Rva(offset.into())));
                }
                macho::S_THREAD_LOCAL_VARIABLES => variables.extend(places(VARIABLE_BYTES)),
                macho::S_THREAD_LOCAL_REGULAR | macho::S_THREAD_LOCAL_ZEROFILL => {
                    thread_data = thread_data.or(Some(start))
                }
                _ => {}
            }
        }
        // There is one thread, so its variables can stay where their first values are.
        if let Some(thread_data) = thread_data {
            for variable in variables {
                self.image
                    .fixups
                    .insert(variable.offset(POINTER.into()), Pointee::Own(thread_data.0));
            }
        }
        Ok(())
    }

    fn read_segments(&mut self) -> Result<()> {
        let endian = self.file.endian();
        for segment in self.file.segments() {
            let rights = segment.macho_segment().initprot(endian);
            if rights.contains(macho::VM_PROT_READ) && segment.name() != Ok(Some("__LINKEDIT")) {
                let bytes = segment.macho_segment().data(endian, self.file.data());
                let bytes = bytes.map_err(|()| damaged("a segment runs past its end"))?;
                self.image.segments.push(Segment {
                    rva: self.rva_of(segment.address()),
                    size: segment.size().max(bytes.len() as u64),
                    bytes,
                    writable: rights.contains(macho::VM_PROT_WRITE),
                    executable: rights.contains(macho::VM_PROT_EXECUTE),
                });
            }
        }
        Ok(())
    }
}

pub fn lay_out<'a>(binary: &Binary, file: &MachOFile64<'a>) -> Result<Image<'a>> {
    let libraries = libraries(file).map_err(damaged)?;
    let mut reader = Reader {
        binary,
        file,
        libraries,
        image: Image::default(),
    };
    reader.read_segments()?;
    let (mut commands, mut has_fixups) = (file.macho_load_commands().map_err(damaged)?, false);
    while let Some(command) = commands.next().map_err(damaged)? {
        match command.variant().map_err(damaged)? {
            LoadCommandVariant::DyldInfo(info) => {
                has_fixups = true;
                reader.read_opcodes(info)?;
            }
            LoadCommandVariant::LinkeditData(chains)
                if command.cmd() == macho::LC_DYLD_CHAINED_FIXUPS =>
            {
                has_fixups = true;
                reader.read_chains(chains)?;
            }
            LoadCommandVariant::EncryptionInfo64(encryption)
                if encryption.cryptid.get(file.endian()) != 0 =>
            {
                return Err(cannot_load("its code is encrypted").hint("use a copy that is not"));
            }
            _ => {}
        }
    }
    if !has_fixups {
        return Err(cannot_load(
            "it has no table of fixups, as a file from a shared cache or from before 2009 has none",
        ));
    }
    reader.read_sections()?;
    for symbol in binary.symbols().iter().filter(|symbol| symbol.exported) {
        reader.image.exports.insert(
            binary.platform().c_name(&symbol.name).to_owned(),
            symbol.rva,
        );
    }
    Ok(reader.image)
}
