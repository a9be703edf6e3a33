//! pip's requirements files: every line either locks something, chooses nothing, or is a gap.

use std::collections::{BTreeMap, BTreeSet};

use onus_core::{Gap, Reading, Result, regex};

use super::{Contents, Ecosystem, File, Locked, is_archive};
use crate::deps::declared;
use crate::deps::requirement::{Requirement, release_in};
use crate::tree::{Tree, beside};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Requirements,
    /// It installs nothing, and pins whatever else brings the package in.
    Constraints,
}

#[derive(Clone, Copy)]
enum Effect {
    Includes(Role),
    Editable,
    TakesValue,
    Switch,
}

/// The options of a requirements file, as pip's `req_file.py` lists them.
const OPTIONS: [(&str, &str, Effect); 22] = [
    ("--requirement", "-r", Effect::Includes(Role::Requirements)),
    ("--constraint", "-c", Effect::Includes(Role::Constraints)),
    ("--editable", "-e", Effect::Editable),
    ("--index-url", "-i", Effect::TakesValue),
    ("--pypi-url", "", Effect::TakesValue),
    ("--extra-index-url", "", Effect::TakesValue),
    ("--find-links", "-f", Effect::TakesValue),
    ("--no-binary", "", Effect::TakesValue),
    ("--only-binary", "", Effect::TakesValue),
    ("--trusted-host", "", Effect::TakesValue),
    ("--use-feature", "", Effect::TakesValue),
    ("--all-releases", "", Effect::TakesValue),
    ("--only-final", "", Effect::TakesValue),
    ("--hash", "", Effect::TakesValue),
    ("--config-settings", "-C", Effect::TakesValue),
    ("--global-option", "", Effect::TakesValue),
    ("--install-option", "", Effect::TakesValue),
    ("--no-index", "", Effect::Switch),
    ("--prefer-binary", "", Effect::Switch),
    ("--require-hashes", "", Effect::Switch),
    ("--no-require-hashes", "", Effect::Switch),
    ("--pre", "", Effect::Switch),
];

/// The option that a word starts with, and a value that is joined to it. pip takes any unique start of a long name.
fn option(word: &str) -> Option<(Effect, Option<&str>)> {
    if !word.starts_with("--") {
        let (flag, value) = word.split_at_checked(2)?;
        let &(.., effect) = OPTIONS.iter().find(|(_, short, _)| *short == flag)?;
        return Some((effect, Some(value).filter(|value| !value.is_empty())));
    }
    let (flag, value) = word
        .split_once('=')
        .map_or((word, None), |(flag, value)| (flag, Some(value)));
    let exact = OPTIONS.iter().find(|(long, ..)| *long == flag);
    let mut longer = OPTIONS.iter().filter(|(long, ..)| long.starts_with(flag));
    match (exact, longer.next(), longer.next()) {
        (Some(&(.., effect)), ..) | (None, Some(&(.., effect)), None) => Some((effect, value)),
        _ => None,
    }
}

/// A folder that pip installs, whose own dependencies stand in another file.
struct LocalProject {
    line: u32,
    /// `None` where it lies outside the project.
    manifest: Option<String>,
    extras: Vec<String>,
}

#[derive(Default)]
struct List {
    packages: Vec<Locked>,
    includes: Vec<(String, Role)>,
    projects: Vec<LocalProject>,
}

/// Lines without comments, with those that end in a backslash joined to the next.
fn logical_lines(text: &str) -> Vec<(u32, String)> {
    let (mut lines, mut continues) = (Vec::<(u32, String)>::new(), false);
    for (text, line) in text.lines().zip(1..) {
        let code = regex!(r"(^|\s)#.*").replace(text, "");
        let part = code.trim_end().trim_end_matches('\\');
        match lines.last_mut() {
            Some((_, open)) if continues => open.push_str(part),
            _ => lines.push((line, part.to_owned())),
        }
        continues = code.trim_end().ends_with('\\');
    }
    lines
}

