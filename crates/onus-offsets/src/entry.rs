//! An entry: one address, offset or layout of one build, and the measurement that it rests on.

use jiff::civil::Date;
use onus_core::unknown::{Unknown, fit};
use onus_core::{Digest, Error, Result, Rva, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::layouts::layout::Layout;
use crate::pattern::Pattern;
use crate::scan::Verdict;

/// `E-001`. It stays the same across builds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId(pub u32);

impl std::fmt::Display for EntryId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "E-{:03}", self.0)
    }
}

impl std::str::FromStr for EntryId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = text
            .trim()
            .strip_prefix(['E', 'e'])
            .and_then(|rest| rest.strip_prefix('-')?.parse().ok());
        number
            .filter(|&number| number < 1_000_000_000)
            .map(Self)
            .ok_or_else(|| Error::usage(format!("`{text}` is not an id such as E-001")))
    }
}

onus_core::serde_as_text!(EntryId);

impl EntryId {
    pub fn all_in(text: &str) -> impl Iterator<Item = Self> {
        onus_core::regex!(r"\b[Ee]-[0-9]+\b")
            .find_iter(text)
            .filter_map(|found| found.as_str().parse().ok())
    }
}

words! {
    pub enum Kind { Function = "function", Place = "place", Global = "global", Field = "field", Layout = "layout" }
}

/// How the value follows from the place where a signature stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "by", rename_all = "kebab-case")]
pub enum Resolve {
    /// The hit, plus this.
    Offset { add: i64 },
    /// The start of the function around the hit.
    Function,
    /// What the instruction this far into the hit calls or refers to.
    Reference { at: u32 },
    /// The displacement of the instruction this far into the hit.
    Displacement { at: u32 },
    /// As offset-diff has it: the hit, plus `length`, plus the 32 bits this far into the hit.
    Relative { at: u32, length: u32 },
}

impl std::fmt::Display for Resolve {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("pattern scan")?;
        match self {
            Self::Offset { add: 0 } => Ok(()),
            Self::Offset { add } => write!(f, " + offset (hit{add:+})"),
            Self::Function => f.write_str(" + start of the function around the hit"),
            Self::Reference { at } => write!(f, " + target of the instruction (insn@+{at})"),
            Self::Displacement { at } => {
                write!(f, " + displacement of the instruction (insn@+{at})")
            }
            Self::Relative { at, length } => {
                write!(f, " + RIP resolve (disp@+{at}, insn_len={length})")
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub pattern: Pattern,
    pub resolve: Resolve,
    /// Where it stands for this entry; `None` where it does not.
    pub hit: Option<Rva>,
    pub verdict: Verdict,
    pub hits: u64,
    pub margin: Option<usize>,
    /// How many bytes would have to change for a second hit.
    pub distance: Option<usize>,
    pub listing: Vec<String>,
    pub wildcards: Vec<String>,
}

impl Signature {
    pub fn uniqueness(&self) -> String {
        let part = |name: &str, number: Option<usize>| {
            number
                .map(|number| format!(" {name}={number}"))
                .unwrap_or_default()
        };
        let hits = (self.hits > 1).then_some(self.hits as usize);
        format!(
            "{}{}{}{}",
            self.verdict,
            part("margin", self.margin),
            part("distance", self.distance),
            part("hits", hits)
        )
    }
}

/// What stands around an entry, for a reader and for the day that its signature breaks.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Anchors {
    pub function: Option<Rva>,
    pub strings: Vec<String>,
    pub constants: Vec<String>,
    pub callers: Vec<Rva>,
    pub callees: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rejected {
    pub what: String,
    pub why: String,
}

/// What onus read from the file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measure {
    /// For a field, the instruction that accesses it. `None` where the entry has no known place in this build.
    pub rva: Option<Rva>,
    /// The offset of a field.
    pub value: Option<i64>,
    pub signature: Option<Signature>,
    pub anchors: Anchors,
    pub tried: Vec<Rejected>,
    pub layout: Option<Layout>,
    /// Why the entry does not hold in this file.
    pub fault: Option<String>,
    pub candidates: Vec<Candidate>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Candidate {
    pub rva: Rva,
    pub why: String,
}

words! {
    pub enum Witness {
        /// onus read it from the file when the entry was made.
        Read = "read",
        Run = "run",
        /// Someone's own word.
        Asserted = "asserted",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verified {
    pub date: Date,
    pub against: String,
    pub by: Witness,
    /// The build on which it was.
    pub build: Digest,
}

/// What is claimed of a measurement. Each change is a new revision.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub id: EntryId,
    pub revision: u32,
    pub name: String,
    pub kind: Kind,
    pub xref_source: String,
    /// How it came to this build, where it was carried or imported.
    pub origin: Option<String>,
    pub depends_on: Vec<EntryId>,
    pub rejected: Vec<Rejected>,
    /// When it was made, or what an earlier build or a log passed on. Later verifications are records of their own.
    pub verified: Option<Verified>,
    pub retired: Option<String>,
}

impl Entry {
    /// The unknown that is open while it has no place in that build.
    pub(crate) fn question(&self, build: Digest) -> Unknown {
        Unknown::draft(
            Some(build),
            "offsets",
            &format!(
                "Where is {} ({}) in this build?",
                self.id,
                fit(&self.name, 500)
            ),
        )
    }
}

/// `0x10`, `-0x8`.
pub fn hex(value: i64) -> String {
    format!(
        "{}{:#x}",
        if value < 0 { "-" } else { "" },
        value.unsigned_abs()
    )
}

pub fn number(text: &str) -> Option<i64> {
    onus_core::text::parse_integer(text)?.try_into().ok()
}

impl Measure {
    /// The constant that a table holds for it.
    pub fn constant(&self) -> Option<i64> {
        self.value
            .or(self.rva.map(|rva| rva.0 as i64))
            .filter(|_| self.fault.is_none())
    }
}
