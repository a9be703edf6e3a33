//! Known answers from REA and from Go's `sumdb/tlog`.

use onus_core::completion::{ClaimStatus, Completion, CompletionRecord};
use onus_core::evidence::{Architecture, Evidence, Format, Subject};
use onus_core::json::{self, Value};
use onus_core::merkle::Frontier;
use onus_core::snapshot::{Snapshot, query_id};
use onus_core::unknown::Unknown;
use onus_core::{Code, Digest, UnknownId};

fn vector<T: serde::de::DeserializeOwned>(name: &str) -> T {
    json::parse(
        &std::fs::read(format!(
            "{}/../../vectors/{name}",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap(),
    )
    .unwrap()
}

#[test]
fn record_ids_match() {
    let cases: Vec<Value> = vector("ledger/records.json");
    assert_eq!(cases.len(), 13);
    for case in cases {
        let record: Evidence = json::from_value(&case["record"]).unwrap();
        record.check().unwrap();
        assert_eq!(
            record.evidence_id.0,
            Digest::of(case["preimage"].as_str().unwrap().as_bytes())
        );
        assert_eq!(
            record.canonical(),
            json::canonical(&record),
            "the hand-written form is the canonical one"
        );
    }
}

#[test]
fn numbers_print_as_in_ecmascript() {
    let numbers: Value =
        json::parse(b"[-0,1.0,1e21,1e-7,9007199254740993,1424953923781206.25]").unwrap();
    assert_eq!(
        json::canonical(&numbers),
        b"[0,1,1e+21,1e-7,9007199254740992,1424953923781206.2]"
    );
    assert!(json::parse::<Value>(b"1e400").is_err());
}

#[test]
fn unknown_steps_give_the_same_digests() {
    let mut current = std::collections::HashMap::<UnknownId, Unknown>::new();
    for step in vector::<Vec<Value>>("ledger/unknown-steps.json") {
        let (input, target) = (&step["input"], &step["target"]);
        let subject = target["path"].as_str().map(|path| {
            Subject::new(
                path,
                json::from_value(&target["sha256"]).unwrap(),
                Format::Elf,
                Some(Architecture::X86_64),
            )
        });
        let previous = input
            .get("unknown_id")
            .map(|id| current[&json::from_value(id).unwrap()].clone());
        let base = previous.clone().unwrap_or_else(|| {
            Unknown::draft(
                subject.as_ref().map(Subject::sha256),
                input["domain"].as_str().unwrap(),
                input["question"].as_str().unwrap(),
            )
        });
        let mut fields = json::to_object(&base);
        for (key, value) in input
            .as_object()
            .unwrap()
            .iter()
            .filter(|(key, _)| *key != "expected_revision")
        {
            fields.insert(key.clone(), value.clone());
        }
        let edited: Unknown = json::from_value(&fields.into()).unwrap();
        let change = if previous.is_some() {
            edited.revise(subject.as_ref())
        } else {
            edited.open(subject.as_ref())
        };
        change.revision.check().unwrap();
        change.revision.check_follows(previous.as_ref()).unwrap();
        assert_eq!(
            change.mutation.evidence_id.to_string(),
            step["expect"]["mutation_evidence_id"]
        );
        assert_eq!(
            change.revision.revision_digest.to_string(),
            step["expect"]["revision_digest"]
        );
        current.insert(change.revision.unknown_id, change.revision);
    }
    assert_eq!(current.len(), 3);
}

#[test]
fn completion_id_matches_and_empty_lists_are_refused() {
    let known: Value = vector("ledger/completion.json");
    let mut records: Vec<CompletionRecord> = json::from_value(&known["records"]).unwrap();
    records.reverse();
    let completion = Completion::new(records.clone()).unwrap();
    assert_eq!(completion.id.to_string(), known["ledger_id"]);
    assert_eq!(
        (completion.counts[&ClaimStatus::Pass], completion.complete),
        (1, false)
    );

    assert_eq!(
        Completion::new(Vec::new()).unwrap_err().code,
        Code::EmptyList
    );
    records[0].evidence_ids.clear();
    assert_eq!(Completion::new(records).unwrap_err().code, Code::EmptyList);
}

#[test]
fn query_ids_match() {
    let snapshot: Snapshot = vector("ledger/snapshot.json");
    for answer in &snapshot.entries {
        assert_eq!(
            query_id(
                &snapshot.target,
                &snapshot.binding,
                &answer.operation,
                &answer.parameters
            ),
            answer.query_id
        );
    }
    let record: Evidence = json::from_value(&snapshot.evidence_bundle["records"][0]).unwrap();
    assert_eq!(record.query_id(), Some(snapshot.entries[0].query_id));
}

#[test]
fn merkle_roots_match_when_built_and_when_loaded() {
    for known in vector::<Value>("merkle.json")["roots"].as_array().unwrap() {
        let size = known["size"].as_u64().unwrap();
        let mut tree = Frontier::default();
        let stored: Vec<_> = (0..size)
            .map(|index| tree.push(format!("entry-{index}").as_bytes()))
            .collect();
        let loaded = Frontier::load(size, |last, level| {
            Ok(Digest(stored[last as usize].as_chunks().0[level as usize]))
        })
        .unwrap();
        assert_eq!(tree.root().to_string(), known["root"]);
        assert_eq!(loaded.root(), tree.root());
    }
}
