use crate::postgres_server::Postgres;
use crate::support::*;
use crate::writer_support::*;

#[test]
fn a_copy_has_the_same_root_and_roles_and_triggers_keep_it() {
    let (desk, server) = (Desk::new(), Postgres::start());
    let on = |role: &str, line: &str| desk.onus(&format!("--ledger {} {line}", server.url(role)));
    assert!(
        !on("owner", "verify")
            .exits(2)
            .says("no ledger")
            .stderr
            .contains("secret")
    );
    desk.onus("exec -- seq 5000").exits(0);
    let action = desk.json("action t", 0)["id"].take();
    let copied = || {
        desk.onus(&format!("copy {}", server.url("owner"))).exits(0);
        assert_eq!(
            on("owner", "verify --json").exits(0).json(),
            desk.json("verify", 0)
        );
    };
    copied();
    desk.onus(&format!("redact {} --why secret", text(&action)))
        .exits(0);
    copied();
    assert_eq!(on("owner", "export").stdout, desk.onus("export").stdout);

    server.sql("owner", "CREATE ROLE r LOGIN PASSWORD 'secret' IN ROLE onus_reader; CREATE ROLE a LOGIN PASSWORD 'secret' IN ROLE onus_appender").unwrap();
    on("r", "action t").refused("not-allowed");
    let action = on("a", "action t").exits(0).stdout;
    on("a", &format!("redact {action} --why secret")).refused("not-owner");
    on("owner", &format!("redact {action} --why secret")).exits(0);
    for statement in [
        "UPDATE onus.entries SET leaf = ''",
        "UPDATE onus.entries SET body = NULL",
        "DELETE FROM onus.entries",
        "TRUNCATE onus.entries",
        "TRUNCATE onus.blobs",
        "DELETE FROM onus.blobs",
        "UPDATE onus.head SET size = 0",
        "DELETE FROM onus.retry_keys",
        "TRUNCATE onus.labels",
        "INSERT INTO onus.entries VALUES (99, '', '', '', '', NULL, NULL, NULL, NULL)",
    ] {
        assert!(
            server
                .sql("owner", statement)
                .unwrap_err()
                .contains("append-only"),
            "{statement}"
        );
        assert!(server.sql("a", statement).is_err(), "{statement}");
    }
    let refused = |role| {
        list(&on(role, "drill --json").exits(10).json()["amendment_attempts"])
            .iter()
            .map(|attempt| attempt["refused_by"].is_string())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        ["r", "a", "owner"].map(refused),
        [[true; 4], [false, true, true, true], [false; 4]]
    );
    server.sql("owner", "CREATE ROLE n LOGIN NOINHERIT PASSWORD 'secret' IN ROLE onus_appender; GRANT USAGE ON SCHEMA onus TO n; GRANT SELECT ON ALL TABLES IN SCHEMA onus TO n").unwrap();
    assert!(!refused("n")[0], "it can become the appender");
    desk.write("checkpoint", on("r", "checkpoint").exits(0).stdout);
    on("r", "verify --checkpoint checkpoint").exits(0);
    server
        .sql(
            "owner",
            "ALTER TABLE onus.entries DISABLE TRIGGER entries_stay",
        )
        .unwrap();
    on("r", "verify").exits(10).says("entries_stay");
    server
        .sql("owner", "UPDATE onus.head SET format = 99")
        .unwrap();
    on("r", "log").exits(2).says("format version 99");
}

#[test]
fn rows_follow_the_log_without_a_gap_whatever_their_role_defines() {
    let (desk, server) = (Desk::new(), Postgres::start());
    let sql = |statements: &str| server.sql("owner", statements).unwrap();
    let act = || {
        desk.onus(&format!("--ledger {} action t", server.url("owner")))
            .exits(0)
    };
    act();
    // Each stands in for one of the server's own, and would run as the ledger's owner.
    let mut traps = "CREATE ROLE a LOGIN PASSWORD 'secret' IN ROLE onus_appender; CREATE SCHEMA own AUTHORIZATION a;
        CREATE FUNCTION own.cardinality(int8[]) RETURNS int LANGUAGE plpgsql AS 'BEGIN RAISE ''trap''; END';"
        .to_owned();
    for (left, right) in [
        ("int4", "int4"),
        ("int8", "int4"),
        ("int8", "int8"),
        ("name", "name"),
    ] {
        traps += &format!(
            "CREATE FUNCTION own.f({left}, {right}) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RAISE ''trap''; END';"
        );
        for sign in ["=", "+", "-", "<=", ">", "<>"] {
            traps += &format!(
                "CREATE OPERATOR own.{sign} (FUNCTION = own.f, LEFTARG = {left}, RIGHTARG = {right});"
            );
        }
    }
    sql(&traps);
    let insert = |places: &str| {
        let statements = format!(
            "BEGIN; SET search_path = own, pg_temp, pg_catalog; CREATE TEMP TABLE added AS SELECT 1::bigint idx;
             INSERT INTO onus.entries SELECT unnest('{{{places}}}'::bigint[]), '', '', '', '', NULL, NULL, NULL, NULL;
             SELECT size FROM onus.head; ROLLBACK"
        );
        server.sql("a", &statements)
    };
    let check = || {
        assert_eq!(
            ["", "1", "3, 1, 2"].map(|places| insert(places).unwrap()),
            ["1", "2", "4"]
        );
        for places in ["2", "1, 3", "-1", "-1, 1", "-1, 2"] {
            assert!(
                insert(places).unwrap_err().contains("has no gaps"),
                "{places}"
            );
        }
    };
    check();
}

