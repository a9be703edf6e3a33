//! Advisories in the OSV format, as JSON or YAML: which packages they name, and which commits fix them.

mod ranges;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use onus_core::{Error, Gap, Reading, Result, json, regex};
pub use ranges::{Affected, Version};
use rayon::prelude::*;
use serde::Deserialize;

use crate::ecosystem::Ecosystem;

const MOST_BYTES: u64 = 64 * onus_files::MIB;

#[derive(Debug, Deserialize)]
pub struct Advisory {
    pub id: String,
    summary: Option<String>,
    modified: Option<String>,
    aliases: Option<Vec<String>>,
    withdrawn: Option<String>,
    affected: Option<Vec<Affected>>,
    references: Option<Vec<Reference>>,
    #[serde(skip)]
    pub path: PathBuf,
}

#[derive(Debug, Deserialize)]
struct Reference {
    #[serde(rename = "type")]
    kind: Option<String>,
    url: String,
}

impl Advisory {
    pub fn aliases(&self) -> &[String] {
        self.aliases.as_deref().unwrap_or_default()
    }

    pub fn summary(&self) -> &str {
        self.summary.as_deref().unwrap_or_default()
    }

    /// The name of the repository and the number of each pull request that it links as a fix.
    fn fix_requests(&self) -> impl Iterator<Item = (&str, &str)> {
        let links = self.references.iter().flatten();
        links
            .filter(|link| matches!(link.kind.as_deref(), Some("FIX" | "WEB") | None))
            .filter_map(|link| {
                let found = regex!(
                    r"/([\w.-]+)/(?:pulls?|(?:-/)?merge_requests)/(\d+)(?:/files)?/?(?:[#?]|$)"
                )
                .captures(&link.url)?;
                let (_, [repository, number]) = found.extract();
                Some((repository, number))
            })
    }

    fn fix_commits(&self) -> Vec<String> {
        let affected = self.affected.as_deref().unwrap_or_default();
        let mut fixes: Vec<_> = affected.iter().flat_map(Affected::fixing_commits).collect();
        let mut causes: Vec<_> = affected
            .iter()
            .flat_map(Affected::introducing_commits)
            .collect();
        for reference in self.references.iter().flatten() {
            let Some(link) = regex!(r"(?:/commits?/|/\+/|[?;&](?:id|h)=)([0-9a-fA-F]{7,64})\b")
                .captures(&reference.url)
            else {
                continue;
            };
            let (_, [hash]) = link.extract();
            match reference.kind.as_deref() {
                Some("INTRODUCED") => causes.push(hash),
                // GitHub's advisories have no FIX links: they give the fixing commit the type WEB, which is the default.
                Some("FIX" | "WEB") | None => fixes.push(hash),
                Some(_) => {}
            }
        }
        let fixed_by_range = |hash: &str| {
            affected
                .iter()
                .flat_map(Affected::fixing_commits)
                .any(|fix| fix == hash)
        };
        let is_cause = |hash: &str| {
            causes
                .iter()
                .any(|cause| cause.starts_with(hash) || hash.starts_with(cause))
        };
        fixes
            .into_iter()
            .filter(|hash| fixed_by_range(hash) || !is_cause(hash))
            .map(str::to_ascii_lowercase)
            .collect()
    }
}

#[derive(Debug)]
pub struct Advisories {
    pub folder: PathBuf,
    all: Vec<Advisory>,
}

