use crate::inspect::{PLATFORMS, cross_compile};
use crate::support::*;

const HEADER: &str = "struct base { int id; };\nstruct bits { unsigned char a; unsigned b:3, c:7; };\n\
    struct conn : base {\n#ifdef NEW\n  long long extra;\n#endif\n  bits flags; union { int fd; void *handle; }; struct { short x[3], NAME; } at; };\n";

fn with_builds() -> Desk {
    let desk = Desk::new();
    desk.write("inc/conn.hpp", HEADER);
    desk.write(
        "s.cc",
        "#include \"inc/conn.hpp\"\nconn one;\nextern \"C\" void fill(conn *c) { c->id = 7; c->flags.c = 99; }\n",
    );
    desk.tool("c++ -gdwarf-4 -DNAME=y -shared -fPIC s.cc -o old");
    desk.tool("c++ -gdwarf-5 -DNAME=z -DNEW -shared -fPIC s.cc -o new");
    for line in [
        "objcopy --only-keep-debug new new.dbg",
        "objcopy --strip-debug --add-gnu-debuglink=new.dbg new",
    ] {
        desk.tool(line);
    }
    desk
}

#[test]
fn a_table_reads_dwarf_debug_links_headers_and_pdbs() {
    let desk = with_builds();
    cross_compile(
        &desk,
        &format!("{} -g -gcodeview -DNAME=y", PLATFORMS[3].0),
        "s.cc",
        "w.dll",
    );
    let fields = "--field conn.id --field conn.handle --field conn.at.y --field conn.extra --field bits.c --alias conn.at.y=conn.at.z";
    let table = desk.json(
        &format!("layout table old new inc/conn.hpp w.dll -DNAME=y {fields}"),
        0,
    );
    let row = |field: &str, key: &str| {
        json!(
            list(&table["builds"])
                .iter()
                .map(|build| &build["fields"][field][key])
                .collect::<Vec<_>>()
        )
    };
    assert_eq!(
        row("conn.id", "offset"),
        json!(["0x0", "0x0", "0x0", "0x0"])
    );
    assert_eq!(
        row("conn.handle", "offset"),
        json!(["0x8", "0x18", "0x8", "0x10"])
    );
    assert_eq!(
        row("conn.at.y", "offset"),
        json!(["0x16", "0x26", "0x16", "0x1e"])
    );
    assert_eq!(row("conn.extra", "size"), json!([null, 8, null, null]));
    assert_eq!(
        [row("bits.c", "bit_offset"), row("bits.c", "bit_size")],
        [json!([11, 11, 11, 35]), json!([7, 7, 7, 7])]
    );
    desk.onus("layout table old --field conn.typo")
        .exits(2)
        .says("absent");
    desk.onus("layout diff old new --type conn")
        .exits(0)
        .says("extra");
}

#[test]
fn confidence_is_earned_and_lost_by_checks() {
    let desk = with_builds();
    desk.onus("layout add old --type conn --field a:0:8 --field b:4:4")
        .refused("overlap");
    desk.onus("layout add old --type conn --field id:0:4:HIGH")
        .refused("no-source");
    desk.onus("layout add old --type conn --source new.dbg")
        .refused("wrong-binary");
    desk.onus("layout add old --type conn --field id:0:4 --field 'flags.c:5:7 bits from bit 43' --field fd:12:4")
        .exits(0)
        .says("UNVERIFIED");
    let call = desk.json("call old fill out:24", 0)["evidence_id"].take();
    desk.onus(&format!(
        "layout check conn --call {} --expect id=7 --expect flags.c=99 --expect fd=0",
        text(&call)
    ))
    .exits(2);
    desk.onus("sig export --format c")
        .says("OFF_CONN_ID 0x0 // E-001 MEDIUM")
        .says("OFF_CONN_FD 0xc // E-001 UNVERIFIED");
    desk.write("dump", [1; 24]);
    desk.onus("layout check conn --dump dump --expect fd=2")
        .exits(10);
    desk.onus("layout check conn")
        .exits(10)
        .says("has 0x8, 4 bytes");
    desk.onus("sig export --format c")
        .says("OFF_CONN_ID 0x0 // E-001\n");

    desk.onus("layout add old --type conn").exits(0);
    desk.onus("layout check E-001").exits(0);
    assert_eq!(
        desk.json("sig carry old new", 0)["entries"][0]["status"],
        "moved"
    );
    desk.tool("strip old -o bare");
    desk.onus("sig carry old bare").exits(2).says("UNVERIFIED");
}

