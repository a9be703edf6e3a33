//! Whether the failure that a run shows has to do with the cited line. Many lines run on the way to any crash.

use std::ops::RangeInclusive;

use onus_core::regex;
use onus_runner::End;

use super::declaration::body_of;
use super::reach::{Reach, Status, Tie};
use super::trial::{Ran, Trial, printed};
use crate::gate::citations::Place;
use crate::gate::problem::Level;
use crate::gate::project::Lookup;
use crate::gate::report::{Field, Verdict, revision_of};
use crate::source::{Language, own_path};

/// The lines of the function that the cited line declares or lies in.
fn function_around(place: &Place) -> Option<RangeInclusive<u32>> {
    let (cited, mut depth) = (place.citation.first, usize::MAX);
    let above: Vec<_> = (1..=cited).zip(place.text.lines()).collect();
    for (number, line) in above
        .into_iter()
        .rev()
        .filter(|(_, line)| line.trim_start().starts_with(char::is_alphabetic))
    {
        let indentation = line.len() - line.trim_start().len();
        if indentation < depth || indentation == 0 {
            depth = indentation;
            match body_of(&place.text, Language::of(&place.path), number)
                .and_then(|body| body.last().copied())
            {
                Some(last) if last >= cited => return Some(number..=last),
                Some(_) => return None,
                None => {}
            }
        }
    }
    None
}

/// Each file and line that the output names, as stacks print them.
fn places_in(output: &str) -> Vec<(String, u32)> {
    let place = regex!(r#"File "([^"]+)", line (\d+)|([\w./-]+\.\w+):(\d+)"#);
    let named = |found: regex::Captures<'_>| {
        let (_, [path, line]) = found.extract();
        Some((path.to_owned(), line.parse().ok()?))
    };
    place.captures_iter(output).filter_map(named).collect()
}

impl Trial<'_> {
    fn is_proofs(&self, printed_path: &str) -> bool {
        let name = printed_path.rsplit('/').next().unwrap_or(printed_path);
        self.is_poc(own_path(self.committed, printed_path).unwrap_or(name))
    }

    /// The project's files and lines in the stacks of the failure. Empty unless a whole stack was printed.
    fn frames(&self, ran: &Ran) -> Vec<(String, u32)> {
        let all = places_in(&printed(&ran.finished));
        let is_whole =
            self.seen.sanitizer.is_some() || all.iter().any(|(path, _)| self.is_proofs(path));
        if ran.finished.end == End::Exit(0) || !is_whole {
            return Vec::new();
        }
        let own = |(path, line): (String, u32)| {
            Some((
                own_path(self.committed, &path)
                    .filter(|own| !self.is_poc(own))?
                    .to_owned(),
                line,
            ))
        };
        all.into_iter().filter_map(own).collect()
    }

    fn fix_changes(&self, place: &Place, function: &RangeInclusive<u32>) -> bool {
        let fixed = self
            .judged
            .finding
            .get(Field::FixedIn)
            .filter(|_| self.judged.levels.contains(&Level::AbsentWhenFixed));
        let Some(revision) =
            fixed.and_then(|fixed| self.project.git().ok()?.try_resolve(revision_of(fixed)))
        else {
            return false;
        };
        let lines = place
            .text
            .lines()
            .zip(1..)
            .filter(|(_, number)| function.contains(number));
        let text = onus_core::text::join(lines.map(|(line, _)| line), "\n");
        !matches!(self.project.file(Some(&revision), &place.path), Ok(Lookup::Found(_, now)) if now.replace('\r', "").contains(&format!("{text}\n")))
    }

    /// What connects the line with the run's result, or else why the stack speaks against it.
    fn tie(&self, place: &Place, ran: &Ran) -> Result<Tie, String> {
        let function = function_around(place);
        let lines = function
            .clone()
            .unwrap_or(place.citation.first..=place.citation.last);
        let frames = self.frames(ran);
        if frames
            .iter()
            .any(|(path, line)| *path == place.path && lines.contains(line))
        {
            return Ok(Tie::Stack);
        }
        if self.fix_changes(place, &lines) {
            return Ok(Tie::Fix);
        }
        let Some((path, line)) = frames.first() else {
            return Ok(Tie::Nothing);
        };
        let absent = match function {
            Some(_) => "its function is",
            None => "onus finds no function around it, and the line is",
        };
        Err(format!(
            "it ran, but {absent} not in the stack of the failure, which has {path}:{line}; cite a line from there, or name with `Fixed in:` a revision that changes the cited code"
        ))
    }

    /// Takes a line that ran as far as the run's result bears it out.
    pub(super) fn relate(&self, reached: Reach, place: &Place, ran: &Ran) -> Reach {
        match (self.tie(place, ran), self.lack_of_fault(ran)) {
            (Err(why), _) | (_, Some(why)) => Reach::new(Status::Inconclusive, why),
            (Ok(tie), None) => Reach {
                tie: Some(tie),
                ..reached
            },
        }
    }

    /// The error that ended the run, if it is a programmer's slip and its stack never enters the project.
    fn slip_in_proof(&self, ran: &Ran) -> Option<String> {
        let output = printed(&ran.finished);
        let slips = regex!(
            r"(?m)^(Attribute|Name|UnboundLocal|Type|Reference|Import|ModuleNotFound|Syntax)Error\b|\b(NullPointer|ClassCast)Exception\b|\bnil pointer dereference\b"
        );
        let stack_names_proof = places_in(&output)
            .iter()
            .any(|(path, _)| self.is_proofs(path));
        let slip = slips.find_iter(&output).last()?.as_str().to_owned();
        (ran.finished.end != End::Exit(0) && stack_names_proof && self.frames(ran).is_empty())
            .then_some(slip)
    }

    /// Whether the run ended well and in silence, nothing was expected of it, and the proof has no way to fail.
    fn is_mute(&self, ran: &Ran) -> bool {
        let checks = regex!(
            r"(?i)assert|expect|require|check|\b(if|switch|match|raise|throw|catch|except|exit|abort|panic)\b|[=!]=|\?|\breturn\s+[^0\s;]"
        );
        let own = self.own_sources(ran);
        !self.judged.levels.contains(&Level::Observed)
            && printed(&ran.finished).trim().is_empty()
            && !own.is_empty()
            && !own.iter().any(|source| checks.is_match(source))
    }

    /// Why a run that reached the line shows no fault of the project. A fixed revision that behaves otherwise shows one.
    fn lack_of_fault(&self, ran: &Ran) -> Option<String> {
        if self.judged.finding.verdict != Verdict::TruePositive
            || self.judged.levels.contains(&Level::AbsentWhenFixed)
        {
            return None;
        }
        if let Some(slip) = self.slip_in_proof(ran) {
            return Some(format!(
                "it ran, but the {slip} that ends the run is in the proof's own code; assert what is wrong with the project's result, or add `Fixed in:`"
            ));
        }
        self.is_mute(ran).then(|| {
            "it ran, but the proof prints nothing, checks nothing and ends well; say with `Expect:` what shows the fault".to_owned()
        })
    }
}
