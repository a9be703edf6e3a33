use onus_core::Outcome;
use onus_core::document::{Block, Document};
use onus_core::text::{html, join};

/// XML has no way to write these two.
fn escape(text: &str) -> String {
    html(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// One test for each verdict. What could not be evaluated is an error, never skipped, and so is having no verdict.
pub fn junit(document: &Document, overall: Outcome) -> String {
    let mut cases = Vec::new();
    for block in &document.0 {
        let Block::Verdict { outcome, word, title, details } = block else { continue };
        cases.push((*outcome, word.as_str(), title.as_str(), join(details.iter().map(|line| escape(line)), "\n")));
    }
    cases.extend(
        cases.is_empty().then(|| (Outcome::NotEvaluable, "empty", "there is something to judge", String::new())),
    );
    // An open question blocks too, and has no verdict of its own.
    if cases.iter().all(|(outcome, ..)| *outcome < overall) {
        cases.push((overall, "blocked", "nothing else is open", "`onus report` says what is".to_owned()));
    }
    let count = |wanted| cases.iter().filter(|(outcome, ..)| *outcome == wanted).count();
    let case = |(outcome, word, title, details): &(Outcome, &str, &str, String)| {
        let inside = match outcome {
            Outcome::Held => format!("<system-out>{details}</system-out>"),
            Outcome::NotEvaluable => format!("<error message=\"{}\">{details}</error>", escape(word)),
            Outcome::DidNotHold => format!("<failure message=\"{}\">{details}</failure>", escape(word)),
        };
        format!("<testcase classname=\"onus\" name=\"{}\">{inside}</testcase>", escape(title))
    };
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites><testsuite name=\"onus\" tests=\"{}\" failures=\"{}\" errors=\"{}\">\n{}\n</testsuite></testsuites>\n",
        cases.len(),
        count(Outcome::DidNotHold),
        count(Outcome::NotEvaluable),
        join(cases.iter().map(case), "\n")
    )
}
