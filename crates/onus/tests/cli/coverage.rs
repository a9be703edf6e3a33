use crate::support::*;

/// The data must show `used` as entered and `unused` as not, and `ran` and `missed` likewise.
#[track_caller]
fn check(desk: &Desk, data: &str, format: &str, ran: &str, missed: &str) {
    let output =
        desk.json(&format!("coverage --coverage {data} --symbol used --symbol unused --line {ran} --line {missed}"), 0);
    let reasons: Vec<_> = list(&output["facts"])
        .iter()
        .map(|fact| format!("{} {}", text(&fact["status"]), text(&fact["detail"]["reason"])))
        .collect();
    let entered = "unknown nonzero_count_cannot_prove_call_site_execution";
    assert_eq!(
        reasons,
        [entered, "established invocation_count_zero", "established lines_executed", "established lines_not_executed"],
        "{format}"
    );
    assert_eq!(output["coverage"]["evaluated"][0]["format"], format);
    desk.onus(&format!("coverage --coverage {data} --symbol absent")).exits(2);
    desk.onus(&format!("coverage --coverage {data} --symbol unused --file other.x")).exits(2);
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
    desk.write("llvm.json", desk.tool("llvm-cov export b -instr-profile data"));
    desk.write("lcov.info", desk.tool("llvm-cov export b -instr-profile data -format lcov"));
    for (data, format) in [("a.gcov.json.gz", "gcov"), ("llvm.json", "llvm-cov"), ("lcov.info", "lcov")] {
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
    desk.onus("coverage --coverage v8 --line 'a b.js:1'").exits(2);
}

#[test]
fn every_other_format_is_read() {
    let desk = Desk::new();
    desk.write("p/a.go", "package p\nfunc (t *T) used() {\n\tx()\n}\nfunc unused() {\n\tx()\n}\n");
    let at = |line| json!({"start": {"line": line}});
    let method = |name, line, hits| {
        format!(
            "<method name='{name}' line='{line}'><counter type='METHOD' covered='{hits}'/><lines><line number='{line}' hits='{hits}'/></lines></method>"
        )
    };
    let methods = method("used", 3, 1) + &method("unused", 6, 0);
    for (format, data) in [
        ("lcov", "\u{feff}TN:\r\nSF:C:\\w\\p\\a.go\r\nFNL:0,2,4\r\nFNA:0,3,used\r\nFNL:1,5\r\nFNA:1,0,unused\r\nDA:3,3\r\nDA:6,0\r\nend_of_record\r\n".to_owned()),
        ("go", "mode: set\nx.io/m/p/a.go:2.20,4.2 1 1\nx.io/m/p/a.go:5.15,7.2 1 0\n".to_owned()),
        ("istanbul", json!({"/ci/p/a.go": {"hash": "h", "fnMap": {"0": {"name": "used", "decl": at(2)}, "1": {"name": "unused", "decl": at(5)}}, "f": {"0": 2, "1": 0}, "statementMap": {"0": at(3), "1": at(6)}, "s": {"0": 2, "1": 0}}}).to_string()),
        ("coverage.py", json!({"meta": {}, "files": {"p/a.go": {"executed_lines": [3], "missing_lines": [6], "functions": {"T.used": {"executed_lines": [3]}, "unused": {"executed_lines": [], "missing_lines": [6]}}}}}).to_string()),
        ("cobertura", format!("<coverage><sources><source>/ci/p</source></sources><class name='T' filename='a.go'><methods>{methods}</methods><lines><line number='3' hits='1'/><line number='6' hits='0'/></lines></class></coverage>")),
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
        desk.json("coverage --coverage data --symbol init", 0)["facts"][0]["detail"]["candidates"],
        json!(["init at a.c:1", "init at b.c:1"])
    );
    desk.onus("coverage --coverage data --symbol init --file a.c --exit-code").exits(10);
    desk.onus("coverage --coverage data --symbol bare").exits(2).says("gives no count");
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
            list(&desk.json("audit --base HEAD~ --coverage data", code)["criteria"]).last().unwrap()["status"],
            state
        );
    }
}
