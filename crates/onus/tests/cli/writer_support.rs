//! A writer for one test. One user runs all its callers, so they are told apart by their SVIDs.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use base64::prelude::*;
use onus_http::{Client, HeaderMap, Method, header};
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};

use crate::support::*;

const WORKLOADS: [(&str, &str); 8] = [
    ("agent", "'act'"),
    ("runtime", "'act', 'declare'"),
    ("front", "'ingress'"),
    ("proxy", "'relay', 'ingress'"),
    ("reader", "'read'"),
    ("analyst", "'read', 'append'"),
    ("ci", "'read', 'witness'"),
    ("owner", "'read', 'redact'"),
];

pub fn python() -> String {
    repository()
        .join("target/python/bin/python")
        .to_str()
        .unwrap()
        .to_owned()
}

pub fn peer(name: &str) -> String {
    format!("{}/tests/peers/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// A process that serves until it is dropped.
pub struct Serving {
    pub child: Child,
    pub addresses: Vec<String>,
    /// Up to the last of them.
    pub said: String,
}

impl Serving {
    /// Waits for so many lines of "listening on".
    pub fn start(command: &mut Command, listeners: usize) -> Self {
        let mut child = command
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut lines, mut said) = (
            BufReader::new(child.stderr.take().unwrap())
                .lines()
                .map(Result::unwrap),
            String::new(),
        );
        let addresses = lines
            .by_ref()
            .inspect(|line| said += line)
            .filter_map(|line| Some(line.strip_prefix("listening on ")?.to_owned()));
        let serving = Self {
            child,
            addresses: addresses.take(listeners).collect(),
            said,
        };
        assert_eq!(serving.addresses.len(), listeners, "{}", serving.said);
        std::thread::spawn(move || lines.count());
        serving
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Key(EcdsaKeyPair, pub &'static str);

impl Key {
    pub fn new(kid: &'static str) -> Self {
        let (algorithm, random) = (
            &ECDSA_P256_SHA256_FIXED_SIGNING,
            ring::rand::SystemRandom::new(),
        );
        Self(
            EcdsaKeyPair::from_pkcs8(
                algorithm,
                EcdsaKeyPair::generate_pkcs8(algorithm, &random)
                    .unwrap()
                    .as_ref(),
                &random,
            )
            .unwrap(),
            kid,
        )
    }

    pub fn set(&self, purpose: &str) -> String {
        let [x, y] = [1, 33]
            .map(|at| BASE64_URL_SAFE_NO_PAD.encode(&self.0.public_key().as_ref()[at..at + 32]));
        json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": self.1, "use": purpose, "x": x, "y": y}]}).to_string()
    }

    pub fn sign_with(&self, header: &Value, claims: &Value) -> String {
        let signed = [header, claims]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        format!(
            "{signed}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(
                self.0
                    .sign(&ring::rand::SystemRandom::new(), signed.as_bytes())
                    .unwrap()
            )
        )
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.sign_with(&json!({"alg": "ES256", "kid": self.1}), claims)
    }
}

/// The claims of a sound token for `actor`, with these changes; null takes a claim out.
pub fn claims(actor: &str, changes: &Value) -> Value {
    let mut claims = json!({"iss": "https://login.example", "aud": ["other", "onus"], "exp": 4_000_000_000u64, "sub": "user-1", "act": {"sub": actor, "act": {"sub": "planner"}}});
    let members = claims.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    claims
}

pub struct Site {
    pub desk: Desk,
    pub issuer: Key,
    pub spiffe: Key,
}

impl Site {
    /// `settings` go before the tables. Each workload gets the files NAME.svid and NAME.token.
    pub fn new(desk: Desk, settings: &str) -> Self {
        let (issuer, spiffe) = (Key::new("one"), Key::new("svid"));
        let store = if settings.contains("store =") {
            ""
        } else {
            "store = 'store'"
        };
        let mut config = format!(
            "{store}\nsocket = 'w.sock'\nsigning_key = 'key'\naudience = 'onus'\ncheckpoints = {{ sink = 'sink' }}\n{settings}\n\
             [[issuer]]\nname = 'https://login.example'\nkeys = 'jwks.json'\nalgorithms = ['ES256']\n\
             [[trust_domain]]\nname = 'example.org'\nkeys = 'bundle.json'\n"
        );
        for (name, rights) in WORKLOADS {
            config += &format!(
                "[[workload]]\nname = '{name}'\nspiffe_id = 'spiffe://example.org/{name}'\nrights = [{rights}]\n"
            );
            let svid = json!({"sub": format!("spiffe://example.org/{name}"), "aud": "onus", "exp": 4_000_000_000u64, "jti": "run-7"});
            desk.write(&format!("{name}.svid"), spiffe.sign(&svid));
            desk.write(
                &format!("{name}.token"),
                issuer.sign(&claims(name, &json!({}))),
            );
        }
        desk.write("writer.toml", config);
        desk.write("jwks.json", issuer.set("sig"));
        desk.write("bundle.json", spiffe.set("jwt-svid"));
        Self {
            desk,
            issuer,
            spiffe,
        }
    }

    pub fn serve(&self) -> Serving {
        let listeners = 1 + usize::from(self.desk.read("writer.toml").contains("https ="));
        Serving::start(
            self.desk
                .command(ONUS)
                .args(["serve", "--config", "writer.toml"]),
            listeners,
        )
    }

    pub fn command(&self, workload: &str, line: &str) -> Command {
        let mut command = self.desk.command(ONUS);
        command
            .args(words(line))
            .env("ONUS_LEDGER", "unix:w.sock")
            .env("ONUS_SVID_FILE", format!("{workload}.svid"));
        command
    }

    pub fn onus(&self, workload: &str, line: &str) -> Ran {
        Ran::of(&mut self.command(workload, line))
    }

    #[track_caller]
    pub fn json(&self, workload: &str, line: &str, code: i32) -> Value {
        self.onus(workload, &format!("--json {line}"))
            .exits(code)
            .json()
    }

    pub fn client(&self) -> Client {
        Client::new(onus_http::Address::Unix(self.desk.path("w.sock"))).unwrap()
    }

    /// Status 0 where the writer could not be reached.
    pub fn post(&self, workload: &str, route: &str, body: &Value) -> (u16, Value) {
        post(
            &mut self.client(),
            &self.desk.read(&format!("{workload}.svid")),
            route,
            body,
        )
    }
}

pub fn post(client: &mut Client, bearer: &str, route: &str, body: &Value) -> (u16, Value) {
    let headers =
        HeaderMap::from_iter([(header::AUTHORIZATION, onus_http::bearer(bearer).unwrap())]);
    let (status, bytes) = exchange(client, &format!("/v1/{route}"), headers, &body.to_string());
    (status, serde_json::from_slice(&bytes).unwrap_or_default())
}

pub fn exchange(client: &mut Client, path: &str, headers: HeaderMap, body: &str) -> (u16, Vec<u8>) {
    let patience = Duration::from_secs(60);
    let answered = client.send(
        Method::POST,
        path,
        headers,
        body.to_owned().into(),
        patience,
    );
    answered
        .and_then(|response| {
            Ok((
                response.status().as_u16(),
                client
                    .read(response.into_body(), usize::MAX, patience)?
                    .to_vec(),
            ))
        })
        .unwrap_or_default()
}

pub fn answered(report: &Value) -> Vec<bool> {
    list(&report["questions"])
        .iter()
        .map(|question| question["answered_from_single_entry"] == true)
        .collect()
}

/// ca.pem, and under it cert.pem and tls.key for 127.0.0.1.
pub fn make_certificates(desk: &Desk) {
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    desk.tool(&format!(
        "{new} -subj /CN=authority -keyout ca.key -out ca.pem"
    ));
    let leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    desk.tool(&format!(
        "{new} -subj /CN=server -CA ca.pem -CAkey ca.key {leaf} -keyout tls.key -out cert.pem"
    ));
}
