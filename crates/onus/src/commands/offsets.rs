//! Signatures and offsets across builds.

mod builds;
mod compare_layouts;
mod entries;
mod files;
pub mod layout;
mod patterns;
mod shared;
pub mod sig;
