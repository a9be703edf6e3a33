//! Calls a function inside a file, each time in a fresh process. The other side is `linux/harness.c`.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use onus_core::{Code, Error, Result, Rva, text};

use crate::platform::{self, Shared};
use crate::{Confinement, End, Finished, Limits, Readable, Run, Sandbox, Scratch};

const INTEGER_SLOTS: usize = 6;
const FLOAT_SLOTS: usize = 8;
const SLOTS: usize = 30;
const TEXT: usize = 4096;
const LOADED: usize = 65536;
const LOADING_TIME: Duration = Duration::from_secs(30);

/// `struct job` of the harness. It is never built: it gives the offsets.
#[repr(C)]
struct Header {
    state: u64,
    current: u64,
    /// loading, address, indirect, main, image_start, image_end.
    entry: [u64; 6],
    /// operation, start, end.
    request: [u64; 3],
    base: u64,
    body: u64,
    lazily_bound: u64,
    integer_result: u64,
    float_result: u64,
    text_length: u64,
    slots: [u64; SLOTS],
    buffer_count: u64,
    /// slot, offset, length, address.
    buffers: [[u64; 4]; SLOTS],
    wants_text: u64,
    loaded_length: u64,
    target: [u8; TEXT],
    payload: [u8; TEXT],
    text: [u8; TEXT],
    loaded: [u8; LOADED],
}

const DATA: usize = size_of::<Header>() / 8;
const RUNNING: u64 = 1;
const RETURNED: u64 = 2;
const DONE: u64 = 3;
const CANNOT_LOAD: u64 = 4;

macro_rules! at {
    ($field:ident) => {
        offset_of!(Header, $field) / 8
    };
}

struct Job(Shared);

impl Job {
    fn get(&self, at: usize) -> u64 {
        self.0.words()[at].load(Relaxed)
    }

    fn set(&self, at: usize, values: &[u64]) {
        self.0.words()[at..]
            .iter()
            .zip(values)
            .for_each(|(word, &value)| word.store(value, Relaxed));
    }

    fn set_bytes(&self, at: usize, bytes: &[u8]) {
        let word = |chunk: &[u8]| {
            chunk
                .iter()
                .rev()
                .fold(0, |word, &byte| word << 8 | u64::from(byte))
        };
        self.set(at, &bytes.chunks(8).map(word).collect::<Vec<_>>());
    }

    fn bytes(&self, at: usize, length: usize) -> Vec<u8> {
        self.0.words()[at..]
            .iter()
            .flat_map(|word| word.load(Relaxed).to_le_bytes())
            .take(length)
            .collect()
    }

