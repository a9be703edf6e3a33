//! `lab change`, with each real test runner.

use serde_json::Value;

use crate::support::*;

fn statuses(answer: &Value) -> String {
    let words: Vec<_> = list(&answer["verdicts"])
        .iter()
        .map(|verdict| text(&verdict["status"]))
        .collect();
    words.join(" ")
}

#[track_caller]
fn change(desk: &Desk, rest: &str, code: i32) -> Value {
    desk.json(&format!("lab change --base HEAD --repeat 1 {rest}"), code)
}

/// A project whose `twice` is wrong. Its code has a place for `BODY`, and its tests one for `MORE`.
struct Project {
    others: &'static [(&'static str, &'static str)],
    code: (&'static str, &'static str),
    tests: (&'static str, &'static str),
    new_test: &'static str,
    command: &'static str,
}

impl Project {
    fn write(&self, desk: &Desk, body: &str, more: &str) {
        let code = self.code.1.replace("BODY", body);
        let tests = self.tests.1.replace("MORE", more);
        desk.write(self.code.0, &code);
        desk.write(
            self.tests.0,
            if self.code.0 == self.tests.0 {
                code + &tests
            } else {
                tests
            },
        );
    }

    fn committed(&self) -> Desk {
        let desk = Desk::new();
        self.write(&desk, "n", "");
        desk.commit("Start", self.others);
        desk
    }

    /// The old test wants 0 for 0, and the new one 2 for 1. The second fix breaks the old test.
    #[track_caller]
    fn is_judged_test_by_test(&self, desk: &Desk) {
        self.write(desk, "n + n", self.new_test);
        let answer = change(desk, &format!("-- {}", self.command), 0);
        assert_mentions(&answer["verdicts"][0], "doubles");
        assert_mentions(&answer["verdicts"][2], "1 test of the base");
        self.write(desk, "n + 1", self.new_test);
        let answer = change(desk, &format!("-- {}", self.command), 10);
        assert_eq!(statuses(&answer), "held held did-not-hold", "{answer}");
        assert_mentions(&answer["verdicts"][2], "zero");
    }
}

const PYTHON: Project = Project {
    others: &[
        (".gitignore", ".venv\n.onus\nstdin\n"),
        ("tests/__init__.py", ""),
    ],
    code: ("m.py", "def twice(n):\n    return BODY\n"),
    tests: (
        "tests/test_m.py",
        "import unittest, m\nclass T(unittest.TestCase):\n    def test_zero(self):\n        assert m.twice(0) == 0\nMORE",
    ),
    new_test: "    def test_doubles(self):\n        assert m.twice(1) == 2\n",
    command: "python3 -m unittest",
};

const NODE: Project = Project {
    others: &[(".gitignore", "node_modules\n")],
    code: ("m.js", "exports.twice = n => BODY;\n"),
    tests: (
        "m.test.js",
        "const {describe, it} = require('node:test'), {equal} = require('assert'), m = require('./m');\ndescribe('twice', () => {\nit('zero', () => equal(m.twice(0), 0));\nMORE});",
    ),
    new_test: "it('doubles', () => equal(m.twice(1), 2));\n",
    command: "node --test",
};

#[test]
fn unittest_and_pytest_are_read() {
    for command in ["sh -c 'python3 -m unittest'", "python3 -m pytest -q"] {
        let project = Project { command, ..PYTHON };
        project.is_judged_test_by_test(&project.committed());
    }
}

#[test]
fn nodes_own_runner_is_read_as_tap_and_as_a_list() {
    for command in [
        "node --test --test-reporter=tap",
        "node --test --test-reporter=spec",
    ] {
        let project = Project { command, ..NODE };
        project.is_judged_test_by_test(&project.committed());
    }
}

#[test]
fn jest_is_read_with_the_checkouts_own_packages() {
    let tests = (
        "m.test.js",
        "const {equal} = require('assert'), m = require('./m');\nit('zero', () => equal(m.twice(0), 0));\nMORE",
    );
    let others = &[("package.json", "{}"), (".gitignore", "node_modules\n")];
    let project = Project {
        tests,
        others,
        command: "node node_modules/jest/bin/jest.js",
        ..NODE
    };
    let desk = project.committed();
    std::os::unix::fs::symlink(
        repository().join("target/node/node_modules"),
        desk.path("node_modules"),
    )
    .unwrap();
    project.is_judged_test_by_test(&desk);
}

