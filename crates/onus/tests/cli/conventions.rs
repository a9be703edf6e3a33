//! Functions that take their arguments in unusual ways, and prototypes that stand in other files.

use crate::support::*;

const SOURCE: &str = "#include <stdarg.h>
#define MS __attribute__((ms_abi))
MS int sub(signed char a, signed char b) { return a - b; }
MS double many(int a, float b, long c, double d, int e, const char *f) { return a + 10 * b + 100 * c + 1000 * d + 10000 * e + *f; }
MS long six(long a, long b, long c, long d, long e, long f) { return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f; }
MS int peek(const char *p) { return *p; }
int plain_peek(const char *p) { return *p; }
double first(int n, ...) { va_list l; va_start(l, n); double d = va_arg(l, double); va_end(l); return d; }
int old(x) float x; { return x * 2; }
enum mode { A, B };
int next(enum mode m) { return m + 1; }
";

fn claims(desk: &Desk, all: &[(&str, &str)]) {
    let claim = |(function, body): &(&str, &str)| {
        format!(
            "[[claim]]\nid = '{function}'\ntext = 'it holds'\nfunction = '{function}'\n{body}\n"
        )
    };
    desk.write(
        "claims.toml",
        format!(
            "target = 't.so'\n{}",
            all.iter().map(claim).collect::<String>()
        ),
    );
}

#[test]
fn arguments_are_passed_as_the_function_takes_them() {
    for compiler in ["gcc -O0", "gcc -O2", "gcc -O2 -gdwarf-4", "clang -O1"] {
        let desk = Desk::new();
        desk.write("t.c", SOURCE);
        desk.tool(&format!(
            "{compiler} -std=gnu11 -w -g -shared -fPIC t.c -o t.so"
        ));
        for (call, expected) in [
            ("six 1 2 3 4 5 6", "91"),
            ("sub 10 3", "7"),
            ("many 1 2 3 4 5 A", "54386"),
            (
                "first 1 2.5 --prototype 'double first(int n, float x)'",
                "2.5",
            ),
            ("old 21", "42"),
            ("next 1 --prototype 'int next(enum mode m)'", "2"),
        ] {
            let called = desk.json(&format!("call t.so {call}"), 0);
            assert_eq!(
                text(&called["observed"]).trim_end_matches(".0"),
                expected,
                "{compiler}: {call}"
            );
            assert!(
                !called.to_string().contains("calling convention"),
                "{compiler}: {called}"
            );
        }
        desk.onus("call t.so next 1 --prototype '__attribute__((ms_abi)) int next(unsigned m)'")
            .refused("prototype-contradicts-dwarf");
    }
}

#[test]
fn sweeps_and_scenarios_pass_arguments_in_the_same_way() {
    let desk = Desk::new();
    desk.write("t.c", SOURCE);
    desk.tool("gcc -O1 -std=gnu11 -w -g -shared -fPIC t.c -o t.so");
    desk.tool("gcc -O2 -std=gnu11 -w -g -shared -fPIC t.c -o u.so");
    claims(
        &desk,
        &[
            ("sub", "expect = 'a - b'"),
            (
                "old",
                "expect = '(int)(x * 2)'\nover = { x = '1.0..1.001' }",
            ),
            (
                "first",
                "prototype = 'double first(int n, float x)'\nensure = ['result == x']\nover = { n = '1', x = '1.0..1.001' }",
            ),
            (
                "peek",
                "same_as = { target = 'u.so', function = 'plain_peek' }\nover = { p = { bytes = '1' } }",
            ),
        ],
    );
    desk.onus("check claims.toml --run")
        .exits(0)
        .says("__attribute__((ms_abi)) int32_t sub(");
    desk.onus("replay").exits(0);
}

#[test]
fn without_debug_information_the_prototype_says_how_arguments_are_passed() {
    let desk = Desk::with_library(SOURCE);
    assert_eq!(
        desk.json(
            "call t.so sub 10 3 --prototype '__attribute__((ms_abi)) int sub(char a, char b)'",
            0
        )["observed"],
        "7"
    );
    assert_eq!(
        desk.json(
            "call t.so first 1 2.5 --prototype 'double first(int n, ..., float x)'",
            0
        )["observed"],
        "2.5"
    );
}

#[test]
fn a_convention_that_nothing_shows_is_not_called_confirmed() {
    let desk = Desk::new();
    desk.write("t.c", "int ignores(unsigned char a) { return 4; }");
    // The parameter is said to lie on the stack, and is stored there only after the call to the profiler.
    desk.tool("gcc -O0 -g -pg -shared -fPIC t.c -o t.so");
    claims(&desk, &[("ignores", "expect = '4'")]);
    desk.onus("check claims.toml --run")
        .exits(0)
        .says("(convention unconfirmed)");
}

#[test]
fn a_type_in_a_missing_file_is_not_void() {
    let desk = Desk::new();
    for (name, step) in [("t", 1), ("u", 2)] {
        desk.write("t.c", format!("typedef unsigned long long big; struct s {{ big a, b; char c[9]; }} kept;\nbig f(unsigned char n) {{ return n + {step}; }}"));
        desk.tool(&format!("gcc -g -O1 -shared -fPIC t.c -o {name}.so"));
    }
    desk.tool("dwz -m shared.debug t.so u.so");
    claims(&desk, &[("f", "same_as = { target = 'u.so' }")]);
    desk.onus("check claims.toml --run").exits(10);
    desk.tool("rm shared.debug");
    desk.onus("check claims.toml --run")
        .exits(2)
        .says("shared.debug, which is missing");
    assert_mentions(
        &desk.json(
            "call t.so f 1 --prototype 'unsigned long f(unsigned char n)'",
            0,
        ),
        "No debug information confirms",
    );
}

#[test]
fn names_that_only_the_debug_file_has_are_found() {
    let desk = Desk::new();
    desk.write(
        "t.c",
        "struct p { int a, b; };
        __attribute__((visibility(\"hidden\"))) int hidden(int n) { return n + 1; }
        __attribute__((noinline)) static int clone(const struct p *p) { return p->b * 3; }
        int entry(struct p *p) { return clone(p) + clone(p + 1); }",
    );
    desk.tool("sh -c 'gcc -g -O2 -shared -fPIC t.c -o t.so && objcopy --only-keep-debug t.so t.dbg && objcopy -S --add-gnu-debuglink=t.dbg t.so'");
    assert_eq!(desk.json("call t.so hidden 4", 0)["observed"], "5");
    // The clone takes the member in place of the pointer, whatever its declaration says.
    desk.onus("call t.so clone.isra.0 null")
        .refused("no-prototype");
}

#[test]
fn each_parameter_of_a_pack_is_passed() {
    let desk = Desk::new();
    desk.write("t.cc", "template <class... A> int sum(int first, A... rest) { return (first + ... + rest); }\ntemplate int sum<int, int>(int, int, int);");
    desk.tool("g++ -std=c++17 -g -O1 -shared -fPIC t.cc -o t.so");
    assert_eq!(
        desk.json("call t.so _Z3sumIJiiEEiiDpT_ 1 20 300", 0)["observed"],
        "321"
    );
    desk.onus("call t.so _Z3sumIJiiEEiiDpT_ 1").refused("usage");
}
