//! The records of holding a model against its target, and reading back all the runs that bear on a claim.

use std::collections::{BTreeMap, BTreeSet};

use onus_core::entry::{Arrival, Held};
use onus_core::evidence::{Evidence, Subject};
use onus_core::json::{self, Decimal};
use onus_core::probe::{Content, OtherBuild, Probe};
use onus_core::{Code, Digest, Result};
use onus_ledger::Ledger;
use onus_runner::End;
use onus_runner::calls::Circumstances;
use onus_runner::{ALSO_READ, Sandbox, also_read};
use serde::{Deserialize, Serialize};

use crate::call::{self, CALL, LOADED_LIBRARIES};
use crate::intervals::Intervals;
use crate::libraries::{Libraries, Loaded};
use crate::model::borrow::Borrowed;
use crate::prediction::{Claim, Expectation};
use crate::prototype::{Declaration, same_call};
use crate::scenario::blocks::Reach;
use crate::target::{Callee, Place, Target};
use crate::values::{Outcome, Value};

pub const PROBE: Probe = Probe {
    id: "onus.sweep",
    name: "onus sweep",
    contracts: &[("order", 1), ("driver", 1), ("search", 1)],
    executes: true,
    limitations: &[LOADED_LIBRARIES],
};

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

/// No replay can confirm these, so an imported one still keeps a claim from passing.
pub const WARNINGS: [&str; 2] = ["unrepeated_disagreement", "obstacle"];
pub const BLOCKS: &str = "blocks";
const OPERATIONS: [&str; 7] = ["sweep", "search", "evaluate_model", "differ", WARNINGS[0], WARNINGS[1], BLOCKS];

impl Finding {
    pub fn record(
        &self,
        claim: &Claim,
        callee: &Callee<'_>,
        borrowed: &[Borrowed],
        circumstances: Circumstances,
    ) -> Evidence {
        let model_sha256 = match &claim.prediction.expects {
            Expectation::Model { model, .. } => json::digest(model),
            other => json::digest(other),
        };
        let binding = Binding {
            prediction: claim.digest,
            place: claim.prediction.place.clone(),
            prototype: claim.prediction.prototype.clone(),
            model_sha256,
            borrowed: borrowed.to_vec(),
            timeout_ms: callee.harness.timeout.as_millis() as u64,
            build: callee.build(),
            libraries: callee.loaded(),
        };
        let mut result = json::to_object(self);
        let operation = result.remove("operation").unwrap_or_default();
        let mut record = PROBE.record(Some(callee.subject), operation.as_str().unwrap_or_default(), &binding, &result);
        record.evidence_links.push(claim.record.evidence_id);
        let limitation = match self {
            Self::Sweep { .. } if claim.scenario().is_some() => {
                Some("Only the result and the stated effects were compared, with many calls to one process.")
            }
            Self::Sweep { .. } => Some("Only the result was compared, with many calls to one process."),
            Self::Search { .. } => Some("A search can show a disagreement, and never that there is none."),
            _ => None,
        };
        let lent = (!borrowed.is_empty()).then(|| {
            onus_core::text::clip(
                &format!("The model borrowed from the target: {}.", onus_core::text::join(borrowed, ", ")),
                900,
            )
        });
        callee.ran(record.limited_by(lent).limited_by(limitation), circumstances)
    }

    pub fn of_record(record: &Evidence) -> Result<Self> {
        let mut fields: json::Object = record.result_as()?;
        fields.insert("operation".to_owned(), record.operation.clone().into());
        json::from_value(&fields.into())
    }
}

/// One observed call, with the bytes of its buffers as they were afterwards.
#[derive(Debug, Clone)]
pub struct Run {
    pub held: Held,
    pub args: Vec<Value>,
    pub outcome: Outcome,
    pub buffers: BTreeMap<usize, Vec<u8>>,
    pub timeout_ms: u64,
}

impl Run {
    pub fn timed_out_before(&self, timeout_ms: u64) -> bool {
        self.outcome == Outcome::Ends(End::Timeout) && self.timeout_ms < timeout_ms
    }
}

/// What counts for one claim in one build.
#[derive(Debug, Clone, Default)]
pub struct Observations {
    pub runs: Vec<Run>,
    pub findings: Vec<(Held, Finding)>,
}

