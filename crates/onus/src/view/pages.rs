//! The pages that only a server has: the verdicts with a search, and the log.

use onus_core::document::Document;
use onus_core::text::{grouped, html, join};
use onus_core::{Outcome, Result};
use onus_flow::JobName;
use onus_ledger::{Filter, Ledger};
use onus_report::pages::overview::{Overview, has_words};
use onus_report::pages::{Page, Pages, Query, query_with};

use super::judging::Judged;
use crate::commands::ledger::listing::listed;

const ENTRIES_SHOWN: usize = 100;
/// A search reads this many entries for one page, and then offers to go on.
const ENTRIES_SEARCHED: usize = 100_000;

fn form(action: &str, query: &Query, choices: &[(&str, &str, Vec<&str>)]) -> String {
    let select = |(name, any, options): &(&str, &str, Vec<&str>)| {
        let option = |value: &&str| {
            format!(
                "<option{}>{value}</option>",
                if query.get(*name).is_some_and(|chosen| chosen == value) {
                    " selected"
                } else {
                    ""
                }
            )
        };
        format!(
            "<select name=\"{name}\" aria-label=\"{name}\"><option value=\"\">{any}</option>{}</select>",
            join(options.iter().map(option), "")
        )
    };
    format!(
        "<form action=\"{action}\"><input type=\"search\" name=\"q\" aria-label=\"Search\" placeholder=\"Search\" value=\"{}\">{}<button>Filter</button></form>",
        html(query.get("q").map_or("", String::as_str)),
        join(choices.iter().map(select), "")
    )
}

const OUTCOMES: [(Outcome, &str); 3] = [
    (Outcome::DidNotHold, "did not hold"),
    (Outcome::NotEvaluable, "not evaluable"),
    (Outcome::Held, "held"),
];

pub fn verdicts(
    ledger: &Ledger,
    pages: &Pages<'_>,
    parts: &[Option<Judged>],
    query: &Query,
) -> Result<Page> {
    let chosen: Option<JobName> = query.get("job").map(|job| job.parse()).transpose()?;
    let part = |number: usize| parts[number].as_ref().map(|judged| &*judged.part);
    let jobs = JobName::ALL
        .iter()
        .enumerate()
        .filter(|(_, job)| chosen.is_none_or(|chosen| chosen == **job));
    let choices = [
        (
            "job",
            "every job",
            JobName::ALL.iter().map(|job| job.as_str()).collect(),
        ),
        (
            "outcome",
            "every outcome",
            OUTCOMES.map(|(_, word)| word).into(),
        ),
    ];
    let mut form = form("./", query, &choices);
    if let Some(size) = parts
        .iter()
        .flatten()
        .map(|judged| judged.size)
        .min()
        .filter(|size| ledger.head().is_ok_and(|head| *size < head.size))
    {
        form += &format!(
            "<p class=\"notice\">These verdicts are those of the first {} entries. Load the page again for the newer ones.</p>",
            grouped(size)
        );
    }
    let mut page = pages.overview(&Overview {
        jobs: jobs.map(|(number, job)| (*job, part(number))).collect(),
        questions: part(JobName::ALL.len()),
        search: query.get("q").map(String::as_str),
        outcome: OUTCOMES
            .iter()
            .find(|(_, word)| query.get("outcome").is_some_and(|chosen| chosen == word))
            .map(|(outcome, _)| *outcome),
        form,
    });
    if query.contains_key("q") {
        page.body += &format!("<h2>In the log</h2>{}", found(ledger, pages, query)?);
    }
    Ok(page)
}

fn found(ledger: &Ledger, pages: &Pages<'_>, query: &Query) -> Result<String> {
    let filter = Filter {
        kind: query.get("kind").map(|kind| kind.parse()).transpose()?,
        arrival: query
            .get("arrival")
            .map(|arrival| arrival.parse())
            .transpose()?,
        before: query.get("before").and_then(|index| index.parse().ok()),
        ..Filter::default()
    };
    let (mut found, mut searched, mut older) = (Vec::new(), 0, None);
    ledger.each_entry(&filter, |entry| {
        let index = entry.leaf.index;
        let text = || {
            format!(
                "{} {}",
                join(onus_ledger::Found::of(&entry.leaf, entry.key), ""),
                join(&entry.body, "")
            )
        };
        if query.get("q").is_none_or(|words| has_words(&text(), words)) {
            found.push(entry);
        }
        searched += 1;
        older = (found.len() == ENTRIES_SHOWN || searched == ENTRIES_SEARCHED).then_some(index);
        Ok(older.is_none())
    })?;
    let mut document = Document::default();
    match (found.is_empty(), older) {
        (true, None) => document.paragraph("No results in the log."),
        (true, Some(_)) => document.paragraph(format!(
            "No results among these {} entries.",
            grouped(searched)
        )),
        (false, _) => listed(ledger, &found, &mut document).map(|_| &mut document)?,
    };
    let further = older.map(|index| {
        format!(
            "<p><a href=\"entries?{}\">Older entries</a></p>",
            query_with(query, "before", &index.to_string())
        )
    });
    Ok(pages.document(&document) + &further.unwrap_or_default())
}

pub fn entries(ledger: &Ledger, pages: &Pages<'_>, query: &Query) -> Result<Page> {
    let kinds = onus_core::entry::Kind::ALL
        .iter()
        .map(|kind| kind.as_str())
        .collect();
    let arrivals = onus_core::entry::Arrival::ALL
        .iter()
        .map(|arrival| arrival.as_str())
        .collect();
    let choices = [
        ("kind", "every kind", kinds),
        ("arrival", "every arrival", arrivals),
    ];
    let title = "The log, newest first".to_owned();
    Ok(Page {
        body: format!(
            "<h1>{title}</h1>{}{}",
            form("entries", query, &choices),
            found(ledger, pages, query)?
        ),
        title,
    })
}
