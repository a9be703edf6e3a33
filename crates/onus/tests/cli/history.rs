use crate::support::*;

const OPEN: &str = "int get(int *table, int index)\n{\n    return table[index];\n}\n\nint other(void)\n{\n    return 0;\n}\n";
const GUARD: &str = "    if (index >= TABLE_LENGTH) return -1;\n";

fn guarded() -> String {
    OPEN.replace("    return table", &format!("{GUARD}    return table"))
}

/// A repository whose last commit adds the guard, and that commit.
fn with_fix(path: &str, message: &str) -> (Desk, String) {
    let desk = Desk::new();
    desk.commit("Start", &[(path, OPEN)]);
    let fix = desk.commit(message, &[(path, &guarded())]);
    (desk, fix)
}

fn flagged(output: &Value) -> Vec<&str> {
    list(&output["facts"])
        .iter()
        .filter(|fact| fact["flagged"] == true)
        .map(|fact| text(&fact["evidence"]["commit"]))
        .collect()
}

#[test]
fn a_fix_is_found_through_a_reformat_and_a_rename() {
    let desk = Desk::with_slots();
    let output = desk.json("history --base base --head regress", 10);
    let (fact, guard) = (&output["facts"][0], desk.tool("git rev-parse guard"));
    assert_eq!(flagged(&output), [&guard]);
    assert_eq!(
        [
            &fact["id"],
            &fact["detail"]["classification"],
            &output["producer"]["name"]
        ],
        ["history-1", "security", "euthyna-history"]
    );
    assert_eq!(
        fact["detail"]["byFile"],
        json!([{"file": "src/slots.c", "lines": 2, "ranges": [{"start": 16, "end": 17}]}])
    );
    assert!(desk.tool(text(&fact["command"])).contains(&guard[..7]));
    assert!(!desk.path(".onus").exists());
    desk.onus("history --base base --no-origins")
        .exits(0)
        .says("only plain blame");
    desk.onus("history --base base --graph")
        .exits(10)
        .says("flowchart");
    desk.json("history --base base --graph", 10);
    desk.onus("history --base initial --head base").exits(0);
}

#[test]
fn moved_code_is_not_deleted_and_is_still_traced_afterwards() {
    let (desk, fix) = with_fix("a b/é.c", "Check the index\n\nCVE-2024-0001");
    let (get, other) = guarded()
        .split_once("\n\n")
        .map(|(get, other)| (get.to_owned(), other.to_owned()))
        .unwrap();
    desk.commit("Split", &[("a b/é.c", &other), ("get.c", &get)]);
    assert_eq!(flagged(&desk.json("history --base HEAD~", 0)), [""; 0]);
    let wrap = desk.commit(
        "Tidy",
        &[("get.c", &get.replace(") return -1", ")\n        return -1"))],
    );
    desk.onus("history --base HEAD~")
        .exits(0)
        .says("only moved");
    desk.commit("Ignore it", &[(".git-blame-ignore-revs", &wrap)]);
    desk.commit("Simplify", &[("get.c", &get.replace(GUARD, ""))]);
    assert_eq!(flagged(&desk.json("history --base HEAD~", 10)), [&fix]);
}

#[test]
fn a_guard_that_moves_into_a_comment_or_a_test_is_gone() {
    for files in [
        [
            (
                "a.c",
                OPEN.replace("int other", &format!("/*\n{GUARD}*/\nint other")),
            ),
            ("b", String::new()),
        ],
        [("a.c", OPEN.to_owned()), ("tests/t.c", GUARD.to_owned())],
    ] {
        let (desk, fix) = with_fix("a.c", "security: check the index");
        desk.commit(
            "Tidy",
            &[(files[0].0, &files[0].1), (files[1].0, &files[1].1)],
        );
        assert_eq!(flagged(&desk.json("history --base HEAD~", 10)), [&fix]);
    }
}

