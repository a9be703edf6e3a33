//! Pairs the functions and globals of two builds.
//!
//! The surest pairs are taken first, and each becomes evidence about its callers, callees and neighbours. A pair needs
//! enough evidence, and a clear lead over every rival on both sides: a wrong address is far worse than a lost one.

mod align;
mod folding;
mod lookalikes;
mod places;
mod program;
mod score;
mod vtables;

use lookalikes::Listed;
use onus_core::Rva;
pub use places::Answer;
pub use program::Program;
use program::{Body, Index, To};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use score::{Context, Reason, Weighed};

const OLD: usize = 0;
const NEW: usize = 1;
/// The score and the lead that a pair needs, from the first rounds to the last.
const BARS: [(f32, f32); 5] = [(9.0, 4.0), (7.5, 3.0), (6.0, 2.5), (5.0, 2.0), (4.0, 2.0)];
/// What more functions than this have in common singles none out.
const MOST_SHARING: usize = 12;
const MOST_ROUNDS: usize = 40;

type Users = FxHashMap<u64, Vec<Index>>;

pub struct Matching<'a> {
    programs: [&'a Program<'a>; 2],
    partner: [Vec<Option<Index>>; 2],
    global_partner: [FxHashMap<Rva, Rva>; 2],
    by_mark: [Users; 2],
    by_code: Users,
    /// The functions of the new build by their exported names.
    by_name: Users,
    listed: [FxHashMap<Index, Vec<Listed>>; 2],
    /// For a paired function that stood for several, the other ones.
    splits: FxHashMap<Index, Vec<(Index, &'static str)>>,
    /// For an old function or global, what stands in its place in the paired functions that use it.
    votes: FxHashMap<Index, Vec<(Index, f32)>>,
    global_votes: FxHashMap<Rva, Vec<(Rva, f32)>>,
    hints: FxHashMap<Index, Index>,
    likeness: FxHashMap<(Index, Index), f32>,
    reasons: FxHashMap<Index, Vec<Reason>>,
    /// For an old function with no partner, the best guesses.
    guesses: FxHashMap<Index, Vec<(Index, Weighed)>>,
}

fn users<'a, I: IntoIterator<Item = u64>>(items: impl Iterator<Item = (Index, I)> + 'a) -> Users {
    let mut users = Users::default();
    items.for_each(|(index, keys)| {
        keys.into_iter()
            .for_each(|key| users.entry(key).or_default().push(index))
    });
    users
}

fn code_keys(body: &Body) -> [u64; 2] {
    [body.exact, program::hash(&body.coarse)]
}

fn vote<T: PartialEq>(votes: &mut Vec<(T, f32)>, choice: T, weight: f32) {
    match votes.iter_mut().find(|(known, _)| *known == choice) {
        Some((_, total)) => *total += weight,
        None => votes.push((choice, weight)),
    }
}

impl<'a> Matching<'a> {
    /// `hints` are where a signature stood in the old build, and where it stands in the new.
    pub fn new(old: &'a Program<'a>, new: &'a Program<'a>, hints: &[(Rva, Rva)]) -> Self {
        let programs = [old, new];
        let mut matching = Self {
            programs,
            partner: programs.map(|program| vec![None; program.bodies.len()]),
            global_partner: Default::default(),
            by_mark: programs.map(|program| {
                users((0..).zip(program.bodies.iter().map(|body| body.marks.iter().copied())))
            }),
            by_code: users((0..).zip(new.bodies.iter().map(code_keys))),
            by_name: users(
                (0..).zip(
                    new.bodies
                        .iter()
                        .map(|body| body.exported_as.iter().copied()),
                ),
            ),
            listed: programs.map(lookalikes::find),
            splits: FxHashMap::default(),
            votes: FxHashMap::default(),
            global_votes: FxHashMap::default(),
            hints: hints
                .iter()
                .filter_map(|&(from, to)| old.containing(from).zip(new.containing(to)))
                .collect(),
            likeness: FxHashMap::default(),
            reasons: FxHashMap::default(),
            guesses: FxHashMap::default(),
        };
        let named = (0..old.bodies.len() as Index).filter_map(|index| {
            Some((
                index,
                matching.namesakes(index).next()?,
                vec![Reason::ExportedName],
            ))
        });
        matching.accept(named.collect());
        for bar in BARS {
            (0..MOST_ROUNDS)
                .find(|_| matching.round(bar) == 0 && (bar.0 > 6.0 || matching.fill_gaps() == 0));
        }
        matching.splits = matching.find_splits();
        matching
    }

