use crate::inspect::{PLATFORMS, cross_compile};
use crate::support::*;

const SOURCE: &str = r#"
#ifdef _WIN32
#define PUBLIC __declspec(dllexport)
#else
#define PUBLIC __attribute__((visibility("default")))
#endif
#define LOCAL __attribute__((noinline)) static
struct progress { long long head[PAD]; long long down, up; };
static volatile int counter;
static const char *volatile last;
#if PAD > 1
PUBLIC int added(int x) { return x * 77 + counter; }
#endif
LOCAL void set_down(struct progress *p, long long n) { p->down = n; }
LOCAL void set_up(struct progress *p, long long n) { p->up = n; }
LOCAL int parse(int x) { last = "cannot parse the header"; return PAD > 1 ? x * 98765 + (x >> 3) : x * 1234567; }
LOCAL int mix(int x) { counter += x; return (x ^ 0x5bd1e995) * 31 + counter; }
#if PAD == 1
LOCAL int gone(int x) { last = "this one goes away"; return x / 1234 - x % 77; }
PUBLIC int old_api(int x) { return gone(x) + 1; }
#endif
PUBLIC int receive(struct progress *p, int n) { set_down(p, n); return parse(n) + 1; }
PUBLIC int send(struct progress *p, int n) { set_up(p, n); return mix(n) * 3; }
PUBLIC long long uploaded(struct progress *p) { return p->up * 1000003; }
"#;

/// Builds `old` and `new`, stripped, and returns the address of a name in either. With PAD one more, `down` is where `up` was.
fn two_builds(desk: &Desk, platform: usize, pad: u32) -> impl Fn(&str, &str) -> String {
    desk.write("s.c", SOURCE);
    let (flags, format, _) = PLATFORMS[platform];
    for (name, pad) in [("old", 1), ("new", pad)] {
        cross_compile(
            desk,
            &format!(
                "{flags} -DPAD={pad} {}",
                if format == "pe" {
                    "-gdwarf -Wl,-debug:dwarf"
                } else {
                    ""
                }
            ),
            "s.c",
            &format!("{name}.full"),
        );
        desk.tool(&format!(
            "llvm-strip {} {name}.full -o {name}",
            if format == "mach-o" { "-x" } else { "" }
        ));
    }
    |build, name| {
        let symbols =
            desk.json(&format!("inspect {build}.full symbols --ledger truth"), 0)["result"].take();
        text(
            &list(&symbols)
                .iter()
                .find(|symbol| text(&symbol["name"]).trim_start_matches('_') == name)
                .expect(name)["rva"],
        )
        .to_owned()
    }
}

fn with_entries(desk: &Desk) {
    let rva = two_builds(desk, 0, 2);
    desk.write(
        "names.csv",
        format!(
            "\u{feff}My names\r\n\r\nName;RVA\r\nparse;{}\r\ncounter;{}\r\n",
            rva("old", "parse"),
            rva("old", "counter")
        ),
    );
    desk.onus("sig add old --from names.csv").exits(0);
}

#[test]
fn entries_are_carried_in_every_format_and_never_to_a_wrong_place() {
    for platform in [0, 2, 3, 7] {
        let desk = Desk::new();
        let (rva, names) = (
            two_builds(&desk, platform, 2),
            ["set_down", "set_up", "parse", "mix", "counter", "gone"],
        );
        desk.write(
            "names.csv",
            format!(
                "name,rva\n{}",
                names
                    .map(|name| format!("{name},{}\n", rva("old", name)))
                    .concat()
            ),
        );
        desk.onus("sig add old --from names.csv").exits(0);
        let carried = desk.onus("sig carry old new --json").json();
        for (name, entry) in names.iter().zip(list(&carried["entries"])) {
            assert_eq!(
                entry["new_rva"],
                if *name == "gone" {
                    Value::Null
                } else {
                    json!(rva("new", name))
                },
                "{platform}: {entry:#}"
            );
        }
        desk.onus("sig status").exits(10).says("E-006 gone");
        desk.onus("unknown list").says("Where is E-006");
        assert!(
            desk.read("evidence/patch-log.md")
                .contains("E-003 parse: re-derived")
        );
        desk.onus("sig diff old new").exits(0).says("re-derived");
    }
}

