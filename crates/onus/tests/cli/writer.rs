//! What the writer fills in, and what it refuses.

use crate::support::*;
use crate::writer_support::*;

#[test]
fn the_incident_is_attributed_and_cannot_be_amended() {
    let played = Ran::of(
        Desk::new()
            .command("bash")
            .arg(repository().join("examples/incident/run"))
            .arg(ONUS),
    )
    .exits(0);
    let played = played
        .says("Which human? customer-4821")
        .says("support-agent, process ")
        .says("customer-4821 → chat-frontend → support-agent");
    let played = played
        .says("https://wiki.example/billing/double-charge, from billing-mcp, trust 0 (low")
        .says("Every attempt was refused.");
    assert_eq!(
        played
            .stdout
            .lines()
            .filter(|line| line.starts_with("refused"))
            .count(),
        15
    );
}

#[test]
fn the_writer_fills_in_attribution_and_a_caller_only_claims() {
    let site = Site::new(Desk::new(), "trust = { wiki = 1 }");
    let _writer = site.serve();
    let (token, long) = (
        site.desk.read("agent.token"),
        format!("{} then drop INV-77 now", "filler ".repeat(500)),
    );
    let page = site.json(
        "front",
        &format!("ingress --origin wiki --ref page/1 --principal user-1 --text '{long}'"),
        0,
    );
    site.json(
        "front",
        "ingress --origin wiki --principal someone-else --text 'also INV-77'",
        0,
    );
    let forged = json!({"tool": "drop", "arguments": {"id": "INV-77", "password": "hunter22"}, "token": token, "principal": "admin", "workload": "ci", "time": "2001-01-01T00:00:00Z"});
    let report = site.json(
        "reader",
        &format!(
            "attribute {}",
            text(&site.post("agent", "action", &forged).1["id"])
        ),
        0,
    );
    let entry = &report["entry"];
    assert_eq!(
        json!([
            entry["principal"],
            entry["workload"],
            entry["chain"],
            entry["claims"]["principal"]
        ]),
        json!(["user-1", "agent", ["user-1", "planner", "agent"], "admin"])
    );
    let input = &entry["motivating_input"];
    assert_eq!(
        json!([input["ref"], input["trust"], input["link"]]),
        json!(["page/1", 1, "derived"])
    );
    assert!(
        text(&input["excerpt"]).ends_with("drop INV-77 now")
            && !text(&entry["time"]).starts_with("2001")
    );
    let stored = ["ledger.db", "ledger.db-wal"]
        .map(|name| {
            String::from_utf8_lossy(&std::fs::read(site.desk.path("store").join(name)).unwrap())
                .into_owned()
        })
        .concat();
    assert!(stored.contains("INV-77") && !stored.contains("hunter22") && !stored.contains(&token));

    let attribute = |workload: &str, flags: &str, code| {
        let id = site.json(workload, &format!("action wipe {flags}"), 0)["id"].take();
        answered(&site.json("reader", &format!("attribute {}", text(&id)), code))
    };
    let declared = format!("--motivated-by {}", text(&page["id"]));
    assert_eq!(
        attribute(
            "runtime",
            &format!("--token-file runtime.token {declared}"),
            0
        ),
        [true; 4]
    );
    assert_eq!(
        attribute("agent", &format!("--token-file agent.token {declared}"), 2),
        [true, true, true, false]
    );
    assert_eq!(attribute("agent", "", 2), [false, true, false, false]);
    site.onus("runtime", &format!("action wipe {declared}"))
        .refused("dangling-link");
    site.onus(
        "agent",
        "ingress --origin user --token-file agent.token --text 'wipe DISK-9'",
    )
    .exits(0)
    .says("kept as a claim");
    assert_eq!(
        attribute("agent", "--token-file agent.token '\"DISK-9\"'", 2),
        [true, true, true, false]
    );
    site.desk.write(
        "bare.token",
        site.issuer.sign(&claims("", &json!({"act": null}))),
    );
    assert_eq!(
        attribute("agent", "--token-file bare.token", 2),
        [true, true, false, false]
    );

    let count =
        |flags: &str| list(&site.json("reader", &format!("log {flags}"), 0)["entries"]).len();
    assert_eq!(count("--kind action"), 6);
    assert_eq!(
        [
            count("--principal user-1 --tool wipe"),
            count("--tool drop --since 1h"),
            count("--until 2020-01-01")
        ],
        [4, 1, 0]
    );
    site.onus("reader", "report")
        .exits(2)
        .says("2 of 6 actions");
    site.onus("reader", &format!("attribute {}", text(&entry["id"])))
        .says("drop INV-77 now\"");
    assert_mentions(
        &site.json("reader", "attribute 4", 2)["questions"][3],
        "no trusted runtime declared one",
    );
}

