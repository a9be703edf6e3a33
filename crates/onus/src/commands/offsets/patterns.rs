use crate::arguments::requested_as_text;
use crate::command::Command;
use onus_flow::Probe;
use onus_offsets::probe::{Hits, ScanParameters, Scanning};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

use onus_binary::Binary;
use onus_core::document::Document;
use onus_core::evidence::Architecture;
use onus_core::text::{count, join};
use onus_core::{Error, Outcome, Result, Rva};
use onus_offsets::pattern::{Dialect, Pattern, Reading};
use onus_offsets::scan::{self, Region, Scanned};

use crate::context::Context;
use crate::reply::Reply;

#[derive(Clone, Copy)]
struct DialectName(Dialect);

impl std::str::FromStr for DialectName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Dialect::named(name).map(Self)
    }
}

requested_as_text!(DialectName);

#[derive(clap::Args, Deserialize)]
pub struct Spelling {
    /// ida, x64dbg, ghidra, yara, cstyle, sourcemod, ce, enma, bytes or sig_mask [default: by its form]
    #[arg(long)]
    dialect: Option<DialectName>,
    /// For a pattern given as code: `x` compares a byte and `?` skips it
    #[arg(long)]
    mask: Option<String>,
}

impl Spelling {
    pub fn read(&self, text: &str) -> Result<Reading> {
        Pattern::read(
            text,
            self.dialect.map(|named| named.0),
            self.mask.as_deref(),
        )
    }
}

#[derive(clap::Args, Deserialize)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(["pattern", "patterns"]))]
pub struct Scan {
    file: PathBuf,
    /// A pattern, such as "48 8B ?? C3"; repeat it for several
    #[arg(long)]
    pattern: Vec<String>,
    /// One pattern a line, or NAME=PATTERN
    #[arg(long, value_name = "LIST")]
    patterns: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    spelling: Spelling,
    /// The sections to scan [default: the executable ones]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    sections: Vec<String>,
    /// List the closest places where up to this many bytes differ
    #[arg(long, value_name = "N")]
    near_misses: Option<u8>,
    /// The slice of a universal Mach-O file
    #[arg(long)]
    arch: Option<Architecture>,
}

#[derive(Serialize, JsonSchema)]
pub struct Hit {
    rva: Rva,
    offset: Rva,
    section: String,
    context: String,
}

#[derive(Serialize, JsonSchema)]
pub struct ScanResult {
    pattern: String,
    name: Option<String>,
    read_as: Pattern,
    note: Option<&'static str>,
    verdict: scan::Verdict,
    margin: Option<usize>,
    distance: Option<usize>,
    count: u64,
    hits: Vec<Hit>,
    hits_cut: bool,
    near_misses: Vec<scan::NearMiss>,
    near_misses_cut: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct ScanResults {
    results: Vec<ScanResult>,
}

struct Asked {
    name: Option<String>,
    text: String,
    reading: Reading,
}

impl Scan {
    fn asked(&self) -> Result<Vec<Asked>> {
        let one = |name: Option<&str>, text: &str| {
            Ok(Asked {
                name: name.map(str::to_owned),
                text: text.to_owned(),
                reading: self.spelling.read(text)?,
            })
        };
        let mut asked = self
            .pattern
            .iter()
            .map(|text| one(None, text))
            .collect::<Result<Vec<_>>>()?;
        if let Some(path) = &self.patterns {
            let list = onus_files::read_text(path, 64 * onus_files::MIB)?;
            for (line, number) in list
                .lines()
                .map(str::trim)
                .zip(1..)
                .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
            {
                let (name, text) = line
                    .split_once('=')
                    .filter(|(name, _)| !name.contains(['\\', '"', '{']))
                    .map_or((None, line), |(name, text)| {
                        (Some(name.trim()), text.trim())
                    });
                asked
                    .push(one(name, text).map_err(|error: Error| {
                        error.at(format!("{}:{number}", path.display()))
                    })?);
            }
        }
        if asked.is_empty() {
            Err(Error::usage("the list has no pattern"))
        } else {
            Ok(asked)
        }
    }

