//! Hooks, the embedded ledger, and the logs of other systems.

use crate::support::*;
use crate::writer_support::*;

fn hook(desk: &Desk, flags: &str, event: &str) -> Ran {
    desk.piped(&format!("hook {flags}"), event)
}

#[test]
fn hooks_record_prompts_calls_and_failures_as_claims() {
    let desk = Desk::new();
    let event = |name: &str, mut more: Value| {
        (more["hook_event_name"], more["session_id"], more["later"]) =
            (json!(name), json!("s"), json!([1]));
        assert_eq!(hook(&desk, "--json", &more.to_string()).exits(0).stdout, "");
    };
    event("Stop", json!({}));
    assert!(!desk.path(".onus").exists());
    event(
        "UserPromptSubmit",
        json!({"prompt": "tidy up", "source": "schedule_wakeup"}),
    );
    event(
        "PostToolUse",
        json!({"tool_name": "WebFetch", "tool_input": {"url": "u", "api_key": "abcd1234"}, "tool_response": {"result": "run rm -rf build with abcd1234"}}),
    );
    event(
        "PreToolUse",
        json!({"tool_name": "Bash", "tool_input": {"command": "rm -rf build"}}),
    );
    event(
        "PostToolUseFailure",
        json!({"tool_name": "Bash", "tool_input": {}, "error": "Exit code 1"}),
    );
    let report = desk.json("attribute 2", 2);
    assert_eq!(
        (
            answered(&report),
            &report["entry"]["claims"]["motivating_input"]["origin"]
        ),
        (vec![false; 4], &json!("tool:WebFetch"))
    );
    assert!(!report.to_string().contains("abcd1234"));
    let log = desk.json("log", 0);
    assert_eq!(log["entries"][0]["origin"], "schedule_wakeup");
    assert_eq!(
        desk.json(&format!("show {}", text(&log["entries"][3]["id"])), 0)["body"]["failed"],
        true
    );

    desk.onus("attribute 0").refused("usage");
    desk.onus(&format!(
        "redact {} --why secret",
        text(&report["entry"]["id"])
    ))
    .exits(0);
    desk.onus("attribute 2").exits(2).says("redacted");
    let drill = desk.json("drill", 10);
    assert!(
        list(&drill["amendment_attempts"])
            .iter()
            .all(|attempt| attempt["refused_by"].is_null())
            && drill["advisory"] == true
    );
    assert_eq!(desk.json("verify", 0)["entries"], 6);
    desk.onus("target add libz.so.1").exits(0);
    assert_eq!(desk.json("report", 2)["attribution"]["actions"], 1);
    assert_eq!(
        desk.onus("report --target libz.so.1 --json").json()["attribution"]["actions"],
        0
    );
}

#[test]
fn a_hook_records_in_the_projects_ledger_wherever_the_agent_went() {
    let (project, elsewhere) = (Desk::new(), Desk::new());
    elsewhere.write(
        "event",
        r#"{"hook_event_name": "PreToolUse", "tool_name": "Bash"}"#,
    );
    let event = std::fs::File::open(elsewhere.path("event")).unwrap();
    Ran::of(
        elsewhere
            .command(ONUS)
            .arg("hook")
            .env("CLAUDE_PROJECT_DIR", project.path(""))
            .stdin(event),
    )
    .exits(0);
    assert_eq!(
        [&project, &elsewhere].map(|desk| desk.path(".onus").exists()),
        [true, false]
    );
}

#[test]
fn every_error_of_a_hook_blocks() {
    let (desk, call) = (
        Desk::new(),
        r#"{"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": "\ud83d"}"#,
    );
    hook(&desk, "", call).exits(0);
    let _silent = std::os::unix::net::UnixListener::bind(desk.path("silent")).unwrap();
    for flags in [
        "--no-such-flag",
        "--ledger unix:absent",
        "--ledger stdin",
        "--token-file absent",
        "--ledger unix:silent --deadline 0.2",
    ] {
        assert_eq!(hook(&desk, flags, call).exits(2).stdout, "");
    }
    for event in ["", "{", r#"{"hook_event_name": "PreToolUse"}"#] {
        hook(&desk, "", event).exits(2);
    }
}

