//! What users write: claims files, and decompilers' output.

mod across;
mod by_value;
mod cases;
pub mod decompiled;
pub mod export;
pub mod file;
pub mod init;
mod scenario;
mod written;
