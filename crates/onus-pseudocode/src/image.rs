//! What the machine code says where pseudocode is silent: which numbers are addresses, and how large a global is.

use std::collections::BTreeSet;

use onus_binary::Binary;
use onus_binary::code::Flow;
use onus_binary::code::registers::{Access, Operation, Register, Step};
use onus_core::{Rva, regex};

use crate::types::Type;

/// A decompiler may follow a jump into another function, and show that one's code in place.
const MOST_FOLLOWED: usize = 16;

/// The kind of thing that a generated name stands for, and its address as the decompiler has it.
pub fn spelled_address(name: &str) -> Option<(&str, u64)> {
    let pattern = regex!(
        r"(?x-u)^_?(?:thunk_|j_)?
          (?: (FUN|DAT|UNK|LAB|PTR|BYTE|CHAR|WORD|SHORT|USHORT|DWORD|INT|UINT|QWORD|LONG|ULONG|FLOAT|DOUBLE|s)(?:_\w*)?_([0-9a-fA-F]{8,16})
            | (FUN|DAT|sub|loc|data|byte|word|dword|qword|xmmword|unk|off|asc|flt|dbl|stru|funcs|g)_([0-9a-fA-F]{3,16}) )$"
    );
    let found = pattern.captures(name)?;
    let address = u64::from_str_radix(found.get(2).or(found.get(4))?.as_str(), 16).ok()?;
    Some((found.get(1).or(found.get(3))?.as_str(), address))
}

fn type_of(access: Access) -> Option<Type> {
    let bytes = access.bytes.into();
    (1..=16).contains(&bytes).then_some(if access.is_float {
        Type::Float { bytes }
    } else {
        Type::unsigned(bytes)
    })
}

/// A binary as a decompiler loaded it, seen from one function.
pub struct Image<'a> {
    pub binary: &'a Binary,
    pub function: Rva,
    base: u64,
    steps: Vec<Step>,
}

