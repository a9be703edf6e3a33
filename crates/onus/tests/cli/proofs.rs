//! Findings as people file them, true and wrong, in each language whose lines the gate measures.

use crate::support::*;

/// `fields` are the lines after the evidence, and `proof` is a file's name and text.
fn file_finding(desk: &Desk, evidence: &str, fields: &str, (name, proof): (&str, &str)) {
    desk.write(
        "f.md",
        format!("BUG #1 TRUE POSITIVE — it is wrong\nAll gates passed. Evidence: {evidence}\n{fields}\nExploitability: EASY\nImpact: a sender reads data\n\nFile: {name}\n```\n{proof}\n```\n"),
    );
}

fn verify(desk: &Desk) -> Ran {
    desk.onus("gate f.md --verify --allow-exec --timeout 120")
}

/// Each line of the source that ends in `// ran` or `// not` is cited in turn.
#[track_caller]
fn lines_are_measured(files: &[(&str, &str)], fields: &str, proof: (&str, &str)) {
    let desk = Desk::new();
    desk.commit("Start", files);
    let (path, source) = files[0];
    for (line, number) in source.lines().zip(1..) {
        let Some((_, wanted)) = line.rsplit_once("// ") else {
            continue;
        };
        file_finding(&desk, &format!("{path}:L{number}"), fields, proof);
        match wanted {
            "ran" => verify(&desk).exits(0).says("cited line reached"),
            _ => verify(&desk).exits(10).says("error[not-reached]"),
        };
    }
}

#[test]
fn lines_of_go_are_measured_although_it_panics() {
    let source = "package p\n\nfunc First(s string) byte {\n\tif s == `{` {\n\t\treturn 1 // not\n\t} else if len(s) > 9 { // ran\n\t\treturn 2\n\t}\n\treturn s[0] // ran\n}\n\nfunc Other() { // not\n\tFirst(\"\")\n}\n";
    let proof = "package p\nimport \"testing\"\nfunc TestX(t *testing.T) { First(\"\") }";
    lines_are_measured(
        &[
            ("p.go", source),
            ("go.mod", "module example.invalid/p\ngo 1.16\n"),
        ],
        "Reproduce: go test -vet=off .\nExpect: output \"out of range\"",
        ("x_test.go", proof),
    );
}

#[test]
fn lines_of_rust_are_measured() {
    let source = "#![deny(warnings)]\npub fn pick(at: usize, all: &[u8]) -> u8 { // ran\n    match at {\n        0 => 7, // not\n        _ => all // ran\n            .get(at)\n            .copied().unwrap(),\n    }\n}\n";
    let proof = "#[path = \"lib.rs\"] mod lib;\nfn main() { lib::pick(3, &[]); }";
    lines_are_measured(
        &[("lib.rs", source)],
        "Build: rustc poc.rs\nReproduce: ./poc\nExpect: exit 101",
        ("poc.rs", proof),
    );
}

#[test]
fn lines_of_java_are_measured() {
    let source = "class Table {\n  static int at(int i) {\n    if (i < 0)\n      return 0; // not\n    int[] all = {1};\n    return all[i]; // ran\n  }\n}\n";
    let proof = "class Poc { public static void main(String[] a) { Table.at(3); } }";
    lines_are_measured(
        &[("Table.java", source)],
        "Build: javac Poc.java Table.java\nReproduce: java Poc\nExpect: output \"OutOfBounds\"",
        ("Poc.java", proof),
    );
}

const SANITIZED: &str = "Build: cc -g -fsanitize=address poc.c box.c -o poc\nReproduce: ASAN_OPTIONS=exitcode=9 ./poc\nExpect: exit 9";

#[test]
fn lines_of_c_are_measured_under_a_sanitizer() {
    let source = "#include <stdlib.h>\nint last(int *r) {\n  int n = r[0];\n  int at = r[1] + n; // ran\n  if (n > 5)\n    at = 0; // not\n  char *b = calloc(r[1], 1);\n  int v = b[at];\n  free(b); // not\n  return v;\n}\n";
    lines_are_measured(
        &[("box.c", source)],
        SANITIZED,
        (
            "poc.c",
            "int last(int *);\nint main(void) { return last((int[]){1, 8}); }",
        ),
    );
}

