//! Sets of positions in a domain. Overlaps count once.

use std::ops::Range;

use onus_core::json::Decimal;
use serde::{Deserialize, Serialize};

/// Sorted, apart and not empty; in a record, pairs of start and end.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<[Decimal<u64>; 2]>", into = "Vec<[Decimal<u64>; 2]>")]
pub struct Intervals(Vec<Range<u64>>);

impl FromIterator<Range<u64>> for Intervals {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges
            .into_iter()
            .filter(|range| !range.is_empty())
            .collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, first| {
            let touches = later.start <= first.end;
            if touches {
                first.end = first.end.max(later.end);
            }
            touches
        });
        Self(ranges)
    }
}

impl From<Vec<[Decimal<u64>; 2]>> for Intervals {
    fn from(pairs: Vec<[Decimal<u64>; 2]>) -> Self {
        pairs
            .into_iter()
            .map(|[start, end]| start.0..end.0)
            .collect()
    }
}

impl From<Intervals> for Vec<[Decimal<u64>; 2]> {
    fn from(intervals: Intervals) -> Self {
        intervals
            .ranges()
            .map(|range| [Decimal(range.start), Decimal(range.end)])
            .collect()
    }
}

impl Intervals {
    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = Range<u64>> + '_ {
        self.0.iter().cloned()
    }

    pub fn add(&mut self, more: impl IntoIterator<Item = Range<u64>>) {
        *self = self.ranges().chain(more).collect();
    }

    pub fn count(&self) -> u64 {
        self.ranges().map(|range| range.end - range.start).sum()
    }

    pub fn contains(&self, position: u64) -> bool {
        self.0.iter().any(|range| range.contains(&position))
    }

    /// The positions below `end` that are not in the set.
    #[must_use]
    pub fn gaps_below(&self, end: u64) -> Self {
        let starts = [0].into_iter().chain(self.ranges().map(|range| range.end));
        starts
            .zip(self.ranges().map(|range| range.start).chain([end]))
            .map(|(from, to)| from..to.min(end))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_and_gaps_agree_with_a_plain_set() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let ranges: Vec<_> = (0..random.usize(..6))
                .map(|_| random.u64(..40)..random.u64(..40))
                .collect();
            let (set, end): (Intervals, _) = (ranges.iter().cloned().collect(), random.u64(..45));
            let has = |n: &u64| ranges.iter().any(|range| range.contains(n));
            assert_eq!(set.count(), (0..40).filter(has).count() as u64);
            assert_eq!(
                set.gaps_below(end).ranges().flatten().collect::<Vec<_>>(),
                (0..end).filter(|n| !has(n)).collect::<Vec<_>>()
            );
        }
    }
}
