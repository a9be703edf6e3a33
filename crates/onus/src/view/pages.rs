//! The verdicts, and the log.

use onus_core::Outcome;
use onus_core::Result;
use onus_core::document::Document;
use onus_core::text::{html, join};
use onus_flow::{JobName, Scope};
use onus_ledger::{Filter, Ledger};
use onus_report::render::linked;
use onus_report::{Totals, title_of, verdicts_of};

use crate::context::today;

pub type Query = std::collections::HashMap<String, String>;

/// What the first page may read for each job. A job that needs more is judged whole on a page of its own, never in part.
const ROWS_AT_ONCE: usize = 5000;
const ENTRIES_SHOWN: usize = 100;
const ENTRIES_SEARCHED: usize = 20_000;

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

fn matches(query: &Query, text: &str) -> bool {
    query.get("q").is_none_or(|words| {
        let text = text.to_lowercase();
        words
            .to_lowercase()
            .split_whitespace()
            .all(|word| text.contains(word))
    })
}

const OUTCOMES: [(Outcome, &str); 3] = [
    (Outcome::DidNotHold, "did not hold"),
    (Outcome::NotEvaluable, "not evaluable"),
    (Outcome::Held, "held"),
];

pub fn verdicts(ledger: &Ledger, query: &Query) -> Result<String> {
    let chosen: Option<JobName> = query.get("job").map(|job| job.parse()).transpose()?;
    let wanted = OUTCOMES
        .iter()
        .find(|(_, word)| query.get("outcome").is_some_and(|chosen| chosen == word));
    let mut body = String::new();
    let mut totals = Totals::default();
    let mut is_partial = false;
    for &job in JobName::ALL
        .iter()
        .filter(|job| chosen.is_none_or(|chosen| chosen == **job))
    {
        let most = if chosen.is_some() {
            usize::MAX
        } else {
            ROWS_AT_ONCE
        };
        let Some(mut verdicts) =
            ledger.reading_at_most(most, || verdicts_of(job, ledger, Scope::default(), today()))?
        else {
            body += &format!(
                "<p><strong class=\"open\">not judged here</strong> {job} has many records: <a href=\"?job={job}\">judge them all</a></p>"
            );
            is_partial = true;
            continue;
        };
        verdicts.retain(|verdict| verdict.is_current);
        totals.add(&verdicts);
        verdicts.retain(|verdict| {
            let text = format!(
                "{} {} {}",
                verdict.status,
                verdict.title,
                verdict.details.join(" ")
            );
            wanted.is_none_or(|(wanted, _)| *wanted == verdict.outcome) && matches(query, &text)
        });
        verdicts.sort_by_key(|verdict| std::cmp::Reverse(verdict.outcome));
        if job == JobName::Behaviour {
            // A claim's title has no id, since its runs are cited below it. Here the id is the link to its page.
            for verdict in &mut verdicts {
                verdict
                    .title
                    .extend(verdict.record.map(|id| format!(" [{}]", id.short())));
            }
        }
        let mut section = Document::default();
        section.verdicts(&verdicts);
        body += &linked(&section.under(title_of(job)));
    }
    let open = ledger.reading_at_most(ROWS_AT_ONCE, || ledger.unknowns(None))?;
    let open = open
        .iter()
        .flatten()
        .filter(|tracked| chosen.is_none() && wanted.is_none() && tracked.blocks());
    let mut questions = Document::default();
    questions.list(
        open.map(|tracked| {
            format!(
                "{}: {} [{}]",
                tracked.state(),
                tracked
                    .current
                    .question
                    .split(" (prediction ")
                    .next()
                    .unwrap_or_default(),
                tracked.current.unknown_id.short()
            )
        })
        .filter(|line| matches(query, line))
        .take(ENTRIES_SHOWN),
    );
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
    Ok(format!(
        "<h1>{}{}</h1>{}{body}{}",
        if is_partial && totals == Totals::default() {
            "Nothing is judged here".to_owned()
        } else {
            totals.to_string()
        },
        if is_partial {
            ", and more not judged here"
        } else {
            ""
        },
        form("./", query, &choices),
        linked(&questions.under("Open questions"))
    ))
}

pub fn entries(ledger: &Ledger, query: &Query) -> Result<String> {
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
        if matches(query, &format!("{} {}", entry.key, join(&entry.body, ""))) {
            found.push(entry);
        }
        searched += 1;
        older = (found.len() == ENTRIES_SHOWN || searched == ENTRIES_SEARCHED).then_some(index);
        Ok(older.is_none())
    })?;
    let mut document = Document::default();
    crate::commands::ledger::listing::listed(ledger, &found, &mut document)?;
    let further = older.map(|index| {
        let mut next = form_urlencoded::Serializer::new(String::new());
        next.extend_pairs(query.iter().filter(|(name, _)| *name != "before"))
            .append_pair("before", &index.to_string());
        format!(
            "<p><a href=\"entries?{}\">Older entries</a></p>",
            html(&next.finish())
        )
    });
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
    Ok(format!(
        "<h1>The log, newest first</h1>{}{}{}",
        form("entries", query, &choices),
        linked(&document),
        further.unwrap_or_default()
    ))
}