    fn set_path(&self, at: usize, path: &Path) -> Result<()> {
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.len() >= TEXT {
            return Err(Error::usage(format!(
                "the path {} is too long",
                text::clip(&path.to_string_lossy(), 80)
            )));
        }
        self.set_bytes(at, bytes);
        Ok(())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Loading {
    Library,
    Libc,
    Dynamic { interpreter: PathBuf },
    Static { main: Option<Rva> },
}

/// A file as it was at one moment. Take it before hashing the file, so that what runs is what was hashed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pinned {
    path: PathBuf,
    identity: [i64; 4],
}

impl Pinned {
    pub fn new(path: &Path) -> Result<Self> {
        let failed = |error| onus_files::cannot_read(path, &error);
        let path = path.canonicalize().map_err(failed)?;
        Ok(Self {
            identity: platform::identity(&path.metadata().map_err(failed)?),
            path,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn check(&self) -> Result<()> {
        if Self::new(&self.path)? != *self {
            return Err(Error::not_evaluable(
                Code::TargetChanged,
                format!("{} changed while onus was using it", self.path.display()),
            ));
        }
        Ok(())
    }
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub file: Pinned,
    /// Those that are loaded with it.
    pub libraries: Vec<Pinned>,
    pub loading: Loading,
    pub image_base: u64,
    pub image_size: u64,
    pub rva: Rva,
    /// `rva` is an IFUNC's resolver; the body that it selects is called.
    pub indirect: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Abi {
    SystemV,
    Microsoft,
}

/// The slots that each argument goes into. The harness loads them as System V has them: the integer registers, the
/// floating ones, and the stack.
fn slots_of(arguments: &[Argument], abi: Abi) -> Result<Vec<Vec<usize>>> {
    const STACK: usize = INTEGER_SLOTS + FLOAT_SLOTS;
    /// `rcx`, `rdx`, `r8` and `r9`.
    const MICROSOFT: [usize; 4] = [3, 2, 4, 5];
    let (mut integers, mut floats, mut stack) = (0..INTEGER_SLOTS, INTEGER_SLOTS..STACK, STACK..);
    let mut all = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        let is_floating = matches!(argument, Argument::Floating(_));
        let slots = match (abi, MICROSOFT.get(index)) {
            (Abi::SystemV, _) if is_floating => {
                Vec::from_iter(floats.next().or_else(|| stack.next()))
            }
            (Abi::SystemV, _) => Vec::from_iter(integers.next().or_else(|| stack.next())),
            // A variadic function looks for a floating argument in the integer register of its position.
            (Abi::Microsoft, Some(&integer)) if is_floating => vec![INTEGER_SLOTS + index, integer],
            (Abi::Microsoft, Some(&integer)) => vec![integer],
            // The first four places on the stack are the callee's, to save its registers in.
            (Abi::Microsoft, None) => vec![STACK + index],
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

/// What every run says of its circumstances.
#[derive(Debug, Clone, Copy)]
pub struct Circumstances {
    pub confinement: Confinement,
    pub body: Rva,
    /// Some of the library's imports are defined nowhere.
    pub lazily_bound: bool,
}

#[derive(Debug)]
pub struct Called {
    pub outcome: std::result::Result<Returned, End>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub circumstances: Circumstances,
}

/// A request to the `onus_run` function of a compiled loop.
#[derive(Debug, Clone, Copy)]
pub struct Loop<'a> {
    pub library: &'a Path,
    pub operation: u64,
    pub start: u64,
    pub end: u64,
    pub data: &'a [u64],
}

#[derive(Debug, Clone, Copy)]
pub struct Looped {
    /// What `onus_run` returned, or how its process ended.
    pub outcome: std::result::Result<u64, End>,
    /// The last position that it published.
    pub current: u64,
    /// `None` where it was stopped while loading.
    pub circumstances: Option<Circumstances>,
}

/// A loop's data as its process left it.
pub struct Memory(Job);

impl Memory {
    pub fn word(&self, at: usize) -> u64 {
        self.0
            .0
            .words()
            .get(DATA.saturating_add(at))
            .map_or(0, |word| word.load(Relaxed))
    }
}

pub struct Harness {
    sandbox: Sandbox,
    entry: Entry,
    /// Outside every run's scratch folder, so that a target cannot rewrite the harness.
    tools: Scratch,
    /// How long one call may take.
    pub timeout: Duration,
    opened: Mutex<BTreeSet<PathBuf>>,
    readable: Readable,
}

impl Harness {
    pub fn new(sandbox: Sandbox, entry: Entry, timeout: Duration) -> Result<Self> {
        let tools = Scratch::new()?;
        let preloaded = matches!(entry.loading, Loading::Dynamic { .. });
        platform::write_program(
            &tools.path().join("harness"),
            if preloaded {
                platform::HARNESS_LIBRARY
            } else {
                platform::HARNESS
            },
        )?;
        let mut readable = Readable::default();
        for file in entry.libraries.iter().chain([&entry.file]) {
            readable.grant(file.path());
            readable.grant_plugins_beside(file.path());
        }
        Ok(Self {
            sandbox,
            entry,
            tools,
            timeout,
            opened: Mutex::default(),
            readable,
        })
    }

    pub fn switches_thread_storage(&self) -> bool {
        matches!(self.entry.loading, Loading::Static { .. })
    }

    fn job(&self, data_words: usize) -> Result<Job> {
        let job = Job(Shared::new(DATA + data_words)?);
        let Entry {
            file,
            loading,
            image_base,
            image_size,
            rva,
            indirect,
            ..
        } = &self.entry;
        let (loading, main) = match loading {
            Loading::Library => (0, None),
            Loading::Libc => (1, None),
            Loading::Dynamic { .. } => (2, None),
            Loading::Static { main } => (3, *main),
        };
        let main = main.map_or(0, |main| image_base + main.0);
        job.set(
            at!(entry),
            &[
                loading,
                image_base + rva.0,
                u64::from(*indirect),
                main,
                *image_base,
                image_base + image_size,
            ],
        );
        job.set_path(at!(target), &file.path)?;
        Ok(job)
    }

    /// A hang is a published position that stands still for longer than the timeout.
    fn execute(
        &self,
        job: &Job,
        output: u64,
        go_on: &mut dyn FnMut(u64) -> bool,
    ) -> Result<(Finished, Option<Circumstances>)> {
        let (scratch, harness, target) = (
            Scratch::new()?,
            self.tools.path().join("harness"),
            &self.entry.file.path,
        );
        let limits = Limits {
            output,
            ..Limits::of(Duration::MAX)
        };
        let run = match &self.entry.loading {
            Loading::Dynamic { .. } if platform::is_executable(target) => {
                Run::new(target, &scratch, limits).env("LD_PRELOAD", harness)
            }
            Loading::Dynamic { interpreter } => Run::new(interpreter, &scratch, limits)
                .args([target])
                .env("LD_PRELOAD", harness),
            _ => Run::new(harness, &scratch, limits),
        };
        let run = run
            .reading(&self.readable)
            .env("ASAN_OPTIONS", "verify_asan_link_order=0:detect_leaks=0");
        let mut last_seen = ((0, job.get(at!(current))), Instant::now());
        let finished = platform::run(self.sandbox.open()?, run, Some(&job.0), &mut || {
            let seen = (job.get(at!(state)), job.get(at!(current)));
            if seen != last_seen.0 {
                last_seen = (seen, Instant::now());
            }
            let patience = if seen.0 < RUNNING {
                LOADING_TIME
            } else {
                self.timeout
            };
            if last_seen.1.elapsed() > patience {
                Some(End::Timeout)
            } else {
                (!go_on(seen.1)).then_some(End::Stopped)
            }
        })?;
        self.entry.file.check()?;
        self.entry.libraries.iter().try_for_each(Pinned::check)?;
        self.note_opened(job);
        let why = match job.get(at!(state)) {
            RUNNING..=DONE => {
                let body = Rva(job.get(at!(body)).wrapping_sub(self.entry.image_base));
                let circumstances = Circumstances {
                    confinement: finished.confinement,
                    body,
                    lazily_bound: job.get(at!(lazily_bound)) != 0,
                };
                return Ok((finished, Some(circumstances)));
            }
            _ if finished.end == End::Stopped => return Ok((finished, None)),
            CANNOT_LOAD => String::from_utf8_lossy(&job.bytes(at!(text), TEXT))
                .trim_end_matches('\0')
                .to_owned(),
            _ => format!(
                "it ended with {} before the call {}",
                finished.end,
                text::clip(&String::from_utf8_lossy(&finished.stderr), 300)
            ),
        };
        Err(Error::not_evaluable(
            Code::CannotLoad,
            format!("cannot load {}: {}", target.display(), why.trim()),
        )
        .hint(
            crate::denied_read(&why)
                .unwrap_or("install what it needs, or test its source with --source"),
        ))
    }

    pub fn let_load(&mut self, library: PathBuf) {
        self.readable.grant(library);
    }

    /// Every library that was loaded at the end of some run so far, but for the harness's own.
    pub fn opened(&self) -> BTreeSet<PathBuf> {
        self.opened
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    fn note_opened(&self, job: &Job) {
        let listed = job.bytes(
            at!(loaded),
            (job.get(at!(loaded_length)) as usize).min(LOADED),
        );
        let paths = listed
            .split(|&byte| byte == 0)
            .map(|name| PathBuf::from(&*String::from_utf8_lossy(name)));
        let foreign = paths.filter(|path| path.is_absolute() && !Scratch::holds(path));
        self.opened
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(foreign);
    }

    pub fn call(&self, arguments: &[Argument], abi: Abi, wants_text: bool) -> Result<Called> {
        let buffer_words = |argument: &Argument| {
            if let Argument::Buffer(bytes) = argument {
                bytes.len().div_ceil(8)
            } else {
                0
            }
        };
        let job = self.job(arguments.iter().map(buffer_words).sum())?;
        let (mut buffers, mut used) = (Vec::new(), 0);
        for (index, (argument, slots)) in
            arguments.iter().zip(slots_of(arguments, abi)?).enumerate()
        {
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

        let (finished, circumstances) =
            self.execute(&job, Limits::of(self.timeout).output, &mut |_| true)?;
        crate::check_interrupt()?;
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

    /// `spare` words of zeros follow the data. `go_on` sees the published position on every tick.
    pub fn run_loop(
        &self,
        request: Loop<'_>,
        spare: usize,
        go_on: &mut dyn FnMut(u64) -> bool,
    ) -> Result<(Looped, Memory)> {
        let job = self.job(request.data.len() + spare)?;
        job.set_path(at!(payload), request.library)?;
        job.set(
            at!(request),
            &[request.operation, request.start, request.end],
        );
        job.set(at!(current), &[request.start]);
        job.set(DATA, request.data);
        let (finished, circumstances) = self.execute(&job, 0, go_on)?;
        let outcome = if job.get(at!(state)) == DONE {
            Ok(job.get(at!(integer_result)))
        } else {
            Err(finished.end)
        };
        Ok((
            Looped {
                outcome,
                current: job.get(at!(current)).clamp(request.start, request.end),
                circumstances,
            },
            Memory(job),
        ))
    }
}

/// Whether this is what libstdc++ or libc++ writes before it aborts because nothing catches an exception.
fn is_uncaught(stderr: &[u8]) -> bool {
    onus_core::regex!("terminate called after throwing an instance of|terminating (due to|with) uncaught exception").is_match(&String::from_utf8_lossy(stderr))
}
