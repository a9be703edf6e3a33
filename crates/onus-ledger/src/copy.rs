//! Copies a log into another store, leaf for leaf.

use onus_core::entry::Kind;
use onus_core::merkle::Head;
use onus_core::{Code, Digest, Error, Result};

use crate::labels::stored_labels;
use crate::ledger::Ledger;
use crate::redact::erase;
use crate::rows::{Row, Select, reading};
use crate::store::{Store, writing};

fn copy_row(target: &dyn Store, row: Row, continues: bool) -> Result<()> {
    let leaf = row.read_leaf()?;
    // What was redacted since the last copy must go there too.
    let redaction = if continues && leaf.is(Kind::Redaction) {
        row.read_body(&leaf)?
    } else {
        None
    };
    if leaf.is_event() {
        target.put_labels(row.index, &stored_labels(&row))?;
    }
    target.append(row)?;
    if let Some(redaction) = redaction {
        target.set_size(leaf.index + 1)?;
        erase(target, &redaction)?;
    }
    Ok(())
}

impl Ledger {
    /// `to` must be new, or an earlier copy, which is then continued. Returns the head that both have.
    pub fn copy_into(&self, to: &Self) -> Result<Head> {
        if to.writer().is_some() {
            return Err(Error::usage("a writer takes no raw entries")
                .hint("copy into its store before you start it"));
        }
        if let Some(fault) = self.verify(&[])?.faults.into_iter().next() {
            return Err(Error::altered(fault));
        }
        let (source, origin) = (self.readable()?, self.origin()?);
        let target = to.store_with_origin(Some(&origin))?;
        let head = reading(source, || {
            writing(target, || {
                let (head, copied) = (self.head()?, to.head()?);
                if target.origin()? != origin || !self.extends(head, copied)? {
                    return Err(Error::refused(Code::OtherLedger, format!("{} holds another ledger", to.place()))
                        .hint("copy into an empty database, or merge with `onus export` and `onus import`"));
                }
                source.scan(Select::From(copied.size), &mut |row| {
                    copy_row(target, row, copied.size > 0).map(|()| true)
                })?;
                for digest in source.blobs_between(Digest::LOWEST, Digest::HIGHEST)? {
                    source
                        .blob(digest)?
                        .map_or(Ok(()), |bytes| target.put_blob(digest, &bytes))?;
                }
                // A writer keeps its idempotency keys to itself.
                if self.writer().is_none() {
                    self.store()?
                        .all_taken_keys()?
                        .into_iter()
                        .try_for_each(|taken| target.take_key(taken))?;
                }
                target.set_size(head.size).map(|()| head)
            })
        })?;
        if to.extends(to.head()?, head)? {
            Ok(head)
        } else {
            Err(Error::altered("the copy has another root"))
        }
    }
}
