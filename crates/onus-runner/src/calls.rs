//! Calls a function inside a file, each time in a fresh process. The other side is `linux/harness.c`.

mod job;
mod once;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use onus_binary::{Binary, Platform};
use onus_core::{Code, Error, Result, Rva, text};

pub use self::job::Shims;
use self::job::{CANNOT_LOAD, DATA, DONE, Job, RUNNING, at};
pub use self::once::{Argument, Called, Pointee, Returned};
use crate::foreign::{Guest, Part};
use crate::platform::{self, Shared};
use crate::{Confinement, End, Finished, Limits, Readable, Run, Sandbox, Scratch};

const LOADING_TIME: Duration = Duration::from_secs(30);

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
    /// The address of RVA 0, counted from where the loader says that it put the file.
    pub image_base: u64,
    pub image_size: u64,
    pub rva: Rva,
    /// `rva` is an IFUNC's resolver; the body that it selects is called.
    pub indirect: bool,
}

/// What every run says of its circumstances.
#[derive(Debug, Clone, Copy)]
pub struct Circumstances {
    pub confinement: Confinement,
    pub body: Rva,
    /// Some of the library's imports are defined nowhere.
    pub lazily_bound: bool,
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
    /// What a guest reached that is not here, if that ended the run.
    pub fn lacked(&self) -> Option<Error> {
        self.0.lacked()
    }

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
    pub platform: Platform,
    guest: Option<Guest>,
    /// The target, or the library that it was rewritten as.
    loaded_file: PathBuf,
    /// Of all loops so far.
    shims: Mutex<Shims>,
    entry: Entry,
    /// Outside every run's scratch folder, so that a target cannot rewrite the harness.
    tools: Scratch,
    /// How long one call may take.
    pub timeout: Duration,
    opened: Mutex<BTreeSet<PathBuf>>,
    readable: Readable,
}

impl Harness {
    /// `binary` is the file of `entry`.
    pub fn new(sandbox: Sandbox, binary: &Binary, entry: Entry, timeout: Duration) -> Result<Self> {
        let (tools, platform) = (Scratch::new()?, binary.platform());
        let (part, native) = match entry.loading {
            Loading::Dynamic { .. } => (Part::PreloadedHarness, platform::HARNESS_LIBRARY),
            _ => (Part::Harness, platform::HARNESS),
        };
        let (mut guest, mut loaded_file) = (None, entry.file.path.clone());
        if platform.is_native() {
            platform::write_program(&tools.path().join("harness"), native)?;
        } else {
            loaded_file = guest
                .insert(Guest::new(sandbox, platform, tools.path())?)
                .add(binary)?;
            platform::write_program(
                &tools.path().join("harness"),
                &part.built_for(sandbox, platform)?,
            )?;
        }
        let mut readable = Readable::default();
        for file in entry.libraries.iter().chain([&entry.file]) {
            readable.grant(file.path());
            readable.grant_plugins_beside(file.path());
        }
        Ok(Self {
            sandbox,
            platform,
            guest,
            loaded_file,
            shims: Mutex::default(),
            entry,
            tools,
            timeout,
            opened: Mutex::default(),
            readable,
        })
    }

    /// The emulator's name and version, where there is one.
    pub fn emulator(&self) -> Option<&str> {
        self.guest.as_ref()?.emulator_name.as_deref()
    }

    /// Whether a claim's C that defines this name supplies one of the target's imports.
    pub fn can_be_supplied(&self, name: &str) -> bool {
        self.guest.as_ref().is_some_and(|guest| guest.lacks(name))
    }

    /// Those that its loops have reached so far.
    pub fn shims(&self) -> Shims {
        self.shims
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub fn switches_thread_storage(&self) -> bool {
        matches!(self.entry.loading, Loading::Static { .. })
    }

    fn job(&self, data_words: usize) -> Result<Job> {
        let job = Job(Shared::new(DATA + data_words)?);
        let Entry {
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
        job.set_path(at!(target), &self.loaded_file)?;
        job.set_path(at!(tools), self.tools.path())?;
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
            loading if let Some(guest) = &self.guest => {
                let is_program = matches!(loading, Loading::Dynamic { .. });
                let (program, arguments) = guest.command(&harness, is_program.then_some(target));
                Run::new(program, &scratch, limits).args(arguments)
            }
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
            _ if let Some(lacked) = job.lacked() => {
                return Err(lacked.at(format!("while {} started", target.display())));
            }
            CANNOT_LOAD => job.message(),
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

    /// Lets its runs load another build for the same platform, with the libraries that this needs. Returns the path to load.
    pub fn let_load(&mut self, other: &Binary, libraries: &[Pinned]) -> Result<PathBuf> {
        let path = other.path().canonicalize()?;
        for file in libraries.iter().map(Pinned::path).chain([path.as_path()]) {
            self.readable.grant(file);
        }
        self.guest
            .as_mut()
            .map_or(Ok(path), |guest| guest.add(other))
    }

    /// Every library that was loaded at the end of some run so far, but for the harness's own.
    pub fn opened(&self) -> BTreeSet<PathBuf> {
        self.opened
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    fn note_opened(&self, job: &Job) {
        let paths = job
            .texts(at!(loaded), job.get(at!(loaded_length)) as usize)
            .into_iter()
            .map(PathBuf::from);
        let foreign = paths.filter(|path| path.is_absolute() && !Scratch::holds(path));
        self.opened
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(foreign);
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
        let (reached, mut shims) = (
            job.shims(),
            self.shims.lock().unwrap_or_else(PoisonError::into_inner),
        );
        shims.starting.extend(reached.starting);
        shims.running.extend(reached.running);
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
