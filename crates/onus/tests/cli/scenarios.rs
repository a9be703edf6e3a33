//! Claims with state, buffers, callbacks, borrowed globals or another build.

use crate::support::*;

const SUM: &str =
    "int sum(const unsigned char *p, size_t n) { int s = 0; while (n--) s += *p++; return s; }";
const SUM_TYPE: &str = "int sum(const unsigned char *p, size_t n)";
const SHORT: &str = "over = { p = { length = '0..=2' }, n = { length_of = 'p' } }";
const MODEL: &str = "model = { source = 'm.c', function = 'm' }";

/// The verdict on `model`, a function `m` beside `t.so`.
#[track_caller]
fn against(desk: &Desk, prototype: &str, model: &str, more: &str, code: i32) -> Value {
    desk.write("m.c", model);
    desk.claim(prototype, &format!("{MODEL}\n{more}"));
    desk.verdict("--run --budget 20", code)
}

fn example(desk: &Desk, name: &str, code: i32) -> Value {
    desk.json(
        &format!(
            "check {} --run",
            repository().join("examples").join(name).display()
        ),
        code,
    )["claims"]
        .take()
}

#[test]
fn the_examples_hold_on_the_systems_libraries_and_replay() {
    let desk = Desk::new();
    let claims = example(&desk, "zlib/streams.toml", 10);
    assert_eq!(
        [0, 1, 2].map(|at| text(&claims[at]["status"])),
        ["pass", "unknown", "fail"]
    );
    // The shortest buffer whose second sum passes 2^32.
    assert_mentions(&claims[2]["counterexample"], "5,804 bytes");
    assert!(
        claims[1]["blocks"]["reached"].as_u64().unwrap() > 10,
        "{:#}",
        claims[1]
    );
    assert_eq!(example(&desk, "expat/claims.toml", 0)[0]["status"], "pass");
    desk.onus("replay").exits(0);
}

#[test]
fn decompiler_output_reads_the_table_of_the_systems_stripped_zlib() {
    let desk = Desk::new();
    let from = |name: &str| {
        std::fs::read_to_string(repository().join("examples/zlib").join(name)).unwrap()
    };
    let listing = desk.json("inspect libz.so.1 disasm zError", 0).to_string();
    let table = listing
        .split(", [0x")
        .nth(1)
        .expect(&listing)
        .split(']')
        .next()
        .unwrap();
    let address = format!(
        "{:08x}",
        0x10_0000 + u64::from_str_radix(table, 16).unwrap()
    );
    desk.write("zError.c", from("zError.c").replace("0011dd80", &address));
    desk.write("claims.toml", from("decompiled.toml"));
    assert_mentions(&desk.verdict("--run", 0)["borrowed"], &address);
    desk.write(
        "claims.toml",
        from("decompiled.toml").replace("image_base = 0x100000", ""),
    );
    desk.onus("check claims.toml --run")
        .exits(2)
        .says("--image-base 0x100000");
    desk.verdict("--run --image-base 0x100000", 0);
    desk.write(
        "zError.c",
        desk.read("zError.c")
            .replace("2 - param_1", "(2 - param_1) % 8"),
    );
    assert_mentions(
        &desk.verdict("--run --image-base 0x100000", 10)["counterexample"],
        "-6",
    );
}

#[test]
fn a_small_space_of_buffers_is_run_whole_so_one_odd_input_fails() {
    let desk = Desk::with_library(SUM);
    let model = |odd: &str| {
        format!(
            "int m(const unsigned char *p, size_t n) {{ {odd} return n > 1 ? p[0] + p[1] : n ? *p : 0; }}"
        )
    };
    assert_eq!(
        against(&desk, SUM_TYPE, &model(""), SHORT, 0)["inputs"]["total"],
        "65793"
    );
    let failed = against(
        &desk,
        SUM_TYPE,
        &model("if (n == 2 && p[0] * 251 + p[1] == 50299) return 0;"),
        SHORT,
        10,
    );
    assert_mentions(&failed["counterexample"], "c8 63");
}

