//! Functions that resemble each other and are reached only through one list of pointers, as static initialisers are.
//!
//! Every unit that includes a header gets its own copy of that header's initialiser. Their code, strings, neighbours and
//! places in the list all agree with a wrong pairing as well as with the right one once a unit gains or loses its copy.

use onus_core::Rva;
use rustc_hash::FxHashMap;

use super::program::{Body, Index, Program, To, hash};
use super::{Matching, NEW, OLD};

/// A function's standing in one of the lists that alone lead to it.
#[derive(Debug)]
pub struct Listed {
    /// Of which entries of the list resemble which, and of this one's position.
    place: u64,
    has_lookalikes: bool,
    /// Of its instructions, where no look-alike has the same. A getter has those of its neighbour once a field is added,
    /// so for a short function this covers the instructions of the look-alikes too.
    own_code: Option<u64>,
    /// What it calls or refers to, and no look-alike does.
    own: Vec<To>,
}

/// With fewer instructions, a function is little more than the offsets of its fields.
const SHORT: usize = 24;

fn resemblance(body: &Body) -> u64 {
    if !body.strings.is_empty() {
        hash(&body.strings)
    } else if !body.marks.is_empty() {
        hash(&body.marks)
    } else {
        hash(&body.coarse)
    }
}

/// The runs of adjacent pointers to functions.
fn lists(program: &Program<'_>) -> Vec<Vec<Index>> {
    let width = program.links.binary.pointer_size() as i64;
    let mut slots: Vec<(Rva, Index)> = program
        .bodies
        .iter()
        .zip(0..)
        .flat_map(|(body, index)| body.slots.iter().map(move |&slot| (slot, index)))
        .collect();
    slots.sort_unstable();
    slots
        .chunk_by(|a, b| a.0.offset(width) == b.0)
        .map(|run| run.iter().map(|&(_, index)| index).collect())
        .collect()
}

pub fn find(program: &Program<'_>) -> FxHashMap<Index, Vec<Listed>> {
    let mut found = FxHashMap::<_, Vec<_>>::default();
    for list in lists(program) {
        let mut first_of_family = FxHashMap::default();
        let families: Vec<usize> = list
            .iter()
            .enumerate()
            .map(|(position, &index)| {
                *first_of_family
                    .entry(resemblance(program.body(index)))
                    .or_insert(position)
            })
            .collect();
        let mut sizes = FxHashMap::<usize, usize>::default();
        let mut all_code = FxHashMap::<usize, u64>::default();
        let mut with_code = FxHashMap::<(usize, u64), usize>::default();
        let mut only_user = FxHashMap::<(usize, To), Option<Index>>::default();
        for (&index, &family) in list.iter().zip(&families) {
            let body = program.body(index);
            *sizes.entry(family).or_default() += 1;
            all_code
                .entry(family)
                .and_modify(|sum| *sum = sum.wrapping_add(body.exact))
                .or_insert(body.exact);
            *with_code.entry((family, body.exact)).or_default() += 1;
            for &(_, to) in &body.sites {
                let user = only_user.entry((family, to)).or_insert(Some(index));
                *user = user.filter(|&known| known == index);
            }
        }
        let pattern = hash(&families);
        for (position, (&index, &family)) in list.iter().zip(&families).enumerate() {
            let body = program.body(index);
            if !body.callers.is_empty() {
                continue;
            }
            let listed = Listed {
                place: hash((pattern, position)),
                has_lookalikes: sizes[&family] > 1,
                own_code: (with_code[&(family, body.exact)] == 1).then(|| {
                    hash((
                        body.exact,
                        (body.fine.len() < SHORT).then(|| all_code[&family]),
                    ))
                }),
                own: body
                    .sites
                    .iter()
                    .map(|&(_, to)| to)
                    .filter(|&to| only_user[&(family, to)].is_some())
                    .collect(),
            };
            found.entry(index).or_default().push(listed);
        }
    }
    found
}

impl Matching<'_> {
    /// Whether either function has look-alikes in its list, and nothing singles this pair out from among them.
    pub(super) fn could_be_a_lookalike(&self, old: Index, new: Index) -> bool {
        let (Some(ours), Some(theirs)) = (self.listed[OLD].get(&old), self.listed[NEW].get(&new))
        else {
            return false;
        };
        let partner = |to: &To| match *to {
            To::Function(index) => self.partner[OLD][index as usize].map(To::Function),
            To::Data(address) => self.global_partner[OLD]
                .get(&address)
                .copied()
                .map(To::Data),
        };
        let singles_out = |ours: &Listed, theirs: &Listed| {
            !(ours.has_lookalikes || theirs.has_lookalikes)
                || ours.place == theirs.place
                || (ours.own_code.is_some() && ours.own_code == theirs.own_code)
                || ours
                    .own
                    .iter()
                    .filter_map(partner)
                    .any(|to| theirs.own.contains(&to))
        };
        // A base class's function stands in the vtable of every class that inherits it, and a few of those say enough.
        const MOST_LISTS: usize = 16;
        !ours.iter().take(MOST_LISTS).any(|ours| {
            theirs
                .iter()
                .take(MOST_LISTS)
                .any(|theirs| singles_out(ours, theirs))
        })
    }
}
