//! Tells the files of a change that are tests from those that are code.

use onus_core::{Result, regex};
use onus_files::Globs;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The changed files, by their paths from the root.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Split {
    pub tests: Vec<String>,
    pub code: Vec<String>,
    /// Rust files whose test modules changed. One whose code changed too is also among the code.
    pub test_modules: Vec<String>,
    /// Submodules that the change moves. Every run had them as they are checked out.
    pub not_compared: Vec<String>,
}

impl Split {
    pub fn changes_tests(&self) -> bool {
        !self.tests.is_empty() || !self.test_modules.is_empty()
    }

    pub fn changes_code(&self) -> bool {
        !self.code.is_empty()
    }
}

fn is_test_by_convention(path: &str) -> bool {
    let in_folder = regex!(
        r"^(t|spec|testing|regress)/|(^|/)([Tt]ests?|unit_?tests?|specs|test[_-]?(data|suite|files|cases)|__(tests|snapshots|mocks|fixtures)__)/"
    );
    let named = regex!(
        r"(^|/)(tests?([._-][^/]*|\d[^/]*)|conftest\.py|tests?_?(util|helper|support|lib|common)s?\.\w+)$|[._-](tests?|unittest)(-d)?\.\w+$|[._-]spec\.([cm]?[jt]sx?|rb)$|Tests?\.(java|kt|cs|php)$|\.(snap|t|bats)$"
    );
    in_folder.is_match(path) || named.is_match(path)
}

/// The patterns of `--tests`. With none, the conventions of the test runners count.
pub struct TestFiles(Globs);

impl TestFiles {
    pub fn new(globs: &[String]) -> Result<Self> {
        Globs::new(globs)
            .map(Self)
            .map_err(|error| error.at("--tests"))
    }

    pub fn is_by_convention(&self) -> bool {
        self.0.is_empty()
    }

    pub fn holds(&self, path: &str) -> bool {
        if self.is_by_convention() {
            is_test_by_convention(path)
        } else {
            self.0.match_path(path)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_are_known_by_convention_or_by_pattern() {
        let usual = TestFiles::new(&[]).unwrap();
        for path in [
            "tests/a.py",
            "pkg/a_test.go",
            "test.js",
            "tests.c",
            "src/a.spec.ts",
            "src/test/java/A.java",
            "conftest.py",
            "testutil.py",
            "x/testdata/a.json",
        ] {
            assert!(usual.holds(path), "{path}");
        }
        for path in [
            "latest/a.c",
            "contest.c",
            "numpy/testing/utils.py",
            "src/format_spec.c",
            "testament.py",
            "Makefile",
        ] {
            assert!(!usual.holds(path), "{path}");
        }
        let named = TestFiles::new(&[
            "check_*.c".to_owned(),
            "qa/".to_owned(),
            "src/*.t.js".to_owned(),
        ])
        .unwrap();
        let held = [
            "x/check_a.c",
            "qa/b/c",
            "src/a.t.js",
            "src/b/a.t.js",
            "tests/a.py",
        ]
        .map(|path| named.holds(path));
        assert_eq!(held, [true, true, true, false, false]);
        assert!(TestFiles::new(&["[".to_owned()]).is_err());
    }
}
