//! Addresses as people and disassemblers write them, and tables and logs that lose no entry.

use crate::support::*;

/// A library whose functions stand at these RVAs, each named `f` and its RVA in hex, and returning that RVA.
fn with_functions_at(rvas: &[u64]) -> Desk {
    let desk = Desk::new();
    let function = |rva: &u64| {
        format!(
            ".org {rva} - 0x1000\n.globl f{rva:x}\n.type f{rva:x},@function\nf{rva:x}: mov ${rva},%eax\nret\n.size f{rva:x},6\n"
        )
    };
    desk.write(
        "t.s",
        format!(".text\n{}", rvas.iter().map(function).collect::<String>()),
    );
    desk.tool("cc -shared -nostdlib -Wl,-z,noexecstack,-Ttext=0x1000 t.s -o t.so");
    desk
}

/// The name and RVA of each entry that a table gives.
#[track_caller]
fn added(desk: &Desk, table: &str, flags: &str) -> Vec<String> {
    desk.write("names.csv", table);
    let entries = desk.json(&format!("sig add t.so --from names.csv {flags}"), 0)["entries"].take();
    list(&entries)
        .iter()
        .map(|entry| format!("{} {}", text(&entry["name"]), text(&entry["rva"])))
        .collect()
}

#[test]
fn a_bare_number_is_settled_by_the_binary_or_refused() {
    // 4200 is 0x1068, and 5000 is 0x1388.
    let desk = with_functions_at(&[0x1068, 0x1388, 0x4400, 0x5000]);
    let called = |place: &str| {
        desk.onus(&format!(
            "call t.so {place} --prototype 'int f(void)' --json"
        ))
    };
    for (place, rva) in [
        ("4200", 0x1068),
        ("4400", 0x4400),
        ("00005000", 0x5000),
        ("5000h", 0x5000),
        (".text:5000", 0x5000),
    ] {
        assert_eq!(
            called(place).exits(0).json()["observed"],
            rva.to_string(),
            "{place}"
        );
    }
    called("5000").exits(1).says("ambiguous-address");
    assert_eq!(
        added(&desk, "name,address\na,4400\nb,5000\n", ""),
        ["a 0x4400", "b 0x5000"]
    );
    assert_eq!(
        added(&desk, "name,address\nc,4200\nd,5000\n", ""),
        ["c 0x1068", "d 0x1388"]
    );
    desk.write("names.csv", "name,address\ne,5000\n");
    desk.onus("sig add t.so --from names.csv")
        .refused("ambiguous-address");
}

#[test]
fn with_an_image_base_an_address_is_the_reading_that_is_a_function() {
    let desk = with_functions_at(&[0x1000, 0x2000, 0x101000, 0x103000]);
    let called = |place: &str| {
        desk.onus(&format!(
            "call t.so {place} --image-base 00100000 --prototype 'int f(void)' --json"
        ))
    };
    for (place, rva) in [
        ("0x1000", 0x1000),
        ("0x102000", 0x2000),
        ("0x103000", 0x103000),
        ("FUN_00101000", 0x1000),
    ] {
        assert_eq!(
            called(place).exits(0).json()["observed"],
            rva.to_string(),
            "{place}"
        );
    }
    called("0x101000").exits(1).says("ambiguous-address");
}

#[test]
fn ghidras_and_idas_tables_are_taken_as_exported() {
    let desk = with_functions_at(&[0x1010, 0x1020, 0x1030]);
    let ghidra = r#""Name","Location","Type","Namespace","Source"
"get","00101020","Function","Box<int\,char>","User Defined"
"get","00101010","Function","Box<int\,char>","User Defined"
"operator\"\"_s","ram:00101030","Function","Global","User Defined"
"puts","External[ ? ]","External Function","libc.so.6","Imported"
"#;
    assert_eq!(
        added(&desk, ghidra, ""),
        [
            "Box<int,char>::get #2 0x1020",
            "Box<int,char>::get 0x1010",
            "operator\"\"_s 0x1030"
        ]
    );
    desk.onus("sig add t.so --from names.csv --image-base 0x100000")
        .exits(0)
        .says("puts (line 5)");
    let ida = "Function name\tSegment\tStart\tLength\n\t\t\t\nf(int,char)\t.text\t0000000000001010\t00000006\n#12\t.text\t0000000000001020\t00000006\n";
    assert_eq!(
        added(&desk, ida, "--ledger other"),
        ["f(int,char) 0x1010", "#12 0x1020"]
    );
}

