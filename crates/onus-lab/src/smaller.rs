//! Proposes smaller versions of a JSON value: fewer parts first, then values nearer to zero from left to right.

use onus_core::json::Value;
use onus_core::shrink::{Shrink, smaller_numbers};

use crate::mutate::{as_bytes, nodes};

/// Every pair of parts is tried only among this many.
const MOST_PAIRED: usize = 24;

pub struct Input(pub Value);

fn rank(number: i64) -> u128 {
    u128::from(number.unsigned_abs()) * 2 + u128::from(number < 0)
}

fn size(root: &Value) -> (usize, Vec<u128>) {
    let mut ranks = Vec::new();
    for (path, value) in nodes(root) {
        match value {
            Value::String(text) if let Some(bytes) = as_bytes(&path, text) => {
                ranks.extend(bytes.into_iter().map(u128::from))
            }
            Value::String(text) => ranks.extend(
                text.chars()
                    .map(|c| if c == 'a' { 0 } else { u128::from(c) + 1 }),
            ),
            Value::Number(number) => ranks.push(number.as_i64().map_or_else(
                || 1 << 70 | u128::from(number.as_f64().unwrap_or(0.0).abs().to_bits()),
                rank,
            )),
            other => ranks.push(u128::from(*other == true)),
        }
    }
    (ranks.len(), ranks)
}

fn below(number: i64) -> Vec<i64> {
    let signed = smaller_numbers(number.unsigned_abs())
        .into_iter()
        .flat_map(|magnitude| [magnitude as i64, -(magnitude as i64)]);
    signed
        .chain(number.checked_neg())
        .filter(|&other| rank(other) < rank(number))
        .collect()
}

/// Without each run of half, a quarter and so on, and without each two items; then with each such run made `simplest`.
fn shorter<T: Clone>(items: &[T], simplest: Option<T>) -> Vec<Vec<T>> {
    let lengths = std::iter::successors(Some(items.len()), |length| Some(length / 2))
        .take_while(|&length| length > 0);
    let runs: Vec<_> = lengths
        .flat_map(|length| {
            (0..items.len())
                .step_by(length)
                .map(move |start| start..items.len().min(start + length))
        })
        .take(2048)
        .collect();
    let mut found: Vec<_> = runs
        .iter()
        .map(|run| [&items[..run.start], &items[run.end..]].concat())
        .collect();
    let pairs = (0..items.len().min(MOST_PAIRED))
        .flat_map(|b| (0..b).map(move |a| (a, b)))
        .filter(|_| simplest.is_none());
    found.extend(pairs.map(|(a, b)| [&items[..a], &items[a + 1..b], &items[b + 1..]].concat()));
    found.extend(simplest.iter().flat_map(|plain| {
        runs.iter().map(|run| {
            [
                &items[..run.start],
                &vec![plain.clone(); run.len()],
                &items[run.end..],
            ]
            .concat()
        })
    }));
    found
}

fn with(root: &Value, changes: impl IntoIterator<Item = (impl AsRef<str>, Value)>) -> Value {
    let mut copy = root.clone();
    changes.into_iter().for_each(|(path, value)| {
        copy.pointer_mut(path.as_ref())
            .into_iter()
            .for_each(|slot| *slot = value.clone())
    });
    copy
}

fn of_list(root: &Value, path: &str, items: &[Value], found: &mut Vec<Value>) {
    let mut propose = |items: Vec<Value>| found.push(with(root, [(path, items.into())]));
    shorter(items, None).into_iter().for_each(&mut propose);
    for (a, b) in (0..items.len().min(MOST_PAIRED)).flat_map(|b| (0..b).map(move |a| (a, b))) {
        let mut changed = items.to_vec();
        changed.swap(a, b);
        propose(changed.clone());
        if let (Value::Array(first), Value::Array(second)) = (&items[a], &items[b]) {
            changed[a] = [&first[..], second].concat().into();
            changed.remove(b);
            propose(changed);
        }
    }
}

/// Numbers often matter by being equal, by their difference or by their sum, so each proposal keeps one of those.
fn of_pairs(root: &Value, numbers: &[(String, i64)], found: &mut Vec<Value>) {
    for (index, (path, number)) in numbers.iter().enumerate().take(MOST_PAIRED) {
        for lower in below(*number) {
            let step = number.saturating_sub(lower);
            found.push(with(
                root,
                numbers
                    .iter()
                    .filter(|(_, other)| other == number)
                    .map(|(path, _)| (path, lower.into())),
            ));
            for (later, other) in numbers[index + 1..].iter().take(4) {
                found.extend(
                    [other.saturating_sub(step), other.saturating_add(step)]
                        .map(|moved| with(root, [(path, lower.into()), (later, moved.into())])),
                );
            }
        }
    }
}

impl Shrink for Input {
    fn smaller(&self) -> Vec<Self> {
        let (root, all, mut found) = (&self.0, nodes(&self.0), Vec::new());
        for (path, value) in &all {
            let simpler: Vec<Value> = match value {
                Value::Array(items) => {
                    of_list(root, path, items, &mut found);
                    continue;
                }
                Value::Bool(_) => vec![false.into()],
                Value::Number(number) if let Some(whole) = number.as_i64() => {
                    below(whole).into_iter().map(Into::into).collect()
                }
                Value::Number(number) if number.is_u64() => below(i64::MAX)
                    .into_iter()
                    .chain([i64::MAX])
                    .map(Value::from)
                    .chain([(1u64 << 63).into()])
                    .collect(),
                Value::Number(number) => number
                    .as_f64()
                    .into_iter()
                    .flat_map(|real| {
                        [
                            0.0,
                            0.5,
                            1.0,
                            real.trunc(),
                            (real * 10.0).trunc() / 10.0,
                            (real / 2.0).trunc(),
                        ]
                    })
                    .map(Into::into)
                    .collect(),
                Value::String(text) if let Some(bytes) = as_bytes(path, text) => {
                    let lowered = |at: usize| {
                        smaller_numbers(bytes[at].into())
                            .into_iter()
                            .map(|byte| [&bytes[..at], &[byte as u8], &bytes[at + 1..]].concat())
                            .collect::<Vec<_>>()
                    };
                    shorter(&bytes, Some(0))
                        .into_iter()
                        .chain((0..bytes.len()).flat_map(lowered).take(4096))
                        .map(|bytes| hex::encode(bytes).into())
                        .collect()
                }
                Value::String(text) => {
                    let digits = text
                        .match_indices(|letter| ('1'..='9').contains(&letter))
                        .take(64);
                    let lowered = digits.flat_map(|(at, _)| {
                        ["0", "1"].map(|digit| [&text[..at], digit, &text[at + 1..]].concat())
                    });
                    shorter(&text.chars().collect::<Vec<_>>(), Some('a'))
                        .iter()
                        .map(String::from_iter)
                        .chain(lowered)
                        .map(Into::into)
                        .collect()
                }
                _ => continue,
            };
            found.extend(simpler.into_iter().map(|value| with(root, [(path, value)])));
        }
        of_pairs(
            root,
            &all.iter()
                .filter_map(|(path, value)| Some((path.clone(), value.as_i64()?)))
                .collect::<Vec<_>>(),
            &mut found,
        );
        let own = size(root);
        let mut sized: Vec<_> = found
            .into_iter()
            .map(|value| (size(&value), value))
            .filter(|(size, _)| *size < own)
            .collect();
        sized.sort_by(|a, b| a.0.cmp(&b.0));
        sized.dedup_by(|a, b| a.1 == b.1);
        sized.into_iter().map(|(_, value)| Self(value)).collect()
    }
}