#[test]
fn code_that_a_fix_removed_is_flagged_when_it_returns() {
    for (message, code) in [("Fix a buffer overflow", 10), ("Drop a copy", 0)] {
        let desk = Desk::new();
        desk.commit(
            "Start",
            &[("old.c", &format!("{OPEN}strcpy(name, argument);\n"))],
        );
        let removal = desk.commit(message, &[("old.c", OPEN)]);
        desk.tool("git mv old.c new.c");
        desk.commit("Rename", &[]);
        desk.commit(
            "Copy the name",
            &[("new.c", &format!("{OPEN}  strcpy(name,  argument);\n"))],
        );
        let fact = &desk.json("audit --base HEAD~", code)["facts"][0];
        assert_eq!(
            [
                &fact["kind"],
                &fact["detail"]["candidateCommits"][0]["hash"]
            ],
            ["reintroduction", &removal]
        );
    }
}

#[test]
fn a_silent_fix_counts_where_a_list_or_an_advisory_names_it() {
    let (desk, fix) = with_fix("a.c", "Tidy");
    desk.commit("Simplify", &[("a.c", OPEN)]);
    desk.write(
        "fixes",
        format!(
            "\u{feff}# known\r\n\r\n{} CVE-2020-1\r\n",
            fix[..9].to_uppercase()
        ),
    );
    desk.write("osv/a.json", json!({"id": "X-1", "affected": [{"ranges": [{"type": "GIT", "events": [{"introduced": "0"}, {"fixed": fix}]}]}]}).to_string());
    desk.onus("history --base HEAD~").exits(0);
    desk.onus("history --base HEAD~ --fixes fixes")
        .exits(10)
        .says("--fixes lists it");
    desk.onus("history --base HEAD~ --advisories osv")
        .exits(10)
        .says("X-1");
    desk.write("fixes", "not a hash");
    desk.onus("history --base HEAD~ --fixes fixes")
        .exits(2)
        .says("fixes:1");
}

#[test]
fn only_the_code_of_a_fix_is_guarded() {
    let (desk, _) = with_fix("a.c", "Tidy");
    desk.commit(
        "security: explain",
        &[("a.c", &format!("/* a tpyo */\n{}", guarded()))],
    );
    desk.commit(
        "Spelling",
        &[("a.c", &format!("/* a typo */\n{}", guarded()))],
    );
    desk.onus("history --base HEAD~")
        .exits(0)
        .says("only comments");
}

#[test]
fn clones_that_lack_history_are_never_clean() {
    let (desk, fix) = with_fix("a.c", "security: check the index");
    desk.commit("Other work", &[("b.c", "int b;\n")]);
    desk.commit("Simplify", &[("a.c", OPEN)]);
    desk.tool("git config uploadpack.allowFilter true");
    for (name, flags) in [
        ("shallow", "--depth 2"),
        ("partial", "--filter=blob:none"),
        ("bare", "--bare"),
    ] {
        desk.tool(&format!(
            "git clone -q {flags} file://{} {name}",
            desk.path("").display()
        ));
    }
    desk.onus("history --base HEAD~ --repo shallow")
        .exits(2)
        .says("--unshallow");
    desk.onus("history --base HEAD~ --repo partial").exits(2);
    assert_eq!(
        flagged(&desk.json("history --base HEAD~ --repo bare", 10)),
        [&fix]
    );
    Desk::new()
        .onus("history --base HEAD")
        .exits(2)
        .says("not a git repository");
}

#[test]
fn uncommitted_work_is_read_and_no_configuration_runs() {
    let (desk, fix) = with_fix("a.c", "security: check the index");
    desk.commit(
        "Attributes",
        &[
            (".gitattributes", "* filter=evil diff=evil\n*.c -diff\n"),
            ("blob", "\0a"),
        ],
    );
    for key in [
        "filter.evil.clean",
        "diff.evil.textconv",
        "diff.evil.command",
        "diff.external",
        "core.fsmonitor",
        "core.pager",
        "gpg.program",
    ] {
        desk.tool(&format!(
            "git config {key} 'touch {}; cat'",
            desk.path("ran").display()
        ));
    }
    desk.tool("git config blame.ignoreRevsFile absent");
    desk.write("a.c", OPEN);
    desk.write("blob", "\0b");
    let output = desk.json("audit --base HEAD", 10);
    assert_eq!(flagged(&output), [&fix]);
    assert_mentions(&output["coverage"]["leftOut"], "blob (a binary file)");
    desk.onus("history --base HEAD --staged").exits(0);
    desk.onus("history --base HEAD~")
        .exits(0)
        .says("uncommitted changes");
    desk.onus("history --base --output=ran")
        .refused("no-such-revision");
    assert!(!desk.path("ran").exists());
}

