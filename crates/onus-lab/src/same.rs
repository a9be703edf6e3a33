//! When two results are the same.

use onus_core::json::Value;

/// Equal as JSON values: `1` and `1.0` are one number, `-0.0` is not `0`, and large integers keep their digits.
pub fn same(a: &Value, b: &Value) -> bool {
    let is_negative =
        |number: &serde_json::Number| number.as_f64().is_some_and(f64::is_sign_negative);
    match (a, b) {
        (Value::Number(x), Value::Number(y)) if is_negative(x) != is_negative(y) => false,
        (Value::Number(x), Value::Number(y)) if x.is_f64() != y.is_f64() => {
            let whole = |n: &serde_json::Number| {
                n.as_i128().or_else(|| {
                    n.as_f64()
                        .filter(|real| real.fract() == 0.0)
                        .map(|real| real as i128)
                })
            };
            whole(x) == whole(y)
        }
        (Value::Array(x), Value::Array(y)) => {
            x.len() == y.len() && x.iter().zip(y).all(|(a, b)| same(a, b))
        }
        (Value::Object(x), Value::Object(y)) => {
            x.len() == y.len()
                && x.iter()
                    .all(|(key, a)| y.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_the_same_only_if_every_part_is() {
        let parse = |text: &str| onus_core::json::parse::<Value>(text.as_bytes()).unwrap();
        for (a, b) in [
            ("1", "1.0"),
            ("0.5", "0.5"),
            ("[1, [2.0]]", "[1.0, [2]]"),
            (r#"{"a": 1}"#, r#"{"a": 1.0}"#),
        ] {
            assert!(same(&parse(a), &parse(b)), "{a} {b}");
        }
        let distinct = [
            "0",
            "-0.0",
            "1",
            "2.0",
            "1.5",
            "2.5",
            "9007199254740993",
            "9007199254740992.0",
            "[1]",
            "[2]",
            "[1, 2]",
            "{}",
            r#"{"a": 1}"#,
            r#"{"a": 2}"#,
        ];
        for (a, b) in distinct
            .iter()
            .flat_map(|a| distinct.iter().map(move |b| (a, b)))
        {
            assert_eq!(same(&parse(a), &parse(b)), a == b, "{a} {b}");
        }
    }
}
