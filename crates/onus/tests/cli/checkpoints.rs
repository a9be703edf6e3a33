use crate::support::*;
use crate::writer_support::*;

fn act(desk: &Desk, ledger: &str, times: usize) {
    (0..times).for_each(|_| drop(desk.onus(&format!("action t --ledger {ledger}")).exits(0)));
}

#[test]
fn a_proof_verifies_offline_here_and_in_go_and_an_altered_one_in_neither() {
    let desk = Desk::new();
    act(&desk, ".onus", 7);
    let key = text(&desk.json("checkpoint", 0)["verifier_key"]).to_owned();
    let go = |arguments: &[&str]| {
        Ran::of(
            desk.command("go")
                .args(arguments)
                .env("GO111MODULE", "off")
                .env("GOPATH", "/usr/share/gocode")
                .env("GOCACHE", repository().join("target/go")),
        )
    };
    go(&["vet", &peer("tlog.go")]).exits(0);
    go(&["build", "-o", "tlog", &peer("tlog.go")]).exits(0);
    let codes = |proof: &str, key: &str| {
        desk.write("proof", proof);
        (
            desk.onus(&format!("verify --proof proof --key {key} --ledger absent"))
                .code,
            Ran::of(
                desk.command(desk.path("tlog").to_str().unwrap())
                    .args([key, "proof"]),
            )
            .code,
        )
    };
    for index in [0, 3, 6] {
        let proof = desk.onus(&format!("prove {index}")).exits(0).stdout;
        assert_eq!(codes(&proof, &key), (0, 0));
        assert_eq!(
            codes(&proof.replace(&format!("index {index}"), "index 2"), &key),
            (10, 1)
        );
        assert_eq!(codes(&proof.replace("\n7\n", "\n8\n"), &key), (10, 1));
    }
    act(&desk, "other", 1);
    assert_eq!(
        codes(&desk.onus("prove 0 --ledger other").stdout, &key),
        (10, 1)
    );
}

#[test]
fn a_checkpoint_shows_what_a_forger_with_the_whole_store_did() {
    use onus_core::merkle::Frontier;
    type Forgery = fn(&mut Vec<(Value, Vec<u8>)>);
    let desk = Desk::new();
    for _ in 0..5 {
        act(&desk, "real", 1);
        desk.write(
            "last",
            desk.onus("checkpoint --ledger real").exits(0).stdout,
        );
    }
    let forgeries: [(Forgery, &str); 5] = [
        (|_| {}, "intact"),
        (
            |log| log[2].0["time"] = json!("2020-01-01T00:00:00.000Z"),
            "entry 2: the log is not the one",
        ),
        (|log| drop(log.remove(1)), "entry 1: the log is not the one"),
        (|log| log.swap(3, 4), "entry 3: the log is not the one"),
        (|log| log.truncate(3), "entry 3: it is missing"),
    ];
    for (forge, expected) in forgeries {
        // Each leaf and the whole tree are made again, so that the store agrees with itself.
        desk.tool("rm -rf forged");
        desk.onus("copy forged --ledger real").exits(0);
        let db = rusqlite::Connection::open(desk.path("forged/ledger.db")).unwrap();
        let read = |row: &rusqlite::Row<'_>| {
            Ok((
                serde_json::from_slice(&row.get::<_, Vec<u8>>(0)?).unwrap(),
                row.get(1)?,
            ))
        };
        let mut log: Vec<_> = db
            .prepare("SELECT leaf, body FROM entries")
            .unwrap()
            .query_map([], read)
            .unwrap()
            .map(Result::unwrap)
            .collect();
        forge(&mut log);
        db.set_db_config(
            rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER,
            false,
        )
        .unwrap();
        db.execute_batch(&format!(
            "DELETE FROM entries; UPDATE head SET size = {}",
            log.len()
        ))
        .unwrap();
        let mut tree = Frontier::default();
        for (index, (mut leaf, body)) in log.into_iter().enumerate() {
            leaf["index"] = json!(index);
            let leaf = onus_core::json::canonical(&leaf);
            let row = rusqlite::params![
                index,
                leaf,
                tree.push(&leaf),
                onus_core::Digest::of(&body).0,
                body
            ];
            db.execute(
                "INSERT INTO entries VALUES (?, ?, ?, ?, 'action', NULL, NULL, NULL, ?)",
                row,
            )
            .unwrap();
        }
        drop(db);
        let code = if expected == "intact" { 0 } else { 10 };
        desk.onus("verify --ledger forged")
            .exits(0)
            .says("would not show");
        desk.onus("verify --ledger forged --checkpoint real/checkpoints --key real/checkpoints/verifier.key")
            .exits(code)
            .says(expected);
        desk.onus("verify --ledger forged --checkpoint last")
            .exits(code);
    }
    act(&desk, "forged", 4);
    desk.onus("verify --ledger forged --checkpoint last")
        .exits(10)
        .says("one of the entries 0 to 4");
    desk.tool("cp -r real/checkpoints real/signing.key forged");
    desk.onus("checkpoint --ledger forged")
        .exits(10)
        .says("does not continue");
    desk.onus("copy forged --ledger real")
        .refused("other-ledger");
    act(&desk, "other", 1);
    desk.onus("verify --ledger other --checkpoint last")
        .exits(10)
        .says("a checkpoint is of");
}

#[test]
fn nothing_is_erased_but_what_a_redaction_names() {
    let desk = Desk::new();
    desk.write("long", "word ".repeat(1000));
    desk.onus("ingress --origin wiki long").exits(0);
    let id = |line: &str| desk.json(line, 0)["id"].take();
    let actions = [id("action kept"), id("action gone")];
    ["exec -- echo kept", "exec -- echo gone"]
        .into_iter()
        .for_each(|line| drop(desk.onus(line).exits(0)));
    let log = desk.json("log", 0);
    let [.., kept, gone] = list(&log["entries"]) else {
        panic!("too few entries")
    };
    for erased in [&actions[1], &gone["id"]] {
        desk.onus(&format!("redact {} --why secret", text(erased)))
            .exits(0);
    }
    desk.onus("exec -- echo gone").exits(0);
    let again = desk.json("verify", 0)["entries"].as_u64().unwrap() - 1;
    let in_place_of = |victim: &Value, erased: &Value| {
        format!(
            "UPDATE entries SET body = NULL, key = (SELECT key FROM entries WHERE idx = {erased}) WHERE idx = {victim}"
        )
    };
    for (change, fault) in [
        (String::new(), "intact"),
        (
            in_place_of(&json!(1), &json!(2)),
            "entry 1: its body was erased with no redaction",
        ),
        (
            in_place_of(&kept["index"], &gone["index"]),
            "its body was erased with no redaction",
        ),
        (
            format!(
                "UPDATE entries SET body = NULL, body_at = {} WHERE idx = {again}",
                gone["index"]
            ),
            "it repeats an entry that is not there",
        ),
        ("DELETE FROM blobs".to_owned(), "entry 0: its blob"),
        (
            "INSERT INTO entries VALUES (-1, '', '', '', '', NULL, NULL, NULL, NULL)".to_owned(),
            "no part of the log",
        ),
    ] {
        desk.tool("rm -rf forged");
        desk.onus("copy forged").exits(0);
        let db = rusqlite::Connection::open(desk.path("forged/ledger.db")).unwrap();
        db.set_db_config(
            rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER,
            false,
        )
        .unwrap();
        db.execute_batch(&change).unwrap();
        drop(db);
        desk.onus("verify --ledger forged")
            .exits(if change.is_empty() { 0 } else { 10 })
            .says(fault);
    }
}
