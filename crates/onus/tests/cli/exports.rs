//! `onus check EXPORT.c --from …`: whole decompilations and reimplementations, on made-up inputs.

use serde_json::Value;

use crate::support::{Desk, assert_mentions, list, text};

const LIBRARY: &str = r#"
struct node { struct node *next; int key; short flags; char tag; long (*visit)(long); };
int counter;
__attribute__((noinline)) long scale(long x, int by) { return x * by + counter; }
int third_key(struct node *n) { return n->next->next->key; }
void mark(struct node *n, int limit) { if (n->key == 0x5eed1234 && n->next->flags > limit) n->next->tag = 1; }
long scaled(long x) { return scale(x, 7) + 1; }
long visit(struct node *n) { return n->visit(n->key) - 1; }
int count(unsigned char n) { counter += n; return 0; }
unsigned char twice(unsigned char n) { return 2 * n; }
void greet(int n) { printf("%d\n", n); }
void spin(volatile int *p) { while (*p) {} *p = 1; }
"#;

const GHIDRA: &str = r#"
typedef unsigned char undefined;
undefined4 third_key(long *param_1)
{
  return *(undefined4 *)(*(long *)*param_1 + 8);
}

void mark(long *param_1,int param_2)
{
  if (((int)param_1[1] == 0x5eed1234) && (param_2 < *(short *)(*param_1 + 0xc))) {
    *(undefined1 *)(*param_1 + 0xe) = 1;
  }
  return;
}

long scaled(undefined8 param_1)
{
  long lVar1;
  lVar1 = scale(param_1,7);
  return lVar1 + 1;
}

long visit(long param_1)
{
  long lVar1;
  lVar1 = (**(code **)(param_1 + 0x10))((long)*(int *)(param_1 + 8));
  return lVar1 + -1;
}

undefined8 count(byte param_1)
{
  counter = counter + (uint)param_1;
  return 0;
}

char twice(char param_1)
{
  return param_1 * '\x02';
}

void greet(undefined4 param_1)
{
  printf("%d\n",param_1);
  return;
}
"#;

fn desk(export: &str) -> Desk {
    let desk = Desk::with_library(LIBRARY);
    // Without this, `counter` is reached through a slot, as another library might define it.
    desk.tool("cc -O1 -w -shared -fPIC -Wl,-Bsymbolic t.c -o t.so");
    desk.write("export.c", export);
    desk
}

#[track_caller]
fn claims(desk: &Desk, flags: &str, code: i32) -> Vec<Value> {
    list(&desk.json(&format!("check export.c --target t.so --run {flags}"), code)["claims"])
        .to_vec()
}

fn words(claims: &[Value]) -> Vec<String> {
    let word = |claim: &Value| {
        if claim["tested"] == true {
            "tested".to_owned()
        } else {
            text(&claim["status"]).to_owned()
        }
    };
    let mut words: Vec<_> = claims
        .iter()
        .map(|claim| format!("{} {}", text(&claim["id"]), word(claim)))
        .collect();
    words.sort();
    words
}

/// The one claim about `function`, after an edit of the faithful export.
#[track_caller]
fn edited(function: &str, from: &str, to: &str, code: i32) -> Value {
    assert!(GHIDRA.contains(from), "{from}");
    let desk = desk(&format!("int counter;\n{}", GHIDRA.replace(from, to)));
    claims(
        &desk,
        &format!("--from ghidra --function {function} --budget 1"),
        code,
    )
    .remove(0)
}

#[test]
fn a_faithful_export_is_tested_and_passes_only_where_every_input_ran() {
    let desk = desk(&format!("int counter;\n{GHIDRA}"));
    let all = claims(&desk, "--from ghidra", 2);
    let expected = [
        "count tested",
        "greet tested",
        "mark tested",
        "scaled tested",
        "third_key tested",
        "twice pass",
        "visit tested",
    ];
    assert_eq!(words(&all), expected);
    assert!(
        all.iter()
            .filter(|claim| claim["tested"] == true)
            .all(|claim| claim["status"] == "unknown"
                && claim["blocks"]["reached"] == claim["blocks"]["total"])
    );
    desk.onus("check export.c --target t.so --from ghidra --accept tested")
        .exits(0)
        .says("7 functions: 6 tested, 1 pass.");

    let id = text(&all[0]["prediction"]["id"]);
    let limitations: Vec<_> = list(&all[0]["limitations"]).iter().map(text).collect();
    for (sentence, code) in [
        ("It was tested against the binary", 0),
        ("It returns the same", 10),
        ("It is tested, and so proven", 10),
    ] {
        desk.write(
            "report.md",
            format!(
                "## Conclusions\n\n{sentence} [{id}].\n\n## Limitations\n\n{}\n",
                limitations.join("\n")
            ),
        );
        desk.onus("cite report.md").exits(code);
    }
}

