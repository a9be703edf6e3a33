//! The store of a team: one schema in PostgreSQL. Writers take turns under an advisory lock.

mod database;
mod events;
mod logins;
mod settings;
mod tampering;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;

pub use database::Database;
use onus_core::{Digest, Error, QueryId, Result};
use postgres::types::{FromSqlOwned, ToSql};
pub use tampering::Tampering;

use crate::store::{
    Access, EventRow, FORMAT_VERSION, Keys, Mark, Page, Row, STRAY_ROWS, Select, Store, StoredReceipt, Visit,
    check_format, origin_or_new, scan_in_pages, signed, transaction,
};

/// Each makes its format version of the one before.
const SCHEMAS: [&str; FORMAT_VERSION as usize] = [include_str!("postgres/1.sql"), include_str!("postgres/2.sql")];
const TRIGGERS: [&str; 10] = [
    "entries_keep_receipt",
    "pages_stay",
    "entries_grow",
    "entries_erase",
    "blobs_erase",
    "head_grows",
    "entries_stay",
    "blobs_stay",
    "receipts_stay",
    "head_stays",
];
/// The lock's number is "onus" in ASCII.
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1869510003)";
const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
/// COMMIT alone would end a failed transaction without an error.
const COMMIT_READ: &str = "SELECT; COMMIT";
/// A retry writes nothing, and vouches for a commit that a synchronous standby may still lack. The server waits for its
/// standbys only after a transaction that wrote to its log.
const COMMIT_WRITE: &str = "DO $$ BEGIN
    IF txid_current_if_assigned() IS NULL AND current_setting('synchronous_standby_names') <> '' THEN
        PERFORM pg_logical_emit_message(true, 'onus', '');
    END IF;
END $$; COMMIT";
const ROWS_PER_INSERT: usize = 1024;

type Answer<T> = std::result::Result<T, postgres::Error>;
type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

struct Session {
    client: postgres::Client,
    prepared: HashMap<&'static str, postgres::Statement>,
}

pub struct Postgres {
    database: Database,
    session: RefCell<Option<Session>>,
    transaction: Cell<Option<Access>>,
    /// Appended, and not yet sent.
    rows: RefCell<Vec<Row>>,
    receipts: RefCell<Vec<(String, StoredReceipt)>>,
}

impl Session {
    fn query(&mut self, sql: &'static str, parameters: Parameters<'_>) -> Answer<Vec<postgres::Row>> {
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
    unnest($9::bytea[]), unnest($10::bytea[])";

fn each<'a, R, T>(rows: &'a [R], column: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(column).collect()
}

impl Postgres {
    fn new(database: &Database) -> Self {
        Self {
            database: database.clone(),
            session: RefCell::default(),
            transaction: Cell::default(),
            rows: RefCell::default(),
            receipts: RefCell::default(),
        }
    }

    pub fn existing(database: &Database) -> Result<Option<Self>> {
        let store = Self::new(database);
        let Some(version) = store.version()? else { return Ok(None) };
        if version < FORMAT_VERSION {
            store.make_current(None).map_err(|error| match error.code {
                "not-allowed" => {
                    Error::not_evaluable("older-format", format!("{database} has format version {version}"))
                        .hint("run `onus log` once as the role that owns the ledger, which upgrades it")
                }
                _ => error,
            })?;
        } else if store.may_renew_trigger()? {
            store.make_current(None)?;
        }
        Ok(Some(store))
    }

    pub fn create(database: &Database, origin: Option<&str>) -> Result<Self> {
        let store = Self::new(database);
        store.make_current(origin).map(|()| store)
    }

    fn make_current(&self, origin: Option<&str>) -> Result<()> {
        transaction(self, Access::Write, || {
            let found = self.version()?;
            if found.is_none() {
                self.run(SCHEMAS[0])?;
                self.query("INSERT INTO onus.head VALUES (1, $1, 0)", &[&origin_or_new(origin)?])?;
            }
            (found.unwrap_or(1)..FORMAT_VERSION).try_for_each(|at| {
                self.run(&format!("{} UPDATE onus.head SET format = {}", SCHEMAS[at as usize], at + 1))
            })?;
            if self.may_renew_trigger()? { self.run(include_str!("postgres/grow.sql")) } else { Ok(()) }
        })
    }

