//! What Go and V8 count: ranges of a source text, which become lines only once that text is at hand.

use serde::Deserialize;

/// Each place is a line and a column in bytes, both counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Block {
    pub start: (u32, u32),
    pub end: (u32, u32),
    pub count: u64,
}

#[derive(Debug, Deserialize)]
pub struct Script {
    pub url: String,
    pub functions: Vec<Counted>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counted {
    pub function_name: String,
    /// The first is the whole function.
    pub ranges: Vec<Range>,
    /// Without it, V8 counted the calls and nothing inside the function.
    #[serde(default)]
    pub is_block_coverage: bool,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Range {
    pub start_offset: usize,
    pub end_offset: usize,
    pub count: u64,
}
