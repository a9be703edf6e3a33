//! Builds a claim's two libraries: the model, and the driver that prepares each input and calls either side.

use std::path::PathBuf;

use onus_binary::ctype::Prototype;
use onus_core::{Error, Result, regex};
use onus_ledger::Ledger;
use onus_runner::{Compiler, Linking, Sandbox, Scratch};

use super::borrow::{self, Lender, Lent, calls_target};
use super::model::{self, Defined};
use super::plain_loop;
use super::source::Source;
use crate::claim::Plan;
use crate::claim::model::Model;
use crate::claim::scenario::{Declared, Oracle};
use crate::prototype::tokens;
use crate::target::Target;
use crate::target::callee::Callee;

pub struct Builder<'a> {
    compiler: Compiler,
    callee: &'a Callee<'a>,
    plan: &'a Plan,
    other: Option<&'a Target>,
    model: Option<(&'a Model, Defined<'a>)>,
    driver: String,
    is_cxx: bool,
    /// What each label of a transcript stands for.
    pub labels: Vec<String>,
}

pub struct Built {
    pub library: PathBuf,
    pub lent_to_model: Lent,
    pub lent_to_driver: Lent,
    /// The imports of the target that the claim's own C defines.
    pub supplied: Vec<String>,
    _folder: Scratch,
}

fn words_of(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}

impl<'a> Builder<'a> {
    pub fn new(
        ledger: &Ledger,
        sandbox: Sandbox,
        callee: &'a Callee<'a>,
        plan: &'a Plan,
        other: Option<&'a Target>,
    ) -> Result<Self> {
        let (binary, rva) = callee.running;
        let scenario = &plan.scenario;
        let model = match &scenario.oracle {
            Oracle::Model(model) => Some((
                model,
                model::define(
                    ledger,
                    callee,
                    model,
                    scenario.declared == Declared::Plainly,
                )?,
            )),
            _ => None,
        };
        let prototype = &callee.function.prototype;
        let mut predicting = Prototype::new(prototype.returns, prototype.parameters.clone());
        if let (Oracle::Build { rva, .. }, Some(other)) = (&scenario.oracle, other) {
            predicting.passing = other.passing_at(*rva, prototype);
        }
        let preamble = String::from_utf8_lossy(&ledger.content(&scenario.preamble)?).into_owned();
        let is_cxx = scenario.is_cxx(&preamble);
        if is_cxx && !callee.harness.platform.is_native() {
            let message = format!(
                "a claim's own code must be C for {}, whose C++ library is not here",
                callee.harness.platform
            );
            return Err(
                Error::not_evaluable(onus_core::Code::DoesNotCompile, message)
                    .hint("name a C++ function by its symbol, and pass `this` first"),
            );
        }
        let Source { head, body, labels } =
            Source::of(plan, prototype, &predicting, &preamble, is_cxx);
        let declarations = borrow::declare(&body, &scenario.addresses, binary, rva);
        let types = if scenario.headers.is_empty() {
            model::decompiler_types(&preamble, &scenario.declared)
        } else {
            String::new()
        };
        let driver = format!("{head}{types}{}{}", declarations.lines, declarations.source);
        let builder = Self {
            compiler: Compiler::for_platform(sandbox, callee.harness.platform)?,
            callee,
            plan,
            other,
            model,
            driver,
            is_cxx,
            labels,
        };
        if let Some(name) = tokens(&scenario.judging_code())
            .into_iter()
            .find(|word| builder.is_own_name(word))
        {
            return Err(calls_target(&format!("`{name}`")));
        }
        Ok(builder)
    }

    /// Whether the word names the function under test.
    pub fn is_own_name(&self, word: &str) -> bool {
        let (binary, rva) = self.callee.running;
        binary
            .symbols_at(rva)
            .iter()
            .any(|symbol| symbol.name == word || binary.platform().c_name(&symbol.name) == word)
            || self.plan.scenario.addresses.get(word) == Some(&rva)
    }

    pub fn model_prints(&self) -> bool {
        self.model.as_ref().is_some_and(|(_, defined)| {
            tokens(&defined.source)
                .into_iter()
                .any(crate::target::imports::prints)
        })
    }

    /// The short string literals of the model.
    pub fn strings(&self) -> Vec<Vec<u8>> {
        let source = self
            .model
            .as_ref()
            .map_or("", |(_, defined)| &defined.source);
        regex!(r#""([^"\\\n]{2,64})""#)
            .captures_iter(source)
            .map(|found| found[1].as_bytes().to_vec())
            .collect()
    }

    fn model_source(&self, defined: &Defined<'_>, is_traced: bool) -> String {
        let head = if self.plan.is_plain && !is_traced {
            let prototype = &self.callee.function.prototype;
            // A target built with -ffast-math flushes tiny numbers to zero, and the model must not inherit that.
            let has_floats = prototype.returns.is_floating()
                || prototype
                    .parameters
                    .iter()
                    .any(|parameter| parameter.ty.is_floating());
            plain_loop::source(
                prototype,
                &self.plan.space.axes(),
                self.callee.harness.platform,
                has_floats || self.callee.harness.switches_thread_storage(),
            )
        } else {
            "#include <stddef.h>\n#include <stdint.h>\n".to_owned()
        };
        let Defined { source, entry, .. } = defined;
        format!(
            "{head}{source}\n__attribute__((visibility(\"default\"))) void *const onus_model_entry = {entry};\n"
        )
    }

    /// With `is_traced`, the model reports its comparisons to the runtime.
    pub fn build(&self, is_traced: bool) -> Result<Built> {
        let folder = Scratch::new()?;
        let lender = Lender {
            compiler: &self.compiler,
            folder: &folder,
            callee: self.callee,
            other: self.other.map(|other| &other.binary),
        };
        let mut lent_to_model = Lent::default();
        if let Some((model, defined)) = &self.model {
            lent_to_model = defined.build(
                &lender,
                model,
                &self.model_source(defined, is_traced),
                is_traced,
            )?;
        }
        if self.plan.is_plain
            && let Some(state) = lent_to_model.names.iter().find(|lent| lent.is_state)
        {
            return Err(Error::usage(format!(
                "the model uses the global `{}`; declare it `extern` outside its functions",
                state.name
            )));
        }
        let mut language = "-Werror=implicit-function-declaration";
        if self.is_cxx {
            language = "-x c++ -std=gnu++17 -fpermissive";
        }
        let flags = format!(
            "{} -O1 -fno-builtin -fvisibility=default {language} -c input.c -o driver.o",
            model::FLAGS.replace("-std=gnu11", if self.is_cxx { "" } else { "-std=gnu11" })
        );
        self.compiler
            .compile(&folder, &self.driver, &words_of(&flags))?;
        let addresses = &self.plan.scenario.addresses;
        let linked = lender.link(
            Linking {
                is_driver: true,
                has_model: self.model.is_some(),
                is_cxx: self.is_cxx,
                ..Linking::of("driver")
            },
            addresses,
        )?;
        let lent_to_driver = lender.lend(&linked, addresses)?;
        Ok(Built {
            library: linked.library,
            supplied: linked
                .defines
                .into_iter()
                .filter(|name| self.callee.harness.can_be_supplied(name))
                .collect(),
            lent_to_model,
            lent_to_driver,
            _folder: folder,
        })
    }
}
