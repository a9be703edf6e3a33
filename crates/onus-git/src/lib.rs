//! Reads a git repository through the `git` command, so that a reader can repeat every fact.
//!
//! Internal to onus: only the command line is a stable interface.
//!
//! Invariant: a repository's configuration never runs code. Only `rev-parse`, `for-each-ref` and `config` see it. All
//! else runs in a view: an empty git folder that borrows the repository's objects, and has no hooks, filters or drivers.

mod commits;
mod objects;
mod patch;
mod process;
mod worktree;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub use commits::Commit;
use onus_core::evidence::{Format, Subject};
use onus_core::{Code, Digest, Error, Result, text};
pub use patch::{FileChange, Hunk, Opaque, PatchEvent, unquote};
pub use process::Git;
pub use worktree::Uncommitted;

/// The full name of a commit, tree or blob.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Oid(String);

impl Oid {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn short(&self) -> &str {
        &self.0[..10]
    }
}

impl std::str::FromStr for Oid {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let name = name.trim();
        if [40, 64].contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(Self(name.to_ascii_lowercase()));
        }
        Err(Error::unreadable(format!(
            "`{}` is not the full hash of a git object",
            text::clip(name, 70)
        )))
    }
}

impl std::fmt::Display for Oid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

onus_core::serde_as_text!(Oid);

onus_core::words! {
    pub enum Incomplete { Shallow = "shallow", Partial = "partial" }
}

impl Incomplete {
    pub fn cure(self) -> &'static str {
        match self {
            Self::Shallow => "git fetch --unshallow",
            Self::Partial => "git fetch --refetch --no-filter, or clone without --filter",
        }
    }
}

pub struct Repository {
    /// The working tree; for a bare repository, the git folder.
    pub root: PathBuf,
    pub bare: bool,
    pub incomplete: Option<Incomplete>,
    git_folder: PathBuf,
    common_folder: PathBuf,
    object_format: String,
    settings: Vec<(String, String)>,
    view: onus_files::TempDir,
    reader: Mutex<Option<objects::Reader>>,
}

impl Repository {
    pub fn open(path: &Path) -> Result<Self> {
        let not_one = |why: &str| {
            Error::not_evaluable(
                Code::NotARepository,
                format!("{} is not a git repository{why}", path.display()),
            )
            .hint("name one with --repo")
        };
        if !path.is_dir() {
            return Err(not_one(": there is no such folder"));
        }
        let questions = [
            "--git-dir",
            "--git-common-dir",
            "--is-inside-work-tree",
            "--show-object-format",
            "--show-cdup",
        ];
        let answers = Git::in_folder(path)
            .args(["rev-parse", "--path-format=absolute"])
            .args(questions)
            .text();
        let answers = answers.map_err(|error| {
            if error.code == Code::NoGit {
                error
            } else {
                not_one("")
            }
        })?;
        let [git_folder, common_folder, inside, object_format, up @ ..] =
            &answers.lines().collect::<Vec<_>>()[..]
        else {
            return Err(not_one(""));
        };
        let bare = *inside != "true";
        let root = if bare {
            PathBuf::from(git_folder)
        } else {
            path.join(up.concat())
        }
        .canonicalize()?;
        // Git looks upwards for a repository, and would then hand out all of it.
        onus_files::roots::check_read(&root)?;
        let listed = Git::in_folder(path)
            .args(["config", "--list", "-z"])
            .text()?;
        let setting = |entry: &str| {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            (key.to_owned(), value.to_owned())
        };
        let settings: Vec<_> = listed.split_terminator('\0').map(setting).collect();
        let is_partial = settings.iter().any(|(key, value)| {
            key == "extensions.partialclone"
                || (key.starts_with("remote.") && key.ends_with(".promisor") && value != "false")
        });
        let is_shallow = Path::new(common_folder)
            .join("shallow")
            .metadata()
            .is_ok_and(|file| file.len() > 0);
        let repository = Self {
            root,
            bare,
            incomplete: is_shallow
                .then_some(Incomplete::Shallow)
                .or(is_partial.then_some(Incomplete::Partial)),
            git_folder: git_folder.into(),
            common_folder: common_folder.into(),
            object_format: (*object_format).to_owned(),
            settings,
            view: onus_files::temporary_folder()?,
            reader: Mutex::new(None),
        };
        repository.lay_out(repository.view.path())?;
        Ok(repository)
    }

    pub fn setting(&self, key: &str) -> Option<&str> {
        self.settings
            .iter()
            .rfind(|(name, _)| name.eq_ignore_ascii_case(key))
            .map(|(_, value)| value.as_str())
    }

