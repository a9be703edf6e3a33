use crate::support::*;

pub fn sound() -> String {
    std::fs::read_to_string(vector("audit/01-true-positive.md")).unwrap()
}

/// The codes of all that the gate finds wrong.
#[track_caller]
pub fn faults(desk: &Desk, report: &str, flags: &str) -> String {
    desk.write("report.md", report);
    let ran = desk.onus(&format!("gate report.md --json {flags}"));
    let output = ran.json();
    let problems = list(&output["findings"])
        .iter()
        .chain([&output])
        .flat_map(|part| list(&part["problems"]));
    let codes: Vec<_> = problems.map(|problem| text(&problem["code"])).collect();
    ran.exits(if codes.is_empty() { 0 } else { 10 });
    codes.join(" ")
}

#[test]
fn every_sample_report_gets_its_verdict() {
    let desk = Desk::with_slots();
    for case in list(&read_json(vector("audit/expected.json"))["cases"]) {
        let line = format!(
            "gate {}",
            vector(&format!("audit/{}", text(&case["report"])))
        );
        let output = desk.json(&line, case["exit"].as_i64().unwrap() as i32);
        assert_eq!(output["downgraded"], list(&case["downgraded"]).len());
        if case["exit"] == 10 {
            assert_mentions(
                &output["findings"][0]["problems"],
                &text(&case["kind"])
                    .replace("line-past-end", "line-not")
                    .replace("hedge-word", "hedge")[..4],
            );
        }
        for run in case["extra_runs"].as_array().into_iter().flatten() {
            desk.tool(&format!(
                "git checkout -q {}",
                run["checkout"].as_str().unwrap_or("main")
            ));
            let flags: Vec<_> = list(&run["flags"]).iter().map(text).collect();
            desk.onus(&format!("{line} {}", flags.join(" ")))
                .exits(run["exit"].as_i64().unwrap() as i32);
            desk.tool("git checkout -q main");
        }
    }
    assert_eq!(desk.tool("git status --porcelain --ignored"), "");
}

#[test]
fn reports_read_the_same_however_they_are_typed() {
    let (desk, plain) = (Desk::with_slots(), sound());
    let bold = ["Evidence:", "Reproduce:", "Impact:", "Exploitability:"]
        .iter()
        .fold(plain.clone(), |text, label| {
            text.replace(label, &format!("\n- **{label}**"))
        });
    let chinese = [
        ("All gates passed.", "门禁全部通过。"),
        ("Evidence: ", "证据："),
        ("Reproduce: ", "复现："),
        ("Impact: ", "影响："),
        ("Exploitability: ", "可利用性："),
    ];
    let gates: String = (1..=6)
        .map(|number| format!("| Gate {number} | pass | seen |\n"))
        .collect();
    for typed in [
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        bold.replace("BUG #1 TRUE POSITIVE —", "### **Bug 1: True Positive** –"),
        plain
            .replace("src/slots.c:L16", "`src/slots.c:16`")
            .replace("python3 poc/leak.py", "`python3 poc/leak.py`"),
        plain.replace(
            " python3 poc/leak.py",
            "\n```sh\n$ python3 poc/leak.py\n```",
        ),
        format!("Bug reports are welcome.\n```\n{plain}```\n"),
        chinese
            .iter()
            .fold(plain.clone(), |text, (english, chinese)| {
                text.replace(english, chinese)
            }),
        plain.replace("All gates passed. ", "") + &gates,
    ] {
        assert_eq!(faults(&desk, &typed, ""), "", "{typed}");
        let finding = desk.json("gate report.md", 0)["findings"][0].take();
        assert_eq!(
            [
                &finding["evidence"]["file"],
                &finding["reproduce"],
                &finding["verdict"]
            ],
            ["src/slots.c", "python3 poc/leak.py", "TRUE POSITIVE"]
        );
    }
    desk.write("a b/é c.c", "int a;\n");
    assert_eq!(
        faults(
            &desk,
            &plain.replace("src/slots.c:L16 (commit fa54765)", "a b/é c.c:1"),
            ""
        ),
        ""
    );
    desk.write("report.md", "Nothing to see.");
    desk.onus("gate report.md").exits(2);
}

