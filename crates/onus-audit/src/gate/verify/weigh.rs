//! What a run shows of the project: whether the cited line ran, and whose fault a crash is.

use onus_core::Result;
use onus_runner::End;

use super::expectation::Expectation;
use super::reach::{self, Instruments, Reach};
use super::sanitizer::{self, Frame};
use super::trial::{Ran, Trial};
use crate::gate::citations::Place;
use crate::gate::problem::Rule;
use crate::gate::project::Lookup;
use crate::gate::report::{Field, Verdict};
use crate::source::{is_test, own_path};

impl Trial<'_> {
    pub(super) fn stack_shows(&self, place: &Place) -> Option<Reach> {
        let is_cited = |frame: &&Frame| {
            self.path_of(frame) == Some(&place.path)
                && (place.citation.first..=place.citation.last).contains(&frame.line)
        };
        let crash = self.seen.sanitizer.as_ref()?;
        let frame = crash
            .stack
            .iter()
            .chain(&crash.freed_by)
            .chain(&crash.allocated_by)
            .find(is_cited)?;
        Some(Reach::new(
            reach::Status::Reached,
            format!("the sanitizer's stack has {}:{}", place.path, frame.line),
        ))
    }

    /// Runs the commands once more, instrumented, since that can change what they do.
    pub(super) fn measure(
        &mut self,
        place: &Place,
        expectation: &Expectation,
        plain: &Ran,
    ) -> Result<Reach> {
        let unmeasurable = |why: &str| Ok(Reach::new(reach::Status::NotMeasurable, why));
        let cited_line = |text: &str| {
            text.lines()
                .nth(place.citation.first as usize - 1)
                .map(|line| line.trim().to_owned())
        };
        if self
            .seen
            .commands
            .last()
            .is_some_and(|words| words[0] == "git")
        {
            return unmeasurable("a git command runs none of the project's code");
        }
        if !matches!(self.project.file(None, &place.path)?, Lookup::Found(_, text) if cited_line(&text) == cited_line(&place.text))
        {
            return unmeasurable("the working tree has another line there than the cited commit");
        }
        let mut copy = self.copy(None)?;
        let instruments = match Instruments::fit(&mut copy, self.options.sandbox, &place.path) {
            Ok(Some(instruments)) => instruments,
            Ok(None) => {
                return unmeasurable("onus measures lines of C, C++, Python and JavaScript");
            }
            Err(error) => {
                return self
                    .stack_shows(place)
                    .map_or_else(|| unmeasurable(&error.message), Ok);
            }
        };
        let traced = self.execute(&copy);
        onus_runner::check_interrupt()?;
        // A report that the traced run wrote is the sanitizer's own. One in the output may have been printed by anyone.
        let logged = sanitizer::read(&instruments.sanitizer_log());
        let ends_alike = logged.is_some()
            || traced.is_ok_and(|traced| expectation.unmet_by(&traced.finished).is_none());
        let is_genuine = logged.is_some();
        self.seen.sanitizer = logged
            .filter(|crash| !crash.stack.is_empty())
            .or(self.seen.sanitizer.take());
        let reach = instruments.read(place.citation.first, place.citation.last);
        let is_built = |path: &String| {
            onus_binary::Binary::open(&self.project.root.join(path), None).is_ok()
                || path.ends_with(".a")
                || path.ends_with(".o")
        };
        let never_opened = plain
            .read
            .iter()
            .flatten()
            .flatten()
            .all(|path| *path != place.path && !is_built(path))
            && plain.read.is_some();
        let only_opened = instruments.saw_no_compiler()
            && self.recipe.is_empty()
            && plain
                .read
                .iter()
                .flatten()
                .flatten()
                .all(|path| !is_built(path))
            && !self.names_a_compiler();
        match (reach.status, self.stack_shows(place).filter(|_| is_genuine)) {
            (_, Some(by_stack)) => Ok(by_stack),
            (reach::Status::NotMeasurable, _) if never_opened => Ok(Reach::new(
                reach::Status::NotReached,
                format!(
                    "the run never opened {}, nor a program built from it",
                    place.path
                ),
            )),
            (reach::Status::NotMeasurable, _) if only_opened => Ok(Reach::new(
                reach::Status::NotReached,
                format!("the run read {}, and never compiled it", place.path),
            )),
            (reach::Status::NotReached, _) if !ends_alike && !never_opened => {
                unmeasurable("the instrumented run ended differently")
            }
            _ => Ok(reach),
        }
    }

    /// A compiler that is named by its path, or by a build tool's own settings, passes the shims unseen.
    fn names_a_compiler(&self) -> bool {
        let scripts = self.seen.commands.iter().flatten().filter_map(|word| {
            match self.project.file(None, word) {
                Ok(Lookup::Found(_, text)) => Some(text.to_string()),
                _ => None,
            }
        });
        let carried = self
            .judged
            .finding
            .files()
            .map(|(_, block)| block.text.clone());
        let names = onus_core::regex!(
            r"\b(g?cc|clang|tcc|[cg]\+\+|c?make|ninja|meson|cargo|npm|go|pytest|setuptools|cffi)\b"
        );
        self.seen
            .commands
            .iter()
            .flatten()
            .cloned()
            .chain(scripts)
            .chain(carried)
            .any(|text| names.is_match(&text))
    }

    pub(super) fn path_of(&self, frame: &Frame) -> Option<&str> {
        let cited = || {
            self.judged
                .places
                .iter()
                .map(|place| place.path.as_str())
                .find(|path| crate::source::path_ends_with(&frame.path, path))
        };
        own_path(self.committed, &frame.path).or_else(cited)
    }

    pub(super) fn weigh_crash(&mut self) {
        let is_cited = |path: &str| self.judged.places.iter().any(|place| place.path == path);
        let is_project = |frame: &Frame| {
            self.path_of(frame)
                .is_some_and(|path| !self.is_poc(path) && (!is_test(path) || is_cited(path)))
        };
        let fault = self
            .seen
            .sanitizer
            .as_ref()
            .filter(|_| self.judged.finding.verdict != Verdict::FalsePositive)
            .and_then(|crash| crash.own_fault(is_project));
        let (line, number) = (
            self.judged
                .finding
                .get(Field::Reproduce)
                .map_or(1, |stated| stated.line),
            self.judged.finding.number,
        );
        let is_unowned = self
            .seen
            .sanitizer
            .as_ref()
            .map_or(matches!(self.seen.end, Some(End::Signal(_))), |crash| {
                crash.allocated_by.is_none()
            });
        match fault {
            None if is_unowned => self.judged.problems.warn(
                line,
                Rule::CrashNotAttributed,
                "onus could not tell whose memory the crash touched; it may be the proof's own misuse",
            ),
            Some((code @ Rule::OwnBuffer, why)) if self.options.own_buffer_accepted.contains(&number) => {
                self.judged.problems.warn(line, code, why)
            }
            Some((code @ Rule::OwnBuffer, why)) => self.judged.problems.add(
                line,
                code,
                format!("{why}; if the call is within the contract, pass --accept-own-buffer {number}"),
            ),
            Some((code, why)) => self.judged.problems.add(line, code, why),
            None => {}
        }
    }
}
