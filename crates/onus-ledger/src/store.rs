//! What the ledger needs of a database. A store keeps rows; it knows no rule.

use onus_core::entry::Kind;
use onus_core::{Code, Digest, Error, Result};

use crate::labels::stored_labels;
use crate::retry::{HalfDigest, TakenKey};
use crate::rows::{Row, Select, Source};

pub const FORMAT_VERSION: i64 = 3;
/// The format that brought labels. They are made from bodies, which its SQL cannot read.
pub const FORMAT_WITH_LABELS: i64 = 3;
/// A walk from the first entry does not meet them, and a search may.
pub const STRAY_ROWS: &str =
    "the store has rows that are no part of the log: before its first entry, or two in one place";

pub trait Store: Source {
    /// Makes this the only writer, until it commits or rolls back.
    fn begin_write(&self) -> Result<()>;
    /// Durable on return.
    fn commit(&self) -> Result<()>;
    fn rollback(&self);

    fn append(&self, row: Row) -> Result<()>;
    fn set_size(&self, size: u64) -> Result<()>;
    fn put_blob(&self, digest: Digest, bytes: &[u8]) -> Result<()>;

    fn put_labels(&self, index: u64, labels: &[Digest]) -> Result<()>;
    /// Of these pairs of a label and an entry's index, the index of one that the store lacks.
    fn missing_label(&self, expected: &[(Digest, u64)]) -> Result<Option<u64>>;

    /// Those of these keys that are taken.
    fn taken_keys(&self, keys: &[HalfDigest]) -> Result<Vec<TakenKey>>;
    fn all_taken_keys(&self) -> Result<Vec<TakenKey>>;
    /// Does nothing where the key is taken already.
    fn take_key(&self, taken: TakenKey) -> Result<()>;

    /// Erases an entry's body and its labels. The store refuses what no redaction names.
    fn erase_entry(&self, index: u64, labels: &[Digest]) -> Result<()>;
    fn erase_blob(&self, digest: Digest) -> Result<()>;
    /// Removes what was erased from journals. Returns false if a reader kept it from finishing.
    fn scrub(&self) -> Result<bool>;

    /// Faults of the store's own structure, such as a missing guard.
    fn faults(&self) -> Result<Vec<String>>;

    /// Whether the calling user may redact.
    fn is_owner(&self) -> Result<bool>;
}

/// Runs `work` in one transaction, which is rolled back if it fails.
pub fn writing<T>(store: &dyn Store, work: impl FnOnce() -> Result<T>) -> Result<T> {
    store.begin_write()?;
    work()
        .and_then(|value| store.commit().map(|()| value))
        .inspect_err(|_| store.rollback())
}

/// Visits each action and input with the labels that it should have.
pub fn each_events_labels(
    store: &dyn Store,
    mut visit: impl FnMut(u64, &[Digest]) -> Result<()>,
) -> Result<()> {
    for kind in [Kind::Action, Kind::Ingress] {
        store.scan(Select::kind(kind, None), &mut |row| {
            visit(row.index, &stored_labels(&row)).map(|()| true)
        })?;
    }
    Ok(())
}

/// The part of a migration that is not SQL.
pub fn finish_migration(store: &dyn Store, from: i64) -> Result<()> {
    if from < FORMAT_WITH_LABELS {
        each_events_labels(store, |index, labels| store.put_labels(index, labels))?;
    }
    Ok(())
}

pub fn check_format(place: impl std::fmt::Display, found: i64) -> Result<()> {
    if (1..=FORMAT_VERSION).contains(&found) {
        return Ok(());
    }
    let message = format!(
        "{place} has format version {found}, and this onus reads up to version {FORMAT_VERSION}"
    );
    Err(Error::not_evaluable(Code::NewerFormat, message).hint("upgrade onus"))
}

/// Databases have no unsigned numbers.
pub fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

pub fn origin_or_new(origin: Option<&str>) -> Result<String> {
    match origin {
        Some(origin) => Ok(origin.to_owned()),
        None => Ok(format!("onus/{}", crate::random::random_hex::<16>()?)),
    }
}
