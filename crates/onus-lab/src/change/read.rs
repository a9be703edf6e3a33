//! Reads each test's result from what a run printed and wrote.

mod printed;
mod reports;
mod tap;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use onus_core::regex;
use onus_runner::{End, Finished};

use super::seen::{Stage, TestResult, WHOLE_COMMAND};
use super::split::TestFiles;

/// A result as a runner gave it.
#[derive(Debug)]
struct Reported {
    name: String,
    result: TestResult,
    /// What it said about a failure.
    details: String,
}

impl Reported {
    fn new(name: impl Into<String>, result: TestResult) -> Self {
        Self {
            name: name.into(),
            result,
            details: String::new(),
        }
    }
}

/// Whether the text says that something could not be compiled, linked, imported or found.
fn shows_build_failure(text: &str) -> bool {
    regex!(
        r"(?mx)ModuleNotFoundError|ImportError|No\ module\ named|Cannot\ find\ (module|package)|ERR_MODULE_NOT_FOUND|does\ not\ provide\ an\ export
        |Failed\ to\ (load|resolve)\ (url|import)|^\s*(E\s+)?(SyntaxError|IndentationError):|undefined\ reference\ to|:\d+(:\d+)?:\ (fatal\ )?error:
        |^error(\[E\d+\]|:\ could\ not\ compile)|\[(build|setup)\ failed\]|No\ rule\ to\ make\ target|COMPILATION\ ERROR|error\ TS\d+
        |:\ (command\ )?not\ found$|can't\ open\ file|cannot\ open\ \S+\ No\ such\ file|^CMake\ Error"
    )
    .is_match(text)
}

fn shows_crash(text: &str) -> bool {
    regex!(r"(?m)Segmentation fault|Aborted|core dumped|Sanitizer|\bSIG(SEGV|ABRT|BUS|FPE|ILL)\b|overflowed its stack|^(panic|fatal error):").is_match(text)
}

/// Whether a test failed on asking for a name that the code does not have. Where the code itself asks for one, that is a defect.
fn lacks_a_name(details: &str, test_files: &TestFiles) -> bool {
    let lacks = regex!(
        r"(?m)^(E\s+|\s*error: ['\x22]?|\s*)(\w+: )?(ImportError|ModuleNotFoundError|AttributeError: module |Cannot find module|.* is not a (function|constructor)\b)"
    );
    // Python lists the innermost frame last, and JavaScript first.
    let python = regex!(r#"(?m)^\s*File "([^"]+)", line|^(\S+\.py):\d+: \w"#)
        .captures_iter(details)
        .last();
    let frame = python.or_else(|| {
        regex!(r"(?m)^\s*(?:at )?(?:.*\()?(?:file://)?([^\s()]+\.[cm]?[jt]sx?):\d+")
            .captures(details)
    });
    let innermost = frame.and_then(|frame| {
        frame
            .iter()
            .skip(1)
            .flatten()
            .next()
            .map(|path| path.as_str().to_owned())
    });
    lacks.is_match(details)
        && innermost.is_none_or(|path| {
            test_files.holds(&path) || path.contains("unittest/") || path.starts_with('<')
        })
}

pub fn not_started(why: String) -> Stage {
    Stage {
        tests: BTreeMap::from([(WHOLE_COMMAND.to_owned(), TestResult::Unbuilt)]),
        complaint: Some(why),
        ends: Vec::new(),
    }
}

/// Whether a run got to no test, because something is missing.
pub fn could_not_start(stage: &Stage, end: End) -> bool {
    !stage.names_tests()
        && (end == End::Exit(127)
            || stage
                .tests
                .values()
                .any(|result| *result == TestResult::Unbuilt))
}

/// How many results each reader finds in a text. The fuzzer starts here, since it has no run.
pub fn count_results(text: &str) -> usize {
    let in_reports = ["report.xml", "report.tap", "report.json"]
        .map(|name| reports::read(text, Path::new(name)).len());
    printed::read(text, false).len()
        + in_reports.iter().sum::<usize>()
        + usize::from(super::rust_tests::RustFile::read(text).is_some())
}

/// `reports` are the text and the path of each file that the run wrote.
pub fn stage(
    finished: &Finished,
    reports: &[(String, PathBuf)],
    root: &Path,
    test_files: &TestFiles,
) -> Stage {
    let from_root = |text: &str| text.replace(&format!("{}/", root.display()), "");
    let output = from_root(
        &regex!(r"\x1b\[[0-9;]*[A-Za-z]|\r")
            .replace_all(&String::from_utf8_lossy(&finished.stdout), ""),
    );
    let mut reported: Vec<_> = reports
        .iter()
        .flat_map(|(text, path)| reports::read(&from_root(text), path))
        .collect();
    let has_report = !reported.is_empty();
    reported.extend(printed::read(&output, has_report));

    let (mut tests, mut occurrences) = (BTreeMap::new(), BTreeMap::<String, usize>::new());
    for Reported {
        name,
        result,
        details,
    } in reported
    {
        let result = match result {
            TestResult::Failed if lacks_a_name(&details, test_files) => TestResult::Unbuilt,
            TestResult::Broke
                if shows_build_failure(&details) || lacks_a_name(&details, test_files) =>
            {
                TestResult::Unbuilt
            }
            other => other,
        };
        // An address in a name is another in each run.
        let name = regex!(r"0x[0-9a-f]{9,}")
            .replace_all(name.trim(), "0x…")
            .into_owned();
        let number = occurrences.entry(name.clone()).or_default();
        *number += 1;
        tests.insert(
            if *number == 1 {
                name
            } else {
                format!("{name} ({number})")
            },
            result,
        );
    }
    let is_explained = tests
        .values()
        .any(|result| !matches!(result, TestResult::Passed | TestResult::Skipped));
    let whole = match finished.end {
        // Some hand-written runners count their failures, and end with 0 all the same.
        End::Exit(0) if tests.is_empty() && regex!(r"(?im)^\W*(tests? failed|failed|failures):? +[1-9]|^\W*[1-9]\d* (tests? )?failed").is_match(&output) => Some(TestResult::Failed),
        End::Exit(0) => Some(TestResult::Passed),
        End::Exit(_) if is_explained && !shows_crash(&output) => None,
        End::Exit(_)
            if !shows_crash(&output)
                && (shows_build_failure(&output) || lacks_a_name(&output, test_files)) =>
        {
            Some(TestResult::Unbuilt)
        }
        End::Exit(_) if !shows_crash(&output) => Some(TestResult::Failed),
        _ => Some(TestResult::Broke),
    };
    tests.extend(whole.map(|result| (WHOLE_COMMAND.to_owned(), result)));
    let complaint = (finished.end != End::Exit(0)).then(|| {
        from_root(&format!(
            "it ended with {}{}",
            finished.end,
            finished.complaint()
        ))
    });
    Stage {
        ends: vec![finished.end],
        tests,
        complaint,
    }
}
