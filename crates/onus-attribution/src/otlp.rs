//! Entries as OpenTelemetry logs, in the JSON encoding of OTLP.

use onus_core::entry::Leaf;
use onus_core::json::{Value, json};

use crate::timeline::Row;

/// OpenTelemetry's severity numbers.
const INFO: u8 = 9;
const ERROR: u8 = 17;

fn attribute(key: &str, value: impl ToString) -> Value {
    json!({"key": key, "value": {"stringValue": value.to_string()}})
}

/// OTLP writes a 64-bit integer as a string.
fn number(key: &str, value: u64) -> Value {
    json!({"key": key, "value": {"intValue": value.to_string()}})
}

/// Where the semantic conventions have a name for a field, it has that name.
pub fn log_record(leaf: &Leaf, id: &str, text: &str, row: Option<&Row>) -> Value {
    let mut attributes = vec![
        attribute("log.record.uid", id),
        number("onus.index", leaf.index),
        attribute("onus.arrival", leaf.arrival),
    ];
    let (principal, session, failed) = match row {
        Some(Row::Call(call)) => {
            attributes.extend([
                attribute("gen_ai.tool.name", &call.tool),
                attribute("gen_ai.tool.call.arguments", &call.arguments),
            ]);
            if let Some(motive) = &call.motive {
                attributes.extend([
                    attribute("onus.motive.id", motive.ingress),
                    attribute("onus.motive.origin", &motive.origin),
                    number("onus.motive.trust", motive.trust.into()),
                    json!({"key": "onus.motive.advisory", "value": {"boolValue": call.advisory}}),
                ]);
            }
            (
                call.principal.as_ref(),
                call.session.as_ref(),
                call.result.as_ref().is_some_and(|result| result.failed),
            )
        }
        Some(Row::Input(input)) => {
            attributes.extend([
                attribute("onus.origin", &input.origin),
                attribute("onus.ref", &input.reference),
                number("onus.trust", input.trust.into()),
            ]);
            (
                input.principal.as_ref(),
                input.session.as_ref(),
                input.failed,
            )
        }
        None => (None, None, false),
    };
    attributes.extend(principal.map(|name| attribute("enduser.id", name)));
    attributes.extend(session.map(|id| attribute("gen_ai.conversation.id", id)));
    json!({
        "timeUnixNano": leaf.time.as_nanosecond().to_string(),
        "severityNumber": if failed { ERROR } else { INFO },
        "eventName": format!("onus.{}", leaf.kind),
        "body": {"stringValue": text},
        "attributes": attributes,
    })
}

/// What a collector takes at `/v1/logs`, or as one line of a file.
pub fn request(records: Vec<Value>) -> Value {
    let resource = json!({"attributes": [attribute("service.name", "onus")]});
    json!({"resourceLogs": [{"resource": resource, "scopeLogs": [{"scope": {"name": "onus"}, "logRecords": records}]}]})
}
