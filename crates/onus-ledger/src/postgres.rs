//! The store of a team: one schema in PostgreSQL. Writers take turns under an advisory lock.

mod database;
mod logins;
mod settings;
mod source;
mod tampering;

use crate::rows::Keys;
use crate::rows::Source;
use onus_core::QueryId;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;

pub use database::Database;
use onus_core::{Code, Digest, Error, Result};
use postgres::types::{FromSqlOwned, ToSql};
pub use tampering::Tampering;

use crate::retry::{HalfDigest, Receipt, RetryKey, TakenKey};
use crate::rows::{Among, Row, Select};
use crate::store::{
    FORMAT_VERSION, STRAY_ROWS, Store, check_format, finish_migration, origin_or_new, signed,
    writing,
};

/// Each makes its format version of the one before.
const MIGRATIONS: [&str; FORMAT_VERSION as usize] = [
    include_str!("postgres/1.sql"),
    include_str!("postgres/2.sql"),
    include_str!("postgres/3.sql"),
];
const TRIGGERS: [&str; 10] = [
    "entries_grow",
    "entries_erase",
    "entries_stay",
    "blobs_erase",
    "blobs_stay",
    "labels_erase",
    "labels_stay",
    "retry_keys_stay",
    "head_grows",
    "head_stays",
];
/// The lock's number is "onus" in ASCII.
const BEGIN_WRITE: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1869510003)";
const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
/// A retry writes nothing, and vouches for a commit that a synchronous standby may still lack. The server waits for its
/// standbys only after a transaction that wrote to its log.
const COMMIT_WRITE: &str = "DO $$ BEGIN
    IF txid_current_if_assigned() IS NULL AND current_setting('synchronous_standby_names') <> '' THEN
        PERFORM pg_logical_emit_message(true, 'onus', '');
    END IF;
END $$; COMMIT";
const ROWS_PER_INSERT: usize = 1024;
const BLOB_BYTES_PER_INSERT: usize = 1 << 20;

type Answer<T> = std::result::Result<T, postgres::Error>;
type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

struct Session {
    client: postgres::Client,
    prepared: HashMap<&'static str, postgres::Statement>,
}

/// What was written and not yet sent. Each table gets its rows in one statement.
#[derive(Default)]
struct Unsent {
    rows: Vec<Row>,
    labels: Vec<(Digest, u64)>,
    keys: Vec<TakenKey>,
    blobs: Vec<(Digest, Vec<u8>)>,
    blob_bytes: usize,
}

pub struct Postgres {
    database: Database,
    session: RefCell<Option<Session>>,
    is_in_transaction: Cell<bool>,
    unsent: RefCell<Unsent>,
}

impl Session {
    fn query(
        &mut self,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> Answer<Vec<postgres::Row>> {
        let statement = self.statement(sql)?;
        self.client.query(&statement, parameters)
    }

    fn statement(&mut self, sql: &'static str) -> Answer<postgres::Statement> {
        if !self.prepared.contains_key(sql) {
            self.prepared.insert(sql, self.client.prepare(sql)?);
        }
        Ok(self.prepared[sql].clone())
    }
}

/// In the select list, `unnest` hands on one row at a time instead of storing them all first.
const INSERT_ROWS: &str =
    "INSERT INTO onus.entries SELECT unnest($1::int8[]), unnest($2::bytea[]), unnest($3::bytea[]),
    unnest($4::bytea[]), unnest($5::bytea[]), unnest($6::bytea[]), unnest($7::bytea[]), unnest($8::int8[]),
    unnest($9::bytea[])";

fn each<'a, R, T>(rows: &'a [R], column: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(column).collect()
}

impl Postgres {
    fn new(database: &Database) -> Self {
        Self {
            database: database.clone(),
            session: RefCell::default(),
            is_in_transaction: Cell::default(),
            unsent: RefCell::default(),
        }
    }

    pub fn existing(database: &Database) -> Result<Option<Self>> {
        let store = Self::new(database);
        let Some(version) = store.version()? else {
            return Ok(None);
        };
        if version < FORMAT_VERSION {
            store.make_current(None).map_err(|error| match error.code {
                Code::NotAllowed => Error::not_evaluable(
                    Code::OlderFormat,
                    format!("{database} has format version {version}"),
                )
                .hint("run `onus log` once as the role that owns the ledger, which upgrades it"),
                _ => error,
            })?;
        }
        Ok(Some(store))
    }

    pub fn create(database: &Database, origin: Option<&str>) -> Result<Self> {
        let store = Self::new(database);
        store.make_current(origin).map(|()| store)
    }

