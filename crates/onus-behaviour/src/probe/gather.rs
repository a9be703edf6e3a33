//! Reads back all the runs that bear on a claim.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use onus_binary::ctype::CType;
use onus_core::entry::{Arrival, Held};
use onus_core::evidence::Subject;
use onus_core::probe::{Content, OtherBuild};
use onus_core::{Code, Digest, Result, json};
use onus_flow::{Observed, Probe};
use onus_ledger::Ledger;
use onus_runner::{AlsoRead, End, Sandbox};

use super::call::Call;
use super::comparison::{Borrowed, Comparison, Finding};
use crate::claim::space::Input;
use crate::claim::{Claim, Expectation, OUTPUT};
use crate::prototype::same_call;
use crate::target::Target;
use crate::target::libraries::{Libraries, Loaded};
use crate::values::{Outcome, Value};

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

#[derive(Debug, Clone)]
pub struct Found {
    pub held: Held,
    pub finding: Finding,
    pub borrowed: Vec<Borrowed>,
    /// The input on which the sides differed.
    pub input: Option<Input>,
}

/// What counts for one claim in one build.
#[derive(Debug, Clone, Default)]
pub struct Observations {
    pub runs: Vec<Run>,
    pub findings: Vec<Found>,
}

impl Observations {
    /// A timeout says nothing once the same call was given longer.
    fn drop_outwaited(&mut self) {
        let mut longest = BTreeMap::<_, u64>::new();
        for run in &self.runs {
            let known = longest.entry(json::canonical(&run.args)).or_default();
            *known = run.timeout_ms.max(*known);
        }
        self.runs
            .retain(|run| !run.timed_out_before(longest[&json::canonical(&run.args)]));
    }

    pub fn has_evaluated(&self, args: &[Value]) -> bool {
        self.findings.iter().any(|found| matches!(&found.finding, Finding::EvaluateModel { args: known, .. } if known == args))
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
    fn of_build(&mut self, build: Option<&OtherBuild>) -> &mut Observations {
        self.by_build
            .entry(build.map(|build| build.sha256))
            .or_default()
    }
}

/// The runs of one target. They are read once for all of its claims, so that judging takes time in step with their number.
pub struct Runs {
    /// By the digest of the function's place.
    calls: HashMap<Digest, Vec<Observed<Call>>>,
    /// By the digest of the prediction.
    comparisons: HashMap<Digest, Vec<Observed<Comparison>>>,
    libraries: Libraries,
    /// The newest run that `--allow-read` let read more: its index, and what it could read.
    widened: Option<(u64, AlsoRead)>,
}

/// Anyone may type in a record of any shape, and it settles nothing. One that onus witnessed must be readable.
fn readable<P: Probe>(ledger: &Ledger, target: Digest) -> Result<Vec<Observed<P>>> {
    let mut records = Vec::new();
    for held in P::held(ledger, Some(target))? {
        let (id, arrival) = (held.evidence_id, held.arrival);
        match Observed::of(held) {
            Ok(observed) => records.push(observed),
            Err(error) if arrival == Arrival::Witnessed => return Err(error.at(id.short())),
            Err(_) => {}
        }
    }
    Ok(records)
}

impl Runs {
    /// Without `libraries`, they are taken to be those of the newest runs.
    fn read(ledger: &Ledger, target: Digest, libraries: Option<Libraries>) -> Result<Self> {
        let calls = readable::<Call>(ledger, target)?;
        let comparisons = readable::<Comparison>(ledger, target)?;
        let of_calls = calls
            .iter()
            .map(|run| (&run.held, &run.parameters.build, &run.parameters.libraries));
        let of_comparisons = comparisons
            .iter()
            .map(|run| (&run.held, &run.parameters.build, &run.parameters.libraries));
        let mut counting: Vec<_> = of_calls
            .chain(of_comparisons)
            .filter(|(held, ..)| held.counts())
            .collect();
        counting.sort_by_key(|(held, ..)| held.index);
        let widened = counting
            .iter()
            .rev()
            .find_map(|(held, ..)| Some((held.index, AlsoRead::among(&held.limitations)?)));
        let in_target = counting.iter().filter(|(_, build, _)| build.is_none());
        let libraries = libraries.unwrap_or_else(|| {
            Libraries::as_last_seen(in_target.map(|(.., loaded)| (*loaded).clone()))
        });
        let mut runs = Self {
            calls: HashMap::new(),
            comparisons: HashMap::new(),
            libraries,
            widened,
        };
        for call in calls {
            runs.calls
                .entry(json::digest(&call.parameters.place))
                .or_default()
                .push(call);
        }
        for comparison in comparisons {
            runs.comparisons
                .entry(comparison.parameters.prediction)
                .or_default()
                .push(comparison);
        }
        Ok(runs)
    }

    pub fn of(ledger: &Ledger, target: &Target) -> Result<Self> {
        Self::read(
            ledger,
            target.subject().sha256(),
            Some(target.libraries()?.clone()),
        )
    }

    /// The target may no longer be at its path.
    pub fn of_subject(ledger: &Ledger, subject: &Subject) -> Result<Self> {
        match Target::open(subject.local_path.as_ref(), subject.architecture) {
            Ok(target) if target.subject().sha256() == subject.sha256() => {
                Self::of(ledger, &target)
            }
            _ => Self::read(ledger, subject.sha256(), None),
        }
    }

    /// For a command that is about to run more in this sandbox.
    pub fn before_runs_in(mut self, sandbox: Sandbox) -> Self {
        if let Some(also_read) = AlsoRead::of(sandbox.also_readable) {
            self.widened = Some((u64::MAX, also_read));
        }
        self
    }

