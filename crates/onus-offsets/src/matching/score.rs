//! Weighs the evidence that two functions are the same one. A score is roughly a logarithm of odds.

use super::program::{Index, hash, shared};
use super::{Matching, NEW, OLD};

/// How many pointers to either side in a table say which entry a function is.
const TABLE_REACH: i64 = 6;

/// Fewer instructions than this resemble many a function.
const SHORT: usize = 12;
/// Below every bar.
const CANDIDATE_ONLY: f32 = 2.0;

/// What a function refers to and is referred to by, in terms that both builds share. Each list is sorted.
#[derive(Debug, Default)]
pub struct Context {
    pub callers: Vec<u64>,
    pub callees: Vec<u64>,
    pub globals: Vec<u64>,
    pub tables: Vec<u64>,
    /// The nearest matched function before and after it.
    pub neighbours: [Option<Index>; 2],
}

onus_core::words! {
    /// Why two functions are taken to be the same one.
    pub enum Reason {
        SameInstructions = "the same instructions",
        SimilarInstructions = "similar instructions",
        Marks = "its strings, imports and constants",
        Callers = "its callers",
        Callees = "its callees",
        Globals = "the globals that it uses",
        Table = "its place in a table of pointers",
        Neighbours = "its neighbours in the file",
        CallSites = "the same call sites",
        Signature = "its signature",
        ExportedName = "its exported name",
        SameBetweenNeighbours = "the same instructions, between the same neighbours",
    }
}

/// A smaller share of a score is not given as a reason for the match.
const WORTH_NAMING: f32 = 0.5;

#[derive(Debug, Clone, Default)]
pub struct Weighed {
    pub score: f32,
    pub reasons: Vec<Reason>,
}

impl Weighed {
    fn add(&mut self, score: f32, reason: Reason) {
        self.score += score;
        if score > WORTH_NAMING {
            self.reasons.push(reason);
        }
    }

    /// Sharing counts up to `most`, and grows with how much is shared. Differing counts against.
    fn compare(
        &mut self,
        [a, b]: [&[u64]; 2],
        first: f32,
        most: f32,
        against: f32,
        reason: Reason,
    ) {
        let (common, total) = (shared(a, b) as f32, (a.len() + b.len()) as f32);
        if total > 0.0 {
            let share = 2.0 * common / total;
            let doubt = if a.is_empty() || b.is_empty() {
                0.5
            } else {
                1.0
            } * against
                * total.sqrt().min(2.0)
                / 2.0;
            self.add(
                share * (first * common.sqrt()).min(most) - (1.0 - share) * doubt,
                reason,
            );
        }
    }
}