    fn make_current(&self, origin: Option<&str>) -> Result<()> {
        writing(self, || {
            let found = self.version()?;
            if found.is_none() {
                self.run(MIGRATIONS[0])?;
                self.query(
                    "INSERT INTO onus.head VALUES (1, $1, 0)",
                    &[&origin_or_new(origin)?],
                )?;
            }
            let from = found.unwrap_or(1);
            for version in from..FORMAT_VERSION {
                self.run(&format!(
                    "{} UPDATE onus.head SET format = {}",
                    MIGRATIONS[version as usize],
                    version + 1
                ))?;
            }
            finish_migration(self, from)
        })
    }

    fn version(&self) -> Result<Option<i64>> {
        if !self.value("SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'onus')")? {
            return Ok(None);
        }
        let version = self.value("SELECT format FROM onus.head")?;
        check_format(&self.database, version).map(|()| Some(version))
    }

    /// Outside a transaction, a connection that was lost is opened again.
    fn with<T>(&self, work: impl Fn(&mut Session) -> Answer<T>) -> Result<T> {
        let mut slot = self.session.borrow_mut();
        if let Some(session) = &mut *slot {
            match work(session) {
                Err(_)
                    if !self.is_in_transaction.get()
                        && session.client.batch_execute("").is_err() =>
                {
                    *slot = None
                }
                result => return result.map_err(|error| self.database.describe(&error)),
            }
        }
        let session = slot.insert(Session {
            client: self.database.connect()?,
            prepared: HashMap::new(),
        });
        work(session).map_err(|error| self.database.describe(&error))
    }

    fn run(&self, sql: &str) -> Result<()> {
        self.with(|session| session.client.batch_execute(sql))
    }

    fn query(&self, sql: &'static str, parameters: Parameters<'_>) -> Result<Vec<postgres::Row>> {
        self.with(|session| session.query(sql, parameters))
    }

