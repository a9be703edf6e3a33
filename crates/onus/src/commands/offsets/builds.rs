use crate::command::Command;
use onus_core::Rva;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::PathBuf;

use onus_binary::Binary;
use onus_core::document::Document;
use onus_core::evidence::Architecture;
use onus_core::{Code, Error, Outcome, Result};
use onus_offsets::carried::{Carried, Status};
use onus_offsets::carry;
use onus_offsets::entry::{EntryId, hex};
use onus_offsets::files::{self, import::Log};
use onus_offsets::offset_diff;
use onus_offsets::table::Row;

use super::shared::{Folder, entries_in, open_authorized};
use crate::context::{Context, find_target};
use crate::reply::Reply;

/// Beyond these, entries that were carried are only counted.
const MOST_SHOWN: usize = 12;

#[derive(clap::Args, Deserialize)]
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
    #[serde(flatten)]
    folder: Folder,
    /// The slice of universal Mach-O files
    #[arg(long)]
    arch: Option<Architecture>,
}

#[derive(Serialize, JsonSchema)]
pub struct Carries {
    /// Only with `signatures`.
    #[serde(flatten)]
    by_signature: Option<offset_diff::BySignature>,
    entries: Vec<Carried>,
}

fn describe(carried: &[Carried]) -> Document {
    let (mut document, mut sorted) = (Document::default(), carried.iter().collect::<Vec<_>>());
    sorted.sort_by_key(|one| std::cmp::Reverse(one.status));
    for (rank, one) in sorted
        .into_iter()
        .enumerate()
        .filter(|(rank, one)| *rank < MOST_SHOWN || one.status > Status::Rederived)
    {
        let mut details = vec![one.evidence.clone()];
        details.extend(
            one.candidates
                .iter()
                .map(|candidate| format!("candidate {}: {}", candidate.rva, candidate.why)),
        );
        details.extend(
            one.side_by_side()
                .into_iter()
                .filter(|_| rank < MOST_SHOWN && one.status >= Status::Rederived),
        );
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

impl Command for Carry {
    type Value = Carries;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let outcome =
            |carried: &[Carried]| Outcome::of_all(carried.iter().map(|one| one.status.outcome()));
        if let Some(list) = &self.signatures {
            let (theirs, carried) = offset_diff::compare(
                list,
                &Binary::open(&self.old, self.arch)?,
                &Binary::open(&self.new, self.arch)?,
            )?;
            let mut document = describe(&carried);
            let rows = theirs.offsets.iter().map(|offset| {
                [
                    offset.name.clone(),
                    offset.status.to_string(),
                    offset.delta.clone().unwrap_or_default(),
                ]
            });
            document.table(["name", "by its signature alone", "delta"], rows);
            let outcome = outcome(&carried);
            return Ok(Reply::new(
                Carries {
                    by_signature: Some(theirs),
                    entries: carried,
                },
                document,
            )
            .outcome(outcome));
        }
        let ledger = context.ledger()?;
        let (old, new) = (
            open_authorized(context, ledger.must_exist()?, &self.old, self.arch)?,
            open_authorized(context, &ledger, &self.new, self.arch)?,
        );
        let progress = crate::progress::Progress::new(context).ticking();
        let at =
            |step: carry::Step| progress.show(step, step as u64, carry::Step::ALL.len() as u64);
        let carried = carry::carry(&ledger, &old, &new, !self.ignore_names, &at)?;
        drop(progress);
        let note = files::log_patch(&self.folder.dir, [old.subject(), new.subject()], &carried)
            .map_or_else(
                |error| format!("warning: {error}"),
                |path| format!("the summary is in {}", path.display()),
            );
        let (document, outcome) = (describe(&carried), outcome(&carried));
        Ok(Reply::new(
            Carries {
                by_signature: None,
                entries: carried,
            },
            document,
        )
        .outcome(outcome)
        .note(note))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Diff {
    /// A binary, its log, its name, or the start of its digest
    old: String,
    new: String,
}

onus_core::words! {
    pub enum Change { Added = "added", Removed = "removed", Lost = "lost", Rederived = "re-derived", Moved = "moved", Unchanged = "unchanged" }
}

impl Change {
    fn between(before: Option<&Row>, after: Option<&Row>) -> Self {
        let pattern = |row: &Row| {
            row.measure
                .signature
                .as_ref()
                .map(|signature| signature.pattern.clone())
        };
        let Some(before) = before else {
            return Self::Added;
        };
        let Some(after) = after else {
            return Self::Removed;
        };
        let has_layout_moved = match (&before.measure.layout, &after.measure.layout) {
            (Some(old), Some(new)) => !old.differences(new).is_empty(),
            _ => false,
        };
        if after.measure.fault.is_some() {
            Self::Lost
        } else if pattern(before) != pattern(after) {
            Self::Rederived
        } else if has_layout_moved || before.measure.constant() != after.measure.constant() {
            Self::Moved
        } else {
            Self::Unchanged
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Changed {
    id: EntryId,
    name: String,
    status: Change,
    old_rva: Option<Rva>,
    new_rva: Option<Rva>,
    old_value: Option<String>,
    new_value: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Changes {
    entries: Vec<Changed>,
}

impl Command for Diff {
    type Value = Changes;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let ledger = context.ledger()?;
        let table = entries_in(&ledger)?;
        let build = |named: &str| {
            let digest = if named.to_lowercase().ends_with(".md") {
                Log::read(named.as_ref())?.digest
            } else {
                find_target(&ledger, named)?.sha256()
            };
            table.build(digest).ok_or_else(|| {
                Error::not_evaluable(
                    Code::NoEntries,
                    format!("the ledger has no entries for {named}"),
                )
                .hint("`onus sig import` reads a log")
            })
        };
        let (old, new) = (build(&self.old)?, build(&self.new)?);
        let (mut entries, mut rows) = (Vec::new(), Vec::new());
        for id in old
            .live()
            .chain(new.live())
            .map(|row| row.entry.id)
            .collect::<BTreeSet<_>>()
        {
            let [before, after] = [old, new].map(|build| {
                build
                    .rows
                    .get(&id)
                    .filter(|row| row.entry.retired.is_none())
            });
            let status = Change::between(before, after);
            let name = after
                .or(before)
                .map(|row| row.entry.name.clone())
                .unwrap_or_default();
            if status != Change::Unchanged {
                let [old, new] = [before, after].map(|row| {
                    row.and_then(|row| row.measure.constant())
                        .map(hex)
                        .unwrap_or_default()
                });
                rows.push([id.to_string(), name.clone(), status.to_string(), old, new]);
            }
            let [(old_rva, old_value), (new_rva, new_value)] = [before, after].map(|row| {
                row.map(Row::view)
                    .map(|view| (view.rva, view.value))
                    .unwrap_or_default()
            });
            entries.push(Changed {
                id,
                name,
                status,
                old_rva,
                new_rva,
                old_value,
                new_value,
            });
        }
        let mut document = Document::default();
        document.table(["id", "name", "change", "old", "new"], rows);
        Ok(Reply::new(Changes { entries }, document))
    }
}
