//! Roots and proofs, from the tree hashes that each row keeps. Each reads O(log n) rows.

use onus_core::merkle::{self, Frontier, Head};
use onus_core::{Digest, Error, Result};

use crate::Ledger;

impl Ledger {
    pub fn size(&self) -> Result<u64> {
        self.readable()?.size()
    }

    pub fn head(&self) -> Result<Head> {
        let store = self.readable()?;
        let tree = Frontier::load(store.size()?, |last, level| store.node(last, level))?;
        Ok(Head {
            size: tree.size(),
            root: tree.root(),
        })
    }

    /// Whether the log at `now` begins with the log at `then`.
    pub fn extends(&self, now: Head, then: Head) -> Result<bool> {
        let store = self.readable()?;
        let proof = merkle::consistency_proof(then.size, now.size, &mut |last, level| {
            store.node(last, level)
        })?;
        Ok(now.extends(then, &proof))
    }

    /// An entry's leaf as it is stored, and the hashes that lead from it to `head`.
    pub fn inclusion(&self, index: u64, head: Head) -> Result<(Vec<u8>, Vec<Digest>)> {
        let store = self.readable()?;
        let leaf = store.row(index)?.map(|row| row.leaf).unwrap_or_default();
        let proof =
            merkle::inclusion_proof(index, head.size, &mut |last, level| store.node(last, level))?;
        if !head.includes(index, merkle::leaf_hash(&leaf), &proof) {
            return Err(Error::altered(format!(
                "entry {index} is not in the tree of the checkpoint"
            )));
        }
        Ok((leaf, proof))
    }
}
