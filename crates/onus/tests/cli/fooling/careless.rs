//! Everyday use that must not end in a false pass or a false fail.

use crate::support::*;

fn replayed_elsewhere(desk: &Desk, code: i32) -> Value {
    desk.write("bundle.json", desk.onus("export").exits(0).stdout);
    desk.onus("import bundle.json --ledger other").exits(0);
    desk.onus("replay --ledger other");
    desk.json("report --ledger other", code)
}

#[test]
fn hidden_state_still_blocks_after_a_replay() {
    let desk = Desk::with_library("int h(int x) { static int n; return ++n == 500 ? -1 : x; }");
    desk.claim("int h(int x)", "expect = 'x'\nover = { x = '0..=900' }");
    assert_eq!(desk.verdict("--run", 2)["status"], "unknown");
    assert_eq!(
        replayed_elsewhere(&desk, 2)["claims"][0]["status"],
        "unknown"
    );
}

#[test]
fn no_imported_claim_hides_another() {
    let desk = Desk::with_library("int low(int x) { return x & 255; }");
    for (last, code) in [(2, 0), (3, 0), (1000, 10)] {
        desk.claim(
            "int low(int x)",
            &format!("expect = 'x & 127'\nover = {{ x = '0..={last}' }}"),
        );
        desk.verdict("--run", code);
    }
    assert_eq!(list(&replayed_elsewhere(&desk, 10)["claims"]).len(), 3);
}

#[test]
fn a_later_call_is_held_against_a_passed_model() {
    let desk =
        Desk::with_library("int warm(int x) { static int n; return n++ == 0 && x == 7 ? -1 : x; }");
    desk.claim("int warm(int x)", "expect = 'x'\nover = { x = '0..=100' }");
    desk.verdict("--run", 0);
    desk.onus("call t.so warm 6 --prototype 'int warm(int)'")
        .exits(0);
    desk.verdict("", 0);
    desk.onus("call t.so warm 7 --prototype 'int warm(int)'")
        .exits(0);
    assert_eq!(desk.verdict("", 10)["counterexample"]["args"], json!(["7"]));
}

#[test]
fn the_model_does_not_inherit_the_targets_float_mode() {
    let flush =
        "__attribute__((constructor)) static void flush(void) { __builtin_ia32_ldmxcsr(0x9fc0); }";
    let desk = Desk::with_library(&format!(
        "{flush} float half(float x) {{ return x * 0.5f; }}"
    ));
    for (model, code) in [("x * 0.5f", 10), ("0", 0)] {
        desk.claim(
            "float half(float x)",
            &format!("expect = '{model}'\nover = {{ x = '1e-40..=2e-40' }}"),
        );
        desk.verdict("--run", code);
    }
    desk.claim(
        "float half(float x)",
        "cases = [{ args = [1e60], returns = 1e50 }]",
    );
    desk.onus("check claims.toml").refused("usage");
    desk.onus("call t.so half -1e3 --prototype 'float half(float)'")
        .exits(0)
        .says("-500");
}

#[test]
fn the_start_of_a_buffer_is_not_the_buffer() {
    let desk = Desk::with_library("void greet(char *to) { strcpy(to, \"hello world\"); }");
    for (expected, code) in [
        ("'hello'", 10),
        ("[104]", 1),
        ("{ starts = 'hello' }", 0),
        ("'hello world'", 0),
    ] {
        desk.claim(
            "void greet(char *to)",
            &format!("cases = [{{ args = [{{ out = 32 }}], buffers = {{ to = {expected} }} }}]"),
        );
        desk.onus("check claims.toml --run").exits(code);
    }
}

#[test]
fn a_changed_dependency_shows_on_the_next_run() {
    let desk = Desk::new();
    desk.write("t.c", "int dep(int); int top(int x) { return dep(x); }");
    desk.claim(
        "int top(int x)",
        "expect = 'x + 1'\nover = { x = '0..=100' }",
    );
    for (added, code) in [(1, 0), (2, 10)] {
        desk.write("d.c", format!("int dep(int x) {{ return x + {added}; }}"));
        desk.tool("cc -shared -fPIC d.c -o libd.so");
        desk.tool("cc -shared -fPIC t.c -o t.so -L. -ld -Wl,-rpath,$ORIGIN");
        desk.verdict("--run", code);
    }
}

#[test]
fn open_questions_block_whatever_their_wording_or_history() {
    let desk = Desk::with_library("int same(int x) { return x; }");
    desk.claim(
        "int same(int x)",
        "cases = [{ args = [1], returns = 1 }]\n[[question]]\ntext = 'Does claim c hold on ARM?'",
    );
    desk.verdict("--run", 2);

    desk.claim("int same(int x)", "cases = [{ args = [1], returns = 2 }]");
    let failed = desk.verdict("--run --ledger second", 10);
    let (unknown, run) = (&failed["unknown"], text(&failed["contradicting"][0]));
    let resolve = format!(
        "unknown resolve {} --revision {} --evidence {run} --why done",
        text(&unknown["id"]),
        unknown["revision"]
    );
    desk.onus(&format!("{resolve} --ledger second"))
        .refused("claim-by-hand");
    desk.onus(&format!(
        "redact {} --why secret --ledger second",
        text(&failed["prediction"]["id"])
    ))
    .exits(0);
    desk.onus("report --ledger second")
        .exits(2)
        .says("Blocked by");
}

