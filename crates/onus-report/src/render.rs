//! Turns a document into text for one medium. Each renderer escapes every string that it is given.

mod html;
mod junit;
mod markdown;
mod terminal;

/// The style of a report's page.
pub const STYLE: &str = include_str!("render/report.css");

pub use html::{html, linked};
pub use junit::junit;
pub use markdown::markdown;
pub use terminal::{style_of, terminal};
