//! Reads a claims file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use onus_binary::ctype::{CType, Parameter};
use onus_core::completion::MOST_CLAIMS;
use onus_core::evidence::Architecture;
use onus_core::json::Decimal;
use onus_core::probe::Content;
use onus_core::{Code, Error, ErrorKind, Result, Rva};
use onus_ledger::Ledger;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::{Spanned, Value as Toml};

pub(crate) use super::written::Written;
use super::written::{Question, WrittenCase, WrittenModel, scalar};
use super::{across, by_value, decompiled, export, scenario};
use crate::claim::Expectation;
use crate::claim::axis::{Axis, Span};
use crate::claim::model::Model;
use crate::claim::scenario::{Declared, Oracle};
use crate::claim::space::Space;
use crate::engine::borrow::{addresses, touches_state};
use crate::target::Target;
use crate::target::function::{Function, Place};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClaimsFile {
    target: PathBuf,
    pub authorization: Option<String>,
    pub build: Option<String>,
    #[schemars(with = "Option<String>")]
    pub arch: Option<Architecture>,
    source: Option<PathBuf>,
    pub image_base: Option<u64>,
    #[serde(default, rename = "claim")]
    #[schemars(with = "Vec<Written>")]
    pub claims: Vec<Spanned<Written>>,
    #[serde(default, rename = "question")]
    pub questions: Vec<Question>,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    line_starts: Vec<usize>,
}

/// What a claim says, read against its target.
pub(crate) struct Read {
    pub function: Function,
    pub expects: Expectation,
    /// The build that `same_as` names.
    pub other: Option<Target>,
}

impl ClaimsFile {
    /// In place of a file, `path` may be the id of a decompiler's output.
    pub fn read(ledger: &Ledger, path: &Path) -> Result<Self> {
        let source = match decompiled::named_by(path) {
            Some(id) => decompiled::claims(ledger, id)?,
            None => onus_files::read_text(path, 16 * onus_files::MIB)?,
        };
        let line_starts = source.match_indices('\n').map(|(at, _)| at + 1).collect();
        let file = Self {
            path: path.to_owned(),
            line_starts,
            ..onus_files::parse_toml(path, &source)?
        };
        if file.claims.len() > MOST_CLAIMS {
            return Err(
                Error::refused(Code::TooLarge, "a file holds at most 10,000 claims")
                    .at(path.display()),
            );
        }
        let mut seen = std::collections::HashSet::new();
        match file
            .claims
            .iter()
            .find(|claim| !seen.insert(&claim.get_ref().id))
        {
            Some(repeat) => Err(Error::refused(
                Code::DuplicateClaim,
                "an earlier claim has this id",
            )
            .at(file.place_of(repeat))),
            None => Ok(file),
        }
    }

    pub fn place_of(&self, claim: &Spanned<Written>) -> String {
        let line = self
            .line_starts
            .partition_point(|&start| start <= claim.span().start)
            + 1;
        format!(
            "{}:{line}: claim `{}`",
            self.path.display(),
            claim.get_ref().id
        )
    }

