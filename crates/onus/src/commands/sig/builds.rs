use std::collections::BTreeSet;
use std::path::PathBuf;

use onus_binary::Binary;
use onus_core::document::Document;
use onus_core::evidence::Architecture;
use onus_core::json::json;
use onus_core::{Code, Error, Outcome, Result};
use onus_offsets::carry::{self, Carried, Status};
use onus_offsets::entry::hex;
use onus_offsets::files::{self, import::Log};
use onus_offsets::offset_diff;
use onus_offsets::table::Row;

use super::{Folder, entries_in, open_authorized};
use crate::context::{Context, find_target};
use crate::reply::Reply;

/// Beyond these, entries that were carried are only counted.
const MOST_SHOWN: usize = 12;

#[derive(clap::Args)]
pub struct Carry {
    old: PathBuf,
    new: PathBuf,
    /// Carry offset-diff's list in place of the ledger's entries; nothing is recorded
    #[arg(long, value_name = "LIST.json")]
    signatures: Option<PathBuf>,
    /// Do not take exported names as evidence
    #[arg(long)]
    ignore_names: bool,
    #[command(flatten)]
    folder: Folder,
    /// The slice of universal Mach-O files
    #[arg(long)]
    arch: Option<Architecture>,
}

fn describe(carried: &[Carried]) -> Document {
    let (mut document, mut sorted) = (Document::default(), carried.iter().collect::<Vec<_>>());
    sorted.sort_by_key(|one| std::cmp::Reverse(one.status));
    for (rank, one) in
        sorted.into_iter().enumerate().filter(|(rank, one)| *rank < MOST_SHOWN || one.status > Status::Rederived)
    {
        let mut details = vec![one.evidence.clone()];
        details
            .extend(one.candidates.iter().map(|candidate| format!("candidate {}: {}", candidate.rva, candidate.why)));
        details.extend(one.side_by_side().into_iter().filter(|_| rank < MOST_SHOWN && one.status >= Status::Rederived));
        document.verdict(
            one.status.outcome(),
            one.status,
            format!("{} {}: {}", one.id, one.name, one.change()),
            details,
        );
    }
    document.paragraph(format!("{}.", files::totals(carried)));
    document
}

impl Carry {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let outcome = |carried: &[Carried]| Outcome::of_all(carried.iter().map(|one| one.status.outcome()));
        if let Some(list) = &self.signatures {
            let (theirs, carried) =
                offset_diff::compare(list, &Binary::open(&self.old, self.arch)?, &Binary::open(&self.new, self.arch)?)?;
            let mut document = describe(&carried);
            let rows = theirs["offsets"].as_array().into_iter().flatten().map(|offset| {
                ["name", "status", "delta"].map(|key| offset[key].as_str().unwrap_or_default().to_owned())
            });
            document.table(["name", "by its signature alone", "delta"], rows);
            return Ok(Reply::new(&theirs, document).with("entries", json!(carried)).outcome(outcome(&carried)));
        }
        let ledger = context.ledger()?;
        let (old, new) = (
            open_authorized(context, ledger.must_exist()?, &self.old, self.arch)?,
            open_authorized(context, &ledger, &self.new, self.arch)?,
        );
        let carried = carry::carry(&ledger, &old, &new, !self.ignore_names)?;
        let note = files::log_patch(&self.folder.dir, [old.subject(), new.subject()], &carried)
            .map_or_else(|error| format!("warning: {error}"), |path| format!("the summary is in {}", path.display()));
        Ok(Reply::new(&json!({"entries": carried}), describe(&carried)).outcome(outcome(&carried)).note(note))
    }
}

#[derive(clap::Args)]
pub struct Diff {
    /// A binary, its log, its name, or the start of its digest
    old: String,
    new: String,
}

impl Diff {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let ledger = context.ledger()?;
        let table = entries_in(&ledger)?;
        let build = |named: &str| {
            let digest = if named.to_lowercase().ends_with(".md") {
                Log::read(named.as_ref())?.digest
            } else {
                find_target(&ledger, named)?.sha256()
            };
            table.build(digest).ok_or_else(|| {
                Error::not_evaluable(Code::NoEntries, format!("the ledger has no entries for {named}"))
                    .hint("`onus sig import` reads a log")
            })
        };
        let (old, new) = (build(&self.old)?, build(&self.new)?);
        let (mut entries, mut rows) = (Vec::new(), Vec::new());
        for id in old.live().chain(new.live()).map(|row| row.entry.id).collect::<BTreeSet<_>>() {
            let [before, after] = [old, new].map(|build| build.rows.get(&id).filter(|row| row.entry.retired.is_none()));
            let pattern = |row: &Row| row.measure.signature.as_ref().map(|signature| signature.pattern.clone());
            let status = match (before, after) {
                (None, _) => "added",
                (_, None) => "removed",
                (_, Some(after)) if after.measure.fault.is_some() => "lost",
                (Some(before), Some(after)) if pattern(before) != pattern(after) => "re-derived",
                (Some(before), Some(after)) => {
                    let layout_moved = before
                        .measure
                        .layout
                        .as_ref()
                        .zip(after.measure.layout.as_ref())
                        .is_some_and(|(a, b)| !a.differences(b).is_empty());
                    if layout_moved || before.measure.constant() != after.measure.constant() {
                        "moved"
                    } else {
                        "unchanged"
                    }
                }
            };
            let name = after.or(before).map(|row| row.entry.name.clone()).unwrap_or_default();
            let [a, b] = [before, after].map(|row| row.map(Row::json).unwrap_or_default());
            entries.push(json!({"id": id, "name": name, "status": status, "old_rva": a["rva"], "new_rva": b["rva"], "old_value": a["value"], "new_value": b["value"]}));
            let [a, b] =
                [before, after].map(|row| row.and_then(|row| row.measure.constant()).map(hex).unwrap_or_default());
            rows.extend((status != "unchanged").then(|| [id.to_string(), name, status.to_owned(), a, b]));
        }
        let mut document = Document::default();
        document.table(["id", "name", "change", "old", "new"], rows);
        Ok(Reply::new(&json!({"entries": entries}), document))
    }
}
