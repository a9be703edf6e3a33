//! The runner for a claim with no set-up. It talks to `machine.c`, which makes up registers, memory and callees.

mod difference;
pub mod prediction;
mod shared;
mod stand_ins;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use onus_binary::code::registers::Register;
use onus_binary::ctype::CType;
use onus_core::{Code, Error, Result, Rva, text};
use onus_ledger::Ledger;
use onus_pseudocode::{Binding, Passed, Uses};
use onus_runner::calls::{Circumstances, Loop, Looped, Memory};
use onus_runner::{End, Sandbox, Scratch};

use self::difference::{Wording, name_of};
use self::shared::{BLOCKS, Kind, NOTE_WORDS, Operation, REST, Side, Words, at};
use self::stand_ins::{StandIns, imports_of};
use super::executor::{Comparison, Executor, GoOn, Listed, Progress, Trace};
use super::guided::{input_of, made_up_of};
use super::runner::{Runner, Trial};
use crate::claim::made_up::{Argument, Location, MadeUp, Site, Word};
use crate::claim::model::Model;
use crate::claim::scenario::{Declared, Oracle, Scenario};
use crate::claim::space::Input;
use crate::limitation::Limitation;
use crate::target::blocks::{Reach, blocks, constants};
use crate::target::callee::Callee;
use crate::target::state::is_state;
use crate::target::usage::Lead;
use crate::target::{Target, imports, signature};

/// How the runtime ends when it cannot load the prediction, or cannot get its memory.
const CANNOT_START: End = End::Exit(125);
/// A reimplementation's frames are not known, so this much of the stack is filled for it.
const UNKNOWN_FRAMES: u64 = 16 << 10;

pub struct Machine<'a> {
    callee: &'a Callee<'a>,
    other: Option<&'a Target>,
    stand_ins: StandIns,
    result: CType,
    blocks: Vec<Rva>,
    /// What the machine code takes or gives, and the prediction does not.
    mismatches: Vec<String>,
    /// What the decompiler marked as beyond it.
    open: Vec<String>,
    /// The globals to which the export gives values.
    unread_values: Vec<String>,
    shares_image: bool,
    /// The blocks reached and the comparisons seen carry over from run to run.
    shared: Mutex<Words>,
    library: PathBuf,
    _folder: Scratch,
}

fn kind_of(argument: &Argument, pointer_bytes: u8) -> Kind {
    match argument.numbers.map(|numbers| numbers.0.ty) {
        None if argument.location.is_vector() => Kind::Undeclared,
        None | Some(CType::Pointer { .. } | CType::Void) => Kind::Pointer,
        Some(CType::Bool) => Kind::Boolean,
        Some(CType::Float) => Kind::Float,
        Some(CType::Double) => Kind::Double,
        // A decompiler gives many a pointer the type of an integer.
        Some(CType::Integer { bytes, .. }) if bytes == pointer_bytes => Kind::Wide,
        Some(CType::Integer { bytes, signed }) => match (bytes, signed) {
            (1, true) => Kind::SignedByte,
            (1, false) => Kind::UnsignedByte,
            (2, true) => Kind::SignedShort,
            (2, false) => Kind::UnsignedShort,
            (4, _) => Kind::Narrow,
            _ => Kind::Wide,
        },
    }
}

/// The declared arguments, and whatever else the machine code or the model reads.
fn set_arguments(
    words: &mut Words,
    arguments: &[Argument],
    target: &Target,
    function: Rva,
    uses: &Uses,
) {
    let (usage, mut kinds) = (target.usage(function), [Kind::Unused; Location::COUNT]);
    let abi = target.usages().abi;
    for register in (0..32)
        .map(Register)
        .filter(|register| *register != Register::RSP)
    {
        let may_be_read = usage.may_read_more && abi.integer_arguments.contains(&register);
        if usage.width_of(register) > 0 || uses.registers & register.bit() != 0 || may_be_read {
            kinds[usize::from(Location::of(register).0)] = Kind::Undeclared;
        }
    }
    if uses.imports.iter().any(|name| imports::gives_errno(name)) {
        kinds[usize::from(Location::ERRNO.0)] = Kind::Undeclared;
    }
    for location in
        (0..usage.stack_words).filter_map(|word| Location::on_stack(abi.home_words + word))
    {
        kinds[usize::from(location.0)] = Kind::Undeclared;
    }
    for argument in arguments
        .iter()
        .filter(|argument| usize::from(argument.location.0) < Location::COUNT)
    {
        let at = usize::from(argument.location.0);
        kinds[at] = kind_of(argument, target.platform.pointer_bytes());
        if let Some(axis) = argument
            .numbers
            .map(|numbers| numbers.0)
            .filter(|axis| !axis.is_whole())
        {
            words.set(
                at!(ranges) + 2 * at,
                &[axis.low as u64, axis.count() as u64],
            );
        }
    }
    words.set_bytes(at!(kinds), &kinds.map(|kind| kind as u8));
}

