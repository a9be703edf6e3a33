//! Layouts of several builds side by side, read from their files and not from the ledger.

use crate::command::Command;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use onus_core::document::{Block, Document};
use onus_core::evidence::Architecture;
use onus_core::{Code, Error, Outcome, Result};
use onus_offsets::entry::hex;
use onus_offsets::files::tables::csv_of;
use onus_offsets::layouts::{Field, Layout, Lookup, Reader, Source, Unread};
use onus_offsets::probe::LayoutSource;
use onus_report::render;

use crate::context::Context;
use crate::reply::Reply;

#[derive(clap::Args, Deserialize)]
pub struct Reading {
    /// For headers: a folder to search
    #[arg(short = 'I', value_name = "DIR")]
    include: Vec<PathBuf>,
    /// For headers: a macro to define
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    define: Vec<String>,
    /// The slice of a universal Mach-O file
    #[arg(long)]
    pub arch: Option<Architecture>,
}

impl Reading {
    /// How a record names a file that was read in this way.
    pub fn source(&self, path: &Path) -> LayoutSource {
        let recorded = |path: &Path| onus_flow::recorded_path(Path::new("."), path);
        LayoutSource {
            path: recorded(path),
            include: self.include.iter().map(|folder| recorded(folder)).collect(),
            define: self.define.clone(),
        }
    }

    pub fn reader(&self, context: &Context) -> Result<Reader> {
        let (include, define) = (self.include.clone(), self.define.clone());
        Ok(Reader {
            sandbox: context.sandbox()?,
            include,
            define,
            slice: self.arch,
        })
    }
}

pub fn not_read(layout: &Layout, path: &Path) -> Vec<String> {
    layout
        .unread
        .iter()
        .map(|unread| {
            format!(
                "{} in {} was not read whole: {unread}",
                layout.name,
                path.display()
            )
        })
        .collect()
}

#[derive(Serialize, JsonSchema)]
pub struct WithGaps<Value> {
    #[serde(flatten)]
    value: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gaps: Vec<String>,
}

/// An answer with gaps is not evaluable, and names each.
pub fn with_gaps<Value>(reply: Reply<Value>, gaps: Vec<String>) -> Reply<WithGaps<Value>> {
    let outcome = if gaps.is_empty() {
        reply.outcome
    } else {
        Outcome::NotEvaluable
    };
    reply
        .outcome(outcome)
        .warn(gaps.clone())
        .map(|value| WithGaps { value, gaps })
}

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Md,
    Csv,
}

#[derive(clap::Args, Deserialize)]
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
    #[serde(flatten)]
    reading: Reading,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Cell {
    Found {
        name: String,
        offset: String,
        size: Option<i64>,
        bit_offset: Option<u64>,
        bit_size: Option<u64>,
    },
    NotRead {
        not_evaluable: String,
    },
}

#[derive(Serialize, JsonSchema)]
pub struct BuildColumn {
    build_id: String,
    file: String,
    /// Null where the build surely has no such field.
    fields: BTreeMap<String, Option<Cell>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Columns {
    builds: Vec<BuildColumn>,
}

/// The first of a field's names that one build has, as JSON and as text. `None` where it surely has none of them.
fn cell(source: &Source, names: &[(&str, &str)]) -> Result<Option<(Cell, String)>> {
    let mut gap = None;
    for &(ty, member) in names {
        let Some(layout) = source.definition(ty)? else {
            continue;
        };
        match layout.look_up(member) {
            Lookup::Found(field) => {
                let offset = hex(field.offset as i64);
                let value = Cell::Found {
                    name: field.name.clone(),
                    offset: offset.clone(),
                    size: Some(field.size as i64),
                    bit_offset: field.bit_offset,
                    bit_size: field.bit_size,
                };
                return Ok(Some((
                    value,
                    if field.bit_size.is_some() {
                        field.place()
                    } else {
                        offset
                    },
                )));
            }
            Lookup::NotRead(Unread {
                within,
                offset: Some(offset),
                ..
            }) if within == member => {
                let offset = hex(*offset as i64);
                return Ok(Some((
                    Cell::Found {
                        name: member.to_owned(),
                        offset: offset.clone(),
                        size: None,
                        bit_offset: None,
                        bit_size: None,
                    },
                    offset,
                )));
            }
            Lookup::NotRead(unread) => {
                gap = Some(Error::not_evaluable(Code::NotRead, unread.to_string()))
            }
            Lookup::Absent => {}
        }
    }
    gap.map_or(Ok(None), Err)
}

impl Across {
    fn names_of<'a>(&'a self, field: &'a str) -> Result<Vec<(&'a str, &'a str)>> {
        let split = |name: &'a str| {
            name.split_once('.')
                .ok_or_else(|| Error::usage(format!("`{name}` is not Type.field")))
        };
        let mut names = vec![split(field)?];
        for alias in &self.alias {
            let (a, b) = alias
                .split_once('=')
                .ok_or_else(|| Error::usage(format!("`{alias}` is not Type.field=Type.other")))?;
            let other = if a == field {
                Some(b)
            } else {
                (b == field).then_some(a)
            };
            names.extend(other.map(|other| split(other).unwrap_or((names[0].0, other))));
        }
        Ok(names)
    }
}

