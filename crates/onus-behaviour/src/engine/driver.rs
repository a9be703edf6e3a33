//! The runner for a claim whose C sets each input up: it builds the claim's libraries, and talks to `runtime.c`.

mod shared;

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use onus_binary::{Linkage, SymbolKind};
use onus_core::{Code, Error, Result, Rva, text};
use onus_ledger::Ledger;
use onus_runner::calls::{Circumstances, Loop, Looped, Memory};
use onus_runner::{End, Sandbox};

use self::shared::{
    BLOCKS, BORROWED, CALLING, CAPTURES_OUTPUT, COMPARES_GLOBALS, FOLLOWS_RECORDING, NOTES,
    Operation, RECORDS, REST, RESULT_IS_DESCRIBED, SPARE_WORDS, STATES, STEER, WATCH_ENTRY,
    WIDENS_NUMBERS, at,
};
use super::borrow::{calls_target, is_system};
use super::build::{Builder, Built};
use super::executor::{Executor, GoOn, Listed, Progress};
use super::runner::{Runner, Trial};
use super::transcript::{self, Difference, Item, difference, result_bits, result_of};
use crate::claim::Plan;
use crate::claim::items::word_of;
use crate::claim::model::Model;
use crate::claim::scenario::Oracle;
use crate::claim::space::Input;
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