    fn beside(&self, name: &Path) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(name)
    }

    pub fn target(&self) -> PathBuf {
        onus_binary::locate(&self.beside(Path::new("")), &self.target)
    }

    pub fn source(&self) -> Option<PathBuf> {
        self.source.as_ref().map(|source| self.beside(source))
    }

    /// The function, and where its type comes from. With headers or `code`, it may have types that only a compiler reads.
    fn function(
        claim: &Written,
        target: &Target,
        name: &str,
        place: Place,
    ) -> Result<(Function, Declared, Vec<Parameter>)> {
        let (stated, has_types) = (
            claim.prototype.as_deref(),
            !claim.include.is_empty()
                || !claim.code.is_empty()
                || claim
                    .prototype
                    .as_deref()
                    .is_some_and(by_value::has_wide_type),
        );
        let (declared, parameters) = match (target.function(name, place.clone(), stated), stated) {
            (Ok(function), _) => {
                return Ok((
                    function.clone(),
                    Declared::Plainly,
                    function.prototype.parameters,
                ));
            }
            (Err(error), Some(stated))
                if has_types
                    && [Code::BadPrototype, Code::UnsupportedType].contains(&error.code) =>
            {
                let unnamed = by_value::with_opaque_names(stated);
                let opaque = |_: &str| {
                    Some(CType::Pointer {
                        text: false,
                        constant: false,
                    })
                };
                let parameters = crate::prototype::parse(&unnamed, target.data_model(), &opaque)
                    .map(|parsed| parsed.prototype.parameters);
                (
                    Declared::As(stated.trim().to_owned()),
                    parameters
                        .or_else(|error| claim.args.as_ref().map(|_| Vec::new()).ok_or(error))?,
                )
            }
            (Err(error), None)
                if has_types
                    && [Code::NoPrototype, Code::UnsupportedType].contains(&error.code)
                    && crate::prototype::is_identifier(name) =>
            {
                (Declared::InHeader(name.to_owned()), Vec::new())
            }
            // Another build takes what this one takes, so the machine code can say what that is.
            (Err(error), None)
                if claim.same_as.is_some()
                    && claim.has_no_set_up()
                    && (error.code == Code::UnsupportedType
                        || (error.code, error.kind) == (Code::NoPrototype, ErrorKind::Refused)) =>
            {
                (
                    Declared::As(format!("{name}, as its machine code has it")),
                    Vec::new(),
                )
            }
            (Err(error), _) => return Err(error),
        };
        Ok((Function::typed_elsewhere(name, place), declared, parameters))
    }

    /// Large buffers and sources are pushed to `blobs`.
    pub(crate) fn read_claim(
        &self,
        ledger: &Ledger,
        claim: &Written,
        target: &Target,
        place: Place,
        image_base: Option<u64>,
        blobs: &mut Vec<Vec<u8>>,
    ) -> Result<Read> {
        let (name, binary) = (claim.function()?, &target.binary);
        let (function, declared, parameters) = Self::function(claim, target, &name, place.clone())?;
        let own_code = [&claim.code, &claim.setup, &claim.teardown];
        let mut is_scenario = declared != Declared::Plainly
            || own_code.iter().any(|code| !code.is_empty())
            || !(claim.include.is_empty() && claim.observe.is_empty() && claim.ensure.is_empty())
            || (claim.args.is_some()
                || claim.calls.is_some()
                || claim.same_as.is_some()
                || claim.ulps > 0);
        let mut other = None;
        let oracle = match (&claim.cases, &claim.expect, &claim.model, &claim.same_as) {
            (Some(cases), None, None, None) if claim.over.is_none() && !is_scenario => {
                let case = |(index, case): (usize, &WrittenCase)| {
                    case.read(&function, blobs)
                        .map_err(|error| error.at(format!("case {}", index + 1)))
                };
                let expects = Expectation::Cases {
                    cases: cases.iter().enumerate().map(case).collect::<Result<_>>()?,
                };
                return Ok(Read {
                    function,
                    expects,
                    other,
                });
            }
            (None, Some(expression), None, None) => {
                Oracle::Stated(Some(scalar(expression)?.trim().to_owned()))
            }
            (None, None, None, None) if is_scenario => Oracle::Stated(None),
            (
                None,
                None,
                Some(WrittenModel {
                    source,
                    record,
                    function,
                }),
                None,
            ) => {
                let source = match (source, record) {
                    (Some(file), None) => onus_runner::inline_includes(&self.beside(file))?,
                    (None, Some(id)) => decompiled::source(ledger, id)?,
                    _ => return Err(Error::usage("a `model` has either `source` or `record`")),
                };
                let addresses = addresses(&source, binary, image_base)?;
                let lone =
                    export::lone_function(&source, function).filter(|_| self.source.is_none());
                let usage = if let Place::Rva(rva) = place {
                    target.usage(rva)
                } else {
                    Default::default()
                };
                let prints = usage.prints
                    || crate::prototype::tokens(&source)
                        .into_iter()
                        .any(crate::target::imports::prints);
                is_scenario |= touches_state(&source, &addresses, binary)
                    || prints
                    || (lone.is_some() && usage.writes_globals);
                Oracle::Model(match lone {
                    Some((dialect, unit)) => Model::Exported {
                        dialect,
                        function: function.clone(),
                        source: Content::of(unit.source.as_bytes(), blobs),
                        image_base: Rva(image_base.unwrap_or(binary.image_base)),
                    },
                    _ => Model::Source {
                        function: function.clone(),
                        source: Content::of(source.as_bytes(), blobs),
                        addresses,
                    },
                })
            }
            (None, None, None, Some(build)) => {
                let path = onus_binary::locate(&self.beside(Path::new("")), &build.target);
                let build_target = other.insert(Target::open_beside(&path, target)?);
                let (sha256, rva) = (
                    build_target.subject().sha256(),
                    build_target.binary.with_instruction_set(
                        build_target
                            .binary
                            .locate(build.function.as_deref().unwrap_or(&name), image_base)?,
                    ),
                );
                if (sha256, &Place::Rva(rva), build_target.platform)
                    == (
                        target.subject().sha256(),
                        &function.place,
                        binary.platform(),
                    )
                {
                    return Err(Error::refused(
                        Code::ModelCallsTarget,
                        "`same_as` names the function under test itself",
                    ));
                }

                Oracle::Build {
                    sha256,
                    rva,
                    libraries: build_target.libraries()?.needed().clone().own(),
                    prototype: None,
                }
            }
            _ => {
                return Err(Error::usage(
                    "a claim has exactly one of `cases`, `expect`, `model` and `same_as`; `over` and C of its own do not go with `cases`",
                ));
            }
        };
        if let Some(scenario) = scenario::made_up(claim, target, &function, &declared, &oracle)? {
            return Ok(Read {
                function,
                expects: Expectation::Scenario(Box::new(scenario)),
                other,
            });
        }
        let is_number = |ty: CType| Axis::whole(ty).is_ok();
        is_scenario |= !is_number(function.prototype.returns)
            || parameters.iter().any(|parameter| !is_number(parameter.ty))
            || claim
                .over
                .iter()
                .flat_map(BTreeMap::values)
                .any(Toml::is_table);
        let expects = match oracle {
            Oracle::Model(model) if !is_scenario => Self::formula(claim, &function, model)?,
            Oracle::Stated(Some(expression))
                if !is_scenario
                    && addresses(&format!("{{{expression}}}"), binary, image_base)?.is_empty() =>
            {
                Self::formula(claim, &function, Model::Expression(expression))?
            }
            Oracle::Stated(Some(_))
                if declared == Declared::Plainly && function.prototype.returns == CType::Void =>
            {
                return Err(Error::usage(
                    "the function returns nothing to `expect`; state its effects with `ensure`",
                ));
            }
            oracle => {
                let mut scenario = scenario::read(
                    claim,
                    &self.beside(Path::new("")),
                    target.data_model(),
                    declared,
                    &parameters,
                    oracle,
                    blobs,
                )?;
                scenario.addresses = addresses(
                    &format!("{}\n{{{}}}", claim.code, scenario.own_code()),
                    binary,
                    image_base,
                )?;
                scenario.check()?;
                Space::of(&scenario)?;
                if let (Oracle::Build { rva, .. }, Some(other)) = (&scenario.oracle, &other)
                    && other.platform != target.platform
                {
                    let theirs =
                        across::other_prototype(claim, &scenario, &function, target, other, *rva)?;
                    if let Oracle::Build { prototype, .. } = &mut scenario.oracle {
                        *prototype = theirs;
                    }
                }
                Expectation::Scenario(Box::new(scenario))
            }
        };
        Ok(Read {
            function,
            expects,
            other,
        })
    }

    fn formula(claim: &Written, function: &Function, model: Model) -> Result<Expectation> {
        let parameters = &function.prototype.parameters;
        let over = claim.over.clone().unwrap_or_default();
        if let Some(stray) = over
            .keys()
            .find(|name| parameters.iter().all(|parameter| parameter.name != **name))
        {
            return Err(Error::usage(format!(
                "`over` names `{stray}`, which is no parameter of `{}`",
                function.prototype.declare(&function.name)
            )));
        }
        let span = |parameter: &Parameter| {
            let axis = over.get(&parameter.name).map_or_else(
                || Axis::whole(parameter.ty),
                |range| Axis::parse(parameter.ty, &scalar(range)?),
            );
            axis.map(|axis| Span {
                from: Decimal(axis.low),
                to: Decimal(axis.high),
            })
            .map_err(|error| error.at(format!("parameter `{}`", parameter.name)))
        };
        Ok(Expectation::Model {
            model,
            over: parameters.iter().map(span).collect::<Result<_>>()?,
        })
    }
}
