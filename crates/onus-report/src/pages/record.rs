//! The page of one id: what its job shows of it, then what it rests on, and the record as it is stored.

use onus_behaviour::probe::call::Call;
use onus_behaviour::probe::exec::Exec;
use onus_core::document::Document;
use onus_core::entry::Held;
use onus_core::text::{html, join};
use onus_core::{Result, json};
use onus_flow::{JobName, Probe};
use onus_ledger::Found;

use super::action::SESSION;
use super::graph::graph;
use super::{Page, Pages, code, heading, notice};

impl Pages<'_> {
    pub fn page(&self, name: &str) -> Result<Page> {
        let Page { title, body } = match name.strip_prefix(SESSION) {
            Some(session) => self.session(&String::from_utf8_lossy(
                &hex::decode(session).unwrap_or_default(),
            ))?,
            None => self.stored(self.ledger.find(name)?)?,
        };
        Ok(Page {
            body: format!("<h1>{}</h1>{body}", html(&title)),
            title,
        })
    }

    fn stored(&self, found: Found) -> Result<Page> {
        let page = match found {
            Found::Record(id) => self
                .ledger
                .record(id)?
                .map(|held| self.record(&held))
                .transpose()?,
            Found::Unknown(id) => self
                .ledger
                .tracked(id)?
                .map(|tracked| self.unknown(&tracked))
                .transpose()?,
            Found::Action(_) | Found::Ingress(_) => {
                self.event(self.ledger.find_entry(&found.to_string())?)?
            }
            Found::Blob(digest) => self.ledger.blob(digest)?.map(|bytes| Page {
                title: "A blob".to_owned(),
                body: code(&String::from_utf8_lossy(&bytes)),
            }),
        };
        Ok(page.unwrap_or_else(|| Page {
            title: found.to_string(),
            body: notice("It was redacted, and supports nothing."),
        }))
    }

    fn record(&self, held: &Held) -> Result<Page> {
        let mut roots = vec![held.evidence_id];
        let own = match held.operation.as_str() {
            onus_behaviour::PREDICT => self.claim(held, &mut roots)?,
            _ if Call::made(held) => self.call(held)?,
            _ if Exec::made(held) => self.program(held),
            _ if let Some(page) = self.entry(held)? => Some(page),
            _ if let Some(page) = self.lab(held)? => Some(page),
            _ => self.finding(held)?,
        };
        let is_plain = own.is_none();
        let Page { title, mut body } = own.unwrap_or_else(|| Page {
            title: format!(
                "{} {}",
                held.operation,
                join(held.subject.iter().map(|subject| &subject.name), "")
            ),
            body: String::new(),
        });
        if is_plain && onus_audit::probe::probes().can_repeat(held) {
            body += &self.own_verdicts(JobName::Audit, held)?;
        }
        let result = self
            .ledger
            .result_of(held)
            .unwrap_or_else(|error| error.message.into());
        if is_plain {
            body += &code(&format!("{result:#}"));
        }
        if !held.limitations.is_empty() {
            body += &(heading("Limitations")
                + &self.document(Document::default().list(held.limitations.clone())));
        }
        body += &graph(self, roots)?;
        body += &heading("As recorded");
        body += &self.fields([
            ("Evidence", held.evidence_id.to_string()),
            (
                "Arrival",
                format!(
                    "{}, {} at {:.0}",
                    held.operation,
                    held.standing(),
                    held.time
                ),
            ),
            (
                "Target",
                join(
                    held.subject
                        .iter()
                        .map(|subject| format!("{} {}", subject.name, subject.sha256().short())),
                    "",
                ),
            ),
            (
                "Standing",
                format!(
                    "{}, {}; by {}",
                    held.confidence, held.authority, held.provider
                ),
            ),
            (
                "Sandbox",
                join(held.environment.iter().map(|seen| &seen.id), ""),
            ),
        ]);
        let stored = json::json!({"parameters": held.parameters, "result": held.normalized_result});
        body += &format!(
            "<details><summary>Its JSON</summary>{}</details>",
            code(&format!("{stored:#}"))
        );
        Ok(Page { title, body })
    }
}
