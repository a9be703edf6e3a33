//! The functions of a file, with or without symbols.

use onus_core::Rva;
use onus_core::evidence::Architecture;
use serde::Serialize;

use crate::code::Flow;
use crate::{Binary, Section, SymbolKind};

onus_core::words! {
    pub enum Source {
        Symbol = "symbol",
        Unwind = "unwind",
        /// Code between the known functions that decodes up to a return or a jump. A guess.
        Scan = "scan",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Function {
    pub rva: Rva,
    pub size: u64,
    pub source: Source,
}

impl Function {
    pub fn end(&self) -> Rva {
        Rva(self.rva.0 + self.size)
    }
}

impl Section {
    /// Whether the linker made this section of one small jump per import.
    pub fn holds_stubs(&self) -> bool {
        self.name.starts_with(".plt")
            || self.name == ".iplt"
            || self.name.ends_with("stubs")
            || self.name == "__stub_helper"
    }
}

impl Binary {
    /// In the order of their addresses, not overlapping.
    pub fn functions(&self) -> &[Function] {
        self.functions.get_or_init(|| {
            let named = self
                .symbols()
                .iter()
                .filter(|symbol| symbol.kind != SymbolKind::Data)
                .map(|symbol| (symbol.rva, symbol.size, Source::Symbol));
            let unwound = self
                .unwind_extents()
                .into_iter()
                .map(|(rva, size)| (rva, size, Source::Unwind));
            let entry = self.entry().map(|rva| (rva, 0, Source::Symbol));
            let mut known: Vec<_> = named
                .chain(unwound)
                .chain(entry)
                .map(|(rva, size, source)| Function { rva, size, source })
                .collect();
            known.sort_by_key(|function| (function.rva, function.source));
            known.dedup_by(|later, first| {
                if later.rva == first.rva && first.size == 0 {
                    first.size = later.size;
                }
                later.rva == first.rva
            });
            let code = self
                .sections
                .iter()
                .filter(|section| section.executable && !section.holds_stubs());
            code.flat_map(|section| self.functions_in(section, &known))
                .collect()
        })
    }

    fn functions_in(&self, section: &Section, known: &[Function]) -> Vec<Function> {
        let end = Rva(section.rva.0 + section.file.len() as u64);
        let known = &known[known.partition_point(|function| function.rva < section.rva)
            ..known.partition_point(|function| function.rva < end)];
        // Mach-O lists every start, so there a function runs to the next.
        let starts_complete =
            section.name.starts_with("__") && known.iter().any(|function| function.size == 0);
        let mut functions = Vec::new();
        let mut covered = section.rva;
        for (index, function) in known.iter().enumerate() {
            self.scan_gap(covered, function.rva, &mut functions);
            let room = known.get(index + 1).map_or(end, |next| next.rva).0 - function.rva.0;
            let size = match function.size {
                0 if starts_complete => room,
                0 => self.decoded_size(function.rva, room).unwrap_or(room),
                size => size.min(room),
            };
            functions.push(Function { size, ..*function });
            covered = Rva(function.rva.0 + size);
        }
        self.scan_gap(covered, end, &mut functions);
        functions
    }

    fn scan_gap(&self, mut at: Rva, end: Rva, functions: &mut Vec<Function>) {
        let mut follows_code = true;
        while at < end && self.architecture != Architecture::Arm {
            let Some(first) = self.instructions(at, end.0 - at.0).next() else {
                return;
            };
            if self.is_padding(&first) {
                at = first.end();
                continue;
            }
            match self.decoded_size(at, end.0 - at.0) {
                Ok(size) => {
                    if follows_code || at.0.is_multiple_of(16) {
                        functions.push(Function {
                            rva: at,
                            size,
                            source: Source::Scan,
                        });
                        follows_code = true;
                    }
                    at = Rva(at.0 + size);
                }
                Err(stopped) => (at, follows_code) = (Rva(stopped.0.next_multiple_of(16)), false),
            }
        }
    }

    /// The length up to the first return or jump that no earlier branch leaps over; or where decoding stopped.
    fn decoded_size(&self, start: Rva, room: u64) -> Result<u64, Rva> {
        let mut furthest = start;
        for instruction in self.instructions(start, room) {
            match instruction.flow {
                Flow::Invalid => return Err(instruction.end()),
                Flow::Branch => {
                    furthest = furthest.max(
                        instruction
                            .target
                            .filter(|target| target.0 < start.0 + room)
                            .unwrap_or(start),
                    )
                }
                Flow::Jump | Flow::Return | Flow::Trap if instruction.end() > furthest => {
                    return Ok(instruction.end().0 - start.0);
                }
                _ => {}
            }
        }
        Err(Rva(start.0 + room))
    }

    pub fn function_index(&self, rva: Rva) -> Option<usize> {
        let functions = self.functions();
        functions
            .partition_point(|function| function.rva <= rva)
            .checked_sub(1)
            .filter(|&index| rva < functions[index].end())
    }

    pub fn function_containing(&self, rva: Rva) -> Option<&Function> {
        self.function_index(rva)
            .map(|index| &self.functions()[index])
    }

    /// From `rva` to the end of the function around it.
    pub fn extent_from(&self, rva: Rva) -> u64 {
        const MOST_UNBOUNDED: u64 = 4096;
        self.function_containing(rva).map_or_else(
            || {
                self.decoded_size(rva, MOST_UNBOUNDED)
                    .unwrap_or_else(|stopped| stopped.0 - rva.0)
            },
            |function| function.end().0 - rva.0,
        )
    }
}
