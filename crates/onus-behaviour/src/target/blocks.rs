//! The basic blocks of a function, the functions that it leads to, and the numbers in them.

use std::collections::BTreeSet;

use onus_binary::Binary;
use onus_binary::code::Flow;
use onus_core::Rva;
use onus_core::evidence::Architecture;
use serde::{Deserialize, Serialize};

const MOST_CONSTANTS: usize = 256;

/// Which of a function's blocks the runs reached.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Reach {
    pub total: usize,
    pub reached: usize,
    pub unreached: Vec<Rva>,
}

impl Reach {
    pub fn new(total: usize, unreached: Vec<Rva>) -> Self {
        Self {
            total,
            reached: total.saturating_sub(unreached.len()),
            unreached,
        }
    }

    #[must_use]
    pub fn with(mut self, other: &Self) -> Self {
        self.unreached
            .retain(|block| other.unreached.contains(block));
        Self::new(self.total, self.unreached)
    }
}

/// Where each block starts. What follows a jump or a return is one too, which finds the cases of a jump table.
pub fn blocks(binary: &Binary, function: Rva) -> Vec<Rva> {
    if binary.architecture == Architecture::Arm {
        return binary.arm_blocks(function);
    }
    let code: Vec<_> = binary
        .instructions(function, binary.extent_of_code(function))
        .take_while(|instruction| instruction.flow != Flow::Invalid)
        .collect();
    let jumps = code
        .iter()
        .filter(|instruction| matches!(instruction.flow, Flow::Jump | Flow::Branch));
    let targets: BTreeSet<_> = jumps.filter_map(|instruction| instruction.target).collect();
    let (mut starts, mut is_start) = (Vec::new(), true);
    for instruction in &code {
        is_start |= targets.contains(&instruction.rva);
        if instruction.rva == function || !binary.is_padding(instruction) {
            if is_start {
                starts.push(instruction.rva);
            }
            is_start = !matches!(instruction.flow, Flow::Next | Flow::Call);
        }
    }
    starts
}

/// A function that only passes the call on has the blocks of the one that does the work.
pub fn blocks_through_thunks(binary: &Binary, mut function: Rva) -> Vec<Rva> {
    let mut all = Vec::new();
    while !all.contains(&function) {
        let own = blocks(binary, function);
        let mut code = binary.instructions(function, binary.extent_from(function));
        let only_jumps = own.len() == 1
            && code
                .find(|step| step.flow != Flow::Next)
                .is_some_and(|end| end.flow == Flow::Jump);
        all.extend(own);
        match called_from(binary, &[function], 2).get(1) {
            Some(&next) if only_jumps => function = next,
            _ => break,
        }
    }
    all
}

/// The functions, and all that they call or jump to directly, nearest first.
pub fn called_from(binary: &Binary, roots: &[Rva], most: usize) -> Vec<Rva> {
    let (stubs, pointers) = (binary.stubs(), binary.pointers());
    let past_stub = |target: Rva| {
        stubs
            .get(&target)
            .map_or(Some(target), |slot| pointers.get(slot).copied())
    };
    let mut found: Vec<_> = roots.iter().copied().filter_map(past_stub).collect();
    let (mut seen, mut next): (BTreeSet<_>, _) = (found.iter().copied().collect(), 0);
    while let Some(&function) = found.get(next).filter(|_| found.len() < most) {
        let own = function..function.offset(binary.extent_from(function) as i64);
        let code = binary
            .instructions(function, binary.extent_from(function))
            .filter(|instruction| instruction.flow != Flow::Next);
        let targets = code.filter_map(|instruction| {
            instruction.target.or_else(|| {
                pointers
                    .get(&instruction.reference.or(instruction.through)?)
                    .copied()
            })
        });
        found.extend(
            targets
                .filter(|target| !own.contains(target))
                .filter_map(past_stub)
                .filter(|target| binary.is_code(*target) && seen.insert(*target)),
        );
        next += 1;
    }
    found
}

/// The numbers that a function, and those that it calls directly, have in their instructions or load from the file.
pub fn constants(binary: &Binary, rva: Rva) -> Vec<i64> {
    let body = |start| binary.instructions(start, binary.extent_from(start));
    let own = rva..rva.offset(binary.extent_from(rva) as i64);
    let (stubs, pointers) = (binary.stubs(), binary.pointers());
    let past_stub = |target: Rva| {
        stubs
            .get(&target)
            .map_or(Some(target), |slot| pointers.get(slot).copied())
    };
    let callees: Vec<_> = body(rva)
        .filter_map(|instruction| instruction.target)
        .filter(|target| !own.contains(target))
        .filter_map(past_stub)
        .take(16)
        .collect();
    let mut found = Vec::new();
    for instruction in body(rva).chain(callees.into_iter().flat_map(body)) {
        let displacement = instruction.displacement.filter(|_| !instruction.on_stack);
        let mut numbers: Vec<_> = [instruction.immediate, displacement]
            .into_iter()
            .flatten()
            .map(|operand| operand.value)
            .collect();
        let read_only = instruction.reference.filter(|&place| {
            binary
                .section_at(place)
                .is_some_and(|section| !section.writable && !section.executable)
        });
        if let Some(bytes) = read_only.map(|place| binary.bytes_at(place)) {
            numbers.extend(bytes.first_chunk().map(|&word| i64::from_le_bytes(word)));
            numbers.extend(
                bytes
                    .first_chunk()
                    .map(|&word| i64::from(i32::from_le_bytes(word))),
            );
        }
        for number in numbers {
            if found.len() < MOST_CONSTANTS && !found.contains(&number) {
                found.push(number);
            }
        }
    }
    found
}
