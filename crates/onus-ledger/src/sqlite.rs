//! The embedded store: one SQLite file in WAL mode.

mod source;

use crate::rows::Source;
use onus_core::QueryId;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use onus_core::{Code, Digest, Error, Result};
use onus_files::private;
use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, params};

use crate::retry::{HalfDigest, Receipt, RetryKey, TakenKey};
use crate::rows::{Keys, Row, Visit};
use crate::store::{
    FORMAT_VERSION, STRAY_ROWS, Store, check_format, finish_migration, origin_or_new, writing,
};

pub const FILE: &str = "ledger.db";
/// "onus" in ASCII.
const APPLICATION_ID: i64 = 0x6f6e_7573;
/// Each makes its format version of the one before. A new store runs them all, so it is the same as an upgraded one.
const MIGRATIONS: [&str; FORMAT_VERSION as usize] = [
    include_str!("sqlite/1.sql"),
    include_str!("sqlite/2.sql"),
    include_str!("sqlite/3.sql"),
];
/// Long enough to outwait the import of millions of records.
const PATIENCE: Duration = Duration::from_secs(600);
/// A commit writes each changed page whole, and an import is quicker with large ones. This lies between.
const PAGE_BYTES: u32 = 8192;

pub fn exists(folder: &Path) -> bool {
    folder.join(FILE).exists()
}

pub struct Sqlite {
    db: Connection,
    path: PathBuf,
    /// Set where the ledger could not be upgraded in place: why not, and the folder of the copy that is read instead.
    copy: Option<(Error, tempfile::TempDir)>,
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
    /// `origin` is for a store that does not exist yet.
    pub fn open(folder: &Path, origin: Option<&str>) -> Result<Self> {
        let path = folder.join(FILE);
        if !path.exists() {
            let shared_with_other_files = folder
                .read_dir()
                .is_ok_and(|mut entries| entries.next().is_some());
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
        let connect = |db: rusqlite::Result<Connection>| Self::over(db, &path)?.prepared(origin);
        // An absolute path can never be taken for a `file:` URI.
        let absolute = std::path::absolute(&path)?;
        match connect(Connection::open(&absolute)) {
            // Reading in WAL mode needs a writable folder. With no journal there, the file alone is the whole ledger.
            Err(error)
                if error.code == Code::ReadOnly
                    && path.exists()
                    && !folder.join("ledger.db-wal").exists() =>
            {
                let escaped = absolute
                    .to_string_lossy()
                    .replace('%', "%25")
                    .replace('?', "%3f")
                    .replace('#', "%23");
                let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
                connect(Connection::open_with_flags(
                    format!("file:{escaped}?immutable=1"),
                    flags,
                ))
            }
            other => other,
        }
    }

    pub fn in_memory() -> Result<Self> {
        Self::blank()?.prepared(None)
    }

    fn blank() -> Result<Self> {
        Self::over(Connection::open_in_memory(), Path::new("memory"))
    }

    fn over(db: rusqlite::Result<Connection>, path: &Path) -> Result<Self> {
        let store = Self {
            db: db.map_err(|error| describe(path, &error))?,
            path: path.to_owned(),
            copy: None,
        };
        store.ok(store.db.busy_timeout(PATIENCE))?;
        store.db.set_prepared_statement_cache_capacity(32);
        Ok(store)
    }

    fn prepared(self, origin: Option<&str>) -> Result<Self> {
        self.run(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA trusted_schema = OFF;
             PRAGMA cache_size = -16384; PRAGMA temp_store = MEMORY",
        )?;
        self.use_triggers(false)?;
        if self.version()? == 0 {
            self.create(origin)?;
        }
        if self.number("PRAGMA application_id")? != APPLICATION_ID {
            return Err(self.foreign());
        }
        let version = self.version()?;
        check_format(self.path.display(), version)?;
        if version == FORMAT_VERSION {
            return Ok(self);
        }
        match writing(&self, || self.make_current()) {
            Err(error) if [Code::ReadOnly, Code::DiskFull, Code::Store].contains(&error.code) => {
                self.upgraded_copy(error)
            }
            other => other.map(|()| self),
        }
    }

    /// An old ledger that cannot be written is read through a copy, which ends with the process.
    fn upgraded_copy(self, why: Error) -> Result<Self> {
        let folder = onus_files::temporary_folder()?;
        let mut copy = Self::over(Connection::open(folder.path().join(FILE)), &self.path)?;
        let backup = self.ok(rusqlite::backup::Backup::new(&self.db, &mut copy.db))?;
        self.ok(backup.run_to_completion(i32::MAX, Duration::ZERO, None))?;
        drop(backup);
        copy.use_triggers(false)?;
        writing(&copy, || copy.make_current())?;
        copy.copy = Some((why, folder));
        Ok(copy)
    }

    /// They guard against other statements than these, and rest here except while something is erased. With one before
    /// an insert, SQLite first copies each page that the row will change.
    fn use_triggers(&self, is_on: bool) -> Result<()> {
        self.ok(self
            .db
            .set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, is_on))
            .map(drop)
    }

