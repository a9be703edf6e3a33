//! Reads a claims file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use onus_binary::ctype::CType;
use onus_core::completion::{ClaimId, MOST_CLAIMS};
use onus_core::evidence::{Architecture, Authority, Confidence};
use onus_core::json::Decimal;
use onus_core::probe::Content;
use onus_core::unknown::{RecommendedProbe, Severity, Unknown};
use onus_core::{Digest, Error, Result, text};
use serde::Deserialize;
use toml::{Spanned, Value as Toml};

use crate::domain::{Axis, Span};
use crate::prediction::{Case, Expectation, Expected, Model};
use crate::target::Function;
use crate::values::{Points, Value, c_string, parse_hex, zeros};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClaimsFile {
    target: PathBuf,
    pub authorization: Option<String>,
    pub build: Option<String>,
    pub arch: Option<Architecture>,
    source: Option<PathBuf>,
    #[serde(default, rename = "claim")]
    pub claims: Vec<Spanned<Written>>,
    #[serde(default, rename = "question")]
    pub questions: Vec<Question>,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    line_starts: Vec<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Written {
    pub id: ClaimId,
    pub text: String,
    function: Toml,
    pub prototype: Option<String>,
    cases: Option<Vec<WrittenCase>>,
    expect: Option<Toml>,
    model: Option<WrittenModel>,
    over: Option<BTreeMap<String, Toml>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenCase {
    #[serde(default)]
    args: Vec<Toml>,
    returns: Option<Toml>,
    outcome: Option<String>,
    #[serde(default)]
    buffers: BTreeMap<String, Toml>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenModel {
    source: PathBuf,
    function: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    #[serde(alias = "question")]
    text: String,
    /// A label for the file's readers.
    #[serde(rename = "id")]
    _id: Option<String>,
    severity: Option<Severity>,
    #[serde(alias = "required_authority")]
    authority: Option<Authority>,
    #[serde(alias = "required_confidence")]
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
    pub fn read(path: &Path) -> Result<Self> {
        let source = onus_files::read_text(path, 16 * onus_files::MIB)?;
        let line_starts = source.match_indices('\n').map(|(at, _)| at + 1).collect();
        let file = Self { path: path.to_owned(), line_starts, ..onus_files::parse_toml(path, &source)? };
        if file.claims.len() > MOST_CLAIMS {
            return Err(Error::refused("too-large", "a file holds at most 10,000 claims").at(path.display()));
        }
        let mut seen = std::collections::HashSet::new();
        match file.claims.iter().find(|claim| !seen.insert(&claim.get_ref().id)) {
            Some(repeat) => {
                Err(Error::refused("duplicate-claim", "an earlier claim has this id").at(file.place_of(repeat)))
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
        crate::target::locate(&self.beside(Path::new("")), &self.target)
    }

    pub fn source(&self) -> Option<PathBuf> {
        self.source.as_ref().map(|source| self.beside(source))
    }

    /// Large buffers and sources are pushed to `blobs`.
    pub fn expectation(&self, claim: &Written, function: &Function, blobs: &mut Vec<Vec<u8>>) -> Result<Expectation> {
        let model = match (&claim.cases, &claim.expect, &claim.model) {
            (Some(cases), None, None) if claim.over.is_none() => {
                let case = |(index, case): (usize, &WrittenCase)| {
                    case.read(function, blobs).map_err(|error| error.at(format!("case {}", index + 1)))
                };
                return Ok(Expectation::Cases { cases: cases.iter().enumerate().map(case).collect::<Result<_>>()? });
            }
            (None, Some(expression), None) => Model::Expression(scalar(expression)?.trim().to_owned()),
            (None, None, Some(WrittenModel { source, function })) => {
                let source = Content::of(onus_runner::inline_includes(&self.beside(source))?.as_bytes(), blobs);
                Model::Source { function: function.clone(), source }
            }
            _ => {
                return Err(Error::usage(
                    "a claim has exactly one of `cases`, `expect` and `model`, and `over` goes with the last two",
                ));
            }
        };
        let parameters = &function.prototype.parameters;
        Axis::whole(function.prototype.returns).map_err(|error| error.at("the result"))?;
        let over = claim.over.clone().unwrap_or_default();
        if let Some(stray) = over.keys().find(|name| parameters.iter().all(|parameter| parameter.name != **name)) {
            return Err(Error::usage(format!(
                "`over` names `{stray}`, which is no parameter of `{}`",
                function.prototype.declare(&function.name)
            )));
        }
        let span = |parameter: &onus_binary::ctype::Parameter| {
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

fn scalar(written: &Toml) -> Result<String> {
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