#[test]
fn a_base_on_another_branch_names_the_merge_base() {
    let (desk, _) = with_fix("a.c", "security: check the index");
    let start = desk.tool("git rev-parse HEAD~");
    desk.tool("git checkout -q -b side HEAD~");
    desk.commit("Side work", &[("b.c", "int b;\n")]);
    desk.onus("history --base main")
        .exits(10)
        .says(&format!("merge base is {start}"));
    desk.tool("git merge -q --no-edit main");
    desk.onus("history --base main").exits(0);
}

#[test]
fn facts_are_records_and_gaps_are_unknowns() {
    let desk = Desk::with_slots();
    let output = desk.json("audit --base base --ledger .onus", 10);
    desk.onus(&format!("show {}", text(&output["facts"][0]["evidenceId"])))
        .exits(0)
        .says("witnessed");
    desk.onus("unknown list").says("no coverage data");
    desk.onus("report").exits(10).says("history:");
    desk.onus("verify").exits(0);
}

#[test]
fn blanks_that_change_the_meaning_are_no_layout() {
    let start = "def run(user):\n    if user.debug:\n        log(user)\n";
    for (fixed, changed) in [
        ("    require_admin(user)\n", "        require_admin(user)\n"),
        ("    deny(user, \"[; |]\")\n", "    deny(user, \"[;|]\")\n"),
    ] {
        let desk = Desk::new();
        desk.commit("Start", &[("a.py", start)]);
        desk.commit("Fix CVE-2024-0001", &[("a.py", &format!("{start}{fixed}"))]);
        desk.commit("Tidy", &[("a.py", &format!("{start}{changed}"))]);
        desk.onus("history --base HEAD~").exits(10);
    }
}

#[test]
fn a_changelog_line_makes_no_fix_of_a_version_bump_and_an_empty_list_is_refused() {
    let desk = Desk::new();
    let notes: String = (0..200).map(|n| format!("- change {n}\n")).collect();
    desk.commit(
        "Ship it",
        &[
            ("v.c", "int version = 1;\n"),
            ("CHANGES.md", &format!("- CVE-2020-1234\n{notes}")),
        ],
    );
    desk.commit(
        "Go on",
        &[("v.c", "int version = 2;\n"), ("CHANGES.md", &notes)],
    );
    desk.onus("history --base HEAD~").exits(0);
    desk.write("fixes.txt", "# none\n");
    desk.onus("history --base HEAD~ --fixes fixes.txt")
        .exits(2)
        .says("lists no commit");
}

const UNGUARDED: &str =
    "int get(int *table, int index, int count)\n{\n    return table[index];\n}\n";
const GUARDED: &str = "int get(int *table, int index, int count)\n{\n    if (index >= count) return -1;\n    return table[index];\n}\n";

/// A guard comes in through a merge with this message, and is deleted again. Returns the merge.
fn merge_and_undo_a_guard(desk: &Desk, subject: &str, body: &str) -> String {
    desk.commit(
        "Start",
        &[(".gitignore", "fixes\nosv\n"), ("get.c", UNGUARDED)],
    );
    desk.tool("git checkout -q -b side");
    desk.commit("Check the index", &[("get.c", GUARDED)]);
    desk.tool("git checkout -q main");
    desk.tool(&format!(
        "git merge -q --no-ff side -m '{subject}' -m '{body}'"
    ));
    let merge = desk.tool("git rev-parse HEAD");
    desk.commit("Simplify", &[("get.c", UNGUARDED)]);
    merge
}

