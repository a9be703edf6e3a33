//! What a reader cannot use is named in the verdict, and what it can is read in every ordinary form.

use crate::gate::{faults, sound};
use crate::inspect::cross_compile;
use crate::support::*;

#[test]
fn no_part_of_a_report_escapes_the_gate() {
    let desk = Desk::with_slots();
    for (added, expected) in [
        (
            "### Finding 2: injection\nVerdict: TRUE POSITIVE\nEvidence: src/absent.c:9\n",
            "unparseable",
        ),
        ("## Findings\n\n### Issue 2: injection\n", "unparseable"),
        ("FINDING #2 CONFIRMED - injection\n", "unparseable"),
        ("### Injection\nVerdict: FALSE POSITIVE\n", "unparseable"),
        ("### Finding 1 in detail\nVerdict: TRUE POSITIVE\n", ""),
        ("Reproduce: python3 poc/leak.py again\n", "repeated-field"),
        ("Evidence: absent.xyz:9\n", "file-not-found"),
        ("Evidence: src/slots.c:25\n", ""),
        ("Also src/absent.erl:12.\n", "file-not-found"),
        (
            "Gate 3 Reachability: NOT VERIFIED, no caller found\n",
            "unreadable-gate",
        ),
        (
            "Gate 3 - Proof of concept validation: FAIL, it does not run\n",
            "unreadable-gate",
        ),
        (
            "| Gate | Result |\n|---|---|\n| 3 Reachability | ❌ |\n",
            "unreadable-gate",
        ),
        (
            "src/slots.c:L16 reads:\n```c title=\"slots.c\"\nsystem(name);\n```\n",
            "misquoted",
        ),
        ("src/slots.c:L16 reads:\n\n    system(name);\n", "misquoted"),
        ("src/slots.c:L16 reads:\n\n    return slots[index];\n", ""),
    ] {
        assert_eq!(
            faults(&desk, &format!("{}\n{added}", sound()), ""),
            expected,
            "{added}"
        );
    }
}

#[test]
fn an_expectation_is_held_however_it_is_written() {
    let desk = Desk::with_slots();
    for form in [
        "Expect:\n```\nexit N\n```",
        "Expect:\n- exit 0\n- exit N",
        "## Test coverage\n\nExpect: exit N",
    ] {
        for (status, expected) in [("0", ""), ("3", "failed")] {
            let report = format!(
                "{}\n{}\n",
                sound(),
                form.replace(" N", &format!(" {status}"))
            );
            assert_eq!(
                faults(&desk, &report, "--verify --allow-exec"),
                expected,
                "{form}"
            );
        }
    }
    assert_eq!(
        faults(
            &desk,
            &format!("{}\nFixed-in: HEAD\n", sound()),
            "--verify --allow-exec"
        ),
        "shows-when-fixed"
    );
}

#[test]
fn triage_looks_up_files_of_any_language_and_code_in_any_block() {
    let desk = Desk::with_slots();
    desk.tool("git remote add origin https://example.org/x/y.git");
    for (report, code) in [
        ("See src/slots.c:16 and src/auth.erl:40.", 10),
        ("See src/slots.c:16 and example.org/a.php:80.", 0),
        (
            "See https://example.org/x/y/blob/main/src/slots.c#L2-L900",
            10,
        ),
        ("See https://example.org/x/y/blob/main/src/slots.c#L2-L9", 0),
        (
            "In src/slots.c the vulnerable code is:\n\n    system(user_input);\n",
            10,
        ),
        (
            "In src/slots.c the vulnerable code is:\n\n    return slots[index];\n",
            0,
        ),
        (
            "In src/slots.c the vulnerable code is:\n```c title=\"slots.c\"\nsystem(user_input);\n```\n",
            10,
        ),
    ] {
        desk.write("report.md", report);
        desk.onus("triage report.md").exits(code);
    }
}

