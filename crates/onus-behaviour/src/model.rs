//! Compiles a model together with the loop that holds it against the target.

mod decompiler;
mod driver;

use std::path::PathBuf;

use onus_binary::{Binary, Linkage};
use onus_core::{Error, Result, text};
use onus_ledger::Ledger;
use onus_runner::calls::{Circumstances, Loop, Looped};
use onus_runner::{Compiler, Sandbox, Scratch};

use crate::domain::Domain;
use crate::prediction::Model;
use crate::prototype::is_identifier;
use crate::target::Callee;
use crate::values::{Outcome, Value};

/// Models wrap, and round as written. Unreachable code traps, so the compiler cannot skip an input on its account.
const FLAGS: &str = "-O2 -std=gnu11 -shared -fPIC -fvisibility=hidden -fwrapv -fno-strict-aliasing -ffp-contract=off -fno-stack-protector \
    -fcf-protection=none -falign-loops=32 -fsanitize=unreachable -fsanitize-undefined-trap-on-error -Werror=return-type \
    -Wno-error=implicit-function-declaration -Wno-error=int-conversion -Wno-error=incompatible-pointer-types \
    -Wl,-Bsymbolic,-z,defs,-z,now input.c -o model.so -lm";

pub struct Compiled<'a> {
    pub callee: &'a Callee<'a>,
    pub domain: &'a Domain,
    library: PathBuf,
    _folder: Scratch,
}

/// How a run over several inputs went.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// The first position that is not known to agree.
    pub next: u64,
    /// Whether the run ended at `next` with a disagreement, a crash or a hang.
    pub suspect: bool,
    pub circumstances: Option<Circumstances>,
}

impl<'a> Compiled<'a> {
    pub fn new(
        ledger: &Ledger,
        sandbox: Sandbox,
        callee: &'a Callee<'a>,
        model: &Model,
        domain: &'a Domain,
    ) -> Result<Self> {
        let prototype = &callee.function.prototype;
        let (binary, rva) = callee.running;
        let own_names: Vec<_> = binary.symbols_at(rva).iter().map(|symbol| symbol.name.as_str()).collect();
        // The compiler must not replace these with its own idea of them.
        let mut not_builtin = own_names.clone();
        let definition = match model {
            Model::Expression(expression) => {
                let expression = &decompiler::as_c(expression);
                let headers = ["ctype", "limits", "math", "stdlib", "string"]
                    .map(|name| format!("#include <{name}.h>\n"))
                    .concat();
                let unprefixed = prototype
                    .parameters
                    .iter()
                    .map(|parameter| format!("#undef {}\n", parameter.name))
                    .collect::<String>();
                let names: Vec<_> = prototype.parameters.iter().map(|parameter| parameter.name.as_str()).collect();
                let prelude = decompiler::prelude(expression, &names);
                format!(
                    "{headers}{unprefixed}{prelude}static {} {{ return (\n#line 1 \"expect\"\n{expression}\n); }}\n",
                    prototype.declare("onus_model")
                )
            }
            Model::Source { function, .. } if !is_identifier(function) => {
                return Err(Error::usage(format!("`{function}` is not the name of a C function")));
            }
            Model::Source { function, source } => {
                let source = decompiler::as_c(&String::from_utf8_lossy(&ledger.content(source)?));
                not_builtin.push(function);
                let mut neutral = prototype.clone();
                neutral
                    .parameters
                    .iter_mut()
                    .zip(0..)
                    .for_each(|(parameter, index)| parameter.name = format!("onus_{index}"));
                let passed = text::join(neutral.parameters.iter().map(|parameter| &parameter.name), ", ");
                format!(
                    "{}#line 1 \"model\"\n{source}\nstatic {} {{ return {function}({passed}); }}\n",
                    decompiler::prelude(&source, &[]),
                    neutral.declare("onus_model")
                )
            }
        };
        // A target built with -ffast-math flushes tiny numbers to zero, and the model must not inherit that.
        let has_floats =
            prototype.returns.is_floating() || prototype.parameters.iter().any(|parameter| parameter.ty.is_floating());
        let source =
            driver::source(prototype, domain, callee.harness.switches_thread_storage() || has_floats) + &definition;
        let mut flags: Vec<_> = FLAGS.split_whitespace().map(str::to_owned).collect();
        flags.extend(not_builtin.iter().filter(|name| is_identifier(name)).map(|name| format!("-fno-builtin-{name}")));
        let (compiler, folder) = (Compiler::find(sandbox)?, Scratch::new()?);
        // Decompilers read variables that they never set. Older compilers lack the flag that makes those zero.
        let zeroing = [&flags[..], &["-ftrivial-auto-var-init=zero".to_owned()]].concat();
        compiler
            .compile(&folder, &source, &zeroing)
            .or_else(|_| compiler.compile(&folder, &source, &flags))
            .map_err(|error| error.at("the model"))?;
        let library = folder.path().join("model.so");
        check_independent(&Binary::open(&library, None)?, model, binary, &own_names)?;
        Ok(Self { callee, domain, library, _folder: folder })
    }

