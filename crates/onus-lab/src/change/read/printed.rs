//! The results that runners print.

use onus_core::regex;
use serde::Deserialize;

use super::{Reported, reports, tap};
use crate::change::seen::TestResult;

/// A runner that wrote a report may print the same tests as a list, which is then passed over.
pub fn read(output: &str, has_report: bool) -> Vec<Reported> {
    let mut reported = cargo(output);
    reported.extend(go(&without_go_events(output)));
    reported.extend(tap::read(output));
    if !has_report {
        reported.extend(
            regex!(r"(?s)<testsuites\b.*</testsuites>|<testsuite\b.*</testsuite>")
                .find(output)
                .map(|xml| reports::junit(xml.as_str()))
                .unwrap_or_default(),
        );
    }
    if reported.is_empty() && !has_report {
        reported.extend(one_a_line(output));
        reported.extend(ticked(output));
    }
    reported
}

fn cargo(output: &str) -> Vec<Reported> {
    let (mut reported, mut program) = (Vec::new(), String::new());
    // A test that prints past the capture pushes its result to a later line.
    let mut waiting = None;
    for line in output.lines() {
        if let Some(found) = regex!(r"^\s+(?:Running (?:unittests )?(\S+) \(.*/([\w-]+)-[0-9a-f]+(?:\.exe)?\)|Doc-tests (\S+))$").captures(line) {
            program = match (found.get(1), found.get(2)) {
                (Some(source), Some(name)) if source.as_str().starts_with("src/") => name.as_str().to_owned(),
                (Some(source), _) => source.as_str().to_owned(),
                _ => found[3].to_owned(),
            };
        }
        if let Some(found) =
            regex!(r"^test (.+?)(?: \(line \d+\))?(?: - [a-z ]+)? \.\.\. ").captures(line)
        {
            waiting = Some(format!("{program} > {}", &found[1]));
        }
        if let Some(found) =
            regex!(r"(?:^| \.\.\. .*?)(ok|FAILED|ignored)(?:, .*)?$").captures(line)
            && let Some(name) = waiting.take()
        {
            reported.push(Reported::new(name, result_of(&found[1])));
        }
    }
    reported
}

