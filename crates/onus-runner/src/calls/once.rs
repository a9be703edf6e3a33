//! One call, with arguments that onus gives.

use std::path::PathBuf;
use std::sync::PoisonError;

use onus_binary::ctype::{CType, Convention, Prototype};
use onus_core::{Code, Digest, Error, Result, Rva};

use super::job::{DATA, DONE, Job, RETURNED, SLOTS, Shims, TEXT, at};
use super::{Circumstances, Harness};
use crate::{End, Limits, foreign};

const INTEGER_SLOTS: usize = 6;
const FLOAT_SLOTS: usize = 8;

/// The slots that each argument goes into. The harness loads them as System V has them: the integer registers, the
/// floating ones, and the stack.
fn slots_of(arguments: &[Argument], convention: Convention) -> Result<Vec<Vec<usize>>> {
    const STACK: usize = INTEGER_SLOTS + FLOAT_SLOTS;
    /// `rcx`, `rdx`, `r8` and `r9`.
    const MICROSOFT: [usize; 4] = [3, 2, 4, 5];
    let (mut integers, mut floats, mut stack) = (0..INTEGER_SLOTS, INTEGER_SLOTS..STACK, STACK..);
    let mut all = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        let is_floating = matches!(argument, Argument::Floating(_));
        let slots = match (convention, MICROSOFT.get(index)) {
            // A variadic function looks for a floating argument in the integer register of its position.
            (Convention::Microsoft, Some(&integer)) if is_floating => {
                vec![INTEGER_SLOTS + index, integer]
            }
            (Convention::Microsoft, Some(&integer)) => vec![integer],
            // The first four places on the stack are the callee's, to save its registers in.
            (Convention::Microsoft, None) => vec![STACK + index],
            _ if is_floating => Vec::from_iter(floats.next().or_else(|| stack.next())),
            _ => Vec::from_iter(integers.next().or_else(|| stack.next())),
        };
        if slots.iter().any(|&slot| slot >= SLOTS) {
            return Err(Error::usage(
                "too many arguments: at most 16 may go on the stack",
            ));
        }
        all.push(slots);
    }
    Ok(all)
}

#[derive(Debug, Clone)]
pub enum Argument {
    Integer(u64),
    /// The bits of a `float` or a `double`.
    Floating(u64),
    Buffer(Vec<u8>),
}

/// Where a returned pointer points. Addresses differ from run to run, so they are never reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pointee {
    Null,
    Argument { index: usize, offset: u64 },
    Target(Rva),
    Elsewhere,
}

#[derive(Debug, Clone)]
pub struct Returned {
    pub integer: u64,
    pub floating: u64,
    pub pointee: Pointee,
    /// The string at the returned pointer, if that was asked for and could be read whole.
    pub text: Option<Vec<u8>>,
    /// Each buffer argument afterwards, by its position.
    pub buffers: Vec<(usize, Vec<u8>)>,
}

#[derive(Debug)]
pub struct Called {
    pub outcome: std::result::Result<Returned, End>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub circumstances: Circumstances,
    pub shims: Shims,
}

/// Behind `...`, a `float` travels as a `double`.
fn promoted(arguments: &[Argument], prototype: &Prototype) -> Vec<Argument> {
    let mut passed = arguments.to_vec();
    for (index, (argument, parameter)) in passed.iter_mut().zip(&prototype.parameters).enumerate() {
        if let (Argument::Floating(bits), CType::Float) = (argument, parameter.ty)
            && prototype.is_promoted(index)
        {
            *bits = f64::from(f32::from_bits(*bits as u32)).to_bits();
        }
    }
    passed
}

/// qemu adds a line of its own when its guest dies.
fn without_emulators_word(stderr: &[u8]) -> &[u8] {
    const START: &[u8] = b"qemu: uncaught target signal";
    &stderr[..stderr
        .windows(START.len())
        .rposition(|window| window == START)
        .unwrap_or(stderr.len())]
}

impl Harness {
    /// The library through which a guest's function of this type is called.
    fn caller(&self, prototype: &Prototype) -> Result<PathBuf> {
        let path = self.tools.path().join(format!(
            "caller-{}.so",
            Digest::of(prototype.spell("f").as_bytes()).short()
        ));
        let _one_at_a_time = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        if !path.exists() {
            std::fs::write(
                &path,
                foreign::build_caller(self.sandbox, self.platform, prototype)?,
            )?;
        }
        Ok(path)
    }

