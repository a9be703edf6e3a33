//! The project's files, and which of them each name in the data stands for. Data comes from other folders and other
//! machines, and two files of one name must never answer for each other.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use onus_core::{Result, regex};

use super::data::{Files, Format};
use crate::Change;
use crate::source::{path_ends_with, tidy_path};
use crate::tree::{Tree, folder_of, name_of};

const MOST_BYTES: u64 = 64 * onus_files::MIB;

/// Paths are relative to the root.
#[derive(Default)]
pub struct Sources {
    /// `None` where only the names in the data are known.
    root: Option<PathBuf>,
    /// By their file name in lower case.
    known: HashMap<String, BTreeSet<String>>,
}

fn is_absolute(name: &str) -> bool {
    name.starts_with('/') || is_from_windows(name)
}

fn is_from_windows(name: &str) -> bool {
    regex!(r"^/?[A-Za-z]:/").is_match(name)
}

impl Sources {
    pub fn under(root: &Path) -> Result<Self> {
        Self::with_more(root, Vec::new())
    }

    /// The files of a change's head, and those on disk: in `root`, or else in the repository's own folder.
    pub fn of_change(change: &Change<'_>, root: Option<&Path>) -> Result<Self> {
        Self::with_more(
            root.unwrap_or(&change.repository.root),
            change.repository.files(&change.head)?,
        )
    }

    fn with_more(root: &Path, more: Vec<String>) -> Result<Self> {
        // A folder that cannot be listed hides only sources, and an answer about a file without its source says so.
        let listing = Tree::on_disk(root).list()?.report_to(&mut Vec::new());
        let mut known = HashMap::<_, BTreeSet<_>>::new();
        for path in listing.files.into_iter().chain(more) {
            known
                .entry(name_of(&path).to_lowercase())
                .or_default()
                .insert(path);
        }
        Ok(Self {
            root: Some(root.canonicalize()?),
            known,
        })
    }

    fn namesakes(&self, path: &str) -> impl Iterator<Item = &String> {
        self.known
            .get(&name_of(path).to_lowercase())
            .into_iter()
            .flatten()
    }

    pub fn on_disk(&self, path: &str) -> PathBuf {
        self.root.as_deref().unwrap_or(Path::new("")).join(path)
    }

    /// `None` where the file is not there, or is too large to be a source.
    pub fn text(&self, path: &str) -> Option<String> {
        let on_disk = self.on_disk(path);
        let bytes = if on_disk.is_file() {
            onus_files::read(&on_disk, MOST_BYTES).ok()?
        } else {
            return None;
        };
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn has(&self, path: &str) -> bool {
        self.namesakes(path).any(|known| known == path)
            || (self.root.is_some() && self.on_disk(path).is_file())
    }

    fn below_root(&self, absolute: &Path) -> Option<String> {
        let real = absolute
            .canonicalize()
            .unwrap_or_else(|_| absolute.to_owned());
        let root = self.root.as_ref()?;
        let inside = absolute
            .strip_prefix(root)
            .or(real.strip_prefix(root))
            .ok()?;
        Some(tidy_path(&inside.to_string_lossy()))
    }

    /// The project's file that a user means: by its path from the root, or from the working folder.
    pub fn own_path(&self, asked: &str) -> Option<String> {
        let asked = tidy_path(asked);
        if !is_absolute(&asked) && !asked.starts_with("../") && self.has(&asked) {
            return Some(asked);
        }
        self.below_root(&std::path::absolute(&asked).ok()?)
            .filter(|path| self.has(path))
    }

    /// Each way to read a path of another machine as a folder there and a file of the project.
    fn splits<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, &'a String)> {
        self.namesakes(name).filter_map(move |own| {
            let (folder, rest) = name.split_at_checked(name.len().checked_sub(own.len())?)?;
            let is_same = rest == own || (is_from_windows(name) && rest.eq_ignore_ascii_case(own));
            let is_installed = regex!(r"/node_modules/|^/usr/(local/)?include/").is_match(folder);
            if is_same && folder.ends_with('/') && !is_installed {
                Some((folder, own))
            } else {
                None
            }
        })
    }

    /// The folders in which the project may have stood where the data was written: those that explain the most names.
    fn foreign_roots<'a>(&'a self, names: &'a [String]) -> Vec<&'a str> {
        let mut votes = BTreeMap::<&str, usize>::new();
        for name in names.iter().filter(|name| is_absolute(name)) {
            if self
                .below_root(name.as_ref())
                .is_some_and(|path| self.has(&path))
            {
                return Vec::new();
            }
            for (folder, _) in self.splits(name) {
                *votes.entry(folder).or_default() += 1;
            }
        }
        let most = votes.values().copied().max();
        let mut best = Vec::<&str>::new();
        for (folder, count) in votes {
            // `/ci/vendor/a.c` is the project's `vendor/a.c` sooner than its `a.c`.
            if Some(count) == most && !best.iter().any(|above| folder.starts_with(above)) {
                best.push(folder);
            }
        }
        best
    }

    fn by_absolute_name(&self, name: &str, foreign_roots: &[&str]) -> Vec<String> {
        if let Some(path) = self.below_root(name.as_ref()).filter(|path| self.has(path)) {
            return vec![path];
        }
        // A file that is still there can be compared: another checkout is the same source, and a namesake is not.
        let is_same = |own: &str| {
            self.text(name)
                .is_none_or(|there| self.text(own).is_none_or(|here| here == there))
        };
        let found = self
            .splits(name)
            .filter(|(folder, own)| foreign_roots.contains(folder) && is_same(own));
        found.map(|(_, own)| own.clone()).collect()
    }