#[test]
fn a_sweep_visits_every_input_once() {
    let desk =
        Desk::with_library("int f(const char *s, int a, const short *v, size_t n) { return 0; }");
    let prototype = "int f(const char *s, int a, const short *v, size_t n)";
    let over = "over = { s = { string = '1..=2', alphabet = 'a-c' }, a = '-1..=2', \
                v = { length = '0..=2', of = 'short', range = '-1..=0' }, n = { length_of = 'v' } }";
    // The model objects to an input that comes twice while the sweep's neighbours are fresh, or lies outside.
    let model = "#include <string.h>\nint m(const char *s, int a, const short *v, size_t n) {
        return strspn(s, \"abc\") != strlen(s) || !*s || strlen(s) > 2 || a < -1 || a > 2 || n > 2 || (n && (v[0] > 0 || v[n - 1] < -1)); }";
    assert_eq!(
        against(&desk, prototype, model, over, 0)["inputs"]["total"],
        (12 * 4 * 7).to_string()
    );
    for corner in [
        "!strcmp(s, \"cc\") && a == 2 && n == 2 && v[0] + v[1] == -2",
        "!strcmp(s, \"a\") && a == -1 && !n",
    ] {
        let model = format!(
            "#include <string.h>\nint m(const char *s, int a, const short *v, size_t n) {{ return {corner}; }}"
        );
        against(&desk, prototype, &model, over, 10);
    }
}

#[test]
fn an_overrun_is_observed_on_either_side() {
    let desk = Desk::with_library(
        &SUM.replace("while (n--)", "if (n == 2) s = p[2] * !p; while (n--)")
            .replace("p[2]", "((volatile char *)p)[2]"),
    );
    let model = SUM.replace("sum", "m");
    assert_mentions(
        &against(&desk, SUM_TYPE, &model, SHORT, 10)["counterexample"],
        "SIGSEGV",
    );
    let desk = Desk::with_library(SUM);
    let overruns = against(&desk, SUM_TYPE, &model.replace("n--", "n-- + 1"), SHORT, 2);
    assert_mentions(&overruns, "the prediction itself ended");
}

#[test]
fn buffers_fields_errno_and_callbacks_are_compared() {
    let body = "(struct box *b, char *out, void (*told)(int)) { b->area = b->w * b->h; out[1] = b->w; told(b->h); errno = b->w == 3; }";
    let types = "#include <errno.h>\nstruct box { char w; int h, area; };\n";
    let desk = Desk::with_library(&format!("{types}void f{body}"));
    let prototype = "void f(struct box *b, char *out, void (*told)(int))";
    let more = "code = 'struct box { char w; int h, area; }; static void note(int n) { onus_log(\"told %d\", n); }'\nobserve = ['errno']\n\
        [claim.over]\nb = { struct = 'struct box', fields = { w = '0..=5', h = '-3..=3' } }\nout = { out = 4 }\ntold = { value = 'note' }";
    let model = format!("{types}void m{body}");
    assert_eq!(
        against(&desk, prototype, &model, more, 0)["inputs"]["total"],
        "42"
    );
    for (right, wrong, named) in [
        ("w * b", "w + b", "b "),
        ("out[1]", "out[2]", "out"),
        ("told(b->h)", "told(0)", "told"),
        ("== 3", "== 4", "errno"),
    ] {
        assert_mentions(
            &against(&desk, prototype, &model.replace(right, wrong), more, 10)["counterexample"],
            named,
        );
    }
}

#[test]
fn stated_effects_can_fail() {
    let desk = Desk::with_library(
        "int total; void add(int n, void (*told)(int)) { total += n; if (n < 7) told(1); }",
    );
    let claim = |rest: &str| {
        let code = "code = 'extern int total; static void note(int n) { onus_log(\"%d\", n); }'\nargs = ['n', 'note']";
        desk.claim(
            "void add(int n, void (*told)(int))",
            &format!("{code}\n{rest}"),
        );
    };
    for (rest, code) in [
        ("ensure = ['total == n']\nover = { n = '0..=9' }", 0),
        ("ensure = ['total < 9']\nover = { n = '0..=9' }", 10),
        ("calls = ['1']\nover = { n = '0..=6' }", 0),
        ("calls = ['1']\nover = { n = '0..=7' }", 10),
        ("calls = []\nover = { n = '6..=9' }", 10),
    ] {
        claim(rest);
        desk.verdict("--run", code);
    }
    claim("over = { n = '0..=9' }");
    desk.onus("check claims.toml --run")
        .says("the claim expects nothing")
        .exits(1);
}

#[test]
fn a_tolerance_counts_ulps_and_special_values_are_tried() {
    let desk = Desk::with_library("float third(float x) { return x / 3; }");
    let (prototype, model) = (
        "float third(float x)",
        "float m(float x) { return x * (1.0f / 3); }",
    );
    against(&desk, prototype, model, "over = { x = '1.0..=1.01' }", 10);
    against(
        &desk,
        prototype,
        model,
        "over = { x = '1.0..=1.01' }\nulps = 1",
        0,
    );
    assert_mentions(
        &against(
            &desk,
            prototype,
            "float m(float x) { return x == x ? x / 3 : 0; }",
            "ulps = 1",
            10,
        ),
        "NaN",
    );
}

#[test]
fn the_search_is_steered_into_guarded_code_and_names_what_it_missed() {
    let source = "int f(const unsigned char *p, size_t n) { volatile const unsigned char *v = p;
        if (n > 5 && v[0] == 'M' && v[1] == 'a' && v[2] == 'g' && v[3] == 'i' && v[4] == 'c') return 1; return 0; }";
    let desk = Desk::with_library(source);
    let prototype = "int f(const unsigned char *p, size_t n)";
    let over = |alphabet: &str| {
        format!(
            "expect = '0'\nover = {{ p = {{ length = '0..=64'{alphabet} }}, n = {{ length_of = 'p' }} }}"
        )
    };
    desk.claim(prototype, &over(""));
    assert_mentions(
        &desk.verdict("--run --budget 120", 10)["counterexample"],
        "[4d 61 67 69 63 00]",
    );
    desk.claim(prototype, &over(", alphabet = 'M-Z'"));
    let unknown = desk.verdict("--run --budget 1", 2);
    let unreached = list(&unknown["blocks"]["unreached"]);
    assert!(!unreached.is_empty() && unknown["status"] == "unknown");
    desk.onus("check claims.toml")
        .exits(2)
        .says("blocks reached")
        .says(text(&unreached[0]));
}

