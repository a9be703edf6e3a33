//! The files that a report is held against: a working tree, and its commits where it has any.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use onus_core::{Code, Error, Result};
use onus_git::{Oid, Repository};

use crate::source::{path_ends_with, tidy_path};

const MOST_SOURCE_BYTES: u64 = 256 * onus_files::MIB;

pub struct Project {
    pub root: PathBuf,
    /// The folder that the user named, from the root.
    pub start: PathBuf,
    pub repository: Option<Repository>,
    pub head: Option<Oid>,
    /// The checkout whose installed packages its runs get. In a replay that is not the project itself.
    pub installed_in: PathBuf,
    working_files: OnceCell<Vec<String>>,
    read: RefCell<HashMap<(Option<Oid>, String), Lookup>>,
}

#[derive(Debug, Clone)]
pub enum Lookup {
    /// Its path from the root, and its text.
    Found(String, Rc<str>),
    Outside,
    Absent,
}

impl Project {
    pub fn open(folder: &Path) -> Result<Self> {
        let folder = folder
            .canonicalize()
            .map_err(|error| onus_files::cannot_read(folder, &error))?;
        let repository = match Repository::open(&folder) {
            Err(error) if error.code == Code::NotARepository && folder.is_dir() => None,
            opened => Some(opened?),
        };
        let root = repository
            .as_ref()
            .map_or(folder.clone(), |repository| repository.root.clone());
        let head = repository
            .as_ref()
            .and_then(|repository| repository.try_resolve("HEAD"));
        let start = folder
            .strip_prefix(&root)
            .unwrap_or(Path::new(""))
            .to_owned();
        Ok(Self {
            installed_in: root.clone(),
            root,
            start,
            repository,
            head,
            working_files: OnceCell::new(),
            read: RefCell::default(),
        })
    }

    pub fn is_bare(&self) -> bool {
        self.repository
            .as_ref()
            .is_some_and(|repository| repository.bare)
    }

    pub fn git(&self) -> Result<&Repository> {
        self.repository.as_ref().ok_or_else(|| {
            Error::not_evaluable(
                Code::NotARepository,
                format!("{} is not a git repository", self.root.display()),
            )
        })
    }

    pub fn working_files(&self) -> &[String] {
        self.working_files
            .get_or_init(|| match (&self.repository, &self.head) {
                (Some(repository), Some(head)) if repository.bare => {
                    repository.files(head).unwrap_or_default()
                }
                (Some(repository), _) => repository.working_files().unwrap_or_default(),
                (None, _) => Vec::new(),
            })
    }

    fn exactly(&self, at: Option<&Oid>, path: &str) -> Result<Lookup> {
        if path == ".."
            || path.starts_with("../")
            || path.starts_with('/')
            || path.starts_with(".git/")
        {
            return Ok(Lookup::Outside);
        }
        let bytes = match (
            at.or(self.head.as_ref().filter(|_| self.is_bare())),
            self.root.join(path).canonicalize(),
        ) {
            (Some(commit), _) => self.git()?.file(commit, path)?,
            (None, Ok(real)) if !real.starts_with(&self.root) => return Ok(Lookup::Outside),
            (None, Ok(real)) if real.is_file() => Some(onus_files::read(&real, MOST_SOURCE_BYTES)?),
            _ => None,
        };
        Ok(bytes.map_or(Lookup::Absent, |bytes| {
            Lookup::Found(path.to_owned(), String::from_utf8_lossy(&bytes).into())
        }))
    }

    /// At a commit, or in the working tree. A path may start at the named folder or the root, or be the end of one file's.
    pub fn file(&self, at: Option<&Oid>, cited: &str) -> Result<Lookup> {
        let key = (at.cloned(), cited.to_owned());
        if let Some(known) = self.read.borrow().get(&key) {
            return Ok(known.clone());
        }
        let path = tidy_path(
            &Path::new(cited)
                .strip_prefix(&self.root)
                .unwrap_or(Path::new(cited))
                .to_string_lossy(),
        );
        let mut found = self.exactly(at, &tidy_path(&self.start.join(&path).to_string_lossy()))?;
        if matches!(found, Lookup::Absent) && !path.starts_with("../") {
            found = self.exactly(at, &path)?;
        }
        if matches!(found, Lookup::Absent) {
            let listed = at.map(|commit| self.git()?.files(commit)).transpose()?;
            let endings: Vec<_> = listed
                .as_deref()
                .unwrap_or_else(|| self.working_files())
                .iter()
                .filter(|own| path_ends_with(own, &path))
                .collect();
            if let [only] = endings[..] {
                found = self.exactly(at, only)?;
            }
        }
        self.read.borrow_mut().insert(key, found.clone());
        Ok(found)
    }
}
