//! What every store must do with actions and inputs.

use std::ops::Range;

use onus_core::entry::Kind;
use onus_core::evidence::Evidence;
use onus_core::json::json;
use onus_core::{ActionId, Digest, IngressId};

use super::{Connect, record, size};
use crate::runs::SHORTEST;
use crate::store::{Access, Select, StoredReceipt, transaction};
use crate::{Appended, Batch, Event, Filter, Found, Ledger, Once, Place};

/// A retry has the same key and request, and another body.
fn action(key: u64, asked: &str, attempt: u32) -> Event {
    let mut event = Event::new(Kind::Action, &json!({"key": key, "attempt": attempt}));
    event.once = Some(Once::new(key.to_string(), Digest::of(asked.as_bytes())));
    event
}

pub fn act(ledger: &Ledger, keys: Range<u64>, attempt: u32) -> Vec<Appended> {
    let events: Vec<_> = keys.map(|key| action(key, "asked", attempt)).collect();
    ledger.append_events(&events).unwrap().into_iter().map(Result::unwrap).collect()
}

pub fn each_event_is_found_and_retried_in_every_kind_of_span(connect: Connect) {
    // One long span, one short one, and some entries in none. Two writers take turns, and a record seals a span.
    let (writers, total, mut all) = ([connect(), connect()], 9 * SHORTEST + 99, Vec::new());
    all.extend(act(&writers[0], 0..SHORTEST - 1, 0));
    writers[1].submit(Batch::default().asserted(record(0, "a"))).unwrap();
    for (turn, start) in (SHORTEST - 1..total).step_by(1500).enumerate() {
        all.extend(act(&writers[turn % 2], start..total.min(start + 1500), 0));
    }
    let folder = tempfile::tempdir().unwrap();
    let (fresh, copy) = (connect(), Ledger::open(Place::Folder(folder.path().into())).unwrap());
    fresh.copy_into(&copy).unwrap();
    for ledger in [&writers[0], &fresh, &copy] {
        for key in (0..total).step_by(997).chain([8 * SHORTEST - 2, 8 * SHORTEST - 1, total - 1]) {
            let (entry, id) = (all[key as usize], ActionId(all[key as usize].key));
            assert_eq!(ledger.find(&id.short()).unwrap(), Found::Action(id));
            assert_eq!(ledger.entries_of(Found::Action(id)).unwrap()[0].leaf.index, entry.index);
            let answers = ledger.append_events(&[action(key, "asked", 1), action(key, "other", 1)]).unwrap();
            assert_eq!(*answers[0].as_ref().unwrap(), entry);
            assert_eq!(answers[1].as_ref().unwrap_err().code, "idempotency-conflict");
        }
        assert_eq!(ledger.find("act_a").unwrap_err().code, "ambiguous-id");
        assert_eq!(ledger.find(&Digest::of(b"absent").to_string()).unwrap_err().code, "no-such-id");
    }
    let early = Found::Action(ActionId(all[7].key));
    fresh.redact(early, "a secret").unwrap();
    assert_eq!(fresh.entries_of(early).unwrap()[0].body, None);
    assert_eq!(act(&writers[0], 7..8, 1), [all[7]]);
    assert_eq!(size(&fresh), total + 2);
}

pub fn keys_that_start_alike_stay_apart(connect: Connect) {
    let alike = |last: u8| {
        let (mut event, mut receipt) = (Event::new(Kind::Action, &json!(last)), Digest([7; 32]));
        receipt.0[15] = last;
        event.once = Some(Once(receipt));
        connect().append_events(&[event]).unwrap().remove(0).unwrap().index
    };
    assert_eq!([0, 1, 0].map(alike), [0, 1, 0]);
    act(&connect(), 0..SHORTEST, 0);
    assert_eq!([1, 0, 2].map(alike), [1, 0, SHORTEST + 2]);
}

pub fn act_after(ledger: &Ledger, last: Appended, keys: impl IntoIterator<Item = u64>) -> Option<Vec<Appended>> {
    let events: Vec<_> = keys.into_iter().map(|key| action(key, "asked", 0)).collect();
    Some(ledger.append_events_after(last, &events).unwrap()?.into_iter().map(Result::unwrap).collect())
}