impl List {
    fn read(tree: &Tree<'_>, path: &str) -> Result<Reading<Self>> {
        let file = File::open(tree, path)?;
        let (mut list, mut gaps) = (Self::default(), Vec::new());
        for (line, text) in logical_lines(&file.text) {
            // No message repeats the line, because an address may hold a password.
            if let Err(why) = list.add_line(&file, line, text.trim()) {
                gaps.push(
                    Gap::new(
                        path,
                        why,
                        "write it as `name==version`, or lock with pip-compile",
                    )
                    .at_line(line),
                );
            }
        }
        Ok(Reading::new(list, gaps))
    }

    fn add_line(
        &mut self,
        file: &File<'_>,
        line: u32,
        text: &str,
    ) -> std::result::Result<(), &'static str> {
        let options_start = regex!(r"(^|\s)-")
            .find(text)
            .map_or(text.len(), |found| found.start());
        let (wanted, options) = text.split_at(options_start);
        if !wanted.is_empty() {
            self.add_wanted(file, line, wanted.trim())?;
        }
        let words = shlex::split(&options.replace('\\', "/"))
            .ok_or("a quote on this line is never closed")?;
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            let (effect, joined) =
                option(word).ok_or("this line has an option that onus does not know")?;
            let mut value = || {
                joined
                    .or_else(|| words.next())
                    .ok_or("an option on this line has no value")
            };
            match effect {
                Effect::Switch => {}
                Effect::TakesValue => _ = value()?,
                Effect::Editable => {
                    self.add_wanted(file, line, value()?)?;
                    // What follows is a marker, which pip passes over too.
                    break;
                }
                Effect::Includes(role) => {
                    // Another kind of file could be a secret, and its words would be shown as the names of packages.
                    let path = beside(file.path, value()?)
                        .filter(|path| regex!(r"\.(txt|in|pip|lock)$").is_match(path));
                    self.includes.push((
                        path.ok_or("this includes something other than a list in the project")?,
                        role,
                    ));
                }
            }
        }
        Ok(())
    }

    fn add_wanted(
        &mut self,
        file: &File<'_>,
        line: u32,
        wanted: &str,
    ) -> std::result::Result<(), &'static str> {
        let requirement =
            Requirement::parse(wanted).filter(|requirement| !is_archive(requirement.name));
        let location = match &requirement {
            Some(requirement) => requirement.address,
            None => wanted.split(';').next().map(str::trim),
        };
        if let Some(folder) = location.and_then(local_folder) {
            let (folder, extras) = folder.split_once('[').unwrap_or((folder, ""));
            let extras = regex!(r"[\w.-]+")
                .find_iter(extras)
                .map(|extra| extra.as_str().to_owned())
                .collect();
            // pip starts from its working folder, which is either the list's own or the project's root.
            let manifest = format!("{folder}/pyproject.toml");
            let places = [beside(file.path, &manifest), beside("", &manifest)];
            let manifest = places
                .into_iter()
                .flatten()
                .find(|path| matches!(file.tree.text(path), Ok(Some(_))));
            self.projects.push(LocalProject {
                line,
                manifest,
                extras,
            });
        } else if let Some(requirement) = requirement {
            self.packages
                .push(file.locked(line, requirement.name, requirement.version.as_deref()));
        } else if let Some((name, version)) =
            location.and_then(|path| release_in(path.split('[').next()?))
        {
            self.packages.push(file.locked(line, &name, Some(&version)));
        } else if let Some(egg) = regex!(r"[#&]egg=([\w.-]+)").captures(wanted) {
            self.packages.push(file.locked(line, &egg[1], None));
        } else {
            return Err("pip installs from this line, and it names no package and version");
        }
        Ok(())
    }
}

fn local_folder(location: &str) -> Option<&str> {
    let path = location
        .strip_prefix("file://")
        .or(location.strip_prefix("file:"))
        .unwrap_or(location);
    let path = path.split('#').next()?;
    let is_path = path.starts_with('.') || path.contains(['/', '\\']);
    if is_path && !path.contains([':', '@']) && !is_archive(path.split('[').next()?) {
        Some(path)
    } else {
        None
    }
}

