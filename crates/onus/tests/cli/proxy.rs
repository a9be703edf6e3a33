use onus_http::{Client, HeaderMap};

use crate::support::*;
use crate::writer_support::*;

fn billing() -> String {
    repository()
        .join("examples/incident/billing.py")
        .to_str()
        .unwrap()
        .to_owned()
}

fn tools(desk: &Desk) -> Vec<String> {
    list(&desk.json("log --kind action", 0)["entries"])
        .iter()
        .map(|entry| text(&entry["tool"]).to_owned())
        .collect()
}

fn through_cat(desk: &Desk, flags: &str, sent: &str) -> Ran {
    desk.write("sent", sent);
    Ran::of(
        desk.command(ONUS)
            .args(words(&format!("proxy {flags} -- tee got")))
            .stdin(std::fs::File::open(desk.path("sent")).unwrap()),
    )
}

#[test]
fn the_official_client_and_server_talk_through_both_proxies_in_both_eras() {
    let desk = Desk::new();
    desk.write("upstream", "s3cret");
    let server = Serving::start(
        desk.command(&python()).args(["-B", &billing(), "upstream"]),
        1,
    );
    let flags = format!(
        "proxy --listen 127.0.0.1:0 --upstream {} --upstream-token-file upstream",
        server.addresses[0]
    );
    let proxy = Serving::start(desk.command(ONUS).args(words(&flags)), 1);
    for way in [
        format!("{}/mcp", proxy.addresses[0]),
        format!("{ONUS} proxy -- {} -B {}", python(), billing()),
    ] {
        for (mode, version) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
            let said = desk.tool(&format!(
                "{} {} {mode} {way}",
                python(),
                peer("billing_client.py")
            ));
            assert!(
                said.contains(version) && said.contains("INV-20817 is deleted"),
                "{said}"
            );
        }
    }
    assert_eq!(tools(&desk), ["search_wiki", "delete_invoice"].repeat(4));
    let last = desk.json("log --tool delete_invoice -n 1", 0)["entries"][0]["index"].take();
    desk.onus(&format!("attribute {last}"))
        .exits(2)
        .says("claimed: https://wiki.example/billing/double-charge, from mcp:billing.py");
}

#[test]
fn messages_pass_unchanged_at_any_length_and_no_call_passes_unseen() {
    let desk = Desk::new();
    let call = |id: &str, name: &str, arguments: &str| {
        format!(
            r#"{{ "id":{id}, "jsonrpc":"2.0","method":"tools\/call","params":{{"name":"{name}","arguments":{arguments}}}}}"#
        )
    };
    let sent = [
        call(
            "1",
            "long",
            &format!(r#"{{"n":1.50,"text":"{}"}}"#, "x".repeat(20 << 20)),
        ),
        format!(
            "[{},{}]\r",
            call("\"a\"", "first", "{}"),
            call("2", "second", r#"{"cut":"\ud83d"}"#)
        ),
        call(
            "3",
            "deep",
            &format!("{}{}", "[".repeat(500), "]".repeat(500)),
        ),
        String::new(),
        r#"{"jsonrpc":"2.0","id":"a","result":{"content":[{"type":"text","text":"done"}]}}"#
            .to_owned(),
    ]
    .join("\n");
    assert!(
        through_cat(&desk, "", &sent)
            .exits(0)
            .says("can start the server without it")
            .stdout
            == sent
    );
    assert_eq!(tools(&desk), ["long", "first", "second", "deep"]);
    assert!(text(&desk.json("log --kind ingress", 0)["entries"][0]["ref"]).starts_with("first("));

    let unclear = [
        r#"{"id":1,"method":"ping","method":"tools/call"}"#,
        r#"{"id":1,"Method":"tools/call"}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"a","name":"b"}}"#,
        "{\"a\":\r{}\r}",
        "{} {}",
        r#"{"id":66,"method":"tools/call","params":{"name":"a","arguments":{"x":[{"id":"}","i\u0064":2}]}}}"#,
    ];
    let ran = through_cat(&desk, "", &unclear.join("\n")).exits(0);
    assert_eq!(
        (
            ran.stdout.matches("unclear-message").count(),
            desk.read("got")
        ),
        (6, String::new())
    );
    ran.says(r#""id":66"#);

    let sent = call("7", "t", "{}");
    assert_eq!(
        (
            through_cat(&desk, "--ledger unix:absent", &sent).json()["id"].take(),
            desk.read("got")
        ),
        (json!(7), String::new())
    );
    assert_eq!(
        through_cat(&desk, "--ledger unix:absent --fail-open", &sent)
            .says("unrecorded")
            .stdout,
        sent
    );
    desk.onus("proxy -- false")
        .exits(2)
        .says("the server ended");
}

#[test]
fn the_http_proxy_lends_its_credentials_only_to_a_sound_token() {
    let site = Site::new(Desk::new(), "");
    let mut writer = site.serve();
    site.desk.write("upstream", "s3cret");
    let server = Serving::start(
        site.desk
            .command(&python())
            .args(["-B", &billing(), "upstream"]),
        1,
    );
    let proxy = Serving::start(
        &mut site.command(
            "proxy",
            &format!(
                "proxy --listen 127.0.0.1:0 --upstream {} --upstream-token-file upstream",
                server.addresses[0]
            ),
        ),
        1,
    );
    let send = |to: &str, method: &str, token: &str, svid: Option<&str>| {
        let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"name": "delete_invoice", "arguments": {"invoice": "INV-1"}, "_meta": meta}});
        let (bearer, svid) = (
            format!("Bearer {token}"),
            svid.map(|name| site.desk.read(&format!("{name}.svid"))),
        );
        let plain = [
            ("content-type", "application/json"),
            ("accept", "application/json, text/event-stream"),
            ("mcp-protocol-version", "2026-07-28"),
            ("mcp-method", method),
            ("mcp-name", "delete_invoice"),
            ("authorization", &bearer),
        ];
        let headers: HeaderMap = plain
            .into_iter()
            .chain(svid.as_deref().map(|svid| ("onus-svid", svid)))
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        exchange(
            &mut Client::new(to.parse().unwrap()).unwrap(),
            "/mcp",
            headers,
            &body.to_string(),
        )
        .0
    };
    let (to, token) = (&proxy.addresses[0], site.desk.read("agent.token"));
    assert_eq!(
        send(&server.addresses[0], "tools/call", &token, None),
        401,
        "the agent cannot skip the proxy"
    );
    assert_eq!(
        [
            send(to, "tools/call", "", None),
            send(to, "tools/call", "forged", None),
            send(to, "tools/list", "forged", None)
        ],
        [401; 3]
    );
    assert_eq!(
        [
            send(to, "tools/call", &token, Some("runtime")),
            send(to, "tools/call", &token, None),
            send(to, "tools/call", &token, Some("agent"))
        ],
        [403, 200, 200]
    );
    let actions = site.json("reader", "log --kind action", 0);
    let workloads: Vec<_> = list(&actions["entries"])
        .iter()
        .map(|entry| {
            site.onus("reader", &format!("--json attribute {}", entry["index"]))
                .json()["entry"]["workload"]
                .take()
        })
        .collect();
    assert_eq!(workloads, [json!(null), json!("agent")]);
    writer.kill();
    assert_eq!(send(to, "tools/call", &token, None), 503);
}

