//! Writes the log, or part of it, as a bundle.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::Write;
use std::path::Path;

use onus_core::bundle::ManifestBuilder;
use onus_core::entry::Held;
use onus_core::unknown::Unknown;
use onus_core::{Digest, EvidenceId, Result, UnknownId, json};

use crate::Ledger;
use crate::query::Filter;
use crate::rows::reading;
use onus_core::entry::Kind;

/// REA reads no larger bundle.
const REA_MOST_ITEMS: usize = 10_000;
const REA_MOST_BYTES: usize = 64 << 20;

#[derive(Debug, Clone)]
pub enum Selection {
    All,
    /// The records and unknowns of one target, with all that they cite.
    Target(Digest),
    /// These, with all that they cite.
    Only {
        records: Vec<EvidenceId>,
        unknowns: Vec<UnknownId>,
    },
}

#[derive(Debug, Default)]
pub struct Exported {
    pub records: usize,
    pub revisions: usize,
    pub warnings: Vec<String>,
}

type Chains = BTreeMap<UnknownId, Vec<Unknown>>;

fn evidence_of(revision: &Unknown) -> impl Iterator<Item = EvidenceId> {
    revision
        .cited()
        .chain(revision.mutation_evidence_ids.iter().copied())
}

fn related_to(chain: &[Unknown]) -> impl Iterator<Item = UnknownId> {
    chain
        .iter()
        .flat_map(|revision| &revision.relationships)
        .map(|link| link.unknown_id)
}

impl Ledger {
    /// Writes the canonical bytes, and the blobs that its records name into the folder `blobs`.
    pub fn export(
        &self,
        selection: &Selection,
        out: &mut dyn Write,
        blobs: Option<&Path>,
    ) -> Result<Exported> {
        let write = || self.write_bundle(selection, out, blobs);
        match self.source() {
            Some(store) => reading(store, write),
            None => ({ write })(),
        }
    }

    fn write_bundle(
        &self,
        selection: &Selection,
        out: &mut dyn Write,
        blob_folder: Option<&Path>,
    ) -> Result<Exported> {
        let mut exported = Exported::default();
        let mut chains = self.exportable_unknowns(&mut exported.warnings)?;
        let chosen = self.choose(selection, &mut chains)?;
        for kind in [Kind::Action, Kind::Ingress] {
            let filter = Filter {
                kind: Some(kind),
                ..Filter::default()
            };
            if chosen.is_none() && !self.entries(&filter, 1)?.is_empty() {
                exported.warnings.push("a bundle holds no actions and no inputs of agents; `onus log --format jsonl` writes those".to_owned());
                break;
            }
        }
        let each_chosen = |visit: &mut dyn FnMut(Held) -> Result<()>| match &chosen {
            None => self.each_record(visit),
            Some(ids) => ids
                .iter()
                .try_for_each(|&id| self.record(id)?.map_or(Ok(()), &mut *visit)),
        };

        // The lists that come before the records are computed from them, so the records are read twice.
        let (mut manifest, mut blobs) = (ManifestBuilder::default(), BTreeSet::new());
        each_chosen(&mut |held| {
            blobs.extend(held.blobs());
            manifest.add(&held)
        })?;
        let manifest = manifest.finish();
        self.write_blobs(&blobs, blob_folder, &mut exported.warnings)?;

        let mut size = 0;
        let mut put = |before: &str, bytes: &[u8]| -> Result<()> {
            size += before.len() + bytes.len();
            Ok(out
                .write_all(before.as_bytes())
                .and_then(|()| out.write_all(bytes))?)
        };
        put("{\"artifacts\":", &json::canonical(&manifest.artifacts))?;
        put(
            ",\"bundle_version\":2,\"captures\":",
            &json::canonical(&manifest.captures),
        )?;
        put(
            ",\"environments\":",
            &json::canonical(&manifest.environments),
        )?;
        put(",\"providers\":", &json::canonical(&manifest.providers))?;
        put(",\"records\":[", b"")?;
        each_chosen(&mut |held| {
            exported.records += 1;
            put(
                if exported.records > 1 { "," } else { "" },
                &held.canonical(),
            )
        })?;
        put("],\"scenarios\":", &json::canonical(&manifest.scenarios))?;
        put(",\"unknowns\":[", b"")?;
        for revision in chains.values().flatten() {
            exported.revisions += 1;
            put(
                if exported.revisions > 1 { "," } else { "" },
                &json::canonical(revision),
            )?;
        }
        put("]}", b"")?;
        if exported.records + exported.revisions > REA_MOST_ITEMS || size > REA_MOST_BYTES {
            exported.warnings.push(
                "this bundle is too large for REA, which reads 10,000 items or 64 MiB; select with --target or --claim"
                    .to_owned(),
            );
        }
        Ok(exported)
    }

