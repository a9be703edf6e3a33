//! `go.mod` and `go.work`, and `go.sum` for the modules that a `go.mod` from before Go 1.17 leaves out.

use std::collections::{BTreeMap, BTreeSet};

use onus_core::{Error, Gap, Reading, Result, regex};

use super::{Contents, Ecosystem, File, Locked};
use crate::osv::Version;
use crate::tree::{Tree, beside, name_of};

/// From this release on, `go.mod` lists every module that a build uses.
const FIRST_WITH_ALL_MODULES: &str = "1.17.0";

struct Replacement {
    old_name: String,
    /// `None` replaces every version.
    old_version: Option<String>,
    /// With no version, its name is a folder.
    new: Locked,
}

/// A `go.mod` or a `go.work`.
#[derive(Default)]
struct GoFile {
    path: String,
    module: Option<String>,
    /// The standard library, as the `go` line and the `toolchain` line give it.
    language: Option<Locked>,
    toolchain: Option<Locked>,
    required: Vec<Locked>,
    replacements: Vec<Replacement>,
    /// The folders of a workspace, each with its line.
    uses: Vec<(String, u32)>,
}

/// Go writes `1.21rc2` and `1.20` where its advisories have `1.21.0-rc.2` and `1.20.0`.
fn release(written: &str) -> Option<String> {
    let parts =
        regex!(r"^(\d+)(?:\.(\d+))?(?:\.(\d+))?(?:(beta|rc)(\d+))?(?:-.*)?$").captures(written)?;
    let number = |index: usize| parts.get(index).map_or("0", |found| found.as_str());
    let early = parts
        .get(4)
        .map(|kind| format!("-{}.{}", kind.as_str(), number(5)))
        .unwrap_or_default();
    Some(format!("{}.{}.{}{early}", number(1), number(2), number(3)))
}

fn order(locked: &Locked) -> Option<Version> {
    Version::parse(Ecosystem::Go, locked.version.as_deref()?)
}

