//! What is installed in a checkout and held by no commit, and how a copy of the project borrows it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use onus_core::{Result, regex};
use onus_git::Repository;
use onus_runner::{Readable, link};

const PACKAGE_FOLDERS: [&str; 4] = ["node_modules", ".venv", "venv", "vendor"];

/// The dependencies of one checkout.
#[derive(Debug, Clone, Default)]
pub struct Installed {
    root: PathBuf,
    /// These three are from the root.
    package_folders: Vec<PathBuf>,
    /// What installing wrote among the sources: a lockfile that git ignores, a module with the version, a package's metadata.
    written: Vec<PathBuf>,
    submodules: Vec<PathBuf>,
    /// The folders that editable installs add to Python's path, from the root.
    editable_folders: Vec<PathBuf>,
    /// The name and the text of each module through which an editable install finds its package.
    editable_finders: Vec<(String, String)>,
}

/// What a run needs to use what was lent to its copy.
#[derive(Debug, Clone, Default)]
pub struct Lent {
    pub readable: Readable,
    pub python_path: Vec<PathBuf>,
}

/// A folder that cannot be listed has nothing to lend.
fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let listed = folder.read_dir().into_iter().flatten().flatten();
    listed.map(|entry| {
        (
            entry.file_name().to_string_lossy().into_owned(),
            entry.path(),
        )
    })
}

/// The folders of packages of each Python on the PATH, and of each of these virtual environments.
fn site_packages(environments: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut prefixes: BTreeSet<_> = environments.collect();
    for programs in std::env::split_paths(&path) {
        let prefix = programs.parent().unwrap_or(&programs);
        // A version manager has its Pythons beside its shims.
        for versions in ["versions", "installs/python"] {
            prefixes.extend(entries(&prefix.join(versions)).map(|(_, version)| version));
        }
        prefixes.insert(prefix.to_owned());
    }
    let libraries = prefixes
        .iter()
        .flat_map(|prefix| entries(&prefix.join("lib")));
    libraries
        .filter(|(name, _)| name.starts_with("python"))
        .flat_map(|(_, library)| [library.join("site-packages"), library.join("dist-packages")])
        .collect()
}

impl Installed {
    /// Of the checkout that the folder lies in, or else of the folder alone.
    pub fn around(folder: &Path) -> Result<Self> {
        match Repository::open(folder) {
            Ok(repository) => Self::in_checkout(&repository, None),
            Err(_) => Ok(Self::among(&folder.canonicalize()?, &[], &[])),
        }
    }

    /// `also_on_path` is the folder of a program that a command names by its path, which may be in an environment of its own.
    pub fn in_checkout(repository: &Repository, also_on_path: Option<&Path>) -> Result<Self> {
        if repository.bare {
            return Ok(Self::default());
        }
        let environments = Vec::from_iter(also_on_path.and_then(Path::parent).map(Path::to_owned));
        Ok(Self::among(
            &repository.root,
            &repository.tracked_files()?,
            &environments,
        ))
    }

    /// A committed link is a stranger's word on where the packages are, so only what git does not track counts.
    fn among(root: &Path, tracked: &[String], environments: &[PathBuf]) -> Self {
        let mut installed = Self {
            root: root.to_owned(),
            ..Self::default()
        };
        let known: BTreeSet<_> = tracked
            .iter()
            .flat_map(|path| Path::new(path).ancestors())
            .collect();
        let folders: BTreeSet<_> = known
            .iter()
            .filter_map(|path| path.parent())
            .chain([Path::new("")])
            .collect();
        for folder in folders {
            for (name, whole) in entries(&root.join(folder)) {
                let path = folder.join(&name);
                if name == ".git" {
                    continue;
                } else if known.contains(path.as_path()) {
                    if !whole.is_symlink() && whole.join(".git").exists() {
                        installed.submodules.push(path);
                    }
                } else if whole.is_dir()
                    && (PACKAGE_FOLDERS.contains(&name.as_str())
                        || whole.join("pyvenv.cfg").is_file())
                {
                    installed.package_folders.push(path);
                } else if regex!(r"^(Cargo\.lock|_+version_*\.py|.*\.egg-info)$").is_match(&name)
                    && !whole.is_symlink()
                {
                    installed.written.push(path);
                }
            }
        }
        let own = installed
            .package_folders
            .iter()
            .map(|folder| root.join(folder));
        for folder in site_packages(own.chain(environments.iter().cloned())) {
            installed.find_editable_installs(&folder);
        }
        installed
    }