fn stem(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// The advisories of one file. A file that cannot hold any, such as a licence, has none.
fn read_file(path: &Path) -> Result<Vec<Advisory>> {
    let ending = path
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let text = || onus_files::read_text(path, MOST_BYTES);
    let advisories: Vec<Advisory> = match ending.as_str() {
        "json" => match text()? {
            list if list.trim_start().starts_with('[') => json::parse(list.as_bytes())?,
            one => vec![json::parse(one.as_bytes())?],
        },
        "yaml" | "yml" => crate::yaml::documents(&text()?)?,
        "zip" | "gz" | "tgz" | "tar" | "xz" | "zst" | "jsonl" | "ndjson" => {
            return Err(Error::unreadable("onus does not look into it")
                .hint("unpack it, with one advisory a file"));
        }
        _ if regex!(r"^[A-Z]{2,}-\w{4}-[\w-]+$").is_match(&stem(path)) => {
            return Err(Error::unreadable("this advisory is not in the OSV format")
                .hint("take its database's OSV export"));
        }
        _ => return Ok(Vec::new()),
    };
    let is_osv = |advisory: &Advisory| {
        advisory.affected.is_some() || advisory.references.is_some() || advisory.modified.is_some()
    };
    if advisories.is_empty() || !advisories.iter().all(is_osv) {
        return Err(Error::unreadable("this is no OSV advisory"));
    }
    Ok(advisories
        .into_iter()
        .map(|advisory| Advisory {
            path: path.to_owned(),
            ..advisory
        })
        .collect())
}

impl Advisories {
    /// A file that cannot be read is a gap, since it may be the one that matters.
    pub fn read(folder: &Path) -> Result<Reading<Self>> {
        folder
            .metadata()
            .map_err(|error| onus_files::cannot_read(folder, &error))?;
        // A database's checkout keeps its own tooling in hidden files.
        let paths = onus_files::walk(folder, |name, _| !name.starts_with('.'))?;
        let results: Vec<_> = paths.par_iter().map(|path| read_file(path)).collect();
        let (mut all, mut failures) = (Vec::new(), Vec::new());
        for (path, result) in paths.iter().zip(results) {
            match result {
                Ok(advisories) => all.extend(advisories),
                Err(error) => failures.push((path, error)),
            }
        }
        // Databases keep each advisory in their own format too, under the same name.
        let ids: BTreeSet<_> = all.iter().map(|advisory| advisory.id.as_str()).collect();
        let mut gaps = Vec::new();
        for (path, error) in failures {
            if !ids.contains(stem(path).as_str()) {
                let cure = error
                    .hint
                    .clone()
                    .unwrap_or("mend it, or name a folder that holds only OSV files".to_owned());
                gaps.push(Gap::of_error(path.display(), error.hint(cure)));
            }
        }
        if all.is_empty() && gaps.is_empty() {
            gaps.push(Gap::new(
                folder.display(),
                "it holds no advisory",
                "name a folder of OSV files",
            ));
        }
        all.retain(|advisory| advisory.withdrawn.as_deref().is_none_or(str::is_empty));
        Ok(Reading::new(
            Self {
                folder: folder.to_owned(),
                all,
            },
            gaps,
        ))
    }

    /// Each commit that an advisory names as a fix, with that advisory's id.
    pub fn fix_commits(&self) -> impl Iterator<Item = (String, &str)> {
        self.all.iter().flat_map(|advisory| {
            advisory
                .fix_commits()
                .into_iter()
                .map(|hash| (hash, advisory.id.as_str()))
        })
    }

    /// Each pull request that an advisory links as a fix: its repository's name, its number, and that advisory's id.
    pub fn fix_requests(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.all.iter().flat_map(|advisory| {
            advisory
                .fix_requests()
                .map(|(repository, number)| (repository, number, advisory.id.as_str()))
        })
    }

    pub fn by_package(&self) -> ByPackage<'_> {
        let mut index = HashMap::<_, HashMap<_, Vec<_>>>::new();
        for advisory in &self.all {
            for affected in advisory.affected.iter().flatten() {
                // Other ecosystems, and advisories that name only commits, are about nothing that a lockfile here holds.
                let Some((ecosystem, name)) = affected.package() else {
                    continue;
                };
                // One release of Go is both its standard library and its tools.
                let name = if ecosystem == Ecosystem::Go && name == "toolchain" {
                    "stdlib"
                } else {
                    name
                };
                index
                    .entry(ecosystem)
                    .or_default()
                    .entry(ecosystem.normal_name(name))
                    .or_default()
                    .push((advisory, affected));
            }
        }
        ByPackage(index)
    }
}

type Mention<'a> = (&'a Advisory, &'a Affected);

pub struct ByPackage<'a>(HashMap<Ecosystem, HashMap<String, Vec<Mention<'a>>>>);

impl<'a> ByPackage<'a> {
    pub fn knows(&self, ecosystem: Ecosystem) -> bool {
        self.0.contains_key(&ecosystem)
    }

    pub fn mentions(&self, ecosystem: Ecosystem, normal_name: &str) -> &[Mention<'a>] {
        self.0
            .get(&ecosystem)
            .and_then(|names| names.get(normal_name))
            .map_or(&[], Vec::as_slice)
    }
}