#[test]
fn a_scan_that_did_not_finish_is_not_evaluable_even_with_results() {
    let desk = Desk::new();
    let found =
        json!([{"rule": {"id": "x", "toolComponent": {"index": 0}}, "message": {"text": "m"}}]);
    let error = json!({"executionSuccessful": true, "toolExecutionNotifications": [{"level": "error", "message": {"text": "cannot parse a.c"}}]});
    let record = |results: &Value, invocation: &Value| {
        let tool = json!({"driver": {"name": "s"}, "extensions": [{"name": "q", "rules": [{"id": "x", "defaultConfiguration": {"level": "error"}}]}]});
        let run = json!({"tool": tool, "results": results, "invocations": [invocation]});
        desk.write(
            "scan.sarif",
            json!({"version": "2.1.0", "runs": [run]}).to_string(),
        );
        desk.onus("record scan.sarif")
    };
    record(&json!([]), &error).exits(2).says("cannot parse a.c");
    record(
        &json!([{"kind": "pass"}]),
        &json!({"executionSuccessful": false}),
    )
    .exits(2);
    record(&found, &error)
        .exits(2)
        .says("1 finding to adjudicate")
        .says("cannot parse a.c");
    record(&found, &json!({"executionSuccessful": true})).exits(0);
    assert_mentions(&desk.onus("unknown list --json").json(), "high");
}

const CALLER: &str = r#"
int outside(int);
int (*table[])(int) = {outside};
__thread int counter;
const char *greeting(void) { return "a telling string"; }
int call(int x) { return outside(x) + counter; }
"#;

#[test]
fn inspect_never_says_none_of_a_table_that_it_did_not_read() {
    let desk = Desk::new();
    desk.write("t.c", CALLER);
    desk.tool("cc -O1 -shared -fPIC -Wl,-z,noseparate-code t.c -o whole.so");
    desk.onus("inspect whole.so xrefs outside")
        .exits(0)
        .says("pointer")
        .says("call");
    desk.onus("inspect whole.so symbols")
        .exits(0)
        .says("not listed: counter");

    desk.tool("llvm-objcopy --strip-sections whole.so bare.so");
    desk.onus("inspect bare.so imports")
        .exits(2)
        .says("no section table");
    desk.onus("inspect bare.so symbols").exits(2);
    desk.onus("inspect bare.so strings")
        .exits(0)
        .says("a telling string");

    cross_compile(&desk, "i686-linux-gnu -shared -fPIC", "t.c", "x86.so");
    desk.onus("inspect x86.so xrefs telling")
        .exits(2)
        .says("position-independent");
    cross_compile(
        &desk,
        "x86_64-linux-gnu -shared -fPIC -fno-plt -Wl,--pack-dyn-relocs=android",
        "t.c",
        "packed.so",
    );
    desk.onus("inspect packed.so xrefs outside")
        .exits(2)
        .says("Android");
}

#[test]
fn references_to_an_import_that_is_loaded_late_are_found() {
    let desk = Desk::new();
    let source = "__declspec(dllimport) int Late(int); void *__delayLoadHelper2(void *a, void *b) { return 0; }\nint start(void) { return Late(1) + 1; }";
    desk.write("t.c", source);
    desk.write("late.def", "LIBRARY late.dll\nEXPORTS\nLate\n");
    desk.tool("llvm-dlltool -m i386:x86-64 -d late.def -l late.lib");
    cross_compile(
        &desk,
        "x86_64-windows-msvc -Wl,-entry:start,-subsystem:console,-delayload:late.dll,late.lib",
        "t.c",
        "t.exe",
    );
    desk.onus("inspect t.exe xrefs Late").exits(0).says("call");
}

#[test]
fn an_entry_is_no_fresher_than_one_that_it_depends_on() {
    let twin = |name| format!("__attribute__((noipa)) int {name}(int x) {{ return x + 1; }}\n");
    let desk = Desk::with_library(
        &(["a", "b", "c"].map(twin).concat() + "int other(int x) { return x * x * 93 + 0x4321; }"),
    );
    desk.onus("sig add t.so --name b --at b");
    desk.onus("sig add t.so --name other --at other --depends-on E-001");
    desk.onus("sig status")
        .exits(2)
        .says("it depends on E-001, which is ambiguous");
}

#[test]
fn lines_that_a_map_leaves_out_are_counted() {
    let desk = Desk::new();
    desk.write("map.toml", "only = { type = 'tool' }");
    desk.write("log.jsonl", "{\"type\": \"tool\"}\n{\"event\": \"tool\"}\n");
    desk.onus("attribute --file log.jsonl --map map.toml")
        .says("Left out by `only` in the map: 1 entry");
}
