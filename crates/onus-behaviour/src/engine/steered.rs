//! Makes the next inputs of a search from those that showed something new.

use fastrand::Rng;

use super::directed::Chooser;
use super::executor::Listed;
use super::search::Strategy;
use crate::claim::items::{Items, Numbers, word_of};
use crate::claim::space::{Input, Part, Slot, Space};

const MOST_KEPT: usize = 4096;

pub struct Mutator<'a> {
    space: &'a Space,
    /// Numbers and strings from the code on both sides.
    constants: Vec<u64>,
    strings: Vec<Vec<u8>>,
    /// Values that the model compared with each other.
    compared: Vec<[u64; 2]>,
    kept: Vec<Input>,
    /// Draws the numbers of a fresh input.
    chooser: Chooser,
    /// For each slot of bytes, the nearest byte that it may hold.
    nearest: Vec<Vec<u8>>,
}

/// Mostly small, and at times anything up to `most`.
pub fn scaled(random: &mut Rng, most: u64) -> u64 {
    let bits = random.u32(..=u64::BITS - most.leading_zeros());
    random.u64(..=most.min(u64::MAX.checked_shr(64 - bits).unwrap_or(0)))
}

/// Later ones were harder to reach.
pub fn recent<'a, T>(random: &mut Rng, all: &'a [T]) -> Option<&'a T> {
    let last = all.len().checked_sub(1)?;
    let back = if random.bool() {
        scaled(random, last as u64) as usize
    } else {
        random.usize(..=last)
    };
    all.get(last - back)
}

impl Strategy for Mutator<'_> {
    fn propose(&self, _: u64, random: &mut Rng, words: &mut Vec<u64>) {
        self.space.encode(&self.next(random), words);
    }

    fn steers(&self) -> bool {
        true
    }

    fn learn(&mut self, novel: Vec<Input>, listed: &Listed) {
        self.kept.extend(novel);
        self.compared.extend(&listed.compared);
        self.kept.drain(..self.kept.len().saturating_sub(MOST_KEPT));
        self.compared
            .drain(..self.compared.len().saturating_sub(MOST_KEPT));
    }
}

impl<'a> Mutator<'a> {
    pub fn new(space: &'a Space, constants: &[i64], strings: Vec<Vec<u8>>) -> Self {
        let nearest = |slot: &Slot| match slot {
            Slot::Items(items) if items.each.size() == 1 => (0..=255)
                .map(|byte| {
                    items.rank(&[byte]).map_or_else(
                        || items.item((u128::from(byte) % items.choices()) as u64) as u8,
                        |_| byte,
                    )
                })
                .collect(),
            _ => Vec::new(),
        };
        Self {
            space,
            constants: constants.iter().map(|&constant| constant as u64).collect(),
            strings,
            compared: Vec::new(),
            kept: Vec::new(),
            chooser: Chooser::new(space.axes(), constants),
            nearest: space.slots.iter().map(nearest).collect(),
        }
    }

    fn next(&self, random: &mut Rng) -> Input {
        let mut input = match recent(random, &self.kept) {
            Some(kept) if random.u8(..5) > 0 => kept.clone(),
            _ => return self.fresh(random),
        };
        for _ in 0..if input.is_empty() {
            0
        } else {
            1 + scaled(random, 3)
        } {
            let at = random.usize(..input.len());
            let other = if let Part::Number(rank) = input[random.usize(..input.len())] {
                rank / 2
            } else {
                0
            };
            match (&self.space.slots[at], &mut input[at]) {
                (Slot::Number(numbers), Part::Number(rank)) => {
                    *rank = self.number(*numbers, *rank, other, random)
                }
                (Slot::Items(items), Part::Bytes(bytes)) => {
                    self.edit(at, items, bytes, random);
                    self.mend(at, items, bytes, random);
                }
                _ => {}
            }
        }
        input
    }

    fn fresh(&self, random: &mut Rng) -> Input {
        let mut drawn = Vec::new();
        self.chooser.draw(random, &mut drawn);
        let mut drawn = drawn.into_iter();
        let part = |(at, slot): (usize, &Slot)| match slot {
            Slot::MadeUp => Part::Bytes(Vec::new()),
            Slot::Number(_) => Part::Number(drawn.next().unwrap_or_default()),
            Slot::Items(items) => {
                let mut bytes = self.filling(items, self.length(items, random), random);
                self.mend(at, items, &mut bytes, random);
                Part::Bytes(bytes)
            }
        };
        self.space.slots.iter().enumerate().map(part).collect()
    }

