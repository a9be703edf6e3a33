//! A build, reduced to what survives recompiling: the shape of each function, and what it refers to.

use std::hash::{BuildHasher, Hash};
use std::sync::OnceLock;

use onus_binary::code::{Flow, Instruction};
use onus_binary::{Function, SymbolKind};
use onus_core::Rva;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::vtables::Vtables;
use crate::links::Links;

/// A function, by its position in the file.
pub type Index = u32;

pub fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum To {
    Function(Index),
    Data(Rva),
}

#[derive(Debug, Default)]
pub struct Body {
    /// One token for each instruction, without registers and addresses. `coarse` also leaves out field offsets.
    pub fine: Vec<u32>,
    pub coarse: Vec<u32>,
    /// Of the bytes without their addresses, and of the strings and imports that those name.
    pub exact: u64,
    /// By the position of the instruction.
    pub sites: Vec<(u32, To)>,
    /// Strings, imports and large constants; sorted.
    pub marks: Vec<u64>,
    pub strings: Vec<u64>,
    pub callees: Vec<Index>,
    pub callers: Vec<Index>,
    /// Where data points at it.
    pub slots: Vec<Rva>,
    /// Of each of its exported names.
    pub exported_as: Vec<u64>,
}

pub struct Program<'a> {
    pub links: &'a Links<'a>,
    pub functions: Vec<Function>,
    pub bodies: Vec<Body>,
    starts: FxHashMap<Rva, Index>,
    /// Data that something refers to, by its content; `None` where several have the same.
    data: OnceLock<FxHashMap<u64, Option<Rva>>>,
    pub vtables: Vtables<'a>,
    /// For a virtual function, a constructor or a destructor: the classes whose vtables list it, or which it installs.
    pub classes: FxHashMap<Index, Vec<&'a str>>,
}

impl<'a> Program<'a> {
    pub fn new(links: &'a Links<'a>, use_names: bool) -> Self {
        let is_own = |function: &&Function| {
            links.follow(function.rva) == function.rva && links.import(function.rva).is_none()
        };
        let functions: Vec<_> = links
            .binary
            .functions()
            .iter()
            .filter(is_own)
            .copied()
            .collect();
        let starts = functions
            .iter()
            .zip(0..)
            .map(|(function, index)| (function.rva, index))
            .collect();
        let mut program = Self {
            links,
            functions,
            bodies: Vec::new(),
            starts,
            data: OnceLock::new(),
            vtables: Vtables::new(links),
            classes: FxHashMap::default(),
        };
        let mut bodies: Vec<_> = program
            .functions
            .par_iter()
            .map(|function| program.read(function))
            .collect();
        for caller in 0..bodies.len() {
            bodies[caller]
                .callees
                .clone()
                .into_iter()
                .for_each(|callee| bodies[callee as usize].callers.push(caller as Index));
        }
        let is_table = |slot: Rva| {
            links.follow(slot) == slot
                && links
                    .binary
                    .section_at(slot)
                    .is_some_and(|section| section.name != ".pdata")
        };
        for (&slot, index) in links
            .pointers
            .iter()
            .filter(|(slot, _)| is_table(**slot))
            .filter_map(|(slot, &to)| Some((slot, program.starting_at(to)?)))
        {
            bodies[index as usize].slots.push(slot);
        }
        for symbol in links
            .binary
            .symbols()
            .iter()
            .filter(|symbol| use_names && symbol.exported && symbol.kind != SymbolKind::Data)
        {
            if let Some(index) = program.starting_at(symbol.rva) {
                bodies[index as usize]
                    .exported_as
                    .push(hash((&symbol.name, &symbol.old_version)));
            }
        }
        for (body, index) in bodies.iter().zip(0..) {
            let listing = body
                .slots
                .iter()
                .filter_map(|&slot| program.vtables.owner_of(slot));
            let installed = body.sites.iter().filter_map(|(_, to)| match to {
                To::Data(address) => program.class_at(*address),
                To::Function(_) => None,
            });
            let classes: Vec<_> = listing.chain(installed).collect();
            if !classes.is_empty() {
                program.classes.insert(index, classes);
            }
        }
        program.bodies = bodies;
        program
    }

