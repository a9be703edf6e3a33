//! Every way of reading the report gives the same verdicts.

use crate::project::*;
use crate::support::*;

#[test]
fn no_verdict_at_all_is_not_evaluable() {
    let desk = Desk::with_library("int f(void) { return 1; }");
    desk.onus("target add t.so").exits(0);
    desk.onus("report --format md")
        .exits(2)
        .says("Nothing is judged yet");
    desk.onus("report --format junit")
        .exits(2)
        .says(r#"errors="1""#);
}

#[test]
fn the_headline_junit_and_the_exit_code_count_all_jobs() {
    let desk = project();
    desk.onus("check claims.toml --run")
        .exits(0)
        .says("all passed");
    desk.onus("sig add libfoo-1.so --name parse_header --at parse_header")
        .exits(0);
    desk.onus("lab run boolean").exits(0);
    let held = desk.json("report", 0)["totals"]["held"].as_u64().unwrap();
    desk.write("fixtures.json", r#"{"vectors": [{"id": "one", "input": 1, "corrected": 2}, {"id": "control", "input": 3}]}"#);
    let models = "[previous]\ncommand = ['cat']\n[corrected]\ncommand = ['cat']";
    desk.write("case.toml", format!("defect = 'd'\nboundaries = ['b']\nreferences = []\nreviewed = 2026-01-01\nfixtures = 'fixtures.json'\n{models}"));
    desk.onus("lab run case.toml").exits(10);
    let totals = desk.json("report", 10)["totals"].take();
    assert_eq!(
        totals,
        json!({"held": held + 2, "did_not_hold": 1, "not_evaluable": 0})
    );
    for format in ["md", "html"] {
        let page = desk
            .onus(&format!("report --format {format}"))
            .exits(10)
            .says(&format!(
                "1 did not hold, 0 not evaluable, {} held",
                held + 2
            ));
        assert!(!page.stdout.contains("all passed"));
    }
    desk.onus("report --format junit")
        .exits(10)
        .says(&format!(r#"tests="{}" failures="1" errors="0""#, held + 3));
}

#[test]
fn an_inconclusive_finding_is_not_counted_as_held() {
    let desk = project();
    desk.write("open.md", "BUG #1 INCONCLUSIVE — read_slot may read past its buffer\n  Gate 2 (Reachability) not evaluated: no caller was traced. Evidence: src/slots.c:L16\n");
    desk.onus("gate open.md --ledger .onus").exits(0);
    assert_eq!(
        desk.json("report", 2)["totals"],
        json!({"held": 0, "did_not_hold": 0, "not_evaluable": 1})
    );
}

#[test]
fn a_weaker_run_hides_no_failure_and_spoils_no_proof() {
    let desk = project();
    desk.write("requirements.txt", "six==1.0\n");
    desk.onus("deps --all --advisories advisories --ledger .onus")
        .exits(10);
    desk.onus("deps --all").exits(0);
    desk.onus("report").exits(10);
    desk.onus("gate findings.md --verify --allow-exec --ledger own")
        .exits(0);
    desk.onus("gate findings.md --ledger own").exits(0);
    desk.onus("report --ledger own").exits(0);
}
