//! The commits that a trace arrived at, each with its classification.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use onus_core::{Error, Gap, Reading, Result, regex, text};
use onus_git::{Commit, Oid, Repository};

use super::classify::{Basis, Class, Classification, advisory_id, classify, is_bystander};
use crate::osv::Advisories;
use crate::source::is_test;

/// In a larger commit, an advisory's id in one line says little about the others.
const MOST_FILES_FOR_DIFF: usize = 5;
const MOST_LINES_FOR_DIFF: usize = 150;

/// Commits that someone else says are security fixes, by hash or its start, each with the reason.
#[derive(Debug, Clone, Default)]
pub struct KnownFixes {
    reasons: BTreeMap<String, String>,
    /// Those of `--fixes`, which should all be in the repository. Advisories also name other projects' commits.
    listed: BTreeSet<String>,
    /// By the number of a pull request: the name of its repository, and the advisory that links it.
    requests: HashMap<String, Vec<(String, String)>>,
    unread: Vec<Gap>,
}

impl KnownFixes {
    /// One hash a line; what follows it on the line is a remark.
    pub fn read(&mut self, path: &Path) -> Result<()> {
        let mut is_empty = true;
        for (line, number) in onus_files::read_text(path, 64 * onus_files::MIB)?
            .lines()
            .zip(1..)
        {
            let words = line.split(|c: char| c.is_whitespace() || ",;\"".contains(c));
            let Some(hash) = words
                .into_iter()
                .find(|word| !word.is_empty())
                .filter(|word| !word.starts_with('#'))
            else {
                continue;
            };
            if !(7..=64).contains(&hash.len()) || !hash.bytes().all(|byte| byte.is_ascii_hexdigit())
            {
                let message = format!(
                    "{}:{number}: `{}` is not a commit's hash",
                    path.display(),
                    text::clip(hash, 60)
                );
                return Err(Error::unreadable(message)
                    .hint("write one hash of 7 or more digits a line; `#` starts a comment"));
            }
            let named = advisory_id(line)
                .map(|id| format!(" as {id}"))
                .unwrap_or_default();
            self.reasons.insert(
                hash.to_ascii_lowercase(),
                format!("--fixes lists it{named}"),
            );
            self.listed.insert(hash.to_ascii_lowercase());
            is_empty = false;
        }
        if is_empty {
            return Err(
                Error::unreadable(format!("{} lists no commit", path.display()))
                    .hint("write one hash a line"),
            );
        }
        Ok(())
    }

    pub fn add(&mut self, advisories: &Reading<Advisories>) {
        let advisories = advisories.lend_to(&mut self.unread);
        for (repository, number, id) in advisories.fix_requests() {
            self.requests
                .entry(number.to_owned())
                .or_default()
                .push((repository.to_owned(), id.to_owned()));
        }
        for (hash, id) in advisories.fix_commits() {
            self.reasons
                .insert(hash, format!("the advisory {id} names it as its fix"));
        }
    }

    pub(super) fn listed(&self) -> impl Iterator<Item = &String> {
        self.listed.iter()
    }

    /// The files that may name more fixes, and were not read.
    pub(super) fn unread(&self) -> &[Gap] {
        &self.unread
    }

    fn classification(&self, repository: &Repository, commit: &Commit) -> Option<Classification> {
        let hash = commit.id.as_str();
        let by_hash = (7..=hash.len()).find_map(|length| self.reasons.get(&hash[..length]));
        Some(Classification::security(
            Basis::Listed,
            by_hash
                .cloned()
                .or_else(|| self.by_request(repository, commit))?,
        ))
    }

