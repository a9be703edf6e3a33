//! Builds the library that predicts what a function does on made-up inputs.

use onus_binary::{Binary, Platform};
use onus_core::{Digest, Result, Rva};
use onus_pseudocode::{Binding, Dialect, Image, Translated, translate};
use onus_runner::{Compiler, Linked, Linking, Sandbox, Scratch};

use crate::target::Target;

/// Unoptimised, so that each access and comparison is made as written.
const FLAGS: &str = "-O0 -w -std=gnu11 -fPIC -fwrapv -fno-strict-aliasing -ffp-contract=off -fno-stack-protector -fno-builtin \
    -fsanitize-coverage=trace-cmp,trace-pc -c input.c -o model.o";

pub struct Prediction {
    /// The library in its platform's own format.
    pub target: Target,
    pub linked: Linked,
}

pub fn translated(
    binary: &Binary,
    function: Rva,
    source: &str,
    dialect: Dialect,
    image_base: u64,
    binding: Binding,
) -> Result<Translated> {
    translate(
        source,
        dialect,
        &Image::new(binary, function, image_base),
        binding,
    )
}

/// All functions of a reimplementation share one compilation, which the target keeps for the next.
pub fn build(
    sandbox: Sandbox,
    target: &Target,
    platform: Platform,
    folder: &Scratch,
    source: &str,
    with_types: bool,
) -> Result<Prediction> {
    let (path, digest) = (
        folder.path().join("model.o"),
        Digest::of(format!("{platform}\n{source}").as_bytes()),
    );
    let compiler = Compiler::for_platform(sandbox, platform)?;
    match target.last_model().as_ref() {
        Some((known, object)) if *known == digest => std::fs::write(&path, object)?,
        _ => {
            // The hooks of the thread sanitizer tell the runtime of every access; its own library is left out. clang's driver
            // refuses it for a platform that has no such library.
            let hooks = if platform.is_native() {
                "-fsanitize=thread"
            } else {
                "-Xclang -fsanitize=thread"
            };
            let flags = FLAGS
                .split_whitespace()
                .chain(hooks.split(' '))
                .chain(with_types.then_some("-g"));
            compiler.compile(
                folder,
                source,
                &flags.map(str::to_owned).collect::<Vec<_>>(),
            )?;
        }
    }
    *target.last_model() = Some((digest, std::fs::read(&path)?));
    let is_variable = |name: &str| {
        target
            .binary
            .symbol_named(name)
            .is_ok_and(|symbol| !target.binary.is_code(symbol.rva))
    };
    let linked = compiler.link(
        folder,
        &Linking {
            is_variable: &is_variable,
            ..Linking::of("model")
        },
    )?;
    Ok(Prediction {
        target: Target::open(&linked.original, None)?,
        linked,
    })
}