#[test]
fn a_guess_an_unreferenced_global_and_an_unverified_import_are_not_fresh() {
    let desk = Desk::with_library("int lonely = 5; int f(int x) { return x * 0x1234567 + 89; }");
    let status = |ledger: &str, code| {
        desk.json(&format!("sig status --ledger {ledger}"), code)["entries"][0]["status"].take()
    };
    desk.write("s.h", "struct s { int a; };");
    desk.onus("layout add t.so --type s --source s.h --ledger header")
        .exits(0);
    desk.onus("layout add t.so --type s --field a:0:4 --ledger guess")
        .exits(0);
    desk.onus("sig add t.so --name lonely --at lonely --ledger global")
        .exits(0);
    assert_eq!(
        [status("header", 0), status("guess", 2), status("global", 2)],
        ["fresh", "unverified", "ambiguous"]
    );
    desk.onus("sig status --ledger guess")
        .says("1 field UNVERIFIED");
    let rva = desk.json("sig add t.so --name f --at f", 0)["entries"][0]["rva"].take();
    desk.write(
        "log.md",
        format!(
            "SHA-256: {}\n\n## E-001 f\n\nrva: {}\n",
            &desk.tool("sha256sum t.so")[..64],
            text(&rva)
        ),
    );
    desk.onus("sig import log.md t.so --ledger imported")
        .exits(10);
    assert_eq!(status("imported", 10), "stale");
}

#[test]
fn members_of_one_name_are_told_apart_by_their_bases() {
    let desk = Desk::new();
    desk.write(
        "s.cc",
        "struct A { int id; }; struct B { int id; }; struct L : A {}; struct R : A {};
        struct Both : A, B {} both; struct Hides : A { int id; } hides; struct Twice : L, R {} twice;",
    );
    desk.tool("c++ -g -shared -fPIC s.cc -o elf");
    cross_compile(
        &desk,
        &format!("{} -g -gcodeview", PLATFORMS[3].0),
        "s.cc",
        "w.dll",
    );
    let fields = [
        "Both.A::id",
        "Both.B::id",
        "Hides.A::id",
        "Hides.id",
        "Twice.L::A::id",
        "Twice.R::A::id",
    ];
    let table = desk.json(
        &format!(
            "layout table elf w.dll --field {}",
            fields.join(" --field ")
        ),
        0,
    );
    for build in list(&table["builds"]) {
        assert_eq!(
            fields.map(|field| text(&build["fields"][field]["offset"])),
            ["0x0", "0x4", "0x0", "0x4", "0x0", "0x4"]
        );
    }
}

#[test]
fn what_the_debug_information_does_not_give_is_never_absent() {
    let desk = Desk::new();
    let source = "struct Far { virtual ~Far(); long id; }; struct V { int v; };
        struct Holds { int fd; Far far; } holds; struct Kid : Far { int own; } kid; struct Virtual : virtual V { int w; } virt;
        struct Opaque *opaque;";
    desk.write("s.cc", source);
    desk.tool("c++ -g -shared -fPIC s.cc -o t.so");
    let cell = |file: &str, field: &str, code| {
        desk.json(&format!("layout table {file} --field {field}"), code)["builds"][0]["fields"]
            [field]
            .take()
    };
    assert_eq!(
        [
            &cell("t.so", "Kid.own", 0)["offset"],
            &cell("t.so", "Holds.far", 0)["offset"]
        ],
        ["0x10", "0x8"]
    );
    assert_eq!(
        (
            cell("t.so", "Holds.far", 0)["size"].take(),
            cell("t.so", "Holds.typo", 2)
        ),
        (json!(null), json!(null))
    );
    for (field, why) in [
        ("Holds.far.id", "Far is declared"),
        ("Kid.id", "Far is declared"),
        ("Virtual.v", "V is virtual"),
        ("Opaque.x", "Opaque is declared"),
    ] {
        assert_mentions(&cell("t.so", field, 2)["not_evaluable"], why);
    }
    desk.onus("layout diff t.so t.so --type Kid")
        .exits(2)
        .says("Kid in t.so was not read whole");
    desk.onus("layout add t.so --type Kid").exits(2).says("own");
    desk.onus("layout add t.so --type Kid --name guess --field id:8:8")
        .exits(0);
    desk.onus("layout check guess")
        .exits(2)
        .says("it was not read");

    for (flags, afterwards, why) in [
        ("-g -gsplit-dwarf", "rm *.dwo", ".dwo is missing"),
        (
            "-g",
            "cp gap.so u.so && dwz -m shared.debug gap.so u.so && rm shared.debug",
            "shared.debug, which is missing",
        ),
        ("-g1", "true", "lines and no types"),
    ] {
        desk.tool(&format!(
            "sh -c 'c++ {flags} -shared -fPIC s.cc -o gap.so && {afterwards}'"
        ));
        assert_mentions(&cell("gap.so", "Holds.fd", 2)["not_evaluable"], why);
        desk.onus("layout add gap.so --type Holds")
            .exits(2)
            .says(why);
    }
}

#[test]
fn a_header_that_does_not_compile_shows_the_compilers_own_complaint() {
    let desk = Desk::new();
    desk.write("t.hpp", "struct Base { int items[COUNT]; };");
    desk.onus("layout diff t.hpp t.hpp --type Base")
        .exits(2)
        .says("COUNT");
    desk.onus("layout diff t.hpp t.hpp --type Base -DCOUNT=2")
        .exits(0);
}
