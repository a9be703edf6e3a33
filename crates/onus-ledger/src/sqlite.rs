//! The embedded store: one SQLite file in WAL mode.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use onus_core::{Digest, Error, QueryId, Result};
use onus_files::private;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, params};

use crate::store::{
    Access, EventRow, FORMAT_VERSION, Keys, Mark, Page, Row, STRAY_ROWS, Select, Store, StoredReceipt, Visit,
    check_format, origin_or_new, signed, transaction,
};

pub const FILE: &str = "ledger.db";
/// "onus" in ASCII.
const APPLICATION_ID: i64 = 0x6f6e_7573;
/// Each makes its format version of the one before. A new store runs them all, so it is the same as an upgraded one.
const SCHEMAS: [&str; FORMAT_VERSION as usize] = [include_str!("sqlite/1.sql"), include_str!("sqlite/2.sql")];
/// Lets version 1 be read as it is.
const AS_CURRENT: &str = "CREATE TEMP VIEW entries AS SELECT *, NULL AS receipt FROM main.entries;
                          CREATE TEMP TABLE pages (number INTEGER PRIMARY KEY, slots BLOB);
                          PRAGMA query_only = ON";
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
    Small = 8192,
    /// For imports.
    Large = 16384,
}

pub struct Sqlite {
    db: Connection,
    path: PathBuf,
}

/// Earlier releases left a ledger readable by everyone. Any other mode than the one they gave it is someone's choice.
fn tighten(folder: &Path) {
    if private::is_for_a_group(folder) || !private::replace_mode(&folder.join(FILE), 0o644, 0o600) {
        return;
    }
    for journal in ["wal", "shm"] {
        private::replace_mode(&folder.join(format!("{FILE}-{journal}")), 0o644, 0o600);
    }
    if folder.ends_with(".onus") {
        private::replace_mode(folder, 0o755, 0o700);
    }
}

impl Sqlite {
    /// `origin` and `pages` are for a store that does not exist yet.
    pub fn open(folder: &Path, origin: Option<&str>, pages: Pages) -> Result<Self> {
        let path = folder.join(FILE);
        if !path.exists() {
            let shared_with_other_files = folder.read_dir().is_ok_and(|mut entries| entries.next().is_some());
            onus_files::roots::own(|| private::create_folder(folder))?;
            if !shared_with_other_files {
                std::fs::write(folder.join(".gitignore"), "*\n")
                    .map_err(|error| Error::from(error).at(folder.display()))?;
            }
            // SQLite gives its journals this file's mode. If another process made it first, or none can, SQLite will tell.
            if private::create_new(&path).is_ok() && private::is_for_a_group(folder) {
                private::replace_mode(&path, 0o600, 0o660);
            }
        }
        tighten(folder);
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
        Self::blank()?.prepared(None, Pages::Large)
    }

    fn blank() -> Result<Self> {
        let path = PathBuf::from("memory");
        Ok(Self { db: Connection::open_in_memory().map_err(|error| describe(&path, &error))?, path })
    }

    fn prepared(self, origin: Option<&str>, pages: Pages) -> Result<Self> {
        self.ok(self.db.busy_timeout(PATIENCE))?;
        self.db.set_prepared_statement_cache_capacity(32);
        self.run("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA trusted_schema = OFF; PRAGMA cache_size = -16384")?;
        self.run("PRAGMA temp_store = MEMORY")?;
        self.use_triggers(false)?;
        if self.version()? == 0 {
            self.create(origin, pages)?;
        }
        if self.number("PRAGMA application_id")? != APPLICATION_ID {
            return Err(self.foreign());
        }
        let version = self.version()?;
        check_format(self.path.display(), version)?;
        if version < FORMAT_VERSION {
            match transaction(&self, Access::Write, || self.make_current()) {
                Err(error) if ["read-only", "disk-full", "store"].contains(&error.code) => self.run(AS_CURRENT)?,
                other => other?,
            }
        }
        Ok(self)
    }

