//! Merges a bundle into the log, all or nothing.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::sync::mpsc;

use onus_core::bundle::{Manifest, ManifestBuilder};
use onus_core::entry::{Arrival, Kind};
use onus_core::evidence::Evidence;
use onus_core::json::{self, Value, Version};
use onus_core::unknown::{Disposition, Unknown};
use onus_core::{Code, Digest, Error, EvidenceId, Result, text};
use serde::{Deserialize, Serialize};

use crate::admission::{check_labels, check_stated_limitations, resolving_ids};
use crate::appender::{Appender, Body, Repeat, Stored};
use crate::base64_bytes::Blob;
use crate::bundle_reader::Reader;
use crate::protocol::{MOST_BYTES, Route};
use crate::rows::Select;
use crate::{Found, Ledger};

const KEYS: [&str; 8] = [
    "bundle_version",
    "records",
    "unknowns",
    "artifacts",
    "providers",
    "environments",
    "scenarios",
    "captures",
];
const RECORDS_PER_MESSAGE: usize = 256;
const MOST_BLOB_BYTES: u64 = 900 * onus_files::MIB;

#[derive(Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Imported {
    /// What the bundle holds, whether or not the ledger had it already.
    pub records: usize,
    pub unknowns: usize,
    pub revisions: usize,
    pub new_records: usize,
    pub new_revisions: usize,
    pub warnings: Vec<String>,
}

/// A bundle and its blobs on their way to the writer.
#[derive(Serialize, Deserialize)]
pub(crate) struct ImportRequest {
    pub bundle: Blob,
    pub blobs: Vec<Blob>,
}

impl ImportRequest {
    fn read(source: impl Read, folder: Option<&Path>) -> Result<Self> {
        let mut bundle = Vec::new();
        source.take(MOST_BYTES as u64).read_to_end(&mut bundle)?;
        let mut blobs = Vec::new();
        if let Some(folder) = folder {
            for file in folder
                .read_dir()
                .map_err(|error| onus_files::cannot_read(folder, &error))?
            {
                let file = file?;
                if file.file_name().to_string_lossy().parse::<Digest>().is_ok() {
                    blobs.push(Blob(onus_files::read(&file.path(), MOST_BYTES as u64)?));
                }
            }
        }
        Ok(Self {
            bundle: Blob(bundle),
            blobs,
        })
    }
}

/// One line per kind of weakness, however many records have it.
#[derive(Default)]
struct Warnings(BTreeMap<&'static str, (usize, String)>);

impl Warnings {
    fn add(&mut self, code: &'static str, first: impl FnOnce() -> String) {
        self.0.entry(code).or_insert_with(|| (0, first())).0 += 1;
    }

    fn lines(self) -> Vec<String> {
        let line = |(code, (count, first))| match count {
            1 => format!("{code}: {first}"),
            _ => format!("{code}: {first} (and {} more)", count - 1),
        };
        self.0.into_iter().map(line).collect()
    }
}

/// What is left of a bundle once its records have been handed on.
#[derive(Default)]
struct Rest {
    /// Ascending, as the format demands.
    ids: Vec<EvidenceId>,
    links: BTreeSet<EvidenceId>,
    blobs: BTreeSet<Digest>,
    revisions: Vec<Unknown>,
    warnings: Warnings,
}

fn read_bundle(
    source: impl Read,
    mut hand_on: impl FnMut(Vec<Body>) -> Result<()>,
) -> Result<Rest> {
    let (mut rest, mut stated, mut computed) = (
        Rest::default(),
        Manifest::default(),
        ManifestBuilder::default(),
    );
    let (mut keys, mut bodies) = (HashSet::new(), Vec::new());
    Reader::new(source)?.members(|reader, key| {
        if !keys.insert(key.to_owned()) {
            return Err(Error::refused(Code::InvalidShape, "this key appears twice"));
        }
        match key {
            "bundle_version" => drop(json::parse::<Version<2>>(reader.value()?)?),
            "records" => reader.items(|bytes| {
                let record: Evidence = json::parse(bytes)?;
                record.check()?;
                computed.add(&record)?;
                if let Err(weak) =
                    check_labels(&record).and_then(|()| check_stated_limitations(&record))
                {
                    rest.warnings.add(weak.code.as_str(), || {
                        format!("{}: {}", record.evidence_id.short(), weak.message)
                    });
                }
                rest.ids.push(record.evidence_id);
                rest.links.extend(&record.evidence_links);
                rest.blobs.extend(record.blobs());
                bodies.push(Body::of_record(&record));
                if bodies.len() < RECORDS_PER_MESSAGE {
                    Ok(())
                } else {
                    hand_on(std::mem::take(&mut bodies))
                }
            })?,
            "unknowns" => rest.revisions = reader.list()?,
            "artifacts" => stated.artifacts = reader.list()?,
            "providers" => stated.providers = reader.list()?,
            "environments" => stated.environments = reader.list()?,
            "scenarios" => stated.scenarios = reader.list()?,
            "captures" => stated.captures = reader.list()?,
            _ => {
                json::parse::<Value>(reader.value()?)?;
                rest.warnings
                    .add("ignored-key", || format!("`{key}` is no part of a bundle"));
            }
        }
        Ok(())
    })?;
    if let Some(missing) = KEYS.iter().find(|key| !keys.contains(**key)) {
        return Err(Error::refused(
            Code::InvalidShape,
            format!("this is not an evidence bundle: it has no `{missing}`"),
        ));
    }
    computed.finish().check_stated(&stated)?;
    hand_on(bodies)?;
    Ok(rest)
}

/// A bundle's records ascend by id, so one empty range of the store saves looking each of them up.
fn all_are_new(log: &Appender<'_>, bodies: &[Body]) -> Result<bool> {
    let Some((first, last)) = bodies.first().zip(bodies.last()) else {
        return Ok(true);
    };
    let mut is_empty = true;
    log.store
        .scan(Select::Keys(first.keys.key, last.keys.key), &mut |_| {
            is_empty = false;
            Ok(false)
        })?;
    Ok(is_empty)
}

/// Writes what is read from `source` into `copy` too.
struct Tee<'a, R> {
    source: R,
    copy: &'a File,
}

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.copy.write_all(&buffer[..length]).map(|()| length)
    }
}

