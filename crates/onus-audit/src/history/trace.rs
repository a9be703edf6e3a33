//! Gathers, for each line that a change deletes or adds, what git can say of its past.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use onus_core::{Error, Result};
use onus_files::Globs;
use onus_git::{FileChange, Oid};
use rayon::prelude::*;

use super::blame::{Mode, Origin};
use super::classify::is_cosmetic;
use super::fixes::Classified;
use super::pickaxe::{self, Hit, LEAST_CHARACTERS};
use super::style::unstyled;
use super::{Options, dead, moves};
use crate::Change;
use crate::source::Substance;

const MOST_LAYOUT_ROUNDS: usize = 4;

#[derive(Debug, Clone)]
pub enum Way {
    Blame(Mode),
    /// Blame again, from where a change of layout led.
    Resumed(Origin),
    Pickaxe(Hit),
}

#[derive(Debug)]
pub struct Deleted {
    pub line: u32,
    pub text: String,
    pub is_code: bool,
    pub moved: bool,
    /// It still stands in the file, and can no longer run.
    pub is_disabled: bool,
    /// Whether it is long and rare enough to be searched for by its text.
    pub distinctive: bool,
    /// Plain blame first, and each later answer looks through more.
    pub answers: Vec<(Way, Oid)>,
}

#[derive(Debug)]
pub struct Added {
    pub line: u32,
    pub text: String,
    /// The base has this text once, elsewhere.
    pub at_base: bool,
    pub removals: Vec<Hit>,
}

#[derive(Debug)]
pub struct TracedFile {
    /// At the base, and at the head.
    pub path: String,
    pub new_path: String,
    pub deleted: Vec<Deleted>,
    /// The lines that are rare enough at the base to be searched for.
    pub added: Vec<Added>,
    pub failure: Option<Error>,
}

pub struct Trace {
    pub files: Vec<TracedFile>,
    pub search_failure: Option<Error>,
}

/// A file that moves into a path that is left out is still traced, since it may be gone from where it was needed.
pub fn is_left_out(file: &FileChange, left_out: &Globs) -> bool {
    [&file.old_path, &file.new_path]
        .into_iter()
        .flatten()
        .all(|path| left_out.match_path(path))
}

/// The lines of the base that the change keeps, and turns from code that can run into code that cannot, or into a comment.
fn disabled<'a>(
    file: &FileChange,
    (text, was): &'a (String, Substance),
    is: &Substance,
) -> Vec<(u32, &'a str)> {
    let removed: HashSet<_> = file.removed().map(|(line, _)| line).collect();
    let added: HashSet<_> = file.added().map(|(line, _)| line).collect();
    let directives = super::dead::NewDirectives::of(
        file.added(),
        &file.removed().map(|(_, text)| text).collect::<Vec<_>>(),
    );
    let kept = (1..)
        .zip(text.lines())
        .filter(|(line, _)| !removed.contains(line));
    let with_new_numbers = kept.zip((1..).filter(|line| !added.contains(line)));
    with_new_numbers
        .filter(|((old, line), new)| {
            was.at(*old) && (!is.at(*new) || directives.affect(*new, line))
        })
        .map(|(line, _)| line)
        .collect()
}

