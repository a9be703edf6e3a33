//! Changes a JSON value by its structure.

use fastrand::Rng;
use onus_core::json::Value;

/// Every value inside `root`, itself first, with its JSON pointer.
pub fn nodes(root: &Value) -> Vec<(String, &Value)> {
    let (mut found, mut pending) = (Vec::new(), vec![(String::new(), root)]);
    while let Some((path, value)) = pending.pop() {
        pending.extend(
            value
                .as_array()
                .into_iter()
                .flat_map(|items| items.iter().enumerate().rev())
                .map(|(index, item)| (format!("{path}/{index}"), item)),
        );
        pending.extend(
            value
                .as_object()
                .into_iter()
                .flat_map(|members| members.iter().rev())
                .map(|(key, member)| {
                    (
                        format!("{path}/{}", key.replace('~', "~0").replace('/', "~1")),
                        member,
                    )
                }),
        );
        found.push((path, value));
    }
    found
}

/// A string is bytes where its key says `hex`, or where it is long and all hex digits.
pub fn as_bytes(path: &str, text: &str) -> Option<Vec<u8>> {
    hex::decode(text)
        .ok()
        .filter(|bytes| path.to_lowercase().ends_with("hex") || bytes.len() >= 8)
}

fn edit_list<T: Clone>(
    items: &mut Vec<T>,
    random: &mut Rng,
    mut fresh: impl FnMut(&mut Rng) -> Option<T>,
) {
    let (at, other) = (
        random.usize(..=items.len()),
        random.usize(..items.len().max(1)),
    );
    match random.u8(..8) {
        0 if !items.is_empty() => drop(items.remove(other)),
        1 if at < items.len() => items.swap(at, other),
        2 if !items.is_empty() => {
            let copies = if items.len() < 256 && random.u8(..4) == 0 {
                random.usize(2..=16)
            } else {
                1
            };
            items.splice(at..at, vec![items[other].clone(); copies]);
        }
        3 if items.len() < 256 => drop(items.splice(at..at, items[other.min(at)..at].to_vec())),
        4..=5 if !items.is_empty() => fresh(random)
            .into_iter()
            .for_each(|item| items[other] = item),
        _ => drop(items.splice(at..at, fresh(random))),
    }
}

/// A number at or beside the end of a type's range, or where a `float` or a `double` stops holding every integer.
fn boundary(sign: i64, random: &mut Rng) -> i64 {
    const BITS: [u32; 12] = [4, 7, 8, 10, 15, 16, 24, 31, 32, 53, 62, 63];
    let near = (1i128 << BITS[random.usize(..BITS.len())]) * i128::from(sign) + random.i128(-1..=1);
    near.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

const FLOAT_BOUNDARIES: [f64; 9] = [
    -0.0,
    0.1,
    f64::EPSILON,
    f64::MIN_POSITIVE,
    5e-324,
    f32::MAX as f64,
    f64::MAX,
    f64::MIN,
    9_007_199_254_740_992.0,
];

/// Equal and adjacent values are what uniform draws miss, so the input's own numbers are a source.
fn number(old: i64, others: &[i64], random: &mut Rng) -> i64 {
    let sign = if random.u8(..3) == 0 { -1 } else { 1 };
    match random.u8(..7) {
        0 => old.saturating_add(random.i64(-4..=4)),
        1 => random.i64(0..12) * sign,
        2 | 3 => random.choice(others).map_or(0, |other| {
            other.saturating_add([0, 0, 1, -1][random.usize(..4)])
        }),
        // Limits in code are round, in base two or in base ten.
        4 if random.u8(..3) == 0 => 10i64.pow(random.u32(1..=6)) * sign - random.i64(0..2),
        4 => boundary(sign, random),
        5 => {
            let digits = random.u32(2..=4);
            random.i64(0..=10i64.pow(digits)) * sign
        }
        _ => (random.i64(0..i64::MAX) >> random.u32(30..60)) * sign,
    }
}

/// `pool` has the fixtures' own values, which lend their strings and list items.
pub fn mutate(input: &mut Value, pool: &[(String, &Value)], random: &mut Rng) {
    let all = nodes(input);
    let numbers: Vec<_> = all.iter().filter_map(|(_, value)| value.as_i64()).collect();
    // A long string has more places to change than a number.
    let weight = |value: &Value| {
        value
            .as_str()
            .map_or(usize::from(!value.is_object()), |text| 1 + text.len() / 64)
    };
    let Some(path) = random
        .choice(
            all.iter()
                .flat_map(|(path, value)| std::iter::repeat_n(path, weight(value)))
                .collect::<Vec<_>>(),
        )
        .cloned()
    else {
        return;
    };
    let kind = |path: &str| path.replace(|c: char| c.is_ascii_digit(), "");
    let borrow = |path: &str, random: &mut Rng| {
        random
            .choice(
                pool.iter()
                    .filter(|(other, _)| kind(other) == kind(path))
                    .collect::<Vec<_>>(),
            )
            .map(|(_, value)| (*value).clone())
    };
    let Some(value) = input.pointer_mut(&path) else {
        return;
    };
    match value {
        Value::Bool(flag) => *flag = !*flag,
        Value::Number(old) if !old.is_f64() && random.u8(..64) == 0 => {
            *value = [1 << 63, u64::MAX][random.usize(..2)].into()
        }
        Value::Number(old) if old.is_f64() && random.u8(..4) == 0 => {
            *value = FLOAT_BOUNDARIES[random.usize(..FLOAT_BOUNDARIES.len())].into()
        }
        Value::Number(old) if old.as_i64().is_none() && old.is_u64() => {
            *value = number(i64::MAX, &numbers, random).into()
        }
        Value::Number(old) if let Some(whole) = old.as_i64() => {
            *value = number(whole, &numbers, random).into()
        }
        Value::Number(old) => {
            *value = (old.as_f64().unwrap_or(0.0)
                * [0.0, -1.0, 0.5, 2.0, 1.0 + f64::EPSILON, 1e9, 1e-9][random.usize(..7)]
                + f64::from(random.i8(-1..=1)))
            .clamp(f64::MIN, f64::MAX)
            .into()
        }
        Value::String(text) if let Some(mut bytes) = as_bytes(&path, text) => {
            edit_list(&mut bytes, random, |random| {
                Some(if random.bool() {
                    random.u8(..)
                } else {
                    [0, 1, 2, 0x7f, 0x80, 0xff][random.usize(..6)]
                })
            });
            *text = hex::encode(bytes);
        }
        Value::String(text) if random.u8(..4) > 0 => {
            let (mut characters, special): (Vec<_>, Vec<_>) = (
                text.chars().collect(),
                "\0\n\r\t \"'\\/.,;:=&%+-_*?#@<>()[]{}019aAzZé\u{1f600}"
                    .chars()
                    .collect(),
            );
            edit_list(&mut characters, random, |random| {
                random.choice(&special).copied()
            });
            *text = characters.into_iter().collect();
        }
        Value::Array(items) => edit_list(items, random, |random| {
            let item = borrow(&format!("{path}/0"), random).unwrap_or(0.into());
            Some(
                item.as_i64()
                    .map_or(item, |old| number(old, &numbers, random).into()),
            )
        }),
        _ => borrow(&path, random)
            .into_iter()
            .for_each(|other| *value = other),
    }
}
