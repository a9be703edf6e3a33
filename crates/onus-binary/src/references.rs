//! Who points at what: calls, jumps and addresses in code, and pointers in data.

use std::collections::{BTreeMap, HashMap};

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use onus_core::Rva;
use onus_core::evidence::Format;
use rayon::prelude::*;
use serde::Serialize;

use crate::Binary;
use crate::code::Flow;

onus_core::words! {
    pub enum ReferenceKind { Call = "call", Jump = "jump", Address = "address", Pointer = "pointer" }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Reference {
    pub from: Rva,
    pub to: Rva,
    pub kind: ReferenceKind,
}

impl Binary {
    /// Each place in data that holds an address inside the file, with that address.
    pub fn pointers(&self) -> BTreeMap<Rva, Rva> {
        let mut pointers = BTreeMap::new();
        let file = self.object();
        let table = file.dynamic_symbol_table();
        for (address, relocation) in file
            .dynamic_relocations()
            .into_iter()
            .flatten()
            .filter(|(_, relocation)| !relocation.has_implicit_addend())
        {
            let base = match relocation.target() {
                RelocationTarget::Symbol(index) => table
                    .as_ref()
                    .and_then(|table| table.symbol_by_index(index).ok())
                    .filter(|symbol| symbol.section_index().is_some())
                    .map(|symbol| symbol.address()),
                _ => Some(0),
            };
            pointers.extend(base.and_then(|base| {
                self.rva_of(address)
                    .zip(self.rva_of(base.wrapping_add_signed(relocation.addend())))
            }));
        }
        // Without explicit relocations a pointer is known only by its value.
        if self.format == Format::Elf
            && self.image_base == 0
            && !pointers.is_empty()
            && self
                .sections
                .iter()
                .all(|section| section.name != ".relr.dyn")
        {
            return pointers;
        }
        let width = self.pointer_size();
        let holds_data = |section: &&crate::Section| {
            !section.executable
                && (section.writable || self.image_base != 0)
                && !section.name.starts_with(".dyn")
                && !section.name.starts_with(".rel")
        };
        for section in self.sections.iter().filter(holds_data) {
            let skip = (section.rva.0.next_multiple_of(width as u64) - section.rva.0) as usize;
            for (index, word) in self
                .bytes_of(section)
                .get(skip..)
                .unwrap_or_default()
                .chunks_exact(width)
                .enumerate()
            {
                let value = word
                    .iter()
                    .rev()
                    .fold(0, |value, &byte| value << 8 | u64::from(byte));
                if let Some(target) = self.pointer_value(value) {
                    pointers
                        .entry(section.rva.offset((skip + index * width) as i64))
                        .or_insert(target);
                }
            }
        }
        pointers
    }

    fn pointer_value(&self, value: u64) -> Option<Rva> {
        // A chained fixup keeps its target, as an address or an offset, in the low 36 bits; the top bit marks an import.
        let chained = matches!(self.format, Format::MachO | Format::MachOUniversal)
            && value >> 63 == 0
            && value >> 36 & 0x7fff == 0;
        let low = value & 0xf_ffff_ffff;
        self.rva_of(value).or_else(|| {
            self.rva_of(low)
                .or_else(|| {
                    self.rva_of(low.wrapping_add(self.image_base))
                        .filter(|_| value != low)
                })
                .filter(|_| chained)
        })
    }

    /// Each linker stub, with the slot through which it jumps.
    pub fn stubs(&self) -> HashMap<Rva, Rva> {
        let mut stubs = HashMap::new();
        for section in self
            .sections
            .iter()
            .filter(|section| section.executable && section.holds_stubs())
        {
            let (mut start, mut slot) = (None, None);
            for instruction in self
                .instructions(section.rva, section.size)
                .filter(|instruction| !instruction.no_op)
            {
                start = start.or(Some(instruction.rva));
                slot = instruction.reference.or(slot);
                if instruction.flow == Flow::Jump {
                    stubs.extend(start.take().zip(slot.take()));
                }
            }
        }
        stubs
    }

    /// Every reference to one of `targets`, in the order of their places. A stub or slot that leads there counts too.
    pub fn references_to(&self, targets: &[Rva]) -> Vec<Reference> {
        let pointers = self.pointers();
        let slots: Vec<_> = pointers
            .iter()
            .filter(|(_, to)| targets.contains(to))
            .map(|(&slot, _)| slot)
            .collect();
        let mut wanted = targets.to_vec();
        wanted.extend(slots.iter().filter(|&&slot| {
            self.section_at(slot)
                .is_some_and(|section| section.name.contains("got"))
        }));
        wanted.extend(
            self.stubs()
                .into_iter()
                .filter(|(_, slot)| targets.contains(slot) || slots.contains(slot))
                .map(|(stub, _)| stub),
        );
        wanted.sort();
        let in_code = self
            .functions()
            .par_iter()
            .flat_map_iter(|function| self.instructions(function.rva, function.size))
            .filter_map(|instruction| {
                let to = instruction
                    .addresses()
                    .find(|to| wanted.binary_search(to).is_ok())?;
                let kind = match instruction.flow {
                    Flow::Call => ReferenceKind::Call,
                    Flow::Jump | Flow::Branch => ReferenceKind::Jump,
                    _ => ReferenceKind::Address,
                };
                Some(Reference {
                    from: instruction.rva,
                    to,
                    kind,
                })
            });
        let mut references: Vec<_> = in_code.collect();
        references.extend(slots.iter().map(|&from| Reference {
            from,
            to: pointers[&from],
            kind: ReferenceKind::Pointer,
        }));
        // The slot of an import may be the program's own pointer, such as an entry in a table of callbacks.
        let is_variable = |slot: Rva| {
            self.section_at(slot)
                .is_some_and(|section| section.name.starts_with(".data"))
        };
        let imported = self.imports().iter().flat_map(|import| &import.slots);
        for &slot in imported.filter(|&&slot| {
            self.format == Format::Elf && targets.contains(&slot) && is_variable(slot)
        }) {
            references.push(Reference {
                from: slot,
                to: slot,
                kind: ReferenceKind::Pointer,
            });
        }
        references.sort_by_key(|reference| reference.from);
        references
    }

    /// The name of each import's slot and stub.
    pub fn import_names(&self) -> HashMap<Rva, &str> {
        let mut names: HashMap<_, _> = self
            .imports()
            .iter()
            .flat_map(|import| {
                import
                    .slots
                    .iter()
                    .map(|&slot| (slot, import.name.as_str()))
            })
            .collect();
        let through_stubs: Vec<_> = self
            .stubs()
            .into_iter()
            .filter_map(|(stub, slot)| Some((stub, *names.get(&slot)?)))
            .collect();
        names.extend(through_stubs);
        names
    }
}
