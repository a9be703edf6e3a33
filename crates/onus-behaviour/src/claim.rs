//! What a claim expects, as an inferred record.

pub mod axis;
pub mod facts;
pub mod intervals;
pub mod items;
pub mod made_up;
pub mod model;
pub mod scenario;
pub mod space;

use std::collections::BTreeMap;

use onus_core::completion::ClaimId;
use onus_core::evidence::{Authority, Confidence, Evidence, Subject};
use onus_core::json::{self, json};
use onus_core::probe::{Content, Instrument};
use onus_core::unknown::Unknown;
use onus_core::{Digest, Error, Result, text};
use onus_flow::Probe;
use onus_runner::End;
use serde::{Deserialize, Serialize};

use self::axis::Span;
use self::model::Model;
use self::scenario::{Declared, Oracle, Scenario};
use self::space::Space;
use crate::limitation::Limitation;
use crate::prototype::Declaration;
use crate::target::Target;
use crate::target::callee::OtherFunction;
use crate::target::function::Place;
use crate::values::{Points, Value, show_content};

pub const PREDICT: &str = "predict";

/// The position among a call's buffers that stands for its standard output.
pub const OUTPUT: usize = 0;

pub const INSTRUMENT: Instrument = Instrument {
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
    /// How each buffer starts afterwards, by the position of its argument, counted from 1. At [`OUTPUT`], what it prints.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub buffers: BTreeMap<usize, Content>,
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
    /// What the claim states does not fit this build, as a range that its `long` cannot hold does not.
    Unfit {
        why: String,
    },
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

/// The one record of this job that is stated, and not observed.
pub struct Predict;

impl Probe for Predict {
    const OPERATION: &'static str = PREDICT;
    const INSTRUMENTS: &'static [Instrument] = &[INSTRUMENT];
    type Parameters = Wording;
    type Observation = Prediction;
}

/// What the engine runs, for every claim but a table of cases.
#[derive(Debug, Clone)]
pub struct Plan {
    pub scenario: Scenario,
    pub space: Space,
    /// An input is the arguments themselves, and only the result is compared. So any single call bears on the claim.
    pub is_plain: bool,
}

impl Plan {
    pub fn is_made_up(&self) -> bool {
        self.scenario.made_up_arguments().is_some()
    }

    pub fn of(prediction: &Prediction) -> Result<Option<Self>> {
        let (scenario, is_plain) = match &prediction.expects {
            Expectation::Cases { .. } | Expectation::Unfit { .. } => return Ok(None),
            Expectation::Model { model, over } => (
                Scenario::of_formula(&prediction.prototype.0, model, over)?,
                true,
            ),
            Expectation::Scenario(scenario) => ((**scenario).clone(), false),
        };
        scenario.check()?;
        Ok(Some(Self {
            space: Space::of(&scenario)?,
            scenario,
            is_plain,
        }))
    }
}

#[derive(Debug, Clone)]
pub struct Claim {
    pub wording: Wording,
    pub prediction: Prediction,
    pub plan: Option<Plan>,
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
        limitations: &[Limitation],
    ) -> Result<Self> {
        let draft = Predict::record(subject, &wording, &prediction).limited_by(limitations);
        let draft = Evidence {
            confidence: Confidence::Inferred,
            authority: Authority::AnalystInference,
            ..draft
        };
        Self::of_record(basis.iter().fold(draft, Evidence::resting_on).sealed())
    }

    pub fn of_record(record: Evidence) -> Result<Self> {
        let subject = record
            .subject
            .clone()
            .ok_or_else(|| Error::unreadable("a prediction names no target"))?;
        let prediction: Prediction = record.result_as()?;
        let digest = json::digest(&json!({"target": subject.sha256(), "prediction": prediction}));
        Ok(Self {
            wording: record.parameters_as()?,
            plan: Plan::of(&prediction)?,
            prediction,
            digest,
            subject,
            record,
        })
    }

    /// A later claim with the same identity supersedes an earlier one.
    pub fn identity(&self) -> (Digest, ClaimId, Digest) {
        (
            self.subject.sha256(),
            self.wording.claim.clone(),
            json::digest(&self.prediction.place),
        )
    }

    fn scenario(&self) -> Option<&Scenario> {
        self.plan.as_ref().map(|plan| &plan.scenario)
    }

    /// `other` is the build that it names.
    pub fn other_build<'a>(&self, other: Option<&'a Target>) -> Option<OtherFunction<'a>> {
        let Oracle::Build { rva, prototype, .. } = &self.scenario()?.oracle else {
            return None;
        };
        Some(OtherFunction {
            target: other?,
            rva: *rva,
            prototype: prototype.clone().map(|declared| declared.0),
        })
    }

    pub fn is_decompiled(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| {
            plan.is_made_up()
                || matches!(plan.scenario.oracle, Oracle::Model(Model::Exported { .. }))
        })
    }

    pub fn states_output(&self) -> bool {
        matches!(&self.prediction.expects, Expectation::Cases { cases } if cases.iter().any(|case| case.buffers.contains_key(&OUTPUT)))
    }

    pub fn has_plain_prototype(&self) -> bool {
        self.scenario()
            .is_none_or(|scenario| scenario.declared == Declared::Plainly)
    }

    pub fn declaration(&self) -> String {
        match self.scenario().map(|scenario| &scenario.declared) {
            Some(Declared::As(written)) => written.clone(),
            Some(Declared::InHeader(name)) => format!("{name}, as its header declares it"),
            _ => self.prediction.prototype.0.spell(&self.wording.function),
        }
    }

    /// Its unknown, as it is first opened.
    pub fn draft_unknown(&self) -> Unknown {
        let draft = Unknown::draft(Some(self.subject.sha256()), "behaviour", &self.question());
        Unknown {
            required_authority: Some(Authority::ControlledReplay),
            ..draft
        }
    }

    fn question(&self) -> String {
        let Wording { claim, text, .. } = &self.wording;
        format!(
            "Does claim {claim} hold: {}? (prediction {})",
            onus_core::unknown::fit(text, 700).trim_end_matches(['.', '?']),
            self.digest
        )
    }

    /// The inputs, in words.
    pub fn domain(&self) -> String {
        match (&self.prediction.expects, &self.plan) {
            (Expectation::Cases { cases }, _) => text::count(cases.len(), "case"),
            (Expectation::Scenario(scenario), _) => scenario.inputs(),
            (Expectation::Unfit { .. }, _) => "inputs that do not fit this build".to_owned(),
            (_, Some(plan)) if !plan.space.slots.is_empty() => {
                let named = self
                    .prediction
                    .prototype
                    .0
                    .parameters
                    .iter()
                    .zip(plan.space.axes());
                text::join(
                    named.map(|(parameter, axis)| format!("{} = {axis}", parameter.name)),
                    ", ",
                )
            }
            _ => "no arguments".to_owned(),
        }
    }
}

/// The digest of the build that a prediction names in `same_as`.
pub fn other_build_of(prediction: &Evidence) -> Option<Digest> {
    match prediction.result_as::<Prediction>().ok()?.expects {
        Expectation::Scenario(scenario) if let Oracle::Build { sha256, .. } = scenario.oracle => {
            Some(sha256)
        }
        _ => None,
    }
}

/// The digest of the prediction whose unknown this is.
pub fn asked_by(unknown: &Unknown) -> Option<Digest> {
    if unknown.domain != "behaviour" {
        return None;
    }
    unknown
        .question
        .rsplit_once("(prediction ")?
        .1
        .get(..64)?
        .parse()
        .ok()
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
                let shown = cases.iter().take(10).map(|case| {
                    format!("({}) gives {}", text::join(&case.args, ", "), case.expected)
                });
                write!(
                    f,
                    "{}{}",
                    text::join(shown, "; "),
                    if cases.len() > 10 { "; …" } else { "" }
                )
            }
            Self::Model { model, .. } => model.fmt(f),
            Self::Scenario(scenario) => scenario.fmt(f),
            Self::Unfit { why } => write!(f, "nothing, since {why}"),
        }
    }
}