    /// The functions of the new build that are exported under one of this old function's names.
    fn namesakes(&self, old: Index) -> impl Iterator<Item = Index> {
        self.programs[OLD]
            .body(old)
            .exported_as
            .iter()
            .filter_map(|name| self.by_name.get(name)?.first().copied())
    }

    fn unpaired(&self, side: usize) -> Vec<Index> {
        (0..)
            .zip(&self.partner[side])
            .filter(|(_, partner)| partner.is_none())
            .map(|(index, _)| index)
            .collect()
    }

    fn candidates(&self, old: Index, context: &Context, by_context: &Users) -> Vec<Index> {
        let body = self.programs[OLD].body(old);
        let is_free = |index: &Index| {
            self.partner[NEW]
                .get(*index as usize)
                .is_some_and(Option::is_none)
        };
        let keys = [
            &context.callers,
            &context.callees,
            &context.globals,
            &context.tables,
        ]
        .into_iter()
        .flatten();
        let lists = keys.filter_map(|key| by_context.get(key)).chain(
            body.marks
                .iter()
                .filter_map(|mark| self.by_mark[NEW].get(mark)),
        );
        let mut found: Vec<_> = lists
            .filter(|list| list.len() <= MOST_SHARING)
            .flatten()
            .copied()
            .collect();
        // Twins must be seen even where they are many, or one of them would seem to have no rival.
        found.extend(
            code_keys(body)
                .iter()
                .filter_map(|key| self.by_code.get(key))
                .flat_map(|list| list.iter().copied().filter(is_free).take(MOST_SHARING)),
        );
        found.extend(
            self.votes
                .get(&old)
                .into_iter()
                .flatten()
                .map(|&(new, _)| new)
                .chain(self.hints.get(&old).copied()),
        );
        let [before, after] = context.neighbours;
        found.extend(
            before
                .into_iter()
                .flat_map(|before| (before + 1..).take_while(is_free).take(MOST_SHARING)),
        );
        found.extend(
            after
                .into_iter()
                .flat_map(|after| (0..after).rev().take_while(is_free).take(MOST_SHARING)),
        );
        found.retain(is_free);
        found.sort_unstable();
        found.dedup();
        found
    }

    /// Returns how many pairs it made.
    fn round(&mut self, (least, lead): (f32, f32)) -> usize {
        let [ours, theirs] = [OLD, NEW].map(|side| {
            self.unpaired(side)
                .into_par_iter()
                .map(|index| (index, self.context(side, index)))
                .collect::<Vec<_>>()
        });
        let by_context = users(theirs.iter().map(|(index, context)| {
            (
                *index,
                [
                    &context.callers,
                    &context.callees,
                    &context.globals,
                    &context.tables,
                ]
                .into_iter()
                .flatten()
                .copied(),
            )
        }));
        let theirs: FxHashMap<_, _> = theirs.into_iter().collect();
        let rank = |(old, context): &(Index, Context)| {
            let weigh = |new: Index| {
                let likeness = self.likeness.get(&(*old, new)).copied().unwrap_or_else(|| {
                    self.programs[OLD]
                        .body(*old)
                        .likeness(self.programs[NEW].body(new))
                });
                (
                    new,
                    likeness,
                    self.weigh(*old, new, [context, &theirs[&new]], likeness),
                )
            };
            let mut ranked: Vec<_> = self
                .candidates(*old, context, &by_context)
                .into_iter()
                .map(weigh)
                .collect();
            ranked.sort_by(|a, b| b.2.score.total_cmp(&a.2.score));
            (*old, ranked)
        };
        let ranked: Vec<_> = ours.par_iter().map(rank).collect();
        let mut two_best = FxHashMap::<Index, [f32; 2]>::default();
        for (old, (new, likeness, weighed)) in ranked
            .iter()
            .flat_map(|(old, ranked)| ranked.iter().map(move |one| (old, one)))
        {
            self.likeness.insert((*old, *new), *likeness);
            let [best, second] = two_best.entry(*new).or_insert([f32::MIN; 2]);
            (*best, *second) = (best.max(weighed.score), second.max(best.min(weighed.score)));
        }
        let mut pairs = Vec::new();
        self.guesses.clear();
        for (old, ranked) in ranked {
            let rival = ranked
                .get(1)
                .map_or(f32::MIN, |(.., weighed)| weighed.score);
            match ranked.first() {
                Some((new, _, best))
                    if best.score >= least.max(rival + lead).max(two_best[new][1] + lead) =>
                {
                    pairs.push((old, *new, best.reasons.clone()))
                }
                _ => {
                    _ = self.guesses.insert(
                        old,
                        ranked
                            .into_iter()
                            .take(5)
                            .filter(|(.., weighed)| weighed.score > 1.5)
                            .map(|(new, _, weighed)| (new, weighed))
                            .collect(),
                    )
                }
            }
        }
        self.accept(pairs)
    }

