//! Carrying where compilers and linkers make one thing look like another. The symbols of the unstripped builds give the answer.

use crate::inspect::{PLATFORMS, cross_compile};
use crate::support::*;

fn address(desk: &Desk, file: &str, name: &str) -> Value {
    let symbols = desk.tool(&format!("llvm-nm {file}"));
    let line = symbols
        .lines()
        .find(|line| line.ends_with(&format!(" {name}")))
        .expect(name);
    let base = if desk
        .tool(&format!("llvm-readobj {file}"))
        .contains("COFF-i386")
    {
        0x1000_0000
    } else {
        0
    };
    json!(format!(
        "{:#x}",
        (u64::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap() - base) & 0x7fff_ffff
    ))
}

/// Carries `names` from the build `1` to the build `2`, both stripped.
fn carried(desk: &Desk, names: &[&str]) -> Vec<Value> {
    desk.tool("llvm-strip 1 -o old");
    desk.tool("llvm-strip 2 -o new");
    let rows: String = names
        .iter()
        .map(|name| format!("{name},{}\n", text(&address(desk, "1", name))))
        .collect();
    desk.write("names.csv", format!("name,rva\n{rows}"));
    desk.onus("sig add old --from names.csv");
    list(&desk.onus("sig carry old new --json").json()["entries"]).to_vec()
}

const UNIT: &str = r#"
#include <string>
#if STREAMS
struct Guard { Guard(); ~Guard(); };
static Guard guard;
#endif
#if TABLE
static const std::string names[] = {"DIRECTIVE", "DOC_START", "DOC_END", "SEQ", "MAP", "KEY", "VALUE"};
#endif
int NAME(int x) { return x * K + USE; }
"#;

/// Builds one unit for each letter of `tables`: `t` has the table, `u` also uses it, and `-` has none.
fn units(desk: &Desk, build: &str, tables: &str, streams: u8) {
    let mut objects = String::new();
    for (index, table) in tables.chars().enumerate() {
        let uses = if table == 'u' { "names[x].size()" } else { "1" };
        desk.write(
            &format!("u{index}.cpp"),
            format!("#define USE {uses}\n{UNIT}"),
        );
        let defines = format!(
            "-DSTREAMS={streams} -DTABLE={} -DNAME=unit{index} -DK={}",
            u8::from(table != '-'),
            5 + 2 * index
        );
        desk.tool(&format!("c++ -O2 -fPIC {defines} -c u{index}.cpp"));
        objects += &format!(" u{index}.o");
    }
    desk.tool(&format!("c++ -shared {objects} -o {build}"));
}

#[test]
fn lookalike_initialisers_are_carried_only_when_something_tells_them_apart() {
    let names = [
        "_GLOBAL__sub_I_u1.cpp",
        "_GLOBAL__sub_I_u2.cpp",
        "_GLOBAL__sub_I_u3.cpp",
    ];
    for (before, after, streams, expected) in [
        ("-ttt", "-ttt", 0, [true, true, true]),
        ("-ttt", "tttt", 0, [false, false, false]),
        ("-ttu", "tttu", 0, [false, false, true]),
        ("-ttt", "-ttt", 1, [false, false, false]),
    ] {
        let desk = Desk::new();
        units(&desk, "1", before, streams);
        units(&desk, "2", after, 0);
        for ((name, entry), must_be_found) in names.iter().zip(carried(&desk, &names)).zip(expected)
        {
            let is_right = entry["new_rva"] == address(&desk, "2", name);
            assert!(
                is_right || (!must_be_found && entry["status"] == "ambiguous"),
                "{before} to {after}: {entry:#}"
            );
        }
    }
}

const TWINS: &str = r#"
int twin_a(int x) { return x * 77 + 5; }
int twin_b(int x) { return x * 77 + B; }
#define PUBLIC __attribute__((visibility("default")))
#if CALLED
PUBLIC int use_a(int x) { return twin_a(x) ^ 0x1234; }
PUBLIC int use_b(int x) { return twin_b(x) ^ 0x4321; }
#else
PUBLIC struct { const char *name; int (*run)(int); } table[] = {{"first", twin_a}, {"second", twin_b}};
#endif
"#;

