//! A report as one file: the first page, and each page that it leads to.

use std::collections::HashSet;

use jiff::civil::Date;
use onus_core::text::{count, html};
use onus_core::{ErrorKind, Result};
use onus_flow::JobName;
use onus_ledger::Ledger;

use super::overview::{Overview, Part};
use super::{Medium, Pages, notice};
use crate::{Report, render};

/// Pages are added in the order of their links, which is the worst first, until the file has this size.
const MOST_BYTES: usize = 32 << 20;

pub fn report_file(ledger: &Ledger, report: &Report, today: Date) -> Result<String> {
    let (pages, verdicts) = (Pages::new(ledger, today, Medium::File), &report.verdicts);
    let part = |&job: &JobName| match Part::of_verdicts(verdicts.current_of(job)) {
        part if job == JobName::Behaviour => (job, part.with_functions(&verdicts.behaviour)),
        part => (job, part),
    };
    // A report on one claims file says nothing of the other jobs.
    let judged = JobName::ALL
        .iter()
        .filter(|job| **job == JobName::Behaviour || verdicts.has_all_jobs());
    let (parts, questions): (Vec<_>, _) = (
        judged.map(part).collect(),
        Part::of_questions(&report.unknowns),
    );
    let jobs = parts.iter().map(|(job, part)| (*job, Some(part))).collect();
    let first = pages.overview(&Overview {
        jobs,
        questions: Some(&questions),
        search: None,
        outcome: None,
        form: String::new(),
    });
    let mut main = first.body + &pages.document(&report.particulars());

    let (mut articles, mut seen, mut left_out, mut next) = (String::new(), HashSet::new(), 0, 0);
    loop {
        let Some(name) = pages.linked.borrow().get(next).cloned() else {
            break;
        };
        next += 1;
        if !seen.insert(name.clone()) {
            continue;
        }
        let body = if articles.len() > MOST_BYTES {
            left_out += 1;
            format!("<p>This file has no room for it: <code>onus show {name}</code>")
        } else {
            match pages.page(&name) {
                Ok(page) => page.body,
                Err(error) if error.kind == ErrorKind::Altered => return Err(error),
                Err(error) => notice(&html(&error.message)),
            }
        };
        articles += &format!("<article id=\"{name}\">{body}</article>\n");
    }
    if left_out > 0 {
        main += &notice(&format!(
            "This file has no room for {}; <code>onus view</code> shows all.",
            count(left_out, "record")
        ));
    }
    Ok(render::file(
        &first.title,
        &format!(
            "<nav><strong>onus</strong><a href=\"#\">Verdicts</a></nav><main>{main}</main>\n{articles}"
        ),
    ))
}
