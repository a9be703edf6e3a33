//! The places that come closest to matching.

use onus_core::Rva;
use rayon::prelude::*;
use serde::Serialize;

use super::Region;
use crate::pattern::Byte;

const MOST_LISTED: usize = 20;
const BLOCK: usize = 4096;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, schemars::JsonSchema)]
pub struct NearMiss {
    pub distance: usize,
    pub rva: Rva,
    /// The positions in the pattern that differ, from 0.
    pub indices: Vec<usize>,
}

#[derive(Debug, Clone, Default)]
pub struct Near {
    /// How many bytes would have to change for one more hit.
    pub distance: Option<usize>,
    /// The closest first.
    pub misses: Vec<NearMiss>,
    pub total: usize,
}

impl Near {
    fn merge(mut self, other: Self) -> Self {
        self.misses.extend(other.misses);
        self.misses.sort();
        self.misses.truncate(MOST_LISTED);
        Self {
            distance: self.distance.into_iter().chain(other.distance).min(),
            total: self.total + other.total,
            ..self
        }
    }
}

/// Counts, at every place, the bytes that differ. The loops are written so that the compiler makes them vector code.
pub fn nearest(regions: &[Region<'_>], pattern: &[Byte], within: usize) -> Near {
    let in_block = |(region, range): &(Region<'_>, std::ops::Range<usize>)| {
        let places = range
            .end
            .min((region.bytes.len() + 1).saturating_sub(pattern.len()))
            .saturating_sub(range.start);
        let mut differing = vec![0u8; places];
        for (offset, wanted) in pattern
            .iter()
            .enumerate()
            .filter(|(_, byte)| byte.mask != 0 && places > 0)
        {
            let bytes = &region.bytes[range.start + offset..][..places];
            differing.iter_mut().zip(bytes).for_each(|(count, &byte)| {
                *count = count.saturating_add(u8::from(!wanted.matches(byte)))
            });
        }
        // Subtracting one puts the hits last.
        let distance = differing
            .iter()
            .map(|count| count.wrapping_sub(1))
            .min()
            .filter(|&less| less != u8::MAX)
            .map(|less| usize::from(less) + 1);
        let close = differing
            .iter()
            .enumerate()
            .take_while(|_| distance.is_some_and(|distance| distance <= within));
        let mut close: Vec<_> = close
            .map(|(at, &count)| (usize::from(count), range.start + at))
            .filter(|(count, _)| (1..=within).contains(count))
            .collect();
        close.sort_unstable();
        let miss = |&(distance, at): &(usize, usize)| {
            let indices = (0..pattern.len())
                .filter(|&index| !pattern[index].matches(region.bytes[at + index]))
                .collect();
            NearMiss {
                distance,
                rva: region.rva.offset(at as i64),
                indices,
            }
        };
        Near {
            distance,
            misses: close.iter().take(MOST_LISTED).map(miss).collect(),
            total: close.len(),
        }
    };
    Region::pieces(regions, BLOCK)
        .par_iter()
        .map(in_block)
        .reduce(Near::default, Near::merge)
}
