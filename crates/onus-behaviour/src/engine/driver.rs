//! The runner for a claim whose C sets each input up: it builds the claim's libraries, and talks to `runtime.c`.

use std::mem::offset_of;
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use onus_binary::{Linkage, SymbolKind};
use onus_core::{Code, Error, Result, Rva, text};
use onus_ledger::Ledger;
use onus_runner::calls::{Circumstances, Loop, Looped, Memory};
use onus_runner::{End, Sandbox};

use super::borrow::{calls_target, is_system};
use super::build::{Builder, Built};
use super::executor::{Executor, GoOn, Listed, Progress};
use super::runner::{Runner, Trial};
use super::transcript::{self, Difference, Item, difference, result_bits, result_of};
use crate::claim::Plan;
use crate::claim::items::word_of;
use crate::claim::model::Model;
use crate::claim::scenario::Oracle;
use crate::claim::space::{Input, MOST_SLOTS, SLOT_WORDS};
use crate::limitation::Limitation;
use crate::probe::comparison::Borrowed;
use crate::prototype::tokens;
use crate::target::Target;
use crate::target::blocks::{Reach, blocks, blocks_through_thunks, called_from};
use crate::target::callee::Callee;
use crate::target::state::holds_state;
use crate::target::usage::Usage;
use crate::values::{Outcome, Value};

/// How many of the functions that the target leads to are watched, to steer the search.
const MOST_WATCHED_FUNCTIONS: usize = 64;
const MOST_STRINGS: usize = 256;

/// How the runtime ends a side that skipped its checks.
const LEFT_EARLY: End = End::Exit(123);
/// How the loader ends a process that calls an import which nothing defines.
const UNDEFINED_IMPORT: End = End::Exit(127);

const NOTES: usize = 1024;
const FEATURES: usize = 4 * 4096;
const BLOCKS: usize = 4096;
const STATES: usize = 8;
/// For a transcript, or for the input of a sweep. It costs nothing until it is written.
const SPARE_WORDS: usize = (64 << 20) / 8 + MOST_SLOTS;

/// `struct shared` of the runtime. It is never built: it gives the offsets.
#[repr(C)]
struct Shared {
    is_target: u64,
    phase: u64,
    prediction_entered_target: u64,
    cannot_trace: u64,
    options: u64,
    ulps: u64,
    image_start: u64,
    image_end: u64,
    other_function: u64,
    slot_count: u64,
    block_count: u64,
    state_count: u64,
    novel_count: u64,
    compared_count: u64,
    transcript_bytes: u64,
    input_words: u64,
    states: [[u64; 2]; STATES],
    novel: [u64; NOTES],
    compared: [[u64; 2]; NOTES],
    features: [u64; FEATURES],
    blocks: [u64; BLOCKS],
    reached: [u8; BLOCKS],
    slots: [[u64; SLOT_WORDS]; MOST_SLOTS],
    other_path: [u8; 4096],
}

const REST: usize = size_of::<Shared>() / 8;

macro_rules! at {
    ($field:ident) => {
        offset_of!(Shared, $field) / 8
    };
}

#[derive(Clone, Copy)]
enum Operation {
    Sweep,
    List,
    PredictionAlone,
    TargetAlone,
}

const STEER: u64 = 1;
const WATCH_ENTRY: u64 = 2;
const RESULT_IS_DESCRIBED: u64 = 4;
const CAPTURES_OUTPUT: u64 = 8;
const COMPARES_GLOBALS: u64 = 16;
const CALLING: u64 = 1;

pub struct Driver<'a> {
    callee: &'a Callee<'a>,
    plan: &'a Plan,
    labels: Vec<String>,
    pub borrowed: Vec<Borrowed>,
    pub limitations: Vec<Limitation>,
    /// Strings of the model and of the function, for the search.
    pub strings: Vec<Vec<u8>>,
    other: Option<&'a Target>,
    /// The function's own blocks. Those of its callees follow them in the shared memory, and only steer.
    own_blocks: Vec<Rva>,
    /// What each run starts with; the blocks reached and the comparisons seen carry over.
    shared: Mutex<Vec<u64>>,
    builder: Builder<'a>,
    built: Built,
    /// A plain claim is built for speed first, and with its comparisons traced only if it comes to a search.
    traced: OnceLock<Built>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Prediction,
    Target,
}

/// How one side ended.
enum Ran {
    Returned(Vec<Item>),
    Ended { end: End, in_call: bool },
}

