//! A second party, in a folder of its own, repeats what each job recorded.

use crate::project::*;
use crate::support::*;

/// Has the first party's bundle, and its own clone as `clone`.
fn second_party(first: &Desk) -> Desk {
    let second = Desk::new();
    first
        .onus(&format!(
            "export --blobs {0}/blobs -o {0}/bundle.json",
            second.path("").display()
        ))
        .exits(0);
    second.tool(&format!("git clone -q {} clone", first.path("").display()));
    second.onus("import bundle.json --blobs blobs").exits(0);
    second
}

/// Each operation, with the statuses of its records.
fn replayed(desk: &Desk, flags: &str, code: i32) -> Vec<String> {
    let replays = desk.json(&format!("replay --repo clone {flags}"), code)["replays"].take();
    let lines = list(&replays)
        .iter()
        .map(|line| format!("{} {}", text(&line["operation"]), text(&line["status"])));
    lines
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}

#[test]
fn signatures_layouts_and_carries() {
    let first = project();
    first.commit("Add the header", &[]);
    for line in [
        "sig add libfoo-1.so --name parse_header --at parse_header",
        "layout add libfoo-1.so --type conn --header include/conn.h",
        "sig scan libfoo-1.so --pattern '57 13 00 00'",
        "sig carry libfoo-1.so libfoo-2.so",
    ] {
        first.onus(line).exits(0);
    }
    let second = second_party(&first);
    drop(first);
    second.onus("sig status").exits(2);
    assert_eq!(
        replayed(&second, "", 0),
        ["sig_carry same", "sig_measure same", "sig_scan same"]
    );
    assert_eq!(second.json("report", 0)["totals"]["held"], 2);
}

#[test]
fn a_layout_that_the_second_partys_header_contradicts_differs() {
    let first = project();
    first.commit("Add the header", &[]);
    first
        .onus("layout add libfoo-1.so --type conn --header include/conn.h")
        .exits(0);
    for (members, code) in [
        ("long id; int fd; struct { short port; } peer;", 0),
        ("int fd; struct { short port; } peer; long id;", 10),
        (
            "long id; int fd; struct { short port; } peer; long more;",
            10,
        ),
    ] {
        let second = second_party(&first);
        second.write(
            "clone/include/conn.h",
            format!("struct conn {{ {members} }};"),
        );
        second.onus("replay --repo clone").exits(code);
    }
}

#[test]
fn a_verification_counts_only_where_its_command_verifies_the_entry_again() {
    let first = project();
    first.commit("Add the check", &[("check.sh", "echo ok E-001")]);
    first
        .onus("sig add libfoo-1.so --name parse_header --at parse_header")
        .exits(0);
    first.onus("sig verify -- sh check.sh").exits(0);
    for (script, code) in [("echo ok E-001", 0), ("echo E-001 FAILED", 10)] {
        let second = second_party(&first);
        second.write("clone/check.sh", script);
        second.onus("replay --repo clone --allow-exec").exits(code);
    }
}

#[test]
fn a_signature_that_does_not_lead_to_its_stated_address_differs() {
    let first = project();
    first
        .onus("sig add libfoo-1.so --name parse_header --at parse_header")
        .exits(0);
    let mut forged = first.records("sig_measure").remove(0);
    forged["normalized_result"]["rva"] = json!("0x1000");
    first
        .piped("record - --ledger other", &reseal(&forged).to_string())
        .exits(0);
    first
        .onus("replay --ledger other")
        .exits(10)
        .says("its signature leads to");
}

#[test]
fn history_dependencies_coverage_and_triage() {
    let first = project();
    first.commit("Lock the dependencies", &[]);
    first.onus("target add libfoo.so").exits(0);
    for line in [
        "history --base main",
        "deps --all --advisories advisories",
        "coverage --coverage lcov.info --line src/slots.c:16",
        "triage mail.txt",
    ] {
        first.onus(line);
    }
    let expected = first.onus("--json report").json()["totals"].take();
    let second = second_party(&first);
    second.write("clone/lcov.info", first.read("lcov.info"));
    drop(first);
    assert_eq!(second.json("report", 2)["totals"]["held"], 0);
    assert_eq!(
        replayed(&second, "", 0),
        ["audit_measurement same", "triage same"]
    );
    assert_eq!(second.onus("--json report").json()["totals"], expected);

    second.write("own.info", "SF:src/slots.c\nDA:16,0\nend_of_record\n");
    assert!(
        replayed(&second, "--coverage own.info", 10)
            .contains(&"audit_measurement differs".to_owned())
    );
}

const FINDING: &str = "BUG #1 TRUE POSITIVE — lookup hands out private keys\n  All gates passed. Evidence: store.py:L2\n  \
    Reproduce: python3 poc.py\n  Expect: exit 0; output \"got 4711\"\n  Exploitability: EASY\n  Impact: a sender reads private data\n";

#[test]
fn a_finding_comes_with_its_proof_and_runs_only_by_consent() {
    let first = Desk::new();
    first.tool("git init -q");
    first.commit(
        "Add the store",
        &[(
            "store.py",
            "def lookup(table, key):\n    return table[key]\n",
        )],
    );
    first.write(
        "poc.py",
        "import store\nprint('got', store.lookup({'_pin': '4711'}, '_pin'))\n",
    );
    first.write("finding.md", FINDING);
    first.onus("gate finding.md --ledger .onus").exits(0);
    first.onus("report").exits(2).says("its proof was not run");
    first.onus("gate finding.md --verify --allow-exec").exits(0);
    first.onus("report").exits(0);
    let second = second_party(&first);
    drop(first);
    second
        .onus("replay --repo clone")
        .exits(2)
        .says("--allow-exec");
    second.onus("report").exits(2);
    second.onus("replay --allow-exec").exits(2).says("--repo");
    assert_eq!(replayed(&second, "--allow-exec", 0), ["gate_finding same"]);
    second.onus("report").exits(0);
}

#[test]
fn a_broken_fix_never_reads_held_because_an_older_run_came_last() {
    let first = Desk::new();
    first.tool("git init -q");
    first.commit("Start", &[("README", "")]);
    let case = "defect = 'd'\nboundaries = ['b']\nreferences = []\nreviewed = 2026-01-01\nfixtures = 'f.json'\n\
        [previous]\ncommand = ['cat']\n[corrected]\ncommand = ['python3', 'fix.py']\n";
    first.write("lab/case.toml", case);
    first.write("lab/f.json", r#"{"vectors": [{"id": "one", "input": 1, "corrected": 2}, {"id": "control", "input": 3}]}"#);
    for (answer, code) in [(2, 0), (4, 10), (2, 0), (5, 10)] {
        first.write("lab/fix.py", format!("import sys\nfor line in sys.stdin: print({answer} if int(line) == 1 else line.strip(), flush=True)"));
        first
            .onus("lab run lab/case.toml --ledger .onus")
            .exits(code);
    }
    let second = second_party(&first);
    drop(first);
    assert_eq!(second.json("report", 2)["totals"]["held"], 0);
    assert_eq!(replayed(&second, "--allow-exec", 0), ["lab_run same"]);
    let report = second.json("report", 10);
    assert_eq!(
        (
            list(&report["lab"]["cases"]).len(),
            &report["totals"]["did_not_hold"]
        ),
        (1, &json!(1))
    );
}