#[test]
fn each_kind_of_effect_is_compared_and_its_counterexample_has_just_what_matters() {
    let behind_a_constant = edited("mark", "0xe) = 1", "0xf) = 1", 10);
    assert_mentions(&behind_a_constant["counterexample"]["args"], "0x5eed1234");
    assert!(
        list(&behind_a_constant["counterexample"]["args"]).len() <= 5,
        "{behind_a_constant}"
    );
    for (function, from, to, observed) in [
        ("third_key", "+ 8);", "+ 0xc);", "returns"),
        ("mark", "param_2 < *", "param_2 <= *", "leaves m"),
        ("mark", "*(short *)", "*(ushort *)", "leaves m"),
        (
            "scaled",
            "param_1,7",
            "param_1,8",
            "passes 7 as argument 2 to scale",
        ),
        (
            "scaled",
            "param_1,7",
            "param_1",
            "passes 7 as argument 2 to scale",
        ),
        (
            "visit",
            "(long)*(int *)",
            "(ulong)*(uint *)",
            "as argument 1",
        ),
        (
            "count",
            "counter + (uint)",
            "counter - (uint)",
            "leaves global[",
        ),
        (
            "count",
            "counter = counter + (uint)param_1;",
            "",
            "leaves global[",
        ),
        ("greet", "%d\\n", "%u\\n", "as argument 1 to printf"),
        ("scaled", "lVar1 + 1", "*(long *)(lVar1 & 0xff)", "returns"),
        (
            "twice",
            "param_1 * '\\x02'",
            "param_1 * 2 + 1000 / param_1",
            "0",
        ),
    ] {
        assert_mentions(
            &edited(function, from, to, 10)["counterexample"]["observed"],
            observed,
        );
    }
}

#[test]
fn the_machine_code_decides_what_a_function_takes_and_gives() {
    let lost_argument = edited(
        "twice",
        "char twice(char param_1)\n{\n  return param_1 * '\\x02';",
        "void twice(void)\n{\n  return;",
        2,
    );
    assert_eq!(
        (&lost_argument["status"], &lost_argument["tested"]),
        (&"unknown".into(), &false.into())
    );
    assert_mentions(
        &lost_argument["blockers"],
        "reads rdi, which the prototype lacks",
    );

    let desk = desk("void scale(long param_1,int param_2)\n{\n  return;\n}\n");
    assert_mentions(
        &claims(&desk, "--from ghidra --accept tested", 2)[0]["blockers"],
        "uses a result",
    );
}

#[test]
fn what_the_decompiler_left_open_is_neither_a_fail_nor_tested() {
    let claim = edited(
        "scaled",
        "lVar1;\n  lVar1 = scale(param_1,7);\n  return lVar1 + 1",
        "lVar1;\n  long extraout_RDX;\n  lVar1 = scale(param_1,7);\n  return lVar1 + extraout_RDX",
        2,
    );
    assert_eq!(claim["tested"], false);
    assert_mentions(&claim["blockers"], "extraout_RDX");
}

#[test]
fn one_function_stops_no_other_and_the_worst_comes_first() {
    let broken = "void spin(int *param_1)\n{\n  do { } while (true);\n}\nint scale(long a) { return a +* ; }\nint gone(void) { return 1; }\n";
    let deep = format!(
        "int count(int a)\n{{\n return {}a{};\n}}\n",
        "(".repeat(5000),
        ")".repeat(5000)
    );
    let kept = &GHIDRA[..GHIDRA.find("undefined8 count").unwrap()];
    let desk =
        desk(&format!("{broken}{deep}{}", kept.replace("+ 1;", "+ 2;")).replace('\n', "\r\n"));
    let all = claims(&desk, "--from ghidra", 10);
    assert_eq!(text(&all[0]["id"]), "scaled");
    let expected = [
        "count unsupported",
        "gone unsupported",
        "mark tested",
        "scale unsupported",
        "scaled fail",
        "spin unsupported",
        "third_key tested",
        "visit tested",
    ];
    assert_eq!(words(&all), expected);
    for (id, why) in [
        ("count", "nests more than"),
        ("gone", "has no `gone`"),
        ("scale", "expected a value"),
        ("spin", "No input could be compared"),
    ] {
        assert_mentions(
            &all.iter().find(|claim| claim["id"] == id).unwrap()["limitations"],
            why,
        );
    }
    desk.onus("check export.c --target t.so --from ghidra --function nothing")
        .exits(2)
        .says("no function `nothing`");
    desk.onus("check export.c --from ghidra")
        .exits(1)
        .says("--target");
}

