//! Each rule by name, beside the sound case that it must accept.

use crate::support::*;

const DOUBLE: &str = "int twice(int x) { return x * 2; }";
const CALL: &str = "call t.so twice 4 --prototype 'int twice(int x)'";

fn id(value: &Value) -> String {
    text(&value["evidence_id"]).to_owned()
}

#[test]
fn a_target_needs_an_authorization_once() {
    let desk = Desk::with_library(DOUBLE);
    desk.claim("int twice(int x)", "cases = [{ args = [1], returns = 2 }]");
    let without = |line: &str| {
        Ran::of(
            desk.command(ONUS)
                .env("ONUS_AUTHORIZATION", " ")
                .args(words(line)),
        )
    };
    for line in [
        "target add t.so",
        "inspect t.so",
        CALL,
        "check claims.toml --run",
        "exec -- true",
    ] {
        without(line).refused("no-authorization");
    }
    assert!(!desk.path(".onus").exists());
    without("target add t.so --authorization ours --build 'cc t.c'").exits(0);
    without(CALL).exits(0);
    assert_eq!(
        desk.json("target list", 0)["targets"][0]["build_command"],
        "cc t.c"
    );
}

#[test]
fn a_listing_states_no_result() {
    let desk = Desk::with_library(DOUBLE);
    let listing = id(&desk.json("inspect t.so disasm twice", 0));
    desk.claim("int twice(int x)", "cases = [{ args = [5], returns = 10 }]");
    assert_eq!(desk.verdict("", 2)["status"], "unsupported");
    let environment =
        json!({"id": "x", "platform": "linux", "architecture": "x86_64", "isolation": "none"});
    let result = |confidence: &str, basis: &str| {
        desk.record(&json!({"operation": "call", "normalized_result": 8, "confidence": confidence, "authority": "controlled-replay", "environment": environment, "evidence_links": [basis]}))
    };
    result("derived", &listing).refused("result-without-run");
    result("inferred", &listing).refused("result-without-run");
    result("derived", &id(&desk.json(CALL, 0))).exits(0);
}

#[test]
fn static_analysis_is_no_execution() {
    let desk = Desk::with_library(DOUBLE);
    desk.onus("inspect t.so sections").exits(0);
    let mut read = desk.records("list_sections").remove(0);
    desk.record(&read).exits(0);
    read["authority"] = json!("controlled-replay");
    read["environment"] =
        json!({"id": "x", "platform": "linux", "architecture": "x86_64", "isolation": "none"});
    desk.record(&reseal(&read)).refused("static-as-execution");
    let typed = |operation: &str, authority: &str, environment: &Value| {
        desk.record(&json!({"operation": operation, "normalized_result": 1, "authority": authority, "environment": environment}))
    };
    typed("decompile", "controlled-replay", &read["environment"]).refused("static-as-execution");
    typed("call", "controlled-replay", &Value::Null).refused("static-as-execution");
    typed("call", "analyst-inference", &Value::Null).refused("inference-as-observation");
    typed("call", "controlled-replay", &read["environment"]).exits(0);
}

#[test]
fn ids_and_profiles_are_checked_when_typed_in() {
    let desk = Desk::with_library(DOUBLE);
    for name in ["path-in-id", "profile-provider"] {
        desk.record(&read_json(vector(&format!("ledger/invalid/{name}.json")))["records"][0])
            .refused(name);
    }
    let sound = &read_json(vector("ledger/records.json"))[6]["record"];
    assert_eq!(
        desk.record(sound).exits(0).json()["evidence_id"],
        sound["evidence_id"]
    );
    desk.record(&json!({"operation": "x", "normalized_result": {"__proto__": 1}}))
        .refused("unhashed-key");
    desk.record(&json!({"operation": "x", "normalized_result": (0..70).fold(json!(1), |inner, _| json!([inner]))}))
        .refused("too-deep");
    desk.record(&json!({"operation": "x", "normalized_result": 1, "predicate_type": "rea.process-capture/v3"}))
        .refused("reserved-predicate");
}

#[test]
fn conclusions_rest_on_something_and_keep_its_limitations() {
    let desk = Desk::with_library(DOUBLE);
    let run = id(&desk.json(CALL, 0));
    let conclude = |confidence: &str, links: &[&str]| {
        desk.record(&json!({"operation": "note", "normalized_result": confidence, "confidence": confidence, "authority": "analyst-inference", "evidence_links": links}))
    };
    conclude("inferred", &[]).refused("no-basis");
    conclude("derived", &["ev_0123456789"]).refused("dangling-link");
    let guess = id(&conclude("inferred", &[&run[..12]]).exits(0).json());
    conclude("derived", &[&guess]).refused("derived-from-inferred");
    conclude("derived", &[&run]).exits(0);
    desk.onus(&format!("why {guess}"))
        .exits(0)
        .says("call: witnessed, observed, controlled-replay");

    for operation in ["note", "call"] {
        let mut record = desk.records(operation).remove(0);
        record["limitations"] = json!([]);
        desk.record(&reseal(&record)).refused("dropped-limitation");
    }
}

