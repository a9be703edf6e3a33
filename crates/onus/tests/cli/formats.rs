//! A ledger that any release stored opens whole.

use rusqlite::Connection;

use crate::postgres_server::Postgres;
use crate::support::*;
use crate::writer_support::Site;

/// A desk whose ledger is that one, and what is known of it.
fn released(name: &str) -> (Desk, Value) {
    let desk = Desk::new();
    desk.write(".onus/ledger.db", std::fs::read(vector(&format!("formats/{name}.db"))).unwrap());
    (desk, read_json(vector(&format!("formats/{name}.json"))))
}

fn database(desk: &Desk) -> Connection {
    Connection::open(desk.path(".onus/ledger.db")).unwrap()
}

fn assert_whole(onus: impl Fn(&str) -> Ran, expected: &Value) {
    assert_eq!(onus("verify --json").exits(0).json()["root"], expected["root"]);
    if let Some(completion) = expected.get("completion") {
        assert_eq!(onus("report --json").exits(10).json()["completion"]["id"], *completion);
    }
    if let Some(action) = expected["action"].as_str() {
        let attributed = onus(&format!("attribute {}", &action[..12]));
        match expected["motive"].as_str() {
            Some(motive) => attributed.exits(2).says(motive),
            None => attributed.exits(0).says("user-1"),
        };
    }
}

fn assert_goes_on(onus: impl Fn(&str) -> Ran, expected: &Value) {
    onus("exec -- true").exits(0);
    let new = onus("action t").exits(0).stdout;
    let listed = onus("log --kind action --json").exits(0).json();
    for action in [new.trim()].into_iter().chain(expected["action"].as_str()) {
        assert_mentions(&listed, action);
        onus(&format!("redact {action} --why secret")).exits(0);
        assert_eq!(onus(&format!("show {action} --json")).json()["redacted"], true);
    }
    onus("verify").exits(0);
}

#[test]
fn each_released_format_opens_whole_and_a_newer_one_is_refused() {
    for name in ["1", "1-writer", "2", "2-five-jobs"] {
        let (desk, expected) = released(name);
        assert_whole(|line| desk.onus(line), &expected);
        assert_goes_on(|line| desk.onus(line), &expected);
        database(&desk).execute_batch("PRAGMA user_version = 99").unwrap();
        desk.onus("log").exits(2).says("format version 99");
    }
}

#[test]
fn an_older_format_is_read_as_it_is_where_it_cannot_be_written() {
    let (desk, expected) = released("1-writer");
    let script = "mount --bind .onus .onus && mount -o remount,bind,ro .onus && exec \"$0\" \"$@\"";
    let unshare = ["--map-root-user", "--mount", "sh", "-c", script, ONUS];
    let onus = |line: &str| Ran::of(desk.command("unshare").args(unshare).args(words(line)));
    assert_whole(onus, &expected);
    onus("action t").exits(2).says("permissions");
    assert_eq!(database(&desk).query_row("PRAGMA user_version", [], |row| row.get(0)), Ok(1));
}

#[test]
fn an_older_format_is_read_on_a_full_disk() {
    let (desk, expected) = released("1-writer");
    let script =
        "cp .onus/ledger.db . && mount -t tmpfs -o size=72k none .onus && cp ledger.db .onus && exec \"$0\" \"$@\"";
    let unshare = ["--map-root-user", "--mount", "sh", "-c", script, ONUS];
    let onus = |line: &str| Ran::of(desk.command("unshare").args(unshare).args(words(line)));
    assert_whole(onus, &expected);
    onus("action t").exits(2).says("free space");
}

#[test]
fn an_upgrade_hides_no_tampering() {
    for gone in [
        "TRIGGER blobs_erase_by_redaction",
        "TRIGGER entries_no_delete",
        "INDEX entries_by_key",
        "INDEX entries_by_topic",
    ] {
        let (desk, _) = released("1");
        database(&desk).execute_batch(&format!("DROP {gone}")).unwrap();
        desk.onus("action t").exits(0);
        let said = desk.onus("verify --json");
        assert_mentions(&said.json(), &format!("`{}` was removed", gone.split_once(' ').unwrap().1));
    }
}

#[test]
fn a_caller_of_an_older_release_finds_a_new_action_by_its_id_and_its_kind() {
    let site = Site::new(Desk::new(), "");
    let _writer = site.serve();
    let mut keys = ["a", "b", "c"].map(|tool| {
        let id = site.post("agent", "action", &json!({"tool": tool})).1["id"].take();
        id.as_str().unwrap()["act_".len()..].to_owned()
    });
    keys.sort();
    let found = |low: &str, high: &str| {
        let rows = site.post("reader", "read", &json!({"rows": [{"keys": [low, high]}, 2]})).1;
        list(&rows).iter().map(|row| row["keys"]["key"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(found(&keys[1], &keys[1]), keys[1..2]);
    assert_eq!(found(&"0".repeat(64), &"f".repeat(64)), keys[..2]);
    assert_eq!(list(&site.post("reader", "read", &json!({"rows": [{"topic": ["action", null]}, 9]})).1).len(), 3);
    let candidates = json!({"candidates": ["0".repeat(64), "f".repeat(64), 2]});
    assert_eq!(site.post("reader", "read", &candidates).1, json!([0, 1]));
}

#[test]
fn the_owner_upgrades_postgres_and_every_role_keeps_its_rights() {
    let ((desk, expected), server) = (released("1-writer"), Postgres::start());
    let as_inserts = r"SELECT format('INSERT INTO onus.head VALUES (1, %Q, 0);', origin) || group_concat(replace(
        format('INSERT INTO onus.entries VALUES (%d, %s, %s, %s, %s, %s, NULL, NULL, %s);', idx, quote(leaf), quote(nodes),
        quote(key), quote(CAST(topic AS BLOB)), quote(subject), quote(body)), 'X''', '''\x'), '') FROM head, entries";
    let inserts: String = database(&desk).query_row(as_inserts, [], |row| row.get(0)).unwrap();
    let roles = "CREATE ROLE r LOGIN PASSWORD 'secret' IN ROLE onus_reader; CREATE ROLE a LOGIN PASSWORD 'secret' IN ROLE onus_appender";
    server.sql("owner", &[include_str!("../../../onus-ledger/src/postgres/1.sql"), &inserts, roles].concat()).unwrap();

    let on = |role: &str, line: &str| desk.onus(&format!("--ledger {} {line}", server.url(role)));
    on("a", "action t").exits(2).says("the role that owns the ledger");
    on("owner", "log").exits(0);
    assert_whole(|line| on("r", line), &expected);
    assert_goes_on(|line| on("owner", line), &expected);
    on("a", "action t").exits(0);
    let may_seal = |role| server.sql(role, "SELECT has_table_privilege('onus.pages', 'INSERT')").unwrap();
    assert_eq!(["a", "r"].map(may_seal), ["t", "f"]);
    let as_version_1 = "INSERT INTO onus.entries SELECT size, '', '', '', '', NULL, NULL, NULL, NULL FROM onus.head";
    assert!(server.sql("a", as_version_1).unwrap_err().contains("receipt"));
}
