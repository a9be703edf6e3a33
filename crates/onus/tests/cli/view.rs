//! `onus view`, and the report over all five jobs.

use crate::browser::Browser;
use crate::project::*;
use crate::support::*;
use crate::writer_support::Serving;

fn with_all_five_jobs() -> Desk {
    let desk = project();
    let wrong = "[[claim]]\nid = 'low'\ntext = '<img src=x> a byte is enough'\nfunction = 'checksum'\nexpect = '(n & 255) * 31 + 7'";
    desk.write("claims.toml", desk.read("claims.toml") + wrong);
    desk.onus("check claims.toml --run").exits(10);
    let field = address_in_parse_header(&desk, "[rdi+0x8]");
    desk.onus(&format!(
        "sig add libfoo.so --name conn.fd --at {field} --kind field"
    ))
    .exits(0);
    for line in [
        "gate findings.md",
        "lab run boolean",
        "action delete_invoice",
    ] {
        desk.onus(line).exits(0);
    }
    desk
}

#[test]
fn a_browser_walks_from_a_verdict_down_to_the_run_behind_it() {
    let desk = with_all_five_jobs();
    let view = Serving::start(desk.command(ONUS).arg("view"), 1);
    let browser = Browser::open(&desk, &view.addresses[0]);
    let shows = |wanted: &str| assert_mentions(&browser.script("document.body.innerText"), wanted);
    let follow = |title: &str| {
        browser.click("//nav/a[.='Verdicts']");
        browser.click(&format!(
            "(//main//p[contains(., '{title}')]//a | //main//p[contains(., '{title}')]/following::a)[1]"
        ));
    };
    shows("<img src=x> a byte is enough");
    assert_eq!(browser.script("document.images.length"), 0);
    follow("a byte is enough");
    shows("checksum(256) gives 7943, not 7");
    browser.click("//*[name()='a'][contains(., 'call')][@class='witnessed']");
    ["call, witnessed", "controlled-replay", "7943"]
        .into_iter()
        .for_each(shows);

    follow("conn.fd");
    assert_eq!(
        browser.script("[...document.querySelectorAll('pre mark')].map(mark => mark.innerText)[0]"),
        "08"
    );
    follow("four questions");
    shows("Which human?");
    follow("boolean");
    shows("byte-02");
    browser.click("//nav/a[.='Unknowns']");
    browser.click("(//main//a[starts-with(., 'unk_')])[1]");
    shows("revision");

    browser.click("//nav/a[.='Verdicts']");
    browser.click("//option[.='did not hold']");
    browser.click("//button");
    eventually(|| !text(&browser.script("document.body.innerText")).contains("multiplies by 31"));
    shows("a byte is enough");
}

#[test]
fn only_its_own_pages_with_the_token_may_read() {
    let desk = project();
    desk.onus("view").exits(2);
    desk.onus("action delete_invoice").exits(0);
    let [view, other] = [0, 1].map(|_| Serving::start(desk.command(ONUS).arg("view"), 1));
    let (url, get) = (&view.addresses[0], |more: &str| {
        desk.tool(&format!("curl -si --noproxy * {more}"))
    });
    let (origin, token) = url.trim_end_matches('/').rsplit_once('/').unwrap();
    assert!(origin.starts_with("http://127.0.0.1:") && !other.addresses[0].contains(token));
    let page = get(&format!(
        "-H 'Origin: {origin}' {url}entries?q=%22%3E%3Cb%3E"
    ));
    assert!(
        page.starts_with("HTTP/1.1 200")
            && page.contains("default-src 'none'")
            && !page.contains("<b>")
    );
    for (request, status) in [
        (format!("{origin}/"), 403),
        (format!("{origin}/0{token}/"), 403),
        (format!("-H 'Host: rebound.example' {url}"), 403),
        (format!("-H 'Origin: http://other.example' {url}"), 403),
        (format!("-d x {url}"), 405),
        (format!("{url}ev_ffffff"), 404),
    ] {
        let answer = get(&request);
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")) && !answer.contains("delete_invoice"),
            "{request}"
        );
    }
}

#[test]
fn one_report_holds_all_five_jobs() {
    let desk = with_all_five_jobs();
    desk.onus("report -o all.html").exits(10);
    let page = desk.read("all.html");
    for shown in [
        "multiplies by 31",
        "conn.fd",
        "read_slot",
        "boolean",
        "delete_invoice",
    ] {
        assert!(page.contains(shown), "{shown}");
    }
    assert!(!page.contains("<img") && !page.contains("<link") && !page.contains("<script"));
}
