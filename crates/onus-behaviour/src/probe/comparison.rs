//! The records of holding a prediction against its target.

use onus_core::evidence::Evidence;
use onus_core::json::Decimal;
use onus_core::probe::{Content, Instrument, OtherBuild};
use onus_core::{Digest, Result, Rva};
use onus_flow::Probe;
use serde::{Deserialize, Serialize};

use crate::claim::intervals::Intervals;
use crate::limitation::Limitation;
use crate::prototype::Declaration;
use crate::target::blocks::Reach;
use crate::target::function::Place;
use crate::target::libraries::Loaded;
use crate::values::{Outcome, Value};

pub const INSTRUMENT: Instrument = Instrument {
    id: "onus.sweep",
    name: "onus sweep",
    contracts: &[("order", 1), ("driver", 1), ("search", 1)],
    executes: true,
    limitations: &[Limitation::LoadedLibraries.as_str()],
};

pub struct Comparison;

impl Probe for Comparison {
    const OPERATION: &'static str = "sweep";
    const OPERATIONS: &'static [&'static str] = &[
        Self::OPERATION,
        "search",
        "evaluate_model",
        "differ",
        "unrepeated_disagreement",
        "obstacle",
        "blocks",
    ];
    const INSTRUMENTS: &'static [Instrument] = &[INSTRUMENT];
    type Parameters = Binding;
    type Observation = Finding;

    fn record(
        subject: &onus_core::evidence::Subject,
        binding: &Binding,
        finding: &Finding,
    ) -> Evidence {
        let (operation, result) = onus_flow::operation_and_fields(finding);
        INSTRUMENT.record(Some(subject), &operation, binding, &result)
    }

    fn read(record: &Evidence) -> Result<(Binding, Finding)> {
        Ok((
            record.parameters_as()?,
            onus_flow::tagged_by_operation(record, record.result_as()?)?,
        ))
    }
}

/// A name that a claim's C took from the target.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Borrowed {
    pub name: String,
    pub rva: Rva,
    /// The target can write it.
    #[serde(skip)]
    pub is_state: bool,
}

impl std::fmt::Display for Borrowed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.name, self.rva)
    }
}

/// The parameters that tie a record to one prediction.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub prediction: Digest,
    #[serde(flatten)]
    pub place: Place,
    pub prototype: Declaration,
    pub model_sha256: Digest,
    pub timeout_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<OtherBuild>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub borrowed: Vec<Borrowed>,
    #[serde(default, skip_serializing_if = "Loaded::is_empty")]
    pub libraries: Loaded,
}

/// The result of a record. Its tag is the record's operation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "operation", rename_all = "snake_case")]
pub enum Finding {
    /// Target and model agreed at these positions of the domain.
    Sweep {
        completed: Intervals,
    },
    /// They agreed on the first `directed` of the chosen inputs, and on `draws` random ones, which may repeat.
    Search {
        seed: u64,
        directed: u64,
        draws: Decimal<u64>,
    },
    EvaluateModel {
        args: Vec<Value>,
        outcome: Outcome,
    },
    /// They disagreed among other calls, and agreed in a fresh process.
    UnrepeatedDisagreement {
        args: Vec<Value>,
    },
    /// The two sides of a scenario differed on this input, each alone in a fresh process.
    Differ {
        input: Content,
        args: Vec<String>,
        expected: String,
        observed: String,
    },
    /// An input of a scenario that could not be compared.
    Obstacle {
        args: Vec<String>,
        why: String,
    },
    Blocks(Reach),
}

impl Finding {
    /// No replay can confirm a warning, so an imported one still keeps a claim from passing.
    pub fn is_warning(&self) -> bool {
        matches!(
            self,
            Self::UnrepeatedDisagreement { .. } | Self::Obstacle { .. }
        )
    }
}
