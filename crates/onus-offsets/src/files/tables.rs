//! A build's entries as constants for programs, each with the id that backs it.

use std::collections::{BTreeSet, HashMap};

use onus_core::json::json;
use onus_core::text::{join, printable};
use onus_core::{Digest, words};

use super::MARK;
use crate::entry::{EntryId, Kind, hex};
use crate::layouts::Confidence;
use crate::pattern::Dialect;
use crate::scan::Verdict;
use crate::table::{Build, Row, Table};

words! {
    pub enum Format { C = "c", Rust = "rust", Json = "json", Csv = "csv", Yara = "yara", Ghidra = "ghidra", Ida = "ida" }
}

impl Format {
    /// The others are for one import into a tool, and are only printed.
    pub const IN_FOLDER: [Self; 5] = [Self::C, Self::Rust, Self::Json, Self::Csv, Self::Yara];

    pub fn ending(self) -> &'static str {
        match self {
            Self::C => "h",
            Self::Rust => "rs",
            Self::Yara => "yar",
            other => other.as_str(),
        }
    }
}

pub struct Constant<'a> {
    pub identifier: String,
    pub name: String,
    pub row: &'a Row,
    pub value: i64,
    pub confidence: Option<Confidence>,
    pub remark: String,
}

pub fn identifier(name: &str) -> String {
    let plain: String = name
        .chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() {
                c.to_ascii_uppercase()
            } else {
                '_'
            }
        })
        .collect();
    if ["OFF_", "SIG_", "RVA_"]
        .iter()
        .any(|prefix| plain.starts_with(prefix))
    {
        plain
    } else {
        format!("OFF_{plain}")
    }
}

/// Who claims each identifier, in any build and with or without a value. A constant must mean one thing in all of them.
#[derive(Default)]
pub struct Identifiers(HashMap<String, BTreeSet<Claimant>>);

/// An entry, and the name of its field where it is a layout.
type Claimant = (EntryId, Option<String>);

fn qualified(row: &Row, field: Option<&str>) -> String {
    field.map_or_else(
        || row.entry.name.clone(),
        |field| format!("{}.{field}", row.entry.name),
    )
}

impl Identifiers {
    pub fn of(table: &Table) -> Self {
        let mut claims = HashMap::<_, BTreeSet<_>>::new();
        for row in table.builds.iter().flat_map(|build| build.rows.values()) {
            let fields: Vec<_> = match &row.measure.layout {
                Some(layout) => layout
                    .fields
                    .iter()
                    .map(|field| Some(field.name.clone()))
                    .collect(),
                None => vec![None],
            };
            for field in fields {
                claims
                    .entry(identifier(&qualified(row, field.as_deref())))
                    .or_default()
                    .insert((row.entry.id, field));
            }
        }
        Self(claims)
    }

    /// The oldest entry keeps a shared identifier, and the others get their id behind it. A field has no age, since a
    /// later build may add it, so where one is among them nobody keeps it.
    fn for_constant(&self, row: &Row, field: Option<&str>) -> String {
        let (plain, id) = (identifier(&qualified(row, field)), row.entry.id);
        let Some(claimants) = self.0.get(&plain).filter(|claimants| claimants.len() > 1) else {
            return plain;
        };
        let are_entries = claimants.iter().all(|(_, field)| field.is_none());
        match field {
            None if are_entries && claimants.first().is_some_and(|(oldest, _)| *oldest == id) => {
                plain
            }
            None => format!("{plain}__E{:03}", id.0),
            Some(field) => {
                format!(
                    "{plain}__E{:03}_{}",
                    id.0,
                    Digest::of(field.as_bytes()).short()[..6].to_uppercase()
                )
            }
        }
    }
}

/// An entry with no value in this build has no constant, so that code which needs it stops compiling.
pub fn constants<'a>(build: &'a Build, identifiers: &Identifiers) -> Vec<Constant<'a>> {
    let mut all = Vec::new();
    for row in build.live() {
        let mut add = |field: Option<&str>, value, confidence, remark: String| {
            let (identifier, name) = (identifiers.for_constant(row, field), qualified(row, field));
            all.push(Constant {
                identifier,
                name,
                row,
                value,
                confidence,
                remark,
            });
        };
        let is_ambiguous = row
            .measure
            .signature
            .as_ref()
            .is_none_or(|signature| signature.verdict == Verdict::Ambiguous);
        row.measure.constant().into_iter().for_each(|value| {
            add(
                None,
                value,
                None,
                if is_ambiguous {
                    " no unique signature"
                } else {
                    ""
                }
                .to_owned(),
            )
        });
        for field in row.measure.layout.iter().flat_map(|layout| &layout.fields) {
            let trust = [
                (Confidence::Low, " UNVERIFIED"),
                (Confidence::Medium, " MEDIUM: observed only"),
            ]
            .iter()
            .find(|(level, _)| *level == field.confidence)
            .map_or("", |(_, words)| words);
            let bits = field.bit_offset.zip(field.bit_size).map(|(first, width)| {
                format!(" ({width} bits from bit {} of this byte)", first % 8)
            });
            add(
                Some(&field.name),
                field.offset as i64,
                Some(field.confidence),
                format!("{trust}{}", bits.unwrap_or_default()),
            );
        }
    }
    all
}

