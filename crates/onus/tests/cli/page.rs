//! The lab's page in Chromium, through WebDriver.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::support::*;

struct Browser<'a> {
    desk: &'a Desk,
    driver: Child,
    session: String,
}

impl<'a> Browser<'a> {
    fn open(desk: &'a Desk, file: &str) -> Self {
        let mut driver = desk.command("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = said
            .find_map(|line| Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned()))
            .unwrap();
        let mut browser = Self { desk, driver, session: format!("http://127.0.0.1:{port}/session") };
        let mut flags = words(
            "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync",
        );
        flags.extend((desk.tool("id -u") == "0").then(|| "--no-sandbox".to_owned()));
        let options = json!({"args": flags, "prefs": {"download.default_directory": desk.path("")}});
        let started = browser.post("", &json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}}));
        browser.session += &format!("/{}", text(&started["sessionId"]));
        browser.post("/url", &json!({"url": format!("file://{}", desk.path(file).display())}));
        browser
    }

    #[track_caller]
    fn post(&self, route: &str, body: &Value) -> Value {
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

    fn script(&self, expression: &str) -> Value {
        self.post("/execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    fn click(&self, path: &str) {
        let found = self.post("/element", &json!({"using": "xpath", "value": path}));
        self.post(&format!("/element/{}/click", text(found.as_object().unwrap().values().next().unwrap())), &json!({}));
    }

    fn emulate(&self, command: &str, parameters: &Value) {
        self.post("/goog/cdp/execute", &json!({"cmd": format!("Emulation.{command}"), "params": parameters}));
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        let _ = self.desk.command("curl").args(["-s", "--noproxy", "*", "-X", "DELETE", &self.session]).output();
        let _ = self.driver.kill().and_then(|()| self.driver.wait());
    }
}

#[test]
fn the_page_works_by_mouse_and_keyboard_on_a_phone_and_in_the_dark() {
    let desk = Desk::new();
    desk.onus("lab new mine").exits(0);
    desk.write("mine/case.toml", desk.read("mine/case.toml").replace("The mean", "<img src=x> The mean"));
    desk.onus("lab page boolean attribution opening-gap mine --output lab.html").exits(0);
    let browser = Browser::open(&desk, "lab.html");
    let marked = || {
        browser.script("[...document.querySelectorAll('mark')].filter(mark => mark.offsetParent).map(mark => mark.innerText.trim())")
    };
    assert_eq!(marked(), json!(["\"side\": \"buy\"", "\"rejected\": \"noncanonical_bool\"", "02"]));
    browser.click("//label[.='byte-00']");
    let arrow = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": "\u{e014}"}));
    browser.post("/actions", &json!({"actions": [{"type": "key", "id": "keys", "actions": arrow}]}));
    assert_eq!(marked(), json!(["01"]));
    browser.click("//a[@download='boolean-byte-01.json']");
    eventually(|| desk.path("boolean-byte-01.json").exists());
    let exported = read_json(desk.path("boolean-byte-01.json"));
    assert_eq!([&exported["synthetic"], &exported["vectors"][0]["corrected"]["side"]], [&json!(true), &json!("buy")]);

    let paper = || browser.script("getComputedStyle(document.body).backgroundColor");
    let light = paper();
    browser.emulate("setEmulatedMedia", &json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}));
    assert_ne!(paper(), light);
    browser.emulate(
        "setDeviceMetricsOverride",
        &json!({"width": 360, "height": 2000, "deviceScaleFactor": 1, "mobile": false}),
    );
    for (case, shown) in [
        ("attribution", "not counted: foreign_program"),
        ("opening-gap", "fill 85"),
        ("mine", "<img src=x>"),
        ("boolean", "no claim about any deployed"),
    ] {
        browser.click(&format!("//label[.='{case}']"));
        assert_mentions(&browser.script("document.body.innerText"), shown);
        assert_eq!(browser.script("document.documentElement.scrollWidth <= 360"), true, "{case}");
    }
    assert_eq!(browser.script("performance.getEntriesByType('resource').length + document.images.length"), 0);
}
