use std::process::Stdio;

use rusqlite::Connection;

use crate::support::*;

fn with_runs() -> Desk {
    let desk = Desk::new();
    for word in ["one", "two", "three"] {
        desk.onus(&format!("exec -- echo {word}")).exits(0);
    }
    desk
}

#[test]
fn triggers_keep_the_log_append_only() {
    let desk = with_runs();
    let db = Connection::open(desk.path(".onus/ledger.db")).unwrap();
    for sql in [
        "DELETE FROM entries",
        "UPDATE entries SET leaf = x'00'",
        "UPDATE entries SET body = NULL",
        "REPLACE INTO entries SELECT * FROM entries",
        "UPDATE head SET size = 0",
    ] {
        assert!(
            db.execute_batch(sql)
                .unwrap_err()
                .to_string()
                .contains("append-only"),
            "{sql}"
        );
    }
    desk.onus("verify").exits(0);
}

#[test]
fn verify_names_what_was_edited() {
    for (sql, fault) in [
        (
            "UPDATE entries SET body = replace(body, 'two', 'owt')",
            "entry 2: its body",
        ),
        (
            "UPDATE entries SET leaf = replace(leaf, 'witnessed', 'asserted') WHERE idx = 3",
            "entry 3",
        ),
        (
            "UPDATE entries SET body = NULL WHERE idx = 1",
            "entry 1: its body was erased with no redaction",
        ),
        (
            "UPDATE entries SET topic = 'hidden' WHERE idx = 1",
            "entry 1: the columns",
        ),
        (
            "DELETE FROM entries WHERE idx = 1",
            "entry 1: it is missing",
        ),
        ("DELETE FROM entries WHERE idx = 3", "should have 4 entries"),
        ("DROP TRIGGER entries_no_delete", "entries_no_delete"),
    ] {
        let desk = with_runs();
        let db = Connection::open(desk.path(".onus/ledger.db")).unwrap();
        db.set_db_config(
            rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER,
            false,
        )
        .unwrap();
        db.execute_batch(sql).unwrap();
        desk.onus("verify").exits(10).says(fault);
    }
}

#[test]
fn a_redaction_leaves_no_trace_of_the_secret() {
    let desk = Desk::new();
    desk.write("long", "hunter2 ".repeat(5000));
    let run = desk.json("exec -- cat long hunter2", 0);
    let unknown = desk.json("unknown open 'Is hunter2 the password?'", 0);
    desk.write("before.json", desk.onus("export --blobs blobs").stdout);
    desk.onus(&format!("redact {} --why ''", text(&run["evidence_id"])))
        .refused("usage");
    for id in [&run["evidence_id"], &unknown["unknown_id"]] {
        desk.onus(&format!("redact {} --why 'a password'", text(id)))
            .exits(0);
        assert_eq!(
            desk.json(&format!("show {}", text(id)), 0)["redacted"],
            true
        );
    }
    desk.onus("import before.json --blobs blobs")
        .exits(0)
        .says("stays erased");
    desk.onus("verify").exits(0);
    for file in std::fs::read_dir(desk.path(".onus")).unwrap() {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap())
                .contains("hunter2")
        );
    }
}

#[test]
fn what_was_erased_supports_nothing() {
    let desk = Desk::with_library("int f(unsigned char x) { return x; }");
    desk.claim("int f(unsigned char x)", "expect = 'x'");
    let sweep = desk.verdict("--run", 0)["supporting"][0].take();
    desk.onus(&format!("redact {} --why test", text(&sweep)))
        .exits(0);
    assert_eq!(
        desk.json("report", 2)["unknowns"][0]["standing"],
        "unbacked"
    );
    assert_eq!(desk.verdict("", 2)["unknown"]["status"], "open");
    desk.write(
        "b.json",
        desk.onus("export").exits(0).says("left out").stdout,
    );
    desk.onus("--ledger other import b.json").exits(0);
    desk.verdict("--run", 0);
    desk.onus("verify").exits(0);
}

#[test]
fn sixteen_processes_start_one_ledger_together() {
    let desk = Desk::with_library("int f(unsigned char x) { return x; }");
    desk.claim(
        "int f(unsigned char x)",
        "cases = [{ args = [1], returns = 1 }]",
    );
    let line = |n| {
        if n % 2 == 0 {
            format!("exec -- echo {n}")
        } else {
            "check claims.toml --run".to_owned()
        }
    };
    let children: Vec<_> = (0..16)
        .map(|n| {
            desk.command(ONUS)
                .args(words(&line(n)))
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap()
        })
        .collect();
    children
        .into_iter()
        .for_each(|child| drop(Ran::from(child.wait_with_output().unwrap()).exits(0)));
    assert_eq!(desk.records("exec").len(), 8);
    desk.onus("verify").exits(0);
}

#[test]
fn short_ids_must_be_unique() {
    let desk = Desk::new();
    desk.onus(&format!("import {}", vector("ledger/bundle.json")))
        .exits(0);
    desk.onus("show ev_2").refused("ambiguous-id");
    desk.onus("show 2b4f").exits(0).says("imported");
    desk.onus("show ev_ffff").exits(2);
}
