//! Finds the revisions that a report may mean.

use onus_core::{Code, Error, Result, regex};
use onus_git::{Oid, Repository};

const MOST_VERSIONS: usize = 12;
/// A report that names no version, or only "the current one", may be as old as this many releases.
const RECENT_RELEASES: usize = 8;

/// The numbers of a version or a tag, and its mark of a pre-release: `V_9_7_P1` and `9.7p1` are alike, as are the spellings of a date.
fn key(name: &str) -> (Vec<u64>, bool) {
    let spaced =
        regex!(r"(^|\D)((?:19|20)\d\d)([01]\d)([0-3]\d)(\D|$)").replace(name, "$1$2.$3.$4$5");
    let version = regex!(r"\d+([._-]\d+)+.*")
        .find(&spaced)
        .map_or("", |found| found.as_str());
    let mut numbers: Vec<u64> = regex!(r"\d+")
        .find_iter(version)
        .filter_map(|digits| digits.as_str().parse().ok())
        .collect();
    while numbers.len() > 2 && numbers.pop_if(|last| *last == 0).is_some() {}
    (
        numbers,
        regex!(r"(?i)(^|[^a-z])(rc|alpha|beta|pre|dev|a|b)([^a-z]|$)").is_match(name),
    )
}

#[derive(Debug, Clone)]
pub struct Version {
    pub name: String,
    pub commit: Oid,
    /// How it was chosen.
    pub chosen: &'static str,
}

#[derive(Debug, Clone)]
pub struct Versions {
    /// Never empty. The likeliest comes first.
    pub meant: Vec<Version>,
    pub is_stated: bool,
    /// The report may be about any commit near these, as one about a development version is.
    pub is_open: bool,
    /// A version of the project that the report names, and that has no tag.
    pub untagged: Option<String>,
}

/// The tags that are versions, oldest first.
pub struct Tags<'a> {
    repository: &'a Repository,
    names: Vec<((Vec<u64>, bool), String)>,
}

impl<'a> Tags<'a> {
    pub fn of(repository: &'a Repository) -> Result<Self> {
        let references = repository.references()?;
        let tags = references
            .iter()
            .filter_map(|(name, _)| name.strip_prefix("refs/tags/"));
        let mut names: Vec<_> = tags
            .map(|tag| (key(tag), tag.to_owned()))
            .filter(|(key, _)| !key.0.is_empty())
            .collect();
        names.sort_by(|a, b| (&a.0, a.1.len()).cmp(&(&b.0, b.1.len())));
        names.dedup_by(|a, b| a.0 == b.0);
        Ok(Self { repository, names })
    }

    fn version(&self, tag: &str, chosen: &'static str) -> Option<Version> {
        Some(Version {
            name: tag.to_owned(),
            commit: self.repository.try_resolve(&format!("refs/tags/{tag}"))?,
            chosen,
        })
    }

    fn named(&self, version: &str) -> Option<Version> {
        let (_, tag) = self
            .names
            .iter()
            .find(|(known, _)| *known == key(version))?;
        self.version(tag, "a version that the report names")
    }

    fn releases(&self) -> impl DoubleEndedIterator<Item = (&Vec<u64>, &String)> {
        self.names
            .iter()
            .filter(|((_, is_early), _)| !is_early)
            .map(|((numbers, _), tag)| (numbers, tag))
    }

    fn before(&self, version: &str) -> Option<Version> {
        let (_, tag) = self
            .releases()
            .rfind(|(numbers, _)| **numbers < key(version).0)?;
        self.version(tag, "the release before the report's development version")
    }

    /// Up to `most` releases, evenly from the first to the last.
    pub fn spread(&self, most: usize) -> Vec<Version> {
        let all: Vec<_> = self.releases().rev().collect();
        all.iter()
            .step_by(all.len().div_ceil(most).max(1))
            .filter_map(|(_, tag)| self.version(tag, ""))
            .collect()
    }
}

impl Versions {
    pub fn exactly(meant: Vec<Version>) -> Self {
        Self {
            meant,
            is_stated: true,
            is_open: false,
            untagged: None,
        }
    }

