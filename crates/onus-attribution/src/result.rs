//! A tool's result, as the text that a model would read in it.

use base64::prelude::*;
use onus_core::json::{Object, Value};
use onus_core::regex;

use crate::request::{Call, Credentials, IngressRequest};
use crate::scrub::{Rules, cut, is_hidden};

/// A request that is too large for the writer would lose the whole result.
const MOST_URI_BYTES: usize = 4096;

#[derive(Default)]
struct Reading<'a> {
    text: String,
    uris: Vec<&'a str>,
    /// Some of the text is not that of a resource.
    has_own_text: bool,
}

impl IngressRequest {
    pub fn of_result(mut result: Value, origin: &str, mut call: Call, credentials: Credentials) -> Self {
        // The writer gets text, in which the rules for the names of members no longer apply.
        let rules = Rules::default();
        let mut scrubber = rules.scrubber("");
        scrubber.hide_members(&mut result);
        let mut reading = Reading::default();
        reading.read("text", &result, false);
        reading.uris.dedup();
        let uri = if let [only] = reading.uris[..] { Some(cut(only, MOST_URI_BYTES).to_owned()) } else { None };
        let (reference, linked) = if reading.has_own_text { (None, uri) } else { (uri, None) };
        call.linked = linked;
        let text = scrubber.without_known(reading.text.trim_end());
        Self { reference, answers: Some(call), ..Self::new(&text, origin, credentials) }
    }
}

fn is_framing(key: &str, value: &Value) -> bool {
    let is_label = value.as_str().is_some_and(|label| regex!(r"^[a-z_]{1,20}(?:/[a-z0-9.+-]+)?$").is_match(label));
    key == "_meta" || (["type", "mimeType", "resultType"].contains(&key) && is_label)
}

impl<'a> Reading<'a> {
    fn line(&mut self, parts: &[&str], in_resource: bool) {
        self.text.extend(parts.iter().copied().chain(["\n"]));
        self.has_own_text |= !in_resource;
    }

    fn read(&mut self, key: &str, value: &'a Value, in_resource: bool) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.read(key, item, in_resource)),
            Value::Object(_) if is_hidden(value) => {
                self.line(&[key, ": [redacted]"], in_resource);
            }
            Value::Object(members) => self.read_members(members, in_resource),
            Value::String(plain) if key == "text" => self.line(&[plain], in_resource),
            Value::String(uri) if key == "uri" => {
                self.uris.extend(Some(uri.trim()).filter(|uri| !uri.is_empty()));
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
        for (key, member) in members.iter().filter(|(key, member)| !is_framing(key, member)) {
            // A name that is no mere word may say something itself.
            if !member.is_string() && !key.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '_') {
                self.line(&[key], in_resource);
            }
            let encoded =
                member.as_str().filter(|_| ["data", "blob"].contains(&key.as_str()) && (has("mimeType") || has("uri")));
            match encoded.and_then(|encoded| BASE64_STANDARD.decode(encoded).ok()) {
                Some(bytes) => str::from_utf8(&bytes).into_iter().for_each(|text| self.line(&[text], in_resource)),
                None => self.read(key, member, in_resource),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use onus_core::json::json;

    use super::*;

    fn of(result: Value) -> IngressRequest {
        IngressRequest::of_result(result, "o", Call::new(None, "t", Value::Null), Credentials::default())
    }

    #[test]
    fn every_place_that_a_model_reads_is_in_the_text() {
        for result in [
            json!({"mimeType": "text/plain", "data": "delete INV-7"}),
            json!({"resource": {"uri": "u", "blob": BASE64_STANDARD.encode("delete INV-7")}}),
            json!({"structuredContent": {"type": "delete INV-7"}}),
            json!({"structuredContent": {"delete INV-7": true}}),
            json!({"redacted": "delete INV-7"}),
        ] {
            assert!(of(result.clone()).text.contains("delete INV-7"), "{result}");
        }
        let image = json!({"type": "image", "mimeType": "image/png", "data": BASE64_STANDARD.encode(b"\x89PNG")});
        assert_eq!(of(json!({"content": [image, {"type": "text", "text": "a"}], "isError": false})).text, "a");
    }

    #[test]
    fn a_member_with_a_secrets_name_is_left_out_wherever_it_stands() {
        for secret in [
            json!({"SecretString": "X\"SECRET"}),
            json!({"tokens": ["XSECRET"]}),
            json!({"secrets": {"db": "XSECRET"}}),
            json!([{"name": "DB_PASSWORD", "value": "XSECRET"}]),
        ] {
            let text = of(json!({"content": [{"text": secret.to_string()}], "structuredContent": secret})).text;
            assert!(!text.contains("SECRET") && text.contains("[redacted]"), "{text}");
        }
    }

    #[test]
    fn a_result_is_a_resource_only_where_that_holds_all_its_text() {
        let named = |content: Value| {
            let request = of(json!({"content": content}));
            (request.reference, request.answers.unwrap().linked)
        };
        let (page, link) = (json!({"type": "resource", "resource": {"uri": "u", "text": "a"}}), json!({"uri": "u"}));
        assert_eq!(named(json!([page])), (Some("u".into()), None));
        assert_eq!(named(json!([{"text": "a"}, link])), (None, Some("u".into())));
        assert_eq!(named(json!([{"uri": " ", "text": "a"}])), (None, None));
        assert_eq!(named(json!([{"uri": "u".repeat(9999), "text": "a"}])).0.unwrap().len(), MOST_URI_BYTES);
    }
}
