//! The client's requests that await a result, by id. The server's own requests have ids of their own, and are not here.

use std::collections::HashMap;
use std::sync::Mutex;

use onus_core::json::json;
use onus_core::{Error, Result};

use crate::lock;
use crate::request::{Call, Credentials};

const MOST_OPEN_CALLS: usize = 10_000;
const MOST_SEARCHED_CALLS: usize = 64;

#[derive(Default)]
pub struct Open(Mutex<HashMap<String, Awaited>>);

#[derive(Clone)]
pub struct Awaited {
    pub call: Call,
    pub credentials: Credentials,
    /// More than one where the client has used the id again.
    results: usize,
}

impl Open {
    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    /// Whose calls they are.
    pub fn any(&self) -> Option<Credentials> {
        lock(&self.0).values().next().map(|awaited| awaited.credentials.clone())
    }

    /// For an answer to none of them in particular. It may repeat their secrets all the same.
    pub fn as_unknown_call(&self) -> Call {
        let open = lock(&self.0);
        let sent = open.values().take(MOST_SEARCHED_CALLS).map(|awaited| awaited.call.arguments.clone());
        Call::unknown("(an unknown call)", sent)
    }

    pub fn add(&self, id: &str, call: Call, credentials: Credentials) -> Result<()> {
        let mut open = lock(&self.0);
        if open.len() >= MOST_OPEN_CALLS {
            return Err(Error::refused("too-large", format!("more than {MOST_OPEN_CALLS} calls await their results")));
        }
        let (call, results) = match open.remove(id) {
            // Nobody can tell which result answers which call, so each is taken to answer both.
            Some(Awaited { call: other, results, .. }) => {
                (Call::new(None, &call.tool, json!([call.arguments, other.tool, other.arguments])), results + 1)
            }
            None => (call, 1),
        };
        open.insert(id.to_owned(), Awaited { call, credentials, results });
        Ok(())
    }

    /// What a result with that id answers.
    pub fn take(&self, id: &str) -> Option<Awaited> {
        let mut open = lock(&self.0);
        let Some(awaited) = open.get_mut(id) else {
            // Some clients take "1" for 1.
            let alike =
                id.strip_prefix('"').map_or_else(|| format!("\"{id}\""), |id| id.trim_end_matches('"').to_owned());
            return open.get(&alike).cloned();
        };
        awaited.results -= 1;
        if awaited.results == 0 { open.remove(id) } else { Some(awaited.clone()) }
    }
}
