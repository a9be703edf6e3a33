//! What is recorded stays private, and nothing takes the place of a ledger, a key or someone's notes.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use crate::support::*;
use crate::writer_support::*;

fn mode(desk: &Desk, name: &str) -> u32 {
    desk.path(name).metadata().unwrap().mode() & 0o7777
}

#[test]
fn a_ledger_and_its_copies_are_private_unless_someone_shared_them() {
    let desk = Desk::new();
    desk.onus("unknown open Why?").exits(0);
    desk.onus("copy second").exits(0);
    desk.onus("export -o bundle.json").exits(0);
    assert_eq!(
        [".onus", "second"].map(|name| mode(&desk, name)),
        [0o700; 2]
    );
    assert_eq!(
        [".onus/ledger.db", "second/ledger.db", "bundle.json"].map(|name| mode(&desk, name)),
        [0o600; 3]
    );
    for (before, after) in [
        ("644", [0o700, 0o600]),
        ("640", [0o755, 0o640]),
        ("664", [0o755, 0o664]),
    ] {
        desk.tool(&format!(
            "sh -c 'chmod 755 .onus && chmod {before} .onus/ledger.db'"
        ));
        desk.onus("log").exits(0);
        assert_eq!(
            [mode(&desk, ".onus"), mode(&desk, ".onus/ledger.db")],
            after
        );
    }
    desk.onus("exec -- sh -c 'stat -c mode-%a $HOME'")
        .says("mode-700");
}

#[test]
fn another_users_ledger_is_used_only_when_it_is_named() {
    let desk = Desk::new();
    // Only root can give a folder away, and every other user finds one of root's.
    if desk.tool("id -u") == "0" {
        desk.onus("unknown open Why?").exits(0);
        desk.tool("chown -R 61001 .onus");
        desk.onus("--ledger .onus unknown open How?").exits(0);
    } else {
        desk.tool("ln -s /usr .onus");
    }
    desk.onus("unknown open Who?").refused("foreign-ledger");
}

#[test]
fn a_connection_string_never_becomes_a_folder() {
    let desk = Desk::new();
    for named in [
        "host=db password=XSECRET",
        "jdbc:postgresql://db/onus",
        "Server=db;Password=XSECRET",
        "me:XSECRET@db/onus",
        "db:5432/onus",
    ] {
        let ran = desk
            .onus(&format!("--ledger '{named}' unknown open Why?"))
            .refused("usage");
        assert!(
            !ran.stderr.contains("XSECRET") && desk.tool("ls -A").is_empty(),
            "{named}"
        );
    }
    desk.onus("--ledger ./a=b unknown open Why?").exits(0);
}

#[test]
fn no_output_replaces_a_ledger_or_a_key() {
    let desk = Desk::new();
    desk.onus("unknown open Why?").exits(0);
    desk.onus("checkpoint").exits(0);
    desk.tool(
        "sh -c 'ln -s .onus/ledger.db link && cp .onus/signing.key copy && echo old > plain'",
    );
    for command in ["export", "report"] {
        for kept in [
            ".onus/ledger.db",
            ".onus/ledger.db-wal",
            "link",
            ".onus/signing.key",
            "copy",
            ".onus/checkpoints/verifier.key",
        ] {
            desk.onus(&format!("{command} -o {kept}"))
                .refused("would-overwrite");
        }
    }
    desk.onus("export -o plain").exits(0);
    desk.onus("verify").exits(0);
}

#[test]
fn a_writer_whose_key_is_gone_does_not_start() {
    let site = Site::new(Desk::new(), "");
    drop(site.serve());
    site.desk.tool("mv key elsewhere");
    site.desk
        .onus("serve --config writer.toml")
        .refused("lost-key");
    site.desk.tool("mv elsewhere key");
    drop(site.serve());
}

