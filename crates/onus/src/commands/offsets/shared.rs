//! Flags and steps that `sig` and `layout` have in common.

use serde::Deserialize;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use jiff::civil::Date;
use onus_binary::Binary;
use onus_core::evidence::Architecture;
use onus_core::{Code, Digest, Error, Outcome, Result};
use onus_ledger::Ledger;
use onus_offsets::entry::EntryId;
use onus_offsets::judge;
use onus_offsets::table::Table;
use onus_offsets::view::{self, Entries};

use crate::context::{Context, find_digest, today};
use crate::reply::Reply;

pub fn open_authorized(
    context: &Context,
    ledger: &Ledger,
    path: &Path,
    arch: Option<Architecture>,
) -> Result<Binary> {
    let binary = Binary::open(path, arch)?;
    ledger
        .authorize(binary.subject(), &context.authorization())
        .map(|_| binary)
}

#[derive(clap::Args, Deserialize)]
pub struct Which {
    /// Only this build: a file, a name, or the start of a digest [default: all that are not superseded]
    #[arg(long)]
    target: Option<String>,
}

impl Which {
    pub fn read(&self, context: &Context) -> Result<(Ledger, Option<Digest>)> {
        let ledger = context.ledger()?;
        let target = find_digest(ledger.must_exist()?, self.target.as_deref())?;
        Ok((ledger, target))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct AsOf {
    /// Judge freshness as on this day, YYYY-MM-DD [default: today]
    #[arg(long, value_name = "DATE")]
    as_of: Option<Date>,
}

impl AsOf {
    pub fn date(&self) -> Date {
        self.as_of.unwrap_or_else(today)
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Folder {
    /// The folder of the logs
    #[arg(long, value_name = "DIR", default_value = "evidence")]
    pub dir: PathBuf,
}

pub fn entries_in(ledger: &Ledger) -> Result<Table> {
    let table = Table::read(ledger)?;
    if table.builds.is_empty() {
        return Err(
            Error::not_evaluable(Code::NoEntries, "the ledger has no entries")
                .hint("make one with `onus sig add`"),
        );
    }
    Ok(table)
}

/// Shows some entries as they now stand, with the worst of their outcomes.
pub fn show(
    ledger: &Ledger,
    target: Option<Digest>,
    ids: &[EntryId],
) -> Result<(Reply<Entries>, Outcome)> {
    let table = Table::read_of(ledger, target)?;
    let order: HashMap<_, _> = ids.iter().zip(0..).collect();
    let mut judged = judge::judge(&table.chosen(target), today());
    judged.retain(|judged| order.contains_key(&judged.row.entry.id));
    judged.sort_by_key(|judged| order[&judged.row.entry.id]);
    let mut document = view::document(&judged, 10);
    if let [only] = &judged[..] {
        if let Some(signature) = &only.row.measure.signature {
            document.code(format!(
                "{}\n\n{}",
                signature.pattern,
                signature.listing.join("\n")
            ));
        }
        if let Some(layout) = &only.row.measure.layout {
            let rows = layout.fields.iter().map(|field| {
                [
                    field.name.clone(),
                    format!("{:#x}", field.offset),
                    field.extent(),
                    field.confidence.shown().to_owned(),
                ]
            });
            document.table(["field", "offset", "size", "confidence"], rows);
        }
    }
    Ok((
        Reply::new(Entries::of(&judged), document),
        judge::outcome(&judged),
    ))
}
