//! Which of a claim's earlier runs still count.

use crate::support::*;

#[test]
fn a_call_whose_buffer_was_redacted_supports_nothing() {
    let desk = Desk::with_library("int first(const char *text) { return *text; }");
    let case = format!(
        "cases = [{{ args = ['{}'], returns = 97 }}]",
        "a".repeat(100_000)
    );
    desk.claim("int first(const char *text)", &case);
    desk.verdict("--run", 0);
    let arguments = desk.records("call")[0]["parameters"]["args"].to_string();
    let digest = onus_core::regex!("[0-9a-f]{64}").find(&arguments).unwrap();
    desk.onus(&format!("redact {} --why secret", digest.as_str()))
        .exits(0);
    assert_eq!(desk.json("report", 2)["totals"]["held"], 0);
}

#[test]
fn a_timeout_is_overtaken_by_the_same_call_with_more_time() {
    let desk =
        Desk::with_library("#include <unistd.h>\nint slow(int x) { usleep(600000); return x; }");
    desk.claim("int slow(int x)", "cases = [{ args = [1], returns = 1 }]");
    desk.verdict("--run --timeout 0.1", 10);
    desk.verdict("--run --timeout 30", 0);
}

#[test]
fn a_typed_record_that_cannot_be_read_as_a_call_leaves_the_verdict_alone() {
    let desk = Desk::with_library("int same(int x) { return x; }");
    desk.claim("int same(int x)", "cases = [{ args = [1], returns = 1 }]");
    desk.verdict("--run", 0);
    let mut typed = desk.records("call").remove(0);
    typed["normalized_result"] = json!("anything");
    desk.record(&reseal(&typed)).exits(0);
    desk.verdict("", 0);
}

#[test]
fn a_report_judges_the_file_that_ran_and_not_the_one_now_at_its_path() {
    let desk = Desk::with_library("int same(int x) { return x; }");
    desk.claim("int same(int x)", "expect = 'x'\nover = { x = '0..=9' }");
    desk.verdict("--run", 0);
    desk.tool("cc -O0 -g -shared -fPIC t.c -o t.so");
    assert_eq!(desk.json("report", 0)["totals"]["held"], 1);
    assert_mentions(&desk.json("export --claim c", 0)["records"], "sweep");
    desk.onus("export --claim other")
        .exits(2)
        .says("no claim `other`");
}
