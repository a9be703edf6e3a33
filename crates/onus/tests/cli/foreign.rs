//! Code for Windows, macOS and other processors, through the one engine.

use serde_json::Value;

use crate::foreign_support::*;
use crate::support::{Desk, ONUS, Ran, assert_mentions, list, text};

/// Each claim is its id, its prototype, and its other keys. The id begins with the verdict that is right.
fn claims(target: &str, claims: &[(&str, &str, &str)]) -> String {
    let mut file = format!("target = \"{target}\"\n");
    for (id, prototype, body) in claims {
        let function = prototype
            .split('(')
            .next()
            .unwrap()
            .rsplit([' ', '*'])
            .next()
            .unwrap();
        file += &format!(
            "[[claim]]\nid = \"{id}\"\ntext = \"{id}\"\nfunction = \"{function}\"\nprototype = \"{prototype}\"\n{body}\n"
        );
    }
    file
}

#[track_caller]
fn assert_verdicts(checked: &Value) {
    for claim in list(&checked["claims"]) {
        let word = if claim["tested"] == true {
            "tested"
        } else {
            text(&claim["status"])
        };
        assert_eq!(
            text(&claim["id"]).split('-').next().unwrap(),
            word,
            "{} {} {}",
            claim["id"],
            claim["counterexample"],
            claim["limitations"]
        );
    }
}

fn claim<'a>(checked: &'a Value, id: &str) -> &'a Value {
    list(&checked["claims"])
        .iter()
        .find(|claim| claim["id"] == id)
        .unwrap()
}

const VISITS: &str = r#"code = 'int visit(int n, double x) { onus_log("%d %ld %.1f", n, -1L, x); return n; }'
args = ["4", "visit"]
calls = ["4 -1 0.5", "5 -1 1.5"]
expect = "9""#;

const EVERYWHERE: &[(&str, &str, &str)] = &[
    (
        "pass-narrow",
        "int widen(signed char a, unsigned short b)",
        "expect = 'a * 100000 + b'\nover = { b = '65000..' }",
    ),
    (
        "fail-narrow",
        "int widen(signed char a, unsigned short b)",
        "expect = '(a & 255) * 100000 + b'\nover = { b = '0..4' }",
    ),
    (
        "pass-mixed",
        "double mix(int a, double b, float c, long long d)",
        "cases = [{ args = [1, 2.5, 4.0, 0x500000000], returns = 16.0 }]",
    ),
    (
        "pass-stack",
        "int eleven(int a, int b, int c, int d, int e, int f, int g, int h, char i, short j, int k)",
        "cases = [{ args = [1, 0, 0, 0, 0, 0, 0, 2, 3, 4, 5], returns = 5433 }]",
    ),
    (
        "pass-variadic",
        "int sum(int count, ..., int a, int b)",
        "expect = 'a + b'\nover = { count = '2', a = '0..9', b = '0..9' }",
    ),
    (
        "pass-relocated",
        "const char *name_of(unsigned n)",
        "cases = [{ args = [2], returns = 'two' }]",
    ),
    (
        "pass-initialised",
        "int initialised(void)",
        "cases = [{ returns = 7 }]",
    ),
    (
        "pass-thread",
        "int counted(int n)",
        "cases = [{ args = [2], returns = 42 }]",
    ),
    (
        "pass-cookie",
        "int prints_to_buffer(int n)",
        "cases = [{ args = [-12], returns = 9045 }]",
    ),
    (
        "pass-errno",
        "int overflows(const char *text)",
        "cases = [{ args = ['99999999999999999999'], returns = 34 }]",
    ),
    (
        "pass-maths",
        "double cube(double x)",
        "cases = [{ args = [1.5], returns = 3.375 }]",
    ),
    (
        "pass-output",
        "int greets(void)",
        "cases = [{ returns = 1, prints = \"hello\\n\" }]",
    ),
    (
        "pass-sorts",
        "void sorts(unsigned char *bytes, unsigned count)",
        "cases = [{ args = [[1, 3, 2], 3], buffers = { bytes = [3, 2, 1] } }]",
    ),
    (
        "pass-callback",
        "int visits(int n, int (*visit)(int, double))",
        VISITS,
    ),
    (
        "pass-neighbour",
        "int asks_neighbour(int n)",
        "cases = [{ args = [5], returns = 16 }]",
    ),
    (
        "pass-crash",
        "int crashes(int *pointer)",
        "cases = [{ args = [0], outcome = 'signal SIGSEGV' }]",
    ),
    (
        "unknown-import",
        "int needs_mystery(int n)",
        "expect = 'n'\nover = { n = '0..100' }",
    ),
    (
        "unknown-cases",
        "int needs_mystery(int n)",
        "cases = [{ args = [77], returns = 0 }, { args = [1], returns = 1 }]",
    ),
    (
        "pass-supplied",
        "int needs_mystery(int n)",
        "code = 'int mystery(int n) { return -n; }'\nexpect = 'n == 77 ? -77 : n'\nover = { n = '0..100' }",
    ),
    (
        "unsupported-instruction",
        "int is_too_new(void)",
        "cases = [{ returns = 1 }]",
    ),
    (
        "fail-search",
        "int hides_a_case(const unsigned char *bytes)",
        "expect = '0'\nover = { bytes = { length = '8' } }",
    ),
    (
        "pass-borrowed",
        "int scale(int x, int by)",
        "code = 'extern int counter; unsigned char twice(unsigned char);'\nsetup = 'counter = twice(3);'\nexpect = 'x * by + 6'\nover = { x = '0..9', by = '0..9' }",
    ),
];