    /// Makes `folder` a git folder with this repository's objects, and only those settings that say how files are stored.
    fn lay_out(&self, folder: &Path) -> Result<()> {
        for part in ["objects/info", "refs", "info"] {
            std::fs::create_dir_all(folder.join(part))?;
        }
        let mut config = format!(
            "[extensions]\nobjectformat = {}\n[core]\nrepositoryformatversion = 1\n",
            self.object_format
        );
        for key in [
            "autocrlf",
            "eol",
            "filemode",
            "symlinks",
            "ignorecase",
            "precomposeunicode",
        ] {
            let value = self
                .setting(&format!("core.{key}"))
                .filter(|value| value.bytes().all(|byte| byte.is_ascii_alphanumeric()));
            config.extend(value.map(|value| format!("{key} = {value}\n")));
        }
        std::fs::write(folder.join("config"), config)?;
        std::fs::write(folder.join("HEAD"), "ref: refs/heads/none\n")?;
        let objects = self.common_folder.join("objects");
        std::fs::write(
            folder.join("objects/info/alternates"),
            objects.as_os_str().as_encoded_bytes(),
        )?;
        for optional in ["shallow", "info/exclude"]
            .into_iter()
            .filter(|name| self.common_folder.join(name).is_file())
        {
            std::fs::copy(self.common_folder.join(optional), folder.join(optional))?;
        }
        Ok(())
    }

    /// A git command in the view. It knows objects by hash only.
    pub fn git(&self) -> Git {
        Git::in_folder(self.view.path())
            .env("GIT_DIR", self.view.path())
            .args(["--bare"])
    }

    pub fn try_resolve(&self, revision: &str) -> Option<Oid> {
        let verify = |name: &str| {
            Git::in_folder(&self.root)
                .args(["rev-parse", "--verify", "--quiet", "--end-of-options", name])
                .text()
                .ok()
        };
        // In two steps, because `:/text` would take a suffix for more text.
        let object: Oid = verify(revision)
            .filter(|_| !revision.contains('\0'))?
            .parse()
            .ok()?;
        verify(&format!("{object}^{{commit}}"))?.parse().ok()
    }

    pub fn resolve(&self, revision: &str) -> Result<Oid> {
        self.try_resolve(revision).ok_or_else(|| {
            let message = format!(
                "`{}` names no commit in {}",
                text::clip(revision, 80),
                self.root.display()
            );
            match self.incomplete {
                Some(Incomplete::Shallow) => Error::not_evaluable(
                    Code::Shallow,
                    format!("{message}, which is a shallow clone"),
                )
                .hint(format!("run: {}", Incomplete::Shallow.cure())),
                _ => Error::refused(Code::NoSuchRevision, message),
            }
        })
    }

    /// Every branch and tag, by its full name.
    pub fn references(&self) -> Result<Vec<(String, Oid)>> {
        let listed = Git::in_folder(&self.root)
            .args(["for-each-ref", "--format=%(objectname) %(refname)"])
            .text()?;
        let reference = |line: &str| {
            line.split_once(' ')
                .and_then(|(oid, name)| Some((name.to_owned(), oid.parse().ok()?)))
        };
        Ok(listed.lines().filter_map(reference).collect())
    }

    /// What `git replace` or a graft stands in for, in the history of `head`. The view sees the originals.
    pub fn replaced(&self, head: &Oid) -> Result<Vec<Oid>> {
        let references = self.references()?;
        let mut names: Vec<_> = references
            .iter()
            .filter_map(|(name, _)| name.strip_prefix("refs/replace/"))
            .collect();
        let grafts = match std::fs::read_to_string(self.common_folder.join("info/grafts")) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
            read => read?,
        };
        names.extend(
            grafts
                .lines()
                .filter_map(|line| line.split_whitespace().next()),
        );
        let originals: HashSet<Oid> = names
            .into_iter()
            .filter_map(|name| name.parse().ok())
            .collect();
        if originals.is_empty() {
            return Ok(Vec::new());
        }
        // A rewrite of history leaves replacements for commits that nothing reaches any more, and those change nothing.
        let reached = self
            .git()
            .args([
                "rev-list",
                "--objects",
                "--no-object-names",
                "--missing=allow-any",
                head.as_str(),
            ])
            .text()?;
        Ok(reached
            .lines()
            .filter_map(|line| line.parse().ok())
            .filter(|id| originals.contains(id))
            .collect())
    }

    /// The name of the project's folder.
    pub fn name(&self) -> String {
        // A clone's folder may have any name, and its origin has the project's.
        let origin = self.setting("remote.origin.url").and_then(|url| {
            url.trim_end_matches("/.git")
                .trim_end_matches('/')
                .rsplit(['/', ':'])
                .next()
        });
        let folder = self.root.file_name().unwrap_or_default().to_string_lossy();
        let name = origin
            .filter(|name| name.contains(char::is_alphanumeric))
            .unwrap_or(&folder);
        name.trim_end_matches(".git").to_owned()
    }

    /// The repository at one commit or tree, as the subject of a record.
    pub fn subject(&self, at: &Oid) -> Subject {
        Subject::new(
            &self.root.to_string_lossy(),
            Digest::of(format!("git {at}").as_bytes()),
            Format::Directory,
            None,
        )
    }
}
