use std::process::Stdio;

use crate::support::*;

#[test]
fn the_vectors_get_their_verdicts() {
    let desk = Desk::new();
    for name in ["claims.toml", "decompiled.c", "subject.c"] {
        std::fs::copy(vector(&format!("behaviour/{name}")), desk.path(name)).unwrap();
    }
    desk.tool("cc -O2 -shared -fPIC subject.c -o subject.so");
    let (report, expected) = (
        desk.json("check claims.toml --run", 10),
        read_json(vector("behaviour/expected.json")),
    );
    assert_eq!(list(&report["claims"]).len(), 16);
    for claim in list(&report["claims"]) {
        let expected = &expected[text(&claim["id"])];
        assert!(
            list(&expected["status"]).contains(&claim["status"]),
            "{claim:#}"
        );
        assert!(
            expected["counterexample"].is_null()
                || expected["counterexample"] == claim["counterexample"]["args"],
            "{claim:#}"
        );
    }
    assert_eq!(report["claims"][0]["inputs"]["observed"], "4294967296");
    assert_eq!(
        report["claims"][10]["counterexample"]["args"],
        json!(["1", "2147483647"])
    );

    // Judging again runs nothing, writes nothing and gives the same completion.
    let entries = desk.json("verify", 0)["entries"].take();
    let again = Ran::of(
        desk.command(ONUS)
            .env("CC", "/absent")
            .args(words("check claims.toml --json")),
    )
    .exits(10)
    .json();
    assert_eq!(
        (&again["completion"], &desk.json("verify", 0)["entries"]),
        (&report["completion"], &entries)
    );
    assert_eq!(desk.json("report", 10)["completion"], report["completion"]);
}

#[test]
fn cases_pass_only_when_every_one_has_a_run() {
    let desk = Desk::with_library("int twice(int x) { return x * 2; }");
    desk.claim(
        "int twice(int x)",
        "cases = [{ args = [1], returns = 2 }, { args = [-3], returns = -6 }]",
    );
    let step = |code| desk.verdict("", code)["unknown"]["status"].take();
    assert_eq!(step(2), "open");
    desk.onus("call t.so twice 1 --prototype 'int twice(int)'")
        .exits(0);
    desk.onus("call t.so twice -3 --prototype 'char twice(int)'")
        .exits(0);
    assert_eq!(
        (step(2), &desk.verdict("", 2)["inputs"]["observed"]),
        (json!("investigating"), &json!("1"))
    );
    desk.onus("call t.so twice -3 --prototype 'int twice(int)'")
        .exits(0);
    assert_eq!(step(0), "resolved");

    desk.write("t.c", "int twice(int x) { return x; }");
    desk.tool("cc -shared t.c -o t.so");
    assert_eq!(
        desk.verdict("", 2)["status"],
        "unsupported",
        "runs of the file that was swapped out say nothing"
    );
}

#[test]
fn cases_speak_of_buffers_pointers_and_ends() {
    let desk = Desk::with_library(
        "char *copy(char *to, const char *from) { return strcpy(to, from) + 1; }",
    );
    let verdict = |case: &str, code| {
        desk.claim(
            "char *copy(char *to, const char *from)",
            &format!("cases = [{{ {case} }}]"),
        );
        desk.verdict("--run", code)
    };
    verdict(
        "args = [{ out = 8 }, 'abc'], returns = 'bc', buffers = { to = 'abc' }",
        0,
    );
    verdict(
        "args = [{ out = 8 }, { hex = '61 00' }], returns = { arg = 1, offset = 1 }",
        0,
    );
    verdict("args = [0, 'abc'], outcome = 'signal SIGSEGV'", 0);
    assert_mentions(
        &verdict("args = [{ out = 8 }, 'abc'], buffers = { to = 'abd' }", 10)["counterexample"]["observed"],
        "abc",
    );
    assert_eq!(
        verdict("args = [{ out = 3 }, 'abc'], returns = 'bc'", 10)["counterexample"]["observed"],
        "signal SIGSEGV"
    );
}

#[test]
fn empty_lists_never_pass() {
    let desk = Desk::with_library("int f(int x) { return x; }");
    for body in ["cases = []", "expect = 'x'\nover = { x = '5..5' }"] {
        desk.claim("int f(int x)", body);
        assert_eq!(desk.verdict("--run", 2)["status"], "unknown");
    }
    desk.write("claims.toml", "target = 't.so'");
    assert_eq!(
        desk.json("check claims.toml --run", 2)["completion"],
        Value::Null
    );
}

