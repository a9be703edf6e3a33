//! Builds the C that makes one call of a guest's function. The compiler knows where each argument goes on that platform.

use std::sync::Arc;

use onus_binary::Platform;
use onus_binary::ctype::{CType, Prototype};
use onus_core::{Result, text};

use super::kit::remembered;
use crate::link::Linking;
use crate::{Compiler, Sandbox, Scratch};

/// It defines the harness's `caller_function`, with one slot for each parameter.
fn source(prototype: &Prototype) -> String {
    let mut unnamed = prototype.clone();
    for (at, parameter) in unnamed.parameters.iter_mut().enumerate() {
        parameter.name = format!("onus_{at}");
    }
    let arguments =
        prototype
            .parameters
            .iter()
            .enumerate()
            .map(|(at, parameter)| match parameter.ty {
                ty if ty.is_floating() => format!("*(const {ty} *)&slots[{at}]"),
                ty if ty.is_pointer() => format!("({ty})(uintptr_t)slots[{at}]"),
                ty => format!("({ty})slots[{at}]"),
            });
    let keeps = match prototype.returns {
        CType::Void => String::new(),
        ty if ty.is_floating() => format!("*({ty} *)&results[1] = "),
        ty if ty.is_pointer() => "results[0] = (uintptr_t)".to_owned(),
        _ => "results[0] = ".to_owned(),
    };
    format!(
        "#include <stdint.h>\ntypedef {};\nvoid onus_call_once(called *function, const uint64_t *slots, uint64_t *results) {{ {keeps}function({}); }}\n",
        unnamed.declare_as_called("called"),
        text::join(arguments, ", ")
    )
}

/// The bytes of a library that the harness can load.
pub fn build_caller(
    sandbox: Sandbox,
    platform: Platform,
    prototype: &Prototype,
) -> Result<Arc<[u8]>> {
    let source = source(prototype);
    remembered(platform, source.clone(), || {
        let (compiler, folder) = (Compiler::for_platform(sandbox, platform)?, Scratch::new()?);
        let flags = "-O1 -fPIC -fno-strict-aliasing -fno-stack-protector -c input.c -o caller.o";
        compiler.compile(
            &folder,
            &source,
            &flags.split(' ').map(str::to_owned).collect::<Vec<_>>(),
        )?;
        Ok(std::fs::read(
            compiler.link(&folder, &Linking::of("caller"))?.library,
        )?)
    })
}