#[test]
fn an_edit_repeats_only_its_function_and_a_counterexample_replays() {
    let desk = desk(&format!("int counter;\n{GHIDRA}"));
    claims(&desk, "--from ghidra --function mark --function visit", 2);
    let searches = desk.records("search").len();
    desk.write(
        "export.c",
        format!(
            "// moved down\n\n{}",
            GHIDRA.replace("lVar1 + -1", "lVar1 + -2")
        ),
    );
    let all = claims(&desk, "--from ghidra --function mark --function visit", 10);
    assert_eq!(
        (words(&all), desk.records("search").len()),
        (
            vec!["mark tested".to_owned(), "visit fail".to_owned()],
            searches
        )
    );

    desk.write("bundle.json", desk.onus("export").exits(0).stdout);
    desk.onus("--ledger second import bundle.json").exits(0);
    desk.onus("--ledger second check export.c --target t.so --from ghidra --function visit")
        .exits(2);
    desk.onus(&format!(
        "--ledger second replay {} --target t.so",
        text(&all[0]["counterexample"]["evidence"])
    ))
    .exits(0);
    desk.onus("--ledger second check export.c --target t.so --from ghidra --function visit")
        .exits(10);
}

const DIALECTS: &str = r#"
int digit(unsigned char i) { volatile char k[16] = "0123456789abcdef"; return k[i & 15]; }
unsigned low_bits(short n) { double d = n * 0.1; unsigned long u; memcpy(&u, &d, 8); return u; }
unsigned long high(unsigned long a) { return (unsigned __int128)a * 0x9e3779b97f4a7c15ul >> 64; }
unsigned turn(unsigned *p) { return __builtin_bswap32(*p << 5 | *p >> 27); }
void clear(long *p) { p[2] = p[3] = 0; }
"#;

#[test]
fn each_tools_own_words_mean_what_that_tool_means() {
    let ghidra = "int digit(byte param_1) { undefined8 local_18; undefined8 local_10; local_18 = 0x3736353433323130; local_10 = 0x6665646362613938;\n\
         return (int)*(char *)((long)&local_18 + (ulong)(param_1 & 0xf)); }\n\
         undefined4 low_bits(short param_1) { return SUB84((double)(int)param_1 * 0.1,0); }\n\
         undefined8 high(ulong param_1) { undefined1 auVar1 [16]; auVar1._8_8_ = 0; auVar1._0_8_ = param_1; return SUB168(auVar1 * ZEXT816(0x9e3779b97f4a7c15),8); }\n\
         void clear(long param_1) { *(undefined1 (*) [16])(param_1 + 0x10) = (undefined1  [16])0x0; return; }\n";
    let ida = "#include <defs.h>\n__int64 __fastcall digit(char a1)\n{\n  char v2[24]; // [rsp+0h] [rbp-28h] BYREF\n  qmemcpy(v2, \"0123456789abcdef\", 16);\n  return (unsigned int)v2[a1 & 0xF];\n}\n\
         unsigned int __fastcall low_bits(__int16 a1) { return COERCE_UNSIGNED_INT((double)a1 * 0.1); }\n\
         __int64 __fastcall high(unsigned __int64 a1) { return (a1 * (unsigned __int128)0x9E3779B97F4A7C15uLL) >> 64; }\n\
         __int64 __fastcall turn(_DWORD *a1) { return _byteswap_ulong(__ROL4__(*a1, 5)); }\n\
         void __fastcall clear(__int64 a1) { *(_OWORD *)(a1 + 16) = 0i64; }\n";
    let binary_ninja = "uint32_t turn(int32_t* arg1)\n{\n    int32_t rax = *(uint32_t*)arg1;\n    return _bswap(ROLD(rax, 5));\n}\n\
         void clear(void* arg1)\n{\n    for (int32_t i = 2; i < 4; i += 1)\n        *(uint64_t*)((char*)arg1 + (i << 3)) = 0;\n}\n";
    let angr = "typedef struct struct_0 {\n char padding_0[15];\n char field_f;\n uint128_t field_10;\n} struct_0;\n\
         void clear(struct_0 *a0)\n{\n    a0->field_10 = CONCAT(0LL, 0LL);\n    return;\n}\n";
    for (tool, export, expected) in [
        (
            "ghidra",
            ghidra,
            "clear tested, digit pass, high tested, low_bits pass",
        ),
        (
            "ida",
            ida,
            "clear tested, digit pass, high tested, low_bits pass, turn tested",
        ),
        ("binary-ninja", binary_ninja, "clear tested, turn tested"),
        ("angr", angr, "clear tested"),
    ] {
        let desk = Desk::with_library(DIALECTS);
        desk.write("export.c", export);
        assert_eq!(
            words(&claims(&desk, &format!("--from {tool} --accept tested"), 0)).join(", "),
            expected,
            "{tool}"
        );
    }
}

