use crate::support::*;

/// The data must show `used` as entered and `unused` as not, and `ran` and `missed` likewise.
#[track_caller]
fn check(desk: &Desk, data: &str, format: &str, ran: &str, missed: &str) {
    let output = desk.json(
        &format!(
            "coverage --coverage {data} --symbol used --symbol unused --line {ran} --line {missed}"
        ),
        10,
    );
    let reasons: Vec<_> = list(&output["facts"])
        .iter()
        .map(|fact| {
            format!(
                "{} {}",
                text(&fact["status"]),
                text(&fact["detail"]["reason"])
            )
        })
        .collect();
    let entered = "unknown nonzero_count_cannot_prove_call_site_execution";
    assert_eq!(
        reasons,
        [
            entered,
            "established invocation_count_zero",
            "established lines_executed",
            "established lines_not_executed"
        ],
        "{format}"
    );
    assert_eq!(output["coverage"]["evaluated"][0]["format"], format);
    desk.onus(&format!("coverage --coverage {data} --symbol absent"))
        .exits(2);
    desk.onus(&format!(
        "coverage --coverage {data} --symbol unused --file other.x"
    ))
    .exits(2);
}

#[test]
fn compilers_own_data_is_read_with_templates_merged() {
    let desk = Desk::new();
    let template = "namespace n { template <class T> T used(T x) {\n  return x;\n} }\n";
    desk.write("a.cc", format!("{template}static int unused(int x) {{\n  return n::used(1.0);\n}}\nint main(int c, char **) {{\n  return c > 5 ? unused(c) : n::used(0);\n}}\n"));
    for line in [
        "g++ --coverage a.cc -o a",
        "./a",
        "gcov -j a.gcda",
        "clang++ -fprofile-instr-generate -fcoverage-mapping a.cc -o b",
        "./b",
        "llvm-profdata merge default.profraw -o data",
    ] {
        desk.tool(&line.replace("./", &format!("{}/", desk.path("").display())));
    }
    desk.write(
        "llvm.json",
        desk.tool("llvm-cov export b -instr-profile data"),
    );
    desk.write(
        "lcov.info",
        desk.tool("llvm-cov export b -instr-profile data -format lcov"),
    );
    for (data, format) in [
        ("a.gcov.json.gz", "gcov"),
        ("llvm.json", "llvm-cov"),
        ("lcov.info", "lcov"),
    ] {
        check(&desk, data, format, "a.cc:2", "a.cc:5");
    }
}

#[test]
fn nodes_own_data_is_read() {
    let desk = Desk::new();
    desk.write(
        "a b.js",
        "function used() {\n  return '😀😀😀😀😀😀😀😀😀😀😀😀';\n}\nfunction unused() {\n  return 2;\n}\nused();\n",
    );
    desk.tool("env NODE_V8_COVERAGE=v8 node 'a b.js'");
    check(&desk, "v8", "v8", "'a b.js:7'", "'a b.js:5'");
    desk.write("a b.js", "changed();\n");
    desk.onus("coverage --coverage v8 --line 'a b.js:1'")
        .exits(2);
}

