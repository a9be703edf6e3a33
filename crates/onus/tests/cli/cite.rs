//! Reports that cite evidence, and the hook that holds an agent to them.

use crate::support::*;

struct Report {
    desk: Desk,
    limitations: String,
}

impl Report {
    /// The rules that a conclusion breaks.
    #[track_caller]
    fn breaks(&self, conclusion: &str) -> Vec<String> {
        let ran = self.desk.piped(
            "cite - --json",
            &format!("{conclusion}\n\n## Limitations\n\n{}", self.limitations),
        );
        let rules: Vec<_> = list(&ran.json()["violations"])
            .iter()
            .map(|found| text(&found["rule"]).to_owned())
            .collect();
        ran.exits(if rules.is_empty() { 0 } else { 10 });
        rules
    }
}

#[test]
fn each_rule_refuses_its_fault_and_accepts_the_mended_sentence() {
    let desk = Desk::with_library("long low(long x) { return x & 255; }");
    let claim = |body: &str, code| {
        desk.claim("long low(long x)", body);
        desk.verdict("--run --budget 0.5", code)
    };
    let passed = claim("expect = 'x'\nover = { x = '0..=99' }", 0);
    let failed = claim("expect = 'x'\nover = { x = '200..=999' }", 10);
    let open = claim("expect = 'x & 255'", 2);
    let listing = desk.json("inspect t.so disasm low", 0)["evidence_id"].take();
    let typed = desk
        .record(&json!({"operation": "note", "normalized_result": 1}))
        .exits(0)
        .json()["evidence_id"]
        .take();
    let [run, counterexample, search, guess, listing, typed] = [
        &passed["supporting"][0],
        &failed["contradicting"][0],
        &open["supporting"][0],
        &failed["prediction"]["id"],
        &listing,
        &typed,
    ]
    .map(|id| text(id)[..15].to_owned());
    let all = [
        desk.json("export", 0)["records"].take(),
        json!([passed, failed, open]),
    ];
    let carried = all
        .iter()
        .flat_map(list)
        .flat_map(|record| list(&record["limitations"]));
    let report = Report {
        limitations: carried
            .map(|limit| format!("- {}\n", text(limit)))
            .collect(),
        desk,
    };
    for (rule, faulty, mended) in [
        (
            "uncited",
            format!("low returns x [{run}]. It is safe."),
            format!("low returns x. [{run}]"),
        ),
        (
            "no-such-id",
            "low returns x [ev_ffffffff].".to_owned(),
            format!("- low returns x ({run})"),
        ),
        (
            "not-a-run",
            format!("low returns its low byte [{listing}]."),
            format!("low contains one movzx instruction [{listing}]."),
        ),
        (
            "not-witnessed",
            format!("low returns 1 [{typed}]."),
            format!("low returns x for 1 [{typed}, {run}]."),
        ),
        (
            "failed-claim",
            format!("low returns x [{counterexample}]."),
            format!("That low returns x is wrong [{counterexample}]."),
        ),
        (
            "failed-claim",
            format!("low is never wrong [{guess}]."),
            format!("The claim failed at 256 [{guess}]."),
        ),
        (
            "open-claim",
            format!("low returns x & 255 [{search}]."),
            format!("Whether it returns x & 255 is unknown [{search}]."),
        ),
        (
            "failed-claim",
            format!("low returns x, with 0 mismatches [{guess}]."),
            format!("| c | fail | {guess} |"),
        ),
        (
            "failed-claim",
            format!("low returns false for a wrong key [{guess}]."),
            format!("It does not hold. `{guess}`"),
        ),
        (
            "open-claim",
            format!("low rejects unsupported input [{search}]."),
            format!("It is open. Evidence: {search}."),
        ),
        (
            "not-a-run",
            format!("low fails and returns 1 [{listing}]."),
            format!("low returns x ([run](x.html#{run}))."),
        ),
        (
            "uncited",
            "# Introduction\n## Result\nIt is safe.".to_owned(),
            format!("It is so [{run}].\n# Scope\nAll of it."),
        ),
    ] {
        assert_eq!(report.breaks(&faulty), [rule], "{faulty}");
        assert_eq!(report.breaks(&mended), [""; 0], "{mended}");
    }
    let [settled, unsettled] = [&passed, &open].map(|claim| text(&claim["unknown"]["id"]));
    assert_eq!(
        report.breaks(&format!("low returns x [{settled}].")),
        [""; 0]
    );
    assert_eq!(
        report.breaks(&format!(
            "Whether it returns x & 255 is unknown [{unsettled}]."
        )),
        [""; 0]
    );
    assert_ne!(
        report.breaks(&format!("low returns x & 255 [{unsettled}].")),
        [""; 0]
    );
    let hidden = Report {
        limitations: format!("<!-- {} -->", report.limitations),
        ..report
    };
    assert_eq!(
        hidden.breaks(&format!("low returns x [{run}]."))[0],
        "dropped-limitation"
    );
    hidden.desk.piped("cite -", "# A title alone").exits(2);
}