#[test]
fn an_edited_claim_starts_open_and_the_report_keeps_the_old_one() {
    let desk = Desk::with_library("int f(unsigned char x) { return x == 200 ? 0 : x; }");
    desk.claim("int f(unsigned char x)", "expect = 'x'");
    let whole = desk.verdict("--run", 10);
    desk.claim(
        "int f(unsigned char x)",
        "expect = 'x'\nover = { x = '0..200' }",
    );
    let trimmed = desk.verdict("", 2);
    assert_eq!(
        [&trimmed["status"], &trimmed["unknown"]["status"]],
        ["unsupported", "open"]
    );
    assert_ne!(trimmed["unknown"]["id"], whole["unknown"]["id"]);
    desk.verdict("--run", 0);
    desk.onus("report")
        .exits(0)
        .says("x = 0..=199")
        .says("1 earlier claim, of which 1 failed");
    desk.claim("int f(unsigned char x)", "expect = 'x'");
    desk.verdict("", 10);
    desk.onus("report").exits(10);
}

#[test]
fn closing_an_unknown_by_hand_passes_nothing() {
    let desk = Desk::with_library("int f(int x) { return x; }");
    desk.claim("int f(int x)", "expect = 'x'\nover = { x = '0..9' }\n[[question]]\ntext = 'Is it reentrant?'\nprobe = 'call it from two threads'");
    let unknown = desk.verdict("", 2)["unknown"]["id"].take();
    desk.onus(&format!(
        "unknown resolve {} --revision 1 --as withdrawn --why bored",
        text(&unknown)
    ))
    .exits(0);
    assert_eq!(desk.verdict("", 2)["status"], "unsupported");
    let report = desk.json("check claims.toml --run", 2);
    assert_eq!(
        [&report["claims"][0]["status"], &report["next"]["probe"]],
        ["pass", "call it from two threads"]
    );
}

#[test]
fn crashes_hangs_and_exits_of_the_target_fail_and_of_the_model_block() {
    let desk = Desk::with_library(
        "int f(unsigned char x) { if (x == 9) exit(0); while (x == 20) pause(); if (x == 30) abort(); return x; }",
    );
    for (over, args, observed) in [
        ("0..15", "9", "exit 0"),
        ("10..25", "20", "timeout"),
        ("21..", "30", "signal SIGABRT"),
    ] {
        desk.claim(
            "int f(unsigned char x)",
            &format!("expect = 'x'\nover = {{ x = '{over}' }}"),
        );
        let found = &desk.verdict("--run --timeout 0.5", 10)["counterexample"];
        assert_eq!([&found["args"][0], &found["observed"]], [args, observed]);
    }
    for expect in [
        "x + 0 * *(volatile int *)(x == 50 ? 0 : &(int){1})",
        "({ while (x == 50) __asm__ volatile(\"\"); x; })",
        "x == 50 ? (__builtin_unreachable(), 0) : x",
    ] {
        desk.claim(
            "int f(unsigned char x)",
            &format!("expect = '{expect}'\nover = {{ x = '40..60' }}"),
        );
        assert_mentions(
            &desk.verdict("--run --timeout 0.5", 2)["limitations"],
            "At (50) the model itself ended",
        );
    }
    desk.claim("int f(unsigned char x)", "expect = 'y +'");
    assert_mentions(&desk.verdict("--run", 2)["limitations"], "could not be run");
}

#[test]
fn hidden_state_never_passes() {
    let desk = Desk::with_library(
        "int count(unsigned char x) { static int calls; return calls++; }\nint noise(void) { return getpid() + (long)&(int){0} / 16; }",
    );
    desk.claim("int count(unsigned char x)", "expect = 'x'");
    assert_eq!(desk.verdict("--run", 10)["counterexample"]["observed"], "0");
    desk.claim("int noise(void)", "expect = '0'");
    desk.verdict("--run", 10);
}

#[test]
fn a_model_cannot_borrow_the_function_under_test() {
    let desk = Desk::with_library(
        "int helper(int x) { return x + 1; }\nint f(int x) { return helper(x); }",
    );
    desk.write("m.c", "__attribute__((noipa)) int helper(int x) { return x + 2; }\n#define ONUS_TRY(...)\nint f(int x) { return helper(x); }");
    desk.claim(
        "int f(int x)",
        "model = { source = 'm.c', function = 'f' }\nover = { x = '0..9' }",
    );
    desk.verdict("--run", 10);
    let against_libc = |expect: &str| {
        desk.claim(
            "int abs(int x)",
            &format!("expect = '{expect}'\nover = {{ x = '-9..9' }}"),
        );
        desk.write(
            "claims.toml",
            desk.read("claims.toml").replace("t.so", "libc.so.6"),
        );
        desk.onus("check claims.toml --run")
    };
    against_libc("abs(x)").refused("model-calls-target");
    against_libc("x < 0 ? -x : x").exits(0);
}

