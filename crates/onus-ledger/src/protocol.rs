//! What passes between a command and the writer: JSON, posted to `/v1/ROUTE`.

use std::io::Read;
use std::path::Path;

use onus_core::entry::{CanonicalActor, Kind};
use onus_core::json::{self, Value, json};
use onus_core::{Digest, Error, ErrorKind, Result};
use onus_http::{Response, StatusCode};
use serde::{Deserialize, Serialize};

use crate::store::Select;
use crate::{Batch, Found, Ledger, runs};

pub const MOST_BYTES: usize = 1 << 30;

onus_core::words! {
    pub enum Route {
        Read = "read",
        Submit = "submit",
        Import = "import",
        Redact = "redact",
        Checkpoint = "checkpoint",
        Action = "action",
        Ingress = "ingress",
        Whoami = "whoami",
        LastAction = "last-action",
    }
}

pub(crate) mod bytes {
    use base64::prelude::*;
    use serde::Deserialize;

    pub fn serialize<S: serde::Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}

pub(crate) mod optional_bytes {
    use serde::{Deserialize, Serialize};

    use super::Blob;

    pub fn serialize<S: serde::Serializer>(bytes: &Option<Vec<u8>>, to: S) -> Result<S::Ok, S::Error> {
        bytes.clone().map(Blob).serialize(to)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Vec<u8>>, D::Error> {
        Ok(Option::<Blob>::deserialize(from)?.map(|blob| blob.0))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Blob(#[serde(with = "bytes")] pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Query<'a> {
    Origin,
    Size,
    Scan(#[serde(borrow)] Select<'a>, u32),
    /// From a release of format 1, where keys and topics found every event.
    Rows(#[serde(borrow)] Select<'a>, u32),
    Blob(Digest),
    Blobs(Digest, Digest),
    /// Only a release without `Newest` asks for fewer than all.
    Candidates(Digest, Digest, u32),
    Newest(u64),
    Faults,
}

#[derive(Serialize, Deserialize)]
pub struct Redact {
    pub what: Found,
    pub why: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Import {
    bundle: Blob,
    blobs: Vec<Blob>,
}

impl Import {
    pub fn read(source: impl Read, folder: Option<&Path>) -> Result<Self> {
        let (mut bundle, mut blobs) = (Vec::new(), Vec::new());
        source.take(MOST_BYTES as u64).read_to_end(&mut bundle)?;
        for file in folder.and_then(|folder| folder.read_dir().ok()).into_iter().flatten() {
            let file = file?;
            if file.file_name().to_string_lossy().parse::<Digest>().is_ok() {
                blobs.push(Blob(onus_files::read(&file.path(), MOST_BYTES as u64)?));
            }
        }
        Ok(Self { bundle: Blob(bundle), blobs })
    }
}

/// An error on its way back to the caller.
#[derive(Serialize, Deserialize)]
pub(crate) struct Failure {
    pub code: String,
    pub message: String,
    pub hint: Option<String>,
}

pub fn status_of(error: &Error) -> StatusCode {
    match (error.code, error.kind) {
        ("unknown-caller" | "bad-token", _) => StatusCode::UNAUTHORIZED,
        ("not-allowed" | "wrong-actor", _) => StatusCode::FORBIDDEN,
        ("append-only", _) => StatusCode::METHOD_NOT_ALLOWED,
        ("too-large", ErrorKind::Refused) => StatusCode::PAYLOAD_TOO_LARGE,
        ("rate-limit", _) => StatusCode::TOO_MANY_REQUESTS,
        (_, ErrorKind::Refused) => StatusCode::BAD_REQUEST,
        (_, ErrorKind::Altered) => StatusCode::INTERNAL_SERVER_ERROR,
        ("store" | "disk-full" | "unreachable", _) => StatusCode::SERVICE_UNAVAILABLE,
        (_, ErrorKind::NotEvaluable) => StatusCode::UNPROCESSABLE_ENTITY,
    }
}

pub fn respond(answer: Result<impl Serialize>) -> Response {
    match answer {
        Ok(value) => Response::json(StatusCode::OK, &value),
        Err(error) => {
            let status = status_of(&error);
            let failure = Failure { code: error.code.to_owned(), message: error.message, hint: error.hint };
            Response::json(status, &json!({"error": failure}))
        }
    }
}

/// The writer's side. It has checked that the caller may use the route.
impl Ledger {
    pub fn act_as(&mut self, actor: CanonicalActor) -> &Self {
        self.actor = actor.into();
        self
    }

    pub fn answer_read(&self, request: &[u8]) -> Result<Value> {
        let (store, request) = (self.readable()?, json::parse::<Value>(request)?);
        Ok(match Query::deserialize(&request).map_err(|error| Error::refused("invalid-shape", error.to_string()))? {
            Query::Origin => json!(store.origin()?),
            Query::Size => json!(store.size()?),
            Query::Blob(digest) => json!(store.blob(digest)?.map(Blob)),
            Query::Blobs(low, high) => json!(store.blobs_between(low, high)?),
            Query::Candidates(low, high, most) => json!(runs::candidates(store, low, high, most)?),
            Query::Newest(before) => json!(runs::newest(store, before)?),
            Query::Faults => json!(crate::verify::structure_faults(store)?),
            Query::Rows(Select::Keys(low, high), limit) => {
                let mut rows = store.rows(Select::Keys(low, high))?;
                crate::events::scan_by_id(store, low, high, &mut |row| {
                    rows.push(row);
                    Ok(true)
                })?;
                rows.sort_by_key(|row| (row.keys.key, row.index));
                json!(rows[..rows.len().min(limit as usize)])
            }
            Query::Rows(Select::Topic(topic, None), limit) if topic == Kind::Action.as_str() => {
                let mut rows = Vec::new();
                store.scan(Select::From(0), &mut |row| {
                    rows.extend(Some(row).filter(|row| row.keys.topic == topic));
                    Ok(rows.len() < limit as usize)
                })?;
                json!(rows)
            }
            Query::Scan(select, limit) | Query::Rows(select, limit) => json!(store.first(select, limit)?),
        })
    }

    pub fn answer_submit(&self, request: &[u8], from_witness: bool) -> Result<Value> {
        Ok(json!(self.submit(json::parse::<Batch>(request)?.received(from_witness)?)?))
    }

    pub fn answer_import(&self, request: &[u8]) -> Result<Value> {
        let (Import { bundle, blobs }, folder) = (json::parse(request)?, onus_files::temporary_folder()?);
        for Blob(bytes) in blobs {
            std::fs::write(folder.path().join(Digest::of(&bytes).to_string()), bytes)?;
        }
        Ok(json!(self.import(&bundle.0[..], Some(folder.path()))?))
    }

    pub fn answer_redact(&self, request: &[u8]) -> Result<Value> {
        let Redact { what, why } = json::parse(request)?;
        Ok(json!(self.redact(self.find(&what.to_string())?, &why)?))
    }
}