/// A function that only passes the call on has the blocks of the one that does the work, if that really runs.
fn blocks_of(target: &Target, function: Rva, stand_ins: &StandIns) -> Vec<Rva> {
    let mut own = blocks(&target.binary, function);
    if let ([_], [exit]) = (&own[..], &target.usage(function).exits[..])
        && let Lead::Function(next) = exit.lead
        && exit.returns_to.is_none()
        && stand_ins.real.contains(&next)
    {
        own.extend(blocks(&target.binary, next));
    }
    own.truncate(BLOCKS);
    own
}

impl<'a> Machine<'a> {
    pub fn new(
        ledger: &Ledger,
        sandbox: Sandbox,
        target: &Target,
        callee: &'a Callee<'a>,
        scenario: &Scenario,
        other: Option<&'a Target>,
    ) -> Result<Self> {
        let (binary, function) = callee.running;
        if callee.build_digest().is_some() || super::borrow::is_system(binary) {
            return Err(Error::not_evaluable(
                Code::CannotLoad,
                "inputs are not made up for a --source, or for the C library itself",
            )
            .hint("describe them in `over`"));
        }
        if callee.remote.is_some() {
            let error = Error::not_evaluable(
                Code::UnsupportedDomain,
                "inputs are not made up for builds for two platforms",
            );
            return Err(error.hint("state a `prototype`, and describe its pointers in `over`"));
        }
        let folder = Scratch::new()?;
        let (mut words, mut uses, mut result) = (
            Words(vec![0; REST]),
            Uses::default(),
            Passed::Scalar(callee.function.prototype.returns),
        );
        let text_of = |content| {
            ledger
                .content(content)
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let (built, entry, options) = match &scenario.oracle {
            Oracle::Model(Model::Exported {
                dialect,
                source,
                image_base,
                ..
            }) => {
                let translated = prediction::translated(
                    binary,
                    function,
                    &text_of(source)?,
                    *dialect,
                    image_base.0,
                    Binding::Alone,
                )?;
                let built = prediction::build(
                    sandbox,
                    target,
                    target.platform,
                    &folder,
                    &translated.c,
                    false,
                )?;
                (uses, result) = (translated.uses, translated.result);
                words.set(
                    at!(decompiler_base),
                    &[if image_base.0 == binary.load_offset() {
                        0
                    } else {
                        image_base.0
                    }],
                );
                let entry = built.target.binary.symbol_named("onus_translated")?.rva;
                (Some(built), entry, shared::HAS_MODEL | shared::SHARES_IMAGE)
            }
            Oracle::Model(Model::Source {
                function, source, ..
            }) => {
                let built = prediction::build(
                    sandbox,
                    target,
                    target.platform,
                    &folder,
                    &text_of(source)?,
                    true,
                )?;
                let entry = built.target.binary.symbol_named(function)?.rva;
                (
                    Some(built),
                    entry,
                    shared::HAS_MODEL | shared::CAPTURES_OUTPUT,
                )
            }
            Oracle::Build { rva, .. } => (None, *rva, shared::CAPTURES_OUTPUT),
            _ => {
                return Err(Error::unreadable(
                    "made-up inputs need a `model` or `same_as`",
                ));
            }
        };
        let predicting = built
            .as_ref()
            .map(|built| &built.target)
            .or(other)
            .ok_or_else(|| Error::unreadable("the other build is missing"))?;
        let shares_image = options & shared::SHARES_IMAGE != 0;
        let mut stand_ins = if shares_image {
            StandIns::for_model(target, function, uses.places.values().copied())
        } else {
            StandIns::for_build(target, function)
        };
        let own_imports = stand_ins.bind(target, &imports_of(binary), !shares_image, false)?;
        let (other_imports, other_path) = match &built {
            Some(built) if shares_image => {
                if let Some(lacking) = built.linked.needs.iter().find(|needed| !needed.is_bound) {
                    return Err(Error::not_evaluable(
                        Code::DoesNotCompile,
                        format!(
                            "its translation needs `{}`, which is not here",
                            lacking.name
                        ),
                    ));
                }
                (Vec::new(), built.linked.library.clone())
            }
            Some(built) => (
                stand_ins.bind(target, &built.linked.needs, true, true)?,
                built.linked.library.clone(),
            ),
            None => (
                stand_ins.bind(target, &imports_of(&predicting.binary), true, false)?,
                callee.other_path.clone().unwrap_or_default(),
            ),
        };
        words.set_image(Side::Target, binary, function, &own_imports, "".as_ref());
        words.set_image(
            Side::Prediction,
            &predicting.binary,
            entry,
            &other_imports,
            &other_path,
        );

        let arguments = scenario.made_up_arguments().unwrap_or_default();
        set_arguments(&mut words, arguments, target, function, &uses);
        let mut mismatches = Vec::new();
        if !shares_image && scenario.declared != Declared::Plainly {
            // Without a prototype, only a caller shows whether a register holds a result or what was left in it.
            result = match target.usages().user_of_result(binary, function) {
                Some((_, (0, bytes))) => Passed::Scalar(if bytes == 4 {
                    CType::Float
                } else {
                    CType::Double
                }),
                Some((_, (bytes, _))) => Passed::Scalar(CType::Integer {
                    bytes,
                    signed: false,
                }),
                None => {
                    mismatches.push("nothing says what it returns, so its result was not compared; state a `prototype`".to_owned());
                    result
                }
            };
        } else if built.is_some() {
            mismatches = signature::mismatches(
                target,
                function,
                arguments,
                uses.registers,
                result != Passed::Scalar(CType::Void),
            );
        }
        let (result_bytes, result) = match result {
            Passed::Wide => (
                16,
                CType::Integer {
                    bytes: 8,
                    signed: false,
                },
            ),
            Passed::Scalar(ty) => (ty.size(target.platform.pointer_bytes()).into(), ty),
        };
        let options = options
            | if matches!(result, CType::Pointer { text: true, .. }) {
                shared::RESULT_IS_TEXT
            } else {
                0
            };
        // Guarding it means writing to its code in every run, after which an emulator has to translate that anew.
        let leads_back = uses.calls_through_pointer
            || !stand_ins.real.is_empty()
            || uses.places.values().any(|place| {
                !binary.shows_references()
                    || target.usages().leads_to(binary, *place) == Lead::Function(function)
            });
        let options = options
            | if built.is_some() && (leads_back || !shares_image) {
                shared::GUARDS_ENTRY
            } else {
                0
            };
        let blocks = blocks_of(target, function, &stand_ins);
        let frame_bytes = if shares_image && !target.binary.steps(function).is_empty() {
            (stand_ins.frame_bytes + 1024).min(1 << 18)
        } else {
            UNKNOWN_FRAMES
        };
        words.set(
            at!(options),
            &[
                options,
                binary.load_offset() + function.0 + binary.extent_from(function),
            ],
        );
        words.set(
            at!(frame_bytes),
            &[
                frame_bytes,
                result_bytes,
                result.is_floating().into(),
                scenario.ulps.into(),
            ],
        );
        words.set(
            at!(callee_count),
            &[
                stand_ins.callees.len(),
                blocks.len(),
                stand_ins.returns.len(),
            ]
            .map(|count| count as u64),
        );
        words.set(
            at!(blocks),
            &blocks
                .iter()
                .map(|block| binary.load_offset() + block.0)
                .collect::<Vec<_>>(),
        );
        let known = constants(binary, function);
        let repeated = known
            .iter()
            .cycle()
            .take(shared::CONSTANTS)
            .map(|constant| *constant as u64);
        words.set(at!(constants), &repeated.collect::<Vec<_>>());
        words.set(at!(returns), stand_ins.returns.as_flattened());
        words.set(at!(callees), stand_ins.callees.as_flattened());
        let library = onus_runner::write_machine(sandbox, target.platform, &folder)?;
        Ok(Self {
            callee,
            other,
            mismatches,
            unread_values: uses.unread_values.into_iter().collect(),
            open: uses.open.into_iter().collect(),
            stand_ins,
            result,
            blocks,
            shares_image,
            shared: words.into(),
            library,
            _folder: folder,
        })
    }

    pub fn limitations(&self) -> Vec<String> {
        let binary = self.callee.running.0;
        let real = self.stand_ins.real.iter().filter(|part| {
            binary
                .function_containing(**part)
                .is_none_or(|known| known.rva == **part)
        });
        let real: Vec<_> = real
            .map(|callee| name_of(binary, *callee))
            .chain(self.stand_ins.real_imports.iter().cloned())
            .collect();
        let mut limitations = vec![Limitation::MadeUp.to_string()];
        if !self.shares_image {
            limitations.push(Limitation::OwnGlobals.to_string());
        }
        if !self.unread_values.is_empty() {
            limitations.push(format!(
                "Not compared: the values that the export gives {}. The binary's were used.",
                text::clip(&text::first_few(&self.unread_values, 8), 600)
            ));
        }
        if binary.architecture == onus_core::evidence::Architecture::Arm {
            limitations.push(Limitation::CodeNotRead.to_string());
        }
        if !real.is_empty() {
            limitations.push(
                text::clip(
                    &format!("These callees really ran: {}.", text::first_few(&real, 24)),
                    900,
                )
                .to_string(),
            );
        }
        limitations
    }

    fn shared(&self) -> MutexGuard<'_, Words> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(
        &self,
        operation: Operation,
        count: u64,
        inputs: &[u64],
        options: u64,
        go_on: GoOn<'_>,
    ) -> Result<(Looped, Memory)> {
        let mut data = [&self.shared().0[..], inputs].concat();
        data[at!(options)] |= options;
        data[at!(input_words)] = inputs.len() as u64;
        let request = Loop {
            library: &self.library,
            operation: operation as u64,
            start: 0,
            end: count,
            data: &data,
        };
        let (looped, memory) = self.callee.harness.run_loop(request, NOTE_WORDS, go_on)?;
        if let Some(other) = self.other {
            other.check_unchanged()?;
        }
        if looped.outcome == Err(CANNOT_START) && looped.current == 0 {
            return Err(Error::not_evaluable(
                Code::CannotLoad,
                "the prediction could not be loaded beside the target",
            ));
        }
        let mut shared = self.shared();
        for at in (at!(features)..at!(blocks)).chain([at!(doubted), at!(has_had_effect)]) {
            shared.0[at] |= memory.word(at);
        }
        Ok((looped, memory))
    }