pub fn a_group_that_comes_too_late_leaves_no_trace_in_any_span(connect: Connect) {
    let (ledger, other, mut all) = (connect(), connect(), Vec::<Appended>::new());
    let last = |all: &[Appended]| *all.last().unwrap();
    // In the middle of a span, then at the end of a short one and of a long one.
    for end in [100, SHORTEST, 8 * SHORTEST] {
        all.extend(act(&ledger, all.len() as u64..end - 3, 0));
        let foreign = act(&other, end - 3..end - 2, 0)[0];
        assert_eq!(act_after(&ledger, last(&all), end - 2..end + 3), None);
        all.push(foreign);
        all.extend(act_after(&ledger, foreign, end - 2..end - 1).unwrap());
        all.extend(act_after(&ledger, last(&all), end - 1..end + 3).unwrap());
        assert_eq!(size(&other), end + 3);
        let retried = || (0..end).step_by(499).chain(end - 4..end + 3);
        assert_eq!(
            act_after(&ledger, last(&all), retried()).unwrap(),
            retried().map(|key| all[key as usize]).collect::<Vec<_>>()
        );
    }
    // One group may fill a short span and the long one that holds it.
    all.extend(act(&ledger, all.len() as u64..15 * SHORTEST - 1, 0));
    act_after(&ledger, last(&all), 15 * SHORTEST - 1..16 * SHORTEST).unwrap();
    assert_eq!(size(&other), 16 * SHORTEST);
}

pub fn a_group_follows_only_the_entry_that_it_names(connect: Connect) {
    let (ledger, other) = (connect(), connect());
    let after = |last, keys: &[u64]| act_after(&ledger, last, keys.iter().copied());
    let first = act(&ledger, 0..1, 0)[0];
    let group = after(first, &[1, 1, 0]).unwrap();
    assert_eq!(group.iter().map(|entry| entry.index).collect::<Vec<_>>(), [1, 1, 0]);
    assert_eq!(after(first, &[2]), None);
    let foreign = act(&other, 2..3, 1)[0];
    assert_eq!([after(group[0], &[3]), after(group[0], &[3])], [None, None]);
    assert_eq!(after(Appended { index: foreign.index, ..first }, &[3]), None);
    assert_eq!(after(foreign, &[2, 3]).unwrap()[0], foreign);
    assert_eq!(size(&connect()), 4);
}

pub fn a_key_of_format_1_stays_taken(connect: Connect) {
    let ledger = connect();
    let first = ledger.append_events(&[Event::new(Kind::Action, &json!({}))]).unwrap().remove(0).unwrap();
    let (store, receipt) =
        (ledger.writable().unwrap(), StoredReceipt { batch: Digest::of(b"asked"), first: 0, count: 1 });
    transaction(store, Access::Write, || store.put_receipt("event 7", receipt)).unwrap();
    assert_eq!(act(&connect(), 7..8, 1), [first]);
    assert!(connect().append_events(&[action(7, "other", 1)]).unwrap()[0].is_err());
    assert_eq!(act(&connect(), 8..9, 0)[0].index, 1);
}

pub fn a_follower_sees_each_new_event_or_is_told_to_start_again(connect: Connect) {
    let (writer, follower, scope) = (connect(), connect(), Digest::of(b"scope"));
    let append = |kind, numbers: std::ops::Range<u32>| {
        let events: Vec<_> = numbers.map(|n| Event::new(kind, &json!({"scope": scope, "n": n}))).collect();
        writer.append_events(&events).unwrap().into_iter().map(|event| (scope, event.unwrap())).collect::<Vec<_>>()
    };
    follower.create().unwrap();
    let news = |last: &mut _| follower.events_after(Kind::Ingress, last).unwrap();
    let mut last = None;
    assert_eq!((news(&mut last), last), (None, None));
    let (_, first) = append(Kind::Ingress, 0..1)[0];
    assert_eq!((news(&mut last), last), (None, Some(first)));
    assert_eq!(news(&mut last), Some(Vec::new()));
    let inputs = append(Kind::Ingress, 1..20);
    append(Kind::Action, 0..3);
    assert_eq!(news(&mut last), Some(inputs));

    writer.redact(Found::Ingress(IngressId(first.key)), "a secret").unwrap();
    assert_eq!([news(&mut last), news(&mut last)], [None, Some(Vec::new())]);
    append(Kind::Action, 3..3000);
    assert_eq!([news(&mut last), news(&mut last)], [None, Some(Vec::new())]);
    for mut lost in [Some(Appended { index: 1, ..first }), Some(Appended { index: 9999, ..first })] {
        assert_eq!((news(&mut lost), lost), (None, last));
    }
}

fn listed(ledger: &Ledger, kind: Kind, before: Option<u64>, most: usize) -> Vec<u64> {
    let entries = ledger.entries(&Filter { kind: Some(kind), before, ..Filter::default() }, most).unwrap();
    entries.iter().map(|entry| entry.leaf.index).collect()
}

