//! Runs a program from an argument list: no network, reads of only what it needs, writes only in its scratch folder,
//! and limits.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use onus_core::evidence::{Environment, Isolation};
use onus_core::{Code, Error, Result, regex, text};
use onus_files::MIB;

use crate::readable::{Grants, Readable, home, is_secret_name};
use crate::{End, platform};

#[derive(Debug, Clone, Copy, Default)]
pub struct Sandbox {
    /// The user's explicit consent to run code where this machine offers no isolation.
    pub allow_unconfined: bool,
    /// Nothing may run at all.
    pub is_closed: bool,
    /// What the user lets every run read, beyond what it needs.
    pub also_readable: &'static [PathBuf],
    /// The ledger and its keys, wherever they lie.
    pub private: &'static [PathBuf],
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
        Self {
            time,
            memory: 2048 * MIB,
            output: 16 * MIB,
        }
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
pub struct Scratch(onus_files::TempDir);

/// The scratch folders that exist now.
static SCRATCH_FOLDERS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

fn scratch_folders() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    SCRATCH_FOLDERS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Scratch {
    fn drop(&mut self) {
        scratch_folders().remove(self.path());
    }
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let folder = onus_files::temporary_folder()?;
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
    /// Beyond the system's folders, the program's own files and the scratch folders.
    pub readable: Readable,
    pub input: Input,
    pub limits: Limits,
    /// Gives it a loopback interface of its own, where namespaces work.
    pub private_loopback: bool,
    /// Its stderr goes to its stdout, so that their lines keep their order.
    pub has_one_output: bool,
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
            readable: Readable::default(),
            input: Input::Nothing,
            limits,
            private_loopback: false,
            has_one_output: false,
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

    #[must_use]
    pub fn reading(mut self, readable: &Readable) -> Self {
        self.readable.add(readable);
        self
    }
}

/// The isolation that a run really had.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Confinement {
    pub namespaces: bool,
    pub landlock: bool,
    pub seccomp: bool,
    pub also_readable: &'static [PathBuf],
}

impl Confinement {
    /// Seccomp shuts the network; either of the others shuts the file system.
    pub fn suffices(self) -> bool {
        self.seccomp && (self.namespaces || self.landlock)
    }

    pub fn environment(self) -> Environment {
        let parts = [
            (self.namespaces, "namespaces"),
            (self.landlock, "landlock"),
            (self.seccomp, "seccomp"),
        ];
        let obtained: Vec<_> = parts
            .iter()
            .filter(|(had, _)| *had)
            .map(|&(_, name)| name)
            .collect();
        Environment {
            id: if obtained.is_empty() {
                "unconfined".to_owned()
            } else {
                obtained.join("+")
            },
            platform: std::env::consts::OS.to_owned(),
            architecture: std::env::consts::ARCH.to_owned(),
            isolation: match self {
                _ if !self.suffices() => Isolation::None,
                Self {
                    namespaces: true, ..
                } => Isolation::Container,
                _ => Isolation::Process,
            },
        }
    }

    pub fn limitation(self) -> Option<String> {
        if !self.suffices() {
            return Some("It ran with no sandbox.".to_owned());
        }
        AlsoRead::of(self.also_readable).map(|also_read| also_read.0)
    }
}

/// The limitation of a run that the user let read more.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AlsoRead(String);

impl AlsoRead {
    const START: &str = "With --allow-read, it could also read";

    pub fn of(paths: &[PathBuf]) -> Option<Self> {
        if paths.is_empty() {
            return None;
        }
        Some(Self(format!(
            "{} {}.",
            Self::START,
            text::join(paths.iter().map(|path| path.display()), ", ")
        )))
    }

    /// Finds it among the sentences that a record stores.
    pub fn among(limitations: &[String]) -> Option<Self> {
        limitations
            .iter()
            .find(|sentence| sentence.starts_with(Self::START))
            .cloned()
            .map(Self)
    }
}

/// A hint for a program whose output shows that it was kept from a file. Without Landlock, such a file seems not to exist.
pub fn denied_read(output: &str) -> Option<&'static str> {
    let is_kept_back = |word: &str| {
        (word.starts_with('/') && Path::new(word).exists())
            || word.rsplit('/').next().is_some_and(is_secret_name)
    };
    let seems_absent = |line: &str| {
        regex!(r"No such file|ENOENT").is_match(line)
            && line.split([' ', ':', '\'', '"']).skip(1).any(is_kept_back)
    };
    (regex!(r"(?i)permission denied|EACCES|ModuleNotFoundError|Cannot find module")
        .is_match(output)
        || output.lines().take(1000).any(seems_absent))
    .then_some("the sandbox may have kept it from a file; `--allow-read PATH` lets it read one")
}

