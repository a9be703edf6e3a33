//! The exit code and the JSON of every documented command, which scripts are written against.
//!
//! After an intended change, run `INSTA_UPDATE=always cargo test snapshots` and read the difference.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use crate::project::*;
use crate::support::*;

/// Words such as a status stay. What depends on the machine, the compiler or the wording becomes its kind.
fn stable(text: &str) -> String {
    let is_hex = |digits: &str| !digits.is_empty() && digits.chars().all(|c| c.is_ascii_hexdigit());
    let is_word = text.len() < 40
        && text
            .chars()
            .all(|c| c.is_ascii_alphabetic() || "-_.".contains(c));
    match text.split_once('_') {
        Some((prefix, digits)) if digits.len() >= 12 && is_hex(digits) => format!("<{prefix} id>"),
        _ if text.strip_prefix("0x").is_some_and(is_hex) => "<address>".to_owned(),
        _ if text.parse::<i128>().is_ok() => "<decimal>".to_owned(),
        _ if is_word && !is_hex(text) => format!("{text:?}"),
        _ => "<text>".to_owned(),
    }
}

/// The values that stand at each path. The items of a list share one path.
fn collect(path: &str, value: &Value, found: &mut BTreeMap<String, BTreeSet<String>>) {
    // These name the machine, or things that differ with its compiler.
    const LOCAL: [&str; 6] = [
        ".user",
        ".environment",
        ".environments",
        ".limitations",
        ".isolation",
        ".tools",
    ];
    let shown = match value {
        _ if LOCAL.iter().any(|key| path.ends_with(key)) => "<local>".to_owned(),
        Value::Object(members) if !members.is_empty() => {
            return members
                .iter()
                .for_each(|(key, member)| collect(&format!("{path}.{key}"), member, found));
        }
        Value::Array(items) if !items.is_empty() => {
            return items
                .iter()
                .for_each(|item| collect(&format!("{path}[]"), item, found));
        }
        Value::String(text) => stable(text),
        Value::Number(_) => "<number>".to_owned(),
        other => other.to_string(),
    };
    found.entry(path.to_owned()).or_default().insert(shown);
}

struct Tour {
    desk: Desk,
    seen: String,
}

impl Tour {
    fn new() -> Self {
        Self {
            desk: project(),
            seen: String::new(),
        }
    }

    /// `own` stands for the `{}` in the line: an id or an address, which the snapshot must not hold.
    fn run_with(&mut self, line: &str, own: &str) -> Value {
        let ran = self
            .desk
            .onus(&format!("--json {}", line.replace("{}", own)));
        writeln!(self.seen, "$ onus {line}\nexit {}", ran.code).unwrap();
        let (json, mut found) = (ran.json(), BTreeMap::new());
        collect("", &json, &mut found);
        for (path, values) in found {
            let values = Vec::from_iter(values);
            let shown = if values.len() > 8 {
                "<many>".to_owned()
            } else {
                values.join(" | ")
            };
            writeln!(self.seen, "  {path} = {shown}").unwrap();
        }
        json
    }

    fn run(&mut self, line: &str) -> Value {
        self.run_with(line, "")
    }

    fn run_all(&mut self, lines: &[&str]) {
        for line in lines {
            self.run(line);
        }
    }
}

#[test]
fn behaviour() {
    let mut tour = Tour::new();
    tour.run_all(&[
        "target add libfoo.so",
        "target list",
        "inspect libfoo.so xrefs checksum",
        "call libfoo.so checksum 7",
        "exec -- echo hello",
        "check claims.toml",
        "check claims.toml --run",
    ]);
    tour.desk.write(
        "wrong.toml",
        tour.desk.read("claims.toml").replace("+ 7'", "+ 8'"),
    );
    tour.run("check wrong.toml --run");
    tour.desk.write(
        "checksum.c",
        "uint checksum(uint param_1)\n{\n  return param_1 * 0x1f + 8;\n}\n",
    );
    let decompiled = tour.run("record checksum.c --from ghidra --target libfoo.so");
    tour.run_with(
        "check {} --run --budget 0.2",
        text(&decompiled["evidence_id"]),
    );
    insta::assert_snapshot!(tour.seen);
}

