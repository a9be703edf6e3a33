//! Digests, the ids made of them, and addresses.

use std::fmt;
use std::str::FromStr;

use sha2::Digest as _;

use crate::{Error, Result};

/// Serialises a type through its `Display` and `FromStr`.
#[macro_export]
macro_rules! serde_as_text {
    ($name:ty) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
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
                $crate::schemars::json_schema!({"type": "string"})
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// A SHA-256 digest, written as lowercase hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub const LOWEST: Self = Self([0; 32]);
    pub const HIGHEST: Self = Self([0xff; 32]);

    pub fn of(bytes: &[u8]) -> Self {
        Self::of_parts(&[bytes])
    }

    pub fn of_parts(parts: &[&[u8]]) -> Self {
        let mut hasher = sha2::Sha256::new();
        for part in parts {
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    /// Enough digits to be unique in any real ledger.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        f.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut bytes = [0; 32];
        if hex::decode_to_slice(text, &mut bytes).is_err()
            || text.bytes().any(|digit| digit.is_ascii_uppercase())
        {
            return Err(Error::usage(format!(
                "`{}` is not 64 lowercase hex digits",
                crate::text::clip(text, 80)
            )));
        }
        Ok(Self(bytes))
    }
}

serde_as_text!(Digest);

macro_rules! id {
    ($name:ident, $prefix:literal) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub Digest);

        impl $name {
            pub const PREFIX: &str = $prefix;

            pub fn short(&self) -> String {
                format!("{}{}", $prefix, self.0.short())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}{}", $prefix, self.0)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let missing = || {
                    Error::usage(format!(
                        "`{}` does not start with {}",
                        crate::text::clip(text, 80),
                        $prefix
                    ))
                };
                text.strip_prefix($prefix)
                    .ok_or_else(missing)?
                    .parse()
                    .map(Self)
            }
        }

        serde_as_text!($name);
    };
}

id!(EvidenceId, "ev_");
id!(UnknownId, "unk_");
id!(ActionId, "act_");
id!(IngressId, "in_");
id!(CompletionId, "ecl_");
id!(QueryId, "query_");

/// An address relative to the image base, written `0x1a2b`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rva(pub u64);

impl Rva {
    #[must_use]
    pub fn offset(self, by: i64) -> Self {
        Self(self.0.wrapping_add_signed(by))
    }
}

impl fmt::Display for Rva {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl FromStr for Rva {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let digits = text
            .trim()
            .strip_prefix("0x")
            .or_else(|| text.trim().strip_prefix("0X"));
        digits
            .filter(|digits| !digits.starts_with('+'))
            .and_then(|digits| u64::from_str_radix(digits, 16).ok())
            .map(Self)
            .ok_or_else(|| Error::usage(format!("`{text}` is not an address such as 0x1a2b")))
    }
}

serde_as_text!(Rva);