/// `NEXT` and `KEY` stand for the type of a pointer and for the offset behind one.
const EXPORT: &str = "
undefined4 second_key(NEXT *param_1)\n{\n  return *(undefined4 *)(*param_1 + KEY);\n}\n
int scaled(NEXT param_1)\n{\n  int iVar1;\n  iVar1 = scale(*(undefined4 *)(param_1 + KEY),7);\n  return iVar1 + 1;\n}\n
void marks(NEXT param_1,int param_2)\n{\n  if (*(int *)(param_1 + KEY) == 0x5eed1234) {\n    *(int *)&counter = param_2;\n  }\n  return;\n}\n
char twice(char param_1)\n{\n  return param_1 * '\\x02';\n}\n";

fn verdicts_of_export(desk: &Desk, source: &str, from: &str, code: i32) -> Vec<String> {
    desk.write("export.c", source);
    let checked = desk.json(
        &format!("check export.c --target t.bin --from {from} --run --accept tested"),
        code,
    );
    let word = |claim: &Value| {
        format!(
            "{} {}",
            text(&claim["function"]),
            if claim["tested"] == true {
                "tested"
            } else {
                text(&claim["status"])
            }
        )
    };
    let mut words: Vec<_> = list(&checked["claims"]).iter().map(word).collect();
    words.sort();
    words
}

fn everything_works(built: Built, where_it_ran: &str, pointer_bytes: u8) -> Desk {
    let desk = Desk::new();
    built.subject(&desk, "t.bin");
    desk.write("claims.toml", claims("t.bin", EVERYWHERE));
    let checked = desk.json("check claims.toml --run --budget 20", 10);
    assert_verdicts(&checked);
    assert_mentions(
        claim(&checked, "pass-narrow"),
        &format!("It ran outside its own system: code for {where_it_ran}"),
    );
    for id in ["unknown-import", "unknown-cases"] {
        assert_mentions(
            claim(&checked, id),
            "the import `mystery`, which has no shim",
        );
    }
    assert_mentions(
        claim(&checked, "pass-supplied"),
        "The claim's own C stood in for: mystery.",
    );
    assert_mentions(
        claim(&checked, "unsupported-instruction"),
        "an instruction that this processor or emulator lacks",
    );
    assert!(claim(&checked, "pass-supplied")["blocks"]["reached"].as_u64() >= Some(2));
    if !matches!(built, Built::Linux(_)) {
        assert_mentions(claim(&checked, "pass-maths"), "Shims stood in for: pow.");
    }

    let export = EXPORT
        .replace(
            "NEXT",
            if pointer_bytes == 8 {
                "longlong"
            } else {
                "int"
            },
        )
        .replace("KEY", &pointer_bytes.to_string());
    let twice = if where_it_ran.starts_with("Linux on arm,") || where_it_ran.contains("soft") {
        "twice tested"
    } else {
        "twice pass"
    };
    assert_eq!(
        verdicts_of_export(&desk, &export, "ghidra", 0),
        ["marks tested", "scaled tested", "second_key tested", twice]
    );
    let wrong = export
        .replace(",7)", ",8)")
        .replace("= param_2;", "= param_2 + 1;")
        .replace("*param_1 + ", "*param_1 + 4 + ");
    assert_eq!(
        verdicts_of_export(&desk, &wrong, "ghidra", 10),
        ["marks fail", "scaled fail", "second_key fail", twice]
    );
    desk
}