#[test]
fn the_stop_hook_blocks_once() {
    let desk = Desk::with_slots();
    let stop = |again: bool| {
        let event =
            json!({"hook_event_name": "Stop", "session_id": "s", "stop_hook_active": again});
        desk.piped(
            "hook --cite conclusions.md --gate findings-*.md",
            &event.to_string(),
        )
    };
    stop(false).exits(0);
    for (sample, code) in [("01-true-positive", 0), ("04-made-up-file", 2)] {
        std::fs::copy(
            vector(&format!("audit/{sample}.md")),
            desk.path("findings-1.md"),
        )
        .unwrap();
        stop(false).exits(code);
        stop(true).exits(0);
    }
    std::fs::remove_file(desk.path("findings-1.md")).unwrap();
    desk.write("conclusions.md", "It is safe.");
    stop(false).exits(2).says("conclusions.md:1: It is safe.");
    stop(true).exits(0);
    desk.write("stop.json", json!({"hook_event_name": "Stop"}).to_string());
    let mut moved = desk.command(ONUS);
    moved
        .args(["hook", "--cite", "conclusions.md"])
        .current_dir(desk.path("src"))
        .env("CLAUDE_PROJECT_DIR", desk.path(""));
    Ran::of(moved.stdin(std::fs::File::open(desk.path("stop.json")).unwrap()))
        .exits(2)
        .says("It is safe.");
    desk.piped("hook --cite **/conclusions.md", "{}")
        .exits(2)
        .says("only one *");
    let again = json!({"hook_event_name": "Stop", "stop_hook_active": true}).to_string();
    desk.piped("hook --no-such-flag", &again).exits(0);
    desk.piped("hook --no-such-flag", "{}").exits(2);
}

#[test]
fn a_failed_lab_run_and_an_unproved_finding_support_nothing() {
    let desk = Desk::with_slots();
    let rule = |id: &Value| {
        let checked = desk
            .piped("cite - --json", &format!("It is so [{}].", text(id)))
            .json();
        list(&checked["violations"])
            .iter()
            .map(|found| found["rule"].clone())
            .find(|rule| rule != "dropped-limitation")
    };
    desk.write(
        "wrong.json",
        json!({"vectors": [{"id": "a", "input": [], "corrected": 7}]}).to_string(),
    );
    desk.onus("lab new mine").exits(0);
    let failed =
        desk.json("lab run mine --fixtures wrong.json --ledger .onus", 10)["evidence_id"].take();
    let held = desk.json("lab run mine", 0)["evidence_id"].take();
    assert_eq!(
        [rule(&failed), rule(&held)],
        [Some(json!("failed-claim")), None]
    );
    for (flags, broken) in [
        ("", Some(json!("open-claim"))),
        ("--verify --allow-exec", None),
    ] {
        desk.onus(&format!(
            "gate {} {flags}",
            vector("audit/01-true-positive.md")
        ))
        .exits(0);
        assert_eq!(
            rule(
                &desk.json("report", if flags.is_empty() { 2 } else { 0 })["audit"]["findings"][0]
                    ["evidence_id"]
            ),
            broken
        );
    }
}
