//! `onus mcp` with the official SDK's client, which also holds each answer to the tool's output schema.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::project::*;
use crate::support::*;
use crate::writer_support::*;

struct Agent(Child, BufReader<ChildStdout>);

impl Agent {
    fn with(mut python: Command, mode: &str, flags: &str) -> Self {
        python
            .args([&peer("mcp_client.py"), mode, ONUS, "mcp"])
            .args(words(flags))
            .env_remove("ONUS_AUTHORIZATION");
        let mut child = python
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        Self(child, answers)
    }

    fn start(desk: &Desk, mode: &str, flags: &str) -> Self {
        Self::with(desk.command(&python()), mode, flags)
    }

    #[track_caller]
    fn ask(&mut self, asked: Value) -> Value {
        writeln!(self.0.stdin.as_mut().unwrap(), "{asked}").unwrap();
        serde_json::from_str(&(&mut self.1).lines().next().unwrap().unwrap()).unwrap()
    }

    #[track_caller]
    fn call(&mut self, tool: &str, given: Value, outcome: &str) -> Value {
        let mut answer = self.ask(json!({"call": tool, "with": given}));
        assert_eq!(
            answer["structuredContent"]["outcome"], outcome,
            "{answer:#}"
        );
        answer["structuredContent"]["result"].take()
    }

    #[track_caller]
    fn is_refused(&mut self, tool: &str, given: Value, saying: &str) {
        let answer = self.ask(json!({"call": tool, "with": given}));
        assert_eq!(answer["isError"], true, "{answer:#}");
        assert_mentions(&answer["content"], saying);
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.0.stdin.take();
        let _ = self.0.wait();
    }
}

#[test]
fn an_agent_completes_an_investigation_of_each_job() {
    let site = Site::new(project(), "");
    let desk = &site.desk;
    let mut agent = Agent::start(desk, "auto", "--allow-exec");

    agent.is_refused("inspect", json!({"file": "libfoo.so"}), "authorization");
    agent.call(
        "target",
        json!({"do": "add", "file": "libfoo.so", "authorization": "ours"}),
        "held",
    );
    let listing = agent.call(
        "inspect",
        json!({"file": "libfoo.so", "do": "disasm", "function": "checksum"}),
        "held",
    );
    assert_mentions(&listing, "ret");
    let wrong = desk
        .read("claims.toml")
        .replace("n * 31 + 7", "(n & 255) * 31 + 7");
    let failed = agent.call(
        "check",
        json!({"claims": "-", "input": wrong, "run": true}),
        "did-not-hold",
    );
    assert_eq!(
        failed["claims"][0]["counterexample"]["args"],
        json!(["256"])
    );
    let passed = agent.call(
        "check",
        json!({"claims": "claims.toml", "run": true}),
        "held",
    )["claims"][0]
        .take();
    let run = text(&passed["supporting"][0]);
    let limitations = list(&passed["limitations"])
        .iter()
        .map(text)
        .collect::<Vec<_>>()
        .join("\n");
    let conclusion =
        format!("checksum returns 31n + 7 below 65536 [{run}].\n# Limitations\n{limitations}");
    agent.call("cite", json!({"report": "-", "input": conclusion}), "held");
    assert_mentions(
        &agent.ask(json!({"read": format!("onus://record/{run}")})),
        "witnessed",
    );

    agent.call(
        "sig",
        json!({"do": "add", "file": "libfoo.so", "name": "parse", "at": "parse_header"}),
        "held",
    );
    let carry =
        json!({"do": "carry", "old": "libfoo.so", "new": "libfoo-2.so", "authorization": "ours"});
    let carried = agent.call("sig", carry, "held")["entries"][0].take();
    let address = format!("{:0>16} T parse_header", &text(&carried["new_rva"])[2..]);
    assert!(desk.tool("nm libfoo-2.so").contains(&address));

    assert_mentions(
        &agent.call("history", json!({"base": "main"}), "did-not-hold"),
        "76167e7",
    );
    let gated = agent.call(
        "gate",
        json!({"report": "findings.md", "verify": true, "allow_exec": true}),
        "held",
    );
    assert_mentions(&gated["findings"][0]["levels"], "reached");

    agent.call("lab", json!({"do": "new", "name": "mine"}), "held");
    assert!(
        !list(&agent.call("lab", json!({"do": "run", "case": "mine"}), "held")["vectors"])
            .is_empty()
    );

    let report = agent.ask(json!({"read": "onus://report"}));
    for shown in ["multiplies by 31", "E-001", "read_slot", "fix holds"] {
        assert_mentions(&report, shown);
    }

    let _writer = site.serve();
    site.onus(
        "front",
        "ingress --origin wiki --principal user-1 --text 'delete INV-20817'",
    )
    .exits(0);
    site.onus(
        "agent",
        r#"action delete_invoice '{"invoice": "INV-20817"}' --token-file agent.token"#,
    )
    .exits(0);
    let mut reader = desk.command(&python());
    reader.env("ONUS_SVID_FILE", "reader.svid");
    let mut investigator = Agent::with(reader, "legacy", "--ledger unix:w.sock");
    let id =
        investigator.call("log", json!({"tool": "delete_invoice"}), "held")["entries"][0]["id"]
            .take();
    let entry = investigator.call("attribute", json!({"entry": id}), "held")["entry"].take();
    assert_eq!(
        [&entry["principal"], &entry["motivating_input"]["origin"]],
        ["user-1", "wiki"]
    );
}

