//! The log of entries: what may enter it, how it is stored, and how it is read, moved and verified.
//!
//! Internal to onus: only the command line is a stable interface.
//!
//! Invariant: entries are only appended. A redaction erases a body and leaves its leaf.

mod admission;
mod answers;
mod append;
mod appender;
mod assert;
mod base64_bytes;
mod bundle_reader;
mod config;
#[cfg(test)]
mod conformance;
mod copy;
mod events;
mod export;
mod import;
mod labels;
mod ledger;
mod location;
mod postgres;
mod proofs;
pub mod protocol;
mod query;
mod random;
mod redact;
mod remote;
mod retry;
mod rows;
mod snapshot;
mod sqlite;
mod store;
mod target;
mod track;
mod verify;

pub use append::Batch;
pub use config::user_folder;
pub use events::{Appended, Event};
pub use export::{Exported, Selection};
pub use import::Imported;
pub use labels::Label;
pub use ledger::Ledger;
pub use location::Place;
pub use postgres::{Database, Tampering};
pub use query::{Entry, Filter, Found};
pub use random::random_hex;
pub use redact::{RedactRequest, Redaction};
pub use remote::Remote;
pub use retry::{Receipt, RetryKey};
pub use snapshot::{REFUSAL, Refusal, SnapshotImported};
pub use target::{ADD_TARGET, Authorization, Registration};
pub use track::{Standing, Tracked};
pub use verify::{Landmark, Verification};
