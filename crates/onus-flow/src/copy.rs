//! A throwaway copy of a project, and runs inside it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use onus_core::{Error, Result, regex, text};
use onus_runner::{Finished, Limits, Readable, Run, Sandbox, Scratch, require_program};

use crate::installed::{Installed, Lent};

/// The `NAME=value` words with which a command starts, and the rest of it.
pub fn split_assignments(words: &[String]) -> (&[String], &[String]) {
    words.split_at(
        words
            .iter()
            .take_while(|word| regex!(r"^[A-Za-z_]\w*=").is_match(word))
            .count(),
    )
}

/// How the commands of a project are run, wherever its files lie.
#[derive(Debug, Clone, Default)]
pub struct Launcher {
    /// The folder in which they start.
    pub folder: PathBuf,
    pub readable: Readable,
    /// Searched for programs before the user's PATH.
    pub shims: Option<PathBuf>,
    environment: BTreeMap<String, String>,
}

fn add_to(environment: &mut BTreeMap<String, String>, name: &str, value: &str) {
    // These are lists, to which both onus and the command add.
    let separator = match name {
        "PYTHONPATH" | "ASAN_OPTIONS" | "UBSAN_OPTIONS" => Some(":"),
        "PYTEST_ADDOPTS" | "NODE_OPTIONS" | "GOFLAGS" => Some(" "),
        _ => None,
    };
    let joined = match (environment.get(name), separator) {
        (Some(earlier), Some(separator)) => format!("{earlier}{separator}{value}"),
        _ => value.to_owned(),
    };
    environment.insert(name.to_owned(), joined);
}

impl Launcher {
    pub fn new(folder: PathBuf) -> Self {
        let mut launcher = Self {
            folder,
            ..Self::default()
        };
        // There is no network, and these tools would otherwise wait for it, or write among the installed packages.
        for (name, value) in [
            ("CARGO_NET_OFFLINE", "true"),
            ("GOPROXY", "off"),
            ("UV_NO_SYNC", "1"),
            ("npm_config_offline", "true"),
            ("npm_config_update_notifier", "false"),
            ("GIT_PAGER", "cat"),
        ] {
            launcher.set(name, value);
        }
        launcher
    }

    /// Sets a variable of the environment, or adds to it where it is a list.
    pub fn set(&mut self, name: &str, value: &str) {
        add_to(&mut self.environment, name, value);
    }

    pub fn borrow(&mut self, lent: &Lent) {
        self.readable.add(&lent.readable);
        for folder in &lent.python_path {
            self.set("PYTHONPATH", &folder.to_string_lossy());
        }
    }

    fn program(&self, name: &str) -> Result<PathBuf> {
        if name.contains('/') {
            return require_program(&self.folder.join(name));
        }
        let shim = self
            .shims
            .as_ref()
            .map(|folder| folder.join(name))
            .filter(|path| path.is_file());
        shim.map_or_else(|| require_program(Path::new(name)), Ok)
    }

    /// The command may start with `NAME=value`.
    pub fn prepare<'a>(
        &self,
        words: &[String],
        scratch: &'a Scratch,
        limits: Limits,
    ) -> Result<Run<'a>> {
        let (assignments, [program, arguments @ ..]) = split_assignments(words) else {
            return Err(Error::usage(format!(
                "`{}` names no program",
                text::shell_command(words)
            )));
        };
        let mut environment = self.environment.clone();
        let path = std::env::var("PATH").unwrap_or_default();
        environment.insert(
            "PATH".to_owned(),
            self.shims
                .as_ref()
                .map_or(path.clone(), |shims| format!("{}:{path}", shims.display())),
        );
        for (name, value) in assignments.iter().filter_map(|word| word.split_once('=')) {
            add_to(&mut environment, name, value);
        }
        let mut run = Run::new(self.program(program)?, scratch, limits)
            .args(arguments)
            .reading(&self.readable)
            .with_toolchains()
            .with_package_caches()?;
        for (name, value) in environment {
            run = run.env(&name, value);
        }
        Ok(Run {
            folder: self.folder.clone(),
            private_loopback: true,
            ..run
        })
    }
}

/// The folders of git's objects that the one at `objects` borrows from, however indirectly.
fn grant_alternates(objects: &Path, readable: &mut Readable, depth: usize) {
    /// Git follows no more than this.
    const MOST_DEPTH: usize = 6;
    let listed = std::fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
    for folder in listed
        .lines()
        .map(|line| objects.join(line))
        .filter(|folder| depth < MOST_DEPTH && folder.ends_with("objects"))
    {
        grant_alternates(&folder, readable, depth + 1);
        readable.grant(folder);
    }
}

pub struct ProjectCopy {
    /// The home of its runs. It holds the root.
    pub scratch: Scratch,
    pub root: PathBuf,
    pub launcher: Launcher,
}

impl ProjectCopy {
    /// An empty one, whose commands start in the folder `start`.
    pub fn new(start: &Path) -> Result<Self> {
        let scratch = Scratch::new()?;
        let root = scratch.path().join("project");
        std::fs::create_dir(&root)?;
        Ok(Self {
            launcher: Launcher::new(root.join(start)),
            scratch,
            root,
        })
    }

    /// Once its files are there, and before anything has run, it borrows the checkout's packages and history.
    pub fn borrow(&mut self, installed: &Installed) -> Result<()> {
        self.launcher
            .borrow(&installed.lend(&self.root, self.scratch.path())?);
        grant_alternates(
            &self.root.join(".git/objects"),
            &mut self.launcher.readable,
            0,
        );
        Ok(())
    }

    pub fn run(&self, sandbox: Sandbox, words: &[String], limits: Limits) -> Result<Finished> {
        sandbox.run(self.launcher.prepare(words, &self.scratch, limits)?)
    }
}