#[test]
fn a_field_is_carried_by_its_value_when_its_encoding_changes() {
    let desk = Desk::new();
    drop(two_builds(&desk, 0, 40));
    assert_eq!(
        desk.json("sig add old --name up --at uploaded --kind field", 0)["entries"][0]["value"],
        "0x10"
    );
    let entry = desk.json("sig carry old new", 0)["entries"][0].take();
    assert_eq!(
        [&entry["old_value"], &entry["new_value"]],
        ["0x10", "0x148"]
    );
    desk.onus("sig add old --name bad --at receive --kind field")
        .refused("does-not-resolve");
}

#[test]
fn twins_are_told_apart_by_their_callers_or_not_at_all() {
    let twin = |name| {
        format!(
            "__attribute__((noipa, used)) static int {name}(int x) {{ return x * 1234567 + 89; }}\n"
        )
    };
    let desk = Desk::with_library(&format!(
        "{}int user(int x) {{ return a(x ^ 0x7654321) + 1; }}",
        ["a", "b", "c"].map(twin).concat()
    ));
    let added = |name| {
        desk.json(&format!("sig add t.so --name {name} --at {name}"), 0)["entries"][0].take()
    };
    assert_eq!(
        [&added("a")["resolve"]["by"], &added("b")["status"]],
        ["reference", "ambiguous"]
    );
    desk.onus("sig status").exits(2);
    desk.write(
        "u.c",
        format!("int other(void) {{ return 1; }}\n{}", desk.read("t.c")),
    );
    desk.tool("cc -O1 -w -shared -fPIC u.c -o u.so -s");
    let entries = desk.json("sig carry t.so u.so", 2)["entries"].take();
    assert!(
        entries[0]["new_rva"].is_string()
            && entries[1]["new_rva"].is_null()
            && list(&entries[1]["candidates"]).len() >= 2,
        "{entries:#}"
    );
}

#[test]
fn a_scan_names_places_and_leaves_nothing_behind() {
    let desk = Desk::with_library(
        r#"__asm__(".section marks,\"ax\"\nstart: .byte 0x83,0x3D,0x10,0,0,0,5,0x60,0xBE,0xA0,0x11\n.text");"#,
    );
    let scan = |pattern: &str, code| {
        desk.json(
            &format!("sig scan t.so --sections marks --near-misses 1 --pattern '{pattern}'"),
            code,
        )["results"][0]
            .take()
    };
    assert_eq!(
        [
            &scan("A0 11", 0)["verdict"],
            &scan("A0 11 ??", 10)["verdict"],
            &scan("?? 00 00", 10)["verdict"]
        ],
        ["UNIQUE", "STALE", "AMBIGUOUS"]
    );
    assert_eq!(
        scan("60 BE A0 22", 10)["near_misses"][0]["indices"],
        json!([3])
    );
    desk.onus("sig scan t.so --pattern '?? ??'")
        .refused("bad-pattern");
    desk.onus("sig convert '48 ?? C3' --to ghidra")
        .exits(0)
        .says("48 .. c3");
    desk.write("cut", &std::fs::read(desk.path("t.so")).unwrap()[..2000]);
    desk.onus("sig scan cut --pattern C3").exits(2);
    desk.write(
        "list.json",
        r#"[{"name": "c", "pattern": "83 3D ?? ?? ?? ?? 05 60", "kind": "rip", "rip_offset": 2, "insn_len": 7}]"#,
    );
    let offset = desk
        .onus("sig carry t.so t.so --signatures list.json --json")
        .json()["offsets"][0]
        .take();
    let number = |key: &str| u64::from_str_radix(&text(&offset["old"][key])[2..], 16).unwrap();
    assert_eq!(
        (&offset["status"], number("resolved") - number("rva")),
        (&json!("UNCHANGED"), 0x17)
    );
    assert!(!desk.path(".onus").exists());
    Ran::of(
        desk.command(ONUS)
            .env_remove("ONUS_AUTHORIZATION")
            .args(words("sig add t.so --name a --at start")),
    )
    .refused("no-authorization");
}

