//! What only ELF files have: versions, indirect functions, and the ways of being loaded.

use object::read::elf::{Dyn, ElfFile, FileHeader, ProgramHeader};
use object::{Object, ObjectSymbol, SymbolFlags, SymbolIndex, elf};
use onus_core::Rva;

use crate::Binary;
use crate::code::Flow;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Linkage {
    Library {
        soname: Option<String>,
    },
    Dynamic {
        interpreter: String,
    },
    /// `main` is absent where the program has no C start-up code.
    Static {
        main: Option<Rva>,
    },
}

pub fn is_indirect(symbol: &object::Symbol<'_, '_>) -> bool {
    matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == elf::STT_GNU_IFUNC)
}

/// Names the version of a dynamic symbol, where it is not the default one.
pub fn hidden_versions<'a>(file: &'a object::File<'a>) -> impl Fn(SymbolIndex) -> Option<String> {
    let table = match file {
        object::File::Elf64(file) => file
            .elf_section_table()
            .versions(file.endian(), file.data())
            .ok()
            .flatten(),
        _ => None,
    };
    move |symbol| {
        let table = table.as_ref()?;
        let index = Some(table.version_index(file.endianness(), symbol))
            .filter(|index| index.is_hidden())?;
        Some(String::from_utf8_lossy(table.version(index.index()).ok()??.name()).into_owned())
    }
}

/// What a file tells the dynamic loader.
#[derive(Default)]
pub(crate) struct Dynamic {
    interpreter: Option<String>,
    entries: Vec<(elf::DynamicTag, u64)>,
}

impl Dynamic {
    fn of<Elf: FileHeader>(file: &ElfFile<'_, Elf>) -> Self {
        let (endian, headers) = (file.endian(), file.elf_program_headers());
        let interpreter = headers
            .iter()
            .find_map(|header| header.interpreter(endian, file.data()).ok()?);
        let entries = headers
            .iter()
            .find_map(|header| header.dynamic(endian, file.data()).ok()?)
            .unwrap_or_default();
        Self {
            interpreter: interpreter.map(crate::names::lossy),
            entries: entries
                .iter()
                .map(|entry| (entry.d_tag(endian), entry.d_val(endian).into()))
                .collect(),
        }
    }

    pub fn values(&self, tag: elf::DynamicTag) -> impl Iterator<Item = u64> {
        self.entries
            .iter()
            .filter(move |entry| entry.0 == tag)
            .map(|entry| entry.1)
    }
}

impl Binary {
    pub(crate) fn dynamic(&self) -> Option<Dynamic> {
        match self.object() {
            object::File::Elf32(file) => Some(Dynamic::of(&file)),
            object::File::Elf64(file) => Some(Dynamic::of(&file)),
            _ => None,
        }
    }

    /// `None` for anything but an ELF file.
    pub fn linkage(&self) -> Option<Linkage> {
        let (file, dynamic) = (self.object(), self.dynamic()?);
        let value = |tag| dynamic.values(tag).next();
        let soname = value(elf::DT_STRTAB)
            .zip(value(elf::DT_SONAME))
            .and_then(|(table, at)| self.string_at(self.rva_of(table.checked_add(at)?)?, 1));
        const DF_1_PIE: u64 = 0x0800_0000;
        let flagged_program = file.kind() == object::ObjectKind::Executable
            || value(elf::DT_FLAGS_1).is_some_and(|flags| flags & DF_1_PIE != 0);
        Some(match dynamic.interpreter {
            // libc has an interpreter too, so that it can print its version.
            Some(interpreter) if flagged_program || soname.is_none() => {
                Linkage::Dynamic { interpreter }
            }
            None if flagged_program => Linkage::Static {
                main: self.find_main(),
            },
            _ => Linkage::Library {
                soname: soname.map(str::to_owned),
            },
        })
    }

    /// In a stripped program, `main` is the last address that the entry code loads before it hands over to libc.
    fn find_main(&self) -> Option<Rva> {
        if let Ok(symbol) = self.symbol_named("main") {
            return Some(symbol.rva);
        }
        let entry = self.entry()?;
        let mut main = None;
        for instruction in self.instructions(entry, 128) {
            if instruction.flow != Flow::Next {
                return main.filter(|_| instruction.flow == Flow::Call);
            }
            if self
                .text_of(&instruction)
                .split([' ', ','])
                .any(|operand| ["rdi", "edi"].contains(&operand))
            {
                main = instruction.reference.filter(|&rva| self.is_code(rva));
            }
        }
        None
    }
}
