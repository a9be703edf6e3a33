//! Holds a prediction's parameters and result against what the machine code takes and gives.

use onus_binary::code::registers::Register;
use onus_core::Rva;

use super::Target;
use crate::claim::made_up::{Argument, Location};

/// Why no agreement could make the prediction faithful. `read_by_name` has a bit for each register that it reads by its name.
pub fn mismatches(
    target: &Target,
    function: Rva,
    arguments: &[Argument],
    read_by_name: u32,
    has_result: bool,
) -> Vec<String> {
    let (usage, mut found, abi) = (target.usage(function), Vec::new(), target.usages().abi);
    let is_declared = |location: Location| {
        arguments
            .iter()
            .any(|argument| argument.location == location)
    };
    let read = abi
        .argument_registers()
        .filter(|register| usage.width_of(*register) > 0 && read_by_name & register.bit() == 0);
    let lacking: Vec<_> = read
        .map(Location::of)
        .filter(|location| !is_declared(*location))
        .collect();
    if !lacking.is_empty() && !usage.is_variadic {
        found.push(format!(
            "the machine code reads {}, which the prototype lacks",
            onus_core::text::join(lacking.iter().map(|location| location.name(abi)), ", ")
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
    let (usage, abi) = (target.usage(function), target.usages().abi);
    let covers = |register: Register| {
        let declared = arguments
            .iter()
            .find(|argument| argument.location == Location::of(register));
        // Callers extend a byte or a short to 32 bits.
        let bytes = declared
            .and_then(|argument| argument.numbers)
            .map_or(0, |numbers| numbers.0.ty.size(8).max(4));
        usage.width_of(register) <= bytes
    };
    let on_stack = arguments
        .iter()
        .filter(|argument| argument.location.is_on_stack())
        .count();
    usage.is_closed
        && usize::from(usage.stack_words) <= on_stack
        && abi
            .argument_registers()
            .chain(abi.other_inputs.iter().copied())
            .all(covers)
}