    /// A word that holds an address of this process, or that is the loader's, is none that another run can be given.
    fn can_be_given(&self, word: &Word) -> bool {
        let is_loaders = matches!(Site::at(word.address), Site::Global(rva) if !is_state(self.callee.running.0, rva));
        !is_loaders && !word.is_of_one_process(self.callee.harness.platform)
    }

    /// The trace that begins at `notes`, with where its input begins. `None` once no whole one is left.
    fn trace(&self, notes: &mut &[u64]) -> Option<(usize, Trace)> {
        let (&[start, reads, comparisons], rest) = notes.split_first_chunk()?;
        let (reads, rest) = rest.split_at_checked((reads as usize).checked_mul(2)?)?;
        let (comparisons, rest) = rest.split_at_checked((comparisons as usize).checked_mul(3)?)?;
        *notes = rest;
        let reads: Vec<_> = reads
            .chunks(2)
            .map(|pair| Word::unpack(pair[0], pair[1]))
            .collect();
        let given_before = |count: u64| {
            reads
                .iter()
                .take(count as usize)
                .filter(|word| self.can_be_given(word))
                .count()
        };
        let comparisons = comparisons
            .chunks(3)
            .map(|noted| Comparison {
                operands: [noted[0], noted[1]],
                reads_before: given_before(noted[2]),
            })
            .collect();
        Some((
            start as usize,
            Trace {
                reads: reads
                    .iter()
                    .copied()
                    .filter(|word| self.can_be_given(word))
                    .collect(),
                comparisons,
            },
        ))
    }