fn result_of(word: &str) -> TestResult {
    match word.trim().to_lowercase().as_str() {
        "ok" | "pass" | "passed" => TestResult::Passed,
        "ignored" | "ignore" | "skip" | "skipped" | "xfail" | "not run (disabled)" => {
            TestResult::Skipped
        }
        "not run" => TestResult::Unbuilt,
        _ => TestResult::Failed,
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GoEvent {
    package: String,
    #[serde(default)]
    output: String,
}

/// `go test -json` wraps each line in an event, and mixes those of its packages.
fn without_go_events(output: &str) -> String {
    let (mut plain, mut by_package) = (
        String::new(),
        std::collections::BTreeMap::<String, String>::new(),
    );
    for line in output.split_inclusive('\n') {
        match line
            .starts_with("{\"Time\"")
            .then(|| serde_json::from_str::<GoEvent>(line))
        {
            Some(Ok(event)) => *by_package.entry(event.package).or_default() += &event.output,
            _ => plain += line,
        }
    }
    by_package.into_values().chain([plain]).collect()
}

/// The name of a package comes after its tests.
fn go(output: &str) -> Vec<Reported> {
    let (mut reported, mut of_package) = (Vec::new(), Vec::<Reported>::new());
    let mut running = None;
    for line in output.lines() {
        if let Some(name) = line.strip_prefix("=== RUN") {
            running = Some(name.trim());
        } else if let Some(found) = regex!(r"--- (PASS|FAIL|SKIP): (\S+) \(\d").captures(line) {
            of_package.push(Reported::new(&found[2], result_of(&found[1])));
        } else if let Some(found) =
            regex!(r"^(ok  |FAIL)\t(\S+)(\t| \[(?:build|setup) failed\])").captures(line)
        {
            // A fatal error or a timeout ends the process inside a test, which then gets no line.
            let unfinished = running
                .take()
                .filter(|name| of_package.iter().all(|test| test.name != *name));
            of_package.extend(
                unfinished
                    .filter(|_| &found[1] == "FAIL")
                    .map(|name| Reported::new(name, TestResult::Failed)),
            );
            if &found[1] == "FAIL"
                && of_package
                    .iter()
                    .all(|test| test.result != TestResult::Failed)
            {
                reported.push(Reported::new(
                    &found[2],
                    if &found[3] == "\t" {
                        TestResult::Broke
                    } else {
                        TestResult::Unbuilt
                    },
                ));
            }
            // A test fails whenever one of its subtests does, and would count twice.
            let failed: Vec<_> = of_package
                .iter()
                .filter(|test| test.result == TestResult::Failed)
                .map(|test| test.name.clone())
                .collect();
            for test in of_package.drain(..) {
                let is_explained = failed.iter().any(|other| {
                    other
                        .strip_prefix(&test.name)
                        .is_some_and(|rest| rest.starts_with('/'))
                });
                let result = if is_explained {
                    TestResult::Passed
                } else {
                    test.result
                };
                reported.push(Reported::new(
                    format!("{} > {}", &found[2], test.name),
                    result,
                ));
            }
        }
    }
    reported
}

/// CTest, Automake, GoogleTest, Unity, and the usual line of a hand-written runner. A runner that starts programs comes first, since it may show their output.
fn one_a_line(output: &str) -> Vec<Reported> {
    let forms = [
        regex!(
            r"(?m)^ *\d+/\d+ Test +#\d+: (?<name>.+?) \.+ *(?:\*\*\*)?(?<result>[A-Z][\w :()]*?) +[\d.]+ sec$"
        ),
        regex!(r"(?m)^(?<result>PASS|FAIL|SKIP|XFAIL|XPASS): (?<name>\S+)$"),
        regex!(r"(?m)^\[ +(?<result>OK|FAILED|SKIPPED) +\] (?<name>\S+).* \(\d+ ms\)$"),
        regex!(r"(?m)^\S+:\d+:(?<name>\w+):(?<result>PASS|FAIL|IGNORE)\b"),
        regex!(r"(?m)^[ \d]*(?<name>\S.*?) *(-|:|\.\.\.) +(?<result>OK|PASS(ED)?|FAIL(ED)?)$"),
    ];
    let of_form = |form: &regex::Regex| -> Vec<_> {
        form.captures_iter(output)
            .map(|found| Reported::new(&found["name"], result_of(&found["result"])))
            .collect()
    };
    forms
        .into_iter()
        .map(of_form)
        .find(|reported| !reported.is_empty())
        .unwrap_or_default()
}

/// The indented lists of mocha, and of the reporter that `node --test` calls `spec`.
fn ticked(output: &str) -> Vec<Reported> {
    let is_mocha = regex!(r"(?m)^  \d+ passing\b").is_match(output);
    let Some(summary) = regex!(r"(?m)^(  \d+ passing\b|ℹ tests \d+)").find(output) else {
        return Vec::new();
    };
    let (list, failures) = output.split_at(summary.start());
    let (mut reported, mut suites) = (Vec::new(), Vec::<(usize, &str)>::new());
    for line in list.lines() {
        let Some(found) =
            regex!(r"^( *)(?:([✔✓✖﹣▶⚠-]|\d+\)) )?(\S.*?)(?: \([\d.]+ms\))?( # .*)?$")
                .captures(line)
        else {
            continue;
        };
        let (depth, mark, title) = (
            found[1].len(),
            found.get(2).map_or("", |mark| mark.as_str()),
            found.get(3).map_or("", |title| title.as_str()),
        );
        let opens_suite = if is_mocha {
            mark.is_empty() && depth > 0
        } else {
            mark == "▶"
        };
        if mark.is_empty() && !opens_suite {
            continue;
        }
        // Node names a suite again at its end.
        let closes_suite = !is_mocha && suites.contains(&(depth, title));
        suites.retain(|(outer, _)| *outer < depth);
        if opens_suite && !closes_suite {
            suites.push((depth, title));
        } else if !closes_suite {
            let result = match mark {
                _ if found.get(4).is_some() => TestResult::Skipped,
                "✔" | "✓" => TestResult::Passed,
                "﹣" | "-" => TestResult::Skipped,
                _ if regex!(r#"^\S+\.[cm]?[jt]s$|^"(before|after) \w+" hook"#).is_match(title) => {
                    TestResult::Broke
                }
                _ => TestResult::Failed,
            };
            // Both list the failures again at the end, each with its error.
            let details = match result {
                TestResult::Failed => failures
                    .split_once(title)
                    .map_or("", |(_, rest)| rest)
                    .lines()
                    .take(6)
                    .collect::<Vec<_>>()
                    .join("\n"),
                TestResult::Broke => output.to_owned(),
                _ => String::new(),
            };
            reported.push(Reported {
                name: onus_core::text::join(
                    suites.iter().map(|(_, suite)| *suite).chain([title]),
                    " > ",
                ),
                result,
                details,
            });
        }
    }
    reported
}
