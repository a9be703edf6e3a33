//! What a reviewer finds on the pages, in a browser.

use crate::browser::Browser;
use crate::sentences::records;
use crate::support::*;
use crate::writer_support::Serving;

/// The lowest contrast of any visible text against what lies behind it, as WCAG computes it.
const LEAST_CONTRAST: &str = "Math.min(...[...document.querySelectorAll('body *')].filter(one => one.offsetParent && [...one.childNodes].some(node => node.nodeType == 3 && node.data.trim())).map(one => {
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(part => part / 255).map(part => part <= 0.03928 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4).reduce((sum, part, at) => sum + part * [0.2126, 0.7152, 0.0722][at], 0.05);
    let behind = one;
    while (getComputedStyle(behind).backgroundColor == 'rgba(0, 0, 0, 0)') behind = behind.parentElement;
    const ratio = light(getComputedStyle(one).color) / light(getComputedStyle(behind).backgroundColor);
    return Math.max(ratio, 1 / ratio);
}))";

impl Browser<'_> {
    fn go(&self, url: &str) -> &Self {
        self.post("/url", &json!({"url": url}));
        self
    }

    #[track_caller]
    fn shows(&self, wanted: &str) -> &Self {
        let shown = self.script("document.body.innerText");
        assert!(
            text(&shown).contains(wanted),
            "no `{wanted}` in\n{}",
            text(&shown)
        );
        self
    }

    fn marked(&self) -> Value {
        self.script("[...document.querySelectorAll('mark')].filter(mark => mark.offsetParent).map(mark => mark.innerText.trim())")
    }

    /// Follows the first visible link with these words by keyboard.
    #[track_caller]
    fn follow(&self, words: &str) -> &Self {
        let link = format!(
            "[...document.links].find(link => link.checkVisibility() && link.textContent.includes({}))",
            json!(words)
        );
        let before = self.script("location.href");
        self.script(&format!("{link}.focus()"));
        let enter = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": "\u{e007}"}));
        self.post(
            "/actions",
            &json!({"actions": [{"type": "key", "id": "keys", "actions": enter}]}),
        );
        eventually(|| {
            self.script("document.readyState == 'complete' && location.href")
                .as_str()
                .is_some_and(|now| before != now)
        });
        self
    }

    /// A large job is still being judged when the first page comes, and the page then loads itself again.
    fn judged(&self) -> &Self {
        eventually(|| !text(&self.script("document.title")).starts_with("So far"));
        self
    }
}

#[test]
fn each_kind_of_record_is_readable_in_the_file_and_in_the_viewer() {
    let records = records();
    let (desk, id) = (&records.desk, |name: &str| {
        records.fill(&format!("{{{name}}}"))
    });
    desk.write("export.c", "int clamp(int param_1)\n{\n  return param_1 < 5 ? 5 : param_1;\n}\n\nint twice(int param_1)\n{\n  return param_1 * 2;\n}\n");
    desk.onus("check export.c --target libconn-1.so --from ghidra --run")
        .exits(10);
    std::fs::copy(vector("audit/07-hedge-word.md"), desk.path("findings.md")).unwrap();
    desk.onus("gate findings.md").exits(10);
    let downgraded = desk.json("report", 10)["audit"]["findings"][0]["evidence_id"].take();
    let long = desk.json("exec -- /usr/bin/seq 3000", 0)["evidence_id"].take();
    let question =
        desk.json("unknown open 'Is <b>it</b> safe?' --domain audit", 0)["unknown_id"].take();
    let (question, long) = (text(&question), text(&long));
    let update = format!(
        "unknown update {question} --revision 1 --severity critical --probe 'read it' --why 'it faces the net' --supporting {} --supporting {long}",
        id("fill")
    );
    desk.onus(&update).exits(0);
    desk.onus("report -o report.html").exits(10);

    let view = Serving::start(desk.command(ONUS).arg("view"), 1);
    let browser = Browser::open(desk, &view.addresses[0]);
    for start in [
        view.addresses[0].clone(),
        format!("file://{}#", desk.path("report.html").display()),
    ] {
        let open = |id: &str| browser.go(&format!("{start}{}", &id[..id.len().saturating_sub(52)]));
        open("")
            .judged()
            .shows("Did not hold (")
            .shows("Is <b>it</b> safe?");
        assert_eq!(browser.script("[...document.querySelectorAll('a[href^=\"#\"]')].filter(link => link.hash && !document.getElementById(link.hash.slice(1))).length"), 0);
        let first_function = || {
            browser.script("[...document.querySelectorAll('.panel td a')].find(link => link.offsetParent).innerText")
        };
        assert_eq!(first_function(), "clamp");
        browser.click("//label[.='most blocks unreached']");
        browser
            .follow("twice")
            .shows("{\n  return param_1 * 2;\n}")
            .shows("lea eax, [rdi+rdi]");
        open(&id("fill")).shows("fill(16 zero bytes, \"hello\", 5) → 5");
        assert_eq!(
            browser.marked(),
            json!(["00", "00", "00", "00", "00", "68", "65", "6c", "6c", "6f"])
        );
        open(long).shows("2999\n3000");
        open(&id("retries"))
            .shows("libconn-1.so: 0x4")
            .shows("libconn-2.so: 0x10")
            .shows("carried from");
        assert_eq!(browser.marked(), json!(["04", "10"]));
        browser
            .follow("libconn-1.so")
            .shows("This is an earlier build. The entry is now 0x10 in libconn-2.so");
        open(question)
            .shows("Severity: medium → critical")
            .shows("Probe: none → read it")
            .shows("Why: it faces the net");
        open(text(&downgraded))
            .shows("Levels shown")
            .shows("hedges a conclusion");
        assert_eq!(browser.marked(), json!(["16      return slots[index];"]));
        open(&id("action"))
            .follow("The input behind it")
            .shows("Delete invoice INV-20817.");
        browser
            .follow("The timeline of its session")
            .shows("Why was I charged again?")
            .shows("alice delete_invoice(");

        browser.emulate(
            "setDeviceMetricsOverride",
            &json!({"width": 360, "height": 800, "deviceScaleFactor": 1, "mobile": false}),
        );
        for scheme in ["light", "dark"] {
            browser.emulate(
                "setEmulatedMedia",
                &json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
            );
            for page in [
                String::new(),
                id("fill"),
                id("identity"),
                id("retries"),
                id("lab"),
                id("action"),
                question.to_owned(),
            ] {
                let seen = open(&page).script(&format!("[{LEAST_CONTRAST} >= 4.5, document.documentElement.scrollWidth <= 360, document.title.length > 10]"));
                assert_eq!(seen, json!([true, true, true]), "{scheme} {start}{page}");
            }
        }
    }
    let search = |words: &str| browser.go(&format!("{}?q={words}", view.addresses[0]));
    search("E-002").shows("fresh").shows("checksum = 0x");
    search("charged").shows("input from user");
    search("zebra")
        .shows("No results among the verdicts")
        .shows("No results in the log");
    if let Some(kept) = std::env::var_os("KEEP_PAGES") {
        desk.tool(&format!("cp -a . {}", kept.display()));
    }
}

