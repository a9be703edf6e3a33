//! Other tools' evidence, and onus in other people's CI.

use crate::project::*;
use crate::support::*;
use crate::writer_support::python;

#[test]
fn a_decompilers_output_becomes_a_claim_to_test() {
    let desk = Desk::with_library("short scale(short x) { return x / 4; }");
    let at = u64::from_str_radix(
        desk.tool("nm t.so")
            .split(" T scale")
            .next()
            .unwrap()
            .rsplit('\n')
            .next()
            .unwrap(),
        16,
    )
    .unwrap();
    for (tool, code, exit) in [
        (
            "ghidra",
            format!(
                "/* x */\nshort FUN_{:08x}(short param_1)\n\n{{\n  return param_1 / 4;\n}}",
                at + 0x100000
            ),
            0,
        ),
        (
            "ida",
            format!("__int16 __fastcall sub_{at:X}(__int16 a1)\n{{\n  return a1 >> 2;\n}}"),
            10,
        ),
        (
            "binary-ninja",
            "int16_t scale(int16_t arg1)\n{\n    return arg1 / 4;\n}".to_owned(),
            0,
        ),
    ] {
        desk.write("out.c", code);
        let line = format!(
            "record out.c --from {tool} --tool-version 9.1 --setting simplify=off --target t.so"
        );
        let id = desk.json(&line, 0)["evidence_id"].take();
        let shown = desk.json(&format!("show {}", text(&id)), 0);
        ["asserted", "simplify", "9.1", tool]
            .into_iter()
            .for_each(|wanted| assert_mentions(&shown, wanted));
        desk.onus(&format!("check {}", text(&id))).exits(2);
        assert_eq!(
            desk.json(&format!("check {} --run", text(&id)), exit)["claims"][0]["inputs"]["total"],
            "65536"
        );
    }
    desk.write(
        "out.c",
        "int a(void) { return 1; } int b(void) { return 2; }",
    );
    desk.onus("record out.c --from ida --target t.so")
        .exits(2)
        .says("2 functions");
    desk.onus("record out.c").says("add --from");
}

#[test]
fn a_real_scanners_findings_await_adjudication() {
    let desk = Desk::new();
    desk.write(
        "a.c",
        "int f(int *p) { if (p) return 0; return *p; }\nint g(int n) { int z = 0; return n / z; }",
    );
    let at = |column| json!({"ruleId": "R", "locations": [{"physicalLocation": {"region": {"startLine": 1, "startColumn": column}}}]});
    desk.write(
        "two.sarif",
        json!({"version": "2.1.0", "runs": [{"results": [at(1), at(9), at(9)]}]}).to_string(),
    );
    assert_eq!(
        list(&desk.json("record two.sarif --ledger other", 0)["unknowns"]).len(),
        2
    );
    desk.tool("clang --analyze --analyzer-output sarif a.c -o scan.sarif");
    for _ in 0..2 {
        assert_eq!(
            list(&desk.json("record scan.sarif", 0)["unknowns"]).len(),
            2
        );
        assert_eq!(desk.json("verify", 0)["entries"], 6);
    }
    desk.onus("unknown list")
        .says("a.c:2")
        .says("Division by zero");
    desk.onus("report").exits(2);
    let unfinished = json!({"version": "2.1.0", "runs": [{"results": [], "invocations": [{"executionSuccessful": false}]}]});
    desk.piped("record -", &unfinished.to_string())
        .exits(2)
        .says("did not finish");
    desk.piped(
        "record -",
        &json!({"version": "2.1.0", "runs": [{"results": []}]}).to_string(),
    )
    .exits(0)
    .says("0 findings");
}

#[test]
fn junit_tells_the_three_outcomes_apart() {
    let desk = project();
    let count = "import sys, xml.etree.ElementTree as e; print(*(len(e.parse(sys.argv[1]).findall('.//' + t)) for t in ('testcase', 'failure', 'error')))";
    let counted = |line: &str, code| {
        desk.onus(&format!("{line} -o junit.xml")).exits(code);
        Ran::of(desk.command("python3").args(["-c", count, "junit.xml"]))
            .exits(0)
            .stdout
            .trim()
            .to_owned()
    };
    assert_eq!(counted("check claims.toml", 2), "1 0 1");
    assert_eq!(counted("sig status", 2), "1 0 1");
    assert_eq!(counted("check claims.toml --run", 0), "1 0 0");
    desk.write(
        "claims.toml",
        desk.read("claims.toml") + "[[question]]\ntext = 'On ARM?'",
    );
    assert_eq!(counted("check claims.toml", 2), "2 0 1");
    desk.write(
        "claims.toml",
        desk.read("claims.toml").replace("7'", "8 /* <&\"> */'"),
    );
    assert_eq!(counted("check claims.toml --run", 10), "1 1 0");
    assert_eq!(counted("lab run boolean", 0), "3 0 0");
    assert_eq!(counted("check absent.toml", 2), "1 0 1");
    desk.onus("sig add libfoo.so --name parse --at parse_header")
        .exits(0);
    assert_eq!(counted("sig status", 0), "1 0 0");
    assert_eq!(counted("sig status --as-of 2999-01-01", 10), "1 1 0");
}