#[test]
fn notes_in_a_log_outlive_the_next_export() {
    let desk = Desk::with_library(
        "int a(int n) { return n * 1234567; }\nint b(int n) { return n * 7654321; }",
    );
    desk.onus("sig add t.so --name a --at a").exits(0);
    desk.onus("sig export").exits(0);
    let log = desk.tool("sh -c 'ls evidence/*-t.so.md'");
    desk.write(&log, desk.read(&log) + "\nMy own note.\n");
    desk.onus("sig add t.so --name b --at b").exits(0);
    desk.onus("sig export").exits(0);
    let written = desk.read(&log);
    assert!(
        written.find("My own note.").unwrap() < written.find("## E-002").unwrap(),
        "{written}"
    );
}

#[test]
fn an_import_that_waits_for_its_input_keeps_no_one_else_waiting() {
    let desk = Desk::new();
    desk.onus("unknown open Why?").exits(0);
    let bundle = desk.onus("export").stdout;
    let mut import = desk
        .command(ONUS)
        .args(["import", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let (start, end) = bundle.split_at(bundle.len() - 20);
    // More than a pipe holds, so that the import has begun to read when this returns.
    write!(
        import.stdin.as_ref().unwrap(),
        "{}{start}",
        " ".repeat(1 << 20)
    )
    .unwrap();
    let event = json!({"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {}});
    desk.piped("hook --deadline 20", &event.to_string())
        .exits(0);
    write!(import.stdin.take().unwrap(), "{end}").unwrap();
    assert!(import.wait().unwrap().success());
}

#[test]
fn a_clients_own_token_names_no_human_and_a_shared_svid_no_run() {
    let site = Site::new(Desk::new(), "");
    let mut bundle: Value = serde_json::from_str(&site.spiffe.set("jwt-svid")).unwrap();
    bundle["keys"][0].as_object_mut().unwrap().remove("use");
    site.desk.write("plain.json", bundle.to_string());
    site.desk.write(
        "bundle.json",
        json!({"spiffe://example.org": site.desk.tool("base64 -w0 plain.json")}).to_string(),
    );
    let _writer = site.serve();
    let answers = |changes: &Value| {
        let token = site.issuer.sign(&claims("agent", changes));
        let (_, recorded) = site.post(
            "agent",
            "action",
            &json!({"tool": "t", "arguments": {}, "token": token}),
        );
        answered(&site.json("reader", &format!("attribute {}", text(&recorded["id"])), 2))[..2]
            .to_vec()
    };
    for machine in [
        json!({"sub": "job", "client_id": "job"}),
        json!({"sub": "Xy12@clients", "azp": "Xy12", "gty": "client-credentials"}),
        json!({"sub": "0oa12", "cid": "0oa12"}),
        json!({"sub": "1111", "oid": "1111", "idtyp": "app"}),
    ] {
        assert_eq!(answers(&machine), [false, true], "{machine}");
    }
    let human = json!({"sub": "alice", "client_id": "app", "oid": "1111", "scp": "read"});
    assert_eq!(answers(&human), [true, true]);
    site.desk.write(
        "agent.svid",
        site.spiffe.sign(
            &json!({"sub": "spiffe://example.org/agent", "aud": "onus", "exp": 4_000_000_000u64}),
        ),
    );
    assert_eq!(answers(&human), [true, false]);
}

#[test]
fn the_stop_hook_follows_the_agent_into_a_worktree() {
    let desk = Desk::new();
    desk.commit("Start", &[("src/a.c", "int a;\n")]);
    desk.tool("git worktree add -q side -b side");
    let stop = |code| {
        desk.write(
            "event.json",
            json!({"hook_event_name": "Stop", "cwd": desk.path("side/src")}).to_string(),
        );
        let mut hook = desk.command(ONUS);
        hook.args(words("hook --gate findings.md"))
            .env("CLAUDE_PROJECT_DIR", desk.path(""));
        Ran::of(hook.stdin(std::fs::File::open(desk.path("event.json")).unwrap())).exits(code);
    };
    stop(0);
    desk.write(
        "side/findings.md",
        "BUG #1 TRUE POSITIVE - made up\nEvidence: nowhere.c:L9\n",
    );
    stop(2);
}

#[test]
fn coverage_data_costs_what_its_size_does() {
    let desk = Desk::new();
    let blocks: String = (0..40)
        .map(|file| format!("m/a{file}.go:1.1,4999999.1 1 1\n"))
        .collect();
    desk.write("go.out", format!("mode: set\n{blocks}"));
    let limited =
        format!("ulimit -v 900000; exec {ONUS} coverage --coverage go.out --line m/a1.go:5");
    Ran::of(desk.command("sh").args(["-c", &limited])).exits(0);
    // Members of a gzip file follow each other, so a small one repeated unpacks to over a gibibyte.
    desk.tool("sh -c 'head -c 16M /dev/zero | gzip > part && for i in $(seq 70); do cat part; done > bomb.gz'");
    desk.onus("coverage --coverage bomb.gz --symbol f")
        .exits(2)
        .says("limit");
}

/// Answers a call with its tool's name, after a redirect. The call `slow` is answered only once `quick` has been.
const SERVER: &str = r#"
import http.server, json, threading
arrived, answered = threading.Event(), threading.Event()
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        name = json.loads(self.rfile.read(int(self.headers["content-length"])))["params"]["name"]
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "answer of " + name}]}})
        if self.path == "/mcp":
            self.send_response(307)
            self.send_header("location", "http://127.0.0.1:1/mcp/" if name == "away" else "/mcp/")
        else:
            arrived.set() or answered.wait(60) if name == "slow" else arrived.wait(60)
            self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())
        if name == "quick" and self.path != "/mcp":
            answered.set()
    def log_message(self, *_): pass
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(f"listening on http://127.0.0.1:{server.server_port}", file=__import__("sys").stderr, flush=True)
server.serve_forever()
"#;

