//! The file under analysis, one function in it, and the way to call that function.

pub mod blocks;
pub mod callee;
mod convention;
mod file;
pub mod function;
pub mod imports;
pub mod libraries;
pub mod signature;
pub mod state;
pub mod usage;

pub use file::{Target, subject_of};