    fn may_renew_trigger(&self) -> Result<bool> {
        self.value(
            "SELECT EXISTS (SELECT FROM pg_proc WHERE oid = to_regprocedure('onus.grow()')
             AND prosrc NOT LIKE '%TG_TABLE_SCHEMA%' AND pg_has_role(proowner, 'USAGE')
             AND has_schema_privilege(pronamespace, 'CREATE'))
             AND current_setting('transaction_read_only') = 'off'",
        )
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
                Err(_) if self.transaction.get().is_none() && session.client.batch_execute("").is_err() => *slot = None,
                result => return result.map_err(|error| self.database.describe(&error)),
            }
        }
        let session = slot.insert(Session { client: self.database.connect()?, prepared: HashMap::new() });
        work(session).map_err(|error| self.database.describe(&error))
    }

    fn run(&self, sql: &str) -> Result<()> {
        self.with(|session| session.client.batch_execute(sql))
    }

    fn query(&self, sql: &'static str, parameters: Parameters<'_>) -> Result<Vec<postgres::Row>> {
        self.with(|session| session.query(sql, parameters))
    }

    fn column<T: FromSqlOwned>(&self, sql: &'static str, parameters: Parameters<'_>) -> Result<Vec<T>> {
        self.query(sql, parameters)?.iter().map(|row| get(row, 0)).collect()
    }

    fn value<T: FromSqlOwned>(&self, sql: &'static str) -> Result<T> {
        self.column(sql, &[])?
            .pop()
            .ok_or_else(|| Error::altered(format!("{}: the log has lost its head", self.database)))
    }

    fn flush(&self) -> Result<()> {
        let (rows, receipts) = (self.rows.take(), self.receipts.take());
        if !rows.is_empty() {
            self.query(
                INSERT_ROWS,
                &[
                    &each(&rows, |row| signed(row.index)),
                    &each(&rows, |row| &row.leaf),
                    &each(&rows, |row| &row.nodes),
                    &each(&rows, |row| &row.keys.key.0[..]),
                    &each(&rows, |row| row.keys.topic.as_bytes()),
                    &each(&rows, |row| row.keys.subject.as_ref().map(|subject| &subject.0[..])),
                    &each(&rows, |row| row.keys.query.as_ref().map(|query| &query.0.0[..])),
                    &each(&rows, |row| row.body_at.map(signed)),
                    &each(&rows, |row| &row.body),
                    &each(&rows, |row| row.receipt.as_ref().map_or(&[][..], |receipt| &receipt.0[..])),
                ],
            )?;
        }
        if !receipts.is_empty() {
            self.query(
                "INSERT INTO onus.receipts SELECT * FROM unnest($1::text[], $2::bytea[], $3::int8[], $4::int8[])",
                &[
                    &each(&receipts, |(key, _)| key),
                    &each(&receipts, |(_, receipt)| &receipt.batch.0[..]),
                    &each(&receipts, |(_, receipt)| signed(receipt.first)),
                    &each(&receipts, |(_, receipt)| signed(receipt.count)),
                ],
            )?;
        }
        Ok(())
    }

    fn page(&self, select: Select<'_>, limit: u32) -> Result<Vec<Row>> {
        macro_rules! rows_where {
            ($clause:literal, $limit:expr, $($value:expr),+) => {
                self.query(concat!("SELECT * FROM onus.entries WHERE ", $clause, " LIMIT $1"), &[&i64::from($limit), $(&$value),+])
            };
        }
        let found = match select {
            Select::From(index) => rows_where!("idx >= $2 ORDER BY idx", limit, signed(index)),
            Select::Before(index) => rows_where!("idx < $2 ORDER BY idx DESC", limit, signed(index)),
            Select::Keys(low, high) => {
                rows_where!("key BETWEEN $2 AND $3 AND receipt = '' ORDER BY key, idx", limit, &low.0[..], &high.0[..])
            }
            Select::Topic(topic, None) => rows_where!(
                "topic = $2 AND (subject IS NOT NULL OR receipt = '' OR topic <> 'action') ORDER BY subject, idx",
                limit,
                topic.as_bytes()
            ),
            Select::Topic(topic, Some(subject)) => {
                rows_where!("topic = $2 AND subject = $3 ORDER BY idx", limit, topic.as_bytes(), &subject.0[..])
            }
            Select::Newest(topic, subject, most) => {
                rows_where!(
                    "topic = $2 AND subject = $3 ORDER BY idx DESC",
                    most.min(limit),
                    topic.as_bytes(),
                    &subject.0[..]
                )
            }
            Select::Query(query) => rows_where!("query = $2 ORDER BY idx", limit, &query.0.0[..]),
        };
        found?.iter().map(read_row).collect()
    }
}

