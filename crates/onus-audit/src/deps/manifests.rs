//! What a project asks for. A dependency that a manifest declares and no lockfile holds is a gap, since its version is open.

use super::declared::{Manifest, pyproject, table_at, unconditional, unconditional_keys};
use crate::ecosystem::Ecosystem;
use std::collections::{BTreeMap, BTreeSet};

use onus_core::json::{self, Object};
use onus_core::{Gap, Result, regex, text};
use toml::{Table, Value};

use super::lockfiles::Lockfile;
use super::lockfiles::{Format, is_local_folder};
use crate::facts::some_of;
use crate::osv::Version;
use crate::tree::{Tree, folder_of, is_within, name_of};

pub fn ecosystem_of(path: &str) -> Option<Ecosystem> {
    match name_of(path) {
        "package.json" => Some(Ecosystem::Npm),
        "Cargo.toml" => Some(Ecosystem::Cargo),
        "pyproject.toml" | "Pipfile" | "setup.py" | "setup.cfg" | "requirements.in" => {
            Some(Ecosystem::Python)
        }
        _ => None,
    }
}

fn package_json(text: &str) -> Result<Manifest> {
    let fields: Object = json::parse(text.as_bytes())?;
    let mut manifest = Manifest {
        name: fields
            .get("name")
            .and_then(|name| name.as_str())
            .map(str::to_owned),
        ..Manifest::default()
    };
    for key in ["dependencies", "devDependencies", "optionalDependencies"] {
        for (name, range) in fields
            .get(key)
            .and_then(|section| section.as_object())
            .into_iter()
            .flatten()
        {
            if !range.as_str().is_some_and(is_local_folder) {
                manifest.dependencies.insert(name.clone());
                manifest
                    .ranges
                    .extend(range.as_str().map(|range| (name.clone(), range.to_owned())));
            }
        }
    }
    manifest.overrides =
        json::to_value(&["overrides", "resolutions", "pnpm"].map(|key| fields.get(key)))
            .to_string();
    Ok(manifest)
}

fn cargo_toml(root: &Table) -> Manifest {
    let normal = |name: &str| Ecosystem::Cargo.normal_name(name);
    let name = table_at(root, &["package"])
        .and_then(|package| package.get("name")?.as_str())
        .map(normal);
    let (mut dependencies, mut ranges) = (BTreeSet::new(), BTreeMap::new());
    let for_platforms = table_at(root, &["target"])
        .into_iter()
        .flat_map(Table::values)
        .filter_map(Value::as_table);
    for table in for_platforms.chain([root]) {
        for key in ["dependencies", "dev-dependencies", "build-dependencies"] {
            for (name, entry) in table_at(table, &[key]).into_iter().flatten() {
                // The workspace's manifest may rename what a member inherits, so that name proves nothing.
                if entry.get("path").is_none() && entry.get("workspace").is_none() {
                    let name = normal(entry.get("package").and_then(Value::as_str).unwrap_or(name));
                    let range = entry.get("version").unwrap_or(entry).as_str();
                    ranges.extend(range.map(|range| (name.clone(), range.to_owned())));
                    dependencies.insert(name);
                }
            }
        }
    }
    let inherited = table_at(root, &["workspace", "dependencies"]);
    let is_dynamic =
        inherited.is_some_and(|table| table.values().any(|entry| entry.get("path").is_none()));
    Manifest {
        name,
        dependencies,
        ranges,
        is_dynamic,
        ..Manifest::default()
    }
}

fn read(tree: &Tree<'_>, path: &str) -> Result<Manifest> {
    let text = tree.required_text(path)?;
    let table = || onus_files::parse_toml::<Table>(path.as_ref(), &text);
    let needing = |dependencies| Manifest {
        dependencies,
        ..Manifest::default()
    };
    Ok(match name_of(path) {
        "package.json" => package_json(&text)?,
        "Cargo.toml" => cargo_toml(&table()?),
        "pyproject.toml" => pyproject(path, &text, &[])?,
        "Pipfile" => needing(unconditional_keys(table_at(&table()?, &["packages"])).collect()),
        "requirements.in" => {
            needing(unconditional(text.lines().filter_map(|line| line.split('#').next())).collect())
        }
        _ => Manifest {
            is_dynamic: regex!(r"\binstall_requires\b").is_match(&text),
            ..Manifest::default()
        },
    })
}

/// A lockfile answers for its own folder and those below. pip's lists often stand in a folder of their own.
fn governs(lockfile: &Lockfile, manifest: &str) -> bool {
    let folder = folder_of(&lockfile.path);
    let is_folder_of_lists =
        lockfile.format == Format::Pip && name_of(folder).contains("requirements");
    is_within(
        manifest,
        if is_folder_of_lists {
            folder_of(folder)
        } else {
            folder
        },
    )
}

