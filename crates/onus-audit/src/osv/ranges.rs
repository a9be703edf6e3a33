//! Which versions an advisory affects.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::ecosystem::Ecosystem;

/// A version in its ecosystem's order. Only those of one ecosystem are ever compared.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    /// What OSV calls `0`, which comes before even the pre-releases of 0.
    Lowest,
    Semantic(semver::Version),
    Python(pep440_rs::Version),
}

impl Version {
    /// What a build adds after `+` is dropped: `2.6.0+cpu` is the release 2.6.0, with its faults.
    pub fn parse(ecosystem: Ecosystem, text: &str) -> Option<Self> {
        let release = text.trim().split('+').next()?;
        if ecosystem == Ecosystem::Python {
            return release.parse().ok().map(Self::Python);
        }
        let release = release.trim_start_matches(['v', '=']);
        let (numbers, early) = release.split_at(release.find('-').unwrap_or(release.len()));
        let padding = ".0".repeat(2usize.saturating_sub(numbers.matches('.').count()));
        format!("{numbers}{padding}{early}")
            .parse()
            .ok()
            .map(Self::Semantic)
    }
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

/// The schema allows one field in each event, but people write both ends of an interval in one.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Event {
    introduced: Option<String>,
    fixed: Option<String>,
    last_affected: Option<String>,
    limit: Option<String>,
}

/// The events that stand at one version.
#[derive(Default)]
struct Boundary {
    introduced: bool,
    fixed: bool,
    last_affected: bool,
}

impl Range {
    /// `None` where an event has no version of this ecosystem, or nothing says where the range starts.
    fn includes(&self, ecosystem: Ecosystem, version: &Version) -> Option<bool> {
        let parse = |text: &str| Version::parse(ecosystem, text);
        let mut boundaries = BTreeMap::<Version, Boundary>::new();
        let (mut start, mut is_in_written_interval, mut is_below_a_limit) = (None, false, None);
        for event in &self.events {
            if let Some(text) = &event.introduced {
                let at = if text == "0" {
                    Version::Lowest
                } else {
                    parse(text)?
                };
                boundaries.entry(at.clone()).or_default().introduced = true;
                start = Some(at);
            }
            if let Some(text) = &event.fixed {
                let end = parse(text)?;
                is_in_written_interval |= start
                    .take()
                    .is_some_and(|start| start <= *version && *version < end);
                boundaries.entry(end).or_default().fixed = true;
            }
            if let Some(text) = &event.last_affected {
                let end = parse(text)?;
                is_in_written_interval |= start
                    .take()
                    .is_some_and(|start| start <= *version && *version <= end);
                boundaries.entry(end).or_default().last_affected = true;
            }
            if let Some(text) = &event.limit {
                *is_below_a_limit.get_or_insert(false) |= text == "*" || *version < parse(text)?;
            }
        }
        if !boundaries.values().any(|boundary| boundary.introduced) {
            return None;
        }
        // Sorting alone would end a long interval where a shorter one inside it ends, so the written pairs count too.
        let is_affected = is_in_written_interval || is_open_at(&boundaries, version);
        Some(is_affected && is_below_a_limit != Some(false))
    }
}

/// OSV's evaluation: the events in the order of their versions, each switching the answer.
fn is_open_at(boundaries: &BTreeMap<Version, Boundary>, version: &Version) -> bool {
    let mut is_open = false;
    for (at, boundary) in boundaries.range(..=version) {
        let ends = boundary.fixed || (boundary.last_affected && at < version);
        // Where one interval ends and another starts, nothing changes. The same holds for an interval that ends where it starts.
        if boundary.introduced != ends {
            is_open = boundary.introduced;
        }
    }
    is_open
}

impl Affected {
    pub(super) fn package(&self) -> Option<(Ecosystem, &str)> {
        let package = self.package.as_ref()?;
        Some((package.ecosystem.parse().ok()?, &package.name))
    }

    fn commit_events(&self) -> impl Iterator<Item = &Event> {
        self.ranges
            .iter()
            .flatten()
            .filter(|range| range.kind == "GIT")
            .flat_map(|range| &range.events)
    }

    pub(super) fn fixing_commits(&self) -> impl Iterator<Item = &str> {
        self.commit_events()
            .filter_map(|event| event.fixed.as_deref())
    }

    pub(super) fn introducing_commits(&self) -> impl Iterator<Item = &str> {
        self.commit_events()
            .filter_map(|event| event.introduced.as_deref())
            .filter(|hash| *hash != "0")
    }

