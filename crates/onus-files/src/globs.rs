//! Patterns for paths, as .gitignore has them.

use std::path::Path;

use glob::{MatchOptions, Pattern};
use onus_core::{Error, Result};

#[derive(Debug, Default)]
pub struct Globs(Vec<Pattern>);

impl Globs {
    /// A pattern without a slash matches a name in any folder. One that matches a folder matches all in it.
    pub fn new(globs: &[String]) -> Result<Self> {
        let read = |glob: &String| {
            let plain = glob.trim().trim_end_matches('/');
            let whole = if plain.contains('/') {
                plain
                    .trim_start_matches("./")
                    .trim_start_matches('/')
                    .to_owned()
            } else {
                format!("**/{plain}")
            };
            Pattern::new(&whole)
                .map_err(|error| Error::usage(format!("the pattern `{glob}`: {}", error.msg)))
        };
        globs.iter().map(read).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The path is from the root.
    pub fn match_path(&self, path: &str) -> bool {
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        let mut with_folders = Path::new(path)
            .ancestors()
            .filter(|part| !part.as_os_str().is_empty());
        with_folders.any(|part| {
            self.0
                .iter()
                .any(|pattern| pattern.matches_path_with(part, options))
        })
    }
}
