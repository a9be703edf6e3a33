//! Decides which of a function's callees really run, and which are stand-ins that answer alike on both sides.

use std::collections::{BTreeMap, BTreeSet};

use onus_binary::abi::Abi;
use onus_binary::code::registers::Register;
use onus_binary::{Binary, System};
use onus_core::evidence::Architecture;
use onus_core::{Code, Error, Result, Rva};
use onus_runner::Needed;

use super::shared::{CALLEES, IMPORTS, IN_TARGET, RETURNS, import_address};
use crate::claim::items::word_of;
use crate::target::usage::{Lead, Usage};
use crate::target::{Target, imports};

/// How many functions that really run are looked into, for their callees and for the verdict.
const MOST_REAL: usize = 256;

const NEVER_RETURNS: u64 = 1;
const SETS_RESULT: u64 = 2;
const SETS_SECOND_RESULT: u64 = 4;
const SETS_FLOAT_RESULT: u64 = 8;
const IS_VARIADIC: u64 = 16;
const ALLOCATES: u64 = 32;
const IS_CRASH: u64 = 64;
const HAS_FORMAT: u64 = 128;
/// The runtime's own allocators, in the order of its `enum allocator`.
const ALLOCATORS: [&[&str]; 4] = [
    &["malloc", "_Znwm", "_Znam"],
    &["calloc"],
    &["realloc"],
    &["free", "_ZdlPv", "_ZdaPv", "_ZdlPvm"],
];

pub fn imports_of(binary: &Binary) -> Vec<Needed> {
    let platform = binary.platform();
    let needed = |import: &onus_binary::Import| Needed {
        name: platform.c_name(&import.name).to_owned(),
        slots: import.slots.clone(),
        is_bound: true,
    };
    binary.imports().iter().map(needed).collect()
}

/// Position-independent x86 code learns its own address from such a function, which no stand-in could tell it.
fn gives_own_address(binary: &Binary, function: Rva) -> bool {
    binary.architecture == Architecture::X86
        && matches!(binary.bytes_at(function), [0x8b, _, 0x24, 0xc3, ..])
}

#[derive(Default)]
pub struct StandIns {
    /// The runtime's `struct callee` of each.
    pub callees: Vec<[u64; 7]>,
    /// The runtime's `struct site` of each call.
    pub returns: Vec<[u64; 3]>,
    /// The functions of the target that really run, beside the one under test.
    pub real: BTreeSet<Rva>,
    pub real_imports: BTreeSet<String>,
    pub frame_bytes: u64,
    /// The names of the imports that have stand-ins, by their addresses.
    pub names: BTreeMap<u64, String>,
}

fn callee(abi: Abi, address: u64, usage: &Usage, mut flags: u64) -> [u64; 7] {
    if abi.platform.architecture == Architecture::X86 {
        // Where it is not known what a callee takes off the stack, both sides stop at its call. A model cannot pass anything in `eax`.
        let is_unknown = usage.popped_bytes.is_none() && abi.platform.system == System::Windows;
        if usage.width_of(Register::RAX) > 0 {
            flags |= IS_CRASH;
        } else if is_unknown {
            flags |= NEVER_RETURNS;
        }
    }
    let sets = [
        (Register::RAX, SETS_RESULT),
        (abi.second_result, SETS_SECOND_RESULT),
        (Register::XMM0, SETS_FLOAT_RESULT),
    ];
    flags |= sets
        .iter()
        .filter(|(register, _)| usage.clobbers & register.bit() != 0)
        .map(|(_, flag)| flag)
        .sum::<u64>();
    flags |= if usage.never_returns {
        NEVER_RETURNS
    } else {
        0
    };
    flags |= if usage.may_read_more || usage.is_variadic {
        IS_VARIADIC
    } else {
        0
    };
    let mut widths = [0; 16];
    if !usage.is_variadic {
        let floats = (8..).zip((0..abi.float_argument_count).map(Register::xmm));
        for (at, register) in abi
            .integer_arguments
            .iter()
            .copied()
            .enumerate()
            .chain(floats)
        {
            widths[at] = usage.width_of(register).min(8);
        }
    }
    let certain = widths
        .iter()
        .rev()
        .fold(0, |bits, width| bits << 1 | u64::from(*width > 0));
    [
        address,
        flags,
        certain,
        usage.stack_words.into(),
        usage.popped_bytes.unwrap_or(0).into(),
        word_of(&widths[..8]),
        word_of(&widths[8..]),
    ]
}

impl StandIns {
    /// Follows the calls from `function`, except into `replaced`. Returns those of them that it also jumps to.
    fn follow(
        &mut self,
        target: &Target,
        function: Rva,
        replaced: &BTreeSet<Rva>,
        runs_import: impl Fn(&str) -> bool,
    ) -> BTreeSet<Rva> {
        let (binary, mut pending) = (&target.binary, vec![function]);
        let (mut called, mut jumped_to) = (BTreeSet::new(), BTreeSet::new());
        while let Some(next) = pending.pop() {
            let usage = target.usage(next);
            self.frame_bytes += usage.frame_bytes;
            for exit in &usage.exits {
                if let Some(place) = exit.returns_to
                    && self.returns.len() < RETURNS
                {
                    let passed =
                        target.usages().abi.integer_arguments.iter().rev().fold(
                            0,
                            |bits, register| {
                                bits << 1 | u64::from(exit.passes & register.bit() != 0)
                            },
                        );
                    self.returns
                        .push([binary.load_offset() + place.0, exit.uses.0.into(), passed]);
                }
                match exit.lead {
                    Lead::Function(callee) if replaced.contains(&callee) => {
                        if exit.returns_to.is_some() {
                            called.insert(callee);
                        } else {
                            jumped_to.insert(callee);
                        }
                    }
                    Lead::Function(callee)
                        if callee != function
                            && self.real.len() < MOST_REAL
                            && self.real.insert(callee) =>
                    {
                        pending.push(callee)
                    }
                    Lead::Import(at)
                        if let name = target.platform.c_name(&binary.imports()[at].name)
                            && runs_import(name) =>
                    {
                        self.real_imports.insert(name.to_owned());
                    }
                    _ => {}
                }
            }
        }
        &called & &jumped_to
    }

