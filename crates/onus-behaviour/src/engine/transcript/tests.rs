use super::*;

const ADDRESS: u64 = 0x7f12_3456_7000;

fn labels() -> Vec<String> {
    vec!["the result".to_owned(), "out".to_owned()]
}

fn item(kind: Kind, bytes: &[u8]) -> Item {
    Item {
        label: 1,
        kind,
        bytes: bytes.to_vec(),
    }
}

fn words(kind: Kind, words: &[u64]) -> Item {
    let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    item(kind, &bytes)
}

fn floats(values: &[f32]) -> Item {
    let bytes: Vec<_> = values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect();
    item(Kind::Float, &bytes)
}

fn compare(expected: Item, observed: Item, is_across_platforms: bool) -> String {
    match difference(&[expected], &[observed], 0, &labels(), is_across_platforms) {
        Some(Difference::Is { expected, observed }) => format!("{expected} | {observed}"),
        Some(Difference::Uncomparable(label)) => format!("cannot compare {label}"),
        Some(Difference::OfLayout(label)) => format!("layout of {label}"),
        None => "same".to_owned(),
    }
}

#[test]
fn floats_and_doubles_agree_within_their_ulps_and_never_with_infinity() {
    let formats = [
        (
            Kind::Float,
            4,
            1u64 << 31,
            u64::from(f32::INFINITY.to_bits()),
        ),
        (Kind::Double, 8, 1 << 63, f64::INFINITY.to_bits()),
    ];
    for (kind, size, sign, infinity) in formats {
        let (nan, largest, usual) = (infinity + 1, infinity - 1, infinity / 2);
        for (a, b, ulps, agree) in [
            (usual, usual + 1, 0, false),
            (usual, usual + 2, 2, true),
            (usual, usual + 3, 2, false),
            (sign | usual, sign | (usual + 2), 2, true),
            (usual, sign | usual, 2, false),
            (0, sign, 0, false),
            (0, sign, 1, true),
            (2, sign | 3, 5, true),
            (2, sign | 3, 4, false),
            (nan, sign | (nan + 9), 0, true),
            (nan, infinity, 9, false),
            (nan, usual, 9, false),
            (largest, infinity, 9, false),
            (infinity, sign | infinity, 9, false),
        ] {
            let [first, second] = [a, b].map(|bits| item(kind, &bits.to_le_bytes()[..size]));
            assert_eq!(
                first.differs_at(&second, ulps).is_none(),
                agree,
                "{kind:?} {a:#x} {b:#x} within {ulps}"
            );
        }
    }
}

#[test]
fn only_two_addresses_in_a_struct_may_differ() {
    let differs = |kind, a, b| words(kind, &[7, 7, a]).differs_at(&words(kind, &[7, 7, b]), 0);
    assert_eq!(differs(Kind::Struct, ADDRESS, ADDRESS + 64), None);
    for number in [0, 1 << 40, 1 << 47, u64::MAX] {
        assert_eq!(
            differs(Kind::Struct, ADDRESS, number),
            Some(16),
            "{number:#x}"
        );
    }
    assert_eq!(differs(Kind::Bytes, ADDRESS, ADDRESS + 256), Some(17));
}

#[test]
fn a_difference_shows_the_part_that_differs() {
    let long = |text: &str| item(Kind::Bytes, format!("{}{text}", "-".repeat(40)).as_bytes());
    for (expected, observed, shown) in [
        (
            item(Kind::Signed, &[255]),
            item(Kind::Unsigned, &[255]),
            "out = -1 | out = 255",
        ),
        (floats(&[0.5]), floats(&[1.5]), "out = 0.5 | out = 1.5"),
        (
            floats(&[1.0, 1.0, 0.5]),
            floats(&[1.0, 1.0]),
            "out[2] = 0.5 | out[2] = nothing",
        ),
        (
            item(Kind::Text, b"a\tb"),
            item(Kind::Text, b"a"),
            r#"out = "a\tb" | out = "a""#,
        ),
        (
            item(Kind::Bytes, b"abc"),
            item(Kind::Bytes, b"abd"),
            r#"out = "abc" | out = "abd""#,
        ),
        (
            long("ab"),
            long("cd"),
            r#"out from offset 40 = "ab" | out from offset 40 = "cd""#,
        ),
        (
            item(Kind::Struct, b"--------abcdefgh--"),
            item(Kind::Struct, b"--------abcdefgX--"),
            r#"out at offset 8 = "abcdefgh" | out at offset 8 = "abcdefgX""#,
        ),
        (
            words(Kind::Place, &[3, 4]),
            words(Kind::Place, &[1, 16]),
            "out = out + 4 | out = a pointer to 0x10 of the target",
        ),
    ] {
        assert_eq!(compare(expected, observed, false), shown);
    }
}

#[test]
fn a_pointer_to_unknown_memory_differs_from_null_and_is_never_called_the_same() {
    let (opaque, null) = (|| words(Kind::Opaque, &[]), || words(Kind::Place, &[0, 0]));
    assert_eq!(
        compare(opaque(), null(), false),
        "out = a pointer | out = null"
    );
    assert_eq!(
        compare(null(), opaque(), false),
        "out = null | out = a pointer"
    );
    assert_eq!(compare(opaque(), opaque(), false), "cannot compare out");
    assert_eq!(
        compare(words(Kind::Place, &[1, 16]), opaque(), false),
        "cannot compare out"
    );
    assert_eq!(compare(null(), null(), false), "same");
}

#[test]
fn across_platforms_only_a_struct_may_differ_by_its_layout() {
    let across = |kind, other: &[u8]| compare(item(kind, b"a"), item(kind, other), true);
    assert_eq!(across(Kind::Struct, b"b"), "layout of out");
    assert_eq!(across(Kind::Struct, b"a"), "same");
    assert_eq!(across(Kind::Bytes, b"b"), r#"out = "a" | out = "b""#);
}

#[test]
fn the_result_is_the_item_with_the_first_label() {
    let effect = item(Kind::Signed, &[5]);
    let result = Item {
        label: 0,
        ..effect.clone()
    };
    assert_eq!(result_of(&[result], &labels()), "5");
    assert_eq!(result_of(&[effect], &labels()), "a return");
}
