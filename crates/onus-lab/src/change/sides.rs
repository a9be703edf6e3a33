//! The two revisions of a change, and the trees that have the tests of one and the code of the other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use onus_core::{Error, Result};
use onus_flow::{Installed, copy_entry, copy_tree, split_assignments, walk};
use onus_git::{Oid, Repository, Uncommitted};
use onus_runner::{Scratch, is_secret_name, link, write_program};
use serde::{Deserialize, Serialize};

use super::rust_tests::RustFile;
use super::split::{Split, TestFiles};

const MOST_UNCOMMITTED_BYTES: u64 = 256 * onus_files::MIB;

/// What the user asks of a change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Asked {
    pub command: Vec<String>,
    /// The folder in which it starts, from the root.
    pub start: String,
    /// Patterns for the files that are tests.
    pub tests: Vec<String>,
    pub expect_changed: Vec<String>,
    pub timeout_ms: u64,
    pub repeat: Option<u32>,
}

/// What an uncommitted path holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit<Bytes> {
    Deleted,
    File(Bytes),
    Program(Bytes),
    Link(String),
}

impl<Bytes> Edit<Bytes> {
    pub fn try_map<Other>(
        &self,
        change: impl FnOnce(&Bytes) -> Result<Other>,
    ) -> Result<Edit<Other>> {
        Ok(match self {
            Self::Deleted => Edit::Deleted,
            Self::File(bytes) => Edit::File(change(bytes)?),
            Self::Program(bytes) => Edit::Program(change(bytes)?),
            Self::Link(target) => Edit::Link(target.clone()),
        })
    }
}

pub struct Change {
    pub base: Oid,
    pub head: Oid,
    /// The head as the user knows it: a branch, or what `--head` said.
    pub name: String,
    pub uncommitted: BTreeMap<String, Edit<Vec<u8>>>,
    pub asked: Asked,
}

fn installed_for(repository: &Repository, asked: &Asked) -> Result<Installed> {
    let program = split_assignments(&asked.command)
        .1
        .first()
        .map(|name| repository.root.join(&asked.start).join(name));
    Installed::in_checkout(repository, program.as_deref().and_then(Path::parent))
}

fn uncommitted_edits(
    repository: &Repository,
    head: &Oid,
    installed: &Installed,
) -> Result<BTreeMap<String, Edit<Vec<u8>>>> {
    let committed: BTreeSet<_> = repository.files(head)?.into_iter().collect();
    let (mut edits, mut room) = (BTreeMap::new(), MOST_UNCOMMITTED_BYTES);
    for path in repository.differing(head, &repository.snapshot(Uncommitted::All)?)? {
        // A project that does not ignore these has them among its new files, and they are no part of its change.
        let is_stray = |name: &str| {
            is_secret_name(name)
                || name.starts_with("ledger.db")
                || [".onus", "__pycache__", ".pytest_cache"].contains(&name)
        };
        let is_built = Path::new(&path)
            .ancestors()
            .skip(1)
            .any(|folder| repository.root.join(folder).join("CACHEDIR.TAG").exists());
        if !committed.contains(&path)
            && (is_built || installed.holds(Path::new(&path)) || path.split('/').any(is_stray))
        {
            continue;
        }
        let whole = repository.root.join(&path);
        let edit = if let Ok(target) = whole.read_link() {
            Edit::Link(target.to_string_lossy().into_owned())
        } else if whole.is_file() {
            let bytes = onus_files::read(&whole, room).map_err(|error| {
                error.hint("commit or ignore it; uncommitted files may have 256 MiB in all")
            })?;
            room -= bytes.len() as u64;
            if onus_runner::is_executable(&whole) {
                Edit::Program(bytes)
            } else {
                Edit::File(bytes)
            }
        } else {
            Edit::Deleted
        };
        edits.insert(path, edit);
    }
    Ok(edits)
}

