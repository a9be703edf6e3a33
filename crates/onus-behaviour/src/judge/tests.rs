//! The judge on records that are made up, among them combinations that a run seldom leaves.

use onus_core::entry::Arrival;
use onus_core::evidence::{Format, Subject};

use super::{Ruling, disagreement, judge};
use crate::claim::axis::Span;
use crate::claim::model::Model;
use crate::claim::{Case, Claim, Expectation, Expected};
use crate::claim::{Prediction, Wording};
use crate::limitation::Limitation;
use crate::probe::comparison::{Borrowed, Finding};
use crate::probe::gather::{Found, Gathered, Observations, Run};
use crate::prototype::Declaration;
use crate::target::blocks::Reach;
use crate::target::function::Place;
use crate::values::Points;
use crate::values::{Outcome, Value};
use onus_core::Digest;
use onus_core::completion::ClaimStatus;
use onus_core::entry::Held;
use onus_core::json::{self, Decimal};
use onus_core::probe::Content;
use onus_runner::End;
use std::collections::BTreeMap;

fn number(value: i128) -> Value {
    Value::Integer(Decimal(value))
}

fn declaration() -> Declaration {
    "int f(unsigned x)".parse().unwrap()
}

fn claim(expects: Expectation) -> Claim {
    let subject = Subject::new("t", Digest::of(b"t"), Format::Elf, None);
    let wording = Wording {
        claim: "c".parse().unwrap(),
        text: "t".into(),
        function: "f".into(),
    };
    let prediction = Prediction {
        place: Place::Symbol("f".into()),
        prototype: declaration(),
        expects,
    };
    Claim::new(
        &subject,
        wording,
        prediction,
        &[],
        &[Limitation::Unconfirmed],
    )
    .unwrap()
}

/// `f(x)` is `x` for so many inputs.
fn formula(inputs: i128) -> Claim {
    let over = vec![Span {
        from: Decimal(0),
        to: Decimal(inputs - 1),
    }];
    claim(Expectation::Model {
        model: Model::Expression("x".into()),
        over,
    })
}

fn scenario(inputs: i128) -> Claim {
    claim(Expectation::Scenario(Box::new(
        formula(inputs).plan.unwrap().scenario,
    )))
}

fn cases(inputs: i128) -> Claim {
    let case = |x| Case {
        args: vec![number(x)],
        expected: Expected::Value(number(x)),
        buffers: BTreeMap::new(),
    };
    claim(Expectation::Cases {
        cases: (0..inputs).map(case).collect(),
    })
}

fn held(index: usize) -> Held {
    let record = crate::probe::comparison::INSTRUMENT
        .record(None, "any", &json::Object::new(), &index)
        .sealed();
    Held {
        record,
        arrival: Arrival::Witnessed,
        came_in_bundle: false,
        trusted: None,
        index: index as u64,
        time: Default::default(),
    }
}

/// Each call is its argument and its result.
fn seen(findings: &[Finding], calls: &[(i128, i128)]) -> Observations {
    let run = |(at, &(x, result)): (usize, &(i128, i128))| Run {
        held: held(100 + at),
        args: vec![number(x)],
        outcome: Outcome::Returns(number(result)),
        buffers: BTreeMap::new(),
        timeout_ms: 1,
    };
    let borrowed = vec![Borrowed {
        name: "table".into(),
        rva: onus_core::Rva(16),
        is_state: false,
    }];
    let found = |(at, finding): (usize, &Finding)| Found {
        held: held(at),
        finding: finding.clone(),
        borrowed: borrowed.clone(),
        input: None,
    };
    let findings = findings.iter().enumerate().map(found).collect();
    Observations {
        runs: calls.iter().enumerate().map(run).collect(),
        findings,
    }
}

fn gathered(build: Option<Digest>, observations: Observations) -> Gathered {
    Gathered {
        by_build: [(build, observations)].into(),
        not_witnessed: 0,
        changed_libraries: Default::default(),
        could_read_less: false,
        expected_bytes: vec![BTreeMap::new(); 9],
    }
}

fn swept(range: std::ops::Range<u64>) -> Finding {
    Finding::Sweep {
        completed: [range].into_iter().collect(),
    }
}

fn searched(directed: u64, draws: u64) -> Finding {
    Finding::Search {
        seed: 1,
        directed,
        draws: Decimal(draws),
    }
}

fn modelled(x: i128) -> Finding {
    Finding::EvaluateModel {
        args: vec![number(x)],
        outcome: Outcome::Returns(number(x)),
    }
}

#[track_caller]
fn check(claim: &Claim, findings: &[Finding], calls: &[(i128, i128)], expected: &str) -> Ruling {
    let verdict = judge(claim, &gathered(None, seen(findings, calls)));
    assert_eq!(
        format!(
            "{} {}/{}",
            verdict.status, verdict.inputs.observed.0, verdict.inputs.total.0
        ),
        expected
    );
    verdict
}

