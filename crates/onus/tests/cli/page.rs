//! The lab's page in a browser.

use crate::browser::Browser;
use crate::support::*;

#[test]
fn the_page_works_by_mouse_and_keyboard_on_a_phone_and_in_the_dark() {
    let desk = Desk::new();
    desk.onus("lab new mine").exits(0);
    desk.write(
        "mine/case.toml",
        desk.read("mine/case.toml")
            .replace("The mean", "<img src=x> The mean"),
    );
    desk.onus("lab page boolean attribution opening-gap mine --output lab.html")
        .exits(0);
    let browser = Browser::open(
        &desk,
        &format!("file://{}", desk.path("lab.html").display()),
    );
    let marked = || {
        browser.script("[...document.querySelectorAll('mark')].filter(mark => mark.offsetParent).map(mark => mark.innerText.trim())")
    };
    assert_eq!(
        marked(),
        json!([
            "\"side\": \"buy\"",
            "\"rejected\": \"noncanonical_bool\"",
            "02"
        ])
    );
    browser.click("//label[.='byte-00']");
    let arrow = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": "\u{e014}"}));
    browser.post(
        "/actions",
        &json!({"actions": [{"type": "key", "id": "keys", "actions": arrow}]}),
    );
    assert_eq!(marked(), json!(["01"]));
    browser.click("//a[@download='boolean-byte-01.json']");
    eventually(|| desk.path("boolean-byte-01.json").exists());
    let exported = read_json(desk.path("boolean-byte-01.json"));
    assert_eq!(
        [
            &exported["synthetic"],
            &exported["vectors"][0]["corrected"]["side"]
        ],
        [&json!(true), &json!("buy")]
    );

    let paper = || browser.script("getComputedStyle(document.body).backgroundColor");
    let light = paper();
    browser.emulate(
        "setEmulatedMedia",
        &json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}),
    );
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
        assert_eq!(
            browser.script("document.documentElement.scrollWidth <= 360"),
            true,
            "{case}"
        );
    }
    assert_eq!(
        browser.script("performance.getEntriesByType('resource').length + document.images.length"),
        0
    );
}
