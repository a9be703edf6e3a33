//! Makes one claim of each function in a decompiler's export, or in a reimplementation.

use std::collections::HashSet;
use std::path::Path;

use onus_binary::ctype::{CType, Convention, Parameter, Prototype};
use onus_binary::{Binary, SymbolKind, System, abi};
use onus_core::completion::{ClaimId, MOST_CLAIMS};
use onus_core::json::Decimal;
use onus_core::probe::Content;
use onus_core::{Code, Error, Result, Rva, regex, text};
use onus_pseudocode::{Binding, Dialect, Export, Passed, Translated, Unit, spelled_address};
use onus_runner::{Sandbox, Scratch};

use crate::claim::axis::{Axis, Span};
use crate::claim::items::Numbers;
use crate::claim::made_up::{Argument, Location};
use crate::claim::model::{Addresses, Model};
use crate::claim::scenario::{Declared, Oracle, Scenario};
use crate::claim::{Expectation, Wording};
use crate::engine::machine::prediction;
use crate::limitation::Limitation;
use crate::target::function::{Function, Place};
use crate::target::state::is_state;
use crate::target::{Target, signature};

/// Up to this many inputs, a function that only computes is run on all of them, and can pass.
const MOST_SWEPT: u128 = 1 << 32;

onus_core::words! {
    pub enum Origin { Ghidra = "ghidra", Ida = "ida", BinaryNinja = "binary-ninja", Angr = "angr", C = "c" }
}

impl Origin {
    /// `None` for plain C.
    pub fn dialect(self) -> Option<Dialect> {
        self.as_str().parse().ok()
    }
}

/// The claim that one function is faithful.
pub struct Faithful {
    pub place_in_file: String,
    pub wording: Wording,
    pub function: Function,
    pub expects: Expectation,
}

/// Letters that an id cannot have become dashes, and a name that is there twice gets a number.
fn claim_id(name: &str, taken: &mut HashSet<ClaimId>) -> Result<ClaimId> {
    let plain = regex!(r"[^A-Za-z0-9_.-]+").replace_all(name, "-");
    let plain: String = plain.chars().take(99).collect();
    let first: ClaimId = plain.parse().or_else(|_| format!("f{plain}").parse())?;
    let mut numbered = [first.clone()]
        .into_iter()
        .chain((2..).map(|number| first.numbered(number)));
    Ok(numbered
        .find(|id| taken.insert(id.clone()))
        .unwrap_or(first.clone()))
}

pub fn arguments_of(
    target: &Target,
    parameters: &[(String, Passed)],
    convention: Convention,
) -> Vec<Argument> {
    let (abi, word) = (target.platform.abi(), target.platform.pointer_bytes());
    let passed = parameters.iter().map(|(_, passed)| match passed {
        Passed::Scalar(ty) => abi::Passed {
            bytes: ty.size(word),
            is_float: ty.is_floating(),
            is_variadic: false,
        },
        Passed::Wide => abi::Passed {
            bytes: 16,
            is_float: true,
            is_variadic: false,
        },
    });
    let slots = abi.locate(&passed.collect::<Vec<_>>(), convention.register_count());
    let locations = slots
        .into_iter()
        .map_while(|slot| Location::of_slot(abi, slot));
    let argument = |((name, passed), location): (&(String, Passed), Location)| Argument {
        name: name.clone(),
        location,
        numbers: match passed {
            // One that takes two words is made up a word at a time.
            Passed::Scalar(ty) if ty.size(word) <= word || location.is_vector() => {
                Axis::whole(*ty).ok().map(Numbers)
            }
            _ => None,
        },
    };
    parameters.iter().zip(locations).map(argument).collect()
}

pub fn parameters_of(prototype: &Prototype) -> Vec<(String, Passed)> {
    prototype
        .parameters
        .iter()
        .map(|parameter| (parameter.name.clone(), Passed::Scalar(parameter.ty)))
        .collect()
}

