//! A throwaway copy of the project, and runs inside it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{File, FileTimes};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use onus_core::{Code, Error, Result};
use onus_git::Oid;
use onus_runner::{
    Finished, Limits, Readable, Run, Sandbox, Scratch, holds_packages, is_secret_name,
    require_program,
};

use crate::gate::project::Project;
use crate::source::tidy_path;

const MOST_BYTES: u64 = 8 << 30;
const LEFT_OUT: [&str; 3] = [".git", ".onus", "__pycache__"];

pub struct Copy {
    pub scratch: Scratch,
    pub root: PathBuf,
    start: PathBuf,
    /// What the copy borrows from the project: its history, and packages that are only linked into it.
    borrowed: Readable,
    pub environment: Vec<(&'static str, OsString)>,
    /// Searched for programs before the user's PATH.
    pub shims: Option<PathBuf>,
}

/// Visits all below `root` but what is left out, each folder before its content. Links are not followed.
fn walk(
    root: &Path,
    is_withheld: &dyn Fn(&Path) -> bool,
    mut visit: impl FnMut(&Path, &std::fs::Metadata) -> Result<()>,
) -> Result<()> {
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        for entry in root
            .join(&folder)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
        {
            let (path, metadata) = (folder.join(entry.file_name()), entry.metadata()?);
            // The project may hold the temporary folder, and with it this very copy.
            let is_scratch = entry.file_name().to_string_lossy().starts_with("onus-")
                && root.join(&folder) == std::env::temp_dir();
            if !is_scratch
                && !is_withheld(&path)
                && LEFT_OUT.iter().all(|name| entry.file_name() != *name)
            {
                visit(&path, &metadata)?;
                if metadata.is_dir() {
                    pending.push(path);
                }
            }
        }
    }
    Ok(())
}

/// Whether a file of the working tree stays out of the copy: the ledger, and a secret that was never committed.
pub fn is_withheld(
    project: &Project,
    sandbox: Sandbox,
    committed: &BTreeSet<PathBuf>,
    path: &Path,
) -> bool {
    let whole = project.root.join(path);
    let names: Vec<_> = path.iter().map(|name| name.to_string_lossy()).collect();
    let packages = names
        .iter()
        .position(|name| holds_packages(name))
        .unwrap_or(names.len());
    // A package may be called anything, and none starts with a dot.
    let mut own = names[..packages]
        .iter()
        .chain(names.get(packages + 1).filter(|name| name.starts_with('.')));
    let is_secret = own.any(|name| is_secret_name(name) || name.starts_with("ledger.db"));
    let leads_to = |paths: &BTreeSet<PathBuf>| {
        paths
            .range(path.to_owned()..)
            .next()
            .is_some_and(|next| next.starts_with(path))
    };
    let is_allowed = sandbox
        .also_readable
        .iter()
        .any(|allowed| whole.starts_with(allowed) || allowed.starts_with(&whole));
    (is_secret && !leads_to(committed) || sandbox.private.contains(&whole)) && !is_allowed
}

/// The folders of git's objects that the one at `objects` borrows from, however indirectly.
fn grant_alternates(objects: &Path, borrowed: &mut Readable, depth: usize) {
    /// Git follows no more than this.
    const MOST_DEPTH: usize = 6;
    let listed = std::fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
    for folder in listed
        .lines()
        .map(|line| objects.join(line))
        .filter(|folder| depth < MOST_DEPTH && folder.ends_with("objects"))
    {
        grant_alternates(&folder, borrowed, depth + 1);
        borrowed.grant(folder);
    }
}

fn copy_tree(from: &Path, to: &Path, is_withheld: &dyn Fn(&Path) -> bool) -> Result<()> {
    let mut bytes = 0;
    walk(from, is_withheld, |path, metadata| {
        bytes += metadata.len();
        if bytes > MOST_BYTES {
            return Err(Error::not_evaluable(
                Code::TooLarge,
                format!("{} holds more than the limit of 8 GiB", from.display()),
            )
            .hint("verify in a fresh clone"));
        }
        let (source, target) = (from.join(path), to.join(path));
        if metadata.is_dir() {
            std::fs::create_dir(target)?;
        } else if metadata.is_file() {
            std::fs::copy(&source, &target)
                .map_err(|error| onus_files::cannot_read(&source, &error))?;
            // Build tools compare these times.
            File::open(target)?.set_modified(metadata.modified()?)?;
        }
        #[cfg(unix)]
        if metadata.is_symlink() {
            std::os::unix::fs::symlink(source.read_link()?, to.join(path))?;
        }
        Ok(())
    })
}

