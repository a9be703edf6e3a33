//! Finds and reads the lockfiles of a project: in a folder, at both ends of a change, or by name.

use super::lockfiles::Lockfile;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use onus_core::{Digest, Error, Gap, Result};

use super::lockfiles::{self, Format};
use super::manifests;
use crate::Change;
use crate::facts::{Kind, Measurement, some_of};
use crate::source::{is_in_test_folder, tidy_path};
use crate::tree::{Tree, beside};

/// The lockfiles of a project, and what of it was not read. Only [`Self::measure`] makes anything of them.
pub struct Lockfiles {
    pub(super) read: Vec<Lockfile>,
    pub digest: Digest,
    /// At the base of a change.
    pub(super) before: Option<Vec<Lockfile>>,
    pub(super) unreadable: Vec<Gap>,
    unsupported: Vec<Gap>,
    unlocked: Vec<Gap>,
    /// Files that say nothing of the product.
    of_tests: Vec<String>,
    ignored: Vec<String>,
    differing_on_disk: Vec<String>,
}

fn bears_on_dependencies(path: &str) -> bool {
    Format::of(path).is_some()
        || lockfiles::is_unsupported(path)
        || manifests::ecosystem_of(path).is_some()
}

fn read_lockfiles(tree: &Tree<'_>, paths: &[&str], gaps: &mut Vec<Gap>) -> Vec<Lockfile> {
    let mut read = Vec::new();
    for &format in Format::ALL {
        let these: Vec<_> = paths
            .iter()
            .copied()
            .filter(|path| Format::of(path) == Some(format))
            .collect();
        let mut contents = format.read(tree, &these).report_to(gaps);
        contents.packages.sort();
        contents.packages.dedup();
        let empty = |path: &String| Lockfile {
            path: path.clone(),
            format,
            packages: BTreeMap::new(),
            aliases: BTreeSet::new(),
        };
        let mut by_path: BTreeMap<_, _> = contents
            .files
            .iter()
            .map(|path| (path.clone(), empty(path)))
            .collect();
        for locked in contents.packages {
            let lockfile = by_path.entry(locked.file.clone()).or_insert_with_key(empty);
            lockfile.aliases.extend(locked.aliases.iter().cloned());
            lockfile
                .packages
                .entry(format.ecosystem().normal_name(&locked.name))
                .or_default()
                .push(locked);
        }
        read.extend(by_path.into_values());
    }
    // The root's own come first, since the first names the output.
    read.sort_by_key(|lockfile| lockfile.path.matches('/').count());
    read
}

impl Lockfiles {
    fn of_paths(tree: &Tree<'_>, paths: &[&str]) -> Self {
        let mut unreadable = Vec::new();
        let read = read_lockfiles(tree, paths, &mut unreadable);
        let declaring: Vec<_> = paths
            .iter()
            .copied()
            .filter(|path| manifests::ecosystem_of(path).is_some())
            .collect();
        let unlocked = manifests::unlocked(tree, &declaring, &read);
        let unsupported = paths.iter().filter(|path| lockfiles::is_unsupported(path));
        let unsupported = unsupported.map(|path| {
            Gap::new(
                path,
                "onus does not read this kind of file",
                "use that ecosystem's own tool",
            )
        });
        Self {
            read,
            digest: tree.digest_of_what_was_read(),
            before: None,
            unreadable,
            unsupported: unsupported.collect(),
            unlocked,
            of_tests: Vec::new(),
            ignored: Vec::new(),
            differing_on_disk: Vec::new(),
        }
    }

    /// All of a tree, but for the files of tests that are not `touched`.
    fn of_tree(tree: &Tree<'_>, touched: &BTreeSet<&String>) -> Result<Self> {
        let mut unlisted = Vec::new();
        let listing = tree.list()?.report_to(&mut unlisted);
        let (of_tests, chosen): (Vec<_>, Vec<_>) = listing
            .files
            .iter()
            .filter(|path| bears_on_dependencies(path))
            .partition(|path| is_in_test_folder(path) && !touched.contains(path));
        let mut found = Self::of_paths(
            tree,
            &chosen.into_iter().map(String::as_str).collect::<Vec<_>>(),
        );
        found.unreadable.extend(unlisted);
        found.of_tests = of_tests.into_iter().cloned().collect();
        found.ignored = listing
            .ignored
            .into_iter()
            .filter(|path| bears_on_dependencies(path))
            .collect();
        Ok(found)
    }