    pub fn call(&self, arguments: &[Argument], prototype: &Prototype) -> Result<Called> {
        let wants_text = matches!(prototype.returns, CType::Pointer { text: true, .. });
        let buffer_words = |argument: &Argument| {
            if let Argument::Buffer(bytes) = argument {
                bytes.len().div_ceil(8)
            } else {
                0
            }
        };
        let job = self.job(arguments.iter().map(buffer_words).sum())?;
        let (arguments, slots) = if self.guest.is_some() {
            job.set_path(at!(payload), &self.caller(prototype)?)?;
            (
                arguments.to_vec(),
                (0..arguments.len()).map(|slot| vec![slot]).collect(),
            )
        } else {
            (
                promoted(arguments, prototype),
                slots_of(arguments, prototype.passing.convention)?,
            )
        };
        let (mut buffers, mut used) = (Vec::new(), 0);
        for (index, (argument, slots)) in arguments.iter().zip(slots).enumerate() {
            match argument {
                Argument::Integer(bits) | Argument::Floating(bits) => {
                    slots
                        .iter()
                        .for_each(|slot| job.set(at!(slots) + slot, &[*bits]));
                }
                Argument::Buffer(bytes) => {
                    job.set(
                        at!(buffers) + 4 * buffers.len(),
                        &[slots[0] as u64, used as u64 * 8, bytes.len() as u64],
                    );
                    job.set_bytes(DATA + used, bytes);
                    buffers.push((index, DATA + used, bytes.len()));
                    used += buffer_words(argument);
                }
            }
        }
        job.set(at!(buffer_count), &[buffers.len() as u64]);
        job.set(at!(wants_text), &[wants_text.into()]);

        let (mut finished, circumstances) =
            self.execute(&job, Limits::of(self.timeout).output, &mut |_| true)?;
        crate::check_interrupt()?;
        if let Some(lacked) = job.lacked() {
            return Err(lacked);
        }
        if matches!(finished.end, End::Signal(_)) && self.emulator().is_some() {
            finished.stderr = without_emulators_word(&finished.stderr).to_vec();
        }
        let circumstances = circumstances.ok_or_else(|| {
            Error::not_evaluable(Code::CannotLoad, "the call was stopped before it began")
        })?;
        let outcome = if job.get(at!(state)) >= RETURNED {
            Ok(self.returned(&job, &buffers, wants_text))
        } else if finished.end == End::Signal(6) && is_uncaught(&finished.stderr) {
            Err(End::Throws)
        } else {
            Err(finished.end)
        };
        Ok(Called {
            outcome,
            stdout: finished.stdout,
            stderr: finished.stderr,
            circumstances,
            shims: job.shims(),
        })
    }

    fn returned(&self, job: &Job, buffers: &[(usize, usize, usize)], wants_text: bool) -> Returned {
        let integer = job.get(at!(integer_result));
        let in_buffer = buffers
            .iter()
            .enumerate()
            .find_map(|(position, &(index, _, length))| {
                let offset = integer.wrapping_sub(job.get(at!(buffers) + 4 * position + 3));
                (offset <= length as u64).then_some(Pointee::Argument { index, offset })
            });
        let rva = integer
            .wrapping_sub(job.get(at!(base)))
            .wrapping_sub(self.entry.image_base);
        let pointee = match in_buffer {
            _ if integer == 0 => Pointee::Null,
            Some(pointee) => pointee,
            None if rva < self.entry.image_size => Pointee::Target(Rva(rva)),
            None => Pointee::Elsewhere,
        };
        let text_length = job.get(at!(text_length)) as usize;
        let has_text =
            wants_text && integer != 0 && job.get(at!(state)) == DONE && text_length < TEXT;
        Returned {
            integer,
            floating: job.get(at!(float_result)),
            pointee,
            text: has_text.then(|| job.bytes(at!(text), text_length)),
            buffers: buffers
                .iter()
                .map(|&(index, at, length)| (index, job.bytes(at, length)))
                .collect(),
        }
    }
}

/// Whether this is what libstdc++ or libc++ writes before it aborts because nothing catches an exception.
fn is_uncaught(stderr: &[u8]) -> bool {
    onus_core::regex!("terminate called after throwing an instance of|terminating (due to|with) uncaught exception").is_match(&String::from_utf8_lossy(stderr))
}