    /// Notes in `gathered` why a witnessed run no longer counts, if it does not.
    fn is_outdated(
        &self,
        run: &Held,
        build: Option<&OtherBuild>,
        loaded: &Loaded,
        gathered: &mut Gathered,
    ) -> bool {
        // A function that was kept from its files may have answered with an error, which says nothing once it can read them.
        if let Some((index, also_read)) = &self.widened
            && run.index < *index
            && AlsoRead::among(&run.limitations).as_ref() != Some(also_read)
        {
            gathered.could_read_less = true;
            return true;
        }
        // A stand-in is no target, and loads none of the target's libraries.
        if build.is_none()
            && let Some(changed) = self.libraries.changed_since(loaded)
        {
            gathered.changed_libraries.insert(changed.to_owned());
            return true;
        }
        false
    }

    pub fn gather(&self, ledger: &Ledger, claim: &Claim) -> Result<Gathered> {
        let mut gathered = Gathered::default();
        self.gather_calls(ledger, claim, &mut gathered)?;
        self.gather_comparisons(ledger, claim, &mut gathered)?;
        if let Expectation::Cases { cases } = &claim.prediction.expects {
            for case in cases {
                gathered
                    .expected_bytes
                    .push(read_buffers(ledger, &case.buffers)?.unwrap_or_default());
            }
        }
        Ok(gathered)
    }

    fn gather_calls(&self, ledger: &Ledger, claim: &Claim, gathered: &mut Gathered) -> Result<()> {
        let prototype = &claim.prediction.prototype.0;
        let reads_text = |ty| matches!(ty, CType::Pointer { text: true, .. });
        let calls = self.calls.get(&json::digest(&claim.prediction.place));
        for Observed {
            held,
            parameters,
            observation,
            ..
        } in calls.into_iter().flatten()
        {
            let used = &parameters.prototype.0;
            if !same_call(used, prototype)
                || reads_text(used.returns) != reads_text(prototype.returns)
            {
                continue;
            }
            if !held.counts() {
                gathered.not_witnessed += 1;
                continue;
            }
            if self.is_outdated(
                held,
                parameters.build.as_ref(),
                &parameters.libraries,
                gathered,
            ) {
                continue;
            }
            let mut contents = observation.buffers.clone();
            if claim.states_output() {
                contents.insert(OUTPUT, observation.stdout.clone());
            }
            for (value, position) in parameters.args.iter().zip(1..) {
                if let Value::Buffer(unchanged) = value {
                    contents
                        .entry(position)
                        .or_insert_with(|| unchanged.clone());
                }
            }
            let passed = parameters.args.iter().filter_map(|value| {
                if let Value::Buffer(content) = value {
                    Some(content)
                } else {
                    None
                }
            });
            if !are_kept(ledger, passed)? {
                continue;
            }
            if let Some(buffers) = read_buffers(ledger, &contents)? {
                let (args, outcome) = (parameters.args.clone(), observation.outcome.clone());
                let run = Run {
                    held: held.clone(),
                    args,
                    outcome,
                    buffers,
                    timeout_ms: parameters.timeout_ms,
                };
                gathered.of_build(parameters.build.as_ref()).runs.push(run);
            }
        }
        gathered
            .by_build
            .values_mut()
            .for_each(Observations::drop_outwaited);
        Ok(())
    }

    fn gather_comparisons(
        &self,
        ledger: &Ledger,
        claim: &Claim,
        gathered: &mut Gathered,
    ) -> Result<()> {
        let Some(plan) = &claim.plan else {
            return Ok(());
        };
        for Observed {
            held,
            parameters,
            observation,
            ..
        } in self.comparisons.get(&claim.digest).into_iter().flatten()
        {
            if held.counts() {
                if self.is_outdated(
                    held,
                    parameters.build.as_ref(),
                    &parameters.libraries,
                    gathered,
                ) {
                    continue;
                }
            } else if !(observation.is_warning() && held.arrival == Arrival::Imported) {
                gathered.not_witnessed += usize::from(!matches!(observation, Finding::Blocks(_)));
                continue;
            }
            let input = match observation {
                Finding::Differ { input, .. } => {
                    read_kept(ledger, input)?.and_then(|bytes| plan.space.read_bytes(&bytes))
                }
                _ => None,
            };
            let found = Found {
                held: held.clone(),
                finding: observation.clone(),
                borrowed: parameters.borrowed.clone(),
                input,
            };
            gathered
                .of_build(parameters.build.as_ref())
                .findings
                .push(found);
        }
        Ok(())
    }
}

/// `None` where a blob was redacted: what was erased supports nothing.
fn read_kept(ledger: &Ledger, content: &Content) -> Result<Option<Vec<u8>>> {
    match ledger.content(content) {
        Err(error) if error.code == Code::MissingBlob => Ok(None),
        read => read.map(Some),
    }
}

fn are_kept<'a>(ledger: &Ledger, contents: impl Iterator<Item = &'a Content>) -> Result<bool> {
    for content in contents {
        if read_kept(ledger, content)?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

fn read_buffers(
    ledger: &Ledger,
    contents: &BTreeMap<usize, Content>,
) -> Result<Option<BTreeMap<usize, Vec<u8>>>> {
    let mut buffers = BTreeMap::new();
    for (position, content) in contents {
        let Some(bytes) = read_kept(ledger, content)? else {
            return Ok(None);
        };
        buffers.insert(*position, bytes);
    }
    Ok(Some(buffers))
}
