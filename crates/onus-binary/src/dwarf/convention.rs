//! Which calling convention a function has. Clang states an unusual one. GCC does not, so there it is read from where the
//! parameters lie when the function starts, or failing that from the registers that its first instructions read.

use gimli::{AttributeValue, Operation};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};
use onus_core::Rva;

use super::{Die, Read};
use crate::Binary;
use crate::ctype::{Convention, Prototype};

/// `DW_CC_LLVM_Win64` and `DW_CC_LLVM_X86_64SysV`.
const STATED_MICROSOFT: u64 = 0xc1;
const STATED_SYSTEM_V: u64 = 0xc2;
/// `DW_CC_BORLAND_stdcall`, `_msfastcall` and `_thiscall`, which clang uses too.
const STATED_STDCALL: u64 = 0xb1;
const STATED_FASTCALL: u64 = 0xb3;
const STATED_THISCALL: u64 = 0xb5;
const BOTH: [Convention; 2] = [Convention::Usual, Convention::Microsoft];

pub enum Found {
    Is(Convention),
    Unclear,
    /// The compiler changed it, because it knows every caller.
    Private,
    /// One that onus cannot call.
    Other,
}

/// The register of each parameter, or `None` for one on the stack.
fn registers(prototype: &Prototype, convention: Convention) -> Vec<Option<Register>> {
    use Register::{R8, R9, RCX, RDI, RDX, RSI, XMM0};
    let mut integers = [RDI, RSI, RDX, RCX, R8, R9].into_iter();
    let mut floats = (0..8u32).map(|number| XMM0 + number);
    let mut found = Vec::new();
    for (index, parameter) in prototype.parameters.iter().enumerate() {
        found.push(match (convention, parameter.ty.is_floating()) {
            (Convention::Usual, false) => integers.next(),
            (Convention::Usual, true) => floats.next(),
            (Convention::Microsoft, _) if index >= 4 => None,
            (Convention::Microsoft, false) => Some([RCX, RDX, R8, R9][index]),
            (Convention::Microsoft, true) => Some(XMM0 + index as u32),
            _ => None,
        });
    }
    found
}

enum Arrival {
    In(Register),
    /// Above the return address, in the part of the stack that the caller set up.
    InCallersFrame,
    Unknown,
}

/// Where a parameter lies at the function's first instruction, as far as the debug information says.
fn arrival(parameter: &Die<'_, '_>, address: u64) -> gimli::Result<Arrival> {
    use Register::{R8, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP, XMM0};
    let mut expression = None;
    match parameter.entry.attr_value(gimli::DW_AT_location) {
        None => {}
        Some(AttributeValue::Exprloc(throughout)) => expression = Some(throughout),
        Some(list) => {
            let Some(mut places) = parameter.dwarf().attr_locations(parameter.unit, list)? else {
                return Ok(Arrival::Unknown);
            };
            while let Some(place) = places.next()? {
                if place.range.begin == address {
                    expression = Some(place.data);
                    break;
                }
            }
        }
    }
    let Some(expression) = expression else {
        return Ok(Arrival::Unknown);
    };
    // These are the numbers of the System V supplement for x86-64.
    Ok(
        match expression.operations(parameter.unit.encoding()).next()? {
            Some(Operation::Register {
                register: gimli::Register(number),
            }) => match u32::from(number) {
                number @ 0..=7 => {
                    Arrival::In([RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP][number as usize])
                }
                number @ 8..=15 => Arrival::In(R8 + (number - 8)),
                number @ 17..=32 => Arrival::In(XMM0 + (number - 17)),
                _ => Arrival::Unknown,
            },
            // GCC's frame base is the stack pointer from before the call.
            Some(Operation::FrameOffset { offset: 0.. }) => Arrival::InCallersFrame,
            _ => Arrival::Unknown,
        },
    )
}

