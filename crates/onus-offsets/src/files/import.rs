//! Reads a Markdown log that someone wrote by hand, and checks each entry against the binary.

use onus_core::outline::{self, outline};
use std::collections::BTreeMap;
use std::path::Path;

use jiff::civil::Date;
use onus_binary::{Binary, Notation};
use onus_core::address::{Address, Radix};
use onus_core::{Code, Digest, Error, Result, regex};
use onus_ledger::Ledger;

use crate::add::{self, Request};
use crate::entry::{Entry, EntryId, Kind, Measure, Rejected, Resolve, Verified, Witness, number};
use crate::layouts::{Cells, Layout, fields_of};
use crate::links::Links;
use crate::table::Table;
use crate::writing::Writing;

#[derive(Debug)]
struct Written {
    id: EntryId,
    line: usize,
    title: String,
    fields: BTreeMap<String, String>,
    layout: Vec<Cells>,
    rejected: Vec<Rejected>,
}

pub struct Log {
    place: String,
    pub digest: Digest,
    entries: Vec<Written>,
}

fn plain(text: &str) -> String {
    regex!(r"\\([[:punct:]])|`|\*\*")
        .replace_all(text.trim(), "$1")
        .trim()
        .to_owned()
}

fn cells(line: &str) -> Vec<String> {
    regex!(r"(\\.|[^|\\])+|\|\|")
        .find_iter(line.trim())
        .map(|cell| plain(cell.as_str().trim_start_matches("||")))
        .collect()
}

const HEADING_HINT: &str = "an entry starts with a heading such as `## E-001 — title`";

struct Heading {
    id: EntryId,
    title: String,
    /// Whether the id is its first word.
    leads: bool,
}

/// A heading of any level, a line in bold or an underlined one, with an id anywhere in it.
fn heading(line: &str, is_markdown_heading: bool) -> Option<Heading> {
    if !is_markdown_heading && !regex!(r"^\s*(#{2,6}|\*\*\s*(\w+\s+)?[Ee]\p{Pd}\d)").is_match(line)
    {
        return None;
    }
    let text = plain(line);
    let (_, [before, number, after]) = regex!(r"^[#\s]*(.*?)[\[(]?\b[Ee]\p{Pd}(\d+)\b[\])]?(.*)$")
        .captures(&text)?
        .extract();
    let trimmed = |words: &str| {
        regex!(r"^[\s:.\p{Pd}]+|[\s:#\p{Pd}]+$")
            .replace_all(words, "")
            .into_owned()
    };
    let title = Some(trimmed(after))
        .filter(|title| !title.is_empty())
        .unwrap_or_else(|| trimmed(before));
    Some(Heading {
        id: format!("E-{number}").parse().ok()?,
        title,
        leads: before.is_empty(),
    })
}