#[test]
fn a_model_borrows_helpers_and_globals_but_never_the_function_under_test() {
    let desk = Desk::with_library(
        "int seed = 5; __attribute__((noinline)) int twice(int n) { return 2 * n; }
         int f(int n) { seed += twice(n); return seed; } int wrapper(int n) { return f(n) + 1; }",
    );
    let at = |name: &str| {
        desk.tool("nm t.so")
            .lines()
            .find(|line| line.ends_with(&format!(" {name}")))
            .unwrap()[8..16]
            .to_owned()
    };
    let (seed, twice, own, wrapper) = (at("seed"), at("twice"), at("f"), at("wrapper"));
    let over = "over = { n = '0..=99' }\ncode = 'extern int seed;'\nobserve = ['seed']";
    let ida = format!(
        "int __fastcall m(int a1) {{ dword_{seed} += sub_{twice}(a1); return dword_{seed}; }}"
    );
    assert_eq!(
        list(&against(&desk, "int f(int n)", &ida, over, 0)["borrowed"]).len(),
        2
    );
    let forgets_to_store = format!("int m(int a1) {{ return dword_{seed} + sub_{twice}(a1); }}");
    assert_mentions(
        &against(&desk, "int f(int n)", &forgets_to_store, over, 10)["counterexample"],
        "seed",
    );
    for call in [
        format!("FUN_{own}(n)"),
        format!("sub_{wrapper}(n) - 1"),
        "f(n)".to_owned(),
    ] {
        desk.write(
            "m.c",
            format!("int f(int); int m(int n) {{ return {call}; }}"),
        );
        desk.onus("check claims.toml --run")
            .refused("model-calls-target");
    }
}

