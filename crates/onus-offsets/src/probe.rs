//! The records of the offsets job: what each of its probes is asked, and what it sees.

use onus_core::probe::{Content, Instrument};
use onus_core::{Digest, EvidenceId, Rva};
use onus_flow::Probe;
use serde::{Deserialize, Serialize};

use crate::carried::Status;
use crate::entry::{Entry, EntryId, Kind, Measure, Verified};
use crate::pattern::Pattern;

const READS: Instrument = Instrument {
    id: "onus.sig",
    name: "onus sig",
    contracts: &[("scan", 1), ("measure", 1), ("entry", 1), ("carry", 1)],
    executes: false,
    limitations: &["The file's bytes were read; that shows nothing about a run."],
};

const RUNS: Instrument = Instrument {
    id: "onus.sig-verify",
    name: "onus sig verify",
    contracts: &[("verify", 1)],
    executes: true,
    limitations: &["The command itself says which entries it exercised."],
};

/// Where an entry is in one build, and its signature or layout there.
pub struct Measuring;

/// The file that a layout was read from, where that is not the binary itself. Paths start from the project.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LayoutSource {
    pub path: String,
    pub include: Vec<String>,
    pub define: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct MeasureParameters {
    pub kind: Kind,
    pub file_size: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<LayoutSource>,
}

impl Probe for Measuring {
    const OPERATION: &'static str = "sig_measure";
    const INSTRUMENTS: &'static [Instrument] = &[READS];
    type Parameters = MeasureParameters;
    type Observation = Measure;
}

/// What its author says of a measurement. It is inferred, so nothing repeats it.
pub struct Naming;

#[derive(Serialize, Deserialize)]
pub struct EntryParameters {
    pub id: EntryId,
    /// It got a new id, and no entry had a higher one then.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_highest: bool,
}

impl Probe for Naming {
    const OPERATION: &'static str = "sig_entry";
    const INSTRUMENTS: &'static [Instrument] = &[READS];
    type Parameters = EntryParameters;
    type Observation = Entry;
}

/// It names measurements, so it does not pass to another value under the same id.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Verification {
    pub verified: Verified,
    pub measurements: Vec<EvidenceId>,
}

/// A run of the user's test that names an entry.
pub struct Exercising;

#[derive(Serialize, Deserialize)]
pub struct ExerciseParameters {
    pub command: Vec<String>,
    pub output: Content,
}

impl Probe for Exercising {
    const OPERATION: &'static str = "sig_verify";
    const INSTRUMENTS: &'static [Instrument] = &[RUNS];
    type Parameters = ExerciseParameters;
    type Observation = Verification;
}

/// The user's own word that an entry works.
pub struct Vouching;

impl Probe for Vouching {
    const OPERATION: &'static str = Exercising::OPERATION;
    const INSTRUMENTS: &'static [Instrument] = &[READS];
    type Parameters = EntryParameters;
    type Observation = Verification;
}

/// The matching of one build's entries in the next, which is the record's subject.
pub struct Carrying;

#[derive(Serialize, Deserialize)]
pub struct CarryParameters {
    pub from: Digest,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignores_names: bool,
}

/// An entry, how it fared, and its new place. Formats 1 and 2 did not keep the place.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct CarriedTo(pub EntryId, pub Status, #[serde(default)] pub Option<Rva>);

impl Probe for Carrying {
    const OPERATION: &'static str = "sig_carry";
    const INSTRUMENTS: &'static [Instrument] = &[READS];
    type Parameters = CarryParameters;
    type Observation = Vec<CarriedTo>;
}

pub struct Scanning;

#[derive(Serialize, Deserialize)]
pub struct ScanParameters {
    pub patterns: Vec<Pattern>,
    pub sections: Vec<String>,
}

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct Hits {
    pub count: u64,
    /// The first few.
    pub hits: Vec<Rva>,
}

impl Hits {
    pub fn of(scanned: &crate::scan::Scanned) -> Self {
        Self {
            count: scanned.count,
            hits: scanned.hits.iter().take(16).copied().collect(),
        }
    }
}

impl Probe for Scanning {
    const OPERATION: &'static str = "sig_scan";
    const INSTRUMENTS: &'static [Instrument] = &[READS];
    type Parameters = ScanParameters;
    type Observation = Vec<Hits>;
}
