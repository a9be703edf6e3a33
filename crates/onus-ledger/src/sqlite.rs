//! The embedded store: one SQLite file in WAL mode.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use onus_core::{Digest, Error, QueryId, Result};
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, params};

use crate::store::{
    Access, FORMAT_VERSION, Keys, Row, Select, Store, StoredReceipt, Visit, check_format, origin_or_new, transaction,
};

pub const FILE: &str = "ledger.db";
/// "onus" in ASCII.
const APPLICATION_ID: i64 = 0x6f6e_7573;
const SCHEMA: &str = include_str!("schema.sql");
/// Long enough to outwait the import of millions of records.
const PATIENCE: Duration = Duration::from_secs(600);
const LONG_JOURNAL_BYTES: i64 = 64 << 20;

pub fn exists(folder: &Path) -> bool {
    folder.join(FILE).exists()
}

/// The size of a new store's pages, which each commit writes whole.
#[derive(Clone, Copy)]
pub enum Pages {
    /// For a few entries at a time.
    Small = 4096,
    /// For imports.
    Large = 16384,
}

pub struct Sqlite {
    db: Connection,
    path: PathBuf,
}

impl Sqlite {
    /// `origin` and `pages` are for a store that does not exist yet.
    pub fn open(folder: &Path, origin: Option<&str>, pages: Pages) -> Result<Self> {
        let path = folder.join(FILE);
        if !path.exists() {
            let shared_with_other_files = folder.read_dir().is_ok_and(|mut entries| entries.next().is_some());
            onus_files::roots::own(|| onus_files::create_folder(folder))?;
            if !shared_with_other_files {
                std::fs::write(folder.join(".gitignore"), "*\n")
                    .map_err(|error| Error::from(error).at(folder.display()))?;
            }
        }
        let connect = |db: rusqlite::Result<Connection>| {
            Self { db: db.map_err(|error| describe(&path, &error))?, path: path.clone() }.prepared(origin, pages)
        };
        // An absolute path can never be taken for a `file:` URI.
        let absolute = std::path::absolute(&path)?;
        match connect(Connection::open(&absolute)) {
            // Reading in WAL mode needs a writable folder. With no journal there, the file alone is the whole ledger.
            Err(error) if error.code == "read-only" && path.exists() && !folder.join("ledger.db-wal").exists() => {
                let escaped = absolute.to_string_lossy().replace('%', "%25").replace('?', "%3f").replace('#', "%23");
                let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
                connect(Connection::open_with_flags(format!("file:{escaped}?immutable=1"), flags))
            }
            other => other,
        }
    }

    pub fn in_memory() -> Result<Self> {
        let path = PathBuf::from("memory");
        Self { db: Connection::open_in_memory().map_err(|error| describe(&path, &error))?, path }
            .prepared(None, Pages::Large)
    }

    fn prepared(self, origin: Option<&str>, pages: Pages) -> Result<Self> {
        self.ok(self.db.busy_timeout(PATIENCE))?;
        self.db.set_prepared_statement_cache_capacity(32);
        self.run("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA trusted_schema = OFF; PRAGMA cache_size = -16384")?;
        self.run("PRAGMA temp_store = MEMORY")?;
        if self.number("PRAGMA user_version")? == 0 {
            self.create(origin, pages)?;
        }
        if self.number("PRAGMA application_id")? != APPLICATION_ID {
            return Err(self.foreign());
        }
        check_format(self.path.display(), self.number("PRAGMA user_version")?).map(|()| self)
    }

    /// A page that many commits change is then copied from the journal once.
    pub fn with_long_journal(self) -> Result<Self> {
        let pages = LONG_JOURNAL_BYTES / self.number("PRAGMA page_size")?;
        self.run(&format!("PRAGMA wal_autocheckpoint = {pages}")).map(|()| self)
    }

    fn foreign(&self) -> Error {
        Error::unreadable(format!("{} is a database, but not an onus ledger", self.path.display()))
    }