#[test]
fn every_other_format_is_read() {
    let desk = Desk::new();
    desk.write(
        "p/a.go",
        "package p\nfunc (t *T) used() {\n\tx()\n}\nfunc unused() {\n\tx()\n}\n",
    );
    let at = |line| json!({"start": {"line": line}});
    let method = |name, line, hits| {
        format!(
            "<method name='{name}' line='{line}'><counter type='METHOD' covered='{hits}'/><lines><line number='{line}' hits='{hits}'/></lines></method>"
        )
    };
    let methods = method("used", 3, 1) + &method("unused", 6, 0);
    for (format, data) in [
        ("lcov", "\u{feff}TN:\r\nSF:C:\\w\\p\\a.go\r\nFNL:0,2,4\r\nFNA:0,3,used\r\nFNL:1,5\r\nFNA:1,0,unused\r\nDA:3,3\r\nDA:6,0\r\nend_of_record\r\n".to_owned()),
        ("go", "mode: set\nx.io/m/p/a.go:2.19,4.2 1 1\nx.io/m/p/a.go:5.15,7.2 1 0\n".to_owned()),
        ("istanbul", json!({"/ci/p/a.go": {"hash": "h", "fnMap": {"0": {"name": "used", "decl": at(2)}, "1": {"name": "unused", "decl": at(5)}}, "f": {"0": 2, "1": 0}, "statementMap": {"0": at(3), "1": at(6)}, "s": {"0": 2, "1": 0}}}).to_string()),
        ("coverage.py", json!({"meta": {}, "files": {"p/a.go": {"executed_lines": [3], "missing_lines": [6], "functions": {"T.used": {"executed_lines": [3]}, "unused": {"executed_lines": [], "missing_lines": [6]}}}}}).to_string()),
        ("cobertura", format!("<coverage><sources><source>/ci/p</source></sources><class name='T' filename='a.go'><methods>{methods}</methods><lines><line number='3' hits='1'/><line number='6' hits='0'/></lines></class></coverage>")),
        ("clover", "<coverage><project><file name='a.go' path='/ci/p/a.go'><line num='2' type='method' signature='used() : void' count='1'/><line num='3' type='cond' truecount='0' falsecount='2'/><line num='5' type='method' name='unused' count='0'/><line num='6' type='stmt' count='0'/></file></project></coverage>".to_owned()),
        ("jacoco", format!("<!DOCTYPE report PUBLIC 'x' 'report.dtd'><report><package name='p'><class name='p/T' sourcefilename='a.go'>{methods}</class><sourcefile name='a.go'><line nr='3' ci='2'/><line nr='6' ci='0'/></sourcefile></package></report>")),
    ] {
        desk.write("data", &data);
        check(&desk, "data --source .", format, "p/a.go:3", "p/a.go:6");
        desk.write("data", &data[..data.len() - 8]);
        desk.onus("coverage --coverage data --symbol unused").exits(2).says("data: ");
    }
}

#[test]
fn an_ambiguous_name_lists_its_candidates_and_a_missing_count_is_no_zero() {
    let desk = Desk::new();
    desk.write(
        "data",
        "SF:a.c\nFN:1,init\nFNDA:0,init\nFN:5,bare\nend_of_record\nSF:b.c\nFN:1,init\nFNDA:2,init\nend_of_record\n",
    );
    assert_eq!(
        desk.json("coverage --coverage data --symbol init", 10)["facts"][0]["detail"]["candidates"],
        json!(["init at a.c:1", "init at b.c:1"])
    );
    desk.onus("coverage --coverage data --symbol init --file a.c")
        .exits(10);
    desk.onus("coverage --coverage data --symbol init --file b.c")
        .exits(0);
    desk.onus("coverage --coverage data --symbol bare")
        .exits(2)
        .says("gives no count");
}

#[test]
fn an_audit_asks_about_the_changed_lines() {
    let desk = Desk::new();
    desk.commit("Start", &[("a.c", "int a;\n")]);
    desk.commit("More", &[("a.c", "int a;\n// why\nrun();\n")]);
    for (data, code, state) in [
        ("SF:/ci/a.c\nDA:3,1", 0, "clean"),
        ("SF:/ci/a.c\nDA:3,0", 10, "flagged"),
        ("SF:/ci/b.c\nDA:3,1", 2, "not-evaluable"),
    ] {
        desk.write("data", format!("{data}\nend_of_record\n"));
        assert_eq!(
            list(&desk.json("audit --base HEAD~ --coverage data", code)["criteria"])
                .last()
                .unwrap()["status"],
            state
        );
    }
}

/// The statements of the facts, in order.
#[track_caller]
fn answers(desk: &Desk, question: &str, code: i32) -> Vec<String> {
    let output = desk.json(&format!("coverage --coverage data {question}"), code);
    list(&output["facts"])
        .iter()
        .map(|fact| text(&fact["statement"]).to_owned())
        .collect()
}

fn set_age(desk: &Desk, name: &str, seconds: u64) {
    let then = std::time::SystemTime::now() - std::time::Duration::from_secs(seconds);
    std::fs::File::options()
        .write(true)
        .open(desk.path(name))
        .unwrap()
        .set_modified(then)
        .unwrap();
}

#[test]
fn what_is_flagged_exits_10_unless_euthynas_code_is_asked_for() {
    let desk = Desk::new();
    desk.write(
        "data",
        "SF:a.c\nFN:1,unused\nFNDA:0,unused\nend_of_record\n",
    );
    for (flags, code) in [
        ("", 10),
        ("--exit-code", 10),
        ("--exit-code=false", 0),
        ("--exit-code=false --symbol absent", 2),
    ] {
        desk.onus(&format!("coverage --coverage data --symbol unused {flags}"))
            .exits(code);
    }
}

