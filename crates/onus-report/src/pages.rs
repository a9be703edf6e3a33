//! The pages that `report.html` and `onus view` share. None has a script, and each escapes all that a record says.

mod action;
mod claim;
mod entry;
mod file;
mod finding;
mod graph;
mod lab;
pub mod overview;
mod record;
mod run;
mod unknown;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

pub use file::report_file;
use jiff::civil::Date;
use onus_behaviour::view::BehaviourView;
use onus_core::document::Document;
use onus_core::probe::Content;
use onus_core::text::{count, grouped, html, join};
use onus_core::{Digest, Result, Verdict};
use onus_flow::JobName;
use onus_ledger::Ledger;
use onus_offsets::table::Table;
pub use unknown::REASON;

use crate::render;

/// A list shows this many at first, and then goes on in parts.
const FIRST_ITEMS: usize = 20;
const MORE_ITEMS: usize = 200;
const MOST_SHOWN_BYTES: usize = 256 << 10;

pub type Query = BTreeMap<String, String>;

type JobAndTarget = (&'static str, Option<Digest>);

pub enum Medium {
    /// One file, in which each page is a part with an anchor.
    File,
    /// A server, with the query of the page that is being made.
    Site(Query),
}

pub struct Page {
    pub title: String,
    pub body: String,
}

/// It keeps what it has judged, since a file has thousands of pages.
pub struct Pages<'a> {
    ledger: &'a Ledger,
    today: Date,
    medium: Medium,
    /// The names of the pages that links lead to, in the order of the links.
    linked: RefCell<Vec<String>>,
    entries: OnceCell<Table>,
    claims: RefCell<HashMap<Option<Digest>, Rc<BehaviourView>>>,
    verdicts: RefCell<HashMap<JobAndTarget, Rc<Vec<Verdict>>>>,
}

/// The start of a query string that has `name` changed.
pub fn query_with(query: &Query, name: &str, value: &str) -> String {
    let others = query.iter().filter(|(other, _)| *other != name);
    html(
        &form_urlencoded::Serializer::new(String::new())
            .extend_pairs(others)
            .append_pair(name, value)
            .finish(),
    )
}

fn heading(text: &str) -> String {
    format!("<h2>{}</h2>", html(text))
}

/// Lines of code, each with whether it is marked.
fn listing(lines: impl IntoIterator<Item = (String, bool)>) -> String {
    let line = |(text, is_marked): (String, bool)| {
        if is_marked {
            format!("<mark>{}</mark>", html(&text))
        } else {
            html(&text)
        }
    };
    format!(
        "<pre class=\"wide\" tabindex=\"0\">{}</pre>",
        join(lines.into_iter().map(line), "\n")
    )
}

fn notice(markup: &str) -> String {
    format!("<p class=\"notice\">{markup}</p>")
}

fn code(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(MOST_SHOWN_BYTES)];
    let rest = (shown.len() < text.len()).then(|| {
        notice(&format!(
            "{} more are left out; <code>onus show</code> gives them.",
            count(text.len() - shown.len(), "byte")
        ))
    });
    let lines = shown.lines().map(|line| html(&line.replace('\t', "    ")));
    format!("<pre>{}</pre>{}", join(lines, "\n"), join(rest, ""))
}

impl<'a> Pages<'a> {
    pub fn new(ledger: &'a Ledger, today: Date, medium: Medium) -> Self {
        Self {
            ledger,
            today,
            medium,
            linked: RefCell::default(),
            entries: OnceCell::new(),
            claims: RefCell::default(),
            verdicts: RefCell::default(),
        }
    }

    /// `name` is an id, or has only letters, digits and hyphens.
    fn address(&self, name: &str) -> String {
        let name = name
            .find('_')
            .map_or(name, |at| &name[..name.len().min(at + 13)]);
        self.linked.borrow_mut().push(name.to_owned());
        match self.medium {
            Medium::File => format!("#{name}"),
            Medium::Site(_) => name.to_owned(),
        }
    }