    pub fn named(repository: &Repository, named: &str) -> Result<Self> {
        let chosen = "named by --rev";
        let as_revision = repository.try_resolve(named).map(|commit| Version {
            name: named.to_owned(),
            commit,
            chosen,
        });
        let unknown = || {
            Error::refused(
                Code::NoSuchRevision,
                format!("`{named}` is no revision, and no tag has that version"),
            )
            .hint("fetch the tags, or name a commit")
        };
        let found = as_revision
            .or(Tags::of(repository)?.named(named))
            .ok_or_else(unknown)?;
        Ok(Self::exactly(vec![Version { chosen, ..found }]))
    }

    pub fn of_report(repository: &Repository, report: &str) -> Result<Self> {
        let (tags, head) = (Tags::of(repository)?, repository.resolve("HEAD")?);
        let (tested, other_commits) = commits_in(repository, report)?;
        let numbers = numbers_in(report, &repository.name().to_lowercase());
        let mut tagged: Vec<_> = numbers
            .iter()
            .filter_map(|number| tags.named(&number.text))
            .collect();
        let own_tags = regex!(r"[\w.-]*\d[\w.-]*\w")
            .find_iter(report)
            .filter(|word| {
                word.as_str().contains(char::is_alphabetic)
                    && tags.names.iter().any(|(_, tag)| tag == word.as_str())
            });
        tagged.extend(
            own_tags
                .take(MOST_VERSIONS)
                .filter_map(|tag| tags.version(tag.as_str(), "a version that the report names")),
        );
        tagged.sort_by_key(|version| std::cmp::Reverse(key(&version.name)));
        let in_development: Vec<_> = numbers
            .iter()
            .filter(|number| number.is_in_development)
            .filter_map(|number| tags.before(&number.text))
            .collect();
        let is_stated = !tested.is_empty() || !tagged.is_empty() || !in_development.is_empty();
        let says_current = regex!(r"(?i)\b(master|main branch|trunk|(?-i:HEAD)\b[^ ]? (commit|of|at)|(git|at|on|current) (?-i:HEAD)|(current|latest) (tree|source|git|code|commit|main))\b").is_match(report);
        let untagged = numbers
            .iter()
            .find(|number| number.is_surely_own && !is_stated)
            .map(|number| number.text.clone());
        let is_open = !is_stated || says_current || !in_development.is_empty();

        let mut meant = [tested, tagged, in_development].concat();
        if is_open {
            meant.extend(tip_when_written(repository, &head, report)?);
        }
        if !is_stated || says_current {
            meant.push(Version {
                name: "HEAD".to_owned(),
                commit: head,
                chosen: if is_stated {
                    "the report speaks of the current code"
                } else {
                    "the report names no version that has a tag"
                },
            });
        }
        meant.extend(other_commits);
        if !is_stated {
            meant.extend(
                tags.releases()
                    .rev()
                    .take(RECENT_RELEASES)
                    .filter_map(|(_, tag)| tags.version(tag, "a recent release")),
            );
        }
        let mut seen = std::collections::HashSet::new();
        meant.retain(|version| seen.insert(version.commit.clone()));
        meant.truncate(MOST_VERSIONS);
        Ok(Self {
            meant,
            is_stated,
            is_open,
            untagged,
        })
    }
}

/// The commits that the report links to or says it ran, and the others that it names.
fn commits_in(repository: &Repository, report: &str) -> Result<(Vec<Version>, Vec<Version>)> {
    let (mut tested, mut others) = (Vec::new(), Vec::new());
    for hash in regex!(r"\b[0-9a-f]{7,40}\b").find_iter(report).take(500) {
        let Some(commit) = repository.commit_by_hash(hash.as_str())? else {
            continue;
        };
        let before = report
            [report.floor_char_boundary(hash.start().saturating_sub(60))..hash.start()]
            .rsplit('\n')
            .next()
            .unwrap_or_default();
        let is_tested = regex!(r"(?i)/(blob|tree|blame)/$|\b(tested|master|main|HEAD|at commit|checkout|against|version|current|built)\b").is_match(before) && !regex!(r"(?i)introduc|\bfix|since").is_match(before);
        let version = Version {
            name: commit.short().to_owned(),
            commit,
            chosen: "a commit that the report names",
        };
        if is_tested {
            tested.push(version)
        } else {
            others.push(version)
        }
    }
    Ok((tested, others))
}