    fn telling(&self, random: &mut Rng) -> u64 {
        const EDGES: [u64; 10] = [
            0,
            1,
            0x7f,
            0x80,
            0xff,
            0x7fff,
            0xffff,
            0x7fff_ffff,
            0xffff_ffff,
            u64::MAX,
        ];
        let value = match random.u8(..5) {
            0 | 1 => recent(random, &self.compared).map(|pair| pair[random.usize(..2)]),
            2 | 3 => random.choice(&self.constants).copied(),
            _ => None,
        };
        value
            .unwrap_or_else(|| EDGES[random.usize(..EDGES.len())])
            .wrapping_add_signed([0, 0, 0, 1, -1][random.usize(..5)])
    }

    fn bits(&self, old: u64, size: usize, random: &mut Rng) -> u64 {
        let step = |by: u64, random: &mut Rng| {
            if random.bool() {
                old.wrapping_add(by)
            } else {
                old.wrapping_sub(by)
            }
        };
        match random.u8(..8) {
            0 => step(random.u64(1..=4), random),
            1 => step(scaled(random, u64::MAX >> (64 - 8 * size)), random),
            2 => old ^ 1 << random.usize(..8 * size),
            3 => self.telling(random),
            // What is compared is often the input plus or xor something, or a part of it.
            4 | 5 if let Some(&[a, b]) = recent(random, &self.compared) => {
                let shift = if random.bool() {
                    0
                } else {
                    random.usize(..8 * size)
                };
                if random.bool() {
                    step(a.wrapping_sub(b) << shift, random)
                } else {
                    old ^ (a ^ b) << shift
                }
            }
            _ => {
                let (mask, shift) = (
                    u64::MAX >> (64 - (8 << random.u8(..3))),
                    8 * random.usize(..size),
                );
                let part = if random.u8(..4) > 0 {
                    self.telling(random)
                } else {
                    random.u64(..)
                };
                old & !(mask << shift) | (part & mask) << shift
            }
        }
    }

    fn number(&self, numbers: Numbers, rank: u64, other: u64, random: &mut Rng) -> u64 {
        let changed = match random.u8(..16) {
            0 => None,
            1 => numbers.rank(other),
            _ => numbers.rank(self.bits(numbers.bits(rank), numbers.size(), random)),
        };
        changed.unwrap_or_else(|| scaled(random, numbers.0.last_rank()))
    }

    fn length(&self, items: &Items, random: &mut Rng) -> usize {
        let (shortest, longest) = (u64::from(items.shortest), u64::from(items.longest));
        let length = match random.u8(..16) {
            0 => longest,
            1 => random.u64(shortest..=longest),
            2 | 3 => Some(self.telling(random))
                .filter(|length| *length <= longest)
                .unwrap_or(0),
            _ => shortest + scaled(random, longest - shortest),
        };
        length.max(shortest) as usize
    }

    fn item(&self, items: &Items, random: &mut Rng) -> u64 {
        const SPECIAL: [f64; 10] = [
            0.0,
            -0.0,
            1.0,
            -1.0,
            0.5,
            0.1,
            f64::INFINITY,
            f64::NEG_INFINITY,
            f64::NAN,
            f64::MIN_POSITIVE,
        ];
        let last = (items.choices() - 1) as u64;
        match random.u8(..8) {
            0..=3 if items.each.0.ty.is_floating() => {
                let real = if random.bool() {
                    SPECIAL[random.usize(..SPECIAL.len())]
                } else {
                    f64::from(random.i16(..)) / 16.0
                };
                if items.each.size() == 4 {
                    (real as f32).to_bits().into()
                } else {
                    real.to_bits()
                }
            }
            0 | 1 => items.item(last),
            2 => self.telling(random),
            3 | 4 => items.item(scaled(random, last)),
            _ => items.item(random.u64(..=last)),
        }
    }

