//! Reading the log. Every body is held against its leaf as it is read.

use jiff::Timestamp;
use onus_core::entry::{Arrival, Held, Kind, Leaf};
use onus_core::evidence::{Evidence, Subject};
use onus_core::json::{self, Object, Value};
use onus_core::probe::{Content, Instrument};
use onus_core::snapshot::{Binding, Target, query_id};
use onus_core::unknown::Unknown;
use onus_core::{ActionId, Code, Digest, Error, EvidenceId, IngressId, Result, UnknownId, text};

use crate::labels::{EventFields, Label};
use crate::ledger::Ledger;
use crate::rows::{Among, Row, Select, of_kind};

/// One entry of the log, for listing.
#[derive(Debug, Clone)]
pub struct Entry {
    pub leaf: Leaf,
    pub key: Digest,
    pub topic: String,
    pub subject: Option<Digest>,
    /// Absent where it was redacted.
    pub body: Option<Value>,
}

#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub kind: Option<Kind>,
    pub arrival: Option<Arrival>,
    pub operation: Option<String>,
    pub target: Option<Digest>,
    pub before: Option<u64>,
    /// The lowest index.
    pub from: u64,
    /// Only events that have all of these. The first is looked up, so the rarest should come first.
    pub labels: Vec<Label>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Filter {
    fn topic(&self) -> Option<&str> {
        match (&self.operation, self.kind) {
            (Some(operation), _) => Some(operation),
            (None, None | Some(Kind::Evidence)) => None,
            (None, Some(kind)) => Some(kind.as_str()),
        }
    }

    fn select(&self) -> Select<'_> {
        let among = match (self.labels.first(), self.topic()) {
            (Some(label), _) => Among::Label(label.digest()),
            (None, Some(topic)) => Among::Topic(topic, self.target),
            (None, None) => Among::All,
        };
        Select::Before(self.before.unwrap_or(u64::MAX), among)
    }

    /// The row's leaf, if the row passes.
    fn take(&self, row: &Row) -> Result<Option<Leaf>> {
        if self.topic().is_some_and(|topic| topic != row.keys.topic)
            || self
                .target
                .is_some_and(|target| Some(target) != row.keys.subject)
        {
            return Ok(None);
        }
        let leaf = row.read_leaf()?;
        let mut passes = self.kind.is_none_or(|kind| leaf.is(kind))
            && self.arrival.is_none_or(|arrival| arrival == leaf.arrival)
            && self.since.is_none_or(|since| leaf.time >= since)
            && self.until.is_none_or(|until| leaf.time < until);
        if passes && !self.labels.is_empty() {
            let labels = EventFields::of_row(row, &leaf)?
                .unwrap_or_default()
                .labels();
            passes = self.labels.iter().all(|wanted| labels.contains(wanted));
        }
        Ok(if passes { Some(leaf) } else { None })
    }
}

/// What a shortened id stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Found {
    Action(ActionId),
    Ingress(IngressId),
    Record(EvidenceId),
    Unknown(UnknownId),
    Blob(Digest),
}

impl std::fmt::Display for Found {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Action(id) => id.fmt(f),
            Self::Ingress(id) => id.fmt(f),
            Self::Record(id) => id.fmt(f),
            Self::Unknown(id) => id.fmt(f),
            Self::Blob(digest) => digest.fmt(f),
        }
    }
}

impl Found {
    pub fn key(self) -> Digest {
        match self {
            Self::Record(EvidenceId(key)) | Self::Unknown(UnknownId(key)) | Self::Blob(key) => key,
            Self::Action(ActionId(key)) | Self::Ingress(IngressId(key)) => key,
        }
    }

    /// The id of an entry; a redaction has none of its own.
    pub fn of(leaf: &Leaf, key: Digest) -> Option<Self> {
        match leaf.kind.parse().ok()? {
            Kind::Evidence => Some(Self::Record(EvidenceId(key))),
            Kind::Unknown => Some(Self::Unknown(UnknownId(key))),
            Kind::Action => Some(Self::Action(ActionId(key))),
            Kind::Ingress => Some(Self::Ingress(IngressId(key))),
            Kind::Redaction => None,
        }
    }
}

