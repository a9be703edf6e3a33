//! The files in which runners report: JUnit's XML, the JSON of jest and vitest, and the log of unittest.

use std::path::Path;

use serde::Deserialize;

use super::{Reported, tap};
use crate::change::seen::TestResult;

/// A file that is none of these, or is cut short, gives no results. The exit of the command then stands for them.
pub fn read(text: &str, path: &Path) -> Vec<Reported> {
    match path.extension().and_then(|ending| ending.to_str()) {
        Some("xml") => junit(text),
        Some("tap") => tap::read(text),
        Some("json") => jest(text),
        Some("jsonl") => unittest(text),
        _ => Vec::new(),
    }
}

pub fn junit(text: &str) -> Vec<Reported> {
    let Ok(document) = roxmltree::Document::parse(text.trim_start_matches('\u{feff}')) else {
        return Vec::new();
    };
    let mut reported = Vec::new();
    for case in document
        .descendants()
        .filter(|node| node.has_tag_name("testcase"))
    {
        let child = |tag: &str| case.children().find(|node| node.has_tag_name(tag));
        let fault = child("failure").or_else(|| child("error"));
        let message = fault
            .and_then(|fault| fault.attribute("message"))
            .unwrap_or_default();
        let result = match fault {
            // This is how pytest lists a file that it could not import.
            Some(_) if message == "collection failure" => TestResult::Unbuilt,
            Some(_) => TestResult::Failed,
            None if child("skipped").is_some()
                || matches!(case.attribute("status"), Some("notrun" | "disabled")) =>
            {
                TestResult::Skipped
            }
            None if child("flakyFailure")
                .or_else(|| child("flakyError"))
                .is_some() =>
            {
                TestResult::Unstable
            }
            None => TestResult::Passed,
        };
        let (class, name) = (
            case.attribute("classname").unwrap_or_default(),
            case.attribute("name").unwrap_or_default(),
        );
        let name = if class.is_empty() || class == name {
            name.to_owned()
        } else {
            format!("{class}::{name}")
        };
        reported.push(Reported {
            name,
            result,
            details: format!(
                "{message}\n{}",
                fault.and_then(|fault| fault.text()).unwrap_or_default()
            ),
        });
    }
    reported
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JestRun {
    test_results: Vec<JestFile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JestFile {
    name: String,
    status: String,
    #[serde(default)]
    message: String,
    assertion_results: Vec<JestTest>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JestTest {
    ancestor_titles: Vec<String>,
    title: String,
    status: String,
    failure_messages: Option<Vec<String>>,
}

fn result_of(status: &str) -> TestResult {
    match status {
        "passed" => TestResult::Passed,
        "failed" => TestResult::Failed,
        _ => TestResult::Skipped,
    }
}

fn jest(text: &str) -> Vec<Reported> {
    let mut reported = Vec::new();
    for file in serde_json::from_str::<JestRun>(text)
        .map(|run| run.test_results)
        .unwrap_or_default()
    {
        if file.status == "failed"
            && file
                .assertion_results
                .iter()
                .all(|test| test.status != "failed")
        {
            let result = if file.assertion_results.is_empty() {
                TestResult::Unbuilt
            } else {
                TestResult::Broke
            };
            reported.push(Reported {
                name: file.name.clone(),
                result,
                details: file.message,
            });
        }
        for test in file.assertion_results {
            let titles = [&file.name]
                .into_iter()
                .chain(&test.ancestor_titles)
                .chain([&test.title])
                .filter(|title| !title.is_empty());
            let name = onus_core::text::join(titles, " > ");
            reported.push(Reported {
                name,
                result: result_of(&test.status),
                details: test.failure_messages.unwrap_or_default().join("\n"),
            });
        }
    }
    reported
}

#[derive(Deserialize)]
struct UnittestLine {
    name: String,
    status: String,
    details: String,
}

fn unittest(text: &str) -> Vec<Reported> {
    let mut reported: Vec<Reported> = Vec::new();
    for UnittestLine {
        name,
        status,
        details,
    } in text
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
    {
        let result = match result_of(&status) {
            _ if name.starts_with("unittest.loader.") && status == "failed" => TestResult::Unbuilt,
            // This is a fixture of a class or a module, such as `setUpClass (tests.A)`.
            TestResult::Failed if name.ends_with(')') => TestResult::Broke,
            other => other,
        };
        // Each subtest that fails is logged under its test.
        if reported.last().is_none_or(|last| last.name != name) {
            reported.push(Reported {
                name,
                result,
                details,
            });
        }
    }
    reported
}