#[test]
fn decompiler_output_compiles_as_it_comes() {
    let desk = Desk::with_library(
        "uint64_t f(uint8_t a, int8_t b) { return (uint64_t)a << 32 | (uint32_t)(b * 256 + a); }",
    );
    desk.write("types.h", "#pragma once\ntypedef unsigned char byte;\n");
    desk.write("m.c", "#include \"types.h\"\r\nundefined8 FUN_1(byte a, char b) { uint in_EAX; return CONCAT44((uint)a, CONCAT31((int3)b, SUB41(CONCAT31(in_EAX, a), 0))); }\r\n\
        unsigned __int64 __fastcall sub_1(unsigned __int8 a, char b) { __int64 v; LODWORD(v) = __ROL4__(b & 0xffffff, 8); HIDWORD(v) = (_DWORD)a; LOBYTE(v) = a; return v; }");
    for function in ["FUN_1", "sub_1"] {
        desk.claim(
            "uint64_t f(uint8_t a, int8_t b)",
            &format!("model = {{ source = 'm.c', function = '{function}' }}"),
        );
        assert_eq!(desk.verdict("--run", 0)["inputs"]["observed"], "65536");
    }
}

/// The generated loop and the order in Rust must name the same input at every position.
#[test]
fn a_planted_fault_is_found_at_its_place_in_any_domain() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..6 {
        let spans: Vec<_> = (0..3)
            .map(|_| (random.i64(-70..20), random.i64(0..90)))
            .map(|(low, length)| (low, low + length))
            .collect();
        let at: Vec<_> = spans
            .iter()
            .map(|&(low, high)| random.i64(low..=high))
            .collect();
        let hidden = (at[0] * 1_000_003 + at[1] * 1009 + at[2]).wrapping_mul(0x5851_f42d_4c95_7f2d);
        let desk = Desk::with_library(&format!(
            "int f(int8_t a, int16_t b, long c) {{ volatile unsigned long k = 0x5851f42d4c957f2d; return (a * 1000003l + b * 1009l + c) * k == {}ul; }}",
            hidden as u64
        ));
        let over: Vec<_> = ["a", "b", "c"]
            .iter()
            .zip(&spans)
            .map(|(name, (low, high))| format!("{name} = '{low}..={high}'"))
            .collect();
        desk.claim(
            "int f(int8_t a, int16_t b, long c)",
            &format!("expect = '0'\nover = {{ {} }}", over.join(", ")),
        );
        let found = &desk.verdict("--run", 10)["counterexample"];
        assert_eq!(
            (&found["args"], &found["smallest"]),
            (
                &json!(at.iter().map(i64::to_string).collect::<Vec<_>>()),
                &json!(true)
            )
        );
    }
}

#[test]
fn a_search_combines_constants_and_shrinks() {
    let desk = Desk::with_library(
        "int pair(long a, long b) { return a == 0x1122334455 && b == -77001; }\nint big(uint64_t x) { volatile uint64_t k = 3; return x / k > 999999999999; }\n\
        float sign(float x) { return x < 0 ? -x : x; }",
    );
    for (prototype, expect, args) in [
        (
            "int pair(long a, long b)",
            "0",
            json!(["73588229205", "-77001"]),
        ),
        ("int big(uint64_t x)", "0", json!(["3000000000000"])),
        ("float sign(float x)", "fabsf(x)", json!(["-0.0"])),
    ] {
        desk.claim(prototype, &format!("expect = '{expect}'"));
        assert_eq!(desk.verdict("--run", 10)["counterexample"]["args"], args);
    }
}