/// The registers that the function reads before it writes them, up to its first call or jump. Saving one does not count.
fn read_on_entry(binary: &Binary, function: Rva) -> Vec<Register> {
    const MOST_INSTRUCTIONS: usize = 200;
    let (mut read, mut written, mut factory) =
        (Vec::new(), Vec::new(), InstructionInfoFactory::new());
    for instruction in Decoder::new(64, binary.bytes_at(function), DecoderOptions::NONE)
        .into_iter()
        .take(MOST_INSTRUCTIONS)
    {
        let whole = |register: Register| {
            if register.is_vector_register() {
                Register::XMM0 + register.number() as u32
            } else {
                register.full_register()
            }
        };
        let used = factory.info(&instruction).used_registers();
        if ![
            Mnemonic::Push,
            Mnemonic::Movaps,
            Mnemonic::Movups,
            Mnemonic::Vmovaps,
        ]
        .contains(&instruction.mnemonic())
        {
            let reads = used
                .iter()
                .filter(|used| matches!(used.access(), OpAccess::Read | OpAccess::ReadWrite));
            read.extend(
                reads
                    .map(|used| whole(used.register()))
                    .filter(|register| !written.contains(register)),
            );
        }
        written.extend(
            used.iter()
                .filter(|used| used.access() != OpAccess::Read)
                .map(|used| whole(used.register())),
        );
        if !matches!(
            instruction.flow_control(),
            FlowControl::Next | FlowControl::ConditionalBranch
        ) {
            break;
        }
    }
    read
}

pub(super) fn of(
    function: &Die<'_, '_>,
    parameters: &[Die<'_, '_>],
    prototype: &Prototype,
    rva: Rva,
) -> Read<Found> {
    let (debug, binary) = (function.debug, function.debug.binary);
    let stated = function
        .holder_of(gimli::DW_AT_calling_convention)?
        .and_then(|die| die.number(gimli::DW_AT_calling_convention));
    match stated {
        Some(STATED_MICROSOFT) => return Ok(Found::Is(Convention::Microsoft)),
        Some(STATED_SYSTEM_V) => return Ok(Found::Is(Convention::Usual)),
        Some(STATED_STDCALL) => return Ok(Found::Is(Convention::Stdcall)),
        Some(STATED_FASTCALL) => return Ok(Found::Is(Convention::Fastcall)),
        Some(STATED_THISCALL) => return Ok(Found::Is(Convention::Thiscall)),
        Some(other) if other == u64::from(gimli::DW_CC_nocall.0) => return Ok(Found::Private),
        Some(other) if other != u64::from(gimli::DW_CC_normal.0) => return Ok(Found::Other),
        _ => {}
    }
    let producer = debug
        .root(function.unit_index)?
        .text(gimli::DW_AT_producer)?
        .unwrap_or_default();
    let [system_v, microsoft] = BOTH.map(|convention| registers(prototype, convention));
    if !binary.platform().is_native() || producer.contains("clang") || system_v == microsoft {
        return Ok(Found::Is(Convention::Usual));
    }

    let mut fits = [true, true];
    for (index, parameter) in parameters.iter().enumerate() {
        match arrival(parameter, binary.image_base.wrapping_add(rva.0))
            .map_err(|error| debug.damaged(error))?
        {
            // A `register` variable of unoptimised code is said to lie where the prologue moves it, which fits neither.
            Arrival::In(found) if [system_v[index], microsoft[index]].contains(&Some(found)) => {
                fits = [
                    fits[0] && Some(found) == system_v[index],
                    fits[1] && Some(found) == microsoft[index],
                ];
            }
            // Only Microsoft's callers make room for what they pass in registers.
            Arrival::InCallersFrame if system_v[index].is_some() => fits[0] = false,
            _ => {}
        }
    }
    if fits == [true, true] {
        let read = read_on_entry(binary, rva);
        let is_only_in = |ours: &[Option<Register>], theirs: &[Option<Register>]| {
            read.iter().any(|&register| {
                ours.contains(&Some(register)) && !theirs.contains(&Some(register))
            })
        };
        // A variadic function reads every register of its own convention, and only System V has `rdi` and `rsi`.
        let reads_system_v = is_only_in(&system_v, &microsoft)
            || read.contains(&Register::RDI)
            || read.contains(&Register::RSI);
        fits = [
            reads_system_v,
            !reads_system_v && is_only_in(&microsoft, &system_v),
        ];
    }
    Ok(match fits {
        [true, false] => Found::Is(Convention::Usual),
        [false, true] => Found::Is(Convention::Microsoft),
        _ => Found::Unclear,
    })
}
