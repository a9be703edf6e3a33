//! What a claim states, as facts that a sentence can be held against.

use onus_core::cite::{Extent, Facts, Role, Topic};
use onus_core::text::join;
use onus_runner::End;

use super::model::Model;
use super::{Claim, Expectation, Expected};
use crate::values::bounds;

pub fn add_end(facts: &mut Facts, end: Option<End>) {
    let crashes = matches!(end, Some(End::Signal(_) | End::Throws));
    facts.truths.extend([
        (Topic::Crashes, crashes),
        (Topic::Hangs, end == Some(End::Timeout)),
    ]);
    facts.read(&join(end, ""));
}

/// What a claim compares. Its text is no part of that.
pub fn stated(claim: &Claim) -> Facts {
    let mut facts = Facts::default();
    facts.extent = Extent::Ranges;
    facts.words(&claim.declaration());
    match &claim.prediction.expects {
        Expectation::Cases { cases } => {
            facts.extent = Extent::Samples;
            for case in cases {
                let arguments: Vec<_> = case.args.iter().map(ToString::to_string).collect();
                facts.add_call(&arguments, &case.expected.to_string());
                let end = if let Expected::Ends(end) = case.expected {
                    Some(end)
                } else {
                    None
                };
                add_end(&mut facts, end);
            }
        }
        Expectation::Model { model, over } => {
            match model {
                Model::Expression(expression) => {
                    facts.read(expression);
                    facts.add(Role::Result, expression.trim());
                    let is_parameter = claim
                        .prediction
                        .prototype
                        .0
                        .parameters
                        .iter()
                        .any(|parameter| parameter.name == expression.trim());
                    facts.truths.push((Topic::Identity, is_parameter));
                }
                other => facts.words(&other.to_string()),
            }
            let types = claim
                .prediction
                .prototype
                .0
                .parameters
                .iter()
                .map(|parameter| bounds(parameter.ty));
            let mut is_whole = true;
            for (span, whole) in over.iter().zip(types) {
                is_whole &= whole == Some((span.from.0, span.to.0));
                if whole.is_some() {
                    facts.ranges.push(span.from.0..=span.to.0);
                }
            }
            facts.read(&claim.domain());
            if is_whole {
                facts.extent = Extent::Whole;
            }
        }
        other => facts.read(&format!("{other} {}", claim.domain())),
    }
    facts
}
