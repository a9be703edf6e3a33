//! Instructions, described in one way for every architecture.

mod arm;
mod arm64;
mod arm64_steps;
pub mod registers;
mod steps;
mod x86;

use onus_core::Rva;
use onus_core::evidence::Architecture;

use crate::Binary;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Flow {
    #[default]
    Next,
    Call,
    Jump,
    /// A conditional jump.
    Branch,
    Return,
    Trap,
    Invalid,
}

/// A number inside an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Operand {
    pub value: i64,
    /// The bits that encode it, with the instruction's first byte lowest.
    pub bits: u128,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Instruction {
    pub rva: Rva,
    pub length: u8,
    pub flow: Flow,
    /// The operation and the kinds of its operands, without registers or numbers.
    pub shape: u32,
    /// Where a direct call or jump goes.
    pub target: Option<Rva>,
    /// The address that it reads, writes or computes.
    pub reference: Option<Rva>,
    /// Where an AArch64 call or jump through a register has loaded that from.
    pub through: Option<Rva>,
    /// The address that it stores at `reference`, as in `mov [global], offset text`.
    pub stored: Option<Rva>,
    /// The bits that encode `target` or `reference`, or part of one. They change whenever code moves.
    pub address_bits: u128,
    pub immediate: Option<Operand>,
    /// An offset from a register: a field, an element or a stack slot.
    pub displacement: Option<Operand>,
    /// Whether the immediate or displacement is about the stack frame.
    pub on_stack: bool,
    pub no_op: bool,
}

impl Instruction {
    pub fn addresses(&self) -> impl Iterator<Item = Rva> + use<> {
        [self.target, self.reference, self.stored]
            .into_iter()
            .flatten()
    }

    pub fn end(&self) -> Rva {
        self.rva.offset(self.length.into())
    }
}

enum Decoder<'a> {
    X86(Box<x86::Decoder<'a>>),
    Arm64(Box<arm64::Decoder<'a>>),
    None,
}

impl Binary {
    /// Decodes the `size` bytes at `start`, as far as its section goes. 32-bit ARM is not decoded.
    pub fn instructions(&self, start: Rva, size: u64) -> impl Iterator<Item = Instruction> {
        let bytes = self.bytes_at(start);
        let bytes = &bytes[..bytes.len().min(usize::try_from(size).unwrap_or(usize::MAX))];
        let mut decoder = match self.architecture {
            Architecture::X86 | Architecture::X86_64 => {
                Decoder::X86(Box::new(x86::Decoder::new(self, bytes, start)))
            }
            Architecture::Arm64 => Decoder::Arm64(Box::new(arm64::Decoder::new(bytes, start))),
            Architecture::Arm => Decoder::None,
        };
        std::iter::from_fn(move || match &mut decoder {
            Decoder::X86(decoder) => decoder.next(),
            Decoder::Arm64(decoder) => decoder.next(),
            Decoder::None => None,
        })
    }

    pub fn bytes_of_instruction(&self, instruction: &Instruction) -> &[u8] {
        self.bytes_at(instruction.rva)
            .get(..instruction.length.into())
            .unwrap_or_default()
    }

    /// Assembly text, with addresses as RVAs.
    pub fn text_of(&self, instruction: &Instruction) -> String {
        let bytes = self.bytes_of_instruction(instruction);
        match self.architecture {
            Architecture::Arm64 => arm64::text(bytes, instruction),
            _ => x86::text(self, bytes, instruction.rva),
        }
    }

    /// The size of a function without the tables that Microsoft's and Apple's compilers put at its end.
    pub fn extent_of_code(&self, function: Rva) -> u64 {
        let mut end = function.0 + self.extent_from(function);
        if self.format == onus_core::evidence::Format::Elf {
            return end - function.0;
        }
        for instruction in self.instructions(function, end - function.0) {
            if instruction.rva.0 >= end {
                break;
            }
            // 64-bit Windows code indexes from the image's start, so its displacement is the table's RVA.
            let displaced = instruction.displacement.filter(|_| {
                self.format == onus_core::evidence::Format::Pe && !instruction.on_stack
            });
            let displaced = displaced.map(|operand| Rva(operand.value as u64));
            // AArch64 has its tables elsewhere, and takes the address of the code from which their entries count.
            let referred = instruction
                .reference
                .filter(|_| self.architecture != Architecture::Arm64);
            for table in [referred, displaced].into_iter().flatten() {
                if table >= instruction.end() {
                    end = end.min(table.0);
                }
            }
        }
        end - function.0
    }

    pub fn is_padding(&self, instruction: &Instruction) -> bool {
        let bytes = self.bytes_of_instruction(instruction);
        instruction.no_op
            || bytes == [0xcc]
            || bytes.iter().take(2).all(|&byte| byte == 0) && (bytes.len() < 4 || bytes == [0; 4])
    }
}