/// The lists that installing from `root` reads, each with its role.
fn reached_from<'a>(root: &'a str, lists: &'a BTreeMap<String, List>) -> BTreeSet<(&'a str, Role)> {
    let (mut reached, mut pending) = (BTreeSet::new(), vec![(root, Role::Requirements)]);
    while let Some((path, role)) = pending.pop() {
        if let Some(list) = lists.get(path)
            && reached.insert((path, role))
        {
            pending.extend(
                list.includes
                    .iter()
                    .map(|(path, role)| (path.as_str(), *role)),
            );
        }
    }
    reached
}

/// A folder brings in its own dependencies, so the lists must pin each of them.
fn check_project(
    tree: &Tree<'_>,
    list: &str,
    project: &LocalProject,
    pinned: &BTreeSet<String>,
) -> Option<Gap> {
    let declared = project
        .manifest
        .as_ref()
        .map(|path| declared::python_dependencies(tree, path, &project.extras));
    let why = match declared {
        Some(Ok(Some(names))) => {
            let open: Vec<_> = names.difference(pinned).collect();
            if open.is_empty() {
                return None;
            }
            format!(
                "this installs a folder that needs {}, with no exact version",
                crate::facts::some_of(open)
            )
        }
        Some(Err(error)) => format!(
            "this installs a folder whose manifest cannot be read ({})",
            error.message
        ),
        Some(Ok(None)) | None => {
            "this installs a folder whose dependencies no pyproject.toml states".to_owned()
        }
    };
    Some(
        Gap::new(
            list,
            why,
            "pin its dependencies here, as pip-compile or `uv export` does",
        )
        .at_line(project.line),
    )
}

pub fn read(tree: &Tree<'_>, roots: &[&str]) -> Reading<Contents> {
    let (mut lists, mut gaps) = (BTreeMap::new(), Vec::new());
    let mut pending: Vec<_> = roots.iter().map(|&path| path.to_owned()).collect();
    let mut tried = BTreeSet::new();
    while let Some(path) = pending.pop() {
        if !tried.insert(path.clone()) {
            continue;
        }
        match List::read(tree, &path) {
            Ok(reading) => {
                let list = reading.report_to(&mut gaps);
                pending.extend(list.includes.iter().map(|(path, _)| path.clone()));
                lists.insert(path, list);
            }
            Err(error) => gaps.push(Gap::of_error(path, error)),
        }
    }

    let normal = |locked: &Locked| Ecosystem::Python.normal_name(&locked.name);
    let is_constraint = |path: &str| {
        let mut roles = lists
            .values()
            .flat_map(|list| &list.includes)
            .filter(|(included, _)| included == path)
            .peekable();
        roles.peek().is_some() && roles.all(|(_, role)| *role == Role::Constraints)
    };
    // Every pin counts. A name without one counts where some way of installing leaves it open.
    let listed = lists.values().flat_map(|list| &list.packages);
    let mut packages: BTreeSet<_> = listed
        .filter(|locked| locked.version.is_some())
        .cloned()
        .collect();
    for root in roots.iter().filter(|root| !is_constraint(root)) {
        let reached = reached_from(root, &lists);
        let all = reached.iter().flat_map(|(path, _)| &lists[*path].packages);
        let pinned: BTreeSet<_> = all
            .filter(|locked| locked.version.is_some())
            .map(normal)
            .collect();
        for (path, role) in reached {
            if role == Role::Requirements {
                packages.extend(
                    lists[path]
                        .packages
                        .iter()
                        .filter(|locked| !pinned.contains(&normal(locked)))
                        .cloned(),
                );
            }
            gaps.extend(
                lists[path]
                    .projects
                    .iter()
                    .filter_map(|project| check_project(tree, path, project, &pinned)),
            );
        }
    }
    Reading::new(
        Contents {
            files: lists.into_keys().collect(),
            packages: packages.into_iter().collect(),
        },
        gaps,
    )
}
