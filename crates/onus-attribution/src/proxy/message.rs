//! Reads JSON-RPC messages. What two parsers could read differently is an error, so that no call passes unseen.

use std::borrow::Cow;
use std::fmt;

use onus_core::json::Value;
use onus_core::json::text::{parts, with_wide_numbers_tagged};
use onus_core::{Code, Error, Result, regex};
use serde::de::IgnoredAny;

/// The notification with which a server pushes a task's state and result.
pub const TASK_NEWS: &str = "notifications/tasks";

#[derive(Debug, Default)]
pub struct Message {
    /// As JSON, so that `1` and `"1"` differ.
    pub id: Option<String>,
    pub method: Option<String>,
    pub params: Value,
    /// The result or the error.
    pub outcome: Value,
    pub is_error: bool,
}

/// An object's members, repeated keys too, each with its value as written.
struct Members<'a>(Vec<(String, &'a str)>);

fn unclear(why: impl fmt::Display) -> Error {
    Error::refused(
        Code::UnclearMessage,
        format!("the message is not plain JSON-RPC: {why}"),
    )
}

impl<'a> Members<'a> {
    fn of(valid: &'a str) -> Result<Self> {
        if !valid.starts_with('{') {
            return Err(unclear("an object was expected"));
        }
        let mut members = Vec::new();
        for [key, value] in parts(valid).as_chunks().0 {
            members.push((serde_json::from_str(key).map_err(unclear)?, *value));
        }
        Ok(Self(members))
    }

    /// Some parsers take the last of two equal keys, and some ignore letter case.
    fn only(&self, key: &str) -> Result<Option<&'a str>> {
        let mut alike = self
            .0
            .iter()
            .filter(|(name, _)| name.to_uppercase() == key.to_uppercase());
        match (alike.next(), alike.next()) {
            (None, _) => Ok(None),
            (Some((name, value)), None) if name == key => Ok(Some(value)),
            _ => Err(unclear(format!(
                "`{key}` is there twice, or in other letters"
            ))),
        }
    }
}

/// `json` is valid, and of any depth.
fn repeats_a_key(json: &str) -> bool {
    let mut objects: Vec<std::collections::HashSet<String>> = Vec::new();
    regex!(r#"(?s)"(?:[^"\\]|\\.)*"[ \t\r\n]*:?|[{}]"#)
        .find_iter(json)
        .any(|found| {
            match found.as_str() {
                "{" => objects.push(Default::default()),
                "}" => drop(objects.pop()),
                text => {
                    let key = text
                        .strip_suffix(':')
                        .and_then(|key| serde_json::from_str(key).ok());
                    return key
                        .zip(objects.last_mut())
                        .is_some_and(|(key, seen)| !seen.insert(key));
                }
            }
            false
        })
}

/// What is nested too deeply, or has a number out of range, is kept as its text.
fn value_of(written: &str) -> Value {
    serde_json::from_str(written).unwrap_or_else(|_| written.into())
}

fn value_with_all_digits(written: &str) -> Value {
    value_of(&with_wide_numbers_tagged(written))
}

/// JavaScript writes half of a pair where it cut a string, and Rust's strings cannot hold that.
pub fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    if !json.contains("\\ud") && !json.contains("\\uD") {
        return json.into();
    }
    let escapes =
        regex!(r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})");
    escapes.replace_all(json, |found: &regex::Captures<'_>| {
        if found.get(1).is_some() {
            "\\ufffd"
        } else {
            &found[0]
        }
        .to_owned()
    })
}

fn read_one(valid: &str) -> Result<Message> {
    let members = Members::of(valid)?;
    let method = members
        .only("method")?
        .map(|method| serde_json::from_str::<String>(method).map_err(unclear))
        .transpose()?;
    let mut params = Value::Null;
    if let Some(inner) = members.only("params")?.filter(|_| {
        method.as_ref().is_some_and(|method| {
            !method.starts_with("notifications/") || method.starts_with(TASK_NEWS)
        })
    }) {
        match Members::of(inner) {
            Ok(inner) => {
                ["name", "arguments", "uri"]
                    .into_iter()
                    .try_for_each(|key| inner.only(key).map(drop))?;
                if inner.only("arguments")?.is_some_and(repeats_a_key) {
                    return Err(unclear("a key of the arguments is there twice"));
                }
                params = inner
                    .0
                    .into_iter()
                    .map(|(key, value)| (key, value_with_all_digits(value)))
                    .collect();
            }
            Err(error) if method.as_deref() == Some("tools/call") => return Err(error),
            Err(_) => {}
        }
    }
    // A server may give back 1.0 as 1.
    let id = members.only("id")?.map(value_of).map(|id| {
        id.as_f64()
            .filter(|_| id.is_f64())
            .map_or_else(|| id.to_string(), |number| number.to_string())
    });
    let error = members.only("error")?.filter(|error| *error != "null");
    Ok(Message {
        id,
        method,
        params,
        outcome: error
            .or(members.only("result")?)
            .map(value_with_all_digits)
            .unwrap_or_default(),
        is_error: error.is_some(),
    })
}

/// One message, or a batch.
pub fn read(bytes: &[u8]) -> Result<Vec<Message>> {
    let text = String::from_utf8_lossy(bytes);
    let text = without_lone_surrogates(text.trim_start_matches('\u{feff}').trim_ascii());
    if text.is_empty() {
        return Ok(Vec::new());
    }
    serde_json::from_str::<IgnoredAny>(&text).map_err(unclear)?;
    if text.starts_with('[') {
        parts(&text).into_iter().map(read_one).collect()
    } else {
        Ok(vec![read_one(&text)?])
    }
}
