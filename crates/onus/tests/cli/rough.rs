//! Kills, a full disk, crowds, closed pipes, and input far past the limits.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::project::*;
use crate::support::*;

/// Each command that writes to a ledger. The nth round of each gives entries of its own, where it can.
fn writing(desk: &Desk, n: usize) -> Vec<String> {
    desk.write(
        &format!("note-{n}.json"),
        json!({"operation": "note", "normalized_result": n}).to_string(),
    );
    desk.write(
        &format!("claims-{n}.toml"),
        desk.read("claims.toml")
            .replace("65535", &n.to_string())
            .replace("id = 'checksum'", &format!("id = 'c{n}'")),
    );
    [
        format!("call libfoo.so checksum {n}"),
        format!("exec -- echo {n}"),
        format!("check claims-{n}.toml --run"),
        format!("record note-{n}.json"),
        format!("unknown open question-{n}"),
        format!("sig add libfoo.so --name f{n} --at parse_header"),
        format!("layout add libfoo.so --type conn --name t{n}"),
        format!("action tool-{n}"),
        format!("ingress --origin wiki --text input-{n}"),
        format!("import {}", vector("ledger/bundle.json")),
    ]
    .into_iter()
    .chain(
        [
            "target add libfoo-2.so",
            "inspect libfoo.so strings",
            "sig carry libfoo.so libfoo-2.so",
            "history --base main",
            "gate findings.md",
            "lab run boolean",
        ]
        .map(str::to_owned),
    )
    .collect()
}

fn start(desk: &Desk, line: &str) -> Child {
    desk.command(ONUS)
        .arg("--json")
        .args(words(line))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

#[track_caller]
fn assert_kept(desk: &Desk, answers: &[String]) {
    desk.onus("verify").exits(0);
    let log = desk.onus("log --json -n 100000").exits(0).stdout;
    let all = answers.concat();
    let ids: Vec<_> = all
        .split('"')
        .filter(|word| {
            ["ev_", "unk_", "act_", "in_"]
                .iter()
                .any(|kind| word.strip_prefix(kind).is_some_and(|hex| hex.len() == 64))
        })
        .collect();
    assert!(ids.len() > 10);
    ids.iter()
        .for_each(|id| assert!(log.contains(id), "{id} was acknowledged, and is lost"));
}

fn begun() -> Desk {
    let desk = project();
    desk.onus("sig add libfoo.so --name first --at parse_header")
        .exits(0);
    desk
}

#[test]
fn each_writing_command_may_be_killed_at_any_moment() {
    let (desk, mut random, mut answers) = (begun(), fastrand::Rng::with_seed(9), Vec::new());
    let rounds: Vec<_> = (0..8).map(|n| writing(&desk, n)).collect();
    for command in 0..rounds[0].len() {
        let started = Instant::now();
        answers.push(
            Ran::from(
                start(&desk, &rounds[0][command])
                    .wait_with_output()
                    .unwrap(),
            )
            .stdout,
        );
        let whole = started.elapsed();
        for round in &rounds[1..] {
            let mut child = start(&desk, &round[command]);
            std::thread::sleep(whole.mul_f64(0.2 + random.f64()));
            child.kill().unwrap();
            answers.push(Ran::from(child.wait_with_output().unwrap()).stdout);
        }
    }
    for n in 0..8 {
        let id = desk.json(&format!("action secret-{n}"), 0)["id"].take();
        let mut child = start(&desk, &format!("redact {} --why secret", text(&id)));
        std::thread::sleep(Duration::from_micros(random.u64(..30_000)));
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    assert_kept(&desk, &answers);
}

#[test]
fn sixteen_different_commands_write_at_once() {
    let (desk, mut answers) = (begun(), Vec::new());
    for round in 0..2 {
        let children: Vec<_> = writing(&desk, round)
            .into_iter()
            .map(|line| (start(&desk, &line), line))
            .collect();
        assert_eq!(children.len(), 16);
        for (child, line) in children {
            let ran = Ran::from(child.wait_with_output().unwrap());
            assert!(ran.json()["error"].is_null(), "{line}: {}", ran.stderr);
            answers.push(ran.stdout);
        }
    }
    assert_kept(&desk, &answers);
}

#[test]
fn on_a_full_disk_each_writing_command_says_so_and_loses_nothing() {
    let desk = begun();
    let lines: Vec<_> = (0..3).flat_map(|n| writing(&desk, n)).collect();
    // The room shrinks from one command to the next, and grows again, so that writes break off at different places.
    let step = |(at, line): (usize, &String)| {
        let room = at * 37 % 400;
        format!(
            "cat /dev/zero > disk/ballast 2>/dev/null; truncate -s '<'$(($(stat -c %s disk/ballast) - {room}000)) disk/ballast 2>/dev/null\n\"$0\" --json --ledger disk/l {line} > answer-{at} 2>/dev/null\n"
        )
    };
    let steps: String = lines.iter().enumerate().map(step).collect();
    let script = format!(
        "mkdir disk && mount -t tmpfs -o size=16m tmpfs disk && mv .onus disk/l || exit 9\n{steps}cp -r disk/l .onus"
    );
    Ran::of(desk.command("unshare").args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        &script,
        ONUS,
    ]))
    .exits(0);
    let (refused, answers): (Vec<_>, Vec<_>) = (0..lines.len())
        .map(|at| desk.read(&format!("answer-{at}")))
        .partition(|answer| answer.starts_with("{\"error"));
    assert!(refused.len() > 5 && answers.iter().all(|answer| !answer.is_empty()));
    refused
        .iter()
        .for_each(|answer| assert!(answer.contains("free some space"), "{answer}"));
    assert_kept(&desk, &answers);
}