    /// They guard against other statements than these, and rest here except while something is erased. With one before
    /// an insert, SQLite first copies each page that the row will change.
    fn use_triggers(&self, is_on: bool) -> Result<()> {
        self.ok(self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, is_on)).map(drop)
    }

    fn version(&self) -> Result<i64> {
        self.number("PRAGMA user_version")
    }

    /// What was tampered with stays a fault, though an upgrade would make it anew.
    fn make_current(&self) -> Result<()> {
        let before = self.changed_definitions()?;
        self.upgrade(self.version()?, FORMAT_VERSION)?;
        let after = self.changed_definitions()?;
        let mut mended = before.iter().filter(|name| !after.contains(name));
        mended.try_for_each(|name| self.run(&format!("DROP TRIGGER IF EXISTS {name}; DROP INDEX IF EXISTS {name}")))
    }

    /// The names of the tables, indexes and triggers that are not as the store's version defines them.
    fn changed_definitions(&self) -> Result<Vec<String>> {
        let definitions = |store: &Self| {
            let sql = "SELECT name, sql FROM main.sqlite_schema WHERE sql IS NOT NULL";
            store.all(sql, [], |row| <(String, String)>::try_from(row))
        };
        let (present, model) = (definitions(self)?, Self::blank()?);
        model.upgrade(0, self.version()?.min(FORMAT_VERSION))?;
        Ok(definitions(&model)?
            .into_iter()
            .filter(|expected| !present.contains(expected))
            .map(|(name, _)| name)
            .collect())
    }

    fn upgrade(&self, from: i64, to: i64) -> Result<()> {
        (from..to).try_for_each(|at| self.run(&format!("{} PRAGMA user_version = {}", SCHEMAS[at as usize], at + 1)))
    }

    /// For a connection that only appends. A page that many commits change is copied from the journal once, and
    /// few pages are kept.
    pub fn for_appending(self) -> Result<Self> {
        // Where opening could not upgrade it, this says why.
        if self.version()? < FORMAT_VERSION {
            transaction(&self, Access::Write, || self.make_current())?;
        }
        let pages = LONG_JOURNAL_BYTES / self.number("PRAGMA page_size")?;
        self.run(&format!("PRAGMA wal_autocheckpoint = {pages}; PRAGMA cache_size = -1024")).map(|()| self)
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
            if self.version()? != 0 {
                return Ok(());
            }
            if self.number("SELECT count(*) FROM sqlite_schema")? != 0 {
                return Err(self.foreign());
            }
            self.upgrade(0, FORMAT_VERSION)?;
            self.execute("INSERT INTO head VALUES (?, 0)", [origin_or_new(origin)?])?;
            self.run(&format!("PRAGMA application_id = {APPLICATION_ID}"))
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

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.ok(self.db.prepare_cached(sql).and_then(|mut statement| statement.query_map(params, read)?.collect()))
    }

    fn column<T: rusqlite::types::FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.all(sql, params, |row| row.get(0))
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
        receipt: digest(9)?,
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
            .hint("check the folder's permissions and free space, or name another ledger with --ledger"),
        Some(_) => Error::not_evaluable("store", message),
    }
}

macro_rules! rows_where {
    ($clause:literal) => {
        concat!(
            "SELECT idx, leaf, nodes, key, topic, subject, query, body_at, body, receipt FROM entries WHERE ",
            $clause
        )
    };
}

impl Store for Sqlite {
    fn origin(&self) -> Result<String> {
        self.ok(self.db.query_row("SELECT origin FROM head", [], |row| row.get(0)))
    }

    fn size(&self) -> Result<u64> {
        self.ok(self
            .db
            .prepare_cached("SELECT size FROM head")
            .and_then(|mut size| size.query_row([], |row| row.get(0))))
    }

    fn begin(&self, access: Access) -> Result<()> {
        self.execute(if access == Access::Write { "BEGIN IMMEDIATE" } else { "BEGIN" }, [])
    }

    fn commit(&self) -> Result<()> {
        // After some errors SQLite has rolled back already, and then COMMIT fails, as it must.
        self.execute("COMMIT", [])
    }

    fn rollback(&self) {
        // After some errors SQLite has rolled back already.
        let _ = self.run("ROLLBACK");
    }

