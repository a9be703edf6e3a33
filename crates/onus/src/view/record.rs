//! One record, unknown, action or input.

use onus_behaviour::Behaviour;
use onus_core::document::Document;
use onus_core::entry::Held;
use onus_core::text::{clip, html, join};
use onus_core::{EvidenceId, Result, Rva};
use onus_flow::{Job, JobName, Observed, Probe, Scope};
use onus_lab::change::probe::LabChange;
use onus_lab::probe::{LabRun, Results};
use onus_ledger::{Found, Ledger};
use onus_offsets::entry::Signature;
use onus_offsets::probe::Measuring;
use onus_report::render::linked;
use onus_report::verdicts_of;

use super::graph::graph;
use crate::commands::attribution::attribute;
use crate::commands::ledger::show;
use crate::context::today;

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
        Some(format!(
            "{}  {}  {}",
            html(place),
            join(bytes.split(' ').zip(start..).map(byte), " "),
            html(text)
        ))
    };
    let lines = signature
        .listing
        .iter()
        .map(|listed| line(listed).unwrap_or_else(|| html(listed)));
    format!(
        "<h2>Listing, with wildcards marked</h2><pre>{}</pre>",
        join(lines, "\n")
    )
}

fn scope_of(held: &Held) -> Scope {
    Scope {
        target: held.target(),
        with_superseded: true,
    }
}

/// The verdicts on this very record, whatever came after it.
fn own_verdicts(ledger: &Ledger, job: JobName, held: &Held) -> Result<Document> {
    let mut verdicts = verdicts_of(job, ledger, scope_of(held), today())?;
    verdicts.retain(|verdict| verdict.record == Some(held.evidence_id));
    let mut document = Document::default();
    document.verdicts(&verdicts);
    if verdicts.iter().any(|verdict| !verdict.is_current) {
        document
            .paragraph("This is no longer the current answer, and the report does not count it.");
    }
    Ok(document)
}

fn entry_of(ledger: &Ledger, held: &Held) -> Result<String> {
    let mut page = linked(&own_verdicts(ledger, JobName::Offsets, held)?);
    if let Some(signature) = Measuring::read(held)
        .ok()
        .and_then(|(_, measure)| measure.signature)
    {
        let mut reasons = Document::default();
        reasons.list(signature.wildcards.clone());
        page += &(listing(&signature) + &linked(&reasons));
    }
    Ok(page)
}

fn tests_of(ledger: &Ledger, held: &Held) -> Result<String> {
    const MOST_ROWS: usize = 500;
    let mut document = own_verdicts(ledger, JobName::Lab, held)?;
    // Where they cannot be read, the verdict says so.
    if let Ok(seen) =
        Observed::<LabChange>::of(held.clone()).and_then(|change| change.observation.seen(ledger))
    {
        seen.table(&mut document, MOST_ROWS);
    }
    Ok(linked(&document))
}

fn fixtures_of(ledger: &Ledger, held: &Held) -> Result<String> {
    const MOST_ROWS: usize = 500;
    let mut document = own_verdicts(ledger, JobName::Lab, held)?;
    // Where they cannot be read, the verdict says so.
    if let Ok(results) = Observed::of(held.clone()).and_then(|run| Results::read(ledger, &run)) {
        let (differing, alike): (Vec<_>, Vec<_>) =
            results.vectors.iter().partition(|vector| vector.differs);
        document.heading(
            2,
            format!(
                "Fixtures: {} differ, {} are alike",
                differing.len(),
                alike.len()
            ),
        );
        let shown = |value: &onus_core::json::Value| {
            clip(
                &value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned),
                160,
            )
        };
        let vectors = differing.into_iter().chain(alike).take(MOST_ROWS);
        let rows = vectors.map(|vector| {
            [
                clip(&vector.id, 160),
                shown(&vector.input),
                shown(&vector.previous),
                shown(&vector.corrected),
            ]
        });
        document.table(["fixture", "input", "previous", "corrected"], rows);
    }
    Ok(linked(&document))
}

/// A prediction's verdict, and the runs behind it.
fn claim_of(ledger: &Ledger, held: &Held, roots: &mut Vec<EvidenceId>) -> Result<String> {
    let view = Behaviour::judge(Behaviour::read(ledger, scope_of(held))?, today()).view;
    let mut document = Document::default();
    for claim in view
        .claims
        .iter()
        .chain(&view.superseded)
        .filter(|claim| claim.prediction.id == held.evidence_id)
    {
        document.verdicts([&claim.verdict(false)]).fields([
            ("Expects", claim.prediction.expects.clone()),
            (
                "Its question",
                join(claim.unknown.iter().map(|unknown| unknown.id.short()), ""),
            ),
        ]);
        roots.extend(claim.runs().into_iter().take(12));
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
                Measuring::OPERATION => entry_of(ledger, &held)?,
                LabRun::OPERATION => fixtures_of(ledger, &held)?,
                LabChange::OPERATION => tests_of(ledger, &held)?,
                _ if onus_audit::probe::probes().can_repeat(&held) => {
                    linked(&own_verdicts(ledger, JobName::Audit, &held)?)
                }
                _ => String::new(),
            };
            (
                format!("{}, {}", held.operation, held.standing()),
                special,
                roots,
            )
        }
        Found::Unknown(id) => (
            "Unknown".to_owned(),
            String::new(),
            ledger
                .current(id)?
                .iter()
                .flat_map(|unknown| unknown.cited())
                .collect(),
        ),
        Found::Action(_) => (
            "Action".to_owned(),
            linked(&attribute::of_entry(ledger, &found.to_string())?.into_document()),
            Vec::new(),
        ),
        _ => ("Entry".to_owned(), String::new(), Vec::new()),
    };
    let whole = show::show(ledger, found)?.into_document();
    Ok(format!(
        "<h1>{}</h1>{special}{}{}",
        html(&title),
        graph(ledger, roots)?,
        linked(&whole.under("As recorded"))
    ))
}
