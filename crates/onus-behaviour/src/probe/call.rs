//! The probe that calls one function once.

use std::collections::BTreeMap;

use onus_binary::ctype::CType;
use onus_core::evidence::Evidence;
use onus_core::json::Decimal;
use onus_core::probe::{Content, Instrument, OtherBuild};
use onus_core::{Error, Result, text};
use onus_flow::Probe;
use onus_ledger::Batch;
use onus_runner::End;
use onus_runner::calls::{Argument, Pointee, Returned};
use serde::{Deserialize, Serialize};

use crate::limitation::Limitation;
use crate::prototype::Declaration;
use crate::target::callee::Callee;
use crate::target::function::{Function, Place};
use crate::target::libraries::Loaded;
use crate::values::{Outcome, Points, Value};

pub const INSTRUMENT: Instrument = Instrument {
    id: "onus.call",
    name: "onus call",
    contracts: &[("call", 1)],
    executes: true,
    limitations: &[Limitation::LoadedLibraries.as_str()],
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameters {
    #[serde(flatten)]
    pub place: Place,
    pub prototype: Declaration,
    pub args: Vec<Value>,
    pub timeout_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<OtherBuild>,
    #[serde(default, skip_serializing_if = "Loaded::is_empty")]
    pub libraries: Loaded,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observation {
    pub outcome: Outcome,
    /// The buffers that the call changed, by the position of their argument, counted from 1.
    pub buffers: BTreeMap<usize, Content>,
    pub stdout: Content,
    pub stderr: Content,
}

pub struct Call;

impl Probe for Call {
    const OPERATION: &'static str = "call";
    const INSTRUMENTS: &'static [Instrument] = &[INSTRUMENT];
    type Parameters = Parameters;
    type Observation = Observation;
}

/// A run that is not yet in the ledger.
#[derive(Debug, Clone)]
pub struct Called {
    pub record: Evidence,
    pub parameters: Parameters,
    pub observation: Observation,
    pub blobs: Vec<Vec<u8>>,
}

impl Called {
    pub fn add_to(self, batch: Batch) -> Batch {
        batch.blobs(self.blobs).witnessed(self.record)
    }
}

pub(crate) fn check_count(function: &Function, given: usize) -> Result<()> {
    let wanted = function.prototype.parameters.len();
    if given != wanted {
        return Err(Error::usage(format!(
            "`{}` takes {}, not {given}",
            function.prototype.spell(&function.name),
            text::count(wanted, "argument")
        )));
    }
    Ok(())
}

pub(crate) fn to_arguments(
    args: &[Value],
    read: impl Fn(&Content) -> Result<Vec<u8>>,
) -> Result<Vec<Argument>> {
    let argument = |value: &Value| match value {
        Value::Null => Ok(Argument::Integer(0)),
        Value::Integer(Decimal(number)) => Ok(Argument::Integer(*number as u64)),
        Value::Float { float_bits } => Ok(Argument::Floating(float_bits.0.into())),
        Value::Double { double_bits } => Ok(Argument::Floating(double_bits.0)),
        Value::Buffer(content) => read(content).map(Argument::Buffer),
        Value::Pointer { .. } => Err(Error::usage("a returned pointer cannot be passed on")),
    };
    args.iter().map(argument).collect()
}

impl Callee<'_> {
    /// One call in a fresh process. `arguments` are `args` with their bytes read.
    pub fn call(&self, args: &[Value], arguments: &[Argument]) -> Result<Called> {
        let returns = self.function.prototype.returns;
        let wants_text = matches!(returns, CType::Pointer { text: true, .. });
        let ran = self.harness.call(arguments, &self.function.prototype)?;
        let mut blobs = self.blobs();
        let mut buffers = BTreeMap::new();
        for (index, bytes) in ran.outcome.iter().flat_map(|returned| &returned.buffers) {
            if !matches!(&arguments[*index], Argument::Buffer(before) if before == bytes) {
                buffers.insert(index + 1, Content::of(bytes, &mut blobs));
            }
        }
        let outcome = ran.outcome.map_or_else(Outcome::Ends, |returned| {
            outcome_of(returns, &returned, &mut blobs)
        });
        let observation = Observation {
            outcome,
            buffers,
            stdout: Content::of(&ran.stdout, &mut blobs),
            stderr: Content::of(&ran.stderr, &mut blobs),
        };
        let parameters = Parameters {
            place: self.function.place.clone(),
            prototype: Declaration(self.function.prototype.clone()),
            args: args.to_vec(),
            timeout_ms: self.harness.timeout.as_millis() as u64,
            build: self.build(),
            libraries: self.loaded(),
        };
        let limitation = match &observation.outcome {
            Outcome::Ends(End::Timeout) => Some(format!(
                "It was stopped after {:?}; a longer run might return.",
                self.harness.timeout
            )),
            Outcome::Returns(Value::Pointer { string: None, .. }) if wants_text => {
                Some(Limitation::UnreadString.to_string())
            }
            _ => None,
        };
        let record = Call::record(self.subject, &parameters, &observation).limited_by(limitation);
        let record = self.ran(record, ran.circumstances, &ran.shims);
        Ok(Called {
            record,
            parameters,
            observation,
            blobs,
        })
    }
}

fn outcome_of(returns: CType, returned: &Returned, blobs: &mut Vec<Vec<u8>>) -> Outcome {
    let points = match (returns, returned.pointee) {
        (CType::Void, _) => return Outcome::Void,
        (CType::Pointer { .. }, Pointee::Argument { index, offset }) => {
            Points::Argument { index, offset }
        }
        (CType::Pointer { .. }, Pointee::Target(rva)) => Points::Rva(rva),
        (CType::Pointer { .. }, Pointee::Elsewhere) => Points::Elsewhere,
        _ => {
            return Outcome::Returns(Value::from_bits(
                returns,
                if returns.is_floating() {
                    returned.floating
                } else {
                    returned.integer
                },
            ));
        }
    };
    Outcome::Returns(Value::Pointer {
        points,
        string: returned.text.as_ref().map(|text| Content::of(text, blobs)),
    })
}