#[test]
fn go_is_read() {
    let project = Project {
        others: &[("go.mod", "module example.invalid/m\ngo 1.16\n")],
        code: ("m.go", "package m\nfunc Twice(n int) int { return BODY }\n"),
        tests: (
            "m_test.go",
            "package m\nimport \"testing\"\nfunc Test_zero(t *testing.T) { if Twice(0) != 0 { t.Fail() } }\nMORE",
        ),
        new_test: "func TestTable(t *testing.T) { t.Run(\"doubles\", func(t *testing.T) { if Twice(1) != 2 { t.Fail() } }) }\n",
        command: "go test -vet=off -json ./...",
    };
    project.is_judged_test_by_test(&project.committed());
}

#[test]
fn cargo_is_read_with_tests_inside_the_code() {
    let project = Project {
        others: &[("Cargo.toml", "[package]\nname = 'm'\nedition = '2021'\n")],
        code: ("src/lib.rs", "pub fn twice(n: u8) -> u8 { BODY }\n"),
        tests: (
            "src/lib.rs",
            "#[cfg(test)]\nmod tests {\n#[test] fn zero() { assert_eq!(super::twice(0), 0) }\nMORE}\n",
        ),
        new_test: "#[test] fn doubles() { assert_eq!(super::twice(1), 2) }\n",
        command: "cargo test -q --lib",
    };
    let desk = project.committed();
    project.is_judged_test_by_test(&desk);
}

const C: Project = Project {
    others: &[("Makefile", "check:\n\tcc $(FLAGS) m.c test.c -o t && ./t\n")],
    code: ("m.c", "int twice(int n) { return BODY; }\n"),
    tests: (
        "test.c",
        "#include <stdio.h>\nint twice(int), bad, n;\nvoid is(int ok, char *name) { bad |= !ok;\n#ifdef TAP\nprintf(\"%sok %d - %s\\n\", ok ? \"\" : \"not \", ++n, name);\n#endif\n}\nint main(void) { is(twice(0) == 0, \"zero\");\nMOREreturn bad; }\n",
    ),
    new_test: "is(twice(1) == 2, \"doubles\");\n",
    command: "FLAGS=-DTAP make check",
};

#[test]
fn tap_is_read_and_an_exit_code_alone_says_that_it_shows_less() {
    let desk = C.committed();
    C.is_judged_test_by_test(&desk);
    assert_eq!(
        statuses(&change(&desk, "-- make check", 10)),
        "did-not-hold did-not-hold did-not-hold"
    );
    C.write(&desk, "n + n", C.new_test);
    assert_mentions(
        &change(&desk, "-- make check", 0)["limitations"],
        "Only the command's exit code",
    );

    desk.write(
        "m.c",
        "int twice(int n) { return n; }\nint thrice(int n) { return 3 * n; }\n",
    );
    desk.write(
        "test.c",
        C.tests
            .1
            .replace("MORE", "int thrice(int); is(thrice(1) == 3, \"new\");"),
    );
    assert_mentions(
        &change(&desk, "-- make check", 2)["verdicts"][0],
        "only fail to build",
    );
}

