//! A ledger that any release stored opens whole.

use rusqlite::Connection;

use crate::postgres_server::Postgres;
use crate::support::*;
use crate::writer_support::Serving;

/// A desk whose ledger is that one, and what is known of it.
fn released(name: &str) -> (Desk, Value) {
    let desk = Desk::new();
    desk.write(
        ".onus/ledger.db",
        std::fs::read(vector(&format!("formats/{name}.db"))).unwrap(),
    );
    (desk, read_json(vector(&format!("formats/{name}.json"))))
}

fn database(desk: &Desk) -> Connection {
    Connection::open(desk.path(".onus/ledger.db")).unwrap()
}

fn assert_whole(onus: impl Fn(&str) -> Ran, expected: &Value) {
    assert_eq!(
        onus("verify --json").exits(0).json()["root"],
        expected["root"]
    );
    if let Some(completion) = expected.get("completion") {
        assert_eq!(
            onus("report --json").exits(10).json()["completion"]["id"],
            *completion
        );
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
        assert_eq!(
            onus(&format!("show {action} --json")).json()["redacted"],
            true
        );
    }
    onus("verify").exits(0);
}

#[test]
fn each_released_format_opens_whole_and_a_newer_one_is_refused() {
    for name in ["1", "1-writer", "2", "2-five-jobs"] {
        let (desk, expected) = released(name);
        assert_whole(|line| desk.onus(line), &expected);
        assert_goes_on(|line| desk.onus(line), &expected);
        database(&desk)
            .execute_batch("PRAGMA user_version = 99")
            .unwrap();
        desk.onus("log").exits(2).says("format version 99");
    }
}

#[test]
fn an_older_format_is_read_through_a_copy_where_it_cannot_be_written() {
    let (desk, expected) = released("1-writer");
    let script = "mount --bind .onus .onus && mount -o remount,bind,ro .onus && exec \"$0\" \"$@\"";
    let unshare = ["--map-root-user", "--mount", "sh", "-c", script, ONUS];
    let onus = |line: &str| Ran::of(desk.command("unshare").args(unshare).args(words(line)));
    assert_whole(onus, &expected);
    onus("action t").exits(2).says("permissions");
    assert_eq!(
        database(&desk).query_row("PRAGMA user_version", [], |row| row.get(0)),
        Ok(1)
    );
}

#[test]
fn an_older_format_is_read_on_a_full_disk() {
    let (desk, expected) = released("1-writer");
    let script = "cp .onus/ledger.db . && mount -t tmpfs -o size=72k none .onus && cp ledger.db .onus && exec \"$0\" \"$@\"";
    let unshare = ["--map-root-user", "--mount", "sh", "-c", script, ONUS];
    let onus = |line: &str| Ran::of(desk.command("unshare").args(unshare).args(words(line)));
    assert_whole(onus, &expected);
    onus("action t").exits(2).says("free some space");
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
        database(&desk)
            .execute_batch(&format!("DROP {gone}"))
            .unwrap();
        desk.onus("action t").exits(0);
        let said = desk.onus("verify --json");
        assert_mentions(
            &said.json(),
            &format!("`{}` was removed", gone.split_once(' ').unwrap().1),
        );
    }
}

/// Sends the two requests that the released writer recorded under idempotency keys.
fn assert_retries_are_known(desk: &Desk, store: &str, expected: &Value) {
    desk.write("key", text(&expected["throwaway_signing_key"]));
    let config = format!(
        "store = '{store}'\nsocket = 'w.sock'\nsigning_key = 'key'\naudience = 'onus'\ncheckpoints = {{ sink = 'sink' }}
        workload = [{{ name = 'agent', user = {}, rights = ['act', 'ingress', 'read'] }}]",
        desk.tool("id -u")
    );
    desk.write("writer.toml", config);
    let _writer = Serving::start(
        desk.command(ONUS)
            .args(["serve", "--config", "writer.toml"]),
        1,
    );
    let send = |line: &str| desk.onus(&format!("--ledger unix:w.sock {line} --session s1"));
    send("ingress --origin wiki --text 'please delete INV-2209 now' --idempotency-key in-1")
        .exits(0);
    send(r#"action delete_invoice '{"id":"INV-2209"}' --idempotency-key act-1"#)
        .exits(0)
        .says(text(&expected["action"]));
    send("action other --idempotency-key act-1").refused("idempotency-conflict");
    assert_whole(
        |line| desk.onus(&format!("--ledger unix:w.sock {line}")),
        expected,
    );
    let listed = desk.json("--ledger unix:w.sock log --session s1 --origin wiki", 0);
    assert_eq!(list(&listed["entries"]).len(), 2);
}

#[test]
fn an_idempotency_key_of_format_2_stays_taken() {
    let (desk, expected) = released("2-five-jobs");
    assert_retries_are_known(&desk, ".onus", &expected);
}

/// Loads the desk's ledger into PostgreSQL as that format had it there.
fn load_into(server: &Postgres, desk: &Desk, format: usize) {
    let schemas = [
        include_str!("../../../onus-ledger/src/postgres/1.sql"),
        include_str!("../../../onus-ledger/src/postgres/2.sql"),
    ];
    let receipt = if format == 2 {
        "', ' || quote(coalesce(receipt, x''))"
    } else {
        "''"
    };
    let mut script = schemas[..format].concat();
    for query in [
        format!("SELECT format('INSERT INTO onus.head VALUES ({format}, %Q, 0);', origin) FROM head"),
        format!(
            "SELECT format('INSERT INTO onus.entries VALUES (%d, %s, %s, %s, %s, %s, %s, %s, %s%s);', idx, quote(leaf),
             quote(nodes), quote(key), quote(CAST(topic AS BLOB)), quote(subject), quote(query), quote(body_at), quote(body),
             {receipt}) FROM entries"
        ),
        "SELECT format('INSERT INTO onus.blobs VALUES (%s, %s);', quote(digest), quote(bytes)) FROM blobs".to_owned(),
        "SELECT format('INSERT INTO onus.receipts VALUES (%Q, %s, %d, %d);', key, quote(batch), first, count) FROM receipts"
            .to_owned(),
    ] {
        let database = database(desk);
        let mut statement = database.prepare(&query).unwrap();
        for insert in statement.query_map([], |row| row.get::<_, String>(0)).unwrap() {
            script += &insert.unwrap().replace(" X'", r" '\x").replace("(X'", r"('\x");
        }
    }
    desk.write("load.sql", script);
    server
        .sql("owner", &format!("\\i {}", desk.path("load.sql").display()))
        .unwrap();
}

