//! Which of several answers to one question is the current one.
//!
//! A bundle keeps no order, and a replay witnesses old records last. So each record of a series names those that it
//! supersedes, in its parameter `supersedes`.

use std::collections::{HashMap, HashSet};

use onus_core::evidence::Evidence;
use onus_core::json::{self, json};
use onus_core::{Digest, EvidenceId, Result};
use onus_ledger::Ledger;

use crate::probe::{Observed, Probe};

const SUPERSEDES: &str = "supersedes";
/// In a record that a replay made, and that came out as another: the one in whose place it stands.
const REPEATS: &str = "repeats";

/// A probe whose later records answer anew what earlier ones did, as each run of a lab case does.
pub trait Series: Probe {
    /// The same for all records of one subject that answer the same question.
    fn question(parameters: &Self::Parameters) -> Digest;

    /// Whether a replay saw what was recorded, in all that a verdict depends on.
    fn agree(recorded: &Self::Observation, now: &Self::Observation) -> bool {
        json::canonical(recorded) == json::canonical(now)
    }

    /// Whether `one` looked at less than `other` did. It then cannot answer in the other's place.
    fn is_weaker(_one: &Self::Parameters, _other: &Self::Parameters) -> bool {
        false
    }

    /// Whether it shows a fault, which counts even beside a stronger record.
    fn shows_fault(_: &Self::Observation) -> bool {
        true
    }
}

/// `None` for a record of format 1 or 2, which names none.
fn named_by(record: &Evidence) -> Option<Vec<EvidenceId>> {
    json::from_value(record.parameters.get(SUPERSEDES)?).ok()
}

fn repeated_by(record: &Evidence) -> Option<EvidenceId> {
    json::from_value(record.parameters.get(REPEATS)?).ok()
}

/// A record that does not count hides none that does, so a bundle cannot hide a failure that was witnessed here.
pub fn superseded_among<P: Series>(records: &[Observed<P>]) -> HashSet<EvidenceId> {
    let mut earlier: HashMap<EvidenceId, Vec<EvidenceId>> = HashMap::new();
    let mut last_made_here = HashMap::new();
    for Observed {
        held, parameters, ..
    } in records
    {
        let named = named_by(held).unwrap_or_else(|| {
            // Of the older records, only those that were made here have an order: that of the log.
            if held.came_in_bundle {
                return Vec::new();
            }
            Vec::from_iter(
                last_made_here.insert((held.target(), P::question(parameters)), held.evidence_id),
            )
        });
        earlier.insert(held.evidence_id, named);
    }
    let behind = |counts: bool| {
        let newer = records
            .iter()
            .filter(|record| record.held.counts() == counts);
        let mut pending: Vec<_> = newer
            .flat_map(|record| &earlier[&record.held.evidence_id])
            .collect();
        let mut found = HashSet::new();
        while let Some(id) = pending.pop() {
            if found.insert(*id) {
                pending.extend(earlier.get(id).into_iter().flatten());
            }
        }
        found
    };
    let (behind_witnessed, behind_unwitnessed) = (behind(true), behind(false));
    let mut superseded = HashSet::new();
    for Observed { held, .. } in records {
        let is_behind = |id: EvidenceId| {
            behind_witnessed.contains(&id) || (!held.counts() && behind_unwitnessed.contains(&id))
        };
        if is_behind(held.evidence_id) || repeated_by(held).is_some_and(is_behind) {
            superseded.insert(held.evidence_id);
        }
    }
    let by_id: HashMap<_, _> = records
        .iter()
        .map(|record| (record.held.evidence_id, record))
        .collect();
    for again in records {
        // Where a replay saw something else, both stay, so that the disagreement shows.
        if let Some(recorded) = repeated_by(&again.held).and_then(|id| by_id.get(&id))
            && (again.held.counts() || !recorded.held.counts())
            && P::agree(&recorded.observation, &again.observation)
        {
            superseded.insert(recorded.held.evidence_id);
        }
    }
    let mut current = HashMap::<_, Vec<_>>::new();
    for record in records
        .iter()
        .filter(|record| !superseded.contains(&record.held.evidence_id))
    {
        current
            .entry((record.held.target(), P::question(&record.parameters)))
            .or_default()
            .push(record);
    }
    for answers in current.values() {
        for one in answers
            .iter()
            .filter(|one| !P::shows_fault(&one.observation))
        {
            if answers.iter().any(|other| {
                other.held.counts() && P::is_weaker(&one.parameters, &other.parameters)
            }) {
                superseded.insert(one.held.evidence_id);
            }
        }
    }
    superseded
}

fn superseding(mut record: Evidence, earlier: &[EvidenceId]) -> Evidence {
    record
        .parameters
        .insert(SUPERSEDES.to_owned(), json!(earlier));
    record.sealed()
}

/// Witnesses `draft` as the current answer to its question or, in a replay, in the place of the record that it `repeats`.
pub fn witness_latest<P: Series>(
    ledger: &Ledger,
    draft: Evidence,
    blobs: Vec<Vec<u8>>,
    repeats: Option<&Evidence>,
) -> Result<Evidence> {
    if let Some(recorded) = repeats {
        let mut again = draft;
        again.parameters.extend(
            recorded
                .parameters
                .get_key_value(REPEATS)
                .map(|(key, id)| (key.clone(), id.clone())),
        );
        again = superseding(again, &named_by(recorded).unwrap_or_default());
        if again.evidence_id != recorded.evidence_id {
            again
                .parameters
                .entry(REPEATS)
                .or_insert(json!(recorded.evidence_id));
        }
        return ledger.witness(again.sealed(), blobs);
    }
    let parameters = draft.parameters_as()?;
    let records = P::records(ledger, draft.target())?.read;
    let superseded = superseded_among(&records);
    let is_replaced = |record: &Observed<P>| {
        !superseded.contains(&record.held.evidence_id)
            && P::question(&record.parameters) == P::question(&parameters)
            && !P::is_weaker(&parameters, &record.parameters)
    };
    let replaced: Vec<_> = records
        .into_iter()
        .filter(is_replaced)
        .map(|record| record.held.record)
        .collect();
    // The same answer again is the same record.
    if let [only] = &replaced[..] {
        let again = superseding(draft.clone(), &named_by(only).unwrap_or_default());
        if again.evidence_id == only.evidence_id {
            return ledger.witness(again, blobs);
        }
    }
    let ids: Vec<_> = replaced.iter().map(|record| record.evidence_id).collect();
    ledger.witness(superseding(draft, &ids), blobs)
}

