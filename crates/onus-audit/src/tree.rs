//! The files of a project, on disk or at a revision.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use onus_core::{Digest, Error, Gap, Reading, Result, text};
use onus_git::{Oid, Repository};

use crate::source::tidy_path;

const MOST_BYTES: u64 = 256 * onus_files::MIB;

enum Source<'a> {
    Folder(&'a Path),
    Revision(&'a Repository, &'a Oid),
}

/// Paths are relative to the project's root, with forward slashes.
pub struct Tree<'a> {
    source: Source<'a>,
    /// Of each file that was read, since together they are what a record is about.
    digests: RefCell<BTreeMap<String, Digest>>,
}

#[derive(Default)]
pub struct Listing {
    pub files: Vec<String>,
    /// Files in folders that git ignores, such as the output of a build.
    pub ignored: Vec<String>,
}

/// Empty at the root.
pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

pub fn name_of(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// The path that `relative` names from the folder of `file`; `None` where it leads out of the project.
pub fn beside(file: &str, relative: &str) -> Option<String> {
    if relative.starts_with(['/', '\\', '~']) || relative.contains(':') {
        return None;
    }
    let start = if file.starts_with('/') { "" } else { "./" };
    let path = tidy_path(&format!("{start}{}/{relative}", folder_of(file)));
    let steps_up = |path: &str| path.split('/').take_while(|part| *part == "..").count();
    if steps_up(&path) > steps_up(&tidy_path(file)) {
        None
    } else {
        Some(path)
    }
}

/// Whether `path` lies in `folder` or below it.
pub fn is_within(path: &str, folder: &str) -> bool {
    folder.is_empty()
        || path
            .strip_prefix(folder)
            .is_some_and(|rest| rest.starts_with('/'))
}

/// What is installed or cached brings lockfiles of its own, which say nothing of the project.
fn holds_installed_files(folder: &Path) -> bool {
    folder.ends_with(".git")
        || folder.ends_with("node_modules")
        || folder.join("pyvenv.cfg").exists()
        || folder.join("CACHEDIR.TAG").exists()
}

impl<'a> Tree<'a> {
    pub fn on_disk(folder: &'a Path) -> Self {
        Self {
            source: Source::Folder(folder),
            digests: RefCell::default(),
        }
    }

    pub fn at(repository: &'a Repository, revision: &'a Oid) -> Self {
        Self {
            source: Source::Revision(repository, revision),
            digests: RefCell::default(),
        }
    }

    /// `None` where there is no such file.
    pub fn text(&self, path: &str) -> Result<Option<String>> {
        let bytes = match self.source {
            Source::Folder(folder) if folder.join(path).is_file() => {
                Some(onus_files::read(&folder.join(path), MOST_BYTES)?)
            }
            Source::Folder(_) => None,
            Source::Revision(repository, revision) => repository.file(revision, path)?,
        };
        let Some(bytes) = bytes else { return Ok(None) };
        self.digests
            .borrow_mut()
            .insert(path.to_owned(), Digest::of(&bytes));
        text::decode(&bytes)
            .map(Some)
            .map_err(|error| error.at(path))
    }

    pub fn required_text(&self, path: &str) -> Result<String> {
        self.text(path)?.ok_or_else(|| {
            Error::unreadable(format!("{path}: there is no such file")).hint("restore it")
        })
    }

    pub fn digest_of_what_was_read(&self) -> Digest {
        onus_core::json::digest(&self.digests.borrow().values().collect::<Vec<_>>())
    }

    pub fn list(&self) -> Result<Reading<Listing>> {
        match self.source {
            Source::Revision(repository, revision) => {
                let mut files = repository.files(revision)?;
                files.retain(|path| !path.split('/').any(|part| part == "node_modules"));
                Ok(Reading::whole(Listing {
                    files,
                    ignored: Vec::new(),
                }))
            }
            Source::Folder(folder) => {
                let mut gaps = Vec::new();
                let mut files = walk(folder)?.report_to(&mut gaps);
                files.sort();
                Ok(Reading::new(set_ignored_aside(folder, files), gaps))
            }
        }
    }
}

fn walk(root: &Path) -> Result<Reading<Vec<String>>> {
    onus_files::roots::check_read(root)?;
    let (mut files, mut gaps) = (Vec::new(), Vec::new());
    let mut pending = vec![String::new()];
    while let Some(prefix) = pending.pop() {
        let entries = match root
            .join(&prefix)
            .read_dir()
            .and_then(Iterator::collect::<std::io::Result<Vec<_>>>)
        {
            Ok(entries) => entries,
            Err(error) if prefix.is_empty() => return Err(onus_files::cannot_read(root, &error)),
            Err(error) => {
                gaps.push(Gap::new(
                    prefix,
                    format!("the folder cannot be listed: {error}"),
                    "make it readable",
                ));
                continue;
            }
        };
        for entry in entries {
            let path = format!("{prefix}{}", entry.file_name().to_string_lossy());
            // A link to a folder is not followed: it leads to what is listed anyway, or out of the project.
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                files.push(path);
            } else if !holds_installed_files(&entry.path()) {
                pending.push(format!("{path}/"));
            }
        }
    }
    Ok(Reading::new(files, gaps))
}

/// A library often has git ignore its own lockfile, so a file is set aside only where git ignores its whole folder.
fn set_ignored_aside(root: &Path, files: Vec<String>) -> Listing {
    // Where git cannot say what it ignores, everything is read.
    let visible = visible_to_git(root).unwrap_or_default();
    if visible.is_empty() {
        return Listing {
            files,
            ignored: Vec::new(),
        };
    }
    let with_own_files: BTreeSet<_> = visible.iter().map(|path| folder_of(path)).collect();
    let is_in_submodule = |path: &str| {
        path.match_indices('/')
            .any(|(end, _)| visible.contains(&path[..end]))
    };
    let is_own = |path: &String| {
        !path.contains('/') || with_own_files.contains(folder_of(path)) || is_in_submodule(path)
    };
    let (files, ignored) = files.into_iter().partition(is_own);
    Listing { files, ignored }
}

/// Git lists a submodule, or another repository inside this one, as a single entry.
fn visible_to_git(root: &Path) -> Option<BTreeSet<String>> {
    let repository = Repository::open(root).ok()?;
    let root = root.canonicalize().ok()?;
    let inside = root.strip_prefix(&repository.root).ok()?;
    let listed = repository.working_files().ok()?;
    let below = listed
        .iter()
        .filter_map(|path| Path::new(path).strip_prefix(inside).ok());
    Some(
        below
            .map(|path| tidy_path(&path.to_string_lossy()))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_not_leave_the_project() {
        assert_eq!(beside("a/b/r.txt", "../c.txt").as_deref(), Some("a/c.txt"));
        assert_eq!(beside("r.txt", ".").as_deref(), Some(""));
        assert_eq!(beside("../p/r.txt", "c.txt").as_deref(), Some("../p/c.txt"));
        assert_eq!(beside("/p/r.txt", "c.txt").as_deref(), Some("/p/c.txt"));
        for outside in ["../../c.txt", "/etc/c.txt", "https://example.org/c.txt"] {
            assert_eq!(beside("a/r.txt", outside), None, "{outside}");
        }
    }
}