#[test]
fn windows_on_x86_64() {
    let desk = everything_works(
        WINDOWS_64,
        "Windows on x86_64, on x86-64 Linux with no emulator",
        8,
    );
    let next = "unsigned long next_long(unsigned long n)";
    let own = [
        (
            "pass-wraps",
            next,
            "cases = [{ args = [4294967295], returns = 0 }]",
        ),
        (
            "unsupported-range",
            next,
            "expect = 'n + 1'\nover = { n = '0..=4294967296' }",
        ),
        (
            "pass-block",
            "int has_thread_block(void)",
            "cases = [{ returns = 1 }]",
        ),
        (
            "pass-strtol",
            "int overflows(const char *text)",
            "cases = [{ args = ['3000000000'], returns = 34 }]",
        ),
    ];
    desk.write("claims.toml", claims("t.bin", &own));
    let checked = desk.json("check claims.toml --run", 2);
    assert_verdicts(&checked);
    assert_mentions(
        claim(&checked, "unsupported-range"),
        "its values run from 0 to 4294967295",
    );
}

#[test]
fn windows_on_x86_has_four_conventions() {
    let desk = everything_works(
        WINDOWS_32,
        "Windows on x86, on x86-64 Linux with no emulator",
        4,
    );
    let own = [
        (
            "pass-block",
            "int has_thread_block(void)",
            "cases = [{ returns = 1 }]",
        ),
        (
            "pass-stated",
            "int __stdcall by_stdcall(int a, int b)",
            "expect = 'a - 2 * b'\nover = { a = '0..99', b = '0..99' }",
        ),
        (
            "pass-stdcall",
            "int by_stdcall(int a, int b)",
            "cases = [{ args = [9, 2], returns = 5 }]",
        ),
        (
            "pass-fastcall",
            "int by_fastcall(int a, int b, int c)",
            "cases = [{ args = [9, 2, 1], returns = 10 }]",
        ),
        (
            "pass-thiscall",
            "int __thiscall by_thiscall(int a, int b)",
            "expect = 'a - 3 * b'\nover = { a = '0..99', b = '0..99' }",
        ),
        (
            "unsupported-convention",
            "int __stdcall by_fastcall(int a, int b, int c)",
            "cases = [{ args = [9, 2, 1], returns = 10 }]",
        ),
    ];
    desk.write("claims.toml", claims("t.bin", &own));
    let checked = desk.json("check claims.toml --run", 2);
    assert_verdicts(&checked);
    assert_mentions(
        claim(&checked, "unsupported-convention"),
        "reads ecx and edx and takes 4 bytes off the stack",
    );
}

#[test]
fn macos_on_x86_64() {
    everything_works(
        APPLE_INTEL,
        "macOS on x86_64, on x86-64 Linux with no emulator",
        8,
    );
}

#[test]
fn macos_on_arm64() {
    everything_works(
        APPLE_ARM,
        "macOS on arm64, on x86-64 Linux under qemu-aarch64 ",
        8,
    );
}

#[test]
fn linux_on_aarch64() {
    everything_works(
        LINUX_AARCH64,
        "Linux on arm64, on x86-64 Linux under qemu-aarch64 ",
        8,
    );
}

#[test]
fn linux_on_x86() {
    everything_works(
        LINUX_X86,
        "Linux on x86, on x86-64 Linux with no emulator",
        4,
    );
}

