//! Mutates fixtures until the models disagree, then shrinks the input for as long as they disagree for the same reason.

use std::collections::BTreeSet;

use fastrand::Rng;
use onus_core::json::Value;
use onus_core::shrink::shrink;
use onus_core::{Code, Error, Result};

use crate::case::Case;
use crate::model::Models;
use crate::mutate::{mutate, nodes};
use crate::same::same;
use crate::smaller::Input;

/// Bounds are counts and not times, so that a seed gives the same answer on any machine.
const MOST_SHRINK_STEPS: usize = 500;
const MOST_KEPT: usize = 256;
const MOST_NODES: usize = 2000;
/// After the first difference, the search goes on until it has tried this many more inputs, or met this many differences.
const TRIES_FOR_OTHERS: usize = 2000;
const MOST_DIFFERENCES: usize = 300;
const MOST_SHRUNK: usize = 8;

pub struct Found {
    pub input: Value,
    pub results: [Value; 2],
    /// Whether a fresh process gave the same two results.
    pub repeats: bool,
}

/// What must stay as it is while an input shrinks: each refusal, end and stated reason.
fn reason(results: &[Value; 2]) -> [Vec<String>; 2] {
    results.each_ref().map(|result| {
        let telling = nodes(result).into_iter().filter(|(path, _)| {
            ["/rejected", "/ended", "/error", "/reason"]
                .iter()
                .any(|key| path.ends_with(key))
        });
        let mut reasons: Vec<_> = telling.map(|(_, value)| value.to_string()).collect();
        reasons.sort();
        reasons.dedup();
        reasons
    })
}

/// Differences that are alike in this are taken for one, before they are shrunk.
fn kind_of(input: &Value, results: &[Value; 2]) -> ([Vec<String>; 2], [BTreeSet<&'static str>; 3]) {
    let kind = |value: &Value| match value {
        Value::Number(number) => match number.as_f64().unwrap_or(0.0) {
            0.0 => "zero",
            real if real.abs() >= f64::from(i32::MAX) => "huge",
            ..0.0 => "negative",
            _ => "positive",
        },
        Value::String(text) if text.is_empty() => "no text",
        Value::String(text) if !text.is_ascii() => "foreign text",
        Value::String(_) => "text",
        Value::Array(items) if items.is_empty() => "no items",
        Value::Array(_) | Value::Object(_) => "parts",
        Value::Bool(true) => "true",
        Value::Bool(false) => "false",
        Value::Null => "null",
    };
    (
        reason(results),
        [input, &results[0], &results[1]].map(|root| {
            nodes(root)
                .into_iter()
                .map(|(_, value)| kind(value))
                .collect()
        }),
    )
}

fn is_valid(results: &[Value; 2]) -> bool {
    results.iter().all(|result| result.get("invalid").is_none())
}

fn disagree(results: &[Value; 2]) -> bool {
    is_valid(results) && !same(&results[0], &results[1])
}

fn both(models: &Models, inputs: &[&Value]) -> Result<Vec<[Value; 2]>> {
    Ok(models
        .ask(0, inputs)?
        .into_iter()
        .zip(models.ask(1, inputs)?)
        .map(Into::into)
        .collect())
}

fn smallest(models: &Models, input: Value, results: &[Value; 2]) -> Result<Found> {
    let (wanted, mut steps, mut last) = (reason(results), 0..MOST_SHRINK_STEPS, results.clone());
    let Input(input) = shrink(Input(input), |proposals| {
        for (part, first) in proposals
            .chunks(4096)
            .zip((0..).step_by(4096))
            .take_while(|_| steps.next().is_some())
        {
            let seen = both(
                models,
                &part.iter().map(|proposal| &proposal.0).collect::<Vec<_>>(),
            )?;
            if let Some((at, results)) = seen
                .into_iter()
                .enumerate()
                .find(|(_, results)| disagree(results) && reason(results) == wanted)
            {
                last = results;
                return Ok(Some(first + at));
            }
        }
        Ok(None)
    })?;
    Ok(Found {
        repeats: both(models, &[&input])? == [last.clone()],
        input,
        results: last,
    })
}

/// Returns how many inputs were tried, and each smallest input that was found, in the order of finding.
pub fn search(case: &Case, models: &Models, seed: u64, most: usize) -> Result<(usize, Vec<Found>)> {
    let inputs: Vec<_> = case.fixtures.iter().map(|fixture| &fixture.input).collect();
    if inputs.is_empty() {
        return Err(Error::not_evaluable(
            Code::NoFixtures,
            "a search starts from fixtures, and the case has none",
        ));
    }
    let (pool, known): (Vec<_>, _) = (
        inputs.iter().flat_map(|input| nodes(input)).collect(),
        both(models, &inputs)?,
    );
    let mut kept: Vec<Value> = inputs
        .iter()
        .zip(&known)
        .filter(|(_, results)| !disagree(results))
        .map(|(input, _)| (*input).clone())
        .collect();
    let (mut random, mut tried, starts) = (Rng::with_seed(seed), 0, kept.len());
    let (mut most, mut differing) = (most, Vec::new());
    while tried < most && starts > 0 && differing.len() < MOST_DIFFERENCES {
        onus_runner::check_interrupt()?;
        let draw = |_| {
            let mut input = kept[if random.bool() {
                random.usize(..starts)
            } else {
                random.usize(..kept.len())
            }]
            .clone();
            (0..1 << random.u8(..4)).for_each(|_| mutate(&mut input, &pool, &mut random));
            input
        };
        let batch: Vec<_> =
            (0..(tried / 2)
                .clamp(100, 4000)
                .min(most - tried)
                .min(if differing.is_empty() {
                    usize::MAX
                } else {
                    MOST_DIFFERENCES
                }))
                .map(draw)
                .collect();
        let seen = both(models, &batch.iter().collect::<Vec<_>>())?;
        for (input, results) in batch.into_iter().zip(seen) {
            tried += 1;
            if disagree(&results) {
                most = most.min(tried + TRIES_FOR_OTHERS);
                differing.push((input, results));
                continue;
            }
            // Inputs that both models take are stepping stones.
            if is_valid(&results)
                && reason(&results)[1].is_empty()
                && nodes(&input).len() < MOST_NODES
            {
                if kept.len() < starts + MOST_KEPT {
                    kept.push(input)
                } else {
                    kept[starts + random.usize(..MOST_KEPT)] = input
                }
            }
        }
    }
    // A fixture that already shows the defect can still be made smaller.
    differing.extend(
        inputs
            .into_iter()
            .cloned()
            .zip(known)
            .filter(|(_, results)| disagree(results)),
    );
    let (mut kinds, mut found) = (BTreeSet::new(), Vec::<Found>::new());
    let distinct = differing
        .into_iter()
        .filter(|(input, results)| kinds.insert(kind_of(input, results)));
    for (input, results) in distinct.take(MOST_SHRUNK) {
        let small = smallest(models, input, &results)?;
        if found.iter().all(|known| {
            kind_of(&known.input, &known.results) != kind_of(&small.input, &small.results)
        }) {
            found.push(small);
        }
    }
    Ok((tried, found))
}
