//! Events: the actions of agents, and the inputs that reached them.

use std::collections::HashMap;

use onus_core::entry::{Actor, Arrival, Kind};
use onus_core::{Digest, Result, json};
use serde::Serialize;

use crate::appender::{Appender, Body};
use crate::labels::EventFields;
use crate::ledger::Ledger;
use crate::retry::{Receipt, RetryKey, TakenKey, conflict};
use crate::rows::Keys;

pub struct Event {
    kind: Kind,
    body: Body,
    labels: Vec<Digest>,
    /// Whom the writer knows the caller to be.
    pub actor: Option<Actor>,
    pub is_attested: bool,
    pub blob: Option<Vec<u8>>,
    pub retry_key: Option<RetryKey>,
}

impl Event {
    pub fn new(kind: Kind, body: &impl Serialize) -> Result<Self> {
        let bytes = json::canonical(body);
        let fields: EventFields = json::parse(&bytes)?;
        Ok(Self {
            kind,
            body: Body::new(Keys::of_kind(kind, Digest::of(&bytes), fields.scope), bytes),
            labels: fields.label_digests(),
            actor: None,
            is_attested: false,
            blob: None,
            retry_key: None,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Appended {
    pub index: u64,
    /// The digest of the body, which is the event's id.
    pub key: Digest,
}

impl Ledger {
    /// Commits a group at once, and answers each event. One whose key another request has taken is refused alone.
    pub fn append_events(&self, events: Vec<Event>) -> Result<Vec<Result<Appended>>> {
        let keys: Vec<_> = events
            .iter()
            .filter_map(|event| Some(event.retry_key?.key))
            .collect();
        self.append(|log| {
            let stored = if keys.is_empty() {
                Vec::new()
            } else {
                log.store.taken_keys(&keys)?
            };
            let mut taken: HashMap<_, _> = stored
                .into_iter()
                .map(|taken| (taken.retry_key.key, taken))
                .collect();
            let own_actor = log.actor.clone();
            let mut answers = Vec::new();
            for mut event in events {
                if let Some(retry_key) = event.retry_key {
                    if let Some(first) = taken.get(&retry_key.key) {
                        let row = log.store.row(first.receipt.first)?;
                        answers.push(first.receipt_for(retry_key).and_then(|_| match row {
                            Some(row)
                                if row.keys.topic == event.body.keys.topic
                                    && row.keys.subject == event.body.keys.subject =>
                            {
                                Ok(Appended {
                                    index: row.index,
                                    key: row.keys.key,
                                })
                            }
                            _ => Err(conflict()),
                        }));
                        continue;
                    }
                    let now_taken = TakenKey {
                        retry_key,
                        receipt: Receipt {
                            first: log.size(),
                            count: 1,
                        },
                    };
                    log.store.take_key(now_taken)?;
                    taken.insert(retry_key.key, now_taken);
                }
                log.actor = event.actor.take().unwrap_or_else(|| own_actor.clone());
                answers.push(Ok(append_event(log, event)?));
            }
            Ok(answers)
        })
    }
}

fn append_event(log: &mut Appender<'_>, event: Event) -> Result<Appended> {
    let appended = Appended {
        index: log.size(),
        key: event.body.keys.key,
    };
    let arrival = if event.is_attested {
        Arrival::Witnessed
    } else {
        Arrival::Asserted
    };
    log.entry(arrival, event.kind, event.body)?;
    log.store.put_labels(appended.index, &event.labels)?;
    if let Some(blob) = event.blob {
        log.store.put_blob(Digest::of(&blob), &blob)?;
    }
    Ok(appended)
}