#[test]
fn linux_in_thumb() {
    let desk = everything_works(
        LINUX_THUMB,
        "Linux on arm, on x86-64 Linux under qemu-arm ",
        4,
    );
    // Tools show a Thumb function at its even address.
    let listed = desk.tool("llvm-nm -D t.bin");
    let address = listed
        .lines()
        .find(|line| line.ends_with(" twice"))
        .unwrap()
        .split(' ')
        .next()
        .unwrap();
    let even = u32::from_str_radix(address, 16).unwrap() & !1;
    desk.onus(&format!("call t.bin {even:#x} 21 --prototype 'int f(int)'"))
        .exits(0)
        .says("→ 42");
}

#[test]
fn linux_on_arm_with_soft_floats() {
    let desk = Desk::new();
    LINUX_SOFT_ARM.subject(&desk, "t.bin");
    let some: Vec<_> = EVERYWHERE
        .iter()
        .copied()
        .filter(|(id, ..)| ["pass-mixed", "pass-callback", "fail-search"].contains(id))
        .collect();
    desk.write("claims.toml", claims("t.bin", &some));
    assert_verdicts(&desk.json("check claims.toml --run --budget 20", 10));
}

#[test]
fn chained_fixups_are_applied_in_either_slice_of_a_universal_file() {
    let desk = Desk::new();
    // Debian's lld is too old to write them, and the one that comes with Rust is not.
    let lld = format!(
        "{}/lib/rustlib/x86_64-unknown-linux-gnu/bin/rust-lld",
        desk.tool("rustc --print sysroot").trim()
    );
    for (built, processor) in [(APPLE_INTEL, "x86_64"), (APPLE_ARM, "arm64")] {
        built.subject(&desk, processor);
        desk.tool(&format!("{lld} {MACHO} -arch {processor} -dylib -fixup_chains subject.o beside-{processor} -o {processor}"));
        assert!(
            desk.tool(&format!(
                "llvm-objdump --macho --private-headers {processor}"
            ))
            .contains("LC_DYLD_CHAINED_FIXUPS")
        );
    }
    let lipo = format!("{}/llvm-lipo", desk.tool("llvm-config --bindir").trim());
    desk.tool(&format!("{lipo} -create x86_64 arm64 -output t.bin"));
    let wanted = [
        "pass-relocated",
        "pass-initialised",
        "pass-thread",
        "pass-cookie",
        "pass-neighbour",
    ];
    let some: Vec<_> = EVERYWHERE
        .iter()
        .copied()
        .filter(|(id, ..)| wanted.contains(id))
        .collect();
    for processor in ["x86_64", "arm64"] {
        desk.write(
            "claims.toml",
            format!("arch = '{processor}'\n{}", claims("t.bin", &some)),
        );
        let checked = desk.json("check claims.toml --run", 0);
        assert_mentions(
            claim(&checked, "pass-thread"),
            &format!("macOS on {processor}"),
        );
    }
}

#[test]
fn a_function_of_a_program_is_called_by_its_address() {
    let source = "static volatile int factor = 1;\n__attribute__((constructor)) static void start(void) { factor = 3; }\n\
        __attribute__((noinline)) int hidden(int n) { return factor * n; }\nint main(void) { return hidden(9); }";
    for (built, link, result) in [
        (APPLE_ARM, format!("lld {MACHO} -arch arm64 p.o -o t.bin"), 15),
        (LINUX_AARCH64, "clang --target=aarch64-linux-gnu -fuse-ld=lld p.o -o t.bin".to_owned(), 15),
        (LINUX_AARCH64, "clang --target=aarch64-linux-gnu -fuse-ld=lld -static p.o -o t.bin".to_owned(), 15),
        (LINUX_X86, "clang --target=i686-linux-gnu -fuse-ld=lld -static p.o -o t.bin".to_owned(), 15),
        (LINUX_THUMB, "clang --target=arm-linux-gnueabihf -fuse-ld=lld -no-pie p.o -o t.bin".to_owned(), 15),
        (LINUX_THUMB, "clang --target=arm-linux-gnueabihf -fuse-ld=lld -static p.o -o t.bin".to_owned(), 15),
        (WINDOWS_32, "lld-link /fixed /nodefaultlib /entry:main /subsystem:console /debug:symtab p.o /out:t.bin".to_owned(), 5),
    ] {
        let desk = Desk::new();
        desk.write("p.c", source);
        built.compile(&desk, "p");
        desk.tool(&link);
        let listed = desk.json("inspect t.bin functions", 0);
        let hidden = list(&listed["result"]).iter().find(|function| function["name"].as_str().is_some_and(|name| name.ends_with("hidden"))).unwrap();
        let called = desk.onus(&format!("call t.bin {} 5 --prototype 'int f(int)'", text(&hidden["rva"]))).exits(0).says(&format!("→ {result}\n"));
        assert_eq!(called.stdout.contains("start-up code did not run"), built == WINDOWS_32, "{link}");
    }
}

