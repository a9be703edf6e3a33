//! Builds a scenario's two libraries, and runs them in the harness. The other side is `runtime.c`.

use std::mem::offset_of;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use onus_binary::ctype::Prototype;
use onus_binary::{Linkage, SymbolKind};
use onus_core::{Code, Error, Result, Rva, regex};
use onus_ledger::Ledger;
use onus_runner::calls::{Circumstances, Loop, Looped, Memory};
use onus_runner::{Compiler, End, Sandbox, Scratch};

use super::blocks::{Reach, blocks, blocks_through_thunks, called_from};
use super::source::{API, Source};
use super::space::{Input, MOST_SLOTS, SLOT_WORDS, Space, word_of};
use super::transcript::{self, Item};
use super::{Oracle, Scenario};
use crate::model::borrow::{Borrowed, Lender, calls_target};
use crate::model::{self, Progress};
use crate::prototype::tokens;
use crate::target::{Callee, Target};

const RUNTIME: &str = include_str!("runtime.c");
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
    /// ulps, image_start, image_end, other_function, slot_count, block_count, state_count.
    settings: [u64; 7],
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
    Decode,
    PredictionAlone,
    TargetAlone,
}

const STEER: u64 = 1;
const WATCH_ENTRY: u64 = 2;
const RESULT_IS_DESCRIBED: u64 = 4;
const CALLING: u64 = 1;

pub struct Rig<'a> {
    pub callee: &'a Callee<'a>,
    pub scenario: &'a Scenario,
    pub space: Space,
    pub labels: Vec<String>,
    pub borrowed: Vec<Borrowed>,
    pub limitations: Vec<&'static str>,
    /// Strings of the model and of the function, for the search.
    pub strings: Vec<Vec<u8>>,
    other: Option<&'a Target>,
    /// The function's own blocks. Those of its callees follow them in the shared memory, and only steer.
    own_blocks: Vec<Rva>,
    /// What each run starts with; the blocks reached and the comparisons seen carry over.
    shared: Mutex<Vec<u64>>,
    library: PathBuf,
    _folder: Scratch,
}

pub struct Listed {
    pub progress: Progress,
    /// Whether it ended in the target's call or in a disagreement, and not in the prediction or the setup.
    pub blames_target: bool,
    /// Where the inputs that showed something new begin.
    pub novel: Vec<usize>,
    pub compared: Vec<[u64; 2]>,
}

pub enum Side {
    Returned(Vec<Item>),
    Ended { end: End, in_call: bool },
}

fn words_of(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}