    fn create(&self, origin: Option<&str>, pages: Pages) -> Result<()> {
        // SQLite does not wait for this lock by itself.
        let deadline = Instant::now() + PATIENCE;
        let settings = format!("PRAGMA page_size = {}; PRAGMA journal_mode = WAL", pages as u32);
        while let Err(error) = self.db.execute_batch(&settings) {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || Instant::now() > deadline {
                return Err(describe(&self.path, &error));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        transaction(self, Access::Write, || {
            if self.number("PRAGMA user_version")? != 0 {
                return Ok(());
            }
            if self.number("SELECT count(*) FROM sqlite_schema")? != 0 {
                return Err(self.foreign());
            }
            self.run(SCHEMA)?;
            self.execute("INSERT INTO head VALUES (?, 0)", [origin_or_new(origin)?])?;
            self.run(&format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}"))
        })
    }

    fn ok<T>(&self, result: rusqlite::Result<T>) -> Result<T> {
        result.map_err(|error| describe(&self.path, &error))
    }

    fn run(&self, sql: &str) -> Result<()> {
        self.ok(self.db.execute_batch(sql))
    }

    fn number(&self, sql: &str) -> Result<i64> {
        self.ok(self.db.query_row(sql, [], |row| row.get(0)))
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.ok(self.db.prepare_cached(sql).and_then(|mut statement| statement.execute(params))).map(drop)
    }

    fn column<T: rusqlite::types::FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.ok(self
            .db
            .prepare_cached(sql)
            .and_then(|mut statement| statement.query_map(params, |row| row.get(0))?.collect()))
    }

    fn select(&self, sql: &str, params: impl Params, visit: &mut Visit<'_>) -> Result<()> {
        let mut statement = self.ok(self.db.prepare_cached(sql))?;
        let mut rows = self.ok(statement.query(params))?;
        while let Some(row) = self.ok(rows.next())? {
            if !visit(self.ok(read_row(row))?)? {
                break;
            }
        }
        Ok(())
    }
}

fn read_row(row: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    let digest = |column| row.get::<_, Option<[u8; 32]>>(column).map(|bytes| bytes.map(Digest));
    // An edit made with SQL text functions turns a blob into text; reading it lets `verify` name the entry.
    let bytes = |column| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_bytes_or_null()?.map(<[u8]>::to_vec));
    Ok(Row {
        index: row.get(0)?,
        leaf: bytes(1)?.unwrap_or_default(),
        nodes: bytes(2)?.unwrap_or_default(),
        keys: Keys {
            key: Digest(row.get(3)?),
            topic: row.get(4)?,
            subject: digest(5)?,
            query: digest(6)?.map(QueryId),
        },
        body_at: row.get(7)?,
        body: bytes(8)?,
    })
}

fn describe(path: &Path, error: &rusqlite::Error) -> Error {
    let message = format!("{}: {error}", path.display());
    match error.sqlite_error_code() {
        None | Some(ErrorCode::DatabaseCorrupt) => Error::altered(message),
        Some(ErrorCode::DiskFull) => {
            Error::not_evaluable("disk-full", message).hint("nothing was written; free some space and try again")
        }
        // A journal's index that cannot grow is reported like this.
        Some(ErrorCode::SystemIoFailure) => {
            Error::not_evaluable("store", message).hint("if the disk is full, free some space and try again")
        }
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => Error::not_evaluable("read-only", message)
            .hint("check the folder's permissions, or name another ledger with --ledger"),
        Some(_) => Error::not_evaluable("store", message),
    }
}

macro_rules! rows_where {
    ($clause:literal) => {
        concat!("SELECT idx, leaf, nodes, key, topic, subject, query, body_at, body FROM entries WHERE ", $clause)
    };
}

impl Store for Sqlite {
    fn origin(&self) -> Result<String> {
        self.ok(self.db.query_row("SELECT origin FROM head", [], |row| row.get(0)))
    }

    fn size(&self) -> Result<u64> {
        self.ok(self.db.query_row("SELECT size FROM head", [], |row| row.get(0)))
    }

    fn begin(&self, access: Access) -> Result<()> {
        self.run(if access == Access::Write { "BEGIN IMMEDIATE" } else { "BEGIN" })
    }

    fn commit(&self) -> Result<()> {
        // After some errors SQLite has rolled back already, and then COMMIT fails, as it must.
        self.run("COMMIT")
    }

    fn rollback(&self) {
        // After some errors SQLite has rolled back already.
        let _ = self.run("ROLLBACK");
    }

