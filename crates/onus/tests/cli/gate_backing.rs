//! The gate holds what a report quotes and counts against the repository and the ledger.

use crate::gate::{faults, sound};
use crate::support::*;

#[test]
fn what_is_said_to_be_measured_must_be() {
    let desk = Desk::with_slots();
    desk.write("data", "SF:src/slots.c\nDA:16,0\nDA:23,4\nend_of_record\n");
    let id = |line, code| text(&desk.json(line, code)["facts"][0]["evidenceId"])[..15].to_owned();
    let deleted = id("audit --base base --ledger .onus", 10);
    let (missed, elsewhere) = (
        id("coverage --coverage data --line src/slots.c:16", 10),
        id("coverage --coverage data --line src/slots.c:23", 0),
    );
    for (sentence, expected) in [
        (format!("It deletes 2 lines ({deleted})."), ""),
        (format!("It deletes 3 lines ({deleted})."), "wrong-number"),
        ("See ev_0123456789ab.".to_owned(), "unknown-evidence"),
        ("The line is not tested.".to_owned(), "no-coverage-fact"),
        (format!("The line is not tested ({missed})."), ""),
        (
            format!("The line is tested ({missed})."),
            "contradicts-coverage",
        ),
        (
            format!("The line is tested ({elsewhere})."),
            "no-coverage-fact",
        ),
        (
            "The dependencies are clean.".to_owned(),
            "unevaluated-called-clean",
        ),
    ] {
        assert_eq!(
            faults(&desk, &format!("{}\n{sentence}\n", sound()), ""),
            expected,
            "{sentence}"
        );
    }
    assert_eq!(
        faults(
            &desk,
            &format!("{}\nThe line is not tested.\n", sound()),
            "--coverage data"
        ),
        ""
    );
}

/// The sample finding with one more paragraph.
#[track_caller]
fn faults_with(desk: &Desk, more: &str) -> String {
    faults(desk, &format!("{}\n{more}\n", sound()), "")
}

#[test]
fn a_fact_backs_only_its_own_counts_and_its_own_code() {
    let desk = Desk::with_slots();
    let functions = "FN:14,read_slot\nFN:19,print_label\nFNDA:4,read_slot\nFNDA:0,print_label";
    desk.write("data", format!("SF:src/slots.c\n{functions}\nDA:16,4\nDA:23,0\nend_of_record\nSF:poc/leak.py\nDA:4,1\nend_of_record\n"));
    let id = |line: &str| {
        text(&desk.onus(&format!("{line} --json")).json()["facts"][0]["evidenceId"])[..15]
            .to_owned()
    };
    let deleted = id("audit --base base --ledger .onus");
    let [entered, unentered, other_file] = [
        "--symbol read_slot",
        "--symbol print_label",
        "--line poc/leak.py:4",
    ]
    .map(|what| id(&format!("coverage --coverage data {what}")));
    let typed = desk
        .piped(
            "record - --json",
            r#"{"operation": "note", "normalized_result": 4}"#,
        )
        .exits(0)
        .json();
    let typed = text(&typed["evidence_id"]);
    for (sentence, expected) in [
        (format!("It is entered in 4 calls ({entered})."), ""),
        (
            format!("It is entered in 5 calls ({entered})."),
            "wrong-number",
        ),
        (
            format!("It deletes from 1 file what 1 commit wrote ({deleted})."),
            "",
        ),
        (
            format!("It deletes from 2 files ({deleted})."),
            "wrong-number",
        ),
        (format!("It deletes 1 line ({deleted})."), "wrong-number"),
        (
            format!("It is entered in 4 calls ({typed})."),
            "not-witnessed",
        ),
        (format!("It is tested ({entered})."), ""),
        (
            format!("It is not tested ({entered})."),
            "contradicts-coverage",
        ),
        (
            format!("It is not tested ({unentered})."),
            "no-coverage-fact",
        ),
        (format!("And print_label is not tested ({unentered})."), ""),
        (
            format!("And print_label is tested ({unentered})."),
            "contradicts-coverage",
        ),
        (format!("It is tested ({other_file})."), "no-coverage-fact"),
        (format!("It is tested ({deleted})."), "no-coverage-fact"),
        (format!("That line is clean ({other_file})."), ""),
        (
            format!("That function is clean ({entered})."),
            "unevaluated-called-clean",
        ),
        (
            format!("The change is clean ({deleted})."),
            "unevaluated-called-clean",
        ),
        ("Whether it is tested was not measured.".to_owned(), ""),
    ] {
        assert_eq!(faults_with(&desk, &sentence), expected, "{sentence}");
    }
}