#[test]
fn a_fix_that_is_a_merge_covers_the_commits_that_it_brought() {
    for (subject, body, code) in [
        (
            "Merge pull request from GHSA-2345-6789-cfgh",
            "Check it",
            10,
        ),
        (
            "Merge pull request #7 from a/b",
            "Fix buffer overflow in get",
            10,
        ),
        (
            "Merge pull request #7 from a/b",
            "Bump x to 1.2 for CVE-2026-11111",
            0,
        ),
    ] {
        let desk = Desk::new();
        let merge = merge_and_undo_a_guard(&desk, subject, body);
        desk.onus("history --base HEAD~").exits(code);
        desk.write("fixes", &merge);
        desk.onus("history --base HEAD~ --fixes fixes")
            .exits(10)
            .says(&format!("the merge {} brought it in", &merge[..10]));
    }
}

#[test]
fn an_advisory_names_its_fix_by_a_web_link_but_not_by_the_link_to_its_cause() {
    let desk = Desk::new();
    let link = format!(
        "https://example.org/o/r/commit/{}",
        merge_and_undo_a_guard(&desk, "Merge", "It")
    );
    for (kinds, code) in [
        (&["WEB"][..], 10),
        (&["FIX"], 10),
        (&["WEB", "INTRODUCED"], 0),
    ] {
        let references: Vec<_> = kinds
            .iter()
            .map(|kind| json!({"type": kind, "url": link}))
            .collect();
        desk.write(
            "osv/a.json",
            json!({"id": "X-1", "references": references}).to_string(),
        );
        desk.onus("history --base HEAD~ --advisories osv")
            .exits(code);
    }
    desk.write("osv/b.json", "{");
    desk.onus("history --base HEAD~ --advisories osv")
        .exits(2)
        .says("osv/b.json");
}

#[test]
fn replaced_history_is_a_gap_where_the_change_reaches_it() {
    let desk = Desk::new();
    let fix = desk.commit("Fix CVE-2026-11111", &[("get.c", GUARDED)]);
    desk.tool("git checkout -q --orphan new");
    let import = desk.commit("Import", &[]);
    desk.commit("Simplify", &[("get.c", UNGUARDED)]);
    desk.tool(&format!("git replace {fix} {import}"));
    desk.onus("history --base HEAD~").exits(0);
    desk.tool(&format!("git replace -d {fix}"));
    desk.tool(&format!("git replace --graft {import} {fix}"));
    desk.onus("history --base HEAD~")
        .exits(2)
        .says(&format!("stands in for {}", &import[..10]));
}

#[test]
fn only_a_test_is_left_out_as_one_and_it_is_listed() {
    for (path, code, said) in [
        ("src/fuzzysearch/get.c", 10, "a security fix"),
        ("fuzz/get.c", 0, "fuzz/get.c counts as a test"),
    ] {
        let desk = Desk::new();
        desk.commit("Start", &[(path, UNGUARDED)]);
        desk.commit("Fix CVE-2026-11111", &[(path, GUARDED)]);
        desk.commit("Simplify", &[(path, UNGUARDED)]);
        desk.onus("history --base HEAD~").exits(code).says(said);
    }
}

#[test]
fn code_without_lines_is_a_gap_and_a_picture_is_not() {
    for (path, code) in [("get.c", 2), ("logo.png", 0)] {
        let desk = Desk::new();
        desk.commit("Start", &[(path, "a\0b")]);
        desk.commit("Change", &[(path, "a\0c")]);
        desk.onus("history --base HEAD~")
            .exits(code)
            .says("no lines to trace");
    }
}