impl Ledger {
    /// An import holds the write lock while it reads, so a bundle that another program is still writing is first taken
    /// whole. It is checked as it comes, or an endless stream of anything would fill the disk.
    pub fn import_from_pipe(
        &self,
        source: impl Read + Send,
        blobs: Option<&Path>,
    ) -> Result<Imported> {
        let mut copy = tempfile::tempfile()?;
        read_bundle(
            Tee {
                source,
                copy: &copy,
            },
            |_| Ok(()),
        )?;
        copy.rewind()?;
        self.import(copy, blobs)
    }

    /// `blobs` is a folder written by `export`.
    pub fn import(&self, source: impl Read + Send, blobs: Option<&Path>) -> Result<Imported> {
        match self.writer() {
            Some(writer) => writer.post(Route::Import, &ImportRequest::read(source, blobs)?),
            None => self.append(|log| self.merge(log, source, blobs)),
        }
    }

    pub(crate) fn merge(
        &self,
        log: &mut Appender<'_>,
        source: impl Read + Send,
        blobs: Option<&Path>,
    ) -> Result<Imported> {
        let mut imported = Imported::default();
        let mut erased = Vec::new();
        // One thread parses and hashes while this one stores.
        let mut rest = std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(16);
            let reading = scope.spawn(move || {
                read_bundle(source, |bodies| {
                    sender
                        .send(bodies)
                        .map_err(|_| Error::unreadable("the import stopped"))
                })
            });
            for bodies in receiver {
                let all_are_new = all_are_new(log, &bodies)?;
                for body in bodies {
                    let id = EvidenceId(body.keys.key);
                    let stored = if all_are_new {
                        log.entry(Arrival::Imported, Kind::Evidence, body)
                            .map(|()| Stored::New)
                    } else {
                        log.record(Arrival::Imported, Repeat::OnlyIfStronger, body)
                    };
                    match stored? {
                        Stored::New => imported.new_records += 1,
                        Stored::Known => {}
                        Stored::Erased => erased.push(id),
                    }
                }
            }
            reading
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        for id in erased {
            rest.warnings.add("redacted", || {
                format!("{} was redacted here, and stays erased", id.short())
            });
        }
        for link in rest
            .links
            .iter()
            .filter(|link| rest.ids.binary_search(link).is_err())
        {
            if self.record(*link)?.is_none() {
                rest.warnings.add("dangling-link", || {
                    format!(
                        "{} is linked to, but is in neither the bundle nor the ledger",
                        link.short()
                    )
                });
            }
        }
        self.merge_blobs(log, &mut rest, blobs)?;
        self.merge_unknowns(log, &mut rest, &mut imported)
            .map_err(|error| error.at("unknowns"))?;
        Ok(Imported {
            records: rest.ids.len(),
            revisions: rest.revisions.len(),
            warnings: rest.warnings.lines(),
            ..imported
        })
    }

