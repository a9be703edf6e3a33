//! What the ledger needs of a database. A store keeps rows; it knows no rule.

use std::collections::BTreeSet;
use std::ops::Range;

use onus_core::entry::Kind;
use onus_core::{Digest, Error, QueryId, Result};
use serde::{Deserialize, Serialize};

pub const FORMAT_VERSION: i64 = 2;
/// A walk from the first entry does not meet them, and a search may.
pub const STRAY_ROWS: &str =
    "the store has rows that are no part of the log: before its first entry, or two in one place";
const FIRST_PAGE_BACK: u32 = 64;

/// The columns by which an entry is found. All can be rebuilt from its body, and `verify` checks that.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keys {
    /// The id of the record or unknown, or of what a redaction erased.
    pub key: Digest,
    /// A record's operation; for other entries, their kind.
    pub topic: String,
    pub subject: Option<Digest>,
    pub query: Option<QueryId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub index: u64,
    #[serde(with = "crate::protocol::bytes")]
    pub leaf: Vec<u8>,
    /// The tree hashes that this leaf completed; see `Frontier::push`.
    #[serde(with = "crate::protocol::bytes")]
    pub nodes: Vec<u8>,
    pub keys: Keys,
    /// Absent where it was erased, or where an earlier entry holds it.
    #[serde(with = "crate::protocol::optional_bytes")]
    pub body: Option<Vec<u8>>,
    /// The earlier entry that holds the body.
    pub body_at: Option<u64>,
    /// Only an event has one, and is then found through the runs instead of [`Select::Keys`].
    #[serde(default)]
    pub receipt: Option<Digest>,
}

/// The row of a new event, which has no query. It is not copied on the way to the store.
pub struct EventRow<'a> {
    pub index: u64,
    pub leaf: &'a [u8],
    pub nodes: &'a [u8],
    pub keys: &'a Keys,
    pub body: &'a [u8],
    pub receipt: Digest,
}

impl EventRow<'_> {
    pub fn mark(&self) -> Mark {
        Mark { index: self.index, key: self.keys.key, receipt: self.receipt }
    }

    pub fn to_row(&self) -> Row {
        Row {
            index: self.index,
            leaf: self.leaf.to_vec(),
            nodes: self.nodes.to_vec(),
            keys: self.keys.clone(),
            body: Some(self.body.to_vec()),
            body_at: None,
            receipt: Some(self.receipt),
        }
    }
}

/// What the runs need of a row that has a receipt.
pub struct Mark {
    pub index: u64,
    pub key: Digest,
    pub receipt: Digest,
}

/// A part of a run.
#[derive(PartialEq, Eq)]
pub struct Page {
    pub number: u64,
    pub slots: Vec<u8>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Select<'a> {
    /// By index, from this one upward.
    From(u64),
    /// By index, from just below this one downward.
    Before(u64),
    /// The rows without a receipt, by key and then index, both ends included.
    Keys(Digest, Digest),
    /// By subject and then index. An action with a receipt and no subject is left out, and found through the runs.
    Topic(&'a str, Option<Digest>),
    Query(QueryId),
    /// At most so many of one topic and subject, from the newest downward.
    Newest(&'a str, Digest, u32),
}

impl Select<'_> {
    pub const ALL_KEYS: Self = Self::Keys(Digest([0; 32]), Digest([0xff; 32]));

    pub fn key(key: Digest) -> Self {
        Self::Keys(key, key)
    }

    pub fn kind(kind: Kind, subject: Option<Digest>) -> Self {
        Self::Topic(kind.as_str(), subject)
    }
}

/// Returns whether to go on.
pub type Visit<'a> = dyn FnMut(Row) -> Result<bool> + 'a;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// One consistent view, while others write.
    Read,
    /// The only writer, until commit or rollback.
    Write,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoredReceipt {
    pub batch: Digest,
    pub first: u64,
    pub count: u64,
}

pub trait Store: Send {
    fn origin(&self) -> Result<String>;
    /// The number of entries, kept apart from them so that a lost last row shows.
    fn size(&self) -> Result<u64>;

    fn begin(&self, access: Access) -> Result<()>;
    /// Durable on return.
    fn commit(&self) -> Result<()>;
    fn rollback(&self);

    fn append(&self, row: &Row) -> Result<()>;
    fn set_size(&self, size: u64) -> Result<()>;
    fn scan(&self, select: Select<'_>, visit: &mut Visit<'_>) -> Result<()>;

    fn marks(&self, indexes: Range<u64>) -> Result<Vec<Mark>>;
    /// In the order of their numbers.
    fn pages(&self, numbers: Range<u64>) -> Result<Vec<Page>>;
    fn put_pages(&self, pages: &[Page]) -> Result<()>;