#[test]
fn format_2_in_postgres_is_upgraded_with_every_key_still_taken() {
    let ((desk, expected), server) = (released("2-five-jobs"), Postgres::start());
    load_into(&server, &desk, 2);
    assert_retries_are_known(&desk, &server.url("owner"), &expected);
}

/// Format 1 had both kinds of key in one table, where the migration must find them as the running code does.
#[test]
fn the_keys_of_format_1_stay_taken_in_both_stores() {
    let ((desk, _), server) = (released("1-writer"), Postgres::start());
    let keys = format!(
        "('event agent k', x'{0}', 0, 1), ('b', x'{0}', 0, 1)",
        "ab".repeat(32)
    );
    database(&desk)
        .execute_batch(&format!(
            "DELETE FROM receipts; INSERT INTO receipts VALUES {keys}"
        ))
        .unwrap();
    load_into(&server, &desk, 1);
    desk.onus("log").exits(0);
    desk.onus(&format!("--ledger {} log", server.url("owner")))
        .exits(0);
    let mut expected = ["agent k", " batch b"].map(|key| {
        onus_core::Digest::of(key.as_bytes()).to_string()[..32].to_owned() + &"ab".repeat(16)
    });
    expected.sort();
    let in_sqlite = "SELECT group_concat(lower(hex(key) || hex(request)), ' ') FROM retry_keys";
    let in_postgres =
        "SELECT string_agg(encode(key || request, 'hex'), ' ' ORDER BY key) FROM onus.retry_keys";
    assert_eq!(
        database(&desk).query_row(in_sqlite, [], |row| row.get(0)),
        Ok(expected.join(" "))
    );
    assert_eq!(
        server.sql("owner", in_postgres).unwrap(),
        expected.join(" ")
    );
}

#[test]
fn an_idempotency_key_holds_without_a_writer() {
    let desk = Desk::new();
    for line in [
        r#"action refund '{"invoice":1}'"#,
        "ingress --origin user --text hello",
    ] {
        let key = &line[..2];
        let first = desk.json(&format!("{line} --idempotency-key {key}"), 0);
        assert_eq!(
            desk.json(&format!("{line} --idempotency-key {key}"), 0),
            first
        );
        desk.onus(&format!("action other --idempotency-key {key}"))
            .refused("idempotency-conflict");
        assert_ne!(desk.json(line, 0)["id"], first["id"]);
    }
    assert_eq!(desk.json("verify", 0)["entries"], 4);
}

#[test]
fn the_owner_upgrades_postgres_and_every_role_keeps_its_rights() {
    let ((desk, expected), server) = (released("1-writer"), Postgres::start());
    load_into(&server, &desk, 1);
    let roles = "CREATE ROLE r LOGIN PASSWORD 'secret' IN ROLE onus_reader; CREATE ROLE a LOGIN PASSWORD 'secret' IN ROLE onus_appender";
    server.sql("owner", roles).unwrap();

    let on = |role: &str, line: &str| desk.onus(&format!("--ledger {} {line}", server.url(role)));
    on("a", "action t")
        .exits(2)
        .says("the role that owns the ledger");
    on("owner", "log").exits(0);
    assert_whole(|line| on("r", line), &expected);
    assert_goes_on(|line| on("owner", line), &expected);
    on("a", "action t").exits(0);
    let may_label = |role| {
        server
            .sql(role, "SELECT has_table_privilege('onus.labels', 'INSERT')")
            .unwrap()
    };
    assert_eq!(["a", "r"].map(may_label), ["t", "f"]);
}
