use crate::arguments::Offset;
use crate::command::{Command, commands};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

use onus_core::address::Radix;
use onus_core::document::Document;
use onus_core::{Error, Outcome, Result};
use onus_ledger::Ledger;
use onus_offsets::entry::{EntryId, Measure, Witness};
use onus_offsets::layouts::{self, Cells, Field, Instances, Layout, Line, Reader};
use onus_offsets::table::Table;
use onus_offsets::view::Entries;
use onus_offsets::writing::Writing;

use super::compare_layouts::{Across, Diff, Reading, WithGaps, not_read, with_gaps};
use super::shared::{Which, open_authorized, show};
use crate::context::{Context, today};
use crate::reply::Reply;

commands! {
    pub enum Layouts -> LayoutsValue by "do" {
        /// Make an entry for the layout of a structure
        Add(Add),
        /// Hold a layout against debug information, a header, or instances in memory
        Check(Check),
        /// Show which members moved between two builds
        Diff(Diff),
        /// Write the offsets of fields across builds, by build id
        Table(Across),
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Add {
    /// The binary
    file: PathBuf,
    /// The structure, class or union
    #[arg(long = "type", value_name = "NAME")]
    ty: String,
    /// The entry's name [default: the type's]
    #[arg(long)]
    name: Option<String>,
    /// A header, a debug file or a PDB [default: the binary's own debug information]
    #[arg(long, visible_alias = "header", value_name = "FILE")]
    source: Option<PathBuf>,
    /// Your own table: columns field, offset and size, and optionally confidence and source
    #[arg(long, value_name = "FIELDS.csv", conflicts_with = "source")]
    from: Option<PathBuf>,
    /// Your own field; without a confidence it is LOW
    #[arg(
        long,
        value_name = "NAME:OFFSET:SIZE[:CONFIDENCE:SOURCE]",
        conflicts_with = "source"
    )]
    field: Vec<String>,
    /// Entries without which this one cannot be trusted
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    depends_on: Vec<EntryId>,
    #[command(flatten)]
    #[serde(flatten)]
    reading: Reading,
}

impl Command for Add {
    type Value = WithGaps<Entries>;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let ledger = context.ledger()?;
        let binary = open_authorized(context, &ledger, &self.file, self.reading.arch)?;
        let mut fields = self
            .from
            .as_deref()
            .map(layouts::read_fields)
            .transpose()?
            .unwrap_or_default();
        for typed in &self.field {
            // A name may have its base class before it, as `Base::id`.
            let parts: Vec<_> = typed
                .replace("::", "\0")
                .splitn(5, ':')
                .map(|part| part.replace('\0', "::"))
                .collect();
            let mut parts = parts.into_iter();
            let (Some(name), Some(offset), Some(size)) = (parts.next(), parts.next(), parts.next())
            else {
                return Err(Error::usage(format!("`{typed}` is not NAME:OFFSET:SIZE")));
            };
            let cells = Cells {
                name,
                offset,
                size,
                confidence: parts.next(),
                source: parts.next(),
                ..Cells::default()
            };
            fields.push(Field::stated(&cells, [Radix::Decimal; 2])?);
        }
        if let Some(empty) = self.from.filter(|_| fields.is_empty()) {
            return Err(Error::unreadable(format!(
                "{} lists no field",
                empty.display()
            )));
        }
        let (layout, by) = if fields.is_empty() {
            let source = self
                .reading
                .reader(context)?
                .read(self.source.as_ref().unwrap_or(&self.file), &[&self.ty])?;
            source.check_is_of(&binary)?;
            (
                source.layout(&self.ty)?,
                (
                    Witness::Read,
                    self.source.as_deref().map(|path| self.reading.source(path)),
                ),
            )
        } else {
            (
                Layout::new(self.ty, None, fields),
                (Witness::Asserted, None),
            )
        };
        let id = layouts::add(
            &ledger,
            &binary,
            self.name.as_ref().unwrap_or(&layout.name),
            &layout,
            by,
            &self.depends_on,
            today(),
        )?;
        let reply = show(&ledger, Some(binary.subject().sha256()), &[id])?.0;
        Ok(with_gaps(reply, not_read(&layout, &self.file)))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Check {
    /// The layout's id or name
    entry: String,
    /// A header, a debug file, a PDB or a binary [default: the entry's binary]
    #[arg(long, visible_alias = "header", value_name = "FILE", group = "truth")]
    source: Option<PathBuf>,
    /// Raw memory that holds instances
    #[arg(long, value_name = "FILE", group = "truth")]
    dump: Option<PathBuf>,
    /// A record of `onus call`, whose first changed buffer holds instances
    #[arg(long, value_name = "ID", group = "truth")]
    call: Option<String>,
    /// Where each instance starts in those bytes
    #[arg(
        long,
        value_name = "OFFSET",
        value_delimiter = ',',
        default_value = "0"
    )]
    at: Vec<Offset>,
    /// What a field is known to hold; with commas, one value for each instance
    #[arg(long, value_name = "FIELD=VALUE")]
    expect: Vec<String>,
    #[command(flatten)]
    #[serde(flatten)]
    reading: Reading,
    #[command(flatten)]
    #[serde(flatten)]
    which: Which,
}

