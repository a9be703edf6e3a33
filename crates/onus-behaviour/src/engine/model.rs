//! Compiles a model.

use onus_binary::Binary;
use onus_core::{Code, Error, Result, text};
use onus_ledger::Ledger;
use onus_pseudocode::{Binding, Image, translate};
use onus_runner::{Linked, Linking};

use super::borrow::{self, Lender, Lent, calls_target};
use super::dialect;
use crate::claim::model::{Addresses, Model};
use crate::claim::scenario::Declared;
use crate::prototype::is_identifier;
use crate::target::callee::Callee;

/// Models wrap, and round as written. Unreachable code traps, so the compiler cannot skip an input on its account.
pub const FLAGS: &str = "-O2 -std=gnu11 -fPIC -fvisibility=hidden -fwrapv -fno-strict-aliasing -ffp-contract=off -fno-stack-protector \
    -fcf-protection=none -falign-loops=32 -fsanitize=unreachable -fsanitize-undefined-trap-on-error -Werror=return-type \
    -Wno-error=implicit-function-declaration -Wno-error=int-conversion -Wno-error=incompatible-pointer-types";

/// A model as C that compiles.
pub struct Defined<'a> {
    pub source: String,
    /// The function to call.
    pub entry: &'a str,
    addresses: Addresses,
    /// The compiler must not replace these with its own idea of them.
    not_builtin: Vec<&'a str>,
}

/// The decompilers' types that a claim's own C uses.
pub fn decompiler_types(code: &str, declared: &Declared) -> String {
    let prototype = if let Declared::As(prototype) = declared {
        prototype.as_str()
    } else {
        ""
    };
    dialect::prelude(&format!("{code}\n{prototype}"), &["bool", "true", "false"])
}

/// With `converts`, a wrapper gives the model the target's prototype. Without, it must have that itself.
pub fn define<'a>(
    ledger: &Ledger,
    callee: &Callee<'a>,
    model: &'a Model,
    converts: bool,
) -> Result<Defined<'a>> {
    let (prototype, (binary, rva)) = (&callee.function.prototype, callee.running);
    let mut not_builtin: Vec<_> = binary
        .symbols_at(rva)
        .iter()
        .map(|symbol| binary.platform().c_name(&symbol.name))
        .collect();
    let (function, mut source, addresses) = match model {
        Model::Expression(expression) => {
            let expression = &dialect::as_c(expression);
            let headers = ["ctype", "limits", "math", "stdlib", "string"]
                .map(|name| format!("#include <{name}.h>\n"))
                .concat();
            let names: Vec<_> = prototype
                .parameters
                .iter()
                .map(|parameter| parameter.name.as_str())
                .collect();
            let unprefixed = text::join(names.iter().map(|name| format!("#undef {name}\n")), "");
            let (prelude, head) = (
                dialect::prelude(expression, &names),
                prototype.declare("onus_model"),
            );
            let source = format!(
                "{headers}{unprefixed}{prelude}static {head} {{ return (\n#line 1 \"expect\"\n{expression}\n); }}\n"
            );
            return Ok(Defined {
                source,
                entry: "onus_model",
                addresses: Addresses::new(),
                not_builtin,
            });
        }
        Model::Exported {
            dialect,
            source,
            image_base,
            ..
        } => {
            let source = String::from_utf8_lossy(&ledger.content(source)?).into_owned();
            let translated = translate(
                &source,
                *dialect,
                &Image::new(binary, rva, image_base.0),
                Binding::Linked,
            )?;
            ("onus_translated", translated.c, translated.uses.places)
        }
        Model::Source { function, .. } if !is_identifier(function) => {
            return Err(Error::usage(format!(
                "`{function}` is not the name of a C function"
            )));
        }
        Model::Source {
            function,
            source,
            addresses,
        } => {
            not_builtin.push(function);
            let source = dialect::as_c(&String::from_utf8_lossy(&ledger.content(source)?));
            let declared = borrow::declare(&source, addresses, binary, rva);
            let source = format!(
                "{}{}#line 1 \"model\"\n{}\n",
                dialect::prelude(&declared.source, &[]),
                declared.lines,
                declared.source
            );
            (function.as_str(), source, addresses.clone())
        }
    };
    if !converts {
        return Ok(Defined {
            source,
            entry: function,
            addresses,
            not_builtin,
        });
    }
    let mut neutral = prototype.clone();
    neutral
        .parameters
        .iter_mut()
        .zip(0..)
        .for_each(|(parameter, index)| parameter.name = format!("onus_{index}"));
    let passed = text::join(
        neutral.parameters.iter().map(|parameter| &parameter.name),
        ", ",
    );
    let gives = if prototype.returns == onus_binary::ctype::CType::Void {
        ""
    } else {
        "return "
    };
    source += &format!(
        "static {} {{ {gives}{function}({passed}); }}\n",
        neutral.declare("onus_model")
    );
    Ok(Defined {
        source,
        entry: "onus_model",
        addresses,
        not_builtin,
    })
}

