//! What the judge says of one claim.

use crate::probe::comparison::Borrowed;
use crate::target::blocks::Reach;
use num_bigint::BigUint;
use onus_core::completion::ClaimStatus;
use onus_core::json::Decimal;
use onus_core::{Digest, EvidenceId};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Inputs {
    /// Distinct inputs with a run. Where a search and a sweep may overlap, the larger of the two.
    pub observed: Decimal<BigUint>,
    pub total: Decimal<BigUint>,
    /// There are more than 2^128 inputs, and `total` is that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub more_than_total: bool,
    /// Random inputs that agreed. They may repeat, so they are not counted as observed.
    pub draws: Decimal<u64>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Counterexample {
    pub args: Vec<String>,
    pub expected: String,
    pub observed: String,
    /// Whether every smaller input was run and agreed.
    pub smallest: bool,
    pub evidence: EvidenceId,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Ruling {
    pub status: ClaimStatus,
    /// It is `unknown` only because not every input was run: at least 1,000 agreed, and none did otherwise.
    pub tested: bool,
    pub inputs: Inputs,
    pub counterexample: Option<Counterexample>,
    pub supporting: Vec<EvidenceId>,
    pub contradicting: Vec<EvidenceId>,
    /// What keeps it from passing even when every input has been run.
    pub blockers: Vec<String>,
    /// The records behind those.
    pub blocking: Vec<EvidenceId>,
    pub limitations: Vec<String>,
    /// Set where the verdict rests on a build other than the target.
    pub other_build: Option<OtherVerdict>,
    /// Which of the function's basic blocks the runs reached, where that was measured.
    pub blocks: Option<Reach>,
    /// What the model took from the target.
    pub borrowed: Vec<Borrowed>,
}

#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
pub struct OtherVerdict {
    pub sha256: Digest,
    pub status: ClaimStatus,
}
