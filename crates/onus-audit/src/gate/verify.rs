//! `gate --verify`: runs each finding's commands on a throwaway copy, and measures what they show.

pub(crate) mod command;
mod copy;
pub(crate) mod expectation;
mod levels;
mod reach;
pub mod sanitizer;
pub(crate) mod seen;
mod trial;
mod weigh;

pub use trial::Options;
