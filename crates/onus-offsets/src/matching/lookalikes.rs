//! Functions that resemble each other and are reached only through one list of pointers, as static initialisers are.
//!
//! Every unit that includes a header gets its own copy of that header's initialiser. Their code, strings, neighbours and
//! places in the list all agree with a wrong pairing as well as with the right one once a unit gains or loses its copy.

use onus_core::Rva;
use rustc_hash::FxHashMap;

use super::program::{Body, Index, Program, To, hash};
use super::{Matching, NEW, OLD};

/// A function's standing in the list that alone leads to it.
#[derive(Debug)]
pub struct Listed {
    /// Of which entries of the list resemble which, and of this one's position.
    place: u64,
    has_lookalikes: bool,
    /// Whether no look-alike has the very same instructions.
    has_own_code: bool,
    /// What it calls or refers to, and no look-alike does.
    own: Vec<To>,
}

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
    slots.chunk_by(|a, b| a.0.offset(width) == b.0).map(|run| run.iter().map(|&(_, index)| index).collect()).collect()
}

pub fn find(program: &Program<'_>) -> FxHashMap<Index, Listed> {
    let mut found = FxHashMap::default();
    for list in lists(program) {
        let mut first_of_family = FxHashMap::default();
        let families: Vec<usize> = list
            .iter()
            .enumerate()
            .map(|(position, &index)| *first_of_family.entry(resemblance(program.body(index))).or_insert(position))
            .collect();
        let mut sizes = FxHashMap::<usize, usize>::default();
        let mut with_code = FxHashMap::<(usize, u64), usize>::default();
        let mut only_user = FxHashMap::<(usize, To), Option<Index>>::default();
        for (&index, &family) in list.iter().zip(&families) {
            let body = program.body(index);
            *sizes.entry(family).or_default() += 1;
            *with_code.entry((family, body.exact)).or_default() += 1;
            for &(_, to) in &body.sites {
                let user = only_user.entry((family, to)).or_insert(Some(index));
                *user = user.filter(|&known| known == index);
            }
        }
        let pattern = hash(&families);
        for (position, (&index, &family)) in list.iter().zip(&families).enumerate() {
            let body = program.body(index);
            if !body.callers.is_empty() || body.slots.len() > 1 {
                continue;
            }
            let listed = Listed {
                place: hash((pattern, position)),
                has_lookalikes: sizes[&family] > 1,
                has_own_code: with_code[&(family, body.exact)] == 1,
                own: body.sites.iter().map(|&(_, to)| to).filter(|&to| only_user[&(family, to)].is_some()).collect(),
            };
            found.insert(index, listed);
        }
    }
    found
}

impl Matching<'_> {
    /// Whether either function has look-alikes in its list, and nothing singles this pair out from among them.
    pub(super) fn could_be_a_lookalike(&self, old: Index, new: Index) -> bool {
        let (Some(ours), Some(theirs)) = (self.listed[OLD].get(&old), self.listed[NEW].get(&new)) else { return false };
        if !(ours.has_lookalikes || theirs.has_lookalikes) || ours.place == theirs.place {
            return false;
        }
        let is_same_code = self.programs[OLD].body(old).exact == self.programs[NEW].body(new).exact;
        let partner = |to: &To| match *to {
            To::Function(index) => self.partner[OLD][index as usize].map(To::Function),
            To::Data(address) => self.global_partner[OLD].get(&address).copied().map(To::Data),
        };
        let is_singled_out = (is_same_code && ours.has_own_code && theirs.has_own_code)
            || ours.own.iter().filter_map(partner).any(|to| theirs.own.contains(&to));
        !is_singled_out
    }
}
