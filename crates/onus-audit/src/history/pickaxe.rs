//! What `git log -S` would say of each of many lines, from one walk over the history of their files.

use std::collections::{BTreeMap, HashMap, HashSet};

use onus_core::{Result, text};
use onus_git::{Oid, Repository};

use super::style::unstyled;

/// A shorter line is too likely to stand elsewhere by chance.
pub const LEAST_CHARACTERS: usize = 12;
const MOST_RENAMES: usize = 16;

/// A commit that changed how often a line occurs.
#[derive(Debug, Clone)]
pub struct Hit {
    pub commit: Oid,
    pub added: bool,
    /// The file and the line as they were then.
    path: String,
    text: String,
}

impl Hit {
    pub fn command(&self, base: &Oid) -> String {
        text::shell_command([
            "git",
            "log",
            &format!("-S{}", self.text),
            base.as_str(),
            "--",
            &self.path,
        ])
    }
}

/// For each file at the base, and each line without its style, the hits: newest first.
pub type Hits = HashMap<String, HashMap<String, Vec<Hit>>>;

/// `restylings` gets each commit that wrote a line and changed only the style of its hunk, with that line.
pub fn search(
    repository: &Repository,
    base: &Oid,
    wanted: &BTreeMap<String, HashSet<String>>,
    restylings: &mut HashSet<(Oid, String)>,
) -> Result<Hits> {
    let mut hits = Hits::new();
    // Each name that is still to be walked, with the file at the base that it became.
    let mut names: BTreeMap<String, &String> =
        wanted.keys().map(|path| (path.clone(), path)).collect();
    let mut walked = HashSet::new();
    for _ in 0..MOST_RENAMES {
        if names.is_empty() {
            break;
        }
        let mut births = Vec::new();
        let input = format!("{base}\n--\n{}\n", text::join(names.keys(), "\n"));
        repository
            .log_of_patches()
            .args(["--stdin"])
            .input(input)
            .patches(|event| {
                let (Some(commit), Some(&file)) = (event.commit, names.get(event.change.path()))
                else {
                    return;
                };
                if event.change.old_path.is_none() {
                    births.push(commit.clone());
                }
                let mut net = HashMap::<String, (i64, &str)>::new();
                let signed = event
                    .change
                    .added()
                    .map(|(_, line)| (1, line))
                    .chain(event.change.removed().map(|(_, line)| (-1, line)));
                for (sign, line) in signed {
                    let plain = unstyled(line);
                    if wanted[file].contains(&plain) {
                        net.entry(plain).or_insert((0, line)).0 += sign;
                    }
                }
                for hunk in event
                    .change
                    .hunks
                    .iter()
                    .filter(|hunk| !net.is_empty() && !hunk.removed.is_empty())
                {
                    if unstyled(&hunk.removed.join("\n")) == unstyled(&hunk.added.join("\n")) {
                        restylings.extend(
                            hunk.added
                                .iter()
                                .map(|line| (commit.clone(), unstyled(line))),
                        );
                    }
                }
                // A file that is gone was renamed or dropped whole; neither is about one line.
                for (line, (change, text)) in net
                    .into_iter()
                    .filter(|(_, (change, _))| *change != 0 && event.change.new_path.is_some())
                {
                    let hit = Hit {
                        commit: commit.clone(),
                        added: change > 0,
                        path: event.change.path().to_owned(),
                        text: text.trim().to_owned(),
                    };
                    hits.entry(file.clone())
                        .or_default()
                        .entry(line)
                        .or_default()
                        .push(hit);
                }
            })?;
        walked.extend(names.keys().cloned());
        births.dedup();
        let renames = if births.is_empty() {
            Vec::new()
        } else {
            repository.renames(&births)?
        };
        names = renames
            .into_iter()
            .filter(|(old, _)| !walked.contains(old))
            .filter_map(|(old, new)| Some((old, *names.get(&new)?)))
            .collect();
    }
    Ok(hits)
}