    fn column<T: FromSqlOwned>(
        &self,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<T>> {
        self.query(sql, parameters)?
            .iter()
            .map(|row| get(row, 0))
            .collect()
    }

    fn value<T: FromSqlOwned>(&self, sql: &'static str) -> Result<T> {
        self.column(sql, &[])?
            .pop()
            .ok_or_else(|| Error::altered(format!("{}: the log has lost its head", self.database)))
    }

    fn begin(&self, sql: &str) -> Result<()> {
        self.run(sql).inspect_err(|_| self.rollback())?;
        self.is_in_transaction.set(true);
        Ok(())
    }

    fn send_later(&self, add: impl FnOnce(&mut Unsent)) -> Result<()> {
        let mut unsent = self.unsent.borrow_mut();
        add(&mut unsent);
        let most_rows = unsent
            .rows
            .len()
            .max(unsent.labels.len())
            .max(unsent.keys.len());
        let is_full = most_rows >= ROWS_PER_INSERT || unsent.blob_bytes >= BLOB_BYTES_PER_INSERT;
        drop(unsent);
        if is_full { self.flush() } else { Ok(()) }
    }

    fn flush(&self) -> Result<()> {
        let Unsent {
            rows,
            labels,
            keys,
            blobs,
            ..
        } = self.unsent.take();
        if !rows.is_empty() {
            self.query(
                INSERT_ROWS,
                &[
                    &each(&rows, |row| signed(row.index)),
                    &each(&rows, |row| &row.leaf),
                    &each(&rows, |row| &row.nodes),
                    &each(&rows, |row| &row.keys.key.0[..]),
                    &each(&rows, |row| row.keys.topic.as_bytes()),
                    &each(&rows, |row| {
                        row.keys.subject.as_ref().map(|subject| &subject.0[..])
                    }),
                    &each(&rows, |row| {
                        row.keys.query.as_ref().map(|query| &query.0.0[..])
                    }),
                    &each(&rows, |row| row.body_at.map(signed)),
                    &each(&rows, |row| &row.body),
                ],
            )?;
        }
        if !labels.is_empty() {
            self.query(
                "INSERT INTO onus.labels SELECT unnest($1::bytea[]), unnest($2::int8[]) ON CONFLICT DO NOTHING",
                &[&each(&labels, |(label, _)| &label.0[..]), &each(&labels, |(_, index)| signed(*index))],
            )?;
        }
        if !keys.is_empty() {
            self.query(
                "INSERT INTO onus.retry_keys SELECT * FROM unnest($1::bytea[], $2::bytea[], $3::int8[], $4::int8[])
                 ON CONFLICT DO NOTHING",
                &[
                    &each(&keys, |taken| &taken.retry_key.key[..]),
                    &each(&keys, |taken| &taken.retry_key.request[..]),
                    &each(&keys, |taken| signed(taken.receipt.first)),
                    &each(&keys, |taken| signed(taken.receipt.count)),
                ],
            )?;
        }
        if !blobs.is_empty() {
            self.query(
                "INSERT INTO onus.blobs SELECT unnest($1::bytea[]), unnest($2::bytea[]) ON CONFLICT DO NOTHING",
                &[&each(&blobs, |(digest, _)| &digest.0[..]), &each(&blobs, |(_, bytes)| bytes)],
            )?;
        }
        Ok(())
    }

    /// Without the rows that are not yet sent.
    fn sent_rows(&self, select: Select<'_>, limit: u32) -> Result<Vec<Row>> {
        macro_rules! rows_of {
            ($rest:literal, $($value:expr),+) => {
                self.query(concat!("SELECT entries.* FROM ", $rest, " LIMIT $1"), &[&i64::from(limit), $(&$value),+])
            };
        }
        let found = match select {
            Select::From(index) => rows_of!("onus.entries WHERE idx >= $2 ORDER BY idx", signed(index)),
            Select::Before(index, Among::All) => {
                rows_of!("onus.entries WHERE idx < $2 ORDER BY idx DESC", signed(index))
            }
            // Without statistics the planner may prefer the primary key, and so read the whole log for a rare topic. It
            // cannot use that for a comparison of rows that starts with the topic.
            Select::Before(index, Among::Topic(topic, None)) => rows_of!(
                "onus.entries WHERE topic >= $2 AND (topic, idx) < ($2, $3) ORDER BY topic DESC, idx DESC",
                topic.as_bytes(),
                signed(index)
            ),
            Select::Before(index, Among::Topic(topic, Some(subject))) => rows_of!(
                "onus.entries WHERE topic = $2 AND subject >= $3 AND (subject, idx) < ($3, $4)
                 ORDER BY subject DESC, idx DESC",
                topic.as_bytes(),
                &subject.0[..],
                signed(index)
            ),
            Select::Before(index, Among::Label(label)) => rows_of!(
                "onus.labels, LATERAL (SELECT * FROM onus.entries WHERE idx = labels.idx LIMIT 1) entries
                 WHERE label = $2 AND labels.idx < $3 ORDER BY labels.idx DESC",
                &label.0[..],
                signed(index)
            ),
            Select::Keys(low, high) => {
                rows_of!("onus.entries WHERE key BETWEEN $2 AND $3 ORDER BY key, idx", &low.0[..], &high.0[..])
            }
            Select::Query(query) => rows_of!("onus.entries WHERE query = $2 ORDER BY idx", &query.0.0[..]),
        };
        found?.iter().map(read_row).collect()
    }
}

fn get<T: FromSqlOwned>(row: &postgres::Row, column: usize) -> Result<T> {
    row.try_get(column)
        .map_err(|error| Error::altered(format!("a table of the ledger was changed: {error}")))
}

fn digest(bytes: Vec<u8>) -> Digest {
    // One of another length finds nothing, and `verify` names its entry.
    Digest(bytes.try_into().unwrap_or_default())
}

fn read_taken_key(row: &postgres::Row) -> Result<TakenKey> {
    let half =
        |column| get::<Vec<u8>>(row, column).map(|bytes| bytes.try_into().unwrap_or_default());
    Ok(TakenKey {
        retry_key: RetryKey {
            key: half(0)?,
            request: half(1)?,
        },
        receipt: Receipt {
            first: get::<i64>(row, 2)? as u64,
            count: get::<i64>(row, 3)? as u64,
        },
    })
}

impl Store for Postgres {
    fn begin_write(&self) -> Result<()> {
        self.begin(BEGIN_WRITE)
    }

    fn commit(&self) -> Result<()> {
        self.flush()?;
        self.run(COMMIT_WRITE)?;
        self.is_in_transaction.set(false);
        Ok(())
    }

    fn rollback(&self) {
        self.unsent.take();
        self.session
            .borrow_mut()
            .take_if(|session| session.client.batch_execute("ROLLBACK").is_err());
        self.is_in_transaction.set(false);
    }

    fn append(&self, row: Row) -> Result<()> {
        self.send_later(|unsent| unsent.rows.push(row))
    }

    /// A trigger moves the head, and refuses rows that do not follow it.
    fn set_size(&self, size: u64) -> Result<()> {
        let appended = self.unsent.borrow().rows.last().map(|row| row.index + 1);
        match appended.map_or_else(|| self.size(), Ok)? {
            stored if stored == size => Ok(()),
            stored => Err(Error::altered(format!(
                "the log has {stored} entries, and should have {size}"
            ))),
        }
    }

