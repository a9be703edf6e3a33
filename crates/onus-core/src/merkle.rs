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
        let peaks = levels.map(|level| peak((size >> level << level) - 1, level)).collect::<Result<_>>()?;
        Ok(Self { size, peaks })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Appends a leaf, and returns the hashes that it completes, from its own upward, end to end.
    pub fn push(&mut self, leaf: &[u8]) -> Vec<u8> {
        let mut hash = leaf_hash(leaf);
        let merges = self.size.trailing_ones() as usize;
        let mut completed = Vec::with_capacity(32 * (merges + 1));
        completed.extend(hash.0);
        for left in self.peaks.drain(self.peaks.len() - merges..).rev() {
            hash = node_hash(left, hash);
            completed.extend(hash.0);
        }
        self.peaks.push(hash);
        self.size += 1;
        completed
    }

    pub fn root(&self) -> Digest {
        self.peaks.iter().copied().rev().reduce(|right, left| node_hash(left, right)).unwrap_or_else(|| Digest::of(b""))
    }
}
