//! Names: what the file defines, and what it imports.

use object::read::pe::{ImageNtHeaders, PeFile};
use object::{ExportTarget, Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use onus_core::evidence::Format;
use onus_core::{Code, Error, Result, Rva, text};
use serde::Serialize;

use crate::Binary;
use crate::names::lossy;

onus_core::words! {
    pub enum SymbolKind {
        Function = "function",
        /// A GNU IFUNC: the address is that of a resolver, which selects the body at load time.
        Indirect = "indirect",
        Data = "data",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Symbol {
    pub name: String,
    pub rva: Rva,
    pub size: u64,
    pub kind: SymbolKind,
    pub exported: bool,
    /// Set for a version that is not the default one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_version: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Import {
    pub name: String,
    pub library: Option<String>,
    /// Where the loader writes its address.
    pub slots: Vec<Rva>,
}

pub fn demangle(name: &str) -> Option<String> {
    let name = name
        .strip_prefix('_')
        .filter(|rest| rest.starts_with("_Z") || rest.starts_with("_R"))
        .unwrap_or(name);
    match rustc_demangle::try_demangle(name) {
        Ok(rust) => Some(format!("{rust:#}")),
        Err(_) if name.starts_with("_Z") => cpp_demangle::Symbol::new(name).ok()?.demangle().ok(),
        Err(_) => None,
    }
}

impl Binary {
    /// In the order of their addresses; at one address, the name that people know comes first.
    pub fn symbols(&self) -> &[Symbol] {
        self.symbols.get_or_init(|| {
            let file = self.object();
            let mut symbols: Vec<_> = file
                .symbols()
                .filter_map(|symbol| self.defined(&symbol, false))
                .collect();
            let hidden_version = crate::elf::hidden_versions(&file);
            for symbol in file.dynamic_symbols() {
                let old_version = hidden_version(symbol.index());
                symbols.extend(self.defined(&symbol, true).map(|defined| Symbol {
                    old_version,
                    ..defined
                }));
            }
            for export in file
                .exports()
                .into_iter()
                .flatten()
                .map_while(|export| export.ok())
                .filter(|_| self.format != Format::Elf)
            {
                let ExportTarget::Address { address } = export.target() else {
                    continue;
                };
                let Some(rva) = self.rva_of(address) else {
                    continue;
                };
                let name = export.name().name().map_or_else(
                    || format!("#{}", export.name().ordinal().unwrap_or_default()),
                    lossy,
                );
                let kind = if self.is_code(rva) {
                    SymbolKind::Function
                } else {
                    SymbolKind::Data
                };
                symbols.push(Symbol {
                    name,
                    rva,
                    size: 0,
                    kind,
                    exported: true,
                    old_version: None,
                });
            }
            symbols.sort_by(|a, b| {
                (a.rva, &a.name, !a.exported, &a.old_version).cmp(&(
                    b.rva,
                    &b.name,
                    !b.exported,
                    &b.old_version,
                ))
            });
            symbols.dedup_by(|later, first| (later.rva, &later.name) == (first.rva, &first.name));
            symbols.sort_by_key(|symbol| {
                (
                    symbol.rva,
                    !symbol.exported,
                    symbol.name.starts_with('_'),
                    symbol.name.len(),
                )
            });
            symbols
        })
    }

    fn defined(&self, symbol: &object::Symbol<'_, '_>, exported: bool) -> Option<Symbol> {
        let named_place = matches!(
            symbol.kind(),
            object::SymbolKind::Text | object::SymbolKind::Data | object::SymbolKind::Unknown
        );
        let name = symbol
            .name_bytes()
            .ok()
            .filter(|name| named_place && !matches!(name.first(), None | Some(b'$' | b'.')))?;
        let rva = symbol.section_index().and(self.rva_of(symbol.address()))?;
        let kind = match symbol.kind() {
            _ if crate::elf::is_indirect(symbol) => SymbolKind::Indirect,
            object::SymbolKind::Data if self.format == Format::Elf => SymbolKind::Data,
            _ if self.is_code(rva) => SymbolKind::Function,
            _ => SymbolKind::Data,
        };
        Some(Symbol {
            name: lossy(name),
            rva,
            size: symbol.size(),
            kind,
            exported,
            old_version: None,
        })
    }

    pub fn symbols_at(&self, rva: Rva) -> &[Symbol] {
        let symbols = self.symbols();
        &symbols[symbols.partition_point(|symbol| symbol.rva < rva)
            ..symbols.partition_point(|symbol| symbol.rva <= rva)]
    }

    /// With the names that only a separate debug file still has. Listings leave those out, because they depend on more
    /// than the target's own bytes.
    pub fn all_symbols_at(&self, rva: Rva) -> impl Iterator<Item = &Symbol> {
        self.symbols_at(rva).iter().chain(
            self.debug_file()
                .into_iter()
                .flat_map(move |file| file.symbols_at(rva)),
        )
    }

    /// Finds a symbol by its own name, `name@VERSION`, its C name, or its demangled name.
    pub fn symbol_named(&self, wanted: &str) -> Result<&Symbol> {
        if let Some(symbol) = self.own_symbol_named(wanted)? {
            return Ok(symbol);
        }
        let in_debug_file = self
            .debug_file()
            .map_or(Ok(None), |file| file.own_symbol_named(wanted))?;
        in_debug_file.ok_or_else(|| self.no_symbol(wanted))
    }

    fn own_symbol_named(&self, wanted: &str) -> Result<Option<&Symbol>> {
        let versioned = |symbol: &Symbol| {
            wanted.split_once('@').is_some_and(|(name, version)| {
                symbol.name == name && symbol.old_version.as_deref() == Some(version)
            })
        };
        let readable = |symbol: &Symbol| {
            demangle(&symbol.name)
                .is_some_and(|name| name == wanted || name.split('(').next() == Some(wanted))
        };
        let platform = self.platform();
        let readings: [&dyn Fn(&Symbol) -> bool; 5] = [
            &|symbol| symbol.name == wanted && symbol.exported && symbol.old_version.is_none(),
            &|symbol| symbol.name == wanted,
            &versioned,
            &|symbol| {
                self.format != Format::Elf
                    && (symbol.name.strip_prefix('_') == Some(wanted)
                        || platform.c_name(&symbol.name) == wanted)
            },
            &readable,
        ];
        for reading in readings {
            let mut found: Vec<_> = self
                .symbols()
                .iter()
                .filter(|symbol| reading(symbol))
                .collect();
            found.dedup_by_key(|symbol| symbol.rva);
            match found[..] {
                [] => {}
                [symbol] => return Ok(Some(symbol)),
                _ => {
                    let places = text::join(found.iter().take(8).map(|symbol| symbol.rva), ", ");
                    return Err(Error::refused(
                        Code::AmbiguousSymbol,
                        format!("`{wanted}` names several places: {places}"),
                    )
                    .hint("give the RVA"));
                }
            }
        }
        Ok(None)
    }

    fn no_symbol(&self, wanted: &str) -> Error {
        let lower = wanted.to_lowercase();
        let similar: Vec<_> = self
            .symbols()
            .iter()
            .map(|symbol| &symbol.name)
            .filter(|name| name.to_lowercase().contains(&lower))
            .take(5)
            .collect();
        let hint = if self.imports().iter().any(|import| import.name == wanted) {
            "it only imports that name; name the library that defines it".to_owned()
        } else if similar.is_empty() {
            "give an RVA such as 0x1a2b; `onus inspect FILE functions` lists them".to_owned()
        } else {
            format!("similar names: {}", text::join(similar, ", "))
        };
        Error::not_evaluable(
            Code::NoSuchSymbol,
            format!("{} defines no `{wanted}`", self.path.display()),
        )
        .hint(hint)
    }

    /// The import that C knows by this name.
    pub fn import_named(&self, name: &str) -> Option<&Import> {
        let platform = self.platform();
        self.imports()
            .iter()
            .find(|import| platform.c_name(&import.name) == name)
    }

    pub fn imports(&self) -> &[Import] {
        self.imports.get_or_init(|| {
            let file = self.object();
            let mut slots = std::collections::HashMap::<String, Vec<Rva>>::new();
            for (name, slot) in self.import_slots(&file).unwrap_or_default() {
                slots.entry(name).or_default().push(slot);
            }
            let import = |import: object::Import<'_>| {
                let library = Some(lossy(import.library())).filter(|library| !library.is_empty());
                let name = import.name().name().map_or_else(
                    || {
                        ordinal_name(
                            import.library(),
                            import.name().ordinal().unwrap_or_default(),
                        )
                    },
                    lossy,
                );
                Import {
                    slots: slots.get(&name).cloned().unwrap_or_default(),
                    name,
                    library,
                }
            };
            let mut imports: Vec<_> = file
                .imports()
                .into_iter()
                .flatten()
                .map_while(|found| found.ok())
                .map(import)
                .collect();
            imports.sort();
            imports.dedup();
            imports
        })
    }

    fn import_slots(&self, file: &object::File<'_>) -> Option<Vec<(String, Rva)>> {
        match file {
            object::File::Pe32(pe) => Some(
                pe_import_slots(pe)?
                    .into_iter()
                    .map(PeSlot::named)
                    .collect(),
            ),
            object::File::Pe64(pe) => Some(
                pe_import_slots(pe)?
                    .into_iter()
                    .map(PeSlot::named)
                    .collect(),
            ),
            object::File::MachO64(macho) => self.macho_slots(macho),
            _ => {
                let table = file.dynamic_symbol_table()?;
                let slot = |(address, relocation): (u64, object::Relocation)| {
                    let RelocationTarget::Symbol(index) = relocation.target() else {
                        return None;
                    };
                    Some((
                        lossy(table.symbol_by_index(index).ok()?.name_bytes().ok()?),
                        self.rva_of(address)?,
                    ))
                };
                Some(file.dynamic_relocations()?.filter_map(slot).collect())
            }
        }
    }

    /// The indirect symbol table names each pointer of the sections that hold imports' addresses.
    fn macho_slots(
        &self,
        macho: &object::read::macho::MachOFile64<'_>,
    ) -> Option<Vec<(String, Rva)>> {
        let mut commands = macho.macho_load_commands().ok()?;
        let dysymtab = std::iter::from_fn(|| commands.next().ok()?)
            .find_map(|command| command.dysymtab().ok()?)?;
        let endian = macho.endian();
        let table = self
            .image()
            .get(dysymtab.indirectsymoff.get(endian) as usize..)?
            .as_chunks()
            .0;
        let mut slots = Vec::new();
        for section in macho.sections() {
            let header = section.macho_section();
            if [
                &b"__got\0"[..],
                b"__la_symbol_ptr\0",
                b"__nl_symbol_ptr\0",
                b"__auth_got\0",
            ]
            .iter()
            .any(|name| header.sectname.starts_with(name))
            {
                let indexes = table
                    .iter()
                    .skip(header.reserved1.get(endian) as usize)
                    .take(header.size.get(endian) as usize / 8);
                for (address, index) in (header.addr.get(endian)..).step_by(8).zip(indexes) {
                    let symbol = macho
                        .symbol_by_index(object::SymbolIndex(u32::from_le_bytes(*index) as usize))
                        .ok();
                    slots.extend(symbol.and_then(|symbol| {
                        Some((lossy(symbol.name_bytes().ok()?), self.rva_of(address)?))
                    }));
                }
            }
        }
        Some(slots)
    }
}

fn ordinal_name(library: &[u8], ordinal: u16) -> String {
    format!("{}#{ordinal}", lossy(library))
}

/// Where the loader writes the address of one import of a PE file.
pub(crate) struct PeSlot {
    pub library: String,
    /// An ordinal is `#7`.
    pub name: String,
    pub place: Rva,
}

impl PeSlot {
    fn new(library: &[u8], import: object::read::pe::Import<'_>, place: Rva) -> Self {
        let name = match import {
            object::read::pe::Import::Ordinal(ordinal) => format!("#{ordinal}"),
            object::read::pe::Import::Name(_, name) => lossy(name),
        };
        Self {
            library: lossy(library),
            name,
            place,
        }
    }

    fn named(self) -> (String, Rva) {
        if self.name.starts_with('#') {
            (self.library + &self.name, self.place)
        } else {
            (self.name, self.place)
        }
    }
}

/// With those whose library is loaded at their first call. `None` where a table is damaged.
pub(crate) fn pe_import_slots<Pe: ImageNtHeaders>(pe: &PeFile<'_, Pe>) -> Option<Vec<PeSlot>> {
    let places = |first: u32| {
        (u64::from(first)..)
            .step_by(size_of::<Pe::ImageThunkData>())
            .map(Rva)
    };
    let mut slots = Vec::new();
    if let Some(table) = pe.import_table().ok()? {
        let mut descriptors = table.descriptors().ok()?;
        while let Some(descriptor) = descriptors.next().ok()? {
            let library = table.name(descriptor.name.get(object::LittleEndian)).ok()?;
            let first = descriptor.first_thunk.get(object::LittleEndian);
            let lookup = match descriptor.original_first_thunk.get(object::LittleEndian) {
                0 => first,
                lookup => lookup,
            };
            let (mut thunks, mut places) = (table.thunks(lookup).ok()?, places(first));
            while let Some(thunk) = thunks.next::<Pe>().ok()? {
                slots.push(PeSlot::new(
                    library,
                    table.import::<Pe>(thunk).ok()?,
                    places.next()?,
                ));
            }
        }
    }
    if let Some(table) = pe.delay_load_import_table().ok()? {
        let mut descriptors = table.descriptors().ok()?;
        while let Some(descriptor) = descriptors.next().ok()? {
            let library = table
                .name(descriptor.dll_name_rva.get(object::LittleEndian))
                .ok()?;
            let mut thunks = table
                .thunks(descriptor.import_name_table_rva.get(object::LittleEndian))
                .ok()?;
            let mut places = places(
                descriptor
                    .import_address_table_rva
                    .get(object::LittleEndian),
            );
            while let Some(thunk) = thunks.next::<Pe>().ok()? {
                slots.push(PeSlot::new(
                    library,
                    table.import::<Pe>(thunk).ok()?,
                    places.next()?,
                ));
            }
        }
    }
    Some(slots)
}
