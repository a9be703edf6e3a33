//! One finding's commands, run on a throwaway copy of the project.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use onus_core::text::{clip, shell_command};
use onus_core::{Code, Error, Result};
use onus_git::Oid;
use onus_runner::{End, Finished, Sandbox};

use super::command;
use super::copy::{self, Copy};
use super::seen::Verification;
use crate::gate::gated::Judged;
use crate::gate::project::{Lookup, Project};
use crate::source::{Language, tidy_path};

#[derive(Debug, Clone)]
pub struct Options {
    pub sandbox: Sandbox,
    pub allow_exec: bool,
    pub also_allowed: Vec<String>,
    pub timeout: Duration,
    /// The maintainer's recipe. It runs before each finding's own commands.
    pub build: Vec<String>,
    /// False for a recipe that came in a record. Like the finding's own commands, it may then not change the sources.
    pub is_own_recipe: bool,
    pub build_timeout: Duration,
    /// Findings whose overrun of a caller's buffer the maintainer accepts as the project's fault.
    pub own_buffer_accepted: Vec<u64>,
}

pub struct Trial<'a> {
    pub project: &'a Project,
    pub options: &'a Options,
    pub recipe: &'a [Vec<String>],
    pub committed: &'a [String],
    pub judged: &'a mut Judged,
    pub seen: Verification,
}

/// A run, with the files of the copy that the build and the run itself read.
pub struct Ran {
    pub finished: Finished,
    /// Sources of the project that the finding's own commands changed.
    pub edited: Option<String>,
    pub read: Option<[BTreeSet<String>; 2]>,
}

pub fn printed(run: &Finished) -> String {
    format!(
        "{}{}",
        String::from_utf8_lossy(&run.stdout),
        String::from_utf8_lossy(&run.stderr)
    )
}

pub fn last_words(run: &Finished) -> String {
    printed(run)
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .map(|line| {
            format!(
                "; it last printed: {}{}",
                clip(line.trim(), 160),
                run.hint()
            )
        })
        .unwrap_or_default()
}

impl Trial<'_> {
    pub fn path_from_root(&self, name: &str) -> String {
        tidy_path(&self.project.start.join(name).to_string_lossy())
    }

    /// The files that are the finding's own, and not the project's.
    pub fn is_poc(&self, path: &str) -> bool {
        let is_script = self
            .seen
            .commands
            .iter()
            .filter_map(|words| command::script(words))
            .any(|script| self.path_from_root(script) == path);
        let is_carried = self
            .judged
            .finding
            .files()
            .any(|(name, _)| self.path_from_root(&name.text) == path);
        (is_script || is_carried || command::is_named_like_poc(path))
            && self.judged.places.iter().all(|place| place.path != path)
    }

    pub fn copy(&self, revision: Option<&Oid>) -> Result<Copy> {
        let (sandbox, committed) = (
            self.options.sandbox,
            self.committed.iter().map(PathBuf::from).collect(),
        );
        let copy = Copy::new(self.project, revision, sandbox, &committed)?;
        // The same proof must run on both revisions, whether or not it was committed to them.
        for path in self
            .project
            .working_files()
            .iter()
            .filter(|path| {
                revision.is_some() && (self.is_poc(path) || !committed.contains(Path::new(path)))
            })
            .filter(|path| !copy::is_withheld(self.project, sandbox, &committed, Path::new(path)))
            .filter(|path| !self.project.root.join(path).is_symlink())
        {
            onus_files::read(&self.project.root.join(path), 256 * onus_files::MIB)
                .map_or(Ok(()), |bytes| copy.put(path, &bytes))?;
        }
        for (name, block) in self.judged.finding.files() {
            let path = self.path_from_root(&name.text);
            match self.project.file(None, &name.text)? {
                Lookup::Found(found, text)
                    if found == path
                        && self.judged.places.iter().any(|place| place.path == path)
                        && crate::source::squeeze(&text)
                            .contains(&crate::source::squeeze(&block.text)) => {}
                Lookup::Found(found, text) if found == path && text.trim() != block.text.trim() => {
                    return Err(Error::usage(format!(
                        "`File: {}` would replace a file of the project",
                        name.text
                    )));
                }
                _ => copy.put(&path, format!("{}\n", block.text).as_bytes())?,
            }
        }
        Ok(copy)
    }

    pub fn execute(&self, copy: &Copy) -> Result<Ran> {
        let Options {
            sandbox,
            timeout,
            build_timeout,
            ..
        } = *self.options;
        let Some((last, steps)) = self.seen.commands.split_last() else {
            return Err(Error::usage("there is no command"));
        };
        copy.forget_reads()?;
        let build = |step: &Vec<String>| match copy.run(sandbox, step, build_timeout)? {
            built if built.end == End::Exit(0) => Ok(()),
            built => {
                built.check_was_not_hindered()?;
                let why = format!(
                    "`{}` ended with {}{}",
                    shell_command(step),
                    built.end,
                    last_words(&built)
                );
                Err(Error::not_evaluable(Code::BuildFailed, why))
            }
        };
        let recipe = if last[0] == "git" { &[] } else { self.recipe };
        let (own_recipe, carried_recipe) = recipe.split_at(if self.options.is_own_recipe {
            recipe.len()
        } else {
            0
        });
        own_recipe.iter().try_for_each(build)?;
        let sources: Vec<_> = self
            .committed
            .iter()
            .filter(|path| Language::of(path) != Language::Unknown && !self.is_poc(path))
            .collect();
        let before: Vec<_> = sources.iter().map(|path| copy.identity(path)).collect();
        carried_recipe.iter().chain(steps).try_for_each(build)?;
        let by_build = copy.files_read()?;
        copy.forget_reads()?;
        let finished = copy.run(sandbox, last, timeout)?;
        // A proof may be expected to fail, and a failure that the sandbox caused must not pass for that.
        if finished.end != End::Exit(0) {
            finished.check_was_not_hindered()?;
        }
        let read = by_build.zip(copy.files_read()?).map(Into::into);
        // A build may write a file again just as it was.
        let differs = |path: &str| {
            onus_files::read(&copy.root.join(path), 1 << 28).ok()
                != onus_files::read(&self.project.root.join(path), 1 << 28).ok()
        };
        let edited = sources
            .into_iter()
            .zip(before)
            .find(|(path, before)| copy.identity(path) != *before && differs(path))
            .map(|(path, _)| path.clone());
        Ok(Ran {
            finished,
            edited,
            read,
        })
    }
}