    /// Forges write a request's number into the commit that merges it. Every project counts from 1, so the request must be
    /// of a repository that is named like one of the remotes; a clone without any could be of either.
    fn by_request(&self, repository: &Repository, commit: &Commit) -> Option<String> {
        let in_subject =
            regex!(r"^Merge pull request #(\d+)|\(#(\d+)\)$").captures(&commit.subject);
        let found =
            in_subject.or_else(|| regex!(r"See merge request \S*!(\d+)").captures(&commit.body))?;
        let (_, [number]) = found.extract();
        let remotes: Vec<_> = ["origin", "upstream"]
            .iter()
            .filter_map(|name| repository.setting(&format!("remote.{name}.url")))
            .collect();
        let is_named = |url: &&str, name: &str| {
            url.trim_end_matches('/')
                .trim_end_matches(".git")
                .rsplit('/')
                .next()
                .is_some_and(|own| own.eq_ignore_ascii_case(name))
        };
        let is_ours = |(name, _): &&(String, String)| {
            remotes.is_empty() || remotes.iter().any(|url| is_named(url, name))
        };
        let (name, id) = self.requests.get(number)?.iter().find(is_ours)?;
        Some(format!(
            "the advisory {id} names request #{number} of {name} as its fix"
        ))
    }
}

pub struct Classified<'a> {
    repository: &'a Repository,
    known: &'a KnownFixes,
    /// The commits that a fix brought in by merging them.
    merged: HashMap<Oid, Classification>,
    commits: BTreeMap<Oid, (Commit, Classification)>,
}

impl<'a> Classified<'a> {
    /// For commits in the history of `base`.
    pub fn new(repository: &'a Repository, known: &'a KnownFixes, base: &Oid) -> Result<Self> {
        let merged = super::merges::brought_by_fixes(repository, base, |merge| {
            known.classification(repository, merge)
        })?;
        Ok(Self {
            repository,
            known,
            merged,
            commits: BTreeMap::new(),
        })
    }

    pub fn get(&self, id: &Oid) -> Option<&(Commit, Classification)> {
        self.commits.get(id)
    }

    pub fn class(&self, id: &Oid) -> Class {
        self.get(id)
            .map_or(Class::None, |(_, classification)| classification.class)
    }

    pub fn load<'b>(&mut self, ids: impl IntoIterator<Item = &'b Oid>) -> Result<()> {
        let new: BTreeSet<_> = ids
            .into_iter()
            .filter(|id| !self.commits.contains_key(id))
            .collect();
        let mut small = Vec::new();
        for commit in self.repository.commits(new)? {
            let mut classification = self
                .known
                .classification(self.repository, &commit)
                .unwrap_or_else(|| classify(&commit));
            if classification.class != Class::Security
                && let Some(of_merge) = self.merged.get(&commit.id)
            {
                classification = of_merge.clone();
            }
            if classification.class != Class::Security
                && commit.files.len() <= MOST_FILES_FOR_DIFF
                && !is_bystander(&commit)
            {
                small.push(commit.id.clone());
            }
            self.commits
                .insert(commit.id.clone(), (commit, classification));
        }
        if small.is_empty() {
            Ok(())
        } else {
            self.read_diffs(&small)
        }
    }

    /// A small commit that writes an advisory's id into a comment or the changelog fixes it, whatever its message says.
    fn read_diffs(&mut self, commits: &[Oid]) -> Result<()> {
        let mut seen = BTreeMap::<Oid, (usize, Option<String>)>::new();
        let select = [
            "--no-walk=unsorted",
            "--stdin",
            "--pickaxe-all",
            "--pickaxe-regex",
            "-S(CVE|GHSA)-",
        ];
        self.repository
            .log_of_patches()
            .args(select)
            .input(text::join(commits, "\n") + "\n")
            .patches(|event| {
                let Some(commit) = event.commit.filter(|_| !is_test(event.change.path())) else {
                    return;
                };
                let (lines, id) = seen.entry(commit.clone()).or_default();
                *lines += event.change.added().count();
                let is_new = |id: &&str| event.change.removed().all(|(_, line)| !line.contains(id));
                *id = id.take().or_else(|| {
                    event
                        .change
                        .added()
                        .filter_map(|(_, line)| advisory_id(line))
                        .find(is_new)
                        .map(str::to_owned)
                });
            })?;
        for (commit, (lines, id)) in seen {
            if let Some(((_, classification), id)) = self
                .commits
                .get_mut(&commit)
                .zip(id)
                .filter(|_| lines <= MOST_LINES_FOR_DIFF)
            {
                *classification = Classification::security(
                    Basis::Diff,
                    format!("a line that it adds names {id}"),
                );
            }
        }
        Ok(())
    }
}