fn tip_when_written(repository: &Repository, head: &Oid, report: &str) -> Result<Option<Version>> {
    let Some(date) =
        regex!(r"(?im)^\W*(?:reported|submitted|date|sent)\b\W*(\d{4}-\d\d-\d\d)").captures(report)
    else {
        return Ok(None);
    };
    let tip = repository
        .git()
        .args([
            "rev-list",
            "-1",
            "--first-parent",
            &format!("--before={} 00:00:00 +0000", &date[1]),
            head.as_str(),
        ])
        .text()?;
    Ok(tip.parse().ok().map(|commit| Version {
        name: date[1].to_owned(),
        commit,
        chosen: "the newest commit on the day of the report",
    }))
}

struct Number {
    text: String,
    /// It follows the project's name.
    is_surely_own: bool,
    is_in_development: bool,
}

/// The version numbers that may be the project's.
fn numbers_in(report: &str, project: &str) -> Vec<Number> {
    let written = regex!(
        r"(?i)\bv?(?<number>\d+(?:\.\d+)+(?:-?(?:p|rc)\d+)?|(?:19|20)\d\d-?[01]\d-?[0-3]\d)\b(?<development>[-.]?(?:dev|snapshot|git|nightly))?"
    );
    let mut numbers = Vec::new();
    for found in written.captures_iter(report).take(1000) {
        let (start, text) = (found.get_match().start(), &found["number"]);
        let line = report[report.floor_char_boundary(start.saturating_sub(80))..start]
            .rsplit('\n')
            .next()
            .unwrap_or_default()
            .to_lowercase();
        let words: Vec<_> = regex!(r"[a-z][\w+]*")
            .find_iter(&line)
            .map(|word| word.as_str())
            .collect();
        let last = words.last().copied().unwrap_or_default();
        let is_surely_own = (last == project || last.strip_prefix("lib") == Some(project))
            && regex!(r"[a-z\d][\s/@`*:=-]*$").is_match(&line);
        let is_announced = words
            .iter()
            .rev()
            .take(4)
            .any(|word| regex!(r"^(versions?|releases?|tag|tested|affect\w*)$").is_match(word));
        let is_address = regex!(r"^(\d{1,3}\.){3}\d{1,3}$").is_match(text) && !is_announced;
        let is_others = !is_surely_own && (line.ends_with('/') || words.iter().rev().take(2).any(|word| regex!(r"^(cvss|ubuntu|debian|gcc|clang|python|node|go|java|linux|macos|windows|https?|\w*tls|\w*ssl|section|fixed)$").is_match(word)));
        if !is_address
            && !is_others
            && (is_surely_own || is_announced || text.matches('.').count() > 1)
        {
            numbers.push(Number {
                text: text.to_owned(),
                is_surely_own,
                is_in_development: found.name("development").is_some(),
            });
        }
    }
    numbers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_match_their_tags() {
        for (version, tag) in [
            ("8.13.0", "curl-8_13_0"),
            ("9.7p1", "V_9_7_P1"),
            ("2.4.5", "R_2_4_5"),
            ("1.3", "v1.3.0"),
            ("2024-07-02", "v20240702"),
            ("2024.07.02", "2024-07-02"),
        ] {
            assert_eq!(key(version), key(tag), "{tag}");
        }
        assert_ne!(key("8.13.0"), key("rc-8_13_0"));
        assert_ne!(key("1.2.1"), key("v1.2.11"));
    }

    #[test]
    fn addresses_dates_and_other_programs_are_no_versions() {
        let report = "p 127.0.0.1 on 2024-01-02, with gcc 12.2.0 and zlib/1.3.1, took 2.5 s. libp/1.2.0-DEV; release 2023-09-01; 1.4.0";
        assert_eq!(
            numbers_in(report, "p")
                .iter()
                .map(|number| &number.text)
                .collect::<Vec<_>>(),
            ["1.2.0", "2023-09-01", "1.4.0"]
        );
    }
}