#[derive(Debug)]
pub struct Finished {
    pub end: End,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub confinement: Confinement,
    /// What it tried to get, and this machine's sandbox cannot give for want of namespaces.
    pub lacked: Option<&'static str>,
}

impl Finished {
    /// For a run that went wrong: that shows nothing about the program if the sandbox may be the cause.
    pub fn check_was_not_hindered(&self) -> Result<()> {
        let Some(lacked) = self.lacked else {
            return Ok(());
        };
        let why =
            format!("the run asked for {lacked}, which the sandbox cannot give on this machine");
        Err(Error::not_evaluable(Code::Sandbox, why)
            .hint("run it where user namespaces are allowed"))
    }

    /// The line of its output that best says what went wrong, as the end of a sentence. Tools end with a summary, a stack or
    /// their version, so that is the first line that names an error, and only failing that the last.
    pub fn complaint(&self) -> String {
        let output = [&self.stderr, &self.stdout].map(|bytes| {
            regex!(r"\x1b\[[0-9;]*m")
                .replace_all(&String::from_utf8_lossy(bytes), "")
                .into_owned()
        });
        let names_an_error = regex!(
            r"^\s*(E\s+)?[\w.]*(Error|Exception)\b[^(]*: |^error(\[\w+\])?: |: (fatal )?error: |^\S+\.go:\d+:\d+: |^(go|panic): |undefined reference|No module named|No rule to make|: (command )?not found$|Permission denied"
        );
        let first_error = output
            .iter()
            .flat_map(|text| text.lines())
            .find(|line| names_an_error.is_match(line));
        let last = || {
            output.iter().find_map(|text| {
                text.lines()
                    .rfind(|line| line.contains(char::is_alphanumeric))
            })
        };
        let said = first_error
            .or_else(last)
            .map(|line| format!("; it printed: {}", text::clip(line.trim(), 240)));
        said.unwrap_or_default() + &self.hint()
    }

    /// The hint of [`denied_read`], as the end of a sentence.
    pub fn hint(&self) -> String {
        let hint = [&self.stderr, &self.stdout]
            .into_iter()
            .find_map(|bytes| denied_read(&String::from_utf8_lossy(bytes)));
        hint.map(|hint| format!("; {hint}")).unwrap_or_default()
    }
}

impl Sandbox {
    #[cfg_attr(not(runs_code), allow(dead_code))]
    pub(crate) fn grants(self, run: &Run<'_>) -> Grants {
        static SYSTEM: LazyLock<Readable> = LazyLock::new(Readable::system);
        let mut readable = run.readable.clone();
        readable.add(&SYSTEM);
        // One command's scratch folders hold its harness, and what it built for this run.
        scratch_folders()
            .iter()
            .for_each(|folder| readable.grant(folder));
        if !Scratch::holds(&run.program) {
            readable.grant_program(&run.program);
        }
        self.private
            .iter()
            .chain(&home())
            .for_each(|path| readable.hide(path));
        readable.grants(self.also_readable)
    }

    pub(crate) fn open(self) -> Result<Self> {
        let closed = || {
            Error::refused(Code::NoExec, "this would run code")
                .hint("the user must start `onus mcp --allow-exec`")
        };
        if self.is_closed {
            Err(closed())
        } else {
            Ok(self)
        }
    }

    /// Makes a program and runs it, as every build does. Returns the isolation that this machine gives.
    pub fn trial(self) -> Result<Confinement> {
        let scratch = Scratch::new()?;
        let script = "echo '#!/bin/sh' > made && chmod +x made && touch made && ./made";
        let run =
            Run::new("/bin/sh", &scratch, Limits::of(Duration::from_secs(10))).args(["-c", script]);
        let finished = Self {
            is_closed: false,
            ..self
        }
        .run(run.with_toolchains())?;
        if finished.end != End::Exit(0) {
            let said = String::from_utf8_lossy(&finished.stderr);
            return Err(Error::not_evaluable(
                Code::Sandbox,
                format!("a program that is made in it does not run: {}", said.trim()),
            ));
        }
        Ok(finished.confinement)
    }

    /// Returns when the program and every process that it started are gone.
    pub fn run(self, run: Run<'_>) -> Result<Finished> {
        let finished = platform::run(self.open()?, run, None, &mut || None)?;
        crate::check_interrupt().map(|()| finished)
    }
}

pub fn require_program(name: &Path) -> Result<PathBuf> {
    find_program(name).ok_or_else(|| {
        Error::not_evaluable(
            Code::NoProgram,
            format!("there is no program {}", name.display()),
        )
        .hint(format!(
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
