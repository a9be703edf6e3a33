//! One record, unknown, action or input.

use onus_core::document::Document;
use onus_core::entry::Held;
use onus_core::json::{self, Value};
use onus_core::probe::Content;
use onus_core::text::{clip, html, join};
use onus_core::{EvidenceId, Result, Rva};
use onus_ledger::{Found, Ledger};
use onus_offsets::entry::Signature;

use super::graph::graph;
use crate::commands::{attribute, show};
use crate::render::linked;

/// Each instruction, with the bytes that the pattern skips marked.
fn listing(signature: &Signature) -> String {
    let pattern = signature.pattern.to_string();
    let pattern: Vec<_> = pattern.split(' ').collect();
    let line = |line: &String| {
        let (place, rest) = line.split_once("  ")?;
        let (bytes, text) = rest.split_once("  ")?;
        let start = place.parse::<Rva>().ok()?.0.checked_sub(signature.hit?.0)? as usize;
        let byte = |(byte, at): (&str, usize)| match pattern.get(at) {
            Some(token) if token.contains('?') => format!("<mark>{}</mark>", html(byte)),
            _ => html(byte),
        };
        Some(format!("{}  {}  {}", html(place), join(bytes.split(' ').zip(start..).map(byte), " "), html(text)))
    };
    let lines = signature.listing.iter().map(|listed| line(listed).unwrap_or_else(|| html(listed)));
    format!("<h2>Listing, with wildcards marked</h2><pre>{}</pre>", join(lines, "\n"))
}

fn entry_of(ledger: &Ledger, held: &Held) -> Result<String> {
    let table = onus_offsets::table::Table::read(ledger)?;
    let mut judged = onus_offsets::status::judge(&table.chosen(held.target()), crate::context::today());
    judged.retain(|judged| judged.row.measurement.evidence_id == held.evidence_id);
    let signature = json::from_value::<Signature>(&held.normalized_result["signature"]).ok();
    let mut reasons = Document::default();
    reasons.list(signature.iter().flat_map(|signature| signature.wildcards.clone()));
    Ok(linked(&onus_offsets::status::document(&judged, 5))
        + &join(signature.as_ref().map(listing), "")
        + &linked(&reasons))
}

fn fixtures_of(ledger: &Ledger, held: &Held) -> Result<String> {
    let vectors: Vec<Value> =
        json::parse(&ledger.content(&json::from_value::<Content>(&held.normalized_result["vectors"])?)?)?;
    let mut document = Document::default();
    let (differing, alike): (Vec<_>, Vec<_>) = vectors.iter().partition(|vector| vector["differs"] == true);
    let row = |vector: &Value| {
        ["id", "input", "previous", "corrected"]
            .map(|key| clip(&vector[key].as_str().map_or_else(|| vector[key].to_string(), str::to_owned), 160))
    };
    document.heading(2, format!("Fixtures: {} differ, {} are alike", differing.len(), alike.len()));
    document
        .table(["fixture", "input", "previous", "corrected"], differing.into_iter().chain(alike).take(500).map(row));
    Ok(linked(&onus_lab::records::section(ledger, held.target())?.document) + &linked(&document))
}

/// A prediction's verdict, and the runs behind it.
fn claim_of(ledger: &Ledger, held: &Held, roots: &mut Vec<EvidenceId>) -> Result<String> {
    let (current, superseded) = onus_behaviour::report::claims_of(ledger, held.target())?;
    let mut document = Document::default();
    for claim in current.iter().chain(&superseded).filter(|claim| claim.prediction.id == held.evidence_id) {
        claim.summarise(&mut document, false);
        document.fields([
            ("Expects", claim.prediction.expects.clone()),
            ("Its question", join(claim.unknown.iter().map(|unknown| unknown.id.short()), "")),
        ]);
        roots.extend(claim.verdict.contradicting.iter().chain(&claim.verdict.supporting).take(12));
    }
    Ok(linked(&document))
}

pub fn page(ledger: &Ledger, named: &str) -> Result<String> {
    let found = ledger.find(named)?;
    let (title, special, roots) = match found {
        Found::Record(id) if let Some(held) = ledger.record(id)? => {
            let mut roots = vec![id];
            let special = match held.operation.as_str() {
                onus_behaviour::PREDICT => claim_of(ledger, &held, &mut roots)?,
                onus_offsets::table::MEASURE => entry_of(ledger, &held)?,
                onus_lab::records::RUN => fixtures_of(ledger, &held).unwrap_or_default(),
                _ => String::new(),
            };
            (format!("{}, {}", held.operation, held.standing()), special, roots)
        }
        Found::Unknown(id) => (
            "Unknown".to_owned(),
            String::new(),
            ledger.current(id)?.iter().flat_map(|unknown| unknown.cited()).collect(),
        ),
        Found::Action(_) => (
            "Action".to_owned(),
            linked(&attribute::of_entry(ledger, &found.to_string())?.into_document().1),
            Vec::new(),
        ),
        _ => ("Entry".to_owned(), String::new(), Vec::new()),
    };
    let whole = show::show(ledger, found)?.into_document().1;
    Ok(format!("<h1>{}</h1>{special}{}{}", html(&title), graph(ledger, roots)?, linked(&whole.under("As recorded"))))
}
