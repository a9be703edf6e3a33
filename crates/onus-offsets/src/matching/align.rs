//! Finds the same instruction in two versions of a function, by its neighbours.

use rustc_hash::FxHashMap;

use super::program::hash;

/// Instructions before and after, from the most telling window to the least.
const WINDOWS: [(usize, usize); 11] = [
    (8, 8),
    (4, 4),
    (7, 0),
    (0, 7),
    (2, 2),
    (4, 0),
    (0, 4),
    (1, 1),
    (2, 0),
    (0, 2),
    (0, 0),
];

/// The width of a match by position in two functions of one shape.
pub const SAME_SHAPE: usize = 99;

/// For each position of `wanted`, the position among `offered` with the same neighbours, and how many those are.
/// A window counts only where it occurs once on each side, so the order of blocks does not matter.
pub fn align(
    old: &[u32],
    wanted: &[u32],
    new: &[u32],
    offered: &[u32],
) -> FxHashMap<u32, (u32, usize)> {
    if old == new {
        return wanted.iter().map(|&at| (at, (at, SAME_SHAPE))).collect();
    }
    let (mut found, mut taken, mut disputed) = (
        FxHashMap::<u32, (u32, usize)>::default(),
        vec![false; new.len()],
        Vec::new(),
    );
    for (before, after) in WINDOWS {
        let index = |tokens: &[u32], positions: &[u32]| {
            let mut once = FxHashMap::<u64, Option<u32>>::default();
            for &at in positions {
                let (at, middle) = (at, at as usize);
                let key = hash((
                    &tokens[middle.saturating_sub(before)..middle],
                    &tokens[middle..tokens.len().min(middle + after + 1)],
                ));
                once.entry(key)
                    .and_modify(|only| *only = only.filter(|&known| known == at))
                    .or_insert(Some(at));
            }
            once
        };
        let theirs = index(new, offered);
        for (ours, theirs) in index(old, wanted)
            .into_iter()
            .filter_map(|(key, ours)| ours.zip(*theirs.get(&key)?))
        {
            match found.get(&ours) {
                None if !std::mem::replace(&mut taken[theirs as usize], true) => {
                    _ = found.insert(ours, (theirs, before + after))
                }
                // What precedes it says one place, and what follows it another: something was inserted or reordered there.
                Some(&(earlier, width)) if earlier != theirs && 4 * (before + after) > width => {
                    disputed.push(ours)
                }
                _ => {}
            }
        }
    }
    disputed
        .iter()
        .for_each(|position| _ = found.remove(position));
    found
}
