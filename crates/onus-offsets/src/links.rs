//! Sees through the linker's indirections: stubs, thunks and slots lead to what the source named.

use std::collections::BTreeMap;

use onus_binary::Binary;
use onus_binary::code::{Flow, Instruction};
use onus_core::Rva;
use onus_core::evidence::Format;
use rustc_hash::FxHashMap;

pub struct Links<'a> {
    pub binary: &'a Binary,
    pub pointers: BTreeMap<Rva, Rva>,
    imports: FxHashMap<Rva, &'a str>,
    leads_to: FxHashMap<Rva, Rva>,
}

impl<'a> Links<'a> {
    pub fn new(binary: &'a Binary) -> Self {
        let (pointers, mut imports): (_, FxHashMap<_, _>) = (
            binary.pointers(),
            binary.import_names().into_iter().collect(),
        );
        // A variable that starts out pointing at an import is the program's own.
        imports.retain(|&slot, _| {
            binary.section_at(slot).is_none_or(|section| {
                !section
                    .name
                    .trim_start_matches(['.', '_'])
                    .starts_with("data")
            })
        });
        let is_slot = |slot: Rva| {
            binary
                .section_at(slot)
                .is_some_and(|section| section.name.contains("got"))
        };
        let mut leads_to: FxHashMap<_, _> = pointers
            .iter()
            .filter(|(slot, _)| is_slot(**slot))
            .map(|(&slot, &to)| (slot, to))
            .collect();
        leads_to.extend(binary.stubs().into_iter().filter_map(|(stub, slot)| {
            Some((
                stub,
                *pointers
                    .get(&slot)
                    .filter(|_| !imports.contains_key(&slot))?,
            ))
        }));
        // An incremental link puts a table of jumps before the code, and every call goes through it.
        let functions = if binary.format == Format::Pe {
            binary.functions()
        } else {
            &[]
        };
        for (index, function) in functions
            .iter()
            .enumerate()
            .filter(|(_, function)| function.size <= 6)
        {
            let Some(jump) = binary
                .instructions(function.rva, function.size)
                .next()
                .filter(|first| first.flow == Flow::Jump)
            else {
                continue;
            };
            let is_packed = |other: Option<usize>| {
                other.and_then(|at| functions.get(at)).is_some_and(|other| {
                    other.size == 5 && other.rva.0.abs_diff(function.rva.0) == 5
                })
            };
            leads_to.extend(
                jump.target
                    .filter(|_| is_packed(index.checked_sub(1)) || is_packed(Some(index + 1)))
                    .map(|to| (function.rva, to)),
            );
            imports.extend(
                jump.reference
                    .and_then(|slot| imports.get(&slot).copied())
                    .map(|name| (function.rva, name)),
            );
        }
        Self {
            binary,
            pointers,
            imports,
            leads_to,
        }
    }

    pub fn follow(&self, address: Rva) -> Rva {
        self.leads_to.get(&address).copied().unwrap_or(address)
    }

    /// The only thunk that leads to `address`.
    pub fn thunk_to(&self, address: Rva) -> Option<Rva> {
        let mut thunks = self
            .leads_to
            .iter()
            .filter(|(from, to)| **to == address && self.binary.is_code(**from));
        thunks
            .next()
            .filter(|_| thunks.next().is_none())
            .map(|(&from, _)| from)
    }

    pub fn import(&self, address: Rva) -> Option<&'a str> {
        self.imports
            .get(&address)
            .or_else(|| self.imports.get(&self.follow(address)))
            .copied()
    }

    /// What an instruction calls, jumps to or refers to.
    pub fn subject_of(&self, instruction: &Instruction) -> Option<Rva> {
        instruction
            .addresses()
            .last()
            .map(|address| self.follow(address))
    }

    /// Text in constant data.
    pub fn string(&self, address: Rva) -> Option<&'a str> {
        self.binary
            .section_at(address)
            .filter(|section| !section.writable && !section.executable)?;
        self.binary.string_at(address, 2)
    }

    /// A hash of `length` bytes of data in which pointers stand for their text. `None` where they are too plain to tell by.
    pub fn content(&self, address: Rva, length: usize) -> Option<u64> {
        let (bytes, width) = (
            self.binary.bytes_at(address).get(..length)?,
            self.binary.pointer_size(),
        );
        let word = |(bytes, step): (&'a [u8], i64)| match self
            .pointers
            .get(&address.offset(step * width as i64))
        {
            Some(&to) => (true, self.string(to).unwrap_or_default().as_bytes()),
            None => (false, bytes),
        };
        let words: Vec<_> = bytes.chunks(width).zip(0..).map(word).collect();
        let values: std::collections::BTreeSet<_> =
            words.iter().flat_map(|(_, bytes)| *bytes).collect();
        (values.len() >= 5)
            .then(|| std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, words))
    }

    /// The instructions from the start of the function around `address`, so that AArch64's page registers are known.
    pub fn function_around(&self, address: Rva) -> Vec<Instruction> {
        let start = self
            .binary
            .function_containing(address)
            .map_or(address, |function| function.rva);
        self.binary
            .instructions(start, self.binary.extent_from(start))
            .collect()
    }

    pub fn instruction_at(&self, address: Rva) -> Option<Instruction> {
        self.function_around(address)
            .into_iter()
            .find(|instruction| instruction.rva == address)
    }
}
