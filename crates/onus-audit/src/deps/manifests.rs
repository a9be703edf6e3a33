//! What a project asks for. A dependency that a manifest declares and no lockfile holds is a gap, since its version is open.

use std::collections::{BTreeMap, BTreeSet};

use onus_core::json::{self, Object};
use onus_core::{Gap, Result, regex, text};
use serde::Deserialize;
use toml::{Table, Value};

use super::Lockfile;
use super::lockfiles::{Ecosystem, Format, Requirement, is_local_folder};
use crate::facts::some_of;
use crate::osv::Version;
use crate::tree::{Tree, folder_of, is_within, name_of};

/// Names are in their normal form.
#[derive(Default)]
struct Manifest {
    name: Option<String>,
    dependencies: BTreeSet<String>,
    /// The versions that it accepts of some of them, as it writes that.
    ranges: BTreeMap<String, String>,
    /// The text in which it forces versions on other packages, whatever those ask for.
    overrides: String,
    /// It has dependencies that only running it would tell.
    is_dynamic: bool,
}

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

fn table_at<'a>(table: &'a Table, keys: &[&str]) -> Option<&'a Table> {
    keys.iter()
        .try_fold(table, |table, key| table.get(*key)?.as_table())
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

/// The requirements that hold on every platform. A list that was compiled for one platform rightly lacks the others.
fn unconditional<'a>(
    requirements: impl IntoIterator<Item = &'a str>,
) -> impl Iterator<Item = String> {
    let parsed = requirements.into_iter().filter_map(Requirement::parse);
    parsed
        .filter(|wanted| !wanted.is_conditional)
        .map(|wanted| Ecosystem::Python.normal_name(wanted.name))
}

/// The keys of a table in which Poetry or Pipenv lists packages.
fn unconditional_keys(table: Option<&Table>) -> impl Iterator<Item = String> {
    let always = |(name, entry): &(&String, &Value)| {
        let conditions = ["markers", "python", "platform", "optional", "path"];
        *name != "python"
            && !entry.is_array()
            && conditions.iter().all(|key| entry.get(key).is_none())
    };
    table
        .into_iter()
        .flatten()
        .filter(always)
        .map(|(name, _)| Ecosystem::Python.normal_name(name))
}

fn pyproject(path: &str, text: &str, extras: &[String]) -> Result<Manifest> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "kebab-case")]
    struct Project {
        name: Option<String>,
        dependencies: Vec<String>,
        optional_dependencies: BTreeMap<String, Vec<String>>,
        dynamic: Vec<String>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct File {
        project: Project,
        tool: Table,
    }
    let File { project, tool } = onus_files::parse_toml(path.as_ref(), text)?;
    let poetry = table_at(&tool, &["poetry"]);
    let name = project
        .name
        .as_deref()
        .or(poetry.and_then(|poetry| poetry.get("name")?.as_str()));
    let name = name.map(|name| Ecosystem::Python.normal_name(name));
    let wanted_extras: Vec<_> = extras
        .iter()
        .map(|extra| Ecosystem::Python.normal_name(extra))
        .collect();
    let mut requirements = project.dependencies;
    for (extra, more) in project.optional_dependencies {
        if wanted_extras.contains(&Ecosystem::Python.normal_name(&extra)) {
            requirements.extend(more);
        }
    }
    let mut dependencies: BTreeSet<_> =
        unconditional(requirements.iter().map(String::as_str)).collect();
    dependencies.extend(unconditional_keys(table_at(
        &tool,
        &["poetry", "dependencies"],
    )));
    // One extra may stand for others, as `name[a,b]`.
    dependencies.retain(|dependency| Some(dependency) != name.as_ref());
    let is_dynamic =
        poetry.is_none() && project.dynamic.iter().any(|field| field == "dependencies");
    let pins = requirements
        .iter()
        .filter_map(|text| Requirement::parse(text));
    let ranges = pins
        .filter_map(|pin| Some((Ecosystem::Python.normal_name(pin.name), pin.version?)))
        .collect();
    let overrides = table_at(&tool, &["uv"])
        .and_then(|uv| uv.get("override-dependencies"))
        .map(Value::to_string);
    Ok(Manifest {
        name,
        dependencies,
        ranges,
        overrides: overrides.unwrap_or_default(),
        is_dynamic,
    })
}

/// What installing the project of a `pyproject.toml` with these extras brings in; `None` where the file does not say.
pub fn python_dependencies(
    tree: &Tree<'_>,
    path: &str,
    extras: &[String],
) -> Result<Option<BTreeSet<String>>> {
    let manifest = pyproject(path, &tree.required_text(path)?, extras)?;
    Ok(if manifest.is_dynamic || manifest.name.is_none() {
        None
    } else {
        Some(manifest.dependencies)
    })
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
