//! Copies a log into another store, leaf for leaf.

use std::collections::HashSet;

use onus_core::merkle::Head;
use onus_core::{Digest, Error, Result};

use crate::redact::erase;
use crate::store::{Access, Select, transaction};
use crate::{Ledger, runs};

impl Ledger {
    /// `to` must be new, or an earlier copy, which is then continued. Returns the head that both have.
    pub fn copy_into(&self, to: &Self) -> Result<Head> {
        if to.writer().is_some() {
            return Err(Error::usage("a writer takes no raw entries").hint("copy into its store before you start it"));
        }
        if let Some(fault) = self.verify(&[])?.faults.into_iter().next() {
            return Err(Error::altered(fault));
        }
        let (source, origin) = (self.readable()?, self.origin()?);
        let target = to.writable_as(Some(&origin))?;
        let head = transaction(source, Access::Read, || {
            transaction(target, Access::Write, || {
                let (head, copied) = (self.head()?, to.head()?);
                if target.origin()? != origin || !self.extends(head, copied)? {
                    return Err(Error::refused("other-ledger", format!("{} holds another ledger", to.place))
                        .hint("copy into an empty database, or merge with `onus export` and `onus import`"));
                }
                source.scan(Select::From(copied.size), &mut |row| {
                    runs::append(target, &row)?;
                    // What was redacted since the last copy must go there too.
                    let leaf = (copied.size > 0).then(|| row.read_leaf()).transpose()?;
                    if let Some(leaf) = leaf.filter(|leaf| leaf.kind == "redaction")
                        && let Some(redaction) = row.read_body(&leaf)?
                    {
                        target.set_size(row.index + 1)?;
                        erase(target, &redaction)?;
                    }
                    Ok(true)
                })?;
                for digest in source.blobs_between(Digest([0; 32]), Digest([0xff; 32]))? {
                    source.blob(digest)?.map_or(Ok(()), |bytes| target.put_blob(digest, &bytes))?;
                }
                let known: HashSet<_> = target.receipts(None)?.into_iter().map(|(key, _)| key).collect();
                for (key, receipt) in source.receipts(None)?.into_iter().filter(|(key, _)| !known.contains(key)) {
                    target.put_receipt(&key, receipt)?;
                }
                target.set_size(head.size).map(|()| head)
            })
        })?;
        if to.extends(to.head()?, head)? { Ok(head) } else { Err(Error::altered("the copy has another root")) }
    }
}
