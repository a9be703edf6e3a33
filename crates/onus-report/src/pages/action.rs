//! An agent's action, an input, and a session as a timeline.

use onus_attribution::entry::Ingress;
use onus_attribution::judge::attribute_with_excerpt;
use onus_attribution::timeline::rows;
use onus_core::document::Document;
use onus_core::entry::Kind;
use onus_core::probe::Content;
use onus_core::text::{grouped, join};
use onus_core::{IngressId, Result, json};
use onus_ledger::{Entry, Filter, Found, Label};

use super::{Page, Pages, code, heading, notice};

/// The name of a session's page is this, and the session's id in hex.
pub const SESSION: &str = "session-";
const MOST_EVENTS: usize = 5000;

impl Pages<'_> {
    /// Oldest first.
    fn timeline(&self, label: Label) -> Result<String> {
        let mut entries = self.ledger.entries(
            &Filter {
                labels: vec![label],
                ..Filter::default()
            },
            MOST_EVENTS,
        )?;
        entries.reverse();
        let rows = rows(self.ledger, &entries)?;
        let cells = |entry: &Entry| {
            let id = join(Found::of(&entry.leaf, entry.key), "");
            [
                format!("{:.0}", entry.leaf.time),
                id[..id.len().saturating_sub(52)].to_owned(),
                join(rows.get(&entry.leaf.index), ""),
            ]
        };
        let table = self.paged("events", &entries, |some| {
            self.document(Document::default().table(["time", "id", "what"], some.iter().map(cells)))
        });
        let cut = (entries.len() == MOST_EVENTS).then(|| {
            notice(&format!(
                "These are the newest {}; <code>onus log</code> lists all.",
                grouped(MOST_EVENTS)
            ))
        });
        Ok(join(cut, "") + &table)
    }

    pub(super) fn session(&self, id: &str) -> Result<Page> {
        Ok(Page {
            title: format!("Session {id}"),
            body: self.timeline(Label::Session(id.to_owned()))?,
        })
    }

    fn session_link(&self, session: Option<&String>) -> Option<String> {
        session.map(|id| {
            self.link(
                &format!("{SESSION}{}", hex::encode(id)),
                "The timeline of its session",
            )
        })
    }

    pub(super) fn event(&self, entry: Entry) -> Result<Option<Page>> {
        let Some(stored) = entry.body.clone() else {
            return Ok(None);
        };
        let as_json = format!(
            "<details><summary>Its JSON</summary>{}</details>",
            code(&format!("{stored:#}"))
        );
        if entry.leaf.is(Kind::Action) {
            let attributed = attribute_with_excerpt(self.ledger, entry)?;
            let action = &attributed.action;
            let input = action
                .motivating_input
                .as_ref()
                .map(|motive| self.link(&motive.ingress.short(), "The input behind it"));
            let links = join(
                self.session_link(action.session.id.as_ref())
                    .into_iter()
                    .chain(input),
                " · ",
            );
            let arguments = heading("Arguments") + &code(&format!("{:#}", action.arguments));
            return Ok(Some(Page {
                title: format!("A call of {}", action.tool),
                body: format!(
                    "<p>{links}</p>{}{arguments}{as_json}",
                    self.document(&attributed.document())
                ),
            }));
        }
        let input: Ingress = json::from_value(&stored)?;
        let source = &input.source;
        let mut body = format!(
            "<p>{}</p>",
            join(self.session_link(input.session.id.as_ref()), "")
        );
        body += &self.fields([
            ("Reference", source.reference.clone()),
            ("Trust", source.trust.to_string()),
            (
                "Vouched for by",
                source
                    .vouched_by
                    .clone()
                    .unwrap_or_else(|| "nobody, so it is a claim".to_owned()),
            ),
            (
                "Result of",
                join(input.result_of.map(|action| action.short()), ""),
            ),
        ]);
        let text = input.text_blob.map_or_else(
            || Content::Text {
                text: source.excerpt.clone(),
            },
            |blob_sha256| Content::Blob {
                blob_sha256,
                size: 0,
            },
        );
        body += &self.content(&text, |bytes| code(&String::from_utf8_lossy(bytes)));
        body += &(heading("The actions that it motivated")
            + &self.timeline(Label::Motive(IngressId(entry.key)))?
            + &as_json);
        Ok(Some(Page {
            title: format!("An input from {}", source.origin),
            body,
        }))
    }
}