#[test]
fn an_open_quote_hides_no_row() {
    let desk = with_functions_at(&[0x1010, 0x1020, 0x1030]);
    for rest in ["b,0x1020,its caller\n", "b,0x1020,x\nc,0x1030,\"another\n"] {
        desk.write(
            "names.csv",
            format!("name,rva,xref_source\na,0x1010,\"bad header\n{rest}"),
        );
        desk.onus("sig add t.so --from names.csv")
            .exits(2)
            .says("names.csv:2: a quote is not closed");
    }
    assert_eq!(
        added(
            &desk,
            "name,rva,xref_source\na,0x1010,\"two \"\"\nlines\"\nb,0x1020,x\n",
            ""
        ),
        ["a 0x1010", "b 0x1020"]
    );
}

#[test]
fn a_log_loses_no_entry_under_an_unusual_heading() {
    let desk = with_functions_at(&[0x1010, 0x1020]);
    let import = |heading: &str, ledger: usize| {
        let first = format!(
            "SHA-256: {}\n\n## E-001 a\n\nrva: 00001010\n",
            &desk.tool("sha256sum t.so")[..64]
        );
        desk.write(
            "log.md",
            format!("{first}\n### Why not E-001\n\n{heading}\n\nrva: 1020\n"),
        );
        desk.onus(&format!("sig import log.md t.so --json --ledger {ledger}"))
    };
    for (ledger, heading) in [
        "#### E-002 b",
        "## Entry E-002: b",
        "# b (E-002)",
        "**E-002** — b",
        "E-002 b\n-------",
    ]
    .into_iter()
    .enumerate()
    {
        let entries = import(heading, ledger).json()["entries"].take();
        let shown: Vec<_> = list(&entries)
            .iter()
            .map(|entry| [text(&entry["name"]), text(&entry["rva"])])
            .collect();
        assert_eq!(shown, [["a", "0x1010"], ["b", "0x1020"]], "{heading}");
    }
    import("## The second", 9)
        .exits(2)
        .says("E-001 has a second rva");
}

#[test]
fn a_constants_name_never_passes_to_another_entry() {
    let desk = with_functions_at(&[0x1010, 0x1020]);
    added(&desk, "name,rva\nOpen,0x1010\nopen,0x1020\n", "");
    desk.onus("sig export --format c")
        .says("OFF_OPEN 0x1010 // E-001")
        .says("OFF_OPEN__E002 0x1020 // E-002");
    desk.onus("sig retire E-001 --why gone").exits(0);
    assert!(
        !desk
            .onus("sig export --format c")
            .says("OFF_OPEN__E002 0x1020")
            .stdout
            .contains("OFF_OPEN ")
    );
}

#[test]
fn lint_passes_over_no_constant_that_cites_an_entry() {
    let desk = with_functions_at(&[0x1010]);
    added(&desk, "name,rva\na,0x1010\n", "");
    for (file, line) in [
        ("a.py", "table = {\n  \"RVA_A\": VALUE,  # E-001\n}"),
        ("a.mjs", "  RVA_A: VALUE, // E-001"),
        (
            "a.mm",
            "constexpr int RVA_A(VALUE); // E-001, defined in libt",
        ),
        ("a.cppm", "#  define RVA_A VALUE // E-001"),
        ("a.lua", "local start = VALUE -- E-001"),
        (
            "a.c",
            "/* E-001\n * is where it starts.\n */\nint start = VALUE;",
        ),
    ] {
        for (value, code) in [("0x1010", 0), ("0x9999", 10)] {
            desk.write(file, line.replace("VALUE", value));
            desk.onus(&format!("sig lint {file}")).exits(code);
        }
    }
    desk.write(
        "a.rs",
        "const START: u32 = 0x1010; // E-001\nconst SIG_A: [u8; 2] = [0x48, 0x8b];\n",
    );
    desk.onus("sig lint a.rs")
        .exits(2)
        .says("SIG_A has a value");
    desk.write(
        "a.c",
        "int start = 0x1010; // E-001\nhook(base + 0x9999); // E-001\n",
    );
    desk.onus("sig lint a.c")
        .exits(2)
        .says("a.c:2: this cites E-001");
}

#[test]
fn ghidras_table_needs_no_header_and_a_map_is_refused_by_name() {
    let desk = with_functions_at(&[0x1010]);
    desk.write(
        "copied.csv",
        "\"a\",\"00101010\",\"Function\",\"Global\",\"User Defined\",\"3\",\"0\"\n",
    );
    assert_eq!(
        desk.json("sig add t.so --from copied.csv", 0)["entries"][0]["rva"],
        "0x1010"
    );
    desk.write(
        "t.map",
        "\n  Address         Publics by Value\n\n 0001:00000010       a\n",
    );
    desk.onus("sig add t.so --from t.map")
        .exits(2)
        .says("Functions window");
}