impl<'a> Image<'a> {
    pub fn new(binary: &'a Binary, function: Rva, base: u64) -> Self {
        let (mut steps, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), vec![function]);
        while let Some(start) = pending.pop() {
            let entry = binary
                .function_containing(start)
                .map_or(start, |known| known.rva);
            if seen.len() < MOST_FOLLOWED && seen.insert(entry) {
                let own = binary.steps(start);
                let jumps = own
                    .iter()
                    .filter(|step| matches!(step.instruction.flow, Flow::Jump | Flow::Branch));
                pending.extend(jumps.filter_map(|step| step.instruction.target));
                steps.extend(own);
            }
        }
        Self {
            binary,
            function,
            base,
            steps,
        }
    }

    pub fn rva_of(&self, address: u64) -> Option<Rva> {
        address.checked_sub(self.base).map(Rva).filter(|rva| {
            self.binary.section_at(*rva).is_some() || (rva.0 == 0 && self.base >> 32 != 0)
        })
    }

    /// A number in the image's range is an address, unless an instruction has it, or a neighbour of it, as a constant.
    pub(crate) fn address_in(&self, number: u64) -> Option<Rva> {
        let rva = self.rva_of(number)?;
        let mut operands = self
            .steps
            .iter()
            .flat_map(|step| [step.instruction.immediate, step.instruction.displacement])
            .flatten();
        let is_constant =
            operands.any(|operand| operand.value.unsigned_abs().abs_diff(number) <= 1);
        let mut references = self
            .steps
            .iter()
            .filter_map(|step| step.instruction.reference);
        // Loaded at 0, the image has the addresses of ordinary small numbers. Only an exact match tells them apart.
        let reach = if self.base == 0 { 0 } else { 0x4000 };
        // No constant is likely to fall into an image that lies this high, and 64-bit Windows code counts from its start.
        let may_be_one =
            self.base >> 32 != 0 || (self.base != 0 && !self.binary.shows_references());
        (!is_constant && (may_be_one || references.any(|place| place.0.abs_diff(rva.0) <= reach)))
            .then_some(rva)
    }

    /// Where the function finds this string. Decompilers cut a long one short with dots.
    pub(crate) fn string(&self, bytes: &[u8]) -> Option<Rva> {
        let whole = [bytes, &[0]].concat();
        let wanted = bytes
            .strip_suffix(b"...")
            .filter(|start| start.len() > 16)
            .unwrap_or(&whole);
        let mut references = self
            .steps
            .iter()
            .filter_map(|step| step.instruction.reference);
        if self.binary.shows_references() {
            return references.find(|place| self.binary.bytes_at(*place).starts_with(wanted));
        }
        let mut constants = self
            .binary
            .sections
            .iter()
            .filter(|section| section.name.starts_with(".rodata"));
        constants.find_map(|section| {
            let offset = self
                .binary
                .bytes_of(section)
                .windows(wanted.len())
                .position(|window| window == wanted)?;
            Some(section.rva.offset(offset as i64))
        })
    }

    /// As the function's own first access to it has it, which is how the decompiler sized it.
    pub(crate) fn type_at(&self, place: Rva) -> Option<Type> {
        let at_place = self
            .steps
            .iter()
            .filter(|step| step.instruction.reference == Some(place));
        at_place.filter_map(|step| step.access).find_map(type_of)
    }

    /// Whether the code just after its accesses takes it as signed. Ghidra works that out too, and then does not write it.
    pub(crate) fn is_signed_at(&self, place: Rva) -> bool {
        let accesses = self
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| step.instruction.reference == Some(place));
        let mut signs = accesses.filter_map(|(at, _)| {
            self.steps[at..]
                .iter()
                .take(5)
                .find_map(|step| step.is_signed)
        });
        signs.next().unwrap_or(false)
    }

    /// The type of a table's items, where the function indexes only one kind.
    pub(crate) fn indexed_type(&self) -> Option<Type> {
        let indexed = self
            .steps
            .iter()
            .filter_map(|step| step.access)
            .filter(|access| access.index.is_some() && access.base != Some(Register::RSP));
        let mut types = indexed.filter_map(type_of);
        types
            .next()
            .filter(|first| types.all(|other| other == *first))
    }

    /// Whether its listing reads this register of float arguments before it sets it.
    pub(crate) fn reads_vector(&self, position: usize) -> bool {
        if position >= self.binary.platform().abi().float_argument_count.into() {
            return false;
        }
        let register = Register::xmm(position as u8);
        for step in &self.steps {
            if step.reads.iter().any(|(read, _)| *read == register) {
                return true;
            }
            if step.instruction.flow == Flow::Call || step.writes & register.bit() != 0 {
                break;
            }
        }
        false
    }

    /// How many vector registers bring it arguments.
    pub(crate) fn float_arguments(&self) -> usize {
        (0..8)
            .rposition(|position| self.reads_vector(position))
            .map_or(0, |last| last + 1)
    }

    pub(crate) fn sets_vector_arguments(&self) -> bool {
        self.float_arguments() > 0
            || self
                .steps
                .iter()
                .any(|step| step.writes & Register::XMM0.bit() != 0)
    }

    /// Whether its result can only be in `xmm0`.
    pub(crate) fn returns_float(&self) -> bool {
        let sets = |register: Register| {
            self.steps
                .iter()
                .any(|step| step.writes & register.bit() != 0)
        };
        let only_returns = self
            .steps
            .iter()
            .all(|step| step.instruction.flow != Flow::Call);
        self.binary.platform().abi().float_argument_count > 0
            && sets(Register::XMM0)
            && !sets(Register::RAX)
            && only_returns
    }

    /// Whether the function computes with floats and never with doubles.
    pub(crate) fn has_only_single_floats(&self) -> bool {
        let widths: BTreeSet<_> = self
            .steps
            .iter()
            .filter_map(|step| step.float_bytes)
            .collect();
        widths == BTreeSet::from([4])
    }

    pub(crate) fn has(&self, operation: Operation) -> bool {
        self.steps.iter().any(|step| step.operation == operation)
    }
}
