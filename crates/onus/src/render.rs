//! Turns a document into text for one medium. Each renderer escapes every string that it is given.

mod html;
mod markdown;
mod terminal;

pub use html::html;
pub use markdown::markdown;
pub use terminal::{style_of, terminal};
