//! Holds a layout against debug information, or against instances in memory.

use onus_core::{Error, Outcome, Result, text, words};
use serde::Serialize;

use super::layout::{Confidence, Field, Layout, Lookup};
use crate::entry::hex;

words! {
    pub enum Agreement { Agrees = "agrees", Unchecked = "not-evaluable", Differs = "differs" }
}

#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
pub struct Line {
    pub field: String,
    pub status: Agreement,
    pub detail: String,
}

impl Line {
    pub fn outcome(&self) -> Outcome {
        match self.status {
            Agreement::Agrees => Outcome::Held,
            Agreement::Unchecked => Outcome::NotEvaluable,
            Agreement::Differs => Outcome::DidNotHold,
        }
    }
}

pub struct Checked {
    pub lines: Vec<Line>,
    /// With the confidence that each field has now earned.
    pub layout: Layout,
}

pub struct Instances<'a> {
    pub bytes: &'a [u8],
    pub starts: Vec<u64>,
    /// `field=value`, or `field=a,b,c` with one value for each instance.
    pub expected: &'a [String],
}

/// `None` where the bytes end before the field does.
fn value_of(field: &Field, instance: &[u8]) -> Option<u128> {
    let bits = field.bits();
    let bytes = instance.get(bits.start as usize / 8..bits.end.div_ceil(8) as usize)?;
    let value = bytes
        .iter()
        .take(16)
        .rev()
        .fold(0u128, |value, &byte| value << 8 | u128::from(byte))
        >> (bits.start % 8);
    Some(
        value
            & u128::MAX
                .checked_shr(128u64.saturating_sub(bits.end - bits.start) as u32)
                .unwrap_or(0),
    )
}

fn is_value(field: &Field, seen: u128, expected: &str) -> bool {
    let width = (field.bits().end - field.bits().start).clamp(1, 127) as u32;
    match (
        onus_core::text::parse_integer(expected),
        expected.parse::<f64>(),
        width,
    ) {
        (Some(whole), ..) => {
            (-(1 << (width - 1))..=i128::MAX >> (127 - width)).contains(&whole)
                && (whole as u128 ^ seen) << (128 - width) == 0
        }
        (_, Ok(float), 32) => f32::from_bits(seen as u32) == float as f32,
        (_, Ok(float), 64) => f64::from_bits(seen as u64) == float,
        _ => false,
    }
}

impl Layout {
    fn checked(
        &self,
        judge: impl Fn(&Field) -> (Agreement, String, Option<(Confidence, String)>),
    ) -> Checked {
        let (mut lines, mut layout) = (Vec::new(), self.clone());
        for field in &mut layout.fields {
            let (status, detail, earned) = judge(field);
            match (status, earned) {
                (Agreement::Differs, _) => {
                    (field.confidence, field.source) =
                        (Confidence::Low, format!("contradicted: {detail}"))
                }
                (_, Some((confidence, source))) if confidence >= field.confidence => {
                    (field.confidence, field.source) = (confidence, source)
                }
                _ => {}
            }
            lines.push(Line {
                field: field.name.clone(),
                status,
                detail: format!("{detail}; {}", field.confidence.shown()),
            });
        }
        Checked { lines, layout }
    }

    pub fn check_against(&self, truth: &Self) -> Checked {
        self.checked(|field| match truth.look_up(&field.name) {
            Lookup::Found(real) if real.bits() == field.bits() => (
                Agreement::Agrees,
                field.place(),
                Some((Confidence::High, real.source.clone())),
            ),
            Lookup::Found(real) => (
                Agreement::Differs,
                format!(
                    "it is said to be at {}, and the {} has {}",
                    field.place(),
                    real.source,
                    real.place()
                ),
                None,
            ),
            Lookup::Absent => (
                Agreement::Differs,
                format!("{} has no such member", truth.name),
                None,
            ),
            Lookup::NotRead(unread) => (
                Agreement::Unchecked,
                format!("it was not read ({unread})"),
                None,
            ),
        })
    }

    /// A field with no expected value is shown and not judged. Zeros alone confirm nothing, since they are everywhere.
    pub fn check_instances(&self, instances: &Instances<'_>) -> Result<Checked> {
        let expectation = |stated: &String| {
            let (name, values) = stated
                .split_once('=')
                .filter(|(name, _)| self.field(name).is_some())
                .ok_or_else(|| {
                    Error::usage(format!(
                        "`{stated}` is not FIELD=VALUE for a field of {}",
                        self.name
                    ))
                })?;
            let values: Vec<_> = values
                .split(',')
                .map(|value| value.trim().to_owned())
                .collect();
            if ![1, instances.starts.len()].contains(&values.len()) {
                Err(Error::usage(format!(
                    "`{stated}` needs one value, or one for each instance"
                )))
            } else {
                Ok((name.to_owned(), values))
            }
        };
        let expected = instances
            .expected
            .iter()
            .map(expectation)
            .collect::<Result<std::collections::BTreeMap<_, _>>>()?;
        Ok(self.checked(|field| {
            let read = |&start: &u64| value_of(field, instances.bytes.get(start as usize..)?);
            let Some(seen) = instances
                .starts
                .iter()
                .map(read)
                .collect::<Option<Vec<_>>>()
            else {
                return (
                    Agreement::Unchecked,
                    "the bytes end before it does".to_owned(),
                    None,
                );
            };
            let shown = format!(
                "{} holds {}",
                hex(field.offset as i64),
                text::join(seen.iter().take(8).map(|value| format!("{value:#x}")), ", ")
            );
            match expected.get(&field.name) {
                Some(values)
                    if !seen
                        .iter()
                        .zip(values.iter().cycle())
                        .all(|(&seen, value)| is_value(field, seen, value)) =>
                {
                    (
                        Agreement::Differs,
                        format!("{shown}, not {}", values.join(", ")),
                        None,
                    )
                }
                Some(_) if seen.iter().any(|&value| value != 0) => (
                    Agreement::Agrees,
                    shown,
                    Some((
                        Confidence::Medium,
                        format!("observed in {}", text::count(seen.len(), "instance")),
                    )),
                ),
                Some(_) => (
                    Agreement::Unchecked,
                    format!("{shown}, which shows nothing"),
                    None,
                ),
                None => (
                    Agreement::Unchecked,
                    format!("{shown}; no value was expected"),
                    None,
                ),
            }
        }))
    }
}
