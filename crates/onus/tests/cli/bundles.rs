use crate::support::*;

#[test]
fn reas_bundle_round_trips_byte_for_byte() {
    let (desk, bundle) = (Desk::new(), vector("ledger/bundle.json"));
    for new_records in [19, 0] {
        let imported = desk.json(&format!("import {bundle}"), 0);
        assert_eq!(
            [
                &imported["records"],
                &imported["unknowns"],
                &imported["revisions"],
                &imported["new_records"]
            ],
            [19, 3, 7, new_records]
        );
        assert_eq!(
            desk.onus("export").exits(0).stdout,
            std::fs::read_to_string(&bundle).unwrap()
        );
    }
    assert_eq!(desk.json("verify", 0)["entries"], 26);
    assert_eq!(desk.json("unknown show 7feab9", 0)["standing"], "imported");
    assert_eq!(
        list(&desk.json("export --target be07f5", 0)["records"]).len(),
        2
    );
}

#[test]
fn any_layout_of_a_bundle_reads_the_same() {
    let canonical = std::fs::read_to_string(vector("ledger/bundle.json")).unwrap();
    let pretty =
        format!("\u{feff}{:#}\n", read_json(vector("ledger/bundle.json"))).replace('\n', "\r\n");
    for bytes in [
        pretty.clone().into_bytes(),
        pretty.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        let desk = Desk::new();
        desk.write("b.json", bytes);
        desk.onus("import b.json").exits(0);
        assert_eq!(desk.onus("export").stdout, canonical);
    }
}

#[test]
fn unsound_bundles_are_refused_by_name_and_leave_nothing() {
    let desk = Desk::new();
    for (file, code) in [
        ("invalid/edited-result", "id-mismatch"),
        ("invalid/path-in-id", "path-in-id"),
        ("invalid/duplicate-record", "duplicate-record"),
        ("invalid/record-order", "record-order"),
        ("invalid/providers-byte-order", "manifest-mismatch"),
        ("invalid/missing-scenario", "manifest-mismatch"),
        ("invalid/profile-provider", "profile-provider"),
        ("invalid/profile-digest", "profile-digest"),
        ("invalid/extra-record-key", "unhashed-key"),
        ("invalid/revision-gap", "stale-revision"),
        ("invalid/broken-chain", "broken-chain"),
        ("invalid/resolved-by-derived", "lowered-requirement"),
        ("invalid/dependency-cycle", "dependency-cycle"),
        ("lax/lowered-bar", "lowered-requirement"),
        ("lax/question-swapped", "question-swapped"),
        ("lax/unhashed-keys", "unhashed-key"),
        ("lax/lone-surrogate", "lone-surrogate"),
    ] {
        desk.onus(&format!(
            "import {}",
            vector(&format!("ledger/{file}.json"))
        ))
        .refused(code)
        .says(file);
        assert_eq!(desk.json("log", 0)["entries"], json!([]), "{file}");
    }
    desk.onus(&format!(
        "import {}",
        vector("ledger/lax/dangling-link.json")
    ))
    .exits(0)
    .says("warning: dangling-link");
}

#[test]
fn damaged_bundles_never_crash_or_half_import() {
    let (desk, whole) = (
        Desk::new(),
        std::fs::read(vector("ledger/bundle.json")).unwrap(),
    );
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..40 {
        desk.write("b.json", &whole[..random.usize(..whole.len())]);
        desk.onus("import b.json").exits(2);
    }
    desk.write("b.json", format!("{{\"records\":[{}", "[".repeat(100_000)));
    desk.onus("import b.json").exits(2);
    assert_eq!(desk.json("verify", 0)["entries"], 0);
}

#[test]
fn diverging_revisions_conflict() {
    let (ours, theirs) = (Desk::new(), Desk::new());
    ours.onus("unknown open Why? --severity low").exits(0);
    theirs.onus("unknown open Why? --severity high").exits(0);
    ours.write("b.json", theirs.onus("export").stdout);
    ours.onus("import b.json").refused("revision-conflict");
}

#[test]
fn a_snapshot_fills_the_cache_and_stays_imported() {
    let desk = Desk::with_library("int one(void) { return 1; }");
    let first = desk.json("inspect t.so symbols", 0);
    let again = desk.json("inspect t.so symbols", 0);
    assert_eq!(
        (&first["cached"], &again["cached"], &again["arrival"]),
        (&json!(false), &json!(true), &json!("witnessed"))
    );
    desk.write("s.json", desk.onus("snapshot export").exits(0).stdout);
    desk.onus("--ledger other snapshot import s.json").exits(0);
    let hit = desk.json("--ledger other inspect t.so symbols", 0);
    assert_eq!(
        (&hit["cached"], &hit["arrival"], &hit["result"]),
        (&json!(true), &json!("imported"), &first["result"])
    );
}

