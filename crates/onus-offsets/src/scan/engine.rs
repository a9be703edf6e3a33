//! Scans for many patterns at once, and measures in the same pass how long a start of each stands in two places.
//!
//! A place matters to a pattern only if it agrees with more of its start than two places seen so far did. So the file is
//! read in growing stages, and before each the pattern is anchored on the rarest bytes within that length.

use std::ops::Range;

use memchr::arch::all::packedpair::HeuristicFrequencyRank;
use memchr::memmem::{Finder, FinderBuilder};
use rayon::prelude::*;

use super::{Region, Scanned};
use crate::pattern::Byte;

const PIECE: usize = 1 << 15;
/// Up to this many patterns, one vector search for each beats the shared filter.
const MOST_SEARCHED_ALONE: usize = 6;
const FILTER_BITS: u32 = 17;

#[derive(Clone, Default)]
struct Tally {
    count: u64,
    hits: Vec<onus_core::Rva>,
    /// The two longest agreements, the longer first.
    longest: [usize; 2],
}

impl Tally {
    fn saw(&mut self, length: usize) {
        self.longest = [
            self.longest[0].max(length),
            self.longest[1].max(length.min(self.longest[0])),
        ];
    }

    fn merge(&mut self, other: Self, most_hits: usize) {
        other
            .longest
            .into_iter()
            .for_each(|length| self.saw(length));
        self.count += other.count;
        self.hits.extend(other.hits);
        self.hits.sort_unstable();
        self.hits.truncate(most_hits);
    }
}

fn slot(gram: u32) -> usize {
    ((gram << 8).wrapping_mul(0x9e37_79b1) >> (32 - FILTER_BITS)) as usize
}