    /// One lockfile, with the manifest beside it.
    pub fn of_file(path: &Path) -> Result<Self> {
        let name = tidy_path(&path.to_string_lossy());
        let Some(format) = Format::of(&name) else {
            let message = format!("{name} is not the name of a lockfile that onus reads");
            return Err(Error::unreadable(message).hint("see docs/audit.md"));
        };
        let tree = Tree::on_disk(Path::new(""));
        tree.required_text(&name)?;
        let manifest = match format {
            Format::Npm | Format::Pnpm | Format::Yarn => beside(&name, "package.json"),
            Format::Cargo => beside(&name, "Cargo.toml"),
            Format::Poetry | Format::Uv | Format::Pdm => beside(&name, "pyproject.toml"),
            Format::Pipenv => beside(&name, "Pipfile"),
            // One of several such lists may rightly hold only a part.
            Format::Go | Format::Pip | Format::Pylock => None,
        };
        let manifest = manifest.filter(|path| Path::new(path).is_file());
        let paths: Vec<_> = [name.as_str()]
            .into_iter()
            .chain(manifest.as_deref())
            .collect();
        Ok(Self::of_paths(&tree, &paths))
    }

    pub fn in_folder(folder: &Path) -> Result<Self> {
        Self::of_tree(&Tree::on_disk(folder), &BTreeSet::new())
    }

    pub fn of_change(change: &Change<'_>) -> Result<Self> {
        let repository = change.repository;
        let touched = change
            .files
            .iter()
            .flat_map(|file| [&file.old_path, &file.new_path])
            .flatten()
            .collect();
        let before = Self::of_tree(&Tree::at(repository, &change.base), &touched)?;
        let mut now = Self::of_tree(&Tree::at(repository, &change.head), &touched)?;
        for gap in before.unreadable {
            if !now.unreadable.contains(&gap) {
                now.unreadable.push(Gap {
                    why: format!("at the base, {}", gap.why),
                    ..gap
                });
            }
        }
        if !repository.bare {
            let paths: Vec<_> = now
                .read
                .iter()
                .map(|lockfile| lockfile.path.as_str())
                .collect();
            // What cannot be read on disk is missing here, and so counts as different.
            let on_disk = read_lockfiles(&Tree::on_disk(&repository.root), &paths, &mut Vec::new());
            for lockfile in &now.read {
                if !on_disk
                    .iter()
                    .any(|other| other.path == lockfile.path && other.packages == lockfile.packages)
                {
                    now.differing_on_disk.push(lockfile.path.clone());
                }
            }
        }
        Ok(Self {
            before: Some(before.read),
            ..now
        })
    }

    pub fn first_path(&self) -> Option<&str> {
        self.read.first().map(|lockfile| lockfile.path.as_str())
    }

    pub(super) fn report_what_was_not_read(&self, measurement: &mut Measurement) {
        let kind = Kind::Dependency;
        measurement.passed_over(kind, "unreadable", &self.unreadable);
        measurement.passed_over(kind, "unsupported", &self.unsupported);
        measurement.passed_over(kind, "not-locked", &self.unlocked);
        let cure = "read one with `onus deps --lockfile FILE`";
        for path in &self.of_tests {
            measurement.leave_out(kind, "nested", format!("{path} belongs to a test"), cure);
        }
        if !self.ignored.is_empty() {
            measurement.leave_out(
                kind,
                "ignored",
                format!("git ignores the folders of {}", some_of(&self.ignored)),
                cure,
            );
        }
        for path in &self.differing_on_disk {
            let reason = format!("{path} on disk differs from the head's, which was read");
            measurement.leave_out(kind, "manifest-not-head", reason, cure);
        }
    }
}
