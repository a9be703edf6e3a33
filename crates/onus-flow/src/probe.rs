//! A probe's records, with types in place of their JSON.

use onus_core::entry::Held;
use onus_core::evidence::{Evidence, Subject};
use onus_core::probe::Instrument;
use onus_core::{Digest, Error, EvidenceId, Outcome, Result, Verdict, json};
use onus_ledger::Ledger;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// One kind of observation that onus makes.
pub trait Probe: Sized {
    const OPERATION: &'static str;
    /// More than one where the operation is the tag of an enum, which [`Probe::read`] then puts back.
    const OPERATIONS: &'static [&'static str] = &[Self::OPERATION];
    /// The first is the usual one. A probe that sometimes runs code has another for those records.
    const INSTRUMENTS: &'static [Instrument];
    /// All that is needed to repeat it.
    type Parameters: Serialize + DeserializeOwned;
    /// What was seen, and no verdict.
    type Observation: Serialize + DeserializeOwned;

    /// Not yet sealed.
    fn record(
        subject: &Subject,
        parameters: &Self::Parameters,
        observation: &Self::Observation,
    ) -> Evidence {
        Self::INSTRUMENTS[0].record(Some(subject), Self::OPERATION, parameters, observation)
    }

    /// Whether the record is this probe's, or is said to be.
    fn made(record: &Evidence) -> bool {
        Self::OPERATIONS.contains(&record.operation.as_str())
            && Self::INSTRUMENTS
                .iter()
                .any(|instrument| instrument.made(record))
    }

    fn read(record: &Evidence) -> Result<(Self::Parameters, Self::Observation)> {
        Ok((record.parameters_as()?, record.result_as()?))
    }

    /// Its records as they are stored. Those of each operation come oldest first.
    fn held(ledger: &Ledger, target: Option<Digest>) -> Result<Vec<Held>> {
        let mut all = Vec::new();
        for operation in Self::OPERATIONS {
            all.extend(
                ledger
                    .records(operation, target)?
                    .into_iter()
                    .filter(|held| Self::made(held)),
            );
        }
        Ok(all)
    }

    fn records(ledger: &Ledger, target: Option<Digest>) -> Result<Records<Self>> {
        let mut records = Records {
            read: Vec::new(),
            unreadable: Vec::new(),
        };
        for held in Self::held(ledger, target)? {
            let id = held.evidence_id;
            match Observed::of(held) {
                Ok(observed) => records.read.push(observed),
                Err(error) => records.unreadable.push(Self::unreadable(id, error)),
            }
        }
        Ok(records)
    }

    fn unreadable(id: EvidenceId, error: Error) -> Verdict {
        let title = format!(
            "a record of {} cannot be read [{}]",
            Self::OPERATION,
            id.short()
        );
        let cure = format!("if it is of no use: onus redact {} --why TEXT", id.short());
        let verdict = Verdict::new(Outcome::NotEvaluable, "unreadable", title)
            .with_details([error.message, cure]);
        Verdict {
            record: Some(id),
            ..verdict
        }
    }
}

/// Splits an enum that has the serde tag `operation` into the operation of its record, and the rest.
pub fn operation_and_fields(tagged: &impl Serialize) -> (String, json::Object) {
    let mut fields = json::to_object(tagged);
    let operation = fields.remove("operation").unwrap_or_default();
    (operation.as_str().unwrap_or_default().to_owned(), fields)
}

/// The inverse of [`operation_and_fields`].
pub fn tagged_by_operation<T: DeserializeOwned>(
    record: &Evidence,
    mut fields: json::Object,
) -> Result<T> {
    fields.insert("operation".to_owned(), record.operation.clone().into());
    json::from_value(&fields.into())
}

pub struct Observed<P: Probe> {
    pub held: Held,
    pub subject: Subject,
    pub parameters: P::Parameters,
    pub observation: P::Observation,
}

impl<P: Probe> Observed<P> {
    pub fn of(held: Held) -> Result<Self> {
        let subject = held
            .subject
            .clone()
            .ok_or_else(|| Error::unreadable("the record names no target"))?;
        let (parameters, observation) = P::read(&held)?;
        Ok(Self {
            held,
            subject,
            parameters,
            observation,
        })
    }
}

pub struct Records<P: Probe> {
    pub read: Vec<Observed<P>>,
    /// One for each record that has another shape, since a judge must not take its silence for health.
    pub unreadable: Vec<Verdict>,
}
