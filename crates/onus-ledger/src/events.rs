//! Actions of agents and the inputs that reached them. The ledger keeps them and knows one of their fields: `scope`.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use onus_core::entry::{Arrival, CanonicalActor, Kind, LeafWriter};
use onus_core::json::{self, Value};
use onus_core::{Digest, Error, Result};

use crate::append::{Appender, Body, End, USUAL_LEAF_AND_NODES};
use crate::query::of_kind;
use crate::receipts::{Once, Receipts};
use crate::store::{EventRow, Keys, Row, Select, Store, Visit, scan_back};
use crate::{Ledger, runs};

/// Further back, reading what is needed again costs less than catching up.
const MOST_BEHIND: u64 = 2048;

pub struct Event {
    kind: Kind,
    body: Body,
    /// Whom the writer knows the caller to be.
    pub actor: Option<CanonicalActor>,
    pub is_attested: bool,
    pub blob: Option<Vec<u8>>,
    pub once: Option<Once>,
}

/// One for each event of a group.
pub type Answers = Vec<Result<Appended>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Appended {
    pub index: u64,
    pub key: Digest,
}

impl Appended {
    pub(crate) fn of(row: &Row) -> Self {
        Self { index: row.index, key: row.keys.key }
    }
}

impl Keys {
    pub(crate) fn of_event(kind: Kind, digest: Digest, body: &Value) -> Self {
        Self::in_scope(kind, digest, scope_of(body))
    }

    fn in_scope(kind: Kind, key: Digest, subject: Option<Digest>) -> Self {
        Self { key, topic: kind.as_str().to_owned(), subject, query: None }
    }
}

fn scope_of(body: &Value) -> Option<Digest> {
    body["scope"].as_str()?.parse().ok()
}

impl Event {
    pub fn new(kind: Kind, body: &Value) -> Self {
        Self::written(kind, json::canonical(body), scope_of(body))
    }

    /// For a body in canonical form, with its `scope` if it has one.
    pub fn written(kind: Kind, bytes: Vec<u8>, scope: Option<Digest>) -> Self {
        let body = Body::of_event(Keys::in_scope(kind, Digest::of(&bytes), scope), bytes);
        Self { kind, body, actor: None, is_attested: false, blob: None, once: None }
    }

    pub fn key(&self) -> Digest {
        self.body.keys.key
    }
}

impl Ledger {
    /// Commits a group at once. An event whose key was taken by another request, or in another scope, is refused alone.
    pub fn append_events(&self, events: &[Event]) -> Result<Answers> {
        self.append(|log| self.append_group(log, events))
    }

    /// Appends nothing, and gives `None`, unless the log still ends with `last`.
    pub fn append_events_after(&self, last: Appended, events: &[Event]) -> Result<Option<Answers>> {
        let (store, mut end) = (self.writable()?, self.end.take());
        let is_known = end.last == Some(last) && end.receipts.as_ref().is_some_and(|known| known.size() == end.size());
        // A second span would be sealed from the pages of the first, which are not yet stored.
        let is_simple = events.iter().all(|event| event.blob.is_none()) && events.len() as u64 <= runs::SHORTEST;
        if let Some(peak) = end.peak().filter(|_| is_known && is_simple) {
            let (mut written, mut pages) = (Vec::new(), Vec::new());
            let (rows, answers) = self.rows_of(store, &mut end, events, &mut written)?;
            if let Some(receipts) = &mut end.receipts {
                rows.iter().try_for_each(|row| receipts.add(store, row.mark()).map(|more| pages.extend(more)))?;
            }
            if rows.is_empty() {
                self.end.set(end);
            } else if store.append_after(peak, &rows, &pages)? {
                self.end.set(end);
                return Ok(Some(answers));
            } else {
                self.end.set(End::at(last, end.receipts));
                return Ok(None);
            }
        } else {
            self.end.set(end);
        }
        self.append(|log| (log.end.last == Some(last)).then(|| self.append_group(log, events)).transpose())
    }

    fn append_group(&self, log: &mut Appender<'_>, events: &[Event]) -> Result<Answers> {
        let (store, size) = (log.store, log.size());
        if log.end.receipts.is_none() && events.iter().any(|event| event.once.is_some()) {
            log.end.receipts = Some(Receipts::new(store)?);
        }
        log.end.receipts.iter_mut().try_for_each(|receipts| receipts.follow(store, size))?;
        let mut written = Vec::new();
        let (rows, answers) = self.rows_of(store, &mut log.end, events, &mut written)?;
        for (event, answer) in events.iter().zip(&answers) {
            // A retry's text was stored the first time, and may have been redacted since.
            let is_new = answer.as_ref().is_ok_and(|entry| entry.index >= size && entry.key == event.key());
            event.blob.iter().filter(|_| is_new).try_for_each(|blob| store.put_blob(Digest::of(blob), blob))?;
        }
        rows.iter().try_for_each(|row| match &mut log.end.receipts {
            Some(receipts) => {
                store.append(&row.to_row())?;
                store.put_pages(&receipts.add(store, row.mark())?)
            }
            None => runs::append(store, &row.to_row()),
        })?;
        Ok(answers)
    }

