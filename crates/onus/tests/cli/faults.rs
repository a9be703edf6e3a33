//! Whatever happens to the writer or its store, an acknowledged entry is there once.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::postgres_server::Postgres;
use crate::support::*;
use crate::writer_support::*;

fn request(key: &str) -> Value {
    json!({"tool": key, "idempotency_key": key})
}

#[track_caller]
fn assert_holds_exactly(site: &Site, acknowledged: impl IntoIterator<Item = (String, Value)>) {
    let log = site.json("reader", "log -n 10000000", 0);
    let stored: Vec<_> = list(&log["entries"])
        .iter()
        .map(|entry| (text(&entry["tool"]).to_owned(), entry["id"].clone()))
        .collect();
    let acknowledged: BTreeMap<_, _> = acknowledged.into_iter().collect();
    assert!(
        stored.len() == acknowledged.len()
            && stored.into_iter().collect::<BTreeMap<_, _>>() == acknowledged
    );
    site.onus("reader", "verify --checkpoint sink --key sink/verifier.key")
        .exits(0);
}

/// Clients retry each request until it is acknowledged. `disturb` gets a function that waits for some progress.
fn under_load<T>(site: &Site, disturb: impl FnOnce(&dyn Fn()) -> T) {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (done, progress, svid) = (
        &AtomicBool::new(false),
        &AtomicUsize::new(0),
        &site.desk.read("agent.svid"),
    );
    std::thread::scope(|scope| {
        let work = |number| {
            let (mut client, mut acknowledged, mut tries_left) = (site.client(), Vec::new(), 5000);
            while tries_left > 0 {
                let key = format!("{number}-{}", acknowledged.len());
                let (status, mut answer) = post(&mut client, svid, "action", &request(&key));
                if status != 200 {
                    tries_left -= i32::from(done.load(Relaxed));
                    std::thread::sleep(std::time::Duration::from_millis(2));
                    continue;
                }
                acknowledged.push((key, answer["id"].take()));
                progress.fetch_add(1, Relaxed);
                tries_left *= i32::from(!done.load(Relaxed));
            }
            acknowledged
        };
        let clients: Vec<_> = (0..4)
            .map(|number| scope.spawn(move || work(number)))
            .collect();
        let stop = Done(done);
        let _survivor = disturb(&|| {
            let before = progress.load(Relaxed);
            eventually(|| progress.load(Relaxed) > before);
        });
        drop(stop);
        assert_holds_exactly(
            site,
            clients
                .into_iter()
                .flat_map(|client| client.join().unwrap())
                .collect::<Vec<_>>(),
        );
    });
}

#[test]
fn two_hundred_kills_lose_and_double_nothing() {
    let site = Site::new(Desk::new(), "");
    under_load(&site, |progress| {
        for _ in 0..200 {
            let _killed = site.serve();
            progress();
        }
        site.serve()
    });
}

#[test]
fn restarts_of_postgres_lose_and_double_nothing() {
    let server = Postgres::start();
    let site = Site::new(Desk::new(), &format!("store = '{}'", server.url("owner")));
    let writer = site.serve();
    under_load(&site, |progress| {
        for _ in 0..3 {
            progress();
            server.restart();
        }
        progress();
    });
    let drill = site.json("agent", "drill", 10);
    assert_mentions(&drill["amendment_attempts"], "writer.toml");
    assert!(!drill.to_string().contains(":secret"));
    drop(writer);
}

#[test]
fn a_failover_to_a_synchronous_standby_loses_and_doubles_nothing() {
    let primary = Postgres::start();
    let standby = primary.standby();
    primary.set("synchronous_standby_names = '*'");
    primary.restart();
    let site = Site::new(
        Desk::new(),
        &format!("store = '{}'", primary.url_with(&standby)),
    );
    let _writer = site.serve();
    under_load(&site, |progress| {
        (0..20).for_each(|_| progress());
        site.onus("reader", "checkpoint").exits(0);
        assert!(
            primary.run("pg_ctl", "-D data -m immediate -w stop")
                && standby.run("pg_ctl", "-D data -w promote")
        );
        (0..20).for_each(|_| progress());
    });
}

