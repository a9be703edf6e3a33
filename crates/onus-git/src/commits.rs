//! Commits, and how they are related.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use onus_core::{Result, text};

use crate::{Oid, Repository};

#[derive(Debug, Clone)]
pub struct Commit {
    pub id: Oid,
    pub author: String,
    /// ISO 8601.
    pub date: String,
    pub subject: String,
    pub body: String,
    pub files: Vec<String>,
}

impl Repository {
    pub fn commits<'a>(&self, ids: impl IntoIterator<Item = &'a Oid>) -> Result<Vec<Commit>> {
        let wanted = text::join(ids, "\n");
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        self.log(
            &[
                "--no-walk=unsorted",
                "--name-only",
                "--no-renames",
                "--root",
                "--diff-merges=first-parent",
            ],
            wanted,
        )
    }

    /// The merges in the history of `from`, without their files.
    pub fn merges(&self, from: &Oid) -> Result<Vec<Commit>> {
        self.log(&["--merges"], from.to_string())
    }

    /// The commits that a merge brought into its first parent's history, up to `most` of them.
    pub fn brought_by(&self, merge: &Oid, most: usize) -> Result<Vec<Oid>> {
        let range = [
            format!("--max-count={most}"),
            format!("{merge}^@"),
            format!("^{merge}^1"),
        ];
        self.git()
            .args(["rev-list"])
            .args(range)
            .text()?
            .lines()
            .map(str::parse)
            .collect()
    }

    /// When the newest commit up to `at` that changed the file was made.
    pub fn last_changed(&self, at: &Oid, path: &str) -> Result<SystemTime> {
        let seconds = self
            .git()
            .args(["log", "-1", "--format=%ct", at.as_str(), "--", path])
            .text()?;
        // A file that no commit has is as new as can be.
        Ok(seconds.trim().parse().map_or_else(
            |_| SystemTime::now(),
            |seconds| UNIX_EPOCH + Duration::from_secs(seconds),
        ))
    }

    fn log(&self, options: &[&str], revisions: String) -> Result<Vec<Commit>> {
        // No message or name can hold a NUL, and no file name starts with a slash.
        let format = "--format=/%H%x00%an%x00%aI%x00%s%x00%b";
        let log = self
            .git()
            .args(["log", "--stdin", "-z", format])
            .args(options);
        let mut fields = log.input(revisions + "\n").names()?.into_iter().peekable();
        let mut commits = Vec::new();
        while let Some(id) = fields.next() {
            let [author, date, subject, body] =
                std::array::from_fn(|_| fields.next().unwrap_or_default());
            let files = std::iter::from_fn(|| fields.next_if(|field| !field.starts_with('/')));
            let files = files
                .map(|name| name.trim_start_matches('\n').to_owned())
                .collect();
            commits.push(Commit {
                id: id.trim_start_matches('/').parse()?,
                author,
                date,
                subject,
                body,
                files,
            });
        }
        Ok(commits)
    }

    pub fn merge_base(&self, a: &Oid, b: &Oid) -> Result<Option<Oid>> {
        Ok(self
            .git()
            .args(["merge-base", a.as_str(), b.as_str()])
            .text_or_nothing()?
            .parse()
            .ok())
    }

    /// Builds filters of changed paths in the view, which make each walk over `files` about three times faster.
    pub fn prepare_walks(&self, from: &Oid, files: usize) {
        let worth_it = 3000 * files;
        let counted = self
            .git()
            .args([
                "rev-list",
                "--count",
                &format!("--max-count={worth_it}"),
                from.as_str(),
            ])
            .text();
        if counted.is_ok_and(|count| {
            count
                .trim()
                .parse()
                .is_ok_and(|count: usize| (500..worth_it).contains(&count))
        }) {
            let write = [
                "commit-graph",
                "write",
                "--stdin-commits",
                "--changed-paths",
                "--no-progress",
            ];
            // Without it the walks are only slower.
            let _ = self.git().args(write).input(format!("{from}\n")).text();
        }
    }

    /// The old and new name of each file that one of `commits` renamed.
    pub fn renames(&self, commits: &[Oid]) -> Result<Vec<(String, String)>> {
        let arguments = [
            "diff-tree",
            "--stdin",
            "--no-commit-id",
            "-r",
            "-M",
            "--diff-filter=R",
            "--name-status",
            "-z",
        ];
        let fields = self
            .git()
            .args(arguments)
            .input(text::join(commits, "\n") + "\n")
            .names()?;
        Ok(fields
            .as_chunks()
            .0
            .iter()
            .map(|[_, old, new]| (old.clone(), new.clone()))
            .collect())
    }
}