/// Up to eight bytes at `at`, with zeros past the end.
fn word_at(bytes: &[u8], at: usize) -> u64 {
    match bytes[at..].first_chunk() {
        Some(&whole) => u64::from_le_bytes(whole),
        None => bytes[at..]
            .iter()
            .rev()
            .fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// How often each byte, and each slot of the filter, occurs in a sample.
struct Frequencies {
    ranks: [u8; 256],
    slots: Vec<u32>,
}

impl HeuristicFrequencyRank for &Frequencies {
    fn rank(&self, byte: u8) -> u8 {
        self.ranks[usize::from(byte)]
    }
}

impl Frequencies {
    fn of(pieces: &[(Region<'_>, Range<usize>)], per_piece: usize) -> Self {
        let (mut counts, mut slots) = ([0u32; 256], vec![0; 1 << FILTER_BITS]);
        for (region, range) in pieces.iter().take(256) {
            for at in range.clone().take(per_piece) {
                counts[usize::from(region.bytes[at])] += 1;
                slots[slot(word_at(region.bytes, at) as u32)] += 1;
            }
        }
        Self {
            ranks: counts.map(|count| counts.iter().filter(|&&other| other < count).count() as u8),
            slots,
        }
    }
}

/// Three bytes of a pattern that the shared filter looks for, and eight more to compare before the whole.
#[derive(Clone, Copy)]
struct Anchor {
    value: u64,
    mask: u64,
    pattern: u32,
    offset: u16,
    word_offset: u16,
}

struct Stage<'a> {
    patterns: &'a [&'a [Byte]],
    /// A pattern, where its needle starts in it, and the needle. An empty needle stands everywhere.
    alone: Vec<(usize, usize, Finder<'static>)>,
    filter: Box<[u8; 1 << FILTER_BITS]>,
    /// The anchors of slot `s` are `anchors[starts[s]..starts[s + 1]]`.
    starts: Vec<u32>,
    anchors: Vec<Anchor>,
    reach: usize,
}

/// Every three bytes that `window` matches; `None` where they are more than 256.
fn grams(window: [Byte; 3]) -> Option<Vec<u32>> {
    let values = |byte: Byte| {
        if byte.mask == 0xff {
            vec![u32::from(byte.value)]
        } else {
            (0..=255)
                .filter(|&value| byte.matches(value))
                .map(u32::from)
                .collect()
        }
    };
    let is_narrow = window
        .iter()
        .map(|byte| byte.mask.count_zeros())
        .sum::<u32>()
        <= 8;
    is_narrow.then(|| {
        window.iter().rev().fold(vec![0], |grams, &byte| {
            values(byte)
                .iter()
                .flat_map(|value| grams.iter().map(move |gram| gram << 8 | value))
                .collect()
        })
    })
}

impl<'a> Stage<'a> {
    fn new(patterns: &'a [&'a [Byte]], tallies: &[Tally], frequencies: &Frequencies) -> Self {
        let (mut alone, mut placed) = (Vec::new(), Vec::new());
        for (index, (pattern, tally)) in patterns.iter().zip(tallies).enumerate() {
            let start = &pattern[..pattern.len().min(tally.longest[1] + 1)];
            let window = |at: usize| {
                std::array::from_fn(|step| start.get(at + step).copied().unwrap_or(Byte::ANY))
            };
            let has_whole =
                (0..start.len()).any(|at| window(at).iter().all(|byte| byte.mask == 0xff));
            let windows = (0..start.len()).filter(|&at| {
                patterns.len() > MOST_SEARCHED_ALONE
                    && (!has_whole || window(at).iter().all(|byte| byte.mask == 0xff))
            });
            let cost = |grams: &[u32]| {
                grams
                    .iter()
                    .map(|&gram| frequencies.slots[slot(gram)] + 1)
                    .sum::<u32>()
            };
            if let Some((offset, grams)) = windows
                .filter_map(|at| Some((at, grams(window(at))?)))
                .min_by_key(|(_, grams)| cost(grams))
            {
                // The end of the start is where places that only resemble it differ.
                let word_offset = start.len().saturating_sub(8);
                let (value, mask) =
                    start[word_offset..]
                        .iter()
                        .rev()
                        .fold((0, 0), |(value, mask), byte| {
                            (
                                value << 8 | u64::from(byte.value),
                                mask << 8 | u64::from(byte.mask),
                            )
                        });
                let anchor = Anchor {
                    value,
                    mask,
                    pattern: index as u32,
                    offset: offset as u16,
                    word_offset: word_offset as u16,
                };
                placed.extend(grams.into_iter().map(|gram| (slot(gram), anchor)));
                continue;
            }
            let run_at = |at: usize| {
                start[at..]
                    .iter()
                    .take_while(|byte| byte.mask == 0xff)
                    .map(|byte| byte.value)
                    .collect::<Vec<_>>()
            };
            let rarity = |at: &usize| {
                run_at(*at)
                    .iter()
                    .map(|&byte| 300 - u32::from(frequencies.ranks[usize::from(byte)]))
                    .sum::<u32>()
            };
            let offset = (0..start.len())
                .filter(|&at| at == 0 || start[at - 1].mask != 0xff)
                .max_by_key(rarity)
                .unwrap_or(0);
            alone.push((
                index,
                offset,
                FinderBuilder::new()
                    .build_forward_with_ranker(frequencies, &run_at(offset))
                    .into_owned(),
            ));
        }
        placed.sort_by_key(|&(slot, anchor)| (slot, anchor.pattern));
        placed.dedup_by_key(|&mut (slot, anchor)| (slot, anchor.pattern));
        let (mut filter, mut starts) = (
            Box::new([0; 1 << FILTER_BITS]),
            vec![0; (1 << FILTER_BITS) + 1],
        );
        placed
            .iter()
            .for_each(|&(slot, _)| (filter[slot], starts[slot + 1]) = (1, starts[slot + 1] + 1));
        (1..starts.len()).for_each(|slot| starts[slot] += starts[slot - 1]);
        let reach = placed
            .iter()
            .map(|(_, anchor)| usize::from(anchor.offset))
            .max()
            .unwrap_or(0);
        Self {
            patterns,
            alone,
            filter,
            starts,
            anchors: placed.into_iter().map(|(_, anchor)| anchor).collect(),
            reach,
        }
    }

    /// Looks at the matches that start in `range`.
    fn scan(
        &self,
        region: &Region<'_>,
        range: &Range<usize>,
        tallies: &mut [Tally],
        most_hits: usize,
    ) {
        let bytes = region.bytes;
        let mut compare = |index: usize, start: usize| {
            let (pattern, tally) = (self.patterns[index], &mut tallies[index]);
            let length = pattern
                .iter()
                .zip(&bytes[start..])
                .take_while(|(wanted, byte)| wanted.matches(**byte))
                .count();
            tally.saw(length);
            if length == pattern.len() {
                tally.count += 1;
                if tally.hits.len() < most_hits {
                    tally.hits.push(region.rva.offset(start as i64));
                }
            }
        };
        for (index, offset, finder) in &self.alone {
            let haystack = &bytes[..bytes
                .len()
                .min(range.end - 1 + offset + finder.needle().len())];
            let from = |start: usize| {
                Some(start + finder.find(haystack.get(start + offset..)?)?)
                    .filter(|start| range.contains(start))
            };
            std::iter::successors(from(range.start), |last| from(last + 1))
                .for_each(|start| compare(*index, start));
        }
        let end = if self.anchors.is_empty() {
            0
        } else {
            bytes.len().min(range.end + self.reach)
        };
        for block in (range.start..end).step_by(64) {
            let mut passed = self.sift(&bytes[block..], (end - block).min(64));
            while passed != 0 {
                let at = block + passed.trailing_zeros() as usize;
                passed &= passed - 1;
                let slot = slot(word_at(bytes, at) as u32);
                for anchor in
                    &self.anchors[self.starts[slot] as usize..self.starts[slot + 1] as usize]
                {
                    let start = at.wrapping_sub(anchor.offset.into());
                    let word = start.wrapping_add(anchor.word_offset.into());
                    if word < bytes.len()
                        && word_at(bytes, word) & anchor.mask == anchor.value
                        && range.contains(&start)
                    {
                        compare(anchor.pattern as usize, start);
                    }
                }
            }
        }
    }

    /// A bit for each of the first `length` places that passes the filter. It has no branch to mispredict.
    fn sift(&self, bytes: &[u8], length: usize) -> u64 {
        let bit = |gram: u32| u64::from(self.filter[slot(gram)]);
        let Some(block) = bytes.first_chunk::<67>().filter(|_| length == 64) else {
            return (0..length)
                .map(|at| bit(word_at(bytes, at) as u32) << at)
                .sum();
        };
        let gram = |at: usize| {
            block[at..]
                .first_chunk()
                .map_or(0, |&gram| u32::from_le_bytes(gram))
        };
        // In eights, which the compiler unrolls.
        let eight = |from: usize| {
            (0..8)
                .rev()
                .fold(0, |bits, step| bits * 2 + bit(gram(from + step)))
        };
        (0..8)
            .rev()
            .fold(0, |bits, group| bits << 8 | eight(8 * group))
    }
}

pub fn scan(regions: &[Region<'_>], patterns: &[&[Byte]], most_hits: usize) -> Vec<Scanned> {
    let pieces = Region::pieces(regions, PIECE);
    // Stage by stage, every 4096th piece, every 512th and so on: each stage is a sample of the whole, and is read in order.
    let stage_of = |index: usize| 4 - (index.trailing_zeros() as usize / 3).min(4);
    let mut stages = vec![Vec::new(); 6];
    for (index, (region, range)) in pieces.iter().cloned().enumerate() {
        let split = if index == 0 {
            range.end.min(2048)
        } else {
            range.start
        };
        stages[0].extend((index == 0).then_some((region, 0..split)));
        stages[stage_of(index) + 1]
            .extend((split < range.end).then_some((region, split..range.end)));
    }
    let sample: Vec<_> = pieces
        .iter()
        .step_by(pieces.len() / 256 + 1)
        .cloned()
        .collect();
    let frequencies = Frequencies::of(
        &sample,
        if patterns.len() > MOST_SEARCHED_ALONE {
            4096
        } else {
            128
        },
    );
    let mut tallies = vec![Tally::default(); patterns.len()];
    for pieces in stages
        .iter()
        .filter(|pieces| !pieces.is_empty() && !patterns.is_empty())
    {
        let stage = Stage::new(patterns, &tallies, &frequencies);
        let scan_part = |part: &[(Region<'_>, Range<usize>)]| {
            let mut tallies = vec![Tally::default(); patterns.len()];
            part.iter()
                .for_each(|(region, range)| stage.scan(region, range, &mut tallies, most_hits));
            tallies
        };
        for part in pieces
            .par_chunks(pieces.len().div_ceil(4 * rayon::current_num_threads()))
            .map(scan_part)
            .collect::<Vec<_>>()
        {
            tallies
                .iter_mut()
                .zip(part)
                .for_each(|(tally, more)| tally.merge(more, most_hits));
        }
    }
    tallies
        .into_iter()
        .map(
            |Tally {
                 count,
                 hits,
                 longest,
             }| Scanned {
                count,
                hits,
                shared: longest[1],
            },
        )
        .collect()
}