    /// A bundle must hold all that its unknowns cite, so those that cite something redacted stay out.
    fn exportable_unknowns(&self, warnings: &mut Vec<String>) -> Result<Chains> {
        let mut chains = Chains::new();
        for (_, revision) in self.all_revisions(None)? {
            chains
                .entry(revision.unknown_id)
                .or_default()
                .push(revision);
        }
        let mut incomplete = Vec::new();
        for (&id, chain) in &chains {
            for cited in chain.iter().flat_map(evidence_of).collect::<HashSet<_>>() {
                incomplete.extend(self.record(cited)?.is_none().then_some(id));
            }
        }
        loop {
            for id in incomplete
                .drain(..)
                .filter(|id| chains.remove(id).is_some())
            {
                warnings.push(format!(
                    "{} is left out: it cites something that was redacted",
                    id.short()
                ));
            }
            incomplete.extend(
                chains
                    .iter()
                    .filter(|(_, chain)| related_to(chain).any(|id| !chains.contains_key(&id)))
                    .map(|(&id, _)| id),
            );
            if incomplete.is_empty() {
                return Ok(chains);
            }
        }
    }

    /// Narrows `chains` to the selection, and returns its records; `None` for all.
    fn choose(
        &self,
        selection: &Selection,
        chains: &mut Chains,
    ) -> Result<Option<BTreeSet<EvidenceId>>> {
        let (mut records, mut unknowns) = match selection {
            Selection::All => return Ok(None),
            Selection::Only { records, unknowns } => (records.clone(), unknowns.clone()),
            Selection::Target(target) => {
                let mut records = Vec::new();
                self.each_record(|held| {
                    if held.target() == Some(*target) {
                        records.push(held.evidence_id);
                    }
                    Ok(())
                })?;
                (
                    records,
                    chains
                        .iter()
                        .filter(|(_, chain)| chain[0].scope_digest == Some(*target))
                        .map(|(&id, _)| id)
                        .collect(),
                )
            }
        };
        let mut kept = Chains::new();
        while let Some(id) = unknowns.pop() {
            if let Some(chain) = chains.remove(&id) {
                unknowns.extend(related_to(&chain));
                records.extend(chain.iter().flat_map(evidence_of));
                kept.insert(id, chain);
            }
        }
        *chains = kept;
        let mut chosen = BTreeSet::new();
        while let Some(id) = records.pop() {
            if chosen.insert(id) {
                records.extend(
                    self.record(id)?
                        .into_iter()
                        .flat_map(|held| held.record.evidence_links),
                );
            }
        }
        Ok(Some(chosen))
    }

    fn write_blobs(
        &self,
        blobs: &BTreeSet<Digest>,
        folder: Option<&Path>,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        let Some(folder) = folder else {
            if !blobs.is_empty() {
                warnings.push(format!(
                    "the records name {} that the bundle does not hold; write them with --blobs DIR",
                    onus_core::text::count(blobs.len(), "blob")
                ));
            }
            return Ok(());
        };
        onus_files::create_folder(folder)?;
        for &digest in blobs {
            match self.blob(digest)? {
                Some(bytes) => {
                    onus_files::write_private(&folder.join(digest.to_string()), |out| {
                        Ok(out.write_all(&bytes)?)
                    })?
                }
                None => warnings.push(format!("blob {} is not in this ledger", digest.short())),
            }
        }
        Ok(())
    }
}
