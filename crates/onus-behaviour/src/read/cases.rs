//! Reads a claim's table of cases.

use std::collections::BTreeMap;

use onus_binary::ctype::CType;
use onus_core::probe::Content;
use onus_core::{Error, Result};
use toml::Value as Toml;

use super::written::{WrittenCase, scalar};
use crate::claim::OUTPUT;
use crate::claim::{Case, Expected};
use crate::probe::call::check_count;
use crate::target::function::Function;
use crate::values::{Points, Value, c_string, parse_hex, zeros};

impl WrittenCase {
    pub fn read(&self, function: &Function, blobs: &mut Vec<Vec<u8>>) -> Result<Case> {
        check_count(function, self.args.len())?;
        let parameters = &function.prototype.parameters;
        let mut args = Vec::new();
        for (parameter, written) in parameters.iter().zip(&self.args) {
            args.push(
                argument(parameter.ty, written, blobs)
                    .map_err(|error| error.at(&parameter.name))?,
            );
        }
        let mut buffers = BTreeMap::new();
        for (name, written) in &self.buffers {
            let position = parameters.iter().zip(&args).position(|(parameter, value)| {
                parameter.name == *name && matches!(value, Value::Buffer(_))
            });
            let position = position.ok_or_else(|| {
                Error::usage(format!(
                    "`buffers` names `{name}`, which is passed no buffer"
                ))
            })?;
            let start = expected_buffer(written, args[position].size().0 as usize)
                .map_err(|error| error.at(name))?;
            if start.is_empty() {
                return Err(Error::usage(format!("`buffers` says nothing of `{name}`")));
            }
            buffers.insert(position + 1, Content::of(&start, blobs));
        }
        buffers.extend(
            self.prints
                .as_ref()
                .map(|text| (OUTPUT, Content::of(text.as_bytes(), blobs))),
        );
        let returns = function.prototype.returns;
        let expected = match (&self.returns, &self.outcome) {
            (Some(value), None) => {
                result(returns, value, blobs).map_err(|error| error.at("returns"))?
            }
            (None, Some(end)) if self.buffers.is_empty() => Expected::Ends(end.parse()?),
            (None, None) if returns == CType::Void || !buffers.is_empty() => Expected::AnyReturn,
            _ => {
                return Err(Error::usage(
                    "a case states `returns`, `buffers` or `prints`, or else an `outcome`",
                ));
            }
        };
        Ok(Case {
            args,
            expected,
            buffers,
        })
    }
}

fn only_key<'a>(written: &'a Toml, key: &str) -> Option<&'a Toml> {
    written
        .as_table()
        .filter(|table| table.len() == 1)?
        .get(key)
}

fn is_null(written: &Toml) -> bool {
    written.as_integer() == Some(0)
        || only_key(written, "null").and_then(Toml::as_bool) == Some(true)
}

fn bytes(written: &Toml) -> Result<Vec<u8>> {
    let listed = || {
        written
            .as_array()?
            .iter()
            .map(|byte| u8::try_from(byte.as_integer()?).ok())
            .collect::<Option<Vec<_>>>()
    };
    (written.as_str().map(c_string).or_else(listed).map(Ok))
        .or_else(|| only_key(written, "hex")?.as_str().map(parse_hex))
        .or_else(|| only_key(written, "out")?.as_integer().map(|size| zeros(size.into())))
        .unwrap_or_else(|| {
            Err(Error::usage(
                "a buffer is a string, a list of bytes, { hex = \"…\" } or { out = SIZE }; a null pointer is 0",
            ))
        })
}

/// How a buffer of `size` bytes must start. A string ends with its NUL; less than the whole must be asked for.
fn expected_buffer(written: &Toml, size: usize) -> Result<Vec<u8>> {
    let unterminated = |written: &Toml| {
        written
            .as_str()
            .map_or_else(|| bytes(written), |text| Ok(text.into()))
    };
    match (only_key(written, "starts"), written.as_str()) {
        (Some(start), _) => unterminated(start),
        (_, Some(text)) if text.len() == size => Ok(text.into()),
        (_, Some(text)) => Ok(c_string(text)),
        _ => Some(bytes(written)?)
            .filter(|whole| whole.len() == size)
            .ok_or_else(|| {
                Error::usage(format!(
                    "the buffer has {size} bytes, and the case states another number"
                ))
                .hint("state them all, or write { starts = … }")
            }),
    }
}

fn argument(ty: CType, written: &Toml, blobs: &mut Vec<Vec<u8>>) -> Result<Value> {
    match ty {
        CType::Pointer { .. } if is_null(written) => Ok(Value::Null),
        CType::Pointer { .. } => Ok(Value::Buffer(Content::of(&bytes(written)?, blobs))),
        _ => Value::argument(ty, &scalar(written)?),
    }
}

fn result(ty: CType, written: &Toml, blobs: &mut Vec<Vec<u8>>) -> Result<Expected> {
    if let Some(end) = written
        .as_str()
        .filter(|_| !ty.is_pointer())
        .and_then(|text| text.parse().ok())
    {
        return Ok(Expected::Ends(end));
    }
    let number = |key| {
        written
            .get(key)?
            .as_integer()
            .and_then(|number| u64::try_from(number).ok())
    };
    match (ty, written.as_str(), number("arg").zip(number("offset"))) {
        (CType::Pointer { .. }, ..) if is_null(written) => Ok(Expected::Value(Value::Null)),
        (CType::Pointer { text: true, .. }, Some(text), _) => {
            Ok(Expected::String(Content::of(text.as_bytes(), blobs)))
        }
        (CType::Pointer { .. }, _, Some((arg @ 1.., offset))) => {
            Ok(Expected::Pointer(Points::Argument {
                index: arg as usize - 1,
                offset,
            }))
        }
        (CType::Pointer { .. }, ..) => Err(Error::usage(
            "a returned pointer is 0, a string (for `char *`), or { arg = N, offset = N } with the first argument as 1",
        )),
        _ => Value::number(ty, &scalar(written)?).map(Expected::Value),
    }
}