/// A cell that a spreadsheet would compute gets a quote before it.
pub fn csv_of(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let cell = |text: String| {
        if text.starts_with(['=', '+', '-', '@']) && crate::entry::number(&text).is_none() {
            format!("'{text}")
        } else {
            text
        }
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.into_iter()
        .for_each(|row| _ = writer.write_record(row.into_iter().map(cell)));
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// `ghidra_base` is where Ghidra has loaded the build. No other format has absolute addresses.
pub fn write(build: &Build, identifiers: &Identifiers, format: Format, ghidra_base: u64) -> String {
    let (constants, title) = (
        constants(build, identifiers),
        format!(
            "// {MARK} for {:?}, SHA-256 {}.\n",
            build.subject.name,
            build.digest()
        ),
    );
    let cited =
        |constant: &Constant<'_>| format!("// {}{}\n", constant.row.entry.id, constant.remark);
    let absent = |row: &Row| {
        row.measure.fault.as_ref().map(|fault| {
            format!(
                "// {:?} has no value: {:?}\n",
                row.entry.name,
                printable(fault)
            )
        })
    };
    let source = |line: &dyn Fn(&Constant<'_>) -> String| {
        join(
            constants
                .iter()
                .map(line)
                .chain(build.live().filter_map(absent)),
            "",
        )
    };
    match format {
        Format::Ghidra => super::symbols::for_ghidra(build, ghidra_base),
        Format::Ida => title + &super::symbols::for_ida(build),
        Format::C => format!(
            "{title}#pragma once\n\n{}",
            source(&|constant| {
                let value = if constant.value < 0 {
                    format!("({})", hex(constant.value))
                } else {
                    hex(constant.value)
                };
                format!(
                    "#define {} {value} {}",
                    constant.identifier,
                    cited(constant)
                )
            })
        ),
        Format::Rust => format!(
            "{title}\n{}",
            source(&|constant| {
                format!(
                    "pub const {}: {} = {}; {}",
                    constant.identifier,
                    if constant.value < 0 { "isize" } else { "usize" },
                    hex(constant.value),
                    cited(constant)
                )
            })
        ),
        Format::Json => {
            let one = |constant: &Constant<'_>| json!({"id": constant.row.entry.id, "name": constant.name, "constant": constant.identifier, "value": hex(constant.value), "confidence": constant.confidence, "remark": constant.remark.trim()});
            format!(
                "{:#}\n",
                json!({"binary": build.subject.name, "sha256": build.digest(), "entries": build.live().map(Row::view).collect::<Vec<_>>(), "constants": constants.iter().map(one).collect::<Vec<_>>()})
            )
        }
        Format::Csv => {
            let row = |constant: &Constant<'_>| {
                let (row, is_address) = (
                    constant.row,
                    ![Kind::Field, Kind::Layout].contains(&constant.row.entry.kind),
                );
                let signature = join(
                    row.measure
                        .signature
                        .iter()
                        .map(|signature| &signature.pattern),
                    "",
                );
                let rva = if is_address {
                    hex(constant.value)
                } else {
                    join(row.measure.rva, "")
                };
                vec![
                    row.entry.id.to_string(),
                    constant.name.clone(),
                    row.entry.kind.to_string(),
                    rva,
                    hex(constant.value),
                    signature,
                    row.verified_when(),
                    constant.remark.trim().to_owned(),
                ]
            };
            csv_of(
                [[
                    "id",
                    "name",
                    "kind",
                    "rva",
                    "value",
                    "signature",
                    "last_verified",
                    "remark",
                ]
                .map(str::to_owned)
                .into()]
                .into_iter()
                .chain(constants.iter().map(row)),
            )
        }
        Format::Yara => {
            title
                + &join(
                    constants
                        .iter()
                        .filter_map(|constant| rule(constant.row.entry.id, constant)),
                    "",
                )
        }
    }
}

fn rule(id: EntryId, constant: &Constant<'_>) -> Option<String> {
    let pattern = constant
        .row
        .measure
        .signature
        .as_ref()
        .filter(|signature| signature.hits == 1)?
        .pattern
        .write(Dialect::Yara)
        .ok()?;
    // YARA allows 128 characters in a name.
    let name: String = format!(
        "{}_{}",
        id.to_string().replace('-', "_"),
        constant.identifier
    )
    .chars()
    .take(128)
    .collect();
    Some(format!(
        "\nrule {name} {{ // {id}\n    meta:\n        entry = \"{id}\"\n    strings:\n        $signature = {pattern}\n    condition:\n        $signature\n}}\n"
    ))
}