#[test]
fn each_rule_refuses_by_name() {
    let desk = Desk::with_slots();
    let edited = |old: &str, new: &str| sound().replace(old, new);
    let dismissal = |rest: &str| format!("BUG #1 FALSE POSITIVE - no overflow\n{rest}");
    for (report, expected) in [
        (edited("TRUE POSITIVE", "CONFIRMED"), "unparseable"),
        (edited("Exploitability: EASY", ""), "no-exploitability"),
        (
            edited("All gates passed.", &"Gate 1 PASS\n".repeat(6)),
            &*format!("{}gates-not-passed", "repeated-gate ".repeat(5)),
        ),
        (edited("src/slots.c", "../slots.c"), "outside-repository"),
        (edited("commit fa54765", "commit 76167e7"), "file-not-found"),
        (edited("poc/leak.py", "poc/absent.py"), "file-not-found"),
        (edited("8 to 11", "8 to 11, and\n  likely more"), "hedge"),
        (
            edited(
                "8 to 11",
                "8 to 11, though a comment says \"probably safe\"",
            ),
            "",
        ),
        (
            sound() + "\nSee src/slots.c:L16:\n```c\nreturn slots[index];  // unchecked\n```\n",
            "",
        ),
        (
            sound() + "\nSee src/slots.c:L16:\n```c\nreturn slots[index + 1];\n```\n",
            "misquoted",
        ),
        (
            sound() + "\nSuggested fix:\n```c\nif (index >= 8) return -1;\n```\n",
            "",
        ),
        (
            sound() + "### 🔴 BUG #2 TRUE POSITIVE - more\n",
            "no-evidence no-reproduce no-exploitability no-impact gates-not-passed",
        ),
        (
            sound() + "Gate 4 PoC: FAIL - it does not run\n",
            "verdict-contradicts-gates",
        ),
        (
            sound() + "Gate 6 (Environment): SKIPPED - no time\n",
            "verdict-contradicts-gates",
        ),
        (
            sound() + "| 2 Reachability | FAIL | nobody calls it |\n",
            "verdict-contradicts-gates",
        ),
        (
            sound() + "Gate 6 (Environment): who knows\n",
            "unreadable-gate",
        ),
        (
            sound()
                + "\nThe vulnerable logic, which should check:\n```c\nstrcpy(buf, input);\n```\n",
            "misquoted",
        ),
        (
            sound() + "\nSee `src/parser.c` line 900. Introduced in 0badc0d.\n",
            "file-not-found unknown-commit",
        ),
        (
            edited("8 to 11", "8 to 11; RCE is likely (heap permitting)"),
            "hedge",
        ),
        (
            edited(" (commit fa54765)", " — `index >= 8` is never checked"),
            "",
        ),
        (
            format!("- BUG #1 TRUE POSITIVE - a leak\n\n{}", sound()),
            "",
        ),
        (
            dismissal("Evidence: README.md:L1\nGate 2 FAIL: not an issue"),
            "vague-dismissal",
        ),
        (dismissal("Gate 2 FAIL: x"), "vague-dismissal"),
        (
            dismissal("Evidence: src/slots.c:L23\nGate 2 FAIL: x"),
            "vague-dismissal",
        ),
        (
            dismissal("Gate 5 FAIL: src/slots.c:L23 `if (len >= sizeof label)` returns"),
            "",
        ),
        (
            dismissal("Gate 5 FAIL: src/slots.c:L5 `if (len >= sizeof label)` returns"),
            "misquoted",
        ),
        (
            "BUG #1 INCONCLUSIVE - odd\nGate 2 NOT EVALUATED".to_owned(),
            "no-reason",
        ),
        (
            "BUG #1 INCONCLUSIVE - odd\nGate 2 PASS".to_owned(),
            "no-open-gate",
        ),
    ] {
        assert_eq!(faults(&desk, &report, ""), expected, "{report}");
    }
    desk.write(
        "report.md",
        "BUG #1 INCONCLUSIVE - odd\nGate 2 NOT EVALUATED: no time",
    );
    desk.onus("gate report.md")
        .exits(0)
        .says("report.md:1: warning[no-place]");
}

