//! What a run or a change holds, for `cite`.

use onus_core::Outcome;
use onus_core::cite::{Extent, Facts, FixtureResult, Role, Topic};
use onus_core::entry::Held;
use onus_core::json;
use onus_core::text::join;
use onus_flow::{Observed, Probe};
use onus_ledger::Ledger;

use crate::change::probe::LabChange;
use crate::judge::{Answer, Question, judge};
use crate::probe::{LabRun, Results};

fn of_answers(answers: &[Answer]) -> Facts {
    let mut facts = Facts::saying(join(
        answers.iter().map(|answer| answer.verdict().title),
        "; ",
    ));
    facts.extent = Extent::Samples;
    for answer in answers {
        facts.read(&answer.reason);
        let topic = match answer.name {
            Question::Reproduced => Topic::Reproduced,
            Question::FixHolds => Topic::FixHolds,
            Question::ControlsUnchanged => Topic::ControlsUnchanged,
            Question::ImplementationsAgree => continue,
        };
        facts
            .truths
            .push((topic, answer.status.outcome() == Outcome::Held));
    }
    facts
}

/// `None` also where the results cannot be read, which its verdict says.
pub fn of(ledger: &Ledger, held: &Held) -> Option<Facts> {
    if LabChange::made(held) {
        let change = Observed::<LabChange>::of(held.clone()).ok()?;
        let seen = change.observation.seen(ledger).ok()?;
        let mut facts = of_answers(&crate::change::judge::judge(
            &seen,
            &change.parameters.asked.expect_changed,
        ));
        facts.words(&format!(
            "{} {}",
            json::to_value(&held.parameters),
            json::to_value(&seen)
        ));
        return Some(facts);
    }
    let run = Observed::<LabRun<'_>>::of(held.clone())
        .ok()
        .filter(|_| LabRun::made(held))?;
    let results = Results::read(ledger, &run).ok()?;
    let mut facts = of_answers(&judge(&results.rows()));
    facts.read(&format!(
        "{} {}",
        run.parameters.case, run.parameters.defect
    ));
    facts.add(Role::Total, results.vectors.len());
    for (model, name) in ["previous", "corrected"].into_iter().enumerate() {
        let wrong = results
            .rows()
            .iter()
            .filter(|row| row.is_wrong(model))
            .count();
        facts.add_owned(name, Role::Count("fixture", Some(false)), wrong);
        facts.add_owned(
            name,
            Role::Count("fixture", Some(true)),
            results.vectors.len() - wrong,
        );
    }
    // The fixtures that differ come first, since only so much of a record is read.
    let (differing, alike): (Vec<_>, Vec<_>) = results
        .vectors
        .iter()
        .zip(results.rows())
        .partition(|(vector, _)| vector.differs);
    facts.add(Role::Count("agreement", None), alike.len());
    for (vector, row) in differing.into_iter().chain(alike).take(200) {
        facts.words(&format!("{} {}", vector.id, vector.note));
        for (model, result) in [
            ("previous", &vector.previous),
            ("corrected", &vector.corrected),
        ] {
            facts.add_owned(model, Role::Result, result.get("returns").unwrap_or(result));
            facts.read_json(result, &[]);
            let values = result
                .as_object()
                .map_or_else(|| vec![result], |members| members.values().collect());
            let mut words: Vec<_> = values
                .into_iter()
                .filter_map(|value| value.as_str())
                .map(str::to_lowercase)
                .collect();
            if row.is_wrong(usize::from(model == "corrected")) {
                words.extend(["wrong", "misread", "misreads"].map(str::to_owned));
            }
            facts.results.push(FixtureResult {
                fixture: vector.id.to_lowercase(),
                is_corrected: model == "corrected",
                words,
            });
        }
        facts.read_json(&vector.input, &[]);
    }
    Some(facts)
}