fn read_files(change: &Change<'_>) -> Result<Vec<TracedFile>> {
    let read =
        |at: &Oid, path: &Option<String>, file: &FileChange| -> Result<(String, Substance)> {
            let Some(path) = path.as_ref().filter(|_| !file.hunks.is_empty()) else {
                return Ok((String::new(), Substance::of("", "")));
            };
            let text = change.repository.text(at, path)?.ok_or_else(|| {
                Error::unreadable(format!("git cannot read {path} at {}", at.short()))
            })?;
            let substance = Substance::of(path, &text).without(dead::lines_of(path, &text));
            Ok((text, substance))
        };
    let old = change
        .files
        .iter()
        .map(|file| read(&change.base, &file.old_path, file))
        .collect::<Result<Vec<_>>>()?;
    let new = change
        .files
        .iter()
        .map(|file| Ok(read(&change.head, &file.new_path, file)?.1))
        .collect::<Result<Vec<_>>>()?;
    let moves = moves::find(
        &change.files,
        |(file, line)| new[file].at(line),
        |(file, line)| old[file].1.at(line),
    );
    let traced = |(index, file): (usize, &FileChange)| {
        let mut occurrences = HashMap::<String, usize>::new();
        old[index]
            .0
            .lines()
            .for_each(|line| *occurrences.entry(unstyled(line)).or_default() += 1);
        let occurs = |text: &str, times| {
            text.trim().len() >= LEAST_CHARACTERS
                && occurrences.get(&unstyled(text)).copied() == times
        };
        let disabled = disabled(file, &old[index], &new[index]);
        let mut gone: Vec<_> = file
            .removed()
            .map(|line| (line, false))
            .chain(disabled.into_iter().map(|line| (line, true)))
            .collect();
        gone.sort_unstable();
        let path = file.old_path.as_deref().unwrap_or(file.path()).to_owned();
        // What looks dead may run after all, so that guess may raise a finding and never excuses a deleted line.
        let written = Substance::of(&path, &old[index].0);
        let deleted = gone.into_iter().map(|((line, text), is_disabled)| {
            let is_code = written.at(line);
            let (moved, distinctive) = (
                moves.from.contains(&(index, line)),
                is_code && occurs(text, Some(1)),
            );
            Deleted {
                line,
                text: text.trim_end().to_owned(),
                is_code,
                moved,
                is_disabled,
                distinctive,
                answers: Vec::new(),
            }
        });
        let is_short_call = |text: &str| {
            onus_core::regex!(r"\w\(\w").is_match(text)
                && !occurrences.contains_key(&unstyled(text))
        };
        let is_new = |&(line, text): &(u32, &str)| {
            new[index].at(line)
                && !moves.to.contains(&(index, line))
                && (occurs(text, None) || occurs(text, Some(1)) || is_short_call(text))
        };
        let added = file.added().filter(is_new).map(|(line, text)| Added {
            line,
            text: text.trim().to_owned(),
            at_base: occurs(text, Some(1)),
            removals: Vec::new(),
        });
        TracedFile {
            path,
            new_path: file.path().to_owned(),
            deleted: deleted.collect(),
            added: added.collect(),
            failure: None,
        }
    };
    Ok(change.files.iter().enumerate().map(traced).collect())
}

impl TracedFile {
    fn blame(&mut self, change: &Change<'_>, mode: &Mode, wanted: impl Fn(&Deleted) -> bool) {
        let lines: Vec<_> = self
            .deleted
            .iter()
            .filter(|line| wanted(line))
            .map(|line| line.line)
            .collect();
        match mode.run(change.repository, &change.base, &self.path, &lines) {
            Ok(mut blamed) if blamed.len() == lines.len() => {
                let mut resumed = BTreeMap::<_, Vec<_>>::new();
                for line in &mut self.deleted {
                    let Some(origin) = blamed.remove(&line.line) else {
                        continue;
                    };
                    line.answers
                        .push((Way::Blame(mode.clone()), origin.commit.clone()));
                    if matches!(mode, Mode::Skipping(_)) {
                        resumed
                            .entry((origin.commit.clone(), origin.path.clone()))
                            .or_default()
                            .push((origin, line));
                    }
                }
                // Git looks for a move by a line's newest text, which a change of layout has made unrecognisable.
                for ((commit, path), lines) in resumed {
                    let numbers: Vec<_> = lines
                        .iter()
                        .map(|(origin, _)| origin.line)
                        .collect::<BTreeSet<_>>()
                        .into_iter()
                        .collect();
                    let earlier = match Mode::Moves.run(change.repository, &commit, &path, &numbers)
                    {
                        Ok(earlier) => earlier,
                        Err(error) => {
                            self.failure = Some(error);
                            continue;
                        }
                    };
                    for (origin, line) in lines {
                        let found = earlier
                            .get(&origin.line)
                            .filter(|found| found.commit != commit);
                        line.answers.extend(
                            found.map(|found| (Way::Resumed(origin), found.commit.clone())),
                        );
                    }
                }
            }
            Ok(_) => self.failure = Some(Error::unreadable("git blame left out some lines")),
            Err(error) => self.failure = Some(error),
        }
    }

    fn commits(&self) -> impl Iterator<Item = &Oid> {
        let answers = self
            .deleted
            .iter()
            .flat_map(|line| &line.answers)
            .map(|(_, commit)| commit);
        answers.chain(
            self.added
                .iter()
                .flat_map(|line| &line.removals)
                .map(|hit| &hit.commit),
        )
    }
}