#[test]
fn a_run_cannot_hide_another_build() {
    let desk = Desk::with_library(DOUBLE);
    let mut record = desk.json("call t.so twice 4 --source t.c", 0)["record"].take();
    let limitation = list(&record["limitations"])
        .iter()
        .find(|line| text(line).contains("different build"))
        .unwrap()
        .clone();
    for part in [
        &record["subject"]["digest"]["sha256"],
        &record["parameters"]["build"]["sha256"],
        &record["parameters"]["build"]["command"],
    ] {
        assert!(text(&limitation).contains(text(part)));
    }
    desk.record(&record).exits(0);
    record["limitations"]
        .as_array_mut()
        .unwrap()
        .retain(|line| *line != limitation);
    desk.record(&reseal(&record)).refused("hidden-build");
}

#[test]
fn a_typed_in_run_passes_nothing_unless_the_user_trusts_its_actor() {
    let (honest, desk) = (Desk::with_library(DOUBLE), Desk::new());
    std::fs::copy(honest.path("t.so"), desk.path("t.so")).unwrap();
    desk.record(&honest.json(CALL, 0)["record"]).exits(0);
    desk.claim("int twice(int x)", "cases = [{ args = [4], returns = 8 }]");
    assert_mentions(&desk.verdict("", 2)["limitations"], "typed in");

    let trust = format!(
        "trust = [{}]",
        desk.json("log", 0)["entries"][0]["actor"]["user"]
    );
    desk.write(".onus/config.toml", &trust);
    assert_eq!(desk.verdict("", 2)["status"], "unsupported");
    desk.write("config/onus/config.toml", &trust);
    assert_mentions(
        &desk.verdict("", 0)["limitations"],
        "your configuration trusts",
    );
}

#[test]
fn an_unknown_changes_only_from_its_current_revision() {
    let desk = Desk::new();
    let unknown = desk.json("unknown open 'Is it safe?'", 0)["unknown_id"].take();
    let update = |flags: &str| desk.onus(&format!("unknown update {} {flags}", text(&unknown)));
    desk.onus("unknown open ' Is it   safe? '")
        .refused("unknown-exists");
    update("--status blocked").refused("stale-revision");
    update("--status blocked --revision 1").exits(0);
    update("--status open --revision 1").refused("stale-revision");
    update("--revision 2 --confidence inferred").refused("lowered-requirement");
    update("--revision 2 --authority shipped-artifact").refused("lowered-requirement");
    update("--revision 2 --status contradicted").refused("invalid-unknown");
    let later = desk.json(
        &format!("unknown open Later? --depends-on {}", text(&unknown)),
        0,
    )["unknown_id"]
        .take();
    update(&format!("--revision 2 --depends-on {}", text(&later))).refused("dependency-cycle");
    let revisions = desk.json(&format!("unknown show {}", text(&unknown)), 0)["revisions"].take();
    assert_eq!(
        revisions[1]["previous_revision_digest"],
        revisions[0]["revision_digest"]
    );
}

#[test]
fn only_a_witnessed_observation_of_its_target_verifies_an_unknown() {
    let desk = Desk::with_library(DOUBLE);
    let mut run = desk.json(CALL, 0);
    let unknown =
        desk.json("unknown open 'What is twice(4)?' --target t.so", 0)["unknown_id"].take();
    let resolve = |evidence: &str| {
        desk.onus(&format!(
            "unknown resolve {} --revision 1 --why 8 {evidence}",
            text(&unknown)
        ))
    };
    let with = |record: &Value| resolve(&format!("--evidence {}", id(record)));
    resolve("").refused("no-evidence");
    with(&desk.json("inspect t.so disasm twice", 0)).refused("wrong-authority");
    for confidence in ["derived", "inferred"] {
        with(&desk.record(&json!({"operation": "note", "normalized_result": 8, "confidence": confidence, "evidence_links": [id(&run)]})).json()).refused("weak-evidence");
    }
    with(&desk.json("exec -- true", 0)).refused("wrong-target");
    run["record"]["normalized_result"]["outcome"]["returns"] = json!("9");
    with(&desk.record(&reseal(&run["record"])).json()).refused("not-witnessed");
    with(&run).exits(0).says("resolved (verified)");
}

#[test]
fn a_ledger_that_came_with_a_clone_is_used_only_when_named() {
    let desk = Desk::with_library(DOUBLE);
    desk.tool("git init -q");
    desk.onus(CALL).exits(0);
    desk.tool("git add -A");
    desk.onus("verify").exits(0);
    desk.tool("git add -f .onus/ledger.db");
    desk.onus("verify").refused("tracked-ledger");
    desk.tool("git update-index --index-version 4");
    desk.onus("report").refused("tracked-ledger");
    desk.onus("verify --ledger .onus").exits(0);
}

#[test]
fn wrong_usage_exits_1() {
    let desk = Desk::new();
    for line in [
        "frobnicate",
        "check",
        "log --nonsense",
        "check x --budget -1",
    ] {
        desk.onus(line).exits(1);
    }
    desk.onus("--help").exits(0);
    assert_eq!(
        desk.json("check absent.toml", 2)["error"]["code"],
        "unreadable"
    );
    desk.onus("verify").exits(2).says("no-ledger");
}