    fn find_editable_installs(&mut self, site_packages: &Path) {
        let root = self.root.to_string_lossy().into_owned();
        for (name, path) in entries(site_packages) {
            let is_finder = name.contains("editable") && name.ends_with(".py");
            if !is_finder && !name.ends_with(".pth") {
                continue;
            }
            // Python would pass over a file that it cannot read, too.
            let text = std::fs::read_to_string(&path).unwrap_or_default();
            if is_finder && text.contains(&format!("{root}/")) {
                self.editable_finders.push((name, text));
            } else if !is_finder {
                let named = text
                    .lines()
                    .map(|line| Path::new(line.trim_end()))
                    .filter(|line| line.is_absolute());
                for folder in named.filter_map(|folder| folder.canonicalize().ok()) {
                    self.editable_folders
                        .extend(folder.strip_prefix(&self.root).map(Path::to_owned));
                }
            }
        }
    }

    /// Whether the path, from the root, is among the packages, and so no file of the project.
    pub fn holds(&self, path: &Path) -> bool {
        self.package_folders
            .iter()
            .any(|folder| path.starts_with(folder))
    }

    /// Gives the copy at `copy` all that it lacks. Files that belong to no project go to `beside`.
    pub fn lend(&self, copy: &Path, beside: &Path) -> Result<Lent> {
        let mut lent = Lent::default();
        let is_free = |path: &&PathBuf| {
            let target = copy.join(path);
            onus_files::check_inside(copy, &path.to_string_lossy()).is_ok()
                && target.parent().is_some_and(Path::is_dir)
                && !target.exists()
        };
        for folder in self.package_folders.iter().filter(is_free) {
            let (real, target) = (self.root.join(folder).canonicalize()?, copy.join(folder));
            if folder.ends_with("node_modules") {
                self.mirror_packages(&real, &target, copy)?;
            } else {
                link(&real, &target)?;
            }
            lent.readable.grant_packages(&real);
        }
        for path in self.written.iter().filter(is_free) {
            crate::tree::copy_tree(&self.root.join(path), &copy.join(path), &|_| false)?;
        }
        for submodule in &self.submodules {
            // Checking out leaves an empty folder in its place, and only such a one can be removed.
            if onus_files::check_inside(copy, &submodule.to_string_lossy()).is_ok()
                && std::fs::remove_dir(copy.join(submodule)).is_ok()
            {
                crate::tree::copy_tree(&self.root.join(submodule), &copy.join(submodule), &|_| {
                    false
                })?;
            }
        }
        // Python looks in its path before it looks in its packages, and so imports these in place of the installed ones.
        lent.python_path = self
            .editable_folders
            .iter()
            .map(|folder| copy.join(folder))
            .collect();
        for (name, text) in &self.editable_finders {
            let repointed = text.replace(
                &format!("{}/", self.root.display()),
                &format!("{}/", copy.display()),
            );
            onus_files::put_inside(beside, &format!("editable/{name}"), repointed.as_bytes())?;
            lent.python_path.push(beside.join("editable"));
        }
        Ok(lent)
    }

    /// Makes a folder of links, because tools write their caches there, and a workspace's own packages must be the copy's.
    fn mirror_packages(&self, real: &Path, target: &Path, copy: &Path) -> Result<()> {
        std::fs::create_dir(target)?;
        for (name, path) in
            entries(real).filter(|(name, _)| !regex!(r"^\.(cache|vite|tmp)").is_match(name))
        {
            if (name.starts_with('@') || name == ".bin") && path.is_dir() && !path.is_symlink() {
                self.mirror_packages(&path, &target.join(name), copy)?;
                continue;
            }
            let leads_to = path.canonicalize().unwrap_or(path);
            match leads_to.strip_prefix(&self.root) {
                Ok(own) if !self.holds(own) => link(&copy.join(own), &target.join(name))?,
                _ => link(&leads_to, &target.join(name))?,
            }
        }
        Ok(())
    }
}