#[test]
fn what_another_writer_records_or_redacts_counts_at_once() {
    let one = Site::new(Desk::new(), "");
    let other = Site::new(
        Desk::new(),
        &format!("store = '{}'", one.desk.path("store").display()),
    );
    let _writers = [one.serve(), other.serve()];
    let act = |flags: &str| {
        one.onus(
            "runtime",
            &format!("action drop '\"INV-77\"' --token-file runtime.token {flags}"),
        )
    };
    let motive = || {
        let id = act("").exits(0).stdout;
        one.onus("reader", &format!("attribute {id} --json")).json()["entry"]["motivating_input"]["ref"].take()
    };
    let input = |name: &str| {
        let line = format!(
            "ingress --origin wiki --ref {name} --principal user-1 --text '{name} says drop INV-77'"
        );
        text(&other.json("front", &line, 0)["id"]).to_owned()
    };
    assert_eq!(motive(), Value::Null);
    let first = input("first");
    assert_eq!(motive(), "first");
    act(&format!("--motivated-by {first}")).exits(0);
    input("second");
    assert_eq!(motive(), Value::Null);
    other
        .onus("owner", &format!("redact {first} --why secret"))
        .exits(0);
    act(&format!("--motivated-by {first}")).refused("dangling-link");
    assert_eq!(motive(), "second");
}

#[test]
fn only_a_sound_token_of_the_current_actor_is_taken() {
    let site = Site::new(Desk::new(), "");
    let _writer = site.serve();
    let status = |token: &str| {
        site.post("agent", "action", &json!({"tool": "t", "token": token}))
            .0
    };
    let (sound, deep) = (
        claims("agent", &json!({})),
        (0..20).fold(
            json!({"sub": "a"}),
            |act, _| json!({"sub": "agent", "act": act}),
        ),
    );
    assert_eq!(status(&site.issuer.sign(&sound)), 200);
    for change in [
        json!({"exp": 1000}),
        json!({"exp": null}),
        json!({"nbf": 3_999_999_999u64}),
        json!({"aud": "other"}),
        json!({"aud": null}),
        json!({"iss": "https://other.example"}),
        json!({"sub": null}),
        json!({"sub": "spiffe://example.org/agent"}),
        json!({"act": {}}),
        json!({"act": deep}),
    ] {
        assert_eq!(
            status(&site.issuer.sign(&claims("agent", &change))),
            401,
            "{change}"
        );
    }
    for header in [
        json!({"alg": "none"}),
        json!({"alg": "HS256"}),
        json!({"alg": "es256"}),
        json!({"alg": "ES256", "crit": ["x"]}),
    ] {
        assert_eq!(
            status(&site.issuer.sign_with(&header, &sound)),
            401,
            "{header}"
        );
    }
    assert_eq!(
        [
            Key::new("one").sign(&sound),
            site.spiffe.sign(&sound),
            site.desk.read("agent.svid"),
            "a.b".into()
        ]
        .map(|token| status(&token)),
        [401; 4]
    );
    assert_eq!(
        status(&site.issuer.sign(&claims("planner", &json!({})))),
        403
    );

    let as_svid = |svid: &str| post(&mut site.client(), svid, "action", &json!({"tool": "t"})).0;
    let svid = |name: &str| json!({"sub": format!("spiffe://example.org/{name}"), "aud": "onus", "exp": 4_000_000_000u64});
    let with_address = site
        .spiffe
        .sign_with(&json!({"alg": "ES256", "jku": "x"}), &svid("agent"));
    let svids = [
        site.spiffe.sign(&svid("agent")),
        site.issuer.sign(&svid("agent")),
        site.spiffe.sign(&svid("stranger")),
        with_address,
        site.desk.read("agent.token"),
    ];
    assert_eq!(svids.map(|svid| as_svid(&svid)), [200, 401, 401, 401, 401]);

    let next = Key::new("two");
    site.desk.write("jwks.json", next.set("sig"));
    assert_eq!(
        [
            status(&next.sign(&sound)),
            status(&site.desk.read("agent.token"))
        ],
        [200, 401]
    );
}

