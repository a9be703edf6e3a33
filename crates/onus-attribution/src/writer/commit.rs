//! Group commit: whatever arrives while one commit is under way goes into the next.

use std::sync::mpsc;

use onus_core::{Error, Result};
use onus_ledger::{Appended, Event, Ledger};

const LARGEST_GROUP: usize = 1024;

pub struct Committer(mpsc::Sender<(Event, mpsc::SyncSender<Result<Appended>>)>);

impl Committer {
    pub fn start(ledger: Ledger) -> Self {
        let (sender, receiver) = mpsc::channel::<(Event, mpsc::SyncSender<_>)>();
        std::thread::spawn(move || {
            while let Ok(first) = receiver.recv() {
                let (events, waiting): (Vec<_>, Vec<_>) =
                    [first].into_iter().chain(receiver.try_iter().take(LARGEST_GROUP)).unzip();
                let answers = ledger.append_events(events).unwrap_or_else(|error| vec![Err(error); waiting.len()]);
                waiting.into_iter().zip(answers).for_each(|(caller, answer)| drop(caller.send(answer)));
            }
        });
        Self(sender)
    }

    /// Returns once the event is durable.
    pub fn commit(&self, event: Event) -> Result<Appended> {
        let (reply, answer) = mpsc::sync_channel(1);
        let stopped = || Error::not_evaluable("store", "the writer is stopping");
        self.0.send((event, reply)).map_err(|_| stopped())?;
        answer.recv().map_err(|_| stopped())?
    }
}
