//! Asks `git blame` in several modes. They disagree, and each is sometimes the one that is right.

use std::collections::{BTreeMap, BTreeSet};

use onus_core::{Result, text};
use onus_git::{Oid, Repository};

use crate::source::runs;

const CONTEXT_LINES: u32 = 3;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Plain,
    /// Through changes of blanks, and moves within and between files.
    Moves,
    /// Also through these commits, which only changed how the code looks.
    Skipping(BTreeSet<Oid>),
}

/// A line as it was in the commit that is blamed for it.
#[derive(Debug, Clone)]
pub struct Origin {
    pub commit: Oid,
    pub path: String,
    pub line: u32,
}

impl Mode {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Plain => "blame",
            Self::Moves => "blame-moves",
            Self::Skipping(_) => "blame-ignore-revs",
        }
    }

    fn arguments(
        &self,
        base: &str,
        path: &str,
        lines: impl IntoIterator<Item = u32>,
    ) -> Vec<String> {
        // Git recognises a move by the amount of text, and counts only the lines that it was asked about.
        let context = if *self == Self::Plain {
            0
        } else {
            CONTEXT_LINES
        };
        let lines = lines
            .into_iter()
            .flat_map(|line| line.saturating_sub(context).max(1)..=line + context);
        let mut arguments: Vec<_> = if *self == Self::Plain {
            Vec::new()
        } else {
            ["-w", "-M", "-C20"].map(str::to_owned).into()
        };
        if let Self::Skipping(commits) = self {
            arguments.extend(
                commits
                    .iter()
                    .map(|commit| format!("--ignore-rev={commit}")),
            );
        }
        arguments.extend(
            runs(lines)
                .iter()
                .map(|(start, end)| format!("-L{start},{end}")),
        );
        arguments.extend([base, "--", path].map(str::to_owned));
        arguments
    }

    pub fn command(&self, base: &Oid, path: &str, lines: impl IntoIterator<Item = u32>) -> String {
        format!(
            "git blame {}",
            text::shell_command(self.arguments(base.as_str(), path, lines))
        )
    }

    pub fn run(
        &self,
        repository: &Repository,
        base: &Oid,
        path: &str,
        lines: &[u32],
    ) -> Result<BTreeMap<u32, Origin>> {
        let mut blamed = BTreeMap::new();
        // In parts, to stay below the limit on a command line.
        for part in lines.chunks(20_000) {
            let arguments = self.arguments(base.as_str(), path, part.iter().copied());
            let mut group = None;
            for line in repository
                .git()
                .args(["blame", "--incremental"])
                .args(arguments)
                .text()?
                .lines()
            {
                if let [commit, then, now, count] = line.split(' ').collect::<Vec<_>>()[..]
                    && let (Ok(commit), [Ok(then), Ok(now), Ok(count)]) = (
                        commit.parse::<Oid>(),
                        [then, now, count].map(str::parse::<u32>),
                    )
                {
                    group = Some((commit, then, now, count));
                } else if let Some((path, (commit, then, now, count))) =
                    line.strip_prefix("filename ").zip(group.as_ref())
                {
                    let origin = |step| Origin {
                        commit: commit.clone(),
                        path: onus_git::unquote(path),
                        line: then + step,
                    };
                    blamed.extend((0..*count).map(|step| (now + step, origin(step))));
                }
            }
        }
        blamed.retain(|line, _| lines.binary_search(line).is_ok());
        Ok(blamed)
    }
}
