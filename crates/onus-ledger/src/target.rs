//! Targets: the files that the user may analyse, and why they may.

use onus_core::entry::Held;
use onus_core::evidence::Subject;
use onus_core::json::json;
use onus_core::probe::Instrument;
use onus_core::{Code, Digest, Error, Result};
use serde::{Deserialize, Serialize};

use crate::Ledger;

pub const ADD_TARGET: &str = "add_target";

pub(crate) const PROBE: Instrument = Instrument {
    id: "onus.ledger",
    name: "onus ledger",
    contracts: &[("target", 1), ("refusal", 1)],
    executes: false,
    limitations: &[],
};

/// What the user states about a target.
#[derive(Debug, Clone, Default)]
pub struct Authorization {
    pub text: Option<String>,
    pub build_command: Option<String>,
}

/// The parameters of a target's record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Registration {
    pub authorization: String,
    pub build_command: Option<String>,
}

impl Ledger {
    /// The newest record of each target, oldest first.
    pub fn targets(&self, only: Option<Digest>) -> Result<Vec<(Held, Registration)>> {
        let mut targets: Vec<(Held, Registration)> = Vec::new();
        for held in self.records_by(&PROBE, ADD_TARGET, only)? {
            let Some(registration) = held
                .parameters_as::<Registration>()
                .ok()
                .filter(|stated| !stated.authorization.trim().is_empty())
            else {
                continue;
            };
            match targets
                .iter_mut()
                .find(|(known, _)| known.target() == held.target())
            {
                Some(slot) if slot.0.counts() && !held.counts() => {}
                Some(slot) => *slot = (held, registration),
                None => targets.push((held, registration)),
            }
        }
        Ok(targets)
    }

    /// Every file that some record is about, authorized or not. This reads the whole log.
    pub fn subjects(&self) -> Result<Vec<Subject>> {
        let mut subjects = std::collections::BTreeMap::new();
        self.each_record(|held| {
            held.record
                .subject
                .into_iter()
                .for_each(|subject| _ = subjects.entry(subject.sha256()).or_insert(subject));
            Ok(())
        })?;
        Ok(subjects.into_values().collect())
    }

    /// The target's record: made if the user states something new, and refused if nobody ever authorized it.
    pub fn authorize(&self, subject: &Subject, stated: &Authorization) -> Result<Held> {
        let known = self.targets(Some(subject.sha256()))?.pop();
        let remembered = known.as_ref().map(|(_, registration)| registration);
        let text = stated
            .text
            .as_deref()
            .map(str::trim)
            .filter(|text| !text.is_empty());
        let Some(authorization) = text.or(remembered.map(|known| known.authorization.as_str()))
        else {
            return Err(Error::refused(Code::NoAuthorization, format!("{} has no authorization", subject.local_path))
                .hint("say why you may analyse it, with --authorization TEXT: it is yours, its licence allows it, or you have written permission"));
        };
        let build_command = stated
            .build_command
            .clone()
            .or_else(|| remembered?.build_command.clone());
        let registration = Registration {
            authorization: authorization.to_owned(),
            build_command,
        };
        if let Some((held, _)) = known.filter(|(_, known)| *known == registration) {
            return Ok(held);
        }
        let record = self.witness(
            PROBE.record(
                Some(subject),
                ADD_TARGET,
                &registration,
                &json!({"sha256": subject.sha256()}),
            ),
            Vec::new(),
        )?;
        self.find_record(&record.evidence_id.to_string())
    }
}
