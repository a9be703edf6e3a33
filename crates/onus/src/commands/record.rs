use std::path::PathBuf;

use onus_core::Result;
use onus_core::document::Document;
use onus_core::json::{self, Value, json};

use crate::context::{Context, find_target};
use crate::reply::Reply;

#[derive(clap::Args)]
pub struct Record {
    /// JSON: one evidence record or a list; `-` reads stdin. Without `evidence_id`, onus fills in the defaults and the id
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// The subject of records that name none: a file, a name, or the start of a digest
    #[arg(long)]
    target: Option<String>,
}

impl Record {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let ledger = context.ledger()?;
        let subject = self.target.map(|named| find_target(&ledger, &named)).transpose()?;
        let text = onus_files::read_text(&self.file, 64 * onus_files::MIB)?;
        let ids = json::parse::<Value>(text.as_bytes())
            .and_then(|typed| ledger.assert_all(&typed, subject.as_ref()))
            .map_err(|error| error.at(self.file.display()))?;
        let mut document = Document::default();
        document.table(["id", "arrival"], ids.iter().map(|id| [id.to_string(), "asserted".to_owned()]));
        Ok(Reply::new(&json!({"evidence_id": ids.last(), "evidence_ids": ids, "arrival": "asserted"}), document))
    }
}
