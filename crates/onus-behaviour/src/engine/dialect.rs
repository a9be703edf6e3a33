//! Defines the types and macros of Ghidra, IDA and Binary Ninja that a model uses and does not define itself.

use std::collections::BTreeSet;

use onus_binary::ctype::INTEGER_NAMES;

use crate::prototype::tokens;

const WIDE: &str = "unsigned __int128";

/// Rewrites what is not C: IDA's `1i64`, and Ghidra's `x._4_2_` for two bytes at offset four.
pub fn as_c(source: &str) -> String {
    let suffixed = onus_core::regex!(r"\b(0[xX][0-9a-fA-F]+|[0-9]+)([uU]?)i64\b")
        .replace_all(source, "${1}${2}LL");
    // Ghidra shows the stack protector's cookie as a read through a register that nothing sets.
    let suffixed = onus_core::regex!(r"\*\(\w+ \*\)\(in_[FG]S_OFFSET \+ 0x(?:28|14)\)")
        .replace_all(&suffixed, "0");
    let part = |found: &regex::Captures<'_>| {
        format!(
            "(*({} *)((char *)&{} + {}))",
            integer(found[3].parse().unwrap_or(1), false),
            &found[1],
            &found[2]
        )
    };
    onus_core::regex!(r"\b([A-Za-z_][0-9A-Za-z_]*)\._([0-9]+)_([1248])_\b")
        .replace_all(&suffixed, part)
        .into_owned()
}

pub fn prelude(source: &str, parameters: &[&str]) -> String {
    let words = tokens(source);
    let own = defined_in(&words);
    let used: BTreeSet<_> = words
        .iter()
        .copied()
        .filter(|word| !own.contains(word) && !parameters.contains(word))
        .collect();
    used.into_iter()
        .filter_map(definition)
        .map(|line| line + "\n")
        .collect()
}

fn defined_in<'a>(words: &[&'a str]) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    for (index, word) in words.iter().enumerate() {
        match (*word, &words[index + 1..]) {
            ("#", ["define", name, ..]) => names.extend([*name]),
            ("typedef", rest) => {
                names.extend(rest.iter().take(64).take_while(|word| **word != ";").last())
            }
            // A function that the model defines: `int word(int x) {`.
            (_, ["(", rest @ ..])
                if rest
                    .iter()
                    .take(128)
                    .skip_while(|word| **word != ")")
                    .nth(1)
                    == Some(&"{") =>
            {
                let after_type = index > 0 && crate::prototype::is_identifier(words[index - 1]);
                if after_type {
                    names.insert(*word);
                }
            }
            _ => {}
        }
    }
    names
}

fn integer(bytes: u32, signed: bool) -> String {
    match bytes.next_power_of_two() {
        16 => if signed { "__int128" } else { WIDE }.to_owned(),
        width => format!("{}int{}_t", if signed { "" } else { "u" }, width * 8),
    }
}

/// The low `bytes` of `value`, extended.
fn cut(value: &str, bytes: u32, signed: bool) -> String {
    let unused = (bytes.next_power_of_two() - bytes) * 8;
    format!(
        "(({0})(({1})({value}) << {unused}) >> {unused})",
        integer(bytes, signed),
        integer(bytes, false)
    )
}

fn definition(word: &str) -> Option<String> {
    // The headers define the `_t` names.
    if let Some(&(bytes, signed, _)) = INTEGER_NAMES
        .iter()
        .find(|(.., names)| names.contains(&word) && !word.ends_with("_t"))
    {
        return Some(format!("typedef {} {word};", integer(bytes.into(), signed)));
    }
    let plain = match word {
        "bool" | "true" | "false" => return Some("#include <stdbool.h>".to_owned()),
        "__int8" => "char",
        "__int16" => "short",
        "__int32" => "int",
        "__int64" => "long long",
        "_OWORD" | "uint128_t" => WIDE,
        "int128_t" => "__int128",
        "code" => return Some("typedef long code();".to_owned()),
        "__readfsqword" | "__readgsqword" => return Some(format!("#define {word}(offset) 0ull")),
        "ABS" => return Some("#define ABS(a) ((__typeof__(a))__builtin_fabs(a))".to_owned()),
        "abs32" => "__builtin_abs",
        "abs64" => "__builtin_llabs",
        "float10" => "long double",
        "__fastcall" | "__cdecl" | "__stdcall" | "__thiscall" | "__noreturn" | "__pure" => "",
        _ => return ghidra(word).or_else(|| ida(word)),
    };
    Some(format!("#define {word} {plain}"))
}

