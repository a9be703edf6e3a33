//! Group commit: whatever arrives while one commit is under way goes into the next.

use std::sync::mpsc::{self, Receiver, Sender};

use onus_core::{Code, Error, Result};
use onus_ledger::{Appended, Event, Ledger};

/// Bounds the time for which one commit holds the store's lock.
const LARGEST_GROUP: usize = 1024;

type Waiting = (Event, Sender<Result<Appended>>);

pub struct Committer(Sender<Waiting>);

impl Committer {
    /// The thread ends when the committer is dropped.
    pub fn start(ledger: Ledger) -> Self {
        let (queue, waiting) = mpsc::channel();
        std::thread::spawn(move || commit_groups(&ledger, &waiting));
        Self(queue)
    }

    /// Returns once the event is durable, or refused.
    pub fn commit(&self, event: Event) -> Result<Appended> {
        let stopped = || Error::not_evaluable(Code::Store, "the writer is stopping");
        let (reply, answer) = mpsc::channel();
        self.0.send((event, reply)).map_err(|_| stopped())?;
        answer.recv().map_err(|_| stopped())?
    }
}

fn commit_groups(ledger: &Ledger, waiting: &Receiver<Waiting>) {
    while let Ok(first) = waiting.recv() {
        let group = std::iter::once(first)
            .chain(waiting.try_iter())
            .take(LARGEST_GROUP);
        let (events, replies): (Vec<_>, Vec<_>) = group.unzip();
        let answers = ledger
            .append_events(events)
            .unwrap_or_else(|error| vec![Err(error); replies.len()]);
        for (reply, answer) in replies.into_iter().zip(answers) {
            // A caller that has gone sends its request again, under the same key.
            let _ = reply.send(answer);
        }
    }
}