#[test]
fn a_longer_wait_replaces_a_timeout() {
    let desk = Desk::with_library("int slow(int x) { usleep(400000); return x; }");
    for (ledger, body) in [
        ("a", "expect = 'x'\nover = { x = '0..=0' }"),
        ("b", "cases = [{ args = [0], returns = 0 }]"),
    ] {
        desk.claim("int slow(int x)", body);
        assert_mentions(
            &desk.verdict(&format!("--run --timeout 0.05 --ledger {ledger}"), 10)["limitations"],
            "stopped after",
        );
        desk.verdict(&format!("--run --timeout 20 --ledger {ledger}"), 0);
    }
}

#[test]
fn limits_of_the_harness_are_no_counterexamples() {
    let desk = Desk::with_library(
        "int absent(void); int needy(void) { return absent(); } char *big(void) { static char s[6000]; return memset(s, 'a', 5999); }",
    );
    desk.claim("int needy(void)", "cases = [{ returns = 1 }]");
    desk.verdict("--run", 2);
    desk.claim(
        "char *big(void)",
        &format!("cases = [{{ returns = '{}' }}]", "a".repeat(5999)),
    );
    desk.verdict("--run", 2);
}

#[test]
fn a_model_must_be_the_authors_own() {
    let desk = Desk::with_library("int same(int x) { return x; }");
    desk.write("g.c", "#include <stdlib.h>\n");
    desk.claim(
        "int same(int x)",
        "model = { source = 'g.c', function = 'abs' }\nover = { x = '0..=9' }",
    );
    desk.onus("check claims.toml --run").refused("no-model");
    desk.claim(
        "int toupper(int c)",
        "expect = 'toupper(c)'\nover = { c = '0..=127' }",
    );
    desk.write(
        "claims.toml",
        desk.read("claims.toml").replace("t.so", "libc.so.6"),
    );
    desk.onus("check claims.toml --run")
        .refused("model-calls-target");
}

#[test]
fn decompilers_may_write_what_is_not_c() {
    let desk =
        Desk::with_library("int f(int x) { return (x >> 16 & 0xffff) + (x == 2147483647); }");
    let body = "__int64 guard = __readfsqword(0x28u) + 0i64; return guard + word(x._2_2_) + __OFADD__(x, 1);";
    desk.write(
        "g.c",
        format!("int word(int x) {{ return x; }}\nint guess(int x) {{ {body} }}"),
    );
    desk.claim(
        "int f(int x)",
        "model = { source = 'g.c', function = 'guess' }\nover = { x = '2147400000..=2147483647' }",
    );
    desk.verdict("--run", 0);
}

#[test]
fn a_function_that_lost_a_parameter_has_no_confirmed_prototype() {
    let desk = Desk::new();
    let dead = "__attribute__((noinline)) static int dead(int unused, int y) { return y * 3; }";
    desk.write(
        "d.c",
        format!("{dead} int main(int c, char **v) {{ return dead(c, c + 1) + dead(2, c); }}"),
    );
    desk.tool("clang -g -O2 d.c -o d");
    desk.onus("call d dead 1 2").refused("no-prototype");
}

#[test]
fn a_check_that_is_skipped_or_assigns_passes_nothing() {
    let desk = Desk::with_library("int same(int x) { return x; }");
    let claim = |body: &str| {
        desk.claim(
            "int same(int x)",
            &format!("over = {{ x = '0..=9' }}\n{body}"),
        )
    };
    for skip in [
        "setup = 'return;'",
        "setup = 'if (x > 3) return;'",
        "setup = 'goto out;'\nteardown = 'out: ;'",
    ] {
        claim(&format!("{skip}\nensure = ['result < 4']"));
        assert_mentions(&desk.verdict("--run", 2), "left before its checks");
    }
    claim("ensure = ['result = 1']");
    desk.onus("check claims.toml --run")
        .refused("usage")
        .says("compare with ==");
    claim(
        "teardown = 'if (x) return;'\nensure = ['({ int y = x; result == y; }) && x <= 9 && \"=\"[0]']",
    );
    desk.verdict("--run", 0);
}

#[test]
fn an_obstacle_that_repeats_is_no_difference() {
    let desk = Desk::with_library("int same(int x) { return x; }");
    desk.claim(
        "int same(int x)",
        "setup = 'if (x == 0) abort();'\nensure = ['result == x']",
    );
    desk.verdict("--run --budget 0.3", 2);
    assert_ne!(desk.onus("replay").code, 10);
}

#[test]
fn a_go_function_is_not_called_as_c() {
    let desk = Desk::new();
    let source = "package main\nimport \"C\"\n//go:noinline\nfunc twice(x int) int { return 2 * x }\n\
        //export Twice\nfunc Twice(x C.int) C.int { return C.int(twice(int(x))) }\nfunc main() {}\n";
    desk.write("t.go", source);
    desk.tool("go build -buildmode=c-shared -o t.so t.go");
    desk.onus("call t.so main.twice 4 --prototype 'long f(long)'")
        .exits(2)
        .says("Go's calling convention");
    desk.onus("call t.so Twice 4 --prototype 'int f(int)'")
        .exits(0)
        .says("8");
}

#[test]
fn one_decompiler_does_not_speak_for_another() {
    let desk = Desk::with_library("int f(int x) { return x & 1; }");
    for (tool, tail, body, code) in [
        ("ida", "", "x & 2", 10),
        ("binary-ninja", "__pure", "x & 1", 0),
    ] {
        desk.write("f.c", format!("int f(char x) {tail} {{ return {body}; }}"));
        let id =
            desk.json(&format!("record f.c --from {tool} --target t.so"), 0)["evidence_id"].take();
        desk.onus(&format!("check {} --run", text(&id))).exits(code);
    }
    assert_eq!(list(&desk.json("report", 10)["claims"]).len(), 2);
}