#[test]
fn a_change_that_shows_no_defect_or_hides_a_break_does_not_hold() {
    let desk = PYTHON.committed();
    let run = |flags: &str, code| change(&desk, &format!("{flags} -- {}", PYTHON.command), code);
    assert_eq!(run("", 2)["error"]["code"], "no-change");

    PYTHON.write(
        &desk,
        "n + n",
        "    def test_type(self):\n        assert m.twice(1) > 0\n",
    );
    assert_mentions(
        &run("", 10)["verdicts"][0],
        "passed on the base's code already",
    );
    PYTHON.write(&desk, "+n", PYTHON.new_test);
    assert_eq!(statuses(&run("", 10)), "did-not-hold did-not-hold held");
    PYTHON.write(
        &desk,
        "n\nthrice = lambda n: 3 * n",
        "    def test_new(self):\n        assert m.thrice(1) == 3\n",
    );
    assert_eq!(statuses(&run("", 2)), "not-evaluable held held");

    desk.write("m.py", "def twice(n):\n    return n + 1\n");
    let without_old = format!(
        "import unittest, m\nclass T(unittest.TestCase):\n{}",
        PYTHON.new_test
    );
    desk.write("tests/test_m.py", without_old);
    assert_eq!(statuses(&run("", 10)), "held held did-not-hold");
    assert_mentions(
        &run("--expect-changed test_zero", 2)["verdicts"][2],
        "as --expect-changed says",
    );

    assert_eq!(run("--tests 'nothing/*'", 1)["error"]["code"], "usage");
    assert_eq!(
        run("--tests '*.py'", 10)["split"]["code"],
        serde_json::json!([])
    );
    desk.onus("lab change --base HEAD -- python3 -m no_such_runner")
        .exits(2)
        .says("No module named no_such_runner");
    desk.onus("lab change --base HEAD --repeat 0 -- true")
        .refused("usage");
}

#[test]
fn a_flaky_test_is_unstable_and_an_edited_one_must_pass() {
    let desk = PYTHON.committed();
    // The runs share a home folder, so this fails on every second one.
    let flaky = "    def test_flaky(self):\n        import os\n        mark = os.path.expanduser(f'~/mark{m.twice(1)}')\n        assert m.twice(1) == 2 or os.path.exists(mark) or not open(mark, 'w')\n";
    PYTHON.write(&desk, "n + n", flaky);
    assert_eq!(
        statuses(&change(&desk, "-- python3 -m unittest", 2)),
        "unstable held held"
    );

    let failing =
        |number| format!("    def test_known(self):\n        assert m.twice(5) == {number}\n");
    PYTHON.write(&desk, "n", &failing(11));
    desk.commit("Add a test that fails", &[]);
    PYTHON.write(&desk, "n + n", &(failing(11) + PYTHON.new_test));
    assert_mentions(
        &change(&desk, "-- python3 -m unittest", 0)["limitations"],
        "test_known",
    );
    PYTHON.write(&desk, "n + n", &(failing(12) + PYTHON.new_test));
    assert_eq!(
        statuses(&change(&desk, "-- python3 -m unittest", 10)),
        "held did-not-hold held"
    );
}

#[test]
fn an_editable_install_and_a_workspace_point_at_the_copy() {
    let project = Project {
        code: ("src/m.py", PYTHON.code.1),
        command: ".venv/bin/python -m unittest",
        ..PYTHON
    };
    let desk = project.committed();
    desk.tool("python3 -m venv --without-pip .venv");
    let packages = desk.tool(".venv/bin/python -c 'import site; print(site.getsitepackages()[0])'");
    std::fs::write(
        format!("{packages}/m.pth"),
        desk.path("src").to_str().unwrap(),
    )
    .unwrap();
    project.is_judged_test_by_test(&desk);

    let tests = (
        "m.test.js",
        "const it = require('node:test'), {equal} = require('assert'), m = require('@own/m');\nit('zero', () => equal(m.twice(0), 0));\nMORE",
    );
    let project = Project {
        code: ("packages/m/index.js", NODE.code.1),
        tests,
        ..NODE
    };
    let desk = project.committed();
    desk.write("node_modules/@own/.keep", "");
    std::os::unix::fs::symlink("../../packages/m", desk.path("node_modules/@own/m")).unwrap();
    project.is_judged_test_by_test(&desk);
}

#[test]
fn a_change_is_recorded_replayed_and_checked_when_an_agent_stops() {
    let desk = PYTHON.committed();
    let stop = || {
        desk.piped(
            "hook --change 'python3 -m unittest'",
            r#"{"hook_event_name": "Stop"}"#,
        )
    };
    stop().exits(0);
    PYTHON.write(&desk, "+n", PYTHON.new_test);
    stop().exits(2).says("test_doubles");
    let run = "--ledger .onus lab change --base HEAD --repeat 1 -- python3 -m unittest";
    desk.onus(run).exits(10);
    desk.onus("report").exits(10);
    PYTHON.write(&desk, "n + n", PYTHON.new_test);
    desk.write(".env", "KEY=uncommitted-secret");
    desk.onus(run).exits(0).says("2 uncommitted files");
    desk.onus("report").exits(0);

    let second = Desk::new();
    second.tool(&format!("git clone -q {} .", desk.path("").display()));
    desk.onus(&format!(
        "export --blobs {}",
        second.path("blobs").display()
    ))
    .exits(0);
    second.write("bundle.json", desk.onus("export").exits(0).stdout);
    second.onus("import bundle.json --blobs blobs").exits(0);
    second.onus("report").exits(2);
    second.onus("replay").exits(2).says("--allow-exec");
    second.onus("replay --allow-exec").exits(0);
    second.onus("report").exits(0);
}