fn get<T: FromSqlOwned>(row: &postgres::Row, column: usize) -> Result<T> {
    row.try_get(column).map_err(|error| Error::altered(format!("a table of the ledger was changed: {error}")))
}

fn digest(bytes: Vec<u8>) -> Digest {
    // One of another length finds nothing, and `verify` names its entry.
    Digest(bytes.try_into().unwrap_or_default())
}

fn read_row(row: &postgres::Row) -> Result<Row> {
    Ok(Row {
        index: get::<i64>(row, 0)?.try_into().map_err(|_| Error::altered(STRAY_ROWS))?,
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
        receipt: Some(get::<Vec<u8>>(row, 9)?).filter(|bytes| !bytes.is_empty()).map(digest),
    })
}

impl Store for Postgres {
    fn origin(&self) -> Result<String> {
        self.value("SELECT origin FROM onus.head")
    }

    fn size(&self) -> Result<u64> {
        self.flush()?;
        self.value("SELECT size FROM onus.head").map(|size: i64| size as u64)
    }

    fn begin(&self, access: Access) -> Result<()> {
        self.run(if access == Access::Write { BEGIN_WRITE } else { BEGIN_READ }).inspect_err(|_| self.rollback())?;
        self.transaction.set(Some(access));
        Ok(())
    }

    fn commit(&self) -> Result<()> {
        self.flush()?;
        self.run(if self.transaction.get() == Some(Access::Write) { COMMIT_WRITE } else { COMMIT_READ })?;
        self.transaction.set(None);
        Ok(())
    }

    fn rollback(&self) {
        drop((self.rows.take(), self.receipts.take()));
        self.session.borrow_mut().take_if(|session| session.client.batch_execute("ROLLBACK").is_err());
        self.transaction.set(None);
    }

    fn append(&self, row: &Row) -> Result<()> {
        self.rows.borrow_mut().push(row.clone());
        if self.rows.borrow().len() < ROWS_PER_INSERT { Ok(()) } else { self.flush() }
    }

    /// A trigger moves the head, and refuses rows that do not follow it.
    fn set_size(&self, size: u64) -> Result<()> {
        let appended = self.rows.borrow().last().map(|row| row.index + 1);
        match appended.map_or_else(|| self.size(), Ok)? {
            stored if stored == size => Ok(()),
            stored => Err(Error::altered(format!("the log has {stored} entries, and should have {size}"))),
        }
    }

    fn first(&self, select: Select<'_>, most: u32) -> Result<Vec<Row>> {
        self.flush().and_then(|()| self.page(select, most))
    }

    fn scan(&self, select: Select<'_>, visit: &mut Visit<'_>) -> Result<()> {
        scan_in_pages(select, visit, |select, limit| match select {
            // An import asks this of each record, and must not send them one by one.
            Select::Keys(key, same) if key == same && limit == u32::MAX => {
                let mut rows = self.page(select, limit)?;
                rows.extend(
                    self.rows.borrow().iter().filter(|row| row.keys.key == key && row.receipt.is_none()).cloned(),
                );
                Ok(rows)
            }
            _ => self.first(select, limit),
        })
    }

    fn marks(&self, indexes: Range<u64>) -> Result<Vec<Mark>> {
        self.flush()?;
        let sql = "SELECT idx, key, receipt FROM onus.entries WHERE idx >= $1 AND idx < $2 AND receipt <> ''";
        let read = |row: &postgres::Row| {
            Ok(Mark { index: get::<i64>(row, 0)? as u64, key: digest(get(row, 1)?), receipt: digest(get(row, 2)?) })
        };
        self.query(sql, &[&signed(indexes.start), &signed(indexes.end)])?.iter().map(read).collect()
    }

