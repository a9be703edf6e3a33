//! Enums that are written as one word, the same in JSON, on the command line and in reports.

use crate::{Error, Result};

/// Declares an enum with `as_str`, `ALL`, `Display`, `FromStr` and serde, all from one table.
#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$doc])* #[serde(rename = $word)] $variant),+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                self.as_str()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl $crate::schemars::JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut $crate::schemars::SchemaGenerator) -> $crate::schemars::Schema {
                $crate::schemars::json_schema!({"type": "string", "enum": Self::ALL})
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                $crate::parse_word(text, Self::ALL, Self::as_str)
            }
        }
    };
}

#[doc(hidden)]
pub fn parse_word<T: Copy>(text: &str, all: &[T], word: fn(T) -> &'static str) -> Result<T> {
    all.iter()
        .copied()
        .find(|&value| word(value).eq_ignore_ascii_case(text.trim()))
        .ok_or_else(|| {
            let known: Vec<_> = all.iter().map(|&value| word(value)).collect();
            Error::usage(format!("`{text}` is not one of: {}", known.join(", ")))
        })
}

/// A regular expression that is compiled once. The calling crate depends on `regex`.
#[macro_export]
macro_rules! regex {
    ($pattern:expr) => {{
        static COMPILED: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new($pattern).expect("the pattern is part of the source")
        });
        &*COMPILED
    }};
}