fn words(line: &str) -> Vec<&str> {
    let tokens =
        regex!(r#"//.*|"[^"]*"|`[^`]*`|=>|[()]|(?:[^\s()"`/]|/[^\s()"`/])+/?"#).find_iter(line);
    let code = tokens
        .map(|token| token.as_str())
        .take_while(|token| !token.starts_with("//"));
    code.map(|token| token.trim_matches(['"', '`'])).collect()
}

impl GoFile {
    fn read(tree: &Tree<'_>, path: &str) -> Result<Reading<Self>> {
        let file = File::open(tree, path)?;
        let mut parsed = Self {
            path: path.to_owned(),
            ..Self::default()
        };
        let (mut block, mut gaps) = (None, Vec::new());
        for (text, line) in file.text.lines().zip(1..) {
            let words = words(text);
            let (directive, arguments) = match (block, &words[..]) {
                (_, []) | (None, [_, "(", ")"]) => continue,
                (Some(_), [")"]) => {
                    block = None;
                    continue;
                }
                (None, [directive, "("]) => {
                    block = Some(*directive);
                    continue;
                }
                (Some(directive), arguments) => (directive, arguments),
                (None, [directive, arguments @ ..]) => (*directive, arguments),
            };
            if parsed.add(&file, line, directive, arguments).is_none() {
                gaps.push(file.gap(line, "this is no directive that onus can read"));
            }
        }
        if parsed.module.is_none()
            && name_of(path).eq_ignore_ascii_case("go.mod")
            && !file.text.trim().is_empty()
        {
            return Err(Error::unreadable("it has no `module` line"));
        }
        Ok(Reading::new(parsed, gaps))
    }

    /// `None` where the directive is not understood.
    fn add(
        &mut self,
        file: &File<'_>,
        line: u32,
        directive: &str,
        arguments: &[&str],
    ) -> Option<()> {
        let standard_library =
            |version: &str| Some(file.locked(line, "stdlib", Some(&release(version)?)));
        match (directive, arguments) {
            ("module", &[name]) => self.module = Some(name.to_owned()),
            ("go", &[version]) => self.language = Some(standard_library(version)?),
            ("toolchain", ["default"]) => {}
            ("toolchain", &[name]) => {
                self.toolchain = Some(standard_library(name.strip_prefix("go")?)?)
            }
            ("require", &[name, version]) => {
                self.required.push(file.locked(line, name, Some(version)))
            }
            ("use", &[folder]) => self.uses.push((folder.to_owned(), line)),
            ("replace", _) => {
                let arrow = arguments.iter().position(|word| *word == "=>")?;
                let (old, new) = (&arguments[..arrow], &arguments[arrow + 1..]);
                self.replacements.push(Replacement {
                    old_name: (*old.first()?).to_owned(),
                    old_version: old.get(1).map(|&version| version.to_owned()),
                    new: file.locked(line, new.first()?, new.get(1).copied()),
                });
            }
            // These choose no version: the go command keeps `require` clear of what is excluded.
            ("exclude" | "retract" | "tool" | "godebug" | "ignore", _) => {}
            _ => return None,
        }
        Some(())
    }

    /// The oldest standard library that the go command would build this with.
    fn standard_library(&self) -> Option<Locked> {
        self.language
            .iter()
            .chain(&self.toolchain)
            .max_by_key(|locked| order(locked))
            .cloned()
    }

    fn lists_all_modules(&self) -> bool {
        self.language.as_ref().and_then(order)
            >= Version::parse(Ecosystem::Go, FIRST_WITH_ALL_MODULES)
    }

    fn replacement_of(&self, required: &Locked) -> Option<&Locked> {
        let applies = |replacement: &&Replacement| {
            replacement.old_name == required.name
                && (replacement.old_version.is_none()
                    || replacement.old_version == required.version)
        };
        let exact_first = self
            .replacements
            .iter()
            .filter(applies)
            .max_by_key(|found| found.old_version.is_some());
        exact_first.map(|replacement| &replacement.new)
    }
}

/// The highest version of each module whose code `go.sum` vouches for. Of the others, only the `go.mod` was ever needed.
fn summed_modules(tree: &Tree<'_>, path: &str) -> Result<Vec<Locked>> {
    let file = File::open(tree, path)?;
    let mut found = Vec::new();
    for (text, line) in file.text.lines().zip(1..) {
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            [_, version, _] if version.ends_with("/go.mod") => {}
            [name, version, _] => found.push(file.locked(line, name, Some(version))),
            _ => return Err(file.fault(line, "this is not a module, a version and a hash")),
        }
    }
    Ok(highest(found))
}

/// Go builds with the highest version of a module that anything requires.
fn highest(required: Vec<Locked>) -> Vec<Locked> {
    let mut chosen = BTreeMap::<String, Locked>::new();
    for locked in required {
        if chosen
            .get(&locked.name)
            .is_none_or(|known| order(known) < order(&locked))
        {
            chosen.insert(locked.name.clone(), locked);
        }
    }
    chosen.into_values().collect()
}