    fn merge_blobs(
        &self,
        log: &Appender<'_>,
        rest: &mut Rest,
        folder: Option<&Path>,
    ) -> Result<()> {
        for &digest in &rest.blobs {
            let was_redacted = !self.entries_of(Found::Blob(digest))?.is_empty();
            match folder
                .map(|folder| folder.join(digest.to_string()))
                .filter(|path| path.exists() && !was_redacted)
            {
                Some(path) => {
                    let bytes = onus_files::read(&path, MOST_BLOB_BYTES)?;
                    if Digest::of(&bytes) != digest {
                        return Err(Error::refused(
                            Code::BlobDigest,
                            format!("{} does not have the digest that names it", path.display()),
                        ));
                    }
                    log.store.put_blob(digest, &bytes)?;
                }
                None if log.store.blobs_between(digest, digest)?.is_empty() => {
                    rest.warnings.add("missing-blob", || {
                        format!(
                            "blob {} did not come with the bundle; pass --blobs DIR",
                            digest.short()
                        )
                    });
                }
                None => {}
            }
        }
        Ok(())
    }

    fn merge_unknowns(
        &self,
        log: &mut Appender<'_>,
        rest: &mut Rest,
        imported: &mut Imported,
    ) -> Result<()> {
        if !rest
            .revisions
            .is_sorted_by(|a, b| (a.unknown_id, a.revision) < (b.unknown_id, b.revision))
        {
            return Err(Error::refused(
                Code::RevisionOrder,
                "revisions must be in the order of their ids and numbers, each once",
            ));
        }
        let chains: Vec<_> = rest
            .revisions
            .chunk_by(|a, b| a.unknown_id == b.unknown_id)
            .collect();
        imported.unknowns = chains.len();
        for chain in &chains {
            let id = chain[0].unknown_id;
            let known = self.revisions(id)?;
            let was_redacted = known.is_empty() && !self.entries_of(Found::Unknown(id))?.is_empty();
            for (position, revision) in chain.iter().enumerate() {
                let place = |error: Error| {
                    error.at(format!("{} revision {}", id.short(), revision.revision))
                };
                revision
                    .check()
                    .and_then(|()| revision.check_follows(chain[..position].last()))
                    .map_err(place)?;
                let absent_records = revision
                    .cited()
                    .chain(revision.mutation_evidence_ids.iter().copied())
                    .filter(|id| rest.ids.binary_search(id).is_err());
                let related = revision.relationships.iter().map(|link| link.unknown_id);
                let absent_unknowns = related.filter(|id| {
                    chains
                        .binary_search_by_key(id, |chain| chain[0].unknown_id)
                        .is_err()
                });
                let absent: Vec<_> = absent_records
                    .map(|id| id.short())
                    .chain(absent_unknowns.map(|id| id.short()))
                    .collect();
                if !absent.is_empty() {
                    return Err(place(Error::refused(
                        Code::DanglingLink,
                        format!("it cites {}, not in the bundle", text::join(absent, ", ")),
                    )));
                }
                if revision.disposition() == Some(Disposition::Verified) {
                    self.check_imported_resolution(revision, &mut rest.warnings)
                        .map_err(place)?;
                }
                match known.get(position) {
                    Some((_, ours)) if ours.revision_digest == revision.revision_digest => {}
                    Some(_) => {
                        return Err(place(
                            Error::refused(
                                Code::RevisionConflict,
                                "this ledger has another revision of that number",
                            )
                            .hint("import into a new ledger"),
                        ));
                    }
                    None if was_redacted => rest.warnings.add("redacted", || {
                        format!("{} was redacted here, and stays erased", id.short())
                    }),
                    None => {
                        log.revision(Arrival::Imported, revision)?;
                        imported.new_revisions += 1;
                    }
                }
            }
        }
        chains.iter().try_for_each(|chain| {
            self.current(chain[0].unknown_id)?
                .map_or(Ok(()), |current| self.check_acyclic(&current))
        })
    }

    /// The format asks for one record that qualifies.
    fn check_imported_resolution(&self, revision: &Unknown, warnings: &mut Warnings) -> Result<()> {
        let mut verdict = Ok(());
        for &id in resolving_ids(revision)? {
            let Some(held) = self.record(id)? else {
                return Ok(());
            };
            verdict = revision.check_qualifies(&held);
            if verdict.is_ok() {
                if revision
                    .scope_digest
                    .is_some_and(|scope| Some(scope) != held.target())
                {
                    warnings.add("wrong-target", || {
                        format!(
                            "{} was resolved by evidence about another target",
                            revision.unknown_id.short()
                        )
                    });
                }
                break;
            }
        }
        verdict
    }
}