#[test]
fn files_of_one_name_never_answer_for_each_other() {
    let desk = Desk::new();
    for name in [
        "lib/m.c",
        "vendor/lib/m.c",
        "api/run.py",
        "jobs/run.py",
        "jobs/only.py",
    ] {
        desk.write(name, "a();\nb();\n");
    }
    desk.write("data", "SF:vendor/lib/m.c\nDA:2,4\nend_of_record\n");
    desk.onus("coverage --coverage data --line lib/m.c:2")
        .exits(2)
        .says("absent from the coverage data");
    assert_eq!(
        answers(&desk, "--line vendor/lib/m.c:2", 0),
        ["1 line ran: vendor/lib/m.c:2"]
    );

    let class = |name| {
        format!("<class filename='{name}'><lines><line number='2' hits='0'/></lines></class>")
    };
    let sources = "<sources><source>/ci/api</source><source>/ci/jobs</source></sources>";
    desk.write(
        "data",
        format!(
            "<coverage>{sources}{}{}</coverage>",
            class("run.py"),
            class("only.py")
        ),
    );
    assert_eq!(
        answers(&desk, "--line jobs/only.py:2", 10),
        ["1 line never ran: jobs/only.py:2"]
    );
    desk.write("api/other.py", "a();\nb();\n");
    desk.write(
        "data",
        format!(
            "<coverage>{sources}{}{}</coverage>",
            class("run.py"),
            class("other.py")
        ),
    );
    desk.onus("coverage --coverage data --line jobs/run.py:2")
        .exits(2)
        .says("may be any of api/run.py, jobs/run.py");
}

#[test]
fn functions_of_one_name_never_answer_for_each_other() {
    let desk = Desk::new();
    desk.write(
        "data",
        "SF:v.js\nFN:2,render\nFN:7,render\nFNDA:5,render\nFNDA:0,render\nend_of_record\n",
    );
    let found = answers(&desk, "--symbol render", 10);
    assert!(
        found[0].starts_with("render (v.js:2) was entered 5 times"),
        "{found:?}"
    );
    assert_eq!(found[1], "render (v.js:7) was never executed");
    desk.write(
        "data",
        "SF:v.js\nFN:2,render\nFN:7,render\nFNDA:5,render\nend_of_record\n",
    );
    desk.onus("coverage --coverage data --symbol render")
        .exits(2)
        .says("gives no count");

    desk.write(
        "m.js",
        "({ f() { return 1; } }).f(); ({ f() { return 2; } });\n",
    );
    desk.tool("env NODE_V8_COVERAGE=v8 node m.js");
    assert_eq!(
        list(&desk.json("coverage --coverage v8 --symbol f", 10)["facts"]).len(),
        2
    );

    desk.write("p.py", "class A:\n    @property\n    def v(self):\n        return 1\n    @v.setter\n    def v(self, x):\n        pass\nA().v = 1\n");
    desk.tool("python3 -m coverage run p.py");
    desk.tool("python3 -m coverage json -q -o data");
    assert_ne!(desk.onus("coverage --coverage data --symbol v").code, 0);
}

#[test]
fn a_statement_answers_for_all_its_lines_unless_it_branches() {
    let desk = Desk::new();
    let source = "def never():\n    return max(\n        1,\n    )\nmin(\n    1, 2,\n)\nx = (1 if True\n     else never())\nif x == 5:  # pragma: no cover\n    never()\nelse:\n    x = 2\n";
    desk.write("m.py", source);
    desk.tool("python3 -m coverage run m.py");
    desk.tool("python3 -m coverage xml -q -o data");
    assert_eq!(
        answers(&desk, "--line m.py:3", 10),
        ["1 line never ran: m.py:3"]
    );
    assert_eq!(
        answers(&desk, "--line m.py:5-7 --line m.py:12-13", 0),
        ["3 lines ran: m.py:5-7", "1 line ran: m.py:13"]
    );
    desk.onus("coverage --coverage data --line m.py:8-9")
        .exits(2)
        .says("does not say whether this part");
    desk.onus("coverage --coverage data --line m.py:11-13")
        .exits(2)
        .says("m.py:11: the data records no code");
}

#[test]
fn a_changed_line_that_was_not_compiled_keeps_the_change_from_clean() {
    let desk = Desk::new();
    desk.commit(
        "Start",
        &[
            (".gitignore", "a\n*.gc*\ndata\n"),
            ("a.c", "int main(void)\n{\n}\n"),
        ],
    );
    for (body, code) in [
        ("  int n;\n  n = 0;\n  return n;\n", 0),
        ("#ifdef _WIN32\n  abort();\n#endif\n  return 0;\n", 2),
    ] {
        desk.commit(
            "Change",
            &[(
                "a.c",
                &format!("#include <stdlib.h>\nint main(void)\n{{\n{body}}}\n"),
            )],
        );
        desk.tool(
            "sh -c 'rm -f *.gcda && cc --coverage a.c -o a && ./a && gcov -j -t a.gcda >data'",
        );
        desk.onus("coverage --coverage data --base HEAD~")
            .exits(code);
    }
}

