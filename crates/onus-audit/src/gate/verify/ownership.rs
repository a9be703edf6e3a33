//! Whose fault a sanitizer's report is: the project's, or that of a proof which misuses it.

use onus_core::regex;
use onus_runner::End;

use super::sanitizer::{Crash, Frame};
use super::trial::Trial;
use crate::gate::problem::{Level, Rule};
use crate::gate::project::Lookup;
use crate::gate::report::{Field, Verdict};
use crate::source::{Language, Part, is_test, only};

/// Whether the call on that line passes on a bare parameter of `function`, as a destructor does with what it was given.
fn passes_a_parameter(text: &str, function: &str, line: u32) -> bool {
    let code = only(text, Language::C, &[Part::Code]);
    let lines: Vec<_> = code.lines().take(line as usize).collect();
    let name = function
        .split('(')
        .next()
        .unwrap_or(function)
        .rsplit("::")
        .next()
        .unwrap_or(function);
    let (above, call) = (lines.join("\n"), lines.last().copied().unwrap_or_default());
    let headers = regex!(r"(\w+)\)?\s*\(([^(){};]*)\)\s*\{").captures_iter(&above);
    let Some(header) = headers.filter(|header| header[1] == *name).last() else {
        return false;
    };
    let parameters: Vec<_> = regex!(r"(\w+)\s*(?:,|$)")
        .captures_iter(&header[2])
        .map(|found| found[1].to_owned())
        .collect();
    let own_call = call.rsplit('{').next().unwrap_or(call);
    regex!(r"(?:\bdelete\s+|[(,)]\s*)(\w+)\s*[),;]")
        .captures_iter(own_call)
        .any(|argument| parameters.contains(&argument[1].to_owned()))
}

impl Trial<'_> {
    fn is_projects(&self, frame: &Frame) -> bool {
        let is_cited = |path: &str| self.judged.places.iter().any(|place| place.path == path);
        self.path_of(frame)
            .is_some_and(|path| !self.is_poc(path) && (!is_test(path) || is_cited(path)))
    }

    /// The function to which the proof handed the memory to be freed, if it then used that memory in another call.
    fn destructor_in<'a>(&self, crash: &'a Crash) -> Option<&'a Frame> {
        let freeing = crash
            .freeing
            .iter()
            .position(|frame| !self.is_projects(frame))?;
        let using = crash.stack.iter().find(|frame| !self.is_projects(frame))?;
        let frees_its_argument = |frame: &Frame| {
            let found = self
                .path_of(frame)
                .map(|path| self.project.file(self.revision.as_ref(), path));
            matches!(found, Some(Ok(Lookup::Found(_, text))) if passes_a_parameter(&text, &frame.function, frame.line))
        };
        let inside = &crash.freeing[..freeing];
        // A destructor that calls itself for the parts of a tree frees them with the whole.
        let is_destructor = |frame: &Frame| {
            inside
                .iter()
                .any(|call| call.function == frame.function && frees_its_argument(call))
        };
        inside
            .last()
            .filter(|_| *using != crash.freeing[freeing] && inside.iter().all(is_destructor))
    }

    pub(super) fn weigh_crash(&mut self) {
        let finding = &self.judged.finding;
        let (line, number) = (
            finding
                .get(Field::Reproduce)
                .map_or(1, |stated| stated.line),
            finding.number,
        );
        let crash = self
            .seen
            .sanitizer
            .as_ref()
            .filter(|_| finding.verdict != Verdict::FalsePositive);
        let fault = crash.and_then(|crash| {
            crash.own_fault(|frame| self.is_projects(frame)).or_else(|| {
                let destructor = &self.destructor_in(crash)?.function;
                Some((Rule::OwnBuffer, format!("the {} is on memory that the proof itself had {destructor} free, so the misuse is its own", crash.kind)))
            })
        });
        let is_unowned = self
            .seen
            .sanitizer
            .as_ref()
            .map_or(matches!(self.seen.end, Some(End::Signal(_))), |crash| {
                crash.allocated_by.is_none()
            });
        // The same calls are sound on the fixed revision, so the project has taken the fault for its own.
        let is_settled = self.judged.levels.contains(&Level::AbsentWhenFixed);
        let problems = &mut self.judged.problems;
        match fault {
            None | Some((Rule::OwnBuffer, _)) if is_settled => {}
            None if is_unowned => problems.warn(line, Rule::CrashNotAttributed, "onus could not tell whose memory the crash touched; it may be the proof's own misuse"),
            Some((code @ Rule::OwnBuffer, why)) if self.options.own_buffer_accepted.contains(&number) => problems.warn(line, code, why),
            Some((code @ Rule::OwnBuffer, why)) => problems.add(line, code, format!("{why}; if the call is within the contract, name the fix with `Fixed in:`, or pass --accept-own-buffer {number}")),
            Some((code, why)) => problems.add(line, code, why),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_freeing_of_a_parameter_marks_a_destructor() {
        let text = "API(void) drop(struct a *it, int n)\n{\n  free(it->text);\n  free(next);\n  hooks.release((void *)it);\n}\nvoid end(T *p) { free(p); }";
        assert_eq!(
            [3, 4, 5].map(|line| passes_a_parameter(text, "drop", line)),
            [false, false, true]
        );
        assert!(passes_a_parameter(text, "end", 7));
    }
}