impl<'a> Driver<'a> {
    /// `other` is the build that the scenario names, if it names one.
    pub fn new(
        ledger: &Ledger,
        sandbox: Sandbox,
        usage: &Usage,
        callee: &'a Callee<'a>,
        plan: &'a Plan,
        other: Option<&'a Target>,
    ) -> Result<Self> {
        let builder = Builder::new(ledger, sandbox, callee, plan, other)?;
        let built = builder.build(!plan.is_plain)?;
        let mut rig = Self {
            callee,
            plan,
            labels: builder.labels.clone(),
            borrowed: built.lent_to_model.clone(),
            limitations: Vec::new(),
            strings: builder.strings(),
            other,
            own_blocks: Vec::new(),
            shared: vec![0; REST].into(),
            builder,
            built,
            traced: OnceLock::new(),
        };
        rig.describe_claim(usage)?;
        rig.keep_globals(usage);
        rig.watch_blocks();
        Ok(rig)
    }

    fn shared(&self) -> MutexGuard<'_, Vec<u64>> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, at: usize, words: &[u64]) {
        self.shared()[at..at + words.len()].copy_from_slice(words);
    }

    fn describe_claim(&mut self, usage: &Usage) -> Result<()> {
        let (binary, rva) = self.callee.running;
        let scenario = &self.plan.scenario;
        if !scenario.headers.is_empty() {
            self.limitations.push(Limitation::SystemHeaders);
        }
        let names_it = is_system(binary)
            && tokens(&scenario.setup)
                .iter()
                .any(|word| self.builder.is_own_name(word));
        if names_it || self.built.lent_to_driver.iter().any(|lent| lent.rva == rva) {
            self.limitations.push(Limitation::SetupCallsTarget);
        }
        let mut options = if is_system(binary) { 0 } else { WATCH_ENTRY };
        if tokens(&format!(
            "{} {}",
            scenario.ensure.join(" "),
            text::join(&scenario.observe, " ")
        ))
        .contains(&"result")
        {
            options |= RESULT_IS_DESCRIBED;
        }
        // Collecting output costs a system call for each run.
        if usage.prints || self.builder.model_prints() {
            options |= CAPTURES_OUTPUT;
        }
        self.set(at!(options), &[options]);
        if let (Oracle::Build { rva, .. }, Some(other)) = (&scenario.oracle, self.other) {
            let path = other
                .loadable_beside(*rva)
                .map_err(|error| error.at("same_as"))?;
            self.set(
                at!(other_path),
                &path
                    .as_os_str()
                    .as_encoded_bytes()
                    .chunks(8)
                    .take(511)
                    .map(word_of)
                    .collect::<Vec<_>>(),
            );
            self.set(at!(other_function), &[other.binary.image_base + rva.0]);
        }
        let image_size = binary
            .sections
            .iter()
            .map(|section| section.rva.0 + section.size)
            .max()
            .unwrap_or(0);
        self.set(at!(ulps), &[scenario.ulps.into()]);
        self.set(at!(image_start), &[binary.image_base]);
        self.set(at!(image_end), &[binary.image_base + image_size]);
        self.set(at!(slot_count), &[self.plan.space.slots.len() as u64]);
        self.set(at!(slots), &self.plan.space.describe());
        Ok(())
    }

    /// Where both sides can reach the target's globals, each run gets them as they were after loading.
    fn keep_globals(&mut self, usage: &Usage) {
        let binary = self.callee.running.0;
        let shares_state = self
            .borrowed
            .iter()
            .any(|lent| lent.is_state || binary.is_code(lent.rva))
            || self.built.lent_to_driver.iter().any(|lent| lent.is_state);
        let shares_state = shares_state || self.plan.scenario.is_decompiled();
        if !shares_state || self.other.is_some() || self.plan.is_plain {
            let predicts_effects = !matches!(
                self.plan.scenario.oracle,
                Oracle::Stated(_) | Oracle::Model(Model::Expression(_))
            );
            if usage.writes_globals && predicts_effects {
                self.limitations.push(Limitation::GlobalsNotCompared);
            }
            return;
        }
        if is_system(binary) || matches!(binary.linkage(), Some(Linkage::Static { .. })) {
            self.limitations.push(Limitation::GlobalsNotReset);
            return;
        }
        let sections = binary
            .sections
            .iter()
            .filter(|section| holds_state(section))
            .take(STATES);
        let states: Vec<_> = sections
            .flat_map(|section| [binary.image_base + section.rva.0, section.size])
            .collect();
        self.set(at!(state_count), &[states.len() as u64 / 2]);
        self.set(at!(states), &states);
        self.limitations.push(Limitation::GlobalsAsLoaded);
        // A model that only calls into the target may have variables of its own in place of the target's.
        if self.plan.scenario.is_decompiled() || self.borrowed.iter().any(|lent| lent.is_state) {
            self.shared()[at!(options)] |= COMPARES_GLOBALS;
        } else if usage.writes_globals && matches!(self.plan.scenario.oracle, Oracle::Model(_)) {
            self.limitations.push(Limitation::GlobalsNotCompared);
        }
    }

    fn watch_blocks(&mut self) {
        let (binary, rva) = self.callee.running;
        if binary
            .symbols_at(rva)
            .iter()
            .any(|symbol| symbol.kind == SymbolKind::Indirect)
        {
            return;
        }
        // The runtime itself calls the C library, so there only the function's own blocks are watched.
        let functions = called_from(
            binary,
            &[rva],
            if is_system(binary) {
                1
            } else {
                MOST_WATCHED_FUNCTIONS
            },
        );
        let own = functions
            .first()
            .map(|own| blocks_through_thunks(binary, *own));
        self.own_blocks = own.filter(|own| own.len() <= BLOCKS).unwrap_or_default();
        let mut watched = self.own_blocks.clone();
        let callees = functions
            .iter()
            .skip(1)
            .filter(|function| binary.function_containing(**function).is_some());
        for block in callees.flat_map(|function| blocks(binary, *function)) {
            if watched.len() < BLOCKS && !watched.contains(&block) {
                watched.push(block);
            }
        }
        self.set(at!(block_count), &[watched.len() as u64]);
        self.set(
            at!(blocks),
            &watched
                .iter()
                .map(|block| binary.image_base + block.0)
                .collect::<Vec<_>>(),
        );

        let code = functions
            .iter()
            .flat_map(|&function| binary.instructions(function, binary.extent_from(function)));
        let texts = code.filter_map(|instruction| {
            binary
                .bytes_at(instruction.reference?)
                .split(|byte| *byte == 0)
                .next()
        });
        let strings = texts.filter(|text| (2..=64).contains(&text.len()) && text.is_ascii());
        self.strings
            .extend(strings.take(MOST_STRINGS).map(<[u8]>::to_vec));
    }

    fn library(&self, options: u64) -> &Path {
        match self.traced.get() {
            Some(traced) if options & STEER != 0 => &traced.library,
            _ => &self.built.library,
        }
    }

    fn run(
        &self,
        operation: Operation,
        range: Range<u64>,
        inputs: &[u64],
        options: u64,
        go_on: GoOn<'_>,
    ) -> Result<(Looped, Memory)> {
        let mut data = [&self.shared()[..], inputs].concat();
        data[at!(options)] |= options;
        data[at!(input_words)] = inputs.len() as u64;
        if matches!(operation, Operation::TargetAlone) {
            // What counts against the target is seen with its code as it is.
            data[at!(block_count)] = 0;
        }
        let request = Loop {
            library: self.library(options),
            operation: operation as u64,
            start: range.start,
            end: range.end,
            data: &data,
        };
        let (looped, memory) = self.callee.harness.run_loop(request, SPARE_WORDS, go_on)?;
        if let Some(other) = self.other {
            other.check_unchanged()?;
        }
        if memory.word(at!(prediction_entered_target)) != 0 {
            return Err(calls_target("something that leads to it"));
        }
        let features = if options & STEER != 0 {
            at!(features)..at!(blocks)
        } else {
            0..0
        };
        let mut shared = self.shared();
        for at in features
            .chain(at!(reached)..at!(slots))
            .chain([at!(cannot_trace)])
        {
            shared[at] |= memory.word(at);
        }
        Ok((looped, memory))
    }

    /// One side on one input, in a fresh process.
    fn alone(&self, side: Side, input: &Input) -> Result<(Ran, Circumstances)> {
        let mut words = Vec::new();
        self.plan.space.encode(input, &mut words);
        let operation = if side == Side::Target {
            Operation::TargetAlone
        } else {
            Operation::PredictionAlone
        };
        let (looped, memory) = self.run(operation, 0..1, &words, 0, &mut |_| true)?;
        onus_runner::check_interrupt()?;
        let circumstances = looped.circumstances.ok_or_else(|| {
            Error::not_evaluable(Code::CannotLoad, "the run was stopped before it began")
        })?;
        if let Err(end) = looped.outcome {
            return Ok((
                Ran::Ended {
                    end,
                    in_call: memory.word(at!(phase)) == CALLING,
                },
                circumstances,
            ));
        }
        let length = (memory.word(at!(transcript_bytes)) as usize / 8).min(SPARE_WORDS);
        let bytes: Vec<_> = (0..length)
            .flat_map(|at| memory.word(REST + words.len() + at).to_le_bytes())
            .collect();
        Ok((Ran::Returned(transcript::read(&bytes)), circumstances))
    }
}

