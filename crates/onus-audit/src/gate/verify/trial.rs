//! One finding's commands, run on a throwaway copy of the project.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use onus_core::text::shell_command;
use onus_core::{Code, Error, Result};
use onus_flow::{Installed, ProjectCopy};
use onus_git::Oid;
use onus_runner::{End, Finished, Limits, Sandbox};

use super::command;
use super::copy;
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
    pub installed: &'a Installed,
    /// The commit at which the proof runs; `None` for the working tree.
    pub revision: Option<Oid>,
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

/// Whether a run failed for a cause in onus or on this machine, which is no verdict on the finding.
pub fn is_ours(error: &Error) -> bool {
    [
        Code::Interrupted,
        Code::NoSandbox,
        Code::Sandbox,
        Code::UnsupportedPlatform,
        Code::TooLarge,
    ]
    .contains(&error.code)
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

    pub fn only_reads_git(&self) -> bool {
        self.seen
            .commands
            .last()
            .is_some_and(|words| command::program_of(words)[0] == "git")
    }

    pub fn copy(&self, revision: Option<&Oid>) -> Result<ProjectCopy> {
        let (sandbox, committed) = (
            self.options.sandbox,
            self.committed.iter().map(PathBuf::from).collect(),
        );
        let copy = copy::of(self.project, self.installed, revision, sandbox, &committed)?;
        // The same proof must run on both revisions, whether or not it was committed to them.
        for path in self
            .project
            .working_files()
            .iter()
            .filter(|path| {
                let is_new = !committed.contains(Path::new(path)) && !copy.root.join(path).exists();
                revision.is_some() && (self.is_poc(path) || is_new)
            })
            .filter(|path| !copy::is_withheld(self.project, sandbox, &committed, Path::new(path)))
            .filter(|path| {
                !self.project.root.join(path).is_symlink() && !self.installed.holds(Path::new(path))
            })
        {
            onus_files::read(&self.project.root.join(path), 256 * onus_files::MIB)
                .map_or(Ok(()), |bytes| {
                    onus_files::put_inside(&copy.root, path, &bytes)
                })?;
        }
        for (name, block) in self.judged.finding.files() {
            let path = self.path_from_root(&name.text);
            match self.project.file(self.revision.as_ref(), &name.text)? {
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
                _ => onus_files::put_inside(
                    &copy.root,
                    &path,
                    format!("{}\n", block.text).as_bytes(),
                )?,
            }
        }
        Ok(copy)
    }

    pub fn execute(&self, copy: &ProjectCopy) -> Result<Ran> {
        let Options {
            sandbox,
            timeout,
            build_timeout,
            ..
        } = *self.options;
        let Some((last, steps)) = self.seen.commands.split_last() else {
            return Err(Error::usage("there is no command"));
        };
        copy::forget_reads(copy)?;
        let build = |step: &Vec<String>| match copy.run(sandbox, step, Limits::of(build_timeout))? {
            built if built.end == End::Exit(0) => Ok(()),
            built => {
                built.check_was_not_hindered()?;
                let why = format!(
                    "`{}` ended with {}{}",
                    shell_command(step),
                    built.end,
                    built.complaint()
                );
                Err(Error::not_evaluable(Code::BuildFailed, why))
            }
        };
        let recipe = if self.only_reads_git() {
            &[]
        } else {
            self.recipe
        };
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
        let before: Vec<_> = sources
            .iter()
            .map(|path| copy::identity(copy, path))
            .collect();
        carried_recipe.iter().chain(steps).try_for_each(build)?;
        let by_build = copy::files_read(copy)?;
        copy::forget_reads(copy)?;
        let finished = copy.run(sandbox, last, Limits::of(timeout))?;
        // A proof may be expected to fail, and a failure that the sandbox caused must not pass for that.
        if finished.end != End::Exit(0) {
            finished.check_was_not_hindered()?;
        }
        let read = by_build.zip(copy::files_read(copy)?).map(Into::into);
        // A build may write a file again just as it was.
        let differs = |path: &str| {
            let now = onus_files::read(&copy.root.join(path), 1 << 28).unwrap_or_default();
            !matches!(self.project.file(self.revision.as_ref(), path), Ok(Lookup::Found(_, text)) if *text == *String::from_utf8_lossy(&now))
        };
        let edited = sources
            .into_iter()
            .zip(before)
            .find(|(path, before)| copy::identity(copy, path) != *before && differs(path))
            .map(|(path, _)| path.clone());
        Ok(Ran {
            finished,
            edited,
            read,
        })
    }
}
