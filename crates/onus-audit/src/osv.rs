//! Advisories in the OSV format: which versions they affect, and which commits fix them.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};

use onus_core::{Error, Result, json, regex};
use rayon::prelude::*;
use serde::Deserialize;

use crate::deps::Ecosystem;

#[derive(Debug, Deserialize)]
pub struct Advisory {
    pub id: String,
    #[serde(default)]
    pub summary: String,
    aliases: Option<Vec<String>>,
    withdrawn: Option<String>,
    affected: Option<Vec<Affected>>,
    references: Option<Vec<Reference>>,
    #[serde(skip)]
    pub path: PathBuf,
}

#[derive(Debug, Deserialize)]
pub struct Affected {
    package: Option<Package>,
    ranges: Option<Vec<Range>>,
    versions: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
struct Package {
    ecosystem: String,
    name: String,
}

#[derive(Debug, Deserialize)]
struct Range {
    #[serde(rename = "type")]
    kind: String,
    events: Vec<Event>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    Introduced(String),
    Fixed(String),
    LastAffected(String),
    Limit(String),
}

#[derive(Debug, Deserialize)]
struct Reference {
    #[serde(rename = "type")]
    kind: String,
    url: String,
}

#[derive(Debug)]
pub struct Advisories {
    pub folder: PathBuf,
    all: Vec<Advisory>,
}

impl Advisories {
    /// One file that cannot be read fails the whole, since it may be the one that matters.
    pub fn read(folder: &Path) -> Result<Self> {
        let wanted =
            |name: &str, is_folder| if is_folder { name != ".git" } else { name.to_lowercase().ends_with(".json") };
        let paths = onus_files::walk(folder, wanted)?;
        let read = |path: &PathBuf| {
            let text = onus_files::read_text(path, 64 * onus_files::MIB)?;
            let parsed = if text.trim_start().starts_with('[') {
                json::parse(text.as_bytes())
            } else {
                json::parse(text.as_bytes()).map(|one| vec![one])
            };
            let listed: Vec<Advisory> = parsed.map_err(|error| {
                Error::unreadable(format!("{}: no OSV advisory: {}", path.display(), error.message))
            })?;
            Ok(listed
                .into_iter()
                .filter(|advisory| advisory.withdrawn.is_none())
                .map(|advisory| Advisory { path: path.clone(), ..advisory })
                .collect())
        };
        let all = paths.par_iter().map(read).collect::<Result<Vec<Vec<_>>>>()?.into_iter().flatten().collect();
        Ok(Self { folder: folder.to_owned(), all })
    }

    /// Each commit that an advisory names as a fix, with that advisory's id.
    pub fn fix_commits(&self) -> impl Iterator<Item = (String, &str)> {
        self.all.iter().flat_map(|advisory| {
            let ranges = advisory.affected.iter().flatten().flat_map(|affected| affected.ranges.iter().flatten());
            let events = ranges.filter(|range| range.kind == "GIT").flat_map(|range| &range.events);
            let fixed =
                events.filter_map(|event| if let Event::Fixed(hash) = event { Some(hash.as_str()) } else { None });
            let links = advisory.references.iter().flatten().filter(|reference| reference.kind == "FIX");
            let linked = links.filter_map(|link| {
                Some(
                    regex!(r"(?:/commits?/|[?;&](?:id|h)=)([0-9a-fA-F]{7,64})\b").captures(&link.url)?.get(1)?.as_str(),
                )
            });
            fixed.chain(linked).map(|hash| (hash.to_ascii_lowercase(), advisory.id.as_str()))
        })
    }

