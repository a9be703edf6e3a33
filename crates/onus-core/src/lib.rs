//! The values that every job of onus shares. Nothing here does I/O.
//!
//! Internal to onus: only the command line is a stable interface.

#[macro_use]
mod words;

pub mod address;
pub mod bundle;
pub mod cite;
mod code;
pub mod completion;
pub mod document;
pub mod entry;
mod error;
pub mod evidence;
mod gap;
mod ids;
pub mod json;
pub mod merkle;
pub mod outline;
pub mod probe;
pub mod shrink;
pub mod snapshot;
pub mod text;
pub mod unknown;
mod verdict;

pub use code::Code;
pub use error::{Error, ErrorKind, Result};
pub use gap::{Gap, Reading};
pub use ids::{ActionId, CompletionId, Digest, EvidenceId, IngressId, QueryId, Rva, UnknownId};
#[doc(hidden)]
pub use schemars;
pub use verdict::{Outcome, Verdict};
pub use words::parse_word;
