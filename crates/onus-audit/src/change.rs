//! The change under audit: from a commit to another, or to what is not yet committed.

use onus_core::json::{self, json};
use onus_core::{Result, text};
use onus_git::{FileChange, Oid, Repository, Uncommitted};

use crate::facts::{Kind, Measurement, some_of};

#[derive(Debug, Clone)]
pub enum Head {
    /// `HEAD`; or the working tree, where the base is `HEAD` itself.
    Default,
    Revision(String),
    Uncommitted(Uncommitted),
}

pub struct Change<'a> {
    pub repository: &'a Repository,
    pub base: Oid,
    /// A commit, or the tree of what is uncommitted.
    pub head: Oid,
    pub head_commit: Oid,
    pub files: Vec<FileChange>,
    left_out: Vec<String>,
}

impl<'a> Change<'a> {
    pub fn new(repository: &'a Repository, base: &str, head: &Head) -> Result<Self> {
        let base = repository.resolve(base)?;
        let head_commit = repository.resolve(if let Head::Revision(named) = head {
            named
        } else {
            "HEAD"
        })?;
        let (mut tip, mut left_out) = (head_commit.clone(), Vec::new());
        match head {
            Head::Uncommitted(which) => tip = repository.snapshot(*which)?,
            Head::Default if !repository.bare => match repository.snapshot(Uncommitted::All) {
                Ok(tree)
                    if base == head_commit && !repository.differing(&base, &tree)?.is_empty() =>
                {
                    tip = tree
                }
                Ok(tree) => left_out = repository.differing(&head_commit, &tree)?,
                Err(error) if base == head_commit => return Err(error),
                Err(_) => left_out.push("a working tree that git could not read".to_owned()),
            },
            _ => {}
        }
        Ok(Self {
            files: repository.diff(&base, &tip)?,
            repository,
            base,
            head: tip,
            head_commit,
            left_out,
        })
    }

    pub fn is_uncommitted(&self) -> bool {
        self.head != self.head_commit
    }

    /// The flags that name this change again.
    pub fn flags(&self) -> Vec<&str> {
        let head = if self.is_uncommitted() {
            vec!["--worktree"]
        } else {
            vec!["--head", self.head.short()]
        };
        [vec!["--base", self.base.short()], head].concat()
    }

    /// A measurement that names the change, and says what is odd about it.
    pub fn begin(&self, kind: Kind) -> Result<Measurement> {
        let subject = json!({"repo": self.repository.root.to_string_lossy(), "base": self.base, "head": self.head_commit});
        let mut measurement = Measurement::of(json::to_object(&subject));
        if self.is_uncommitted() {
            measurement
                .subject
                .insert("uncommittedTree".to_owned(), json!(self.head));
        }
        let (base, head) = (self.base.short(), self.head_commit.short());
        match self.repository.merge_base(&self.base, &self.head_commit)? {
            Some(common) if common == self.base => {}
            Some(common) => {
                measurement.warnings.push(format!(
                    "the base {base} is no ancestor of {head}, so what only the base has counts as deleted; their merge base is {common}"
                ));
                measurement
                    .subject
                    .insert("mergeBase".to_owned(), json!(common));
            }
            None => measurement.warnings.push(format!(
                "the base {base} is no ancestor of {head}, and they have no merge base"
            )),
        }
        if !self.left_out.is_empty() {
            let files = text::count(self.left_out.len(), "file");
            let reason = format!(
                "uncommitted changes to {files} were not examined: {}",
                some_of(&self.left_out)
            );
            measurement.leave_out(kind, "uncommitted", reason, "pass --worktree");
        }
        Ok(measurement)
    }
}