    /// Between two pairs that are neighbours in both builds, pairs what has the same instructions and no twin there.
    fn fill_gaps(&mut self) -> usize {
        let [old, new] = self.programs;
        let paired = (0..)
            .zip(&self.partner[OLD])
            .filter_map(|(index, partner): (i64, _)| Some((index, i64::from((*partner)?))));
        let ends: Vec<_> = [(-1, -1)]
            .into_iter()
            .chain(paired)
            .chain([(old.bodies.len() as i64, new.bodies.len() as i64)])
            .collect();
        let mut pairs = Vec::new();
        for [from, to] in ends
            .array_windows()
            .filter(|[from, to]| to.0 > from.0 + 1 && (2..200).contains(&(to.1 - from.1)))
        {
            let key = |side: usize, index: Index| {
                let Context {
                    callees, globals, ..
                } = self.context(side, index);
                (
                    program::hash((self.programs[side].body(index).exact, callees, globals)),
                    index,
                )
            };
            let code = |side, from: i64, to: i64| {
                (from + 1..to)
                    .map(|index| key(side, index as Index))
                    .collect::<Vec<_>>()
            };
            let (ours, theirs) = (code(OLD, from.0, to.0), code(NEW, from.1, to.1));
            let only = |gap: &[(u64, Index)], wanted| {
                gap.iter()
                    .filter(|(exact, _)| *exact == wanted)
                    .map(|&(_, index)| Some(index))
                    .reduce(|_, _| None)
                    .flatten()
            };
            // A short function may have become its neighbour's double, as when fields move; not so where nothing changed.
            let is_unchanged = ours
                .iter()
                .map(|(exact, _)| exact)
                .eq(theirs.iter().map(|(exact, _)| exact));
            for (a, b) in ours
                .iter()
                .filter_map(|&(exact, _)| only(&ours, exact).zip(only(&theirs, exact)))
            {
                let contexts = [self.context(OLD, a), self.context(NEW, b)];
                let is_unopposed = self.partner[NEW][b as usize].is_none()
                    && self.weigh(a, b, contexts.each_ref(), 1.0).score >= 3.0;
                if (is_unchanged || old.body(a).fine.len() >= 24) && is_unopposed {
                    pairs.push((a, b, vec![Reason::SameBetweenNeighbours]));
                }
            }
        }
        pairs.sort_by_key(|&(_, new, _)| new);
        pairs.dedup_by_key(|&mut (_, new, _)| new);
        self.accept(pairs)
    }

