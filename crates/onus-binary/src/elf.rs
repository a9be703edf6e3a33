//! What only ELF files have: versions, indirect functions, and the ways of being loaded.

use object::read::elf::{Dyn, ProgramHeader};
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

impl Binary {
    /// `None` for anything but a 64-bit ELF file.
    pub fn linkage(&self) -> Option<Linkage> {
        let object::File::Elf64(file) = self.object() else {
            return None;
        };
        let (endian, headers) = (file.endian(), file.elf_program_headers());
        let interpreter = headers
            .iter()
            .find_map(|header| header.interpreter(endian, self.image()).ok()?);
        let dynamic = headers
            .iter()
            .find_map(|header| header.dynamic(endian, self.image()).ok()?)
            .unwrap_or_default();
        let value = |tag| {
            dynamic
                .iter()
                .find(|entry| entry.d_tag(endian) == tag)
                .map(|entry| entry.d_val(endian))
        };
        let soname = value(elf::DT_STRTAB)
            .zip(value(elf::DT_SONAME))
            .and_then(|(table, at)| self.string_at(self.rva_of(table.checked_add(at)?)?, 1));
        const DF_1_PIE: u64 = 0x0800_0000;
        let flagged_program = file.kind() == object::ObjectKind::Executable
            || value(elf::DT_FLAGS_1).is_some_and(|flags| flags & DF_1_PIE != 0);
        Some(match interpreter {
            // libc has an interpreter too, so that it can print its version.
            Some(path) if flagged_program || soname.is_none() => Linkage::Dynamic {
                interpreter: String::from_utf8_lossy(path).into_owned(),
            },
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
