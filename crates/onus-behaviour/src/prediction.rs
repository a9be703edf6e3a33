//! What a claim expects, as an inferred record.

use std::collections::BTreeMap;

use onus_core::completion::ClaimId;
use onus_core::evidence::{Authority, Confidence, Evidence, Subject};
use onus_core::json::{self, json};
use onus_core::probe::{Content, Probe};
use onus_core::{Digest, Error, Result, text};
use onus_runner::End;
use serde::{Deserialize, Serialize};

use crate::domain::{Domain, Span};
use crate::prototype::Declaration;
use crate::scenario::{Declared, Scenario};
use crate::target::Place;
use crate::values::{Points, Value, show_content};

pub const PREDICT: &str = "predict";

pub const PROBE: Probe = Probe {
    id: "onus.claims",
    name: "onus claims",
    contracts: &[("prediction", 1)],
    executes: false,
    limitations: &[],
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expected {
    Value(Value),
    /// A `char *` to this string.
    String(Content),
    Pointer(Points),
    Ends(End),
    /// It returns; the case speaks only of buffers.
    AnyReturn,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    pub args: Vec<Value>,
    pub expected: Expected,
    /// How each buffer starts afterwards, by the position of its argument, counted from 1.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub buffers: BTreeMap<usize, Content>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Model {
    Expression(String),
    Source {
        function: String,
        source: Content,
        /// The decompiler's names in it, with their places in the target.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        addresses: crate::model::borrow::Addresses,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expectation {
    #[serde(rename = "table")]
    Cases {
        cases: Vec<Case>,
    },
    #[serde(rename = "formula")]
    Model {
        model: Model,
        over: Vec<Span>,
    },
    Scenario(Box<Scenario>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prediction {
    #[serde(flatten)]
    pub place: Place,
    pub prototype: Declaration,
    pub expects: Expectation,
}

/// How the author named and worded a prediction.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wording {
    pub claim: ClaimId,
    pub text: String,
    pub function: String,
}

#[derive(Debug, Clone)]
pub struct Claim {
    pub wording: Wording,
    pub prediction: Prediction,
    /// Of the target and the prediction. Always recomputed, never read from a record.
    pub digest: Digest,
    pub subject: Subject,
    pub record: Evidence,
}

impl Claim {
    pub fn new(
        subject: &Subject,
        wording: Wording,
        prediction: Prediction,
        basis: &[Evidence],
        limitations: &[&str],
    ) -> Result<Self> {
        let draft = PROBE.record(Some(subject), PREDICT, &wording, &prediction).limited_by(limitations);
        let draft = Evidence { confidence: Confidence::Inferred, authority: Authority::AnalystInference, ..draft };
        Self::of_record(basis.iter().fold(draft, Evidence::resting_on).sealed())
    }

    pub fn of_record(record: Evidence) -> Result<Self> {
        let subject = record.subject.clone().ok_or_else(|| Error::unreadable("a prediction names no target"))?;
        let prediction: Prediction = record.result_as()?;
        let digest = json::digest(&json!({"target": subject.sha256(), "prediction": prediction}));
        let claim = Self { wording: record.parameters_as()?, prediction, digest, subject, record };
        claim.model().map(drop).and_then(|()| claim.scenario().map_or(Ok(()), Scenario::check))?;
        Ok(claim)
    }

    pub fn scenario(&self) -> Option<&Scenario> {
        if let Expectation::Scenario(scenario) = &self.prediction.expects { Some(scenario) } else { None }
    }

    pub fn has_plain_prototype(&self) -> bool {
        self.scenario().is_none_or(|scenario| scenario.declared == Declared::Plainly)
    }

    pub fn declaration(&self) -> String {
        match self.scenario().map(|scenario| &scenario.declared) {
            Some(Declared::As(written)) => written.clone(),
            Some(Declared::InHeader(name)) => format!("{name}, as its header declares it"),
            _ => self.prediction.prototype.0.spell(&self.wording.function),
        }
    }

    /// `None` for a table of cases or a scenario.
    pub fn model(&self) -> Result<Option<(&Model, Domain)>> {
        match &self.prediction.expects {
            Expectation::Cases { .. } | Expectation::Scenario(_) => Ok(None),
            Expectation::Model { model, over } => Ok(Some((model, Domain::new(&self.prediction.prototype.0, over)?))),
        }
    }

    pub fn question(&self) -> String {
        let Wording { claim, text, .. } = &self.wording;
        format!(
            "Does claim {claim} hold: {}? (prediction {})",
            onus_core::unknown::fit(text, 700).trim_end_matches(['.', '?']),
            self.digest
        )
    }

    /// The inputs, in words.
    pub fn domain(&self) -> String {
        match (&self.prediction.expects, self.model()) {
            (Expectation::Cases { cases }, _) => text::count(cases.len(), "case"),
            (Expectation::Scenario(scenario), _) => scenario.inputs(),
            (_, Ok(Some((_, domain)))) if !domain.0.is_empty() => {
                let named = self.prediction.prototype.0.parameters.iter().zip(domain.0);
                text::join(named.map(|(parameter, axis)| format!("{} = {axis}", parameter.name)), ", ")
            }
            _ => "no arguments".to_owned(),
        }
    }
}

/// The digest of the prediction whose unknown this is.
pub fn asked_by(unknown: &onus_core::unknown::Unknown) -> Option<Digest> {
    unknown.question.rsplit_once("(prediction ").filter(|_| unknown.domain == "behaviour")?.1.get(..64)?.parse().ok()
}

impl std::fmt::Display for Expected {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Value(value) => value.fmt(f),
            Self::String(content) => f.write_str(&show_content(content)),
            Self::Pointer(points) => points.fmt(f),
            Self::Ends(end) => end.fmt(f),
            Self::AnyReturn => f.write_str("a return"),
        }
    }
}

impl std::fmt::Display for Expectation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cases { cases } => {
                let shown = cases
                    .iter()
                    .take(10)
                    .map(|case| format!("({}) gives {}", text::join(&case.args, ", "), case.expected));
                write!(f, "{}{}", text::join(shown, "; "), if cases.len() > 10 { "; …" } else { "" })
            }
            Self::Model { model, .. } => model.fmt(f),
            Self::Scenario(scenario) => scenario.fmt(f),
        }
    }
}

impl std::fmt::Display for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Expression(expression) => f.write_str(expression),
            Self::Source { function, .. } => {
                write!(f, "the C function {function}, model {}", json::digest(self).short())
            }
        }
    }
}