#[test]
fn a_formula_passes_only_when_each_input_is_counted_once() {
    let four = formula(4);
    check(&four, &[], &[], "unsupported 0/4");
    check(&formula(0), &[], &[], "unknown 0/0");
    check(&four, &[swept(0..9)], &[], "pass 4/4");
    check(&four, &[swept(0..3), swept(1..3)], &[], "unknown 3/4");
    check(&four, &[swept(0..3), modelled(3)], &[(3, 3)], "pass 4/4");
    check(&four, &[swept(0..3), modelled(2)], &[(2, 2)], "unknown 3/4");
    check(&four, &[swept(0..3), modelled(3)], &[], "unknown 3/4");
    check(&four, &[searched(2, 0)], &[], "unknown 2/4");
    check(&four, &[searched(4, 0)], &[], "unknown 3/4");
    check(&four, &[searched(9, 9)], &[], "unknown 3/4");
    check(&four, &[searched(0, 9)], &[], "unknown 1/4");
}

#[test]
fn a_call_blocks_or_fails_a_formula_only_within_its_range() {
    let four = formula(4);
    check(&four, &[swept(0..4)], &[(1, 1)], "unknown 4/4");
    check(
        &four,
        &[swept(0..4), modelled(1)],
        &[(1, 1), (1, 1)],
        "pass 4/4",
    );
    check(&four, &[swept(0..4)], &[(7, 1), (7, 2)], "pass 4/4");
    check(
        &four,
        &[swept(0..4), modelled(1)],
        &[(1, 1), (1, 2)],
        "unknown 4/4",
    );
    check(
        &four,
        &[swept(0..4), modelled(1)],
        &[(1, 3), (1, 2)],
        "fail 4/4",
    );
    check(
        &four,
        &[
            swept(0..4),
            Finding::UnrepeatedDisagreement {
                args: vec![number(1)],
            },
        ],
        &[],
        "unknown 4/4",
    );
    check(&four, &[], &[(1, 1), (1, 2)], "unknown 0/4");
    for (below, expected, smallest) in [(2, "fail 3/4", true), (1, "fail 2/4", false)] {
        let failed = check(&four, &[swept(0..below), modelled(2)], &[(2, 9)], expected);
        assert_eq!(failed.counterexample.unwrap().smallest, smallest);
    }
}

#[test]
fn a_scenario_passes_only_by_a_whole_sweep_that_met_nothing() {
    let (four, args) = (scenario(4), vec!["1".to_owned()]);
    let input = Content::Text {
        text: String::new(),
    };
    let differ = Finding::Differ {
        input,
        args: args.clone(),
        expected: "1".into(),
        observed: "2".into(),
    };
    check(&four, &[], &[], "unsupported 0/4");
    check(&four, &[searched(0, 99)], &[], "unknown 1/4");
    check(&scenario(1), &[searched(0, 99)], &[], "unsupported 0/1");
    check(&four, &[swept(0..4), differ], &[], "fail 4/4");
    check(
        &four,
        &[
            swept(0..4),
            Finding::Obstacle {
                args,
                why: "odd".into(),
            },
        ],
        &[],
        "unknown 4/4",
    );
    let passed = check(
        &four,
        &[swept(0..9), Finding::Blocks(Reach::new(3, Vec::new()))],
        &[],
        "pass 4/4",
    );
    assert_eq!(
        (passed.blocks.unwrap().reached, passed.borrowed.len()),
        (3, 1)
    );
    assert_eq!(
        passed.limitations,
        [
            held(0).record.limitations,
            vec![Limitation::Unconfirmed.to_string()]
        ]
        .concat()
    );
}

#[test]
fn cases_fail_on_what_the_function_did_and_not_on_a_limit_of_the_harness() {
    check(&cases(2), &[], &[(0, 0), (1, 1)], "pass 2/2");
    check(&cases(2), &[], &[(0, 0), (5, 5)], "unknown 1/2");
    check(&cases(2), &[], &[(0, 9)], "fail 1/2");
    for (limitation, status) in [
        (Limitation::MissingImports.as_str(), ClaimStatus::Unknown),
        ("Another.", ClaimStatus::Fail),
    ] {
        let mut exited = seen(&[], &[(0, 0)]);
        exited.runs[0].outcome = Outcome::Ends(End::Exit(127));
        exited.runs[0].held.record.limitations = vec![limitation.to_owned()];
        assert_eq!(judge(&cases(1), &gathered(None, exited)).status, status);
    }
}