pub struct Driver<'a> {
    callee: &'a Callee<'a>,
    plan: &'a Plan,
    labels: Vec<String>,
    pub borrowed: Vec<Borrowed>,
    pub limitations: Vec<Limitation>,
    /// Strings of the model and of the function, for the search.
    pub strings: Vec<Vec<u8>>,
    other: Option<&'a Target>,
    /// Runs the other build, where that is for another platform.
    remote: Option<Box<Self>>,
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
    Ended {
        end: End,
        in_call: bool,
    },
    /// A guest reached what is not here.
    Lacked(Error),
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
        let mut remote = None;
        if let Some(callee) = &callee.remote {
            let driver = Self::new(ledger, sandbox, usage, callee, plan, None)
                .map_err(|error| error.at("same_as"))?;
            remote = Some(Box::new(driver));
        }
        let other = other.filter(|_| remote.is_none());
        let builder = Builder::new(ledger, sandbox, callee, plan, other)?;
        let built = builder.build(!plan.is_plain)?;
        let mut rig = Self {
            callee,
            plan,
            labels: builder.labels.clone(),
            borrowed: built.lent_to_model.names.clone(),
            limitations: Vec::new(),
            strings: builder.strings(),
            other,
            remote,
            own_blocks: Vec::new(),
            shared: vec![0; REST].into(),
            builder,
            built,
            traced: OnceLock::new(),
        };
        rig.describe_claim(usage)?;
        rig.keep_globals(usage);
        rig.watch_blocks();
        if let Some(remote) = &rig.remote {
            // Either build may print, and then both are listened to.
            let both = WIDENS_NUMBERS | (rig.shared()[at!(options)] & CAPTURES_OUTPUT);
            let both = both | (remote.shared()[at!(options)] & CAPTURES_OUTPUT);
            rig.shared()[at!(options)] |= both;
            remote.shared()[at!(options)] |= both;
            remote.set(at!(block_count), &[0]);
        }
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
        if names_it
            || self
                .built
                .lent_to_driver
                .names
                .iter()
                .any(|lent| lent.rva == rva)
        {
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
        // A guest's calls are not all followed, so there it is enough that its file can print.
        let platform = self.callee.harness.platform;
        let can_print = !platform.is_native()
            && binary
                .imports()
                .iter()
                .any(|import| crate::target::imports::prints(platform.c_name(&import.name)));
        if usage.prints || can_print || self.builder.model_prints() {
            options |= CAPTURES_OUTPUT;
        }
        self.set(at!(options), &[options]);
        if let (Oracle::Build { rva, .. }, Some(other)) = (&scenario.oracle, self.other) {
            let path = self.callee.other_path.clone().unwrap_or_default();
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
            self.set(at!(other_function), &[other.binary.load_offset() + rva.0]);
        }
        let image_size = binary
            .sections
            .iter()
            .map(|section| section.rva.0 + section.size)
            .max()
            .unwrap_or(0);
        self.set(at!(ulps), &[scenario.ulps.into()]);
        self.set(at!(image_start), &[binary.load_offset()]);
        self.set(at!(image_end), &[binary.load_offset() + image_size]);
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
            || self
                .built
                .lent_to_driver
                .names
                .iter()
                .any(|lent| lent.is_state);
        let shares_state = shares_state || self.plan.scenario.is_decompiled();
        if !shares_state
            || matches!(self.plan.scenario.oracle, Oracle::Build { .. })
            || self.plan.is_plain
        {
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
            .flat_map(|section| [binary.load_offset() + section.rva.0, section.size])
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
                .map(|block| binary.load_offset() + block.0)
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

    /// The imports of the target that the claim's own C defines.
    pub fn supplied(&self) -> &[String] {
        &self.built.supplied
    }

    /// Runs the other build first where that has a process of its own, and then the target against what it recorded.
    fn run_both(
        &self,
        operation: Operation,
        range: Range<u64>,
        inputs: &[u64],
        options: u64,
        go_on: GoOn<'_>,
    ) -> Result<(Looped, Memory)> {
        const HALF: usize = SPARE_WORDS / 2;
        let Some(remote) = &self.remote else {
            return self.run(operation, range, inputs, &[(at!(options), options)], go_on);
        };
        let mut start = range.start;
        loop {
            let room = [
                (at!(options), RECORDS),
                (at!(recording_at), (inputs.len() + HALF) as u64),
                (at!(recording_room), HALF as u64),
            ];
            let (recorder, recorded) =
                remote.run(operation, start..range.end, inputs, &room, &mut |_| {
                    go_on(start)
                })?;
            let end = recorder
                .outcome
                .unwrap_or(recorder.current)
                .clamp(start, range.end);
            let count = (recorded.word(at!(recorded_words)) as usize).min(HALF);
            let mut words: Vec<_> = (0..count)
                .map(|at| recorded.word(REST + inputs.len() + HALF + at))
                .collect();
            words.extend(inputs);
            let following = [
                (at!(options), options | FOLLOWS_RECORDING),
                (at!(inputs_at), count as u64),
            ];
            let (mut looped, memory) =
                self.run(operation, start..end, &words, &following, go_on)?;
            if looped.outcome != Ok(end) || end == range.end {
                return Ok((looped, memory));
            }
            // The recording was full. A sweep goes on from there, and a list ends as if its time were up.
            if recorder.outcome.is_err() || end == start || !matches!(operation, Operation::Sweep) {
                looped.current = end;
                looped.outcome = Err(recorder.outcome.err().unwrap_or(if end == start {
                    End::MemoryLimit
                } else {
                    End::Stopped
                }));
                return Ok((looped, memory));
            }
            start = end;
        }
    }

    /// `settings` are added to the words of the shared memory that they name.
    fn run(
        &self,
        operation: Operation,
        range: Range<u64>,
        inputs: &[u64],
        settings: &[(usize, u64)],
        go_on: GoOn<'_>,
    ) -> Result<(Looped, Memory)> {
        let mut data = [&self.shared()[..], inputs].concat();
        for (at, bits) in settings {
            data[*at] |= bits;
        }
        let options = data[at!(options)];
        data[at!(input_words)] = inputs.len() as u64;
        let built = self
            .traced
            .get()
            .filter(|_| options & STEER != 0)
            .unwrap_or(&self.built);
        let lent = (0..).zip([&built.lent_to_driver, &built.lent_to_model]);
        let slots: Vec<_> = lent
            .flat_map(|(is_models, lent)| {
                lent.slots
                    .iter()
                    .map(move |&[slot, other, own]| [is_models, slot, other, own])
            })
            .collect();
        if slots.len() > BORROWED {
            return Err(Error::not_evaluable(
                Code::TooLarge,
                "the claim's C has more than 4,096 pointers into the target",
            ));
        }
        data[at!(borrowed_count)] = slots.len() as u64;
        data[at!(borrowed)..][..4 * slots.len()].copy_from_slice(slots.as_flattened());
        if matches!(operation, Operation::TargetAlone) {
            // What counts against the target is seen with its code as it is.
            data[at!(block_count)] = 0;
        }
        let request = Loop {
            library: &built.library,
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
        if let (Side::Prediction, Some(remote)) = (side, &self.remote) {
            let (ran, circumstances) = remote.alone(Side::Target, input)?;
            // The record is about this build, and the body that ran is the other's.
            let body = self.callee.running.1;
            return Ok((
                ran,
                Circumstances {
                    body,
                    ..circumstances
                },
            ));
        }
        let mut words = Vec::new();
        self.plan.space.encode(input, &mut words);
        let operation = if side == Side::Target {
            Operation::TargetAlone
        } else {
            Operation::PredictionAlone
        };
        let (looped, memory) = self.run(operation, 0..1, &words, &[], &mut |_| true)?;
        onus_runner::check_interrupt()?;
        let circumstances = looped.circumstances.ok_or_else(|| {
            Error::not_evaluable(Code::CannotLoad, "the run was stopped before it began")
        })?;
        if let Some(lacked) = memory.lacked() {
            return Ok((Ran::Lacked(lacked), circumstances));
        }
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
            self.run_both(Operation::Sweep, range, &[], 0, go_on)?.0,
            end,
        ))
    }

    fn list(&self, words: &[u64], count: u64, steers: bool, go_on: GoOn<'_>) -> Result<Listed> {
        let (looped, memory) = self.run_both(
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
            Ran::Lacked(error) => return Err(error.at("the model")),
        };
        Ok((outcome, circumstances))
    }

    fn try_once(&self, input: &Input) -> Result<(Trial, Circumstances)> {
        let (predicted, circumstances) = self.alone(Side::Prediction, input)?;
        let expected = match predicted {
            Ran::Returned(items) => items,
            Ran::Lacked(error) => {
                return Ok((
                    Trial::Uncomparable(format!("on the prediction's side {}", error.message)),
                    circumstances,
                ));
            }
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
            Ran::Lacked(error) => Trial::Uncomparable(error.message),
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
                match difference(
                    &expected,
                    &observed,
                    self.plan.scenario.ulps,
                    labels,
                    self.remote.is_some(),
                ) {
                    Some(Difference::Is { expected, observed }) => Trial::Differ {
                        expected,
                        observed,
                        was_cut_short: false,
                    },
                    Some(Difference::Uncomparable(what)) => Trial::Uncomparable(format!(
                        "{what} is a pointer to memory that is not known; say in `observe` or `ensure` what matters of it"
                    )),
                    Some(Difference::OfLayout(what)) => Trial::Uncomparable(format!(
                        "{what} differs, as a struct may between two platforms; compare its fields with `observe`, or give bytes as `out`"
                    )),
                    None => Trial::Agree,
                }
            }
        };
        Ok((trial, circumstances))
    }
}