impl<'a> Rig<'a> {
    /// `other` is the build that the scenario names, if it names one.
    pub fn new(
        ledger: &Ledger,
        sandbox: Sandbox,
        callee: &'a Callee<'a>,
        scenario: &'a Scenario,
        other: Option<&'a Target>,
    ) -> Result<Self> {
        let (compiler, folder, (binary, rva)) = (Compiler::find(sandbox)?, Scratch::new()?, callee.running);
        let lender = Lender { compiler: &compiler, folder: &folder, callee, other: other.map(|other| &other.binary) };
        let own_names: Vec<_> = binary.symbols_at(rva).iter().map(|symbol| symbol.name.as_str()).collect();
        let is_own =
            |word: &&str| own_names.contains(word) || scenario.addresses.get(*word).is_some_and(|named| *named == rva);
        tokens(&scenario.judging_code())
            .into_iter()
            .find(is_own)
            .map_or(Ok(()), |name| Err(calls_target(&format!("`{name}`"))))?;

        let (mut borrowed, mut strings, mut link) =
            (Vec::new(), Vec::new(), words_of("-Wl,-z,now,-rpath,$ORIGIN -ldl"));
        if let Oracle::Model(model) = &scenario.oracle {
            let is_plain = scenario.declared == super::Declared::Plainly;
            let defined = model::define(ledger, callee, model, is_plain)?;
            strings.extend(
                regex!(r#""([^"\\\n]{2,64})""#)
                    .captures_iter(&defined.source)
                    .map(|found| found[1].as_bytes().to_vec()),
            );
            let source = format!(
                "#include <stddef.h>\n#include <stdint.h>\n{}\n__attribute__((visibility(\"default\"))) void *const onus_model_entry = {};\n",
                defined.source, defined.entry
            );
            borrowed = defined.build(&lender, model, &source, true)?;
            link.extend(words_of("-Wl,--no-as-needed -L. -l:model.so"));
        }

        let preamble = String::from_utf8_lossy(&ledger.content(&scenario.preamble)?).into_owned();
        let prototype = &callee.function.prototype;
        let mut predicting = Prototype::new(prototype.returns, prototype.parameters.clone());
        if let (Oracle::Build { rva, .. }, Some(other)) = (&scenario.oracle, other) {
            callee.libraries.check_can_share_with(other.libraries()?).map_err(|error| error.at("same_as"))?;
            predicting.passing = other.passing_at(*rva, prototype);
        }
        let Source { head, body, labels } = Source::of(scenario, prototype, &predicting, &preamble);
        let declarations = model::borrow::declare(&body, &scenario.addresses, binary, rva);
        let has_headers = !scenario.headers.is_empty();
        let types = if has_headers { String::new() } else { model::decompiler_types(&preamble, &scenario.declared) };
        std::fs::write(folder.path().join("api.h"), API)?;
        compiler.compile(
            &folder,
            RUNTIME,
            &words_of("-O2 -std=gnu11 -fPIC -fvisibility=hidden -fno-stack-protector -c input.c -o runtime.o"),
        )?;
        let flags = [
            &words_of(model::FLAGS)[..],
            &words_of("-O1 -fno-builtin -Werror=implicit-function-declaration -c input.c -o driver.o"),
        ]
        .concat();
        compiler.compile(&folder, &format!("{head}{types}{}{}", declarations.lines, declarations.source), &flags)?;
        link.push("runtime.o".to_owned());
        let used = lender.link("driver", &scenario.addresses, &link)?;

        let is_system = model::borrow::is_system(binary);
        let mut limitations = Vec::new();
        limitations.extend(has_headers.then_some("System headers are those of the machine that ran it."));
        let prepares_with_it =
            used.iter().any(|used| used.rva == rva) || (is_system && tokens(&scenario.setup).iter().any(is_own));
        limitations.extend(prepares_with_it.then_some("The claim's own C calls the function under test too."));
        let shares_state = borrowed.iter().any(|lent| lent.is_state || binary.is_code(lent.rva))
            || used.iter().any(|lent| lent.is_state);
        let mut states: Vec<u64> = Vec::new();
        if shares_state && other.is_none() {
            if is_system || matches!(binary.linkage(), Some(Linkage::Static { .. })) {
                limitations.push(
                    "The target's globals hold its C library's too, so they were not reset between the two sides.",
                );
            } else {
                let sections =
                    binary.sections.iter().filter(|section| model::borrow::holds_state(section)).take(STATES);
                states.extend(sections.flat_map(|section| [binary.image_base + section.rva.0, section.size]));
                limitations.push("Each run starts from the target's globals as they are after loading.");
            }
        }

        let is_indirect = binary.symbols_at(rva).iter().any(|symbol| symbol.kind == SymbolKind::Indirect);
        // The runtime itself calls the C library, so there only the function's own blocks are watched.
        let functions =
            if is_indirect { Vec::new() } else { called_from(binary, &[rva], if is_system { 1 } else { 64 }) };
        let own_blocks: Vec<_> = functions
            .first()
            .map(|own| blocks_through_thunks(binary, *own))
            .filter(|own| own.len() <= BLOCKS)
            .unwrap_or_default();
        let mut watched = own_blocks.clone();
        for block in functions
            .iter()
            .skip(1)
            .filter(|function| binary.function_containing(**function).is_some())
            .flat_map(|function| blocks(binary, *function))
        {
            watched.extend((watched.len() < BLOCKS && !watched.contains(&block)).then_some(block));
        }
        let references = functions
            .iter()
            .flat_map(|&function| binary.instructions(function, binary.extent_from(function)))
            .filter_map(|instruction| instruction.reference);
        let texts = references.filter_map(|place| binary.bytes_at(place).split(|byte| *byte == 0).next());
        strings.extend(
            texts
                .filter(|text| (2..=64).contains(&text.len()) && text.iter().all(u8::is_ascii))
                .take(256)
                .map(<[u8]>::to_vec),
        );

        let (space, mut shared) = (Space::of(scenario)?, vec![0; REST]);
        let mut set = |at: usize, words: &[u64]| shared[at..at + words.len()].copy_from_slice(words);
        let described = format!("{} {}", scenario.ensure.join(" "), onus_core::text::join(&scenario.observe, " "));
        set(
            at!(options),
            &[if is_system { 0 } else { WATCH_ENTRY }
                | if tokens(&described).contains(&"result") { RESULT_IS_DESCRIBED } else { 0 }],
        );
        let mut other_function = 0;
        if let (Oracle::Build { rva, .. }, Some(other)) = (&scenario.oracle, other) {
            other_function = other.binary.image_base + rva.0;
            let path = other.loadable_beside(*rva).map_err(|error| error.at("same_as"))?;
            set(
                at!(other_path),
                &path.as_os_str().as_encoded_bytes().chunks(8).take(511).map(word_of).collect::<Vec<_>>(),
            );
        }
        let image_end =
            binary.image_base + binary.sections.iter().map(|section| section.rva.0 + section.size).max().unwrap_or(0);
        let counts = [space.slots.len(), watched.len(), states.len() / 2].map(|count| count as u64);
        set(
            at!(settings),
            &[&[scenario.ulps.into(), binary.image_base, image_end, other_function], &counts[..]].concat(),
        );
        set(at!(states), &states);
        set(at!(blocks), &watched.iter().map(|block| binary.image_base + block.0).collect::<Vec<_>>());
        set(at!(slots), &space.describe());
        let library = folder.path().join("driver.so");
        Ok(Self {
            callee,
            scenario,
            space,
            labels,
            borrowed,
            limitations,
            strings,
            other,
            own_blocks,
            shared: shared.into(),
            library,
            _folder: folder,
        })
    }

    fn shared(&self) -> MutexGuard<'_, Vec<u64>> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` where the function's blocks are not known, or could not be watched.
    pub fn reach(&self) -> Option<Reach> {
        let shared = self.shared();
        let reached = shared[at!(reached)..].iter().flat_map(|word| word.to_le_bytes());
        let unreached =
            self.own_blocks.iter().zip(reached).filter(|(_, is_reached)| *is_reached == 0).map(|(block, _)| *block);
        (!self.own_blocks.is_empty() && shared[at!(cannot_trace)] == 0)
            .then(|| Reach::new(self.own_blocks.len(), unreached.collect()))
    }

    fn run(
        &self,
        operation: Operation,
        range: Range<u64>,
        inputs: &[u64],
        options: u64,
        go_on: &mut dyn FnMut(u64) -> bool,
    ) -> Result<(Looped, Memory)> {
        let mut data = [&self.shared()[..], inputs].concat();
        data[at!(options)] |= options;
        data[at!(input_words)] = inputs.len() as u64;
        if matches!(operation, Operation::TargetAlone) {
            // What counts against the target is seen with its code as it is.
            data[at!(settings) + 5] = 0;
        }
        let request = Loop {
            library: &self.library,
            operation: operation as u64,
            start: range.start,
            end: range.end,
            data: &data,
        };
        let (looped, memory) = self.callee.harness.run_loop(request, SPARE_WORDS, go_on)?;
        self.other.map_or(Ok(()), Target::check_unchanged)?;
        if memory.word(at!(prediction_entered_target)) != 0 {
            return Err(calls_target("something that leads to it"));
        }
        let mut shared = self.shared();
        for at in (at!(features)..at!(blocks))
            .filter(|_| options & STEER != 0)
            .chain(at!(reached)..at!(slots))
            .chain([at!(cannot_trace)])
        {
            shared[at] |= memory.word(at);
        }
        Ok((looped, memory))
    }

    pub fn sweep(&self, range: Range<u64>, go_on: &mut dyn FnMut(u64) -> bool) -> Result<Progress> {
        self.run(Operation::Sweep, range.clone(), &[], 0, go_on).map(|(looped, _)| Progress::of(looped, range.end))
    }

    /// The runtime alone knows the order of a sweep.
    pub fn input_at(&self, position: u64) -> Result<Input> {
        let (_, memory) = self.run(Operation::Decode, position..position + 1, &[], 0, &mut |_| true)?;
        let words = (0..memory.word(at!(input_words)) as usize).map(|at| memory.word(REST + at));
        self.space
            .decode(words)
            .ok_or_else(|| Error::not_evaluable(Code::CannotLoad, "the harness did not say which input it ran"))
    }

    /// `words` hold `count` encoded inputs, at least one.
    pub fn list(&self, words: &[u64], count: u64, steers: bool, go_on: &mut dyn FnMut(u64) -> bool) -> Result<Listed> {
        let (looped, memory) = self.run(Operation::List, 0..count, words, if steers { STEER } else { 0 }, go_on)?;
        let noted = |count: usize| 0..(memory.word(count) as usize).min(NOTES);
        Ok(Listed {
            progress: Progress::of(looped, count),
            blames_target: looped.outcome.is_ok()
                || (memory.word(at!(is_target)), memory.word(at!(phase))) == (1, CALLING),
            novel: noted(at!(novel_count)).map(|at| (memory.word(at!(novel) + at) as usize).min(words.len())).collect(),
            compared: noted(at!(compared_count))
                .map(|at| [0, 1].map(|side| memory.word(at!(compared) + 2 * at + side)))
                .collect(),
        })
    }

    /// One side on one input, in a fresh process.
    pub fn alone(&self, is_target: bool, input: &Input) -> Result<(Side, Circumstances)> {
        let mut words = Vec::new();
        self.space.encode(input, &mut words);
        let operation = if is_target { Operation::TargetAlone } else { Operation::PredictionAlone };
        let (looped, memory) = self.run(operation, 0..1, &words, 0, &mut |_| true)?;
        onus_runner::check_interrupt()?;
        let circumstances = looped
            .circumstances
            .ok_or_else(|| Error::not_evaluable(Code::CannotLoad, "the run was stopped before it began"))?;
        let length = (memory.word(at!(transcript_bytes)) as usize / 8).min(SPARE_WORDS);
        let bytes: Vec<_> = (0..length).flat_map(|at| memory.word(REST + words.len() + at).to_le_bytes()).collect();
        let ended = |end| Side::Ended { end, in_call: memory.word(at!(phase)) == CALLING };
        Ok((looped.outcome.map_or_else(ended, |_| Side::Returned(transcript::read(&bytes))), circumstances))
    }
}
