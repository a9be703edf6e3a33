//! Holds a prototype for 32-bit x86 against the code. A call by the wrong convention gives wrong numbers, and seldom a crash.

use onus_binary::abi::{Abi, Passed, Slot};
use onus_binary::code::registers::Register;
use onus_binary::ctype::{Convention, Prototype};
use onus_core::{Code, Error, Result, text};

use super::usage::Usage;

fn fits(abi: Abi, prototype: &Prototype, convention: Convention, usage: &Usage) -> bool {
    let word = abi.platform.pointer_bytes();
    let passed = |ty: onus_binary::ctype::CType| Passed {
        bytes: ty.size(word),
        is_float: ty.is_floating(),
        is_variadic: false,
    };
    let arguments: Vec<_> = prototype
        .parameters
        .iter()
        .map(|parameter| passed(parameter.ty))
        .collect();
    let (mut on_stack, mut registers) = (0, Vec::new());
    for (argument, slot) in arguments
        .iter()
        .zip(abi.locate(&arguments, convention.register_count()))
    {
        match slot {
            Slot::Integer(at) => registers.push(abi.integer_arguments[usize::from(at)]),
            _ => on_stack += u16::from(argument.bytes.next_multiple_of(word)),
        }
    }
    let popped = if convention == Convention::Usual {
        0
    } else {
        on_stack
    };
    usage.popped_bytes.is_none_or(|bytes| bytes == popped)
        && read_registers(abi, usage)
            .iter()
            .all(|read| registers.contains(read))
}

fn read_registers(abi: Abi, usage: &Usage) -> Vec<Register> {
    let all = abi.integer_arguments.iter().chain(abi.other_inputs);
    all.copied()
        .filter(|register| usage.width_of(*register) > 0)
        .collect()
}

/// A prototype that names no convention gets the one that the code shows.
pub fn settle(abi: Abi, name: &str, prototype: &mut Prototype, usage: &Usage) -> Result<()> {
    let candidates = match prototype.passing.convention {
        Convention::Usual => vec![
            Convention::Usual,
            Convention::Stdcall,
            Convention::Thiscall,
            Convention::Fastcall,
        ],
        stated => vec![stated],
    };
    if let Some(found) = candidates
        .into_iter()
        .find(|convention| fits(abi, prototype, *convention, usage))
    {
        prototype.passing.convention = found;
        return Ok(());
    }
    let read: Vec<_> = read_registers(abi, usage)
        .into_iter()
        .map(|register| abi.name_of(register))
        .collect();
    let read = if read.is_empty() {
        "no register".to_owned()
    } else {
        text::join(read, " and ")
    };
    let message = format!(
        "the code of `{name}` reads {read} and takes {} bytes off the stack, which `{}` does not",
        usage.popped_bytes.unwrap_or(0),
        prototype.spell(name)
    );
    Err(Error::not_evaluable(Code::OtherConvention, message)
        .hint("state all its parameters, with __stdcall, __fastcall or __thiscall"))
}
