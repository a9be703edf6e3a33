//! Builds the library that predicts what a function does on made-up inputs.

use std::path::Path;

use onus_binary::Binary;
use onus_core::{Digest, Result, Rva};
use onus_pseudocode::{Binding, Dialect, Image, Translated, translate};
use onus_runner::{Compiler, Sandbox, Scratch};

use crate::target::Target;

/// Unoptimised, so that each access and comparison is made as written. The hooks of the thread sanitizer tell the runtime
/// of every access; its own library is left out.
const FLAGS: &str = "-O0 -w -std=gnu11 -shared -fPIC -fwrapv -fno-strict-aliasing -ffp-contract=off -fno-stack-protector -fno-builtin \
    -fsanitize=thread -fsanitize-coverage=trace-cmp,trace-pc -Wl,-Bsymbolic -nostdlib input.c -o model.so -lm -lc -lgcc";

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

/// Makes `model.so` in the folder. All functions of a reimplementation share one build, which the target keeps for the next.
pub fn build(
    sandbox: Sandbox,
    target: &Target,
    folder: &Scratch,
    source: &str,
    with_types: bool,
) -> Result<Target> {
    let (path, digest) = (
        folder.path().join("model.so"),
        Digest::of(source.as_bytes()),
    );
    match target.last_model().as_ref() {
        Some((known, library)) if *known == digest => std::fs::write(&path, library)?,
        _ => {
            let flags = FLAGS.split_whitespace().chain(with_types.then_some("-g"));
            Compiler::find(sandbox)?.compile(
                folder,
                source,
                &flags.map(str::to_owned).collect::<Vec<_>>(),
            )?;
        }
    }
    *target.last_model() = Some((digest, std::fs::read(&path)?));
    Target::open(Path::new(&path), None)
}