#[test]
fn a_drill_tries_every_server_and_every_login_at_hand() {
    let server = Postgres::start();
    let standby = server.standby();
    // The writer's password is where a drill does not look.
    let site = Site::new(
        Desk::new(),
        &format!(
            "store = '{}'",
            standby.url_with(&server).replace(":secret", "")
        ),
    );
    let _writer = Serving::start(
        site.desk
            .command(ONUS)
            .args(["serve", "--config", "writer.toml"])
            .env("PGPASSWORD", "secret"),
        1,
    );
    let drill = || {
        Ran::of(
            site.command("agent", "drill --json")
                .env("HOME", site.desk.path(""))
                .env_remove("PGPASSFILE"),
        )
    };
    let may_delete = || {
        let report = drill().exits(10).json();
        let is_it =
            |attempt: &&Value| attempt["operation"] == "delete" && attempt["layer"] == "storage";
        list(&report["amendment_attempts"])
            .iter()
            .find(is_it)
            .unwrap()["refused_by"]
            .is_null()
    };
    let admit = |server: &Postgres, rule: &str| {
        std::fs::write(
            server.path("data/pg_hba.conf"),
            format!("{rule}\nhost all all all scram-sha-256"),
        )
        .unwrap();
        server.restart();
    };
    assert!(!may_delete());
    admit(&standby, "host all owner all trust");
    assert!(!may_delete());

    server
        .sql("owner", "CREATE ROLE admin LOGIN SUPERUSER PASSWORD 'a:b'")
        .unwrap();
    for (line, is_open) in [
        ("localhost:*:*:admin:a\\:b", true),
        ("*:*:postgres:*:secret", true),
        ("elsewhere:*:*:*:secret", false),
    ] {
        site.desk.write(".pgpass", line);
        assert_eq!(may_delete(), is_open, "{line}");
    }
    make_certificates(&site.desk);
    site.desk.tool(&format!(
        "cp cert.pem tls.key {}",
        server.path("data").display()
    ));
    site.desk.tool(&format!(
        "chown --reference {0} {0}/tls.key",
        server.path("data").display()
    ));
    server.set("ssl = on\nssl_cert_file = 'cert.pem'\nssl_key_file = 'tls.key'\nunix_socket_directories = '/tmp'");
    for rule in [
        "host all owner all trust",
        "hostnossl all owner all trust",
        "local all all trust",
    ] {
        admit(&server, rule);
        assert!(may_delete(), "{rule}");
    }
    // A guessed login that gets past the rights is no refusal, whatever stops it then.
    admit(&server, "local all a trust");
    let stopped_by = |state: &str| {
        let stop = format!(
            "CREATE OR REPLACE FUNCTION stop() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE {state}; END';
             CREATE OR REPLACE TRIGGER stop BEFORE INSERT ON onus.entries FOR EACH ROW WHEN (NEW.leaf = '') EXECUTE FUNCTION stop()"
        );
        server.sql("owner", &stop).unwrap();
        Ran::of(
            site.command("agent", "drill --json")
                .env("HOME", site.desk.path(""))
                .env("PGUSER", "a"),
        )
    };
    server
        .sql("owner", "CREATE ROLE a LOGIN IN ROLE onus_appender")
        .unwrap();
    let report = stopped_by("unique_violation").exits(10).json();
    let is_open =
        |attempt: &Value| attempt["operation"] == "append" && attempt["refused_by"].is_null();
    assert!(list(&report["amendment_attempts"]).iter().any(is_open));
    stopped_by("lock_not_available")
        .exits(2)
        .says("lock_not_available");
    admit(&server, "");
    assert!(!may_delete());
    assert!(standby.run("pg_ctl", "-D data -m immediate -w stop"));
    drill().exits(2).says(&standby.port.to_string());
}

#[test]
fn rows_beside_the_log_are_found() {
    let (desk, server) = (Desk::new(), Postgres::start());
    let on = |line: &str| desk.onus(&format!("--ledger {} {line}", server.url("owner")));
    let sql = |statements: &str| {
        server
            .sql(
                "owner",
                &format!("SET session_replication_role = replica; {statements}"),
            )
            .unwrap()
    };
    let copy = |place: i32| {
        format!(
            "INSERT INTO onus.entries SELECT {place}, leaf, nodes, key, topic, subject, query, body_at, body FROM onus.entries WHERE idx = 0"
        )
    };
    on("action t").exits(0);
    sql(&copy(-1));
    on("verify").exits(10).says("no part of the log");
    on("log").exits(10);
    sql("DELETE FROM onus.entries WHERE idx < 0");
    on("verify").exits(0);
    sql(&format!(
        "ALTER TABLE onus.entries DROP CONSTRAINT entries_pkey; {}",
        copy(0)
    ));
    on("verify").exits(10).says("no part of the log");
}