#[test]
fn a_reimplementation_is_matched_by_name_and_shares_all_but_its_globals() {
    let source = format!("#include <stdio.h>\nstatic int helper(void) {{ return 1; }}\n{LIBRARY}");
    let flags = "--from c --function mark --function scaled --function greet --function twice";
    let all = claims(&desk(&source), &format!("{flags} --accept tested"), 0);
    assert_eq!(
        words(&all),
        ["greet tested", "mark tested", "scaled tested", "twice pass"]
    );
    let scaled = all.iter().find(|claim| claim["id"] == "scaled").unwrap();
    assert_mentions(
        &scaled["limitations"],
        "Not compared: each side's own globals",
    );
    assert_mentions(&scaled["limitations"], "really ran: scale.");

    let wrong = source
        .replace("%d", "%x")
        .replace("x * by", "x + by")
        .replace("tag = 1", "tag = 2")
        .replace("2 * n", "n | n << 1");
    assert_eq!(
        words(&claims(&desk(&wrong), flags, 10)),
        ["greet fail", "mark fail", "scaled fail", "twice fail"]
    );
}

#[test]
fn a_written_claim_needs_no_set_up() {
    let desk = desk("");
    desk.tool("mkdir elsewhere");
    desk.tool("cc -O2 -w -shared -fPIC t.c -o elsewhere/same.so");
    desk.claim(
        "void mark(void *n, int limit)",
        "same_as = { target = 'elsewhere/same.so' }",
    );
    desk.verdict("--run --accept tested", 0);
    desk.write(
        "model.c",
        format!(
            "#include <stdio.h>\n{}",
            LIBRARY.replace("> limit", ">= limit")
        ),
    );
    desk.claim(
        "void mark(void *n, int limit)",
        "model = { source = 'model.c', function = 'mark' }\nover = { limit = '5..=9' }",
    );
    assert_mentions(
        &desk.verdict("--run --budget 5", 10)["counterexample"]["observed"],
        "leaves m",
    );

    desk.write("claims.toml", "target = 't.so'\n[[claim]]\nid = 'c'\ntext = 'same'\nfunction = 'third_key'\nsame_as = { target = 'elsewhere/same.so' }\n");
    assert_mentions(
        &desk.verdict("--run --accept tested", 2)["blockers"],
        "its result was not compared",
    );
}

#[test]
fn where_a_build_is_loaded_is_no_difference() {
    let source = "static char name[] = \"x\";\n\
        void keep(char *p) { *(char **)(((long)p | 0xfff) - 2) = name; }\n\
        void beyond(char *out, unsigned n) { *out = name[n & 0x3f000]; }\n";
    let desk = Desk::with_library(source);
    desk.write("other.c", source.replace("= name;", "= 0;"));
    desk.tool("cc -O2 -shared -fPIC t.c -o same.so");
    desk.tool("cc -O2 -shared -fPIC other.c -o other.so");
    desk.claim("void keep(void *p)", "same_as = { target = 'same.so' }");
    desk.verdict("--run --accept tested", 0);
    desk.claim(
        "void beyond(void *out, unsigned n)",
        "same_as = { target = 'same.so' }",
    );
    desk.verdict("--run --accept tested", 0);
    desk.claim("void keep(void *p)", "same_as = { target = 'other.so' }");
    desk.verdict("--run", 10);
}