    fn explain(&self, input: &Input) -> Result<(Looped, Memory, Vec<u64>)> {
        let mut words = Vec::new();
        made_up_of(input).encode(&mut words);
        let (looped, memory) = self.run(Operation::Explain, 1, &words, 0, &mut |_| true)?;
        onus_runner::check_interrupt()?;
        let notes = notes_of(&memory, words.len());
        Ok((looped, memory, notes))
    }
}

fn notes_of(memory: &Memory, input_words: usize) -> Vec<u64> {
    let count = (memory.word(at!(note_words)) as usize).min(NOTE_WORDS);
    (0..count)
        .map(|at| memory.word(REST + input_words + at))
        .collect()
}

impl Executor for Machine<'_> {
    fn sweep(&self, _: Range<u64>, _: GoOn<'_>) -> Result<Progress> {
        Err(Error::unreadable("made-up inputs have no order to sweep"))
    }

    fn list(&self, words: &[u64], count: u64, steers: bool, go_on: GoOn<'_>) -> Result<Listed> {
        let (looped, memory) = self.run(
            Operation::List,
            count,
            words,
            if steers { shared::STEER } else { 0 },
            go_on,
        )?;
        // A made-up pointer that wrecks the process is no input, and shows nothing about either side.
        let next = looped
            .outcome
            .map_or(looped.current, |stopped_at| stopped_at.min(count));
        let progress = Progress {
            next,
            suspect: looped.outcome.is_ok() && next < count,
            circumstances: looped.circumstances,
        };
        let notes = notes_of(&memory, words.len());
        let mut rest = &notes[..];
        let (novel, traces) = std::iter::from_fn(|| self.trace(&mut rest))
            .filter(|(start, _)| *start < words.len())
            .unzip();
        Ok(Listed {
            progress,
            blames_target: true,
            uncompared: memory.word(at!(uncompared)).min(next),
            novel,
            traces,
            compared: Vec::new(),
        })
    }
}