    fn run(
        &self,
        operation: driver::Operation,
        start: u64,
        end: u64,
        data: &[u64],
        go_on: &mut dyn FnMut(u64) -> bool,
    ) -> Result<Looped> {
        self.callee
            .harness
            .run_loop(Loop { library: &self.library, operation: operation as u64, start, end, data }, go_on)
    }

    fn progress(looped: Looped, end: u64) -> Progress {
        let (next, suspect) = match looped.outcome {
            Ok(returned) if returned == end => (end, false),
            outcome => (looped.current.min(end - 1), outcome != Err(onus_runner::End::Stopped)),
        };
        Progress { next, suspect, circumstances: looped.circumstances }
    }

    /// Runs the positions of a range that is not empty, in one fresh process.
    pub fn sweep(&self, range: std::ops::Range<u64>, go_on: &mut dyn FnMut(u64) -> bool) -> Result<Progress> {
        let first = self.domain.ranks_at(range.start);
        self.run(driver::Operation::Sweep, range.start, range.end, &first, go_on)
            .map(|looped| Self::progress(looped, range.end))
    }

    /// Runs inputs whose ranks are listed end to end, in one fresh process.
    pub fn try_inputs(&self, ranks: &[u64], go_on: &mut dyn FnMut(u64) -> bool) -> Result<Progress> {
        match (ranks.len() / self.domain.0.len().max(1)) as u64 {
            0 => Ok(Progress { next: 0, suspect: false, circumstances: None }),
            count => {
                self.run(driver::Operation::List, 0, count, ranks, go_on).map(|looped| Self::progress(looped, count))
            }
        }
    }

    /// The model alone, in a fresh process.
    pub fn evaluate(&self, ranks: &[u64]) -> Result<(Outcome, Circumstances)> {
        let looped = self.run(driver::Operation::Evaluate, 0, 1, ranks, &mut |_| true)?;
        onus_runner::check_interrupt()?;
        let circumstances = looped
            .circumstances
            .ok_or_else(|| Error::not_evaluable("cannot-load", "the model was stopped before it began"))?;
        Ok((
            looped.outcome.map_or_else(Outcome::Ends, |bits| {
                Outcome::Returns(Value::from_bits(self.callee.function.prototype.returns, bits))
            }),
            circumstances,
        ))
    }
}

/// A model links against libc and libm, so where one of those is the target it could simply ask it.
fn check_independent(built: &Binary, model: &Model, target: &Binary, own_names: &[&str]) -> Result<()> {
    let is_linked = matches!(target.linkage(), Some(Linkage::Library { soname: Some(name) }) if ["libc.so.6", "libm.so.6"].contains(&name.as_str()));
    let reaches_target = |name: &str| {
        ["dlopen", "dlmopen", "dlsym", "dlvsym", "dl_iterate_phdr"].contains(&name)
            || (is_linked && own_names.contains(&name))
    };
    let mut used: Vec<_> = built.imports().iter().map(|import| import.name.as_str()).collect();
    match model {
        // A header may turn the call into a macro that reads the target's own tables.
        Model::Expression(expression) => used.extend(crate::prototype::tokens(expression)),
        Model::Source { function, .. } if used.contains(&function.as_str()) => {
            return Err(Error::refused("no-model", format!("the model's source does not define `{function}`")));
        }
        Model::Source { .. } => {}
    }
    match used.into_iter().find(|name| reaches_target(name)) {
        Some(name) => Err(Error::refused(
            "model-calls-target",
            format!("the model calls `{name}`, so it could be the function under test agreeing with itself"),
        )),
        None => Ok(()),
    }
}
