//! The lockfiles that are TOML: those of Cargo, Poetry, uv and PDM, and `pylock.toml`.

use std::collections::BTreeSet;

use onus_core::{Error, Reading, Result};
use serde::Deserialize;
use toml::{Spanned, Table, Value};

use super::{File, Locked, is_archive};
use crate::tree::beside;

#[derive(Deserialize)]
struct Package {
    name: Spanned<String>,
    version: Option<Spanned<String>>,
    /// Text for Cargo, and a table for Poetry and uv.
    source: Option<Value>,
    /// PDM's word for a local package.
    path: Option<String>,
    /// That of `pylock.toml`.
    directory: Option<Table>,
}

#[derive(Deserialize)]
struct Lock {
    #[serde(alias = "packages", alias = "distribution")]
    package: Option<Vec<Package>>,
    version: Option<Value>,
    metadata: Option<Value>,
    #[serde(rename = "lock-version")]
    lock_version: Option<Value>,
}

fn packages(file: &File<'_>, is_own: impl Fn(&Package) -> bool) -> Result<Reading<Vec<Locked>>> {
    let lock: Lock = onus_files::parse_toml(file.path.as_ref(), &file.text)?;
    if lock.package.is_none()
        && lock.version.is_none()
        && lock.metadata.is_none()
        && lock.lock_version.is_none()
    {
        return Err(Error::unreadable(
            "it lists no packages, and has no version",
        ));
    }
    let mut found = Vec::new();
    for package in lock.package.unwrap_or_default() {
        let line = file.line_at(
            package
                .version
                .as_ref()
                .unwrap_or(&package.name)
                .span()
                .start,
        );
        let version = package
            .version
            .as_ref()
            .map(|version| version.get_ref().as_str());
        found.push(Locked {
            is_own: is_own(&package),
            ..file.locked(line, package.name.get_ref(), version)
        });
    }
    Ok(Reading::whole(found))
}

pub fn cargo_lock(file: &File<'_>) -> Result<Reading<Vec<Locked>>> {
    let patched = patched_crates(file)?;
    packages(file, |package| {
        package.source.is_none() && !patched.contains(package.name.get_ref())
    })
}

/// A crate that `[patch]` or `[replace]` takes from a folder has no source either, but it is a copy of the registry's.
fn patched_crates(lockfile: &File<'_>) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Manifest {
        #[serde(default)]
        patch: std::collections::BTreeMap<String, Table>,
        #[serde(default)]
        replace: Table,
    }
    let Some(path) = beside(lockfile.path, "Cargo.toml") else {
        return Ok(BTreeSet::new());
    };
    let Some(text) = lockfile.tree.text(&path)? else {
        return Ok(BTreeSet::new());
    };
    let manifest: Manifest = onus_files::parse_toml(path.as_ref(), &text)?;
    let mut names = BTreeSet::new();
    for (key, entry) in manifest.patch.values().flatten().chain(&manifest.replace) {
        let name = entry.get("package").and_then(Value::as_str).unwrap_or(key);
        names.insert(name.split([':', '@']).next().unwrap_or(name).to_owned());
    }
    Ok(names)
}

pub fn python_lock(file: &File<'_>) -> Result<Reading<Vec<Locked>>> {
    packages(file, |package| {
        let source = |key: &str| package.source.as_ref().and_then(|source| source.get(key));
        let for_poetry = source("type").and_then(Value::as_str) == Some("directory");
        let for_uv = ["editable", "virtual", "directory"]
            .into_iter()
            .any(|key| source(key).is_some());
        let for_pdm = package
            .path
            .as_deref()
            .is_some_and(|path| !is_archive(path));
        for_poetry || for_uv || for_pdm || package.directory.is_some()
    })
}
