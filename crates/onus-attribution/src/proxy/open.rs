//! The client's requests that await a result, by id. The server's own requests have ids of their own, and are not here.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use onus_core::json::json;
use onus_core::{Code, Error, Result};

use crate::request::{Call, Credentials};
use crate::serving::lock;

const MOST_OPEN_CALLS: usize = 10_000;
const MOST_SEARCHED_CALLS: usize = 64;

/// One exchange's view of the calls that are open in its session.
#[derive(Default)]
pub struct Open {
    calls: Arc<Mutex<HashMap<String, Vec<Awaited>>>>,
    exchange: u64,
}

#[derive(Clone)]
pub struct Awaited {
    pub call: Call,
    pub credentials: Credentials,
    exchange: u64,
    /// `call` stands for all that had its id.
    is_merged: bool,
}

impl Open {
    /// For one HTTP request, whose response carries the results of its own calls even if other requests use their ids.
    pub fn for_exchange(&self) -> Self {
        static EXCHANGES: AtomicU64 = AtomicU64::new(1);
        Self {
            calls: Arc::clone(&self.calls),
            exchange: EXCHANGES.fetch_add(1, Ordering::Relaxed),
        }
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.calls).is_empty()
    }

    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.calls) > 1 || !self.is_empty()
    }

    /// Whose calls they are.
    pub fn any(&self) -> Option<Credentials> {
        lock(&self.calls)
            .values()
            .flatten()
            .next()
            .map(|awaited| awaited.credentials.clone())
    }

    /// For an answer to none of them in particular. It may repeat their secrets all the same.
    pub fn as_unknown_call(&self) -> Call {
        let open = lock(&self.calls);
        let sent = open
            .values()
            .flatten()
            .take(MOST_SEARCHED_CALLS)
            .map(|awaited| awaited.call.arguments.clone());
        Call::unknown("(an unknown call)", sent)
    }

    pub fn add(&self, id: &str, call: Call, credentials: Credentials) -> Result<()> {
        let mut open = lock(&self.calls);
        if open.len() + open.get(id).map_or(0, Vec::len) >= MOST_OPEN_CALLS {
            return Err(Error::refused(
                Code::TooLarge,
                format!("more than {MOST_OPEN_CALLS} calls await their results"),
            ));
        }
        open.entry(id.to_owned()).or_default().push(Awaited {
            call,
            credentials,
            exchange: self.exchange,
            is_merged: false,
        });
        Ok(())
    }

    /// What a result with that id answers.
    pub fn take(&self, id: &str) -> Option<Awaited> {
        let mut open = lock(&self.calls);
        let Some(namesakes) = open.get_mut(id) else {
            // Some clients take "1" for 1.
            let alike = id.strip_prefix('"').map_or_else(
                || format!("\"{id}\""),
                |id| id.trim_end_matches('"').to_owned(),
            );
            let mut namesakes = open.get(&alike)?.clone();
            return self.take_from(&mut namesakes);
        };
        let taken = self.take_from(namesakes);
        if namesakes.is_empty() {
            open.remove(id);
        }
        taken
    }

    fn take_from(&self, namesakes: &mut Vec<Awaited>) -> Option<Awaited> {
        let has_own = namesakes
            .iter()
            .any(|awaited| awaited.exchange == self.exchange);
        let may_be_meant = |awaited: &Awaited| !has_own || awaited.exchange == self.exchange;
        let meant: Vec<_> = namesakes
            .iter()
            .filter(|awaited| may_be_meant(awaited))
            .take(MOST_SEARCHED_CALLS)
            .collect();
        // Nobody can tell which of several a result answers, so each result is taken to answer them all.
        if let [first, _, ..] = meant[..]
            && meant.iter().any(|awaited| !awaited.is_merged)
        {
            let sent: Vec<_> = meant
                .iter()
                .map(|awaited| json!([awaited.call.tool, awaited.call.arguments]))
                .collect();
            let all = Call::new(None, &first.call.tool, sent.into());
            for awaited in namesakes.iter_mut().filter(|awaited| may_be_meant(awaited)) {
                (awaited.call, awaited.is_merged) = (all.clone(), true);
            }
        }
        Some(namesakes.remove(namesakes.iter().position(may_be_meant)?))
    }
}
