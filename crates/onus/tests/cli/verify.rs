use crate::gate::{faults, sound};
use crate::support::*;

const RUN: &str = "--verify --allow-exec";

fn finding(place: &str, rest: &str) -> String {
    format!(
        "BUG #1 TRUE POSITIVE - it is wrong\nAll gates passed. Evidence: {place}\nExploitability: EASY\nImpact: a leak\n{rest}\n"
    )
}

#[test]
fn a_command_must_be_allowed_and_must_show_something() {
    let desk = Desk::with_slots();
    for (command, flags, expected) in [
        ("git show HEAD -- src/slots.c", "--verify", "proves-nothing"),
        ("git --version", "--verify", "proves-nothing"),
        ("git log -1", "--verify", "proves-nothing"),
        ("git -c core.pager=id log", "--verify", "needs-consent"),
        ("python3 -c pass", RUN, "proves-nothing"),
        (
            "python3 -c 'open(\"README.md\").read()'",
            RUN,
            "not-reached",
        ),
        (
            "python3 -c 'open(\"src/slots.c\").read()'",
            RUN,
            "not-reached",
        ),
        (
            "python3 poc/leak.py\nBuild: python3 -c 'open(\"src/slots.c\", \"a\").write(\"int edit;\")'",
            RUN,
            "proves-nothing",
        ),
        (
            "python3 poc/leak.py\nExpect: exit 0\nExpect: output \"root\"",
            RUN,
            "failed",
        ),
        (
            "python3 poc/leak.py\nFixed in: initial",
            RUN,
            "fixed-not-evaluable",
        ),
        ("cat src/slots.c", RUN, "refused"),
        ("./absent", RUN, "failed"),
        (
            "python3 -c 'import time; time.sleep(60)'",
            "--verify --allow-exec --timeout 0.3",
            "failed",
        ),
        ("git show 'HEAD", "--verify", "unparseable"),
    ] {
        assert_eq!(
            faults(
                &desk,
                &sound().replace("python3 poc/leak.py", command),
                flags
            ),
            expected,
            "{command}"
        );
    }
}

#[test]
fn a_c_finding_is_observed_absent_when_fixed_and_reached() {
    let desk = Desk::with_slots();
    let stated = |fixed| {
        format!(
            "{}Expect: exit 0; output \"leaked: 4711\"\nFixed in: {fixed}\n",
            sound()
        )
    };
    desk.write("report.md", stated("base"));
    assert_eq!(
        desk.json(&format!("gate report.md {RUN}"), 0)["findings"][0]["levels"],
        json!(["cited", "ran", "observed", "absent-when-fixed", "reached"])
    );
    assert_eq!(faults(&desk, &stated("regress"), RUN), "shows-when-fixed");
    assert_eq!(
        faults(&desk, &stated("base").replace("4711", "1234"), RUN),
        "failed"
    );
    assert_eq!(
        faults(&desk, &sound().replace(":L16", ":L25"), RUN),
        "not-reached"
    );
    assert_eq!(
        faults(&desk, &format!("{}Expect: it breaks", sound()), ""),
        "unreadable-expectation"
    );
}

#[test]
fn python_and_node_are_measured_by_line() {
    let desk = Desk::new();
    desk.commit("Start", &[
        ("lib.py", "import os\ndef used(x):\n    if x:\n        return 1\n    return 2\ndef unused():\n    return 3\n"),
        ("lib.js", "'use strict';\nexports.used = function (x) {\n  if (x)\n    return 1;\n  return 2;\n};\nfunction unused() {}\n"),
        ("lib.go", "package lib\n"),
    ]);
    for (file, command) in [
        ("lib.py", "python3 -c 'import lib; assert lib.used(1) == 1'"),
        (
            "lib.js",
            "node -e 'console.log(require(\"./lib\").used(1))'",
        ),
    ] {
        for (line, expected) in [(4, ""), (5, "not-reached"), (7, "not-reached")] {
            assert_eq!(
                faults(
                    &desk,
                    &finding(&format!("{file}:{line}"), &format!("Reproduce: {command}")),
                    RUN
                ),
                expected,
                "{file}:{line}"
            );
        }
    }
    assert_eq!(
        faults(
            &desk,
            &finding("lib.py:6", "Reproduce: python3 -c 'import lib'"),
            RUN
        ),
        "not-reached"
    );
    desk.write(
        "report.md",
        finding(
            "lib.go:1",
            "Reproduce: python3 -c 'open(\"lib.go\").read()'",
        ),
    );
    desk.onus(&format!("gate report.md {RUN}"))
        .exits(2)
        .says("not measurable");
}

#[test]
fn a_crash_counts_only_on_the_projects_own_memory() {
    let desk = Desk::new();
    let library = "#include <stdlib.h>\nint sum(char *p, int n) {\n  int s = 0;\n  while (n--) s += p[n];\n  return s;\n}\nint own(int n) {\n  return sum(calloc(4, 1), n);\n}\n";
    desk.commit("Start", &[("lib.c", library)]);
    let report = |compiler: &str, body: &str| {
        let code = format!(
            "#include <stdlib.h>\nint sum(char *, int), own(int);\nint main(void) {{ {body}; }}"
        );
        finding(
            "lib.c:4",
            &format!(
                "Build: {compiler} -g -fsanitize=address poc.c lib.c -o poc\nReproduce: ./poc\nExpect: exit nonzero; stderr \"heap-buffer-overflow\"\n\nFile: poc.c\n```c\n{code}\n```"
            ),
        )
    };
    for compiler in ["gcc", "clang"] {
        assert_eq!(faults(&desk, &report(compiler, "return own(8)"), RUN), "");
        assert_eq!(
            faults(&desk, &report(compiler, "return sum(malloc(4), 8)"), RUN),
            "own-buffer"
        );
    }
    assert_eq!(
        faults(
            &desk,
            &report("cc", "return sum(malloc(4), 8)"),
            &format!("{RUN} --accept-own-buffer 1")
        ),
        ""
    );
    assert_eq!(
        faults(&desk, &report("cc", "return ((char *)malloc(4))[7]"), RUN),
        "not-reached not-in-project"
    );
    assert_eq!(
        faults(
            &desk,
            &report("cc", "return 0").replace("File: poc.c", "File: lib.c"),
            RUN
        ),
        "failed"
    );
}

#[test]
fn the_maintainers_recipe_builds_first_and_nothing_leaves_the_copy() {
    let desk = Desk::with_slots();
    desk.write(
        "Makefile",
        format!(
            "slots: src/slots.c\n\tcc src/slots.c -o slots\n\t-touch {}\n",
            desk.path("escaped").display()
        ),
    );
    let report = finding(
        "src/slots.c:16",
        "Reproduce: ./slots get 8\nExpect: output \"4\"",
    );
    assert_eq!(faults(&desk, &report, RUN), "failed");
    desk.onus(&format!("gate report.md {RUN} --build make"))
        .exits(0)
        .says("cited line reached")
        .says("your build: make");
    assert!(!desk.path("escaped").exists() && !desk.path("slots").exists());
}
