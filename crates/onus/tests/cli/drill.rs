//! The drill, run under another user than the writer's. It needs root for that, and asks sudo.

use crate::postgres_server::Postgres;
use crate::support::*;
use crate::writer_support::*;

/// The files of a site that is set up as it should be, and where everyone can run onus.
fn site(settings: &str) -> Site {
    let site = Site::new(Desk::new(), settings);
    site.desk.tool(&format!("cp {ONUS} onus"));
    site.desk.tool("chmod -R a+rX,go-w .");
    site
}

/// What is not refused.
fn open_ways(site: &Site) -> String {
    let as_agent =
        "setpriv --reuid=61002 --regid=61002 --clear-groups env ONUS_SVID_FILE=agent.svid";
    let sudo = if site.desk.tool("id -u") == "0" {
        "env"
    } else {
        "sudo"
    };
    let ran = Ran::of(site.desk.command(sudo).args(words(&format!(
        "{as_agent} ./onus drill --json --ledger unix:w.sock"
    ))));
    let report = ran.json();
    let attempts = list(&report["amendment_attempts"])
        .iter()
        .chain(list(&report["other_attempts"]));
    let open = attempts
        .filter(|attempt| attempt["refused_by"].is_null())
        .map(|attempt| text(&attempt["operation"]));
    open.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_link_hides_no_folder_that_the_caller_may_write() {
    for (store, link) in [
        ("lib", "ln -s data/onus lib"),
        ("closed/store", "ln -s ../data/onus closed/store"),
    ] {
        let site = site(&format!("store = '{store}'"));
        site.desk.tool(&format!(
            "sh -c 'mkdir -m 755 data; mkdir -m 700 data/onus closed; {link}'"
        ));
        let _writer = site.serve();
        assert_eq!(open_ways(&site), "");
        site.desk.tool("chmod 777 data");
        assert_eq!(
            open_ways(&site),
            "append overwrite delete reorder",
            "{store}"
        );
    }
}

#[test]
fn a_sink_that_cannot_be_listed_is_safe_only_if_it_cannot_be_entered() {
    let site = site("");
    let _writer = site.serve();
    for (mode, open) in [("755", ""), ("700", ""), ("711", "alter-sink")] {
        site.desk.tool(&format!("chmod {mode} sink"));
        assert_eq!(open_ways(&site), open, "{mode}");
    }
}

#[test]
fn any_password_in_a_readable_configuration_is_a_way_in() {
    let server = Postgres::start();
    server
        .sql("owner", "CREATE ROLE w LOGIN SUPERUSER PASSWORD 'a/b c'")
        .unwrap();
    let site = site(&format!(
        "store = '{}'",
        server.url("w").replace("secret", "a/b c")
    ));
    let _writer = site.serve();
    assert_eq!(open_ways(&site), "append overwrite delete reorder");
    site.desk.tool("chmod 600 writer.toml");
    assert_eq!(open_ways(&site), "");
}

#[test]
fn a_reader_with_one_more_right_is_not_refused() {
    let (desk, server) = (Desk::new(), Postgres::start());
    let on = |role: &str, line: &str| desk.onus(&format!("--ledger {} {line}", server.url(role)));
    let sql = |statements: &str| server.sql("owner", statements).unwrap();
    on("owner", "action t").exits(0);
    let refused_with = |right: &str| {
        sql(&format!(
            "CREATE ROLE r LOGIN PASSWORD 'secret' IN ROLE onus_reader; {right}"
        ));
        let report = on("r", "drill --json").exits(10).json();
        sql("DROP OWNED BY r; DROP ROLE r");
        list(&report["amendment_attempts"])
            .iter()
            .filter(|attempt| attempt["refused_by"].is_string())
            .count()
    };
    assert_eq!(refused_with(""), 4);
    assert_eq!(refused_with("GRANT UPDATE ON onus.head TO r"), 3);
    assert_eq!(refused_with("GRANT INSERT ON onus.labels TO r"), 3);
    assert_eq!(refused_with("GRANT pg_write_server_files TO r"), 0);
    let may_join_any = sql("SHOW server_version_num").parse::<u32>().unwrap() < 160_000;
    assert_eq!(
        refused_with("ALTER ROLE r CREATEROLE"),
        if may_join_any { 0 } else { 4 }
    );

    // With the trigger of format 2 a reader could move the head, which the upgrade ends.
    server.start_over_in_format_2();
    on("owner", "log").exits(0);
    assert_eq!(refused_with(""), 4);

    // Nor is a view of its own read as the owner. A sequence keeps its count when the transaction fails.
    sql("CREATE ROLE r LOGIN PASSWORD 'secret' IN ROLE onus_reader; CREATE SEQUENCE onus.owners");
    let attach = || {
        let statements = "CREATE TEMP VIEW added AS SELECT nextval('onus.owners') idx; CREATE TEMP TABLE t (); GRANT ALL ON added TO PUBLIC;
            CREATE TRIGGER t AFTER INSERT ON t EXECUTE FUNCTION onus.grow(); INSERT INTO t DEFAULT VALUES";
        server.sql("r", statements).unwrap_err()
    };
    assert!(attach().contains("permission denied for function"));
    sql("GRANT EXECUTE ON FUNCTION onus.grow TO r");
    assert!(attach().contains("grows by its own rows"));
    assert_eq!(sql("SELECT is_called FROM onus.owners"), "f");
}