pub fn a_common_topic_is_not_read_whole(connect: Connect) {
    let ledger = connect();
    act(&ledger, 0..1, 0);
    ledger.append_events(&(0..1200).map(|n| Event::new(Kind::Ingress, &json!(n))).collect::<Vec<_>>()).unwrap();
    let (store, inputs) = (ledger.readable().unwrap(), Select::kind(Kind::Ingress, None));
    assert_eq!(store.first(inputs, 3).unwrap().iter().map(|row| row.index).collect::<Vec<_>>(), [1, 2, 3]);
    assert_eq!([1200, 1201].map(|many| store.few(inputs, many).unwrap().map(|rows| rows.len())), [None, Some(1200)]);
    assert_eq!([Kind::Ingress, Kind::Action].map(|kind| listed(&ledger, kind, None, 2)), [vec![1200, 1199], vec![0]]);
}

pub fn actions_are_listed_without_reading_the_log(connect: Connect) {
    let ledger = connect();
    let records = |numbers: Range<u64>| {
        ledger.submit(numbers.fold(Batch::default(), |batch, n| batch.asserted(record(n as usize, "a")))).unwrap();
    };
    act(&ledger, 0..2, 0);
    records(0..10);
    ledger.append_events(&[Event::new(Kind::Ingress, &json!({}))]).unwrap();
    act(&ledger, 2..3, 0);
    records(10..SHORTEST + 10);
    let last = act(&ledger, 3..4, 0)[0].index;
    assert_eq!(listed(&ledger, Kind::Action, None, 9), [last, 13, 1, 0]);
    assert_eq!(listed(&ledger, Kind::Action, None, 2), [last, 13]);
    assert_eq!(listed(&ledger, Kind::Action, Some(13), 9), [1, 0]);

    // Many, in a long span and a short one, and all of them old.
    let mut all: Vec<_> = act(&ledger, 4..8 * SHORTEST, 0).iter().map(|entry| entry.index).rev().collect();
    all.extend([last, 13, 1, 0]);
    records(SHORTEST + 10..3 * SHORTEST);
    assert_eq!(listed(&ledger, Kind::Action, None, usize::MAX), all);
    assert_eq!(listed(&ledger, Kind::Action, Some(8 * SHORTEST), 1), [8 * SHORTEST - 1]);
    let first_page = ledger.reading_at_most(3, || Ok(listed(&ledger, Kind::Action, None, 2))).unwrap();
    assert_eq!(first_page.as_deref(), Some(&all[..2]));
}

pub fn a_record_never_passes_for_an_event(connect: Connect) {
    let (ledger, scope) = (connect(), Digest::of(b"target"));
    let input = |n: u32| {
        ledger.append_events(&[Event::new(Kind::Ingress, &json!({"scope": scope, "n": n}))]).unwrap().remove(0).unwrap()
    };
    let first = input(0);
    let alike = (0..9).map(|n| Evidence { operation: Kind::Ingress.to_string(), ..record(n, "a") }.sealed());
    ledger.submit(alike.fold(Batch::default(), Batch::asserted)).unwrap();
    let second = input(1);
    assert_eq!(ledger.events(Kind::Ingress, scope, 2).unwrap(), [second, first]);
    assert_eq!(ledger.events(Kind::Ingress, scope, 1).unwrap(), [second]);
    assert_eq!(ledger.events_after(Kind::Ingress, &mut Some(first)).unwrap().unwrap(), [(scope, second)]);
}

pub fn the_redaction_of_a_blob_erases_no_entry(connect: Connect) {
    let (ledger, body, folder) = (connect(), json!({"tool": "t"}), tempfile::tempdir().unwrap());
    let key = ledger.append_events(&[Event::new(Kind::Action, &body)]).unwrap().remove(0).unwrap().key;
    ledger.submit(Batch::default().blobs([onus_core::json::canonical(&body)])).unwrap();
    let (action, copy) = (Found::Action(ActionId(key)), Ledger::open(Place::Folder(folder.path().into())).unwrap());
    ledger.copy_into(&copy).unwrap();
    for (erased, left) in [(Found::Blob(key), Some(body)), (action, None)] {
        ledger.redact(erased, "a secret").unwrap();
        ledger.copy_into(&copy).unwrap();
        for ledger in [&ledger, &copy] {
            assert_eq!((ledger.blob(key).unwrap(), &ledger.entries_of(action).unwrap()[0].body), (None, &left));
        }
        assert_eq!(size(&copy), size(&ledger));
    }
}
