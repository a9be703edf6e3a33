//! Takes each finding as far as its run bears it out: ran, observed, absent when fixed, reached.

use onus_core::text::{clip, shell_command};
use onus_core::{Code, Error, Result};
use onus_git::Uncommitted;

use super::command::{self, Permission};
use super::expectation::Expectation;
use super::seen::{State, Verification};
use super::trial::{Options, Ran, Trial, last_words, printed};
use super::{reach, sanitizer};
use crate::gate::gated::{Gated, Judged};
use crate::gate::problem::{Level, Rule};
use crate::gate::project::Project;
use crate::gate::report::{Field, Stated, Verdict, revision_of};
use crate::source::Language;

/// Whether a run failed for a cause in onus or on this machine, which is no verdict on the finding.
fn is_ours(error: &Error) -> bool {
    [
        Code::Interrupted,
        Code::NoSandbox,
        Code::Sandbox,
        Code::UnsupportedPlatform,
        Code::TooLarge,
    ]
    .contains(&error.code)
}

/// Why a finding's run does not establish it.
struct Failure(State, String);

impl Failure {
    fn rule(&self) -> Rule {
        match self.0 {
            State::Refused => Rule::Refused,
            State::NeedsConsent => Rule::NeedsConsent,
            State::Unparseable => Rule::Unparseable,
            State::ProvesNothing => Rule::ProvesNothing,
            State::Failed | State::Verified | State::NoCommand => Rule::Failed,
        }
    }
}

fn commands_of(judged: &Judged) -> impl Iterator<Item = &Stated> {
    let reproduce = judged.finding.get(Field::Reproduce);
    judged
        .finding
        .all(Field::Build)
        .filter(move |_| reproduce.is_some())
        .chain(reproduce)
}

fn parse(text: &str) -> Option<Vec<String>> {
    command::split(text).filter(|_| command::shell_syntax(text).is_none())
}

impl Gated {
    /// Each command as it would run, and whether any of them needs the user's consent.
    pub fn commands(&self, options: &Options) -> (Vec<String>, bool) {
        let stated = self.findings.iter().flat_map(|judged| {
            commands_of(judged)
                .filter_map(|stated| Some((judged.finding.number, parse(&stated.text)?)))
        });
        let (mut lines, mut needs_consent): (Vec<_>, _) = (
            options
                .build
                .iter()
                .map(|step| format!("your build: {step}"))
                .collect(),
            false,
        );
        for (number, words) in stated {
            let permission = command::permission(&words, &options.also_allowed);
            needs_consent |= permission == Permission::WithConsent;
            lines.push(format!(
                "BUG #{number}: {}{}",
                shell_command(&words),
                if permission == Permission::Never {
                    "  (not allowed)"
                } else {
                    ""
                }
            ));
        }
        (lines, needs_consent)
    }

    pub fn verify(&mut self, project: &Project, options: &Options) -> Result<()> {
        let unreadable = |step| {
            Error::usage(format!(
                "--build `{step}` is not one command without shell syntax"
            ))
            .hint("repeat --build for each step")
        };
        let recipe = options
            .build
            .iter()
            .map(|step| parse(step).ok_or_else(|| unreadable(step)))
            .collect::<Result<Vec<_>>>()?;
        let (mut uncommitted, mut committed) = (Vec::new(), project.working_files().to_vec());
        committed
            .retain(|path| project.is_bare() || !path.split('/').any(onus_runner::is_secret_name));
        if let Some((repository, head)) = project
            .repository
            .as_ref()
            .zip(project.head.as_ref())
            .filter(|_| !project.is_bare())
        {
            (uncommitted, committed) = (
                repository.differing(head, &repository.snapshot(Uncommitted::All)?)?,
                repository.files(head)?,
            );
        }
        for judged in &mut self.findings {
            let seen = Verification::of_copy(project.head.clone(), uncommitted.clone());
            let mut trial = Trial {
                project,
                options,
                recipe: &recipe,
                committed: &committed,
                judged,
                seen,
            };
            if let Some(line) = trial
                .judged
                .finding
                .get(Field::Reproduce)
                .map(|stated| stated.line)
            {
                let failure = match trial.run() {
                    Err(error) if is_ours(&error) => {
                        return Err(error);
                    }
                    Err(error) => Some(Failure(State::Failed, error.to_string())),
                    Ok(failure) => failure,
                };
                trial.seen.status = failure
                    .as_ref()
                    .map_or(State::Verified, |failure| failure.0);
                if let Some(failure) = failure {
                    trial.judged.problems.add(line, failure.rule(), failure.1);
                }
            }
            judged.verification = Some(trial.seen);
        }
        Ok(())
    }
}