/// `None` where the range is no range of versions, such as a tag or an address.
fn accepts(ecosystem: Ecosystem, range: &str, version: &str) -> Option<bool> {
    if ecosystem == Ecosystem::Python {
        // A pin accepts each local version of its release.
        return Some(
            Version::parse(ecosystem, range)?
                == Version::parse(ecosystem, version.split('+').next()?)?,
        );
    }
    let version = semver::Version::parse(version).ok()?;
    if ecosystem == Ecosystem::Cargo {
        return Some(semver::VersionReq::parse(range).ok()?.matches(&version));
    }
    // npm joins comparisons with blanks and choices with `||`, and takes a bare version as exact.
    let as_cargo = |choice: &str| {
        let parts = regex!(r"([<>=~^]*)\s*v?([^\s<>=~^]+)")
            .captures_iter(choice)
            .map(|part| part.extract().1);
        let spelled = parts.map(|[sign, rest]| {
            if sign.is_empty() && rest != "*" {
                format!("={rest}")
            } else {
                format!("{sign}{rest}")
            }
        });
        semver::VersionReq::parse(&text::join(spelled, ", ")).ok()
    };
    let choices: Option<Vec<_>> = range.split("||").map(as_cargo).collect();
    Some(!version.pre.is_empty() || choices?.iter().any(|choice| choice.matches(&version)))
}

/// What the manifests at `paths` declare and the lockfiles lack.
pub fn unlocked(tree: &Tree<'_>, paths: &[&str], lockfiles: &[Lockfile]) -> Vec<Gap> {
    let (mut manifests, mut gaps) = (Vec::new(), Vec::new());
    for &path in paths {
        match read(tree, path) {
            Ok(manifest) => manifests.push((path, ecosystem_of(path), manifest)),
            Err(error) => gaps.push(Gap::of_error(path, error)),
        }
    }
    let own: BTreeSet<_> = manifests
        .iter()
        .filter_map(|(_, ecosystem, manifest)| Some((*ecosystem, manifest.name.as_ref()?)))
        .collect();
    let mut overrides: Vec<_> = manifests
        .iter()
        .map(|(.., manifest)| manifest.overrides.clone())
        .collect();
    // pnpm may keep them in a file of its own. Where that cannot be read, nothing counts as forced.
    overrides.extend(
        tree.required_text("pnpm-workspace.yaml")
            .ok()
            .and_then(|text| Some(text.split_once("overrides:")?.1.to_owned())),
    );
    for (path, ecosystem, manifest) in &manifests {
        let governing: Vec<_> = lockfiles
            .iter()
            .filter(|lockfile| {
                Some(lockfile.format.ecosystem()) == *ecosystem && governs(lockfile, path)
            })
            .collect();
        // A lockfile above may have the name for another project's sake, in a version that this one would not install.
        let holds = |lockfile: &Lockfile, name: &String| match (
            manifest.ranges.get(name),
            lockfile.packages.get(name),
        ) {
            (Some(range), Some(entries))
                if !overrides.iter().any(|forced| forced.contains(name)) =>
            {
                let fits = |version: &String| {
                    accepts(lockfile.format.ecosystem(), range, version) != Some(false)
                };
                entries
                    .iter()
                    .any(|locked| locked.version.as_ref().is_none_or(fits))
            }
            _ => lockfile.holds(name),
        };
        let is_locked = |name: &&String| {
            own.contains(&(*ecosystem, name))
                || governing.iter().any(|lockfile| holds(lockfile, name))
        };
        let with_range = |name: &String| {
            manifest
                .ranges
                .get(name)
                .map_or(name.clone(), |range| format!("{name} {range}"))
        };
        let shown = |name: &String| {
            if governing.iter().any(|lockfile| lockfile.holds(name)) {
                with_range(name)
            } else {
                name.clone()
            }
        };
        let missing: Vec<_> = manifest
            .dependencies
            .iter()
            .filter(|name| !is_locked(name))
            .map(shown)
            .collect();
        let why = if !missing.is_empty() {
            format!("it declares {}, which no lockfile holds", some_of(missing))
        } else if manifest.is_dynamic
            && governing
                .iter()
                .all(|lockfile| lockfile.packages.is_empty())
        {
            "it declares dependencies, and no lockfile holds any".to_owned()
        } else {
            continue;
        };
        gaps.push(Gap::new(path, why, "have the package manager lock them"));
    }
    gaps
}