#[test]
fn a_closed_pipe_and_ctrl_c_end_quietly() {
    let desk = begun();
    for line in [
        "--help",
        "log",
        "export",
        "report --format html",
        "inspect libfoo.so strings",
        "completions bash",
        "sig status --json",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = Ran::of(desk.command(ONUS).args(words(line)).stdout(writer));
        assert!(
            [0, 2].contains(&ran.code) && ran.stderr.is_empty(),
            "{line}: {} {}",
            ran.code,
            ran.stderr
        );
    }
    desk.onus("lab new mine").exits(0);
    desk.write(
        "claims.toml",
        desk.read("claims.toml")
            .replace(
                "n * 31 + 7",
                "({ for (volatile int i = 0; i < 9999; i++); n * 31 + 7; })",
            )
            .replace("65535", "4294967295"),
    );
    for line in [
        "exec -- sleep 600",
        "check claims.toml --run --budget 9999",
        "lab search mine --tries 99999999",
        "import -",
        "view",
    ] {
        // A shell starts a background job with SIGINT ignored, and every descendant inherits that.
        let mut child = desk
            .command("env")
            .args(["--default-signal=INT", ONUS])
            .args(words(line))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let _still_open = child.stdin.take();
        std::thread::sleep(Duration::from_millis(500));
        desk.tool(&format!("kill -INT {}", child.id()));
        let ran = Ran::from(child.wait_with_output().unwrap());
        assert!(
            !ran.stderr.contains("panicked") && !ran.stderr.contains("error"),
            "{line}: {}",
            ran.stderr
        );
    }
    desk.onus("verify").exits(0);
}

#[test]
fn input_past_a_limit_is_refused_within_little_memory_and_processor_time() {
    let desk = begun();
    for huge in ["huge", "big/Cargo.lock", "big/advisory.json"] {
        desk.write(huge, "");
        std::fs::File::options()
            .write(true)
            .open(desk.path(huge))
            .unwrap()
            .set_len(1 << 36)
            .unwrap();
    }
    let deep = |open: &str| open.repeat(300_000);
    desk.write("deep.json", deep("["));
    desk.write(
        "deep-bundle.json",
        format!("{{\"records\": [{{\"parameters\": {}", deep("[")),
    );
    desk.write("deep.toml", format!("a = {}", deep("[")));
    desk.write("deep.xml", format!("<coverage>{}", deep("<a>")));
    desk.write(
        "deep/package-lock.json",
        format!("{{\"dependencies\": {}", deep("{\"a\":")),
    );
    desk.write("deep.txt", deep("("));
    let long_prototype = format!(
        "call libfoo.so checksum --prototype 'int f{}'",
        "(".repeat(9000)
    );
    let lines = [
        "check huge",
        "check deep.toml",
        "record huge",
        "record deep.json",
        "record /dev/zero",
        "import huge",
        "import deep-bundle.json",
        "import /dev/zero",
        "snapshot import huge",
        "snapshot import deep.json",
        "gate huge",
        "triage huge",
        "cite huge",
        "cite /dev/zero",
        "coverage --symbol f --coverage huge",
        "coverage --symbol f --coverage deep.xml",
        "deps --all --lockfile big/Cargo.lock",
        "deps --all --repo deep",
        "deps --all --advisories big",
        "history --base main --fixes huge",
        "sig scan libfoo.so --patterns huge",
        "sig scan libfoo.so --patterns deep.txt",
        "sig add libfoo.so --from huge",
        "sig import huge",
        "sig lint huge",
        "lab run huge",
        "lab run boolean --fixtures huge",
        "lab run boolean --fixtures deep.json",
        "attribute --file huge --map otel",
        "verify --checkpoint huge",
        "verify --proof huge --key k",
        "serve --config huge",
        "ingress huge --origin wiki",
        "inspect huge",
        &long_prototype,
    ];
    let failures = lines.iter().filter_map(|line| {
        let ran = Ran::of(
            desk.command("prlimit")
                .args(["--data=536870912", "--cpu=20", ONUS])
                .args(words(line)),
        );
        let is_refused = [1, 2].contains(&ran.code)
            && ran.stderr.len() + ran.stdout.len() < 4000
            && !ran.stderr.contains("out of memory");
        (!is_refused).then(|| format!("{:.60}: {} {:.300}", line, ran.code, ran.stderr))
    });
    assert_eq!(failures.collect::<Vec<_>>(), [""; 0]);
}