impl Observations {
    /// A timeout says nothing once the same call was given longer.
    fn drop_outwaited(&mut self) {
        let mut longest = BTreeMap::<_, u64>::new();
        for run in &self.runs {
            let known = longest.entry(json::canonical(&run.args)).or_default();
            *known = run.timeout_ms.max(*known);
        }
        self.runs.retain(|run| !run.timed_out_before(longest[&json::canonical(&run.args)]));
    }

    pub fn has_evaluated(&self, args: &[Value]) -> bool {
        let is_it = |finding: &Finding| matches!(finding, Finding::EvaluateModel { args: known, .. } if known == args);
        self.findings.iter().any(|(_, finding)| is_it(finding))
    }
}

#[derive(Debug, Default)]
pub struct Gathered {
    /// `None` is the target itself.
    pub by_build: BTreeMap<Option<Digest>, Observations>,
    /// Records of this function that were typed in or imported, and so settle nothing.
    pub not_witnessed: usize,
    /// The libraries that have changed since some runs, which therefore no longer count.
    pub changed_libraries: BTreeSet<String>,
    /// Some runs are from before `--allow-read` let the function read more, and no longer count.
    pub could_read_less: bool,
    /// The buffers that the claim's cases expect.
    pub expected_bytes: Vec<BTreeMap<usize, Vec<u8>>>,
}

impl Gathered {
    /// A stand-in is no target, and loads none of the target's libraries.
    fn is_outdated(&mut self, libraries: &Libraries, build: Option<&OtherBuild>, run: &Loaded) -> bool {
        let changed = if build.is_none() { libraries.changed_since(run) } else { None };
        self.changed_libraries.extend(changed.map(str::to_owned));
        changed.is_some()
    }
}

/// The call records of one target, and the libraries that it loads: read once for all of its claims.
pub struct Calls {
    records: Vec<(Held, call::Parameters)>,
    libraries: Libraries,
    /// The newest run that `--allow-read` let read more: its index, and the limitation that says what.
    widened: Option<(u64, String)>,
}

impl Calls {
    fn read(ledger: &Ledger, target: Digest, libraries: Libraries) -> Result<Self> {
        let mut records = Vec::new();
        for held in ledger.records_by(&call::PROBE, CALL, Some(target))? {
            match held.parameters_as() {
                Ok(parameters) => records.push((held, parameters)),
                Err(error) if held.arrival == Arrival::Witnessed => return Err(error.at(held.evidence_id.short())),
                // Anyone may type in a record of any shape.
                Err(_) => {}
            }
        }
        let widening = |held: &Held| {
            let limitation = held.limitations.iter().find(|limitation| limitation.starts_with(ALSO_READ))?;
            held.counts().then(|| (held.index, limitation.clone()))
        };
        let mut widened = records.iter().filter_map(|(held, _)| widening(held)).max();
        for operation in OPERATIONS {
            widened =
                widened.max(ledger.records_by(&PROBE, operation, Some(target))?.iter().filter_map(widening).max());
        }
        Ok(Self { records, libraries, widened })
    }

    /// For a command that is about to run more in this sandbox.
    pub fn before_runs_in(mut self, sandbox: Sandbox) -> Self {
        self.widened = also_read(sandbox.also_readable).map(|limitation| (u64::MAX, limitation)).or(self.widened);
        self
    }

    /// A function that was kept from its files may have answered with an error, which says nothing once it can read them.
    fn could_read_less(&self, run: &Held) -> bool {
        self.widened
            .as_ref()
            .is_some_and(|(index, limitation)| run.index < *index && !run.limitations.contains(limitation))
    }

    pub fn of(ledger: &Ledger, target: &Target) -> Result<Self> {
        Self::read(ledger, target.subject().sha256(), target.libraries()?.clone())
    }

