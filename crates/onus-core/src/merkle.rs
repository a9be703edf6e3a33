//! The RFC 6962 Merkle tree over the log's leaves.

use crate::{Digest, Result};

pub fn leaf_hash(leaf: &[u8]) -> Digest {
    Digest::of_parts(&[&[0], leaf])
}

pub fn node_hash(left: Digest, right: Digest) -> Digest {
    Digest::of_parts(&[&[1], &left.0, &right.0])
}

/// The roots of the perfect subtrees that make up a tree, largest first: all that an append needs.
#[derive(Debug, Clone, Default)]
pub struct Frontier {
    size: u64,
    peaks: Vec<Digest>,
}

impl Frontier {
    /// `peak(last, level)` gives the root of the 2^level leaves that end with leaf `last`.
    pub fn load(size: u64, mut peak: impl FnMut(u64, u32) -> Result<Digest>) -> Result<Self> {
        let levels = (0..u64::BITS).rev().filter(|level| size >> level & 1 == 1);
        let peaks = levels
            .map(|level| peak((size >> level << level) - 1, level))
            .collect::<Result<_>>()?;
        Ok(Self { size, peaks })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Appends a leaf, and returns the hashes that it completes, from its own upward, end to end.
    pub fn push(&mut self, leaf: &[u8]) -> Vec<u8> {
        let mut hash = leaf_hash(leaf);
        let merges = self.size.trailing_ones() as usize;
        let mut completed = hash.0.to_vec();
        for left in self.peaks.drain(self.peaks.len() - merges..).rev() {
            hash = node_hash(left, hash);
            completed.extend(hash.0);
        }
        self.peaks.push(hash);
        self.size += 1;
        completed
    }

    pub fn root(&self) -> Digest {
        self.peaks
            .iter()
            .copied()
            .rev()
            .reduce(|right, left| node_hash(left, right))
            .unwrap_or_else(|| Digest::of(b""))
    }
}

/// `node(last, level)` gives the root of the 2^level leaves that end with leaf `last`.
pub type Nodes<'a> = dyn FnMut(u64, u32) -> Result<Digest> + 'a;

/// The largest power of two below `size`, which is at least 2.
fn split(size: u64) -> u64 {
    1 << (size - 1).ilog2()
}

fn subtree_root(start: u64, size: u64, node: &mut Nodes<'_>) -> Result<Digest> {
    Frontier::load(size, |last, level| node(start + last, level)).map(|tree| tree.root())
}

/// The hashes from leaf `index` towards the root of the first `size` leaves.
pub fn inclusion_proof(index: u64, mut size: u64, node: &mut Nodes<'_>) -> Result<Vec<Digest>> {
    let (mut start, mut proof) = (0, Vec::new());
    while size > 1 {
        let left = split(size);
        if index < start + left {
            proof.push(subtree_root(start + left, size - left, node)?);
            size = left;
        } else {
            proof.push(subtree_root(start, left, node)?);
            (start, size) = (start + left, size - left);
        }
    }
    proof.reverse();
    Ok(proof)
}

/// The hashes that show that the first `old` leaves are the start of the first `size`.
pub fn consistency_proof(old: u64, mut size: u64, node: &mut Nodes<'_>) -> Result<Vec<Digest>> {
    let (mut start, mut proof) = (0, Vec::new());
    while old > 0 && old < start + size {
        let left = split(size);
        if old <= start + left {
            proof.push(subtree_root(start + left, size - left, node)?);
            size = left;
        } else {
            proof.push(subtree_root(start, left, node)?);
            (start, size) = (start + left, size - left);
        }
    }
    if start > 0 {
        proof.push(subtree_root(start, size, node)?);
    }
    proof.reverse();
    Ok(proof)
}

/// Climbs from the node at `at`, in a row whose last node is `last`, to the old root and the new one.
fn climb(mut at: u64, mut last: u64, seed: Digest, proof: &[Digest]) -> Option<(Digest, Digest)> {
    let (mut old, mut new) = (seed, seed);
    for &hash in proof {
        if last == 0 {
            return None;
        }
        if at % 2 == 1 || at == last {
            (old, new) = (node_hash(hash, old), node_hash(hash, new));
            let skipped = at.trailing_zeros();
            (at, last) = (at >> skipped, last >> skipped);
        } else {
            new = node_hash(new, hash);
        }
        (at, last) = (at / 2, last / 2);
    }
    (last == 0).then_some((old, new))
}

/// A tree as a checkpoint names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub size: u64,
    pub root: Digest,
}

impl Head {
    pub fn includes(self, index: u64, leaf_hash: Digest, proof: &[Digest]) -> bool {
        index < self.size
            && climb(index, self.size - 1, leaf_hash, proof)
                .is_some_and(|(_, root)| root == self.root)
    }

    pub fn extends(self, old: Self, proof: &[Digest]) -> bool {
        if old.size == 0 || old.size >= self.size {
            return proof.is_empty() && (old == self || (old.size == 0 && self.size > 0));
        }
        let (seed, rest) = match proof {
            [] => return false,
            _ if old.size.is_power_of_two() => (old.root, proof),
            [first, rest @ ..] => (*first, rest),
        };
        let skipped = (old.size - 1).trailing_ones();
        climb(
            (old.size - 1) >> skipped,
            (self.size - 1) >> skipped,
            seed,
            rest,
        ) == Some((old.root, self.root))
    }
}
