use crate::support::*;

fn statuses(desk: &Desk, report: &str, code: i32) -> Vec<String> {
    desk.write("report.md", report);
    let show = |citation: &Value| {
        let parts = ["kind", "text", "status", "whereabouts"].map(|key| {
            citation[key]
                .as_str()
                .unwrap_or_default()
                .lines()
                .next()
                .unwrap_or_default()
                .to_owned()
        });
        parts.join(" ").trim_end().to_owned()
    };
    list(&desk.json("triage report.md", code)["citations"])
        .iter()
        .map(show)
        .collect()
}

#[test]
fn citations_exist_never_did_or_stand_elsewhere() {
    let desk = Desk::with_slots();
    desk.commit("Ignore", &[(".gitignore", "config.h\n")]);
    desk.tool("git tag slots-1_2_0");
    let report = "Overflow in slots 1.2.0\n\n`read_slot()` in src/slots.c, line 16, calls memcpy() and `check_slot_index()`. See lib/slots.c, src/table.c, \
        src/parser.c, src/config.h and src/slots.c:99. Introduced in commit fa54765, not commit 0badc0d.\n\n\
        ```c\n16: return slots[index]; // here\n```\n\nIt was:\n```c\nif (index >= PUBLIC_LEN)\n```\n\
        ```\n    #0 0x4011 in print_label /home/x/slots/src/slots.c:25\n    #1 0x4012 in __libc_start_main ../csu/libc-start.c:3\n```\n\
        ## PoC\nSave as poc.c; it uses my_own_helper().\n```c\nint my_own_helper(void) { return 1; }\n```\n## Fix\n```diff\n+ if (!is_valid_slot(index)) return -1;\n```\n";
    let mut seen = statuses(&desk, report, 10);
    seen.sort();
    assert_eq!(
        seen,
        [
            "commit 0badc0d missing never-existed",
            "commit fa54765 found",
            "line /home/x/slots/src/slots.c:25 found",
            "line src/slots.c:16 found",
            "line src/slots.c:99 missing",
            "path lib/slots.c missing other-file",
            "path src/config.h not-evaluable",
            "path src/parser.c missing never-existed",
            "path src/slots.c found",
            "path src/table.c missing other-version",
            "snippet 16: return slots[index]; // here found",
            "snippet if (index >= PUBLIC_LEN) missing other-version",
            "symbol check_slot_index missing never-existed",
            "symbol print_label found",
            "symbol read_slot found",
        ]
    );
    desk.onus("triage report.md")
        .says("slots-1_2_0")
        .says("proves nothing");
    desk.onus("triage report.md --rev 9.9.9")
        .refused("no-such-revision");
    assert!(
        statuses(&desk, "    #0 0x4011 in read_slot src/slots.c:25\n", 10)
            .contains(&"line src/slots.c:25 missing".to_owned())
    );
    assert_eq!(
        statuses(
            &desk,
            "`copy_header()` overflows.\n## Fix\n```c\nif (ok) copy_header(a);\n```",
            10
        ),
        ["symbol copy_header missing never-existed"]
    );
    assert_eq!(
        statuses(&desk, "File: src/slots.c\nLine: 999", 10),
        ["path src/slots.c found", "line src/slots.c:999 missing"]
    );
    assert_eq!(statuses(&desk, "It is all broken.", 2), [""; 0]);
}

#[test]
fn a_draft_is_ready_for_the_gate() {
    let desk = Desk::with_slots();
    desk.write(
        "mail.txt",
        format!(
            "The PIN can probably be read\n\nSee src/slots.c:16 and `check_slot_index()`.\n\nPoC:\n```python\n{}```\n",
            desk.read("poc/leak.py")
        ),
    );
    desk.onus("triage mail.txt --draft").exits(10);
    assert!(
        desk.read("mail.reply.md").contains("check_slot_index")
            && desk.read("mail.reply.md").contains("exact version")
    );
    desk.onus("gate mail.finding.md --verify --allow-exec")
        .exits(0)
        .says("INCONCLUSIVE")
        .says("cited line reached");
    desk.write("mail.reply.md", "my edits");
    desk.onus("triage mail.txt --draft").refused("exists");
}

