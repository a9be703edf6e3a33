//! Runs a program from an argument list: no network, no writes outside its scratch folder, and limits.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use onus_core::evidence::{Environment, Isolation};
use onus_core::{Error, Result};
use onus_files::MIB;

use crate::{End, platform};

#[derive(Debug, Clone, Copy, Default)]
pub struct Sandbox {
    /// The user's explicit consent to run code where this machine offers no isolation.
    pub allow_unconfined: bool,
    /// Nothing may run at all.
    pub is_closed: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub time: Duration,
    /// Resident memory of all its processes. Address space is not limited, since sanitizers reserve terabytes.
    pub memory: u64,
    /// For each of stdout and stderr. With 0, output is discarded.
    pub output: u64,
}

impl Limits {
    pub fn of(time: Duration) -> Self {
        Self { time, memory: 2048 * MIB, output: 16 * MIB }
    }
}

#[derive(Debug, Default)]
pub enum Input {
    #[default]
    Nothing,
    Bytes(Vec<u8>),
    /// Passed on as it comes, until the sender is dropped.
    Stream(Receiver<Vec<u8>>),
}

/// A folder that is removed when dropped.
#[derive(Debug)]
pub struct Scratch(tempfile::TempDir);

/// The scratch folders that exist now.
static SCRATCH_FOLDERS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

fn scratch_folders() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    SCRATCH_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Scratch {
    fn drop(&mut self) {
        scratch_folders().remove(self.path());
    }
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let failed = |error| {
            Error::not_evaluable("io", format!("cannot make a scratch folder: {error}"))
                .hint("set TMPDIR to a folder that you can write")
        };
        let parent = std::env::temp_dir().canonicalize().map_err(failed)?;
        let folder = tempfile::Builder::new().prefix("onus-").tempdir_in(parent).map_err(failed)?;
        onus_files::roots::allow_scratch(folder.path());
        scratch_folders().insert(folder.path().to_owned());
        Ok(Self(folder))
    }

    /// Whether `path` lies in a scratch folder of this process.
    pub(crate) fn holds(path: &Path) -> bool {
        let folders = scratch_folders();
        path.ancestors().any(|folder| folders.contains(folder))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

#[derive(Debug)]
pub struct Run<'a> {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    /// The only place that it may write; also its home and temporary folder.
    pub scratch: &'a Path,
    pub folder: PathBuf,
    /// Added to a clean environment.
    pub environment: Vec<(OsString, OsString)>,
    pub input: Input,
    pub limits: Limits,
    /// Gives it a loopback interface of its own, where namespaces work.
    pub private_loopback: bool,
}

impl<'a> Run<'a> {
    pub fn new(program: impl Into<PathBuf>, scratch: &'a Scratch, limits: Limits) -> Self {
        let scratch = scratch.path();
        let (arguments, environment) = (Vec::new(), Vec::new());
        Self {
            program: program.into(),
            arguments,
            scratch,
            folder: scratch.to_owned(),
            environment,
            input: Input::Nothing,
            limits,
            private_loopback: false,
        }
    }

    #[must_use]
    pub fn args<T: Into<OsString>>(mut self, arguments: impl IntoIterator<Item = T>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    #[must_use]
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// For toolchains, which find their parts on the user's PATH.
    #[must_use]
    pub fn with_users_path(self) -> Self {
        match std::env::var_os("PATH") {
            Some(path) => self.env("PATH", path),
            None => self,
        }
    }
}

/// The isolation that a run really had.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Confinement {
    pub namespaces: bool,
    pub landlock: bool,
    pub seccomp: bool,
}

impl Confinement {
    /// Seccomp shuts the network; either of the others shuts the file system.
    pub fn suffices(self) -> bool {
        self.seccomp && (self.namespaces || self.landlock)
    }

    pub fn environment(self) -> Environment {
        let parts = [(self.namespaces, "namespaces"), (self.landlock, "landlock"), (self.seccomp, "seccomp")];
        let obtained: Vec<_> = parts.iter().filter(|(had, _)| *had).map(|&(_, name)| name).collect();
        Environment {
            id: if obtained.is_empty() { "unconfined".to_owned() } else { obtained.join("+") },
            platform: std::env::consts::OS.to_owned(),
            architecture: std::env::consts::ARCH.to_owned(),
            isolation: match self {
                _ if !self.suffices() => Isolation::None,
                Self { namespaces: true, .. } => Isolation::Container,
                _ => Isolation::Process,
            },
        }
    }

    pub fn limitation(self) -> Option<&'static str> {
        (!self.suffices()).then_some("It ran with no sandbox.")
    }
}

#[derive(Debug)]
pub struct Finished {
    pub end: End,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub confinement: Confinement,
}

impl Sandbox {
    pub(crate) fn open(self) -> Result<Self> {
        let closed =
            || Error::refused("no-exec", "this would run code").hint("the user must start `onus mcp --allow-exec`");
        if self.is_closed { Err(closed()) } else { Ok(self) }
    }

    /// Runs onus itself, to learn what isolation this machine gives.
    pub fn trial(self) -> Result<Confinement> {
        let scratch = Scratch::new()?;
        let limits = Limits::of(Duration::from_secs(10));
        let run = Run { arguments: vec!["--version".into()], ..Run::new(std::env::current_exe()?, &scratch, limits) };
        Self { is_closed: false, ..self }.run(run).map(|finished| finished.confinement)
    }

    /// Returns when the program and every process that it started are gone.
    pub fn run(self, run: Run<'_>) -> Result<Finished> {
        let finished = platform::run(self.open()?, run, None, &mut || None)?;
        crate::check_interrupt().map(|()| finished)
    }
}

pub fn require_program(name: &Path) -> Result<PathBuf> {
    find_program(name).ok_or_else(|| {
        Error::not_evaluable("no-program", format!("there is no program {}", name.display())).hint(format!(
            "install {}, or name one in this folder as ./NAME",
            name.file_name().unwrap_or_default().display()
        ))
    })
}

/// Resolves a program as a shell would, to an absolute path.
pub fn find_program(name: &Path) -> Option<PathBuf> {
    if name.components().count() > 1 {
        return std::path::absolute(name).ok().filter(|path| path.is_file());
    }
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(name))
        .find(|path| platform::is_executable(path))
}
