//! What a manifest says that a project needs, and Python's ways of saying it.

use super::requirement::Requirement;
use crate::ecosystem::Ecosystem;
use crate::tree::Tree;
use onus_core::Result;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use toml::{Table, Value};

/// Names are in their normal form.
#[derive(Default)]
pub struct Manifest {
    pub name: Option<String>,
    pub dependencies: BTreeSet<String>,
    /// The versions that it accepts of some of them, as it writes that.
    pub ranges: BTreeMap<String, String>,
    /// The text in which it forces versions on other packages, whatever those ask for.
    pub overrides: String,
    /// It has dependencies that only running it would tell.
    pub is_dynamic: bool,
}

pub fn table_at<'a>(table: &'a Table, keys: &[&str]) -> Option<&'a Table> {
    keys.iter()
        .try_fold(table, |table, key| table.get(*key)?.as_table())
}

/// The requirements that hold on every platform. A list that was compiled for one platform rightly lacks the others.
pub fn unconditional<'a>(
    requirements: impl IntoIterator<Item = &'a str>,
) -> impl Iterator<Item = String> {
    let parsed = requirements.into_iter().filter_map(Requirement::parse);
    parsed
        .filter(|wanted| !wanted.is_conditional)
        .map(|wanted| Ecosystem::Python.normal_name(wanted.name))
}

/// The keys of a table in which Poetry or Pipenv lists packages.
pub fn unconditional_keys(table: Option<&Table>) -> impl Iterator<Item = String> {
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

pub fn pyproject(path: &str, text: &str, extras: &[String]) -> Result<Manifest> {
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
