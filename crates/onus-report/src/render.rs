//! Turns a document into text for one medium. Each renderer escapes every string that it is given.

mod html;
mod junit;
mod markdown;
mod terminal;

pub(crate) use html::{blocks, file, verdict};
pub use html::{html, page, style};
pub use junit::junit;
pub use markdown::markdown;
pub use terminal::{style_of, terminal};
