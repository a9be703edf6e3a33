//! The lockfiles that are JSON: npm's in its three versions, and Pipenv's.

use std::collections::{BTreeMap, VecDeque};

use onus_core::{Error, Reading, Result, json, regex};
use serde::Deserialize;

use super::{File, Locked, is_archive};

/// JSON keeps no places, so they are found again in the text: the line of the version after each key.
struct VersionLines(BTreeMap<(String, String), VecDeque<u32>>);

impl VersionLines {
    fn of(file: &File<'_>) -> Self {
        let mut found = BTreeMap::<_, VecDeque<_>>::new();
        for entry in regex!(r#""([^"]*)"\s*:\s*\{[^{}]*?"version"\s*:\s*"([^"]*)""#)
            .captures_iter(&file.text)
        {
            let line = file.line_at(entry.get_match().end());
            found
                .entry((entry[1].to_owned(), entry[2].to_owned()))
                .or_default()
                .push_back(line);
        }
        Self(found)
    }

    fn take(&mut self, key: &str, version: Option<&str>) -> u32 {
        let lines = self
            .0
            .get_mut(&(key.to_owned(), version.unwrap_or_default().to_owned()));
        lines.and_then(VecDeque::pop_front).unwrap_or(1)
    }
}

/// Splits `name@range` or `@scope/name@range`. The range may be absent.
pub fn split_specifier(specifier: &str) -> (&str, &str) {
    match specifier.match_indices('@').find(|&(at, _)| at > 0) {
        Some((at, _)) => (&specifier[..at], &specifier[at + 1..]),
        None => (specifier, ""),
    }
}

/// Whether a range names a folder of the project, and no release.
pub fn is_local_folder(range: &str) -> bool {
    let is_local = ["workspace:", "link:", "portal:", "file:", "./", "../"]
        .iter()
        .any(|start| range.starts_with(start));
    is_local && !is_archive(range)
}

/// The package that a registry's address of an archive names: `…/@scope/name/-/name-1.0.0.tgz`.
pub fn name_in_address(address: &str) -> Option<String> {
    let address = percent_encoding::percent_decode_str(address).decode_utf8_lossy();
    let parts = regex!(r"/((?:@[^/]+/)?([^/]+))/-/(?:@[^/]+/)?([^/]+)\.tgz").captures(&address)?;
    // GitLab has `/-/` in other addresses too, where the file is not named after the folder before it.
    if parts[3].starts_with(&format!("{}-", &parts[2])) {
        Some(parts[1].to_owned())
    } else {
        None
    }
}

#[derive(Deserialize)]
struct Installed {
    name: Option<String>,
    version: Option<String>,
    #[serde(default)]
    link: bool,
}

/// The only form in version 1, which version 2 repeats.
#[derive(Deserialize)]
struct Nested {
    version: Option<String>,
    #[serde(default)]
    dependencies: BTreeMap<String, Nested>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PackageLock {
    lockfile_version: Option<u32>,
    packages: Option<BTreeMap<String, Installed>>,
    dependencies: Option<BTreeMap<String, Nested>>,
}

pub fn package_lock(file: &File<'_>) -> Result<Reading<Vec<Locked>>> {
    let lock: PackageLock = json::parse(file.text.as_bytes())?;
    let mut lines = VersionLines::of(file);
    let found = match lock {
        PackageLock {
            packages: Some(packages),
            ..
        } => by_path(file, &packages, &mut lines),
        PackageLock {
            dependencies: Some(nested),
            ..
        } => by_nesting(file, &nested, &mut lines),
        PackageLock {
            lockfile_version: Some(_),
            ..
        } => Vec::new(),
        _ => {
            return Err(Error::unreadable(
                "it has neither `packages` nor `dependencies`",
            ));
        }
    };
    Ok(Reading::whole(found))
}

fn by_path(
    file: &File<'_>,
    packages: &BTreeMap<String, Installed>,
    lines: &mut VersionLines,
) -> Vec<Locked> {
    let mut found = Vec::new();
    for (path, entry) in packages {
        // The other keys are the project's root and the folders that its links lead to.
        let Some((_, installed_as)) = path.rsplit_once("node_modules/") else {
            continue;
        };
        let version = entry.version.as_deref();
        let name = entry.name.as_deref().unwrap_or(installed_as);
        let mut locked = Locked {
            is_own: entry.link,
            ..file.locked(lines.take(path, version), name, version)
        };
        locked.installed_as(installed_as);
        found.push(locked);
    }
    found
}

fn by_nesting(
    file: &File<'_>,
    top: &BTreeMap<String, Nested>,
    lines: &mut VersionLines,
) -> Vec<Locked> {
    let mut found = Vec::new();
    let mut pending: Vec<_> = top.iter().collect();
    while let Some((installed_as, entry)) = pending.pop() {
        let line = lines.take(installed_as, entry.version.as_deref());
        let written = entry.version.as_deref().unwrap_or_default();
        let (name, version) = written
            .strip_prefix("npm:")
            .map_or((installed_as.as_str(), written), split_specifier);
        // In place of a version there may be an address in git, or a path.
        let version =
            Some(version).filter(|version| version.starts_with(|c: char| c.is_ascii_digit()));
        let mut locked = Locked {
            is_own: is_local_folder(written),
            ..file.locked(line, name, version)
        };
        locked.installed_as(installed_as);
        found.push(locked);
        pending.extend(&entry.dependencies);
    }
    found
}

pub fn pipfile_lock(file: &File<'_>) -> Result<Reading<Vec<Locked>>> {
    #[derive(Deserialize)]
    struct Package {
        version: Option<String>,
        #[serde(alias = "file")]
        path: Option<String>,
    }
    let mut sections: json::Object = json::parse(file.text.as_bytes())?;
    if !sections.contains_key("default") {
        return Err(Error::unreadable("it has no `default` section"));
    }
    sections.remove("_meta");
    let (mut lines, mut found) = (VersionLines::of(file), Vec::new());
    for section in sections.values() {
        for (name, package) in json::from_value::<BTreeMap<String, Package>>(section)? {
            let line = lines.take(&name, package.version.as_deref());
            let version = package
                .version
                .as_deref()
                .and_then(|version| version.strip_prefix("=="));
            let is_own = package
                .path
                .is_some_and(|path| !is_archive(&path) && !path.starts_with("http"));
            found.push(Locked {
                is_own,
                ..file.locked(
                    line,
                    &name,
                    version.map(|rest| rest.trim_start_matches('=')),
                )
            });
        }
    }
    Ok(Reading::whole(found))
}
