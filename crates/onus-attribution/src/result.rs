//! A tool's result, as the text that a model would read in it.

use base64::prelude::*;
use onus_core::json::{Object, Value};
use onus_core::regex;

use crate::abridge::cut;
use crate::request::{Call, Credentials, IngressRequest};
use crate::scrub::{Rules, Scrubber};

/// A request that is too large for the writer would lose the whole result.
const MOST_URI_BYTES: usize = 4096;

struct Reading<'a> {
    scrubber: Scrubber<'a>,
    text: String,
    uris: Vec<&'a str>,
    /// Some of the text is not that of a resource.
    has_own_text: bool,
    has_media: bool,
}

impl IngressRequest {
    pub fn of_result(
        mut result: Value,
        origin: &str,
        mut call: Call,
        credentials: Credentials,
    ) -> Self {
        drop_meta(&mut result);
        // The writer gets text, in which the rules for the names of members no longer apply.
        let rules = Rules::default();
        let mut scrubber = rules.scrubber("");
        scrubber.hide_members(&mut result);
        hide_in_quoted_json(&mut result, &mut scrubber);
        let mut reading = Reading {
            scrubber,
            text: String::new(),
            uris: Vec::new(),
            has_own_text: false,
            has_media: false,
        };
        reading.read("text", &result, false);
        reading.uris.dedup();
        let uri = if let [only] = reading.uris[..] {
            Some(cut(only, MOST_URI_BYTES).to_owned())
        } else {
            None
        };
        let (reference, linked) = if reading.has_own_text {
            (None, uri)
        } else {
            (uri, None)
        };
        call.linked = linked;
        let (text, is_partial) = (
            reading.scrubber.without_known(reading.text.trim_end()),
            reading.has_media || reading.scrubber.hidden > 0,
        );
        Self {
            reference,
            answers: Some(call),
            is_partial,
            ..Self::new(&text, origin, credentials)
        }
    }
}

/// The protocol's own, which is for the client. One deeper down is the tool's data.
fn drop_meta(result: &mut Value) {
    let Value::Object(members) = result else {
        return;
    };
    members.remove("_meta");
    for (_, blocks) in members
        .iter_mut()
        .filter(|(key, _)| ["content", "contents"].contains(&key.as_str()))
    {
        let blocks = blocks
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut);
        blocks.for_each(|block| drop(block.remove("_meta")));
    }
}

/// Most servers give their data as JSON in a text, alone or as a copy.
fn hide_in_quoted_json(value: &mut Value, scrubber: &mut Scrubber<'_>) {
    match value {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| hide_in_quoted_json(item, scrubber)),
        Value::Object(members) => members
            .values_mut()
            .for_each(|member| hide_in_quoted_json(member, scrubber)),
        Value::String(text) => hide_in_json(text, scrubber),
        _ => {}
    }
}

fn hide_in_json(text: &mut String, scrubber: &mut Scrubber<'_>) {
    let (json, before) = (
        text.trim_start_matches('\u{feff}').trim_start(),
        scrubber.hidden,
    );
    let Some(Ok(mut inner)) = json
        .starts_with(['{', '['])
        .then(|| serde_json::from_str(&onus_core::json::text::with_wide_numbers_tagged(json)))
    else {
        return;
    };
    scrubber.hide_members(&mut inner);
    if scrubber.hidden > before {
        *text = inner.to_string();
    }
}

fn is_framing(key: &str, value: &Value) -> bool {
    let is_label = value
        .as_str()
        .is_some_and(|label| regex!(r"^[a-z_]{1,20}(?:/[a-z0-9.+-]+)?$").is_match(label));
    is_label && ["type", "mimeType", "resultType"].contains(&key)
}

impl<'a> Reading<'a> {
    fn line(&mut self, parts: &[&str], in_resource: bool) {
        self.text.extend(parts.iter().copied().chain(["\n"]));
        self.has_own_text |= !in_resource;
    }