#[test]
fn a_name_after_the_word_function_and_a_frame_of_the_installed_package_are_looked_up() {
    let desk = Desk::new();
    desk.commit(
        "Start",
        &[("src/shop/cart.py", "def total():\n    return 1\n")],
    );
    assert_eq!(
        statuses(&desk, "The bug is in the function add_up, sadly.", 10),
        ["symbol add_up missing never-existed"]
    );
    let frame = |file: &str, line, name| {
        format!("  File \"/usr/lib/python3.11/site-packages/{file}\", line {line}, in {name}\n")
    };
    let trace = |line, name| {
        format!(
            "```\nTraceback\n{}{}```",
            frame("flask/cart.py", 900, "dispatch"),
            frame("shop/cart.py", line, name)
        )
    };
    assert_eq!(statuses(&desk, &trace(2, "total"), 0).len(), 2);
    assert_eq!(
        statuses(&desk, &trace(70, "rebate"), 10)
            .iter()
            .filter(|line| line.contains("missing"))
            .count(),
        2
    );
}

#[test]
fn only_what_a_report_says_of_the_project_is_accused() {
    let desk = Desk::new();
    let first = "int wire_head(const char *p) {\n  return ssl_read(p) + ssl_peek(p);\n}\n";
    desk.commit("Start", &[("src/wire.c", first)]);
    desk.tool("git tag 2024-01-15");
    let second = desk.commit(
        "Grow",
        &[(
            "src/wire.c",
            &format!("{first}int wire_body(const char *p) {{\n  return wire_head(p) + 1;\n}}\n"),
        )],
    );
    desk.tool("git tag v2.0.0");
    desk.commit("Drop", &[("src/wire.c", "int wire_all(void);\n")]);
    let project = desk
        .path("")
        .file_name()
        .unwrap()
        .to_str()
        .unwrap()
        .to_owned();
    let frames = "```\n#0 wire_head src/wire.c:2:3\n#1 wire_body src/wire.c:5 ← here\n#2 main try.c:9\n```\n";
    let link =
        format!("[the line](https://example.invalid/a/{project}/blob/{second}/src/wire.c#L5)");
    for genuine in [
        format!("Affected: release 2024-01-15 to 2.0.0, from 10.0.0.1.\n{frames}"),
        format!("See {link} and https://example.invalid/b/other/blob/main/src/other.c#L7.\n{frames}"),
        format!("In 2.0.0 there is no `wire_check()`, so `ssl_write_all()` gets it. Start the attached tiny_server.c:\n```c\nchar *own_text = 0;\n```\n{frames}"),
        "The code in version 2.0.0:\n```c\nint wire_body(p) {\n  return wire_head(p) + 1; <= here\n```".to_owned(),
    ] {
        assert!(!statuses(&desk, &genuine, 0).is_empty());
    }
    for bogus in [
        format!("In release 2024-01-15:\n{frames}"),
        "In 2.0.0 `wire_unpack()` overflows.".to_owned(),
        "The code in version 2.0.0:\n```c\nint wire_body(const char *p) {\n  strcpy(to, p);\n  return wire_head(p) + 1;\n```".to_owned(),
    ] {
        statuses(&desk, &bogus, 10);
    }
}

#[test]
fn a_panic_of_go_is_read_and_the_reporters_frames_are_not_looked_up() {
    let desk = Desk::new();
    desk.commit(
        "Start",
        &[(
            "p.go",
            "package p\n\nfunc First(s string) byte {\n\treturn s[0]\n}\n",
        )],
    );
    let panic = "```\ngoroutine 1 [running]:\nexample.invalid/p.First(0x0, 0x0)\n\t/go/pkg/mod/example.invalid/p@v1.0.0/p.go:4 +0x10\nmain.main()\n\t/try/prog.go:9 +0x40\n```";
    assert_eq!(
        statuses(&desk, panic, 0),
        [
            "line /go/pkg/mod/example.invalid/p@v1.0.0/p.go:4 found",
            "symbol First found"
        ]
    );
}
