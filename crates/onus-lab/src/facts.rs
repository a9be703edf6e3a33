//! What a run or a change holds, for `cite`.

use onus_core::Outcome;
use onus_core::cite::{Extent, Facts, Role, Topic};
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
    // The fixtures that differ come first, since only so much of a record is read.
    let (differing, alike): (Vec<_>, Vec<_>) =
        results.vectors.iter().partition(|vector| vector.differs);
    for vector in differing.into_iter().chain(alike).take(1000) {
        facts.words(&format!("{} {}", vector.id, vector.note));
        for (model, result) in [
            ("previous", &vector.previous),
            ("corrected", &vector.corrected),
        ] {
            facts.add_owned(model, Role::Result, result.get("returns").unwrap_or(result));
            facts.read_json(result, &[]);
        }
        facts.read_json(&vector.input, &[]);
    }
    Some(facts)
}