#[test]
fn each_kind_of_expectation_agrees_only_with_its_own_outcome() {
    let text = |text: &str| Content::Text {
        text: text.to_owned(),
    };
    let pointer = |points, string| Outcome::Returns(Value::Pointer { points, string });
    let argument = Points::Argument {
        index: 0,
        offset: 0,
    };
    let pairs = [
        (Expected::Ends(End::Timeout), Outcome::Ends(End::Timeout)),
        (Expected::Value(number(1)), Outcome::Returns(number(1))),
        (
            Expected::String(text("a")),
            pointer(Points::Elsewhere, Some(text("a"))),
        ),
        (
            Expected::Pointer(argument),
            pointer(argument, Some(text("b"))),
        ),
    ];
    let none = BTreeMap::new();
    for ((expected, own), (_, outcome)) in
        pairs.iter().flat_map(|a| pairs.iter().map(move |b| (a, b)))
    {
        let differs = (own != outcome).then(|| (expected.to_string(), outcome.to_string()));
        assert_eq!(disagreement(expected, &none, outcome, &none), differs);
    }
    let agrees = |after: &[u8]| {
        disagreement(
            &Expected::AnyReturn,
            &[(1, b"ab".to_vec())].into(),
            &Outcome::Void,
            &[(1, after.to_vec())].into(),
        )
        .is_none()
    };
    assert!(agrees(b"abc") && !agrees(b"a") && !agrees(b"ax"));
}

#[test]
fn another_build_can_fail_a_claim_and_cannot_pass_it() {
    for (result, status, there) in [
        (0, ClaimStatus::Unknown, ClaimStatus::Pass),
        (9, ClaimStatus::Fail, ClaimStatus::Fail),
    ] {
        let verdict = judge(
            &cases(1),
            &gathered(Some(Digest::of(b"other")), seen(&[], &[(0, result)])),
        );
        assert_eq!(
            (verdict.status, verdict.other_build.unwrap().status),
            (status, there)
        );
    }
}

#[test]
fn records_that_settle_nothing_are_named_where_the_claim_did_not_pass() {
    for (not_witnessed, inputs, is_named) in [(1, 2, true), (0, 2, false), (1, 1, false)] {
        let verdict = judge(
            &cases(inputs),
            &Gathered {
                not_witnessed,
                ..gathered(None, seen(&[], &[(0, 0)]))
            },
        );
        assert_eq!(
            verdict
                .limitations
                .iter()
                .any(|limitation| limitation.contains("settles nothing")),
            is_named
        );
    }
}

#[test]
fn a_number_in_the_text_that_was_not_compared_keeps_a_claim_from_passing() {
    for (text, inputs, status, is_named) in [
        ("f(0) is 0", 1, ClaimStatus::Pass, false),
        ("f(0) returns 57", 1, ClaimStatus::Unknown, true),
        ("f(0) returns 57", 2, ClaimStatus::Unknown, false),
    ] {
        let mut claim = cases(inputs);
        claim.wording.text = text.to_owned();
        let ruling = judge(&claim, &gathered(None, seen(&[], &[(0, 0)])));
        let names_it = ruling.blockers.iter().any(|why| why.contains("says 57"));
        assert_eq!((ruling.status, names_it), (status, is_named), "{text}");
    }
}

#[test]
fn a_claim_is_tested_only_by_enough_draws_of_its_own_build_that_met_nothing() {
    let enough = searched(0, super::TESTED_INPUTS);
    let obstacle = Finding::Obstacle {
        args: Vec::new(),
        why: "odd".into(),
    };
    for (build, findings, is_tested) in [
        (None, vec![enough.clone()], true),
        (None, vec![searched(0, super::TESTED_INPUTS - 1)], false),
        (None, vec![enough.clone(), obstacle], false),
        (None, vec![swept(0..1 << 20)], false),
        (Some(Digest::of(b"other")), vec![enough], false),
    ] {
        let ruling = judge(&scenario(1 << 20), &gathered(build, seen(&findings, &[])));
        assert_eq!(ruling.tested, is_tested, "{findings:?}");
    }
}

#[test]
fn runs_with_another_library_are_named_where_the_claim_did_not_pass() {
    for (changed, inputs, is_named) in [
        (Some("libk.so"), 2, true),
        (None, 2, false),
        (Some("libk.so"), 1, false),
    ] {
        let mut runs = gathered(None, seen(&[], &[(0, 0)]));
        runs.changed_libraries.extend(changed.map(str::to_owned));
        let limitations = judge(&cases(inputs), &runs).limitations;
        assert_eq!(limitations.concat().contains("made with another"), is_named);
    }
}

#[test]
fn only_a_timeout_is_overtaken_by_a_longer_wait() {
    let mut run = seen(&[], &[(0, 0)]).runs.remove(0);
    assert!(!run.timed_out_before(2));
    run.outcome = Outcome::Ends(End::Timeout);
    assert!(run.timed_out_before(2) && !run.timed_out_before(1));
}
