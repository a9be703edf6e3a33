//! `gate --verify`: runs each finding's commands on a throwaway copy, and measures what they show.

pub(crate) mod command;
mod copy;
mod expectation;
mod reach;
pub mod sanitizer;
mod weigh;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use command::Permission;
use copy::Copy;
pub use expectation::Expectation;
use onus_core::evidence::Environment;
use onus_core::text::{clip, shell_command};
use onus_core::{Code, Error, Result, words};
use onus_git::{Oid, Uncommitted};
use onus_runner::{End, Finished, Sandbox};
use reach::{Instruments, Reach};
use sanitizer::{Crash, Frame};
use serde::Serialize;

use super::citations::Place;
use super::project::Lookup;
use super::report::{Field, Stated, Verdict};
use super::{Gated, Judged, Level, Project};
use crate::source::{Language, is_test, own_path, tidy_path};

#[derive(Debug, Clone)]
pub struct Options {
    pub sandbox: Sandbox,
    pub allow_exec: bool,
    pub also_allowed: Vec<String>,
    pub timeout: Duration,
    /// The maintainer's recipe. It runs before each finding's own commands.
    pub build: Vec<String>,
    pub build_timeout: Duration,
    /// Findings whose overrun of a caller's buffer the maintainer accepts as the project's fault.
    pub own_buffer_accepted: Vec<u64>,
}

words! {
    pub enum State {
        Verified = "verified", NoCommand = "no-command", Failed = "failed", Refused = "refused",
        NeedsConsent = "needs-consent", Unparseable = "unparseable", ProvesNothing = "proves-nothing",
    }
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    pub status: State,
    /// What the copy was made of.
    commit: Option<Oid>,
    uncommitted: Vec<String>,
    commands: Vec<Vec<String>>,
    end: Option<End>,
    /// The end of what it printed.
    output: String,
    reach: Option<Reach>,
    sanitizer: Option<Crash>,
    on_fixed_revision: Option<String>,
    pub environment: Option<Environment>,
    /// How the sandbox was weaker than it is by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    limitation: Option<String>,
}

impl Verification {
    pub fn describe(&self) -> Vec<String> {
        let mut lines =
            vec![format!("run: {}{}", self.status, self.end.map(|end| format!(" ({end})")).unwrap_or_default())];
        lines.extend(
            self.reach
                .iter()
                .map(|reach| format!("cited line {}: {}", reach.status.as_str().replace('-', " "), reach.how)),
        );
        for crash in &self.sanitizer.iter().collect::<Vec<_>>() {
            let part =
                |words: &str, frame: Option<&Frame>| frame.map(|frame| format!("{words} {frame}")).unwrap_or_default();
            lines.push(format!(
                "sanitizer: {}{}{}{}",
                crash.kind,
                part(" in", crash.stack.first()),
                part("; allocated by", crash.allocated_by.as_ref()),
                part("; freed by", crash.freed_by.as_ref())
            ));
        }
        lines.extend(self.limitation.clone());
        lines.extend(self.on_fixed_revision.iter().map(|seen| format!("on the fixed revision: {seen}")));
        lines
    }
}

pub(super) fn revision_of(fixed: &Stated) -> &str {
    fixed
        .text
        .split_whitespace()
        .map(|word| word.trim_matches(['`', '(', ')']).trim_end_matches('.'))
        .find(|word| *word != "commit")
        .unwrap_or_default()
}

/// Whether a run failed for a cause in onus or on this machine, which is no verdict on the finding.
fn is_ours(error: &Error) -> bool {
    [Code::Interrupted, Code::NoSandbox, Code::Sandbox, Code::UnsupportedPlatform, Code::TooLarge].contains(&error.code)
}

/// Why a finding's run does not establish it.
struct Failure(State, String);

fn commands_of(judged: &Judged) -> impl Iterator<Item = &Stated> {
    let reproduce = judged.finding.get(Field::Reproduce);
    judged.finding.all(Field::Build).filter(move |_| reproduce.is_some()).chain(reproduce)
}

fn parse(text: &str) -> Option<Vec<String>> {
    command::split(text).filter(|_| command::shell_syntax(text).is_none())
}