    fn append(&self, row: &Row) -> Result<()> {
        let Keys { key, topic, subject, query } = &row.keys;
        self.execute(
            "INSERT OR FAIL INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                row.index,
                row.leaf,
                row.nodes,
                key.0,
                topic,
                subject.map(|d| d.0),
                query.map(|q| q.0.0),
                row.body_at,
                row.body
            ],
        )
    }

    fn set_size(&self, size: u64) -> Result<()> {
        self.execute("UPDATE head SET size = ?1 WHERE size <> ?1", [size])
    }

    fn scan(&self, select: Select<'_>, visit: &mut Visit<'_>) -> Result<()> {
        let signed = |index: u64| i64::try_from(index).unwrap_or(i64::MAX);
        match select {
            Select::From(index) => self.select(rows_where!("idx >= ? ORDER BY idx"), [signed(index)], visit),
            Select::Before(index) => self.select(rows_where!("idx < ? ORDER BY idx DESC"), [signed(index)], visit),
            Select::Keys(low, high) => {
                self.select(rows_where!("key BETWEEN ? AND ? ORDER BY key, idx"), [low.0, high.0], visit)
            }
            Select::Topic(topic, None) => self.select(rows_where!("topic = ? ORDER BY subject, idx"), [topic], visit),
            Select::Topic(topic, Some(subject)) => {
                self.select(rows_where!("topic = ? AND subject = ? ORDER BY idx"), params![topic, subject.0], visit)
            }
            Select::Newest(topic, subject, most) => {
                // With a bound LIMIT, SQLite would compile the statement again for each query.
                let (sql, mut left) = (rows_where!("topic = ? AND subject = ? ORDER BY idx DESC"), 1..most);
                self.select(sql, params![topic, subject.0], &mut |row| Ok(visit(row)? && left.next().is_some()))
            }
            Select::Query(query) => self.select(rows_where!("query = ? ORDER BY idx"), [query.0.0], visit),
        }
    }

    fn put_blob(&self, digest: Digest, bytes: &[u8]) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", params![digest.0, bytes])
    }

    fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>> {
        Ok(self.column("SELECT CAST(bytes AS BLOB) FROM blobs WHERE digest = ?", [digest.0])?.pop())
    }

    fn blobs_between(&self, low: Digest, high: Digest) -> Result<Vec<Digest>> {
        let digests = self.column("SELECT digest FROM blobs WHERE digest BETWEEN ? AND ?", [low.0, high.0])?;
        Ok(digests.into_iter().map(Digest).collect())
    }

    fn erase(&self, key: Digest) -> Result<()> {
        let is_redaction = "json_extract(CAST(leaf AS TEXT), '$.kind') = 'redaction'";
        self.execute(&format!("UPDATE entries SET body = NULL WHERE key = ? AND NOT {is_redaction}"), [key.0])?;
        self.execute("DELETE FROM blobs WHERE digest = ?", [key.0])
    }

    fn scrub(&self) -> Result<bool> {
        Ok(self.number("PRAGMA wal_checkpoint(TRUNCATE)")? == 0)
    }

    fn receipts(&self, keys: Option<&[&str]>) -> Result<Vec<(String, StoredReceipt)>> {
        let read = |row: &rusqlite::Row<'_>| {
            Ok((row.get(0)?, StoredReceipt { batch: Digest(row.get(1)?), first: row.get(2)?, count: row.get(3)? }))
        };
        let Some(keys) = keys else {
            return self
                .ok(self.db.prepare("SELECT * FROM receipts").and_then(|mut all| all.query_map([], read)?.collect()));
        };
        let mut one = self.ok(self.db.prepare_cached("SELECT * FROM receipts WHERE key = ?"))?;
        self.ok(keys
            .iter()
            .filter_map(|key| rusqlite::OptionalExtension::optional(one.query_row([key], read)).transpose())
            .collect())
    }

    #[cfg(unix)]
    fn is_owner(&self) -> Result<bool> {
        use std::os::unix::fs::MetadataExt;
        // A new file belongs to the user that this process runs as.
        Ok([0, self.path.metadata()?.uid()].contains(&tempfile::tempfile()?.metadata()?.uid()))
    }

    #[cfg(not(unix))]
    fn is_owner(&self) -> Result<bool> {
        Ok(true)
    }

    fn put_receipt(&self, key: &str, receipt: StoredReceipt) -> Result<()> {
        self.execute(
            "INSERT INTO receipts VALUES (?, ?, ?, ?)",
            params![key, receipt.batch.0, receipt.first, receipt.count],
        )
    }

    fn faults(&self) -> Result<Vec<String>> {
        let mut faults: Vec<String> = self.column("PRAGMA integrity_check(10)", [])?;
        faults.retain(|fault| fault != "ok");
        let definitions = "SELECT name || ' ' || sql FROM sqlite_schema WHERE sql IS NOT NULL";
        let present: Vec<String> = self.column(definitions, [])?;
        for expected in Self::in_memory()?.column::<String>(definitions, [])? {
            if !present.contains(&expected) {
                faults.push(format!(
                    "the store's `{}` was removed or changed",
                    expected.split(' ').next().unwrap_or_default()
                ));
            }
        }
        Ok(faults)
    }
}
