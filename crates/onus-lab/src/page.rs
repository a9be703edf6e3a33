//! One HTML file with no script and nothing from the network. Radio buttons choose, so the keyboard works as anywhere.

mod views;

use base64::Engine;
use onus_core::json::{Value, json};
use onus_core::text::{html, join};

use crate::judge::{CAVEAT, Row};
use crate::run::{Run, Vector};

/// The other pages of onus build on it.
pub const STYLE: &str = include_str!("../assets/page.css");

/// A choice among panels: its buttons, then the panels. `rules` gets the style that shows the chosen one.
fn choice(group: &str, options: &[(String, String)], chosen: usize, rules: &mut String) -> String {
    let (mut buttons, mut panels) = (String::new(), String::new());
    for (index, (label, panel)) in options.iter().enumerate() {
        let (id, checked) = (
            format!("{group}-{index}"),
            if index == chosen { " checked" } else { "" },
        );
        buttons += &format!(
            "<input type=radio name={group} id={id}{checked}><label for={id}>{}</label>",
            html(label)
        );
        panels += &format!("<section class=panel id=panel-{id}>{panel}</section>\n");
        *rules += &format!("#{id}:checked~#panel-{id}{{display:block}}");
    }
    format!("<div>{buttons}\n{panels}</div>")
}

/// The lines of a value, with those marked that `other` does not have in that place.
pub fn marked(value: &Value, other: &Value) -> String {
    let (text, theirs) = (format!("{value:#}"), format!("{other:#}"));
    let [own, theirs] = [&text, &theirs].map(|text| {
        text.lines()
            .map(|line| line.trim_end_matches(','))
            .collect::<Vec<_>>()
    });
    // Past the deadline more lines are marked than differ, and never fewer.
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(1);
    let steps = similar::capture_diff_slices_deadline(
        similar::Algorithm::Myers,
        &own,
        &theirs,
        Some(deadline),
    );
    let mut lines: Vec<_> = text.lines().map(html).collect();
    for step in steps
        .iter()
        .filter(|step| step.tag() != similar::DiffTag::Equal)
    {
        for line in &mut lines[step.old_range()] {
            *line = format!("<mark>{line}</mark>");
        }
    }
    format!("<pre>{}</pre>", lines.join("\n"))
}

/// What each model gave, and what the fixture expects where the corrected one is wrong.
pub fn results(row: &Row<'_>) -> String {
    let [previous, corrected] = [&row.results[0], &row.results[1]];
    let expected = row.fixture.corrected.as_ref().filter(|_| row.is_wrong(1));
    let finding = match expected {
        Some(_) => "<b class=did-not-hold>The corrected model is wrong.</b>",
        None if row.differs() => "<b>The results differ.</b>",
        None => "<b>The results are the same.</b>",
    };
    format!(
        "<p>{finding} {}</p><div class=pair><div><h3>Previous</h3>{}</div><div><h3>Corrected</h3>{}</div>{}</div>",
        html(&row.fixture.note),
        marked(previous, corrected),
        marked(corrected, expected.unwrap_or(previous)),
        join(
            expected.map(|expected| format!(
                "<div><h3>Expected</h3>{}</div>",
                marked(expected, corrected)
            )),
            ""
        ),
    )
}

fn input_panel(run: &Run<'_>, row: &Row<'_>) -> String {
    let (case, corrected) = (run.case, &row.results[1]);
    let exported = json!({"case": case.name, "synthetic": case.synthetic, "notice": case.notice(), "vectors": [Vector::of(row)]});
    let address = base64::engine::general_purpose::STANDARD.encode(format!("{exported:#}\n"));
    let view = case
        .builtin
        .and_then(|builtin| views::of(builtin, &row.fixture.input, corrected))
        .unwrap_or_else(|| marked(&row.fixture.input, &row.fixture.input));
    let file_name: String = row
        .fixture
        .id
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
        .collect();
    format!(
        "{}<h3>Input</h3>{view}<p><a download=\"{file_name}.json\" href=\"data:application/json;base64,{address}\">Export this input and its results as JSON</a></p>",
        results(row),
    )
}

fn case_panel(run: &Run<'_>, group: &str, rules: &mut String) -> String {
    let case = run.case;
    let label = |row: &Row<'_>| {
        format!(
            "{}{}",
            row.fixture
                .id
                .strip_prefix(&format!("{}/", case.name))
                .unwrap_or(&row.fixture.id),
            if row.is_wrong(1) {
                " ✗ wrong"
            } else if row.differs() {
                " ≠"
            } else {
                ""
            }
        )
    };
    let inputs: Vec<_> = run
        .rows
        .iter()
        .map(|row| (label(row), input_panel(run, row)))
        .collect();
    let verdicts = run.answers.iter().map(|verdict| {
        format!(
            "<li><b class={0}>{0}</b> {1}: {2}</li>",
            verdict.status,
            verdict.name,
            html(&verdict.reason)
        )
    });
    let list = |title: &str, items: &[String]| {
        if items.is_empty() {
            String::new()
        } else {
            format!(
                "<h3>{title}</h3><ul>{}</ul>",
                join(
                    items.iter().map(|item| format!("<li>{}</li>", html(item))),
                    ""
                )
            )
        }
    };
    format!(
        "<h2>{}</h2><ul>{}</ul><h3>Choose an input</h3>{}{}{}<p>{CAVEAT} Reviewed: {}.</p>{}",
        html(&case.defect),
        join(verdicts, ""),
        choice(
            group,
            &inputs,
            (run.rows.iter().position(|row| row.is_wrong(1)))
                .or_else(|| run.rows.iter().position(Row::differs))
                .unwrap_or(0),
            rules
        ),
        list("Boundaries", &case.boundaries),
        list("References", &case.references),
        html(if case.reviewed.is_empty() {
            "never"
        } else {
            &case.reviewed
        }),
        join(
            case.notice()
                .map(|notice| format!("<p class=notice>{notice}</p>")),
            ""
        ),
    )
}

pub fn write(cases: &[Run<'_>]) -> String {
    let mut rules = String::new();
    let panels: Vec<_> = cases
        .iter()
        .enumerate()
        .map(|(index, run)| {
            (
                run.case.name.clone(),
                case_panel(run, &format!("input{index}"), &mut rules),
            )
        })
        .collect();
    let body = choice("case", &panels, 0, &mut rules);
    format!(
        "<!doctype html>\n<html lang=en><head><meta charset=utf-8><meta name=viewport content=\"width=device-width,initial-scale=1\">\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\"><title>onus lab</title>\
         <style>{STYLE}{rules}</style></head>\n<body><main><h1>The defect and its fix, on the same inputs</h1>{body}</main></body></html>\n"
    )
}
