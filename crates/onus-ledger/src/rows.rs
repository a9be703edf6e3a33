//! The rows of the log, and how they are read from a store or through the writer.

use onus_core::entry::{Kind, Leaf};
use onus_core::evidence::Evidence;
use onus_core::unknown::Unknown;
use onus_core::{Digest, Error, QueryId, Result, merkle};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base64_bytes;

/// The columns by which an entry is found. All can be rebuilt from its body, and `verify` checks that.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keys {
    /// The id of the record, unknown or event, or of what a redaction erased.
    pub key: Digest,
    /// A record's operation; for other entries, their kind.
    pub topic: String,
    pub subject: Option<Digest>,
    pub query: Option<QueryId>,
}

impl Keys {
    pub fn of_kind(kind: Kind, key: Digest, subject: Option<Digest>) -> Self {
        Self {
            key,
            topic: kind.to_string(),
            subject,
            query: None,
        }
    }

    pub fn of_record(record: &Evidence) -> Self {
        Self {
            key: record.evidence_id.0,
            topic: record.operation.clone(),
            subject: record.target(),
            query: record.query_id(),
        }
    }

    pub fn of_revision(revision: &Unknown) -> Self {
        Self::of_kind(Kind::Unknown, revision.unknown_id.0, revision.scope_digest)
    }

    pub fn of_redaction(erased: Digest) -> Self {
        Self::of_kind(Kind::Redaction, erased, None)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub index: u64,
    #[serde(with = "base64_bytes")]
    pub leaf: Vec<u8>,
    /// The tree hashes that this leaf completed; see `Frontier::push`.
    #[serde(with = "base64_bytes")]
    pub nodes: Vec<u8>,
    pub keys: Keys,
    /// Absent where it was erased, or where an earlier entry holds it.
    #[serde(with = "base64_bytes::optional")]
    pub body: Option<Vec<u8>>,
    /// The earlier entry that holds the body.
    pub body_at: Option<u64>,
}

impl Row {
    pub fn read_leaf(&self) -> Result<Leaf> {
        match serde_json::from_slice::<Leaf>(&self.leaf) {
            Ok(leaf)
                if leaf.index == self.index
                    && self.nodes.starts_with(&merkle::leaf_hash(&self.leaf).0) =>
            {
                Ok(leaf)
            }
            _ => Err(Error::altered(format!(
                "entry {}: its leaf was changed",
                self.index
            ))),
        }
    }

    pub fn read_body<T: DeserializeOwned>(&self, leaf: &Leaf) -> Result<Option<T>> {
        let Some(body) = &self.body else {
            return Ok(None);
        };
        if Digest::of(body) != leaf.body_sha256 {
            return Err(Error::altered(format!(
                "entry {}: its body is not the one that its leaf names",
                self.index
            )));
        }
        serde_json::from_slice(body)
            .map(Some)
            .map_err(|error| Error::altered(format!("entry {}: {error}", self.index)))
    }
}

/// A record's operation may be spelt like a kind, so only the leaf says what a row is.
pub fn of_kind(rows: Vec<Row>, kind: Kind) -> Result<Vec<(Leaf, Row)>> {
    let mut found = Vec::new();
    for row in rows {
        let leaf = row.read_leaf()?;
        if leaf.is(kind) {
            found.push((leaf, row));
        }
    }
    Ok(found)
}

/// The rows that one of the store's indexes lists in the order of the log.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Among<'a> {
    All,
    Topic(&'a str, Option<Digest>),
    Label(Digest),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Select<'a> {
    /// From this index upward.
    From(u64),
    /// From just below this index downward.
    Before(u64, #[serde(borrow)] Among<'a>),
    /// By key and then index, both ends included.
    Keys(Digest, Digest),
    /// Oldest first.
    Query(QueryId),
}

impl<'a> Select<'a> {
    pub const ALL_KEYS: Self = Self::Keys(Digest::LOWEST, Digest::HIGHEST);

    pub fn key(key: Digest) -> Self {
        Self::Keys(key, key)
    }

    /// Newest first.
    pub fn topic(topic: &'a str, subject: Option<Digest>) -> Self {
        Self::Before(u64::MAX, Among::Topic(topic, subject))
    }

    pub fn kind(kind: Kind, subject: Option<Digest>) -> Self {
        Self::topic(kind.as_str(), subject)
    }
}

/// Returns whether to go on.
pub type Visit<'a> = dyn FnMut(Row) -> Result<bool> + 'a;

/// What a store and the writer's client have in common: the log can be read from them.
pub trait Source: Send {
    fn origin(&self) -> Result<String>;
    /// The number of entries, kept apart from them so that a lost last row shows.
    fn size(&self) -> Result<u64>;

    /// Starts one consistent view, while others write.
    fn begin_read(&self) -> Result<()>;
    fn end_read(&self);

    fn scan(&self, select: Select<'_>, visit: &mut Visit<'_>) -> Result<()>;

    fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>>;
    fn blobs_between(&self, low: Digest, high: Digest) -> Result<Vec<Digest>>;

    fn rows(&self, select: Select<'_>) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.scan(select, &mut |row| {
            rows.push(row);
            Ok(true)
        })?;
        Ok(rows)
    }