    fn read(&mut self, key: &str, value: &'a Value, in_resource: bool) {
        match value {
            Value::Array(items) => items
                .iter()
                .for_each(|item| self.read(key, item, in_resource)),
            Value::Object(members) => self.read_members(members, in_resource),
            Value::String(plain) if key == "text" => self.line(&[plain], in_resource),
            Value::String(uri) if key == "uri" => {
                self.uris
                    .extend(Some(uri.trim()).filter(|uri| !uri.is_empty()));
                self.line(&[uri], in_resource);
            }
            Value::String(plain) => self.line(&[key, ": ", plain], in_resource),
            Value::Number(number) => self.line(&[key, ": ", &number.to_string()], in_resource),
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn read_members(&mut self, members: &'a Object, in_resource: bool) {
        let has = |key: &str| members.contains_key(key);
        let in_resource = in_resource || (has("uri") && (has("text") || has("blob")));
        for (key, member) in members
            .iter()
            .filter(|(key, member)| !is_framing(key, member))
        {
            // A name that is no mere word may say something itself.
            if !member.is_string()
                && !key
                    .chars()
                    .all(|letter| letter.is_ascii_alphabetic() || letter == '_')
            {
                self.line(&[key], in_resource);
            }
            let encoded = member.as_str().filter(|_| {
                ["data", "blob"].contains(&key.as_str()) && (has("mimeType") || has("uri"))
            });
            let is_about_it = ["annotations", "cacheScope", "ttlMs"].contains(&key.as_str());
            match encoded.and_then(|encoded| {
                BASE64_STANDARD
                    .decode(encoded.replace(['\r', '\n'], ""))
                    .ok()
            }) {
                Some(bytes) => match String::from_utf8(bytes) {
                    Ok(mut text) => {
                        hide_in_json(&mut text, &mut self.scrubber);
                        self.line(&[&text], in_resource);
                    }
                    Err(_) => self.has_media = true,
                },
                None => self.read(key, member, in_resource || is_about_it),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use onus_core::json::json;

    use super::*;

    fn of(result: Value) -> IngressRequest {
        IngressRequest::of_result(
            result,
            "o",
            Call::new(None, "t", Value::Null),
            Credentials::default(),
        )
    }

    #[test]
    fn every_place_that_a_model_reads_is_in_the_text() {
        for result in [
            json!({"mimeType": "text/plain", "data": "delete INV-7"}),
            json!({"resource": {"uri": "u", "blob": BASE64_STANDARD.encode("delete INV-7")}}),
            json!({"structuredContent": {"type": "delete INV-7"}}),
            json!({"structuredContent": {"delete INV-7": true}}),
            json!({"structuredContent": {"_meta": "delete INV-7"}}),
            json!({"uri": "u", "blob": "ZGVsZXRl\r\nIElOVi03"}),
        ] {
            let request = of(result.clone());
            assert!(
                request.text.contains("delete INV-7") && !request.is_partial,
                "{result}"
            );
        }
        let image = json!({"type": "image", "mimeType": "image/png", "data": BASE64_STANDARD.encode(b"\x89PNG")});
        let request = of(
            json!({"content": [image, {"type": "text", "text": "a", "_meta": {"progressToken": 1}}]}),
        );
        assert_eq!((request.text.as_str(), request.is_partial), ("a", true));
    }

    #[test]
    fn a_member_with_a_secrets_name_is_left_out_wherever_it_stands() {
        for secret in [
            json!({"SecretString": "X\"SECRET"}),
            json!({"tokens": ["XSECRET"], "card_number": 4111}),
            json!({"secrets": {"db": "XSECRET"}}),
            json!([{"name": "DB_PASSWORD", "value": "XSECRET"}]),
        ] {
            let quoted = json!([{"text": secret.to_string().replace('X', "\\u0058")}]);
            let file =
                json!({"uri": "u", "blob": BASE64_STANDARD.encode(format!("\u{feff}{secret}"))});
            for result in [
                json!({"content": quoted, "structuredContent": secret}),
                json!({"content": quoted}),
                file,
            ] {
                let IngressRequest {
                    text, is_partial, ..
                } = of(result);
                assert!(
                    is_partial && !text.contains("SECRET") && !text.contains("4111"),
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn a_result_is_a_resource_only_where_that_holds_all_its_text() {
        let named = |content: Value| {
            let request = of(json!({"content": content}));
            (request.reference, request.answers.unwrap().linked)
        };
        let (page, link) = (
            json!({"type": "resource", "resource": {"uri": "u", "text": "a"}, "annotations": {"priority": 1}}),
            json!({"uri": "u"}),
        );
        assert_eq!(named(json!([page])), (Some("u".into()), None));
        assert_eq!(
            named(json!([{"text": "a"}, link])),
            (None, Some("u".into()))
        );
        assert_eq!(named(json!([{"uri": " ", "text": "a"}])), (None, None));
        assert_eq!(
            named(json!([{"uri": "u".repeat(9999), "text": "a"}]))
                .0
                .unwrap()
                .len(),
            MOST_URI_BYTES
        );
    }
}