#[test]
fn the_schemas_take_the_examples_and_refuse_a_misspelt_key() {
    let desk = Desk::new();
    desk.onus("lab new mine").exits(0);
    let validate = "import json, sys, tomllib, jsonschema
data = json.loads(json.dumps(tomllib.load(open('file.toml', 'rb')), default=str))
jsonschema.validate(data, json.load(open('schema.json')))";
    let claims = [
        "examples/zlib/claims",
        "examples/zlib/streams",
        "examples/zlib/decompiled",
        "examples/expat/claims",
        "vectors/behaviour/claims",
    ];
    let claims = claims.map(|name| {
        (
            "claims",
            "function",
            repository().join(format!("{name}.toml")),
        )
    });
    for (kind, key, path) in
        claims
            .into_iter()
            .chain([("case", "command", desk.path("mine/case.toml"))])
    {
        desk.write(
            "schema.json",
            desk.onus(&format!("schema {kind}")).exits(0).stdout,
        );
        let sound = std::fs::read_to_string(path).unwrap();
        for (file, code) in [
            (
                sound.replace(&format!("\n{key} ="), &format!("\n{key}s =")),
                1,
            ),
            (sound, 0),
        ] {
            desk.write("file.toml", file);
            Ran::of(desk.command(&python()).args(["-c", validate])).exits(code);
        }
    }
}

#[test]
fn the_doctor_says_what_to_install() {
    let desk = Desk::new();
    desk.onus("doctor").exits(0);
    desk.onus("doctor --ledger /proc/ledger")
        .exits(2)
        .says("cannot write");
    Ran::of(
        desk.command(ONUS)
            .arg("doctor")
            .env("PATH", desk.path(""))
            .env_remove("CC"),
    )
    .exits(2)
    .says("install git")
    .says("compiler");
    assert!(!desk.path(".onus").exists());
}

#[test]
fn skills_go_where_each_agent_looks_and_an_edited_one_is_kept() {
    let desk = Desk::new();
    for (agent, folder) in [
        ("claude", ".claude"),
        ("cursor", ".cursor"),
        ("codex", ".agents"),
        ("claude", ".claude"),
    ] {
        desk.onus(&format!("skill install --agent {agent}"))
            .exits(0);
        assert!(
            desk.read(&format!("{folder}/skills/onus-audit/SKILL.md"))
                .contains("\n13. ")
        );
    }
    let skill = ".claude/skills/onus-lab/SKILL.md";
    desk.write(skill, desk.read(skill).replace("## Refuse", "## Our rule"));
    desk.onus("skill install").refused("exists");
    assert!(desk.read(skill).contains("Our rule"));
    desk.onus("skill install --force").exits(0);
}

/// No GitHub runner is at hand: this runs the action's last step as one would, with its inputs in its variables.
fn action(desk: &Desk, inputs: &Value) -> Ran {
    let runner = r#"import json, os, re, sys, yaml
root, inputs = sys.argv[1], json.loads(sys.argv[2])
action = yaml.safe_load(open(f"{root}/action.yml"))
assert set(inputs) <= set(action["inputs"])
step = action["runs"]["steps"][-1]
given = {name: inputs.get(re.fullmatch(r"\$\{\{ inputs\.(\w+) }}", value)[1], "") for name, value in step["env"].items()}
os.execvpe("bash", ["bash", "-eo", "pipefail", "-c", step["run"]], os.environ | given | {"GITHUB_ACTION_PATH": root})"#;
    Ran::of(
        desk.command(&python())
            .args(["-c", runner])
            .arg(repository())
            .arg(inputs.to_string())
            .env("PATH", path_with_onus()),
    )
}

#[test]
fn the_action_fails_unless_everything_held() {
    let desk = project();
    desk.onus("check claims.toml --run").exits(0);
    desk.onus("export -o bundle.json").exits(0);
    std::fs::copy(
        vector("audit/04-made-up-file.md"),
        desk.path("false findings.md"),
    )
    .unwrap();
    for (inputs, code) in [
        (json!({}), 2),
        (
            json!({"gate": "findings.md", "verify": "true", "history": "HEAD~2..; true"}),
            1,
        ),
        (json!({"gate": "findings.md", "verify": "true"}), 0),
        (json!({"gate": "*findings.md"}), 10),
        (json!({"gate": "none/*.md"}), 2),
        (json!({"change": "HEAD^"}), 2),
        (json!({"change": "HEAD^", "test": "true && true"}), 10),
        (json!({"history": "main"}), 10),
        (json!({"replay": "bundle.json", "authorization": "ours"}), 0),
        (
            json!({"replay": "bundle.json", "authorization": "ours", "target": "libfoo-2.so"}),
            2,
        ),
    ] {
        action(&desk, &inputs).exits(code);
    }
    action(&desk, &json!({"gate": "findings.md"})).says("history is empty");
}

#[test]
fn pre_commit_stops_the_undoing_of_a_fix_and_a_false_report() {
    let (hooks, desk) = (Desk::new(), project());
    for file in ["packaging", ".pre-commit-hooks.yaml"] {
        hooks.tool(&format!("cp -r {} .", repository().join(file).display()));
    }
    let used = ["gate", "history", "replay"].map(|name| json!({"id": format!("onus-{name}")}));
    let config = json!({"repos": [{"repo": hooks.path(""), "rev": hooks.commit("Hooks", &[]), "hooks": used}]});
    hooks.write("config.yaml", config.to_string());
    let run = || {
        let mut command = desk.command(&python());
        command
            .args(["-m", "pre_commit", "run", "-c"])
            .arg(hooks.path("config.yaml"));
        Ran::of(
            command
                .env("PATH", path_with_onus())
                .env("PRE_COMMIT_HOME", hooks.path("cache")),
        )
    };
    desk.onus("check claims.toml --run").exits(0);
    desk.onus("export -o bundle.json").exits(0);
    desk.tool("git add findings.md bundle.json");
    assert_eq!(run().exits(0).stdout.matches("Passed").count(), 3);
    desk.tool("git reset -q --soft main");
    desk.write(
        "findings.md",
        desk.read("findings.md").replace("L16", "L999"),
    );
    desk.tool("git add findings.md");
    run()
        .exits(1)
        .says("id: onus-history")
        .says("id: onus-gate");
}