    fn append(&self, row: &Row) -> Result<()> {
        let Keys { key, topic, subject, query } = &row.keys;
        self.execute(
            "INSERT OR FAIL INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                row.index,
                row.leaf,
                row.nodes,
                key.0,
                topic,
                subject.map(|d| d.0),
                query.map(|q| q.0.0),
                row.body_at,
                row.body,
                row.receipt.map(|receipt| receipt.0)
            ],
        )
    }

    fn set_size(&self, size: u64) -> Result<()> {
        match self.size()? {
            stored if stored < size => self.execute("UPDATE head SET size = ?", [size]),
            stored if stored == size => Ok(()),
            stored => Err(Error::altered(format!("the log has {stored} entries, and cannot shrink to {size}"))),
        }
    }

    fn scan(&self, select: Select<'_>, visit: &mut Visit<'_>) -> Result<()> {
        match select {
            Select::From(index) => self.select(rows_where!("idx >= ? ORDER BY idx"), [signed(index)], visit),
            Select::Before(index) => self.select(rows_where!("idx < ? ORDER BY idx DESC"), [signed(index)], visit),
            Select::Keys(low, high) => self.select(
                rows_where!("key BETWEEN ? AND ? AND receipt IS NULL ORDER BY key, idx"),
                [low.0, high.0],
                visit,
            ),
            Select::Topic(topic, None) => self.select(
                rows_where!(
                    "topic = ? AND (subject IS NOT NULL OR receipt IS NULL OR topic <> 'action') ORDER BY subject, idx"
                ),
                [topic],
                visit,
            ),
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

    fn marks(&self, indexes: Range<u64>) -> Result<Vec<Mark>> {
        self.all(
            "SELECT idx, key, receipt FROM entries WHERE idx >= ? AND idx < ? AND receipt IS NOT NULL",
            [indexes.start, indexes.end].map(signed),
            |row| Ok(Mark { index: row.get(0)?, key: Digest(row.get(1)?), receipt: Digest(row.get(2)?) }),
        )
    }

    fn pages(&self, numbers: Range<u64>) -> Result<Vec<Page>> {
        self.all(
            "SELECT number, CAST(slots AS BLOB) FROM pages WHERE number >= ? AND number < ? ORDER BY number",
            [numbers.start, numbers.end],
            |row| Ok(Page { number: row.get(0)?, slots: row.get(1)? }),
        )
    }

    fn put_pages(&self, pages: &[Page]) -> Result<()> {
        let put =
            |page: &Page| self.execute("INSERT OR FAIL INTO pages VALUES (?, ?)", params![page.number, page.slots]);
        pages.iter().try_for_each(put)
    }

    fn append_after(&self, peak: Digest, rows: &[EventRow<'_>], pages: &[Page]) -> Result<bool> {
        let Some(first) = rows.first() else { return Ok(false) };
        transaction(self, Access::Write, || {
            let last = "SELECT size FROM head, entries WHERE idx = size - 1 AND substr(nodes, -32) = ?";
            if self.column::<u64>(last, [peak.0])? != [first.index] {
                return Ok(false);
            }
            let sql = "INSERT OR FAIL INTO entries VALUES (?, ?, ?, ?, ?, ?, NULL, NULL, ?, ?)";
            let mut insert = self.ok(self.db.prepare_cached(sql))?;
            for EventRow { index, leaf, nodes, keys, body, receipt } in rows {
                let subject = keys.subject.map(|subject| subject.0);
                self.ok(insert.execute((index, leaf, nodes, keys.key.0, &keys.topic, subject, body, receipt.0)))?;
            }
            self.put_pages(pages)?;
            self.set_size(first.index + rows.len() as u64).map(|()| true)
        })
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

    fn erase(&self, key: Digest, entries: &[u64]) -> Result<()> {
        self.use_triggers(true)?;
        let erased = entries
            .iter()
            .try_for_each(|index| self.execute("UPDATE entries SET body = NULL WHERE idx = ?", [index]))
            .and_then(|()| self.execute("DELETE FROM blobs WHERE digest = ?", [key.0]));
        self.use_triggers(false).and(erased)
    }

    fn scrub(&self) -> Result<bool> {
        Ok(self.number("PRAGMA wal_checkpoint(TRUNCATE)")? == 0)
    }

    fn receipts(&self, key: Option<&str>) -> Result<Vec<(String, StoredReceipt)>> {
        let read = |row: &rusqlite::Row<'_>| {
            Ok((row.get(0)?, StoredReceipt { batch: Digest(row.get(1)?), first: row.get(2)?, count: row.get(3)? }))
        };
        match key {
            Some(key) => self.all("SELECT * FROM receipts WHERE key = ?", [key], read),
            None => self.all("SELECT * FROM receipts", [], read),
        }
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
        faults.extend(self.column::<String>("SELECT ? FROM entries WHERE idx < 0 LIMIT 1", [STRAY_ROWS])?);
        faults.extend(
            self.changed_definitions()?.iter().map(|name| format!("the store's `{name}` was removed or changed")),
        );
        Ok(faults)
    }
}