impl Written {
    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let key = key.trim().to_lowercase().replace([' ', '-'], "_");
        let key = [
            ("signature", "sig"),
            ("pattern", "sig"),
            ("in_memory_verification", "last_verified"),
            ("offset", "value"),
        ]
        .iter()
        .find(|(other, _)| *other == key)
        .map_or(&key[..], |(_, usual)| usual);
        let value = value.trim().trim_end_matches([',', ';', '|', '·']).trim();
        let first = self
            .fields
            .entry(key.to_owned())
            .or_insert_with(|| value.to_owned());
        if ["name", "rva"].contains(&key)
            && first.split_whitespace().next() != value.split_whitespace().next()
        {
            let error = Error::unreadable(format!(
                "{} has a second {key}, which may be another entry's",
                self.id
            ));
            return Err(error.hint(HEADING_HINT));
        }
        Ok(())
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.fields
            .get(key)
            .map(String::as_str)
            .filter(|value| !["", "-", "—", "n/a", "none"].contains(value))
    }

    /// `name: X, rva: 0x10` on one line.
    fn read_inline(&mut self, line: &str) -> Result<()> {
        let keys = regex!(
            r"(?i)\b(name|kind|rva|sig|signature|value|offset|source|in-memory verification|(?:sig|xref|derived|last|verified|depends)[_ ](?:uniqueness|source|via|verified|against|on))\s*[:=]"
        );
        let found: Vec<_> = keys.captures_iter(line).collect();
        for (index, key) in found.iter().enumerate() {
            self.set(
                &key[1],
                &line[key.get_match().end()
                    ..found
                        .get(index + 1)
                        .map_or(line.len(), |next| next.get_match().start())],
            )?;
        }
        Ok(())
    }

    fn is_field(&self) -> bool {
        self.get("kind")
            .is_some_and(|kind| kind.to_lowercase().contains("field"))
    }

    /// The number that a field starts with, and whether a minus stands before it.
    fn leading(&self, key: &str) -> Result<Option<(Address, bool)>> {
        let Some(text) = self.get(key) else {
            return Ok(None);
        };
        let found = regex!(r"^\+?(-?)([\w.:]*\w)").captures(text);
        let number =
            found.and_then(|found| Some((Address::parse(&found[2])?, !found[1].is_empty())));
        number
            .map(Some)
            .ok_or_else(|| Error::unreadable(format!("`{text}` is not a number such as 0x1a2b")))
    }

    /// Its address and its offset. By hand, either often stands under the other's name.
    fn numbers(&self) -> Result<(Option<Address>, Option<i64>)> {
        let (rva, value) = (self.leading("rva")?, self.leading("value")?);
        let (rva, value) = match (self.is_field(), value) {
            (true, None) => (None, rva),
            (true, Some(_)) => (rva, value),
            (false, _) => (rva.or(value), None),
        };
        // The instruction is held against the offset, so a bare one that was meant as hex makes the entry broken.
        let signed = |(offset, is_negative): (Address, bool)| {
            let size = offset.value(Radix::Decimal) as i64;
            if is_negative {
                size.wrapping_neg()
            } else {
                size
            }
        };
        Ok((rva.map(|(address, _)| address), value.map(signed)))
    }

    fn request(&self, notation: Notation) -> Result<Request> {
        let (kind, via) = (
            self.get("kind").unwrap_or_default().to_lowercase(),
            self.get("derived_via").unwrap_or_default(),
        );
        let after = |pattern: &regex::Regex| number(&pattern.captures(via)?[1]);
        let is_field = self.is_field();
        let resolve = match (
            after(regex!(r"disp@\+?(\w+)")),
            after(regex!(r"insn_len=(\w+)")),
            after(regex!(r"insn@\+(\d+)")),
        ) {
            (Some(at), Some(length), _) if !is_field => Some(Resolve::Relative {
                at: at as u32,
                length: length as u32,
            }),
            (.., Some(at)) => Some(if is_field {
                Resolve::Displacement { at: at as u32 }
            } else {
                Resolve::Reference { at: at as u32 }
            }),
            _ => after(regex!(r"\(hit\+?(-?\d+)\)")).map(|add| Resolve::Offset { add }),
        };
        let (rva, value) = self.numbers()?;
        Ok(Request {
            name: self.get("name").unwrap_or(&self.title).to_owned(),
            at: rva.map(|address| notation.rva(address)),
            kind: if is_field {
                Some(Kind::Field)
            } else {
                (kind.contains("rip") && rva.is_none()).then_some(Kind::Global)
            },
            pattern: self.get("sig").map(str::parse).transpose()?,
            resolve,
            value,
            xref_source: self
                .get("xref_source")
                .or(self.get("source"))
                .map(str::to_owned),
            depends_on: EntryId::all_in(self.get("depends_on").unwrap_or_default()).collect(),
        })
    }
}