fn progress(looped: Looped, end: u64) -> Progress {
    let (next, suspect) = match looped.outcome {
        Ok(returned) if returned == end => (end, false),
        outcome => (looped.current.min(end - 1), outcome != Err(End::Stopped)),
    };
    Progress {
        next,
        suspect,
        circumstances: looped.circumstances,
    }
}

impl Executor for Driver<'_> {
    fn sweep(&self, range: Range<u64>, go_on: GoOn<'_>) -> Result<Progress> {
        let end = range.end;
        Ok(progress(
            self.run(Operation::Sweep, range, &[], 0, go_on)?.0,
            end,
        ))
    }

    fn list(&self, words: &[u64], count: u64, steers: bool, go_on: GoOn<'_>) -> Result<Listed> {
        let (looped, memory) = self.run(
            Operation::List,
            0..count,
            words,
            if steers { STEER } else { 0 },
            go_on,
        )?;
        let noted = |count: usize| 0..(memory.word(count) as usize).min(NOTES);
        let was_in_target = memory.word(at!(is_target)) == 1 && memory.word(at!(phase)) == CALLING;
        Ok(Listed {
            progress: progress(looped, count),
            uncompared: 0,
            traces: Vec::new(),
            blames_target: looped.outcome.is_ok() || was_in_target,
            novel: noted(at!(novel_count))
                .map(|at| (memory.word(at!(novel) + at) as usize).min(words.len()))
                .collect(),
            compared: noted(at!(compared_count))
                .map(|at| [0, 1].map(|side| memory.word(at!(compared) + 2 * at + side)))
                .collect(),
        })
    }
}

