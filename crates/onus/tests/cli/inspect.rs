use crate::support::*;

const SOURCE: &str = r#"
#ifdef _WIN32
#define PUBLIC __declspec(dllexport)
#else
#define PUBLIC __attribute__((visibility("default")))
#endif
static const char *volatile last;
__attribute__((noinline)) static int inner(int x) { last = "a telling string"; return x * 1234567; }
PUBLIC int outer(int x) { return inner(x) + inner(x + 1); }
"#;

pub const PLATFORMS: [(&str, &str, &str); 8] = [
    ("x86_64-linux-gnu -shared -fPIC", "elf", "x86_64"),
    (
        "i686-linux-gnu -fno-pic -Wl,-no-pie,-e,outer,--export-dynamic",
        "elf",
        "x86",
    ),
    ("aarch64-linux-gnu -shared -fPIC", "elf", "arm64"),
    ("x86_64-windows-msvc -shared -Wl,-noentry", "pe", "x86_64"),
    ("i686-windows-msvc -shared -Wl,-noentry", "pe", "x86"),
    ("aarch64-windows-msvc -shared -Wl,-noentry", "pe", "arm64"),
    (
        "x86_64-apple-macos11 -shared -Wl,-arch,x86_64,-platform_version,macos,11.0,11.0",
        "mach-o",
        "x86_64",
    ),
    (
        "arm64-apple-macos11 -shared -Wl,-arch,arm64,-platform_version,macos,11.0,11.0",
        "mach-o",
        "arm64",
    ),
];

pub fn cross_compile(desk: &Desk, platform: &str, source: &str, output: &str) {
    desk.tool(&format!("clang -O1 -w -funwind-tables -fno-stack-protector -fuse-ld=lld -nostdlib --target={platform} {source} -o {output}"));
}

#[test]
fn every_format_is_read_without_its_symbols() {
    let desk = Desk::new();
    desk.write("s.c", SOURCE);
    for (platform, format, architecture) in PLATFORMS {
        cross_compile(&desk, platform, "s.c", "built");
        desk.tool(if format == "mach-o" {
            "llvm-strip -x built"
        } else {
            "llvm-strip built"
        });
        let ask = |what: &str| desk.json(&format!("inspect built {what}"), 0)["result"].take();
        assert_eq!(
            [&ask("")["format"], &ask("")["architecture"]],
            [format, architecture]
        );
        assert_mentions(&ask("sections"), "r-x");
        assert_mentions(&ask("symbols"), "outer");
        assert_mentions(&ask("strings"), "a telling string");
        let inner = ask("xrefs telling").get(0).expect(platform)["function"].clone();
        assert!(
            list(&ask("functions"))
                .iter()
                .any(|function| function["rva"] == inner && function["name"].is_null()),
            "{platform}"
        );
        let callers = ask(&format!("xrefs {}", text(&inner)));
        assert_eq!(
            list(&callers)
                .iter()
                .filter(|call| call["kind"] == "call" && text(&call["function"]).ends_with("outer"))
                .count(),
            2,
            "{platform}"
        );
        assert_mentions(&ask("disasm outer"), text(&inner));
    }
}

#[test]
fn a_universal_file_is_read_slice_by_slice() {
    let desk = Desk::new();
    desk.write("s.c", SOURCE);
    cross_compile(&desk, PLATFORMS[6].0, "s.c", "intel");
    cross_compile(&desk, PLATFORMS[7].0, "s.c", "arm");
    desk.tool(&format!(
        "{}/llvm-lipo -create intel arm -output fat",
        desk.tool("llvm-config --bindir")
    ));
    for (flag, thin) in [("", "intel"), ("--arch arm64", "arm")] {
        assert_eq!(
            desk.json(&format!("inspect fat disasm outer {flag}"), 0)["result"],
            desk.json(&format!("inspect {thin} disasm outer"), 0)["result"]
        );
    }
    desk.onus("inspect fat --arch x86").refused("usage");

    desk.write("guess.c", "int outer(int x) { return x; }");
    let decompiled = desk.json("record guess.c --from ida --target fat --arch arm64", 0);
    desk.onus(&format!(
        "check --init {}",
        text(&decompiled["evidence_id"])
    ))
    .exits(0)
    .says("arch = \"arm64\"");
    desk.onus("layout add fat --type t --field a:0:4 --arch x86")
        .refused("usage");
    desk.onus("layout add fat --type t --field a:0:4 --arch arm64")
        .exits(0);
}

#[test]
fn imports_are_named_where_they_are_called() {
    let desk = Desk::with_library("void greet(void) { puts(\"hello there\"); }");
    assert_mentions(&desk.json("inspect t.so imports", 0)["result"], "puts");
    assert_eq!(
        desk.json("inspect t.so xrefs puts", 0)["result"][0]["function"],
        "greet"
    );
    desk.onus("inspect t.so disasm greet")
        .exits(0)
        .says("puts")
        .says("\"hello there\"");
}

#[test]
fn damaged_files_get_an_answer_or_an_error() {
    let desk = Desk::new();
    desk.write("s.c", SOURCE);
    let mut random = fastrand::Rng::with_seed(6);
    for platform in [0, 3, 7] {
        cross_compile(&desk, PLATFORMS[platform].0, "s.c", "built");
        let whole = std::fs::read(desk.path("built")).unwrap();
        desk.write("cut", &whole[..whole.len() / 3]);
        desk.onus("inspect cut").exits(2).says("cut: ");
        for _ in 0..25 {
            let mut bytes = whole.clone();
            (0..8).for_each(|_| {
                bytes[random.usize(..whole.len().min(1500))] =
                    if random.bool() { 0xff } else { random.u8(..) }
            });
            desk.write("bent", bytes);
            for what in ["", "xrefs telling"] {
                let ran = desk.onus(&format!("inspect bent {what}"));
                assert!([0, 1, 2].contains(&ran.code), "{}", ran.stderr);
            }
        }
    }
    desk.onus("inspect s.c")
        .exits(2)
        .says("not an ELF, PE or Mach-O");
}
