//! JSON at the edges of onus: written canonically, and read strictly enough to hash it.

mod canonical;
pub mod text;

pub use canonical::canonical;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
pub use serde_json::{Value, json};

use crate::{Code, Digest, Error, Result};

pub type Object = serde_json::Map<String, Value>;

/// The largest whole number that canonical JSON keeps exactly.
pub const MAX_INT: u64 = (1 << 53) - 1;
pub const MAX_DEPTH: usize = 64;

pub fn to_value(value: &impl Serialize) -> Value {
    serde_json::to_value(value)
        .expect("the types of onus have string keys and serialise without error")
}

/// The fields of a struct, as an object.
pub fn to_object(value: &impl Serialize) -> Object {
    match to_value(value) {
        Value::Object(object) => object,
        other => Object::from_iter([("value".to_owned(), other)]),
    }
}

/// For what is sent, and never hashed.
pub fn plain(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value)
        .expect("the types of onus have string keys and serialise without error")
}

pub fn digest(value: &impl Serialize) -> Digest {
    Digest::of(&canonical(value))
}

/// The digest of a struct without the field that stores that digest.
pub fn digest_without(value: &impl Serialize, key: &str) -> Digest {
    let mut object = to_object(value);
    object.remove(key);
    digest(&object)
}

/// Refuses what another reader would hash differently, or could not read at all.
pub fn check_hashable(value: &Value, depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::refused(
            Code::TooDeep,
            format!("JSON is nested more than {MAX_DEPTH} levels deep"),
        ));
    }
    match value {
        Value::Array(items) => items
            .iter()
            .try_for_each(|item| check_hashable(item, depth + 1)),
        Value::Object(object) => check_hashable_object(object, depth),
        _ => Ok(()),
    }
}

pub fn check_hashable_object(object: &Object, depth: usize) -> Result<()> {
    if object.contains_key("__proto__") {
        return Err(Error::refused(
            Code::UnhashedKey,
            "the key `__proto__` is left out of ids, so its content is unhashed",
        )
        .hint("rename or remove the key"));
    }
    object
        .values()
        .try_for_each(|member| check_hashable(member, depth + 1))
}

/// Reads a typed value. Broken JSON is unreadable; JSON of the wrong shape is refused.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    // The slow path lets the last of two equal keys win, and finds the path of a fault.
    serde_json::from_slice(bytes)
        .or_else(|_| from_value(&serde_json::from_slice(bytes).map_err(syntax_error)?))
}

fn syntax_error(error: serde_json::Error) -> Error {
    let message = error.to_string();
    if message.contains("surrogate") || message.contains("end of hex escape") {
        Error::refused(
            Code::LoneSurrogate,
            format!("a string holds a lone surrogate, which RFC 8785 forbids: {message}"),
        )
    } else if message.contains("number out of range") {
        Error::refused(Code::InvalidShape, message)
    } else if message.contains("recursion limit") {
        Error::refused(
            Code::TooDeep,
            format!("JSON is nested more than {MAX_DEPTH} levels deep"),
        )
    } else {
        Error::unreadable(format!("not valid JSON: {message}"))
    }
}

pub fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(value)
        .or_else(|_| serde_path_to_error::deserialize(value))
        .map_err(|error| {
            let message = crate::text::clip(&error.to_string(), 500);
            if message.contains("unknown field") {
                Error::refused(
                    Code::UnhashedKey,
                    format!("an unlisted key would go unhashed: {message}"),
                )
            } else {
                Error::refused(Code::InvalidShape, message)
            }
        })
}

/// For `deserialize_with`: a key that may be null but must be present.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> std::result::Result<Option<T>, D::Error> {
    Option::deserialize(from)
}

/// For `deserialize_with`: a key that may be absent but never null.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> std::result::Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

/// For `deserialize_with`: a whole number, which JSON may spell `2.0`.
pub fn whole<'de, D: Deserializer<'de>>(from: D) -> std::result::Result<u64, D::Error> {
    let number = f64::deserialize(from)?;
    if number.fract() != 0.0 || !(0.0..=MAX_INT as f64).contains(&number) {
        return Err(serde::de::Error::custom(format!(
            "{number} is not a whole number from 0 to 2^53-1"
        )));
    }
    Ok(number as u64)
}

/// A version field that has one valid value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Version<const N: u64>;

impl<const N: u64> schemars::JsonSchema for Version<N> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("Version{N}").into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"const": N})
    }
}

impl<const N: u64> Serialize for Version<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_u64(N)
    }
}

impl<'de, const N: u64> Deserialize<'de> for Version<N> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        match whole(from)? {
            found if found == N => Ok(Self),
            found => Err(serde::de::Error::custom(format!(
                "format version {found} is not supported; expected {N}"
            ))),
        }
    }
}

/// A number that travels as a decimal string, because canonical JSON would round it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Decimal<T>(pub T);

impl<T: std::fmt::Display> Serialize for Decimal<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<T> schemars::JsonSchema for Decimal<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Decimal".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string"})
    }
}

impl<'de, T: std::str::FromStr<Err: std::fmt::Display>> Deserialize<'de> for Decimal<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        String::deserialize(from)?
            .parse()
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}