impl Command for Across {
    type Value = WithGaps<Columns>;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let names = self
            .field
            .iter()
            .map(|field| self.names_of(field))
            .collect::<Result<Vec<_>>>()?;
        let types: Vec<_> = names.iter().flatten().map(|&(ty, _)| ty).collect();
        let reader = self.reading.reader(context)?;
        let (mut builds, mut rows) = (
            Vec::new(),
            self.field
                .iter()
                .map(|field| vec![field.clone()])
                .collect::<Vec<_>>(),
        );
        let (mut head, mut seen, mut gaps) = (
            vec!["field".to_owned()],
            vec![false; rows.len()],
            Vec::new(),
        );
        for path in &self.builds {
            let source = reader.read(path, &types)?;
            let id = source.build_id().map_or_else(
                || {
                    onus_behaviour::subject_of(path)
                        .map(|subject| format!("sha256:{}", subject.sha256()))
                },
                |id| Ok(::hex::encode(id)),
            )?;
            let mut fields = BTreeMap::new();
            for ((names, row), seen) in names.iter().zip(&mut rows).zip(&mut seen) {
                let (value, shown) = match cell(&source, names) {
                    Ok(Some((cell, shown))) => (Some(cell), shown),
                    Ok(None) => (None, "absent".to_owned()),
                    Err(error) => {
                        gaps.push(format!("{} in {}: {error}", row[0], path.display()));
                        (
                            Some(Cell::NotRead {
                                not_evaluable: error.message,
                            }),
                            "not evaluable".to_owned(),
                        )
                    }
                };
                *seen |= value.is_some();
                fields.insert(row[0].clone(), value);
                row.push(shown);
            }
            head.push(format!("{id} ({})", path.display()));
            builds.push(BuildColumn {
                build_id: id,
                file: path.to_string_lossy().into_owned(),
                fields,
            });
        }
        gaps.extend(
            self.field
                .iter()
                .zip(seen)
                .filter(|(_, seen)| !seen)
                .map(|(field, _)| format!("no build has {field}")),
        );
        let document = Document(vec![Block::Table {
            head: head.clone(),
            rows: rows.clone(),
        }]);
        let reply = match self.format {
            Some(Format::Md) => Reply::formatted(Columns { builds }, render::markdown(&document)),
            Some(Format::Csv) => {
                Reply::formatted(Columns { builds }, csv_of([head].into_iter().chain(rows)))
            }
            None => Reply::new(Columns { builds }, document),
        };
        Ok(with_gaps(reply, gaps))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Diff {
    /// A binary, a debug file, a PDB or a header
    old: PathBuf,
    new: PathBuf,
    /// A structure, class or union
    #[arg(long = "type", value_name = "NAME", required = true)]
    types: Vec<String>,
    #[command(flatten)]
    #[serde(flatten)]
    reading: Reading,
}

#[derive(Serialize, JsonSchema)]
pub struct Moved {
    field: String,
    old: Option<Field>,
    new: Option<Field>,
}

#[derive(Serialize, JsonSchema)]
pub struct TypeDiff {
    r#type: String,
    old_size: Option<u64>,
    new_size: Option<u64>,
    changes: Vec<Moved>,
}

#[derive(Serialize, JsonSchema)]
pub struct TypeDiffs {
    types: Vec<TypeDiff>,
}

impl Command for Diff {
    type Value = WithGaps<TypeDiffs>;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let Self {
            old,
            new,
            types,
            reading,
        } = self;
        let reader = reading.reader(context)?;
        let names: Vec<_> = types.iter().map(String::as_str).collect();
        let (old_source, new_source) = (reader.read(&old, &names)?, reader.read(&new, &names)?);
        let (mut document, mut all, mut gaps) = (Document::default(), Vec::new(), Vec::new());
        for name in names {
            let (before, after) = (old_source.layout(name)?, new_source.layout(name)?);
            gaps.extend([not_read(&before, &old), not_read(&after, &new)].concat());
            let changes = before.differences(&after);
            let place = |field: Option<&Field>| field.map_or("absent".to_owned(), Field::place);
            document.heading(
                2,
                format!(
                    "{name}: {} → {} bytes",
                    before.size.unwrap_or(0),
                    after.size.unwrap_or(0)
                ),
            );
            document.table(
                ["field", "old", "new"],
                changes
                    .iter()
                    .map(|&(field, old, new)| [field.to_owned(), place(old), place(new)]),
            );
            let changes: Vec<_> = changes
                .iter()
                .map(|&(field, old, new)| Moved {
                    field: field.to_owned(),
                    old: old.cloned(),
                    new: new.cloned(),
                })
                .collect();
            all.push(TypeDiff {
                r#type: name.to_owned(),
                old_size: before.size,
                new_size: after.size,
                changes,
            });
        }
        Ok(with_gaps(
            Reply::new(TypeDiffs { types: all }, document),
            gaps,
        ))
    }
}
