//! The package registries that onus knows.

use onus_core::{regex, words};

words! {
    /// By their names in OSV.
    pub enum Ecosystem { Cargo = "crates.io", Npm = "npm", Go = "Go", Python = "PyPI" }
}

impl Ecosystem {
    pub fn normal_name(self, name: &str) -> String {
        match self {
            Self::Python => regex!(r"[-_.]+")
                .replace_all(&name.to_lowercase(), "-")
                .into_owned(),
            Self::Cargo => name.to_lowercase().replace('_', "-"),
            Self::Npm | Self::Go => name.to_owned(),
        }
    }
}