/// The ranges of a function that only computes a number from a few others.
fn whole_domain(
    target: &Target,
    function: Rva,
    arguments: &[Argument],
    result: CType,
) -> Option<Vec<Span>> {
    let axes = arguments
        .iter()
        .map(|argument| Some(argument.numbers?.0))
        .collect::<Option<Vec<_>>>()?;
    let count = axes
        .iter()
        .try_fold(1u128, |count, axis| count.checked_mul(axis.count()))?;
    // A result that is an address differs from one process to the next.
    let mut code = target.binary.steps(function).into_iter();
    let may_be_address = result.size(8) >= target.platform.pointer_bytes()
        && !result.is_floating()
        && code.any(|step| step.access.is_none() && step.instruction.reference.is_some());
    let is_swept = count <= MOST_SWEPT
        && Axis::whole(result).is_ok()
        && !may_be_address
        && signature::is_whole_domain(target, function, arguments);
    is_swept.then(|| {
        axes.iter()
            .map(|axis| Span {
                from: Decimal(axis.low),
                to: Decimal(axis.high),
            })
            .collect()
    })
}

/// Whether the model, too, only computes.
fn only_computes(translated: &Translated, binary: &Binary) -> bool {
    let uses = &translated.uses;
    let is_pure =
        |name: &String| name.starts_with("__ctype_") || crate::target::imports::is_crash(name);
    !uses.stores_outside_frame
        && !uses.calls_through_pointer
        && uses.registers == 0
        && uses.open.is_empty()
        && uses.imports.iter().all(is_pure)
        && !uses.places.values().any(|place| is_state(binary, *place))
}

/// `place` is where the function is, and `base` where the decompiler loaded the file.
pub fn of_unit(
    target: &Target,
    unit: &Unit,
    dialect: Dialect,
    place: Place,
    base: u64,
    blobs: &mut Vec<Vec<u8>>,
) -> (Function, Expectation) {
    let source = Content::of(unit.source.as_bytes(), blobs);
    let model = Model::Exported {
        dialect,
        function: unit.name.clone(),
        source,
        image_base: Rva(base),
    };
    let mut function = Function::typed_elsewhere(&unit.name, place.clone());
    let mut arguments = Vec::new();
    // One that cannot be translated is a claim all the same. Its run says why.
    if let Place::Rva(rva) = place
        && let Ok(translated) = prediction::translated(
            &target.binary,
            rva,
            &unit.source,
            dialect,
            base,
            Binding::Alone,
        )
    {
        arguments = arguments_of(target, &translated.parameters, translated.convention);
        let stays_outside = |callee: &Rva| {
            *callee != rva && (!target.binary.is_code(*callee) || target.callee_is_closed(*callee))
        };
        if let Passed::Scalar(result) = translated.result
            && only_computes(&translated, &target.binary)
            && translated.uses.places.values().all(stays_outside)
            && let Some(over) = whole_domain(target, rva, &arguments, result)
        {
            let parameter = |argument: &Argument| {
                Some(Parameter {
                    name: argument.name.clone(),
                    ty: argument.numbers?.0.ty,
                })
            };
            function.prototype =
                Prototype::new(result, arguments.iter().filter_map(parameter).collect());
            if let Ok(settled) = target.function(
                &unit.name,
                place.clone(),
                Some(&function.prototype.spell("f")),
            ) {
                function.prototype.passing = settled.prototype.passing;
            }
            return (function, Expectation::Model { model, over });
        }
    }
    let scenario = Scenario::made_up(
        Declared::As(text::clip(&unit.declaration, 400).to_string()),
        arguments,
        Oracle::Model(model),
    );
    (function, Expectation::Scenario(Box::new(scenario)))
}

/// A model that is one function in a decompiler's words, and has no C of the user's own around it.
pub fn lone_function(source: &str, name: &str) -> Option<(Dialect, Unit)> {
    let has_own_c = regex!(r"(?m)^\s*#|^[\w \t*]+(\[\w*\])*\s*=|\bstatic\b")
        .is_match(&regex!(r"(?m)^[ \t]+[^#\s].*").replace_all(source, ""));
    let dialect = Dialect::of(source).filter(|_| !has_own_c)?;
    let [unit] = <[Unit; 1]>::try_from(Export::read(source, dialect).units).ok()?;
    (unit.name == name).then_some((dialect, unit))
}

fn address_of(unit: &Unit) -> Option<u64> {
    unit.address
        .or_else(|| Some(spelled_address(&unit.name)?.1))
}