#[test]
fn a_large_ledger_opens_with_what_needs_work_and_counts_the_rest() {
    let functions = (0..60).fold(String::new(), |all, n| {
        format!(
            "{all}int f{n}(int x) {{ return x * {} + 1; }}\n",
            1000 + 7 * n
        )
    });
    let desk = Desk::with_library(&functions);
    let symbols = desk.tool("nm -D --defined-only t.so");
    let rows = symbols
        .lines()
        .filter_map(|line| line.split_once(" T f"))
        .fold(String::new(), |all, (rva, n)| {
            format!("{all}f{n},0x{rva}\n")
        });
    desk.write("names.csv", format!("name,rva\n{rows}"));
    desk.onus("sig add t.so --from names.csv --xref-source exports")
        .exits(0);
    desk.onus("unknown open 'Is the key in the build?' --domain audit --severity critical")
        .exits(0);
    let results: Vec<_> = (0..150)
        .map(|n| json!({"ruleId": format!("R{n}"), "message": {"text": format!("result {n}")}}))
        .collect();
    desk.write(
        "scan.sarif",
        json!({"version": "2.1.0", "runs": [{"results": results}]}).to_string(),
    );
    desk.onus("record scan.sarif").exits(0);
    desk.onus("report -o report.html").exits(2);
    let view = Serving::start(desk.command(ONUS).arg("view"), 1);
    let browser = Browser::open(&desk, &view.addresses[0]);
    for start in [
        format!("file://{}", desk.path("report.html").display()),
        view.addresses[0].clone(),
    ] {
        browser
            .go(&start)
            .judged()
            .shows("60 held; 151 open questions")
            .shows("60 fresh")
            .shows("21 to 151 of 151");
        let first = browser.script("(one => [one.innerText.includes('the key in the build'), one.getBoundingClientRect().top < innerHeight])(document.querySelector('.verdict'))");
        assert_eq!(first, json!([true, true]));
    }
    browser.follow("21 to 151").shows("result 0");
}

#[test]
fn the_labs_page_flags_a_fix_that_fails_and_marks_a_repeated_item() {
    let desk = Desk::new();
    desk.write("case/models.py", "def keep(items):\n    return items\n");
    desk.write("case/case.toml", "name = 'unique'\ndefect = 'Repeats stay.'\nfixtures = 'fixtures.json'\nprevious = { python = 'models.py:keep' }\ncorrected = { python = 'models.py:keep' }\n");
    let vectors = json!([{"id": "sound", "input": [[1]], "corrected": [1]}, {"id": "repeat", "input": [[1, 2, 2, 3]], "corrected": [1, 2, 3]}]);
    desk.write(
        "case/fixtures.json",
        json!({"vectors": vectors}).to_string(),
    );
    desk.onus("lab page case --output lab.html").exits(10);
    let browser = Browser::open(
        &desk,
        &format!("file://{}", desk.path("lab.html").display()),
    );
    browser
        .shows("repeat ✗ wrong")
        .shows("The corrected model is wrong.")
        .shows("Expected");
    assert_eq!(browser.marked(), json!(["2,"]));
}
