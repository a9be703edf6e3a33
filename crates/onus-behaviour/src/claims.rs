//! Reads a claims file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use onus_binary::ctype::{CType, Parameter};
use onus_core::completion::{ClaimId, MOST_CLAIMS};
use onus_core::evidence::{Architecture, Authority, Confidence};
use onus_core::json::{Decimal, Value as Any};
use onus_core::probe::Content;
use onus_core::unknown::{RecommendedProbe, Severity, Unknown};
use onus_core::{Code, Digest, Error, Result, text};
use onus_ledger::Ledger;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::{Spanned, Value as Toml};

use crate::decompiled;
use crate::domain::{Axis, Span};
use crate::model::borrow::{addresses, touches_state};
use crate::prediction::{Case, Expectation, Expected, Model};
use crate::scenario::{self, Declared, Observed, Oracle};
use crate::target::{Function, Place, Target};
use crate::values::{Points, Value, c_string, parse_hex, zeros};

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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Written {
    #[schemars(with = "String")]
    pub id: ClaimId,
    pub text: String,
    #[schemars(with = "Any")]
    function: Toml,
    pub prototype: Option<String>,
    cases: Option<Vec<WrittenCase>>,
    #[schemars(with = "Option<Any>")]
    expect: Option<Toml>,
    model: Option<WrittenModel>,
    same_as: Option<WrittenBuild>,
    #[schemars(with = "Option<BTreeMap<String, Any>>")]
    pub over: Option<BTreeMap<String, Toml>>,
    #[serde(default, alias = "headers")]
    pub include: Vec<String>,
    #[serde(default)]
    pub code: String,
    #[serde(default)]
    pub setup: String,
    #[schemars(with = "Option<Vec<Any>>")]
    pub args: Option<Vec<Toml>>,
    #[serde(default)]
    pub teardown: String,
    #[serde(default)]
    pub observe: Vec<Observed>,
    #[serde(default)]
    pub ensure: Vec<String>,
    pub calls: Option<Vec<String>>,
    #[serde(default)]
    pub ulps: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenBuild {
    target: PathBuf,
    function: Option<String>,
}

/// What a claim says, read against its target.
pub struct Read {
    pub function: Function,
    pub expects: Expectation,
    /// The build that `same_as` names.
    pub other: Option<Target>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenCase {
    #[serde(default)]
    #[schemars(with = "Vec<Any>")]
    args: Vec<Toml>,
    #[schemars(with = "Option<Any>")]
    returns: Option<Toml>,
    outcome: Option<String>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Any>")]
    buffers: BTreeMap<String, Toml>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenModel {
    /// A C file, relative to the claims file.
    source: Option<PathBuf>,
    /// In its place, the id of a decompiler's output in the ledger.
    record: Option<String>,
    function: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    #[serde(alias = "question")]
    text: String,
    /// A label for the file's readers.
    #[serde(rename = "id")]
    _id: Option<String>,
    #[schemars(with = "Option<String>")]
    severity: Option<Severity>,
    #[serde(alias = "required_authority")]
    #[schemars(with = "Option<String>")]
    authority: Option<Authority>,
    #[serde(alias = "required_confidence")]
    #[schemars(with = "Option<String>")]
    confidence: Option<Confidence>,
    probe: Option<String>,
}

impl Question {
    pub fn draft(&self, target: Digest) -> Unknown {
        let draft = Unknown::draft(Some(target), "behaviour", &self.text);
        Unknown {
            severity: self.severity.unwrap_or(draft.severity),
            required_authority: Some(self.authority.unwrap_or(Authority::ControlledReplay)),
            required_confidence: self.confidence.unwrap_or(draft.required_confidence),
            recommended_probes: self.probe.iter().map(|probe| RecommendedProbe::new(probe, probe)).collect(),
            ..draft
        }
    }
}

impl ClaimsFile {
    /// In place of a file, `path` may be the id of a decompiler's output.
    pub fn read(ledger: &Ledger, path: &Path) -> Result<Self> {
        let source = match decompiled::named_by(path) {
            Some(id) => decompiled::claims(ledger, id)?,
            None => onus_files::read_text(path, 16 * onus_files::MIB)?,
        };
        let line_starts = source.match_indices('\n').map(|(at, _)| at + 1).collect();
        let file = Self { path: path.to_owned(), line_starts, ..onus_files::parse_toml(path, &source)? };
        if file.claims.len() > MOST_CLAIMS {
            return Err(Error::refused(Code::TooLarge, "a file holds at most 10,000 claims").at(path.display()));
        }
        let mut seen = std::collections::HashSet::new();
        match file.claims.iter().find(|claim| !seen.insert(&claim.get_ref().id)) {
            Some(repeat) => {
                Err(Error::refused(Code::DuplicateClaim, "an earlier claim has this id").at(file.place_of(repeat)))
            }
            None => Ok(file),
        }
    }

    pub fn place_of(&self, claim: &Spanned<Written>) -> String {
        let line = self.line_starts.partition_point(|&start| start <= claim.span().start) + 1;
        format!("{}:{line}: claim `{}`", self.path.display(), claim.get_ref().id)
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
        let (stated, has_types) = (claim.prototype.as_deref(), !claim.include.is_empty() || !claim.code.is_empty());
        let (declared, parameters) = match (target.function(name, place.clone(), stated), stated) {
            (Ok(function), _) => return Ok((function.clone(), Declared::Plainly, function.prototype.parameters)),
            (Err(error), Some(stated)) if has_types && error.code == Code::BadPrototype => {
                let unnamed = onus_core::regex!(r"(?-u)\b(struct|union)\s+").replace_all(stated, "");
                let opaque = |_: &str| Some(CType::Pointer { text: false, constant: false });
                let parameters = crate::prototype::parse(&unnamed, &opaque).map(|parsed| parsed.prototype.parameters);
                (
                    Declared::As(stated.trim().to_owned()),
                    parameters.or_else(|error| claim.args.as_ref().map(|_| Vec::new()).ok_or(error))?,
                )
            }
            (Err(error), None)
                if has_types
                    && [Code::NoPrototype, Code::UnsupportedType].contains(&error.code)
                    && crate::prototype::is_identifier(name) =>
            {
                (Declared::InHeader(name.to_owned()), Vec::new())
            }
            (Err(error), _) => return Err(error),
        };
        Ok((Function::typed_elsewhere(name, place), declared, parameters))
    }

    /// Large buffers and sources are pushed to `blobs`.
    pub fn read_claim(
        &self,
        ledger: &Ledger,
        claim: &Written,
        target: &Target,
        place: Place,
        image_base: Option<u64>,
        blobs: &mut Vec<Vec<u8>>,
    ) -> Result<Read> {
        let (name, binary) = (claim.function()?, &target.binary);
        let (function, declared, parameters) = Self::function(claim, target, &name, place)?;
        let own_code = [&claim.code, &claim.setup, &claim.teardown];
        let mut is_scenario = own_code.iter().any(|code| !code.is_empty())
            || !(claim.include.is_empty() && claim.observe.is_empty() && claim.ensure.is_empty())
            || (claim.args.is_some() || claim.calls.is_some() || claim.same_as.is_some() || claim.ulps > 0);
        let mut other = None;
        let oracle = match (&claim.cases, &claim.expect, &claim.model, &claim.same_as) {
            (Some(cases), None, None, None) if claim.over.is_none() && !is_scenario => {
                let case = |(index, case): (usize, &WrittenCase)| {
                    case.read(&function, blobs).map_err(|error| error.at(format!("case {}", index + 1)))
                };
                let expects = Expectation::Cases { cases: cases.iter().enumerate().map(case).collect::<Result<_>>()? };
                return Ok(Read { function, expects, other });
            }
            (None, Some(expression), None, None) => Oracle::Stated(Some(scalar(expression)?.trim().to_owned())),
            (None, None, None, None) if is_scenario => Oracle::Stated(None),
            (None, None, Some(WrittenModel { source, record, function }), None) => {
                let source = match (source, record) {
                    (Some(file), None) => onus_runner::inline_includes(&self.beside(file))?,
                    (None, Some(id)) => decompiled::source(ledger, id)?,
                    _ => return Err(Error::usage("a `model` has either `source` or `record`")),
                };
                let addresses = addresses(&source, binary, image_base)?;
                is_scenario |= touches_state(&source, &addresses, binary);
                Oracle::Model(Model::Source {
                    function: function.clone(),
                    source: Content::of(source.as_bytes(), blobs),
                    addresses,
                })
            }
            (None, None, None, Some(build)) => {
                let build_target =
                    other.insert(Target::open(&onus_binary::locate(&self.beside(Path::new("")), &build.target), None)?);
                let (sha256, rva) = (
                    build_target.subject().sha256(),
                    build_target.binary.locate(build.function.as_deref().unwrap_or(&name), image_base)?,
                );
                if (sha256, &Place::Rva(rva)) == (target.subject().sha256(), &function.place) {
                    return Err(Error::refused(
                        Code::ModelCallsTarget,
                        "`same_as` names the function under test itself",
                    ));
                }
                Oracle::Build { sha256, rva, libraries: build_target.libraries()?.needed().clone().own() }
            }
            _ => {
                return Err(Error::usage(
                    "a claim has exactly one of `cases`, `expect`, `model` and `same_as`; `over` and C of its own do not go with `cases`",
                ));
            }
        };
        let is_number = |ty: CType| Axis::whole(ty).is_ok();
        is_scenario |= !is_number(function.prototype.returns)
            || parameters.iter().any(|parameter| !is_number(parameter.ty))
            || claim.over.iter().flat_map(BTreeMap::values).any(Toml::is_table);
        let expects = match oracle {
            Oracle::Model(model) if !is_scenario => Self::formula(claim, &function, model)?,
            Oracle::Stated(Some(expression))
                if !is_scenario && addresses(&format!("{{{expression}}}"), binary, image_base)?.is_empty() =>
            {
                Self::formula(claim, &function, Model::Expression(expression))?
            }
            Oracle::Stated(Some(_)) if declared == Declared::Plainly && function.prototype.returns == CType::Void => {
                return Err(Error::usage("the function returns nothing to `expect`; state its effects with `ensure`"));
            }
            oracle => {
                let mut scenario =
                    scenario::written::read(claim, &self.beside(Path::new("")), declared, &parameters, oracle, blobs)?;
                scenario.addresses =
                    addresses(&format!("{}\n{{{}}}", claim.code, scenario.own_code()), binary, image_base)?;
                scenario.check()?;
                Expectation::Scenario(Box::new(scenario))
            }
        };
        Ok(Read { function, expects, other })
    }

    fn formula(claim: &Written, function: &Function, model: Model) -> Result<Expectation> {
        let parameters = &function.prototype.parameters;
        let over = claim.over.clone().unwrap_or_default();
        if let Some(stray) = over.keys().find(|name| parameters.iter().all(|parameter| parameter.name != **name)) {
            return Err(Error::usage(format!(
                "`over` names `{stray}`, which is no parameter of `{}`",
                function.prototype.declare(&function.name)
            )));
        }
        let span = |parameter: &Parameter| {
            let axis = over
                .get(&parameter.name)
                .map_or_else(|| Axis::whole(parameter.ty), |range| Axis::parse(parameter.ty, &scalar(range)?));
            axis.map(|axis| Span { from: Decimal(axis.low), to: Decimal(axis.high) })
                .map_err(|error| error.at(format!("parameter `{}`", parameter.name)))
        };
        Ok(Expectation::Model { model, over: parameters.iter().map(span).collect::<Result<_>>()? })
    }
}

impl Written {
    pub fn model_record(&self) -> Option<&str> {
        self.model.as_ref()?.record.as_deref()
    }

    /// An RVA may be written without quotes.
    pub fn function(&self) -> Result<String> {
        match &self.function {
            Toml::Integer(rva) => Ok(format!("{rva:#x}")),
            other => scalar(other),
        }
    }
}

impl WrittenCase {
    fn read(&self, function: &Function, blobs: &mut Vec<Vec<u8>>) -> Result<Case> {
        crate::call::check_count(function, self.args.len())?;
        let parameters = &function.prototype.parameters;
        let mut args = Vec::new();
        for (parameter, written) in parameters.iter().zip(&self.args) {
            args.push(argument(parameter.ty, written, blobs).map_err(|error| error.at(&parameter.name))?);
        }
        let mut buffers = BTreeMap::new();
        for (name, written) in &self.buffers {
            let position = parameters
                .iter()
                .zip(&args)
                .position(|(parameter, value)| parameter.name == *name && matches!(value, Value::Buffer(_)));
            let position =
                position.ok_or_else(|| Error::usage(format!("`buffers` names `{name}`, which is passed no buffer")))?;
            let start = expected_buffer(written, args[position].size().0 as usize).map_err(|error| error.at(name))?;
            if start.is_empty() {
                return Err(Error::usage(format!("`buffers` says nothing of `{name}`")));
            }
            buffers.insert(position + 1, Content::of(&start, blobs));
        }
        let returns = function.prototype.returns;
        let expected = match (&self.returns, &self.outcome) {
            (Some(value), None) => result(returns, value, blobs).map_err(|error| error.at("returns"))?,
            (None, Some(end)) if buffers.is_empty() => Expected::Ends(end.parse()?),
            (None, None) if returns == CType::Void || !buffers.is_empty() => Expected::AnyReturn,
            _ => return Err(Error::usage("a case states `returns`, `buffers` or both, or else an `outcome`")),
        };
        Ok(Case { args, expected, buffers })
    }
}

pub fn scalar(written: &Toml) -> Result<String> {
    match written {
        Toml::String(text) => Ok(text.clone()),
        Toml::Float(number) => Ok(format!("{number:?}")),
        Toml::Integer(_) | Toml::Boolean(_) => Ok(written.to_string()),
        _ => {
            Err(Error::usage(format!("expected a number or a string, found {}", text::clip(&written.to_string(), 60))))
        }
    }
}

fn only_key<'a>(written: &'a Toml, key: &str) -> Option<&'a Toml> {
    written.as_table().filter(|table| table.len() == 1)?.get(key)
}

fn is_null(written: &Toml) -> bool {
    written.as_integer() == Some(0) || only_key(written, "null").and_then(Toml::as_bool) == Some(true)
}

fn bytes(written: &Toml) -> Result<Vec<u8>> {
    let listed =
        || written.as_array()?.iter().map(|byte| u8::try_from(byte.as_integer()?).ok()).collect::<Option<Vec<_>>>();
    (written.as_str().map(c_string).or_else(listed).map(Ok))
        .or_else(|| only_key(written, "hex")?.as_str().map(parse_hex))
        .or_else(|| only_key(written, "out")?.as_integer().map(|size| zeros(size.into())))
        .unwrap_or_else(|| {
            Err(Error::usage(
                "a buffer is a string, a list of bytes, { hex = \"…\" } or { out = SIZE }; a null pointer is 0",
            ))
        })
}

/// How a buffer of `size` bytes must start. A string ends with its NUL; less than the whole must be asked for.
fn expected_buffer(written: &Toml, size: usize) -> Result<Vec<u8>> {
    let unterminated = |written: &Toml| written.as_str().map_or_else(|| bytes(written), |text| Ok(text.into()));
    match (only_key(written, "starts"), written.as_str()) {
        (Some(start), _) => unterminated(start),
        (_, Some(text)) if text.len() == size => Ok(text.into()),
        (_, Some(text)) => Ok(c_string(text)),
        _ => Some(bytes(written)?).filter(|whole| whole.len() == size).ok_or_else(|| {
            Error::usage(format!("the buffer has {size} bytes, and the case states another number"))
                .hint("state them all, or write { starts = … }")
        }),
    }
}

fn argument(ty: CType, written: &Toml, blobs: &mut Vec<Vec<u8>>) -> Result<Value> {
    match ty {
        CType::Pointer { .. } if is_null(written) => Ok(Value::Null),
        CType::Pointer { .. } => Ok(Value::Buffer(Content::of(&bytes(written)?, blobs))),
        _ => Value::argument(ty, &scalar(written)?),
    }
}

fn result(ty: CType, written: &Toml, blobs: &mut Vec<Vec<u8>>) -> Result<Expected> {
    if let Some(end) = written.as_str().filter(|_| !ty.is_pointer()).and_then(|text| text.parse().ok()) {
        return Ok(Expected::Ends(end));
    }
    let number = |key| written.get(key)?.as_integer().and_then(|number| u64::try_from(number).ok());
    match (ty, written.as_str(), number("arg").zip(number("offset"))) {
        (CType::Pointer { .. }, ..) if is_null(written) => Ok(Expected::Value(Value::Null)),
        (CType::Pointer { text: true, .. }, Some(text), _) => Ok(Expected::String(Content::of(text.as_bytes(), blobs))),
        (CType::Pointer { .. }, _, Some((arg @ 1.., offset))) => {
            Ok(Expected::Pointer(Points::Argument { index: arg as usize - 1, offset }))
        }
        (CType::Pointer { .. }, ..) => Err(Error::usage(
            "a returned pointer is 0, a string (for `char *`), or { arg = N, offset = N } with the first argument as 1",
        )),
        _ => Value::number(ty, &scalar(written)?).map(Expected::Value),
    }
}
