//! `pnpm-lock.yaml`, from version 5 on.

use std::collections::{BTreeMap, HashMap};

use onus_core::{Error, Reading, Result, regex};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::npm::{is_local_folder, split_specifier};
use super::{File, Locked};

#[derive(Deserialize)]
struct Package {
    /// These two stand only where the key does not give them, as for an address in git.
    name: Option<String>,
    version: Option<String>,
}

/// Version 5 writes the version alone, and later ones write it beside the specifier.
#[derive(Deserialize)]
#[serde(untagged)]
enum Wanted {
    Detailed {
        version: String,
    },
    Plain(String),
    /// YAML reads a version such as `1` as a number. No alias looks like that.
    Other(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lock {
    /// Absent in an importer, which otherwise has the shape of a lockfile for one project.
    lockfile_version: Option<String>,
    #[serde(default)]
    importers: BTreeMap<String, Lock>,
    #[serde(default)]
    dependencies: BTreeMap<String, Wanted>,
    #[serde(default)]
    dev_dependencies: BTreeMap<String, Wanted>,
    #[serde(default)]
    optional_dependencies: BTreeMap<String, Wanted>,
    #[serde(default)]
    packages: HashMap<Spanned<String>, Package>,
}

/// A key is `/name/1.0.0_peer` in version 5, `/name@1.0.0(peer)` in 6, and `name@1.0.0` in 9.
fn name_and_version(key: &str) -> Option<(&str, &str)> {
    let (_, [name, version]) = regex!(r"^/?((?:@[^/@]+/)?[^/@:]+)[/@](\d+\.\d+\.\d[^(_/]*)")
        .captures(key)?
        .extract();
    Some((name, version))
}

impl Lock {
    /// For each package that a project asks for under another name, those names.
    fn aliases(&self) -> BTreeMap<(&str, &str), Vec<&str>> {
        let mut aliases = BTreeMap::<_, Vec<_>>::new();
        for project in self.importers.values().chain([self]) {
            let wanted = project.dependencies.iter().chain(&project.dev_dependencies);
            for (alias, wanted) in wanted.chain(&project.optional_dependencies) {
                if let Wanted::Detailed { version } | Wanted::Plain(version) = wanted
                    && let Some(package) = name_and_version(version)
                {
                    aliases.entry(package).or_default().push(alias.as_str());
                }
            }
        }
        aliases
    }
}

pub fn read(file: &File<'_>) -> Result<Reading<Vec<Locked>>> {
    // pnpm may lock its own plugins in a document before the project's.
    let documents: Vec<Lock> = crate::yaml::documents(&file.text)?;
    if documents.is_empty() || documents.iter().any(|lock| lock.lockfile_version.is_none()) {
        return Err(Error::unreadable("it has no `lockfileVersion`"));
    }
    let mut found = Vec::new();
    for lock in &documents {
        let aliases = lock.aliases();
        for (key, package) in &lock.packages {
            let in_key = name_and_version(&key.value);
            let (key_name, source) = split_specifier(key.value.trim_start_matches('/'));
            let name = package
                .name
                .as_deref()
                .or(in_key.map(|(name, _)| name))
                .unwrap_or(key_name);
            let version = package
                .version
                .as_deref()
                .or(in_key.map(|(_, version)| version));
            let mut locked = file.locked(key.referenced.line() as u32, name, version);
            locked.is_own = is_local_folder(source) || is_local_folder(&key.value);
            for alias in in_key
                .and_then(|package| aliases.get(&package))
                .into_iter()
                .flatten()
            {
                locked.installed_as(alias);
            }
            found.push(locked);
        }
    }
    Ok(Reading::whole(found))
}