/// The usual base at which most of the export's functions are where the binary has one.
fn base_of(units: &[Unit], dialect: Dialect, binary: &Binary) -> u64 {
    let starts_function = |rva: Rva| {
        binary
            .function_containing(binary.with_instruction_set(rva))
            .is_some_and(|known| known.rva == binary.with_instruction_set(rva))
    };
    let found = |base: &u64| {
        units
            .iter()
            .filter_map(|unit| address_of(unit)?.checked_sub(*base))
            .filter(|rva| starts_function(Rva(*rva)))
            .count()
    };
    dialect
        .usual_bases(binary)
        .into_iter()
        .rev()
        .max_by_key(found)
        .unwrap_or(0)
}

fn place_of(unit: &Unit, base: u64, binary: &Binary) -> Place {
    let named = binary
        .symbol_named(&unit.name)
        .ok()
        .map(|symbol| symbol.rva);
    let spelled = address_of(unit)
        .and_then(|address| address.checked_sub(base))
        .map(Rva);
    let entry = binary
        .entry()
        .filter(|_| ["entry", "start", "_start"].contains(&unit.name.as_str()));
    let candidates = if unit.address.is_some() {
        [spelled, named, entry]
    } else {
        [named, spelled, entry]
    };
    candidates
        .into_iter()
        .flatten()
        .find(|rva| binary.is_code(*rva))
        .map_or_else(
            || Place::Symbol(unit.name.clone()),
            |rva| Place::Rva(binary.with_instruction_set(rva)),
        )
}

pub struct Reader<'a> {
    pub target: &'a Target,
    pub path: &'a Path,
    pub image_base: Option<u64>,
    pub sandbox: Sandbox,
    /// Names or addresses. With none, every function is read.
    pub wanted: &'a [String],
}

