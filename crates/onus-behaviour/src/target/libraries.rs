//! The libraries that a target loads are part of what ran. A run counts only while they are still the same.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use onus_binary::Binary;
use onus_core::{Code, Digest, Error, Result, regex};
use onus_runner::calls::Pinned;
use serde::{Deserialize, Serialize};

const ORIGIN: &str = "$ORIGIN";

/// The libraries of one run, by the name under which the target needs each. One that it opened while running is named by
/// its path, from `$ORIGIN` where it lies beside the target, so that no folder of this machine enters an id.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Loaded(pub BTreeMap<String, Digest>);

impl Loaded {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Without the C library, which every process has and which differs on every machine.
    #[must_use]
    pub fn own(mut self) -> Self {
        self.0.retain(|name, _| !is_c_runtime(name));
        self
    }
}

fn is_c_runtime(name: &str) -> bool {
    regex!(r"(^|/)(ld-linux[\w-]*|lib(c|m|dl|rt|pthread|gcc_s))\.so(\.\d+)*$").is_match(name)
}

/// What a target would load now.
#[derive(Clone, Default)]
pub struct Libraries {
    needed: Loaded,
    pins: Vec<Pinned>,
    /// The target's real path; `None` where it is not at hand, and `needed` is what its newest runs loaded.
    target: Option<PathBuf>,
    /// Each file that was opened while running, hashed once.
    opened: Arc<Mutex<BTreeMap<PathBuf, Option<Digest>>>>,
}

impl Libraries {
    pub fn of(binary: &Binary) -> Result<Self> {
        let mut found = Self {
            target: Some(binary.path().canonicalize()?),
            ..Self::default()
        };
        for library in binary.needed_libraries() {
            // With one that is missing, the target does not load at all.
            let Some(path) = library.path else { continue };
            found.pins.push(Pinned::new(&path)?);
            found
                .needed
                .0
                .insert(library.name, Digest::of(&onus_files::map(&path)?));
        }
        Ok(found)
    }

    /// For a target that is no longer at hand. `runs` come oldest first.
    pub fn as_last_seen(runs: impl IntoIterator<Item = Loaded>) -> Self {
        Self {
            needed: Loaded(runs.into_iter().flat_map(|loaded| loaded.0).collect()),
            ..Self::default()
        }
    }

    pub fn needed(&self) -> &Loaded {
        &self.needed
    }

    pub fn pins(&self) -> Vec<Pinned> {
        self.pins.clone()
    }

    fn digest_of(&self, path: &Path) -> Option<Digest> {
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        *opened
            .entry(path.to_owned())
            .or_insert_with(|| onus_files::map(path).ok().map(|bytes| Digest::of(&bytes)))
    }

    fn folder(&self) -> Option<&Path> {
        self.target.as_deref()?.parent()
    }

    /// `paths` are all that the loader had mapped at the end of some runs.
    pub fn with_opened(&self, paths: &BTreeSet<PathBuf>) -> Loaded {
        let mut loaded = self.needed.clone();
        for path in paths {
            let real = path.canonicalize().unwrap_or_else(|_| path.clone());
            let is_known = self.target.as_ref() == Some(&real)
                || self.pins.iter().any(|pin| pin.path() == real);
            if is_known || is_c_runtime(&path.to_string_lossy()) {
                continue;
            }
            let beside = self
                .folder()
                .and_then(|folder| path.strip_prefix(folder).ok());
            let name = beside.map_or_else(|| path.clone(), |inside| Path::new(ORIGIN).join(inside));
            // A file that cannot be read gets a digest that nothing will ever have, so the run never counts.
            loaded.0.insert(
                name.to_string_lossy().into_owned(),
                self.digest_of(path).unwrap_or(Digest([0; 32])),
            );
        }
        loaded
    }

    fn now(&self, name: &str) -> Option<Digest> {
        let on_disk = || match Path::new(name).strip_prefix(ORIGIN) {
            Ok(inside) => self.digest_of(&self.folder()?.join(inside)),
            Err(_) => self.digest_of(Some(Path::new(name)).filter(|path| path.is_absolute())?),
        };
        self.needed.0.get(name).copied().or_else(on_disk)
    }

    /// A library that is not the one with which a run was made.
    pub fn changed_since<'a>(&'a self, run: &'a Loaded) -> Option<&'a str> {
        let differs = run
            .0
            .iter()
            .find(|(name, digest)| self.now(name) != Some(**digest));
        // A record may name no libraries at all. It still counts for a target that needs none of its own.
        let is_new = |name: &&String| {
            !run.0.contains_key(*name) && !is_c_runtime(name) && !name.contains('/')
        };
        differs
            .map(|(name, _)| name)
            .or_else(|| self.needed.0.keys().find(is_new))
            .map(String::as_str)
    }

    /// One process has one library of each name, so two builds that each bring their own cannot be compared in it.
    pub fn check_can_share_with(&self, other: &Self) -> Result<()> {
        let clashes = |(name, digest): &(&String, &Digest)| {
            other
                .needed
                .0
                .get(*name)
                .is_some_and(|theirs| theirs != *digest)
        };
        match self.needed.0.iter().find(clashes) {
            Some((name, _)) => {
                let error = Error::not_evaluable(
                    Code::CannotLoad,
                    format!("each build has its own {name}, and one process can load only one"),
                );
                Err(error.hint("compare the functions of that library, or link it into each build"))
            }
            None => Ok(()),
        }
    }
}