#[test]
fn a_library_for_android_gets_shims_in_place_of_its_c_library() {
    let desk = Desk::new();
    desk.write("libc.c", "unsigned long strlen(const char *text) { return 0; } int __system_property_get(void) { return 0; }");
    desk.write("versions", "LIBC { global: *; };");
    desk.write("t.c", "unsigned long strlen(const char *); int __system_property_get(void);\nint f(const char *text) { return text ? strlen(text) : __system_property_get(); }");
    let link =
        "clang --target=aarch64-linux-android -fuse-ld=lld -nostdlib -fno-builtin -shared -fPIC";
    desk.tool(&format!(
        "{link} libc.c -Wl,-soname,libc.so,--version-script=versions -o stub.so"
    ));
    desk.tool(&format!("{link} t.c stub.so -o t.so"));
    desk.onus("call t.so f hello --prototype 'int f(const char *)'")
        .exits(0)
        .says("→ 5")
        .says("Shims stood in for: strlen.");
    desk.onus("call t.so f null --prototype 'int f(const char *)'")
        .exits(2)
        .says("the import `__system_property_get`");
}

#[test]
fn builds_for_two_platforms_are_compared_and_replayed() {
    let desk = Desk::new();
    for (built, name) in [
        (WINDOWS_64, "t.bin"),
        (APPLE_ARM, "apple"),
        (NATIVE, "linux"),
        (WINDOWS_64, "second"),
    ] {
        built.subject(&desk, name);
    }
    let (next, widen) = (
        "unsigned long next_long(unsigned long n)",
        "int widen(signed char a, unsigned short b)",
    );
    let own = [
        (
            "pass-numbers",
            widen,
            "same_as = { target = 'apple' }\nover = { b = '0..9000' }",
        ),
        (
            "pass-long",
            next,
            "same_as = { target = 'linux' }\nover = { n = '0..1000' }",
        ),
        (
            "fail-wraps",
            next,
            "same_as = { target = 'linux' }\nover = { n = '4294967000..' }",
        ),
        (
            "pass-buffers",
            "void sorts(unsigned char *bytes, unsigned count)",
            "same_as = { target = 'apple' }\nover = { bytes = { length = '0..=5', alphabet = 'abc' }, count = { length_of = 'bytes' } }",
        ),
        (
            "unknown-import",
            "int needs_mystery(int n)",
            "same_as = { target = 'apple' }\nover = { n = '0..100' }",
        ),
        (
            "pass-same-platform",
            "int asks_neighbour(int n)",
            "same_as = { target = 'second' }\nover = { n = '0..100' }",
        ),
        (
            "tested-made-up",
            "int second_key(void *node)",
            "same_as = { target = 'second' }",
        ),
    ];
    desk.write("claims.toml", claims("t.bin", &own));
    let checked = desk.json("check claims.toml --run", 10);
    assert_verdicts(&checked);
    assert_mentions(claim(&checked, "fail-wraps"), "4294967296");
    assert_mentions(
        claim(&checked, "pass-numbers"),
        "The other build ran outside its own system: code for macOS on arm64",
    );

    desk.write(
        "claims.toml",
        claims(
            "linux",
            &[("unsupported-wide", next, "same_as = { target = 't.bin' }")],
        ),
    );
    assert_mentions(
        &desk.json("check claims.toml --run", 2),
        "`n` is a uint32_t for Windows on x86_64",
    );

    desk.write("bundle.json", desk.onus("export").exits(0).stdout);
    desk.onus("--ledger second-party import bundle.json")
        .exits(0);
    desk.onus(
        "--ledger second-party replay --target t.bin --target apple --target linux --target second",
    )
    .exits(0);
}