impl Copy {
    /// Of a revision, or of the working tree with all that is uncommitted or ignored, but for its secrets.
    pub fn new(
        project: &Project,
        revision: Option<&Oid>,
        sandbox: Sandbox,
        committed: &BTreeSet<PathBuf>,
    ) -> Result<Self> {
        let scratch = Scratch::new()?;
        let root = scratch.path().join("project");
        std::fs::create_dir(&root)?;
        match revision.or(project.head.as_ref().filter(|_| project.is_bare())) {
            Some(commit) => project.git()?.check_out(commit, &root)?,
            None => copy_tree(&project.root, &root, &|path| {
                is_withheld(project, sandbox, committed, path)
            })?,
        }
        if let Some(head) = revision.or(project.head.as_ref()) {
            project.git()?.lend_history(&root, head)?;
        }
        let mut borrowed = Readable::default();
        if project.head.is_some() {
            grant_alternates(&root.join(".git/objects"), &mut borrowed, 0);
        }
        // A committed link is a stranger's word on where the packages are, and grants nothing.
        for name in onus_flow::PACKAGE_FOLDERS.map(Path::new) {
            if root.join(name).is_symlink() && !committed.contains(name) && project.head.is_some() {
                borrowed.grant(root.join(name));
            }
        }
        Ok(Self {
            start: root.join(&project.start),
            borrowed,
            scratch,
            root,
            environment: Vec::new(),
            shims: None,
        })
    }

    /// Writes a file by its path from the root.
    pub fn put(&self, path: &str, bytes: &[u8]) -> Result<()> {
        onus_files::put_inside(&self.root, &tidy_path(path), bytes)
    }

    pub fn run(&self, sandbox: Sandbox, words: &[String], time: Duration) -> Result<Finished> {
        let name = Path::new(&words[0]);
        let shim = self
            .shims
            .as_ref()
            .map(|folder| folder.join(name))
            .filter(|path| path.is_file());
        let program = match words[0].contains('/') {
            true => require_program(&self.start.join(name))?,
            false => shim.map_or_else(|| require_program(name), Ok)?,
        };
        let search = self.shims.iter().cloned().chain(
            std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
                .collect::<Vec<_>>(),
        );
        let mut run = Run::new(program, &self.scratch, Limits::of(time))
            .args(&words[1..])
            .reading(&self.borrowed)
            .with_toolchains()
            .with_package_caches()?
            .env("PATH", std::env::join_paths(search).unwrap_or_default());
        // A leak that has nothing to do with the finding would change how its proof ends.
        run = run
            .env("ASAN_OPTIONS", "detect_leaks=0")
            .env("GIT_PAGER", "cat");
        run = self
            .environment
            .iter()
            .fold(run, |run, (name, value)| run.env(name, value));
        sandbox.run(Run {
            folder: self.start.clone(),
            private_loopback: true,
            ..run
        })
    }

    /// Changes when a file is written or replaced.
    pub fn identity(&self, path: &str) -> Option<(u64, SystemTime)> {
        let metadata = self.root.join(path).symlink_metadata().ok()?;
        Some((metadata.len(), metadata.modified().ok()?))
    }

    /// Sets every access time back, so that [`Copy::files_read`] can tell what was opened since.
    pub fn forget_reads(&self) -> Result<()> {
        let long_ago = FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH);
        std::fs::write(self.scratch.path().join("witness"), "read")?;
        File::open(self.scratch.path().join("witness"))?.set_times(long_ago)?;
        walk(&self.root, &|_| false, |path, metadata| {
            // A file whose time cannot be set counts as read.
            let _ = metadata
                .is_file()
                .then(|| File::open(self.root.join(path))?.set_times(long_ago));
            Ok(())
        })
    }

    /// `None` where the file system keeps no access times.
    pub fn files_read(&self) -> Result<Option<BTreeSet<String>>> {
        let was_read = |metadata: &std::fs::Metadata| {
            metadata.is_file()
                && metadata
                    .accessed()
                    .is_ok_and(|time| time > SystemTime::UNIX_EPOCH)
        };
        let witness = self.scratch.path().join("witness");
        if !witness
            .symlink_metadata()
            .is_ok_and(|metadata| metadata.is_file())
            || std::fs::read(&witness).is_err()
            || !was_read(&witness.metadata()?)
        {
            return Ok(None);
        }
        let mut read = BTreeSet::new();
        walk(&self.root, &|_| false, |path, metadata| {
            read.extend(was_read(metadata).then(|| path.to_string_lossy().into_owned()));
            Ok(())
        })?;
        Ok(Some(read))
    }
}
