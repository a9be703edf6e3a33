//! The kinds of lockfile, and what they lock. Each has its reader in a file below.

mod go;
mod npm;
mod pip;
mod pnpm;
mod toml;
mod yarn;

use crate::ecosystem::Ecosystem;
use std::collections::BTreeMap;
use std::collections::BTreeSet;

pub use npm::is_local_folder;
use onus_core::{Error, Gap, Reading, Result, regex, words};

use crate::tree::{Tree, folder_of, name_of};

words! {
    pub enum Format {
        Npm = "npm", Cargo = "cargo", Go = "go", Pnpm = "pnpm", Yarn = "yarn", Poetry = "poetry", Uv = "uv", Pdm = "pdm",
        Pylock = "pylock", Pipenv = "pipenv", Pip = "pip",
    }
}

/// Whether the file locks or declares dependencies in a form that onus does not read.
pub fn is_unsupported(path: &str) -> bool {
    regex!(
        r"(?x)^(composer\.lock|Gemfile\.lock|bun\.lockb?|deno\.lock|gradle\.lockfile|build\.gradle(\.kts)?|pom\.xml
        |packages\.lock\.json|packages\.config|.*\.[cf]sproj|mix\.lock|rebar\.lock|pubspec\.lock|Podfile\.lock|Package\.resolved
        |conan\.lock|vcpkg\.json|renv\.lock|stack\.yaml\.lock|cabal\.project\.freeze|Gopkg\.lock|glide\.lock
        |conda-lock\.yml|environment\.ya?ml|pixi\.lock)$"
    )
    .is_match(name_of(path))
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Locked {
    pub file: String,
    pub line: u32,
    pub name: String,
    /// `None` where the file leaves it open.
    pub version: Option<String>,
    /// Other names under which it is installed.
    pub aliases: BTreeSet<String>,
    /// One of the project's own packages, which only shares its name with any in a registry.
    pub is_own: bool,
}

impl Locked {
    fn new(file: &str, line: u32, name: &str, version: Option<&str>) -> Self {
        Self {
            file: file.to_owned(),
            line,
            name: name.to_owned(),
            version: version.map(str::to_owned),
            aliases: BTreeSet::new(),
            is_own: false,
        }
    }

    fn installed_as(&mut self, name: &str) {
        if name != self.name {
            self.aliases.insert(name.to_owned());
        }
    }

    pub fn is_open(&self) -> bool {
        self.version.is_none() && !self.is_own
    }
}

/// What some lockfiles of one format lock, and every file that was read for it.
#[derive(Debug, Default)]
pub struct Contents {
    pub files: BTreeSet<String>,
    pub packages: Vec<Locked>,
}

impl Format {
    pub fn of(path: &str) -> Option<Self> {
        let name = name_of(path).to_ascii_lowercase();
        let is_pip_list = name.ends_with(".txt") || name.ends_with(".pip");
        let is_in_requirements = name_of(folder_of(path))
            .to_ascii_lowercase()
            .contains("requirements");
        Some(match name.as_str() {
            "package-lock.json" | "npm-shrinkwrap.json" => Self::Npm,
            "cargo.lock" => Self::Cargo,
            "go.mod" | "go.work" => Self::Go,
            "pnpm-lock.yaml" => Self::Pnpm,
            "yarn.lock" => Self::Yarn,
            "poetry.lock" => Self::Poetry,
            "uv.lock" => Self::Uv,
            "pdm.lock" => Self::Pdm,
            "pipfile.lock" => Self::Pipenv,
            _ if name.starts_with("pylock.") && name.ends_with(".toml") => Self::Pylock,
            _ if name.starts_with("requirements") && name.ends_with(".lock") => Self::Pip,
            _ if is_pip_list && (name.contains("requirements") || is_in_requirements) => Self::Pip,
            _ => return None,
        })
    }

    pub fn ecosystem(self) -> Ecosystem {
        match self {
            Self::Npm | Self::Pnpm | Self::Yarn => Ecosystem::Npm,
            Self::Cargo => Ecosystem::Cargo,
            Self::Go => Ecosystem::Go,
            Self::Poetry | Self::Uv | Self::Pdm | Self::Pylock | Self::Pipenv | Self::Pip => {
                Ecosystem::Python
            }
        }
    }

    /// Reads all of a project's lockfiles of this format at once, because those of Go and pip refer to each other.
    pub fn read(self, tree: &Tree<'_>, paths: &[&str]) -> Reading<Contents> {
        let read_one = match self {
            Self::Go => return go::read(tree, paths),
            Self::Pip => return pip::read(tree, paths),
            Self::Npm => npm::package_lock,
            Self::Pipenv => npm::pipfile_lock,
            Self::Pnpm => pnpm::read,
            Self::Yarn => yarn::read,
            Self::Cargo => toml::cargo_lock,
            Self::Poetry | Self::Uv | Self::Pdm | Self::Pylock => toml::python_lock,
        };
        let (mut contents, mut gaps) = (Contents::default(), Vec::new());
        for &path in paths {
            match File::open(tree, path).and_then(|file| read_one(&file)) {
                Ok(reading) => {
                    contents.packages.extend(reading.report_to(&mut gaps));
                    contents.files.insert(path.to_owned());
                }
                Err(error) => gaps.push(Gap::of_error(path, error)),
            }
        }
        Reading::new(contents, gaps)
    }
}

/// One lockfile's text.
struct File<'a> {
    tree: &'a Tree<'a>,
    path: &'a str,
    text: String,
    line_ends: Vec<usize>,
}

impl<'a> File<'a> {
    fn open(tree: &'a Tree<'a>, path: &'a str) -> Result<Self> {
        let text = tree.required_text(path)?;
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        let file = Self {
            tree,
            path,
            text,
            line_ends,
        };
        if let Some(marker) = regex!(r"(?m)^(<{7}|>{7}) ").find(&file.text) {
            return Err(file
                .fault(file.line_at(marker.start()), "this marks a merge conflict")
                .hint("resolve it"));
        }
        Ok(file)
    }

    fn line_at(&self, offset: usize) -> u32 {
        self.line_ends.partition_point(|&end| end < offset) as u32 + 1
    }

    fn locked(&self, line: u32, name: &str, version: Option<&str>) -> Locked {
        Locked::new(self.path, line, name, version)
    }

    fn fault(&self, line: u32, why: &str) -> Error {
        Error::unreadable(format!("{}:{line}: {why}", self.path))
    }

    fn gap(&self, line: u32, why: impl Into<String>) -> Gap {
        Gap::new(
            self.path,
            why,
            "have the package manager write the file again",
        )
        .at_line(line)
    }
}

/// A local path is one of the project's own packages where it is a folder. An archive holds someone's release.
fn is_archive(path: &str) -> bool {
    regex!(r"(?i)\.(whl|zip|tgz|tbz2?|txz|tar(\.(gz|bz2|xz|lzma))?)([#?:].*)?$").is_match(path)
}

pub struct Lockfile {
    pub path: String,
    pub(super) format: Format,
    /// By the normal form of their names.
    pub(super) packages: BTreeMap<String, Vec<Locked>>,
    pub aliases: BTreeSet<String>,
}

impl Lockfile {
    /// Whether it has a package of this normal name, or one that is installed under it.
    pub(super) fn holds(&self, name: &str) -> bool {
        self.packages.contains_key(name) || self.aliases.contains(name)
    }
}

#[cfg(test)]
mod tests;