    /// For a decompilation. What it calls by name is a stand-in, and so is what is called through a pointer. What the machine
    /// code calls and it does not name, the decompiler may have shown in place, so that really runs.
    pub fn for_model(target: &Target, function: Rva, named: impl Iterator<Item = Rva>) -> Self {
        let (binary, usages) = (&target.binary, target.usages());
        let lead = |place: Rva| usages.leads_to(binary, place);
        let own = function..function.offset(binary.extent_from(function) as i64);
        let function_of = |lead| {
            if let Lead::Function(callee) = lead {
                Some(callee)
            } else {
                None
            }
        };
        let is_start = |callee: &Rva| {
            !own.contains(callee)
                && !gives_own_address(binary, *callee)
                && binary
                    .function_containing(*callee)
                    .is_none_or(|known| known.rva == *callee)
        };
        let mut replaced: BTreeSet<_> = named
            .map(lead)
            .filter_map(function_of)
            .filter(is_start)
            .collect();
        // A decompiler may show one use of a function as a call, and another in place.
        for both_ways in Self::default().follow(target, function, &replaced, imports::is_pure) {
            replaced.remove(&both_ways);
        }
        let mut stand_ins = Self::default();
        stand_ins.follow(target, function, &replaced, imports::is_pure);
        let is_known = |callee: &Rva| {
            binary
                .function_containing(*callee)
                .is_some_and(|known| known.rva == *callee)
        };
        let pointed_at: BTreeSet<_> = usages
            .pointers
            .values()
            .copied()
            .filter(|callee| is_known(callee) && is_start(callee))
            .collect();
        let others = pointed_at
            .iter()
            .filter(|callee| !replaced.contains(callee) && !stand_ins.real.contains(callee));
        let all: Vec<_> = replaced
            .iter()
            .chain(others)
            .take(CALLEES - IMPORTS)
            .copied()
            .collect();
        stand_ins.callees = all
            .into_iter()
            .map(|place| {
                callee(
                    usages.abi,
                    binary.load_offset() + place.0,
                    &target.usage(place),
                    0,
                )
            })
            .collect();
        stand_ins
    }

    /// For another build, which has inlined other things. All of the target's own functions really run.
    pub fn for_build(target: &Target, function: Rva) -> Self {
        let mut stand_ins = Self::default();
        stand_ins.follow(target, function, &BTreeSet::new(), |name| {
            imports::is_pure(name) || imports::is_output(name)
        });
        stand_ins
    }

    fn for_import(&mut self, target: &Target, name: &str, between_builds: bool) -> u64 {
        // One build may have `open64` where the other has `open`.
        let name = if between_builds {
            name.trim_end_matches("64")
        } else {
            name
        };
        if let Some((address, _)) = self.names.iter().find(|(_, known)| *known == name) {
            return *address;
        }
        let address = import_address(target.platform, self.names.len());
        // Two builds report a failed assertion with lines and files of their own.
        let is_crash = imports::is_crash(name)
            || (between_builds && ["abort", "__assert_fail"].contains(&name));
        let flags = if is_crash {
            IS_CRASH
        } else if imports::allocates(name) {
            ALLOCATES
        } else if imports::has_format(name) {
            HAS_FORMAT
        } else {
            0
        };
        let (usages, imports) = (target.usages(), target.binary.imports());
        let usage = match imports
            .iter()
            .position(|import| target.platform.c_name(&import.name) == name)
        {
            Some(at) => usages.of_import(&target.binary, at),
            None => Usage {
                popped_bytes: Some(0),
                ..Usage::of_import(usages.abi, name)
            },
        };
        self.callees
            .push(callee(usages.abi, address, &usage, flags));
        self.names.insert(address, name.to_owned());
        address
    }

    /// What to put into the slots of a file's imports. With `lends`, the target defines those that a reimplementation leaves out.
    pub fn bind(
        &mut self,
        target: &Target,
        imported: &[Needed],
        between_builds: bool,
        lends: bool,
    ) -> Result<Vec<(Rva, u64)>> {
        let mut bound = Vec::new();
        for import in imported {
            let name = import.name.as_str();
            let is_left_alone = imports::is_pure(name)
                || imports::is_data(name)
                || (between_builds && imports::is_output(name));
            let value = match ALLOCATORS.iter().position(|names| names.contains(&name)) {
                _ if is_left_alone && import.is_bound => continue,

                Some(at) if between_builds => at as u64 + 1,
                _ if lends && let Ok(symbol) = target.binary.symbol_named(name) => {
                    IN_TARGET + target.binary.load_offset() + symbol.rva.0
                }
                _ => self.for_import(target, name, between_builds),
            };
            bound.extend(import.slots.iter().map(|slot| (*slot, value)));
        }
        if bound.len().max(self.names.len()) > IMPORTS {
            return Err(Error::not_evaluable(
                Code::TooLarge,
                "it has more than 4,096 imports",
            ));
        }
        Ok(bound)
    }
}