#[test]
fn a_written_model_must_print_and_store_what_the_function_does() {
    let desk = desk("");
    for (prototype, model, code) in [
        (
            "void greet(int n)",
            "#include <stdio.h>\nvoid m(int n) { printf(\"%d\\n\", n); }",
            0,
        ),
        ("void greet(int n)", "void m(int n) {}", 10),
        (
            "int count(unsigned char n)",
            "extern int counter; int m(unsigned char n) { counter += n; return 0; }",
            0,
        ),
        (
            "int count(unsigned char n)",
            "extern int counter; int m(unsigned char n) { counter -= n; return 0; }",
            10,
        ),
        (
            "int count(unsigned char n)",
            "undefined4 m(byte param_1) { return 0; }",
            10,
        ),
    ] {
        desk.write("model.c", model);
        desk.claim(
            prototype,
            "model = { source = 'model.c', function = 'm' }\nover = { n = '0..=99' }",
        );
        desk.verdict("--run", code);
    }
    for (printed, code) in [("7\\n", 0), ("7", 10), ("", 10)] {
        desk.claim(
            "void greet(int n)",
            &format!("cases = [{{ args = [7], prints = \"{printed}\" }}]"),
        );
        desk.verdict("--run", code);
    }
}

#[test]
fn structs_wide_integers_and_vectors_are_passed_by_value() {
    let point = "struct point { int x; double y; };";
    let desk = Desk::with_library(&format!(
        "#include <immintrin.h>\n{point}\nint left(struct point p) {{ return p.x - 1; }}\n\
         unsigned __int128 next(unsigned __int128 n) {{ return n + 1; }}\n__m128i sum(__m128i a, __m128i b) {{ return _mm_add_epi32(a, b); }}"
    ));
    let code = format!("code = '{point}'\n");
    let narrowed = format!(
        "{code}over = {{ p = {{ struct = 'struct point', fields = {{ x = '0..=9' }} }} }}\n"
    );
    for (prototype, body, right, wrong, exit) in [
        (
            "int left(struct point p)",
            code.as_str(),
            "p.x - 1",
            "p.x",
            2,
        ),
        ("int left(struct point p)", &narrowed, "p->x - 1", "p->x", 0),
        (
            "unsigned __int128 next(unsigned __int128 n)",
            "",
            "n + 1",
            "(uint64_t)n + 1",
            2,
        ),
        (
            "__m128i sum(__m128i a, __m128i b)",
            "",
            "_mm_add_epi32(b, a)",
            "_mm_add_epi64(a, b)",
            2,
        ),
    ] {
        desk.claim(prototype, &format!("{body}expect = '{right}'"));
        assert_eq!(
            desk.verdict("--run --budget 1", exit)["tested"],
            exit == 2,
            "{prototype}"
        );
        desk.claim(prototype, &format!("{body}expect = '{wrong}'"));
        desk.verdict("--run --budget 5", 10);
    }
}

#[test]
fn a_setup_may_be_cxx_and_an_exception_is_an_outcome() {
    let desk = Desk::new();
    desk.write("t.cc", "#include <stdexcept>\n#include <vector>\nint item(const std::vector<int> &all, int at) { return all.at(at); }\nint half(int n) { if (n % 2) throw std::domain_error(\"odd\"); return n / 2; }\n");
    desk.tool("c++ -O1 -shared -fPIC t.cc -o t.so");
    let claim = |function: &str, body: &str, code| {
        desk.write("claims.toml", format!("target = 't.so'\n[[claim]]\nid = 'c'\ntext = 'it holds'\nfunction = '{function}'\n{body}\n"));
        desk.verdict("--run", code)
    };
    let half =
        "prototype = 'int half(int n)'\ncases = [{ args = [4], returns = 2 }, { args = [3], ";
    assert_eq!(
        claim("_Z4halfi", &format!("{half}outcome = 'throws' }}]"), 0)["function"],
        "half(int)"
    );
    assert_eq!(
        claim("_Z4halfi", &format!("{half}returns = 1 }}]"), 10)["counterexample"]["observed"],
        "throws"
    );

    let item = "prototype = 'int item(const std::vector<int> &all, int at)'\ninclude = ['vector']\nsetup = 'std::vector<int> all{5, 6, 7};'\nargs = ['all', 'at']\nover = { at = '0..=4' }\n";
    let name = "_Z4itemRKSt6vectorIiSaIiEEi";
    claim(
        name,
        &format!("{item}ensure = ['at < 3 ? result == 5 + at : thrown == \"std::out_of_range\"']"),
        0,
    );
    assert_mentions(
        &claim(name, &format!("{item}expect = '5 + at'"), 10)["counterexample"]["observed"],
        "throws std::out_of_range",
    );
    claim(
        name,
        &format!("{item}ensure = ['at > 2 || result == 5 + at']"),
        10,
    );
}

