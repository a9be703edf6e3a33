//! What every store must do with actions and inputs.

use std::ops::Range;

use onus_core::entry::Kind;
use onus_core::evidence::Evidence;
use onus_core::json::{Value, json};
use onus_core::{ActionId, Code, Digest, IngressId};

use super::{Connect, record, size};
use crate::store::writing;
use crate::{Appended, Batch, Event, Filter, Found, Label, Ledger, Place, RetryKey};

/// A retry has the same key and request, and another body.
fn action(key: u64, asked: &str, attempt: u32) -> Event {
    let mut event = Event::new(
        Kind::Action,
        &json!({"key": key, "attempt": attempt, "tool": "t"}),
    )
    .unwrap();
    event.retry_key = Some(RetryKey::new(key.to_string(), Digest::of(asked.as_bytes())));
    event
}

pub fn act(ledger: &Ledger, keys: Range<u64>, attempt: u32) -> Vec<Appended> {
    let events = keys.map(|key| action(key, "asked", attempt)).collect();
    ledger
        .append_events(events)
        .unwrap()
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

fn append(ledger: &Ledger, kind: Kind, body: &Value, blob: Option<&[u8]>) -> Appended {
    let mut event = Event::new(kind, body).unwrap();
    event.blob = blob.map(<[u8]>::to_vec);
    ledger
        .append_events(vec![event])
        .unwrap()
        .remove(0)
        .unwrap()
}

fn listed(ledger: &Ledger, filter: &Filter) -> Vec<u64> {
    ledger
        .entries(filter, usize::MAX)
        .unwrap()
        .iter()
        .map(|entry| entry.leaf.index)
        .collect()
}

fn labelled(ledger: &Ledger, labels: &[Label]) -> Vec<u64> {
    listed(
        ledger,
        &Filter {
            labels: labels.to_vec(),
            ..Filter::default()
        },
    )
}

pub fn each_event_is_found_and_retried_in_a_copy_too(connect: Connect) {
    let writers = [connect(), connect()];
    let all = [
        act(&writers[0], 0..1500, 0),
        act(&writers[1], 1500..1600, 0),
        act(&writers[0], 1600..1700, 0),
    ]
    .concat();
    let folder = tempfile::tempdir().unwrap();
    let copy = Ledger::open(Place::Folder(folder.path().into())).unwrap();
    writers[0].copy_into(&copy).unwrap();
    for ledger in [&writers[1], &copy] {
        for key in [0, 1499, 1500, 1699] {
            let entry = all[key as usize];
            let id = ActionId(entry.key);
            assert_eq!(ledger.find(&id.short()).unwrap(), Found::Action(id));
            assert_eq!(
                ledger.entries_of(Found::Action(id)).unwrap()[0].leaf.index,
                entry.index
            );
            let answers = ledger
                .append_events(vec![action(key, "asked", 1), action(key, "other", 1)])
                .unwrap();
            assert_eq!(*answers[0].as_ref().unwrap(), entry);
            assert_eq!(
                answers[1].as_ref().unwrap_err().code,
                Code::IdempotencyConflict
            );
        }
        assert_eq!(ledger.find("act_a").unwrap_err().code, Code::AmbiguousId);
        assert_eq!(labelled(ledger, &[Label::Tool("t".into())]).len(), 1700);
    }
    writers[1]
        .redact(Found::Action(ActionId(all[7].key)), "a secret")
        .unwrap();
    assert_eq!(act(&writers[0], 7..8, 1), [all[7]]);
    assert_eq!([size(&writers[0]), size(&copy)], [1701, 1700]);
}

pub fn a_key_is_taken_once_within_a_group(connect: Connect) {
    let group = vec![
        action(0, "asked", 0),
        action(0, "asked", 1),
        action(0, "other", 2),
        action(1, "asked", 0),
    ];
    let answers = connect().append_events(group).unwrap();
    let indexes: Vec<_> = answers
        .into_iter()
        .map(|answer| answer.ok().map(|entry| entry.index))
        .collect();
    assert_eq!(indexes, [Some(0), Some(0), None, Some(1)]);
    assert_eq!(size(&connect()), 2);
}

pub fn events_are_found_by_label_until_they_are_redacted(connect: Connect) {
    let ledger = connect();
    let input = append(
        &ledger,
        Kind::Ingress,
        &json!({"session": "s", "origin": "wiki", "trust": 0}),
        None,
    );
    let motive = json!({"ingress": IngressId(input.key), "origin": "wiki", "trust": 0});
    append(
        &ledger,
        Kind::Action,
        &json!({"session": "s", "tool": "a", "motivating_input": motive}),
        None,
    );
    let other = append(
        &ledger,
        Kind::Action,
        &json!({"session": "s", "tool": "b", "principal": "p"}),
        None,
    );
    let session = || Label::Session("s".into());
    assert_eq!(labelled(&ledger, &[session()]), [2, 1, 0]);
    assert_eq!(labelled(&ledger, &[session(), Label::Trust(0)]), [1, 0]);
    assert_eq!(
        labelled(
            &ledger,
            &[
                Label::Motive(IngressId(input.key)),
                Label::Origin("wiki".into())
            ]
        ),
        [1]
    );
    assert_eq!(labelled(&ledger, &[Label::Tool("s".into())]), [0; 0]);

    ledger
        .redact(Found::Action(ActionId(other.key)), "a secret")
        .unwrap();
    assert_eq!(labelled(&ledger, &[session()]), [1, 0]);
    let of_principal = (Label::Principal("p".into()).digest(), other.index);
    assert_eq!(
        ledger
            .store()
            .unwrap()
            .missing_label(&[of_principal])
            .unwrap(),
        Some(other.index)
    );
}

pub fn a_lost_label_is_refused_and_a_missing_one_found(connect: Connect) {
    let ledger = connect();
    act(&ledger, 0..1, 0);
    let store = ledger.store().unwrap();
    assert!(
        writing(store, || store
            .erase_entry(0, &[Label::Tool("t".into()).digest()]))
        .is_err()
    );
    let bytes = br#"{"tool":"unlabelled"}"#.to_vec();
    let keys = crate::rows::Keys::of_kind(Kind::Action, Digest::of(&bytes), None);
    let body = crate::appender::Body::new(keys, bytes);
    ledger
        .append(|log| log.entry(onus_core::entry::Arrival::Asserted, Kind::Action, body))
        .unwrap();
    assert_eq!(
        ledger.verify(&[]).unwrap().faults,
        ["entry 1: a label by which it is found was removed"]
    );
}

pub fn a_rare_kind_is_listed_without_reading_the_log(connect: Connect) {
    let ledger = connect();
    append(&ledger, Kind::Ingress, &json!({}), None);
    act(&ledger, 0..200, 0);
    ledger
        .submit((0..200).fold(Batch::default(), |batch, n| batch.asserted(record(n, "a"))))
        .unwrap();
    let of_kind = |kind, before| Filter {
        kind: Some(kind),
        before,
        ..Filter::default()
    };
    assert_eq!(listed(&ledger, &of_kind(Kind::Ingress, None)), [0]);
    assert_eq!(
        listed(&ledger, &of_kind(Kind::Action, None)),
        Vec::from_iter((1..=200).rev())
    );
    assert_eq!(listed(&ledger, &of_kind(Kind::Action, Some(3))), [2, 1]);
}

pub fn an_inputs_redaction_erases_its_excerpts_and_no_action(connect: Connect) {
    let ledger = connect();
    let inputs =
        [0, 1].map(|n| IngressId(append(&ledger, Kind::Ingress, &json!({"n": n}), None).key));
    let excerpts = inputs.map(|input| {
        let excerpt = input.to_string().into_bytes();
        let motive = json!({"ingress": input, "origin": "o", "trust": 0, "excerpt_blob": Digest::of(&excerpt)});
        append(&ledger, Kind::Action, &json!({"motivating_input": motive}), Some(&excerpt));
        Digest::of(&excerpt)
    });
    ledger
        .redact(Found::Ingress(inputs[0]), "personal data")
        .unwrap();
    assert_eq!(
        excerpts.map(|digest| ledger.blob(digest).unwrap().is_some()),
        [false, true]
    );
    assert_eq!(labelled(&ledger, &[Label::Motive(inputs[0])]), [2]);
    assert_eq!(size(&ledger), 6);
}

pub fn a_record_never_passes_for_an_event(connect: Connect) {
    let ledger = connect();
    let scope = Digest::of(b"target");
    append(
        &ledger,
        Kind::Ingress,
        &json!({"scope": scope, "n": 0}),
        None,
    );
    let alike = (0..9).map(|n| {
        Evidence {
            operation: Kind::Ingress.to_string(),
            ..record(n, "a")
        }
        .sealed()
    });
    ledger
        .submit(alike.fold(Batch::default(), Batch::asserted))
        .unwrap();
    append(
        &ledger,
        Kind::Ingress,
        &json!({"scope": scope, "n": 1}),
        None,
    );
    append(
        &ledger,
        Kind::Ingress,
        &json!({"scope": Digest::of(b"other")}),
        None,
    );
    assert_eq!(
        listed(
            &ledger,
            &Filter {
                kind: Some(Kind::Ingress),
                target: Some(scope),
                ..Filter::default()
            }
        ),
        [10, 0]
    );
}

pub fn the_redaction_of_a_blob_erases_no_entry(connect: Connect) {
    let (ledger, body, folder) = (
        connect(),
        json!({"tool": "t"}),
        tempfile::tempdir().unwrap(),
    );
    let key = append(&ledger, Kind::Action, &body, None).key;
    ledger
        .submit(Batch::default().blobs([onus_core::json::canonical(&body)]))
        .unwrap();
    let (action, copy) = (
        Found::Action(ActionId(key)),
        Ledger::open(Place::Folder(folder.path().into())).unwrap(),
    );
    ledger.copy_into(&copy).unwrap();
    for (erased, left) in [(Found::Blob(key), Some(body)), (action, None)] {
        ledger.redact(erased, "a secret").unwrap();
        ledger.copy_into(&copy).unwrap();
        for ledger in [&ledger, &copy] {
            assert_eq!(
                (
                    ledger.blob(key).unwrap(),
                    &ledger.entries_of(action).unwrap()[0].body
                ),
                (None, &left)
            );
        }
        assert_eq!(size(&copy), size(&ledger));
    }
}
