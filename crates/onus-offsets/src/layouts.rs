//! Layouts of structures.

mod check;
mod entries;
pub(crate) mod layout;
mod sources;
mod typed;

pub use check::{Checked, Instances, Line};
pub use entries::add;
pub(crate) use entries::carry;
pub use layout::{Confidence, Field, Layout, Lookup};
pub use onus_binary::layout::Unread;
pub use sources::{Reader, Source};
pub use typed::{Cells, fields_of, read_fields};