    fn aligned_sites(&self, old: Index, new: Index) -> Vec<(To, To, f32)> {
        let (a, b) = (self.programs[OLD].body(old), self.programs[NEW].body(new));
        let mut aligned = Vec::new();
        for is_call in [true, false] {
            let of_kind = |body: &Body| {
                body.sites
                    .iter()
                    .filter(|(_, to)| matches!(to, To::Function(_)) == is_call)
                    .copied()
                    .collect::<FxHashMap<_, _>>()
            };
            let (ours, theirs) = (of_kind(a), of_kind(b));
            let positions = |sites: &FxHashMap<u32, To>| sites.keys().copied().collect::<Vec<_>>();
            let mut found =
                align::align(&a.coarse, &positions(&ours), &b.coarse, &positions(&theirs));
            let finer = align::align(&a.fine, &positions(&ours), &b.fine, &positions(&theirs));
            finer
                .into_iter()
                .for_each(|(at, to)| _ = found.entry(at).or_insert(to));
            // Two references of one shape side by side are scheduled freely. They are told apart only while the
            // globals that they name keep their order.
            let pair = |at: u32| match (ours.get(&at)?, theirs.get(&found.get(&at)?.0)?) {
                (&To::Data(old), &To::Data(new)) => Some((old, new)),
                _ => None,
            };
            let may_have_traded = |at: u32| {
                let doubles = (at.saturating_sub(2)..=at + 2).filter(|near| {
                    ours.get(near).is_some_and(|to| {
                        *to != ours[&at] && a.coarse[*near as usize] == a.coarse[at as usize]
                    })
                });
                doubles.map(pair).any(|double| {
                    double
                        .zip(pair(at))
                        .is_none_or(|(double, this)| (double.0 < this.0) != (double.1 < this.1))
                })
            };
            let is_doubtful = |at: u32| !is_call && a.exact != b.exact && may_have_traded(at);
            let weight = |width: usize| {
                [0.15, 0.15, 0.3, 0.3, 0.5, 0.5, 0.5, 0.8]
                    .get(width)
                    .copied()
                    .unwrap_or(1.0)
            };
            aligned.extend(
                found
                    .iter()
                    .filter(|(at, _)| !is_doubtful(**at))
                    .filter_map(|(&at, &(to, width))| {
                        Some((ours[&at], *theirs.get(&to)?, weight(width)))
                    }),
            );
        }
        aligned
    }

    fn accept(&mut self, pairs: Vec<(Index, Index, Vec<Reason>)>) -> usize {
        let aligned: Vec<_> = pairs
            .par_iter()
            .flat_map_iter(|&(old, new, _)| self.aligned_sites(old, new))
            .collect();
        for (ours, theirs, weight) in aligned {
            match (ours, theirs) {
                (To::Function(old), To::Function(new)) => {
                    vote(self.votes.entry(old).or_default(), new, weight)
                }
                (To::Data(old), To::Data(new)) => {
                    vote(self.global_votes.entry(old).or_default(), new, weight)
                }
                _ => {}
            }
        }
        let count = pairs.len();
        for (old, new, reasons) in pairs {
            (
                self.partner[OLD][old as usize],
                self.partner[NEW][new as usize],
            ) = (Some(new), Some(old));
            self.reasons.insert(old, reasons);
        }
        if count > 0 {
            self.pair_globals();
        }
        count
    }

    fn have_same_content(&self, old: Rva, new: Rva) -> bool {
        let [ours, theirs] = self.programs.map(|program| program.links);
        ours.content(old, 16)
            .is_some_and(|content| Some(content) == theirs.content(new, 16))
    }

    /// A pair of globals needs three quarters of the votes about each of the two.
    fn pair_globals(&mut self) {
        let mut received = FxHashMap::<Rva, f32>::default();
        self.global_votes
            .values()
            .flatten()
            .for_each(|&(new, weight)| *received.entry(new).or_default() += weight);
        let winner = |(&old, votes): (&Rva, &Vec<(Rva, f32)>)| {
            let cast: f32 = votes.iter().map(|(_, weight)| weight).sum();
            let is_enough = |new, weight| weight >= 0.5 || self.have_same_content(old, new);
            votes
                .iter()
                .find(|&&(new, weight)| {
                    weight >= 0.75 * cast.max(received[&new]) && is_enough(new, weight)
                })
                .map(|&(new, _)| (old, new))
        };
        let pairs: FxHashMap<_, _> = self.global_votes.iter().filter_map(winner).collect();
        self.global_partner = [
            pairs.clone(),
            pairs.into_iter().map(|(old, new)| (new, old)).collect(),
        ];
    }
}
