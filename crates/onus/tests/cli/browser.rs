//! Chromium, through WebDriver.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::support::*;

pub struct Browser<'a> {
    desk: &'a Desk,
    driver: Child,
    session: String,
}

impl<'a> Browser<'a> {
    pub fn open(desk: &'a Desk, url: &str) -> Self {
        let mut driver = desk
            .command("chromedriver")
            .arg("--port=0")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut said = BufReader::new(driver.stdout.as_mut().unwrap())
            .lines()
            .map(Result::unwrap);
        let port = said
            .find_map(|line| {
                Some(
                    line.split_once("successfully on port ")?
                        .1
                        .trim_end_matches('.')
                        .to_owned(),
                )
            })
            .unwrap();
        let mut browser = Self {
            desk,
            driver,
            session: format!("http://127.0.0.1:{port}/session"),
        };
        let mut flags = words(
            "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync",
        );
        flags.extend((desk.tool("id -u") == "0").then(|| "--no-sandbox".to_owned()));
        let options =
            json!({"args": flags, "prefs": {"download.default_directory": desk.path("")}});
        let started = browser.post(
            "",
            &json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}}),
        );
        browser.session += &format!("/{}", text(&started["sessionId"]));
        browser.post("/url", &json!({"url": url}));
        browser
    }

    #[track_caller]
    pub fn post(&self, route: &str, body: &Value) -> Value {
        let mut curl = self.desk.command("curl");
        Ran::of(curl.args([
            "-sS",
            "--noproxy",
            "*",
            "--fail-with-body",
            "-d",
            &body.to_string(),
            &format!("{}{route}", self.session),
        ]))
        .exits(0)
        .json()["value"]
            .take()
    }

    pub fn script(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            &json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    pub fn click(&self, path: &str) {
        let found = self.post("/element", &json!({"using": "xpath", "value": path}));
        self.post(
            &format!(
                "/element/{}/click",
                text(found.as_object().unwrap().values().next().unwrap())
            ),
            &json!({}),
        );
    }

    pub fn emulate(&self, command: &str, parameters: &Value) {
        self.post(
            "/goog/cdp/execute",
            &json!({"cmd": format!("Emulation.{command}"), "params": parameters}),
        );
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        let _ = self
            .desk
            .command("curl")
            .args(["-s", "--noproxy", "*", "-X", "DELETE", &self.session])
            .output();
        let _ = self.driver.kill().and_then(|()| self.driver.wait());
    }
}