    fn class_at(&self, address: Rva) -> Option<&'a str> {
        self.vtables
            .class_at(address, self.links.binary.pointer_size() as i64)
    }

    pub fn starting_at(&self, address: Rva) -> Option<Index> {
        self.starts.get(&self.links.follow(address)).copied()
    }

    pub fn containing(&self, address: Rva) -> Option<Index> {
        self.starts
            .get(&self.links.binary.function_containing(address)?.rva)
            .copied()
    }

    pub fn data_with(&self, content: u64) -> Option<Rva> {
        let index = || {
            let in_code = self
                .bodies
                .iter()
                .flat_map(|body| &body.sites)
                .filter_map(|(_, to)| {
                    if let To::Data(address) = to {
                        Some(*address)
                    } else {
                        None
                    }
                });
            let mut data = FxHashMap::<_, Option<Rva>>::default();
            for address in in_code
                .chain(self.links.pointers.values().copied())
                .filter(|&address| !self.links.binary.is_code(address))
            {
                for content in [64, 32, 16]
                    .into_iter()
                    .filter_map(|length| self.links.content(address, length))
                {
                    data.entry(content)
                        .and_modify(|only| *only = only.filter(|&known| known == address))
                        .or_insert(Some(address));
                }
            }
            data
        };
        *self.data.get_or_init(index).get(&content)?
    }

    pub fn body(&self, index: Index) -> &Body {
        &self.bodies[index as usize]
    }

    pub fn rva(&self, index: Index) -> Rva {
        self.functions[index as usize].rva
    }

    /// Without padding, which moves with alignment. Tokens and sites are counted in these.
    pub fn instructions(&self, function: &Function) -> Vec<Instruction> {
        let binary = self.links.binary;
        binary
            .instructions(function.rva, function.size)
            .filter(|instruction| {
                !instruction.no_op && binary.bytes_of_instruction(instruction) != [0xcc]
            })
            .collect()
    }

    fn read(&self, function: &Function) -> Body {
        let (mut body, binary) = (Body::default(), self.links.binary);
        for (instruction, position) in self.instructions(function).iter().zip(0..) {
            let mut named = 0;
            let is_local = |address: Rva| {
                instruction.flow != Flow::Call && (function.rva..function.end()).contains(&address)
            };
            for address in instruction
                .addresses()
                .filter(|&address| !is_local(address))
            {
                let to = self.links.follow(address);
                let text = self.links.string(to).or_else(|| self.class_at(to));
                body.strings.extend(text.map(hash));
                match self.links.import(address).or(text) {
                    Some(text) => named = hash(text),
                    None if let Some(index) = self.starting_at(to) => {
                        body.sites.push((position, To::Function(index)))
                    }
                    None => {}
                }
                if !binary.is_code(to) && self.links.import(address).is_none() {
                    body.sites.push((position, To::Data(to)));
                }
            }
            let value_of =
                |operand: Option<onus_binary::code::Operand>| operand.map(|operand| operand.value);
            let immediate = value_of(instruction.immediate)
                .filter(|_| !instruction.on_stack || instruction.displacement.is_some());
            let coarse = hash((instruction.shape, immediate, named, instruction.on_stack));
            body.coarse.push(coarse as u32);
            body.fine.push(hash((
                coarse,
                value_of(instruction.displacement).filter(|_| !instruction.on_stack),
            )) as u32);
            body.marks.extend(
                (named != 0).then_some(named).into_iter().chain(
                    immediate
                        .filter(|value| value.unsigned_abs() > 0xffff)
                        .map(hash),
                ),
            );
            let bytes = binary
                .bytes_of_instruction(instruction)
                .iter()
                .rev()
                .fold(0u128, |bits, &byte| bits << 8 | u128::from(byte));
            body.exact = hash((body.exact, bytes & !instruction.address_bits, named));
        }
        body.callees = body
            .sites
            .iter()
            .filter_map(|(_, to)| {
                if let To::Function(index) = to {
                    Some(*index)
                } else {
                    None
                }
            })
            .collect();
        body.callees.sort_unstable();
        body.callees.dedup();
        body.strings.sort_unstable();
        body.marks.sort_unstable();
        body.marks.dedup();
        body
    }
}

/// How many items two sorted lists share, counting repeats.
pub fn shared<T: Ord>(a: &[T], b: &[T]) -> usize {
    let (mut i, mut j, mut count) = (0, 0, 0);
    while i < a.len() && j < b.len() {
        let order = a[i].cmp(&b[j]);
        count += usize::from(order.is_eq());
        (i, j) = (
            i + usize::from(order.is_le()),
            j + usize::from(order.is_ge()),
        );
    }
    count
}

impl Body {
    /// From 0 to 1: the share of instructions, and of pairs of them, that both have.
    pub fn likeness(&self, other: &Self) -> f32 {
        if self.fine == other.fine {
            return 1.0;
        }
        let share = |of: fn(&Self) -> Vec<u32>| {
            let [mut a, mut b] = [self, other].map(of);
            a.sort_unstable();
            b.sort_unstable();
            2.0 * shared(&a, &b) as f32 / (a.len() + b.len()).max(1) as f32
        };
        let pairs = |body: &Self| {
            body.coarse
                .windows(2)
                .map(|pair| hash(pair) as u32)
                .collect()
        };
        (share(|body| body.fine.clone()) + share(|body| body.coarse.clone()) + share(pairs)) / 3.0
    }
}