    /// A whole transaction: appends events, with the pages of a span that they fill, if the entry before them is the
    /// last and ends in that hash.
    fn append_after(&self, peak: Digest, rows: &[EventRow<'_>], pages: &[Page]) -> Result<bool>;

    fn put_blob(&self, digest: Digest, bytes: &[u8]) -> Result<()>;
    fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>>;
    fn blobs_between(&self, low: Digest, high: Digest) -> Result<Vec<Digest>>;

    /// Erases the bodies of these entries, and the blob under `key`. The store refuses what no redaction names.
    fn erase(&self, key: Digest, entries: &[u64]) -> Result<()>;
    /// Removes what was erased from journals. Returns false if a reader kept it from finishing.
    fn scrub(&self) -> Result<bool>;

    /// The receipt of the batch under that key, or all.
    fn receipts(&self, key: Option<&str>) -> Result<Vec<(String, StoredReceipt)>>;
    fn put_receipt(&self, key: &str, receipt: StoredReceipt) -> Result<()>;

    /// Faults of the store's own structure, such as a missing guard.
    fn faults(&self) -> Result<Vec<String>>;

    /// Whether the calling user may redact.
    fn is_owner(&self) -> Result<bool>;

    fn remote(&self) -> Option<&crate::Remote> {
        None
    }

    fn rows(&self, select: Select<'_>) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.scan(select, &mut |row| {
            rows.push(row);
            Ok(true)
        })?;
        Ok(rows)
    }

    /// No more rows are read than these.
    fn first(&self, select: Select<'_>, most: u32) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.scan(select, &mut |row| {
            rows.push(row);
            Ok(rows.len() < most as usize)
        })?;
        Ok(rows)
    }

    /// All the rows, if they are fewer than `many`.
    fn few(&self, select: Select<'_>, many: u32) -> Result<Option<Vec<Row>>> {
        Ok(Some(self.first(select, many)?).filter(|rows| rows.len() < many as usize))
    }

    fn row(&self, index: u64) -> Result<Option<Row>> {
        let mut found = None;
        self.scan(Select::From(index), &mut |row| {
            found = Some(row).filter(|row| row.index == index);
            Ok(false)
        })?;
        Ok(found)
    }
}

/// Visits the rows at these indexes, newest first, and says whether to go on. Those that lie close come in one read.
pub fn scan_back(store: &dyn Store, mut indexes: BTreeSet<u64>, visit: &mut Visit<'_>) -> Result<bool> {
    let mut go_on = true;
    while go_on && let Some(newest) = indexes.pop_last() {
        store.scan(Select::Before(newest + 1), &mut |row| {
            let index = row.index;
            if index == newest || indexes.remove(&index) {
                go_on = visit(row)?;
            }
            Ok(go_on && indexes.last().is_some_and(|next| *next < index && index - next < u64::from(FIRST_PAGE_BACK)))
        })?;
    }
    Ok(go_on)
}

/// Runs `work` in one transaction, which is rolled back if it fails.
pub fn transaction<T>(store: &dyn Store, access: Access, work: impl FnOnce() -> Result<T>) -> Result<T> {
    store.begin(access)?;
    work().and_then(|value| store.commit().map(|()| value)).inspect_err(|_| store.rollback())
}

pub fn check_format(place: impl std::fmt::Display, found: i64) -> Result<()> {
    if (1..=FORMAT_VERSION).contains(&found) {
        return Ok(());
    }
    let message = format!("{place} has format version {found}, and this onus reads up to version {FORMAT_VERSION}");
    Err(Error::not_evaluable("newer-format", message).hint("upgrade onus"))
}

/// Databases have no unsigned numbers.
pub fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

pub fn origin_or_new(origin: Option<&str>) -> Result<String> {
    origin.map_or_else(|| Ok(format!("onus/{}", crate::random_hex::<16>()?)), |origin| Ok(origin.to_owned()))
}

/// A scan for a store across a connection: `fetch` gives the first rows of a selection, in pages that grow.
pub fn scan_in_pages(
    mut select: Select<'_>,
    visit: &mut Visit<'_>,
    fetch: impl Fn(Select<'_>, u32) -> Result<Vec<Row>>,
) -> Result<()> {
    const LARGEST_PAGE: u32 = 2048;
    let mut limit = match select {
        Select::From(_) => 1,
        Select::Before(_) => FIRST_PAGE_BACK,
        Select::Keys(low, high) if low != high => 16,
        _ => u32::MAX,
    };
    loop {
        let mut rows = fetch(select, limit)?;
        let next = rows.last().filter(|_| rows.len() >= limit as usize).map(|last| match select {
            Select::From(_) => Select::From(last.index + 1),
            Select::Keys(_, high) => Select::Keys(last.keys.key, high),
            _ => Select::Before(last.index),
        });
        // The rows of one key come in one page.
        if let Some(Select::Keys(last, _)) = next {
            rows.retain(|row| row.keys.key != last);
        }
        limit = if rows.is_empty() { limit.saturating_mul(8) } else { limit.saturating_mul(8).min(LARGEST_PAGE) };
        for row in rows {
            if !visit(row)? {
                return Ok(());
            }
        }
        let Some(next) = next else { return Ok(()) };
        select = next;
    }
}
