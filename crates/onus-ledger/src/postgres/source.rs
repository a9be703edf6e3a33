//! Reads the log.

use super::BEGIN_READ;
use super::{Postgres, digest};
use crate::rows::{Row, Select, Source, Visit, scan_in_pages};
use crate::store::Store;
use onus_core::{Digest, Result};

impl Source for Postgres {
    fn origin(&self) -> Result<String> {
        self.value("SELECT origin FROM onus.head")
    }

    fn size(&self) -> Result<u64> {
        self.flush()?;
        self.value("SELECT size FROM onus.head")
            .map(|size: i64| size as u64)
    }

    fn begin_read(&self) -> Result<()> {
        self.begin(BEGIN_READ)
    }

    fn end_read(&self) {
        self.rollback();
    }

    fn page(&self, select: Select<'_>, most: u32) -> Result<Vec<Row>> {
        self.flush()?;
        self.sent_rows(select, most)
    }

    fn scan(&self, select: Select<'_>, visit: &mut Visit<'_>) -> Result<()> {
        scan_in_pages(select, visit, |select, limit| match select {
            // An import asks this of each record, and must not send them one by one.
            Select::Keys(key, same) if key == same && limit == u32::MAX => {
                let mut rows = self.sent_rows(select, limit)?;
                rows.extend(
                    self.unsent
                        .borrow()
                        .rows
                        .iter()
                        .filter(|row| row.keys.key == key)
                        .cloned(),
                );
                Ok(rows)
            }
            _ => self.page(select, limit),
        })
    }

    fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>> {
        self.flush()?;
        Ok(self
            .column(
                "SELECT bytes FROM onus.blobs WHERE digest = $1",
                &[&&digest.0[..]],
            )?
            .pop())
    }

    fn blobs_between(&self, low: Digest, high: Digest) -> Result<Vec<Digest>> {
        self.flush()?;
        let found = self.column(
            "SELECT digest FROM onus.blobs WHERE digest BETWEEN $1 AND $2",
            &[&&low.0[..], &&high.0[..]],
        )?;
        Ok(found.into_iter().map(digest).collect())
    }
}