    fn put_blob(&self, digest: Digest, bytes: &[u8]) -> Result<()> {
        self.send_later(|unsent| {
            unsent.blob_bytes += bytes.len();
            unsent.blobs.push((digest, bytes.to_vec()));
        })
    }

    fn put_labels(&self, index: u64, labels: &[Digest]) -> Result<()> {
        self.send_later(|unsent| {
            unsent
                .labels
                .extend(labels.iter().map(|label| (*label, index)))
        })
    }

    fn missing_label(&self, expected: &[(Digest, u64)]) -> Result<Option<u64>> {
        let missing: Vec<i64> = self.column(
            "SELECT wanted.idx FROM unnest($1::bytea[], $2::int8[]) wanted(label, idx)
             WHERE (SELECT 1 FROM onus.labels WHERE label = wanted.label AND idx = wanted.idx) IS NULL LIMIT 1",
            &[&each(expected, |(label, _)| &label.0[..]), &each(expected, |(_, index)| signed(*index))],
        )?;
        Ok(missing.first().map(|index| *index as u64))
    }

    fn taken_keys(&self, keys: &[HalfDigest]) -> Result<Vec<TakenKey>> {
        self.flush()?;
        let rows = self.query(
            "SELECT * FROM onus.retry_keys WHERE key = ANY($1)",
            &[&each(keys, |key| &key[..])],
        )?;
        rows.iter().map(read_taken_key).collect()
    }

    fn all_taken_keys(&self) -> Result<Vec<TakenKey>> {
        self.query("SELECT * FROM onus.retry_keys", &[])?
            .iter()
            .map(read_taken_key)
            .collect()
    }

    fn take_key(&self, taken: TakenKey) -> Result<()> {
        self.send_later(|unsent| unsent.keys.push(taken))
    }

    fn erase_entry(&self, index: u64, labels: &[Digest]) -> Result<()> {
        self.flush()?;
        self.query(
            "UPDATE onus.entries SET body = NULL WHERE idx = $1",
            &[&signed(index)],
        )?;
        let labels = each(labels, |label| &label.0[..]);
        self.query(
            "DELETE FROM onus.labels WHERE label = ANY($1) AND idx = $2",
            &[&labels, &signed(index)],
        )
        .map(drop)
    }

    fn erase_blob(&self, digest: Digest) -> Result<()> {
        self.flush()?;
        self.query(
            "DELETE FROM onus.blobs WHERE digest = $1",
            &[&&digest.0[..]],
        )
        .map(drop)
    }

    /// The server's own log and its backups keep the old bytes for as long as they are kept.
    fn scrub(&self) -> Result<bool> {
        self.run("VACUUM onus.entries, onus.blobs, onus.labels")
            .map(|()| true)
    }

    fn faults(&self) -> Result<Vec<String>> {
        let active: Vec<String> = self.column(
            "SELECT tgname::text FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
             WHERE relnamespace = 'onus'::regnamespace AND tgenabled IN ('O', 'A')",
            &[],
        )?;
        let mut faults = Vec::new();
        for name in TRIGGERS
            .iter()
            .filter(|name| !active.iter().any(|found| found == *name))
        {
            faults.push(format!("the store's `{name}` was removed or switched off"));
        }
        if self.value(
            "SELECT coalesce(min(idx) < 0 OR count(*) - 1 > max(idx), false) FROM onus.entries",
        )? {
            faults.push(STRAY_ROWS.to_owned());
        }
        Ok(faults)
    }

    fn is_owner(&self) -> Result<bool> {
        self.value("SELECT has_column_privilege('onus.entries', 'body', 'UPDATE')")
    }
}

fn read_row(row: &postgres::Row) -> Result<Row> {
    Ok(Row {
        index: get::<i64>(row, 0)?
            .try_into()
            .map_err(|_| Error::altered(STRAY_ROWS))?,
        leaf: get(row, 1)?,
        nodes: get(row, 2)?,
        keys: Keys {
            key: digest(get(row, 3)?),
            topic: String::from_utf8_lossy(&get::<Vec<u8>>(row, 4)?).into_owned(),
            subject: get::<Option<_>>(row, 5)?.map(digest),
            query: get::<Option<_>>(row, 6)?.map(digest).map(QueryId),
        },
        body_at: get::<Option<i64>>(row, 7)?.map(|index| index as u64),
        body: get(row, 8)?,
    })
}
