use onus_core::text::{html, join};
use onus_core::{Outcome, Verdict};

/// XML has no way to write these two.
fn escape(text: &str) -> String {
    html(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn test_case(verdict: &Verdict) -> String {
    let details = join(verdict.details.iter().map(|line| escape(line)), "\n");
    let status = escape(&verdict.status);
    let inside = match verdict.outcome {
        Outcome::Held => format!("<system-out>{details}</system-out>"),
        Outcome::NotEvaluable => format!("<error message=\"{status}\">{details}</error>"),
        Outcome::DidNotHold => format!("<failure message=\"{status}\">{details}</failure>"),
    };
    format!(
        "<testcase classname=\"onus\" name=\"{}\">{inside}</testcase>",
        escape(&verdict.title)
    )
}

/// One test for each verdict. What could not be evaluated is an error, never skipped, and so is having no verdict.
pub fn junit(mut verdicts: Vec<Verdict>, overall: Outcome) -> String {
    if verdicts.is_empty() {
        verdicts.push(Verdict::new(
            Outcome::NotEvaluable,
            "empty",
            "there is something to judge",
        ));
    }
    // An open question blocks too, and has no verdict of its own.
    if verdicts.iter().all(|verdict| verdict.outcome < overall) {
        verdicts.push(
            Verdict::new(overall, "blocked", "nothing else is open")
                .with_details(["`onus report` says what is".to_owned()]),
        );
    }
    let count = |wanted| {
        verdicts
            .iter()
            .filter(|verdict| verdict.outcome == wanted)
            .count()
    };
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites><testsuite name=\"onus\" tests=\"{}\" failures=\"{}\" errors=\"{}\">\n{}\n</testsuite></testsuites>\n",
        verdicts.len(),
        count(Outcome::DidNotHold),
        count(Outcome::NotEvaluable),
        join(verdicts.iter().map(test_case), "\n")
    )
}
