use crate::command::Command;
use crate::commands::attribution::attribute;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;

use onus_core::document::Document;
use onus_core::entry::Arrival;
use onus_core::evidence::{Authority, Confidence};
use onus_core::text::join;
use onus_core::{EvidenceId, Outcome, Result};
use onus_ledger::{Filter, Found, Label, Ledger};

use super::listing::{Listed, listed};
use super::show::{Stored, show};
use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Why {
    /// Any unique start of the id of a record, an unknown, an action or an input
    id: String,
}

/// One line of the tree, in the order in which it is drawn.
#[derive(Serialize, JsonSchema)]
pub struct Node {
    depth: usize,
    id: EvidenceId,
    /// Absent where the record is redacted or was never here.
    #[serde(flatten)]
    record: Option<Basis>,
    /// Its own links are listed at its first place.
    repeated: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Basis {
    operation: String,
    arrival: Arrival,
    confidence: Confidence,
    authority: Authority,
    limitations: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Grounds {
    Tree {
        id: String,
        tree: Vec<Node>,
    },
    Action(Box<onus_attribution::judge::AttributedView>),
    Input {
        #[serde(flatten)]
        input: Stored,
        /// The newest actions that it motivated.
        caused: Vec<Listed>,
    },
}

fn tree(ledger: &Ledger, roots: Vec<EvidenceId>) -> Result<Vec<Node>> {
    let mut pending: Vec<_> = roots.into_iter().rev().map(|id| (0, id)).collect();
    let (mut seen, mut nodes) = (HashSet::new(), Vec::new());
    while let Some((depth, id)) = pending.pop() {
        let (held, repeated) = (ledger.record(id)?, !seen.insert(id));
        if !repeated && let Some(held) = &held {
            pending.extend(
                held.evidence_links
                    .iter()
                    .rev()
                    .map(|&link| (depth + 1, link)),
            );
        }
        let record = held.map(|held| Basis {
            arrival: held.arrival,
            confidence: held.confidence,
            authority: held.authority,
            operation: held.record.operation,
            limitations: held.record.limitations,
        });
        nodes.push(Node {
            depth,
            id,
            record,
            repeated,
        });
    }
    Ok(nodes)
}

fn effects(ledger: &Ledger, input: onus_core::IngressId) -> Result<Reply<Grounds>> {
    const MOST: usize = 1000;
    let filter = Filter {
        labels: vec![Label::Motive(input)],
        ..Filter::default()
    };
    let mut actions = ledger.entries(&filter, MOST)?;
    actions.reverse();
    let mut document = Document::default();
    listed(
        ledger,
        &ledger.entries_of(Found::Ingress(input))?,
        &mut document,
    )?;
    document.heading(2, "The actions that it motivated");
    let caused = listed(ledger, &actions, &mut document)?;
    let cut = (caused.len() == MOST).then(|| {
        format!(
            "these are the newest {MOST}; `onus log --motive {}` pages through all",
            input.short()
        )
    });
    let mut reply =
        show(ledger, Found::Ingress(input))?.map(|input| Grounds::Input { input, caused });
    reply.shown = crate::reply::Shown::Document(document);
    Ok(reply.warn(cut))
}

impl Command for Why {
    type Value = Grounds;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let ledger = context.ledger()?;
        let found = ledger.find(&self.id)?;
        let mut document = Document::default();
        let mut roots = match found {
            Found::Unknown(id) => {
                let unknown = ledger.find_unknown(&id.to_string())?;
                document.paragraph(format!(
                    "{} {}: {}",
                    id.short(),
                    unknown.status,
                    unknown.question
                ));
                unknown
                    .supporting_evidence_ids
                    .into_iter()
                    .chain(unknown.contradicting_evidence_ids)
                    .collect()
            }
            Found::Action(_) => {
                return Ok(attribute::of_entry(&ledger, &found.to_string())?
                    .map(|view| Grounds::Action(Box::new(view))));
            }
            Found::Ingress(input) => return effects(&ledger, input),
            other => vec![EvidenceId(other.key())],
        };
        roots.dedup();
        let nodes = tree(&ledger, roots)?;
        let line = |node: &Node| {
            let what = node.record.as_ref().map_or_else(
                || "redacted or missing: it supports nothing".to_owned(),
                |basis| {
                    format!(
                        "{}: {}, {}, {}",
                        onus_core::text::printable(&basis.operation),
                        basis.arrival,
                        basis.confidence,
                        basis.authority
                    )
                },
            );
            format!(
                "{}{} {what}{}",
                "  ".repeat(node.depth.min(40)),
                node.id.short(),
                if node.repeated { " (as above)" } else { "" }
            )
        };
        let limitations: std::collections::BTreeSet<_> = nodes
            .iter()
            .flat_map(|node| &node.record)
            .flat_map(|basis| basis.limitations.clone())
            .collect();
        document
            .code(if nodes.is_empty() {
                "It rests on nothing yet.".to_owned()
            } else {
                join(nodes.iter().map(line), "\n")
            })
            .list(limitations);
        let outcome = if nodes.iter().all(|node| node.record.is_some()) {
            Outcome::Held
        } else {
            Outcome::NotEvaluable
        };
        Ok(Reply::new(
            Grounds::Tree {
                id: found.to_string(),
                tree: nodes,
            },
            document,
        )
        .outcome(outcome))
    }
}
