//! What every store must do. A new store adds one line at the bottom.

mod events;

use onus_core::entry::Arrival;
use onus_core::evidence::{Evidence, Format, Provider, Subject};
use onus_core::json::json;
use onus_core::unknown::{Relation, Status, Unknown};
use onus_core::{Code, Digest, EvidenceId};

use self::events::*;
use crate::rows::Select;
use crate::store::writing;
use crate::{Batch, Filter, Found, Ledger};

/// Opens one more connection to the same store.
type Connect<'a> = &'a (dyn Fn() -> Ledger + Sync);

fn record(n: usize, path: &str) -> Evidence {
    let subject = Subject::new(path, Digest::of(b"target"), Format::Elf, None);
    let provider = Provider {
        id: "p".into(),
        name: "p".into(),
        version: None,
    };
    Evidence {
        normalized_result: json!(n),
        ..Evidence::draft(Some(subject), provider, "read")
    }
    .sealed()
}

fn size(ledger: &Ledger) -> u64 {
    let verification = ledger.verify(&[]).unwrap();
    assert_eq!(verification.faults, [""; 0]);
    verification.entries
}

fn a_batch_is_atomic(connect: Connect) {
    let ledger = connect();
    ledger
        .submit(Batch::default().asserted(record(0, "a")))
        .unwrap();
    let dangling = Evidence {
        evidence_links: vec![EvidenceId(Digest::of(b"absent"))],
        ..record(2, "a")
    }
    .sealed();
    let refused = ledger.submit(
        Batch::default()
            .asserted(record(1, "a"))
            .blobs([b"blob".to_vec()])
            .asserted(dangling),
    );
    assert_eq!(refused.unwrap_err().code, Code::DanglingLink);
    assert_eq!(size(&connect()), 1);
    assert_eq!(connect().blob(Digest::of(b"blob")).unwrap(), None);
}

fn a_repeat_adds_a_leaf_only_when_witnessed(connect: Connect) {
    let ledger = connect();
    ledger
        .submit(
            Batch::default()
                .asserted(record(0, "first"))
                .asserted(record(0, "second")),
        )
        .unwrap();
    assert_eq!(size(&ledger), 1);
    ledger
        .submit(
            Batch::default()
                .witnessed(record(0, "third"))
                .witnessed(record(0, "fourth")),
        )
        .unwrap();
    assert_eq!(size(&ledger), 3);
    let [held] = &ledger.records("read", None).unwrap()[..] else {
        panic!("one record")
    };
    assert_eq!(
        (held.arrival, held.subject.as_ref().unwrap().name.as_str()),
        (Arrival::Witnessed, "first")
    );
}

fn a_retry_under_one_key_appends_once(connect: Connect) {
    let batch = |n| Batch::default().witnessed(record(n, "a")).once_under("key");
    assert_eq!(
        connect().submit(batch(0)).unwrap(),
        connect().submit(batch(0)).unwrap()
    );
    assert_eq!(
        connect().submit(batch(1)).unwrap_err().code,
        Code::IdempotencyConflict
    );
    assert_eq!(size(&connect()), 1);
}

fn many_writers_make_one_gapless_order(connect: Connect) {
    std::thread::scope(|scope| {
        for writer in 0..8 {
            scope.spawn(move || {
                (0..10).for_each(|n| {
                    assert_eq!(
                        connect()
                            .submit(Batch::default().asserted(record(writer * 10 + n, "a")))
                            .unwrap()
                            .count,
                        1
                    )
                })
            });
        }
    });
    assert_eq!(size(&connect()), 80);
    let page = connect()
        .entries(
            &Filter {
                before: Some(50),
                ..Filter::default()
            },
            3,
        )
        .unwrap();
    assert_eq!(
        page.iter()
            .map(|entry| entry.leaf.index)
            .collect::<Vec<_>>(),
        [49, 48, 47]
    );
}

fn one_of_two_changes_to_a_revision_wins(connect: Connect) {
    let opened = Unknown::draft(None, "test", "Why?").open(None);
    connect()
        .submit(Batch::default().change(opened.clone()))
        .unwrap();
    let change = |status| {
        Batch::default().change(
            Unknown {
                status,
                ..opened.revision.clone()
            }
            .revise(None),
        )
    };
    connect().submit(change(Status::Blocked)).unwrap();
    assert_eq!(
        connect()
            .submit(change(Status::Investigating))
            .unwrap_err()
            .code,
        Code::StaleRevision
    );
}