    /// The rows of the events whose keys are free. Their leaves and nodes lie side by side in `written`.
    fn rows_of<'a>(
        &self,
        store: &dyn Store,
        end: &mut End,
        events: &'a [Event],
        written: &'a mut Vec<u8>,
    ) -> Result<(Vec<EventRow<'a>>, Answers)> {
        let (mut rows, mut answers) = (Vec::with_capacity(events.len()), Vec::with_capacity(events.len()));
        let (leaves, mut in_group) = (LeafWriter::new(Timestamp::now()), HashMap::with_capacity(events.len()));
        written.reserve(events.len() * USUAL_LEAF_AND_NODES);
        end.receipts.iter().for_each(|receipts| receipts.expect(events.iter().filter_map(|event| event.once)));
        for event in events {
            let entry = Appended { index: end.size(), key: event.key() };
            if let Some((once, receipts)) = event.once.zip(end.receipts.as_ref()) {
                let asked = (once, event.body.keys.subject);
                let stored = receipts.taken(store, once)?;
                let stored = stored.map(|(first, row)| ((first, row.keys.subject), Appended::of(&row)));
                let (first, earlier) = stored.unwrap_or_else(|| *in_group.entry(once.key()).or_insert((asked, entry)));
                if earlier != entry {
                    let conflict = || Error::refused("idempotency-conflict", "that key was used for another request");
                    answers.push(if first == asked { Ok(earlier) } else { Err(conflict()) });
                    continue;
                }
            }
            let actor = event.actor.as_ref().unwrap_or_else(|| self.actor());
            let arrival = if event.is_attested { Arrival::Witnessed } else { Arrival::Asserted };
            let start = written.len();
            let middle = end.push(written, &leaves, actor, arrival, event.kind, &event.body);
            rows.push((entry.index, start..middle, middle..written.len(), event));
            answers.push(Ok(entry));
        }
        let written = &written[..];
        let rows = rows.into_iter().map(|(index, leaf, nodes, Event { body: Body { keys, bytes, .. }, once, .. })| {
            // Without a key, a request is like no other.
            let receipt = once.map_or(keys.key, |once| once.0);
            EventRow { index, leaf: &written[leaf], nodes: &written[nodes], keys, body: bytes, receipt }
        });
        Ok((rows.collect(), answers))
    }

    /// The newest events of one scope, newest first.
    pub fn events(&self, kind: Kind, scope: Digest, most: u32) -> Result<Vec<Appended>> {
        // A record's operation may be a kind's name too, and such records must not push events out.
        let mut asked = most;
        loop {
            let rows = self.rows(Select::Newest(kind.as_str(), scope, asked))?;
            let (is_all, events) = (rows.len() < asked as usize, of_kind(rows, kind)?);
            if is_all || events.len() >= most as usize {
                return Ok(events.iter().take(most as usize).map(|(_, row)| Appended::of(row)).collect());
            }
            asked = asked.saturating_mul(4);
        }
    }

    /// The events of one kind that follow `last`, oldest first and each with its scope; `last` moves to the log's end.
    /// `None` means that what was read earlier must be read again: something was redacted, `last` is far behind, or the
    /// log no longer has it, as after a failover.
    pub fn events_after(&self, kind: Kind, last: &mut Option<Appended>) -> Result<Option<Vec<(Digest, Appended)>>> {
        let store = self.readable()?;
        if let Some(known) = *last
            && let Some(entries) = entries_from(store, known)?
        {
            *last = entries.last().map(Appended::of);
            let named = entries.into_iter().skip(1).filter(|row| row.keys.topic == kind.as_str()).collect();
            let events = of_kind(named, kind)?.into_iter();
            return Ok(Some(events.filter_map(|(_, row)| Some((row.keys.subject?, Appended::of(&row)))).collect()));
        }
        *last = store.row(store.size()?.saturating_sub(1))?.as_ref().map(Appended::of);
        Ok(None)
    }
}

/// Visits the events that [`Select::Keys`] leaves out, oldest first.
pub(crate) fn scan_by_id(store: &dyn Store, low: Digest, high: Digest, visit: &mut Visit<'_>) -> Result<()> {
    for index in runs::candidates(store, low, high, u32::MAX)? {
        if let Some(row) = store.row(index)?.filter(|row| (low..=high).contains(&row.keys.key))
            && !visit(row)?
        {
            break;
        }
    }
    Ok(())
}

/// Visits the events before that entry, and the rows at `others` among them, newest first.
pub(crate) fn scan_events_back(
    store: &dyn Store,
    mut before: u64,
    mut others: BTreeSet<u64>,
    visit: &mut Visit<'_>,
) -> Result<()> {
    while before > 0 {
        let events = runs::newest(store, before)?;
        before = events.first().copied().filter(|oldest| *oldest < before).unwrap_or_default();
        if !scan_back(store, others.split_off(&before).into_iter().chain(events).collect(), visit)? {
            break;
        }
    }
    Ok(())
}

/// `known` and all that follow it, without bodies; `None` unless the log has it, and they are few and hold no redaction.
fn entries_from(store: &dyn Store, known: Appended) -> Result<Option<Vec<Row>>> {
    let (mut entries, mut is_sound) = (Vec::new(), false);
    store.scan(Select::From(known.index), &mut |row| {
        is_sound = if entries.is_empty() {
            Appended::of(&row) == known
        } else {
            row.keys.topic != Kind::Redaction.as_str() && row.index < known.index + MOST_BEHIND
        };
        entries.push(Row { body: None, ..row });
        Ok(is_sound)
    })?;
    Ok(is_sound.then_some(entries))
}
