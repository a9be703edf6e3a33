//! Evidence that someone types in or brings from another tool.

use onus_core::evidence::{Confidence, Evidence, NO_SUBJECT, Provider, Subject};
use onus_core::json::{self, Object, Value};
use onus_core::{Code, Error, EvidenceId, Result};

use crate::{Batch, Ledger};

impl Ledger {
    /// Admits one record or a list, all or none. `subject` is for drafts that name none.
    pub fn assert_all(&self, typed: &Value, subject: Option<&Subject>) -> Result<Vec<EvidenceId>> {
        let items = typed
            .as_array()
            .map_or(std::slice::from_ref(typed), Vec::as_slice);
        if items.is_empty() {
            return Err(Error::refused(Code::EmptyList, "it holds no record"));
        }
        let mut records = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let record = match item.as_object() {
                Some(fields) if fields.contains_key("bundle_version") => {
                    Err(Error::usage("this is a bundle").hint("use `onus import`"))
                }
                Some(fields) if !fields.contains_key("evidence_id") => {
                    self.complete(fields.clone(), subject, &records)
                }
                _ => json::from_value(item),
            };
            records.push(record.map_err(|error| error.at(format!("record {}", index + 1)))?);
        }
        let ids = records.iter().map(|record| record.evidence_id).collect();
        self.submit(records.into_iter().fold(Batch::default(), Batch::asserted))
            .map(|_| ids)
    }

    /// Gives a draft the format's defaults, whole ids for its links, the limitations of what it rests on, and its id.
    fn complete(
        &self,
        mut fields: Object,
        subject: Option<&Subject>,
        earlier: &[Evidence],
    ) -> Result<Evidence> {
        if let Some(missing) = ["operation", "normalized_result"]
            .iter()
            .find(|key| !fields.contains_key(**key))
        {
            return Err(Error::refused(
                Code::InvalidShape,
                format!("it has no `{missing}`"),
            ));
        }
        let links: Vec<String> = fields
            .remove("evidence_links")
            .map_or(Ok(Vec::new()), |links| json::from_value(&links))?;
        let analyst = Provider {
            id: "analyst".to_owned(),
            name: "Analyst".to_owned(),
            version: None,
        };
        let mut whole = json::to_object(&Evidence {
            limitations: Vec::new(),
            ..Evidence::draft(subject.cloned(), analyst, "")
        });
        whole.extend(fields);
        let mut record: Evidence = json::from_value(&whole.into())?;
        if record.subject.is_none()
            && !record
                .limitations
                .iter()
                .any(|limitation| limitation == NO_SUBJECT)
        {
            record.limitations.insert(0, NO_SUBJECT.to_owned());
        }
        for link in &links {
            let in_this_file = earlier
                .iter()
                .find(|record| record.evidence_id.to_string() == *link)
                .cloned();
            let missing = |error: Error| {
                if [Code::NoSuchId, Code::NoLedger].contains(&error.code) {
                    Error::refused(Code::DanglingLink, format!("{link} is not in the ledger"))
                } else {
                    error
                }
            };
            let basis = in_this_file.map_or_else(
                || {
                    self.find_record(link)
                        .map(|held| held.record)
                        .map_err(missing)
                },
                Ok,
            )?;
            record.evidence_links.push(basis.evidence_id);
            if record.confidence != Confidence::Observed {
                record = record.limited_by(basis.inheritable_limitations());
            }
        }
        Ok(record.sealed())
    }
}
