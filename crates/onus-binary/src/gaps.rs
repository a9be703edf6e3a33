//! What keeps a list of a file's names, or a search for references, from being whole.

use object::read::elf::{ElfFile, FileHeader, ProgramHeader};
use object::{ExportTarget, Object, ObjectSymbol, elf};
use onus_core::evidence::{Architecture, Format};
use onus_core::{Gap, Rva};

use crate::names::lossy;
use crate::{Binary, SymbolKind};

fn has_dynamic_segment<Elf: FileHeader>(file: &ElfFile<'_, Elf>) -> bool {
    file.elf_program_headers()
        .iter()
        .any(|header| header.p_type(file.endian()) == elf::PT_DYNAMIC)
}

impl Binary {
    fn gap(&self, why: impl Into<String>, cure: &str) -> Gap {
        Gap::new(self.path.display(), why, cure)
    }

    /// Android's packed relocations start with a mark.
    pub(crate) fn has_packed_relocations(&self) -> bool {
        self.sections.iter().any(|section| {
            section.name.starts_with(".rel") && self.bytes_of(section).starts_with(b"APS2")
        })
    }

    /// Why the file may define or import more than [`Self::symbols`] and [`Self::imports`] give.
    pub fn gaps_in_names(&self) -> Vec<Gap> {
        let file = self.object();
        let is_dynamic = match &file {
            object::File::Elf32(file) => has_dynamic_segment(file),
            object::File::Elf64(file) => has_dynamic_segment(file),
            _ => false,
        };
        if is_dynamic && file.dynamic_symbol_table().is_none() {
            let why = "it has no section table, through which onus finds the dynamic symbols";
            return vec![self.gap(why, "use a copy from before sstrip or --strip-sections")];
        }
        let imports = file
            .imports()
            .and_then(|mut imports| imports.try_for_each(|import| import.map(drop)));
        let exports = file
            .exports()
            .and_then(|mut exports| exports.try_for_each(|export| export.map(drop)));
        [("imports", imports), ("exports", exports)]
            .into_iter()
            .filter_map(|(table, read)| Some((table, read.err()?)))
            .map(|(table, error)| {
                self.gap(
                    format!("its table of {table} is damaged: {error}"),
                    "get a whole copy",
                )
            })
            .collect()
    }

    /// Why [`Self::references_to`] may miss references to `targets` that stand in the file.
    pub fn gaps_in_references(&self, targets: &[Rva]) -> Vec<Gap> {
        let mut gaps = self.gaps_in_names();
        gaps.extend(
            self.packing()
                .map(|why| self.gap(why, "use the file with its code")),
        );
        if self.has_packed_relocations() {
            gaps.push(self.gap(
                "onus does not unpack Android's relocations",
                "link with --pack-dyn-relocs=none",
            ));
        }
        if self.format == Format::Elf
            && self.architecture == Architecture::X86
            && !self.absolute_addresses
        {
            let why = "position-independent x86 code computes addresses from a register, which onus does not follow";
            gaps.push(self.gap(why, "search the listing of `onus inspect FILE disasm`"));
        }
        if targets
            .iter()
            .flat_map(|&target| self.symbols_at(target))
            .any(|symbol| symbol.kind == SymbolKind::Indirect)
        {
            let why =
                "the function is selected at load time, and calls go to what its resolver returns";
            gaps.push(self.gap(why, "look for calls through the stubs of .plt"));
        }
        gaps
    }

    /// Exported names that [`Self::symbols`] leaves out, because they are thread-local or forwarded to another library.
    pub fn exports_without_address(&self) -> Vec<String> {
        let file = self.object();
        if self.format == Format::Elf {
            let is_local_to_thread = |symbol: &object::Symbol<'_, '_>| {
                symbol.kind() == object::SymbolKind::Tls && !symbol.is_undefined()
            };
            return file
                .dynamic_symbols()
                .filter(is_local_to_thread)
                .filter_map(|symbol| symbol.name_bytes().ok().map(lossy))
                .collect();
        }
        let exports = file.exports().into_iter().flatten().map_while(Result::ok);
        exports
            .filter(|export| !matches!(export.target(), ExportTarget::Address { .. }))
            .filter_map(|export| export.name().name().map(lossy))
            .collect()
    }
}
