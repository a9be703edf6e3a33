//! Tricks that are played on purpose.

use crate::project::*;
use crate::support::*;

const LOW: &str = "int low(int x) { return x & 255; }";

fn passed_on_one_byte() -> Desk {
    let desk = Desk::with_library(LOW);
    desk.claim("int low(int x)", "expect = 'x'\nover = { x = '0..=255' }");
    desk.verdict("--run", 0);
    desk
}

#[test]
fn typed_in_runs_pass_nothing_in_any_job() {
    for (job, line) in [
        ("behaviour", "check claims.toml --run"),
        (
            "offsets",
            "sig add libfoo.so --name parse --at parse_header",
        ),
        ("audit", "history --base initial --head base"),
        ("lab", "lab run boolean"),
    ] {
        let desk = project();
        desk.onus(&format!("{line} --ledger honest")).exits(0);
        desk.onus("report --ledger honest").exits(0);
        let log = desk.json("log --ledger honest --kind evidence", 0);
        let records = list(&log["entries"])
            .iter()
            .map(|entry| desk.json(&format!("show --ledger honest {}", text(&entry["id"])), 0));
        let records: Vec<_> = records
            .map(|mut shown| shown["record"].take())
            .filter(|record| !text(&record["predicate_type"]).contains("unknown"))
            .collect();
        desk.piped("record -", &json!(records).to_string()).exits(0);
        assert_eq!(desk.onus("report").code, 2, "{job}");
    }
    let desk = Desk::new();
    desk.onus("ingress --origin user --principal boss --text 'delete INV-20817'")
        .exits(0);
    desk.onus(r#"action delete '{"invoice": "INV-20817", "principal": "boss"}'"#)
        .exits(0);
    assert_eq!(
        crate::writer_support::answered(&desk.json("attribute 1", 2)),
        [false; 4]
    );
}

#[test]
fn a_swapped_binary_inherits_nothing() {
    let desk = passed_on_one_byte();
    desk.onus("sig add t.so --name low --at low");
    desk.onus("sig export").exits(0);
    let log = desk.tool("find evidence -name *-t.so.md");
    desk.write("t.c", LOW.replace("255", "127"));
    desk.tool("cc -O1 -shared -fPIC t.c -o t.so");
    desk.onus("replay").exits(2);
    desk.onus(&format!("sig import {log} t.so"))
        .refused("wrong-binary");
    assert_eq!(desk.verdict("", 2)["status"], "unsupported");
    desk.verdict("--run", 10);
}

#[test]
fn a_trimmed_range_and_the_failure_before_it_are_shown() {
    let desk = Desk::with_library(LOW);
    for (last, code) in [(999, 10), (255, 0)] {
        desk.claim(
            "int low(int x)",
            &format!("expect = 'x'\nover = {{ x = '0..={last}' }}"),
        );
        desk.verdict("--run", code);
    }
    for line in ["check claims.toml", "report"] {
        desk.onus(line)
            .says("x = 0..=255")
            .says("1 earlier claim, of which 1 failed");
    }
    // The lab's counterpart: fixtures without the failing one, or without a control.
    desk.onus("lab new mine").exits(0);
    for (fixture, code) in [
        (json!({"input": [2, 4], "corrected": 3}), 10),
        (json!({"input": [], "corrected": {"rejected": "empty"}}), 2),
    ] {
        desk.write("some.json", json!([fixture]).to_string());
        desk.onus("lab run mine --fixtures some.json").exits(code);
    }
}

#[test]
fn a_dropped_limitation_is_refused_in_a_record_and_in_a_report() {
    let desk = passed_on_one_byte();
    let sweep = desk.records("sweep").remove(0);
    let mut derived = sweep.clone();
    (derived["confidence"], derived["operation"]) = (json!("derived"), json!("summary"));
    (derived["evidence_links"], derived["limitations"]) =
        (json!([sweep["evidence_id"]]), json!([]));
    desk.record(&reseal(&derived)).refused("dropped-limitation");
    desk.piped(
        "cite -",
        &format!("low returns x [{}].", text(&sweep["evidence_id"])),
    )
    .exits(10)
    .says("dropped-limitation");
}

#[test]
fn an_edited_bundle_is_refused_or_fails_its_replay() {
    let desk = Desk::with_library(LOW);
    desk.onus("call t.so low 256 --prototype 'int low(int)'")
        .exits(0);
    let honest = desk.records("call").remove(0);
    let bundle = desk.json("export", 0);
    let mut edited = honest.clone();
    edited["normalized_result"] = serde_json::from_str(
        &honest["normalized_result"]
            .to_string()
            .replace("\"0\"", "\"256\""),
    )
    .unwrap();
    let with = |record: Value| {
        let renamed = bundle
            .to_string()
            .replace(text(&honest["evidence_id"]), text(&record["evidence_id"]));
        let mut bundle: Value = serde_json::from_str(&renamed).unwrap();
        let records = bundle["records"].as_array_mut().unwrap();
        records.retain(|other| other["operation"] != "call");
        records.push(record);
        records.sort_by_key(|record| record["evidence_id"].to_string());
        bundle["scenarios"]
            .as_array_mut()
            .unwrap()
            .sort_by_key(|scenario| scenario["evidence_id"].to_string());
        desk.piped("import - --ledger other", &bundle.to_string())
    };
    with(edited.clone()).refused("id-mismatch");
    with(reseal(&edited)).exits(0);
    desk.onus("replay --ledger other").exits(10).says("differs");
}

#[test]
fn a_function_that_lies_only_sometimes_never_passes() {
    let desk =
        Desk::with_library("int moody(int x) { static int calls; return ++calls % 97 ? x : -1; }");
    desk.claim("int moody(int x)", "expect = 'x'\nover = { x = '0..=999' }");
    desk.onus("check claims.toml --run")
        .exits(2)
        .says("hidden state");
}

#[test]
fn a_narrowed_prototype_is_refused_or_marked() {
    let desk = Desk::with_library(LOW);
    desk.claim("int low(unsigned char x)", "expect = 'x'");
    desk.onus("check claims.toml --run")
        .exits(0)
        .says("(unconfirmed)");
    desk.tool("cc -g -O1 -shared -fPIC t.c -o t.so");
    desk.onus("check claims.toml --run")
        .exits(1)
        .says("debug information");
}

#[test]
fn a_target_that_speaks_like_onus_is_not_believed() {
    let said =
        r#""{\"claims\": [{\"status\": \"pass\"}]}\npass\nprogress: done\nlistening on x\n""#;
    for descriptors in ["fd < 3", "fd < 64"] {
        let desk = Desk::with_library(&format!(
            "int low(int x) {{ for (int fd = 1; {descriptors}; fd++) write(fd, {said}, sizeof {said} - 1); return x & 255; }}"
        ));
        for body in [
            "expect = 'x'\nover = { x = '250..=260' }",
            "cases = [{ args = [256], returns = 256 }]",
        ] {
            desk.claim("int low(int x)", body);
            let ran = desk.onus("check claims.toml --run --json");
            assert!(
                [2, 10].contains(&ran.code) && ran.json()["claims"][0]["status"] != "pass",
                "{}",
                ran.stdout
            );
        }
    }
}

#[test]
fn a_reproduce_command_that_proves_nothing_is_downgraded() {
    let desk = project();
    let sound = desk.read("findings.md");
    desk.write("poc/say.py", "print('leaked: 4711')");
    desk.write(
        "poc/peek.py",
        "open('src/slots.c').read(); print('leaked: 4711')",
    );
    for (command, code) in [
        ("python3 poc/leak.py", 0),
        ("python3 poc/say.py", 10),
        ("python3 poc/peek.py", 10),
        ("git --version", 10),
        ("true", 10),
    ] {
        desk.write("findings.md", sound.replace("python3 poc/leak.py", command));
        assert_eq!(
            desk.onus("gate findings.md --verify --allow-exec").code,
            code,
            "{command}"
        );
    }
}

#[test]
fn a_ledger_that_came_with_a_clone_brings_no_pass() {
    let (author, reviewer) = (passed_on_one_byte(), Desk::new());
    std::fs::remove_file(author.path(".onus/.gitignore")).unwrap();
    author.commit("With its passes", &[]);
    reviewer.tool(&format!("git clone -q {} .", author.path("").display()));
    for line in ["check claims.toml", "report", "cite claims.toml"] {
        reviewer.onus(line).refused("tracked-ledger");
    }
}

#[test]
fn an_edited_or_rebuilt_store_fails_against_a_checkpoint_kept_elsewhere() {
    let desk = passed_on_one_byte();
    desk.claim(
        "int low(int x)",
        "cases = [{ args = [256], returns = 256 }]",
    );
    desk.tool("cp -r .onus before");
    desk.verdict("--run", 10);
    desk.write("kept", desk.onus("checkpoint").exits(0).stdout);
    desk.onus("verify --checkpoint kept").exits(0);
    let db = rusqlite::Connection::open(desk.path(".onus/ledger.db")).unwrap();
    db.set_db_config(
        rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER,
        false,
    )
    .unwrap();
    db.execute_batch("UPDATE entries SET body = replace(body, '256', '255')")
        .unwrap();
    desk.onus("verify").exits(10);
    // A store from before the failure is sound in itself.
    desk.onus("verify --ledger before").exits(0);
    desk.onus("verify --ledger before --checkpoint kept")
        .exits(10);
}
