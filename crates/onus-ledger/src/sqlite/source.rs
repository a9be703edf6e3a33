//! Reads the log.

use super::Sqlite;
use crate::rows::{Among, Select, Source, Visit};
use crate::store::Store;
use crate::store::signed;
use onus_core::{Digest, Result};

macro_rules! rows_of {
    ($rest:literal) => {
        concat!(
            "SELECT idx, leaf, nodes, key, topic, subject, query, body_at, body FROM ",
            $rest
        )
    };
}

impl Source for Sqlite {
    fn origin(&self) -> Result<String> {
        self.ok(self
            .db
            .query_row("SELECT origin FROM head", [], |row| row.get(0)))
    }

    fn size(&self) -> Result<u64> {
        let mut statement = self.ok(self.db.prepare_cached("SELECT size FROM head"))?;
        self.ok(statement.query_row([], |row| row.get(0)))
    }

    fn begin_read(&self) -> Result<()> {
        self.execute("BEGIN", [])
    }

    fn end_read(&self) {
        self.rollback();
    }

    fn scan(&self, select: Select<'_>, visit: &mut Visit<'_>) -> Result<()> {
        match select {
            Select::From(index) => self.select(
                rows_of!("entries WHERE idx >= ? ORDER BY idx"),
                [signed(index)],
                visit,
            ),
            Select::Before(index, Among::All) => self.select(
                rows_of!("entries WHERE idx < ? ORDER BY idx DESC"),
                [signed(index)],
                visit,
            ),
            Select::Before(index, Among::Topic(topic, None)) => self.select(
                rows_of!("entries WHERE topic = ? AND idx < ? ORDER BY idx DESC"),
                (topic, signed(index)),
                visit,
            ),
            Select::Before(index, Among::Topic(topic, Some(subject))) => self.select(
                rows_of!("entries WHERE topic = ? AND subject = ? AND idx < ? ORDER BY idx DESC"),
                (topic, subject.0, signed(index)),
                visit,
            ),
            Select::Before(index, Among::Label(label)) => self.select(
                rows_of!(
                    "labels JOIN entries USING (idx) WHERE label = ? AND idx < ? ORDER BY idx DESC"
                ),
                (label.0, signed(index)),
                visit,
            ),
            Select::Keys(low, high) => self.select(
                rows_of!("entries WHERE key BETWEEN ? AND ? ORDER BY key, idx"),
                [low.0, high.0],
                visit,
            ),
            Select::Query(query) => self.select(
                rows_of!("entries WHERE query = ? ORDER BY idx"),
                [query.0.0],
                visit,
            ),
        }
    }

    fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>> {
        Ok(self
            .column(
                "SELECT CAST(bytes AS BLOB) FROM blobs WHERE digest = ?",
                [digest.0],
            )?
            .pop())
    }

    fn blobs_between(&self, low: Digest, high: Digest) -> Result<Vec<Digest>> {
        let digests = self.column(
            "SELECT digest FROM blobs WHERE digest BETWEEN ? AND ?",
            [low.0, high.0],
        )?;
        Ok(digests.into_iter().map(Digest).collect())
    }
}
