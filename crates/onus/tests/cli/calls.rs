use crate::support::*;

#[track_caller]
fn observed(desk: &Desk, line: &str) -> String {
    text(&desk.json(&format!("call {line}"), 0)["observed"]).to_owned()
}

#[test]
fn every_kind_of_executable_is_called_after_its_constructors_and_before_main() {
    let desk = Desk::new();
    desk.write("p.c", "#include <stdlib.h>\n#include <string.h>\nstatic __thread int base;\n__attribute__((constructor)) static void init(void) { base = 40; }\n\
        __attribute__((noipa)) static long f(int x) { return base + x + strlen(strdup(x ? \"a\" : \"b\")); }\nint main(void) { f(0); abort(); }");
    for (flags, base) in [
        ("-pie -fPIE", 0),
        ("-no-pie", 0x400000),
        ("-static", 0x400000),
        ("-static-pie", 0),
    ] {
        desk.tool(&format!("cc -O1 -g {flags} p.c -o p"));
        assert_eq!(observed(&desk, "p f 1"), "42", "{flags}");
        let symbols = desk.tool("nm p");
        let address = u64::from_str_radix(
            &symbols.lines().find(|line| line.ends_with(" t f")).unwrap()[..16],
            16,
        )
        .unwrap();
        desk.tool("strip p -o t.so");
        desk.tool("chmod -x t.so");
        desk.claim(
            "long f(int x)",
            "expect = '41 + x + !!isalpha(0)'\nover = { x = '0..1000' }",
        );
        desk.write(
            "claims.toml",
            desk.read("claims.toml")
                .replace("'f'", &format!("'{:#x}'", address - base + 0x100000)),
        );
        desk.verdict("--run --image-base 0x100000", 0);
    }
}

#[test]
fn arguments_of_every_kind_arrive() {
    let desk = Desk::with_library(
        "double mix(int8_t a, float b, uint16_t c, double d, long e, int f, int g, uint64_t h, short i, _Bool j) { return a + b + c + d + e + f + g + h + i + j; }\n\
        uint64_t same(uint64_t x) { return x; }\nvoid fill(char *to, const char *from, int n) { memcpy(to, from, n); puts(\"{}\"); }\nconst char *name(void) { return \"x\"; }\nchar *wild(void) { return (char *)8; }",
    );
    desk.tool("cc -g -w -shared -fPIC t.c -o t.so");
    assert_eq!(
        observed(&desk, "t.so mix -1 0.5 65535 0.25 -7 1 1 1 -2 true"),
        "65529.75"
    );
    assert_eq!(
        observed(&desk, "t.so same 0xFFFFFFFFFFFFFFFF"),
        "18446744073709551615"
    );
    assert!(observed(&desk, "t.so name").starts_with("\"x\" (RVA 0x"));
    assert_eq!(observed(&desk, "t.so wild"), "a pointer to other memory");
    let result = &desk.json("call t.so fill out:3 hex:ff00fe 3", 0)["record"]["normalized_result"];
    assert_eq!(
        [&result["buffers"]["1"]["hex"], &result["stdout"]["text"]],
        ["ff00fe", "{}\n"]
    );
    desk.onus("call t.so same")
        .refused("usage")
        .says("takes 1 argument");
    desk.onus("call t.so same 1.5").refused("usage");
}

#[test]
fn the_function_called_is_the_targets_own() {
    let desk =
        Desk::with_library("int rand(void) { return 7; }\nint roll(void) { return rand(); }");
    assert_eq!(observed(&desk, "t.so roll --prototype 'int f(void)'"), "7");
    desk.onus("call t.so abs 1 --prototype 'int f(int)'")
        .exits(2)
        .says("no-such-symbol");
    desk.onus("call t.so roll").refused("no-prototype");

    let libc = desk.tool("cc -print-file-name=libc.so.6");
    desk.write("copy.so", [std::fs::read(&libc).unwrap(), vec![0]].concat());
    for file in [libc.as_str(), "copy.so"] {
        let ran = desk.json(
            &format!("call {file} strlen hello --prototype 'size_t f(const char *)'"),
            0,
        );
        assert_eq!(ran["observed"], "5");
        assert_mentions(&ran["record"]["limitations"], "IFUNC");
    }
}

#[test]
fn a_library_that_cannot_load_is_no_outcome() {
    let desk = Desk::with_library(
        "__attribute__((constructor)) static void init(void) { exit(0); }\nint f(void) { return 0; }",
    );
    desk.onus("call t.so f --prototype 'int f(void)'")
        .exits(2)
        .says("cannot-load");
}

#[test]
fn exec_records_arguments_input_output_and_status() {
    let desk = Desk::new();
    desk.write("in", "abc");
    let script = "cat; echo $0 >&2; exit 3";
    let piped = desk.tool(&format!(
        "sh -c 'cat in | {ONUS} exec --json -- sh -c \"$0\" \"x; y\"' '{script}'"
    ));
    let record = &desk.json(&format!("exec --stdin in -- sh -c '{script}' 'x; y'"), 0)["record"];
    assert_eq!(
        record["normalized_result"],
        json!({"status": "exit 3", "stdout": {"text": "abc"}, "stderr": {"text": "x; y\n"}})
    );
    assert_eq!(record["parameters"]["stdin"]["text"], "abc");
    assert!(piped.contains(text(&record["evidence_id"])));
}
