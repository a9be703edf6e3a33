//! Actions of agents and the inputs that reached them. The ledger keeps them and knows one of their fields: `scope`.

use std::collections::HashMap;

use jiff::Timestamp;
use onus_core::entry::{Actor, Arrival, Kind, LeafWriter};
use onus_core::json::{self, Value};
use onus_core::{Digest, Error, Result};

use crate::Ledger;
use crate::append::{Appender, Body};
use crate::store::{Keys, Row, Select, Store, StoredReceipt};

/// Keeps the idempotency keys of events apart from those of batches.
pub(crate) const KEY_PREFIX: &str = "event ";
/// Further back, reading what is needed again costs less than catching up.
const MOST_BEHIND: u64 = 2048;

pub struct Event {
    kind: Kind,
    body: Body,
    /// Whom the writer knows the caller to be.
    pub actor: Option<Actor>,
    pub is_attested: bool,
    pub blob: Option<Vec<u8>>,
    /// An idempotency key, and the digest of the request that it stands for.
    pub once: Option<(String, Digest)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Appended {
    pub index: u64,
    pub key: Digest,
}

impl Appended {
    fn of(row: &Row) -> Self {
        Self { index: row.index, key: row.keys.key }
    }
}

impl Keys {
    pub(crate) fn of_event(kind: Kind, digest: Digest, body: &Value) -> Self {
        Self {
            key: digest,
            topic: kind.to_string(),
            subject: body["scope"].as_str().and_then(|scope| scope.parse().ok()),
            query: None,
        }
    }
}

impl Event {
    pub fn new(kind: Kind, body: &Value) -> Self {
        let mut bytes = Vec::with_capacity(1024);
        json::write_value(&mut bytes, body);
        let body = Body::new(Keys::of_event(kind, Digest::of(&bytes), body), bytes);
        Self { kind, body, actor: None, is_attested: false, blob: None, once: None }
    }
}

impl Ledger {
    /// Commits a group at once. An event whose key is taken is refused alone.
    pub fn append_events(&self, mut events: Vec<Event>) -> Result<Vec<Result<Appended>>> {
        events.iter_mut().flat_map(|event| &mut event.once).for_each(|(key, _)| key.insert_str(0, KEY_PREFIX));
        self.append(|log| {
            let keys: Vec<_> = events.iter().flat_map(|event| &event.once).map(|(key, _)| key.as_str()).collect();
            let mut receipts: HashMap<_, _> = log.store.receipts(Some(&keys))?.into_iter().collect();
            let (now, mut answers) = (Timestamp::now(), Vec::new());
            for mut event in events {
                let once = event.once.take();
                if let Some((stored, asked)) = once.as_ref().and_then(|(key, asked)| Some((receipts.get(key)?, asked)))
                {
                    answers.push(match log.store.row(stored.first)?.filter(|_| stored.batch == *asked) {
                        Some(row) => Ok(Appended { index: row.index, key: row.keys.key }),
                        None => Err(Error::refused("idempotency-conflict", "that key was used for another request")),
                    });
                    continue;
                }
                let appended = self.append_event(log, event, now)?;
                if let Some((key, batch)) = once {
                    let receipt = StoredReceipt { batch, first: appended.index, count: 1 };
                    log.store.put_receipt(&key, receipt)?;
                    receipts.insert(key, receipt);
                }
                answers.push(Ok(appended));
            }
            Ok(answers)
        })
    }

    fn append_event(&self, log: &mut Appender<'_>, event: Event, now: Timestamp) -> Result<Appended> {
        let appended = Appended { index: log.size(), key: event.body.keys.key };
        if let Some(blob) = &event.blob {
            log.store.put_blob(Digest::of(blob), blob)?;
        }
        log.leaves = LeafWriter::new(event.actor.as_ref().unwrap_or(self.actor()), now);
        let arrival = if event.is_attested { Arrival::Witnessed } else { Arrival::Asserted };
        log.entry(arrival, event.kind, event.body).map(|()| appended)
    }

    /// The newest events of one scope, newest first.
    pub fn events(&self, kind: Kind, scope: Digest, most: u32) -> Result<Vec<Appended>> {
        let rows = self.rows(Select::Newest(kind.as_str(), scope, most))?;
        Ok(rows.iter().map(Appended::of).collect())
    }

    /// The events of one kind that follow `last`, oldest first and each with its scope; `last` moves to the log's end.
    /// `None` means that what was read earlier must be read again: something was redacted, `last` is far behind, or the
    /// log no longer has it, as after a failover.
    pub fn events_after(&self, kind: Kind, last: &mut Option<Appended>) -> Result<Option<Vec<(Digest, Appended)>>> {
        let store = self.readable()?;
        if let Some(known) = *last
            && let Some(entries) = entries_from(store, known)?
        {
            *last = entries.last().map(|(entry, _)| *entry);
            let events = entries.into_iter().skip(1).filter(|(_, keys)| keys.topic == kind.as_str());
            return Ok(Some(events.filter_map(|(entry, keys)| Some((keys.subject?, entry))).collect()));
        }
        *last = store.row(store.size()?.saturating_sub(1))?.as_ref().map(Appended::of);
        Ok(None)
    }
}

/// `known` and all that follow it; `None` unless the log has it, and they are few and hold no redaction.
fn entries_from(store: &dyn Store, known: Appended) -> Result<Option<Vec<(Appended, Keys)>>> {
    let (mut entries, mut is_sound) = (Vec::new(), false);
    store.scan(Select::From(known.index), &mut |row| {
        is_sound = if entries.is_empty() {
            Appended::of(&row) == known
        } else {
            row.keys.topic != Kind::Redaction.as_str() && row.index < known.index + MOST_BEHIND
        };
        entries.push((Appended::of(&row), row.keys));
        Ok(is_sound)
    })?;
    Ok(is_sound.then_some(entries))
}
