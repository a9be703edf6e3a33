//! The completion ledger: one status per claim, under one id.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::json::{self, json};
use crate::{Code, CompletionId, Error, EvidenceId, Outcome, Result};

pub const MOST_CLAIMS: usize = 10_000;

words! {
    pub enum ClaimStatus { Pass = "pass", Fail = "fail", Unsupported = "unsupported", Truncated = "truncated", Unknown = "unknown" }
}

impl ClaimStatus {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Pass => Outcome::Held,
            Self::Fail => Outcome::DidNotHold,
            Self::Unsupported | Self::Truncated | Self::Unknown => Outcome::NotEvaluable,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimId(String);

impl ClaimId {
    /// The id that the nth claim of this name gets in a completion ledger.
    #[must_use]
    pub fn numbered(&self, n: usize) -> Self {
        Self(format!("{}.{n}", &self.0[..self.0.len().min(90)]))
    }
}

impl std::str::FromStr for ClaimId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let valid = text.len() <= 100
            && text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if !valid {
            return Err(Error::usage(format!(
                "`{text}` is no claim id: start with a letter, then up to 99 letters, digits, `.`, `_` or `-`"
            )));
        }
        Ok(Self(text.to_owned()))
    }
}

impl std::fmt::Display for ClaimId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.0)
    }
}

crate::serde_as_text!(ClaimId);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct CompletionRecord {
    pub claim_id: ClaimId,
    pub status: ClaimStatus,
    pub evidence_ids: Vec<EvidenceId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, schemars::JsonSchema)]
pub struct Completion {
    pub id: CompletionId,
    pub total: usize,
    #[serde(flatten)]
    pub counts: BTreeMap<ClaimStatus, usize>,
    pub complete: bool,
    pub records: Vec<CompletionRecord>,
}

impl Completion {
    pub fn new(mut records: Vec<CompletionRecord>) -> Result<Self> {
        if records.is_empty() || records.iter().any(|record| record.evidence_ids.is_empty()) {
            return Err(Error::refused(
                Code::EmptyList,
                "a completion needs at least one claim, and evidence for each",
            ));
        }
        for record in &mut records {
            record.evidence_ids.truncate(crate::unknown::MOST_IDS);
            record.evidence_ids.sort();
            record.evidence_ids.dedup();
        }
        records.sort_by(|a, b| a.claim_id.cmp(&b.claim_id));
        if let Some(pair) = records
            .windows(2)
            .find(|pair| pair[0].claim_id == pair[1].claim_id)
        {
            return Err(Error::refused(
                Code::DuplicateClaim,
                format!("two claims have the id `{}`", pair[0].claim_id),
            ));
        }
        let with = |status| {
            records
                .iter()
                .filter(|record| record.status == status)
                .count()
        };
        Ok(Self {
            id: CompletionId(json::digest(
                &json!({"schema_version": 1, "records": records}),
            )),
            total: records.len(),
            counts: ClaimStatus::ALL
                .iter()
                .map(|&status| (status, with(status)))
                .collect(),
            complete: with(ClaimStatus::Pass) == records.len(),
            records,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_distinct_claims_that_all_passed_on_evidence_are_complete() {
        let record = |id: &str, status, evidence| CompletionRecord {
            claim_id: id.parse().unwrap(),
            status,
            evidence_ids: vec![EvidenceId(crate::Digest::of(b"")); evidence],
        };
        let passed = record("a", ClaimStatus::Pass, 1);
        for (records, expected) in [
            (
                vec![passed.clone(), record("b", ClaimStatus::Pass, 2)],
                Ok(true),
            ),
            (
                vec![passed.clone(), record("b", ClaimStatus::Unknown, 1)],
                Ok(false),
            ),
            (
                vec![passed.clone(), record("b", ClaimStatus::Pass, 0)],
                Err(Code::EmptyList),
            ),
            (vec![passed.clone(), passed], Err(Code::DuplicateClaim)),
            (Vec::new(), Err(Code::EmptyList)),
        ] {
            assert_eq!(
                Completion::new(records)
                    .map(|completion| completion.complete)
                    .map_err(|error| error.code),
                expected
            );
        }
    }

    #[test]
    fn a_claims_id_is_a_short_word() {
        let is_id = |text: &str| text.parse::<ClaimId>().is_ok();
        assert!(is_id("a.1-b_") && is_id(&"a".repeat(100)));
        assert!(!is_id("1a") && !is_id("a b") && !is_id(&"a".repeat(101)));
    }
}