impl Log {
    pub fn read(path: &Path) -> Result<Self> {
        let text = onus_files::read_text(path, 256 * onus_files::MIB)?;
        let digest = regex!(r"(?i)sha-?256\W*([0-9a-f]{64})\b")
            .captures(&text)
            .and_then(|found| found[1].to_lowercase().parse().ok());
        let digest = digest.ok_or_else(|| {
            Error::unreadable(format!("{} names no binary", path.display()))
                .hint("add a line `SHA-256: …` below its title")
        })?;
        let (mut entries, mut columns, mut in_rejected) =
            (Vec::<Written>::new(), None::<Vec<String>>, false);
        let lines: Vec<_> = text.lines().collect();
        let mut kinds = vec![None; lines.len()];
        for part in outline(&lines) {
            // Of an underlined paragraph, only the last line is meant as a heading.
            let start = if part.kind == outline::Kind::Heading {
                part.lines.start.max(part.lines.end.saturating_sub(2))
            } else {
                part.lines.start
            };
            kinds[start..part.lines.end].fill(Some(part.kind));
        }
        for (&line, number) in lines
            .iter()
            .zip(1..)
            .filter(|(line, _)| !line.trim().is_empty())
        {
            let at = |error: Error| error.at(format!("{}:{number}", path.display()));
            let heading = match kinds[number - 1] {
                Some(outline::Kind::Fenced(_)) => None,
                Some(outline::Kind::Heading) => heading(
                    line,
                    line.trim_start().starts_with('#') || !line.contains('|'),
                ),
                _ => heading(line, false),
            };
            // A heading inside an entry may speak of an earlier one.
            let is_remark = |heading: &Heading| {
                !heading.leads && entries.iter().any(|known| known.id == heading.id)
            };
            if let Some(Heading { id, title, .. }) = heading.filter(|heading| !is_remark(heading)) {
                if entries.iter().any(|known| known.id == id) {
                    return Err(at(Error::refused(
                        Code::DuplicateId,
                        format!("an earlier entry is {id} too"),
                    )));
                }
                entries.push(Written {
                    id,
                    line: number,
                    title,
                    fields: BTreeMap::new(),
                    layout: Vec::new(),
                    rejected: Vec::new(),
                });
                (columns, in_rejected) = (None, false);
                continue;
            }
            if entries.is_empty()
                && regex!(r"(?i)\brva\s*[:=|]\s*(0x)?[0-9a-f]+\b").is_match(&plain(line))
            {
                return Err(at(
                    Error::unreadable("this rva belongs to no entry").hint(HEADING_HINT)
                ));
            }
            let Some(entry) = entries
                .last_mut()
                .filter(|_| !regex!(r"^[\s|:-]*$").is_match(line))
            else {
                continue;
            };
            let row = if line.trim_start().starts_with('|') || line.contains(" | ") && !in_rejected
            {
                cells(line)
            } else {
                Vec::new()
            };
            let lower: Vec<_> = row.iter().map(|cell| cell.to_lowercase()).collect();
            match (&row[..], &columns) {
                _ if line.to_lowercase().contains("considered and rejected") => in_rejected = true,
                ([], _) if in_rejected => entry.rejected.extend(
                    regex!(r"^\s*[-*]\s+(?:`([^`]*)`|([^:]*))[\s:\p{Pd}]*(.*)$")
                        .captures(line)
                        .map(|found| Rejected {
                            what: found
                                .get(1)
                                .or(found.get(2))
                                .map_or("", |what| what.as_str())
                                .to_owned(),
                            why: plain(&found[3]),
                        }),
                ),
                ([], _) => entry.read_inline(&plain(line)).map_err(at)?,
                ([_, _, _, ..], _)
                    if lower.contains(&"offset".to_owned())
                        && lower.contains(&"size".to_owned()) =>
                {
                    columns = Some(lower)
                }
                ([_, _, _, ..], Some(columns)) => {
                    let cell = |name: &str| {
                        columns
                            .iter()
                            .position(|column| column == name)
                            .and_then(|at| row.get(at))
                            .map(String::as_str)
                            .filter(|cell| !cell.is_empty())
                    };
                    let [name, offset, size] =
                        [cell("field").or(cell("name")), cell("offset"), cell("size")]
                            .map(Option::unwrap_or_default);
                    let [name, offset, size] = [name, offset, size].map(str::to_owned);
                    let [confidence, source] =
                        ["confidence", "source"].map(|column| cell(column).map(str::to_owned));
                    let place = format!("{}:{number}", path.display());
                    entry.layout.push(Cells {
                        place,
                        name,
                        offset,
                        size,
                        confidence,
                        source,
                    });
                }
                ([key, value], _) if !key.contains(':') => entry.set(key, value).map_err(at)?,
                _ => entry.read_inline(&row.join(" | ")).map_err(at)?,
            }
        }
        if entries.is_empty() {
            return Err(
                Error::unreadable(format!("{} has no entry", path.display())).hint(HEADING_HINT),
            );
        }
        Ok(Self {
            place: path.display().to_string(),
            digest,
            entries,
        })
    }

