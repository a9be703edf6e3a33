//! Values that several commands take. Each is read in one way, from the command line or from a request.

use std::str::FromStr;
use std::time::Duration;

use onus_core::address::{Address, Radix};
use onus_core::{Error, Result};

/// Lets a request hold a value as the text that the command line takes.
macro_rules! requested_as_text {
    ($($name:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

pub(crate) use requested_as_text;

requested_as_text!(Seconds, Offset, ImageBase, Filled);

#[derive(Clone, Copy)]
pub struct Seconds(pub Duration);

impl FromStr for Seconds {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const YEAR: f64 = 365.0 * 86_400.0;
        match text.parse::<f64>() {
            Ok(number) if number > 0.0 => Ok(Self(Duration::from_secs_f64(number.min(YEAR)))),
            _ => Err(Error::usage("expected a number of seconds above 0")),
        }
    }
}

/// It is decimal unless it shows otherwise.
#[derive(Clone, Copy)]
pub struct Offset(pub u64);

impl FromStr for Offset {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let address =
            Address::parse(text).ok_or_else(|| Error::usage("expected an offset such as 0x40"))?;
        Ok(Self(address.value(Radix::Decimal)))
    }
}

/// It starts a page, which settles whether a bare number is hex.
#[derive(Clone, Copy)]
pub struct ImageBase(u64);

impl ImageBase {
    pub fn address(self) -> u64 {
        self.0
    }
}

impl FromStr for ImageBase {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let address = Address::parse(text)
            .ok_or_else(|| Error::usage("expected an address such as 0x100000"))?;
        match [Radix::Decimal, Radix::Hex].map(|radix| address.value(radix)) {
            [decimal, hex] if decimal == hex => Ok(Self(hex)),
            [only, other] | [other, only]
                if only.is_multiple_of(4096) && !other.is_multiple_of(4096) =>
            {
                Ok(Self(only))
            }
            _ => Err(Error::usage("it could be decimal or hex; write it with 0x")),
        }
    }
}

/// Text that is not blank.
#[derive(Clone)]
pub struct Filled(pub String);

impl FromStr for Filled {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim() {
            "" => Err(Error::usage("it must say something")),
            text => Ok(Self(text.to_owned())),
        }
    }
}

/// Refuses an argument that was given without one that it needs. The command line's parser knows this too, but a
/// request does not pass through it.
pub fn check_requires(given: (&str, bool), needed: (&str, bool)) -> Result<()> {
    if given.1 && !needed.1 {
        return Err(Error::usage(format!("`{}` needs `{}`", given.0, needed.0)));
    }
    Ok(())
}