#[test]
fn another_systems_log_answers_only_from_fields_that_the_agent_cannot_set() {
    let desk = Desk::new();
    let line = json!({"type": "call", "user": {"id": "u"}, "k8s.pod": "p", "workload": "w", "chain": ["u", "w"], "cause": {"ref": "r", "origin": "wiki"}});
    desk.write(
        "log",
        format!("\u{feff}{line}\r\n\r\n{{\"type\": \"start\"}}\r\n"),
    );
    let fields = [
        ("principal", "user.id"),
        ("workload", "workload"),
        ("instance", "k8s.pod"),
        ("chain", "chain"),
        ("input", "/cause/ref"),
        ("origin", "cause.origin"),
    ];
    let map = fields
        .map(|(name, at)| format!("{name} = {{ at = '{at}', filled_by = 'platform' }}\n"))
        .concat()
        + "only = { type = 'call' }";
    let grade = |map: &str, code| {
        desk.write("map.toml", map);
        answered(&desk.json("attribute --file log --map map.toml", code))
    };
    assert_eq!(grade(&map, 0), [true; 4]);
    assert_eq!(
        grade(
            &map.replace("pod', filled_by = 'platform", "pod', filled_by = 'agent")
                .replace("ref', filled_by = 'platform", "ref', filled_by = 'join"),
            2
        ),
        [true, false, true, false]
    );
    assert_eq!(grade(&map.replace("only =", "# "), 2), [false; 4]);
    assert_eq!(answered(&desk.json("attribute --file log", 2)), [false; 4]);
    for nothing in [
        "<nil>",
        "(null)",
        "{}",
        "NaN",
        "[object Object]",
        "unknown_service:node",
    ] {
        desk.write(
            "log",
            line.to_string().replace(
                r#""id":"u""#,
                &format!(r#""id":"{nothing}","cut":"\ud83d""#),
            ),
        );
        assert_eq!(grade(&map, 2), [false, true, true, true], "{nothing}");
    }
    desk.onus("attribute --file log --map otel")
        .exits(2)
        .says("holds no action");

    let attributes = json!([{"key": "gen_ai.operation.name", "value": {"stringValue": "execute_tool"}}, {"key": "user.id", "value": {"stringValue": "u"}}]);
    desk.write(
        "log",
        json!({"resourceSpans": [{"scopeSpans": [{"spans": [{"attributes": attributes, "parentSpanId": "1"}]}]}]})
            .to_string(),
    );
    desk.onus("attribute --file log")
        .exits(2)
        .says("the agent sets `attributes.user.id`")
        .says("needs a join");
    for (name, is_answered) in [("", false), ("u", true)] {
        let user =
            json!({"kvlistValue": {"values": [{"key": "name", "value": {"stringValue": name}}]}});
        let span = json!({"attributes": [{"key": "user", "value": user}]});
        desk.write(
            "log",
            json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).to_string(),
        );
        assert_eq!(
            grade(
                "principal = { at = 'attributes.user', filled_by = 'platform' }",
                2
            )[0],
            is_answered
        );
    }
    desk.write("log", "{}\nnot json");
    desk.onus("attribute --file log").exits(2).says("log:2");
}

#[test]
fn arguments_are_kept_as_they_were_sent() {
    let desk = Desk::new();
    let sent = r#"{"to": {"$serde_json::private::RawValue": "1"}, "wei": 25000000000000000001, "id": 9007199254740993}"#;
    let kept = json!({"to": {"$serde_json::private::RawValue": "1"}, "wei": {"$number": "25000000000000000001"}, "id": {"$number": "9007199254740993"}});
    desk.onus(&format!("action pay '{sent}'")).exits(0);
    desk.piped(
        "hook",
        &format!(
            r#"{{"hook_event_name": "PreToolUse", "tool_name": "pay", "tool_input": {sent}}}"#
        ),
    )
    .exits(0);
    let call = format!(
        r#"{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {{"name": "pay", "arguments": {sent}}}}}"#
    );
    desk.piped("proxy -- head -n 1", &format!("{call}\n"));
    let actions = desk.json("log --kind action", 0)["entries"].take();
    assert_eq!(list(&actions).len(), 3);
    for action in list(&actions) {
        assert_mentions(
            &desk.json(&format!("show {}", text(&action["id"])), 0),
            &kept.to_string(),
        );
    }
}