#[test]
fn a_proof_that_frees_twice_is_at_fault_unless_the_fix_takes_that() {
    let desk = Desk::new();
    let source = "#include <stdlib.h>\nchar **make(void) { return calloc(1, 8); }\nvoid finish(char **b) {\n  free(*b);\n  free(b);\n}\nvoid refill(char **b) {\n  free(*b);\n  if (!*b) *b = malloc(1);\n}\n";
    let first = desk.commit("Start", &[("box.c", source)]);
    let proof = |calls| {
        format!(
            "char **make(void); void finish(char **), refill(char **);\nint main(void) {{ char **b = make(); {calls} }}"
        )
    };
    file_finding(
        &desk,
        "box.c:L4",
        SANITIZED,
        ("poc.c", &proof("finish(b); finish(b);")),
    );
    verify(&desk).exits(10).says("had finish free");
    file_finding(
        &desk,
        "box.c:L8",
        SANITIZED,
        ("poc.c", &proof("refill(b); refill(b); refill(b);")),
    );
    verify(&desk).exits(0);

    desk.commit(
        "Leave it to the caller",
        &[("box.c", &source.replace("  free(b);\n", ""))],
    );
    file_finding(
        &desk,
        &format!("box.c:L4 (commit {first})"),
        &format!("{SANITIZED}\nFixed in: main"),
        ("poc.c", &proof("finish(b); finish(b);")),
    );
    verify(&desk)
        .exits(0)
        .says(&format!("at commit {}", &first[..10]));
}

#[test]
fn a_fix_may_raise_an_error_and_may_not_hang_or_crash() {
    let desk = Desk::new();
    let store = |guard| format!("def lookup(table, key):\n    {guard}\n    return table[key]\n");
    let first = desk.commit("Start", &[("store.py", &store("pass"))]);
    for (guard, code) in [
        ("raise KeyError(key)", 0),
        ("while True: pass", 10),
        ("tabel.get(key)", 10),
        ("import os; os.abort()", 10),
    ] {
        desk.commit("Fix", &[("store.py", &store(guard))]);
        let fields = "Reproduce: python3 poc.py\nExpect: output \"4711\"\nFixed in: main";
        file_finding(
            &desk,
            &format!("store.py:L1 (commit {first})"),
            fields,
            (
                "poc.py",
                "import store\nprint(store.lookup({'_pin': 4710 + 1}, '_pin'))",
            ),
        );
        let ran = desk
            .onus("gate f.md --verify --allow-exec --timeout 3")
            .exits(code);
        ran.says(if code == 0 {
            "absent-when-fixed"
        } else {
            "crashes-when-fixed"
        });
    }
}

#[test]
fn a_finding_stands_only_as_far_as_it_was_measured() {
    let desk = Desk::new();
    let store = "def lookup(key):\n    return key\ndef unused():\n    '''A\n\n\n\n\n\n\n\n\n\n\n\nB'''\n    return 1\n";
    desk.commit("Start", &[("store.py", store), ("rules.lua", "return 1\n")]);
    let (fields, proof) = (
        "Reproduce: python3 poc.py\nExpect: output \"uid=0\"",
        (
            "poc.py",
            "import store\nopen('rules.lua').read()\nprint(store.lookup('uid=0'))",
        ),
    );
    file_finding(&desk, "store.py:L2", fields, proof);
    desk.onus("gate f.md").exits(0).says("unverified");
    desk.onus("gate f.md --require ran")
        .exits(10)
        .says("--require");
    verify(&desk)
        .exits(0)
        .says("warning[expected-text-in-proof]");
    desk.onus("gate f.md --verify --allow-exec --require absent-when-fixed")
        .exits(10);

    file_finding(&desk, "store.py:L3", fields, proof);
    verify(&desk)
        .exits(10)
        .says("the body of store.py:3 never ran");
    file_finding(&desk, "rules.lua:L1", fields, proof);
    verify(&desk).exits(2).says("unverified");
    desk.onus("gate f.md --verify --allow-exec --require observed")
        .exits(0);
    file_finding(
        &desk,
        "store.py:L2",
        "Reproduce: git show HEAD:store.py",
        proof,
    );
    verify(&desk).exits(10).says("only reads git");
    file_finding(
        &desk,
        "store.py:L2",
        "Reproduce: node poc.js",
        ("poc.js", "require('left-pad');"),
    );
    verify(&desk)
        .exits(10)
        .says("Cannot find module 'left-pad'");
}

