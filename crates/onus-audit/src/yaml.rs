//! Reads YAML into typed values.

use onus_core::{Error, Result};
use serde::de::DeserializeOwned;

/// The largest lockfiles of public monorepos have about half a million nodes.
const MOST_NODES: usize = 20_000_000;

/// Every document of the text. A scalar that is read as a string keeps its spelling, so `2.10` stays `2.10`.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_nodes: MOST_NODES, max_events: 2 * MOST_NODES },
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| Error::unreadable(error.to_string()))
}