impl Trial<'_> {
    fn admit(&mut self) -> Option<Failure> {
        for stated in commands_of(self.judged) {
            let Some(words) = parse(&stated.text) else {
                return Some(Failure(
                    State::Unparseable,
                    format!(
                        "`{}` is not one command that runs without a shell",
                        clip(&stated.text, 80)
                    ),
                ));
            };
            match command::permission(&words, &self.options.also_allowed) {
                Permission::Never => {
                    return Some(Failure(
                        State::Refused,
                        format!(
                            "`{0}` is not on the allowlist; --allow-exec --allow {0} adds it",
                            words[0]
                        ),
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
        let stated = self.judged.finding.expectation().transpose()?;
        let expectation = stated.clone().unwrap_or_default();
        let ran = self.execute(&self.copy(None)?)?;
        self.judged
            .needed_files
            .extend(ran.read.iter().flatten().flatten().cloned());
        let output = printed(&ran.finished);
        (self.seen.end, self.seen.environment) = (
            Some(ran.finished.end),
            Some(ran.finished.confinement.environment()),
        );
        self.seen.output =
            output[output.ceil_char_boundary(output.len().saturating_sub(2000))..].to_owned();
        self.seen.sanitizer = sanitizer::read(&output);
        self.seen.limitation = ran.finished.confinement.limitation();
        if let Some(why) = expectation.unmet_by(&ran.finished) {
            ran.finished.check_was_not_hindered()?;
            let cure = if stated.is_none() && self.seen.sanitizer.is_some() {
                "; a finding whose run must crash says so with `Expect:`".to_owned()
            } else {
                last_words(&ran.finished)
            };
            return Ok(Some(Failure(
                State::Failed,
                format!("the command does not reproduce it: {why}{cure}"),
            )));
        }
        if let Some(path) = &ran.edited {
            return Ok(Some(Failure(
                State::ProvesNothing,
                format!("the commands change {path}, so what ran is not the project's code"),
            )));
        }
        if let Some(why) = self.emptiness(&ran) {
            return Ok(Some(Failure(
                State::ProvesNothing,
                format!("the command proves nothing: {why}"),
            )));
        }
        self.judged.levels.extend(
            [Level::Ran]
                .into_iter()
                .chain(stated.map(|_| Level::Observed)),
        );
        self.try_fixed_revision(&expectation)?;
        if let Some(place) = self.judged.places.first().cloned() {
            let reach = self.measure(&place, &expectation, &ran)?;
            match reach.status {
                reach::Status::Reached => self.judged.levels.push(Level::Reached),
                // A dismissal may well show that the line cannot be reached.
                reach::Status::NotReached
                    if self.judged.finding.verdict != Verdict::FalsePositive =>
                {
                    self.judged
                        .problems
                        .add(place.citation.at, Rule::NotReached, &reach.how)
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
                [
                    "ls-files",
                    "ls-tree",
                    "status",
                    "rev-parse",
                    "describe",
                    "version",
                    "--version",
                ]
                .contains(&word.as_str())
            });
            let names_place = self
                .judged
                .places
                .iter()
                .any(|place| shown.contains(&place.path));
            self.judged.problems.warn(
                self.judged.finding.claim.line,
                Rule::NotRun,
                "its command only reads git; none of the project's code ran",
            );
            return (lists_only || !names_place || ran.finished.stdout.is_empty())
                .then_some("it shows nothing of a cited file");
        }
        let asks_for_help = words.len() == 2
            && ["--version", "-V", "--help", "-h", "version"].contains(&words[1].as_str());
        let reads_nothing = ran.read.as_ref().is_some_and(|[_, by_run]| {
            by_run
                .iter()
                .all(|path| self.is_poc(path) && Language::of(path) != Language::Unknown)
        });
        (asks_for_help && !words[0].contains('/') || reads_nothing)
            .then_some("it read no file of the project")
    }

    fn try_fixed_revision(&mut self, expectation: &Expectation) -> Result<()> {
        let Some(fixed) = self.judged.finding.get(Field::FixedIn).cloned() else {
            return Ok(());
        };
        let revision = self.project.git()?.resolve(revision_of(&fixed))?;
        let tried = self
            .copy(Some(&revision))
            .and_then(|copy| self.execute(&copy));
        // A run that the sandbox kept from showing the fault says nothing about the fix.
        if let Ok(ran) = &tried
            && (self.broke(ran).is_some() || expectation.unmet_by(&ran.finished).is_some())
        {
            ran.finished.check_was_not_hindered()?;
        }
        let (code, seen) = match tried {
            Err(error) if is_ours(&error) => return Err(error),
            Err(error) => (
                Some(Rule::FixedNotEvaluable),
                format!("it could not be run: {error}"),
            ),
            Ok(ran) if let Some(why) = self.broke(&ran) => (
                Some(Rule::FixedNotEvaluable),
                format!("the proof itself breaks: {why}"),
            ),
            Ok(ran) => expectation.unmet_by(&ran.finished).map_or(
                (Some(Rule::ShowsWhenFixed), "it shows the same".to_owned()),
                |why| (None, why),
            ),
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
