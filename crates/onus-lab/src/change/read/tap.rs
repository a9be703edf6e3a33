//! The Test Anything Protocol, with the subtests of `node --test` and the groups of tape.

use onus_core::regex;

use super::Reported;
use crate::change::seen::TestResult;

fn depth_of(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

pub fn read(text: &str) -> Vec<Reported> {
    let point = regex!(
        r"^\s*(not )?ok(?: +(\d+))?(?: +-)?(?: +(.*?))?(?: +# +(?:(?i:(skip|todo))\b)?.*)?$"
    );
    // Go starts the line of a package with `ok` too, and gives it no number.
    let has_plan = regex!(r"(?m)^(TAP version \d+|1\.\.\d+)").is_match(text);
    // tape numbers assertions, and names the test in a comment above them.
    let is_tape = regex!(r"(?m)^TAP version 13\n# ").is_match(text) && !text.contains("# Subtest");
    let (mut reported, mut depths) = (Vec::<Reported>::new(), Vec::new());
    let (mut comments, mut group, mut is_in_details) = (String::new(), None, false);
    for line in text.lines() {
        if is_in_details || line.trim() == "---" {
            is_in_details = line.trim() != "...";
            if let Some(last) = reported
                .last_mut()
                .filter(|last| last.result != TestResult::Passed)
            {
                last.details += &format!("{line}\n");
            }
            continue;
        }
        if let Some(comment) = line.trim_start().strip_prefix("# ") {
            comments += &format!("{comment}\n");
            group = is_tape.then_some(comment);
        }
        let Some(found) = point
            .captures(line)
            .filter(|found| found.get(2).is_some() || (has_plan && !line.contains('\t')))
        else {
            continue;
        };
        let title = found
            .get(3)
            .or(found.get(2))
            .map_or("", |title| title.as_str());
        let result = match (found.get(1), found.get(4)) {
            (_, Some(_)) => TestResult::Skipped,
            (None, None) => TestResult::Passed,
            // Node names a whole file so when that ends badly, and has given what it printed as comments.
            (Some(_), None) if regex!(r"^\S+\.[cm]?[jt]s$").is_match(title) => TestResult::Broke,
            (Some(_), None) => TestResult::Failed,
        };
        let details = std::mem::take(&mut comments);
        if let Some(group) = group {
            match reported
                .last_mut()
                .filter(|last| last.name == group && details.is_empty())
            {
                Some(last)
                    if result == TestResult::Failed || last.result == TestResult::Skipped =>
                {
                    last.result = result
                }
                Some(_) => {}
                None => reported.push(Reported::new(group, result)),
            }
            continue;
        }
        // Subtests stand before their test, and further in.
        let children = depths
            .iter()
            .rev()
            .take_while(|depth| **depth > depth_of(line))
            .count();
        let first_child = reported.len() - children;
        for child in &mut reported[first_child..] {
            child.name = format!("{title} > {}", child.name);
        }
        depths.truncate(first_child);
        let is_explained = reported[first_child..]
            .iter()
            .any(|child| child.result.is_failure());
        if children == 0 || (result.is_failure() && !is_explained) {
            let result = if children == 0 {
                result
            } else {
                TestResult::Broke
            };
            reported.push(Reported {
                name: title.to_owned(),
                result,
                details: if result == TestResult::Broke {
                    details
                } else {
                    String::new()
                },
            });
        }
        depths.resize(reported.len(), depth_of(line));
    }
    reported
}
