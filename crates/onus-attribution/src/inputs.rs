//! The inputs that may have motivated an action, kept in memory. Others may write to the same store, so each use first
//! reads what the log gained.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use onus_core::entry::Kind;
use onus_core::{Digest, IngressId, Result, json};
use onus_ledger::{Appended, Found, Ledger};

use crate::entry::Ingress;
use crate::lock;
use crate::motive::Input;

/// How many of a scope's newest inputs are searched for an action's arguments.
const RECENT: u32 = 64;
const MOST_SCOPES: usize = 10_000;
const MOST_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Inputs(Mutex<Known>);

#[derive(Default)]
struct Known {
    last: Option<Appended>,
    /// When the latest look at the log began.
    looked: Option<Instant>,
    newest: HashMap<Digest, VecDeque<Appended>>,
    /// Replaced on a redaction, so that a read which is under way cannot put the text back.
    texts: Arc<Texts>,
}

/// Inputs that were read back, and their size together.
#[derive(Default)]
struct Texts(Mutex<(HashMap<IngressId, Arc<Input>>, usize)>);

impl Inputs {
    /// With all that the log held when this was called. Callers that wait together share one look.
    fn current(&self, ledger: &Ledger) -> Result<MutexGuard<'_, Known>> {
        let (asked, mut known) = (Instant::now(), lock(&self.0));
        if known.looked.is_some_and(|looked| looked > asked) {
            return Ok(known);
        }
        let looked = Some(Instant::now());
        match ledger.events_after(Kind::Ingress, &mut known.last)? {
            None => *known = Known { last: known.last, ..Known::default() },
            Some(added) => {
                for (scope, input) in added {
                    let Some(newest) = known.newest.get_mut(&scope) else { continue };
                    if newest.front().is_none_or(|front| front.index < input.index) {
                        newest.push_front(input);
                        newest.truncate(RECENT as usize);
                    }
                }
            }
        }
        known.looked = looked;
        Ok(known)
    }

    pub fn get(&self, ledger: &Ledger, id: IngressId) -> Result<Option<Arc<Input>>> {
        let texts = Arc::clone(&self.current(ledger)?.texts);
        texts.get(ledger, id)
    }

    /// For each scope, its newest inputs first. Their texts are read when the iterator reaches that scope.
    pub fn newest(&self, ledger: &Ledger, scopes: &[Digest]) -> Result<impl Iterator<Item = Result<Vec<Arc<Input>>>>> {
        let (mut known, mut lists) = (self.current(ledger)?, Vec::new());
        if known.newest.len() > MOST_SCOPES {
            known.newest.clear();
        }
        for &scope in scopes {
            lists.push(match known.newest.entry(scope) {
                Entry::Occupied(list) => list.get().clone(),
                Entry::Vacant(list) => list.insert(ledger.events(Kind::Ingress, scope, RECENT)?.into()).clone(),
            });
        }
        let texts = Arc::clone(&known.texts);
        Ok(lists.into_iter().map(move |list| {
            list.iter().filter_map(|input| texts.get(ledger, IngressId(input.key)).transpose()).collect()
        }))
    }
}

impl Texts {
    fn get(&self, ledger: &Ledger, id: IngressId) -> Result<Option<Arc<Input>>> {
        if let Some(known) = lock(&self.0).0.get(&id) {
            return Ok(Some(Arc::clone(known)));
        }
        let entry =
            ledger.entries_of(Found::Ingress(id))?.into_iter().find(|entry| entry.leaf.kind == Kind::Ingress.as_str());
        let Some(body) = entry.and_then(|entry| entry.body) else { return Ok(None) };
        let Ingress { source, scope, text_blob, echoes, .. } = json::from_value(&body)?;
        let whole = text_blob.map(|digest| ledger.blob(digest)).transpose()?.flatten();
        let text = whole.map_or_else(|| source.excerpt.clone(), |bytes| String::from_utf8_lossy(&bytes).into_owned());
        let mut cache = lock(&self.0);
        if cache.1 > MOST_BYTES {
            *cache = Default::default();
        }
        cache.1 += text.len() + 1024;
        Ok(Some(Arc::clone(cache.0.entry(id).or_insert(Arc::new(Input { id, scope, source, text, echoes })))))
    }
}
