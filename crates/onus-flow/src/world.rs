//! What the second party supplies for a replay. Nothing here comes from a record.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use onus_core::evidence::Subject;
use onus_core::probe::Content;
use onus_core::{Code, Digest, Error, Result};
use onus_git::{Oid, Repository};
use onus_ledger::{Authorization, Ledger};
use onus_runner::{Sandbox, Scratch};

use crate::installed::{Installed, Lent};

pub struct World<'a> {
    pub ledger: &'a Ledger,
    pub sandbox: Sandbox,
    /// Files to try before the path in a record. Only one with the record's digest is used.
    pub targets: &'a [PathBuf],
    /// The repository, or the project's folder.
    pub project: &'a Path,
    pub advisories: Option<&'a Path>,
    pub coverage: Option<&'a Path>,
    pub allow_exec: bool,
    pub authorization: Authorization,
    pub today: jiff::civil::Date,
}

/// A throwaway folder with a commit's files and those that a record carries.
pub struct Checkout {
    pub root: PathBuf,
    scratch: Scratch,
}

impl Checkout {
    pub fn borrow(&self, installed: &Installed) -> Result<Lent> {
        installed.lend(&self.root, self.scratch.path())
    }

    /// A folder that a record names from the root. It is made if no file lay in it.
    pub fn folder(&self, recorded: &str) -> Result<PathBuf> {
        onus_files::check_inside(&self.root, recorded)?;
        let folder = self.root.join(recorded);
        std::fs::create_dir_all(&folder)?;
        Ok(folder.canonicalize()?)
    }
}

impl World<'_> {
    /// Opens the file that a record is about, and has it authorized. `open` also gives the subject of what it opened.
    pub fn open_target<T>(
        &self,
        subject: &Subject,
        open: impl Fn(&Path) -> Result<(T, Subject)>,
    ) -> Result<T> {
        self.open_digest(subject.sha256(), &subject.local_path, open)
    }

    /// `recorded_path` is where the first party had the file.
    pub fn open_digest<T>(
        &self,
        digest: Digest,
        recorded_path: &str,
        open: impl Fn(&Path) -> Result<(T, Subject)>,
    ) -> Result<T> {
        let recorded = Path::new(recorded_path);
        let name = Path::new(recorded.file_name().unwrap_or_default());
        let guesses = [recorded.to_owned(), self.project.join(name)];
        for path in self.targets.iter().chain(&guesses) {
            if let Ok((opened, subject)) = open(path)
                && subject.sha256() == digest
            {
                self.ledger.authorize(&subject, &self.authorization)?;
                return Ok(opened);
            }
        }
        let message = format!(
            "no file at hand has the digest {} of {}",
            digest.short(),
            name.display()
        );
        Err(Error::not_evaluable(Code::TargetMissing, message).hint("name it with --target FILE"))
    }

    /// A record's commands are a stranger's until the user says that they may run.
    pub fn check_consent(&self, command: &str) -> Result<()> {
        if self.allow_exec {
            return Ok(());
        }
        Err(
            Error::not_evaluable(Code::NeedsConsent, format!("this would run: {command}"))
                .hint("pass --allow-exec to allow it"),
        )
    }

    /// The repository, if it has that commit.
    pub fn repository_with(&self, commit: &Oid) -> Result<Repository> {
        let repository = Repository::open(self.project)
            .map_err(|error| error.hint("name the repository with --repo DIR"))?;
        if repository.try_resolve(commit.as_str()).is_none() {
            let message = format!(
                "{} has no commit {}",
                repository.root.display(),
                commit.short()
            );
            return Err(Error::not_evaluable(Code::NoSuchRevision, message)
                .hint("fetch it, or name another repository with --repo DIR"));
        }
        Ok(repository)
    }

    /// A path that a record gives from the project's root, if it stays inside the project and something is there.
    pub fn in_project(&self, recorded: &str) -> Option<PathBuf> {
        let root = Repository::open(self.project)
            .map_or_else(|_| self.project.to_owned(), |repository| repository.root);
        let real = root.join(recorded).canonicalize().ok()?;
        if real.starts_with(root.canonicalize().ok()?) {
            Some(real)
        } else {
            None
        }
    }

    /// Lays out `commit`, as a repository that borrows the project's history, and then `files`.
    pub fn check_out(
        &self,
        commit: Option<&Oid>,
        files: &BTreeMap<String, Content>,
    ) -> Result<Checkout> {
        let scratch = Scratch::new()?;
        let root = scratch.path().join("project");
        std::fs::create_dir(&root)?;
        if let Some(commit) = commit {
            let repository = self.repository_with(commit)?;
            repository.check_out(commit, &root)?;
            repository.lend_history(&root, commit)?;
        }
        for (path, content) in files {
            onus_files::put_inside(&root, path, &self.ledger.content(content)?)?;
        }
        Ok(Checkout { root, scratch })
    }
}

/// The inverse of [`World::in_project`]: from the root of the project's repository, or else the file's name alone: no path of this machine enters an id.
pub fn recorded_path(project: &Path, path: &Path) -> String {
    let root =
        Repository::open(project).map_or_else(|_| project.to_owned(), |repository| repository.root);
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let (root, path) = (real(&root), real(path));
    let name = Path::new(path.file_name().unwrap_or_default());
    path.strip_prefix(root)
        .unwrap_or(name)
        .to_string_lossy()
        .into_owned()
}