#[test]
fn a_full_audit_is_held_to_the_checklist() {
    let desk = Desk::with_slots();
    let path = desk.json("audit --base base --report --ledger .onus", 10)["report"].take();
    assert!(text(&path).contains("_EUTHYNA_AUDIT_2"));
    assert_ne!(desk.json("audit --base base --report", 10)["report"], path);
    desk.onus(&format!("gate {}", text(&path))).exits(2);
    let with = |finding: &str| {
        desk.read(text(&path))
            .replace("## Coverage", &format!("{finding}\n\n## Coverage"))
    };
    let finish = |report: String| report.replace("[ ]", "[x]").replace("TODO", "No.");
    let finding = &sound()[sound().find("BUG").unwrap()..];
    assert_eq!(faults(&desk, &finish(with(finding)), ""), "");
    let placeless = format!("{finding}\nBUG #2 INCONCLUSIVE - odd\nGate 2 NOT EVALUATED: no time");
    assert_mentions(
        &json!(faults(&desk, &finish(with(&placeless)), "")),
        "no-evidence",
    );
    assert_eq!(
        faults(&desk, &with(finding).replace("[ ]", "[x]"), ""),
        "unanswered-questions"
    );
    assert!(faults(&desk, &with(finding).replace("TODO", "No."), "").starts_with("checklist-open"));
    assert_eq!(
        faults(
            &desk,
            &finish(with(
                "BUG #1 INCONCLUSIVE - odd\nEvidence: README.md:1\nGate 2 NOT EVALUATED: no time"
            )),
            ""
        ),
        "flagged-fact-ignored"
    );
    assert_mentions(
        &json!(faults(
            &desk,
            &finish(with(finding)).replace("| advisory | not evaluable", "| advisory | clean"),
            ""
        )),
        "unevaluated-called-clean",
    );
    assert_mentions(
        &json!(faults(
            &desk,
            &format!("The audit is complete.\n{finding}"),
            ""
        )),
        "no-coverage-table history-not-run",
    );
}

#[test]
fn sarif_points_at_the_code_and_at_the_report() {
    let desk = Desk::with_slots();
    desk.write(
        "a report.md",
        sound() + &sound().replace("#1", "#2").replace(":L16", ":L99"),
    );
    let sarif = desk.onus("gate 'a report.md' --format sarif").exits(10);
    let validate = "import json, sys, jsonschema; jsonschema.validate(*(json.load(open(name)) for name in sys.argv[1:]))";
    for (file, code) in [
        (sarif.stdout.clone(), 0),
        (sarif.stdout.replace("\"review\"", "\"unsure\""), 1),
    ] {
        desk.write("out.sarif", file);
        let schema = repository().join("target/sarif-schema.json");
        Ran::of(
            desk.command(&crate::writer_support::python())
                .args(["-c", validate, "out.sarif"])
                .arg(schema),
        )
        .exits(code);
    }
    let results = sarif.json()["runs"][0]["results"].take();
    let seen: Vec<_> = list(&results)
        .iter()
        .map(|result| {
            [
                text(&result["ruleId"]),
                text(&result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]),
            ]
        })
        .collect();
    assert_eq!(
        seen,
        [
            ["true-positive", "src/slots.c"],
            ["line-not-found", "a%20report.md"],
            ["observation", "a%20report.md"]
        ]
    );
}

#[test]
fn a_refuted_finding_opens_no_alert() {
    let desk = Desk::with_slots();
    let run = desk
        .onus(&format!(
            "gate {} --format sarif",
            vector("audit/02-false-positive.md")
        ))
        .exits(0)
        .json()["runs"][0]
        .take();
    assert_eq!(
        (
            list(&run["results"]).len(),
            list(&run["properties"]["refuted"]).len()
        ),
        (0, 1)
    );
}