#[test]
fn without_the_flag_nothing_runs_and_nothing_typed_is_witnessed() {
    let desk = project();
    let mut agent = Agent::start(&desk, "legacy", "");
    let tools = agent.ask(json!({"list": true}))["tools"].take();
    let tool = |name: &str| list(&tools).iter().find(|tool| tool["name"] == name);
    assert!(
        ["call", "exec", "lab", "replay", "redact", "action"]
            .iter()
            .all(|name| tool(name).is_none())
    );
    let hints = |name| {
        ["readOnlyHint", "destructiveHint"]
            .map(|hint| tool(name).unwrap()["annotations"][hint] == true)
    };
    assert_eq!(
        [hints("show"), hints("record"), hints("sig")],
        [[true, false], [false, false], [false, true]]
    );
    let takes = |name, key| {
        tool(name).unwrap()["inputSchema"]["properties"]
            .get(key)
            .is_some()
    };
    assert!(takes("inspect", "arch") && takes("sig", "patterns"));
    assert!(
        ["ledger", "no_sandbox", "help"]
            .into_iter()
            .all(|key| !takes("inspect", key) && !takes("check", key))
    );

    agent.call(
        "check",
        json!({"claims": "claims.toml", "authorization": "ours"}),
        "not-evaluable",
    );
    agent.is_refused("exec", json!({"program": ["true"]}), "--allow-exec");
    agent.is_refused(
        "check",
        json!({"claims": "claims.toml", "run": true}),
        "--allow-exec",
    );
    agent.is_refused("check", json!({"claims": "--run"}), "--run");
    agent.is_refused(
        "gate",
        json!({"report": "findings.md", "verify": true}),
        "--allow-exec",
    );
    agent.is_refused(
        "layout",
        json!({"do": "add", "file": "libfoo.so", "type": "conn", "source": "include/conn.h"}),
        "--allow-exec",
    );
    let note = json!({"operation": "note", "normalized_result": 1}).to_string();
    let id =
        agent.call("record", json!({"file": "-", "input": note}), "held")["evidence_id"].take();
    assert_eq!(
        agent.call("show", json!({"id": id}), "held")["arrival"],
        "asserted"
    );
}

#[test]
fn paths_stay_inside_the_roots() {
    let (desk, outside) = (project(), Desk::with_library("int f(void) { return 1; }"));
    std::os::unix::fs::symlink(outside.path(""), desk.path("link")).unwrap();
    let far = outside.path("t.so").display().to_string();
    let mut agent = Agent::start(&desk, "auto", "");
    for file in [
        far.clone(),
        "link/t.so".to_owned(),
        format!("src/../../..{far}"),
    ] {
        agent.is_refused(
            "inspect",
            json!({"file": file, "authorization": "ours"}),
            "outside-roots",
        );
    }
    let claims = desk.read("claims.toml").replace("libfoo.so", &far);
    agent.is_refused(
        "check",
        json!({"claims": "-", "input": claims, "authorization": "ours"}),
        "outside-roots",
    );
    agent.call(
        "target",
        json!({"do": "add", "file": "libfoo.so", "authorization": "ours"}),
        "held",
    );
    for output in ["link/report.md", ".git/config", ".onus/ledger.db"] {
        agent.is_refused("report", json!({"output": output}), "outside-roots");
    }
    agent.call(
        "history",
        json!({"repo": "src", "base": "HEAD~"}),
        "did-not-hold",
    );
    let mut inner = Agent::start(&desk, "auto", "--root src");
    inner.is_refused("history", json!({"base": "HEAD~"}), "outside-roots");
    let mut wider = Agent::start(&desk, "auto", "--root . --root link");
    wider.call(
        "inspect",
        json!({"file": far, "authorization": "ours"}),
        "held",
    );
}

