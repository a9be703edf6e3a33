//! Runs a proof on the revision that is said to fix it.

use onus_core::{Result, regex};
use onus_runner::End;

use super::expectation::Expectation;
use super::sanitizer;
use super::trial::{Ran, Trial, is_ours, printed};
use crate::gate::problem::{Level, Rule};
use crate::gate::report::{Field, revision_of};
use crate::source::{is_test, own_path};

impl Trial<'_> {
    pub(super) fn try_fixed_revision(&mut self, expectation: &Expectation) -> Result<()> {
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
            Ok(ran) => match (expectation.unmet_by(&ran.finished), self.crash_of(&ran)) {
                (None, _) => (Some(Rule::ShowsWhenFixed), "it shows the same".to_owned()),
                (Some(_), Some(crash)) => (
                    Some(Rule::CrashesWhenFixed),
                    format!("it ends with {crash}, which is no fix"),
                ),
                (Some(why), None) => (None, why),
            },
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
    pub(super) fn broke(&self, ran: &Ran) -> Option<String> {
        let signs = regex!(
            r"(?m)No such file or directory|ModuleNotFoundError|ImportError|SyntaxError|Cannot find module|undefined reference to|:\d+(:\d+)?: (fatal )?error:|has no attribute|is not a function|\[build failed\]|could not compile|^\S+\.go:\d+:\d+: "
        );
        let output = printed(&ran.finished);
        let sign = signs
            .find(&output)
            .filter(|sign| !self.seen.output.contains(sign.as_str()))?;
        Some(format!("it printed \"{}\"", sign.as_str()))
    }

    /// A hang, or a failure that the project's code did not mean. An error that it raises on purpose is how many fixes look.
    fn crash_of(&self, ran: &Ran) -> Option<String> {
        let output = printed(&ran.finished);
        let is_projects = |path: &str| {
            own_path(self.committed, path).is_some_and(|own| !self.is_poc(own) && !is_test(own))
        };
        if let Some(crash) = sanitizer::read(&output) {
            return Some(format!("a {}", crash.kind));
        }
        let assertion = regex!(r"(\S+):\d+: .*Assertion .* failed").captures(&output);
        match ran.finished.end {
            End::Exit(0) => return None,
            End::Exit(_) => {}
            End::Signal(_) if assertion.is_some_and(|found| !is_projects(&found[1])) => {
                return None;
            }
            end => return Some(end.to_string()),
        }
        let of_runtime = regex!(
            r"(?m)^panic: runtime error.*|^fatal error: .*|Segmentation fault|has overflowed its stack|java\.lang\.(NullPointer|\w*IndexOutOfBounds|ClassCast|Arithmetic|NegativeArraySize)Exception|java\.lang\.(StackOverflow|OutOfMemory)Error"
        );
        if let Some(found) = of_runtime.find(&output) {
            return Some(format!("\"{}\"", found.as_str()));
        }
        // Rust says where it panicked. Python and Node show the last line that ran, which has a `raise` or a `throw` if it was meant.
        let places = regex!(
            r#"(?m)panicked at (?<rust>\S+?):\d+|File "(?<python>[^"]+)", line \d+.*\n(?<raised>.*)|^(?:file://)?(?<node>/\S+):\d+\n(?<thrown>.*)"#
        );
        let last = places.captures_iter(&output).last()?;
        let path = ["rust", "python", "node"]
            .into_iter()
            .find_map(|name| last.name(name))?
            .as_str();
        let is_meant = last
            .name("raised")
            .or(last.name("thrown"))
            .is_some_and(|line| regex!(r"\b(raise|throw|assert)\b").is_match(line.as_str()));
        (is_projects(path) && !is_meant).then(|| {
            format!(
                "another error in {}",
                own_path(self.committed, path).unwrap_or(path)
            )
        })
    }
}
