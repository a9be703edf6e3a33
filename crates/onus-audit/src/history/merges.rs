//! A fix that is a merge covers the commits that it brought, because blame names those and never the merge.

use std::collections::HashMap;

use onus_core::{Result, regex};
use onus_git::{Commit, Oid, Repository};

use super::classify::{Basis, Class, Classification, classify};

/// A larger merge is a release or a whole branch, and a word in its message says little about each of its commits.
const MOST_COMMITS_FOR_MESSAGE: usize = 20;
/// Where a list or an advisory names the merge, no size is too large. This is the most that git counts to.
const ALL_COMMITS: usize = i32::MAX as usize;

/// The merge as if it were one commit. A forge writes the request's title under a subject of its own.
fn as_squashed(merge: &Commit) -> Commit {
    let stock = regex!(
        r"(?i)^merge (?:pull request #\d+ from (\S+)|(?:remote-tracking )?branch '([^']+)')"
    );
    let Some(parts) = stock.captures(&merge.subject) else {
        return merge.clone();
    };
    let branch = parts
        .get(1)
        .or(parts.get(2))
        .map_or("", |name| name.as_str());
    let (title, rest) = merge
        .body
        .trim_start()
        .split_once('\n')
        .unwrap_or((&merge.body, ""));
    Commit {
        subject: title.to_owned(),
        body: format!("{rest}\n{branch}"),
        ..merge.clone()
    }
}

/// Each commit in the history of `base` that came in through a security fix. `listed` knows the fixes that others name.
pub fn brought_by_fixes(
    repository: &Repository,
    base: &Oid,
    listed: impl Fn(&Commit) -> Option<Classification>,
) -> Result<HashMap<Oid, Classification>> {
    let classified =
        |merge: &Commit| listed(merge).unwrap_or_else(|| classify(&as_squashed(merge)));
    // Most merges are ruled out by their message, so only the others are read again with their files.
    let merges = repository.merges(base)?;
    let likely = merges
        .iter()
        .filter(|merge| classified(merge).class == Class::Security);
    let mut brought = HashMap::new();
    for merge in repository.commits(likely.map(|merge| &merge.id))? {
        let Classification {
            class: Class::Security,
            basis,
            why,
        } = classified(&merge)
        else {
            continue;
        };
        let most = if basis == Basis::Listed {
            ALL_COMMITS - 1
        } else {
            MOST_COMMITS_FOR_MESSAGE
        };
        let commits = repository.brought_by(&merge.id, most + 1)?;
        if commits.len() <= most {
            let why = format!("the merge {} brought it in, and {why}", merge.id.short());
            brought.extend(
                commits
                    .into_iter()
                    .map(|id| (id, Classification::security(basis, why.clone()))),
            );
        }
    }
    Ok(brought)
}