#[test]
fn shims_answer_as_the_targets_own_system_does() {
    let desk = Desk::new();
    let check = |built: Built, cases: &[(&str, &str)], code| {
        built.subject(&desk, "t.bin");
        let bodies: Vec<_> = cases.iter().map(|(_, holds)| format!("args = [1, 2]\nsetup = 'char b[40]; long n = 0; double d = 0; const char *volatile text = \"99999999999 2.5\";'\nensure = ['{holds}']")).collect();
        let own: Vec<_> = cases
            .iter()
            .zip(&bodies)
            .map(|((id, _), body)| {
                (
                    *id,
                    "int widen(signed char a, unsigned short b2)",
                    body.as_str(),
                )
            })
            .collect();
        desk.write("claims.toml", claims("t.bin", &own));
        assert_verdicts(&desk.json("check claims.toml --run", code));
    };
    let of_both = [
        (
            "pass-scan",
            "sscanf(text + 9, \"%ld %lf\", &n, &d) == 2 && n == 99 && d == 2.5",
        ),
        (
            "pass-print",
            "snprintf(b, 40, \"%d %lld %.1f %s\", 0, 1LL << 40, 2.5, \"x\") == 21",
        ),
        (
            "unknown-nan",
            "snprintf(b, 40, \"%f\", -__builtin_nan(\"\")) == 4",
        ),
    ];
    let windows = [
        ("pass-atoi", "atoi(text) == 2147483647"),
        (
            "pass-copy",
            "strncpy_s(b, 4, text, -1) == 80 && !strcmp(b, \"999\")",
        ),
    ];
    let apple = [
        (
            "pass-null",
            "snprintf(b, 40, \"%p\", (void *)0) == 3 && !strcmp(b, \"0x0\")",
        ),
        (
            "pass-errno",
            "strtol(text + 13, 0, 10) == 0 && errno == EINVAL",
        ),
    ];
    check(WINDOWS_64, &[&of_both[..], &windows].concat(), 2);
    check(APPLE_ARM, &[&of_both[..], &apple].concat(), 2);
}

#[test]
fn a_claims_table_may_point_at_a_variable_of_a_dll() {
    let desk = Desk::new();
    desk.write("t.c", "__declspec(dllexport) int table[] = {4, 5};\n__declspec(dllexport) int get(void) { return table[0]; }");
    for built in [WINDOWS_64, WINDOWS_32] {
        built.library(&desk, "t", "t.dll", "/noentry");
        let body = "args = []\ncode = 'extern int table[]; int *volatile kept[] = {table + 1};'\nensure = ['*kept[0] == 5']";
        desk.write(
            "claims.toml",
            claims("t.dll", &[("pass-table", "int get(void)", body)]),
        );
        assert_verdicts(&desk.json("check claims.toml --run", 0));
    }
}

#[test]
fn a_returned_struct_is_compared_across_platforms_by_its_fields() {
    let desk = Desk::new();
    let pair = "struct pair { char a; double b; };";
    desk.write(
        "t.c",
        format!(
            "{pair}\nint _fltused;\nstruct pair make(int n) {{ return (struct pair){{n, n}}; }}"
        ),
    );
    LINUX_X86.library(&desk, "t", "t.bin", "");
    NATIVE.library(&desk, "t", "other", "");
    let body = |observed| {
        format!(
            "code = '{pair}'\nsame_as = {{ target = 'other' }}\nover.n = '0..9'\nobserve = [{observed}]"
        )
    };
    let own = [
        (
            "pass-fields",
            "struct pair make(int n)",
            &*body("'result.a', 'result.b'"),
        ),
        (
            "fail-size",
            "struct pair make(int n)",
            &*body("'sizeof result'"),
        ),
    ];
    desk.write("claims.toml", claims("t.bin", &own));
    let checked = desk.json("check claims.toml --run", 10);
    assert_verdicts(&checked);
    assert!(!checked.to_string().contains("IFUNC"));
}