#[test]
fn a_proof_of_concept_is_read_wherever_it_stands_and_the_projects_own_code_is_not() {
    let desk = Desk::with_slots();
    let stub = "print(1)\n# TODO: send it\n";
    for name in ["run.py", "crash.py", "helper.py"] {
        desk.write(name, stub);
    }
    let run = |command: &str| sound().replace("python3 poc/leak.py", command);
    let carried = |name: &str, code: &str| format!("File: {name}\n```\n{code}```\n");
    for (report, expected) in [
        (
            sound() + &format!("\nThen:\n```python\n{stub}```\n"),
            "placeholder-in-poc",
        ),
        (sound() + &format!("\nThen:\n```\n{stub}```\n"), ""),
        (run("python3 run.py"), "placeholder-in-poc"),
        (run("python3 poc/leak.py crash.py"), "placeholder-in-poc"),
        (
            run("python3 poc/leak.py helper.py absent.py ../outside.py"),
            "",
        ),
        (
            run("python3 run.py").replace("src/slots.c:L16 (commit fa54765)", "run.py:L1"),
            "",
        ),
        (run("python3 ../outside.py"), "outside-repository"),
        (run("python3 made.py") + "Build: make\n", ""),
        (run("python3 -c \"import mock\""), "mock-in-poc"),
        (run("python3 poc/leak.py --with monkeypatch"), ""),
        (run("python3 poc/leak.py YOUR_KEY"), "placeholder-in-poc"),
        (
            run("python3 new.py")
                + &carried("new.py", "print('# TODO')\n")
                + &carried("b.c", "char *s = \"// TODO\";\n"),
            "",
        ),
        (
            run("python3 new.py")
                + &carried("b.c", "int a;\n")
                + &carried("new.py", "a = 4 // TODO\n"),
            "",
        ),
        (
            run("python3 new.py") + &carried("new.py", stub),
            "placeholder-in-poc",
        ),
    ] {
        assert_eq!(faults(&desk, &report, ""), expected, "{report}");
    }
    desk.onus("gate report.md").says("report.md:13:");
    desk.write(
        "report.md",
        sound() + "\nPoC:\n```python\nf()\ng()\n# TODO\n```\n",
    );
    desk.onus("gate report.md").exits(10).says("report.md:15:");
}

#[test]
fn each_part_of_a_verdict_is_needed() {
    let desk = Desk::with_slots();
    let dismissal = |rest: &str| format!("BUG #1 FALSE POSITIVE - no overflow\n{rest}");
    let placed = |rest: &str| dismissal(&format!("Evidence: src/slots.c:L23\n{rest}"));
    let open = |rest: &str| format!("BUG #1 INCONCLUSIVE - odd\nGate 2 NOT EVALUATED: {rest}");
    for (report, expected) in [
        (placed("Gate 2 FAIL: nobody calls it"), ""),
        (placed("Gate 2 FAIL: 没有任何调用者"), ""),
        (placed("Gate 2 FAIL: never called"), "vague-dismissal"),
        (placed("Gate 2 FAIL: 不会"), "vague-dismissal"),
        (placed("Gate 2 PASS"), "no-failed-gate"),
        (dismissal("Gate 2 FAIL: src/slots.c:L23"), ""),
        (dismissal("Gate 2 FAIL: nobody calls it"), "vague-dismissal"),
        (
            placed("Gate 2 FAIL: nobody calls it\nGate 7 PASS"),
            "no-such-gate",
        ),
        (
            placed("Gate 2 FAIL: nobody calls it\nAll gates passed."),
            "verdict-contradicts-gates",
        ),
        (placed("Gate 2 FAIL: it might be dead code"), "hedge"),
        (open("it is probably dead code"), ""),
        (open("no time\nImpact: it might crash"), ""),
        (open("no time\nImpact: it probably crashes"), "hedge"),
        (
            open("no time\nGate 3 FAIL: nobody calls it"),
            "verdict-contradicts-gates",
        ),
        (sound().replace("EASY", "purple"), "no-exploitability"),
        (sound().replace("EASY", "TBD"), "no-exploitability"),
    ] {
        assert_eq!(faults(&desk, &report, ""), expected, "{report}");
    }
    let is_cited = |report: &str| {
        desk.write("report.md", report);
        desk.onus("gate report.md --json").json()["findings"][0]
            .to_string()
            .contains("\"cited\"")
    };
    assert!(
        is_cited(&sound())
            && !is_cited(&open("no time"))
            && !is_cited(&(sound() + "See src/gone.c:L1."))
    );
}
