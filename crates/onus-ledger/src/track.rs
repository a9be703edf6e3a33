//! Keeps an unknown in step with a verdict, and says what its state is worth here.

use onus_core::entry::{Arrival, Leaf};
use onus_core::evidence::Subject;
use onus_core::unknown::{Disposition, MOST_IDS, Relation, Relationship, Status, Unknown, fit};
use onus_core::{Code, Digest, ErrorKind, Result, UnknownId};
use serde::Serialize;

use crate::{Batch, Ledger};

onus_core::words! {
    pub enum Standing {
        Unresolved = "unresolved",
        /// Resolved by evidence that counts in this ledger.
        Verified = "verified",
        /// Someone else's resolution.
        Imported = "imported",
        /// The evidence that verified it was redacted or is no longer trusted.
        Unbacked = "unbacked",
        Withdrawn = "withdrawn",
        OutOfScope = "out-of-scope",
    }
}

/// An unknown's newest revision and the digests that lead to it.
#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
pub struct Tracked {
    #[serde(flatten)]
    pub current: Unknown,
    pub arrival: Arrival,
    pub standing: Standing,
    pub revision_chain: Vec<Digest>,
}

impl Tracked {
    /// `open`, or `resolved (verified)`.
    pub fn state(&self) -> String {
        match self.standing {
            Standing::Unresolved => self.current.status.to_string(),
            standing => format!("{} ({standing})", self.current.status),
        }
    }

    /// Whether it still stands in the way of a complete answer.
    pub fn blocks(&self) -> bool {
        matches!(
            self.standing,
            Standing::Unresolved | Standing::Imported | Standing::Unbacked
        )
    }
}

impl Ledger {
    pub fn tracked(&self, id: UnknownId) -> Result<Option<Tracked>> {
        self.summarise(&self.revisions(id)?)
    }

    /// Every unknown, oldest first.
    pub fn unknowns(&self, target: Option<Digest>) -> Result<Vec<Tracked>> {
        let revisions = self.all_revisions(target)?;
        let mut chains: Vec<_> = revisions
            .chunk_by(|a, b| a.1.unknown_id == b.1.unknown_id)
            .collect();
        chains.sort_by_key(|chain| chain[0].0.index);
        chains
            .into_iter()
            .filter_map(|chain| self.summarise(chain).transpose())
            .collect()
    }

    fn summarise(&self, chain: &[(Leaf, Unknown)]) -> Result<Option<Tracked>> {
        let Some((leaf, current)) = chain.last() else {
            return Ok(None);
        };
        let standing = match current.disposition() {
            None => Standing::Unresolved,
            Some(Disposition::Verified) if self.bears_out(current)? => Standing::Verified,
            Some(_) if leaf.arrival == Arrival::Imported => Standing::Imported,
            Some(Disposition::Verified) => Standing::Unbacked,
            Some(Disposition::Withdrawn) => Standing::Withdrawn,
            Some(Disposition::OutOfScope) => Standing::OutOfScope,
        };
        let revision_chain = chain
            .iter()
            .map(|(_, revision)| revision.revision_digest)
            .collect();
        Ok(Some(Tracked {
            current: current.clone(),
            arrival: leaf.arrival,
            standing,
            revision_chain,
        }))
    }

    fn bears_out(&self, revision: &Unknown) -> Result<bool> {
        match self.check_verified(revision) {
            Err(error) if error.kind != ErrorKind::Refused => Err(error),
            verdict => Ok(verdict.is_ok()),
        }
    }

    /// The unknown that now carries a question: its own, or the last that continues it.
    pub fn tracking(&self, draft: &Unknown) -> Result<Option<Tracked>> {
        let mut last = None;
        for part in 1.. {
            match self.tracked(continuation(draft, part).unknown_id)? {
                Some(tracked) => last = Some(tracked),
                None => break,
            }
        }
        Ok(last)
    }

    /// Opens `wanted` if it is new, and revises it if its evidence or verdict changed.
    pub fn track(&self, subject: Option<&Subject>, mut wanted: Unknown) -> Result<Tracked> {
        wanted.supporting_evidence_ids.truncate(MOST_IDS);
        wanted.contradicting_evidence_ids.truncate(MOST_IDS);
        if let Some(resolution) = &mut wanted.resolution {
            resolution
                .evidence_ids
                .retain(|id| wanted.supporting_evidence_ids.contains(id));
        }
        wanted.normalise();
        let mut part = 1;
        loop {
            let draft = continuation(&wanted, part);
            let change = match self.tracked(draft.unknown_id)? {
                None => draft.open(subject),
                Some(_)
                    if self
                        .current(continuation(&wanted, part + 1).unknown_id)?
                        .is_some() =>
                {
                    part += 1;
                    continue;
                }
                Some(tracked) => match self.next_state(&tracked, &wanted)? {
                    None => return Ok(tracked),
                    Some(_) if tracked.revision_chain.len() >= MOST_IDS => {
                        part += 1;
                        continue;
                    }
                    Some(next) => next.revise(subject),
                },
            };
            let wrote_last_word = change.revision.revision > 1;
            let id = change.revision.unknown_id;
            match self.submit(Batch::default().change(change)) {
                // Another process got there first; look again.
                Err(error) if [Code::StaleRevision, Code::UnknownExists].contains(&error.code) => {}
                Err(error) => return Err(error),
                Ok(_) => {
                    if let Some(tracked) = self.tracked(id)?.filter(|_| wrote_last_word) {
                        return Ok(tracked);
                    }
                }
            }
        }
    }

    fn next_state(&self, tracked: &Tracked, wanted: &Unknown) -> Result<Option<Unknown>> {
        let current = &tracked.current;
        let mut next = Unknown {
            status: wanted.status,
            supporting_evidence_ids: wanted.supporting_evidence_ids.clone(),
            contradicting_evidence_ids: wanted.contradicting_evidence_ids.clone(),
            recommended_probes: wanted.recommended_probes.clone(),
            resolution: wanted.resolution.clone(),
            ..current.clone()
        };
        // Someone may have raised the requirements beyond what this evidence meets.
        if next.disposition() == Some(Disposition::Verified) && !self.bears_out(&next)? {
            (next.status, next.resolution) = (Status::Investigating, None);
        }
        let same_evidence = next.supporting_evidence_ids == current.supporting_evidence_ids
            && next.contradicting_evidence_ids == current.contradicting_evidence_ids;
        let set_aside = current.status == Status::Blocked
            || matches!(tracked.standing, Standing::Withdrawn | Standing::OutOfScope);
        let nothing_new_here = tracked.arrival == Arrival::Imported
            && tracked.standing != Standing::Verified
            && next.cited().next().is_none();
        let unchanged =
            nothing_new_here || (same_evidence && (set_aside || next.status == current.status));
        Ok((!unchanged).then_some(next))
    }
}

/// The format ends an unknown at 100 revisions; part 2 and later carry its question on.
fn continuation(first: &Unknown, part: usize) -> Unknown {
    let named = |part| match part {
        1 => Unknown::draft(first.scope_digest, &first.domain, &first.question),
        _ => {
            let question = format!(
                "{} (part {part} of {})",
                fit(&first.question, 950),
                first.unknown_id.short()
            );
            Unknown::draft(first.scope_digest, &first.domain, &question)
        }
    };
    let Unknown {
        unknown_id,
        question,
        ..
    } = named(part);
    let mut draft = Unknown {
        unknown_id,
        question,
        ..first.clone()
    };
    if part > 1 {
        draft.relationships.push(Relationship {
            relation: Relation::RelatedTo,
            unknown_id: named(part - 1).unknown_id,
        });
    }
    draft
}