#[test]
fn the_http_proxy_checks_the_origin_keeps_redirects_to_itself_and_pairs_results_by_response() {
    let desk = Desk::new();
    let server = Serving::start(desk.command(&python()).args(["-c", SERVER]), 1);
    let line = format!(
        "proxy --listen 127.0.0.1:0 --upstream {}/mcp --allow-origin https://app.example",
        server.addresses[0]
    );
    let proxy = Serving::start(desk.command(ONUS).args(words(&line)), 1);
    let call = |name: &str, origin: &str| {
        let mut headers = onus_http::HeaderMap::new();
        headers.insert("mcp-session-id", "one".parse().unwrap());
        headers.insert("origin", origin.parse().unwrap());
        let body =
            json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}})
                .to_string();
        let mut client = onus_http::Client::new(proxy.addresses[0].parse().unwrap()).unwrap();
        let (status, answer) = exchange(&mut client, "/mcp", headers, &body);
        (status, serde_json::from_slice::<Value>(&answer).unwrap())
    };
    let (status, refusal) = call("foreign", "https://other.example");
    assert_eq!((status, &refusal["error"]["code"]), (403, &json!(-31001)));
    assert_mentions(
        &call("away", "http://localhost:3000").1["error"],
        "redirect",
    );
    std::thread::scope(|scope| {
        for name in ["slow", "quick"] {
            scope.spawn(move || {
                assert_mentions(
                    &call(name, "https://app.example").1,
                    &format!("answer of {name}"),
                )
            });
        }
    });
    let results = || list(&desk.json("log --kind ingress", 0)["entries"]).to_vec();
    eventually(|| results().len() == 2);
    for result in results() {
        let body = desk.json(&format!("show {}", text(&result["id"])), 0)["body"].take();
        let tool = text(&body["ref"]).split('(').next().unwrap();
        assert!(
            body["result_of"].is_string() && body["excerpt"] == format!("answer of {tool}"),
            "{body}"
        );
    }
}