    fn pages(&self, numbers: Range<u64>) -> Result<Vec<Page>> {
        let sql = "SELECT * FROM onus.pages WHERE number >= $1 AND number < $2 ORDER BY number";
        let read = |row: &postgres::Row| Ok(Page { number: get::<i64>(row, 0)? as u64, slots: get(row, 1)? });
        self.query(sql, &[&signed(numbers.start), &signed(numbers.end)])?.iter().map(read).collect()
    }

    fn put_pages(&self, pages: &[Page]) -> Result<()> {
        if pages.is_empty() {
            return Ok(());
        }
        let columns: Parameters<'_> = &[&each(pages, |page| signed(page.number)), &each(pages, |page| &page.slots)];
        self.query("INSERT INTO onus.pages SELECT unnest($1::int8[]), unnest($2::bytea[])", columns).map(drop)
    }

    fn append_after(&self, peak: Digest, rows: &[EventRow<'_>], pages: &[Page]) -> Result<bool> {
        self.append_at_once(peak, rows, pages)
    }

    fn put_blob(&self, digest: Digest, bytes: &[u8]) -> Result<()> {
        self.query("INSERT INTO onus.blobs VALUES ($1, $2) ON CONFLICT DO NOTHING", &[&&digest.0[..], &bytes]).map(drop)
    }

    fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>> {
        Ok(self.column("SELECT bytes FROM onus.blobs WHERE digest = $1", &[&&digest.0[..]])?.pop())
    }

    fn blobs_between(&self, low: Digest, high: Digest) -> Result<Vec<Digest>> {
        let found =
            self.column("SELECT digest FROM onus.blobs WHERE digest BETWEEN $1 AND $2", &[&&low.0[..], &&high.0[..]])?;
        Ok(found.into_iter().map(digest).collect())
    }

    fn erase(&self, key: Digest, entries: &[u64]) -> Result<()> {
        self.flush()?;
        self.query("UPDATE onus.entries SET body = NULL WHERE idx = ANY($1)", &[&each(entries, |at| signed(*at))])?;
        self.query("DELETE FROM onus.blobs WHERE digest = $1", &[&&key.0[..]]).map(drop)
    }

    /// The server's own log and its backups keep the old bytes for as long as they are kept.
    fn scrub(&self) -> Result<bool> {
        self.run("VACUUM onus.entries, onus.blobs").map(|()| true)
    }

    fn receipts(&self, key: Option<&str>) -> Result<Vec<(String, StoredReceipt)>> {
        let rows = match key {
            Some(key) => self.query("SELECT * FROM onus.receipts WHERE key = $1", &[&key])?,
            None => self.query("SELECT * FROM onus.receipts", &[])?,
        };
        let read = |row: &postgres::Row| {
            let (first, count) = (get::<i64>(row, 2)? as u64, get::<i64>(row, 3)? as u64);
            Ok((get(row, 0)?, StoredReceipt { batch: digest(get(row, 1)?), first, count }))
        };
        rows.iter().map(read).collect()
    }

    fn put_receipt(&self, key: &str, receipt: StoredReceipt) -> Result<()> {
        self.receipts.borrow_mut().push((key.to_owned(), receipt));
        Ok(())
    }

    fn faults(&self) -> Result<Vec<String>> {
        let active: Vec<String> = self.column(
            "SELECT tgname::text FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
             WHERE relnamespace = 'onus'::regnamespace AND tgenabled IN ('O', 'A')",
            &[],
        )?;
        let absent = TRIGGERS.iter().filter(|name| !active.iter().any(|found| found == *name));
        let has_strays =
            self.value("SELECT coalesce(min(idx) < 0 OR count(*) - 1 > max(idx), false) FROM onus.entries")?;
        let strays = bool::then(has_strays, || STRAY_ROWS.to_owned());
        Ok(absent.map(|name| format!("the store's `{name}` was removed or switched off")).chain(strays).collect())
    }

    fn is_owner(&self) -> Result<bool> {
        self.value("SELECT has_column_privilege('onus.entries', 'body', 'UPDATE')")
    }
}