#[test]
fn a_stale_or_edited_snapshot_is_refused_and_the_refusal_recorded() {
    use onus_core::evidence::Profile;
    let desk = Desk::with_library("int one(void) { return 1; }");
    desk.onus("inspect t.so sections").exits(0);
    let sound = desk.json("snapshot export", 0);
    let refuse = |edit: &dyn Fn(&mut Value), code| {
        let mut snapshot = sound.clone();
        edit(&mut snapshot);
        desk.write("s.json", snapshot.to_string());
        desk.onus("snapshot import s.json").refused(code);
    };
    refuse(
        &|snapshot| snapshot["snapshot_version"] = json!(3),
        "snapshot-version",
    );
    refuse(
        &|snapshot| snapshot["entries"][0]["execution"]["result"] = json!([]),
        "edited-answer",
    );
    let older_contract = |snapshot: &mut Value| {
        let mut profile: Profile =
            serde_json::from_value(snapshot["binding"]["analysis_profile"].take()).unwrap();
        profile.parameters["contracts"]["functions"] = json!(0);
        snapshot["binding"]["analysis_profile"] =
            json!(Profile::new(profile.provider, profile.parameters));
    };
    refuse(&older_contract, "stale-snapshot");
    let refused = &desk.json("report", 2)["cache"]["refused"];
    assert_eq!(
        list(refused)
            .iter()
            .map(|line| text(&line["code"]))
            .collect::<Vec<_>>(),
        ["snapshot-version", "edited-answer", "stale-snapshot"]
    );
}

#[test]
fn another_tools_snapshot_skips_answers_with_no_record() {
    let (desk, snapshot) = (Desk::new(), vector("ledger/snapshot.json"));
    desk.onus(&format!(
        "snapshot import {snapshot} --profile {}",
        "0".repeat(64)
    ))
    .refused("stale-snapshot");
    let ran = desk
        .onus(&format!("--json snapshot import {snapshot}"))
        .exits(0)
        .says("unbacked-answer");
    assert_eq!([&ran.json()["entries"], &ran.json()["skipped"]], [1, 1]);
}

#[test]
fn replay_witnesses_a_bundle_on_another_machine() {
    let source = "unsigned twice(unsigned short x) { return x == 900 ? 0 : x * 2; }";
    let (author, reviewer) = (Desk::with_library(source), Desk::new());
    author.write(
        "m.c",
        format!(
            "/* {} */ unsigned m(unsigned short x) {{ return x + x; }}",
            "long ".repeat(1000)
        ),
    );
    author.claim(
        "unsigned twice(unsigned short x)",
        "model = { source = 'm.c', function = 'm' }\nover = { x = '0..900' }",
    );
    author.verdict("--run", 0);
    author.onus("exec -- echo hello").exits(0);
    reviewer.write(
        "b.json",
        author
            .onus(&format!(
                "export --blobs {}",
                reviewer.path("blobs").display()
            ))
            .exits(0)
            .stdout,
    );
    std::fs::rename(author.path("t.so"), reviewer.path("moved.so")).unwrap();

    reviewer.onus("import b.json --blobs blobs").exits(0);
    assert_eq!(
        reviewer.json("report", 2)["claims"][0]["status"],
        "unsupported"
    );
    reviewer
        .onus("replay")
        .exits(2)
        .says("--target")
        .says("--allow-exec");
    reviewer
        .onus("replay --target b.json")
        .exits(2)
        .says("wrong-target");
    reviewer
        .onus("replay --target moved.so --allow-exec")
        .exits(0);
    let report = reviewer.json("report", 0);
    assert_eq!(
        [
            &report["claims"][0]["status"],
            &report["unknowns"][0]["standing"]
        ],
        ["pass", "verified"]
    );
}

#[test]
fn replay_exposes_a_forged_run_and_a_forged_sweep() {
    let desk = Desk::with_library("int f(unsigned char x) { return x == 200 ? 0 : x; }");
    desk.claim("int f(unsigned char x)", "expect = 'x'");
    desk.verdict("--run", 10);
    let (mut sweep, mut call) = (
        desk.records("sweep").remove(0),
        desk.records("call").remove(0),
    );
    sweep["normalized_result"]["completed"] = json!([["0", "256"]]);
    call["normalized_result"]["outcome"]["returns"] = json!("200");
    for forged in [sweep, call] {
        let id = desk.record(&reseal(&forged)).exits(0).json()["evidence_id"].take();
        assert_eq!(
            desk.json(&format!("replay {}", text(&id)), 10)["replays"][0]["status"],
            "differs"
        );
    }
    Desk::new().onus("replay").exits(2);
}

#[test]
fn a_record_with_a_key_that_serde_json_reserves_keeps_its_id() {
    let desk = Desk::new();
    let mut record = read_json(vector("ledger/bundle.json"))["records"][0].take();
    (record["normalized_result"], record["evidence_links"]) =
        (json!({"$serde_json::private::RawValue": "1"}), json!([]));
    desk.write("record.json", reseal(&record).to_string());
    desk.onus("record record.json").exits(0);
    let exported = desk
        .onus("export")
        .exits(0)
        .says("private::RawValue")
        .stdout;
    desk.piped("import - --ledger other", &exported).exits(0);
    assert_eq!(desk.onus("export --ledger other").stdout, exported);
}