/// A module that a folder replaces is the project's own where it was never released, or belongs to the same repository.
/// Otherwise the folder is a copy of someone's module, at a version that no file states.
fn is_own_module(required: &Locked, members: &[GoFile]) -> bool {
    let repository = |module: &str| {
        module
            .split('/')
            .take(3)
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let is_placeholder =
        |version: &str| version == "v0.0.0" || version.contains("-00010101000000-");
    let mut own_modules = members.iter().filter_map(|member| member.module.as_deref());
    required.version.as_deref().is_some_and(is_placeholder)
        || own_modules.any(|own| {
            required.name.starts_with(&format!("{own}/"))
                || repository(own) == repository(&required.name)
        })
}

/// Modules that are built together: one alone, or those of a workspace.
fn resolve(tree: &Tree<'_>, workspace: Option<&GoFile>, members: &[GoFile]) -> Reading<Contents> {
    let files = || workspace.into_iter().chain(members);
    let mut contents = Contents {
        files: files().map(|file| file.path.clone()).collect(),
        packages: Vec::new(),
    };
    let mut gaps = Vec::new();
    let mut required: Vec<_> = members
        .iter()
        .flat_map(|member| member.required.clone())
        .collect();
    for member in members
        .iter()
        .filter(|member| !member.lists_all_modules() && !member.required.is_empty())
    {
        let path = beside(&member.path, "go.sum").unwrap_or_default();
        match summed_modules(tree, &path) {
            Ok(summed) => {
                let replaced_by = member
                    .replacements
                    .iter()
                    .map(|replacement| &replacement.new);
                let named: BTreeSet<_> = member
                    .required
                    .iter()
                    .chain(replaced_by)
                    .map(|locked| &locked.name)
                    .collect();
                required.extend(
                    summed
                        .into_iter()
                        .filter(|locked| !named.contains(&locked.name)),
                );
                contents.files.insert(path);
            }
            Err(error) => {
                let why = format!(
                    "before Go 1.17 it leaves out indirect modules, and go.sum does not tell them ({})",
                    error.message
                );
                gaps.push(Gap::new(&member.path, why, "run `go mod tidy`"));
            }
        }
        // What replaces an indirect module has its own name in go.sum.
        for replacement in member
            .replacements
            .iter()
            .filter(|replacement| replacement.new.version.is_some())
        {
            if member
                .required
                .iter()
                .all(|locked| locked.name != replacement.old_name)
            {
                contents.packages.push(replacement.new.clone());
            }
        }
    }
    for locked in highest(required) {
        let is_member = members
            .iter()
            .any(|member| member.module.as_ref() == Some(&locked.name));
        let resolved = match files().find_map(|file| file.replacement_of(&locked)) {
            _ if is_member => Locked {
                is_own: true,
                ..locked
            },
            None => locked,
            Some(new) if new.version.is_some() => {
                let mut new = new.clone();
                new.installed_as(&locked.name);
                new
            }
            Some(folder) => Locked {
                is_own: is_own_module(&locked, members),
                name: locked.name,
                ..folder.clone()
            },
        };
        contents.packages.push(resolved);
    }
    contents.packages.extend(highest(
        files().filter_map(GoFile::standard_library).collect(),
    ));
    Reading::new(contents, gaps)
}

pub fn read(tree: &Tree<'_>, paths: &[&str]) -> Reading<Contents> {
    let mut gaps = Vec::new();
    let open = |path: &str, gaps: &mut Vec<Gap>| match GoFile::read(tree, path) {
        Ok(reading) => Some(reading.report_to(gaps)),
        Err(error) => {
            gaps.push(Gap::of_error(path, error));
            None
        }
    };
    let (workspaces, modules): (Vec<&str>, Vec<&str>) = paths
        .iter()
        .partition(|path| name_of(path).eq_ignore_ascii_case("go.work"));
    let mut all = Contents::default();
    for path in workspaces.into_iter().chain(modules) {
        // A module that a workspace uses was resolved with it.
        if all.files.contains(path) {
            continue;
        }
        let Some(file) = open(path, &mut gaps) else {
            continue;
        };
        let resolved = if file.module.is_some() {
            resolve(tree, None, &[file])
        } else {
            let mut members = Vec::new();
            for (folder, line) in &file.uses {
                match beside(path, &format!("{folder}/go.mod")) {
                    Some(module) => members.extend(open(&module, &mut gaps)),
                    None => {
                        let why = format!("the module in {folder} lies outside the project");
                        gaps.push(
                            Gap::new(path, why, "name a folder that holds both with --repo")
                                .at_line(*line),
                        );
                    }
                }
            }
            resolve(tree, Some(&file), &members)
        };
        let contents = resolved.report_to(&mut gaps);
        all.files.extend(contents.files);
        all.packages.extend(contents.packages);
    }
    Reading::new(all, gaps)
}
