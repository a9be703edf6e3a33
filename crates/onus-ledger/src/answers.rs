//! The writer's side of the ledger's routes. It has checked that the caller may use the route.

use onus_core::entry::Actor;
use onus_core::json::{self, Value, json};
use onus_core::{Code, Digest, Error, Result};
use serde::Deserialize;

use crate::append::Batch;
use crate::base64_bytes::Blob;
use crate::import::{ImportRequest, Imported};
use crate::ledger::Ledger;
use crate::protocol::Query;
use crate::redact::{RedactRequest, Redaction};
use crate::retry::Receipt;

impl Ledger {
    pub fn act_as(&mut self, actor: Actor) -> &Self {
        self.actor = actor.into();
        self
    }

    pub fn answer_read(&self, request: &[u8]) -> Result<Value> {
        let source = self.readable()?;
        let request: Value = json::parse(request)?;
        let query = Query::deserialize(&request).map_err(|error| {
            Error::refused(Code::InvalidShape, error.to_string())
                .hint("run the same release of onus as the writer")
        })?;
        Ok(match query {
            Query::Origin => json!(source.origin()?),
            Query::Size => json!(source.size()?),
            Query::Page(select, most) => json!(source.page(select, most)?),
            Query::Blob(digest) => json!(source.blob(digest)?.map(Blob)),
            Query::Blobs(low, high) => json!(source.blobs_between(low, high)?),
            Query::Faults => json!(self.structure_faults()?),
        })
    }

    pub fn answer_submit(&self, request: &[u8], from_witness: bool) -> Result<Receipt> {
        self.submit(json::parse::<Batch>(request)?.received(from_witness)?)
    }

    pub fn answer_import(&self, request: &[u8]) -> Result<Imported> {
        let ImportRequest { bundle, blobs } = json::parse(request)?;
        let folder = onus_files::temporary_folder()?;
        for Blob(bytes) in blobs {
            std::fs::write(folder.path().join(Digest::of(&bytes).to_string()), bytes)?;
        }
        self.import(&bundle.0[..], Some(folder.path()))
    }

    pub fn answer_redact(&self, request: &[u8]) -> Result<Vec<Redaction>> {
        let RedactRequest { what, why } = json::parse(request)?;
        self.redact(self.find(&what.to_string())?, &why)
    }
}