    /// Noise, one item again and again, or a few items in any order.
    fn filling(&self, items: &Items, count: usize, random: &mut Rng) -> Vec<u8> {
        let size = items.each.size();
        let few: Vec<_> = (0..random.usize(..5))
            .map(|_| self.item(items, random).to_le_bytes())
            .collect();
        match &few[..] {
            [only] => only[..size].repeat(count),
            [] if size == 1 => {
                let mut noise = vec![0; count];
                random.fill(&mut noise);
                noise
            }
            _ => (0..count)
                .flat_map(|_| {
                    random
                        .choice(&few)
                        .copied()
                        .unwrap_or_else(|| self.item(items, random).to_le_bytes())
                        .into_iter()
                        .take(size)
                })
                .collect(),
        }
    }

    fn edit(&self, slot: usize, items: &Items, bytes: &mut Vec<u8>, random: &mut Rng) {
        let (size, count) = (items.each.size(), bytes.len() / items.each.size());
        let near_an_end = scaled(random, count as u64) as usize;
        let at =
            size * [near_an_end, count - near_an_end, random.usize(..=count)][random.usize(..3)];
        let end = bytes
            .len()
            .min(at + size * (1 + scaled(random, count as u64 / 2) as usize));
        let piece = match random.u8(..14) {
            0 => return drop(bytes.drain(at..end)),
            1 => {
                let length = self.length(items, random);
                bytes.truncate(length * size);
                return bytes.extend(self.filling(items, length.saturating_sub(count), random));
            }
            2 => bytes[at..end].to_vec(),
            3 => self.filling(items, (end - at) / size, random),
            4 if let Some(Part::Bytes(other)) =
                recent(random, &self.kept).map(|input| &input[slot]) =>
            {
                let from = size * random.usize(..=other.len() / size);
                other[from..other.len().min(from + size * random.usize(1..32))].to_vec()
            }
            5 if size == 1 && !self.strings.is_empty() => {
                self.strings[random.usize(..self.strings.len())].clone()
            }
            6 | 7 => {
                let (width, value) = (size.max(1 << random.u8(..4)), self.telling(random));
                if random.u8(..4) > 0 {
                    value.to_le_bytes()[..width].to_vec()
                } else {
                    value.to_be_bytes()[8 - width..].to_vec()
                }
            }
            // Where one side of a comparison stands in the input, the other takes its place.
            8 if let Some(&[a, b]) = recent(random, &self.compared) => {
                let width = size.max(((a | b) | 1).ilog2() as usize / 8 + 1);
                let [from, to] = if random.bool() { [a, b] } else { [b, a] }.map(u64::to_le_bytes);
                let found = bytes[at..]
                    .windows(width)
                    .position(|window| *window == from[..width]);
                return found
                    .into_iter()
                    .for_each(|found| bytes[at + found..][..width].copy_from_slice(&to[..width]));
            }
            9 | 10 if at < bytes.len() => {
                let width = size.max(1 << scaled(random, 3)).min(bytes.len() - at);
                let changed = self.bits(word_of(&bytes[at..at + width]), width, random);
                return bytes[at..at + width].copy_from_slice(&changed.to_le_bytes()[..width]);
            }
            _ => self.item(items, random).to_le_bytes()[..size].to_vec(),
        };
        let replaced = if random.u8(..3) == 0 {
            at
        } else {
            bytes.len().min(at + piece.len())
        };
        bytes.splice(at..replaced, piece);
    }

    /// Brings the length and each item back into the claim's ranges.
    fn mend(&self, slot: usize, items: &Items, bytes: &mut Vec<u8>, random: &mut Rng) {
        let size = items.each.size();
        bytes.resize(
            (bytes.len() / size).clamp(items.shortest as usize, items.longest as usize) * size,
            0,
        );
        if size > 1 {
            for item in bytes
                .chunks_mut(size)
                .filter(|item| items.rank(item).is_none())
            {
                item.copy_from_slice(
                    &items
                        .item(random.u64(..=items.each.0.last_rank()))
                        .to_le_bytes()[..size],
                );
            }
        } else if items.choices() < 256 {
            bytes
                .iter_mut()
                .for_each(|byte| *byte = self.nearest[slot][usize::from(*byte)]);
        }
    }
}