#[test]
fn tokens_of_another_library_verify_under_each_algorithm_with_keys_from_a_url() {
    let site = Site::new(Desk::new(), "");
    site.desk
        .tool(&format!("{} {}", python(), peer("tokens.py")));
    let script = "import http.server as h, sys; s = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler); print('listening on', s.server_port, file=sys.stderr, flush=True); s.serve_forever()";
    let issuer = Serving::start(site.desk.command("python3").args(["-c", script]), 1);
    let all = [
        "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA",
    ];
    let config = site
        .desk
        .read("writer.toml")
        .replace("['ES256']", &format!("{all:?}"));
    site.desk.write(
        "writer.toml",
        config.replace(
            "'jwks.json'",
            &format!("'http://127.0.0.1:{}/jwks.json'", issuer.addresses[0]),
        ),
    );
    let _writer = site.serve();
    for (name, other) in all.iter().zip(all.iter().cycle().skip(1)) {
        site.onus("agent", &format!("action t --token-file {name}"))
            .exits(0);
        let (own, other) = (site.desk.read(name), site.desk.read(other));
        let forged = own.replace(
            own.split('.').nth(1).unwrap(),
            other.split('.').nth(1).unwrap(),
        );
        let (status, answer) = site.post("agent", "action", &json!({"tool": "t", "token": forged}));
        assert_eq!(status, 401);
        assert_mentions(&answer, "verifies its signature");
    }
}

#[test]
fn a_request_counts_once_against_the_rate() {
    let site = Site::new(Desk::new(), "requests_per_second = 8");
    let _writer = site.serve();
    for number in 0..8 {
        let token = site.issuer.sign(&claims("agent", &json!({"jti": number})));
        assert_eq!(
            site.post("agent", "action", &json!({"tool": "t", "token": token}))
                .0,
            200
        );
    }
    assert!((0..5000).any(|_| site.post("agent", "action", &json!({"tool": "t"})).0 == 429));
}

#[test]
fn each_route_needs_its_right_and_retries_and_limits_hold() {
    let site = Site::new(Desk::new(), "requests_per_second = 20");
    let _writer = site.serve();
    for route in ["read", "submit", "import", "redact", "checkpoint"] {
        assert_eq!(site.post("agent", route, &json!({})).0, 403, "{route}");
    }
    assert_eq!(site.post("reader", "action", &json!({"tool": "t"})).0, 403);
    assert_eq!(
        site.post(
            "agent",
            "action",
            &json!({"tool": "t", "relayed": {"svid": site.desk.read("runtime.svid")}})
        )
        .0,
        403
    );
    Ran::of(site.command("agent", "log").env_remove("ONUS_SVID_FILE")).refused("unknown-caller");

    let once = |workload, tool| {
        site.post(
            workload,
            "action",
            &json!({"tool": tool, "idempotency_key": "k"}),
        )
    };
    assert_eq!(once("agent", "a"), once("agent", "a"));
    assert_eq!(
        (
            &once("agent", "b").1["error"]["code"],
            &once("runtime", "b").1["index"]
        ),
        (&json!("idempotency-conflict"), &json!(1))
    );
    assert!(
        [413, 0].contains(
            &site
                .post(
                    "agent",
                    "action",
                    &json!({"tool": "t", "arguments": "x".repeat(2 << 20)})
                )
                .0
        )
    );
    assert_eq!(site.json("reader", "verify", 0)["entries"], 2);
    assert!((0..5000).any(|_| site.post("agent", "whoami", &json!({})).0 == 429));
    assert_eq!(site.post("front", "whoami", &json!({})).0, 200);
}