#[test]
fn an_interrupted_sweep_resumes_and_counts_nothing_twice() {
    // The target waits at one input until the test lets it go on.
    let desk = Desk::new();
    desk.write("t.c", format!("#include <unistd.h>\nint f(int x) {{ volatile unsigned k = 77; while (x * k == 3851617 && access(\"{}\", 0)) {{ execl(\"/bin/sleep\", \"sleep\", \"4242\", (char *)0); }} return x; }}", desk.path("go").display()));
    desk.tool("cc -O1 -shared -fPIC t.c -o t.so");
    desk.claim("int f(int x)", "expect = 'x'\nover = { x = '0..60000' }");
    let child = desk
        .command("env")
        // A shell starts a background job with SIGINT ignored, and every process of a test would inherit that.
        .args(["--default-signal=INT", ONUS])
        .args(words("check claims.toml --run --json --timeout 600"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    eventually(|| crate::sandbox::is_running("4242"));
    desk.tool(&format!("kill -INT {}", child.id()));
    let partial = Ran::from(child.wait_with_output().unwrap()).exits(2).json()["claims"][0].take();
    assert_eq!(
        [&partial["status"], &partial["inputs"]["observed"]],
        ["unknown", "50021"]
    );
    desk.write("go", "");
    assert_eq!(desk.verdict("--run", 0)["inputs"]["observed"], "60000");
    assert!(
        desk.records("sweep")
            .iter()
            .any(|sweep| sweep["normalized_result"]["completed"] == json!([["50021", "60000"]]))
    );
}

#[test]
fn a_budget_that_runs_out_gives_unknown() {
    let desk = Desk::with_library("unsigned f(unsigned x) { usleep(100); return x; }");
    desk.claim("unsigned f(unsigned x)", "expect = 'x'");
    let verdict = desk.verdict("--run --budget 1", 2);
    assert_mentions(&verdict["next"], "--budget");
    assert_eq!(verdict["status"], "unknown");
}

#[test]
fn a_verdict_on_another_build_is_never_a_plain_pass() {
    let desk = Desk::new();
    desk.write("t.c", "int f(short x) { return x / 2; }");
    // onus does not run code for Windows on ARM.
    desk.tool("clang --target=aarch64-pc-windows-msvc -c t.c -o t.o");
    desk.tool("lld-link /dll /noentry /export:f t.o /out:t.so");
    desk.claim("int f(short x)", "expect = 'x / 2'");
    assert_mentions(&desk.verdict("--run", 2)["next"], "--source");
    let verdict = desk.verdict("--run --source t.c", 2);
    assert_eq!(
        [&verdict["status"], &verdict["other_build"]["status"]],
        ["unknown", "pass"]
    );
    assert_mentions(&verdict["limitations"], "A different build ran");
    desk.onus("replay").exits(0);
}

#[test]
fn debug_information_confirms_or_refuses_a_prototype() {
    let desk = Desk::with_library("int f(int x) { return x; }");
    desk.claim("int f(unsigned char x)", "expect = 'x'");
    assert_mentions(
        &desk.verdict("--run", 0)["limitations"],
        "No debug information confirms",
    );
    desk.tool("cc -g -w -shared -fPIC t.c -o t.so");
    desk.onus("check claims.toml --run")
        .refused("prototype-contradicts-dwarf")
        .says("claims.toml:2: claim `c`");
    desk.claim("int f(int x)", "expect = 'x'\nover = { x = '0..9' }");
    assert!(
        !desk.verdict("--run", 0)["limitations"]
            .to_string()
            .contains("confirms")
    );
}

#[test]
fn mistakes_in_a_claims_file_name_their_place() {
    let desk = Desk::with_library("int f(int x) { return x; }");
    for (body, code, message) in [
        ("expect = 'x'\nover = { y = '0..9' }", 1, "`over` names `y`"),
        (
            "expect = 'x'\nover = { x = '0..=4294967295' }",
            1,
            "not a value of type int32_t",
        ),
        ("cases = [{ args = [1, 2], returns = 1 }]", 1, "case 1"),
        ("cases = [{ args = [1] }]", 1, "states `returns`"),
        (
            "cases = [{ args = [1], returns = 0xFFFFFFFF }]",
            1,
            "returns",
        ),
        ("", 1, "exactly one of"),
        ("expects = 'x'", 2, "claims.toml:7"),
    ] {
        desk.claim("int f(int x)", body);
        desk.onus("check claims.toml --run")
            .exits(code)
            .says("claims.toml:")
            .says(message);
    }
    assert!(!desk.path(".onus").exists());
    desk.claim(
        "int f(int x)",
        "cases = [{ args = ['0x10'], returns = 16 }]",
    );
    desk.write(
        "claims.toml",
        format!("\u{feff}\n{}", desk.read("claims.toml")).replace('\n', "\r\n"),
    );
    desk.verdict("--run", 0);
}

#[test]
fn the_report_has_six_sections_and_keeps_text_as_text() {
    let desk = Desk::with_library("int f(int x) { return x; }");
    desk.claim("int f(int x)", "expect = 'x'");
    desk.write(
        "claims.toml",
        desk.read("claims.toml")
            .replace("'it holds'", r#""<script>|\u001b[2J [a](b)""#),
    );
    assert!(
        !desk
            .onus("check claims.toml")
            .exits(2)
            .stdout
            .contains('\u{1b}')
    );
    desk.onus("report --output r.html").exits(2);
    assert!(
        desk.read("r.html").contains("&lt;script&gt;") && !desk.read("r.html").contains("<script")
    );
    let markdown = desk
        .onus("report --format md")
        .exits(2)
        .says(r"\<script\>\|")
        .says(r"[a\](b)")
        .stdout;
    let sections: Vec<_> = markdown
        .lines()
        .filter_map(|line| line.strip_prefix("## "))
        .collect();
    assert_eq!(
        sections,
        [
            "Target",
            "Evidence",
            "Claims",
            "Unknowns",
            "Cache",
            "Completion"
        ]
    );
    assert!(
        markdown
            .trim_end()
            .ends_with("onus check claims.toml --run")
    );
}