#[test]
fn a_failover_that_loses_entries_is_found() {
    let primary = Postgres::start();
    let standby = primary.standby();
    let site = Site::new(
        Desk::new(),
        &format!("store = '{}'", primary.url_with(&standby)),
    );
    let _writer = site.serve();
    let act = |key: &str| site.post("agent", "action", &request(key)).1["index"].take();
    assert_eq!(act("kept"), 0);
    eventually(|| {
        standby
            .sql("owner", "SELECT size FROM onus.head")
            .as_deref()
            == Ok("1")
    });
    assert!(standby.run("pg_ctl", "-D data -w promote"));
    assert_eq!(act("lost"), 1);
    site.onus("reader", "checkpoint").exits(0);
    assert!(primary.run("pg_ctl", "-D data -m immediate -w stop"));

    // The lost entry's key is free again, and the log goes on from what is left of it.
    assert_eq!([act("later"), act("lost"), act("kept")], [1, 2, 0]);
    site.onus("reader", "verify").exits(0);
    site.onus("reader", "verify --checkpoint sink --key sink/verifier.key")
        .exits(10);
    assert_ne!(site.post("reader", "checkpoint", &json!({})).0, 200);
}

#[test]
fn an_error_at_each_file_system_call_of_a_commit_loses_and_doubles_nothing() {
    let site = Site::new(Desk::new(), "");
    let mut acknowledged = Vec::new();
    for (call, error) in [
        ("pwrite64", "EIO"),
        ("pwrite64", "ENOSPC"),
        ("fsync", "EIO"),
        ("pread64", "EIO"),
        ("fcntl", "EIO"),
    ] {
        for nth in 1.. {
            let (key, mut writer) = (format!("{call}-{error}-{nth}"), site.serve());
            let flags = format!(
                "-f -y -p {} -o trace -e trace={call} -e inject={call}:error={error}:when={nth}",
                writer.child.id()
            );
            let mut strace = site
                .desk
                .command("strace")
                .args(words(&flags))
                .stderr(std::process::Stdio::piped())
                .spawn()
                .unwrap();
            std::io::Read::read_exact(strace.stderr.as_mut().unwrap(), &mut [0]).unwrap();
            let (status, first) = site.post("agent", "action", &request(&key));
            writer.kill();
            strace.wait().unwrap();
            let _writer = site.serve();
            let (again, mut second) = site.post("agent", "action", &request(&key));
            assert!(
                again == 200 && (status != 200 || first == second),
                "{key}: {first} {second}"
            );
            acknowledged.push((key, second["id"].take()));
            if !site.desk.read("trace").contains("INJECTED") {
                assert!(nth > 1, "{call} was never made");
                break;
            }
            // SQLite goes on where a folder cannot be synced, which some file systems never can.
            let lost_data = site
                .desk
                .read("trace")
                .lines()
                .any(|line| line.contains("INJECTED") && line.contains("ledger.db"));
            assert!(
                status != 200 || !lost_data || !["pwrite64", "fsync"].contains(&call),
                "a failed {call} was acknowledged"
            );
        }
    }
    let _writer = site.serve();
    assert_holds_exactly(&site, acknowledged);
}

#[test]
fn a_full_disk_refuses_and_then_goes_on() {
    let site = Site::new(Desk::new(), "");
    let script = "mkdir store && mount -t tmpfs -o size=4m tmpfs store && head -c 2m /dev/zero > store/ballast && exec \"$0\" serve --config writer.toml";
    let writer = Serving::start(
        site.desk
            .command("unshare")
            .args(["--map-root-user", "--mount", "sh", "-c", script, ONUS]),
        1,
    );
    let record = |key: usize| {
        Some(site.post("agent", "action", &request(&key.to_string())))
            .filter(|(status, _)| *status == 200)
            .map(|(_, mut answer)| (key.to_string(), answer["id"].take()))
    };
    let mut acknowledged: Vec<_> = (0..10_000).map_while(record).collect();
    assert_eq!(
        site.post("agent", "action", &request(&acknowledged.len().to_string()))
            .1["error"]["code"],
        "disk-full"
    );
    std::fs::remove_file(format!("/proc/{}/cwd/store/ballast", writer.child.id())).unwrap();
    acknowledged.push(record(acknowledged.len()).unwrap());
    assert_holds_exactly(&site, acknowledged);
}
