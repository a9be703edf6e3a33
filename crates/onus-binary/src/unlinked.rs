//! What a file that was just built leaves undefined.

use std::path::Path;

use object::{Object, ObjectSection, ObjectSymbol, elf};
use onus_core::Result;

use crate::{Binary, damaged};

/// The undefined symbols of an object file, each with whether the compiler took it for a variable.
pub fn undefined_in_object(path: &Path) -> Result<Vec<(String, bool)>> {
    let bytes = onus_files::map(path)?;
    let file = object::File::parse(&*bytes).map_err(damaged)?;
    let mut undefined = Vec::new();
    for symbol in file.symbols().filter(ObjectSymbol::is_undefined) {
        let name = symbol.name().map_err(damaged)?;
        // For MinGW, a variable that may be another library's is reached through a pointer of this name.
        undefined.push((
            name.to_owned(),
            file.symbol_by_name(&format!(".refptr.{name}")).is_some(),
        ));
    }
    Ok(undefined)
}

impl Binary {
    /// A copy of an ELF file whose loader takes these imports to be at address 0, so that their slots can be filled later.
    pub fn with_imports_unbound(&self, names: &[&str]) -> Vec<u8> {
        let (file, mut bytes) = (self.object(), self.image().to_vec());
        let table = file
            .section_by_name(".dynsym")
            .and_then(|section| section.file_range());
        let (entry_bytes, info_offset) = if file.is_64() { (24, 4) } else { (16, 12) };
        for symbol in file.dynamic_symbols() {
            if let (Some((table, _)), Ok(name)) = (table, symbol.name())
                && names.contains(&name)
            {
                // A weak symbol with no name is one that nothing defines, and that nothing needs to.
                let entry = table as usize + symbol.index().0 * entry_bytes;
                bytes[entry..entry + 4].fill(0);
                bytes[entry + info_offset] = elf::STB_WEAK.0 << 4;
            }
        }
        bytes
    }

    /// The names that an ELF file defines for other files.
    pub fn defined_for_others(&self) -> Vec<String> {
        let file = self.object();
        let defined = file
            .dynamic_symbols()
            .filter(|symbol| !symbol.is_undefined());
        defined
            .filter_map(|symbol| symbol.name().ok().map(str::to_owned))
            .collect()
    }

    /// The names that an ELF file cannot be loaded without.
    pub fn required_imports(&self) -> Vec<String> {
        let file = self.object();
        let required = file
            .dynamic_symbols()
            .filter(|symbol| symbol.is_undefined() && !symbol.is_weak());
        required
            .filter_map(|symbol| {
                symbol
                    .name()
                    .ok()
                    .filter(|name| !name.is_empty())
                    .map(str::to_owned)
            })
            .collect()
    }
}
