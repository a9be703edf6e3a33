use crate::support::*;

fn statuses(desk: &Desk, case: &str, code: i32) -> String {
    list(&desk.json(&format!("lab run {case}"), code)["verdicts"])
        .iter()
        .map(|verdict| text(&verdict["status"]))
        .collect::<Vec<_>>()
        .join(" ")
}

/// A case of Python expressions over `x`.
fn case(desk: &Desk, models: &[&str], fixtures: &Value) {
    let tables = ["[previous]", "[corrected]", "[[also]]"].iter().zip(models).enumerate().map(|(index, (table, model))| {
        desk.write(&format!("m{index}.py"), format!("import json, os, sys\nfor n, line in enumerate(sys.stdin):\n    x = json.loads(line)\n    print(json.dumps({model}))\n"));
        format!("{table}\ncommand = ['python3', 'm{index}.py']\n")
    });
    desk.write(
        "case.toml",
        format!(
            "defect = 'it is wrong'\nfixtures = 'f.json'\n{}",
            tables.collect::<String>()
        ),
    );
    desk.write("f.json", fixtures.to_string());
}

#[test]
fn the_built_in_cases_and_their_reproducer_give_every_vector() {
    let (desk, vectors) = (
        Desk::new(),
        read_json(repository().join("crates/onus-lab/assets/fixtures.json")),
    );
    let results = |output: &Value| {
        list(&output["vectors"])
            .iter()
            .map(|vector| ["id", "previous", "corrected"].map(|key| vector[key].clone()))
            .collect::<Vec<_>>()
    };
    let (mut ours, mut plain) = (Vec::new(), Vec::new());
    for name in ["boolean", "attribution", "opening-gap"] {
        ours.extend(results(&desk.json(&format!("lab run {name}"), 0)));
        desk.onus(&format!("lab export {name} {name}")).exits(0);
        plain.extend(results(
            &serde_json::from_str(&desk.tool(&format!("python3 {name}/reproduce.py"))).unwrap(),
        ));
        assert!(
            desk.read(&format!("{name}/README.md"))
                .contains("synthetic")
        );
    }
    assert_eq!(
        (ours.len(), &ours, &plain),
        (22, &results(&vectors), &results(&vectors))
    );
    desk.write(
        "boolean/fixtures.json",
        desk.read("boolean/fixtures.json")
            .replace("too_short", "other"),
    );
    Ran::of(desk.command("python3").arg("boolean/reproduce.py")).exits(1);
    desk.onus("lab export boolean boolean").refused("exists");
    desk.write("f.json", r#"{"vectors": [{"input": {"hex": "zz"}}]}"#);
    desk.onus("lab run boolean --fixtures f.json")
        .refused("usage");
    assert!(!desk.path(".onus").exists());
}

#[test]
fn each_verdict_can_fail() {
    let (desk, fixtures) = (
        Desk::new(),
        json!([{"input": 2, "corrected": 2}, {"input": -2, "corrected": 2}, {"input": 7}]),
    );
    for (models, code, expected) in [
        (&["x", "abs(x)"][..], 0, "held held held"),
        (
            &["1 // (x + 2) + x", "abs(x)", "max(x, -x)"],
            0,
            "held held held held",
        ),
        (&["abs(x)", "abs(x)"], 10, "did-not-hold held held"),
        (&["x", "x"], 10, "held did-not-hold held"),
        (&["x", "2"], 10, "held held did-not-hold"),
        (&["x", "abs(x)", "x"], 10, "held held held did-not-hold"),
        (&["x + n", "abs(x)"], 2, "unstable unstable unstable"),
    ] {
        case(&desk, models, &fixtures);
        assert_eq!(statuses(&desk, "case.toml", code), expected, "{models:?}");
    }
    case(&desk, &["syntax error(", "abs(x)"], &fixtures);
    desk.onus("lab run case.toml")
        .exits(2)
        .says("answered no input");
    case(&desk, &["x", "abs(x)"], &json!([]));
    desk.onus("lab run case.toml").exits(2).says("no fixtures");
}

#[test]
fn a_new_case_runs_is_recorded_and_exports() {
    let desk = Desk::new();
    desk.onus("lab new mine").exits(0);
    desk.onus("lab run mine --ledger .onus")
        .exits(0)
        .says("not equivalence");
    desk.onus("report").exits(0).says("mine, fix holds");
    desk.onus("lab export mine/case.toml out").exits(0);
    desk.tool("python3 out/reproduce.py");
}

#[test]
fn a_search_between_two_revisions_finds_the_smallest_input() {
    let desk = Desk::new();
    desk.commit(
        "Start",
        &[(
            "lib.py",
            "def f(xs):\n    return sum(x for x in xs if x < 900)\n",
        )],
    );
    desk.commit("Fix", &[("lib.py", "def f(xs):\n    return sum(xs)\n")]);
    desk.write(
        "run.py",
        "import json, sys, lib\nfor line in sys.stdin:\n    print(lib.f(json.loads(line)))\n",
    );
    desk.write("f.json", r#"[{"input": [1, 2, 3]}]"#);
    let model = |name, revision| {
        format!("[{name}]\nrevision = '{revision}'\ncommand = ['python3', 'run.py']\n")
    };
    desk.write(
        "case.toml",
        format!(
            "defect = 'large ones are dropped'\nfixtures = 'f.json'\n{}{}",
            model("previous", "HEAD~"),
            model("corrected", "HEAD")
        ),
    );
    let found = desk.json("lab search case.toml --seed 3", 0);
    assert_eq!(
        (&found["counterexample"]["input"], &found),
        (
            &json!([900]),
            &desk.json("lab search case.toml --seed 3", 0)
        )
    );
    desk.write(
        "f.json",
        json!([{"input": [1]}, found["counterexample"]]).to_string(),
    );
    desk.onus("lab run case.toml").exits(0);
    case(&desk, &["x", "x"], &json!([{"input": 1}]));
    desk.onus("lab search case.toml --tries 100")
        .exits(2)
        .says("not equivalence");
}

#[test]
fn built_in_searches_shrink_and_keep_their_reason() {
    let desk = Desk::new();
    let found = |name: &str| desk.json(&format!("lab search {name}"), 0)["counterexample"].take();
    assert_eq!(
        found("boolean")["input"]["hex"],
        format!("bddb7fd34ee661ee{}02{}", "00".repeat(48), "00".repeat(56))
    );
    assert_eq!(found("opening-gap")["corrected"]["r"], "-2");
    let vectors = read_json(repository().join("crates/onus-lab/assets/fixtures.json"));
    desk.write(
        "f.json",
        json!([list(&vectors["vectors"])
            .iter()
            .find(|vector| vector["id"] == "attribution/foreign-cpi")])
        .to_string(),
    );
    let shrunk = found("attribution --fixtures f.json");
    assert_eq!(
        (
            list(&shrunk["input"]["logs"]).len(),
            &shrunk["corrected"]["dropped"][0]["reason"]
        ),
        (3, &json!("foreign_program"))
    );
}

#[test]
fn a_function_in_two_builds_is_a_model() {
    let desk = Desk::with_library("int mean(int a, int b) { return (a + b) / 2; }");
    desk.write(
        "u.c",
        "int mean(int a, int b) { return ((long)a + b) / 2; }",
    );
    desk.tool("cc -shared -fPIC u.c -o u.so");
    let model = |name, file| {
        format!(
            "[{name}]\nbinary = '{file}'\nfunction = 'mean'\nprototype = 'int mean(int, int)'\n"
        )
    };
    desk.write(
        "case.toml",
        format!(
            "defect = 'the sum overflows'\nfixtures = 'f.json'\n{}{}",
            model("previous", "t.so"),
            model("corrected", "u.so")
        ),
    );
    desk.write("f.json", r#"[{"input": [2, 4]}, {"input": [2147483647, 1], "corrected": {"returns": "1073741824"}}]"#);
    assert_eq!(statuses(&desk, "case.toml", 0), "held held held");
}

#[test]
fn a_result_that_is_stated_in_full_also_states_the_buffers() {
    let desk = Desk::with_library("int fill(char *to) { *to = 1; return 0; }");
    desk.write("u.c", "int fill(char *to) { *to = 1; return 1; }");
    desk.tool("cc -shared -fPIC u.c -o u.so");
    let model = |name, file| {
        format!("[{name}]\nbinary = '{file}'\nfunction = 'fill'\nprototype = 'int fill(char *)'\n")
    };
    let models = model("previous", "t.so") + &model("corrected", "u.so");
    desk.write(
        "case.toml",
        format!("defect = 'd'\nfixtures = 'f.json'\n{models}"),
    );
    for (corrected, code) in [(json!(1), 2), (json!({"returns": "1"}), 10)] {
        desk.write(
            "f.json",
            json!([{"input": ["out:1"], "corrected": corrected}]).to_string(),
        );
        desk.onus("lab run case.toml").exits(code);
    }
}

#[test]
fn a_librarys_function_reproduces_without_onus() {
    let desk = Desk::new();
    desk.write(
        "t.c",
        "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n
        static char table[8] = \"table\";
        unsigned char sum(unsigned char a, long b) { puts(\"noise\"); if (b == 9) exit(0); return a + b + FIXED; }
        float part(float a, double b) { return a / b + FIXED * (a == 1); }
        void fill(char *to, const void *from, unsigned n) { memcpy(to, from, n > 4 && FIXED ? 4 : n); }
        const char *name(int n) { return n ? table + FIXED : 0; }
        void *at(void *p, int n) { return n < 0 ? table : n ? (char *)p + n + FIXED : malloc(1); }
        int main(void) { return 0; }",
    );
    desk.tool("cc -g -shared -fPIC -DFIXED=0 t.c -o t.so");
    desk.tool("cc -g -shared -fPIC -DFIXED=1 t.c -o u.so");
    desk.tool("cc -g -DFIXED=1 t.c -o program");
    let export = |function: &str, fixed: &str, inputs: &Value| {
        let model = |name, file| format!("[{name}]\nbinary = '{file}'\nfunction = '{function}'\n");
        let models = model("previous", "t.so") + &model("corrected", fixed);
        desk.write(
            "case.toml",
            format!("defect = 'd'\nfixtures = 'f.json'\n{models}"),
        );
        desk.write(
            "f.json",
            Value::from_iter(list(inputs).iter().map(|input| json!({"input": input}))).to_string(),
        );
        desk.onus(&format!("lab export case.toml {function}-{fixed}"))
    };
    for (function, inputs) in [
        ("sum", json!([[255, "-0x10"], ["'a'", 9]])),
        (
            "part",
            json!([[1, 3], [2, 3e7], [1e30, 1e-3], [0, 0], [-2, 0]]),
        ),
        (
            "fill",
            json!([
                ["out:4", "hex:ff000102", 4],
                ["out:4", "overrun", 5],
                ["out:5000", "str:a:b", 3]
            ]),
        ),
        ("name", json!([0, 1])),
        ("at", json!([["text", 2], ["null", -1], ["null", 0]])),
    ] {
        // No fixture states a right result, so nothing holds; what is compared here is each model's answer.
        export(function, "u.so", &inputs).exits(2).says("Wrote");
        let again = Ran::of(
            desk.command("python3")
                .arg(format!("{function}-u.so/reproduce.py")),
        )
        .exits(1)
        .json();
        assert_eq!(
            (list(&again["vectors"]).len(), &again["differing"]),
            (list(&inputs).len(), &json!([])),
            "{again}"
        );
    }
    export("name", "program", &json!([1]))
        .exits(2)
        .says("wrap the function in a command");
}

#[test]
fn what_neither_model_answered_or_nothing_reads_never_holds() {
    let desk = Desk::new();
    let bug = json!({"id": "bug", "input": -1, "corrected": 1});
    for (models, control, code, expected) in [
        (["x", "abs(x)"], json!({"input": 2}), 0, "held held held"),
        (
            ["x // abs(x) ** 2", "1 // abs(x)"],
            json!({"input": 0}),
            2,
            "held held not-evaluable",
        ),
        (
            ["x or 2**64", "abs(x) or 2**64 + 1"],
            json!({"input": 0}),
            10,
            "held held did-not-hold",
        ),
        (
            ["x", "abs(x)"],
            json!({"input": 2, "corrected": 3, "case": "CASE"}),
            10,
            "held did-not-hold not-evaluable",
        ),
    ] {
        case(&desk, &models, &json!([bug, control]));
        desk.write(
            "case.toml",
            format!("name = 'case'\n{}", desk.read("case.toml")),
        );
        assert_eq!(statuses(&desk, "case.toml", code), expected, "{models:?}");
    }
    desk.onus("lab export case.toml out").exits(10);
    Ran::of(desk.command("python3").arg("out/reproduce.py"))
        .exits(1)
        .says("did-not-hold");
    for (other, complaint) in [
        (json!({"input": 2, "corected": 9}), "nothing reads"),
        (bug.clone(), "two fixtures"),
    ] {
        case(&desk, &["x", "abs(x)"], &json!([bug, other]));
        desk.onus("lab run case.toml").exits(1).says(complaint);
    }
    case(&desk, &["x", "x if x else 1 // x"], &json!([{"input": 1}]));
    assert_eq!(
        desk.json("lab search case.toml", 2)["counterexample"].get("corrected"),
        None
    );
}

#[test]
fn a_functions_result_may_be_written_plainly_and_minus_zero_is_not_zero() {
    let desk = Desk::new();
    let old = "int f(int n, char *out) { *out = 1; return n; } double g(double x) { return x * 0; } const char *h(int n) { return \"no\"; }";
    let new = "int f(int n, char *out) { *out = 1; return n > 32 ? -3 : n; } double g(double x) { return 0; } const char *h(int n) { return n > 1 ? 0 : n ? \"yes\" : \"no\"; }";
    for (name, source) in [("a", old), ("b", new)] {
        desk.write("t.c", source);
        desk.tool(&format!("cc -g -shared -fPIC t.c -o {name}.so"));
    }
    for (function, mended, right, control, code) in [
        ("f", json!([64, "out:1"]), json!(-3), json!([4, "out:1"]), 0),
        (
            "f",
            json!([64, "out:1"]),
            json!("-0x4"),
            json!([4, "out:1"]),
            10,
        ),
        (
            "f",
            json!([64, "out:1"]),
            json!(2.5),
            json!([4, "out:1"]),
            1,
        ),
        ("g", json!([-1]), json!(0), json!([1]), 0),
        ("h", json!([1]), json!("yes"), json!([0]), 0),
        ("h", json!([2]), json!(null), json!([0]), 0),
    ] {
        let model = |file| format!("binary = '{file}'\nfunction = '{function}'");
        desk.write(
            "case.toml",
            format!(
                "defect = 'd'\nfixtures = 'f.json'\n[previous]\n{}\n[corrected]\n{}",
                model("a.so"),
                model("b.so")
            ),
        );
        desk.write(
            "f.json",
            json!([{"input": mended, "corrected": right}, {"input": control}]).to_string(),
        );
        desk.onus("lab run case.toml").exits(code);
    }
}
