//! What a tool answers, and its pages.

use std::collections::VecDeque;

use onus_core::json::{Value, json};
use onus_core::{Error, Outcome, Result};
use serde::Serialize;

const PAGE_BYTES: usize = 24 << 10;
const MOST_KEPT: usize = 32;

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Answer<Reply = Value> {
    /// Of the whole answer, on each of its pages. `not-evaluable` is never a pass.
    pub outcome: Outcome,
    /// What `onus --json` prints for the command.
    pub result: Reply,
    pub notes: Vec<String>,
    /// Set where `result` is not whole: the tool `more` gives the rest of the parts that `cut` points at.
    pub next_cursor: Option<String>,
    pub cut: Vec<String>,
}

/// What was cut from the newest answers, by the number of the answer.
#[derive(Default)]
pub struct Pages {
    kept: VecDeque<(usize, Outcome, Vec<Value>)>,
    answers: usize,
}

fn size(value: &Value) -> usize {
    value.to_string().len()
}

/// Shortens `value` to about `room` bytes. What it cuts goes to `pages`, under the JSON pointer of its place.
fn shorten(value: &mut Value, at: &str, room: usize, pages: &mut Vec<Value>) {
    let mut excess = size(value).saturating_sub(room);
    match value {
        _ if excess == 0 => {}
        Value::Object(members) => {
            let mut by_size: Vec<_> = members
                .iter_mut()
                .map(|(key, member)| (size(member), key, member))
                .collect();
            by_size.sort_by_key(|(bytes, ..)| std::cmp::Reverse(*bytes));
            for (bytes, key, member) in by_size {
                let key = key.replace('~', "~0").replace('/', "~1");
                shorten(
                    member,
                    &format!("{at}/{key}"),
                    bytes.saturating_sub(excess).max(room / 8),
                    pages,
                );
                excess = excess.saturating_sub(bytes - size(member));
            }
        }
        Value::Array(items) => {
            let (mut runs, mut left) = (vec![Vec::new()], room);
            for item in items.drain(..) {
                let bytes = size(&item) + 1;
                if bytes > left {
                    runs.push(Vec::new());
                    left = PAGE_BYTES;
                }
                left = left.saturating_sub(bytes);
                runs.last_mut()
                    .into_iter()
                    .for_each(|run| run.push(item.clone()));
            }
            *items = runs.remove(0);
            pages.extend(runs.into_iter().map(|run| json!({"at": at, "items": run})));
        }
        Value::String(text) => {
            let rest = text.split_off(text.floor_char_boundary(room));
            let mut rest = rest.as_str();
            while !rest.is_empty() {
                let (page, later) = rest.split_at(rest.floor_char_boundary(PAGE_BYTES));
                pages.push(json!({"at": at, "text": page}));
                rest = later;
            }
        }
        _ => {}
    }
}

impl Pages {
    pub fn first(
        &mut self,
        outcome: Outcome,
        mut result: Value,
        notes: Vec<String>,
        on_request: &[&str],
    ) -> Answer {
        let (mut pages, mut later) = (Vec::new(), Vec::new());
        for key in on_request {
            if let Some(list) = result
                .get_mut(key)
                .filter(|list| list.as_array().is_some_and(|items| !items.is_empty()))
            {
                shorten(list, &format!("/{key}"), 0, &mut later);
            }
        }
        shorten(&mut result, "", PAGE_BYTES, &mut pages);
        pages.append(&mut later);
        let mut cut: Vec<_> = pages
            .iter()
            .filter_map(|page| page["at"].as_str())
            .map(str::to_owned)
            .collect();
        cut.dedup();
        self.answers += 1;
        let next_cursor = (!pages.is_empty()).then(|| format!("{}.0", self.answers));
        if next_cursor.is_some() {
            self.kept.push_back((self.answers, outcome, pages));
        }
        self.kept.drain(..self.kept.len().saturating_sub(MOST_KEPT));
        Answer {
            outcome,
            result,
            notes,
            next_cursor,
            cut,
        }
    }

    pub fn next(&self, cursor: &str) -> Result<Answer> {
        let found = || {
            let (answer, page) = cursor.split_once('.')?;
            let (answer, page) = (answer.parse::<usize>().ok()?, page.parse::<usize>().ok()?);
            let (_, outcome, pages) = self.kept.iter().find(|(number, ..)| *number == answer)?;
            let result = pages.get(page)?.clone();
            let next_cursor = (page + 1 < pages.len()).then(|| format!("{answer}.{}", page + 1));
            Some(Answer {
                outcome: *outcome,
                result,
                notes: Vec::new(),
                next_cursor,
                cut: Vec::new(),
            })
        };
        found().ok_or_else(|| {
            Error::usage("that cursor is not known, or too old").hint("call the first tool again")
        })
    }
}
