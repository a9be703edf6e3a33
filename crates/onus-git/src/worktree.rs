//! The working tree: what is uncommitted, and copies of it.

use std::path::{Path, PathBuf};

use onus_core::{Error, Result, text};

use crate::process::Git;
use crate::{Oid, Repository};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Uncommitted {
    Staged,
    /// Also what is not staged, and new files that git does not ignore.
    All,
}

impl Repository {
    fn in_tree(&self, tree: &Path, index: &str) -> Git {
        let view = self.view.path();
        Git::in_folder(tree)
            .env("GIT_DIR", view)
            .env("GIT_WORK_TREE", tree)
            .env("GIT_INDEX_FILE", view.join(index))
    }

    /// The view's own copy of the index, so that the repository is never written to.
    fn with_fresh_index(&self) -> Result<impl Fn() -> Git> {
        if self.bare {
            return Err(Error::usage(format!(
                "{} is a bare repository, with no working tree",
                self.root.display()
            )));
        }
        // A commit hook is told where the index of the coming commit is.
        let of_hook = std::env::var_os("GIT_INDEX_FILE")
            .and_then(|path| PathBuf::from(path).canonicalize().ok());
        let index = of_hook
            .filter(|path| path.starts_with(&self.git_folder))
            .unwrap_or(self.git_folder.join("index"));
        let copy = self.view.path().join("index");
        if let Ok(metadata) = index.metadata() {
            std::fs::copy(index, &copy)?;
            // Git rereads a file that is as new as the index, so the copy must not look newer.
            std::fs::File::options()
                .write(true)
                .open(&copy)?
                .set_modified(metadata.modified()?)?;
        }
        for entry in self.git_folder.read_dir()?.flatten() {
            if entry
                .file_name()
                .to_string_lossy()
                .starts_with("sharedindex.")
            {
                std::fs::copy(entry.path(), self.view.path().join(entry.file_name()))?;
            }
        }
        Ok(|| self.in_tree(&self.root, "index"))
    }

    /// The uncommitted state as a tree, which exists in the view alone.
    pub fn snapshot(&self, which: Uncommitted) -> Result<Oid> {
        let git = self.with_fresh_index()?;
        if which == Uncommitted::All {
            // `git add` would start git in each submodule, under that submodule's configuration.
            let mut changed = git()
                .args(["diff-files", "--ignore-submodules=all", "--name-only", "-z"])
                .names()?;
            changed.extend(
                git()
                    .args(["ls-files", "--others", "--exclude-standard", "-z"])
                    .names()?,
            );
            let listed: String = changed
                .iter()
                .filter(|name| !name.ends_with('/'))
                .map(|name| format!("{name}\0"))
                .collect();
            git()
                .args([
                    "update-index",
                    "--add",
                    "--remove",
                    "--replace",
                    "-z",
                    "--stdin",
                ])
                .input(listed)
                .text()?;
        }
        git().args(["write-tree", "--missing-ok"]).text()?.parse()
    }

    /// The files that differ between a commit and a tree.
    pub fn differing(&self, commit: &Oid, tree: &Oid) -> Result<Vec<String>> {
        self.git()
            .args([
                "diff-tree",
                "-r",
                "--name-only",
                "-z",
                commit.as_str(),
                tree.as_str(),
            ])
            .names()
    }

    /// The files of the index.
    pub fn tracked_files(&self) -> Result<Vec<String>> {
        self.with_fresh_index()?()
            .args(["ls-files", "--cached", "-z"])
            .names()
    }

    /// The branch that is checked out.
    pub fn branch(&self) -> Option<String> {
        let head = std::fs::read_to_string(self.git_folder.join("HEAD")).ok()?;
        Some(head.trim().strip_prefix("ref: refs/heads/")?.to_owned())
    }

    /// Tracked files, and new ones that git does not ignore.
    pub fn working_files(&self) -> Result<Vec<String>> {
        self.with_fresh_index()?()
            .args([
                "ls-files",
                "--cached",
                "--others",
                "--exclude-standard",
                "-z",
            ])
            .names()
    }

    /// Writes the files of a revision into a folder that exists.
    pub fn check_out(&self, at: &Oid, folder: &Path) -> Result<()> {
        let git = || self.in_tree(folder, "checkout-index");
        git().args(["read-tree", at.as_str()]).text()?;
        git()
            .args(["checkout-index", "--all", "--force"])
            .text()
            .map(drop)
    }

    /// Makes a copy of the files into a repository at `head`, with this one's history and none of its configuration.
    pub fn lend_history(&self, folder: &Path, head: &Oid) -> Result<()> {
        let git_folder = folder.join(".git");
        self.lay_out(&git_folder)?;
        let references = self
            .references()?
            .into_iter()
            .map(|(name, oid)| format!("{oid} {name}\n"));
        std::fs::write(git_folder.join("packed-refs"), text::join(references, ""))?;
        std::fs::write(git_folder.join("HEAD"), format!("{head}\n"))?;
        Git::in_folder(folder)
            .args(["read-tree", "HEAD"])
            .text()
            .map(drop)
    }

    /// Whether the ignore rules at a revision cover `path`, as they do for files that a build generates.
    pub fn ignores(&self, at: &Oid, path: &str) -> Result<bool> {
        let tree = onus_files::temporary_folder()?;
        for folder in Path::new(path).ancestors().skip(1) {
            let name = folder.join(".gitignore");
            if let Some(rules) = self.file(at, &name.to_string_lossy())? {
                std::fs::create_dir_all(tree.path().join(folder))?;
                std::fs::write(tree.path().join(name), rules)?;
            }
        }
        let git = self
            .in_tree(tree.path(), "no-index")
            .env("GIT_LITERAL_PATHSPECS", "0");
        Ok(!git
            .args(["check-ignore", "--no-index", "--stdin", "-z"])
            .input(format!("./{path}\0"))
            .names()?
            .is_empty())
    }
}
