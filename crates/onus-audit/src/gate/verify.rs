//! `gate --verify`: runs each finding's commands on a throwaway copy, and measures what they show.

mod blocks;
pub(crate) mod command;
mod copy;
mod declaration;
pub(crate) mod expectation;
mod fixed;
mod levels;
mod marks;
mod ownership;
mod reach;
mod relevance;
pub mod sanitizer;
pub(crate) mod seen;
mod trial;
mod weigh;

pub use trial::Options;
