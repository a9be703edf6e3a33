//! A case: the defect, the models, and the fixtures.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use onus_core::json::{self, Value, present};
use onus_core::{Error, Result, regex};
use serde::{Deserialize, Serialize};

use crate::builtin::{Builtin, NOTICE};

/// A command or a function of Python or JavaScript, either at a git revision, or a function of a binary.
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ModelSpec {
    pub name: String,
    pub command: Vec<String>,
    /// `MODULE:FUNCTION`. Reading the case turns each of these two into a command.
    #[serde(skip_serializing)]
    python: Option<String>,
    #[serde(skip_serializing)]
    javascript: Option<String>,
    pub repo: Option<PathBuf>,
    pub revision: Option<String>,
    /// Commands that run once, before the model.
    pub build: Vec<Vec<String>>,
    pub binary: Option<PathBuf>,
    pub function: Option<String>,
    pub prototype: Option<String>,
}

impl ModelSpec {
    fn call_named_function(&mut self) -> Result<()> {
        let python = ["python3", "-c", include_str!("../assets/call_python.py")];
        let javascript = ["node", "-e", include_str!("../assets/call_javascript.cjs")];
        for (named, caller) in [
            (self.python.take(), python),
            (self.javascript.take(), javascript),
        ] {
            let Some(named) = named else { continue };
            let Some((module, function)) = named
                .rsplit_once(':')
                .filter(|(module, _)| !module.starts_with('-'))
            else {
                return Err(Error::usage(format!("`{named}` names no function"))
                    .hint("write FILE:FUNCTION or MODULE:FUNCTION"));
            };
            if !self.command.is_empty() {
                return Err(Error::usage(
                    "a model has one of `command`, `python` and `javascript`",
                ));
            }
            self.command = caller
                .into_iter()
                .chain([module, function])
                .map(str::to_owned)
                .collect();
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fixture {
    #[serde(default)]
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    case: Option<String>,
    #[serde(default)]
    pub note: String,
    pub input: Value,
    /// The right result. Without one, the fixture is a control: the models must agree on it.
    #[serde(
        default,
        alias = "expected",
        deserialize_with = "present",
        skip_serializing_if = "Option::is_none"
    )]
    pub corrected: Option<Value>,
    /// What the previous model is on record as giving.
    #[serde(
        default,
        deserialize_with = "present",
        skip_serializing_if = "Option::is_none"
    )]
    pub previous: Option<Value>,
    /// A function's result was written plainly, and so says nothing of the buffers that the call changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub states_only_the_return: bool,
    #[serde(flatten, skip_serializing)]
    others: json::Object,
}

/// Integers past 64 bits become strings. As numbers they would be rounded, and two that differ would seem equal.
pub(crate) fn with_exact_integers(json: &[u8]) -> Cow<'_, [u8]> {
    let quote = |number: &str| {
        let is_integer = number
            .trim_start_matches('-')
            .bytes()
            .all(|byte| byte.is_ascii_digit());
        let fits = number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok();
        if is_integer && !fits {
            Some(format!("\"{number}\""))
        } else {
            None
        }
    };
    match str::from_utf8(json).map(|text| json::text::rewrite_long_numbers(text, quote)) {
        Ok(Cow::Owned(quoted)) => quoted.into_bytes().into(),
        _ => json.into(),
    }
}

fn read_fixtures(text: &str) -> Result<Vec<Fixture>> {
    if with_exact_integers(text.as_bytes()) != text.as_bytes() {
        return Err(Error::usage(
            "an integer does not fit in 64 bits; write it as a string",
        ));
    }
    // A long list is read straight, since as one JSON value it would take several times the memory.
    let fixtures: Vec<Fixture> = if text.trim_start().starts_with('[') {
        json::parse(text.as_bytes())?
    } else {
        let file = json::parse::<Value>(text.as_bytes())?;
        json::from_value(file.get("vectors").unwrap_or(&file))?
    };
    let mut ids = HashSet::new();
    for (
        Fixture {
            id,
            case,
            corrected,
            others,
            ..
        },
        number,
    ) in fixtures.iter().zip(1..)
    {
        let looks_like_a_result =
            |key: &&String| regex!("(?i-u)^(cor|exp|pre|res|out|want|right|fix)").is_match(key);
        if let Some(key) = others
            .keys()
            .find(looks_like_a_result)
            .filter(|_| corrected.is_none())
        {
            return Err(Error::usage(format!(
                "fixture {number} has `{key}`, which nothing reads; the right result goes in `corrected`"
            )));
        }
        if !id.is_empty() && !ids.insert((id, case)) {
            return Err(Error::usage(format!("two fixtures have the id `{id}`")));
        }
    }
    Ok(fixtures)
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    #[serde(default)]
    pub name: String,
    pub defect: String,
    #[serde(default)]
    pub boundaries: Vec<String>,
    #[serde(default)]
    pub references: Vec<String>,
    #[serde(default, deserialize_with = "date_as_text")]
    pub reviewed: String,
    #[serde(default)]
    pub synthetic: bool,
    /// Seconds for one input.
    pub timeout: Option<u32>,
    pub authorization: Option<String>,
    #[serde(rename = "fixtures")]
    pub fixtures_file: Option<PathBuf>,
    pub previous: ModelSpec,
    pub corrected: ModelSpec,
    #[serde(default)]
    pub also: Vec<ModelSpec>,
    #[serde(skip)]
    pub builtin: Option<Builtin>,
    #[serde(skip)]
    pub folder: PathBuf,
    /// In a replay, the second party's packages, which the case's folder borrows.
    #[serde(skip)]
    pub lent: onus_flow::Lent,
    #[serde(skip)]
    pub fixtures: Vec<Fixture>,
    /// How many fixtures of the file name another case.
    #[serde(skip)]
    pub skipped: usize,
}