impl Runner for Machine<'_> {
    fn reach(&self) -> Option<Reach> {
        let shared = self.shared();
        let reached = shared.0[at!(reached)..]
            .iter()
            .flat_map(|word| word.to_le_bytes());
        let unreached = self.blocks.iter().zip(reached).filter(|(_, how)| *how != 3);
        Some(Reach::new(
            self.blocks.len(),
            unreached.map(|(block, _)| *block).collect(),
        ))
    }

    fn try_once(&self, input: &Input) -> Result<(Trial, Circumstances)> {
        let (looped, memory, _) = self.explain(input)?;
        let circumstances = looped.circumstances.ok_or_else(|| {
            Error::not_evaluable(Code::CannotLoad, "the run was stopped before it began")
        })?;
        if looped.outcome != Ok(0) {
            return Ok((Trial::Agree, circumstances));
        }
        let wording = Wording {
            binary: self.callee.running.0,
            stand_ins: &self.stand_ins,
            result: self.result,
        };
        let [expected, observed] =
            wording.of(std::array::from_fn(|at| memory.word(at!(difference) + at)));
        Ok((
            Trial::Differ {
                expected,
                observed,
                was_cut_short: false,
            },
            circumstances,
        ))
    }

    fn obstacles(&self) -> Vec<String> {
        let mut obstacles = self.mismatches.clone();
        if self.shared().0[at!(doubted)] != 0 {
            let open = if self.open.is_empty() {
                "a variable that it never sets".to_owned()
            } else {
                text::first_few(&self.open, 4)
            };
            obstacles.push(format!(
                "some runs depend on what the decompiler left open: {open}"
            ));
        }
        obstacles
    }

    fn without_seed(&self, input: &Input) -> Result<Vec<Input>> {
        let (_, _, notes) = self.explain(input)?;
        let mut rest = &notes[..];
        let read = self
            .trace(&mut rest)
            .map(|(_, trace)| trace.reads)
            .unwrap_or_default();
        let all = rest
            .chunks_exact(2)
            .map(|pair| Word::unpack(pair[0], pair[1]))
            .filter(|word| self.can_be_given(word));
        let all: Vec<_> = all.chain(read.iter().copied()).collect();
        let but_memory = all
            .iter()
            .copied()
            .filter(|word| !matches!(Site::at(word.address), Site::Memory(_)))
            .chain(read.iter().copied())
            .collect();
        Ok([read, but_memory, all]
            .map(|words| input_of(&MadeUp { seed: 0, words }))
            .into())
    }
}