#[test]
fn a_cited_line_exists_and_a_quote_stands_near_it() {
    let desk = Desk::with_slots();
    let quoting = |line: u32| format!("See src/slots.c:L{line}:\n```c\nreturn slots[index];\n```");
    let invented = "```\nstrcpy(buf, input);\n```";
    for (more, expected) in [
        ("See src/slots.c:L41.".to_owned(), ""),
        ("See src/slots.c:L42.".to_owned(), "line-not-found"),
        ("See src/slots.c:L0.".to_owned(), "line-not-found"),
        ("See src/slots.c:L9-L7.".to_owned(), "line-not-found"),
        ("See gone.c:9.".to_owned(), "file-not-found"),
        ("It listens on example.org:80.".to_owned(), ""),
        (quoting(12), "misquoted"),
        (quoting(13), ""),
        (quoting(19), ""),
        (quoting(20), "misquoted"),
        (
            "Further down:\n```c\nreturn print_label(argv[2]);\n```".to_owned(),
            "",
        ),
        (format!("See src/slots.c:L16:\n{invented}"), "misquoted"),
        (format!("The source reads:\n{invented}"), "misquoted"),
        (format!("Compare:\n{invented}"), ""),
        (format!("The vulnerable code prints:\n{invented}"), ""),
    ] {
        assert_eq!(faults_with(&desk, &more), expected, "{more}");
    }
}

#[test]
fn a_dismissal_may_rest_on_a_line_that_never_runs_or_on_what_git_shows() {
    let desk = Desk::with_slots();
    for (command, expected) in [
        ("python3 poc/leak.py", ""),
        ("git show HEAD:src/slots.c", ""),
        ("git show HEAD:README.md", "proves-nothing"),
        ("git ls-files src/slots.c", "proves-nothing"),
        ("git diff HEAD -- src/slots.c", "proves-nothing"),
    ] {
        let report = format!(
            "BUG #1 FALSE POSITIVE - no overflow\nEvidence: src/slots.c:L25\nGate 2 FAIL: nobody calls it\nReproduce: {command}\n"
        );
        assert_eq!(
            faults(&desk, &report, "--verify --allow-exec"),
            expected,
            "{command}"
        );
    }
}

#[test]
fn a_required_level_is_not_met_by_a_proof_that_never_ran() {
    let desk = Desk::with_slots();
    desk.write("report.md", sound());
    desk.onus("gate report.md --require cited").exits(0);
    desk.onus("gate report.md --require reached").exits(10);
}

#[test]
fn a_downgraded_finding_does_not_hold_in_the_ledgers_report() {
    let desk = Desk::with_slots();
    desk.write(
        "report.md",
        "BUG #1 FALSE POSITIVE - no overflow\nGate 2 FAIL: x\n",
    );
    assert_eq!(
        desk.json("gate report.md --ledger .onus", 10)["downgraded"],
        1
    );
    desk.onus("report").exits(10);
}

#[test]
fn a_fact_names_its_change_and_each_criterion_that_was_evaluated() {
    let desk = Desk::with_slots();
    desk.write("data", "SF:src/slots.c\nDA:16,0\nDA:23,4\nend_of_record\n");
    let measured = desk.json(
        "coverage --coverage data --line src/slots.c:16 --line src/slots.c:23",
        10,
    );
    let ids: Vec<_> = list(&measured["facts"])
        .iter()
        .map(|fact| text(&fact["id"]))
        .collect();
    assert_eq!(ids, ["coverage-1", "coverage-2"]);
    let evaluated = &measured["coverage"]["evaluated"][0];
    assert_eq!(
        (&evaluated["count"], text(&evaluated["producer"])),
        (&json!(2), "euthyna-coverage")
    );

    let audited = desk.json("audit --base base", 10);
    assert_eq!(audited["subject"]["head"], desk.tool("git rev-parse HEAD"));
    let evaluated = list(&audited["coverage"]["evaluated"]).iter();
    let kinds: Vec<_> = evaluated.map(|row| text(&row["kind"])).collect();
    assert_eq!(kinds, ["history", "reintroduction"]);
}
