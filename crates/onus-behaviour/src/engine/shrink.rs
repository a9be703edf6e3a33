//! Makes an input on which the sides differ smaller.

use std::time::Instant;

use onus_core::Result;
use onus_core::shrink::{Shrink, smaller_numbers};

use super::executor::Executor;
use super::guided::{input_of, made_up_of};
use crate::claim::items::{Items, Numbers};
use crate::claim::space::{Input, Part, Slot, Space};

/// How many of the following numbers may make up for one that is lowered.
const MAKING_UP: usize = 4;

struct Failing<'a> {
    space: &'a Space,
    input: Input,
}

/// Shorter ones first, then ones with simpler items.
fn smaller_items(items: &Items, bytes: &[u8]) -> Vec<Vec<u8>> {
    const MOST_BYTES_PROPOSED: usize = 4 << 20;
    const MOST_LOWERED: usize = 128;
    let (size, count) = (items.each.size(), bytes.len() / items.each.size());
    let most = (MOST_BYTES_PROPOSED / bytes.len().max(1)).clamp(64, 2048);
    let lengths = std::iter::successors(Some(count), |length| Some(length / 2))
        .take_while(|length| *length > 0);
    let starts = |length: usize| {
        (0..count)
            .step_by(length)
            .take(most / 16)
            .chain([count - length])
            .map(move |start| start * size..(count.min(start + length)) * size)
    };
    let runs: Vec<_> = lengths.flat_map(starts).collect();
    let with = |run: &std::ops::Range<usize>, rank| {
        [
            &bytes[..run.start],
            &items.item(rank).to_le_bytes()[..size].repeat(run.len() / size),
            &bytes[run.end..],
        ]
        .concat()
    };
    let mut found: Vec<_> = runs
        .iter()
        .map(|run| [&bytes[..run.start], &bytes[run.end..]].concat())
        .collect();
    // The items that are left may make up for those that go, so that the overflow of a sum survives.
    let highest = items.item((items.choices() - 1) as u64).to_le_bytes();
    let cuts = (0..usize::BITS)
        .rev()
        .filter_map(|bit| count.checked_sub(1 << bit));
    found.extend(cuts.map(|length| highest[..size].repeat(length)));
    found.retain(|shorter| shorter.len() >= items.shortest as usize * size);
    found.extend(
        runs.iter()
            .filter(|run| count <= MOST_LOWERED || run.len() > bytes.len() / 16)
            .map(|run| with(run, 0))
            .filter(|plainer| plainer != bytes),
    );
    for (at, item) in bytes
        .chunks(size)
        .enumerate()
        .filter(|_| count <= MOST_LOWERED)
    {
        found.extend(
            smaller_numbers(items.rank(item).unwrap_or(0))
                .into_iter()
                .map(|rank| with(&(at * size..(at + 1) * size), rank)),
        );
    }
    found
}

impl Failing<'_> {
    /// Lowers one number. A later one may make up for it, so that a sum, a difference or an overflow survives.
    fn lower(&self, at: usize, Numbers(axis): Numbers, rank: u64, proposals: &mut Vec<Input>) {
        for lower in smaller_numbers(rank) {
            let mut lowered = self.input.clone();
            lowered[at] = Part::Number(lower);
            let change = axis.key_at(lower) - axis.key_at(rank);
            // With buffers beside them, so many copies would cost more than they find.
            let later = if self.space.has_only_numbers() {
                MAKING_UP
            } else {
                0
            };
            for (other_at, slot) in self.space.slots.iter().enumerate().skip(at + 1).take(later) {
                let (Slot::Number(Numbers(other)), Part::Number(other_rank)) =
                    (slot, &self.input[other_at])
                else {
                    continue;
                };
                let key = other.key_at(*other_rank);
                for rank in [key + change, key - change, other.low, other.high]
                    .into_iter()
                    .filter_map(|key| other.rank_of(key))
                {
                    let mut made_up = lowered.clone();
                    made_up[other_at] = Part::Number(rank);
                    proposals.push(made_up);
                }
            }
            proposals.push(lowered);
        }
    }
}

impl Shrink for Failing<'_> {
    fn smaller(&self) -> Vec<Self> {
        let mut proposals = Vec::new();
        for (at, (slot, part)) in self.space.slots.iter().zip(&self.input).enumerate() {
            match (slot, part) {
                (Slot::Number(numbers), Part::Number(rank)) => {
                    self.lower(at, *numbers, *rank, &mut proposals)
                }
                (Slot::MadeUp, _) => {
                    proposals.extend(made_up_of(&self.input).smaller().iter().map(input_of))
                }
                (Slot::Items(items), Part::Bytes(bytes)) => {
                    for smaller in smaller_items(items, bytes) {
                        proposals.push(
                            [
                                &self.input[..at],
                                &[Part::Bytes(smaller)],
                                &self.input[at + 1..],
                            ]
                            .concat(),
                        );
                    }
                }
                _ => {}
            }
        }
        if self.space.has_only_numbers() {
            proposals.sort_unstable();
            proposals.dedup();
        }
        proposals
            .into_iter()
            .map(|input| Self {
                space: self.space,
                input,
            })
            .collect()
    }
}

/// The result was suspect among other inputs, and has yet to be confirmed alone.
pub fn shrink(
    executor: &dyn Executor,
    space: &Space,
    input: Input,
    deadline: Instant,
) -> Result<Input> {
    let first_failing = |proposals: &[Failing<'_>]| {
        let mut from = 0;
        while from < proposals.len() && Instant::now() < deadline {
            let mut words = Vec::new();
            for proposal in &proposals[from..] {
                space.encode(&proposal.input, &mut words);
            }
            let listed =
                executor.list(&words, (proposals.len() - from) as u64, false, &mut |_| {
                    Instant::now() < deadline
                })?;
            let stopped_at = from + listed.progress.next as usize;
            if listed.progress.suspect && listed.blames_target {
                return Ok(Some(stopped_at));
            }
            from = stopped_at + 1;
        }
        Ok(None)
    };
    Ok(onus_core::shrink::shrink(Failing { space, input }, first_failing)?.input)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::engine::executor::fake::Pairs;

    #[test]
    fn a_later_number_makes_up_for_an_earlier_one() {
        let executor = Pairs::up_to(u32::MAX.into(), |a, b| a + b == 123_456_789);
        let input = [23_456_789, 100_000_000].map(Part::Number).into();
        let smallest = shrink(
            &executor,
            &executor.0,
            input,
            Instant::now() + Duration::from_secs(600),
        )
        .unwrap();
        assert_eq!(smallest, [0, 123_456_789].map(Part::Number));
    }
}