    /// Every mention of a package of this ecosystem, with the package's name in its normal form.
    pub fn of(&self, ecosystem: Ecosystem) -> impl Iterator<Item = (String, &Advisory, &Affected)> {
        let mentions = self
            .all
            .iter()
            .flat_map(|advisory| advisory.affected.iter().flatten().map(move |affected| (advisory, affected)));
        mentions.filter_map(move |(advisory, affected)| {
            let package = affected
                .package
                .as_ref()
                .filter(|package| package.ecosystem.eq_ignore_ascii_case(ecosystem.as_str()))?;
            Some((ecosystem.normal_name(&package.name), advisory, affected))
        })
    }
}

impl Advisory {
    pub fn aliases(&self) -> &[String] {
        self.aliases.as_deref().unwrap_or_default()
    }
}

/// `None` where either is no version of the ecosystem.
fn compare(ecosystem: Ecosystem, a: &str, b: &str) -> Option<Ordering> {
    match (a, b) {
        // OSV's name for the version before all others.
        ("0", _) | (_, "0") => Some((a != "0").cmp(&(b != "0"))),
        _ if ecosystem == Ecosystem::Python => Some(a.parse::<pep440_rs::Version>().ok()?.cmp(&b.parse().ok()?)),
        _ => {
            let parse = |version: &str| {
                let version = version.trim_start_matches('v');
                ["", ".0", ".0.0"].iter().find_map(|rest| semver::Version::parse(&format!("{version}{rest}")).ok())
            };
            Some(parse(a)?.cmp_precedence(&parse(b)?))
        }
    }
}

impl Event {
    fn version(&self) -> &str {
        let (Self::Introduced(version) | Self::Fixed(version) | Self::LastAffected(version) | Self::Limit(version)) =
            self;
        version
    }
}

impl Range {
    /// OSV's evaluation: events in the order of their versions, each switching the answer.
    fn includes(&self, ecosystem: Ecosystem, version: &str) -> Option<bool> {
        let (limits, mut events): (Vec<_>, Vec<_>) =
            self.events.iter().partition(|event| matches!(event, Event::Limit(_)));
        let below = |limit: &&Event| {
            limit.version() == "*"
                || compare(ecosystem, version, limit.version()) != Some(Ordering::Greater)
                    && compare(ecosystem, version, limit.version()) != Some(Ordering::Equal)
        };
        if !limits.is_empty() && !limits.iter().any(below) {
            return Some(false);
        }
        compare(ecosystem, version, version)?;
        events.iter().try_for_each(|event| compare(ecosystem, event.version(), event.version()).map(drop))?;
        events.sort_by(|a, b| compare(ecosystem, a.version(), b.version()).unwrap_or(Ordering::Equal));
        events.into_iter().try_fold(false, |affected, event| {
            Some(match (event, compare(ecosystem, version, event.version())?) {
                (_, Ordering::Less) | (Event::LastAffected(_), Ordering::Equal) => affected,
                _ => matches!(event, Event::Introduced(_)),
            })
        })
    }
}

impl Affected {
    /// `None` where the advisory's ranges cannot be held against this version.
    pub fn includes(&self, ecosystem: Ecosystem, version: &str) -> Option<bool> {
        let listed = self.versions.as_deref().unwrap_or_default();
        if listed.iter().any(|known| known == version || compare(ecosystem, known, version) == Some(Ordering::Equal)) {
            return Some(true);
        }
        let ranges = self.ranges.iter().flatten().filter(|range| range.kind != "GIT");
        let answers: Vec<_> = ranges.map(|range| range.includes(ecosystem, version)).collect();
        let undecided = answers.contains(&None)
            || (answers.is_empty() && (listed.is_empty() || compare(ecosystem, version, version).is_none()));
        if answers.contains(&Some(true)) { Some(true) } else { (!undecided).then_some(false) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_follow_each_ecosystems_order() {
        let affected = |events: &str| -> Affected {
            serde_json::from_str(&format!(r#"{{"ranges": [{{"type": "ECOSYSTEM", "events": [{events}]}}]}}"#)).unwrap()
        };
        let two = affected(
            r#"{"introduced": "2.0.0"}, {"last_affected": "2.1.0"}, {"introduced": "0"}, {"fixed": "1.10.0"}"#,
        );
        for (version, expected) in
            [("1.9.0", true), ("1.10.0-rc.1", true), ("1.10.0", false), ("v2.1.0+incompatible", true), ("2.1.1", false)]
        {
            assert_eq!(two.includes(Ecosystem::Go, version), Some(expected), "{version}");
        }
        for (version, expected) in [("1.10rc1", true), ("1.10", false), ("1.10.post1", false), ("2", true)] {
            assert_eq!(two.includes(Ecosystem::Python, version), Some(expected), "{version}");
        }
        assert_eq!(two.includes(Ecosystem::Npm, "github:a/b"), None);
    }
}
