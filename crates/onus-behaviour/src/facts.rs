//! What this job's records hold, for `cite`.

use std::path::Path;

use onus_binary::Binary;
use onus_core::Result;
use onus_core::cite::{Extent, Facts, Role, Topic};
use onus_core::completion::ClaimStatus;
use onus_core::entry::Held;
use onus_core::evidence::Subject;
use onus_flow::Probe;
use onus_ledger::Ledger;

use crate::claim::facts::{add_end, stated};
use crate::claim::{Claim, Predict};
use crate::probe::call::Call;
use crate::probe::exec::Exec;
use crate::target::function::Place;
use crate::values::Outcome;
use crate::view::ClaimView;

/// The file itself, if it is still where it was.
pub fn binary_of(subject: &Subject) -> Option<Binary> {
    let binary = Binary::open(Path::new(&subject.local_path), subject.architecture).ok()?;
    (binary.subject().sha256() == subject.sha256()).then_some(binary)
}

/// A record has a function's address. Its names are in the file, and in the claims about it.
pub fn names_at(
    ledger: &Ledger,
    subject: &Subject,
    place: &Place,
) -> Result<(Vec<String>, Vec<String>)> {
    let (mut own, mut others) = (Vec::new(), Vec::new());
    let mut sort = |name: &str, at: Place| {
        let names = if at == *place { &mut own } else { &mut others };
        names.extend(onus_binary::demangle(name));
        names.push(name.to_owned());
    };
    if let Place::Symbol(name) = place {
        sort(name, place.clone());
    }
    for symbol in binary_of(subject).iter().flat_map(Binary::symbols) {
        sort(&symbol.name, Place::Rva(symbol.rva));
    }
    for stated in Predict::records(ledger, Some(subject.sha256()))?.read {
        sort(&stated.parameters.function, stated.observation.place);
    }
    Ok((own, others))
}

/// Of a call or of a whole program's run.
pub fn of_run(ledger: &Ledger, held: &Held) -> Result<Option<Facts>> {
    let Some(subject) = &held.subject else {
        return Ok(None);
    };
    let mut facts = Facts::default();
    facts.extent = Extent::Samples;
    let mut outputs = Vec::new();
    if let (true, Ok((asked, seen))) = (Call::made(held), Call::read(held)) {
        let (own, others) = names_at(ledger, subject, &asked.place)?;
        let arguments: Vec<_> = asked.args.iter().map(ToString::to_string).collect();
        let name = own
            .first()
            .cloned()
            .unwrap_or_else(|| "a function whose name is not known here".to_owned());
        facts.says = format!(
            "{name}({}) gives {} in {}",
            arguments.join(", "),
            seen.outcome,
            subject.name
        );
        facts.add_names(own, others);
        facts.add_call(&arguments, &seen.outcome.to_string());
        facts.words(&asked.prototype.to_string());
        if let Place::Rva(rva) = asked.place {
            facts.add(Role::Other, rva);
        }
        let end = if let Outcome::Ends(end) = seen.outcome {
            Some(end)
        } else {
            None
        };
        facts.truths.push((Topic::Returns, end.is_none()));
        add_end(&mut facts, end);
        outputs.extend(seen.buffers.into_values().chain([seen.stdout, seen.stderr]));
    } else if let (true, Ok((asked, seen))) = (Exec::made(held), Exec::read(held)) {
        facts.says = format!(
            "{} {} ends with {}",
            subject.name,
            asked.args.join(" "),
            seen.status
        );
        facts.read(&asked.args.join(" "));
        add_end(&mut facts, Some(seen.status));
        outputs.extend([asked.stdin, seen.stdout, seen.stderr]);
    } else {
        return Ok(None);
    }
    // An output that was redacted holds nothing.
    for bytes in outputs
        .iter()
        .filter_map(|content| ledger.content(content).ok())
        .filter(|bytes| !bytes.is_empty())
    {
        let text = String::from_utf8_lossy(&bytes);
        facts.read(&text);
        facts.add(Role::Count("byte", None), bytes.len());
        facts.add(Role::Count("byte", None), text.trim_end_matches('\0').len());
    }
    Ok(Some(facts))
}

pub fn of_claim(ledger: &Ledger, view: &ClaimView) -> Result<Facts> {
    let claim = Claim::of_record(ledger.find_record(&view.prediction.id.to_string())?.record)?;
    let (mut facts, ruling) = (stated(&claim), &view.ruling);
    facts.says = format!(
        "{} against {}, for {}: {}, {}",
        view.function,
        view.prediction.expects,
        view.domain,
        view.word(),
        view.finding()
    );
    let (own, others) = names_at(ledger, &claim.subject, &view.place)?;
    facts.add_names(own, others);
    facts.words(&format!("{} {} {}", view.id, view.text, claim.subject.name));
    let has_passed = ruling.status == ClaimStatus::Pass;
    facts.truths.extend([
        (Topic::ClaimFails, ruling.status == ClaimStatus::Fail),
        (Topic::Proved, has_passed),
    ]);
    if !has_passed {
        facts.extent = Extent::Samples;
    }
    let (inputs, count) = (&ruling.inputs, Role::Count("input", None));
    for number in [
        inputs.observed.0.clone(),
        inputs.draws.0.into(),
        &inputs.observed.0 + inputs.draws.0,
    ] {
        facts.add(count, number);
    }
    facts.add(Role::Total, &inputs.total.0);
    if let Some(reach) = &ruling.blocks {
        facts.add(Role::Count("block", None), reach.reached);
        facts.add(Role::Total, reach.total);
    }
    if let Some(found) = &ruling.counterexample {
        facts.forget_results();
        facts.add_call(&found.args, &found.observed);
        facts.add(Role::Expected, &found.expected);
        facts.read(&found.expected);
    }
    Ok(facts)
}
