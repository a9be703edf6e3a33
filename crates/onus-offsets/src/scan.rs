//! Finds patterns in sections, and says how unique each is.

mod engine;
mod near;

use std::ops::Range;

pub use near::{Near, NearMiss, nearest};
use onus_binary::Binary;
use onus_core::{Code, Error, Result, Rva, text, words};

use crate::pattern::{Byte, Pattern, Token};

/// More hits than this are counted and not listed.
pub const MOST_HITS: usize = 10_000;

words! {
    pub enum Verdict { Unique = "UNIQUE", Brittle = "BRITTLE", Ambiguous = "AMBIGUOUS", Stale = "STALE" }
}

/// The bytes of one section. No match crosses its end.
#[derive(Debug, Clone, Copy)]
pub struct Region<'a> {
    pub name: &'a str,
    pub rva: Rva,
    pub offset: u64,
    pub bytes: &'a [u8],
}

impl<'a> Region<'a> {
    /// The named sections, or with no names the executable ones.
    pub fn of(binary: &'a Binary, names: &[String]) -> Result<Vec<Self>> {
        let path = binary.path().display();
        if let Some(why) = binary.packing().filter(|_| names.is_empty()) {
            return Err(Error::not_evaluable(Code::Packed, format!("{path}: {why}")));
        }
        if let Some(absent) = names
            .iter()
            .find(|name| binary.sections.iter().all(|section| section.name != **name))
        {
            let known = text::join(binary.sections.iter().map(|section| &section.name), ", ");
            return Err(Error::usage(format!("{path} has no section {absent}"))
                .hint(format!("it has: {known}")));
        }
        let chosen = binary.sections.iter().filter(|section| {
            if names.is_empty() {
                section.executable
            } else {
                names.contains(&section.name)
            }
        });
        let region = |section: &'a onus_binary::Section| Self {
            name: &section.name,
            rva: section.rva,
            offset: section.file.start as u64,
            bytes: binary.bytes_of(section),
        };
        let regions: Vec<_> = chosen
            .map(region)
            .filter(|region| !region.bytes.is_empty())
            .collect();
        if regions.is_empty() {
            Err(
                Error::not_evaluable(Code::NoCode, format!("{path} has no bytes to scan"))
                    .hint("name sections with --sections"),
            )
        } else {
            Ok(regions)
        }
    }

    fn pieces(regions: &[Self], size: usize) -> Vec<(Self, Range<usize>)> {
        let of = |&region: &Self| {
            (0..region.bytes.len())
                .step_by(size)
                .map(move |start| (region, start..region.bytes.len().min(start + size)))
        };
        regions.iter().flat_map(of).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Scanned {
    pub count: u64,
    /// Ascending.
    pub hits: Vec<Rva>,
    /// The length of the longest start of the pattern that stands in two places.
    pub shared: usize,
}

impl Scanned {
    pub fn only_hit(&self) -> Option<Rva> {
        self.hits.first().copied().filter(|_| self.count == 1)
    }

    /// How much of its tail a pattern with one hit could lose and keep one hit. Trailing wildcards add nothing.
    pub fn margin(&self, pattern: &Pattern) -> Option<usize> {
        self.only_hit()
            .map(|_| pattern.significant_length().saturating_sub(self.shared + 1))
    }

    pub fn verdict(&self, pattern: &Pattern) -> Verdict {
        match (self.count, self.margin(pattern)) {
            (0, _) => Verdict::Stale,
            (_, None) => Verdict::Ambiguous,
            (_, Some(0)) => Verdict::Brittle,
            _ => Verdict::Unique,
        }
    }
}

/// All patterns in one pass.
pub fn scan(
    regions: &[Region<'_>],
    patterns: &[&Pattern],
    most_hits: usize,
) -> Result<Vec<Scanned>> {
    let plain: Vec<_> = patterns.iter().map(|pattern| pattern.bytes()).collect();
    let mut scanned = engine::scan(
        regions,
        &plain
            .iter()
            .flatten()
            .map(Vec::as_slice)
            .collect::<Vec<_>>(),
        most_hits,
    )
    .into_iter();
    let one = |(pattern, bytes): (&&Pattern, &Option<_>)| {
        bytes
            .as_ref()
            .and_then(|_| scanned.next())
            .map_or_else(|| scan_yara(regions, pattern, most_hits), Ok)
    };
    patterns.iter().zip(&plain).map(one).collect()
}

pub fn scan_bytes(regions: &[Region<'_>], patterns: &[&[Byte]]) -> Vec<Scanned> {
    engine::scan(regions, patterns, 2)
}

fn as_regex(tokens: &[Token]) -> String {
    let class = |byte: Byte, wanted: bool| {
        format!(
            "[{}]",
            text::join(
                (0..=255)
                    .filter(|&value| byte.matches(value) == wanted)
                    .map(|value| format!("\\x{value:02x}")),
                ""
            )
        )
    };
    let part = |token: &Token| match token {
        Token::Byte(byte) => class(*byte, true),
        Token::Not(byte) => class(*byte, false),
        Token::Jump(least, most) => format!(".{{{least},{}}}?", text::join(most, "")),
        Token::Choice(alternatives) => {
            format!(
                "(?:{})",
                text::join(alternatives.iter().map(|tokens| as_regex(tokens)), "|")
            )
        }
    };
    tokens.iter().map(part).collect()
}

fn scan_yara(regions: &[Region<'_>], pattern: &Pattern, most_hits: usize) -> Result<Scanned> {
    let hits = |tokens: &[Token], most: usize| -> Result<Vec<Rva>> {
        let too_long = |_| {
            Error::refused(Code::BadPattern, "its jumps are too long to search for")
                .hint("use an open jump such as [100-]")
        };
        let regex =
            regex::bytes::Regex::new(&format!("(?s-u){}", as_regex(tokens))).map_err(too_long)?;
        let in_region = |region: &Region<'_>| -> Vec<Rva> {
            let from = |start: usize| {
                regex
                    .find(region.bytes.get(start..)?)
                    .map(|found| start + found.start())
            };
            std::iter::successors(from(0), |last| from(last + 1))
                .take(most)
                .map(|at| region.rva.offset(at as i64))
                .collect()
        };
        Ok(regions.iter().flat_map(in_region).take(most).collect())
    };
    let (mut found, mut shared) = (hits(pattern.tokens(), most_hits.max(2) + 1)?, 0);
    while found.len() == 1 && hits(&pattern.tokens()[..=shared], 2)?.len() > 1 {
        shared += 1;
    }
    let count = found.len() as u64;
    found.truncate(most_hits);
    Ok(Scanned {
        count,
        hits: found,
        shared,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn region(bytes: &[u8]) -> Region<'_> {
        Region {
            name: "",
            rva: Rva(0x1000),
            offset: 0,
            bytes,
        }
    }

    #[test]
    fn verdicts_and_margins_are_those_of_the_format() {
        let bytes = hex::decode("488B051122C3488B0D3344C3").unwrap();
        for (text, expected) in [
            ("48 8B", "AMBIGUOUS None [Rva(4096), Rva(4102)]"),
            ("48 8B 05", "BRITTLE Some(0) [Rva(4096)]"),
            ("48 8B 05 ?? ??", "BRITTLE Some(0) [Rva(4096)]"),
            ("48 8B 05 11 22 C3", "UNIQUE Some(3) [Rva(4096)]"),
            ("?? 48 8B", "UNIQUE Some(1) [Rva(4101)]"),
            ("48 8B 0D 33 44 C3 ??", "STALE None []"),
            ("{ 8B (05|06) [1-3] C3 }", "UNIQUE Some(2) [Rva(4097)]"),
        ] {
            let pattern: Pattern = text.parse().unwrap();
            let scanned = scan(&[region(&bytes)], &[&pattern], 9).unwrap().remove(0);
            let hits: Vec<_> = scanned
                .hits
                .iter()
                .map(|hit| format!("Rva({})", hit.0))
                .collect();
            assert_eq!(
                format!(
                    "{} {:?} [{}]",
                    scanned.verdict(&pattern),
                    scanned.margin(&pattern),
                    hits.join(", ")
                ),
                expected
            );
        }
    }

    #[test]
    fn the_scanner_agrees_with_a_naive_one() {
        let mut random = fastrand::Rng::with_seed(7);
        for round in 0..60 {
            let (size, values) = ([5, 300, 70_000][round % 3], [3, 7, 255][round / 3 % 3]);
            let sections: Vec<Vec<u8>> = (0..2)
                .map(|_| {
                    (0..random.usize(1..=size))
                        .map(|_| random.u8(..=values))
                        .collect()
                })
                .collect();
            let regions: Vec<_> = sections
                .iter()
                .zip([0, 1 << 20])
                .map(|(bytes, rva)| Region {
                    rva: Rva(rva),
                    ..region(bytes)
                })
                .collect();
            let mut draw = || {
                let from = sections[0].len().saturating_sub(
                    random.usize(1..if random.clone().bool() { 12 } else { size + 1 }),
                );
                let seen = sections[0][from..]
                    .iter()
                    .chain(&[1; 12])
                    .take(random.usize(1..12));
                seen.map(|&value| {
                    [0xff, 0xff, 0xff, 0xff, 0, 0xf0, 0x0f].map(|mask| Byte {
                        value: value & mask,
                        mask,
                    })[random.usize(..7)]
                })
                .collect::<Vec<_>>()
            };
            let patterns: Vec<_> = (0..[1, 12][round % 2]).map(|_| draw()).collect();
            for (pattern, scanned) in patterns.iter().zip(engine::scan(
                &regions,
                &patterns.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                usize::MAX,
            )) {
                let places = || {
                    regions.iter().flat_map(|region| {
                        (0..region.bytes.len())
                            .map(|at| (region.rva.offset(at as i64), &region.bytes[at..]))
                    })
                };
                let agreeing = |bytes: &[u8]| {
                    pattern
                        .iter()
                        .zip(bytes)
                        .take_while(|(wanted, byte)| wanted.matches(**byte))
                        .count()
                };
                let hits: Vec<_> = places()
                    .filter(|(_, bytes)| agreeing(bytes) == pattern.len())
                    .map(|(rva, _)| rva)
                    .collect();
                let mut lengths: Vec<_> = places().map(|(_, bytes)| agreeing(bytes)).collect();
                lengths.sort_unstable();
                assert_eq!(
                    scanned,
                    Scanned {
                        count: hits.len() as u64,
                        hits: hits.clone(),
                        shared: lengths[lengths.len() - 2]
                    },
                    "{pattern:?}"
                );
                let differing = |bytes: &[u8]| {
                    pattern
                        .iter()
                        .zip(bytes)
                        .filter(|(wanted, byte)| !wanted.matches(**byte))
                        .count()
                };
                let closest = places()
                    .filter(|(_, bytes)| bytes.len() >= pattern.len())
                    .map(|(_, bytes)| differing(bytes))
                    .filter(|&count| count > 0)
                    .min();
                assert_eq!(nearest(&regions, pattern, 0).distance, closest);
            }
        }
    }
}