/// Ghidra puts byte widths into names: `CONCAT44`, `SUB84`, `int3`.
fn ghidra(word: &str) -> Option<String> {
    let name = word.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = &word[name.len()..];
    let width = |digits: &str| {
        digits
            .parse::<u32>()
            .ok()
            .filter(|width| (1..=16).contains(width) && !digits.starts_with('0'))
    };
    let pair = (1..digits.len()).find_map(|at| width(&digits[..at]).zip(width(&digits[at..])));
    let overflow = |operation: &str, ty: String| {
        format!(
            "(a, b) __extension__({{ {ty} onus_r; __builtin_{operation}_overflow(({ty})(a), ({ty})(b), &onus_r); }})"
        )
    };
    let body = match (name, width(digits), pair) {
        ("undefined" | "uint" | "int", Some(bytes), _) if bytes <= 8 => {
            return Some(format!("typedef {} {word};", integer(bytes, name == "int")));
        }
        ("CONCAT", _, Some((high, low))) if high + low <= 16 => {
            format!(
                "(a, b) (({0})(({0}){1} << {2} | {3}))",
                integer(high + low, false),
                cut("a", high, false),
                low * 8,
                cut("b", low, false)
            )
        }
        ("SUB", _, Some((from, to))) => {
            format!(
                "(a, n) {}",
                cut(
                    &format!("({})(a) >> (n) * 8", integer(from, false)),
                    to,
                    false
                )
            )
        }
        ("ZEXT" | "SEXT", _, Some((from, to))) => {
            format!(
                "(a) (({}){})",
                integer(to, name == "SEXT"),
                cut("a", from, name == "SEXT")
            )
        }
        ("CARRY" | "SCARRY", Some(bytes), _) => overflow("add", integer(bytes, name == "SCARRY")),
        ("SBORROW", Some(bytes), _) => overflow("sub", integer(bytes, true)),
        ("POPCOUNT", ..) if digits.is_empty() => {
            "(a) __builtin_popcountll((uint64_t)(a) & (UINT64_MAX >> (64 - 8 * sizeof(a))))"
                .to_owned()
        }
        ("LZCOUNT", ..) if digits.is_empty() => {
            "(a) ((a) ? __builtin_clzll((uint64_t)(a) << (64 - 8 * sizeof(a))) : 8 * sizeof(a))"
                .to_owned()
        }
        _ => return None,
    };
    Some(format!("#define {word}{body}"))
}

/// IDA's parts of a variable, which can be assigned to: `LOBYTE`, `SHIDWORD`, `BYTE2`; and its rotations and pairs.
fn ida(word: &str) -> Option<String> {
    let intrinsic = word
        .strip_prefix("__")
        .and_then(|rest| rest.strip_suffix("__"));
    if let Some((name, bytes)) = intrinsic
        .and_then(|name| name.split_at_checked(3))
        .filter(|(name, _)| ["ROL", "ROR"].contains(name))
    {
        let bytes = bytes
            .parse::<u32>()
            .ok()
            .filter(|bytes| [1, 2, 4, 8].contains(bytes))?;
        let (ty, mask, (first, second)) = (
            integer(bytes, false),
            bytes * 8 - 1,
            if name == "ROL" {
                ("<<", ">>")
            } else {
                (">>", "<<")
            },
        );
        return Some(format!(
            "#define {word}(a, n) (({ty})(({ty})(a) {first} ((n) & {mask}) | ({ty})(a) {second} (-(n) & {mask})))"
        ));
    }
    if let Some(name @ ("OFADD" | "OFSUB" | "CFADD" | "CFSUB")) = intrinsic {
        let (operation, sign) = (
            name[2..].to_ascii_lowercase(),
            if name.starts_with('O') { "" } else { "u" },
        );
        let at = |bits| {
            format!(
                "__builtin_{operation}_overflow(({sign}int{bits}_t)(a), ({sign}int{bits}_t)(b), &({sign}int{bits}_t){{0}})"
            )
        };
        let by_width = [1, 2, 4].map(|bytes| {
            format!(
                "sizeof(a) <= {bytes} && sizeof(b) <= {bytes} ? {} : ",
                at(bytes * 8)
            )
        });
        return Some(format!(
            "#define {word}(a, b) ({}{})",
            by_width.concat(),
            at(64)
        ));
    }
    if intrinsic == Some("PAIR64") {
        return Some(format!(
            "#define {word}(high, low) ((uint64_t)(uint32_t)(high) << 32 | (uint32_t)(low))"
        ));
    }
    let (signed, rest) = word
        .strip_prefix('S')
        .map_or((false, word), |rest| (true, rest));
    let (unit, bytes) = [("DWORD", 4), ("WORD", 2), ("BYTE", 1)]
        .into_iter()
        .find(|(unit, _)| rest.contains(unit))?;
    let index = match rest.split_once(unit)? {
        ("LO", "") => "0".to_owned(),
        ("HI", "") => format!("sizeof(x) / {bytes} - 1"),
        ("", number) => number.parse::<u8>().ok()?.to_string(),
        _ => return None,
    };
    Some(format!(
        "#define {word}(x) ((({} *)&(x))[{index}])",
        integer(bytes, signed)
    ))
}