fn buffer_of(ledger: &Ledger, id: &str) -> Result<Vec<u8>> {
    let held = ledger.find_record(id)?;
    let observation = held
        .result_as::<onus_behaviour::probe::call::Observation>()
        .ok();
    match observation.and_then(|observation| observation.buffers.into_values().next()) {
        Some(buffer) if held.counts() => ledger.content(&buffer),
        _ => Err(Error::usage(format!(
            "{id} is no witnessed call that wrote to a buffer"
        ))),
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Checked {
    id: EntryId,
    fields: Vec<Line>,
}

impl Command for Check {
    type Value = Checked;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let (ledger, target) = self.which.read(context)?;
        let table = Table::read(&ledger)?;
        let (build, row) = table.find(&self.entry, target)?;
        let layout = row
            .measure
            .layout
            .as_ref()
            .ok_or_else(|| Error::usage(format!("{} is no layout", row.entry.id)))?;
        let dump = self
            .dump
            .map(|path| onus_files::read(&path, 4096 * onus_files::MIB))
            .or(self.call.map(|id| buffer_of(&ledger, &id)))
            .transpose()?;
        let (checked, is_this_build) = match &dump {
            Some(bytes) => (
                layout.check_instances(&Instances {
                    bytes,
                    starts: self.at.iter().map(|at| at.0).collect(),
                    expected: &self.expect,
                })?,
                true,
            ),
            None => {
                let own = PathBuf::from(&build.subject.local_path);
                let reader = self.reading.reader(context)?;
                let reader = Reader {
                    slice: reader.slice.or(build.subject.architecture),
                    ..reader
                };
                let source = reader.read(self.source.as_ref().unwrap_or(&own), &[&layout.name])?;
                let binary = onus_binary::Binary::open(&own, build.subject.architecture)
                    .ok()
                    .filter(|binary| binary.subject().sha256() == build.digest());
                (
                    layout.check_against(&source.layout(&layout.name)?),
                    source.is_header
                        || binary.is_some_and(|binary| source.check_is_of(&binary).is_ok()),
                )
            }
        };
        if is_this_build && checked.layout != *layout {
            let mut writing = Writing::new(&table, &build.subject);
            let entry = onus_offsets::entry::Entry {
                verified: row.last_verified.clone(),
                ..row.entry.clone()
            };
            if dump.is_none() {
                writing.source = self.source.as_deref().map(|path| self.reading.source(path));
            }
            writing.measured(
                entry,
                Measure {
                    layout: Some(checked.layout),
                    ..Measure::default()
                },
            );
            writing.submit(&ledger)?;
        }
        let mut document = Document::default();
        checked.lines.iter().for_each(|line| {
            _ = document.verdict(
                line.outcome(),
                line.status,
                format!("{}: {}", line.field, line.detail),
                Vec::new(),
            )
        });
        let warning = (!is_this_build).then(|| {
            "that is not known to be the entry's own build, so no confidence changed".to_owned()
        });
        let outcome = Outcome::of_all(checked.lines.iter().map(Line::outcome));
        Ok(Reply::new(
            Checked {
                id: row.entry.id,
                fields: checked.lines,
            },
            document,
        )
        .outcome(outcome)
        .warn(warning))
    }
}
