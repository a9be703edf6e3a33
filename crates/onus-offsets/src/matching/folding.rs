//! A linker may fold functions with the same code into one. One address then stands for several functions, which part
//! again in a build where their code differs.

use rustc_hash::FxHashMap;

use super::program::Index;
use super::{Matching, NEW, OLD, users};

/// Two functions that were the same in one build still share this much in the next.
const LEAST_LIKENESS: f32 = 0.3;
/// The weight of one call site with four neighbours of the same shape.
const LEAST_VOTE: f32 = 0.5;

impl Matching<'_> {
    /// For each paired function of the old build, the others in the new build that took over some of its uses.
    pub(super) fn find_splits(&self) -> FxHashMap<Index, Vec<(Index, &'static str)>> {
        let [old, new] = self.programs;
        let unpaired = self
            .unpaired(NEW)
            .into_iter()
            .filter(|&index| !new.body(index).slots.is_empty());
        let by_table = users(unpaired.map(|index| (index, self.context(NEW, index).tables)));
        let mut splits = FxHashMap::default();
        for (ours, theirs) in (0..)
            .zip(&self.partner[OLD])
            .filter_map(|(ours, theirs)| Some((ours, (*theirs)?)))
        {
            let body = old.body(ours);
            let is_offshoot = |other: &Index| {
                self.partner[NEW][*other as usize].is_none()
                    && body.likeness(new.body(*other)) >= LEAST_LIKENESS
            };
            let mut others: Vec<_> = self
                .namesakes(ours)
                .map(|other| (other, "it has one of the old function's names"))
                .collect();
            let votes = self.votes.get(&ours).into_iter().flatten();
            let called = votes
                .filter(|(_, weight)| *weight >= LEAST_VOTE)
                .map(|&(other, _)| other);
            others.extend(
                called
                    .filter(is_offshoot)
                    .map(|other| (other, "some of the old call sites now call this")),
            );
            if body.slots.len() > new.body(theirs).slots.len() {
                let places = self.context(OLD, ours).tables;
                let listed = places
                    .iter()
                    .filter_map(|place| by_table.get(place))
                    .flatten()
                    .copied();
                others.extend(
                    listed
                        .filter(is_offshoot)
                        .map(|other| (other, "a table of pointers now has this instead")),
                );
            }
            others.retain(|&(other, _)| other != theirs);
            others.sort_by_key(|&(other, _)| other);
            others.dedup_by_key(|&mut (other, _)| other);
            if !others.is_empty() {
                splits.insert(ours, others);
            }
        }
        splits
    }

    /// The function, already paired with another, that all of this one's names and call sites now lead to.
    pub(super) fn folded_into(&self, old: Index) -> Option<Index> {
        let mut successors = self.namesakes(old).chain(
            self.votes
                .get(&old)
                .into_iter()
                .flatten()
                .map(|&(new, _)| new),
        );
        let first = successors.next()?;
        (successors.all(|other| other == first) && self.partner[NEW][first as usize].is_some())
            .then_some(first)
    }
}