    fn describe(
        &self,
        regions: &[Region<'_>],
        asked: &Asked,
        scanned: &Scanned,
        measures_distance: bool,
        document: &mut Document,
    ) -> ScanResult {
        let pattern = &asked.reading.pattern;
        let place = |rva: Rva| {
            let region = regions.iter().rfind(|region| region.rva <= rva)?;
            let at = (rva.0 - region.rva.0) as usize;
            Some(Hit {
                rva,
                offset: Rva(region.offset + at as u64),
                section: region.name.to_string(),
                context: hex::encode(&region.bytes[at..region.bytes.len().min(at + 16)]),
            })
        };
        let near = pattern
            .bytes()
            .filter(|_| measures_distance && scanned.count <= 1 || self.near_misses.is_some())
            .map(|bytes| scan::nearest(regions, &bytes, self.near_misses.unwrap_or(0).into()))
            .unwrap_or_default();
        let (verdict, margin, distance) = (
            scanned.verdict(pattern),
            scanned.margin(pattern),
            if scanned.count > 1 {
                Some(0)
            } else {
                near.distance
            },
        );
        let mut details = vec![format!(
            "{}{}{}",
            count(scanned.count as usize, "hit"),
            if scanned.count > 0 { ": " } else { "" },
            join(scanned.hits.iter().take(8), ", ")
        )];
        details[0].extend(
            (scanned.count > 8)
                .then(|| ", …".to_owned())
                .into_iter()
                .chain(margin.map(|margin| format!("; margin {margin}"))),
        );
        details[0].extend(near.distance.map(|distance| {
            format!(
                "; the nearest other place differs in {}",
                count(distance, "byte")
            )
        }));
        details.extend(near.misses.iter().map(|miss| {
            format!(
                "near miss at {}: bytes {} differ",
                miss.rva,
                join(&miss.indices, ", ")
            )
        }));
        details.extend(
            (near.total > near.misses.len())
                .then(|| format!("the list is cut: there are {} near misses", near.total)),
        );
        document.verdict(
            if scanned.count == 1 {
                Outcome::Held
            } else {
                Outcome::DidNotHold
            },
            verdict,
            asked.name.as_ref().unwrap_or(&asked.text),
            details,
        );
        ScanResult {
            pattern: asked.text.clone(),
            name: asked.name.clone(),
            read_as: pattern.clone(),
            note: asked.reading.note,
            verdict,
            margin,
            distance,
            count: scanned.count,
            hits: scanned.hits.iter().filter_map(|&hit| place(hit)).collect(),
            hits_cut: scanned.count > scanned.hits.len() as u64,
            near_misses_cut: near.total > near.misses.len(),
            near_misses: near.misses,
        }
    }
}

impl Command for Scan {
    type Value = ScanResults;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let (asked, binary) = (self.asked()?, Binary::open(&self.file, self.arch)?);
        let (regions, ledger) = (
            Region::of(&binary, &self.sections)?,
            context.ledger_if_any(Path::new("."))?,
        );
        ledger.iter().try_for_each(|ledger| {
            ledger
                .authorize(binary.subject(), &context.authorization())
                .map(drop)
        })?;
        let patterns: Vec<_> = asked.iter().map(|asked| &asked.reading.pattern).collect();
        let scanned = scan::scan(&regions, &patterns, scan::MOST_HITS)?;
        let comparisons = patterns
            .iter()
            .map(|pattern| pattern.tokens().len())
            .sum::<usize>()
            * regions
                .iter()
                .map(|region| region.bytes.len())
                .sum::<usize>();
        let mut document = Document::default();
        let results: Vec<_> = asked
            .iter()
            .zip(&scanned)
            .map(|(asked, scanned)| {
                self.describe(
                    &regions,
                    asked,
                    scanned,
                    comparisons <= onus_offsets::MOST_COMPARISONS,
                    &mut document,
                )
            })
            .collect();
        if let Some(ledger) = &ledger {
            let parameters = ScanParameters {
                patterns: patterns.into_iter().cloned().collect(),
                sections: self.sections.clone(),
            };
            ledger.witness(
                Scanning::record(
                    binary.subject(),
                    &parameters,
                    &scanned.iter().map(Hits::of).collect(),
                ),
                Vec::new(),
            )?;
        }
        let notes: std::collections::BTreeSet<_> = asked
            .iter()
            .filter_map(|asked| asked.reading.note)
            .collect();
        let outcome = if scanned.iter().all(|scanned| scanned.count == 1) {
            Outcome::Held
        } else {
            Outcome::DidNotHold
        };
        Ok(Reply::new(ScanResults { results }, document)
            .outcome(outcome)
            .warn(notes.into_iter().map(str::to_owned)))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Convert {
    pattern: String,
    /// The dialect to write
    #[arg(long, value_name = "DIALECT")]
    to: DialectName,
    #[command(flatten)]
    #[serde(flatten)]
    spelling: Spelling,
}

#[derive(Serialize, JsonSchema)]
pub struct Converted {
    pattern: String,
    dialect: Dialect,
    note: Option<&'static str>,
}

impl Command for Convert {
    type Value = Converted;

    fn run(self, _: &Context) -> Result<Reply<Self::Value>> {
        let reading = self.spelling.read(&self.pattern)?;
        let (written, mut document) = (reading.pattern.write(self.to.0)?, Document::default());
        document.code(&written);
        Ok(Reply::new(
            Converted {
                pattern: written,
                dialect: self.to.0,
                note: reading.note,
            },
            document,
        )
        .warn(reading.note.map(str::to_owned)))
    }
}