#[test]
fn the_verdict_says_whether_anything_ties_the_line_to_the_result() {
    let desk = Desk::new();
    desk.commit(
        "Start",
        &[(
            "words.py",
            "AT = 0\ndef first(text):\n    return text[AT]\n",
        )],
    );
    let verified = |line, proof| {
        let proof = format!("import sys, words\n{proof}");
        let fields = "Reproduce: python3 poc.py\nExpect: exit 1";
        file_finding(
            &desk,
            &format!("words.py:L{line}"),
            fields,
            ("poc.py", &proof),
        );
        verify(&desk)
    };
    assert!(
        !verified(3, "words.first('')")
            .exits(0)
            .stdout
            .contains("not shown")
    );
    verified(3, "sys.exit(words.first(' ') == ' ')")
        .exits(0)
        .says("not shown: that this line causes");
    verified(1, "words.first('')")
        .exits(2)
        .says("cited line inconclusive: it ran, but onus finds no function");
}

#[test]
fn a_null_that_only_the_proof_follows_is_no_fault_of_the_project() {
    let desk = Desk::new();
    let source = "class Table {\n  static String at(String key) {\n    return key.isEmpty() ? null : key;\n  }\n}\n";
    desk.commit("Start", &[("Table.java", source)]);
    for (call, code) in [("Table.at(\"\").length()", 2), ("Table.at(null)", 0)] {
        let proof = format!("class Poc {{ public static void main(String[] a) {{ {call}; }} }}");
        let fields = "Build: javac Poc.java Table.java\nReproduce: java Poc\nExpect: exit 1";
        file_finding(&desk, "Table.java:L3", fields, ("Poc.java", &proof));
        verify(&desk).exits(code);
    }
}

#[test]
fn a_line_that_only_ran_on_the_way_to_a_failure_elsewhere_does_not_stand() {
    let desk = Desk::new();
    let source = "def tidy(text):\n    return text.strip()\n\n\ndef first(text):\n    text = tidy(text)\n    return text[0]\n";
    let start = desk.commit("Start", &[("words.py", source)]);
    desk.commit(
        "Keep a blank",
        &[(
            "words.py",
            &source.replace("text.strip()", "text.strip() or ' '"),
        )],
    );
    let fields = "Reproduce: python3 poc.py\nExpect: exit 1; output \"IndexError\"";
    for (line, more, proof, code) in [
        (7, "", "words.first(' ')", 0),
        (6, "", "words.first(' ')", 0),
        (2, "", "words.first(' ')", 2),
        (2, "\nFixed in: main", "words.first(' ')", 0),
        (
            7,
            "",
            "words.first('a')\nraise IndexError('out of range')",
            10,
        ),
    ] {
        file_finding(
            &desk,
            &format!("words.py:L{line} (commit {start})"),
            &format!("{fields}{more}"),
            ("poc.py", &format!("import words\n{proof}")),
        );
        verify(&desk).exits(code);
    }
}

#[test]
fn a_proof_that_slips_in_its_own_code_or_shows_nothing_does_not_stand() {
    let desk = Desk::new();
    let source = "def first(text):\n    return text[:1] or None\n";
    let start = desk.commit("Start", &[("words.py", source)]);
    desk.commit(
        "Give text",
        &[("words.py", &source.replace(" or None", ""))],
    );
    let fails = "\nExpect: exit nonzero";
    for (fields, proof, code, said) in [
        (
            fails,
            "words.first('a').size()",
            2,
            "in the proof's own code",
        ),
        (fails, "assert words.first('') == ''", 0, "stands"),
        (fails, "words.first(None)", 0, "stands"),
        (
            "\nExpect: exit 1\nFixed in: main",
            "words.first('').upper()",
            0,
            "stands",
        ),
        ("", "words.first('')", 2, "checks nothing"),
        ("", "assert words.first('') is None", 0, "stands"),
    ] {
        file_finding(
            &desk,
            &format!("words.py:L2 (commit {start})"),
            &format!("Reproduce: python3 poc.py{fields}"),
            ("poc.py", &format!("import words\n{proof}")),
        );
        verify(&desk).exits(code).says(said);
    }
}

#[test]
fn a_proof_that_uses_a_part_of_a_tree_that_it_freed_is_at_fault() {
    let desk = Desk::new();
    let source = "#include <stdlib.h>\nvoid **make(void **child) { void **n = malloc(8); *n = child; return n; }\nvoid drop(void **n) {\n  if (*n)\n    drop(n[0]);\n  free(n);\n}\nint has_child(void **n) {\n  return *n != 0;\n}\n";
    desk.commit("Start", &[("box.c", source)]);
    let proof = "void **make(void **); void drop(void **); int has_child(void **);\nint main(void) {\n  void **leaf = make(0);\n  drop(make(leaf));\n  return has_child(leaf);\n}";
    file_finding(&desk, "box.c:L9", SANITIZED, ("poc.c", proof));
    verify(&desk).exits(10).says("had drop free");
}
