//! Repeating a probe from its record, so that a second party witnesses it too.

use onus_core::entry::Held;
use onus_core::evidence::Evidence;
use onus_core::{EvidenceId, Result};

use crate::probe::{Observed, Probe};
use crate::world::World;

/// What was seen this time.
pub struct Repetition {
    /// The record that was witnessed now.
    pub record: Option<EvidenceId>,
    /// `None` where the result is the same.
    pub difference: Option<String>,
}

impl Repetition {
    pub fn same(record: EvidenceId) -> Self {
        Self {
            record: Some(record),
            difference: None,
        }
    }

    /// Compares two summaries, each of which says all that a verdict depends on.
    pub fn comparing(record: EvidenceId, recorded: &str, now: &str) -> Self {
        let difference = if recorded == now {
            None
        } else {
            Some(format!("recorded: {recorded}; now: {now}"))
        };
        Self {
            record: Some(record),
            difference,
        }
    }
}

/// One for each record. An error in place of the list is true of all of them.
pub type Repetitions = Result<Vec<Result<Repetition>>>;

pub trait Repeat: Probe {
    /// False for a record that states nothing which could be seen again, such as a guess.
    fn is_repeatable(_: &Observed<Self>) -> bool {
        true
    }

    /// The records have one subject, so that it is opened once.
    fn repeat(&self, recorded: &[Observed<Self>], world: &World<'_>) -> Repetitions;
}

/// [`Repeat`] without its types, for a list of the probes of all jobs.
trait AnyProbe {
    fn takes(&self, held: &Held) -> bool;
    fn repeat(&self, records: Vec<Held>, world: &World<'_>) -> Repetitions;
}

impl<P: Repeat> AnyProbe for P {
    /// One that cannot be read is taken, so that its replay says so.
    fn takes(&self, held: &Held) -> bool {
        P::made(held)
            && Observed::<P>::of(held.clone()).map_or(true, |observed| P::is_repeatable(&observed))
    }

    fn repeat(&self, records: Vec<Held>, world: &World<'_>) -> Repetitions {
        let mut readable = Vec::new();
        let mut faults = Vec::new();
        for held in records {
            faults.push(
                Observed::of(held)
                    .map(|observed| readable.push(observed))
                    .err(),
            );
        }
        let repeated = if readable.is_empty() {
            Vec::new()
        } else {
            Repeat::repeat(self, &readable, world)?
        };
        let mut repeated = repeated.into_iter();
        Ok(faults
            .into_iter()
            .filter_map(|fault| fault.map(Err).or_else(|| repeated.next()))
            .collect())
    }
}

/// Probes in the order in which they are repeated: one whose records others cite comes before those.
#[derive(Default)]
pub struct Probes<'a>(Vec<Box<dyn AnyProbe + 'a>>);

impl<'a> Probes<'a> {
    #[must_use]
    pub fn with(mut self, probe: impl Repeat + 'a) -> Self {
        self.0.push(Box::new(probe));
        self
    }

    #[must_use]
    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub fn can_repeat(&self, held: &Held) -> bool {
        self.0.iter().any(|probe| probe.takes(held))
    }

    /// Calls `each` for every record, with `None` for one that no probe takes. An error from `each` ends the replay.
    pub fn repeat(
        &self,
        mut records: Vec<Held>,
        world: &World<'_>,
        mut each: impl FnMut(&Evidence, Option<Result<Repetition>>) -> Result<()>,
    ) -> Result<()> {
        for probe in &self.0 {
            let mut taken: Vec<_> = records.extract_if(.., |held| probe.takes(held)).collect();
            taken.sort_by_key(|held| (held.target(), held.index));
            for group in taken.chunk_by(|one, next| one.target() == next.target()) {
                onus_runner::check_interrupt()?;
                let repeated = probe.repeat(group.to_vec(), world);
                let repeated = repeated
                    .unwrap_or_else(|error| group.iter().map(|_| Err(error.clone())).collect());
                for (held, repetition) in group.iter().zip(repeated) {
                    each(held, Some(repetition))?;
                }
            }
        }
        records.iter().try_for_each(|held| each(held, None))
    }
}