#[test]
fn only_a_run_or_an_observation_refreshes() {
    let desk = Desk::new();
    with_entries(&desk);
    let digest = desk.tool("sha256sum old")[..64].to_owned();
    let entry = desk.json("sig status", 0)["entries"][0].take();
    let fields = format!(
        "name: parse, rva: {}, sig: `{}`, last_verified: 2020-01-31, verified_against: a trace",
        text(&entry["rva"]),
        text(&entry["signature"])
    );
    desk.write(
        "log.md",
        format!("SHA-256: {digest}\n\n## E-001 - parse\n{fields}\n"),
    );
    desk.onus("sig import log.md")
        .exits(10)
        .says("2020-01-31 (asserted)");
    desk.onus("sig depend counter --on E-001").exits(0);
    desk.onus("sig depend E-001 --on E-002")
        .refused("dependency-cycle");
    let statuses = |flags: &str, code| {
        list(&desk.json(&format!("sig status {flags}"), code)["entries"])
            .iter()
            .map(|entry| text(&entry["status"]).to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        [
            statuses("--as-of 2020-03-31", 0),
            statuses("--as-of 2020-04-01", 0),
            statuses("--as-of 2020-08-01", 10)
        ],
        ["fresh fresh", "recheck fresh", "stale suspect"]
    );
    desk.onus("sig add old --from names.csv").exits(0);
    desk.onus("sig verify -- true").exits(2);
    desk.onus("sig verify -- sh -c 'echo E-001; exit 1'")
        .exits(10);
    desk.onus("sig verify -- echo E-001 FAILED").exits(10);
    desk.onus("sig verify E-001 --observed seen --date 2999-01-01")
        .refused("usage");
    desk.onus("sig carry old new").exits(0);
    assert_eq!(statuses("", 10), "stale suspect");
    desk.onus("sig verify -- echo ok E-001").exits(0);
    assert_eq!(statuses("", 0), "fresh fresh");
    desk.onus("sig retire E-001").exits(0);
    assert_eq!(statuses("", 10), "suspect retired");
}

#[test]
fn the_log_is_stable_and_reads_back() {
    let desk = Desk::new();
    with_entries(&desk);
    desk.onus("sig reject E-001 --what '48 89' --why 'too common'")
        .exits(0);
    desk.onus("sig export").exits(0);
    let stem = format!("{}-old", &desk.tool("sha256sum old")[..8]);
    let log = desk.read(&format!("evidence/{stem}.md"));
    for part in [
        "## E-002 — counter",
        "RIP-relative pointer",
        "cannot parse the header",
        "Disassembly context",
        "Wildcards",
        "`48 89`: too common",
    ] {
        assert!(log.contains(part), "{part}\n{log}");
    }
    desk.tool(&format!("sha256sum -c evidence/{stem}.sha256"));
    desk.tool(&format!("cc -fsyntax-only -w evidence/{stem}.h"));
    desk.tool(&format!(
        "rustc --crate-type lib --crate-name table evidence/{stem}.rs"
    ));
    let table = |ledger| {
        desk.onus(&format!("sig export --format c --ledger {ledger}"))
            .exits(0)
            .stdout
    };
    desk.onus(&format!(
        "sig import evidence/{stem}.md old --ledger second"
    ))
    .exits(0);
    assert_eq!(table(".onus"), table("second"));
    desk.onus(&format!("sig import evidence/{stem}.md new"))
        .refused("wrong-binary");
    desk.write("lie.md", log.replacen("| rva | 0x", "| rva | 0x1", 1));
    desk.onus("sig import lie.md --ledger second")
        .exits(10)
        .says("broken");

    desk.onus("sig carry old new").exits(0);
    desk.onus("sig export").exits(0);
    assert!(
        desk.read(&format!("evidence/archive/{stem}.md")) == log
            && !desk.path(&format!("evidence/{stem}.md")).exists()
    );
    desk.write("evidence/README.md", "mine");
    desk.onus("sig export").refused("written-by-hand");
    desk.write("bundle.json", desk.onus("export").stdout);
    desk.onus("import bundle.json --ledger third").exits(0);
    desk.onus("sig status --ledger third").exits(2);
}

#[test]
fn lint_holds_constants_against_entries() {
    let desk = Desk::new();
    with_entries(&desk);
    desk.onus("layout add old --type conn --field fd:0:4:HIGH:conn.h --field owner:0x20:8")
        .exits(0);
    let rva = text(&desk.json("sig status", 2)["entries"][0]["rva"]).to_owned();
    for (source, flags, code, expected) in [
        (
            format!("// E-001\nconst uint64 OFF_A = {rva};\n#define CONN_OWNER 0x20 // e-3 UNVERIFIED"),
            "",
            0,
            "unverified dead-entry",
        ),
        (
            "enum { OFF_G = 1, OFF_H = 2 };\nconstexpr int OFF_I{3};\nconst int OFF_J =\n4 / 2;\nif (OFF_K == 1) {}"
                .to_owned(),
            "",
            10,
            "uncited uncited uncited uncited dead-entry dead-entry dead-entry",
        ),
        (format!("pub const OFF_A: usize = {rva}; // E-001"), "--as-of 2999-01-01", 10, "stale dead-entry dead-entry"),
        (
            "#define OFF_A 0x1\nOFF_B = 2 # E-009\nconst int C = 3; // E-002\n#define CONN_OWNER 32 // E-003"
                .to_owned(),
            "",
            10,
            "uncited missing-entry wrong-value low-confidence dead-entry",
        ),
    ] {
        desk.write("src/a.c", source);
        let findings = desk.json(&format!("sig lint src {flags}"), code)["findings"].take();
        assert_eq!(
            list(&findings).iter().map(|finding| text(&finding["category"])).collect::<Vec<_>>().join(" "),
            expected
        );
    }
    for (value, code) in [(rva.as_str(), 0), ("0x99", 10)] {
        for source in [
            format!("const OFF_A uintptr = {value} // E-001"),
            format!("const (\n\tOFF_A uint64 = {value} // E-001\n)"),
        ] {
            desk.write("a.go", source);
            desk.onus("sig lint a.go").exits(code).says(if code == 0 {
                "dead-entry"
            } else {
                "wrong-value"
            });
        }
    }
    desk.write("none.csv", "field,offset,size\n");
    desk.onus("layout add old --type conn --from none.csv")
        .exits(2)
        .says("lists no field");
}

#[test]
fn what_was_replaced_or_reordered_is_never_answered_wrongly() {
    let local = "__attribute__((noipa)) static";
    for (old, new) in [
        (
            format!(
                "{local} void it(void) {{ puts(\"close\"); }} void *hook(void) {{ return it; }}"
            ),
            format!(
                "{local} void other(void) {{ puts(\"error\"); }} void *hook(void) {{ return other; }}"
            ),
        ),
        (
            "int it(int x) { return x * 1234567 + 3; }".to_owned(),
            "int other(int x) { return x * 1234567 + 3; }".to_owned(),
        ),
        (
            "static int it, b; void f(void) { printf(\"it %d\", it++); printf(\"b %d\", b++); }"
                .to_owned(),
            "static int it, b; void f(void) { printf(\"b %d\", b++); printf(\"it %d\", it++); }"
                .to_owned(),
        ),
    ] {
        let desk = Desk::new();
        for (name, source) in [("old", old), ("new", new)] {
            desk.write(
                "t.c",
                format!(
                    "#include <stdio.h>\nint first(void) {{ return 1; }}\n{source}\nint last(void) {{ return 2; }}"
                ),
            );
            desk.tool(&format!("cc -O2 -w -shared -fPIC t.c -o {name}"));
        }
        desk.onus("sig add old --name it --at it").exits(0);
        let answer = desk.onus("sig carry old new --json").json()["entries"][0]["new_rva"].take();
        let truth =
            desk.onus("sig add new --name truth --at it --json").json()["entries"][0]["rva"]
                .clone();
        assert!(answer.is_null() || answer == truth, "{}", desk.read("t.c"));
    }
}
