//! Says where the project's history has what the report's own versions lack.

use std::collections::BTreeMap;

use aho_corasick::AhoCorasick;
use onus_core::{Error, Result, text};
use onus_git::{Git, Oid, Repository};

use super::answer::Said;
use super::citation::Whereabouts;
use super::version::{Tags, Version};
use crate::source::path_ends_with;

/// Reading every version of every file takes a second or two at this size, and a minute at ten times that.
const MOST_COMMITS_FOR_ALL: usize = 2000;
/// A larger history is searched in this many of its releases.
const RELEASES_SEARCHED: usize = 8;

pub struct History<'a> {
    repository: &'a Repository,
    tips: Vec<Oid>,
    /// `None` where all of it is searched.
    sample: Option<Vec<Version>>,
}

impl<'a> History<'a> {
    pub fn of(repository: &'a Repository, at: &Oid) -> Result<Self> {
        let tips: Vec<_> = repository
            .references()?
            .into_iter()
            .map(|(_, oid)| oid)
            .chain([at.clone()])
            .collect();
        let mut history = Self {
            repository,
            tips,
            sample: None,
        };
        let commits = history
            .log()
            .args([
                "--format=%h",
                &format!("--max-count={}", MOST_COMMITS_FOR_ALL + 1),
            ])
            .text()?;
        if commits.lines().count() > MOST_COMMITS_FOR_ALL {
            let head = Version {
                name: "HEAD".to_owned(),
                commit: repository.resolve("HEAD")?,
                chosen: "",
            };
            history.sample =
                Some([vec![head], Tags::of(repository)?.spread(RELEASES_SEARCHED)].concat());
        }
        Ok(history)
    }

    fn log(&self) -> Git {
        self.repository
            .git()
            .args(["--no-literal-pathspecs", "log", "--stdin"])
            .input(text::join(&self.tips, "\n") + "\n")
    }

    /// A version that has a file with this end of a path.
    pub fn with_file(&self, path: &str) -> Result<Option<String>> {
        let Some(sample) = &self.sample else {
            let pattern = format!(":(glob)**/{path}");
            let last = self
                .log()
                .args([
                    "-1",
                    "--full-history",
                    "--no-renames",
                    "--diff-filter=AM",
                    "--format=%h of %as",
                    "--",
                    &pattern,
                ])
                .text()?;
            return Ok(Some(last.trim().to_owned()).filter(|commit| !commit.is_empty()));
        };
        for version in sample {
            if self
                .repository
                .files(&version.commit)?
                .iter()
                .any(|own| path_ends_with(own, path))
            {
                return Ok(Some(version.name.clone()));
            }
        }
        Ok(None)
    }

    /// For each text that some version has, by its position, such a version.
    pub fn with_texts(&self, texts: &[&str]) -> Result<BTreeMap<usize, String>> {
        let mut versions = BTreeMap::new();
        for version in self.sample.iter().flatten() {
            let patterns: Vec<_> = texts
                .iter()
                .enumerate()
                .filter(|(at, _)| !versions.contains_key(at))
                .flat_map(|(_, text)| ["-e", text])
                .collect();
            if patterns.is_empty() {
                break;
            }
            let matched = self
                .repository
                .git()
                .args(["grep", "-hoIFw"])
                .args(patterns)
                .args([version.commit.as_str(), "--"])
                .text_or_nothing()?;
            for at in (0..texts.len()).filter(|at| matched.lines().any(|line| line == texts[*at])) {
                versions.entry(at).or_insert_with(|| version.name.clone());
            }
        }
        if self.sample.is_some() || texts.is_empty() {
            return Ok(versions);
        }
        let searcher =
            AhoCorasick::new(texts).map_err(|error| Error::unreadable(error.to_string()))?;
        let mut holders = BTreeMap::new();
        self.repository.each_blob(|blob, bytes| {
            let is_word = |at: Option<usize>| {
                at.and_then(|at| bytes.get(at))
                    .is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
            };
            if searcher.is_match(bytes) {
                for hit in searcher
                    .find_overlapping_iter(bytes)
                    .filter(|hit| !is_word(hit.start().checked_sub(1)) && !is_word(Some(hit.end())))
                {
                    holders
                        .entry(hit.pattern().as_usize())
                        .or_insert_with(|| blob.clone());
                }
            }
            holders.len() < texts.len()
        })?;
        for (at, blob) in holders {
            let commit = self
                .log()
                .args(["-1", "--format=%h of %as", &format!("--find-object={blob}")])
                .text()?;
            versions.extend(
                Some((at, commit.trim().to_owned())).filter(|(_, commit)| !commit.is_empty()),
            );
        }
        Ok(versions)
    }

    /// Adds to what was said of a missing thing the version that has it, or that none was found.
    pub fn place(&self, said: &mut Said, version: Option<String>) {
        let (whereabouts, note) = match (version, &self.sample, self.repository.incomplete) {
            (Some(version), ..) => (
                Some(Whereabouts::OtherVersion),
                format!("another version has it, such as {version}"),
            ),
            (None, _, Some(incomplete)) => (
                None,
                format!(
                    "not in this version; a {incomplete} clone cannot show whether it is in another"
                ),
            ),
            (None, Some(sample), _) => (
                None,
                format!(
                    "not in this version, nor in {} others from all of the project's history",
                    sample.len()
                ),
            ),
            (None, None, None) => (Some(Whereabouts::Nowhere), "no version has it".to_owned()),
        };
        said.whereabouts = whereabouts;
        said.note = text::join(
            [&said.note, &note].iter().filter(|part| !part.is_empty()),
            "; ",
        );
    }
}