impl Reader<'_> {
    /// Large sources are pushed to `blobs`.
    pub fn read(&self, origin: Origin, blobs: &mut Vec<Vec<u8>>) -> Result<Vec<Faithful>> {
        let claims = match origin.dialect() {
            Some(dialect) => self.decompiled(dialect, blobs)?,
            None => self.reimplemented(blobs)?,
        };
        let is_met = |wanted: &String, claim: &Faithful| {
            self.names(
                wanted,
                &claim.wording.function,
                &claim.function.place,
                self.image_base,
            )
        };
        if claims.is_empty()
            || self.wanted.iter().any(|wanted| {
                !wanted.starts_with("0x") && !claims.iter().any(|claim| is_met(wanted, claim))
            })
        {
            let missing = self
                .wanted
                .iter()
                .find(|wanted| !claims.iter().any(|claim| is_met(wanted, claim)));
            let what = missing.map_or_else(
                || "no function".to_owned(),
                |name| format!("no function `{name}`"),
            );
            return Err(
                Error::not_evaluable(Code::NoSuchSymbol, format!("it defines {what}"))
                    .at(self.path.display()),
            );
        }
        if claims.len() > MOST_CLAIMS {
            return Err(
                Error::refused(Code::TooLarge, "it has more than 10,000 functions")
                    .hint("pick some with --function")
                    .at(self.path.display()),
            );
        }
        Ok(claims)
    }

    fn names(&self, wanted: &str, name: &str, place: &Place, base: Option<u64>) -> bool {
        wanted == name
            || self
                .target
                .binary
                .locate(wanted, base)
                .is_ok_and(|rva| *place == Place::Rva(rva))
    }

    fn is_wanted(&self, name: &str, place: &Place, base: Option<u64>) -> bool {
        self.wanted.is_empty()
            || self
                .wanted
                .iter()
                .any(|wanted| self.names(wanted, name, place, base))
    }

    fn decompiled(&self, dialect: Dialect, blobs: &mut Vec<Vec<u8>>) -> Result<Vec<Faithful>> {
        let binary = &self.target.binary;
        let units = Export::read(
            &onus_files::read_text(self.path, 256 * onus_files::MIB)?,
            dialect,
        )
        .units;
        let base = self
            .image_base
            .unwrap_or_else(|| base_of(&units, dialect, binary));
        let mut longest = std::collections::HashMap::<&str, usize>::new();
        for unit in &units {
            longest
                .entry(&unit.name)
                .and_modify(|length| *length = unit.source.len().max(*length))
                .or_insert(unit.source.len());
        }
        let (mut claims, mut taken) = (Vec::new(), HashSet::new());
        for unit in &units {
            let place = place_of(unit, base, binary);
            // Ghidra exports the linker's stubs under the names of what they lead to, and a body for each import.
            let is_import =
                binary.import_named(&unit.name).is_some() && !matches!(place, Place::Rva(_));
            let is_stub = unit.source.len() < longest[unit.name.as_str()]
                && unit.source.contains(&format!("PTR_{}_", unit.name));
            if is_import || is_stub || !self.is_wanted(&unit.name, &place, Some(base)) {
                continue;
            }
            let (function, expects) = of_unit(self.target, unit, dialect, place, base, blobs);
            let name = onus_binary::demangle(&unit.name).unwrap_or_else(|| unit.name.clone());
            let wording = Wording {
                claim: claim_id(&unit.name, &mut taken)?,
                text: format!("{}'s {name} is faithful", dialect.tool()),
                function: unit.name.clone(),
            };
            claims.push(Faithful {
                place_in_file: format!("{}:{}", self.path.display(), unit.line),
                wording,
                function,
                expects,
            });
        }
        Ok(claims)
    }

    /// The compiler says which functions the file has, and what their types are.
    fn reimplemented(&self, blobs: &mut Vec<Vec<u8>>) -> Result<Vec<Faithful>> {
        let (text, folder) = (onus_runner::inline_includes(self.path)?, Scratch::new()?);
        // Apple's linker leaves the types in its input. The same C has the same types for Linux.
        let platform = if self.target.platform.system == System::Apple {
            self.target.platform.as_linux()
        } else {
            self.target.platform
        };
        let built = prediction::build(self.sandbox, self.target, platform, &folder, &text, true)
            .map_err(|error| error.at(self.path.display()))?
            .target;
        let source = Content::of(text.as_bytes(), blobs);
        let (mut claims, mut taken) = (Vec::new(), HashSet::new());
        for symbol in built
            .binary
            .symbols()
            .iter()
            .filter(|symbol| symbol.kind == SymbolKind::Function)
        {
            let (name, own) = (
                &symbol.name,
                built.function(&symbol.name, Place::Rva(symbol.rva), None),
            );
            let found = self
                .target
                .binary
                .symbol_named(name)
                .ok()
                .filter(|found| self.target.binary.is_code(found.rva));
            let place = found.map_or_else(
                || Place::Symbol(name.clone()),
                |found| Place::Rva(found.rva),
            );
            let is_compilers = name.starts_with("_sub_")
                || name.starts_with("tsan.")
                || own
                    .as_ref()
                    .is_err_and(|error| error.code == Code::NoPrototype);
            let is_helper = found.is_none() && (!symbol.exported || name == "main");
            if is_compilers || is_helper || !self.is_wanted(name, &place, self.image_base) {
                continue;
            }
            let model = Model::Source {
                function: name.clone(),
                source: source.clone(),
                addresses: Addresses::new(),
            };
            // A struct by value is in registers or on the stack, and those are made up alike for both sides.
            let declared = if own.is_ok() {
                Declared::Plainly
            } else {
                Declared::As(format!("{name}, as its machine code has it"))
            };
            let prototype = own.map_or_else(
                |_| Prototype::new(CType::Void, Vec::new()),
                |own| own.prototype,
            );
            let arguments = arguments_of(
                self.target,
                &parameters_of(&prototype),
                prototype.passing.convention,
            );
            let over = if let Place::Rva(rva) = place {
                whole_domain(self.target, rva, &arguments, prototype.returns)
            } else {
                None
            };
            let expects = match over {
                Some(over) => Expectation::Model { model, over },
                None => Expectation::Scenario(Box::new(Scenario::made_up(
                    declared,
                    arguments,
                    Oracle::Model(model),
                ))),
            };
            let wording = Wording {
                claim: claim_id(name, &mut taken)?,
                text: format!("the reimplementation of {name} is faithful"),
                function: name.clone(),
            };
            let function = Function {
                name: name.clone(),
                place,
                prototype,
                limitations: vec![Limitation::Unconfirmed],
            };
            claims.push(Faithful {
                place_in_file: format!("{}: `{name}`", self.path.display()),
                wording,
                function,
                expects,
            });
        }
        Ok(claims)
    }
}
