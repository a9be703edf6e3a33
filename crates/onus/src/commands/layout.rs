use std::path::{Path, PathBuf};

use onus_core::address::Radix;
use onus_core::document::{Block, Document};
use onus_core::evidence::Architecture;
use onus_core::json::{self, json};
use onus_core::probe::Content;
use onus_core::{Code, Error, Outcome, Result};
use onus_ledger::Ledger;
use onus_offsets::entry::{EntryId, Measure, Witness, hex};
use onus_offsets::files::tables::csv_of;
use onus_offsets::layouts::{self, Cells, Field, Instances, Layout, Line, Lookup, Reader, Source, Unread};
use onus_offsets::table::{Table, Writing};

use super::sig::{Which, open_authorized, show};
use crate::context::{Context, offset, today};
use crate::render;
use crate::reply::Reply;

#[derive(clap::Args)]
pub struct Reading {
    /// For headers: a folder to search
    #[arg(short = 'I', value_name = "DIR")]
    include: Vec<PathBuf>,
    /// For headers: a macro to define
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    define: Vec<String>,
    /// The slice of a universal Mach-O file
    #[arg(long)]
    arch: Option<Architecture>,
}

impl Reading {
    fn reader(&self, context: &Context) -> Result<Reader> {
        let (include, define) = (self.include.clone(), self.define.clone());
        Ok(Reader { sandbox: context.sandbox()?, include, define, slice: self.arch })
    }
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Make an entry for the layout of a structure
    Add(Add),
    /// Hold a layout against debug information, a header, or instances in memory
    Check(Check),
    /// Show which members moved between two builds
    Diff {
        /// A binary, a debug file, a PDB or a header
        old: PathBuf,
        new: PathBuf,
        /// A structure, class or union
        #[arg(long = "type", value_name = "NAME", required = true)]
        types: Vec<String>,
        #[command(flatten)]
        reading: Reading,
    },
    /// Write the offsets of fields across builds, by build id
    Table(Across),
}

#[derive(clap::Args)]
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
    #[arg(long, visible_alias = "header", alias = "debug", value_name = "FILE")]
    source: Option<PathBuf>,
    /// Your own table: columns field, offset and size, and optionally confidence and source
    #[arg(long, value_name = "FIELDS.csv", conflicts_with = "source")]
    from: Option<PathBuf>,
    /// Your own field; without a confidence it is LOW
    #[arg(long, value_name = "NAME:OFFSET:SIZE[:CONFIDENCE:SOURCE]", conflicts_with = "source")]
    field: Vec<String>,
    /// Entries without which this one cannot be trusted
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    depends_on: Vec<EntryId>,
    #[command(flatten)]
    reading: Reading,
}

/// Debug information speaks for the build with its id alone.
fn check_same_build(source: &Source, binary: &onus_binary::Binary) -> Result<()> {
    if !source.is_header && source.build_id() != binary.build_id().as_deref() {
        return Err(Error::refused(
            Code::WrongBinary,
            format!("the {} is of another build than {}", source.label, binary.path().display()),
        ));
    }
    Ok(())
}

fn not_read(layout: &Layout, path: &Path) -> Vec<String> {
    layout
        .unread
        .iter()
        .map(|unread| format!("{} in {} was not read whole: {unread}", layout.name, path.display()))
        .collect()
}

/// An answer with gaps is not evaluable, and names each.
fn with_gaps(reply: Reply, gaps: Vec<String>) -> Reply {
    if gaps.is_empty() { reply } else { reply.outcome(Outcome::NotEvaluable).with("gaps", json!(gaps)).warn(gaps) }
}