#[test]
fn folded_functions_go_to_the_right_place_or_stay_ambiguous() {
    for way in [
        "-DCALLED -fvisibility=hidden",
        "-fvisibility=hidden",
        "-Wl,-Bsymbolic",
    ] {
        for (before, after) in [(5, 9), (5, 5), (9, 5)] {
            let desk = Desk::new();
            desk.write("t.c", TWINS);
            for (build, b) in [(1, before), (2, after)] {
                desk.tool(&format!(
                    "cc -O1 -fno-inline -DB={b} {way} -shared -fPIC -ffunction-sections -fuse-ld=lld -Wl,--icf=all t.c -o {build}"
                ));
            }
            for (name, entry) in ["twin_a", "twin_b"]
                .iter()
                .zip(carried(&desk, &["twin_a", "twin_b"]))
            {
                let right = address(&desk, "2", name);
                if after == 9 {
                    assert_eq!(entry["status"], "ambiguous", "{way}: {entry:#}");
                    assert!(
                        list(&entry["candidates"])
                            .iter()
                            .any(|one| one["rva"] == right),
                        "{way}: {entry:#}"
                    );
                } else if before == 5 {
                    assert_eq!(entry["new_rva"], right, "{way}: {entry:#}");
                } else {
                    assert!(
                        entry["new_rva"] == right || entry["new_rva"].is_null(),
                        "{way}: {entry:#}"
                    );
                }
            }
        }
    }
}

const CLASSES: &str = r#"
#ifdef _WIN32
extern const void *const type_info_vtable asm("??_7type_info@@6B@") = nullptr;
#endif
#if V == 2
struct Added { virtual int first() const; };
int Added::first() const { return 3; }
Added added;
#endif
struct Player { virtual int id() const;
#if V == 2
  virtual int extra() const { return h * 5; }
#endif
  virtual int health() const { return h; } int h; };
struct Enemy { virtual int id() const; virtual int health() const { return h; } int h; };
int Player::id() const { return 7; }
int Enemy::id() const { return 8; }
Player player;
Enemy enemy;
"#;

#[test]
fn vtables_are_carried_by_the_names_of_their_classes() {
    let (itanium, microsoft) = (
        ["_ZTV6Player", "_ZTV5Enemy"],
        ["??_7Player@@6B@", "??_7Enemy@@6B@"],
    );
    for (platform, names) in [(0, itanium), (2, itanium), (3, microsoft), (4, microsoft)] {
        let desk = Desk::new();
        desk.write("t.cpp", CLASSES);
        let keep = if names == microsoft {
            "-Wl,-debug:dwarf,-opt:noref"
        } else {
            "-fvisibility=hidden"
        };
        for build in ["1", "2"] {
            cross_compile(
                &desk,
                &format!("{} {keep} -DV={build}", PLATFORMS[platform].0),
                "t.cpp",
                build,
            );
        }
        for (name, entry) in names.iter().zip(carried(&desk, &names)) {
            assert_eq!(
                entry["new_rva"],
                address(&desk, "2", name),
                "{platform}: {entry:#}"
            );
            assert_mentions(&entry["evidence"], "run-time type information");
        }
    }
}

const SHAPE: &str = r#"
#include <cstdlib>
struct NAME {
#if V == 2
  int depth = 1;
  virtual int get_depth() { return depth; }
  virtual int get_height() { return height; }
#endif
  virtual int get_width() { return width; }
#if V == 1
  virtual int get_height() { return height; }
#endif
  int width, height;
  NAME();
};
NAME::NAME() : width(rand()), height(rand()) {}
"#;

#[test]
fn classes_that_look_alike_are_told_apart_by_their_names() {
    for version in [1, 2] {
        let desk = Desk::new();
        for class in ["A", "B", "C"] {
            desk.write(&format!("{class}.cc"), SHAPE.replace("NAME", class));
        }
        for (build, version, order) in [(1, 1, "A.cc B.cc C.cc"), (2, version, "C.cc A.cc B.cc")] {
            desk.tool(&format!(
                "c++ -O2 -fPIC -shared -fvisibility=hidden -DV={version} {order} -o {build}"
            ));
        }
        let names = [
            "_ZN1AC2Ev",
            "_ZN1CC2Ev",
            "_ZN1A9get_widthEv",
            "_ZN1B10get_heightEv",
        ];
        for (name, entry) in names.iter().zip(carried(&desk, &names)) {
            let is_right = entry["new_rva"] == address(&desk, "2", name);
            assert!(
                is_right || (version == 2 && entry["status"] == "ambiguous"),
                "{entry:#}"
            );
        }
    }
}