#[test]
fn one_build_is_held_against_another() {
    let desk = Desk::with_library(SUM);
    desk.tool("cc -O3 -shared -fPIC t.c -o same.so");
    desk.write(
        "u.c",
        desk.read("t.c").replace("unsigned char", "signed char"),
    );
    desk.tool("cc -O1 -shared -fPIC u.c -o changed.so");
    let claim = |other: &str| {
        desk.claim(
            SUM_TYPE,
            &format!("same_as = {{ target = '{other}' }}\n{SHORT}"),
        )
    };
    claim("same.so");
    desk.verdict("--run", 0);
    claim("changed.so");
    assert_mentions(&desk.verdict("--run", 10)["counterexample"], "80");
    desk.onus("replay").exits(0);
    claim("t.so");
    desk.onus("check claims.toml --run")
        .refused("model-calls-target");
}

#[test]
fn an_edited_setup_starts_afresh_and_a_crashing_one_is_no_fail() {
    let desk = Desk::with_library("int get(int *p) { return *p; }");
    let claim = |setup: &str| {
        desk.claim(
            "int get(int *p)",
            &format!("setup = '{setup}'\nexpect = '3'"),
        )
    };
    claim("int n = 3, *p = &n;");
    desk.verdict("--run", 0);
    desk.onus("check claims.toml --format md")
        .exits(0)
        .says("int n = 3");
    claim("int n = 4, *p = &n;");
    assert_eq!(desk.verdict("", 2)["status"], "unsupported");
    desk.verdict("--run", 10);
    claim("int *p = 0; abort();");
    assert_mentions(&desk.verdict("--run", 2), "the C around");
}

#[test]
fn a_returned_pointer_into_unknown_memory_never_passes() {
    let desk = Desk::with_library("int *boxed(int n) { int *p = malloc(4); *p = n; return p; }");
    let model = |value: &str| {
        format!(
            "#include <stdlib.h>\nint *m(int n) {{ int *p = malloc(4); *p = {value}; return p; }}"
        )
    };
    let (prototype, over) = ("int *boxed(int n)", "over = { n = '0..=3' }");
    assert_mentions(&against(&desk, prototype, &model("0"), over, 2), "observe");
    let observed = format!("{over}\nobserve = ['*(int *)result']");
    against(&desk, prototype, &model("0"), &observed, 10);
    against(&desk, prototype, &model("n"), &observed, 0);
}

#[test]
fn inputs_that_cannot_be_made_are_refused_with_their_name() {
    let desk = Desk::with_library(SUM);
    for (over, message) in [
        ("n = '0..=1'", "nothing says what to pass as `p`"),
        ("p = '0..=1'", "`p` is a pointer"),
        ("p = { length = '0..=1' }, m = '0..=1'", "`m`"),
        (
            "p = { length = '0..=1', null = true }",
            "do not go together",
        ),
        (
            "p = { length = '0..=1' }, n = { length_of = 'q' }",
            "`n` is the length of nothing",
        ),
        ("p = { length = '0..=4000000000' }", "`p`"),
    ] {
        desk.claim(SUM_TYPE, &format!("expect = '0'\nover = {{ {over} }}"));
        assert_ne!(
            desk.onus("check claims.toml --run")
                .says("claims.toml:2")
                .says(message)
                .code,
            0
        );
    }
}

#[test]
fn a_starting_file_can_be_checked_as_it_is_and_does_not_pass() {
    let desk = Desk::with_library(&format!("{SUM} int add(int a, int b) {{ return a + b; }}"));
    desk.tool("cc -g -O1 -shared -fPIC t.c -o debug.so");
    for (file, function, parameter) in [
        ("debug.so", "sum", "length_of"),
        ("t.so", "add", "prototype"),
    ] {
        let _ = std::fs::remove_file(desk.path("claims.toml"));
        desk.onus(&format!("check --init {file} {function}"))
            .exits(0);
        assert!(
            desk.read("claims.toml").contains(parameter),
            "{}",
            desk.read("claims.toml")
        );
        assert_eq!(desk.verdict("--run", 10)["status"], "fail");
    }
    let kept = desk.read("claims.toml");
    desk.onus("check --init debug.so sum").exits(0);
    desk.onus("check --init debug.so sum --output claims.toml")
        .exits(1);
    assert_eq!(desk.read("claims.toml"), kept);
}