impl Runner for Driver<'_> {
    fn prepare_to_steer(&self) -> Result<()> {
        if self.plan.is_plain && self.traced.get().is_none() {
            let traced = self.builder.build(true)?;
            self.traced.get_or_init(|| traced);
        }
        Ok(())
    }

    fn reach(&self) -> Option<Reach> {
        let shared = self.shared();
        if self.own_blocks.is_empty() || shared[at!(cannot_trace)] != 0 {
            return None;
        }
        let reached = shared[at!(reached)..]
            .iter()
            .flat_map(|word| word.to_le_bytes());
        let unreached = self
            .own_blocks
            .iter()
            .zip(reached)
            .filter(|(_, is_reached)| *is_reached == 0);
        Some(Reach::new(
            self.own_blocks.len(),
            unreached.map(|(block, _)| *block).collect(),
        ))
    }

    fn evaluate(&self, input: &Input) -> Result<(Outcome, Circumstances)> {
        let (ran, circumstances) = self.alone(Side::Prediction, input)?;
        let outcome = match ran {
            Ran::Returned(items) => Outcome::Returns(Value::from_bits(
                self.callee.function.prototype.returns,
                result_bits(&items),
            )),
            Ran::Ended { end, .. } => Outcome::Ends(end),
        };
        Ok((outcome, circumstances))
    }

    fn try_once(&self, input: &Input) -> Result<(Trial, Circumstances)> {
        let (predicted, circumstances) = self.alone(Side::Prediction, input)?;
        let expected = match predicted {
            Ran::Returned(items) => items,
            Ran::Ended { end, in_call } => {
                let why = match (end, in_call) {
                    (_, true) => format!("the prediction itself ended with {end}"),
                    (LEFT_EARLY, _) => "the claim's C left before its checks; to skip inputs, narrow `over` in place of `return`".to_owned(),
                    _ => format!("the C around the prediction ended with {end}"),
                };
                return Ok((Trial::Uncomparable(why), circumstances));
            }
        };
        let labels = &self.labels;
        let trial = match self.alone(Side::Target, input)?.0 {
            Ran::Ended {
                end: UNDEFINED_IMPORT,
                ..
            } if circumstances.lazily_bound => {
                Trial::Uncomparable("it needed an import that nothing defines".to_owned())
            }
            Ran::Ended {
                end,
                in_call: false,
            } => Trial::Uncomparable(format!("the C around the call ended with {end}")),
            Ran::Ended { end, .. } => Trial::Differ {
                expected: result_of(&expected, labels),
                observed: end.to_string(),
                was_cut_short: end.was_cut_short(),
            },
            Ran::Returned(observed) => {
                match difference(&expected, &observed, self.plan.scenario.ulps, labels) {
                    Some(Difference::Is { expected, observed }) => Trial::Differ {
                        expected,
                        observed,
                        was_cut_short: false,
                    },
                    Some(Difference::Uncomparable(what)) => Trial::Uncomparable(format!(
                        "{what} is a pointer to memory that is not known; say in `observe` or `ensure` what matters of it"
                    )),
                    None => Trial::Agree,
                }
            }
        };
        Ok((trial, circumstances))
    }
}
