//! The inputs that may have motivated an action.
//!
//! The ledger says each time which they are, since others may write to it too. Only their texts are kept in memory,
//! because a long one is costly to read and to prepare for a search.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use onus_core::entry::Kind;
use onus_core::{Digest, IngressId, Result, json};
use onus_ledger::{Entry, Filter, Found, Ledger};

use crate::entry::Ingress;
use crate::motive::Input;
use crate::serving::lock;

/// How many of a scope's newest inputs are searched for an action's arguments.
const RECENT: usize = 64;
const MOST_BYTES: usize = 128 << 20;

#[derive(Default)]
pub struct Inputs {
    /// Replaced after a redaction, so that a read which is still under way cannot put an erased text back.
    current: Mutex<Arc<Texts>>,
}

#[derive(Default)]
struct Texts {
    /// The index of the newest redaction when they were read.
    last_redaction: Option<u64>,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    inputs: HashMap<IngressId, Arc<Input>>,
    bytes: usize,
}

impl Inputs {
    /// `None` for one that is absent or was redacted.
    pub fn get(&self, ledger: &Ledger, id: IngressId) -> Result<Option<Arc<Input>>> {
        let texts = self.texts(ledger)?;
        let entries = ledger.entries_of(Found::Ingress(id))?;
        let entry = entries
            .into_iter()
            .find(|entry| entry.leaf.is(Kind::Ingress) && entry.body.is_some());
        entry.map(|entry| texts.input_of(ledger, entry)).transpose()
    }

    /// Newest first.
    pub fn newest(&self, ledger: &Ledger, scope: Digest) -> Result<Vec<Arc<Input>>> {
        let texts = self.texts(ledger)?;
        let filter = Filter {
            kind: Some(Kind::Ingress),
            target: Some(scope),
            ..Filter::default()
        };
        ledger
            .entries(&filter, RECENT)?
            .into_iter()
            .map(|entry| texts.input_of(ledger, entry))
            .collect()
    }

    fn texts(&self, ledger: &Ledger) -> Result<Arc<Texts>> {
        let redactions = ledger.entries(
            &Filter {
                kind: Some(Kind::Redaction),
                ..Filter::default()
            },
            1,
        )?;
        let last_redaction = redactions.first().map(|entry| entry.leaf.index);
        let mut current = lock(&self.current);
        if current.last_redaction != last_redaction {
            *current = Arc::new(Texts {
                last_redaction,
                ..Texts::default()
            });
        }
        Ok(Arc::clone(&current))
    }
}

impl Texts {
    fn input_of(&self, ledger: &Ledger, entry: Entry) -> Result<Arc<Input>> {
        let id = IngressId(entry.key);
        let Some(body) = entry.body else {
            return Ok(Arc::new(Input::redacted(id)));
        };
        if let Some(known) = lock(&self.kept).inputs.get(&id) {
            return Ok(Arc::clone(known));
        }
        let mut ingress: Ingress = json::from_value(&body)?;
        let mut text = ingress.source.excerpt.clone();
        if let Some(digest) = ingress.text_blob {
            match ledger.blob(digest)? {
                Some(whole) => text = String::from_utf8_lossy(&whole).into_owned(),
                None => ingress.is_partial = true,
            }
        }
        let input = Arc::new(Input::new(id, ingress, text));
        let mut kept = lock(&self.kept);
        if kept.bytes > MOST_BYTES {
            *kept = Kept::default();
        }
        // Its other readings may come to take as much again.
        kept.bytes += 1024 + 2 * input.bytes();
        kept.inputs.insert(id, Arc::clone(&input));
        Ok(input)
    }
}