impl Gated {
    /// Each command as it would run, and whether any of them needs the user's consent.
    pub fn commands(&self, options: &Options) -> (Vec<String>, bool) {
        let stated = self.findings.iter().flat_map(|judged| {
            commands_of(judged).filter_map(|stated| Some((judged.finding.number, parse(&stated.text)?)))
        });
        let (mut lines, mut needs_consent): (Vec<_>, _) =
            (options.build.iter().map(|step| format!("your build: {step}")).collect(), false);
        for (number, words) in stated {
            let permission = command::permission(&words, &options.also_allowed);
            needs_consent |= permission == Permission::WithConsent;
            lines.push(format!(
                "BUG #{number}: {}{}",
                shell_command(&words),
                if permission == Permission::Never { "  (not allowed)" } else { "" }
            ));
        }
        (lines, needs_consent)
    }

    pub fn verify(&mut self, project: &Project, options: &Options) -> Result<()> {
        let unreadable = |step| {
            Error::usage(format!("--build `{step}` is not one command without shell syntax"))
                .hint("repeat --build for each step")
        };
        let recipe =
            options.build.iter().map(|step| parse(step).ok_or_else(|| unreadable(step))).collect::<Result<Vec<_>>>()?;
        let (mut uncommitted, mut committed) = (Vec::new(), project.working_files().to_vec());
        committed.retain(|path| project.is_bare() || !path.split('/').any(onus_runner::is_secret_name));
        if let Some((repository, head)) =
            project.repository.as_ref().zip(project.head.as_ref()).filter(|_| !project.is_bare())
        {
            (uncommitted, committed) =
                (repository.differing(head, &repository.snapshot(Uncommitted::All)?)?, repository.files(head)?);
        }
        for judged in &mut self.findings {
            let (commit, uncommitted) = (project.head.clone(), uncommitted.clone());
            let (commands, end, output, reach, sanitizer, on_fixed_revision, environment) = Default::default();
            let seen = Verification {
                status: State::NoCommand,
                commit,
                uncommitted,
                commands,
                end,
                output,
                reach,
                sanitizer,
                on_fixed_revision,
                environment,
                limitation: None,
            };
            let mut trial = Trial { project, options, recipe: &recipe, committed: &committed, judged, seen };
            if let Some(line) = trial.judged.finding.get(Field::Reproduce).map(|stated| stated.line) {
                let failure = match trial.run() {
                    Err(error) if is_ours(&error) => {
                        return Err(error);
                    }
                    Err(error) => Some(Failure(State::Failed, error.to_string())),
                    Ok(failure) => failure,
                };
                trial.seen.status = failure.as_ref().map_or(State::Verified, |failure| failure.0);
                failure
                    .into_iter()
                    .for_each(|Failure(state, why)| trial.judged.problems.add(line, state.as_str(), why));
            }
            judged.verification = Some(trial.seen);
        }
        Ok(())
    }
}

struct Trial<'a> {
    project: &'a Project,
    options: &'a Options,
    recipe: &'a [Vec<String>],
    committed: &'a [String],
    judged: &'a mut Judged,
    seen: Verification,
}

/// A run, with the files of the copy that the build and the run itself read.
struct Ran {
    finished: Finished,
    /// Sources of the project that the finding's own commands changed.
    edited: Option<String>,
    read: Option<[BTreeSet<String>; 2]>,
}

fn printed(run: &Finished) -> String {
    format!("{}{}", String::from_utf8_lossy(&run.stdout), String::from_utf8_lossy(&run.stderr))
}

fn last_words(run: &Finished) -> String {
    printed(run)
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .map(|line| format!("; it last printed: {}{}", clip(line.trim(), 160), run.hint()))
        .unwrap_or_default()
}

