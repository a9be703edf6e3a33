//! Judges each job on a thread of its own, so that the first page comes at once however large the ledger is.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use jiff::civil::Date;
use onus_core::Result;
use onus_core::entry::Kind;
use onus_flow::JobName;
use onus_ledger::{Filter, Ledger, Place};
use onus_report::pages::overview::Part;

use crate::context::today;

const PATIENCE: Duration = Duration::from_millis(600);

/// A part, with the size that the log had when it was judged.
#[derive(Clone)]
pub struct Judged {
    pub size: u64,
    pub part: Arc<Part>,
}

#[derive(Default)]
struct Slot {
    done: Option<(u64, Date, Result<Arc<Part>>)>,
    is_running: bool,
}

/// One slot for each job, and the last for the open questions.
#[derive(Default)]
pub struct Judging(Arc<(Mutex<[Slot; JobName::ALL.len() + 1]>, Condvar)>);

fn judge(place: Place, slot: usize, today: Date) -> Result<Part> {
    let ledger = Ledger::open(place)?;
    match JobName::ALL.get(slot) {
        Some(&job) => Part::of_job(job, &ledger, today),
        None => Ok(Part::of_questions(&ledger.unknowns(None)?)),
    }
}

impl Judging {
    /// A part that is not ready in time is the one from before, unless something was erased since.
    pub fn parts(&self, ledger: &Ledger) -> Result<Vec<Option<Judged>>> {
        let (size, today) = (ledger.head()?.size, today());
        let redactions = ledger.entries(
            &Filter {
                kind: Some(Kind::Redaction),
                ..Filter::default()
            },
            1,
        )?;
        let is_current = |slot: &Slot| matches!(slot.done, Some((judged, day, Ok(_))) if judged >= size && day == today);
        let mut slots = self.0.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (number, slot) in slots
            .iter_mut()
            .enumerate()
            .filter(|(_, slot)| !slot.is_running && !is_current(slot))
        {
            slot.is_running = true;
            let (shared, place) = (Arc::clone(&self.0), ledger.place().clone());
            std::thread::spawn(move || {
                let done = Some((size, today, judge(place, number, today).map(Arc::new)));
                shared.0.lock().unwrap_or_else(PoisonError::into_inner)[number] = Slot {
                    done,
                    is_running: false,
                };
                shared.1.notify_all();
            });
        }
        let waited = self.0.1.wait_timeout_while(slots, PATIENCE, |slots| {
            slots.iter().any(|slot| slot.is_running)
        });
        let (slots, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let part = |slot: &Slot| match &slot.done {
            Some((size, _, part)) if redactions.iter().all(|erased| erased.leaf.index < *size) => {
                Ok(Some(Judged {
                    size: *size,
                    part: part.clone()?,
                }))
            }
            _ => Ok(None),
        };
        slots.iter().map(part).collect()
    }
}