    /// Where the target is no longer at its path, its libraries are taken to be those of its newest runs.
    pub fn of_subject(ledger: &Ledger, subject: &Subject) -> Result<Self> {
        if let Ok(target) = Target::open(subject.local_path.as_ref(), subject.architecture)
            && target.subject().sha256() == subject.sha256()
        {
            return Self::of(ledger, &target);
        }
        let mut runs = BTreeMap::new();
        for (probe, operation) in
            OPERATIONS.map(|operation| (&PROBE, operation)).into_iter().chain([(&call::PROBE, CALL)])
        {
            for held in ledger.records_by(probe, operation, Some(subject.sha256()))? {
                if let Some(loaded) = held.parameters.get("libraries")
                    && held.counts()
                    && !held.parameters.contains_key("build")
                {
                    runs.insert(held.index, json::from_value(loaded)?);
                }
            }
        }
        Self::read(ledger, subject.sha256(), Libraries::as_last_seen(runs.into_values()))
    }
}

/// `None` where a blob was redacted: what was erased supports nothing.
fn read_all<'a>(
    ledger: &Ledger,
    contents: impl Iterator<Item = (usize, &'a Content)>,
) -> Result<Option<BTreeMap<usize, Vec<u8>>>> {
    match contents.map(|(position, content)| Ok((position, ledger.content(content)?))).collect::<Result<_>>() {
        Err(error) if error.code == Code::MissingBlob => Ok(None),
        read => read.map(Some),
    }
}

pub fn gather(ledger: &Ledger, calls: &Calls, claim: &Claim) -> Result<Gathered> {
    let mut gathered = Gathered::default();
    let prototype = &claim.prediction.prototype.0;
    let reads_text = |ty| matches!(ty, onus_binary::ctype::CType::Pointer { text: true, .. });
    for (held, parameters) in calls.records.iter().filter(|(_, parameters)| parameters.place == claim.prediction.place)
    {
        let used = &parameters.prototype.0;
        if !same_call(used, prototype) || reads_text(used.returns) != reads_text(prototype.returns) {
            continue;
        }
        let Some(observation) = held.result_as::<call::Observation>().ok().filter(|_| held.counts()) else {
            gathered.not_witnessed += 1;
            continue;
        };
        gathered.could_read_less |= calls.could_read_less(held);
        if calls.could_read_less(held)
            || gathered.is_outdated(&calls.libraries, parameters.build.as_ref(), &parameters.libraries)
        {
            continue;
        }
        let passed = parameters.args.iter().zip(1..).filter_map(|(value, position)| {
            if let Value::Buffer(content) = value { Some((position, content)) } else { None }
        });
        let changed = observation.buffers.iter().map(|(&position, content)| (position, content));
        if let Some(buffers) = read_all(ledger, passed.chain(changed))? {
            let run = Run {
                held: held.clone(),
                args: parameters.args.clone(),
                outcome: observation.outcome,
                buffers,
                timeout_ms: parameters.timeout_ms,
            };
            gathered.by_build.entry(parameters.build.as_ref().map(|build| build.sha256)).or_default().runs.push(run);
        }
    }
    gathered.by_build.values_mut().for_each(Observations::drop_outwaited);
    if let Expectation::Cases { cases } = &claim.prediction.expects {
        for case in cases {
            gathered.expected_bytes.push(
                read_all(ledger, case.buffers.iter().map(|(&position, content)| (position, content)))?
                    .unwrap_or_default(),
            );
        }
        return Ok(gathered);
    }
    let digest = claim.digest.to_string();
    for operation in OPERATIONS {
        for held in ledger.records_by(&PROBE, operation, Some(claim.subject.sha256()))? {
            if held.parameters.get("prediction").is_none_or(|named| *named != *digest) {
                continue;
            }
            let warns = WARNINGS.contains(&operation) && held.arrival == Arrival::Imported;
            match (held.parameters_as::<Binding>(), Finding::of_record(&held)) {
                _ if held.counts() && calls.could_read_less(&held) => gathered.could_read_less = true,
                (Ok(binding), _)
                    if held.counts()
                        && gathered.is_outdated(&calls.libraries, binding.build.as_ref(), &binding.libraries) => {}
                (Ok(binding), Ok(finding)) if held.counts() || warns => gathered
                    .by_build
                    .entry(binding.build.map(|build| build.sha256))
                    .or_default()
                    .findings
                    .push((held, finding)),
                _ => gathered.not_witnessed += usize::from(operation != BLOCKS),
            }
        }
    }
    Ok(gathered)
}