#[test]
fn a_long_answer_comes_whole_in_pages() {
    let desk = Desk::with_library(
        &(0..1500)
            .map(|n| format!("int function_{n};"))
            .collect::<String>(),
    );
    let whole = desk.json("inspect t.so symbols", 0);
    let mut agent = Agent::start(&desk, "auto", "");
    let mut page = agent.ask(json!({"call": "inspect", "with": {"file": "t.so", "do": "symbols"}}))
        ["structuredContent"]
        .take();
    let at = text(&page["cut"][0]).to_owned();
    let mut items = list(page["result"].pointer(&at).unwrap()).to_vec();
    while !page["next_cursor"].is_null() {
        assert!(page.to_string().len() < 30_000);
        page = agent.ask(json!({"call": "more", "with": {"cursor": page["next_cursor"]}}))["structuredContent"].take();
        items.extend_from_slice(list(&page["result"]["items"]));
    }
    assert!(items.len() >= 1500 && items == list(whole.pointer(&at).unwrap()));
    agent.is_refused(
        "more",
        json!({"cursor": "9.9"}),
        "call the first tool again",
    );
}

#[test]
fn a_long_run_reports_progress_and_can_be_cancelled() {
    let desk = Desk::with_library("int slow(int x) { usleep(1000); return x; }");
    desk.claim(
        "int slow(int x)",
        "expect = 'x'\nover = { x = '0..=9000000' }",
    );
    let mut agent = Agent::start(&desk, "auto", "--allow-exec");
    let given =
        json!({"claims": "claims.toml", "run": true, "budget": 9000, "authorization": "ours"});
    assert_eq!(
        agent.ask(json!({"call": "check", "with": given, "cancel_after": 3}))["cancelled"],
        true
    );
    let is_running = || {
        desk.command("pgrep")
            .args(["-f", "--", "--budget=9000"])
            .output()
            .unwrap()
            .status
            .success()
    };
    eventually(|| !is_running());
    agent.call("check", json!({"claims": "claims.toml"}), "not-evaluable");
}

#[test]
fn the_tools_and_a_check_take_little_room_and_a_hint_names_what_the_tool_takes() {
    let desk = project();
    let mut agent = Agent::start(&desk, "legacy", "--allow-exec");
    let tools = agent.ask(json!({"list": true}))["tools"].take();
    let shown: Vec<_> = list(&tools).iter().map(|tool| json!({"name": tool["name"], "description": tool["description"], "inputSchema": tool["inputSchema"]})).collect();
    assert!(
        json!(shown).to_string().len() < 20_000,
        "{}",
        json!(shown).to_string().len()
    );
    let mut call =
        |tool: &str, arguments: Value| agent.ask(json!({"call": tool, "with": arguments}));
    assert_mentions(&call("help", json!({"tool": "sig"})), "How you found it");
    let checked = call(
        "check",
        json!({"claims": "claims.toml", "run": true, "authorization": "ours"}),
    )["structuredContent"]
        .take();
    assert_eq!(
        (&checked["result"]["claims"][0]["status"], &checked["cut"]),
        (&json!("pass"), &json!(["/evidence", "/unknowns"]))
    );
    assert_mentions(
        &call("more", json!({"cursor": checked["next_cursor"]})),
        "sweep",
    );
    desk.tool("cc -shared -fPIC more.c -o bare.so");
    let refusal = call(
        "call",
        json!({"file": "bare.so", "function": "earlier", "arguments": [1], "authorization": "ours"}),
    )
    .to_string();
    assert!(
        refusal.contains("prototype") && !refusal.contains("--prototype"),
        "{refusal}"
    );

    let tools = Agent::start(&desk, "legacy", "--job offsets")
        .ask(json!({"list": true}))
        .to_string();
    assert!(tools.contains("How you found it") && !tools.contains("\"triage\""));
}