    /// An entry that the binary contradicts is kept, as broken. Returns the ids, and warnings of what the log leaves out.
    pub fn import(
        &self,
        ledger: &Ledger,
        binary: &Binary,
        today: Date,
    ) -> Result<(Vec<EntryId>, Vec<String>)> {
        let (subject, table) = (binary.subject(), Table::read(ledger)?);
        let at = |written: &Written| format!("{}:{}: {}", self.place, written.line, written.id);
        let mut addresses = Vec::new();
        for written in &self.entries {
            addresses.extend(written.numbers().map_err(|error| error.at(at(written)))?.0);
        }
        let notation = binary
            .settle(&addresses, &[0])
            .map_err(|error| error.at("an rva").at(&self.place))?;
        let requests = self
            .entries
            .iter()
            .map(|written| {
                written
                    .request(notation)
                    .map_err(|error| error.at(at(written)))
            })
            .collect::<Result<Vec<_>>>()?;
        let (mut writing, mut warnings) = (Writing::new(&table, subject), Vec::new());
        for ((written, request), (kind, measure)) in self
            .entries
            .iter()
            .zip(&requests)
            .zip(add::measure(&Links::new(binary), &requests, None)?)
        {
            add::check_name(&request.name).map_err(|error| error.at(at(written)))?;
            let layout = Layout::new(
                written.get("type").unwrap_or(&request.name).to_owned(),
                None,
                fields_of(&written.layout)?,
            );
            layout
                .check_overlaps()
                .map_err(|error| error.at(at(written)))?;
            let (kind, measure) = if layout.fields.is_empty() {
                (kind, measure)
            } else {
                (
                    Kind::Layout,
                    Measure {
                        layout: Some(layout),
                        ..Measure::default()
                    },
                )
            };
            if let Some(other) = writing
                .known()
                .and_then(|known| known.rows.get(&written.id))
                .filter(|row| row.entry.name != request.name)
            {
                return Err(Error::refused(
                    Code::IdTaken,
                    format!("the ledger has this id for {}", other.entry.name),
                )
                .at(at(written)));
            }
            let dates = regex!(r"\d{4}-\d\d-\d\d")
                .find_iter(written.get("last_verified").unwrap_or_default())
                .filter_map(|date| date.as_str().parse::<Date>().ok());
            let against = written.get("verified_against").or(written
                .get("last_verified")
                .filter(|_| kind == Kind::Layout));
            let verified =
                dates
                    .max()
                    .filter(|&date| date <= today)
                    .zip(against)
                    .map(|(date, against)| Verified {
                        date,
                        against: against.to_owned(),
                        by: Witness::Asserted,
                        build: self.digest,
                    });
            warnings.extend(verified.is_none().then(|| {
                format!(
                    "{} needs `verified_against` and a past `last_verified`, so it counts as never verified",
                    at(written)
                )
            }));
            let entry = Entry::new(
                written.id,
                &request.name,
                kind,
                request
                    .xref_source
                    .clone()
                    .unwrap_or_else(|| add::found_through(binary, &measure)),
            );
            let rejected = written
                .rejected
                .iter()
                .filter(|rejected| !measure.tried.contains(rejected))
                .cloned()
                .collect();
            let (origin, retired) = (
                Some("asserted in a log, then checked against the binary".to_owned()),
                written.get("retired").map(str::to_owned),
            );
            writing.measured(
                Entry {
                    origin,
                    depends_on: request.depends_on.clone(),
                    rejected,
                    verified,
                    retired,
                    ..entry
                },
                measure,
            );
        }
        Ok((
            writing
                .submit(ledger)?
                .iter()
                .map(|(entry, _)| entry.id)
                .collect(),
            warnings,
        ))
    }
}
