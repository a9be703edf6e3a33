//! How one entry fared on its way to the next build.

use onus_core::{Outcome, Rva, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::entry::{Candidate, EntryId, Kind};

words! {
    pub enum Status { Unchanged = "unchanged", Moved = "moved", Rederived = "re-derived", Ambiguous = "ambiguous", Lost = "lost" }
}

impl Status {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Ambiguous => Outcome::NotEvaluable,
            Self::Lost => Outcome::DidNotHold,
            _ => Outcome::Held,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Carried {
    pub id: EntryId,
    pub name: String,
    pub kind: Kind,
    pub status: Status,
    pub old_rva: Option<Rva>,
    pub new_rva: Option<Rva>,
    pub old_value: Option<String>,
    pub new_value: Option<String>,
    pub evidence: String,
    pub candidates: Vec<Candidate>,
    pub old_listing: Vec<String>,
    pub new_listing: Vec<String>,
}

impl Carried {
    /// `0x10 → 0x18`.
    pub fn change(&self) -> String {
        let show = |value: &Option<String>, rva: Option<Rva>| {
            value
                .clone()
                .or(rva
                    .filter(|_| self.kind != Kind::Field)
                    .map(|rva| rva.to_string()))
                .unwrap_or_else(|| "?".to_owned())
        };
        format!(
            "{} → {}",
            show(&self.old_value, self.old_rva),
            show(&self.new_value, self.new_rva)
        )
    }

    pub fn side_by_side(&self) -> Vec<String> {
        let width = self
            .old_listing
            .iter()
            .map(|line| line.chars().count())
            .max()
            .unwrap_or(0);
        let line = |listing: &[String], at: usize| listing.get(at).cloned().unwrap_or_default();
        (0..self.old_listing.len().max(self.new_listing.len()))
            .map(|at| {
                format!(
                    "{:width$} | {}",
                    line(&self.old_listing, at),
                    line(&self.new_listing, at)
                )
            })
            .collect()
    }
}