#[test]
fn v8_without_blocks_says_only_which_functions_never_ran() {
    let desk = Desk::new();
    desk.write(
        "m.js",
        "function f(n) {\n  if (n > 5) {\n    return 1;\n  }\n}\nfunction g() {\n  return 2;\n}\nf(1);\n",
    );
    desk.write(
        "run.js",
        "const s = new (require('inspector').Session)(); s.connect(); s.post('Profiler.enable');
        s.post('Profiler.startPreciseCoverage', {callCount: true, detailed: false}); require('./m.js');
        s.post('Profiler.takePreciseCoverage', (e, r) => require('fs').writeFileSync('data', JSON.stringify(r)));",
    );
    desk.tool("node run.js");
    desk.onus("coverage --coverage data --line m.js:3")
        .exits(2)
        .says("not the blocks inside");
    assert_eq!(
        answers(&desk, "--line m.js:7", 10),
        ["1 line never ran: m.js:7"]
    );
}

#[test]
fn a_line_that_c8_ignores_is_not_said_to_have_run() {
    let desk = Desk::new();
    desk.write(
        "m.js",
        "if (process.argv[9]) {\n  /* c8 ignore next */\n  console.log(1);\n}\nconsole.log(2);\n",
    );
    desk.tool(&format!(
        "{} -r lcovonly -r json node m.js",
        node_peer("c8/bin/c8.js")
    ));
    for data in ["coverage/lcov.info", "coverage/coverage-final.json"] {
        desk.onus(&format!("coverage --coverage {data} --line m.js:3"))
            .exits(2)
            .says("tells the tool to ignore it");
        desk.onus(&format!("coverage --coverage {data} --line m.js:5"))
            .exits(0);
    }
}

#[test]
fn data_that_is_older_than_its_source_or_does_not_fit_it_answers_nothing() {
    let desk = Desk::new();
    desk.commit("Start", &[(".gitignore", "data\n"), ("a.c", "f();\n")]);
    desk.commit("More", &[("a.c", "f();\ng();\n")]);
    desk.write("data", "SF:a.c\nFN:1,f\nFNDA:1,f\nDA:2,1\nend_of_record\n");
    let questions = ["--line a.c:2", "--symbol f", "--base HEAD~"];
    questions
        .iter()
        .for_each(|question| drop(answers(&desk, question, 0)));
    set_age(&desk, "data", 60);
    for question in questions {
        desk.onus(&format!("coverage --coverage data {question}"))
            .exits(2)
            .says("changed after the coverage data");
    }
    desk.write("data", "SF:a.c\nDA:2,1\nDA:9,1\nend_of_record\n");
    desk.onus("coverage --coverage data --line a.c:2")
        .exits(2)
        .says("it has no line 9");
    desk.write("a.c", "f();\nh();\n");
    desk.write("data", "SF:a.c\nDA:2,1\nend_of_record\n");
    desk.onus("coverage --coverage data --base HEAD~ --head HEAD")
        .exits(2)
        .says("was not the head's");
}

#[test]
fn a_count_that_a_line_may_have_borrowed_is_no_answer() {
    let desk = Desk::new();
    desk.write("a.c", "int never(void) { return 1; }\nint main(int n) {\n  return n > 5\n    ? never()\n    : 0;\n}\n");
    desk.tool("clang -w -fprofile-instr-generate -fcoverage-mapping a.c -o a");
    desk.tool("sh -c './a && llvm-profdata merge default.profraw -o p && llvm-cov export a -instr-profile p > a.json'");
    desk.tool("sh -c 'llvm-cov export a -instr-profile p -format lcov > a.info'");
    for data in ["a.json", "a.info"] {
        desk.onus(&format!("coverage --coverage {data} --line a.c:3"))
            .exits(0);
        desk.onus(&format!("coverage --coverage {data} --line a.c:4"))
            .exits(2)
            .says("only on a condition");
    }
    desk.write("a.py", "def one(x): return x\n");
    desk.write(
        "py.info",
        "SF:a.py\nDA:1,1\nFN:1,1,one\nFNDA:1,one\nend_of_record\n",
    );
    desk.onus("coverage --coverage py.info --symbol one")
        .exits(2)
        .says("one line");
}
