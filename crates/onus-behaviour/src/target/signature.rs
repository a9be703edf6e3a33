//! Holds a prediction's parameters and result against what the machine code takes and gives.

use onus_binary::code::registers::Register;
use onus_binary::ctype::CType;
use onus_core::Rva;

use super::Target;
use crate::claim::made_up::{Argument, Location};

pub fn size_of(ty: CType) -> u8 {
    match ty {
        CType::Void => 0,
        CType::Bool => 1,
        CType::Integer { bytes, .. } => bytes,
        CType::Float => 4,
        CType::Double | CType::Pointer { .. } => 8,
    }
}

fn argument_registers() -> impl Iterator<Item = Register> {
    Register::INTEGER_ARGUMENTS
        .into_iter()
        .chain((0..8).map(Register::xmm))
}

/// Why no agreement could make the prediction faithful. `read_by_name` has a bit for each register that it reads by its name.
pub fn mismatches(
    target: &Target,
    function: Rva,
    arguments: &[Argument],
    read_by_name: u32,
    has_result: bool,
) -> Vec<String> {
    let (usage, mut found) = (target.usage(function), Vec::new());
    let is_declared = |location: Location| {
        arguments
            .iter()
            .any(|argument| argument.location == location)
    };
    let read = argument_registers()
        .filter(|register| usage.width_of(*register) > 0 && read_by_name & register.bit() == 0);
    let lacking: Vec<_> = read
        .map(Location::of)
        .filter(|location| !is_declared(*location))
        .collect();
    if !lacking.is_empty() && !usage.is_variadic() {
        found.push(format!(
            "the machine code reads {}, which the prototype lacks",
            onus_core::text::join(lacking, ", ")
        ));
    }
    if !has_result
        && let Some((caller, _)) = target.usages().user_of_result(&target.binary, function)
    {
        found.push(format!(
            "its caller at {caller} uses a result, which the model does not give"
        ));
    }
    found
}

/// Whether running every value of these numbers would show all that the function can do.
pub fn is_whole_domain(target: &Target, function: Rva, arguments: &[Argument]) -> bool {
    let usage = target.usage(function);
    let covers = |register: Register| {
        let declared = arguments
            .iter()
            .find(|argument| argument.location == Location::of(register));
        // Callers extend a byte or a short to 32 bits.
        let bytes = declared
            .and_then(|argument| argument.numbers)
            .map_or(0, |numbers| size_of(numbers.0.ty).max(4));
        usage.width_of(register) <= bytes
    };
    let others = [Register::RAX, Register(10), Register(11)];
    usage.is_closed && usage.stack_words == 0 && argument_registers().chain(others).all(covers)
}