impl Defined<'_> {
    /// Makes `model.so` of `source`, which holds this model. Returns what it borrows from the target.
    pub fn build(
        &self,
        lender: &Lender<'_>,
        model: &Model,
        source: &str,
        is_traced: bool,
    ) -> Result<Lent> {
        let mut flags: Vec<_> = FLAGS
            .split_whitespace()
            .chain(["-c", "input.c", "-o", "model.o"])
            .map(str::to_owned)
            .collect();
        flags.extend(
            self.not_builtin
                .iter()
                .filter(|name| is_identifier(name))
                .map(|name| format!("-fno-builtin-{name}")),
        );
        // Decompilers read variables that they never set. GCC and clang make those zero, and trace comparisons, in their own ways.
        let (tracing, clangs_tracing) = if is_traced {
            (
                "-O1 -fsanitize-coverage=trace-cmp",
                "-fsanitize-coverage=trace-pc",
            )
        } else {
            ("", "")
        };
        let zeroing = "-ftrivial-auto-var-init=zero";
        let attempts = [
            format!(
                "{zeroing} {tracing} {}",
                if lender.compiler.platform.is_native() {
                    ""
                } else {
                    clangs_tracing
                }
            ),
            format!(
                "{zeroing} -enable-trivial-auto-var-init-zero-knowing-it-will-be-removed-from-clang {tracing} {clangs_tracing}"
            ),
            String::new(),
        ];
        let mut compiled = Ok(String::new());
        for attempt in attempts {
            let all: Vec<_> = flags
                .iter()
                .cloned()
                .chain(attempt.split_whitespace().map(str::to_owned))
                .collect();
            compiled = lender.compiler.compile(lender.folder, source, &all);
            if compiled.is_ok() {
                break;
            }
        }
        compiled.map_err(|error| error.at("the model"))?;
        let (binary, rva) = lender.callee.running;
        let own_names: Vec<_> = binary
            .symbols_at(rva)
            .iter()
            .map(|symbol| symbol.name.as_str())
            .collect();
        let linked = lender
            .link(Linking::of("model"), &self.addresses)
            .map_err(|error| error.at("the model"))?;
        check_imports(&linked, model, binary, &own_names)?;
        let lent = lender
            .lend(&linked, &self.addresses)
            .map_err(|error| error.at("the model"))?;
        lender.check_independent(&lent.names).map(|()| lent)
    }
}

/// A model links against libc and libm, so where one of those is the target it could simply ask it.
fn check_imports(built: &Linked, model: &Model, target: &Binary, own_names: &[&str]) -> Result<()> {
    let is_linked = borrow::is_system(target);
    let reaches_target = |name: &str| {
        ["dlopen", "dlmopen", "dlsym", "dlvsym", "dl_iterate_phdr"].contains(&name)
            || (is_linked && own_names.contains(&name))
    };
    let mut used: Vec<_> = built
        .needs
        .iter()
        .map(|needed| needed.name.as_str())
        .collect();
    match model {
        // A header may turn the call into a macro that reads the target's own tables.
        Model::Expression(expression) => used.extend(crate::prototype::tokens(expression)),
        Model::Source { function, .. } if used.contains(&function.as_str()) => {
            return Err(Error::refused(
                Code::NoModel,
                format!("the model's source does not define `{function}`"),
            ));
        }
        Model::Source { .. } | Model::Exported { .. } => {}
    }
    used.into_iter()
        .find(|name| reaches_target(name))
        .map_or(Ok(()), |name| Err(calls_target(&format!("`{name}`"))))
}