impl Add {
    fn run(self, context: &Context) -> Result<Reply> {
        let ledger = context.ledger()?;
        let binary = open_authorized(context, &ledger, &self.file, self.reading.arch)?;
        let mut fields = self.from.as_deref().map(layouts::read_fields).transpose()?.unwrap_or_default();
        for typed in &self.field {
            // A name may have its base class before it, as `Base::id`.
            let parts: Vec<_> = typed.replace("::", "\0").splitn(5, ':').map(|part| part.replace('\0', "::")).collect();
            let mut parts = parts.into_iter();
            let (Some(name), Some(offset), Some(size)) = (parts.next(), parts.next(), parts.next()) else {
                return Err(Error::usage(format!("`{typed}` is not NAME:OFFSET:SIZE")));
            };
            let cells =
                Cells { name, offset, size, confidence: parts.next(), source: parts.next(), ..Cells::default() };
            fields.push(Field::stated(&cells, [Radix::Decimal; 2])?);
        }
        if let Some(empty) = self.from.filter(|_| fields.is_empty()) {
            return Err(Error::unreadable(format!("{} lists no field", empty.display())));
        }
        let (layout, by) = if fields.is_empty() {
            let source = self.reading.reader(context)?.read(self.source.as_ref().unwrap_or(&self.file), &[&self.ty])?;
            check_same_build(&source, &binary)?;
            (source.layout(&self.ty)?, Witness::Read)
        } else {
            (Layout::new(self.ty, None, fields), Witness::Asserted)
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

#[derive(clap::Args)]
pub struct Check {
    /// The layout's id or name
    entry: String,
    /// A header, a debug file, a PDB or a binary [default: the entry's binary]
    #[arg(long, visible_alias = "header", alias = "debug", value_name = "FILE", group = "truth")]
    source: Option<PathBuf>,
    /// Raw memory that holds instances
    #[arg(long, value_name = "FILE", group = "truth")]
    dump: Option<PathBuf>,
    /// A record of `onus call`, whose first changed buffer holds instances
    #[arg(long, value_name = "ID", group = "truth")]
    call: Option<String>,
    /// Where each instance starts in those bytes
    #[arg(long, value_name = "OFFSET", value_parser = offset, value_delimiter = ',', default_value = "0")]
    at: Vec<u64>,
    /// What a field is known to hold; with commas, one value for each instance
    #[arg(long, value_name = "FIELD=VALUE")]
    expect: Vec<String>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    which: Which,
}

fn buffer_of(ledger: &Ledger, id: &str) -> Result<Vec<u8>> {
    let held = ledger.find_record(id)?;
    let buffer = held.normalized_result["buffers"]
        .as_object()
        .and_then(|buffers| buffers.values().next())
        .filter(|_| held.counts());
    ledger.content(&json::from_value::<Content>(
        buffer.ok_or_else(|| Error::usage(format!("{id} is no witnessed call that wrote to a buffer")))?,
    )?)
}

impl Check {
    fn run(self, context: &Context) -> Result<Reply> {
        let (ledger, target) = self.which.read(context)?;
        let table = Table::read(&ledger)?;
        let (build, row) = table.find(&self.entry, target)?;
        let layout =
            row.measure.layout.as_ref().ok_or_else(|| Error::usage(format!("{} is no layout", row.entry.id)))?;
        let dump = self
            .dump
            .map(|path| onus_files::read(&path, 4096 * onus_files::MIB))
            .or(self.call.map(|id| buffer_of(&ledger, &id)))
            .transpose()?;
        let (checked, is_this_build) = match &dump {
            Some(bytes) => {
                (layout.check_instances(&Instances { bytes, starts: self.at, expected: &self.expect })?, true)
            }
            None => {
                let own = PathBuf::from(&build.subject.local_path);
                let reader = self.reading.reader(context)?;
                let reader = Reader { slice: reader.slice.or(build.subject.architecture), ..reader };
                let source = reader.read(self.source.as_ref().unwrap_or(&own), &[&layout.name])?;
                let binary = onus_binary::Binary::open(&own, build.subject.architecture)
                    .ok()
                    .filter(|binary| binary.subject().sha256() == build.digest());
                (
                    layout.check_against(&source.layout(&layout.name)?),
                    source.is_header || binary.is_some_and(|binary| check_same_build(&source, &binary).is_ok()),
                )
            }
        };
        if is_this_build && checked.layout != *layout {
            let mut writing = Writing::new(&table, &build.subject);
            let entry = onus_offsets::entry::Entry { verified: row.last_verified.clone(), ..row.entry.clone() };
            writing.measured(entry, Measure { layout: Some(checked.layout), ..Measure::default() });
            writing.submit(&ledger, None)?;
        }
        let mut document = Document::default();
        checked.lines.iter().for_each(|line| {
            _ = document.verdict(line.outcome(), line.status, format!("{}: {}", line.field, line.detail), Vec::new())
        });
        let warning = (!is_this_build)
            .then(|| "that is not known to be the entry's own build, so no confidence changed".to_owned());
        Ok(Reply::new(&json!({"id": row.entry.id, "fields": checked.lines}), document)
            .outcome(Outcome::of_all(checked.lines.iter().map(Line::outcome)))
            .warn(warning))
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Md,
    Csv,
}

#[derive(clap::Args)]
pub struct Across {
    /// Binaries, debug files, PDBs or headers
    #[arg(value_name = "BUILD", required = true)]
    builds: Vec<PathBuf>,
    /// Type.a.b
    #[arg(long, required = true)]
    field: Vec<String>,
    /// Another name that a field has in some builds
    #[arg(long, value_name = "Type.field=Type.other")]
    alias: Vec<String>,
    /// Print Markdown or CSV
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    reading: Reading,
}

/// The first of a field's names that one build has, as JSON and as text. `None` where it surely has none of them.
fn cell(source: &Source, names: &[(&str, &str)]) -> Result<Option<(json::Value, String)>> {
    let mut gap = None;
    for &(ty, member) in names {
        let Some(layout) = source.definition(ty)? else { continue };
        match layout.look_up(member) {
            Lookup::Found(field) => {
                let offset = hex(field.offset as i64);
                let value = json!({"name": field.name, "offset": offset, "size": field.size, "bit_offset": field.bit_offset, "bit_size": field.bit_size});
                return Ok(Some((value, if field.bit_size.is_some() { field.place() } else { offset })));
            }
            Lookup::NotRead(Unread { within, offset: Some(offset), .. }) if within == member => {
                let offset = hex(*offset as i64);
                return Ok(Some((
                    json!({"name": member, "offset": offset, "size": null, "bit_offset": null, "bit_size": null}),
                    offset,
                )));
            }
            Lookup::NotRead(unread) => gap = Some(Error::not_evaluable(Code::NotRead, unread.to_string())),
            Lookup::Absent => {}
        }
    }
    gap.map_or(Ok(None), Err)
}

impl Across {
    fn names_of<'a>(&'a self, field: &'a str) -> Result<Vec<(&'a str, &'a str)>> {
        let split =
            |name: &'a str| name.split_once('.').ok_or_else(|| Error::usage(format!("`{name}` is not Type.field")));
        let mut names = vec![split(field)?];
        for alias in &self.alias {
            let (a, b) =
                alias.split_once('=').ok_or_else(|| Error::usage(format!("`{alias}` is not Type.field=Type.other")))?;
            let other = if a == field { Some(b) } else { (b == field).then_some(a) };
            names.extend(other.map(|other| split(other).unwrap_or((names[0].0, other))));
        }
        Ok(names)
    }

    fn run(self, context: &Context) -> Result<Reply> {
        let names = self.field.iter().map(|field| self.names_of(field)).collect::<Result<Vec<_>>>()?;
        let types: Vec<_> = names.iter().flatten().map(|&(ty, _)| ty).collect();
        let reader = self.reading.reader(context)?;
        let (mut builds, mut rows) =
            (Vec::new(), self.field.iter().map(|field| vec![field.clone()]).collect::<Vec<_>>());
        let (mut head, mut seen, mut gaps) = (vec!["field".to_owned()], vec![false; rows.len()], Vec::new());
        for path in &self.builds {
            let source = reader.read(path, &types)?;
            let id = source.build_id().map_or_else(
                || onus_behaviour::subject_of(path).map(|subject| format!("sha256:{}", subject.sha256())),
                |id| Ok(::hex::encode(id)),
            )?;
            let mut fields = json::Object::new();
            for ((names, row), seen) in names.iter().zip(&mut rows).zip(&mut seen) {
                let (value, shown) = match cell(&source, names) {
                    Ok(Some(found)) => found,
                    Ok(None) => (json!(null), "absent".to_owned()),
                    Err(error) => {
                        gaps.push(format!("{} in {}: {error}", row[0], path.display()));
                        (json!({"not_evaluable": error.message}), "not evaluable".to_owned())
                    }
                };
                *seen |= !value.is_null();
                fields.insert(row[0].clone(), value);
                row.push(shown);
            }
            head.push(format!("{id} ({})", path.display()));
            builds.push(json!({"build_id": id, "file": path.to_string_lossy(), "fields": fields}));
        }
        gaps.extend(
            self.field.iter().zip(seen).filter(|(_, seen)| !seen).map(|(field, _)| format!("no build has {field}")),
        );
        let document = Document(vec![Block::Table { head: head.clone(), rows: rows.clone() }]);
        let reply = match self.format.filter(|_| !context.json()) {
            Some(Format::Md) => Reply::bytes(render::markdown(&document)),
            Some(Format::Csv) => Reply::bytes(csv_of([head].into_iter().chain(rows))),
            None => Reply::new(&json!({"builds": builds}), document),
        };
        Ok(with_gaps(reply, gaps))
    }
}

impl Command {
    pub fn run(self, context: &Context) -> Result<Reply> {
        let (old, new, types, reader) = match self {
            Self::Add(command) => return command.run(context),
            Self::Check(command) => return command.run(context),
            Self::Table(command) => return command.run(context),
            Self::Diff { old, new, types, reading } => (old, new, types, reading.reader(context)?),
        };
        let names: Vec<_> = types.iter().map(String::as_str).collect();
        let (old_source, new_source) = (reader.read(&old, &names)?, reader.read(&new, &names)?);
        let (mut document, mut all, mut gaps) = (Document::default(), Vec::new(), Vec::new());
        for name in names {
            let (before, after) = (old_source.layout(name)?, new_source.layout(name)?);
            gaps.extend([not_read(&before, &old), not_read(&after, &new)].concat());
            let changes = before.differences(&after);
            let place = |field: Option<&Field>| field.map_or("absent".to_owned(), Field::place);
            document.heading(2, format!("{name}: {} → {} bytes", before.size.unwrap_or(0), after.size.unwrap_or(0)));
            document.table(
                ["field", "old", "new"],
                changes.iter().map(|&(field, old, new)| [field.to_owned(), place(old), place(new)]),
            );
            let changes: Vec<_> =
                changes.iter().map(|(field, old, new)| json!({"field": field, "old": old, "new": new})).collect();
            all.push(json!({"type": name, "old_size": before.size, "new_size": after.size, "changes": changes}));
        }
        Ok(with_gaps(Reply::new(&json!({"types": all}), document), gaps))
    }
}
