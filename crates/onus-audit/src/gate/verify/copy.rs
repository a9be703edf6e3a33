//! The copy of the project on which a proof runs, and which of its files a run reads.

use std::collections::BTreeSet;
use std::fs::{File, FileTimes};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use onus_core::Result;
use onus_flow::{Installed, ProjectCopy, copy_tree, walk};
use onus_git::Oid;
use onus_runner::{Sandbox, holds_packages, is_secret_name};

use crate::gate::project::Project;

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

/// Of a revision, or of the working tree with all that is uncommitted or ignored, but for its secrets.
pub fn of(
    project: &Project,
    installed: &Installed,
    revision: Option<&Oid>,
    sandbox: Sandbox,
    committed: &BTreeSet<PathBuf>,
) -> Result<ProjectCopy> {
    let mut copy = ProjectCopy::new(&project.start)?;
    match revision.or(project.head.as_ref().filter(|_| project.is_bare())) {
        Some(commit) => project.git()?.check_out(commit, &copy.root)?,
        None => copy_tree(&project.root, &copy.root, &|path| {
            installed.holds(path) || is_withheld(project, sandbox, committed, path)
        })?,
    }
    if let Some(head) = revision.or(project.head.as_ref()) {
        project.git()?.lend_history(&copy.root, head)?;
    }
    copy.borrow(installed)?;
    // A leak that has nothing to do with the finding would change how its proof ends.
    copy.launcher.set("ASAN_OPTIONS", "detect_leaks=0");
    // Go would answer with the result of an earlier run.
    copy.launcher.set("GOFLAGS", "-count=1");
    Ok(copy)
}

/// Changes when a file is written or replaced.
pub fn identity(copy: &ProjectCopy, path: &str) -> Option<(u64, SystemTime)> {
    let metadata = copy.root.join(path).symlink_metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

/// Sets every access time back, so that [`files_read`] can tell what was opened since.
pub fn forget_reads(copy: &ProjectCopy) -> Result<()> {
    let long_ago = FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH);
    std::fs::write(copy.scratch.path().join("witness"), "read")?;
    File::open(copy.scratch.path().join("witness"))?.set_times(long_ago)?;
    walk(&copy.root, &|_| false, |path, metadata| {
        // A file whose time cannot be set counts as read.
        let _ = metadata
            .is_file()
            .then(|| File::open(copy.root.join(path))?.set_times(long_ago));
        Ok(())
    })
}

/// `None` where the file system keeps no access times.
pub fn files_read(copy: &ProjectCopy) -> Result<Option<BTreeSet<String>>> {
    let was_read = |metadata: &std::fs::Metadata| {
        metadata.is_file()
            && metadata
                .accessed()
                .is_ok_and(|time| time > SystemTime::UNIX_EPOCH)
    };
    let witness = copy.scratch.path().join("witness");
    if !witness
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.is_file())
        || std::fs::read(&witness).is_err()
        || !was_read(&witness.metadata()?)
    {
        return Ok(None);
    }
    let mut read = BTreeSet::new();
    walk(&copy.root, &|_| false, |path, metadata| {
        read.extend(was_read(metadata).then(|| path.to_string_lossy().into_owned()));
        Ok(())
    })?;
    Ok(Some(read))
}