    fn guarded(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.use_triggers(true)?;
        let done = work();
        self.use_triggers(false).and(done)
    }

    fn version(&self) -> Result<i64> {
        self.number("PRAGMA user_version")
    }

    /// What was tampered with stays a fault, though an upgrade would make it anew.
    fn make_current(&self) -> Result<()> {
        let (from, changed_before) = (self.version()?, self.changed_definitions()?);
        self.upgrade(from, FORMAT_VERSION)?;
        finish_migration(self, from)?;
        let changed_after = self.changed_definitions()?;
        for name in changed_before
            .iter()
            .filter(|name| !changed_after.contains(name))
        {
            self.run(&format!(
                "DROP TRIGGER IF EXISTS {name}; DROP INDEX IF EXISTS {name}"
            ))?;
        }
        Ok(())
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
        let sha256 = |call: &mut rusqlite::functions::Context<'_>| {
            Ok(Digest::of(call.get::<String>(0)?.as_bytes()).0)
        };
        self.ok(self.db.create_scalar_function(
            "sha256",
            1,
            FunctionFlags::SQLITE_DETERMINISTIC,
            sha256,
        ))?;
        for version in from..to {
            self.run(&format!(
                "{} PRAGMA user_version = {}",
                MIGRATIONS[version as usize],
                version + 1
            ))?;
        }
        Ok(())
    }

    fn foreign(&self) -> Error {
        Error::unreadable(format!(
            "{} is a database, but not an onus ledger",
            self.path.display()
        ))
    }

    fn create(&self, origin: Option<&str>) -> Result<()> {
        // SQLite does not wait for this lock by itself.
        let deadline = Instant::now() + PATIENCE;
        let settings = format!("PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL");
        while let Err(error) = self.db.execute_batch(&settings) {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy)
                || Instant::now() > deadline
            {
                return Err(describe(&self.path, &error));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        writing(self, || {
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
        self.ok(self
            .db
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(params)))
            .map(drop)
    }

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.ok(self
            .db
            .prepare_cached(sql)
            .and_then(|mut statement| statement.query_map(params, read)?.collect()))
    }

    fn column<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Vec<T>> {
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

fn read_taken_key(row: &rusqlite::Row<'_>) -> rusqlite::Result<TakenKey> {
    Ok(TakenKey {
        retry_key: RetryKey {
            key: row.get(0)?,
            request: row.get(1)?,
        },
        receipt: Receipt {
            first: row.get(2)?,
            count: row.get(3)?,
        },
    })
}

fn describe(path: &Path, error: &rusqlite::Error) -> Error {
    let message = format!("{}: {error}", path.display());
    match error.sqlite_error_code() {
        None | Some(ErrorCode::DatabaseCorrupt) => Error::altered(message),
        Some(ErrorCode::DiskFull) => Error::not_evaluable(Code::DiskFull, message)
            .hint("nothing was written; free some space and try again"),
        // A journal's index that cannot grow is reported like this.
        Some(ErrorCode::SystemIoFailure) => Error::not_evaluable(Code::Store, message)
            .hint("if the disk is full, free some space and try again"),
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => Error::not_evaluable(
            Code::ReadOnly,
            message,
        )
        .hint(
            "check the folder's permissions and free space, or name another ledger with --ledger",
        ),
        Some(_) => Error::not_evaluable(Code::Store, message),
    }
}

impl Store for Sqlite {
    fn begin_write(&self) -> Result<()> {
        match &self.copy {
            Some((why, _)) => Err(why.clone()),
            None => self.execute("BEGIN IMMEDIATE", []),
        }
    }

    fn commit(&self) -> Result<()> {
        // After some errors SQLite has rolled back already, and then COMMIT fails, as it must.
        self.execute("COMMIT", [])
    }

    fn rollback(&self) {
        // After some errors SQLite has rolled back already.
        let _ = self.run("ROLLBACK");
    }

    fn append(&self, row: Row) -> Result<()> {
        let Keys {
            key,
            topic,
            subject,
            query,
        } = row.keys;
        let subject = subject.map(|subject| subject.0);
        let query = query.map(|query| query.0.0);
        self.execute(
            "INSERT OR FAIL INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                row.index,
                row.leaf,
                row.nodes,
                key.0,
                topic,
                subject,
                query,
                row.body_at,
                row.body
            ],
        )
    }

    fn set_size(&self, size: u64) -> Result<()> {
        match self.size()? {
            stored if stored < size => self.execute("UPDATE head SET size = ?", [size]),
            stored if stored == size => Ok(()),
            stored => Err(Error::altered(format!(
                "the log has {stored} entries, and cannot shrink to {size}"
            ))),
        }
    }

    fn put_blob(&self, digest: Digest, bytes: &[u8]) -> Result<()> {
        self.execute(
            "INSERT OR IGNORE INTO blobs VALUES (?, ?)",
            params![digest.0, bytes],
        )
    }

    fn put_labels(&self, index: u64, labels: &[Digest]) -> Result<()> {
        labels.iter().try_for_each(|label| {
            self.execute(
                "INSERT OR IGNORE INTO labels VALUES (?, ?)",
                (label.0, index),
            )
        })
    }

    fn missing_label(&self, expected: &[(Digest, u64)]) -> Result<Option<u64>> {
        for &(label, index) in expected {
            if self
                .column::<u8>(
                    "SELECT 1 FROM labels WHERE label = ? AND idx = ?",
                    (label.0, index),
                )?
                .is_empty()
            {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn taken_keys(&self, keys: &[HalfDigest]) -> Result<Vec<TakenKey>> {
        let mut taken = Vec::new();
        for key in keys {
            taken.extend(self.all(
                "SELECT * FROM retry_keys WHERE key = ?",
                [key],
                read_taken_key,
            )?);
        }
        Ok(taken)
    }

    fn all_taken_keys(&self) -> Result<Vec<TakenKey>> {
        self.all("SELECT * FROM retry_keys", [], read_taken_key)
    }

    fn take_key(&self, TakenKey { retry_key, receipt }: TakenKey) -> Result<()> {
        self.execute(
            "INSERT OR IGNORE INTO retry_keys VALUES (?, ?, ?, ?)",
            (
                retry_key.key,
                retry_key.request,
                receipt.first,
                receipt.count,
            ),
        )
    }

    fn erase_entry(&self, index: u64, labels: &[Digest]) -> Result<()> {
        self.guarded(|| {
            self.execute("UPDATE entries SET body = NULL WHERE idx = ?", [index])?;
            labels.iter().try_for_each(|label| {
                self.execute(
                    "DELETE FROM labels WHERE label = ? AND idx = ?",
                    (label.0, index),
                )
            })
        })
    }

    fn erase_blob(&self, digest: Digest) -> Result<()> {
        self.guarded(|| self.execute("DELETE FROM blobs WHERE digest = ?", [digest.0]))
    }

    fn scrub(&self) -> Result<bool> {
        Ok(self.number("PRAGMA wal_checkpoint(TRUNCATE)")? == 0)
    }

    fn faults(&self) -> Result<Vec<String>> {
        let mut faults: Vec<String> = self.column("PRAGMA integrity_check(10)", [])?;
        faults.retain(|fault| fault != "ok");
        faults.extend(
            self.column::<String>("SELECT ? FROM entries WHERE idx < 0 LIMIT 1", [STRAY_ROWS])?,
        );
        for name in self.changed_definitions()? {
            faults.push(format!("the store's `{name}` was removed or changed"));
        }
        Ok(faults)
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
}

fn read_row(row: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    let digest = |column| {
        row.get::<_, Option<[u8; 32]>>(column)
            .map(|bytes| bytes.map(Digest))
    };
    // An edit made with SQL text functions turns a blob into text; reading it lets `verify` name the entry.
    let bytes = |column| {
        Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_bytes_or_null()?.map(<[u8]>::to_vec))
    };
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