/// Whether `recorded` is an answer that later ones have replaced. Its replay then leaves the question's unknown alone.
pub fn is_superseded<P: Series>(ledger: &Ledger, recorded: &Evidence) -> Result<bool> {
    let records = P::records(ledger, recorded.target())?.read;
    let names_it = |record: &Observed<P>| {
        named_by(&record.held).is_some_and(|named| named.contains(&recorded.evidence_id))
    };
    Ok(records.iter().any(names_it))
}

#[cfg(test)]
mod tests {
    use onus_core::evidence::{Format, Subject};
    use onus_core::probe::Instrument;
    use onus_ledger::Selection;

    use super::*;

    struct Count;

    impl Probe for Count {
        const OPERATION: &'static str = "count";
        const INSTRUMENTS: &'static [Instrument] = &[Instrument {
            id: "onus.test",
            name: "test",
            contracts: &[],
            executes: false,
            limitations: &[],
        }];
        type Parameters = json::Object;
        type Observation = u32;
    }

    impl Series for Count {
        fn question(_: &json::Object) -> Digest {
            Digest::LOWEST
        }
    }

    fn observe(ledger: &Ledger, count: u32, repeats: Option<&Evidence>) -> Evidence {
        let subject = Subject::new("s", Digest::LOWEST, Format::File, None);
        witness_latest::<Count>(
            ledger,
            Count::record(&subject, &json::Object::new(), &count),
            Vec::new(),
            repeats,
        )
        .unwrap()
    }

    fn current(ledger: &Ledger) -> Vec<u32> {
        let records = Count::records(ledger, None).unwrap().read;
        let superseded = superseded_among(&records);
        let current = records
            .iter()
            .filter(|record| !superseded.contains(&record.held.evidence_id));
        let mut counts: Vec<_> = current.map(|record| record.observation).collect();
        counts.sort_unstable();
        counts
    }

    fn import(from: &Ledger, to: &Ledger) {
        let mut bundle = Vec::new();
        from.export(&Selection::All, &mut bundle, None).unwrap();
        to.import(&bundle[..], None).unwrap();
    }

    #[test]
    fn the_last_answer_is_current_also_after_an_import_and_a_replay_in_any_order() {
        let (here, there) = (Ledger::in_memory().unwrap(), Ledger::in_memory().unwrap());
        let made = [1, 2, 1, 1, 3].map(|count| observe(&here, count, None));
        assert_ne!(made[0].evidence_id, made[2].evidence_id);
        assert_eq!(made[2].evidence_id, made[3].evidence_id);
        import(&here, &there);
        assert_eq!([current(&here), current(&there)], [[3], [3]]);
        for record in made.iter().rev() {
            assert_eq!(
                observe(&there, record.result_as().unwrap(), Some(record)).evidence_id,
                record.evidence_id
            );
        }
        assert_eq!(current(&there), [3]);
        observe(&there, 4, Some(&made[4]));
        assert_eq!(
            current(&there),
            [3, 4],
            "a replay that differs hides nothing"
        );
        observe(&there, 5, Some(&made[1]));
        assert_eq!(
            current(&there),
            [3, 4],
            "and it brings no older answer back"
        );
        observe(&there, 6, None);
        assert_eq!(current(&there), [6]);
    }

    #[test]
    fn a_replay_that_agrees_takes_the_place_of_the_record_unless_it_only_came_in_a_bundle() {
        let (here, there) = (Ledger::in_memory().unwrap(), Ledger::in_memory().unwrap());
        let first = observe(&here, 1, None);
        import(&here, &there);
        let elsewhere = Subject::new("copy", Digest::LOWEST, Format::File, None);
        let again =
            Count::record(&elsewhere, &json::Object::new(), &1).limited_by(["It ran elsewhere."]);
        witness_latest::<Count>(&there, again, Vec::new(), Some(&first)).unwrap();
        assert_eq!(current(&there), [1]);
        import(&there, &here);
        assert_eq!(current(&here), [1, 1]);

        let alone = Ledger::in_memory().unwrap();
        let own = observe(&alone, 1, None);
        let again =
            Count::record(&elsewhere, &json::Object::new(), &1).limited_by(["It ran again."]);
        witness_latest::<Count>(&alone, again, Vec::new(), Some(&own)).unwrap();
        assert_eq!(current(&alone), [1]);

        assert!(!is_superseded::<Count>(&here, &first).unwrap());
        observe(&here, 2, None);
        assert!(is_superseded::<Count>(&here, &first).unwrap());
    }

    #[test]
    fn a_bundle_hides_nothing_that_was_witnessed_here() {
        let (here, there) = (Ledger::in_memory().unwrap(), Ledger::in_memory().unwrap());
        observe(&here, 1, None);
        import(&here, &there);
        observe(&there, 2, None);
        import(&there, &here);
        assert_eq!(current(&here), [1, 2]);
        observe(&here, 3, None);
        assert_eq!(current(&here), [3]);
    }
}