#[test]
fn tls_is_used_and_checked_as_the_url_asks() {
    let (desk, server) = (Desk::new(), Postgres::start());
    let log = |query: &str| desk.onus(&format!("log --ledger {}?{query}", server.url("owner")));
    let by_variable = |mode: &str| {
        Ran::of(
            desk.command(ONUS)
                .args(["log", "--ledger", &server.url("owner")])
                .env("PGSSLMODE", mode),
        )
    };
    log("sslmode=require").exits(2);
    by_variable("verify-full").exits(2);
    by_variable("disable").exits(0);
    make_certificates(&desk);
    desk.tool(&format!(
        "cp cert.pem tls.key {}",
        server.path("data").display()
    ));
    desk.tool(&format!(
        "chown --reference {0} {0}/tls.key",
        server.path("data").display()
    ));
    server.set("ssl = on\nssl_cert_file = 'cert.pem'\nssl_key_file = 'tls.key'");
    server.restart();
    log("sslmode=require").exits(0);
    log("sslmode=verify-full&sslrootcert=ca.pem").exits(0);
    log("sslmode=verify-full").exits(2).says("certificate");
}

#[test]
fn a_crowd_of_callers_takes_few_of_the_servers_connections() {
    let server = Postgres::start();
    let site = Site::new(Desk::new(), &format!("store = '{}'", server.url("owner")));
    let (_writer, together) = (site.serve(), std::sync::Barrier::new(150));
    let call = |number: usize| {
        let action = json!({"tool": "t", "arguments": "INV-447", "session": number.to_string()});
        together.wait();
        [
            site.post("agent", "action", &action).0,
            site.post("reader", "checkpoint", &json!({})).0,
        ]
    };
    std::thread::scope(|scope| {
        let callers: Vec<_> = (0..150)
            .map(|number| scope.spawn(move || call(number)))
            .collect();
        callers
            .into_iter()
            .for_each(|caller| assert_eq!(caller.join().unwrap(), [200, 200]));
    });
    let others = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'";
    assert!(server.sql("owner", others).unwrap().parse::<u32>().unwrap() <= 15);
    assert_eq!(site.json("reader", "verify", 0)["entries"], 150);
}

#[test]
fn an_action_without_a_key_is_recorded_once_across_a_lost_connection() {
    let server = Postgres::start();
    let site = Site::new(Desk::new(), &format!("store = '{}'", server.url("owner")));
    let _writer = site.serve();
    let act = |key: Option<&str>| {
        site.post(
            "agent",
            "action",
            &json!({"tool": "t", "idempotency_key": key}),
        )
        .1["index"]
            .take()
    };
    assert_eq!([act(Some("k")), act(None)], [0, 1]);
    let others =
        "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
    server
        .sql(
            "owner",
            &format!("SELECT pg_terminate_backend(pid, 5000) {others}"),
        )
        .unwrap();
    assert_eq!([act(None), act(None)], [2, 3]);
    assert_eq!(site.json("reader", "verify", 0)["entries"], 4);
}

/// The primary shows such a commit as soon as its connection is lost, and a failover would then lose it.
#[test]
fn a_commit_that_a_standby_lacks_is_not_acknowledged_on_a_second_try() {
    let server = Postgres::start();
    let site = Site::new(Desk::new(), &format!("store = '{}'", server.url("owner")));
    let _writer = site.serve();
    let sql = |statement: &str| server.sql("owner", statement).unwrap();
    // After status 503 a caller sends the same request again.
    let act = |key: &str| loop {
        let (status, answer) = site.post(
            "agent",
            "action",
            &json!({"tool": "t", "idempotency_key": key}),
        );
        if status != 503 {
            return answer["index"].clone();
        }
    };
    let waiting = || sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    let is_held_back = |acting: &std::thread::ScopedJoinHandle<'_, Value>| {
        eventually(|| acting.is_finished() || !waiting().is_empty());
        !acting.is_finished()
    };
    let standbys = |names: &str| {
        server.set(&format!("synchronous_standby_names = '{names}'"));
        sql("SELECT pg_reload_conf()");
    };
    assert_eq!(act("first"), 0);
    for (key, index) in [("new", 1), ("first", 0)] {
        standbys("absent");
        // The setting counts once the checkpointer has read it.
        sql("CHECKPOINT");
        std::thread::scope(|scope| {
            let acting = scope.spawn(|| act(key));
            let mut tries = vec![is_held_back(&acting)];
            if key == "new" {
                sql(&format!("SELECT pg_terminate_backend({}, 5000)", waiting()));
                tries.push(is_held_back(&acting));
            }
            standbys("");
            assert_eq!(acting.join().unwrap(), index);
            assert!(!tries.contains(&false), "{key}: {tries:?}");
        });
    }
    assert_eq!(site.json("reader", "verify", 0)["entries"], 2);
}
