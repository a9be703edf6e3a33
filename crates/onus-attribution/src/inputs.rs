//! The inputs that may have motivated an action, kept in memory.
//!
//! Others may write to the same store. A use with a ledger first reads what the log gained. A use without one is only
//! good if the log turns out to have gained nothing that matters, which its [`Era`] tells.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use onus_core::entry::Kind;
use onus_core::{Digest, IngressId, Result, json};
use onus_ledger::{Appended, Entry, Found, Ledger};

use crate::entry::Ingress;
use crate::motive::Input;
use crate::{lock, not_at_hand};

/// How many of a scope's newest inputs are searched for an action's arguments.
const RECENT: u32 = 64;
const MOST_SCOPES: usize = 10_000;
const MOST_BYTES: usize = 128 << 20;

/// Ends when the log is found to hold an input or a redaction that was not known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Era(u64);

#[derive(Default)]
pub struct Inputs {
    /// When the latest look at the log began. Whoever changes `known` holds this, and may read the store meanwhile.
    looked: Mutex<Option<Instant>>,
    /// Never held across a read.
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    last: Option<Appended>,
    era: Era,
    newest: HashMap<Digest, VecDeque<Appended>>,
    /// Replaced on a redaction, so that a read which is under way cannot put the text back.
    texts: Arc<Texts>,
}

impl Known {
    fn add(&mut self, scope: Digest, input: Appended) {
        let newest = self.newest.get_mut(&scope);
        if let Some(newest) = newest.filter(|newest| newest.front().is_none_or(|front| front.index < input.index)) {
            newest.push_front(input);
            newest.truncate(RECENT as usize);
        }
    }
}

#[derive(Default)]
struct Texts(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// `None` for a redacted one.
    inputs: HashMap<IngressId, Option<Arc<Input>>>,
    bytes: usize,
}

impl Inputs {
    /// The last entry that is known.
    pub fn position(&self) -> (Option<Appended>, Era) {
        let known = lock(&self.known);
        (known.last, known.era)
    }

    /// Learns all that the log held when this was called. Callers that wait together share one look.
    pub fn look(&self, ledger: &Ledger) -> Result<MutexGuard<'_, Option<Instant>>> {
        let (asked, mut looked) = (Instant::now(), lock(&self.looked));
        if looked.is_some_and(|looked| looked > asked) {
            return Ok(looked);
        }
        let (began, (mut last, era)) = (Instant::now(), self.position());
        let added = ledger.events_after(Kind::Ingress, &mut last)?;
        let mut known = lock(&self.known);
        let is_same = added.as_ref().is_some_and(Vec::is_empty);
        match added {
            Some(added) => added.into_iter().for_each(|(scope, input)| known.add(scope, input)),
            None => *known = Known::default(),
        }
        (known.last, known.era, *looked) = (last, if is_same { era } else { Era(era.0 + 1) }, Some(began));
        Ok(looked)
    }

    /// Takes in entries that were appended right after `last`, unless a look has met them first.
    pub fn learn(&self, last: Appended, appended: impl Iterator<Item = (Appended, Option<Input>)>) {
        let (_changing, mut known) = (lock(&self.looked), lock(&self.known));
        if known.last != Some(last) {
            return;
        }
        for (entry, input) in appended {
            known.last = Some(entry);
            if let Some(input) = input {
                known.add(input.scope, entry);
                known.texts.keep(input.id, Some(input));
            }
        }
    }

    pub fn get(&self, ledger: Option<&Ledger>, id: IngressId) -> Result<Option<Arc<Input>>> {
        ledger.map(|ledger| self.look(ledger).map(drop)).transpose()?;
        let texts = Arc::clone(&lock(&self.known).texts);
        texts.get(ledger, id, |ledger| Ok(ledger.entries_of(Found::Ingress(id))?.into_iter().next()))
    }

    /// For each scope, its newest inputs first. Their texts are read when the iterator reaches that scope.
    pub fn newest(
        &self,
        ledger: Option<&Ledger>,
        scopes: &[Digest],
    ) -> Result<impl Iterator<Item = Result<Vec<Arc<Input>>>>> {
        let _changing = ledger.map(|ledger| self.look_into(ledger, scopes)).transpose()?;
        let known = lock(&self.known);
        let lists: Option<Vec<_>> = scopes.iter().map(|scope| known.newest.get(scope).cloned()).collect();
        let texts = Arc::clone(&known.texts);
        Ok(lists.ok_or_else(not_at_hand)?.into_iter().map(move |list| {
            let read =
                |input: &Appended| texts.get(ledger, IngressId(input.key), |ledger| ledger.entry_at(input.index));
            let or_redacted = |input| Ok(read(input)?.unwrap_or_else(|| Input::redacted(IngressId(input.key)).into()));
            list.iter().map(or_redacted).collect()
        }))
    }

    fn look_into(&self, ledger: &Ledger, scopes: &[Digest]) -> Result<MutexGuard<'_, Option<Instant>>> {
        let changing = self.look(ledger)?;
        if lock(&self.known).newest.len() > MOST_SCOPES {
            lock(&self.known).newest.clear();
        }
        for &scope in scopes {
            let is_known = lock(&self.known).newest.contains_key(&scope);
            if !is_known {
                let newest = ledger.events(Kind::Ingress, scope, RECENT)?;
                lock(&self.known).newest.insert(scope, newest.into());
            }
        }
        Ok(changing)
    }
}

impl Texts {
    fn get(
        &self,
        ledger: Option<&Ledger>,
        id: IngressId,
        find: impl FnOnce(&Ledger) -> Result<Option<Entry>>,
    ) -> Result<Option<Arc<Input>>> {
        if let Some(known) = lock(&self.0).inputs.get(&id) {
            return Ok(known.clone());
        }
        let ledger = ledger.ok_or_else(not_at_hand)?;
        let is_it = |entry: &Entry| entry.key == id.0 && entry.leaf.kind == Kind::Ingress.as_str();
        let Some(entry) = find(ledger)?.filter(is_it) else { return Ok(None) };
        let Some(body) = entry.body else { return Ok(self.keep(id, None)) };
        let mut ingress: Ingress = json::from_value(&body)?;
        let whole = ingress.text_blob.map(|digest| ledger.blob(digest)).transpose()?;
        ingress.is_partial |= whole == Some(None);
        let text = whole.flatten().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let text = text.unwrap_or_else(|| ingress.source.excerpt.clone());
        Ok(self.keep(id, Some(Input::new(id, ingress, text))))
    }

    fn keep(&self, id: IngressId, input: Option<Input>) -> Option<Arc<Input>> {
        let mut cache = lock(&self.0);
        if cache.bytes > MOST_BYTES {
            *cache = Kept::default();
        }
        // Its other readings may come to take as much again.
        cache.bytes += 1024 + 2 * input.as_ref().map_or(0, Input::bytes);
        cache.inputs.entry(id).or_insert(input.map(Arc::new)).clone()
    }
}