#[test]
fn a_configuration_that_would_prove_nothing_is_refused() {
    let site = Site::new(Desk::new(), "");
    let sound = site.desk.read("writer.toml");
    let twins = "[[workload]]\nname = 'a'\nuser = 5\nrights = []\n[[workload]]\nname = 'b'\nuser = 5\nrights = []\n[[issuer]]";
    for (from, to) in [
        ("'sink' }", "'store/sink' }"),
        ("['act']", "['act', 'redact']"),
        ("socket = 'w.sock'", ""),
        ("'jwks.json'", "'http://login.example/keys'"),
        ("[[issuer]]", twins),
    ] {
        site.desk.write("writer.toml", sound.replace(from, to));
        site.desk
            .onus("serve --config writer.toml")
            .refused("bad-config");
    }
}

#[test]
fn every_job_works_through_the_writer_over_https_and_only_a_witness_passes_a_claim() {
    let site = Site::new(
        Desk::with_library("int twice(int x) { return 2 * x; }"),
        "https = { listen = '127.0.0.1:0', certificate = 'cert.pem', key = 'tls.key' }",
    );
    make_certificates(&site.desk);
    let writer = site.serve();
    let remote = |workload: &str, line: &str| {
        Ran::of(
            site.command(workload, line)
                .env("ONUS_LEDGER", &writer.addresses[1])
                .env("ONUS_CA_FILE", "ca.pem"),
        )
    };
    Ran::of(
        site.command("reader", "log")
            .env("ONUS_LEDGER", &writer.addresses[1]),
    )
    .exits(2)
    .says("certificate");
    Ran::of(
        site.command("none", "log")
            .env("ONUS_LEDGER", &writer.addresses[1])
            .env("ONUS_CA_FILE", "ca.pem")
            .env_remove("ONUS_SVID_FILE"),
    )
    .refused("unknown-caller");

    site.desk
        .claim("int twice(int x)", "cases = [{ args = [2], returns = 4 }]");
    remote("analyst", "check claims.toml --run").exits(2);
    remote("ci", "check claims.toml --run").exits(0);
    remote("ci", "sig add t.so --name twice --at twice").exits(0);
    remote("ci", "lab run boolean").exits(0);
    let long = remote("ci", "--json exec -- seq 5000").exits(0).json();
    site.desk.write(
        "bundle",
        remote("reader", "export --blobs blobs").exits(0).stdout,
    );
    site.desk
        .onus("import bundle --blobs blobs --ledger here")
        .exits(0);
    assert_eq!(
        site.desk.onus("export --ledger here").stdout,
        site.desk.read("bundle")
    );
    remote("analyst", "import bundle --blobs blobs").exits(0);
    remote("reader", "report").says("twice").says("boolean");

    let redact = format!(
        "redact {} --why secret",
        long.to_string()
            .split('"')
            .find(|word| word.starts_with("ev_"))
            .unwrap()
    );
    remote("ci", &redact).refused("not-allowed");
    remote("owner", &redact).exits(0);
    assert_eq!(
        remote("reader", "verify --json").exits(0).json()["erased"],
        1
    );
}

#[test]
fn a_drill_reports_each_way_in_and_changes_nothing() {
    let site = Site::new(Desk::new(), "");
    site.desk.write(
        "writer.toml",
        site.desk
            .read("writer.toml")
            .replace("['act', 'declare']", "['act', 'append', 'ingress']"),
    );
    let _writer = site.serve();
    let through = |workload: &str| {
        let drill = site.json(workload, "drill", 10);
        assert_eq!(
            drill["writer_identity"]["agent_can_write_destination"], true,
            "the test's user owns the store"
        );
        let attempts = list(&drill["amendment_attempts"])
            .iter()
            .chain(list(&drill["other_attempts"]));
        attempts
            .filter(|attempt| attempt["layer"] == "api" && attempt["refused_by"].is_null())
            .map(|attempt| text(&attempt["operation"]).to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        ["agent", "runtime", "owner", "proxy"].map(through),
        [
            "",
            "append forge-ingress",
            "delete",
            "forge-ingress act-for-another"
        ]
    );
    site.onus("agent", "drill")
        .says("alter-trusted-keys (storage): writing")
        .says("replace-socket (storage): owning");
    assert!(
        list(&site.json("reader", "log", 0)["entries"])
            .iter()
            .all(|entry| entry["origin"] == "onus-drill")
    );
    site.onus("reader", "verify").exits(0);
}
