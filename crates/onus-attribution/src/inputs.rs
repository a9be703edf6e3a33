//! The inputs that may have motivated an action.
//!
//! The ledger says each time which are new, since others may write to it too. The older ones are kept in memory,
//! because a text is costly to read and to prepare for a search.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use onus_core::entry::Kind;
use onus_core::text::clip;
use onus_core::{Digest, IngressId, Result, json};
use onus_ledger::{Entry, Filter, Found, Ledger};

use crate::abridge::cut;
use crate::entry::{Cited, EXCERPT_BYTES, Ingress, Link, Motive, Session, Source};
use crate::parts::{Part, UNKNOWN_ECHO};
use crate::serving::lock;
use crate::spelling::Readings;

/// Of one principal, the newest inputs up to this much text are searched. An entry says if there were more.
const MOST_SEARCHED_BYTES: usize = 32 << 20;
const MOST_KEPT_BYTES: usize = 4 * MOST_SEARCHED_BYTES;
const MOST_MATCHED: usize = 16;

pub struct Input {
    pub id: IngressId,
    pub index: u64,
    pub scope: Digest,
    pub source: Source,
    pub session: Session,
    text: String,
    pub readings: Readings,
    /// What the agent itself sent in the call that this answers.
    pub echoes: Readings,
    /// That call is not known, or was not kept whole.
    pub may_echo_anything: bool,
    /// The model got more than this text.
    pub is_partial: bool,
}

impl Input {
    /// It may have said anything, and come from anywhere.
    fn redacted(id: IngressId, index: u64) -> Self {
        let source = Source {
            reference: String::new(),
            sha256: id.0,
            excerpt: String::new(),
            origin: "(redacted)".to_owned(),
            trust: 0,
            vouched_by: None,
        };
        Self {
            id,
            index,
            scope: id.0,
            source,
            session: Session::default(),
            text: String::new(),
            readings: Readings::default(),
            echoes: Readings::default(),
            may_echo_anything: false,
            is_partial: true,
        }
    }

    fn read(ledger: &Ledger, entry: Entry) -> Result<Self> {
        let (id, index) = (IngressId(entry.key), entry.leaf.index);
        let Some(body) = entry.body else {
            return Ok(Self::redacted(id, index));
        };
        let mut ingress: Ingress = json::from_value(&body)?;
        let mut text = ingress.source.excerpt.clone();
        if let Some(digest) = ingress.text_blob {
            match ledger.blob(digest)? {
                Some(whole) => text = String::from_utf8_lossy(&whole).into_owned(),
                None => ingress.is_partial = true,
            }
        }
        Ok(Self {
            id,
            index,
            scope: ingress.scope,
            source: ingress.source,
            session: ingress.session,
            readings: Readings::of(&text),
            text,
            echoes: Readings::of(&ingress.echoes.join("\n")),
            may_echo_anything: ingress.echoes.iter().any(|echo| echo == UNKNOWN_ECHO),
            is_partial: ingress.is_partial,
        })
    }

    /// What it costs to keep and to search, with a share for its entry.
    fn bytes(&self) -> usize {
        1024 + self.text.len()
    }

    pub fn cited(&self) -> Cited {
        Cited {
            ingress: self.id,
            origin: self.source.origin.clone(),
            trust: self.source.trust,
        }
    }

    /// With an excerpt around the first of the parts that it holds.
    pub fn as_motive(&self, link: Link, held: Vec<&Part>) -> Motive {
        let mut source = self.source.clone();
        if let Some(at) = held
            .iter()
            .find_map(|part| part.sought.place_near(&self.text))
        {
            let start = self
                .text
                .floor_char_boundary(at.saturating_sub(EXCERPT_BYTES / 2));
            source.excerpt = cut(&self.text[start..], EXCERPT_BYTES).to_owned();
        }
        let mut matched: Vec<String> = Vec::new();
        for text in held.iter().map(|part| part.shown()) {
            if matched.len() < MOST_MATCHED && !matched.iter().any(|longer| longer.contains(text)) {
                matched.push(text.to_owned());
            }
        }
        let matched = matched.iter().map(|text| clip(text, 100)).collect();
        Motive {
            ingress: self.id,
            source,
            link,
            matched,
            excerpt_blob: None,
        }
    }

