//! How a claim's inputs are made, and what is compared: state, buffers, callbacks, effects, or another build.
//!
//! Both sides, the prediction and the target, run the same generated C on their own copy of an input. Each leaves a
//! transcript of what it did, and the two are compared.

use std::fmt;

use onus_binary::ctype::Prototype;
use onus_core::probe::Content;
use onus_core::{Code, Digest, Error, Result, Rva, text};
use serde::{Deserialize, Serialize};

use super::axis::{Axis, Span};
use super::items::{Items, Numbers};
use super::made_up::Argument;
use super::model::{Addresses, Model};
use crate::prototype::Declaration;
use crate::target::libraries::Loaded;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Number(Numbers),
    Items(Items),
    LengthOf(String),
    /// Zeroed items; their number is a C expression.
    Out {
        count: String,
        of: String,
    },
    /// A zeroed struct of this type. Its fields follow as variables named `name->field`.
    Struct(String),
    Value(String),
    /// These arguments, and all else that the function reads. Such a variable is its scenario's only one.
    MadeUp(Vec<Argument>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub shape: Shape,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Oracle {
    /// A C expression for the result, if the claim speaks of it.
    Stated(Option<String>),
    Model(Model),
    Build {
        sha256: Digest,
        rva: Rva,
        #[serde(default, skip_serializing_if = "Loaded::is_empty")]
        libraries: Loaded,
        /// Of a build for another platform, whose types have their own widths.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        prototype: Option<Declaration>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a C expression, or { bytes = \"pointer\", length = \"count\" }"
)]
pub enum Observed {
    Value(String),
    Bytes { bytes: String, length: String },
}

/// Where the function's type comes from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Declared {
    /// The prediction's prototype.
    Plainly,
    /// In C that uses the headers' types.
    As(String),
    /// The headers declare it under this name.
    InHeader(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scenario {
    pub declared: Declared,
    /// The includes, with local headers written in, and the claim's own `code`.
    pub preamble: Content,
    pub headers: Vec<String>,
    pub variables: Vec<Variable>,
    pub setup: String,
    pub args: Vec<String>,
    pub teardown: String,
    pub oracle: Oracle,
    pub observe: Vec<Observed>,
    pub ensure: Vec<String>,
    /// What the callbacks must log.
    pub calls: Option<Vec<String>>,
    pub ulps: u32,
    /// A decompiler's names in the C above.
    pub addresses: Addresses,
}

impl Scenario {
    /// A claim that takes numbers and gives one is the plainest scenario.
    pub fn of_formula(prototype: &Prototype, model: &Model, over: &[Span]) -> Result<Self> {
        if over.len() < prototype.parameters.len() {
            return Err(Error::unreadable("the ranges do not fit the prototype"));
        }
        let mut variables = Vec::new();
        for (index, (parameter, span)) in prototype.parameters.iter().zip(over).enumerate() {
            let shape = Shape::Number(Numbers(Axis::of_span(parameter.ty, *span)?));
            variables.push(Variable {
                name: format!("onus_{index}"),
                shape,
            });
        }
        Ok(Self {
            args: variables
                .iter()
                .map(|variable| variable.name.clone())
                .collect(),
            ..Self::without_code(Declared::Plainly, variables, Oracle::Model(model.clone()))
        })
    }

    fn without_code(declared: Declared, variables: Vec<Variable>, oracle: Oracle) -> Self {
        Self {
            declared,
            preamble: Content::Text {
                text: String::new(),
            },
            headers: Vec::new(),
            args: Vec::new(),
            variables,
            setup: String::new(),
            teardown: String::new(),
            oracle,
            observe: Vec::new(),
            ensure: Vec::new(),
            calls: None,
            ulps: 0,
            addresses: Addresses::new(),
        }
    }

    pub fn made_up(declared: Declared, arguments: Vec<Argument>, oracle: Oracle) -> Self {
        let all = Variable {
            name: "inputs".to_owned(),
            shape: Shape::MadeUp(arguments),
        };
        Self::without_code(declared, vec![all], oracle)
    }

    /// `None` unless its inputs are made up.
    pub fn made_up_arguments(&self) -> Option<&[Argument]> {
        match &self.variables[..] {
            [
                Variable {
                    shape: Shape::MadeUp(arguments),
                    ..
                },
            ] => Some(arguments),
            _ => None,
        }
    }

    /// Whether its own code is C++, as a header or a word shows that C lacks. `preamble` is the text of its own.
    pub fn is_cxx(&self, preamble: &str) -> bool {
        let has_header = self.headers.iter().any(|name| {
            !name.trim_end_matches(['>', '"', ' ']).ends_with(".h") && !name.ends_with(".c")
        });
        let code = format!("{preamble}\n{}", self.own_code());
        let code = onus_core::regex!(r#"(?s)"(?:[^"\\\n]|\\.)*"|/\*.*?\*/|//[^\n]*|#if(def| defined)[ (]*__cplusplus.*?#endif"#).replace_all(&code, " ");
        has_header
            || onus_core::regex!(
                r"\w::[\w~]|\b(class|namespace) \w+\s*[{:]|\btemplate\s*<|\bthrown\b"
            )
            .is_match(&code)
    }

    pub fn is_decompiled(&self) -> bool {
        matches!(self.oracle, Oracle::Model(Model::Exported { .. }))
    }

    /// The C that says what is expected, as against the C that prepares a run.
    pub fn judging_code(&self) -> String {
        let stated = if let Oracle::Stated(Some(expression)) = &self.oracle {
            expression.as_str()
        } else {
            ""
        };
        format!("{stated}\n{}", self.ensure.join("\n"))
    }

    /// All the C that runs for each input.
    pub fn own_code(&self) -> String {
        let values = self.variables.iter().filter_map(|variable| {
            if let Shape::Value(value) = &variable.shape {
                Some(value)
            } else {
                None
            }
        });
        let parts = [&self.setup, &self.teardown]
            .into_iter()
            .chain(&self.args)
            .chain(values);
        format!(
            "{}\n{}\n{}",
            text::join(parts, "\n"),
            text::join(&self.observe, "\n"),
            self.judging_code()
        )
    }

    pub fn check(&self) -> Result<()> {
        let has_made_up = self
            .variables
            .iter()
            .any(|variable| matches!(variable.shape, Shape::MadeUp(_)));
        if has_made_up && self.variables.len() > 1 {
            return Err(Error::unreadable("made-up inputs go with no others"));
        }
        let compares = !matches!(self.oracle, Oracle::Stated(_));
        if !compares && !self.observe.is_empty() {
            return Err(Error::usage(
                "`observe` compares with a `model` or `same_as`; state a value with `ensure`",
            ));
        }
        if self.oracle == Oracle::Stated(None) && self.ensure.is_empty() && self.calls.is_none() {
            return Err(Error::refused(Code::EmptyList, "the claim expects nothing")
                .hint("give it `expect`, `ensure`, `calls`, `model` or `same_as`"));
        }
        Ok(())
    }

    /// The position of the variable that `asker` calls `name`: a field of the same struct, or one outside.
    pub fn items_named(&self, asker: &str, name: &str) -> Option<(usize, &Items)> {
        let sibling = asker
            .rsplit_once("->")
            .map(|(parent, _)| format!("{parent}->{name}"));
        sibling
            .as_deref()
            .into_iter()
            .chain([name])
            .find_map(|wanted| {
                self.variables
                    .iter()
                    .enumerate()
                    .find_map(|(at, variable)| match &variable.shape {
                        Shape::Items(items) if variable.name == wanted => Some((at, items)),
                        _ => None,
                    })
            })
    }

    pub fn inputs(&self) -> String {
        let line = |Variable { name, shape }: &Variable| match shape {
            Shape::Number(Numbers(axis)) => format!("{name} = {axis}"),
            Shape::Items(items) => format!("{name} = {items}"),
            Shape::LengthOf(other) => format!("{name} = the length of {other}"),
            Shape::Out { count, of } => format!("{name} = {count} zeroed {of}"),
            Shape::Struct(ty) => format!("{name} = a {ty}"),
            Shape::Value(value) => format!("{name} = {value}"),
            Shape::MadeUp(arguments) => {
                let narrowed = arguments
                    .iter()
                    .filter_map(|argument| Some((&argument.name, argument.numbers?.0)))
                    .filter(|(_, axis)| !axis.is_whole());
                text::join(
                    narrowed.map(|(name, axis)| format!("{name} = {axis}, ")),
                    "",
                ) + "made-up arguments, memory and answers"
            }
        };
        let mut parts: Vec<_> = self.variables.iter().map(line).collect();
        if !self.setup.is_empty() || self.variables.is_empty() {
            parts.push(format!("called with ({})", self.args.join(", ")));
        }
        parts.join(", ")
    }
}

impl fmt::Display for Observed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(expression) => f.write_str(expression),
            Self::Bytes { bytes, length } => write!(f, "{length} bytes at {bytes}"),
        }
    }
}