    /// A relative name starts at some folder of the project: most likely the nearest one above the data that has it.
    fn by_relative_name(&self, name: &str, data_folder: &str) -> Vec<String> {
        for folder in Path::new(data_folder).ancestors() {
            let path = tidy_path(&folder.join(name).to_string_lossy());
            if !path.starts_with("../") && self.has(&path) {
                return vec![path];
            }
        }
        let name = name.trim_start_matches("../");
        let longer: Vec<_> = self
            .namesakes(name)
            .filter(|own| path_ends_with(own, name))
            .cloned()
            .collect();
        if !longer.is_empty() {
            return longer;
        }
        // The name may start above the root, as where `--source` names the folder `src`.
        let from_above = self
            .namesakes(name)
            .filter(|own| self.on_disk(own).ends_with(name));
        from_above.cloned().collect()
    }

    /// Each `go.mod`'s module with its folder, the longest module first.
    fn go_modules(&self) -> Vec<(String, &str)> {
        let mut modules = Vec::new();
        for path in self.namesakes("go.mod") {
            let text = self.text(path).unwrap_or_default();
            if let Some(line) = regex!(r#"(?m)^\s*module\s+"?([^\s"]+)"#).captures(&text) {
                modules.push((format!("{}/", &line[1]), folder_of(path)));
            }
        }
        modules.sort_by_key(|(module, _)| std::cmp::Reverse(module.len()));
        modules
    }

    /// For each name in the data, the project's files that it may stand for. More than one leaves it ambiguous.
    pub fn locate(
        &self,
        files: &Files,
        format: Format,
        data: &Path,
    ) -> BTreeMap<String, Vec<String>> {
        let data = std::path::absolute(data)
            .ok()
            .and_then(|data| self.below_root(&data))
            .unwrap_or_default();
        let modules = if format == Format::Go {
            self.go_modules()
        } else {
            Vec::new()
        };
        let spellings = |name: &String| -> Vec<String> {
            if let Some((module, folder)) =
                modules.iter().find(|(module, _)| name.starts_with(module))
            {
                let on_disk = self.on_disk(&format!("./{folder}/{}", &name[module.len()..]));
                return vec![tidy_path(&on_disk.to_string_lossy())];
            }
            match &files.0[name].roots[..] {
                // With no `go.mod` to tell, a module's path is one more folder elsewhere.
                [] if format == Format::Go && modules.is_empty() && !self.has(name) => {
                    vec![tidy_path(&format!("/{name}"))]
                }
                [] => vec![name.clone()],
                roots => roots
                    .iter()
                    .map(|root| tidy_path(&format!("{root}/{name}")))
                    .collect(),
            }
        };
        let all: Vec<_> = files.0.keys().flat_map(spellings).collect();
        let foreign_roots = self.foreign_roots(&all);
        let mut located = BTreeMap::new();
        for name in files.0.keys() {
            let mut own = BTreeSet::new();
            for spelling in spellings(name) {
                own.extend(if is_absolute(&spelling) {
                    self.by_absolute_name(&spelling, &foreign_roots)
                } else {
                    self.by_relative_name(&spelling, folder_of(&data))
                });
            }
            located.insert(name.clone(), own.into_iter().collect());
        }
        located
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `names` are those of the data, which lies at `data`; `expected` has the files that each stands for.
    #[track_caller]
    fn check(project: &str, data: &str, names: &str, expected: &str) {
        let folder = tempfile::tempdir().unwrap();
        let sources = Sources::with_more(
            folder.path(),
            project.split(' ').map(str::to_owned).collect(),
        )
        .unwrap();
        let mut files = Files::default();
        names.split(' ').for_each(|name| _ = files.named(name));
        let located = sources.locate(&files, Format::Lcov, &folder.path().join(data));
        let shown: Vec<_> = names
            .split(' ')
            .map(|name| located[&tidy_path(name)].join("|"))
            .collect();
        assert_eq!(shown.join(","), expected);
    }

    #[test]
    fn another_machines_folder_is_the_one_that_explains_most() {
        check(
            "src/a.c vendor/src/a.c",
            "d",
            "/ci/vendor/src/a.c",
            "vendor/src/a.c",
        );
        check(
            "a.c b.c util.h",
            "d",
            "/ci/a.c /ci/b.c /opt/other/util.h",
            "a.c,b.c,",
        );
        check("index.js", "d", "/ci/node_modules/x/index.js", "");
        check("src/a.c", "d", r"C:\w\SRC\a.c", "src/a.c");
    }

    #[test]
    fn a_relative_name_starts_at_a_folder_of_the_project() {
        check("lib/m.c", "d", "vendor/u/lib/m.c", "");
        check("main/java/p/C.java", "d", "p/C.java", "main/java/p/C.java");
        check("x/b.c y/b.c", "d", "b.c", "x/b.c|y/b.c");
        check(
            "src/i.js web/src/i.js",
            "web/coverage/lcov.info",
            "src/i.js",
            "web/src/i.js",
        );
        check("src/a.c", "build/lcov.info", "../src/a.c", "src/a.c");
    }
}