    fn link(&self, name: &str, text: &str) -> String {
        format!("<a href=\"{}\">{}</a>", self.address(name), html(text))
    }

    /// Escaped, and with each id as a link to its page.
    fn text(&self, text: &str) -> String {
        let id = onus_core::regex!(r"(?-u)\b(?:ev|unk|act|in)_[0-9a-f]{12,64}\b");
        id.replace_all(&html(text), |found: &regex::Captures<'_>| {
            self.link(&found[0], &found[0])
        })
        .into_owned()
    }

    pub fn document(&self, document: &Document) -> String {
        render::blocks(document, &|text| self.text(text))
    }

    fn verdict(&self, verdict: &Verdict) -> String {
        let mut verdict = verdict.clone();
        if let Some(id) = verdict
            .record
            .map(|id| id.short())
            .filter(|id| !verdict.title.contains(id))
        {
            verdict.title += &format!(" [{id}]");
        }
        render::verdict(&verdict, &|text| self.text(text))
    }

    fn fields<'n>(&self, fields: impl IntoIterator<Item = (&'n str, String)>) -> String {
        self.document(Document::default().fields(fields))
    }

    /// A blob that was redacted is said to be missing.
    fn content(&self, content: &Content, show: impl FnOnce(&[u8]) -> String) -> String {
        self.ledger
            .content(content)
            .map_or_else(|error| notice(&html(&error.message)), |bytes| show(&bytes))
    }

    /// All of a list can be reached, and each part says which it is. `name` is the list's own on its page.
    fn paged<T>(&self, name: &str, items: &[T], show: impl Fn(&[T]) -> String) -> String {
        let part = |from: usize| {
            from..items
                .len()
                .min(from + if from == 0 { FIRST_ITEMS } else { MORE_ITEMS })
        };
        let label = |from: usize| {
            format!(
                "{} to {} of {}",
                grouped(from + 1),
                grouped(part(from).end),
                grouped(items.len())
            )
        };
        let Medium::Site(query) = &self.medium else {
            let later = |from: usize| {
                format!(
                    "<details><summary>{}</summary>{}</details>",
                    label(from),
                    show(&items[part(from)])
                )
            };
            return show(&items[part(0)])
                + &join(
                    (FIRST_ITEMS..items.len()).step_by(MORE_ITEMS).map(later),
                    "",
                );
        };
        let from = query
            .get(name)
            .and_then(|from| from.parse().ok())
            .filter(|from| *from < items.len())
            .unwrap_or(0);
        let link = |words: &str, from: usize| {
            format!(
                "<a href=\"?{}#{name}\">{words}: {}</a>",
                query_with(query, name, &from.to_string()),
                label(from)
            )
        };
        let earlier = (from > 0).then(|| link("Back", from.saturating_sub(MORE_ITEMS)));
        let later = (part(from).end < items.len()).then(|| link("More", part(from).end));
        format!(
            "{}<p>{}</p>",
            show(&items[part(from)]),
            join(earlier.into_iter().chain(later), " · ")
        )
    }

    /// The verdicts on this very record, whatever came after it.
    fn own_verdicts(&self, job: JobName, held: &onus_core::entry::Held) -> Result<String> {
        let key = (job.as_str(), held.target());
        if !self.verdicts.borrow().contains_key(&key) {
            let scope = onus_flow::Scope {
                target: held.target(),
                with_superseded: true,
            };
            let judged = crate::verdicts_of(job, self.ledger, scope, self.today)?;
            self.verdicts.borrow_mut().insert(key, Rc::new(judged));
        }
        let all = Rc::clone(&self.verdicts.borrow()[&key]);
        let own: Vec<_> = all
            .iter()
            .filter(|verdict| verdict.record == Some(held.evidence_id))
            .collect();
        let is_old = own.iter().any(|verdict| !verdict.is_current);
        let old = is_old.then(|| {
            notice("This is no longer the current answer, and the report does not count it.")
        });
        Ok(join(
            old.into_iter()
                .chain(own.iter().map(|verdict| self.verdict(verdict))),
            "",
        ))
    }
}