    /// The first rows of a selection.
    fn page(&self, select: Select<'_>, most: u32) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.scan(select, &mut |row| {
            rows.push(row);
            Ok(rows.len() < most as usize)
        })?;
        Ok(rows)
    }

    fn row(&self, index: u64) -> Result<Option<Row>> {
        Ok(self
            .page(Select::From(index), 1)?
            .into_iter()
            .find(|row| row.index == index))
    }

    /// The root of the 2^level leaves that end with the leaf `last`.
    fn node(&self, last: u64, level: u32) -> Result<Digest> {
        let nodes = self.row(last)?.map(|row| row.nodes).unwrap_or_default();
        let node = nodes.as_chunks().0.get(level as usize).copied();
        node.map(Digest)
            .ok_or_else(|| Error::altered(format!("entry {last} is missing or damaged")))
    }
}

/// Runs `work` on one consistent view of the log.
pub fn reading<T>(source: &dyn Source, work: impl FnOnce() -> Result<T>) -> Result<T> {
    source.begin_read()?;
    let result = work();
    source.end_read();
    result
}

/// A scan across a connection: `fetch` gives the first rows of a selection, in pages that grow.
pub fn scan_in_pages(
    mut select: Select<'_>,
    visit: &mut Visit<'_>,
    fetch: impl Fn(Select<'_>, u32) -> Result<Vec<Row>>,
) -> Result<()> {
    const LARGEST_PAGE: u32 = 2048;
    let mut limit = match select {
        Select::From(_) => 1,
        Select::Before(..) => 64,
        Select::Keys(low, high) if low != high => 16,
        Select::Keys(..) | Select::Query(_) => u32::MAX,
    };
    loop {
        let mut rows = fetch(select, limit)?;
        let next = match (select, rows.last()) {
            _ if rows.len() < limit as usize => None,
            (Select::From(_), Some(last)) => Some(Select::From(last.index + 1)),
            (Select::Before(_, among), Some(last)) => Some(Select::Before(last.index, among)),
            (Select::Keys(_, high), Some(last)) => Some(Select::Keys(last.keys.key, high)),
            _ => None,
        };
        // The next page starts with the last key of this one, so that the rows of one key come together.
        if let Some(Select::Keys(last, _)) = next {
            rows.retain(|row| row.keys.key != last);
        }
        limit = limit.saturating_mul(8);
        if !rows.is_empty() {
            limit = limit.min(LARGEST_PAGE);
        }
        for row in rows {
            if !visit(row)? {
                return Ok(());
            }
        }
        let Some(next) = next else { return Ok(()) };
        select = next;
    }
}