/// All that the claim states, for the report.
impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let compared = if self.made_up_arguments().is_some() {
            "the result, memory, output and calls"
        } else {
            "the result, buffers and callbacks"
        };
        let oracle = match &self.oracle {
            Oracle::Stated(result) => result.as_ref().map_or_else(
                || "any result".to_owned(),
                |result| format!("the result {result}"),
            ),
            Oracle::Model(model) => format!("{compared} of {model}"),
            Oracle::Build { sha256, rva, .. } => {
                format!("{compared} of {rva} in the build {}", sha256.short())
            }
        };
        let code = match &self.preamble {
            Content::Text { text } => text::join(
                text.lines()
                    .filter(|line| !line.starts_with("#include") && !line.starts_with("#line")),
                " ",
            ),
            other => crate::values::show_content(other),
        };
        let parts = [
            ("the same", text::join(&self.observe, ", ")),
            ("afterwards", self.ensure.join(", and ")),
            (
                "the calls",
                self.calls
                    .as_ref()
                    .map(|calls| format!("{calls:?}"))
                    .unwrap_or_default(),
            ),
            (
                "ULPs allowed",
                if self.ulps > 0 {
                    self.ulps.to_string()
                } else {
                    String::new()
                },
            ),
            ("headers", self.headers.join(", ")),
            ("code", code),
            ("setup", self.setup.clone()),
            ("teardown", self.teardown.clone()),
        ];
        f.write_str(&oracle)?;
        let mut stated = parts.iter().filter(|(_, text)| !text.trim().is_empty());
        stated.try_for_each(|(name, text)| {
            write!(f, "; {name}: {}", text::join(text.split_whitespace(), " "))
        })
    }
}