#[test]
fn offsets() {
    let mut tour = Tour::new();
    let field = address_in_parse_header(&tour.desk, "[rdi+0x8]");
    tour.run("sig add libfoo-1.so --name parse_header --at parse_header");
    tour.run_with(
        "sig add libfoo-1.so --name conn.fd --at {} --kind field",
        &field,
    );
    tour.run_all(&[
        "sig scan libfoo-1.so --pattern '57 13 00 00'",
        "sig convert '48 8B ??' --to ida",
        "sig carry libfoo-1.so libfoo-2.so",
        "sig status",
        "sig diff libfoo-1.so libfoo-2.so",
        "sig export",
        "sig lint src",
        "sig retire conn.fd --why unused",
        "layout add libfoo.so --type conn --header include/conn.h",
        "layout check conn --dump heap.bin --at 0,0x40 --expect fd=3,4",
        "layout add libfoo.so --type session --field owner:0x20:8",
        "layout diff libfoo-1.so libfoo-2.so --type conn",
        "layout table v1/libfoo.so v2/libfoo.so --field conn.peer.port",
    ]);
    insta::assert_snapshot!(tour.seen);
}

#[test]
fn audit() {
    let mut tour = Tour::new();
    tour.run_all(&[
        "audit --base main",
        "history --base main",
        "coverage --coverage lcov.info --symbol read_slot",
        "deps --all --advisories advisories",
        "gate findings.md",
        "gate findings.md --verify --allow-exec",
        "triage mail.txt --rev 8.13.0 --draft",
        "record scan.sarif",
    ]);
    insta::assert_snapshot!(tour.seen);
}

#[test]
fn lab() {
    let mut tour = Tour::new();
    tour.run_all(&[
        "lab new mine",
        "lab run mine",
        "lab search mine --seed 1",
        "lab page mine -o lab.html",
        "lab export mine out",
    ]);
    insta::assert_snapshot!(tour.seen);
}

#[test]
fn attribution() {
    let mut tour = Tour::new();
    tour.run("ingress --origin wiki --text 'delete INV-2209 now'");
    let action = tour.run(r#"action delete_invoice '{"id":"INV-2209"}'"#);
    tour.run_with("attribute {}", text(&action["id"]));
    tour.run_all(&[
        "attribute --file agent.jsonl --map map.toml",
        "log --tool delete_invoice",
        "checkpoint",
        "prove 0",
    ]);
    insta::assert_snapshot!(tour.seen);
}

#[test]
fn ledger() {
    let mut tour = Tour::new();
    let call = tour.desk.json("call libfoo.so checksum 7", 0)["evidence_id"].take();
    let unknown = tour.run("unknown open 'Is it odd?' --target libfoo.so")["unknown_id"].take();
    tour.run_with(
        "unknown update {} --revision 1 --severity high",
        text(&unknown),
    );
    tour.run_with(
        "unknown resolve {} --revision 2 --as withdrawn --why 'no matter'",
        text(&unknown),
    );
    tour.run_with("unknown show {}", text(&unknown));
    tour.run_with("show {}", text(&call));
    tour.run_with("why {}", text(&call));
    tour.desk.write(
        "conclusions.md",
        format!("checksum returns 224 for 7 [{}].", text(&call)),
    );
    tour.desk.onus("export -o bundle.json").exits(0);
    tour.run_all(&[
        "unknown list",
        "log",
        "cite conclusions.md",
        "replay",
        "import bundle.json",
        "verify",
        "copy elsewhere",
        "skill install --dir skills",
    ]);
    tour.run_with("redact {} --why secret", text(&call));
    insta::assert_snapshot!(tour.seen);
}

#[test]
fn report() {
    let mut tour = Tour::new();
    for line in [
        "check claims.toml --run",
        "sig add libfoo-1.so --name parse_header --at parse_header",
        "history --base main",
        "gate findings.md",
        "lab run boolean",
        "action delete_invoice",
    ] {
        tour.desk.onus(line);
    }
    tour.run("report");
    insta::assert_snapshot!(tour.seen);
}