impl Change {
    /// Without a `head`, it is the working tree as it is.
    pub fn of(
        repository: &Repository,
        base: &str,
        head: Option<&str>,
        asked: Asked,
    ) -> Result<Self> {
        let (base, commit) = (
            repository.resolve(base)?,
            repository.resolve(head.unwrap_or("HEAD"))?,
        );
        let uncommitted = if head.is_some() || repository.bare {
            BTreeMap::new()
        } else {
            uncommitted_edits(repository, &commit, &installed_for(repository, &asked)?)?
        };
        let name = head
            .filter(|head| *head != "HEAD")
            .map(str::to_owned)
            .or_else(|| repository.branch())
            .unwrap_or_else(|| "HEAD".to_owned());
        Ok(Self {
            base,
            head: commit,
            name,
            uncommitted,
            asked,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Base,
    Head,
}

pub struct Sides {
    /// No run can write here, so each finds both revisions as they are.
    pristine: Scratch,
    pub split: Split,
    pub test_files: TestFiles,
    pub installed: Installed,
}

fn apply(root: &Path, edits: &BTreeMap<String, Edit<Vec<u8>>>) -> Result<()> {
    for path in edits.keys() {
        let folder = Path::new(path).parent().unwrap_or(Path::new(""));
        // What lies below a link is not there to remove, and the link is among the edits itself.
        if onus_files::check_inside(root, &folder.to_string_lossy()).is_ok()
            && root
                .join(path)
                .symlink_metadata()
                .is_ok_and(|old| !old.is_dir())
        {
            std::fs::remove_file(root.join(path))?;
        }
    }
    for (path, edit) in edits
        .iter()
        .filter(|(_, edit)| !matches!(edit, Edit::Deleted))
    {
        onus_files::check_inside(root, path)?;
        let target = root.join(path);
        if target.is_dir() {
            std::fs::remove_dir_all(&target)?;
        }
        std::fs::create_dir_all(target.parent().unwrap_or(root))?;
        match edit {
            Edit::File(bytes) => std::fs::write(&target, bytes)?,
            Edit::Program(bytes) => write_program(&target, bytes)?,
            Edit::Link(leads_to) => link(Path::new(leads_to), &target)?,
            Edit::Deleted => {}
        }
    }
    Ok(())
}

impl Sides {
    pub fn of(repository: &Repository, change: &Change) -> Result<Self> {
        let mut sides = Self {
            pristine: Scratch::new()?,
            split: Split::default(),
            test_files: TestFiles::new(&change.asked.tests)?,
            installed: installed_for(repository, &change.asked)?,
        };
        for (side, commit) in [(Side::Base, &change.base), (Side::Head, &change.head)] {
            std::fs::create_dir(sides.root(side))?;
            repository.check_out(commit, &sides.root(side))?;
            repository.lend_history(&sides.root(side), commit)?;
        }
        apply(&sides.root(Side::Head), &change.uncommitted)?;
        onus_files::check_inside(&sides.root(Side::Head), &change.asked.start)?;
        let mut changed: BTreeSet<_> = repository
            .differing(&change.base, &change.head)?
            .into_iter()
            .collect();
        changed.extend(change.uncommitted.keys().cloned());
        for path in changed {
            sides.sort(path);
        }
        if !sides.test_files.is_by_convention()
            && !sides.split.changes_tests()
            && !repository
                .files(&change.head)?
                .iter()
                .any(|path| sides.test_files.holds(path))
        {
            return Err(Error::usage("--tests matches no file")
                .hint("a pattern with a slash starts at the repository's root"));
        }
        Ok(sides)
    }

    fn root(&self, side: Side) -> PathBuf {
        self.pristine
            .path()
            .join(if side == Side::Base { "base" } else { "head" })
    }

    /// Empty where that revision has no such file of text.
    pub fn text(&self, side: Side, path: &str) -> String {
        let root = self.root(side);
        onus_files::check_inside(&root, path)
            .ok()
            .and_then(|()| std::fs::read_to_string(root.join(path)).ok())
            .unwrap_or_default()
    }

    fn is_module_for_tests(&self, path: &str) -> bool {
        let module = Path::new(
            path.strip_suffix("/mod.rs")
                .or(path.strip_suffix(".rs"))
                .unwrap_or(path),
        );
        let (Some(name), Some(folder)) = (module.file_name(), module.parent()) else {
            return false;
        };
        let parents = ["lib.rs", "main.rs", "mod.rs"].map(|name| folder.join(name));
        parents
            .into_iter()
            .chain([folder.with_extension("rs")])
            .any(|parent| {
                [Side::Base, Side::Head].into_iter().any(|side| {
                    let text = self.text(side, &parent.to_string_lossy());
                    RustFile::read(&text)
                        .is_some_and(|file| file.declares_for_tests(&name.to_string_lossy()))
                })
            })
    }

    fn sort(&mut self, path: String) {
        let is_rust = path.ends_with(".rs") && self.test_files.is_by_convention();
        let (old, new) = (self.text(Side::Base, &path), self.text(Side::Head, &path));
        if [Side::Base, Side::Head].iter().any(|side| {
            self.root(*side)
                .join(&path)
                .read_dir()
                .is_ok_and(|mut all| all.next().is_none())
        }) {
            self.split.not_compared.push(path);
        } else if self.test_files.holds(&path) || (is_rust && self.is_module_for_tests(&path)) {
            self.split.tests.push(path);
        } else if is_rust
            && !old.is_empty()
            && !new.is_empty()
            && let (Some(old), Some(new)) = (RustFile::read(&old), RustFile::read(&new))
            && !old.has_the_tests_of(&new)
        {
            if !old.has_the_code_of(&new) {
                self.split.code.push(path.clone());
            }
            self.split.test_modules.push(path);
        } else {
            self.split.code.push(path);
        }
    }

    /// Fills the empty folder `root`. Every file is new, so that no build tool takes an earlier run's output for current.
    pub fn lay_out(&self, tests: Side, code: Side, root: &Path) -> Result<()> {
        let changed_tests: BTreeSet<_> = self.split.tests.iter().map(Path::new).collect();
        let (of_code, of_tests) = (self.root(code), self.root(tests));
        walk(
            &of_code,
            &|path| changed_tests.contains(path),
            |path, metadata| copy_entry(&of_code.join(path), &root.join(path), metadata),
        )?;
        copy_tree(&of_code.join(".git"), &root.join(".git"), &|_| false)?;
        for path in &self.split.tests {
            let Ok(metadata) = of_tests.join(path).symlink_metadata() else {
                continue;
            };
            onus_files::check_inside(root, path)?;
            std::fs::create_dir_all(root.join(path).parent().unwrap_or(root))?;
            copy_entry(&of_tests.join(path), &root.join(path), &metadata)?;
        }
        for path in self.split.test_modules.iter().filter(|_| tests != code) {
            let (with_code, with_tests) = (self.text(code, path), self.text(tests, path));
            if let (Some(with_code), Some(with_tests)) =
                (RustFile::read(&with_code), RustFile::read(&with_tests))
            {
                onus_files::put_inside(
                    root,
                    path,
                    with_code.with_tests_of(&with_tests).as_bytes(),
                )?;
            }
        }
        Ok(())
    }
}