fn only_a_redaction_erases(connect: Connect) {
    let (ledger, secret) = (connect(), record(0, "a"));
    ledger
        .submit(Batch::default().witnessed(secret.clone()))
        .unwrap();
    let store = ledger.store().unwrap();
    let row = store.rows(Select::From(0)).unwrap().remove(0);
    assert!(writing(store, || store.erase_entry(0, &[])).is_err());
    assert!(writing(store, || store.append(row.clone())).is_err());
    assert!(writing(store, || store.set_size(0)).is_err());
    ledger
        .redact(Found::Record(secret.evidence_id), "a secret")
        .unwrap();
    assert_eq!(ledger.record(secret.evidence_id).unwrap(), None);
    assert_eq!(
        (size(&ledger), store.row(0).unwrap().unwrap().leaf),
        (2, row.leaf)
    );
}

fn a_full_unknown_continues_in_a_related_one(connect: Connect) {
    let ledger = connect();
    let draft = Unknown::draft(None, "test", "Does it ever end?");
    let mut last = None;
    for n in 0..102 {
        let seen = ledger.witness(record(n, "a"), Vec::new()).unwrap();
        let wanted = Unknown {
            supporting_evidence_ids: vec![seen.evidence_id],
            ..draft.clone()
        };
        last = Some(ledger.track(None, wanted.clone()).unwrap().current);
        assert_eq!(
            Some(ledger.track(None, wanted).unwrap().current),
            last,
            "nothing changed, so nothing is revised"
        );
    }
    let last = last.unwrap();
    assert_eq!(
        (
            ledger.current(draft.unknown_id).unwrap().unwrap().revision,
            last.revision
        ),
        (100, 2)
    );
    assert_eq!(
        (
            last.relationships[0].relation,
            last.relationships[0].unknown_id
        ),
        (Relation::RelatedTo, draft.unknown_id)
    );
    assert_eq!(ledger.tracking(&draft).unwrap().unwrap().current, last);
}

fn a_scan_in_pages_misses_and_repeats_nothing(connect: Connect) {
    let (ledger, mut seen) = (connect(), 0);
    ledger
        .submit((0..400).fold(Batch::default(), |batch, n| {
            batch.witnessed(record(n.max(200), "a"))
        }))
        .unwrap();
    let count = |_| {
        seen += 1;
        Ok(())
    };
    ledger.each_record(count).unwrap();
    assert_eq!(
        (
            seen,
            size(&ledger),
            ledger.entries(&Filter::default(), 1000).unwrap().len()
        ),
        (200, 400, 400)
    );
}

macro_rules! conforms {
    ($store:ident, $with:expr) => {
        conforms!($store, $with, a_batch_is_atomic a_repeat_adds_a_leaf_only_when_witnessed a_retry_under_one_key_appends_once
            many_writers_make_one_gapless_order one_of_two_changes_to_a_revision_wins only_a_redaction_erases
            a_full_unknown_continues_in_a_related_one a_scan_in_pages_misses_and_repeats_nothing
            each_event_is_found_and_retried_in_a_copy_too a_key_is_taken_once_within_a_group
            events_are_found_by_label_until_they_are_redacted a_lost_label_is_refused_and_a_missing_one_found
            a_rare_kind_is_listed_without_reading_the_log an_inputs_redaction_erases_its_excerpts_and_no_action
            a_record_never_passes_for_an_event the_redaction_of_a_blob_erases_no_entry);
    };
    ($store:ident, $with:expr, $($case:ident)+) => {
        mod $store {
            $(#[test]
            fn $case() {
                $with(super::$case);
            })+
        }
    };
}

fn with_sqlite(case: fn(Connect)) {
    let folder = tempfile::tempdir().unwrap();
    case(&|| Ledger::locate(folder.path().to_str(), folder.path()).unwrap());
}

conforms!(sqlite, super::with_sqlite);

#[path = "../../onus/tests/cli/postgres_server.rs"]
mod postgres_server;

fn with_postgres(case: fn(Connect)) {
    let url = &postgres_server::Postgres::start();
    case(&|| Ledger::locate(Some(&url.url("owner")), ".".as_ref()).unwrap());
}

conforms!(postgres, super::with_postgres);

#[test]
fn appending_goes_on_across_a_lost_connection() {
    let server = postgres_server::Postgres::start();
    let ledger = Ledger::locate(Some(&server.url("owner")), ".".as_ref()).unwrap();
    let before = act(&ledger, 0..3, 0);
    server.restart();
    assert_eq!(act(&ledger, 2..5, 1)[0], before[2]);
    assert_eq!(size(&ledger), 5);
}