#[test]
fn names_go_back_to_ghidra_and_ida() {
    let desk = desk("");
    desk.onus("sig add t.so --at mark --name 'mark a node'")
        .exits(0);
    let listed = desk.tool("nm t.so");
    let rva = u64::from_str_radix(
        &listed.lines().find(|line| line.ends_with(" mark")).unwrap()[..16],
        16,
    )
    .unwrap();
    assert_eq!(
        desk.onus("sig export --format ghidra").exits(0).stdout,
        format!("mark_a_node {:#x} f\n", 0x10_0000 + rva)
    );
    assert_eq!(
        desk.onus("sig export --format ghidra --image-base 0")
            .exits(0)
            .stdout,
        format!("mark_a_node {rva:#x} f\n")
    );
    desk.onus("sig export --format ida").exits(0).says(&format!(
        "set_name(base + {rva:#x}, \"mark_a_node\", SN_NOCHECK);"
    ));
}

#[test]
fn what_only_a_call_or_errno_shows_is_compared_too() {
    let desk = Desk::with_library(
        "#include <errno.h>\nint limit = 5;\nint show(double d) { return printf(\"%f\", d) + 1; }\nint hand(int (*f)(int, int), int x) { return f(x, 3) + 1; }\n\
         int parse(char *s) { errno = 0; strtol(s, 0, 0); return errno != 0; }\nconst char *colour(long n) { return n ? \"green\" : \"red\"; }",
    );
    let parse = "bool parse(char *param_1) { int *piVar1; piVar1 = __errno_location(); *piVar1 = 0; strtol(param_1,0,0); return *piVar1 != 0; }";
    for (tool, export, right, wrong) in [
        (
            "ghidra",
            "int show(double param_1) { int iVar1; iVar1 = printf(\"%f\",param_1); return iVar1 + 1; }",
            ",param_1",
            "",
        ),
        (
            "ghidra",
            "int hand(code *param_1,int param_2) { int iVar1; iVar1 = (*param_1)(param_2,3); return iVar1 + 1; }",
            ",3",
            "",
        ),
        ("ghidra", parse, "*piVar1 = 0;", ""),
        (
            "c",
            "const char *colour(long n) { return n ? \"green\" : \"red\"; }",
            "green",
            "greem",
        ),
    ] {
        desk.write("export.c", export);
        claims(&desk, &format!("--from {tool} --accept tested"), 0);
        desk.write("export.c", export.replace(right, wrong));
        claims(&desk, &format!("--from {tool}"), 10);
    }
}

#[test]
fn data_is_the_binarys_with_the_sign_that_its_code_gives_it() {
    let desk = Desk::with_library(
        "static volatile int limit = 5;\nint over(int n) { limit = n; return limit > 1000; }",
    );
    let listed = desk.tool("nm t.so");
    let rva = u64::from_str_radix(
        &listed
            .lines()
            .find(|line| line.ends_with(" limit"))
            .unwrap()[..16],
        16,
    )
    .unwrap();
    let name = format!("DAT_{:08x}", 0x10_0000 + rva);
    desk.write("export.c", format!("undefined4 {name} = 6;\nbool over(int param_1) {{ {name} = param_1; return 1000 < {name}; }}"));
    assert_mentions(
        &claims(&desk, "--from ghidra --accept tested", 0)[0]["limitations"],
        "Not compared: the values that the export gives DAT_",
    );
}

#[test]
fn no_damage_to_a_function_makes_onus_panic_or_pass_it_unrun() {
    let pieces = [
        "(",
        ")",
        "[16]",
        "*",
        "&",
        "._8_8_",
        "CONCAT44(",
        "0xffffffffffffffffff",
        "->x",
        "...",
        "-",
        "'\\",
        "\"",
        "goto",
        "undefined1",
        "local_ffffffff",
        "é",
        ":",
        "=",
    ];
    let (mut random, mut export) = (fastrand::Rng::with_seed(1), String::new());
    for _ in 0..40 {
        let mut words: Vec<_> = GHIDRA.split_inclusive([' ', '(', ')']).collect();
        for _ in 0..12 {
            let at = random.usize(..words.len());
            words[at] = [
                random.choice(pieces).unwrap(),
                words[random.usize(..words.len())],
            ][random.usize(..2)];
        }
        export += &words.concat();
    }
    let desk = desk(&export);
    for tool in ["ghidra", "ida", "angr"] {
        let report = desk.json(&format!("check export.c --target t.so --from {tool}"), 2);
        assert!(
            list(&report["claims"])
                .iter()
                .all(|claim| claim["status"] == "unsupported")
        );
    }
}