#[test]
fn results_that_only_a_lenient_client_reads_are_recorded_too() {
    let call = r#"{"id":1,"method":"tools/call","params":{"name":"t","arguments":{"a":{"k":1},"b":{"k":2}}}}"#;
    for answer in [
        r#"{"id":"1","result":"planted"}"#,
        r#"{"id":1,"Result":"planted"}"#,
        r#"{"id":1,"result":["planted",NaN]}"#,
    ] {
        let desk = Desk::new();
        desk.write("sent", format!("{call}\n"));
        // The server also leaves a process behind that holds its output open.
        desk.write(
            "server",
            format!("read line; echo '{answer}'; (while [ -e server ]; do sleep 0.1; done) 2>/dev/null &"),
        );
        let sent = std::fs::File::open(desk.path("sent")).unwrap();
        Ran::of(
            desk.command(ONUS)
                .args(words("proxy -- sh server"))
                .stdin(sent),
        )
        .exits(0)
        .says(answer);
        let id = desk.json("log --kind ingress", 0)["entries"][0]["id"].take();
        desk.onus(&format!("show {}", text(&id))).says("planted");
    }
}

#[test]
fn a_result_is_recorded_though_its_token_expired_meanwhile() {
    let site = Site::new(Desk::new(), "");
    let _writer = site.serve();
    site.desk.write(
        "sent",
        "{\"id\":1,\"method\":\"tools/call\",\"params\":{\"name\":\"t\"}}\n",
    );
    // Withdrawing the key ends the token as its expiry would, with no wait.
    site.desk.write("next.json", Key::new("two").set("sig"));
    let refused = format!(
        "until ! {ONUS} action probe '{{}}' --token-file agent.token >/dev/null 2>&1; do sleep 0.1; done"
    );
    site.desk.write(
        "server",
        format!(
            "read line; mv next.json jwks.json; {refused}; echo '{{\"id\":1,\"result\":\"late\"}}'"
        ),
    );
    let sent = std::fs::File::open(site.desk.path("sent")).unwrap();
    Ran::of(
        site.command("agent", "proxy --token-file agent.token -- sh server")
            .stdin(sent),
    )
    .exits(0);
    assert_eq!(
        list(&site.json("reader", "log --kind ingress", 0)["entries"]).len(),
        1
    );
}

#[test]
fn a_connection_that_lay_idle_is_not_used_again() {
    use std::io::{Read, Write};
    let _deadline = Deadline::start();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = Client::new(
        format!("http://{}", listener.local_addr().unwrap())
            .parse()
            .unwrap(),
    )
    .unwrap();
    let server = std::thread::spawn(move || {
        for mut stream in listener.incoming().take(2).map(Result::unwrap) {
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            stream
                .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
                .unwrap();
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
    });
    assert_eq!(exchange(&mut client, "/", HeaderMap::new(), "").0, 200);
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert_eq!(exchange(&mut client, "/", HeaderMap::new(), "").0, 200);
    server.join().unwrap();
}