#[test]
fn a_reimplementation_is_compiled_for_the_targets_platform() {
    for built in [WINDOWS_64, APPLE_ARM] {
        let desk = Desk::new();
        built.subject(&desk, "t.bin");
        let source = "struct node { struct node *next; int key; };\nint second_key(struct node *n) { return n->next->key; }\n\
            int scale(int, int);\nint scaled(struct node *n) { return scale(n->key, 7) + 2; }";
        assert_eq!(
            verdicts_of_export(&desk, source, "c", 10),
            ["scaled fail", "second_key tested"]
        );
    }
}

#[test]
fn packed_and_damaged_files_are_refused() {
    let desk = Desk::new();
    WINDOWS_64.subject(&desk, "t.bin");
    let whole = std::fs::read(desk.path("t.bin")).unwrap();
    let mut packed = whole.clone();
    packed[0x3e0..0x3e4].copy_from_slice(b"UPX!");
    desk.write("packed", packed);
    desk.onus("call packed twice 1 --prototype 'int f(int)'")
        .exits(2)
        .says("packed with UPX");
    // The first block of relocations is moved far outside the image.
    let sections = desk.json("inspect t.bin sections", 0);
    let relocations = list(&sections["result"])
        .iter()
        .find(|section| section["name"] == ".reloc")
        .unwrap();
    let mut damaged = whole;
    damaged[usize::from_str_radix(&text(&relocations["offset"])[2..], 16).unwrap() + 3] = 0x70;
    desk.write("damaged", damaged);
    desk.onus("call damaged twice 1 --prototype 'int f(int)'")
        .exits(2)
        .says("damaged: the file is truncated or damaged: a relocation at 0x7000");
}

#[test]
fn without_the_emulator_only_its_claims_cannot_run() {
    let desk = Desk::new();
    LINUX_AARCH64.subject(&desk, "arm");
    WINDOWS_64.subject(&desk, "windows");
    std::fs::create_dir(desk.path("bin")).unwrap();
    for program in ["cc", "as", "ld", "git", "chmod", "touch", "clang", "lld"] {
        desk.tool(&format!("ln -s /usr/bin/{program} bin/"));
    }
    let onus = |line: &str| {
        Ran::of(
            desk.command(ONUS)
                .args(crate::support::words(line))
                .env("PATH", desk.path("bin")),
        )
    };
    onus("doctor")
        .exits(0)
        .says("running code for Linux on arm64 needs qemu-user")
        .says("apt-get install qemu-user");
    onus("call arm twice 4 --prototype 'int f(int)'")
        .exits(2)
        .says("needs qemu-user");
    onus("call windows twice 4 --prototype 'unsigned char f(int)'")
        .exits(0)
        .says("→ 8");
}

#[test]
fn a_guest_reads_the_clock_and_the_random_device_and_no_other_file() {
    let desk = Desk::new();
    desk.write("m.c", "int open(const char *, int, ...), close(int); long read(int, void *, unsigned long);\nlong peek(const char *path) { char b[9]; int f = open(path, 0); return read(f, b, 9) + close(f); }");
    APPLE_INTEL.library(&desk, "m", "m.dylib", "");
    let peek = |path: &str| {
        desk.onus(&format!(
            "call m.dylib peek {path} --prototype 'long f(const char *path)'"
        ))
    };
    peek("/dev/urandom").exits(0).says("→ 9");
    peek("/etc/hostname")
        .exits(2)
        .says("a file other than /dev/urandom");

    desk.write("w.c", "__declspec(dllimport) void GetSystemTime(short *);\n__declspec(dllexport) int year(void) { short now[8]; GetSystemTime(now); return now[0]; }");
    WINDOWS_64.import_library(&desk, "kernel32", "GetSystemTime");
    WINDOWS_64.library(&desk, "w", "w.dll", "/noentry kernel32.lib");
    desk.onus("call w.dll year --prototype 'int f(void)'")
        .exits(0)
        .says(&format!("→ {}", desk.tool("date -u +%Y")));
}
