//! Whether a run reached the cited line.

use onus_core::Result;

use super::expectation::Expectation;
use super::reach::{self, Instruments, Reach};
use super::sanitizer::{self, Frame};
use super::trial::{Ran, Trial};
use crate::gate::citations::Place;
use crate::gate::project::Lookup;
use crate::source::own_path;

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
        if self.only_reads_git() {
            return unmeasurable("a git command runs none of the project's code");
        }
        if !matches!(self.project.file(self.revision.as_ref(), &place.path)?, Lookup::Found(_, text) if text == place.text)
        {
            return unmeasurable(
                "the proof ran at another commit than the one that has the cited line",
            );
        }
        let mut copy = self.copy(self.revision.as_ref())?;
        let instruments = match Instruments::fit(&mut copy, self.options.sandbox, place) {
            Ok(Some(instruments)) => instruments,
            Ok(None) => {
                return unmeasurable(
                    "onus measures lines of C, C++, Go, Java, JavaScript, Python and Rust",
                );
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
            || traced.as_ref().is_ok_and(|traced| {
                expectation.unmet_by(&traced.finished).is_none() && self.broke(traced).is_none()
            });
        let was_read = traced.is_ok_and(|traced| {
            traced
                .read
                .is_none_or(|read| read.iter().any(|paths| paths.contains(&place.path)))
        });
        let frames = logged
            .iter()
            .flat_map(|crash| &crash.stack)
            .filter(|frame| self.path_of(frame) == Some(&place.path));
        let stopped_at: Vec<_> = frames.map(|frame| frame.line).collect();
        let is_genuine = logged.is_some();
        self.seen.sanitizer = logged
            .filter(|crash| !crash.stack.is_empty())
            .or(self.seen.sanitizer.take());
        let reach = instruments.read(&stopped_at);
        let is_built = |path: &String| {
            onus_binary::Binary::open(&self.project.root.join(path), None).is_ok()
                || onus_core::regex!(r"\.(a|o|class|jar|rlib)$").is_match(path)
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
            (reach::Status::NotReached, _)
                if instruments.has_marks() && !was_read && !never_opened =>
            {
                unmeasurable(
                    "the run used a build that was made before; give a recipe with --build",
                )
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
}