    /// `None` where the advisory's ranges cannot be held against this version.
    pub fn includes(&self, ecosystem: Ecosystem, written: &str) -> Option<bool> {
        let listed = self.versions.as_deref().unwrap_or_default();
        if listed.iter().any(|known| known == written) {
            return Some(true);
        }
        let version = Version::parse(ecosystem, written)?;
        if listed
            .iter()
            .any(|known| Version::parse(ecosystem, known).as_ref() == Some(&version))
        {
            return Some(true);
        }
        let ranges = self
            .ranges
            .iter()
            .flatten()
            .filter(|range| range.kind != "GIT");
        let answers: Vec<_> = ranges
            .map(|range| range.includes(ecosystem, &version))
            .collect();
        if answers.contains(&Some(true)) {
            Some(true)
        } else if answers.contains(&None) || (answers.is_empty() && listed.is_empty()) {
            None
        } else {
            Some(false)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `events` are words such as `i:1.0`, by the first letter of their kind; `x` is a limit.
    #[track_caller]
    fn check(ecosystem: Ecosystem, events: &str, affected: &[&str], unaffected: &[&str]) {
        let kinds = [
            ("i", "introduced"),
            ("f", "fixed"),
            ("l", "last_affected"),
            ("x", "limit"),
        ];
        let event = |word: &str| {
            let (letter, version) = word.split_once(':').unwrap();
            serde_json::json!({kinds.iter().find(|kind| kind.0 == letter).unwrap().1: version})
        };
        let events: Vec<_> = events.split(' ').map(event).collect();
        let advisory: Affected = serde_json::from_value(
            serde_json::json!({"ranges": [{"type": "ECOSYSTEM", "events": events}]}),
        )
        .unwrap();
        for (versions, expected) in [(affected, true), (unaffected, false)] {
            for version in versions {
                assert_eq!(
                    advisory.includes(ecosystem, version),
                    Some(expected),
                    "{version}"
                );
            }
        }
    }

    #[test]
    fn ranges_follow_each_ecosystems_order() {
        let events = "i:2.0.0 l:2.1.0 i:0 f:1.10.0";
        check(
            Ecosystem::Go,
            events,
            &[
                "1.9.0",
                "1.10.0-rc.1",
                "v2.1.0+incompatible",
                "v0.0.0-2020-ab",
            ],
            &["1.10.0", "2.1.1"],
        );
        check(
            Ecosystem::Python,
            events,
            &["1.10rc1", "2", "2.1.0+cpu", "0.dev1"],
            &["1.10", "1.10.post1", "1.10+cpu"],
        );
    }

    #[test]
    fn intervals_may_touch_overlap_and_come_in_any_order() {
        for touching in [
            "i:2.0 f:2.4 i:0 f:2.0",
            "i:0 f:2.0 i:2.0 f:2.4",
            "i:0 i:2.0 f:2.0 f:2.4",
            "f:2.4 i:2.0 l:2.0 i:0",
        ] {
            check(
                Ecosystem::Python,
                touching,
                &["1", "2.0", "2.1"],
                &["2.4", "3"],
            );
        }
        check(
            Ecosystem::Python,
            "i:1 f:3 i:2 f:2.5",
            &["1", "2.7"],
            &["0.9", "3"],
        );
        check(Ecosystem::Python, "l:2 i:2", &["2"], &["1", "2.1"]);
        check(Ecosystem::Python, "i:2 f:2", &[], &["1", "2", "3"]);
        check(Ecosystem::Npm, "i:1 x:2", &["1.5.0"], &["2.0.0"]);
    }

    #[test]
    fn what_has_no_order_has_no_answer() {
        let range = |events: &str| -> Affected {
            serde_json::from_str(&format!(
                r#"{{"ranges": [{{"type": "ECOSYSTEM", "events": [{events}]}}]}}"#
            ))
            .unwrap()
        };
        assert_eq!(
            range(r#"{"introduced": "0"}"#).includes(Ecosystem::Npm, "github:a/b"),
            None
        );
        assert_eq!(
            range(r#"{"introduced": "0"}, {"fixed": "soon"}"#).includes(Ecosystem::Npm, "1.0.0"),
            None
        );
        assert_eq!(
            range(r#"{"fixed": "2.0.0"}"#).includes(Ecosystem::Npm, "1.0.0"),
            None
        );
    }
}