#[test]
fn an_advisory_names_its_fix_by_any_forges_link_and_a_listed_commit_must_exist() {
    let desk = Desk::new();
    let merge = merge_and_undo_a_guard(&desk, "Merge pull request #12 from a/b", "Check it");
    desk.tool("git remote add origin git@example.org:fork/project.git");
    for (link, code) in [
        (format!("https://example.org/project/+/{merge}"), 10),
        ("https://example.org/owner/project/pull/12".to_owned(), 10),
        ("https://example.org/owner/project/pull/13".to_owned(), 0),
        ("https://example.org/owner/other/pull/12".to_owned(), 0),
    ] {
        desk.write(
            "osv/a.json",
            json!({"id": "A-1", "modified": "2026-01-01T00:00:00Z", "references": [{"type": "FIX", "url": link}]})
                .to_string(),
        );
        desk.onus("history --base HEAD~ --advisories osv")
            .exits(code);
    }
    desk.write("fixes", "0badc0de");
    desk.onus("history --base HEAD~ --fixes fixes")
        .exits(2)
        .says("0badc0de");
}

#[test]
fn a_fix_is_followed_through_restyling_and_flagged_when_disabled() {
    let desk = Desk::new();
    let copy = |guard: &str| {
        format!(
            "int copy(char *to, char *from, int n) {{\n{guard}\n  memcpy(to, from, n);\n  return 0;\n}}\n"
        )
    };
    desk.commit("Start", &[("copy.c", &copy(""))]);
    desk.commit(
        "Fix a buffer overflow",
        &[
            ("copy.c", &copy("  if (n > MOST_BYTES) return -1;")),
            ("uv.lock", "version = \"1.1.0\"\n"),
        ],
    );
    let guard = "  if (n > MOST_BYTES) {\n    return -1;\n  }";
    desk.commit(
        "Tidy",
        &[
            ("copy.c", &copy(guard)),
            ("uv.lock", "version = \"1.2.0\"\n"),
        ],
    );
    desk.onus("history --base HEAD^").exits(0);
    for (disabled, code) in [
        (String::new(), 10),
        (format!("#if 0\n{guard}\n#endif"), 10),
        (format!("  if (0) {{\n{guard}\n  }}"), 10),
        (format!("  /*\n{guard}\n  */"), 10),
        (format!("  if (0)\n{guard}"), 10),
        (format!("#ifdef NEVER\n{guard}\n#endif"), 10),
        (
            format!("#undef MOST_BYTES\n#define MOST_BYTES n\n{guard}"),
            10,
        ),
        (
            format!("#ifdef TRACE\n  log(n);\n#endif\n#define OTHER 1\n{guard}"),
            0,
        ),
        (format!("  return fast_copy(to, from, n);\n{guard}"), 10),
        (format!("  if (n == 0)\n    return 0;\n{guard}"), 0),
    ] {
        desk.write("copy.c", copy(&disabled));
        let measured = desk.json("history --base HEAD", code);
        assert!(
            list(&measured["coverage"]["notEvaluated"])
                .iter()
                .all(|row| row["kind"] != "history"),
            "{measured}"
        );
    }
}

#[test]
fn paths_and_reviews_count_only_from_the_base() {
    let desk = Desk::new();
    let fix = desk.commit(
        "Fix a buffer overflow",
        &[("src/a.c", "if (n > MOST_BYTES) return;\n")],
    );
    let review = |path| {
        format!(
            "[[reviewed]]\nfix = '{}'\npath = '{path}'\nwhy = 'The caller checks it.'\n",
            &fix[..9]
        )
    };
    for (settings, code, said) in [
        ("leave_out = ['src/']".to_owned(), 0, "leaves out src/a.c"),
        (review("src/a.c"), 0, "The caller checks it."),
        (review("src/b.c"), 10, "flagged"),
        (
            review("src/a.c").replace("The caller checks it.", ""),
            2,
            "not complete",
        ),
    ] {
        desk.tool(&format!("git reset -q --hard {fix}"));
        desk.commit("Say so", &[(".onus-history.toml", &settings)]);
        desk.commit("Simplify", &[("src/a.c", "\n")]);
        desk.onus("history --base HEAD^").exits(code).says(said);
        desk.onus("history --base HEAD~2")
            .exits(10)
            .says("counts only from the next change");
    }
}
