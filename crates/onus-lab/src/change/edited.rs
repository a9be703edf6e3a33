//! Finds the tests whose text a change edits.

use std::collections::BTreeSet;

use onus_core::regex;

use super::seen::{Stage, TestResult, WHOLE_COMMAND};
use super::sides::{Side, Sides};

/// The names under which a test may stand in its file: its title, or its function without a parameter or a subtest.
fn names_of(test: &str) -> Vec<&str> {
    let own = test.rsplit(" > ").next().unwrap_or(test);
    let function = regex!(r"(\w+)(\[.*\]|/.*| \(.*\))?$")
        .captures(own)
        .and_then(|found| found.get(1));
    [own]
        .into_iter()
        .chain(
            function
                .map(|name| name.as_str())
                .filter(|name| name.to_lowercase().contains("test") || own.contains("::")),
        )
        .collect()
}

/// Each line that has the name, with the lines below it that are indented further.
fn definitions<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let depth = |line: &str| line.len() - line.trim_start().len();
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let names_it = |line: &str| {
        line.match_indices(name).any(|(at, _)| {
            !line[..at].ends_with(is_word) && !line[at + name.len()..].starts_with(is_word)
        })
    };
    let (mut found, mut inside) = (Vec::new(), None);
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        inside = inside
            .filter(|head| depth(line) > *head || line.trim_start().starts_with(['{', ')']))
            .or_else(|| names_it(line).then(|| depth(line)));
        found.extend(inside.map(|_| line.trim()));
    }
    found
}

/// Only a test that fails on the head is looked up, since it matters for no other.
pub fn among(sides: &Sides, after: &Stage, controls_before: &Stage) -> BTreeSet<String> {
    let changed = sides.split.tests.iter().chain(&sides.split.test_modules);
    let texts: Vec<_> = changed
        .map(|path| (sides.text(Side::Base, path), sides.text(Side::Head, path)))
        .collect();
    let is_edited = |test: &str| {
        if test == WHOLE_COMMAND {
            return !after.names_tests() && !texts.is_empty();
        }
        names_of(test).iter().any(|name| {
            texts
                .iter()
                .any(|(old, new)| definitions(old, name) != definitions(new, name))
        })
    };
    let failing = after
        .tests
        .iter()
        .filter(|(_, result)| **result != TestResult::Passed)
        .map(|(test, _)| test);
    failing
        .filter(|test| controls_before.result(test).is_some() && is_edited(test))
        .cloned()
        .collect()
}

/// The lines of the examples in a file's documentation, as Python's doctest and rustdoc find them.
fn example_lines(text: &str) -> Vec<&str> {
    let (mut lines, mut is_prompted, mut is_fenced) = (Vec::new(), false, false);
    for line in text.lines().map(str::trim) {
        let comment = line
            .strip_prefix("///")
            .or(line.strip_prefix("//!"))
            .map(str::trim);
        is_fenced ^= comment.is_some_and(|comment| comment.starts_with("```"));
        is_prompted =
            line.starts_with(">>>") || (is_prompted && !["", "\"\"\"", "'''"].contains(&line));
        if is_prompted || (is_fenced && comment.is_some()) {
            lines.push(line);
        }
    }
    lines
}

/// The base's doctests in each file of which the head lacks a line of an example.
pub fn examples(sides: &Sides, controls_before: &Stage) -> BTreeSet<String> {
    let mut tests = BTreeSet::new();
    for path in &sides.split.code {
        let (old, new) = (sides.text(Side::Base, path), sides.text(Side::Head, path));
        let mut kept = example_lines(&new).into_iter();
        if example_lines(&old)
            .into_iter()
            .all(|line| kept.any(|now| now == line))
        {
            continue;
        }
        let module = path
            .trim_end_matches("/__init__.py")
            .trim_end_matches(".py")
            .rsplit('/')
            .next()
            .unwrap_or_default();
        let is_its_own = |test: &&String| {
            test.contains(path)
                || regex!(r"\w+")
                    .find_iter(test)
                    .any(|word| word.as_str() == module)
        };
        tests.extend(controls_before.tests.keys().filter(is_its_own).cloned());
    }
    tests
}