impl Matching<'_> {
    /// A function of either build by its partner in the new one.
    fn common_name(&self, side: usize, index: Index) -> Option<Index> {
        self.partner[side][index as usize].map(|partner| if side == OLD { partner } else { index })
    }

    pub(super) fn context(&self, side: usize, index: Index) -> Context {
        let (program, body) = (self.programs[side], self.programs[side].body(index));
        let sorted = |mut keys: Vec<u64>| {
            keys.sort_unstable();
            keys.dedup();
            keys
        };
        let named = |functions: &[Index], role: u8| {
            sorted(
                functions
                    .iter()
                    .filter(|&&other| other != index)
                    .filter_map(|&other| Some(hash((role, self.common_name(side, other)?))))
                    .collect(),
            )
        };
        let global = |address| {
            self.global_partner[side]
                .get(&address)
                .map(|&partner| if side == OLD { partner } else { address })
        };
        let data = body.sites.iter().filter_map(|(_, to)| {
            if let super::program::To::Data(address) = to {
                global(*address).map(hash)
            } else {
                None
            }
        });
        let width = program.links.binary.pointer_size() as i64;
        let beside = |(slot, step): (onus_core::Rva, i64)| {
            let place = slot.offset(step * width);
            let pointee = program
                .links
                .pointers
                .get(&place)
                .filter(|_| step != 0)
                .and_then(|&to| {
                    let function = || {
                        Some(hash(self.common_name(
                            side,
                            program.starting_at(to).filter(|&other| other != index)?,
                        )?))
                    };
                    let class = program.vtables.class_at(place.offset(width), width);
                    program
                        .links
                        .string(to)
                        .or(class)
                        .map(hash)
                        .or_else(function)
                });
            pointee
                .into_iter()
                .chain(global(place).map(|start| hash((start, 1))))
                .map(move |key| hash((key, step)))
        };
        let tables = body
            .slots
            .iter()
            .take(8)
            .flat_map(|&slot| (-TABLE_REACH..=TABLE_REACH).map(move |step| (slot, step)))
            .flat_map(beside);
        let nearest = |range: &mut dyn Iterator<Item = Index>| {
            range
                .take(64)
                .find_map(|other| self.common_name(side, other))
        };
        Context {
            callers: named(&body.callers, 0),
            callees: named(&body.callees, 1),
            globals: sorted(data.collect()),
            tables: sorted(tables.collect()),
            neighbours: [
                nearest(&mut (0..index).rev()),
                nearest(&mut (index + 1..program.bodies.len() as Index)),
            ],
        }
    }

    /// A class that is gone may have been renamed, so only one that both builds have speaks against a pair.
    fn belong_to_other_classes(&self, old: Index, new: Index) -> bool {
        let [before, after] = self.programs;
        let (Some(ours), Some(theirs)) = (before.classes.get(&old), after.classes.get(&new)) else {
            return false;
        };
        ours.iter().any(|class| after.vtables.has_class(class))
            && !ours.iter().any(|class| theirs.contains(class))
    }

    pub(super) fn weigh(
        &self,
        old: Index,
        new: Index,
        [ours, theirs]: [&Context; 2],
        likeness: f32,
    ) -> Weighed {
        let (a, b, mut weighed) = (
            self.programs[OLD].body(old),
            self.programs[NEW].body(new),
            Weighed::default(),
        );
        // Two short functions are alike, or not, by chance.
        let size = (0.4 + (a.fine.len().min(b.fine.len()).max(1) as f32).ln() / 4.0).min(1.8);
        let is_same = a.exact == b.exact;
        weighed.add(
            (likeness - 0.55) * 7.0 * size + if is_same { 0.7 } else { 0.0 },
            if is_same {
                Reason::SameInstructions
            } else {
                Reason::SimilarInstructions
            },
        );
        let is_rare = |mark: &&u64| {
            self.by_mark[NEW]
                .get(mark)
                .is_some_and(|users| users.len() <= 2)
        };
        let has_rare = a
            .marks
            .iter()
            .filter(is_rare)
            .any(|mark| b.marks.binary_search(mark).is_ok());
        weighed.compare(
            [&a.marks, &b.marks],
            if has_rare { 2.5 } else { 0.8 },
            if has_rare { 5.0 } else { 2.0 },
            3.0,
            Reason::Marks,
        );
        weighed.compare(
            [&ours.callers, &theirs.callers],
            2.0,
            4.5,
            3.0,
            Reason::Callers,
        );
        weighed.compare(
            [&ours.callees, &theirs.callees],
            1.2,
            3.5,
            3.0,
            Reason::Callees,
        );
        weighed.compare(
            [&ours.globals, &theirs.globals],
            1.2,
            2.5,
            2.0,
            Reason::Globals,
        );
        weighed.compare([&ours.tables, &theirs.tables], 2.2, 5.0, 3.0, Reason::Table);
        let same_sides = (0..2)
            .filter(|&side| {
                ours.neighbours[side].is_some() && ours.neighbours[side] == theirs.neighbours[side]
            })
            .count();
        weighed.add([0.0, 1.2, 2.8][same_sides], Reason::Neighbours);
        let votes = self.votes.get(&old).map_or(&[][..], Vec::as_slice);
        let (mine, all) = votes
            .iter()
            .fold((0.0, 0.0), |(mine, all), &(other, weight)| {
                (mine + if other == new { weight } else { 0.0 }, all + weight)
            });
        if all > 0.0 {
            weighed.add(
                (mine / all * 2.0 - 0.7) * (all * 2.0f32).min(2.5),
                Reason::CallSites,
            );
        }
        weighed.add(
            if self.hints.get(&old) == Some(&new) {
                1.0
            } else {
                0.0
            },
            Reason::Signature,
        );
        // One likeness and a place in the file are also what a replacement has.
        let is_weak = |reason: &Reason| match reason {
            Reason::Neighbours | Reason::Signature => true,
            Reason::SimilarInstructions => a.fine.len() < SHORT,
            _ => false,
        };
        let has_other_strings =
            !a.strings.is_empty() && !b.strings.is_empty() && shared(&a.strings, &b.strings) == 0;
        let needed = if is_same {
            0
        } else {
            2 + usize::from(has_other_strings)
        };
        if weighed
            .reasons
            .iter()
            .filter(|reason| !is_weak(reason))
            .count()
            < needed
            && (has_other_strings || likeness < 0.9 || a.fine.len() < SHORT)
        {
            weighed.score = weighed.score.min(CANDIDATE_ONLY);
        }
        // The cold part that a compiler splits off a function has its strings and callees, and is not that function.
        let is_reached_alike =
            shared(&ours.callers, &theirs.callers) + shared(&ours.tables, &theirs.tables) > 0;
        if !is_reached_alike
            && !a.callers.is_empty()
            && !weighed.reasons.iter().any(|reason| {
                matches!(
                    reason,
                    Reason::SameInstructions | Reason::SimilarInstructions
                )
            })
        {
            weighed.score = weighed.score.min(CANDIDATE_ONLY);
        }
        // A function that is exported under another name is another function.
        let has_other_name = !a.exported_as.is_empty()
            && !b.exported_as.is_empty()
            && !a
                .exported_as
                .iter()
                .any(|name| b.exported_as.contains(name));
        if has_other_name
            || self.belong_to_other_classes(old, new)
            || self.could_be_a_lookalike(old, new)
        {
            weighed.score = weighed.score.min(CANDIDATE_ONLY);
        }
        weighed
    }
}
