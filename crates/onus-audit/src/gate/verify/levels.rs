//! Takes each finding as far as its run bears it out: ran, observed, absent when fixed, reached.

use onus_core::text::{clip, shell_command};
use onus_core::{Error, Result};
use onus_flow::Installed;
use onus_git::Uncommitted;

use super::command::{self, Permission};
use super::expectation::Expectation;
use super::seen::{State, Verification};
use super::trial::{Options, Ran, Trial, is_ours, printed};
use super::{reach, sanitizer};
use crate::gate::gated::{Gated, Judged};
use crate::gate::problem::{Level, Rule};
use crate::gate::project::{Lookup, Project};
use crate::gate::report::{Field, Stated, Verdict};
use crate::source::Language;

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
        let installed = Installed::around(&project.installed_in)?;
        let is_edited = uncommitted.iter().any(|path| committed.contains(path));
        for judged in &mut self.findings {
            // The working tree stands for the commit that it has unchanged, since it may also have what was built from that.
            let evidence = judged
                .places
                .iter()
                .find(|place| place.citation.is_evidence)
                .or(judged.places.first());
            let revision = evidence
                .and_then(|place| place.commit.clone())
                .filter(|commit| is_edited || project.head.as_ref() != Some(commit));
            let (seen, committed) = match &revision {
                Some(commit) => (
                    Verification::of_copy(Some(commit.clone()), Vec::new()),
                    [project.git()?.files(commit)?, committed.clone()].concat(),
                ),
                None => (
                    Verification::of_copy(project.head.clone(), uncommitted.clone()),
                    committed.clone(),
                ),
            };
            let committed: Vec<_> = std::collections::BTreeSet::from_iter(committed)
                .into_iter()
                .collect();
            let mut trial = Trial {
                project,
                options,
                installed: &installed,
                revision,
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
                            command::program_of(&words)[0]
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
        let ran = self.execute(&self.copy(self.revision.as_ref())?)?;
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
                ran.finished.complaint()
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
        if !self.judged.levels.contains(&Level::AbsentWhenFixed) {
            self.warn_of_own_text(&expectation, &ran);
        }
        let places = &self.judged.places;
        if let Some(place) = places
            .iter()
            .find(|place| place.citation.is_evidence)
            .or(places.first())
            .cloned()
        {
            let mut reach = self.measure(&place, &expectation, &ran)?;
            if reach.status == reach::Status::Reached {
                reach = self.relate(reach, &place, &ran);
            }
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
        let words = command::program_of(self.seen.commands.last()?);
        if self.only_reads_git() && self.judged.finding.verdict == Verdict::TruePositive {
            return Some("it only reads git, so none of the project's code ran");
        }
        if self.only_reads_git() {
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

    /// The text of each file and inline program that is the proof's own.
    pub(super) fn own_sources(&self, ran: &Ran) -> Vec<String> {
        let finding = &self.judged.finding;
        let read = ran
            .read
            .iter()
            .flatten()
            .flatten()
            .filter(|path| self.is_poc(path) && Language::of(path) != Language::Unknown);
        let mut own: Vec<_> = finding
            .files()
            .filter(|(name, _)| Language::of(&name.text) != Language::Unknown)
            .map(|(_, block)| block.text.clone())
            .collect();
        own.extend(
            self.seen
                .commands
                .iter()
                .filter_map(|words| command::inline_code(words))
                .map(|(code, _)| code.to_owned()),
        );
        for path in read {
            if let Ok(Lookup::Found(_, text)) = self.project.file(None, path) {
                own.push(text.to_string());
            }
        }
        own
    }

    /// An honest proof may print what it expects, once it has checked that. So this only warns.
    fn warn_of_own_text(&mut self, expectation: &Expectation, ran: &Ran) {
        let (finding, own) = (&self.judged.finding, self.own_sources(ran));
        let line = finding
            .get(Field::Expect)
            .map_or(finding.claim.line, |stated| stated.line);
        for text in expectation
            .texts()
            .filter(|text| own.iter().any(|source| source.contains(text)))
        {
            // A proof that checks a result raises an error of a general kind. A particular kind is the project's to raise.
            let raises_it = |source: &String| {
                let mut raised =
                    onus_core::regex!(r"\b(?:raise|throw new) (\w+(?:Error|Exception))\b")
                        .captures_iter(source);
                raised.any(|kind| {
                    text.starts_with(&kind[1])
                        && !["AssertionError", "RuntimeError"].contains(&&kind[1])
                })
            };
            if own.iter().any(raises_it) {
                self.judged.problems.add(
                    line,
                    Rule::ExpectedTextInProof,
                    format!(
                        "the proof itself raises \"{}\"; let the project's own error end it",
                        clip(text, 60)
                    ),
                );
                continue;
            }
            let why = format!(
                "\"{}\" stands in the proof itself, which may print it whatever the project does; add `Fixed in:` to show that it does not",
                clip(text, 60)
            );
            self.judged
                .problems
                .warn(line, Rule::ExpectedTextInProof, why);
        }
    }
}