impl Trial<'_> {
    fn path_from_root(&self, name: &str) -> String {
        tidy_path(&self.project.start.join(name).to_string_lossy())
    }

    /// The files that are the finding's own, and not the project's.
    fn is_poc(&self, path: &str) -> bool {
        let is_script = self
            .seen
            .commands
            .iter()
            .filter_map(|words| command::script(words))
            .any(|script| self.path_from_root(script) == path);
        let is_carried = self.judged.finding.files().any(|(name, _)| self.path_from_root(&name.text) == path);
        (is_script || is_carried || command::is_named_like_poc(path))
            && self.judged.places.iter().all(|place| place.path != path)
    }

    fn copy(&self, revision: Option<&Oid>) -> Result<Copy> {
        let (sandbox, committed) = (self.options.sandbox, self.committed.iter().map(PathBuf::from).collect());
        let copy = Copy::new(self.project, revision, sandbox, &committed)?;
        // The same proof must run on both revisions, whether or not it was committed to them.
        for path in self
            .project
            .working_files()
            .iter()
            .filter(|path| revision.is_some() && (self.is_poc(path) || !committed.contains(Path::new(path))))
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
                        && crate::source::squeeze(&text).contains(&crate::source::squeeze(&block.text)) => {}
                Lookup::Found(found, text) if found == path && text.trim() != block.text.trim() => {
                    return Err(Error::usage(format!("`File: {}` would replace a file of the project", name.text)));
                }
                _ => copy.put(&path, format!("{}\n", block.text).as_bytes())?,
            }
        }
        Ok(copy)
    }

    fn execute(&self, copy: &Copy) -> Result<Ran> {
        let Options { sandbox, timeout, build_timeout, .. } = *self.options;
        let Some((last, steps)) = self.seen.commands.split_last() else {
            return Err(Error::usage("there is no command"));
        };
        copy.forget_reads()?;
        let build = |step: &Vec<String>| match copy.run(sandbox, step, build_timeout)? {
            built if built.end == End::Exit(0) => Ok(()),
            built => {
                built.check_was_not_hindered()?;
                let why = format!("`{}` ended with {}{}", shell_command(step), built.end, last_words(&built));
                Err(Error::not_evaluable(Code::BuildFailed, why))
            }
        };
        self.recipe.iter().filter(|_| last[0] != "git").try_for_each(build)?;
        let sources: Vec<_> = self
            .committed
            .iter()
            .filter(|path| Language::of(path) != Language::Unknown && !self.is_poc(path))
            .collect();
        let before: Vec<_> = sources.iter().map(|path| copy.identity(path)).collect();
        steps.iter().try_for_each(build)?;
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
        Ok(Ran { finished, edited, read })
    }

    fn admit(&mut self) -> Option<Failure> {
        for stated in commands_of(self.judged) {
            let Some(words) = parse(&stated.text) else {
                return Some(Failure(
                    State::Unparseable,
                    format!("`{}` is not one command that runs without a shell", clip(&stated.text, 80)),
                ));
            };
            match command::permission(&words, &self.options.also_allowed) {
                Permission::Never => {
                    return Some(Failure(
                        State::Refused,
                        format!("`{0}` is not on the allowlist; --allow-exec --allow {0} adds it", words[0]),
                    ));
                }
                Permission::WithConsent if !self.options.allow_exec => {
                    return Some(Failure(
                        State::NeedsConsent,
                        format!("`{}` runs only with --allow-exec", shell_command(&words)),
                    ));
                }
                _ => self.seen.commands.push(words),
            }
        }
        None
    }

    fn run(&mut self) -> Result<Option<Failure>> {
        if let Some(failure) = self.admit() {
            return Ok(Some(failure));
        }
        let stated = Expectation::of(&self.judged.finding).transpose()?;
        let expectation = stated.clone().unwrap_or_default();
        let ran = self.execute(&self.copy(None)?)?;
        let output = printed(&ran.finished);
        (self.seen.end, self.seen.environment) = (Some(ran.finished.end), Some(ran.finished.confinement.environment()));
        self.seen.output = output[output.ceil_char_boundary(output.len().saturating_sub(2000))..].to_owned();
        self.seen.sanitizer = sanitizer::read(&output);
        self.seen.limitation = ran.finished.confinement.limitation();
        if let Some(why) = expectation.unmet_by(&ran.finished) {
            ran.finished.check_was_not_hindered()?;
            let cure = if stated.is_none() && self.seen.sanitizer.is_some() {
                "; a finding whose run must crash says so with `Expect:`".to_owned()
            } else {
                last_words(&ran.finished)
            };
            return Ok(Some(Failure(State::Failed, format!("the command does not reproduce it: {why}{cure}"))));
        }
        if let Some(path) = &ran.edited {
            return Ok(Some(Failure(
                State::ProvesNothing,
                format!("the commands change {path}, so what ran is not the project's code"),
            )));
        }
        if let Some(why) = self.emptiness(&ran) {
            return Ok(Some(Failure(State::ProvesNothing, format!("the command proves nothing: {why}"))));
        }
        self.judged.levels.extend([Level::Ran].into_iter().chain(stated.map(|_| Level::Observed)));
        self.try_fixed_revision(&expectation)?;
        if let Some(place) = self.judged.places.first().cloned() {
            let reach = self.measure(&place, &expectation, &ran)?;
            match reach.status {
                reach::Status::Reached => self.judged.levels.push(Level::Reached),
                // A dismissal may well show that the line cannot be reached.
                reach::Status::NotReached if self.judged.finding.verdict != Verdict::FalsePositive => {
                    self.judged.problems.add(place.citation.at, "not-reached", &reach.how)
                }
                _ => {}
            }
            self.seen.reach = Some(reach);
        }
        self.weigh_crash();
        Ok(None)
    }

    fn emptiness(&mut self, ran: &Ran) -> Option<&'static str> {
        let words = self.seen.commands.last()?;
        if words[0] == "git" {
            let shown = format!("{} {}", words.join(" "), printed(&ran.finished));
            let lists_only = words.iter().any(|word| {
                ["ls-files", "ls-tree", "status", "rev-parse", "describe", "version", "--version"]
                    .contains(&word.as_str())
            });
            let names_place = self.judged.places.iter().any(|place| shown.contains(&place.path));
            self.judged.problems.warn(
                self.judged.finding.claim.line,
                "not-run",
                "its command only reads git; none of the project's code ran",
            );
            return (lists_only || !names_place || ran.finished.stdout.is_empty())
                .then_some("it shows nothing of a cited file");
        }
        let asks_for_help =
            words.len() == 2 && ["--version", "-V", "--help", "-h", "version"].contains(&words[1].as_str());
        let reads_nothing = ran.read.as_ref().is_some_and(|[_, by_run]| {
            by_run.iter().all(|path| self.is_poc(path) && Language::of(path) != Language::Unknown)
        });
        (asks_for_help && !words[0].contains('/') || reads_nothing).then_some("it read no file of the project")
    }

    fn try_fixed_revision(&mut self, expectation: &Expectation) -> Result<()> {
        let Some(fixed) = self.judged.finding.get(Field::FixedIn).cloned() else { return Ok(()) };
        let revision = self.project.git()?.resolve(revision_of(&fixed))?;
        let tried = self.copy(Some(&revision)).and_then(|copy| self.execute(&copy));
        // A run that the sandbox kept from showing the fault says nothing about the fix.
        if let Ok(ran) = &tried
            && (self.broke(ran).is_some() || expectation.unmet_by(&ran.finished).is_some())
        {
            ran.finished.check_was_not_hindered()?;
        }
        let (code, seen) = match tried {
            Err(error) if is_ours(&error) => return Err(error),
            Err(error) => (Some("fixed-not-evaluable"), format!("it could not be run: {error}")),
            Ok(ran) if let Some(why) = self.broke(&ran) => {
                (Some("fixed-not-evaluable"), format!("the proof itself breaks: {why}"))
            }
            Ok(ran) => expectation
                .unmet_by(&ran.finished)
                .map_or((Some("shows-when-fixed"), "it shows the same".to_owned()), |why| (None, why)),
        };
        match code {
            Some(code) => self.judged.problems.add(
                fixed.line,
                code,
                format!("on {}, which is said to fix it, {seen}", revision.short()),
            ),
            None => self.judged.levels.push(Level::AbsentWhenFixed),
        }
        self.seen.on_fixed_revision = Some(seen);
        Ok(())
    }

    /// A proof that cannot find or build the code shows nothing about a fix.
    fn broke(&self, ran: &Ran) -> Option<String> {
        let signs = onus_core::regex!(
            r"No such file or directory|ModuleNotFoundError|ImportError|SyntaxError|Cannot find module|undefined reference to|:\d+:\d+: (fatal )?error:|has no attribute|is not a function"
        );
        let sign = signs
            .find(&printed(&ran.finished))
            .map(|found| found.as_str().to_owned())
            .filter(|sign| !self.seen.output.contains(sign));
        sign.map(|sign| format!("it printed \"{sign}\""))
    }
}
