//! Steers a search over made-up inputs by what the model read and compared, and shrinks what it finds.

use fastrand::Rng;
use onus_binary::Platform;
use onus_core::shrink::{Shrink, smaller_numbers};

use super::executor::{Comparison, Listed, Trace};
use super::search::Strategy;
use super::steered::{recent, scaled};
use crate::claim::made_up::{MadeUp, OBJECTS, Objects, Word};
use crate::claim::space::{Input, Part};

const MOST_KEPT: usize = 2048;
const MOST_WORDS: usize = 192;

pub fn made_up_of(input: &[Part]) -> MadeUp {
    match input {
        [Part::Bytes(bytes)] => MadeUp::from_bytes(bytes),
        _ => MadeUp::default(),
    }
}

pub fn input_of(made_up: &MadeUp) -> Input {
    vec![Part::Bytes(made_up.to_bytes())]
}

pub struct Guide {
    platform: Platform,
    constants: Vec<i64>,
    kept: Vec<(MadeUp, Trace)>,
}

impl Strategy for Guide {
    fn propose(&self, _: u64, random: &mut Rng, words: &mut Vec<u64>) {
        self.next(random).encode(words);
    }

    fn steers(&self) -> bool {
        true
    }

    fn learn(&mut self, novel: Vec<Input>, listed: &Listed) {
        self.kept.extend(
            novel
                .iter()
                .map(|input| made_up_of(input))
                .zip(listed.traces.iter().cloned()),
        );
        self.kept.drain(..self.kept.len().saturating_sub(MOST_KEPT));
    }
}

impl Guide {
    pub fn new(constants: &[i64], platform: Platform) -> Self {
        Self {
            platform,
            constants: constants.to_vec(),
            kept: Vec::new(),
        }
    }

    fn next(&self, random: &mut Rng) -> MadeUp {
        let seed = random.u64(1..1 << 32);
        let (mut input, trace) = match recent(random, &self.kept) {
            Some((input, trace)) if random.u8(..12) > 0 && !trace.reads.is_empty() => {
                (input.clone(), trace)
            }
            _ => {
                return MadeUp {
                    seed,
                    words: Vec::new(),
                };
            }
        };
        // What the run read up to some point keeps it on its path that far, and all after that is new.
        if random.u8(..5) == 0 || input.words.len() > MOST_WORDS {
            let kept = trace.reads.len() - scaled(random, trace.reads.len() as u64) as usize;
            input = MadeUp {
                seed,
                words: trace.reads[..kept.min(MOST_WORDS / 2)].to_vec(),
            };
        }
        for _ in 0..1 + scaled(random, 3) {
            let turned = if random.u8(..5) < 3 {
                turn_comparison(trace, random)
            } else {
                None
            };
            if let Some(word) = turned.or_else(|| self.change_read(trace, random))
                && !word.is_of_one_process(self.platform)
            {
                input.set(word);
            }
        }
        input
    }

    fn change_read(&self, trace: &Trace, random: &mut Rng) -> Option<Word> {
        let word = *recent(random, &trace.reads)?;
        let near = |random: &mut Rng| [0, 0, 1, -1][random.usize(..4)];
        Some(
            word.with(match random.u8(..12) {
                0 => 0,
                1 if word.bytes == self.platform.pointer_bytes() => {
                    Objects::of(self.platform).start_of(random.u64(1..=OBJECTS))
                }
                1 | 2 => scaled(random, 255),
                3 => word.value ^ 1 << random.u8(..8 * word.bytes),
                4 => word.value.wrapping_add_signed(random.i64(-16..=16)),
                // The end of a buffer is a little past its start.
                5 => random
                    .choice(&trace.reads)?
                    .value
                    .wrapping_add(scaled(random, 63)),
                6 => random.choice(&trace.reads)?.value,
                7 => scaled(random, word.mask()),
                8 => [
                    u64::MAX,
                    word.mask() >> 1,
                    !(word.mask() >> 1),
                    u32::MAX.into(),
                    1 << 31,
                    0x80,
                ][random.usize(..6)],
                _ => random.choice(&self.constants)?.wrapping_add(near(random)) as u64,
            }),
        )
    }
}

/// Changes a word that was read, so that a comparison comes out equal or just beside that.
fn turn_comparison(trace: &Trace, random: &mut Rng) -> Option<Word> {
    let Comparison {
        operands: [first, second],
        reads_before,
    } = *recent(random, &trace.comparisons)?;
    let before = &trace.reads[..reads_before.min(trace.reads.len())];
    let mut pairs = [(first, second), (second, first)];
    random.shuffle(&mut pairs);
    let beside = if first == second {
        [1, -1][random.usize(..2)]
    } else {
        [0, 0, 0, 0, 1, -1][random.usize(..6)]
    };
    let mut holders = Vec::new();
    for word in before.iter().rev() {
        for (found, wanted) in pairs {
            let wanted = wanted.wrapping_add_signed(beside);
            let is_narrow = found >> 32 == 0 && wanted >> 32 == 0;
            if word.value == found & word.mask() || (is_narrow && word.value as u32 == found as u32)
            {
                holders.push(word.with(wanted));
            }
        }
        if holders.len() > 3 {
            break;
        }
    }
    if !holders.is_empty() && random.u8(..4) > 0 {
        return Some(holders[scaled(random, holders.len() as u64 - 1) as usize]);
    }
    // What is compared is often a word plus or xor something, or some bits of one.
    let (word, (found, wanted)) = (*recent(random, before)?, pairs[0]);
    let wanted = wanted.wrapping_add_signed(beside);
    let difference = if (found | wanted) >> 32 == 0 {
        (wanted as i32).wrapping_sub(found as i32) as u64
    } else {
        wanted.wrapping_sub(found)
    };
    Some(word.with(match random.u8(..6) {
        0..3 => word.value.wrapping_add(difference),
        3 => word.value.wrapping_sub(difference),
        4 => word.value ^ found ^ wanted,
        _ => word.value ^ (found ^ wanted) << random.u8(..8 * word.bytes),
    }))
}

impl Shrink for MadeUp {
    /// Fewer words first, and then plainer ones.
    fn smaller(&self) -> Vec<Self> {
        const MOST_PROPOSED_WORDS: usize = 1 << 18;
        let count = self.words.len();
        let with = |words: Vec<Word>| Self {
            seed: self.seed,
            words,
        };
        let lengths = std::iter::successors(Some(count), |length| {
            (*length > 1).then(|| length.div_ceil(2))
        })
        .filter(|length| *length > 0);
        let runs = lengths.flat_map(|length| {
            (0..count)
                .step_by(length)
                .map(move |start| start..count.min(start + length))
        });
        let fewer =
            runs.map(|run| with([&self.words[..run.start], &self.words[run.end..]].concat()));
        let plainer = self.words.iter().enumerate().flat_map(|(at, word)| {
            let objects = if word.bytes == 8 {
                Objects::WITH_64_BITS
            } else {
                Objects::WITH_32_BITS
            };
            let values = match objects.near(word.value) {
                Some((number, offset @ 0..0x10000)) => [1]
                    .into_iter()
                    .chain((offset != 0).then(|| objects.start_of(number)))
                    .collect(),
                _ => smaller_numbers(word.value),
            };
            values.into_iter().map(move |value| {
                with(
                    [
                        &self.words[..at],
                        &[word.with(value)],
                        &self.words[at + 1..],
                    ]
                    .concat(),
                )
            })
        });
        fewer
            .chain(plainer)
            .take((MOST_PROPOSED_WORDS / count.max(1)).clamp(32, 2048))
            .collect()
    }
}
