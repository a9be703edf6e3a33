//! Runs ranges of a domain on all cores, smallest inputs first.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use onus_core::Result;
use onus_runner::calls::Circumstances;

use super::executor::Executor;
use crate::claim::intervals::Intervals;

const FIRST_CHUNK: u64 = 1 << 16;
/// Long enough to hide the start of a process, and short enough to share the end of a sweep evenly.
const CHUNK_TIME: Duration = Duration::from_millis(400);

#[derive(Debug, Default)]
pub struct Swept {
    pub completed: Intervals,
    /// The first position at which a run disagreed, crashed or hung.
    pub suspect: Option<u64>,
    pub circumstances: Option<Circumstances>,
}

struct Queue {
    /// The next range is last.
    ranges: Vec<Range<u64>>,
    left: u64,
}

impl Queue {
    fn take(&mut self, wanted: u64, workers: u64) -> Option<Range<u64>> {
        let range = self.ranges.pop()?;
        let fair = (self.left / workers).max(wanted / 8).max(FIRST_CHUNK);
        let end = range.start + wanted.min(fair).min(range.end - range.start);
        if end < range.end {
            self.ranges.push(end..range.end);
        }
        self.left -= end - range.start;
        Some(range.start..end)
    }
}

/// `go_on` is told how many inputs have agreed so far, and may stop the sweep.
pub fn sweep(
    executor: &dyn Executor,
    todo: &Intervals,
    go_on: &(dyn Fn(u64) -> bool + Sync),
) -> Result<Swept> {
    let workers = (onus_runner::cores() as u64).min(todo.count().div_ceil(FIRST_CHUNK));
    let queue = Mutex::new(Queue {
        ranges: todo.ranges().rev().collect(),
        left: todo.count(),
    });
    let (first_suspect, agreed) = (AtomicU64::new(u64::MAX), AtomicU64::new(0));
    let work = || -> Result<Swept> {
        let (mut swept, mut chunk) = (Swept::default(), FIRST_CHUNK);
        let wanted = |position: u64| {
            position < first_suspect.load(Relaxed)
                && !onus_runner::interrupted()
                && go_on(agreed.load(Relaxed))
        };
        let next = |chunk| {
            queue
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .take(chunk, workers)
        };
        while let Some(range) = next(chunk).filter(|range| wanted(range.start)) {
            let (started, mut counted) = (Instant::now(), range.start);
            let mut count_to = |position: u64| {
                agreed.fetch_add(
                    position.saturating_sub(std::mem::replace(&mut counted, position)),
                    Relaxed,
                )
            };
            let progress = executor.sweep(range.clone(), &mut |position| {
                count_to(position);
                wanted(position)
            });
            let progress = progress.inspect_err(|_| first_suspect.store(0, Relaxed))?;
            count_to(progress.next);
            swept
                .completed
                .add(std::iter::once(range.start..progress.next));
            swept.circumstances = swept.circumstances.or(progress.circumstances);
            if progress.suspect {
                first_suspect.fetch_min(progress.next, Relaxed);
            }
            let pace = CHUNK_TIME
                .div_duration_f64(started.elapsed())
                .clamp(0.5, 16.0);
            chunk = (((range.end - range.start) as f64 * pace) as u64).max(FIRST_CHUNK);
        }
        Ok(swept)
    };
    let parts = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        threads
            .into_iter()
            .map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect::<Result<Vec<_>>>()
    })?;
    Ok(Swept {
        completed: parts
            .iter()
            .flat_map(|part| part.completed.ranges())
            .collect(),
        suspect: Some(first_suspect.into_inner()).filter(|&position| position != u64::MAX),
        circumstances: parts.iter().find_map(|part| part.circumstances),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::executor::fake::Pairs;

    #[test]
    fn all_below_the_first_suspect_is_completed_and_the_suspect_is_not() {
        let executor = Pairs::up_to(999, |a, b| a >= 700 && b == 5);
        let swept = sweep(&executor, &std::iter::once(0..1_000_000).collect(), &|_| {
            true
        })
        .unwrap();
        assert_eq!(swept.suspect, Some(700_005));
        assert_eq!(
            swept
                .completed
                .gaps_below(700_006)
                .ranges()
                .flatten()
                .collect::<Vec<_>>(),
            [700_005]
        );
    }
}