    #[cfg(test)]
    pub fn example(text: &str) -> Self {
        let sent = text.split('`').nth(1).unwrap_or_default();
        let mut input = Self::redacted(IngressId(Digest::of(text.as_bytes())), 0);
        input.source.trust = if text.starts_with("user:") { 2 } else { 0 };
        Self {
            readings: Readings::of(text),
            echoes: Readings::of(sent),
            may_echo_anything: sent == UNKNOWN_ECHO,
            is_partial: text.ends_with('…'),
            ..input
        }
    }
}

#[derive(Default, Clone)]
pub struct Recent {
    pub newest_first: Vec<Arc<Input>>,
    /// There are older ones.
    pub is_cut: bool,
    bytes: usize,
}

#[derive(Default)]
pub struct Inputs {
    /// Replaced after a redaction, so that a read which is still under way cannot put an erased text back.
    current: Mutex<Arc<Kept>>,
}

#[derive(Default)]
struct Kept {
    /// The index of the newest redaction when they were read.
    last_redaction: Option<u64>,
    by_scope: Mutex<HashMap<Digest, Arc<Recent>>>,
}

impl Inputs {
    /// `None` for one that is absent or was redacted.
    pub fn get(ledger: &Ledger, id: IngressId) -> Result<Option<Input>> {
        let entries = ledger.entries_of(Found::Ingress(id))?;
        let entry = entries
            .into_iter()
            .find(|entry| entry.leaf.is(Kind::Ingress) && entry.body.is_some());
        entry.map(|entry| Input::read(ledger, entry)).transpose()
    }

    pub fn recent(&self, ledger: &Ledger, scope: Digest) -> Result<Arc<Recent>> {
        let kept = self.kept(ledger)?;
        let known = lock(&kept.by_scope)
            .get(&scope)
            .cloned()
            .unwrap_or_default();
        let newest_known = known.newest_first.first().map(|input| input.index);
        let mut recent = Recent::default();
        let mut add = |input: Arc<Input>| {
            recent.is_cut |= recent.bytes > MOST_SEARCHED_BYTES;
            if !recent.is_cut {
                recent.bytes += input.bytes();
                recent.newest_first.push(input);
            }
            !recent.is_cut
        };
        let filter = Filter {
            kind: Some(Kind::Ingress),
            target: Some(scope),
            ..Filter::default()
        };
        ledger.each_entry(&filter, |entry| {
            Ok(Some(entry.leaf.index) > newest_known && add(Arc::new(Input::read(ledger, entry)?)))
        })?;
        known.newest_first.iter().cloned().all(add);
        recent.is_cut |= known.is_cut;

        let (recent, mut by_scope) = (Arc::new(recent), lock(&kept.by_scope));
        if recent.newest_first.first().map(|input| input.index) != newest_known {
            if by_scope.values().map(|recent| recent.bytes).sum::<usize>() > MOST_KEPT_BYTES {
                by_scope.clear();
            }
            by_scope.insert(scope, Arc::clone(&recent));
        }
        Ok(recent)
    }

    fn kept(&self, ledger: &Ledger) -> Result<Arc<Kept>> {
        let filter = Filter {
            kind: Some(Kind::Redaction),
            ..Filter::default()
        };
        let last_redaction = ledger
            .entries(&filter, 1)?
            .first()
            .map(|entry| entry.leaf.index);
        let mut current = lock(&self.current);
        if current.last_redaction != last_redaction {
            *current = Arc::new(Kept {
                last_redaction,
                ..Kept::default()
            });
        }
        Ok(Arc::clone(&current))
    }
}
