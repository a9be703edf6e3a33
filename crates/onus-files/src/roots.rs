//! Keeps a process that serves an agent to the folders that its user named.

use std::cell::Cell;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use onus_core::{Code, Error, Result, text};

static ROOTS: OnceLock<Vec<PathBuf>> = OnceLock::new();
static SCRATCH: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
thread_local!(static IS_OWN: Cell<bool> = const { Cell::new(false) });

/// `roots` are canonical. Until this is called, every path is allowed.
pub fn confine(roots: Vec<PathBuf>) {
    ROOTS.get_or_init(|| roots);
}

pub fn allow_scratch(folder: &Path) {
    if ROOTS.get().is_some() {
        SCRATCH
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(folder.to_owned());
    }
}

/// For files that onus chooses itself, such as its configuration.
pub fn own<T>(work: impl FnOnce() -> T) -> T {
    let before = IS_OWN.replace(true);
    let done = work();
    IS_OWN.set(before);
    done
}

/// Where a path leads through links, even if its end does not exist yet.
fn resolve(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let existing = path
        .ancestors()
        .find(|above| above.symlink_metadata().is_ok())?;
    let rest = path
        .strip_prefix(existing)
        .ok()
        .filter(|rest| rest.components().all(|part| part != Component::ParentDir))?;
    Some(existing.canonicalize().ok()?.join(rest))
}

pub fn check_within(roots: &[PathBuf], path: &Path) -> Result<()> {
    if resolve(path).is_some_and(|real| roots.iter().any(|root| real.starts_with(root))) {
        return Ok(());
    }
    let listed = text::join(roots.iter().map(|root| root.display()), ", ");
    Err(Error::refused(
        Code::OutsideRoots,
        format!("{} is outside {listed}", path.display()),
    )
    .hint("ask the user to copy it there, or to add its folder with `onus mcp --root`"))
}

pub fn check_read(path: &Path) -> Result<()> {
    check(path, &[])
}

/// `also` are folders that are open to this one kind of access.
pub(crate) fn check(path: &Path, also: &[&str]) -> Result<()> {
    let Some(roots) = ROOTS.get().filter(|_| !IS_OWN.get()) else {
        return Ok(());
    };
    let mut others = SCRATCH
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .clone();
    others.extend(also.iter().map(PathBuf::from));
    check_within(&others, path).or_else(|_| check_within(roots, path))
}

/// A file in a repository's own folder can run code, and one in a ledger's can replace the log.
pub fn check_write(path: &Path) -> Result<()> {
    let is_kept = |part: &std::ffi::OsStr| {
        part == ".git" || part == ".onus" || part.to_string_lossy().starts_with("ledger.db")
    };
    if ROOTS.get().is_some()
        && !IS_OWN.get()
        && resolve(path).is_some_and(|real| real.iter().any(is_kept))
    {
        return Err(Error::refused(
            Code::OutsideRoots,
            format!("{} belongs to git or to a ledger", path.display()),
        ));
    }
    check(path, &[])
}
