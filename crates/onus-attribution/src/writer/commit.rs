//! Group commit: whatever arrives while one commit is under way goes into the next.

use std::sync::mpsc;

use onus_core::Result;
use onus_ledger::{Appended, Event, Ledger};

const LARGEST_GROUP: usize = 1024;

type Then = Box<dyn FnOnce(Result<Appended>) + Send>;

#[derive(Clone)]
pub struct Committer(mpsc::Sender<(Event, Then)>);

impl Committer {
    pub fn start(ledger: Ledger) -> Self {
        let (sender, receiver) = mpsc::channel::<(Event, Then)>();
        std::thread::spawn(move || {
            while let Ok(first) = receiver.recv() {
                let (events, waiting): (Vec<_>, Vec<_>) =
                    [first].into_iter().chain(receiver.try_iter().take(LARGEST_GROUP)).unzip();
                let answers = ledger.append_events(events).unwrap_or_else(|error| vec![Err(error); waiting.len()]);
                waiting.into_iter().zip(answers).for_each(|(then, answer)| then(answer));
            }
        });
        Self(sender)
    }

    /// Calls `then` once the event is durable, or refused. A writer that is stopping drops it, and so answers nothing.
    pub fn commit(&self, event: Event, then: impl FnOnce(Result<Appended>) + Send + 'static) {
        let _ = self.0.send((event, Box::new(then)));
    }
}