impl Ledger {
    pub(crate) fn rows(&self, select: Select<'_>) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        if let Some(store) = self.source() {
            store.scan(select, &mut |row| {
                rows.push(row);
                Ok(true)
            })?;
        }
        Ok(rows)
    }

    /// Folds the entries of one record: its body, and every time that it arrived again.
    pub(crate) fn fold(&self, rows: Vec<Row>) -> Result<Option<Held>> {
        let mut held: Option<(Digest, Held)> = None;
        for (leaf, row) in of_kind(rows, Kind::Evidence)? {
            if let Some(record) = row.read_body(&leaf)? {
                let first = Held {
                    record,
                    arrival: leaf.arrival,
                    trusted: None,
                    came_in_bundle: leaf.arrival == Arrival::Imported,
                    index: row.index,
                    time: leaf.time,
                };
                held = Some((leaf.body_sha256, first));
            }
            let Some((_, held)) = held.as_mut().filter(|(body, _)| *body == leaf.body_sha256)
            else {
                continue;
            };
            held.arrival = held.arrival.max(leaf.arrival);
            (held.index, held.time) = (row.index, leaf.time);
            let vouching = leaf
                .actor
                .user
                .filter(|user| self.trusted_actors.contains(user));
            held.trusted = held
                .trusted
                .take()
                .or(vouching)
                .filter(|_| held.arrival != Arrival::Witnessed);
        }
        Ok(held.map(|(_, held)| held))
    }

    /// `None` where the record is absent or was redacted.
    pub fn record(&self, id: EvidenceId) -> Result<Option<Held>> {
        self.fold(self.rows(Select::key(id.0))?)
    }

    /// The records of one operation, oldest first.
    pub fn records(&self, operation: &str, target: Option<Digest>) -> Result<Vec<Held>> {
        self.fold_all(self.rows(Select::topic(operation, target))?)
    }

    /// The records of one operation that one of onus's probes made, or is said to have made.
    pub fn records_by(
        &self,
        probe: &Instrument,
        operation: &str,
        target: Option<Digest>,
    ) -> Result<Vec<Held>> {
        let mut records = self.records(operation, target)?;
        records.retain(|held| probe.made(held));
        Ok(records)
    }

    fn fold_all(&self, mut rows: Vec<Row>) -> Result<Vec<Held>> {
        rows.sort_by_key(|row| (row.keys.key, row.index));
        let mut records = Vec::new();
        let mut rows = rows.into_iter().peekable();
        while let Some(key) = rows.peek().map(|row| row.keys.key) {
            records.extend(
                self.fold(
                    std::iter::from_fn(|| rows.next_if(|row| row.keys.key == key)).collect(),
                )?,
            );
        }
        records.sort_by_key(|held| held.index);
        Ok(records)
    }

    /// Visits every record in the order of ids, holding one at a time.
    pub fn each_record(&self, mut visit: impl FnMut(Held) -> Result<()>) -> Result<()> {
        let Some(store) = self.source() else {
            return Ok(());
        };
        let mut group: Vec<Row> = Vec::new();
        let mut flush =
            |group: &mut Vec<Row>| self.fold(std::mem::take(group))?.map_or(Ok(()), &mut visit);
        store.scan(Select::ALL_KEYS, &mut |row| {
            if group
                .first()
                .is_some_and(|first| first.keys.key != row.keys.key)
            {
                flush(&mut group)?;
            }
            group.push(row);
            Ok(true)
        })?;
        flush(&mut group)
    }

    /// The cached answer of a probe, a witnessed one by preference. A hit keeps the arrival that it had.
    pub fn cached(
        &self,
        probe: &Instrument,
        subject: &Subject,
        operation: &str,
        parameters: &Object,
    ) -> Result<Option<Held>> {
        let query = query_id(
            &Target::of(subject),
            &Binding::of(&probe.profile()),
            operation,
            parameters,
        );
        let answers = self.fold_all(self.rows(Select::Query(query))?)?;
        Ok(answers
            .into_iter()
            .filter(|held| held.arrival != Arrival::Asserted)
            .max_by_key(|held| (held.arrival, held.index)))
    }

    /// Every revision of an unknown, oldest first, with its leaf.
    pub fn revisions(&self, id: UnknownId) -> Result<Vec<(Leaf, Unknown)>> {
        read_revisions(self.rows(Select::key(id.0))?)
    }

    /// Every revision of every unknown, by id and revision.
    pub fn all_revisions(&self, target: Option<Digest>) -> Result<Vec<(Leaf, Unknown)>> {
        let mut revisions = read_revisions(self.rows(Select::kind(Kind::Unknown, target))?)?;
        revisions.sort_by_key(|(_, revision)| (revision.unknown_id, revision.revision));
        Ok(revisions)
    }

    pub fn current(&self, id: UnknownId) -> Result<Option<Unknown>> {
        let mut rows = self.rows(Select::key(id.0))?;
        Ok(read_revisions(rows.pop().into_iter().collect())?
            .pop()
            .map(|(_, revision)| revision))
    }

    pub fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>> {
        match self.source().map_or(Ok(None), |store| store.blob(digest))? {
            Some(bytes) if Digest::of(&bytes) != digest => Err(Error::altered(format!(
                "blob {} was changed",
                digest.short()
            ))),
            blob => Ok(blob),
        }
    }

    pub fn content(&self, content: &Content) -> Result<Vec<u8>> {
        match content {
            Content::Text { text } => Ok(text.clone().into_bytes()),
            Content::Hex { hex } => hex::decode(hex)
                .map_err(|error| Error::unreadable(format!("bad hex in a record: {error}"))),
            Content::Blob { blob_sha256, .. } => self.blob(*blob_sha256)?.ok_or_else(|| {
                Error::not_evaluable(
                    Code::MissingBlob,
                    format!("blob {} is not in this ledger", blob_sha256.short()),
                )
                .hint("it was redacted, or the bundle was imported without --blobs")
            }),
        }
    }

    /// The newest entries that pass the filter, newest first.
    pub fn entries(&self, filter: &Filter, limit: usize) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        if limit > 0 {
            self.each_entry(filter, |entry| {
                entries.push(entry);
                Ok(entries.len() < limit)
            })?;
        }
        Ok(entries)
    }

    /// Visits the entries that pass the filter, newest first, for as long as `visit` returns true.
    pub fn each_entry(
        &self,
        filter: &Filter,
        mut visit: impl FnMut(Entry) -> Result<bool>,
    ) -> Result<()> {
        let Some(store) = self.source() else {
            return Ok(());
        };
        store.scan(filter.select(), &mut |row| {
            if row.index < filter.from {
                return Ok(false);
            }

            match filter.take(&row)? {
                Some(leaf) => visit(self.entry(leaf, row)?),
                None => Ok(true),
            }
        })
    }

    /// Every entry under one id, oldest first, redactions included.
    pub fn entries_of(&self, found: Found) -> Result<Vec<Entry>> {
        self.rows(Select::key(found.key()))?
            .into_iter()
            .map(|row| self.entry(row.read_leaf()?, row))
            .collect()
    }

    pub fn entry_at(&self, index: u64) -> Result<Option<Entry>> {
        self.readable()?
            .row(index)?
            .map(|row| self.entry(row.read_leaf()?, row))
            .transpose()
    }

    /// An entry by its index, or the first one under an id.
    pub fn find_entry(&self, named: &str) -> Result<Entry> {
        let store = self.readable()?;
        let row = match named.trim().parse() {
            Ok(index) => store.row(index)?,
            Err(_) => self
                .rows(Select::key(self.find(named)?.key()))?
                .into_iter()
                .next(),
        };
        let absent = || {
            Error::not_evaluable(Code::NoSuchId, format!("the log has no entry {named}"))
                .hint("list entries with `onus log`")
        };
        row.ok_or_else(absent)
            .and_then(|row| self.entry(row.read_leaf()?, row))
    }

    pub(crate) fn entry(&self, leaf: Leaf, row: Row) -> Result<Entry> {
        let holder = row
            .body_at
            .map(|index| self.readable()?.row(index))
            .transpose()?
            .flatten();
        let body = holder.as_ref().unwrap_or(&row).read_body(&leaf)?;
        Ok(Entry {
            leaf,
            key: row.keys.key,
            topic: row.keys.topic,
            subject: row.keys.subject,
            body,
        })
    }

    /// Expands any unique prefix of an id, with or without its `ev_` or the like.
    pub fn find(&self, prefix: &str) -> Result<Found> {
        let store = self.readable()?;
        let lower = prefix.trim().to_ascii_lowercase();
        let kinds = [
            EvidenceId::PREFIX,
            UnknownId::PREFIX,
            ActionId::PREFIX,
            IngressId::PREFIX,
        ];
        let digits = kinds
            .iter()
            .find_map(|kind| lower.strip_prefix(kind))
            .unwrap_or(&lower);
        let bound = |fill: &str| {
            format!(
                "{digits}{}",
                fill.repeat(64usize.saturating_sub(digits.len()))
            )
            .parse::<Digest>()
        };
        let (Ok(low), Ok(high), false) = (bound("0"), bound("f"), digits.is_empty()) else {
            return Err(Error::usage(format!(
                "`{}` is not an id or the start of one",
                text::clip(prefix, 80)
            )));
        };
        let mut matches = Vec::new();
        let mut take = |row: Row| {
            let Some(found) = Found::of(&row.read_leaf()?, row.keys.key) else {
                return Ok(true);
            };
            if !matches.contains(&found)
                && (digits == lower || found.to_string().starts_with(&lower))
            {
                matches.push(found);
            }
            Ok(matches.len() < 5)
        };
        store.scan(Select::Keys(low, high), &mut take)?;
        if digits == lower {
            matches.extend(
                store
                    .blobs_between(low, high)?
                    .into_iter()
                    .take(5)
                    .map(Found::Blob),
            );
        }
        match matches[..] {
            [found] => Ok(found),
            [] => Err(Error::not_evaluable(
                Code::NoSuchId,
                format!("nothing in the ledger has the id {prefix}"),
            )
            .hint("list ids with `onus log`")),
            _ => Err(Error::refused(
                Code::AmbiguousId,
                format!(
                    "{prefix} starts several ids: {}",
                    text::join(&matches, ", ")
                ),
            )),
        }
    }

    pub fn find_record(&self, prefix: &str) -> Result<Held> {
        match self.find(&prefixed(prefix, EvidenceId::PREFIX))? {
            Found::Record(id) => self.record(id)?.ok_or_else(|| {
                Error::refused(
                    Code::Redacted,
                    format!("{} was redacted, and supports nothing", id.short()),
                )
            }),
            other => Err(Error::usage(format!("{other} is not an evidence record"))),
        }
    }

    pub fn find_unknown(&self, prefix: &str) -> Result<Unknown> {
        match self.find(&prefixed(prefix, UnknownId::PREFIX))? {
            Found::Unknown(id) => self.current(id)?.ok_or_else(|| {
                Error::refused(Code::Redacted, format!("{} was redacted", id.short()))
            }),
            other => Err(Error::usage(format!("{other} is not an unknown"))),
        }
    }

    /// A record's result, read back from its blob where it was too large to keep inline.
    pub fn result_of(&self, record: &Evidence) -> Result<Value> {
        match json::from_value::<Content>(&record.normalized_result) {
            Ok(blob @ Content::Blob { .. }) => json::parse(&self.content(&blob)?),
            _ => Ok(record.normalized_result.clone()),
        }
    }
}

fn prefixed(id: &str, prefix: &str) -> String {
    if id.contains('_') {
        id.to_owned()
    } else {
        format!("{prefix}{id}")
    }
}

fn read_revisions(rows: Vec<Row>) -> Result<Vec<(Leaf, Unknown)>> {
    let mut revisions = Vec::new();
    for (leaf, row) in of_kind(rows, Kind::Unknown)? {
        revisions.extend(row.read_body(&leaf)?.map(|revision| (leaf, revision)));
    }
    Ok(revisions)
}