fn date_as_text<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> std::result::Result<String, D::Error> {
    toml::Value::deserialize(from).map(|date| {
        date.as_str()
            .map_or_else(|| date.to_string(), str::to_owned)
    })
}

impl Case {
    /// `named` is a built-in case, a case file, or a folder with `case.toml`.
    pub fn load(named: &str, fixtures: Option<&Path>) -> Result<Self> {
        let mut case = named
            .parse()
            .ok()
            .filter(|_| !Path::new(named).is_file())
            .map_or_else(
                || Self::read(named.as_ref()),
                |builtin| Ok(Self::of(builtin)),
            )?;
        let own = case
            .fixtures_file
            .as_ref()
            .map(|file| case.folder.join(file));
        let (place, text) = match fixtures.or(own.as_deref()) {
            Some(path) => (
                path.display().to_string(),
                onus_files::read_text(path, 256 * onus_files::MIB)?,
            ),
            None => (
                String::new(),
                if case.builtin.is_some() {
                    include_str!("../assets/fixtures.json")
                } else {
                    "[]"
                }
                .to_owned(),
            ),
        };
        case.fixtures =
            read_fixtures(&text).map_err(|error| Error::usage(error.message).at(&place))?;
        let listed = case.fixtures.len();
        case.fixtures.retain(|fixture| {
            fixture
                .case
                .as_ref()
                .is_none_or(|of| of.trim().eq_ignore_ascii_case(&case.name))
        });
        case.skipped = if place.is_empty() {
            0
        } else {
            listed - case.fixtures.len()
        };
        case.fixtures
            .iter_mut()
            .zip(1..)
            .filter(|(fixture, _)| fixture.id.is_empty())
            .for_each(|(fixture, number)| fixture.id = format!("{}/{number}", case.name));
        Ok(case)
    }

    pub(crate) fn of(builtin: Builtin) -> Self {
        let ((defect, boundaries, references), owned) = (builtin.about(), |texts: &[&str]| {
            texts.iter().map(|&text| text.to_owned()).collect()
        });
        let (name, reviewed) = (builtin.to_string(), "2026-12-25".to_owned());
        Self {
            name,
            defect: defect.to_owned(),
            boundaries: owned(boundaries),
            references: owned(references),
            reviewed,
            synthetic: true,
            builtin: Some(builtin),
            ..Self::default()
        }
    }

    fn read(path: &Path) -> Result<Self> {
        let path = if path.is_dir() {
            path.join("case.toml")
        } else {
            path.to_owned()
        };
        let text = onus_files::read_text(&path, 16 * onus_files::MIB).map_err(|error| {
            error.hint("a case is a file, or one of: boolean, attribution, opening-gap")
        })?;
        let mut case: Self = onus_files::parse_toml(&path, &text)?;
        case.folder = path
            .canonicalize()?
            .parent()
            .unwrap_or(Path::new("/"))
            .to_owned();
        if case.name.is_empty() {
            let named_by = if path.ends_with("case.toml") {
                &case.folder
            } else {
                &path
            };
            case.name = named_by
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
        }
        case.specs_mut()
            .try_for_each(ModelSpec::call_named_function)
            .map_err(|error| error.at(path.display()))?;
        case.check_models()
            .map_err(|error| error.at(path.display()))?;
        Ok(case)
    }

    pub(crate) fn check_models(&self) -> Result<()> {
        if self.builtin.is_some() {
            return Ok(());
        }
        for (name, spec) in self.models() {
            if spec.repo.is_some() && spec.revision.is_none() {
                return Err(Error::usage(format!(
                    "the model `{name}` has a `repo`, and needs a `revision` too"
                )));
            }
            if spec.command.is_empty() != (spec.binary.is_some() && spec.function.is_some()) {
                return Err(Error::usage(format!(
                    "the model `{name}` needs `command`, `python` or `javascript`, or else a `binary` and a `function`"
                )));
            }
        }
        Ok(())
    }

    /// In the order of [`Self::models`].
    pub(crate) fn specs_mut(&mut self) -> impl Iterator<Item = &mut ModelSpec> {
        [&mut self.previous, &mut self.corrected]
            .into_iter()
            .chain(&mut self.also)
    }

    pub fn models(&self) -> impl Iterator<Item = (String, &ModelSpec)> {
        let others = self.also.iter().zip(1..).map(|(spec, number)| {
            (
                if spec.name.is_empty() {
                    format!("also-{number}")
                } else {
                    spec.name.clone()
                },
                spec,
            )
        });
        [
            ("previous".to_owned(), &self.previous),
            ("corrected".to_owned(), &self.corrected),
        ]
        .into_iter()
        .chain(others)
    }

    pub fn notice(&self) -> Option<&'static str> {
        self.builtin
            .map(|_| NOTICE)
            .or(self.synthetic.then_some("The inputs are synthetic."))
    }
}
