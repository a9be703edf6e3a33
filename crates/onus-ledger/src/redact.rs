//! Erases a body or a blob, and leaves its leaf.

use onus_core::entry::{Arrival, Kind};
use onus_core::{Digest, Error, Result, json};
use serde::{Deserialize, Serialize};

use crate::append::Body;
use crate::store::Keys;
use crate::{Found, Ledger};

/// The body of a redaction entry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redaction {
    /// The id as people write it.
    pub erased: String,
    pub key: Digest,
    pub why: String,
}

impl Ledger {
    /// Erases a record with its blobs, an unknown with the records of its changes, or one blob.
    pub fn redact(&self, what: Found, why: &str) -> Result<Vec<Redaction>> {
        if why.trim().is_empty() {
            return Err(Error::usage("a redaction needs a reason: --why TEXT"));
        }
        self.check_owner()?;
        let redactions = self.append(|log| {
            let already = || Error::refused("redacted", format!("{what} was redacted already"));
            let mut doomed = vec![what];
            match what {
                Found::Record(id) => {
                    doomed.extend(self.record(id)?.ok_or_else(already)?.blobs().into_iter().map(Found::Blob))
                }
                Found::Unknown(id) => doomed.extend(
                    self.current(id)?.ok_or_else(already)?.mutation_evidence_ids.into_iter().map(Found::Record),
                ),
                Found::Blob(_) => {}
            }
            doomed.dedup();
            let mut redactions = Vec::new();
            for found in doomed {
                let redaction = Redaction { erased: found.to_string(), key: found.key(), why: why.trim().to_owned() };
                log.entry(
                    Arrival::Asserted,
                    Kind::Redaction,
                    Body::new(Keys::of_redaction(found.key()), json::canonical(&redaction)),
                )?;
                log.store.erase(found.key())?;
                redactions.push(redaction);
            }
            Ok(redactions)
        })?;
        if !self.readable()?.scrub()? {
            return Err(Error::not_evaluable(
                "journal-busy",
                "the entry is redacted, but a reader keeps its old bytes in the journal",
            )
            .hint("they go when the last process closes the ledger"));
        }
        Ok(redactions)
    }

    #[cfg(unix)]
    fn check_owner(&self) -> Result<()> {
        use std::os::unix::fs::MetadataExt;
        // A new file belongs to the user that this process runs as.
        let user = tempfile::tempfile()?.metadata()?.uid();
        if user != 0 && user != self.folder.join(crate::sqlite::FILE).metadata()?.uid() {
            return Err(Error::refused("not-owner", "only the ledger's owner may redact"));
        }
        Ok(())
    }

    #[cfg(not(unix))]
    fn check_owner(&self) -> Result<()> {
        Ok(())
    }
}