/// The revisions that the project, as of the base, asks blame to look through.
fn ignored_revisions(change: &Change<'_>) -> Result<HashSet<Oid>> {
    let mut ignored = HashSet::new();
    for name in [".git-blame-ignore-revs"]
        .into_iter()
        .chain(change.repository.setting("blame.ignoreRevsFile"))
    {
        let listed = change
            .repository
            .text(&change.base, name)?
            .unwrap_or_default();
        ignored.extend(
            listed
                .lines()
                .filter_map(|line| line.split('#').next()?.parse::<Oid>().ok()),
        );
    }
    Ok(ignored)
}

fn look_through_layout(
    change: &Change<'_>,
    files: &mut [TracedFile],
    restylings: &HashSet<(Oid, String)>,
    commits: &mut Classified<'_>,
) -> Result<()> {
    let (listed, mut skipped) = (
        ignored_revisions(change)?,
        vec![BTreeSet::new(); files.len()],
    );
    for _ in 0..MOST_LAYOUT_ROUNDS {
        let is_layout = |id: &Oid| {
            listed.contains(id)
                || commits
                    .get(id)
                    .is_some_and(|(commit, _)| is_cosmetic(commit))
        };
        files
            .par_iter_mut()
            .zip(&mut skipped)
            .for_each(|(file, skipped)| {
                let stopped_at = |line: &Deleted| {
                    line.answers.last().map(|(_, id)| id.clone()).filter(|id| {
                        line.is_code
                            && (is_layout(id)
                                || restylings.contains(&(id.clone(), unstyled(&line.text))))
                    })
                };
                let new: BTreeSet<_> = file
                    .deleted
                    .iter()
                    .filter_map(stopped_at)
                    .filter(|id| !skipped.contains(id))
                    .collect();
                skipped.extend(new.iter().cloned());
                file.blame(change, &Mode::Skipping(skipped.clone()), |line| {
                    stopped_at(line).is_some_and(|id| new.contains(&id))
                });
            });
        commits.load(files.iter().flat_map(TracedFile::commits))?;
    }
    Ok(())
}

pub fn trace(
    change: &Change<'_>,
    options: &Options,
    left_out: &Globs,
    commits: &mut Classified<'_>,
) -> Result<Trace> {
    let traced = read_files(change)?.into_iter().zip(&change.files);
    let mut files: Vec<_> = traced
        .filter(|(_, file)| !is_left_out(file, left_out))
        .map(|(traced, _)| traced)
        .collect();
    files.retain(|file| !file.deleted.is_empty() || !file.added.is_empty());
    change.repository.prepare_walks(&change.base, files.len());
    let mut wanted = BTreeMap::<String, HashSet<String>>::new();
    for file in &files {
        let deleted = file
            .deleted
            .iter()
            .filter(|line| options.origins && line.distinctive)
            .map(|line| &line.text);
        let added = file
            .added
            .iter()
            .filter(|_| options.reintroductions)
            .map(|line| &line.text);
        deleted.chain(added).for_each(|text| {
            _ = wanted
                .entry(file.path.clone())
                .or_default()
                .insert(unstyled(text))
        });
    }
    let blame_all = |file: &mut TracedFile| {
        file.blame(change, &Mode::Plain, |_| true);
        file.blame(change, &Mode::Moves, |line| options.origins && line.is_code);
    };
    let mut restylings = HashSet::new();
    let (hits, ()) = rayon::join(
        || pickaxe::search(change.repository, &change.base, &wanted, &mut restylings),
        || files.par_iter_mut().with_max_len(1).for_each(blame_all),
    );
    commits.load(files.iter().flat_map(TracedFile::commits))?;
    if options.origins {
        look_through_layout(change, &mut files, &restylings, commits)?;
    }
    for file in &mut files {
        let of_line = |text: &str| {
            hits.iter()
                .filter_map(|hits| hits.get(&file.path)?.get(&unstyled(text)))
                .flatten()
                .collect::<Vec<_>>()
        };
        for line in file.deleted.iter_mut().filter(|line| line.distinctive) {
            let first = of_line(&line.text).into_iter().rfind(|hit| hit.added);
            line.answers
                .extend(first.map(|hit| (Way::Pickaxe(hit.clone()), hit.commit.clone())));
        }
        for line in &mut file.added {
            line.removals = of_line(&line.text)
                .into_iter()
                .filter(|hit| !hit.added)
                .cloned()
                .collect();
        }
    }
    commits.load(files.iter().flat_map(TracedFile::commits))?;
    Ok(Trace {
        files,
        search_failure: hits.err(),
    })
}