#[test]
fn a_model_may_be_a_function_by_name_and_may_answer_oddly() {
    let desk = Desk::new();
    desk.write("old.js", "exports.mean = xs => { console.log('noise'); return xs.reduce((a, b) => a + b, 0) / xs.length; };");
    desk.write("new.py", "def mean(xs):\n    if not xs:\n        raise ValueError\n    return sum(xs) / len(xs) if min(xs) >= 0 else 0\n");
    desk.write("f.json", r#"[{"input": [[1, 3]]}, {"input": [[]], "previous": {"odd": "NaN"}, "corrected": {"error": "ValueError"}}]"#);
    let case = |function| {
        format!(
            "defect = 'NaN'\nfixtures = 'f.json'\nprevious.javascript = 'old.js:{function}'\ncorrected.python = 'new.py:mean'\n"
        )
    };
    desk.write("case.toml", case("mean"));
    desk.onus("lab run case.toml").exits(0);
    let found = desk.json("lab search case.toml --tries 300", 0);
    assert!(!list(&found["others"]).is_empty(), "{found}");
    desk.write("case.toml", case("median"));
    desk.onus("lab run case.toml")
        .exits(2)
        .says("exports no function median");
}

#[test]
fn an_edited_doctest_or_a_new_data_file_makes_no_fix() {
    let desk = Desk::new();
    let code = |shown: u32, body: &str| {
        format!(
            "def twice(n):\n    \"\"\"\n    >>> twice(2)\n    {shown}\n    \"\"\"\n    return {body}\n"
        )
    };
    let tests = "from calc import twice\n\ndef test_zero():\n    assert twice(0) == 0\n";
    desk.commit(
        "Start",
        &[("calc.py", &code(4, "n * n")), ("test_calc.py", tests)],
    );
    let pytest = "-- python3 -m pytest --doctest-modules";
    desk.write(
        "test_calc.py",
        format!("{tests}\ndef test_three():\n    assert twice(3) == 6\n"),
    );
    desk.write("calc.py", code(4, "n + n"));
    change(&desk, pytest, 0);
    desk.write("calc.py", code(3, "n * (n + 1) // 2"));
    assert_eq!(
        statuses(&change(&desk, pytest, 2)),
        "held held not-evaluable"
    );
    change(&desk, &format!("--expect-changed calc.twice {pytest}"), 0);

    desk.write("calc.py", code(4, "n * n"));
    desk.write("sample.txt", "4");
    desk.write(
        "test_calc.py",
        format!(
            "{tests}\ndef test_sample():\n    assert twice(2) == int(open('sample.txt').read())\n"
        ),
    );
    assert_eq!(
        statuses(&change(&desk, pytest, 2)),
        "not-evaluable held held"
    );
}

#[test]
fn a_package_that_is_not_installed_is_no_fault_of_the_change() {
    let desk = Desk::new();
    let code = |n: u32| format!("package p\nimport _ \"example.invalid/absent\"\nconst N = {n}\n");
    let module = "module example.invalid/p\ngo 1.16\nrequire example.invalid/absent v1.0.0\n";
    desk.commit(
        "Start",
        &[
            ("go.mod", module),
            ("p.go", &code(1)),
            ("p_test.go", "package p\n"),
        ],
    );
    desk.write("p.go", code(2));
    desk.write(
        "p_test.go",
        "package p\nimport \"testing\"\nfunc TestN(t *testing.T) {}\n",
    );
    assert_mentions(&change(&desk, "-- go test ./...", 2), "packages installed");
}
